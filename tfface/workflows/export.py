"""Exports a run."""

import dataclasses
from pathlib import Path
from typing import Any

from tfface.core.errors import InputError
from tfface.core.outputs import Outputs
from tfface.core.quiet import start_tensorflow
from tfface.export.checks import Export, ExportError
from tfface.export.options import BUNDLE_FILES, ExportOptions
from tfface.export.samples import gather_samples
from tfface.runtime.aligner import Aligner
from tfface.runtime.engines import FORMAT_OF_SUFFIX
from tfface.workflows.common import check_output
from tfface.workflows.import_weights import open_run
from tfface.workflows.interface import workflow
from tfface.workflows.keywords import Paths
from tfface.workflows.photos import crop_checker, require_cropped_set


@workflow(ExportOptions)
def export_model(
    *,
    model: Path,
    out: Path,
    calibration: Paths = (),
    align: bool | None = None,
    detector: Path | None = None,
    **options: Any,
) -> Export:
    """Writes a trained model as one file or an app's bundle, and keeps it only if it agrees with the Keras model.

    Args:
        model: A finished run's folder, or sface.
        out: The file to write: .tflite, .onnx or .engine. With --format=bundle, a folder.
        calibration: Faces to calibrate and check on, in place of the run's own.
        align: --noalign takes `calibration` for aligned crops, whatever their size. By default, photos are refused.
        detector: YuNet's .onnx file, to find faces with. By default it is downloaded once.
        **options: `format`, `precision`, `full_integer`, `input` and the others of `tfface export --help`.

    Returns:
        The file's `path` and `info`, and each checked image's cosine or PSNR in `agreement.scores`.

    Example:
        >>> tfface.export_model(model="runs/mine/embedder", precision="int8", out="small.tflite").agreement.scores.min()
    """
    options.setdefault("format", FORMAT_OF_SUFFIX.get(out.suffix.lower(), "tflite"))
    chosen = ExportOptions(**options)
    is_bundle = chosen.format == "bundle"
    check_output(out, *(suffix for suffix, name in FORMAT_OF_SUFFIX.items() if name == chosen.format))
    outputs = Outputs(out, "export", BUNDLE_FILES) if is_bundle else None
    run = open_run(model)
    if (kind := run.info().kind) != "embedder" and (is_bundle or chosen.convention != "rgb"):
        asked = "a bundle" if is_bundle else "--input or --insightface"
        raise InputError(f"{run.path}: {asked} is for embedders, not for this {kind}")
    chosen.require_libraries()
    checker, aligner = crop_checker(align, detector, run.info().input_size), Aligner(detector) if is_bundle else None
    samples = gather_samples(run, calibration, chosen, lambda faces: require_cropped_set(checker, faces))
    start_tensorflow()
    import tensorflow as tf

    from tfface.export.bundle.stage import export_bundle
    from tfface.export.stage import export

    try:
        # On a GPU, TensorFlow would round the reference to TF32.
        with tf.device("CPU"):
            if not (outputs and aligner):
                return export(run, chosen, samples, out)
            with outputs.writing() as drafts:
                return dataclasses.replace(export_bundle(run, chosen, samples, aligner, drafts), path=out)
    except ExportError as error:
        raise InputError(f"{out} was not written: {error}") from error
