"""Trains and scores variants of the view generator: python tools/ablate_views.py --data=PATH --out=DIR

`--study=radius` is Table 2 of Xiong et al.'s supplement, `parts` has the generator with and without CNC and AIM, and
`losses` has the recipe's beside the paper's alone. Other flags go to `tfface train views`. The same command resumes.
"""

import argparse
import logging
from pathlib import Path

import tfface
from tfface.cli.flags import parse

PLAIN, PAPER_LOSSES = {"cnc": False, "aim": False}, {"paired_weight": 0}
STUDIES = {
    "radius": {
        "plain": PLAIN,
        **{f"cnc_r{radius}": {"aim": False, "radius": radius} for radius in (3, 7, 11)},
        "cnc_global": {"aim": False, "radius": -1},
    },
    "parts": {"cnc_aim": {}, "plain": PLAIN, "cnc": {"aim": False}, "aim": {"cnc": False}},
    "losses": {"paper_losses": PAPER_LOSSES, "recipe": {}},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--test", type=Path, help="other people to score on [the test identities of --data]")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--study", choices=STUDIES, default="radius")
    parser.add_argument("--shots", type=int, default=0, help="as for `tfface evaluate views`")
    flags, training_flags = parser.parse_known_args()
    options, _ = parse(tfface.train_views.interface.keywords, training_flags)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tfface").setLevel(logging.INFO)

    rows = {}
    for name, variant in STUDIES[flags.study].items():
        run = tfface.train_views(data=flags.data, out=flags.out / name, **options | variant)
        scores = tfface.evaluate_views(
            model=run, data=flags.test or flags.data, shots=flags.shots, out=run.path / "evaluation"
        )
        rows = {"real images": scores.real, "copies of the input": scores.copied, **rows, name: scores.generated}

    print("| generator |", " | ".join(rows["real images"]), "|")
    for name, scores in rows.items():
        print(f"| {name} |", " | ".join(f"{scores[key] * (1 if 'degrees' in key else 100):.1f}" for key in scores), "|")


if __name__ == "__main__":
    main()
