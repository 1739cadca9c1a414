import json
import shutil

import numpy as np
import pytest

import tfface
from support import run_cli, run_python, unit
from tfface.cli.commands import COMMANDS
from tfface.core.images import read_face


def test_the_pipeline_learns_evaluates_and_does_not_repeat_itself(trained, pipeline_flags, capsys):
    metrics = json.loads((trained / "evaluation/metrics.json").read_text())
    assert metrics["pairs"] == 72
    assert metrics["accuracy"] > 0.7
    assert (trained / "evaluation/roc.png").read_bytes().startswith(b"\x89PNG")
    assert f"{100 * metrics['accuracy']:.2f}" in (trained / "report.html").read_text(encoding="utf-8")
    written = (trained / "embedder/model.keras").stat().st_mtime_ns
    assert run_cli("pipeline", *pipeline_flags, f"--out={trained}") == 0
    output = capsys.readouterr()
    assert output.err.count("has already finished") == 2
    assert f"{metrics['accuracy']:.6f}" in output.out
    assert "SYNTHETIC" not in output.out
    assert (trained / "embedder/model.keras").stat().st_mtime_ns == written


def test_the_demo_says_that_it_is_synthetic_and_its_next_steps_work(tmp_path):
    code = "from tfface.cli.main import main; raise SystemExit(main())"
    result = run_python(code, "pipeline", "--steps=2", "--augmenter_steps=2", "--reports=1", f"--out={tmp_path}")
    assert result.returncode == 0, result.stderr
    assert "SYNTHETIC" in result.stdout
    assert "edge, DA + AN" in result.stderr
    for noise in ("oneDNN", "cuInit", "WARNING", "XNNPACK", "Warning"):
        assert noise not in result.stderr
    compare, embed, _ = (line.split()[1:] for line in result.stdout.split("Next:\n")[1].splitlines())
    assert run_cli(*compare) == run_cli(*embed) == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--margin=0.1"], "margin was 0.35 and is now 0.1"),
        (["--augmenter_steps=31"], "steps was 30 and is now 31"),
        (["--far=0.1"], "far was 0.05 and is now 0.1"),
        (["--holdout=0.5"], "labeled was 72 images"),
    ],
)
def test_a_folder_is_not_resumed_with_other_settings(flags, message, trained, pipeline_flags, capsys):
    assert run_cli("pipeline", *pipeline_flags, *flags, f"--out={trained}") == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "method"),
    [
        ([], "supervised"),
        (["U"], "DA"),
        (["U", "--consistency_weight=0.2"], "DA + CR"),
        (["U", "A"], "DA + AN"),
        (["U", "A", "--consistency_weight=0.2"], "DA + CR + AN"),
        (["U", "A", "--alignment_weight=0", "--loss=arcface"], "AN"),
    ],
)
def test_the_rows_of_table_1(flags, method, drawn, trained, tmp_path, capsys):
    words = {"U": f"--unlabeled={drawn / 'unlabeled'}", "A": f"--augmenter={trained / 'augmenter'}"}
    short = [f"--labeled={drawn / 'labeled'}", "--steps=1", "--batch_size=8", f"--out={tmp_path}"]
    assert run_cli("train", "embedder", *short, *(words.get(flag, flag) for flag in flags)) == 0
    assert f"edge, {method}, on" in capsys.readouterr().err
    with np.load(tmp_path / "checkpoint.npz") as stored:
        assert any(name.startswith("discriminator/") for name in stored) == ("DA" in method)


@pytest.fixture
def spoiled(drawn, tmp_path):
    """Four people's faces, one of which is damaged."""
    for person in range(4):
        shutil.copytree(drawn / f"labeled/drawn_00{person}", tmp_path / f"faces/drawn_00{person}")
    (tmp_path / "faces/drawn_001/drawn_001_0003.jpg").write_bytes(b"oops")
    return tmp_path / "faces"


def test_training_names_and_counts_an_unreadable_image(spoiled, tmp_path, capsys):
    assert run_cli("train", "embedder", f"--labeled={spoiled}", "--steps=1", f"--out={tmp_path / 'run'}") == 0
    errors = capsys.readouterr().err
    assert "drawn_001_0003.jpg: is empty, damaged" in errors
    assert "Skipped 1 unusable" in errors
    assert "drawn_001_0003.jpg" in (tmp_path / "run/unreadable.txt").read_text()

    face = spoiled / "drawn_000/drawn_000_0001.jpg"
    assert run_cli("compare", f"--model={tmp_path / 'run'}", face, face) == 0
    assert capsys.readouterr().out.startswith("cosine 1.0000\nno verdict")


