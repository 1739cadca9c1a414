"""Exports runs in every form, and measures each on test faces that the export never saw.

python tools/benchmark_precision.py RUN [RUN ...] --pairs=FILE --images DIR [DIR ...]
"""

import argparse
import dataclasses
import tempfile
from pathlib import Path

import numpy as np

import tfface
from tfface.core.images import read_face
from tfface.core.quiet import start_tensorflow
from tfface.core.runs import Run
from tfface.data.protocols.pairs import Pairs, load_pairs
from tfface.evaluation.verification import verify
from tfface.export.options import PRECISIONS, ExportOptions
from tfface.runtime.engines import open_engine
from tfface.workflows.common import open_model

start_tensorflow()

from tfface.export.checks import Agreement, outputs_of

FORMS = [
    *(ExportOptions(format, precision) for format in ("tflite", "onnx") for precision in PRECISIONS),
    ExportOptions("tflite", "int8", full_integer=True),
]
AUGMENTER_FACES = 200


def outputs(model: Path, kind: str, pairs: Pairs) -> np.ndarray:
    if kind == "embedder":
        return open_model(tfface.Embedder, model).embed(pairs.images, mirror=True)
    # Through the engine, since rounding to uint8 would hide differences above 58 dB.
    paths = pairs.images[:: -(-len(pairs.images) // AUGMENTER_FACES)]
    pixels = np.array([read_face(path, 112) for path in paths], np.float32)
    styles = np.random.default_rng(1).standard_normal((len(paths), 8), np.float32)
    return outputs_of(open_engine(model, 2).run, [pixels, styles])


def describe(actual: np.ndarray, expected: np.ndarray, pairs: Pairs) -> str:
    scores = Agreement.between(expected, actual).scores
    if actual.ndim > 2:
        return f"worst {scores.min():.1f} dB, mean {scores.mean():.1f} dB"
    accuracy = verify(actual, pairs.indices, pairs.same, pairs.folds).accuracy
    return f"worst {scores.min():.6f}, mean {scores.mean():.6f}, accuracy {accuracy:.2%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--pairs", type=Path, required=True)
    parser.add_argument("--images", type=Path, nargs="+", required=True)
    flags = parser.parse_args()
    sets = {folder.name: load_pairs(flags.pairs, folder) for folder in flags.images}

    for run in map(Run, flags.runs):
        kind = run.info().kind
        expected = {name: outputs(run.path, kind, pairs) for name, pairs in sets.items()}
        for name, pairs in sets.items():
            print(f"{run.path} keras, {name}: {describe(expected[name], expected[name], pairs)}", flush=True)
        for options in FORMS:
            label = f"{run.path} {options.format} {'full-integer' if options.full_integer else options.precision}"
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"model.{options.format}")
                try:
                    tfface.export_model(model=run, out=path, **dataclasses.asdict(options))
                except tfface.InputError as error:
                    print(f"{label}: {error}", flush=True)
                    continue
                for name, pairs in sets.items():
                    figures = describe(outputs(path, kind, pairs), expected[name], pairs)
                    print(f"{label}, {path.stat().st_size / 1e6:.2f} MB, {name}: {figures}", flush=True)


if __name__ == "__main__":
    main()
