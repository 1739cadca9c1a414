import keras
import numpy as np
import pytest

from support import faces, stepper
from tfface.core.options import ViewOptions
from tfface.methods.views import ViewMethod

BATCH = {
    "images": faces(3)[:, ::2, ::2],
    "identities": np.array([0, 3, 1], np.int32),
    "views": np.array([2, 0, 0], np.int32),
    "wanted_views": np.array([1, 1, 2], np.int32),
    "noise": np.random.default_rng(0).standard_normal((3, 128), np.float32),
    "pairs": faces(3, 3)[:, ::2, ::2],
    "has_pair": np.array([1, 0, 1], np.float32),
}


def make_method(**options):
    keras.utils.set_random_seed(0)
    return ViewMethod(ViewOptions(image_size=56, width_divisor=16, cnc_size=14, **options), 4, 3)


def negative_log_likelihood(logits, labels):
    odds = np.exp(np.asarray(logits, np.float64))
    return -np.mean([np.log(row[label] / row.sum()) for row, label in zip(odds, labels, strict=True)])


def test_losses_equal_their_equations():
    method = make_method(paired_weight=7)
    generated = method.generator([BATCH["images"], np.eye(3)[[1, 1, 2]], BATCH["noise"]], training=True).numpy()
    real_identity, real_view = method.discriminator(BATCH["images"], training=True)
    made_identity, made_view = method.discriminator(generated, training=True)
    identity, view = negative_log_likelihood(made_identity, [0, 3, 1]), negative_log_likelihood(made_view, [1, 1, 2])
    paired = sum(np.abs(generated[i] - BATCH["pairs"][i]).mean() / 127.5 for i in (0, 2)) / 3
    expected = {
        "discriminator": negative_log_likelihood(real_identity, [0, 3, 1])
        + negative_log_likelihood(real_view, [2, 0, 0])
        + negative_log_likelihood(made_identity, [4, 4, 4]),
        "identity": identity,
        "view": view,
        "paired": paired,
        "generator": identity + view + 7 * paired,
    }
    assert {name: float(loss) for name, loss in method.losses(BATCH).items()} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("loss", "step", "moved"),
    [("generator", 0, {"generator"}), ("discriminator", 0, {"discriminator"}), ("discriminator", 1, set())],
)
def test_each_loss_moves_only_its_own_network_and_the_discriminator_every_other_step(loss, step, moved):
    method = make_method(cnc=False, aim=False)
    before = {name: [v.numpy() for v in objective.variables] for name, objective in method.objectives.items()}
    all_losses = method.losses
    method.losses = lambda batch: {name: value * float(name == loss) for name, value in all_losses(batch).items()}
    stepper(method, BATCH)(step)
    assert moved == {
        name for name in before if not all(map(np.array_equal, before[name], method.objectives[name].variables))
    }
