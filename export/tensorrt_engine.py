"""Builds TensorRT engines, with calls that TensorRT 10, 11 and TensorRT for RTX share."""

import importlib

from tfface.core.metadata import ModelInfo
from tfface.export.checks import ExportError
from tfface.runtime.engines.tensorrt import make_logger, tensorrt_module

_TUNED_BATCH = 16


def build_engine(onnx_content: bytes, info: ModelInfo, max_batch: int, turing: bool = False) -> bytes:
    """The network is strongly typed: each tensor has the precision that the ONNX file gives it."""
    trt = importlib.import_module(tensorrt_module())
    errors: list[str] = []
    logger = make_logger(trt, errors)
    try:
        builder = trt.Builder(logger)
    except TypeError as error:  # how the bindings report a builder that could not be made
        raise ExportError(f"TensorRT could not start; does it have a GPU? {' '.join(errors)}") from error
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(onnx_content):
        faults = "\n".join(f"  {parser.get_error(i)}" for i in range(parser.num_errors))
        raise ExportError(f"TensorRT could not parse the model:\n{faults}")
    # An engine has no metadata, but keeps its network's name; so the file stays a plain engine.
    network.name = info.to_json()
    if network.name != info.to_json():
        raise ExportError(f"the model's metadata is too long for an engine; export ONNX instead. {' '.join(errors)}")

    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        sample = tuple(tensor.shape)[1:]
        profile.set_shape(tensor.name, *((size, *sample) for size in (1, min(_TUNED_BATCH, max_batch), max_batch)))
    config = builder.create_builder_config()
    # On by default, it rounds float32 products to ten bits.
    if hasattr(trt.BuilderFlag, "TF32"):
        config.clear_flag(trt.BuilderFlag.TF32)
    # Plain TensorRT builds for the GPU at hand. The RTX build needs none, and leaves Turing out unless it is asked for.
    if turing and hasattr(config, "set_compute_capability"):
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.SM75, 0)
    config.add_optimization_profile(profile)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise ExportError("TensorRT could not build the engine:\n" + "\n".join(f"  {error}" for error in errors))
    return bytes(engine)
