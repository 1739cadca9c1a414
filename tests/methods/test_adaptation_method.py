import numpy as np
import pytest
from scipy.special import logsumexp

from support import faces, randomise, stepper, unit
from tfface.core.options import AdaptOptions
from tfface.methods.adaptation import AdaptationMethod
from tfface.methods.relative_muon import orthogonalised
from tfface.models import Generator, build_backbone
from tfface.models.storage import build_weights


@pytest.fixture
def lesson():
    backbone, rng = randomise(build_weights(build_backbone("edge", 16))), np.random.default_rng(0)
    targets = unit(rng.normal(size=(12, 16))).astype(np.float32)
    batch = {"anchors": faces(2), "anchor_targets": targets[:2], "poor": faces(4, 2), "poor_targets": targets[2:6]}
    options = AdaptOptions(steps=20, depth=0.5, anchor_weight=0.7, contrast_weight=2, learning_rate=0.02)
    return AdaptationMethod(options, backbone, targets, 0.9), batch, targets


def test_the_losses_are_their_equations(lesson):
    method, batch, targets = lesson
    features = unit(method.backbone(faces(6).astype(np.float32)))
    own = np.sum(features * targets[:6], axis=1)
    # Softmax over everyone, in which each face's own target stands once.
    contrast = np.mean(logsumexp(16 * features[2:] @ targets.T, axis=1) - 16 * own[2:]) / 16
    expected = 0.7 * (1 - own[:2].mean()) + 1 - own[2:].mean() + 2 * contrast
    assert float(method.losses(batch)["adaptation"]) == pytest.approx(expected, abs=1e-4)


def test_only_the_early_kernels_move_and_the_loss_falls(lesson):
    method, batch, _ = lesson
    before, first = method.backbone.get_weights(), float(method.losses(batch)["adaptation"])
    step = stepper(method, batch)
    for done in range(20):
        step(done)
    moved = [not np.array_equal(*both) for both in zip(before, method.backbone.get_weights(), strict=True)]
    kernels = [place for place, weight in enumerate(before) if weight.ndim == 4 and min(weight.shape[2:]) > 1]
    assert np.flatnonzero(moved).tolist() == kernels[: -(-len(kernels) // 2)]
    assert float(method.losses(batch)["adaptation"]) < 0.9 * first


@pytest.mark.parametrize("shape", [(27, 32), (64, 16)])
def test_a_step_has_the_gradients_directions_at_about_equal_length(shape):
    matrix = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    lengths = left.T @ np.asarray(orthogonalised(matrix)) @ right.T / np.sqrt(max(shape))
    np.testing.assert_allclose(lengths, np.diag(np.diag(lengths)), atol=1e-3)
    assert 0.6 < np.diag(lengths).min() <= np.diag(lengths).max() < 1.4


def test_no_two_of_the_augmenters_kernels_start_equal():
    kernels = [weight.tobytes() for weight in build_weights(Generator()).get_weights() if weight.ndim == 4]
    assert len(set(kernels)) == len(kernels) == 6
