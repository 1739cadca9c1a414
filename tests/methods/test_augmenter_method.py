import keras
import numpy as np
import pytest

from support import faces, log_d, stepper
from tfface.core.options import AugmenterOptions
from tfface.methods.augmenter import AugmenterMethod

STYLES, PRIOR = np.random.default_rng(0).standard_normal((2, 3, 8), np.float32)
X, U = faces(3)[:, 30:54, 30:54], faces(3, 3)[:, 50:74, 50:74] // 2
BATCH = {"labeled": X, "unlabeled": U, "styles": STYLES, "prior": PRIOR}
NETWORKS = ("generator", "style_encoder", "image_discriminator", "style_discriminator")


def make_method(**options):
    keras.utils.set_random_seed(0)
    return AugmenterMethod(AugmenterOptions(crop=24, **options))


def moved_by_a_step(method):
    before = {name: getattr(method, name).get_weights() for name in NETWORKS}
    stepper(method, BATCH)(0)
    return {name for name in NETWORKS if not all(map(np.array_equal, before[name], getattr(method, name).weights))}


def test_losses_equal_equations_6_to_11():
    method = make_method(image_weight=2, reconstruction_weight=7, style_weight=3)
    g, e, d_image, d_style = (getattr(method, name) for name in NETWORKS)
    generated = d_image(g([X, STYLES]))
    image = -log_d(generated, 1).mean()
    reconstruction = sum(np.mean(((x - g([x, e(x)]).numpy()) / 127.5) ** 2) for x in (X, U))
    style = -log_d(d_style(e(U)), 1).mean()
    expected = {
        "image_discriminator": -log_d(generated, 0).mean() - log_d(d_image(U), 1).mean(),
        "image_adversarial": image,
        "reconstruction": reconstruction,
        "style_discriminator": -log_d(d_style(e(U)), 0).mean() - log_d(d_style(PRIOR), 1).mean(),
        "style_adversarial": style,
        "generator": 2 * image + 7 * reconstruction + 3 * style,
    }
    assert {name: float(loss) for name, loss in method.losses(BATCH).items()} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("loss", "moved"),
    [
        ("generator", {"generator", "style_encoder"}),
        ("image_discriminator", {"image_discriminator"}),
        ("style_discriminator", {"style_discriminator"}),
    ],
)
def test_each_loss_moves_only_its_own_networks(loss, moved):
    method = make_method()
    all_losses = method.losses
    method.losses = lambda batch: {name: value * float(name == loss) for name, value in all_losses(batch).items()}
    assert moved_by_a_step(method) == moved


@pytest.mark.parametrize(
    ("options", "idle"),
    [
        pytest.param({"multi_mode": False}, {"style_encoder", "style_discriminator"}, id="a"),
        pytest.param({"image_weight": 0}, {"image_discriminator"}, id="b"),
        pytest.param({"reconstruction_weight": 0, "style_weight": 0}, {"style_encoder", "style_discriminator"}, id="c"),
        pytest.param({"style_weight": 0}, {"style_discriminator"}, id="d"),
        pytest.param({"downsample": True}, set(), id="e"),
        pytest.param({}, set(), id="f"),
    ],
)
def test_the_variants_of_table_7(options, idle):
    assert moved_by_a_step(make_method(**options)) == set(NETWORKS) - idle
