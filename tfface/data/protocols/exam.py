"""The faces that adapting sets aside to judge its result, with what the old model made of them."""

from dataclasses import dataclass

import numpy as np

from tfface.core.vectors import normalise
from tfface.data.batches.lessons import FEWEST_IN_A_CLUSTER
from tfface.data.sources.footage import Footage
from tfface.evaluation.gate import told_apart
from tfface.runtime.camera import Camera
from tfface.runtime.embedder import Embedder
from tfface.runtime.imaging import Amounts, film

_FILMED_PAIRS = 150
_JUDGED_FACES, _KNOWN_FACES = 600, 300
_BYSTANDERS = 2000
_JUNK_EACH = 24
# Past all recognition: tiny, dark and noisy, and smeared.
_SPOILED = (
    Amounts(shrink=1, defocus=1),
    Amounts(exposure=-1, gamma=1, noise=0.6),
    Amounts(motion_level=1, defocus=0.9),
)


@dataclass(frozen=True)
class Exam:
    footage: Footage
    #: Faces in no cluster, which were not trained on either.
    bystanders: Footage
    #: Some of the footage that is trained on.
    known: Footage
    #: Clean faces, or else the best of that footage.
    clear: Footage
    #: Two clear faces of one person in each two rows, through the camera, and their old embeddings.
    filmed: tuple[np.ndarray, np.ndarray] | None
    #: How often the old model tells clean faces from the footage, and how often those through the camera.
    told_apart: tuple[float, float] | None
    #: Crops that show nobody, and their old qualities.
    junk: tuple[np.ndarray, np.ndarray]


def _partners(clear: Footage, rng: np.random.Generator) -> np.ndarray:
    """Rows in twos. Someone with one photo is paired with that."""
    firsts = np.arange(_FILMED_PAIRS) % len(clear)
    others = [np.flatnonzero((clear.people == clear.people[row]) & (np.arange(len(clear)) != row)) for row in firsts]
    return np.column_stack(
        [firsts, [rng.choice(rows) if len(rows) else row for row, rows in zip(firsts, others, strict=True)]]
    ).ravel()


def set_exam(
    old: Embedder, footage: Footage, clean: Footage | None, camera: Camera | None, trained: Footage, seed: int
) -> Exam:
    """`footage` and `clean` were set aside. `trained` is the rest of the footage."""
    rng, filmed, verdicts = np.random.default_rng(seed), None, None
    clear = clean or footage.best(0.5)
    if camera:
        rows, real = _partners(clear, rng), trained[:_JUDGED_FACES]
        pixels = np.array([camera(clear.read(row), rng) for row in rows])
        filmed = pixels, normalise(old.embed(pixels), np.float32)
        verdicts = (
            told_apart([real.vectors, clear.vectors], [real.people, clear.people]),
            told_apart([real.vectors, filmed[1]], [real.people, clear.people[rows]]),
        )
    faces = footage[np.arange(_JUNK_EACH) % len(footage)].pixels()
    junk = np.array([*(film(face, amounts, rng) for amounts in _SPOILED for face in faces), *faces[:, ::-1]])
    bystanders = trained[trained.company < FEWEST_IN_A_CLUSTER][:_BYSTANDERS]
    return Exam(footage, bystanders, trained[:_KNOWN_FACES], clear, filmed, verdicts, (junk, old.assess(junk)[1]))
