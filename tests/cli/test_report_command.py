import json
import shutil
from pathlib import Path

import pytest

from support import run_cli
from tfface.core.runs import Run
from tfface.data.protocols.groups import read_groups
from tfface.data.protocols.pairs import load_pairs
from tfface.data.sources.faces import load_unlabeled
from tfface.report.page import Benchmark, Report
from tfface.workflows.report import _test_sets, short_names
from tfface.workflows.report_parts import Scorer, Subject, augmenter_parts, save_report


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    root, names = tmp_path_factory.mktemp("report"), [f"drawn_{person:03d}" for person in range(24)]
    lines = [f"{name}\t1\t2\n{name}\t3\t{names[index - 1]}\t4\n" for index, name in enumerate(names)]
    (root / "pairs.txt").write_text("".join(lines))
    (root / "groups.csv").write_text("person,group\n" + "".join(f"{name},site {name[-2]}\n" for name in names))
    return root


@pytest.fixture
def flags(inputs, drawn, tmp_path):
    return [f"--pairs={inputs / 'pairs.txt'}", f"--images={drawn / 'labeled'}", f"--out={tmp_path / 'report.html'}"]


def test_two_models_on_two_test_sets(trained, drawn, inputs, flags, tmp_path, capsys):
    moved, copy = shutil.copy(trained / "embedder.tflite", tmp_path / "moved.tflite"), tmp_path / "copy"
    shutil.copytree(drawn / "labeled", copy)
    assert run_cli("evaluate", "pairs", f"--model={moved}", *flags[:2], f"--out={tmp_path}") == 0
    accuracy = json.loads((tmp_path / "metrics.json").read_text())["accuracy"]

    models = [f"--model={trained / 'embedder.tflite'}", f"--model={moved}"]
    extras = [f"--images={copy}", f"--groups={inputs / 'groups.csv'}", f"--augmenter={trained / 'augmenter'}"]
    assert run_cli("report", *models, *flags, *extras) == 0
    finding = f"moved.tflite cannot be told apart from embedder.tflite: accuracy {accuracy:.2%} against {accuracy:.2%}"
    assert f"On copy, {finding}" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for expected in (f"On labeled, {finding}", "site 2", "t-SNE of moved", "validation/accuracy", "loss/generator"):
        assert expected in page
    assert "no logs of moved.tflite." in page
    assert page.count("data:image/") == page.count("data:image/svg")
    assert str(tmp_path) not in page


def test_a_moved_export_takes_its_curves_from_run(trained, flags, tmp_path):
    moved = shutil.copy(trained / "embedder.tflite", tmp_path)
    assert run_cli("report", f"--model={moved}", f"--run={trained / 'embedder'}", *flags) == 0
    assert "loss/identity" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_pipelines_report(trained, drawn, inputs, tmp_path, caplog):
    model, pairs = trained / "embedder.tflite", load_pairs(inputs / "pairs.txt", drawn / "labeled")
    augmenter = Run(tmp_path / "augmenter")
    shutil.copytree(trained / "augmenter/sheets", augmenter.sample_grids)
    (augmenter.sample_grids / "step-9999999.png").write_bytes(next(augmenter.sample_grids.iterdir()).read_bytes()[:999])
    benchmarks = [Benchmark("the test pairs", pairs, read_groups(inputs / "groups.csv", pairs))]
    perfect = (pairs.labels[:, None] == range(128)).astype(float)
    subjects = [
        Subject("the initial model", model, None),
        Subject("the adapted model", model, Run(trained / "embedder"), perfect),
    ]
    entries = list(map(Scorer(benchmarks, load_unlabeled([drawn / "unlabeled"])).measure, subjects))
    report = Report(entries, benchmarks, *augmenter_parts(augmenter, faces=True), "Drawn faces")
    (found,) = save_report(report, tmp_path / "report.html")
    assert "the initial model: accuracy 100.00% against" in found
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for expected in ("Drawn faces", "This page holds faces", "data:image/jpeg", "t-SNE of the adapted model", "site 1"):
        assert expected in page
    assert "step-9999999.png: cannot be read" in caplog.text


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--out={}/report.pdf"], "must end in .html"),
        (["--far=1"], "--far must be between"),
        (["--model={}/augmenter"], "a trained embedder is needed"),
        (["--model={}/absent.tflite"], "absent.tflite"),
        (["--run={}/augmenter"], "no --model was exported from this --run"),
        (["--augmenter={}/embedder"], "a trained augmenter is needed"),
        (["--groups={}/embedder/flags.cfg"], "flags.cfg: has no header"),
        (["--pairs=b", "--images=b", "--images=c"], "2 --pairs and 3 --images"),
        (["--model=m"] * 8, "up to 8 times"),
    ],
)
def test_mistakes_show_before_any_scoring(trained, flags, tmp_path, capsys, extra, cause):
    extra = [flag.format(trained) for flag in extra]
    assert run_cli("report", f"--model={trained / 'embedder.tflite'}", *flags, *extra) == 2
    errors = capsys.readouterr().err
    assert cause in errors
    assert "Scoring" not in errors
    assert not (tmp_path / "report.html").exists()


def test_names_are_the_shortest_that_differ():
    assert short_names([Path("/home/a/x.tflite"), Path("/home/b/y")]) == ["x.tflite", "y"]
    assert short_names([Path("/home/a/run"), Path("/home/b/run"), Path("/home/a/run")]) == ["a/run", "b/run", "a/run"]


@pytest.mark.parametrize(
    ("lists", "folders", "expected"),
    [
        ("a", "x y", "a:x a:y"),
        ("a b", "x", "a:x b:x"),
        ("a c.bin b", "x y", "a:x c.bin:None b:y"),
        ("c.bin a", "x y", "c.bin:None a:x a:y"),
        ("c.bin a", "", "c.bin:None a:None"),
    ],
)
def test_each_list_of_pairs_gets_its_folders(lists, folders, expected):
    sets = _test_sets(*([Path(name) for name in names.split()] for names in (lists, folders)))
    assert [f"{path}:{folder}" for path, folder in sets] == expected.split()
