import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from support import faces
from tfface.data.camera import fit
from tfface.data.camera.traces import traces
from tfface.runtime.imaging import SIGNED, Amounts, film

FACE = faces(1)[0]


def filmed(face=FACE, seed=0, **amounts):
    return film(face, Amounts(**amounts), np.random.default_rng(seed)).astype(float)


def test_a_camera_without_faults_changes_nothing():
    np.testing.assert_array_equal(filmed(), FACE)


@pytest.mark.parametrize("name", Amounts._fields)
def test_every_fault_shows(name):
    # Some faults only change how another looks.
    others = (
        {"shrink": 0.6}
        if name in ("aliasing", "blocks")
        else {"noise": 0.5}
        if name in ("shot_noise", "denoising")
        else {}
    )
    assert np.abs(filmed(**others, **{name: 0.7}) - filmed(**others)).mean() > 0.2


def test_motion_is_a_mean_along_its_line():
    level, upright = (filmed(motion_level=sign * 13 / 28) for sign in (1, -1))
    for smeared, axis in ((level, 1), (upright, 0)):
        assert np.abs(smeared - ndimage.uniform_filter1d(FACE.astype(float), 13, axis, mode="mirror")).max() < 0.51


def test_noise_is_new_in_each_pixel_and_each_shot():
    grey = np.full_like(FACE, 128)
    first, second = (filmed(grey, seed, noise=0.3)[..., 0] for seed in (0, 1))
    assert first.std() == pytest.approx(10 * np.expm1(0.6), rel=0.03)
    for other in (second, np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.03


@given(st.tuples(*(st.floats(-(name in SIGNED), 1) for name in Amounts._fields)), st.sampled_from([0, 255, None]))
def test_any_amounts_give_a_face_with_finite_traces(amounts, level):
    face = film(FACE if level is None else np.full_like(FACE, level), Amounts(*amounts), np.random.default_rng(0))
    assert (face.shape, face.dtype) == (FACE.shape, np.uint8)
    assert np.isfinite(traces(face)).all()


def test_the_fit_finds_a_streak_grain_and_a_border_in_other_peoples_faces(monkeypatch):
    monkeypatch.setattr(fit, "SHOTS", 300)
    rng = np.random.default_rng(0)
    footage = ndimage.uniform_filter1d(faces(150, first=150).astype(float), 11, axis=1)
    footage = (footage + rng.normal(0, 9, (150, 112, 112, 1))).clip(0, 255).astype(np.uint8)
    footage[:, :, :10] = 0

    camera = fit.fit_camera(faces(150), footage, seed=0)
    found, imitated = camera.means(), np.array([camera(face, rng) for face in faces(60, first=300)])

    def grain(pixels):
        return np.diff(pixels[:, 40:100, 24:88].astype(float), axis=1).std()

    assert found["motion_level"] + found["squeeze"] < -0.15
    assert abs(found["motion_slant"]) < 0.1
    assert grain(imitated) == pytest.approx(grain(footage), rel=0.2)
    assert imitated[:, :, :10].mean() < 5 < 50 < imitated[:, :, 10:].mean()
