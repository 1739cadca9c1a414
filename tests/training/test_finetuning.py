import json

import numpy as np
import pytest

import tfface
from support import checkpoint_of, plan_embedder, run_cli, unit
from tfface import InputError
from tfface.models.storage import load_model


def test_fine_tuning_starts_from_the_model_and_its_class_means(drawn, trained, tmp_path):
    flags = [f"--init={trained / 'embedder'}", "--steps=1", "--batch_size=8", "--learning_rate=0", "--holdout=0"]
    assert run_cli("train", "embedder", f"--labeled={drawn / 'labeled'}", *flags, f"--out={tmp_path}") == 0
    model = tfface.Embedder(trained / "embedder.tflite")
    means = [unit(model.embed(sorted(person.iterdir()))).mean(axis=0) for person in sorted(drawn.glob("labeled/*"))]
    np.testing.assert_allclose(checkpoint_of(tmp_path)["embedder/1/0"], unit(means), atol=1e-4)
    before, after = (load_model(run / "model.keras") for run in (trained / "embedder", tmp_path))
    np.testing.assert_equal(*([w.numpy() for w in model.trainable_weights] for model in (before, after)))
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["init"] == model.info.model_id


def test_fine_tuning_refuses_another_network(drawn, trained, tmp_path, capsys):
    command = ["train", "embedder", f"--labeled={drawn / 'labeled'}", f"--out={tmp_path}"]
    assert run_cli(*command, f"--init={trained / 'embedder'}", "--backbone=mbf") == 2
    assert "its backbone is edge" in capsys.readouterr().err
    assert run_cli(*command, f"--init={trained / 'augmenter'}") == 2
    assert "a trained embedder is needed" in capsys.readouterr().err


def test_a_run_that_augments_nothing_resumes_whatever_the_augmentation_options(drawn, tmp_path):
    keywords = {"labeled": drawn / "labeled", "out": tmp_path}
    job = plan_embedder(**keywords, augmented_share=0.2, augment_from=0, reuse=1)
    with job.run.claim(job.plan()):
        pass
    assert plan_embedder(**keywords, augment_from=0.5).options.augment_from == 0.5
    with pytest.raises(InputError, match=r"augmented_share was 0\.2"):
        plan_embedder(**keywords, handwritten=True, augmented_share=0.5)
