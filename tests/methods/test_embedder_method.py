import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

from support import faces, log_d, stepper, unit
from tfface.core.options import EmbedderOptions
from tfface.methods.base import RateSchedule
from tfface.methods.embedder import EmbedderMethod
from tfface.models import Generator

OPTIONS = EmbedderOptions(backbone="edge", embedding_size=16, alignment_weight=0.3, consistency_weight=0.2)
BATCH = {
    "clean": faces(3),
    "clean_labels": np.array([0, 4, 2], np.int32),
    "augmented": faces(2, 3),
    "augmented_labels": np.array([1, 4], np.int32),
    "styles": np.random.default_rng(0).standard_normal((2, 8), np.float32),
    "unlabeled": faces(2, 5),
    "perturbed": faces(2, 5) // 2,
}


def make_method(options=OPTIONS):
    keras.utils.set_random_seed(0)
    generator = Generator()
    generator([BATCH["augmented"], BATCH["styles"]])
    return EmbedderMethod(options, 5, True, generator)


def test_losses_equal_equations_1_to_5():
    method = make_method()
    augmented = method.augmenter([BATCH["augmented"], BATCH["styles"]])
    mixed = np.concatenate([BATCH["clean"], augmented, BATCH["unlabeled"], BATCH["perturbed"]])
    f = unit(method.backbone(mixed, training=True))
    clean, labeled, unlabeled, perturbed = f[:3], f[:5], f[5:7], f[7:]

    identity = 0
    for row, label in zip(labeled @ unit(method.head.centres.numpy()).T, [0, 4, 2, 1, 4], strict=True):
        true = np.exp(30 * (row[label] - 0.5))
        identity -= np.log(true / (true + np.exp(30 * np.delete(row, label)).sum())) / 5
    on_x, on_u = method.discriminator(clean), method.discriminator(unlabeled)
    adversarial = -log_d(on_x, 1).mean() - log_d(on_u, 0).mean()
    consistency = (np.linalg.norm(unlabeled - perturbed, axis=1) ** 2).mean()
    expected = {
        "identity": identity,
        "discriminator": -log_d(on_x, 0).mean() - log_d(on_u, 1).mean(),
        "adversarial": adversarial,
        "consistency": consistency,
        "embedder": identity + 0.3 * adversarial + 0.2 * consistency,
    }
    assert {name: float(loss) for name, loss in method.losses(BATCH).items()} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("loss", "moved"), [("embedder", {"backbone", "head"}), ("discriminator", {"discriminator"})])
def test_each_loss_moves_only_its_own_networks(loss, moved):
    method = make_method()
    networks = {name: getattr(method, name) for name in ("backbone", "head", "discriminator", "augmenter")}
    before = {name: [v.numpy() for v in network.trainable_variables] for name, network in networks.items()}
    all_losses = method.losses
    # With the other losses at zero and no decay, whatever moves was moved by this one.
    method.losses = lambda batch: {name: value * float(name == loss) for name, value in all_losses(batch).items()}
    method.objectives["embedder"] = dataclasses.replace(method.objectives["embedder"], weight_decay=0)
    stepper(method, BATCH)(0)
    assert moved == {
        name
        for name, network in networks.items()
        if not all(map(np.array_equal, before[name], network.trainable_variables))
    }


def test_a_step_is_sgd_with_the_decay_in_the_gradient():
    method = make_method(dataclasses.replace(OPTIONS, learning_rate=0.01, weight_decay=0.5))
    step, kernel, velocity = stepper(method, BATCH), method.backbone.dense.kernel, 0
    for _ in range(2):
        with tf.GradientTape() as tape:
            loss = method.losses(BATCH)["embedder"]
        velocity = 0.9 * velocity + tape.gradient(loss, kernel.value).numpy() + 0.5 * kernel.numpy()
        expected = kernel.numpy() - 0.01 * velocity
        step(0)
        np.testing.assert_allclose(kernel.numpy(), expected, atol=2e-5)


def test_the_margin_warms_up_with_the_rate():
    warming = make_method(dataclasses.replace(OPTIONS, steps=10, warmup=0.5))
    fifth = make_method(dataclasses.replace(OPTIONS, margin=0.1))
    assert float(warming.losses(BATCH)["identity"]) == pytest.approx(float(fifth.losses(BATCH)["identity"]))


def test_rate_schedules():
    paper = RateSchedule(1e-4, 160_000, (0.5,))
    assert [float(paper(step)) for step in (0, 79_999, 80_000)] == pytest.approx([1e-4, 1e-4, 1e-5])
    cosine = RateSchedule(2, 100, (), warmup=0.1)
    assert [float(cosine(step)) for step in (0, 50, 100)] == pytest.approx([0.2, 1, 0], abs=1e-6)