def test_embed_names_and_counts_an_unreadable_image(spoiled, trained, tmp_path, capsys):
    model = trained / "embedder.tflite"
    assert run_cli("embed", f"--model={model}", f"--images={spoiled}", f"--out={tmp_path / 'out.npz'}") == 0
    output = capsys.readouterr()
    assert "drawn_001_0003.jpg" in output.err
    assert "15 embeddings" in output.out
    assert "skipped 1" in output.out
    with np.load(tmp_path / "out.npz") as stored:
        assert stored["skipped"].tolist() == ["drawn_001/drawn_001_0003.jpg"]
        expected = tfface.Embedder(model).embed([spoiled / path for path in stored["paths"]])
        np.testing.assert_allclose(stored["embeddings"], expected, atol=1e-4)


def test_generate_keeps_the_folders(spoiled, trained, tmp_path, capsys):
    flags = [f"--model={trained / 'augmenter'}", f"--images={spoiled}", "--styles=2", f"--out={tmp_path / 'out'}"]
    assert run_cli("generate", *flags) == 0
    assert "2 versions of 15 images" in capsys.readouterr().out
    assert len(list((tmp_path / "out").glob("drawn_00?/*.png"))) == 30
    last = "drawn_003/drawn_003_0004.jpg"
    expected = tfface.Augmenter(trained / "augmenter").augment([spoiled / last] * 32, seed=0)[-1]
    np.testing.assert_allclose(read_face(tmp_path / f"out/{last}.style1.png", 112), expected, atol=1)


def test_evaluating_a_model_equals_evaluating_its_embeddings(spoiled, trained, tmp_path, capsys):
    rows = "".join(f"drawn_00{p} 1 2\ndrawn_00{p} 4 drawn_00{(p + 1) % 4} 1\n" for p in range(4))
    (tmp_path / "pairs.txt").write_text("4 1\n" + rows)
    model = [f"--model={trained / 'embedder.tflite'}", f"--images={spoiled}"]
    evaluate = ["evaluate", "pairs", f"--pairs={tmp_path / 'pairs.txt'}"]
    assert run_cli("embed", *model, "--mirror", f"--out={tmp_path / 'all.npz'}") == 0
    assert run_cli(*evaluate, *model, f"--out={tmp_path / 'a'}") == 0
    assert run_cli(*evaluate, f"--embeddings={tmp_path / 'all.npz'}", f"--out={tmp_path / 'b'}") == 0
    assert (tmp_path / "a/metrics.json").read_text() == (tmp_path / "b/metrics.json").read_text()

    (tmp_path / "pairs.txt").write_text(rows + "drawn_001 1 3\n")
    capsys.readouterr()
    assert run_cli(*evaluate, *model) == 2
    assert "drawn_001_0003.jpg: is empty, damaged" in capsys.readouterr().err


def test_compare_gives_the_verdict_of_the_measured_threshold(trained, drawn, capsys):
    model, paths = trained / "embedder.tflite", sorted(drawn.glob("labeled/*/*_0001.jpg"))
    units = unit(tfface.Embedder(model).embed(paths))
    scores = units @ units[0]
    for other, verdict in ((0, "same person"), (scores.argmin(), "different people")):
        assert run_cli("compare", f"--model={model}", paths[0], paths[other]) == 0
        output = capsys.readouterr().out
        assert output.startswith(f"cosine {scores[other]:.4f}\n{verdict} (threshold ")
        assert "FAR 0.05" in output


