import itertools
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from PIL import Image

import tfface
from support import faces, run_cli, run_python, unit, worst_cosine
from tfface import InputError
from tfface.core.images import write_image

FACES = faces(37)
STYLES = np.random.default_rng(0).standard_normal((37, 8), np.float32)


@pytest.fixture(scope="module", params=["run", ".tflite", ".onnx"])
def model_of(request, trained, tmp_path_factory):
    paths = {kind: trained / kind for kind in ("embedder", "augmenter")}
    if request.param != "run":
        for kind, run in paths.items():
            paths[kind] = tmp_path_factory.mktemp(kind) / f"model{request.param}"
            assert run_cli("export", f"--model={run}", f"--out={paths[kind]}") == 0
    return paths


@pytest.fixture(scope="module")
def expected(trained):
    return keras.saving.load_model(trained / "embedder/model.keras")(FACES).numpy()


@pytest.fixture
def embedder(trained):
    return tfface.Embedder(trained / "embedder.tflite")


@pytest.mark.parametrize("threads", [1, 2])
def test_any_batch_gives_the_keras_embeddings_in_order(model_of, expected, threads):
    embedder = tfface.Embedder(model_of["embedder"], threads)
    for count in (0, 1, 3, 37):
        actual = embedder.embed(FACES[:count])
        assert (actual.shape, actual.dtype) == ((count, 128), np.float32)
        np.testing.assert_allclose(actual, expected[:count], atol=1e-3)


def test_any_batch_gives_the_keras_images_in_order(model_of, trained):
    expected = keras.saving.load_model(trained / "augmenter/model.keras")([FACES[:19], STYLES[:19]]).numpy()
    augmenter = tfface.Augmenter(model_of["augmenter"])
    for count in (0, 1, 19):
        actual = augmenter.augment(FACES[:count], STYLES[:count])
        assert (actual.shape, actual.dtype) == ((count, 112, 112, 3), np.uint8)
        np.testing.assert_allclose(actual, expected[:count], atol=0.6)


def test_one_embedder_serves_many_threads(model_of, expected):
    embedder, parts = (tfface.Embedder(model_of["embedder"], 2), [slice(i, i + n) for i in range(9) for n in (1, 28)])
    with ThreadPoolExecutor(6) as pool:
        for part, actual in zip(parts, pool.map(lambda part: embedder.embed(FACES[part]), parts), strict=True):
            np.testing.assert_allclose(actual, expected[part], atol=1e-3)


def test_the_wrong_kind_of_model_is_refused(model_of):
    with pytest.raises(InputError, match="holds a trained augmenter, and a trained embedder is needed"):
        tfface.Embedder(model_of["augmenter"])


def test_a_cut_off_model_is_refused(model_of, tmp_path):
    source = model_of["embedder"]
    copy = (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / source.name)
    file = copy / "model.keras" if source.is_dir() else copy
    file.write_bytes(file.read_bytes()[:50_000])
    with pytest.raises(InputError, match=f"{file.name}: is damaged"):
        tfface.Embedder(copy)


def test_a_model_from_a_later_release_is_refused(trained, tmp_path):
    content = (trained / "embedder.tflite").read_bytes().replace(b'"format_version": 1', b'"format_version": 9')
    (tmp_path / "new.tflite").write_bytes(content)
    with pytest.raises(InputError, match=r"format version 9.*upgrade"):
        tfface.Embedder(tmp_path / "new.tflite")


def test_drawn_styles_differ_and_follow_the_seed(trained):
    augmenter, twins = tfface.Augmenter(trained / "augmenter"), [FACES[0]] * 2
    first = augmenter.augment(twins, seed=1)
    np.testing.assert_array_equal(augmenter.augment(twins, seed=1), first)
    assert not np.array_equal(*first)
    assert not np.array_equal(augmenter.augment(twins), augmenter.augment(twins))
    with pytest.raises(InputError, match=r"shape \(8,\) or \(2, 8\)"):
        augmenter.augment(twins, STYLES[:3])


def test_paths_arrays_and_single_images(embedder, expected, tmp_path):
    write_image(tmp_path / "a.png", FACES[0])
    for images in (FACES[0], tmp_path / "a.png", str(tmp_path / "a.png"), iter([tmp_path / "a.png"])):
        np.testing.assert_allclose(embedder.embed(images), expected[:1], atol=1e-3)
    with pytest.raises(InputError, match=r"b\.png: cannot be read"):
        embedder.embed([*FACES, tmp_path / "b.png"])


