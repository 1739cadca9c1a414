"""What `tfface adapt` earns SFace on real and imitated cameras: python tools/benchmark_adapt.py --data=DIR --out=DIR

An imitated camera's footage is half of lfw/train's people, its clean faces are the other half's, and its test is
lfw/test through it. TAR is over all pairs at FAR 0.1%. Rows that are in --out/results.csv already are not run again.
"""

import argparse
import contextlib
import csv
import shutil
import time
from pathlib import Path
from unittest import mock

import numpy as np
from imitated_cameras import CAMERAS

import tfface
from tfface.core.images import read_face, write_image
from tfface.core.vectors import nearest, normalise
from tfface.evaluation.verification import threshold_at_far
from tfface.runtime.camera import Camera
from tfface.runtime.survey import sample

ROWS = ("yaleb", "yaleb_no_clean", *CAMERAS, "wider")
LESSONS = {
    "all": "as users get it",
    "fitted": "only clean faces through the fitted camera",
    "true": "only clean faces through the very camera of the test",
}


def crops(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in (".jpg", ".png"))


def filmed(files: list[Path], camera: str, folder: Path) -> Path:
    if not folder.exists():
        rng, draft = np.random.default_rng(list(folder.name.encode())), folder.with_suffix(".draft")
        for file in files:
            write_image(draft / file.parent.name / f"{file.stem}.png", CAMERAS[camera](read_face(file, 112), rng))
        draft.rename(folder)
    return folder


def inputs(row: str, data: Path, out: Path) -> tuple[Path, list[Path], Path]:
    """The footage, the clean faces, and the test's folder."""
    people = sorted((data / "lfw/train").iterdir())
    seen, clean = ([file for person in half for file in crops(person)] for half in (people[::2], people[1::2]))
    if row in CAMERAS:
        return (
            filmed(seen, row, out / f"{row}_footage"),
            clean,
            filmed(crops(data / "lfw/test"), row, out / f"{row}_test"),
        )
    if row == "wider":
        return data / "wider", clean, data / "lfw/test_hard"
    return data / "yaleb/footage", sample(clean, 200 * (row == "yaleb")), data / "yaleb/test"


def people_of(found: tfface.Embeddings) -> np.ndarray:
    return np.unique([path.partition("/")[0] for path in found.paths], return_inverse=True)[1]


def scores_of(found: tfface.Embeddings) -> tuple[np.ndarray, np.ndarray]:
    """The cosines of all genuine pairs, and of all others."""
    units, people = normalise(found.embeddings, np.float32), people_of(found)
    pairs = np.triu_indices(len(people), 1)
    scores, same = (units @ units.T)[pairs], (people[:, None] == people)[pairs]
    return scores[same], scores[~same]


def tar(found: tfface.Embeddings) -> float:
    genuine, impostor = scores_of(found)
    return 100 * np.mean(genuine > threshold_at_far(impostor, 1e-3))


def far(found: tfface.Embeddings, model: Path | None) -> float:
    """At the threshold that the model states for 0.1%, by the cosine alone."""
    return 100 * np.mean(scores_of(found)[1] > (tfface.Embedder(model).info.threshold or np.nan))


def rank_1(probes: tfface.Embeddings, gallery: tfface.Embeddings) -> float:
    """Each person's first face is enrolled, and their others are the probes."""
    people = people_of(gallery)
    enrolled = np.unique(people, return_index=True)[1]
    sought = np.delete(np.arange(len(people)), enrolled)
    found, _ = nearest(normalise(probes.embeddings[sought]), normalise(gallery.embeddings[enrolled]))
    return 100 * np.mean(found == people[sought])


def embedded(model: Path | None, folder: Path, store: Path) -> tfface.Embeddings:
    if not store.exists():
        tfface.Embedder(model, align=False).embed_folder(folder).save(store)
    return tfface.Embeddings.load(store)


def true_camera(row: str) -> contextlib.AbstractContextManager:
    class Known(Camera):
        def __call__(self, face, rng, shot=None):
            return CAMERAS[row](face, rng)

        def means(self):
            return {}

    return mock.patch("tfface.workflows.adapt_job.fit_camera", return_value=Known(np.zeros(1)))


def measure(row: str, lessons: str, seed: int, data: Path, out: Path) -> dict[str, object]:
    footage, clean, test = inputs(row, data, out)
    folder, options = out / f"{row}_{lessons}_{seed}", {} if lessons == "all" else {"footage_share": 0}
    shutil.rmtree(folder, ignore_errors=True)
    started = time.perf_counter()
    with true_camera(row) if lessons == "true" else contextlib.nullcontext():
        result = tfface.adapt(unlabeled=footage, clean=clean, out=folder, seed=seed, **options)
    minutes = (time.perf_counter() - started) / 60
    print(result.table(), flush=True)
    # A model that the gate turned away is scored too, to see whether the gate was right.
    model = result.model if result.improved else folder / "embedder"
    stores = {"old": out / "sface_clean.npz", "new": folder / "clean.npz"}
    old, new = embedded(None, data / "lfw/test", stores["old"]), embedded(model, data / "lfw/test", stores["new"])
    accuracies = {
        f"{name}_accuracy": 100 * tfface.evaluate_pairs(embeddings=store, pairs=data / "lfw/pairs_test.txt").accuracy
        for name, store in stores.items()
    }
    before = embedded(None, test, out / f"sface_{row.removesuffix('_no_clean')}.npz")
    after = embedded(model, test, folder / "test.npz")
    figures = {
        "old_tar": tar(before),
        "new_tar": tar(after),
        "old_far": far(before, None),
        "new_far": far(after, model),
    }
    figures |= accuracies
    figures |= {"old_rank_1": rank_1(old, old), "new_rank_1": rank_1(new, old), "minutes": minutes}
    rounded = {name: round(float(value), 2) for name, value in figures.items()}
    return {"row": row, "lessons": lessons, "seed": seed, "accepted": result.improved, **rounded}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of lfw, yaleb and wider")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--lessons", choices=LESSONS, default="all", help="; ".join(map(": ".join, LESSONS.items())))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    flags = parser.parse_args()
    flags.out.mkdir(parents=True, exist_ok=True)
    results = flags.out / "results.csv"
    for seed in flags.seeds:
        for row in flags.rows:
            if results.exists() and f"\n{row},{flags.lessons},{seed}," in results.read_text():
                continue
            found = measure(row, flags.lessons, seed, flags.data, flags.out)
            with results.open("a", newline="") as file:
                csv.writer(file).writerows([found.values()] if file.tell() else [found, found.values()])
    print(results.read_text())


if __name__ == "__main__":
    main()
