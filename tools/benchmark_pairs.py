"""Times scoring a .bin, against unpickling it and embedding every image that it lists, as InsightFace does.

python tools/benchmark_pairs.py MODEL --pairs=FILE --images=DIR

Both use the same engine. The .bin is made from the pairs, in a temporary folder.
"""

import argparse
import pickle
import tempfile
import time
from pathlib import Path

import numpy as np

from tfface.core.images import Encoded
from tfface.data.protocols.pairs import DEFAULT_FOLDS, Pairs, load_pairs
from tfface.evaluation.verification import verify
from tfface.runtime.embedder import Embedder
from tfface.workflows.common import open_model
from tfface.workflows.evaluate_pairs import embed_pairs


def load_with_repeats(path: Path) -> Pairs:
    images, same = pickle.loads(path.read_bytes())
    indices = np.arange(len(images)).reshape(-1, 2)
    return Pairs([Encoded(path.name, image) for image in images], [], indices, DEFAULT_FOLDS, np.array(same))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--pairs", type=Path, required=True)
    parser.add_argument("--images", type=Path, required=True)
    flags = parser.parse_args()
    listed, embedder = load_pairs(flags.pairs, flags.images), open_model(Embedder, flags.model)
    images = [Path(str(listed.images[index])).read_bytes() for index in listed.indices.ravel()]

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pairs.bin")
        path.write_bytes(pickle.dumps((images, listed.same.tolist())))
        for name, load in (("tfface", load_pairs), ("every listed image", load_with_repeats)):
            start = time.perf_counter()
            pairs = load(path)
            loaded = time.perf_counter()
            accuracy = verify(embed_pairs(embedder, pairs), pairs.indices, pairs.same, pairs.folds).accuracy
            print(
                f"{name}: {len(pairs.images):,} images, read in {loaded - start:.3f} s, "
                f"scored in {time.perf_counter() - loaded:.1f} s, accuracy {accuracy:.6f}"
            )


if __name__ == "__main__":
    main()
