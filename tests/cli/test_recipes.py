import dataclasses
import json
from importlib import resources
from pathlib import Path
from types import SimpleNamespace

import pytest

import tfface
from support import plan_embedder, run_cli
from tfface import InputError
from tfface.cli import flags as cli_flags
from tfface.core.options import AugmenterOptions, EmbedderOptions
from tfface.workflows.recipes import NETWORKS


class Values(SimpleNamespace):
    def read(self, cls, prefix=""):
        return cls(**{field.name: getattr(self, prefix + field.name) for field in dataclasses.fields(cls)})


def parse(*arguments, workflow=tfface.run_pipeline):
    return Values(**workflow.interface.defaults(cli_flags.parse(workflow.interface.keywords, arguments)[0]))


def test_the_paper_recipe_is_section_4_1():
    flags = parse("--config=paper")
    e, a = flags.read(EmbedderOptions), flags.read(AugmenterOptions, "augmenter_")
    assert (e, a) == (EmbedderOptions(), AugmenterOptions())
    assert (e.backbone, e.embedding_size, e.steps, e.batch_size) == ("iresnet50", 512, 150_000, 256)
    assert (e.loss, e.scale, e.margin, e.warmup, e.jitter) == ("cosface", 30, 0.5, 0, 0)
    assert (e.unlabeled_share, e.augmented_share, e.alignment_weight, e.consistency_weight) == (0.25, 0.2, 0.01, 0)
    assert (a.steps, a.batch_size, a.learning_rate, a.rate_drops) == (160_000, 8, 1e-4, (0.5,))
    assert (a.image_weight, a.reconstruction_weight, a.style_weight, a.crop, a.fit_styles) == (1, 10, 1, 112, False)


def test_the_default_recipe_fits_a_cpu():
    flags = parse()
    assert (flags.backbone, flags.augmenter_crop < 112) == ("edge", True)


def test_the_command_line_wins_wherever_config_stands():
    assert parse("--steps=7", "--config", "paper").steps == parse("--config=paper", "--steps=7").steps == 7


@pytest.mark.parametrize(
    "text",
    [
        "--steps=7\n--backbone=mbf\n--labeled=a b\n--labeled=c#d\n",
        "\ufeff--steps=7\r\n\r\n# why\r\n--Backbone=MBF  # wide\r\n--labeled=a b\r\n--labeled=c#d",
        '  --steps 7\n--backbone = mbf\n--labeled="a b"\n--labeled=c#d\n',
    ],
)
def test_a_flagfile_as_people_write_it(text, tmp_path):
    (tmp_path / "my.cfg").write_bytes(text.encode())
    flags = parse(f"--config={tmp_path / 'my.cfg'}")
    assert (flags.steps, flags.backbone, flags.labeled) == (7, "mbf", (Path("a b"), Path("c#d")))
    assert flags.embedding_size == parse().embedding_size
    assert parse(f"--config={tmp_path / 'my.cfg'}", "--labeled=e").labeled == (Path("e"),)


def test_a_flagfile_builds_on_another_beside_it(tmp_path):
    (tmp_path / "base.cfg").write_text("--config=paper\n--steps=5\n--margin=0.2\n")
    (tmp_path / "my.cfg").write_text("--steps=7\n--config=base.cfg\n")
    flags = parse(f"--config={tmp_path / 'my.cfg'}")
    assert (flags.steps, flags.margin, flags.backbone) == (7, 0.2, "iresnet50")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("My recipe\n--steps=7", "line 1: expected one --flag"),
        ("--steps=7 --seed=1", "line 1: expected one --flag"),
        ("\n--stpes=7", "line 2: unknown flag --stpes"),
        ("--margin=0,5", "line 1: .*margin"),
        ("--out=runs/try #2", "line 1: a # may start a comment"),
        ('--out="runs/try', "line 1: expected one --flag"),
        ("--config=my.cfg", "includes itself"),
    ],
)
def test_a_bad_flagfile_names_its_line(text, message, tmp_path):
    (tmp_path / "my.cfg").write_text(text)
    with pytest.raises(InputError, match=rf"my\.cfg.*{message}"):
        parse(f"--config={tmp_path / 'my.cfg'}")


