"""Fine-tuning on raw photos, end to end."""

import json
import shutil

import pytest

import tfface
from support import run_cli
from tfface.core.folders import list_images


def test_the_pipeline_adapts_a_model_on_raw_photos_and_reports_the_change(real_data, trained, tmp_path, capsys):
    if not (real_data / "photos").exists():
        pytest.skip("needs photos/ and models/ under TFFACE_TEST_DATA")
    people = sorted((real_data / "photos/people").iterdir())
    for person in people[:8]:
        shutil.copytree(person, tmp_path / "people" / person.name)
    (tmp_path / "scenes").mkdir()
    shutil.copy(real_data / "photos/scenes" / list_images(real_data / "photos/scenes")[0], tmp_path / "scenes")
    photos = [sorted(person.iterdir())[:2] for person in people[8:20]]
    rows = [f"{a},{b},1\n{a},{other[0]},0" for (a, b), other in zip(photos, [*photos[1:], photos[0]], strict=True)]
    (tmp_path / "pairs.csv").write_text("path1,path2,same\n" + "\n".join(rows))
    (tmp_path / "groups.csv").write_text("path,group\n" + "\n".join(f"{p},indoors" for both in photos for p in both))

    out, detector = tmp_path / "out", f"--detector={next((real_data / 'models').glob('face_detection*.onnx'))}"
    data = [
        f"--labeled={tmp_path / 'people'}",
        f"--unlabeled={tmp_path / 'scenes'}",
        f"--groups={tmp_path / 'groups.csv'}",
    ]
    scoring = [f"--pairs={tmp_path / 'pairs.csv'}", "--align", detector]
    start = [f"--init={trained / 'embedder'}", f"--augmenter={trained / 'augmenter'}"]
    assert (
        run_cli("pipeline", *data, *scoring, *start, "--steps=2", "--batch_size=16", "--reports=1", f"--out={out}") == 0
    )
    assert "the initial model" in capsys.readouterr().out
    assert list_images(out / "aligned/labeled") == list_images(tmp_path / "people")
    assert len(list_images(out / "aligned/unlabeled")) > 1
    assert "indoors" in (out / "report.html").read_text(encoding="utf-8")
    assert tfface.Embedder(out / "embedder.tflite").size == 128

    assert run_cli("evaluate", "pairs", f"--model={out / 'embedder.tflite'}", *scoring, f"--out={tmp_path}") == 0
    assert json.loads((tmp_path / "metrics.json").read_text()) == json.loads(
        (out / "evaluation/metrics.json").read_text()
    )
