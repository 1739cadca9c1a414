import json
import shutil

import keras
import numpy as np
import pytest

import tfface
from support import faces, run_cli
from tfface.core.images import read_face


def test_evaluate_views_scores_and_draws(view_run, turned, tmp_path, capsys):
    flags = [f"--model={view_run}", f"--data={turned}", "--classes=2,4", "--judge_steps=60", "--subject=objects"]
    assert run_cli("evaluate", "views", *flags, f"--out={tmp_path}") == 0
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["identities"], metrics["generated_images"]) == (4, 24)
    assert metrics["real"]["view_accuracy"] > 0.7 > 0.2 > metrics["copied"]["view_accuracy"]
    assert {"identity_top1_of_2", "identity_top5_of_4", "few_shot_accuracy"} <= set(metrics["real"])
    assert {path.name for path in tmp_path.glob("*.png")} == {"views.png", "attention.png", "tsne.png"}
    output = capsys.readouterr()
    assert "4 unseen identities" in output.out
    assert "other data" not in output.err
    assert (view_run / "sheets/step-0000040.png").exists()


def test_generated_views_train_an_embedder_beside_the_real_faces(view_run, drawn, tmp_path, capsys):
    model, real = tmp_path / "views.tflite", drawn / "labeled"
    assert run_cli("export", f"--model={view_run}", f"--out={model}") == 0
    assert (
        run_cli("generate", f"--model={model}", f"--images={real}", "--views=40,-40", f"--out={tmp_path / 'made'}") == 0
    )
    first = "drawn_000/drawn_000_0001.jpg"
    expected = tfface.ViewGenerator(view_run).generate(real / first, seed=0)[0]
    for view, image in (("-40", expected[0]), ("40", expected[2])):
        np.testing.assert_allclose(read_face(tmp_path / f"made/{first}.view_{view}.png", 56), image, atol=1)

    flags = [f"--labeled={real}", f"--labeled={tmp_path / 'made'}", "--steps=1", "--holdout=0"]
    assert run_cli("train", "embedder", *flags, f"--out={tmp_path / 'run'}") == 0
    assert "288 faces of 24 people" in capsys.readouterr().err


def test_a_folder_of_faces_trains_a_generator_that_a_real_recogniser_judges(real_data, cache, tmp_path, capsys):
    people = [person for person in sorted((real_data / "lfw/test").iterdir()) if len(list(person.iterdir())) == 2]
    for person in people[:20]:
        shutil.copytree(person, tmp_path / "faces" / person.name)
    run = tfface.train_views(data=tmp_path / "faces", steps=2, batch_size=2, width_divisor=16, out=tmp_path / "run")
    assert run.info().views == ["-30", "-15", "0", "15", "30"]
    scores = tfface.evaluate_views(model=run, data=tmp_path / "faces", out=tmp_path / "scores")
    assert scores.copied["identity_top1_of_4"] == scores.mirrored["identity_top1_of_4"] == 1
    assert scores.copied["yaw_error_degrees"] >= max(15, scores.mirrored["yaw_error_degrees"])
    # Two steps make no face.
    assert scores.generated["identity_top1_of_4"] < 0.5

    photos = sorted((real_data / "photos/people").iterdir())[0]
    made = tfface.generate_images(model=run, images=photos, views="30", out=tmp_path / "made")
    expected = tfface.ViewGenerator(run).generate(tfface.Aligner().align(photos / made.images[0]), "30", seed=0)
    np.testing.assert_allclose(read_face(tmp_path / f"made/{made.images[0]}.view_30.png", 112), expected[0, 0], atol=1)
    assert run_cli("train", "views", f"--data={real_data / 'photos/people'}", f"--out={tmp_path / 'other'}") == 2
    assert "tfface align" in capsys.readouterr().err


def test_the_python_api(view_run):
    generator = tfface.ViewGenerator(view_run)
    assert generator.views == ["-40", "0", "40"]
    assert generator.generate([]).shape == (0, 3, 56, 56, 3)
    assert generator.generate(faces(2), "+040").shape == generator.generate(faces(2), [0]).shape == (2, 1, 56, 56, 3)
    with pytest.raises(tfface.InputError, match="no view 90; its views are -40, 0, 40"):
        generator.generate(faces(1), ["90"])


@pytest.mark.parametrize(
    ("flags", "parts"), [(["--nocnc", "--noaim"], "plain"), (["--noaim", "--radius=0"], "CNC"), (["--nocnc"], "AIM")]
)
def test_flags_choose_the_generators_parts(flags, parts, turned, tmp_path, capsys):
    assert (
        run_cli("train", "views", f"--data={turned}", "--steps=1", "--width_divisor=16", *flags, f"--out={tmp_path}")
        == 0
    )
    assert f"a view generator, {parts}, on 48 images of 8 identities in 3 views" in capsys.readouterr().err
    layers = {type(layer).__name__ for layer in keras.saving.load_model(tmp_path / "model.keras")._flatten_layers()}
    assert layers & {"CNC", "AIM"} == {parts} - {"plain"}
