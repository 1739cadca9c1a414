"""Checks that short seeded runs end with the same weights as at a commit: python tools/check_weights.py [COMMIT]

It compares every array of the last checkpoint, and the finished model's metadata.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from versions import TRAIN, Version, draw_data

# Versions differ in whom they hold out, and in the order of the faces after a later --augment_from.
_EMBEDDER = ["--holdout=0", "--reuse=2", "--augment_from=0", "--augmented_share=0.5", "--alignment_weight=0.01"]
RUNS = {
    "augmenter": TRAIN["augmenter"],
    "embedder": [*TRAIN["embedder"], *_EMBEDDER],
    "partial_fc": [*TRAIN["embedder"], *_EMBEDDER, "--class_share=0.5"],
    "views": TRAIN["views"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="3d66a3f")
    commit = parser.parse_args().commit
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        draw_data(root)
        versions = Version(commit, root / "then"), Version(None, root / "now")
        for name, command in RUNS.items():
            for version in versions:
                version.python("-m", "tfface", *command, "--steps=6", "--seed=7", f"--out={name}")
            runs = [version.folder / name for version in versions]
            then, now = (dict(np.load(run / "checkpoint.npz")) for run in runs)
            np.testing.assert_equal(now, then, err_msg=name)
            info, new_info = (json.loads((run / "model.json").read_bytes()) for run in runs)
            np.testing.assert_equal({key: new_info[key] for key in info}, info, err_msg=name)
            print(f"{name}: {len(now)} arrays and model {info['model_id']}, equal to the bit to {commit}'s", flush=True)


if __name__ == "__main__":
    main()
