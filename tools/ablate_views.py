"""Trains and scores variants of the view generator: python tools/ablate_views.py --data=PATH --out=DIR

`--study=radius` is Table 2 of Xiong et al.'s supplement; `parts` compares the plain generator with
CNC + AIM, under the recipe's losses and the paper's. Other flags go to `tfface train views`.
The same command resumes.
"""

import argparse
import contextlib
import sys
from pathlib import Path

from tfface.cli import train
from tfface.cli.evaluate_views import JUDGE_STEPS, evaluate_run, make_protocol
from tfface.core.runs import Run

PLAIN, PAPER_LOSSES = ["--nocnc", "--noaim"], ["--paired_weight=0"]
STUDIES = {
    "radius": {
        "plain": PLAIN,
        **{f"cnc_r{radius}": ["--noaim", f"--radius={radius}"] for radius in (3, 7, 11)},
        "cnc_global": ["--noaim", "--radius=-1"],
    },
    "parts": {
        "plain": PLAIN,
        "cnc_aim": [],
        "plain_paper_losses": PLAIN + PAPER_LOSSES,
        "cnc_aim_paper_losses": PAPER_LOSSES,
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--study", choices=STUDIES, default="radius")
    parser.add_argument("--shots", type=int, default=0, help="as for `tfface evaluate views`")
    flags, training_flags = parser.parse_known_args()

    protocol, rows = None, {}
    for name, variant in STUDIES[flags.study].items():
        run = Run(flags.out / name)
        with contextlib.redirect_stdout(sys.stderr):
            train.views([f"--data={flags.data}", f"--out={run.path}", *training_flags, *variant])
        protocol = protocol or make_protocol(run, flags.data, [], JUDGE_STEPS, seed=0)
        metrics = evaluate_run(run, protocol, flags.shots, run.path / "evaluation")
        rows = {"real images": metrics["real"], **rows, name: metrics["generated"]}

    print("| generator |", " | ".join(rows["real images"]), "|")
    for name, scores in rows.items():
        print(f"| {name} |", " | ".join(f"{100 * score:.1f}" for score in scores.values()), "|")


if __name__ == "__main__":
    main()
