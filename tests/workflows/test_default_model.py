"""SFace as the default, on real faces, with the published files in a cache of the test's own."""

import json
import shutil

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

import tfface
from support import run_cli, run_python, unit, worst_cosine
from tfface import InputError
from tfface.core.images import read_face
from tfface.core.pretrained import PRETRAINED

SFACE = PRETRAINED["sface"]


@pytest.fixture(scope="module")
def crops(real_data):
    paths = [path for part in ("test", "test_hard") for path in sorted(real_data.glob(f"lfw/{part}/*/*"))[::400]]
    return np.stack([read_face(path, 112) for path in paths])


@pytest.fixture(scope="module")
def published(cache, crops):
    """The file's own operators in onnxruntime, on RGB from 0 to 255."""
    model = onnx.load(cache / SFACE.file.name)
    del model.graph.input[1:]
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return np.vstack([session.run(None, {"data": np.float32(face[None]).transpose(0, 3, 1, 2)})[0] for face in crops])


def test_run_imported_and_exported_it_is_one_model(cache, crops, published, real_data, tmp_path):
    default = tfface.Embedder()
    gallery = tfface.Embeddings([""] * len(crops), default.embed(crops), default.info.model_id)
    np.testing.assert_allclose(gallery.embeddings, published, atol=1e-3)
    renamed = shutil.copy(cache / SFACE.file.name, tmp_path / "renamed.onnx")
    run = tfface.import_weights(weights="sface", out=tmp_path / "run")
    export = tfface.export_model(model="sface", calibration=real_data / "lfw/test", out=tmp_path / "m.tflite")
    for embedder in map(tfface.Embedder, ["sface", renamed, run, export.path]):
        assert worst_cosine(embedder.embed(crops), published) > 0.99999
        assert embedder.search(gallery, crops[:3]).argmax(1).tolist() == [0, 1, 2]
        assert (embedder.info.threshold, embedder.info.far) == (SFACE.thresholds[1e-3], 0.001)

    as_bgr = tfface.Embedder(input="0,1,bgr")
    assert as_bgr.info.threshold is None
    with pytest.raises(InputError, match="cannot be compared"):
        as_bgr.search(gallery, crops[:1])


def test_two_raw_photos_need_no_flag_and_no_tensorflow(cache, real_data):
    one, other = (sorted(person.iterdir()) for person in sorted(real_data.glob("photos/people/*"))[:2])
    # Importing the onnx package would take as long as all the rest.
    code = """
import sys
from tfface.cli.main import main
status = main()
sys.exit(status or sorted({"tensorflow", "keras", "onnx"} & set(sys.modules)) or 0)
"""
    for second, verdict in ((one[1], "same person"), (other[0], "different people")):
        result = run_python(code, "compare", one[0], second)
        assert (result.returncode, result.stderr) == (0, "")
        assert result.stdout.splitlines()[1].startswith(verdict)


def test_it_scores_as_published(cache, real_data, tmp_path):
    lfw = real_data / "lfw"
    assert (
        run_cli(
            "evaluate",
            "pairs",
            "--nomirror",
            f"--pairs={lfw}/pairs_test.txt",
            f"--images={lfw}/test_hard",
            f"--out={tmp_path}",
        )
        == 0
    )
    assert json.loads((tmp_path / "metrics.json").read_text())["accuracy"] == pytest.approx(0.953, abs=0.002)


SPOILED = {
    "square": lambda photo, _: photo,
    "upside down": lambda photo, _: photo[::-1, ::-1],
    "sideways": lambda photo, _: np.rot90(photo),
    "tight": lambda photo, _: cv2.resize(photo[72:190, 80:170], None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC),
    "ten bits": lambda _, crop: crop.astype(np.uint16) * 4,
}


@pytest.mark.parametrize("kind", SPOILED)
def test_spoiled_photos_match_themselves_and_hardly_anyone_else(kind, cache, real_data, tmp_path):
    photos = [min(person.iterdir()) for person in sorted(real_data.glob("photos/people/*"))]
    crops = [real_data / "lfw/test" / photo.parent.name / photo.name for photo in photos]
    for number, both in enumerate(zip(photos, crops, strict=True)):
        pixels = SPOILED[kind](*(cv2.imread(str(path)) for path in both))
        cv2.imwrite(str(tmp_path / f"{number:02d}.png"), np.ascontiguousarray(pixels))
    embedder = tfface.Embedder()
    spoiled, whole = unit(embedder.embed(sorted(tmp_path.iterdir()))), unit(embedder.embed(crops))
    assert np.mean((spoiled @ spoiled.T)[np.triu_indices(40, 1)] > SFACE.thresholds[1e-3]) <= 0.01
    assert np.sum(np.vecdot(spoiled, whole) > SFACE.thresholds[1e-3]) >= 38


def test_offline_it_says_where_to_get_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(InputError, match=rf"(?s)cannot download {SFACE.file.name}.*--model=FILE"):
        tfface.Embedder()


def test_a_run_called_sface_is_taken_by_name_but_never_by_default(cache, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained / "embedder", "sface")
    assert tfface.Embedder("sface").info == tfface.Embedder(trained / "embedder").info
    assert tfface.Embedder().info.threshold == SFACE.thresholds[1e-3]
