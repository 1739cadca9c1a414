"""`tfface export`."""

from collections.abc import Sequence
from pathlib import Path

from tfface.cli.common import check_output
from tfface.cli.flags import Flags
from tfface.cli.recipes import find_flag
from tfface.core.errors import InputError
from tfface.core.quiet import start_tensorflow
from tfface.core.runs import Run
from tfface.export.options import ExportOptions
from tfface.export.samples import gather_samples
from tfface.runtime.engines import FORMAT_OF_SUFFIX


def export_run(run: Run, options: ExportOptions, out: Path, calibration: Sequence[Path] = ()) -> str:
    """Returns the report of the checks."""
    kind = run.info().kind
    if options.insightface and kind != "embedder":
        raise InputError(f"{run.path}: --insightface is for embedders, not for this {kind}")
    check_output(out, *(suffix for suffix, name in FORMAT_OF_SUFFIX.items() if name == options.format))
    options.require_libraries()
    samples = gather_samples(run, calibration, options)
    start_tensorflow()
    import tensorflow as tf

    from tfface.export.checks import ExportError
    from tfface.export.stage import export

    try:
        # On a GPU, TensorFlow would round the reference to TF32.
        with tf.device("CPU"):
            return export(run, options, samples, out)
    except ExportError as error:
        raise InputError(f"{out} was not written: {error}") from error


def main(arguments: Sequence[str]) -> None:
    flags = Flags(
        "tfface export --model=RUN [--format=tflite|onnx|tensorrt] [--precision=fp32|fp16|int8] --out=FILE",
        "Writes a trained model as one file, and keeps it only if it agrees with the Keras model.",
    )
    flags.path("model", "A finished run's folder.", required=True)
    flags.path("out", "The file to write: .tflite, .onnx or .engine.", required=True)
    flags.path("calibration", "Faces to calibrate and check on, in place of the run's own.", repeats=True)
    flags.options(ExportOptions)
    suffix = Path(find_flag(arguments, "out") or "").suffix.lower()
    flags.apply([f"--format={FORMAT_OF_SUFFIX.get(suffix, 'tflite')}"])
    flags.parse(arguments)
    print(export_run(Run(flags.model), flags.read(ExportOptions), flags.out, flags.calibration))