MISTAKES = {
    "trian": "unknown command",
    "train": "train augmenter, train embedder",
    "train embedder --out=OUT": "missing --labeled",
    "train embedder --labeled=nowhere --out=OUT": "nowhere: no such folder",
    "train embedder --labeled=FACES --out=OUT --stpes=3": "did you mean --steps",
    "train embedder --labeled=FACES --out=OUT --steps=many": "--steps=many",
    "train embedder --labeled=FACES --out=OUT --margin=nan": "margin must be from 0 to 1",
    "train embedder --labeled=FACES --out=OUT --backbone=vgg": "iresnet50",
    "train embedder --labeled=FACES --out=OUT --config=tpu": "neither a recipe",
    "train embedder --labeled=FACES --out=OUT --batch_size=7 --replicas=2": "multiple of 2",
    "train embedder --labeled=FACES --out=OUT --consistency_weight=1": "needs --unlabeled",
    "train embedder --labeled=FACES --out=OUT --augmenter=RUNS/embedder": "augmenter is needed",
    "train embedder --labeled=FACES --out=OUT --pairs=no.txt --images=FACES": "no.txt: No such file",
    "train embedder --labeled=FACES --out=FACES/run": "outside the input folder",
    "train embedder --labeled=FACES --out=RUNS/evaluation": "neither a tfface run nor empty",
    "train embedder --labeled=FACES --out=RUNS/augmenter": "holds a run of the augmenter",
    "train augmenter --labeled=FACES --unlabeled= --out=OUT": "--unlabeled is empty",
    "pipeline --unlabeled=FACES --out=OUT": "need --labeled",
    "pipeline --out=OUT --augmenter_crop=500": "augmenter: crop must be from 16 to 112",
    "export --model=RUNS --out=OUT.tflite": "did you mean",
    "export --model=RUNS/embedder.tflite --out=OUT.onnx": "is a file, and a run is needed",
    "export --model=RUNS/embedder --format=onnx --out=OUT.tflite": "must end in .onnx",
    "export --model=RUNS/embedder --full_integer --out=OUT.tflite": "--precision=int8",
    "export --model=RUNS/augmenter --insightface --out=OUT.onnx": "is for embedders",
    "export --model=RUNS/embedder --calibration=nowhere --out=OUT.tflite": "nowhere: no such folder",
    "embed --model=nowhere.tflite --images=FACES --out=OUT.npz": "nowhere.tflite: no such model",
    "embed --model=RUNS/embedder --images=nowhere --out=OUT.npz": "nowhere: no such folder",
    "embed --model=RUNS/embedder --images=FACES --out=RUNS/embedder.tflite/a.npz": "cannot be written",
    "compare --model=RUNS/embedder a.jpg": "expected 2 arguments",
    "compare --model=RUNS/embedder a.jpg b.jpg": "a.jpg: cannot be read",
    "evaluate pairs --model=RUNS/embedder --pairs=a.txt": "a.txt: No such file",
    "train embedder --labeled=FACES --init=RUNS/embedder.tflite --out=OUT": "is a file, and a run is needed",
    "train embedder --labeled=FACES --handwritten --augmenter=RUNS/augmenter --out=OUT": "leave out --augmenter",
    "train embedder --labeled=FACES --accumulate=3 --out=OUT": "must be a multiple of 3",
    "pipeline --labeled=FACES --groups=nowhere.csv --out=OUT": "nowhere.csv: No such file",
    "train views --data=FACES --out=OUT --config=cpu": "has no manifest.csv",
    "train views --data=FACES --out=OUT --config=paper": "compcars, cpu, faces, multipie",
    "train views --data=FACES --out=OUT --cnc_size=24": "cnc_size must be one of (14, 28, 56)",
    "evaluate views --model=RUNS/embedder --data=FACES": "view generator is needed",
    "generate --model=RUNS/augmenter --images=FACES --out=RUNS/evaluation": "is not empty",
    "embed --model=RUNS/embedder --images=~nobody_here --out=OUT.npz": "no such folder",
    "generate --model=RUNS/embedder --images=FACES --out=OUT": "augmenter is needed",
}


def test_mistakes_exit_2_briefly_and_before_tensorflow_loads(drawn, trained, tmp_path):
    code = """
import contextlib, io, json, sys
from tfface.cli.main import main
for arguments in json.loads(sys.argv[1]):
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main(arguments)
    print(json.dumps([status, errors.getvalue(), "tensorflow" in sys.modules]))
"""
    places = {"FACES": drawn / "labeled", "RUNS": trained, "OUT": tmp_path / "out"}
    commands = json.dumps([command.split() for command in MISTAKES])
    for word, path in places.items():
        commands = commands.replace(word, str(path))
    result = run_python(code, commands)
    assert result.returncode == 0, result.stderr
    for (command, cause), line in zip(MISTAKES.items(), result.stdout.splitlines(), strict=True):
        status, errors, loaded_tensorflow = json.loads(line)
        assert (status, loaded_tensorflow) == (2, False), command
        assert cause in errors, command
        assert errors.count("\n") <= 2, command
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", COMMANDS)
def test_help_exits_0(command, capsys):
    assert run_cli(*command.split(), "--help") == 0
    assert capsys.readouterr().out.startswith(f"Usage: tfface {command}")