def test_a_run_stored_before_an_option_existed_is_repeated_without_it(tmp_path):
    (tmp_path / "flags.cfg").write_text("--steps=7\n--reuse=1\n")
    assert parse(f"--config={tmp_path / 'flags.cfg'}").augment_from == parse().augment_from > 0
    settings = dataclasses.asdict(EmbedderOptions()) | {"kind": "embedder", "validation": None}
    del settings["augment_from"], settings["reuse"]
    stored = {"format_version": 1, "settings": settings, "folders": []}
    (tmp_path / "run.json").write_text(json.dumps(stored))
    flags = parse(f"--config={tmp_path / 'flags.cfg'}")
    assert flags.read(EmbedderOptions) == EmbedderOptions(steps=7)
    assert flags.augmenter_steps == parse().augmenter_steps


def test_a_runs_saved_flags_repeat_it(trained):
    flags = parse(f"--config={trained / 'embedder/flags.cfg'}")
    assert flags.read(EmbedderOptions) == parse(
        "--steps=60", "--batch_size=16", "--holdout=0.3", "--far=0.05", "--learning_rate=0.005"
    ).read(EmbedderOptions)


@pytest.mark.parametrize(
    "recipe",
    [file for file in resources.files("tfface.configs").iterdir() if file.name.endswith(".cfg")],
    ids=lambda file: file.name,
)
def test_a_copy_of_a_recipe_is_that_recipe(recipe):
    network, name = recipe.name.removesuffix(".cfg").split("_")
    (options,), found = [cls for cls in NETWORKS if NETWORKS[cls] == network], []
    workflow = tfface.adapt if network == "adapt" else getattr(tfface, f"train_{network}")
    for config in (name, recipe):
        found.append(parse(f"--config={config}", workflow=workflow).read(options))
    assert found[0] == found[1]


@pytest.mark.parametrize("in_file", [True, False])
def test_init_selects_the_finetune_recipe_wherever_it_stands(in_file, drawn, trained, tmp_path):
    init = f"--init={trained / 'embedder'}"
    (tmp_path / "mine.cfg").write_text(f"--seed=3\n--backbone=mbf\n{init * in_file}")
    keywords = {"labeled": drawn / "labeled", "config": tmp_path / "mine.cfg", "out": tmp_path / "out"}
    job = plan_embedder(**keywords, init=None if in_file else trained / "embedder")
    assert job.options.learning_rate == parse("--config=finetune").read(EmbedderOptions).learning_rate < 0.1
    assert (job.options.backbone, job.loop.seed) == ("edge", 3)


def test_a_flagfile_turns_a_flag_on_or_off_by_its_bare_name(tmp_path):
    (tmp_path / "my.cfg").write_text("--handwritten\n--noaugmenter_fit_styles\n--rate_drops=0.5, 0.75\n--align")
    flags = parse(f"--config={tmp_path / 'my.cfg'}")
    assert (flags.handwritten, flags.augmenter_fit_styles, flags.rate_drops, flags.align) == (
        True,
        False,
        (0.5, 0.75),
        True,
    )
    assert parse(f"--config={tmp_path / 'my.cfg'}", "--noalign", "--rate_drops=").read(EmbedderOptions).rate_drops == ()


def test_help_shows_the_values_of_the_chosen_recipe(capsys):
    assert run_cli("train", "embedder", "--config=paper", "--help") == 0
    assert "Training steps. [150000]" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ('--labeled="batch #7"', "labeled", (Path("batch #7"),)),
        ("--out='runs/try #2'  # it's the second", "out", Path("runs/try #2")),
        ("--out=runs/try # 2", "out", Path("runs/try")),
        ("--out=runs/#2", "out", Path("runs/#2")),
        ("--out=Ada's faces", "out", Path("Ada's faces")),
        ("--steps=7 #short", "steps", 7),
        ("--rate_drops=  # a cosine", "rate_drops", ()),
        ("--handwritten # a control", "handwritten", True),
    ],
)
def test_a_hash_ends_no_value_that_it_is_part_of(line, name, value, tmp_path):
    (tmp_path / "my.cfg").write_text(line)
    assert getattr(parse(f"--config={tmp_path / 'my.cfg'}"), name) == value
