"""What unlabeled faces earn: Shi and Jain's Table 1 with controls, Table 7, and Figures 8 and 10.

python tools/ablate_unlabeled.py --labeled=DIR --unlabeled=DIR --pairs=FILE --images=DIR --hard=DIR --out=DIR

Every row trains on the same number of labeled samples, and is scored through its exported .tflite. The
same command resumes. A GPU host without TensorFlow takes --backend=jax --only=train; then score a copy
of --out elsewhere with --backend=jax --only=score.
"""

import argparse
import csv
import logging
import os
from pathlib import Path

import numpy as np
from ablation_rows import STUDIES, Row

import tfface
from tfface.core.folders import identity_of, list_images
from tfface.core.runs import Run
from tfface.training.jobs import Job
from tfface.workflows.planning import run_job

LABELED_A_STEP = 96


class Study:
    def __init__(self, flags: argparse.Namespace) -> None:
        self.flags, self.rows = flags, STUDIES[flags.study]

    def run_of(self, name: str, seed: int) -> Run:
        return Run(self.flags.out / f"{name}-{self.flags.samples}-{seed}")

    def _part(self, folder: Path, part: float, by_person: bool) -> Path:
        """A list of a fixed random part of the folder's people or faces. A larger part holds a smaller one."""
        if part == 1:
            return folder
        listing = self.flags.out / f"{'labeled' if by_person else 'unlabeled'}-{part}.csv"
        names = list_images(folder)
        groups = [identity_of(name) for name in names] if by_person else names
        shuffled = np.random.default_rng(0).permutation(sorted(set(groups)))
        chosen = set(shuffled[: round(part * len(shuffled))])
        rows = [(folder.resolve() / name, group) for name, group in zip(names, groups, strict=True) if group in chosen]
        with listing.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("path", "identity"), *rows])
        return listing

    def _train(self, job: Job) -> None:
        if self.flags.backend == "tensorflow" or job.run.is_finished:
            run_job(job)
        else:
            from jax_devices import JaxDevices

            from tfface.training.builds import build

            devices = JaxDevices(job.loop)
            devices.train(build(job, devices))

    def train_augmenter(self, row: Row, seed: int) -> Run | None:
        if row.augmenter is None:
            return None
        # The recipe's augmenter does not follow --samples, so studies of any length share it.
        name = f"{row.augmenter.name}-{row.unlabeled}-{row.labeled_part}-{row.unlabeled_part}-{seed}"
        options = self._data(row) | {"seed": seed, "reports": 1} | row.augmenter.options
        return tfface.train_augmenter(out=self.flags.out / name, trainer=self._train, **options)

    def _data(self, row: Row) -> dict[str, Path | None]:
        folder = self.flags.unlabeled if row.unlabeled == "target" else self.flags.labeled
        return {
            "labeled": self._part(self.flags.labeled, row.labeled_part, by_person=True),
            "unlabeled": self._part(folder, row.unlabeled_part, by_person=False) if row.unlabeled else None,
        }

    def train_row(self, name: str, seed: int) -> Run:
        row, steps = self.rows[name], self.flags.samples // LABELED_A_STEP
        options = self._data(row) | {"seed": seed, "holdout": 0, "reports": 1} | row.options
        options["augmenter"] = self.train_augmenter(row, seed)
        options["init"] = self.train_row(row.init, seed) if row.init else None
        options |= {"steps": steps // 5 if row.init else steps, "precision": self.flags.precision}
        # Planned in a folder of no run, as the batch size depends on whether a loss uses the unlabeled faces.
        planned = []
        tfface.train_embedder(out=self.flags.out / ".plan", trainer=planned.append, **options)
        share = planned[0].options.unlabeled_share if planned[0].unlabeled else 0
        options["batch_size"] = round(LABELED_A_STEP / (1 - share))
        return tfface.train_embedder(out=self.run_of(name, seed), trainer=self._train, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("labeled", "unlabeled", "out"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--pairs", type=Path, help="in LFW's format")
    parser.add_argument("--images", type=Path, help="the clean faces that --pairs names")
    parser.add_argument("--hard", type=Path, help="the same files under a shift")
    parser.add_argument("--results", type=Path, help="a CSV that each score joins as it comes [OUT/results.csv]")
    parser.add_argument("--study", choices=STUDIES, default="table1")
    parser.add_argument("--rows", nargs="+", help="only these of the study's rows")
    parser.add_argument("--samples", type=int, default=96_000, help="labeled faces that each row trains on")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--backend", choices=("tensorflow", "jax"), default="tensorflow")
    parser.add_argument("--precision", choices=("auto", "fp32", "bf16"), default="auto", help="the embedders'")
    parser.add_argument("--only", choices=("augmenters", "train", "score"))
    flags = parser.parse_args()
    scores = flags.only in (None, "score")
    if scores and not (flags.pairs and flags.images and flags.hard):
        parser.error("scoring needs --pairs, --images and --hard")
    if flags.backend == "jax" and not flags.only:
        parser.error("--backend=jax needs --only, as exporting takes TensorFlow")
    if unknown := set(flags.rows or ()) - set(STUDIES[flags.study]):
        parser.error(f"{flags.study} has no row {', '.join(unknown)}; it has {', '.join(STUDIES[flags.study])}")
    os.environ["KERAS_BACKEND"] = "tensorflow" if scores else flags.backend
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tfface").setLevel(logging.INFO)

    import ablation_scores

    flags.out.mkdir(parents=True, exist_ok=True)
    study, results = Study(flags), flags.results or flags.out / "results.csv"
    for seed in flags.seeds:
        for name in flags.rows or study.rows:
            key = (flags.backend, str(flags.samples), name, str(seed))
            if flags.only == "augmenters":
                study.train_augmenter(study.rows[name], seed)
            elif key not in ablation_scores.read_results(results):
                run = study.run_of(name, seed) if flags.only == "score" else study.train_row(name, seed)
                if scores:
                    figures = ablation_scores.score(run, flags.pairs, flags.images, flags.hard)
                    ablation_scores.record(results, key, figures, flags.out / ".results.lock")
    print(ablation_scores.table(results, flags.backend, flags.samples, list(study.rows)))


if __name__ == "__main__":
    main()
