"""Learns a camera from its footage and any clean faces."""

import dataclasses
import functools

import numpy as np

from tfface.core.progress import counted
from tfface.core.threads import default_threads, in_threads
from tfface.data.camera.traces import traces
from tfface.runtime.appearance import rate_appearance
from tfface.runtime.camera import LOWEST, Camera
from tfface.runtime.quality import FLOOR

SHOTS = 800
_ROUNDS = 14
_RIDGE = 0.01
_STEP = 0.7
_LONGEST_MOVE = 0.3
# Each round takes this off every amount, so that a fault of which the footage shows no trace dies out.
_THRIFT = 0.008
_DITHER = 0.05
_TRIALS = 2


def _first_shots(rng: np.random.Generator, count: int) -> np.ndarray:
    """Each has a few faults, as a real camera does."""
    amounts = rng.uniform(LOWEST, 1, (count, len(LOWEST)))
    return amounts * np.where(rng.random(amounts.shape) < 0.3, 0.7, 0.1)


def _moves(shots: np.ndarray, filmed: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Learns to read amounts from the traces that they left, then takes each shot to a real face's reading."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    scale = np.concatenate([filmed, real]).std(0) + 1e-3
    filmed, real = ((some - filmed.mean(0)) / scale for some in (filmed, real))
    covariance = filmed.T @ filmed + _RIDGE * len(filmed) * np.eye(filmed.shape[1])
    reader = np.linalg.solve(covariance, filmed.T @ (shots - shots.mean(0)))
    ours, theirs = filmed @ reader, real @ reader
    return theirs[linear_sum_assignment(cdist(ours, theirs, "sqeuclidean"))[1]] - ours


def _fixed_pattern(filmed: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    (our_mean, our_spread), (their_mean, their_spread) = (
        (faces.mean(0, np.float32), faces.std(0, np.float32).mean(2)) for faces in (filmed, real)
    )
    gain = np.repeat(((their_spread + 1) / (our_spread + 1)).clip(0, 2)[..., None], 3, 2)
    return gain, their_mean - gain * our_mean


def _shoot(camera: Camera, clean: np.ndarray, seeds: list[int], shot: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng([*seeds, shot])
    face = camera(clean[rng.integers(len(clean))], rng, shot)
    return face, traces(face)


def fit_camera(clean: np.ndarray, footage: np.ndarray, seed: int, fixed_pattern: bool = True) -> Camera:
    """Both are (n, 112, 112, 3) uint8. They need share no person."""
    rng = np.random.default_rng(seed)
    real = np.array([traces(face) for face in footage[:SHOTS]])[np.arange(SHOTS) % min(len(footage), SHOTS)]
    camera = Camera(_first_shots(rng, SHOTS))
    for number in counted(range(_ROUNDS), "fitting the camera", "round"):
        shoot = functools.partial(_shoot, camera, clean, [seed, number])
        faces, filmed = map(np.array, zip(*in_threads(shoot, range(SHOTS), default_threads()), strict=True))
        moves = (_STEP * _moves(camera.shots, filmed, real)).clip(-_LONGEST_MOVE, _LONGEST_MOVE)
        # A fault that no shot has leaves nothing to read, and could never return.
        shots = camera.shots + moves + rng.normal(0, _DITHER * max(1 - number / (_ROUNDS - 3), 0), moves.shape)
        is_due = fixed_pattern and number == _ROUNDS - 4
        pattern = _fixed_pattern(faces, footage) if is_due else (camera.gain, camera.offset)
        camera = Camera((shots - shots.clip(-_THRIFT, _THRIFT)).clip(LOWEST, 1), *pattern)
    return camera


def without_junk(camera: Camera, faces: np.ndarray, seed: int) -> Camera:
    """Leaves out up to half of the shots, if they leave a face too poor to judge: its label would then be noise."""
    rng = np.random.default_rng(seed)

    def quality(shot: int) -> float:
        filmed = (camera(face, rng, shot) for face in faces[rng.integers(len(faces), size=_TRIALS)])
        return float(np.mean([rate_appearance(face.astype(np.float32)) for face in filmed]))

    qualities = np.array([quality(shot) for shot in range(len(camera.shots))])
    return dataclasses.replace(camera, shots=camera.shots[qualities >= min(FLOOR, np.median(qualities))])
