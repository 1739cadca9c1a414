"""A run resumes with its stored options, whatever a recipe says by then."""

import shutil

import pytest
from PIL import Image

import tfface
from support import plan_embedder, run_cli, store_as_version_1
from tfface.core.options import EmbedderOptions
from tfface.workflows import recipes


def start(**keywords):
    job = plan_embedder(**keywords)
    with job.run.claim(job.plan()):
        return job


def test_only_a_flag_that_is_given_and_differs_is_refused(drawn, tmp_path, monkeypatch):
    where = {"labeled": drawn / "labeled", "out": tmp_path / "run"}
    begun = start(**where, config="demo", steps=7, seed=3)
    (tmp_path / "changed.cfg").write_text("--margin=0.1\n--steps=9\n--jitter=0")
    files = recipes._recipe_files(EmbedderOptions) | {"demo": tmp_path / "changed.cfg"}
    monkeypatch.setattr(recipes, "_recipe_files", lambda _: files)
    for given in ({}, {"config": "demo"}, {"config": "demo", "steps": 7}, {"config": begun.run.flagfile}):
        resumed = start(**where, **given)
        assert (resumed.options, resumed.loop.seed) == (begun.options, 3)
    for given, change in [
        ({"margin": 0.1}, "margin was 0.35 and is now 0.1"),
        ({"config": "paper"}, "backbone was edge and is now iresnet50"),
        ({"config": tmp_path / "changed.cfg"}, "steps was 7 and is now 9"),
    ]:
        with pytest.raises(tfface.InputError, match=change):
            plan_embedder(**where, **given)


def test_an_unfinished_run_of_the_first_release_resumes_by_its_own_command(drawn, trained, tmp_path, capsys):
    run = shutil.copytree(trained / "embedder", tmp_path / "run")
    (run / "model.json").unlink()
    aside = store_as_version_1(run, drawn / "labeled", holdout=0.25, unlabeled=drawn / "unlabeled")
    (run / "checkpoint.npz").unlink()
    data = {"labeled": drawn / "labeled", "unlabeled": drawn / "unlabeled", "augmenter": trained / "augmenter"}
    for _ in ("as it was stored", "as it was migrated"):
        job = start(**data, out=run)
        assert (job.options.augment_from, job.options.reuse, job.options.augmented_share) == (0, 1, 0.2)
        assert set(job.validation.people) == aside
    assert run_cli("train", "embedder", *(f"--{name}={path}" for name, path in data.items()), f"--out={run}") == 0
    assert "keeps the options that it began with: steps=2, " in capsys.readouterr().err


def test_images_that_were_not_read_when_a_run_began_stay_out_of_it(drawn, trained, tmp_path):
    run, faces = shutil.copytree(trained / "embedder", tmp_path / "run"), shutil.copytree(drawn, tmp_path / "faces")
    store_as_version_1(run, faces / "labeled", holdout=0.25, unlabeled=faces / "unlabeled")
    (faces / "labeled/a_new_person").mkdir()
    for name in ("labeled/a_new_person/1.TIF", "labeled/drawn_003/0.gif", "unlabeled/0.tiff"):
        Image.new("L", (112, 112)).save(faces / name)
    data = {"labeled": faces / "labeled", "unlabeled": faces / "unlabeled", "augmenter": trained / "augmenter"}
    job, fresh = plan_embedder(**data, out=run), plan_embedder(**data, holdout=0, out=tmp_path / "new")
    assert [(len(each.labeled), len(each.unlabeled)) for each in (job, fresh)] == [(72, 24), (98, 25)]