def test_mirror_adds_the_raw_embeddings(embedder):
    summed = embedder.embed(FACES[:2]) + embedder.embed(FACES[:2, :, ::-1])
    np.testing.assert_allclose(embedder.embed(FACES[:2], mirror=True), summed, atol=1e-4)


def test_a_stream_reads_only_a_little_ahead(trained):
    drawn = itertools.count()
    endless = (FACES[0] for _ in drawn)
    assert len(list(itertools.islice(tfface.Embedder(trained / "embedder.tflite", 2).stream(endless), 100))) == 100
    assert next(drawn) < 200


def test_embeddings_of_different_models_are_never_compared(embedder, drawn, tmp_path):
    embedder.embed_folder(drawn / "unlabeled").save(tmp_path / "gallery.npz")
    gallery = tfface.Embeddings.load(tmp_path / "gallery.npz")
    scores = embedder.search(gallery, FACES[:2])
    np.testing.assert_allclose(scores, unit(embedder.embed(FACES[:2])) @ unit(gallery.embeddings).T, atol=1e-6)
    for model_id in ("another", None):
        with pytest.raises(InputError, match="enroll the faces again"):
            embedder.search(tfface.Embeddings(gallery.paths, gallery.embeddings, model_id), FACES[:2])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"paths": ["a"]}, "not an .npz of plain"),
        ({"paths": np.array([{}]), "embeddings": [[1.0]]}, "not an .npz of plain"),
        ({"paths": ["a", "b"], "embeddings": [[1.0]]}, "one row of embeddings a path"),
        ({"paths": ["a"], "embeddings": [[np.nan]]}, "not finite"),
        ({"paths": ["a"], "embeddings": [[1.0]], "format_version": 2}, "format version 2"),
    ],
)
def test_a_bad_embeddings_file_is_refused(arrays, cause, tmp_path):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=f"bad.npz: .*{cause}"):
        tfface.Embeddings.load(tmp_path / "bad.npz")


def test_embedding_needs_no_tensorflow(trained, expected, tmp_path):
    for index, face in enumerate(FACES):
        write_image(tmp_path / f"faces/{index:02d}.png", face)
    code = """
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras", "matplotlib", "onnxruntime", "filelock"]))
from tfface.cli.main import main
sys.exit(main())
"""
    flags = [f"--images={tmp_path / 'faces'}", f"--out={tmp_path / 'out.npz'}"]
    result = run_python(code, "embed", f"--model={trained / 'embedder.tflite'}", *flags)
    assert (result.returncode, result.stderr) == (0, "")
    assert worst_cosine(np.load(tmp_path / "out.npz")["embeddings"], expected) > 0.9999
    result = run_python(code, "embed", f"--model={trained / 'embedder'}", *flags)
    assert result.returncode == 2
    assert 'pip install ".[train]"' in result.stderr


def test_a_camera_may_refill_its_buffer(embedder, expected):
    def camera(buffer):
        for face in FACES:
            buffer[:] = face
            yield buffer

    np.testing.assert_allclose(embedder.embed(camera(np.empty_like(FACES[0]))), expected, atol=1e-3)


def test_a_forked_process_can_go_on_embedding(trained):
    code = """
import os, signal, sys, numpy as np, tfface
embedder, faces = tfface.Embedder(sys.argv[1], 2), np.full((40, 112, 112, 3), 99, np.uint8)
before = embedder.embed(faces)
if not os.fork():
    signal.alarm(30)
    print(np.allclose(embedder.embed(faces), before), len(embedder.embed(faces[0])), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(code, trained / "embedder.tflite").stdout == "True 1\n"


def test_every_picture_in_a_folder_is_embedded_or_skipped_with_its_cause(embedder, tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    for name in ("a.avif", "a.gif", "a.tiff", "zeros.jpg"):
        Image.fromarray(FACES[0]).save(tmp_path / name)
    whole = (tmp_path / "zeros.jpg").read_bytes()
    (tmp_path / "zeros.jpg").write_bytes(whole[:-500] + bytes(50_000))
    (tmp_path / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    (tmp_path / "raw.dng").write_bytes((tmp_path / "a.tiff").read_bytes())
    found = embedder.embed_folder(tmp_path)
    assert (found.paths, found.skipped) == (["a.avif", "a.gif", "a.tiff"], ["phone.HEIC", "raw.dng", "zeros.jpg"])
    for cause, message in zip(("[heic]", "camera raw", "damaged"), caplog.messages[-3:], strict=True):
        assert cause in message
