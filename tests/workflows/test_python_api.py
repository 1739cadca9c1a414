import ast
import doctest
import inspect
import json
import logging

import numpy as np
import pytest

import tfface
from support import checkpoint_of, plan_embedder, run_cli, run_python
from tfface.cli.commands import COMMANDS


@pytest.mark.parametrize("command", COMMANDS.values(), ids=list(COMMANDS))
def test_each_command_is_a_public_function_with_every_argument_described_and_an_example(command):
    function = getattr(tfface, command.workflow)
    assert all(keyword.help for keyword in function.interface.keywords.values())
    (example,) = doctest.DocTestParser().get_examples(inspect.getdoc(function))
    (call,) = (node for node in ast.walk(ast.parse(example.source)) if getattr(node, "keywords", None))
    assert ast.unparse(call.func) == f"tfface.{command.workflow}"
    given = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    given |= dict(zip(command.positional, map(ast.literal_eval, call.args), strict=True))
    assert function.interface.arguments(given).keys() == given.keys()


def test_no_public_name_loads_tensorflow():
    code = "import sys, tfface; [getattr(tfface, name) for name in tfface.__all__]; print(*sys.modules)"
    loaded = set(run_python(code, check=True).stdout.split())
    assert "tfface.workflows.pipeline" in loaded
    assert not loaded & {"tensorflow", "keras", "matplotlib"}


def test_functions_print_nothing_and_return_what_the_commands_store(drawn, tmp_path, capfd):
    logging.getLogger("tfface").setLevel(logging.NOTSET)
    first, second, *_, other = sorted(drawn.glob("labeled/*/*"))
    (tmp_path / "pairs.csv").write_text(f"{first},{second},1\n{first},{other},0\n" * 5)
    options = {"steps": 2, "batch_size": 8, "holdout": 0, "rate_drops": [0.5], "jitter": 0}

    run = tfface.train_embedder(labeled=str(drawn / "labeled"), out=str(tmp_path / "called"), **options)
    export = tfface.export_model(model=run, out=tmp_path / "model.tflite")
    scores = tfface.evaluate_pairs(model=export.path, pairs=tmp_path / "pairs.csv")
    verdict = tfface.compare_faces(first, second, model=export.path)
    assert capfd.readouterr() == ("", "")

    flags = ["--steps=2", "--batch_size=8", "--holdout=0", "--rate_drops=0.5", "--jitter=0"]
    assert run_cli("train", "embedder", f"--labeled={drawn / 'labeled'}", *flags, f"--out={tmp_path / 'typed'}") == 0
    np.testing.assert_equal(checkpoint_of(run.path), checkpoint_of(tmp_path / "typed"))
    assert run.flagfile.read_text() == (tmp_path / "typed/flags.cfg").read_text()
    assert (
        run_cli("evaluate", "pairs", f"--model={export.path}", f"--pairs={tmp_path}/pairs.csv", f"--out={tmp_path}")
        == 0
    )
    assert scores.accuracy == json.loads((tmp_path / "metrics.json").read_text())["accuracy"]
    assert export.agreement.scores.min() > 0.9999
    assert verdict.cosine == pytest.approx(tfface.Embedder(run).compare(first, second).cosine, abs=1e-5)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"stpes": 3}, "did you mean --steps"),
        ({"steps": 2.5}, "--steps=2.5: expected a whole number"),
        ({"steps": True}, "expected a whole number"),
        ({"handwritten": "perhaps"}, "expected true or false"),
        ({"rate_drops": ["a"]}, "expected numbers"),
        ({"labeled": []}, "missing --labeled"),
        ({"labeled": 3}, "expected paths"),
        ({"out": ""}, "--out is empty"),
    ],
)
def test_a_wrong_keyword_is_named(keywords, message, drawn, tmp_path):
    with pytest.raises(tfface.InputError, match=message):
        plan_embedder(**{"labeled": drawn / "labeled", "out": tmp_path} | keywords)


def test_numpy_numbers_and_none_are_taken(drawn, tmp_path):
    job = plan_embedder(
        labeled=[drawn / "labeled"], out=tmp_path, steps=np.int64(7), margin=np.float32(0.25), seed=None
    )
    assert json.dumps([job.options.steps, job.options.margin, job.loop.seed]) == "[7, 0.25, 0]"
