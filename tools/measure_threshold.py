"""Measures a pretrained model's threshold: python tools/measure_threshold.py --people=lfw/train

As for a trained model, it scores all pairs of different people's faces, and does not mirror them.
--check gives the rates at that threshold on other people.
"""

import argparse
from pathlib import Path

import numpy as np

import tfface
from tfface.core.folders import list_images
from tfface.core.vectors import normalise
from tfface.evaluation.verification import threshold_at_far


def pair_cosines(embedder: tfface.Embedder, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """(genuine, impostor), for one folder a person."""
    names = list_images(folder)
    vectors = normalise(embedder.embed(folder / name for name in names))
    _, people = np.unique([str(Path(name).parent) for name in names], return_inverse=True)
    cosines = vectors @ vectors.T
    return cosines[np.triu(people[:, None] == people, 1)], cosines[people[:, None] < people]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=Path, required=True, help="aligned faces, in one folder a person")
    parser.add_argument("--model", default="sface")
    parser.add_argument("--input")
    parser.add_argument("--far", type=float, default=1e-3)
    parser.add_argument("--check", type=Path, action="append", default=[], help="other people's faces, laid out alike")
    flags = parser.parse_args()
    embedder = tfface.Embedder(flags.model, input=flags.input)
    _, impostor = pair_cosines(embedder, flags.people)
    threshold = threshold_at_far(impostor, flags.far)
    print(f"threshold {threshold:.4f} for FAR {flags.far:g}, over {len(impostor):,} pairs of different people")
    for folder in flags.check:
        genuine, impostor = pair_cosines(embedder, folder)
        print(
            f"{folder}: FAR {np.mean(impostor > threshold):.3%}, TAR {np.mean(genuine > threshold):.2%}, of all pairs"
        )


if __name__ == "__main__":
    main()
