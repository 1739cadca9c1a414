"""No command replaces a file that it did not write, unless the user named that file."""

import json
import shutil

import numpy as np
import pytest

import tfface
from support import run_cli, store_as_version_1
from tfface.core.outputs import RECORD, Outputs
from tfface.workflows.delivery import Delivery


@pytest.mark.parametrize("name", ["embedder.tflite", "report.html", "evaluation/metrics.json", "evaluation/roc.png"])
@pytest.mark.parametrize("after_a_run", [False, True])
def test_the_pipeline_leaves_the_users_files_alone(name, after_a_run, trained, pipeline_flags, tmp_path, capsys):
    out = shutil.copytree(trained, tmp_path / "out") if after_a_run else tmp_path / "out"
    (out / name).parent.mkdir(parents=True, exist_ok=True)
    (out / name).write_text("mine")
    assert run_cli("pipeline", *pipeline_flags, f"--out={out}") == 2
    assert f"{name}: would be replaced" in capsys.readouterr().err
    assert (out / name).read_text() == "mine"
    assert (out / "augmenter").exists() == after_a_run


def test_the_pipelines_report_holds_faces_only_if_asked(trained, pipeline_flags, tmp_path):
    assert "data:image/jpeg" not in (trained / "report.html").read_text(encoding="utf-8")
    out = shutil.copytree(trained, tmp_path / "out")
    assert run_cli("pipeline", *pipeline_flags, "--faces", f"--out={out}") == 0
    assert "data:image/jpeg" in (out / "report.html").read_text(encoding="utf-8")
    assert not list(out.glob("**/.draft*"))


def test_the_pipeline_knows_its_files_by_content_only_in_a_folder_of_an_early_release(drawn, trained, tmp_path):
    out = shutil.copytree(trained, tmp_path / "out", ignore=shutil.ignore_patterns(RECORD))
    with pytest.raises(tfface.InputError, match=r"report\.html: would be replaced"):
        Delivery(out, "", faces=False)
    store_as_version_1(out / "embedder", drawn / "labeled", holdout=0.25)
    Delivery(out, "", faces=False)
    first, second, *_, other = sorted(drawn.glob("labeled/*/*"))
    (tmp_path / "pairs.csv").write_text(f"{first},{second},1\n{first},{other},0")
    tfface.evaluate_pairs(model=out / "embedder.tflite", pairs=tmp_path / "pairs.csv", out=out / "evaluation")
    with pytest.raises(tfface.InputError, match=r"metrics\.json, .*roc\.png: would be replaced"):
        Delivery(out, "", faces=False)


def test_an_evaluation_replaces_only_its_own_kind_of_scores(tmp_path):
    np.savez(tmp_path / "faces.npz", paths=["a.jpg", "b.jpg", "c.jpg"], embeddings=[[1, 0], [1, 0.1], [0, 1]])
    (tmp_path / "pairs.csv").write_text("a.jpg,b.jpg,1\na.jpg,c.jpg,0\n" * 10)
    keywords = {"embeddings": tmp_path / "faces.npz", "pairs": tmp_path / "pairs.csv", "out": tmp_path}
    for foreign in ({"loss": 0.1}, {"format_version": 1, "set": "IJB-C", "templates": 9}):
        (tmp_path / "metrics.json").write_text(json.dumps(foreign))
        with pytest.raises(tfface.InputError, match=r"metrics\.json: would be replaced"):
            tfface.evaluate_pairs(**keywords)
        assert json.loads((tmp_path / "metrics.json").read_text()) == foreign
    (tmp_path / "metrics.json").write_text(json.dumps({"format_version": 1, "folds": []}))
    for _ in range(2):
        tfface.evaluate_pairs(**keywords)
        assert json.loads((tmp_path / "metrics.json").read_text())["accuracy"] == 1


def test_files_are_replaced_together_and_not_if_the_user_got_there_meanwhile(tmp_path):
    def write(*names, meanwhile=lambda: None):
        with Outputs(tmp_path, "test", ["a", "b"], lambda _: False).writing() as drafts:
            for name in names:
                (drafts / name).write_text(" ".join(names))
            meanwhile()

    write("a", "b")
    with pytest.raises(ZeroDivisionError):
        write("a", meanwhile=lambda: 1 / 0)
    assert (tmp_path / "a").read_text() == "a b"
    write("a")
    assert sorted(path.name for path in tmp_path.iterdir()) == [RECORD, "a"]
    with pytest.raises(tfface.InputError, match="would be replaced"):
        write("b", meanwhile=lambda: (tmp_path / "b").write_text("mine"))
    assert [(tmp_path / name).read_text() for name in "ab"] == ["a", "mine"]
