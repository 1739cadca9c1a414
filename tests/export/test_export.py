import dataclasses
import importlib.util
import shutil

import cv2
import keras
import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import tfface
from support import faces, randomise, run_cli, worst_cosine
from tfface.core.runs import Run
from tfface.export import samples, stage
from tfface.export.checks import ExportError
from tfface.export.options import ExportOptions
from tfface.export.tensorrt_engine import build_engine
from tfface.layers import ConvUnit
from tfface.models import Generator, ViewGenerator, build_backbone, iresnet
from tfface.models.base import Backbone
from tfface.models.storage import load_model, save_model
from tfface.runtime.engines import open_engine, tensorrt
from tfface.runtime.engines.tensorrt import NoGpuError

FACES = faces(5, 900).astype(np.float32)
STYLES = np.random.default_rng(1).standard_normal((5, 8), np.float32)
VIEW_INPUTS = {
    "image": FACES[:, ::2, ::2].copy(),
    "view": np.eye(3, dtype=np.float32)[[0, 1, 2, 0, 1]],
    "noise": np.tile(STYLES, 16),
}
COSINES = {"fp32": 0.9999, "fp16": 0.999, "int8": 0.98}
DECIBELS = {"fp32": 60, "fp16": 50, "int8": 30}

# `mbf` has all its kinds of layer.
MOBILEFACENET = pytest.param("mobilefacenet", marks=pytest.mark.thorough)

needs_tensorrt = pytest.mark.skipif(
    not any(map(importlib.util.find_spec, ("tensorrt", "tensorrt_rtx"))), reason="needs tensorrt or tensorrt-rtx"
)


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(samples, "IMAGES_EACH", 16)


@pytest.fixture(scope="module")
def run_with(trained, tmp_path_factory):
    """Makes a finished run that holds the given model."""

    def make(model):
        run = Run(shutil.copytree(trained / "embedder", tmp_path_factory.mktemp("run") / "run"))
        run.finish(save_model(model, run.model))
        return run.path

    return make


def settled(backbone):
    """Random weights, with batch-norm statistics that fit them, as after training."""
    keras.utils.set_random_seed(0)
    model = randomise(build_backbone(backbone, 64))
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(faces(24) * np.linspace(0.4, 1, 24)[:, None, None, None], training=True)
    return model


@pytest.fixture(scope="module", params=["edge", MOBILEFACENET, "mbf", "iresnet18", "augmenter", "views"])
def run(request, trained, run_with):
    if request.param == "views":
        yield request.getfixturevalue("view_run")
        return
    if request.param in ("edge", "augmenter"):
        yield trained / request.param.replace("edge", "embedder")
        return
    with pytest.MonkeyPatch.context() as patch:
        # Every kind of block, with far less arithmetic. It holds while the run is in use, as loading builds anew.
        patch.setattr(iresnet, "STAGE_WIDTHS", (32, 64, 128, 256))
        yield run_with(settled(request.param))


def export(run, out, *flags):
    assert run_cli("export", f"--model={run}", f"--out={out}", *flags) == 0
    return out


def assert_agrees(run, precision, infer):
    """`infer` runs the file through its library alone, on the inputs that the docs promise."""
    model = keras.saving.load_model(run / "model.keras")
    if isinstance(model, Generator | ViewGenerator):
        inputs = {"image": FACES, "style": STYLES} if isinstance(model, Generator) else VIEW_INPUTS
        error = np.square(infer(inputs) - model(list(inputs.values()))).mean(axis=(1, 2, 3))
        assert 10 * np.log10(255**2 / error.max()) > DECIBELS[precision]
    else:
        assert worst_cosine(infer({"image": FACES}), model(FACES)) > COSINES[precision]


def in_litert(path):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()

    def infer(inputs):
        for row in range(5):
            for detail in interpreter.get_input_details():
                interpreter.set_tensor(detail["index"], inputs[detail["name"]][row : row + 1])
            interpreter.invoke()
            yield interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0]

    return interpreter, lambda inputs: np.array(list(infer(inputs)))


def assert_one_xnnpack_partition(interpreter):
    operators = interpreter._get_ops_details()
    assert not any(operator["op_name"].startswith("Flex") for operator in operators)
    (partition,) = (operator for operator in operators if operator["op_name"] == "DELEGATE")
    assert {detail["index"] for detail in interpreter.get_input_details()} <= set(partition["inputs"])
    assert list(partition["outputs"]) == [interpreter.get_output_details()[0]["index"]]


def test_tflite(run, tmp_path):
    sizes = {}
    for precision in COSINES:
        path = export(run, tmp_path / f"{precision}.tflite", f"--precision={precision}")
        interpreter, infer = in_litert(path)
        assert_one_xnnpack_partition(interpreter)
        assert_agrees(run, precision, infer)
        sizes[precision] = path.stat().st_size
    flat = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    stored = {entry.name: bytes(flat.buffers[entry.buffer].data) for entry in flat.metadata}
    assert stored[b"TFLITE_METADATA"][4:8] == b"M001"
    # TFLite 2.14 has no later one.
    assert all(code.version <= 10 for code in flat.operatorCodes)
    assert int(stored[b"min_runtime_version"].split(b".")[0]) == 2
    assert sizes["fp16"] < 0.6 * sizes["fp32"]
    assert sizes["int8"] < 0.5 * sizes["fp32"]


def test_int8_takes_a_model_with_equal_kernels(trained, run_with, tmp_path):
    model = load_model(trained / "augmenter/model.keras")
    model.closing[0].kernel.assign(model.styled.kernel)
    run = run_with(model)
    assert_agrees(run, "int8", in_litert(export(run, tmp_path / "a.tflite", "--precision=int8"))[1])


def test_int8_keeps_a_sensitive_layer_in_float(trained, run_with, tmp_path):
    model = load_model(trained / "embedder/model.keras")
    sturdy = export(trained / "embedder", tmp_path / "sturdy.tflite", "--precision=int8")
    # One channel dwarfs the others on its way into the second convolution, which undoes that.
    boost = np.where(np.arange(32) == 0, 1000, 1).astype(np.float32)
    for weight in (model.blocks[1].norm.gamma, model.blocks[1].norm.beta):
        weight.assign(weight * boost)
    model.blocks[2].conv.kernel.assign(model.blocks[2].conv.kernel / boost[:, None])
    run = run_with(model)
    sensitive = export(run, tmp_path / "sensitive.tflite", "--precision=int8")
    assert_agrees(run, "int8", in_litert(sensitive)[1])
    assert sturdy.stat().st_size < sensitive.stat().st_size < 1.25 * sturdy.stat().st_size


@pytest.mark.parametrize("precision", COSINES)
def test_onnx(run, precision, tmp_path):
    path = export(run, tmp_path / "model.onnx", f"--precision={precision}")
    assert_agrees(run, precision, lambda inputs: onnxruntime.InferenceSession(path).run(None, inputs)[0])
    types = {tensor.data_type for tensor in onnx.load(path).graph.initializer}
    assert (onnx.TensorProto.FLOAT16 in types, onnx.TensorProto.INT8 in types) == (
        precision == "fp16",
        precision == "int8",
    )


def test_fp16_onnx_keeps_norm_statistics_in_float32(trained, tmp_path):
    graph = onnx.shape_inference.infer_shapes(
        onnx.load(export(trained / "augmenter", tmp_path / "a.onnx", "--precision=fp16"))
    ).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    computed_in = {
        op: {types[node.input[0]] for node in graph.node if node.op_type == op} for op in ("Conv", "ReduceMean", "Sqrt")
    }
    assert computed_in == {
        "Conv": {onnx.TensorProto.FLOAT16},
        "ReduceMean": {onnx.TensorProto.FLOAT},
        "Sqrt": {onnx.TensorProto.FLOAT},
    }


def test_int8_onnx_quantises_activations_symmetrically(trained, tmp_path):
    graph = onnx.load(export(trained / "embedder", tmp_path / "a.onnx", "--precision=int8")).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zeros = [constants[node.input[2]] for node in graph.node if node.op_type == "QuantizeLinear"]
    assert len(zeros) >= 5
    assert {(zero.dtype.name, zero.item()) for zero in zeros} == {("int8", 0)}


def test_full_integer_prelu_stays_in_xnnpack(trained, tmp_path):
    keras.utils.set_random_seed(0)
    blocks = [ConvUnit(16, 9, 8), ConvUnit(16, 3, 2), ConvUnit(16, 7, 1, None, "depthwise", padded=False)]

    class Small(Backbone):
        def __init__(self):
            super().__init__(blocks, 32, False)

    model = Small()
    model(FACES)
    expected, options = randomise(model)(FACES), ExportOptions(precision="int8", full_integer=True)
    content = stage.to_tflite(model, Run(trained / "embedder").info(), options, [faces(16).astype(np.float32)])
    (tmp_path / "a.tflite").write_bytes(content)
    interpreter, infer = in_litert(tmp_path / "a.tflite")
    assert_one_xnnpack_partition(interpreter)
    assert worst_cosine(infer({"image": FACES}), expected) > 0.99


def test_full_integer_tflite(trained, tmp_path):
    run = trained / "embedder"
    interpreter, infer = in_litert(export(run, tmp_path / "a.tflite", "--precision=int8", "--full_integer"))
    assert_one_xnnpack_partition(interpreter)
    assert_agrees(run, "int8", infer)
    floats = {tensor["name"] for tensor in interpreter.get_tensor_details() if tensor["dtype"] == np.float32}
    assert floats == {"image", "embedding"}


@pytest.mark.parametrize("precision", COSINES)
def test_insightfaces_convention_runs_in_opencv(precision, trained, tmp_path):
    path = export(trained / "embedder", tmp_path / "a.onnx", "--insightface", f"--precision={precision}")
    blob = cv2.dnn.blobFromImages(list(FACES[..., ::-1]), 1 / 127.5, (112, 112), (127.5,) * 3, swapRB=True)
    assert_agrees(
        trained / "embedder", precision, lambda _: onnxruntime.InferenceSession(path).run(None, {"image": blob})[0]
    )
    assert_agrees(trained / "embedder", precision, lambda _: tfface.Embedder(path).embed(FACES.astype(np.uint8)))
    # InsightFace would take nodes with these names for a model that normalises its own input.
    assert not any(node.name.startswith(("Sub", "_minus")) for node in onnx.load(path).graph.node[:8])
    if precision == "fp32":
        network = cv2.dnn.readNetFromONNX(str(path))
        network.setInput(blob)
        assert_agrees(trained / "embedder", precision, lambda _: network.forward())


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_a_model_built_in_mixed_precision_exports_in_float32(policy, trained, run_with, tmp_path):
    keras.config.set_dtype_policy(policy)
    try:
        model = build_backbone("edge", 128, synchronized=True)
    finally:
        keras.config.set_dtype_policy("float32")
    model.set_weights(load_model(trained / "embedder/model.keras").get_weights())
    assert_agrees(trained / "embedder", "fp32", in_litert(export(run_with(model), tmp_path / "a.tflite"))[1])


def test_an_export_that_strays_fails_and_leaves_the_old_file(trained, tmp_path, monkeypatch, capsys):
    convert = stage.to_tflite
    monkeypatch.setattr(stage, "to_tflite", lambda model, *rest: convert(randomise(model), *rest))
    (tmp_path / "a.tflite").write_text("the last good export")
    assert run_cli("export", f"--model={trained / 'embedder'}", f"--out={tmp_path / 'a.tflite'}") == 2
    assert "was not written: it strays" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the last good export"]


def test_fp16_is_refused_when_an_activation_nears_its_limit(trained, run_with, tmp_path, capsys):
    model = load_model(trained / "embedder/model.keras")
    model.blocks[1].norm.gamma.assign(model.blocks[1].norm.gamma * 1e4)
    assert run_cli("export", f"--model={run_with(model)}", "--precision=fp16", f"--out={tmp_path / 'a.tflite'}") == 2
    assert "fp16 is safe only up to 16,376" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_generator_whose_kernels_grew_still_fits_fp16(trained, run_with, tmp_path):
    model = load_model(trained / "augmenter/model.keras")
    model.styled.kernel.assign(model.styled.kernel * 300)
    run = run_with(model)
    assert_agrees(run, "fp16", in_litert(export(run, tmp_path / "a.tflite", "--precision=fp16"))[1])


def test_the_check_never_sees_a_calibration_image(trained, drawn, tmp_path):
    for copy in "ab":
        shutil.copytree(drawn / "unlabeled", tmp_path / copy)
    gathered = samples.gather_samples(Run(trained / "embedder"), [tmp_path], ExportOptions(precision="int8"))
    calibration, check = ({image.tobytes() for image in part[0]} for part in (gathered.calibration, gathered.check))
    assert len(calibration) >= 8 <= len(check)
    assert not calibration & check


def test_without_the_training_faces(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Run, "data_folders", lambda _: [])
    export(trained / "embedder", tmp_path / "a.tflite")
    assert "on 16 drawn faces" in capsys.readouterr().out
    assert run_cli("export", f"--model={trained / 'embedder'}", "--precision=int8", f"--out={tmp_path / 'a.onnx'}") == 2
    assert "needs --calibration" in capsys.readouterr().err


@needs_tensorrt
@pytest.mark.parametrize("precision", COSINES)
def test_tensorrt_builds(run, precision, tmp_path, capsys):
    path = export(run, tmp_path / "model.engine", f"--precision={precision}")
    assert dataclasses.replace(Run(run).info(), precision=precision).to_json().encode() in path.read_bytes()
    report = capsys.readouterr().out
    assert ("NOT RUN" in report) != ("in TensorRT on the GPU" in report)


@pytest.mark.skipif(not importlib.util.find_spec("tensorrt_rtx"), reason="needs tensorrt-rtx")
@pytest.mark.parametrize("precision", COSINES)
def test_tensorrt_builds_for_turing(trained, precision, tmp_path):
    """It has no float32 product of matrices, and the builder refuses one."""
    export(trained / "embedder", tmp_path / "a.engine", "--turing", f"--precision={precision}")


def test_an_engine_from_another_builder_takes_the_metadata_of_its_own_onnx(trained, run_with, tmp_path):
    engine = tmp_path / "a.engine"
    with pytest.raises(tfface.InputError, match=r"not built by tfface.*a\.onnx"):
        tensorrt.source_of(engine)
    export(trained / "embedder", tmp_path / "a.onnx")
    source = tensorrt.source_of(engine)
    assert source.info == Run(trained / "embedder").info()
    # Runs stand in for the engine: this shows nothing of TensorRT itself.
    tensorrt.check_against(source, open_engine(trained / "embedder", 1), engine)
    with pytest.raises(tfface.InputError, match="does not compute what"):
        tensorrt.check_against(source, open_engine(run_with(build_backbone("edge", 128)), 1), engine)


def test_a_device_that_cannot_be_had_is_refused_with_the_remedy(trained, tmp_path):
    path = export(trained / "embedder", tmp_path / "a.onnx")
    assert tfface.Embedder(path, device="cpu").size == 128
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        with pytest.raises(tfface.InputError, match="onnxruntime-gpu"):
            tfface.embed_images(model=path, images=tmp_path, out=tmp_path / "a.npz", device="gpu")
    (tmp_path / "a.tflite").write_text("never opened")
    with pytest.raises(tfface.InputError, match=r"export it to \.onnx"):
        tfface.Embedder(tmp_path / "a.tflite", device="gpu")


def test_opencvs_recogniser_takes_the_form_made_for_it(trained, tmp_path):
    path = export(trained / "embedder", tmp_path / "a.onnx", "--input=opencv")
    recogniser = cv2.FaceRecognizerSF.create(str(path), "")
    found = [recogniser.feature(face[..., ::-1].astype(np.uint8))[0].copy() for face in FACES]
    assert_agrees(trained / "embedder", "fp32", lambda _: found)


@needs_tensorrt
def test_tensorrt_shows_every_parser_error(trained):
    x, y, z = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xyz")
    nodes = [onnx.helper.make_node("Unheard", ["x"], ["y"]), onnx.helper.make_node("Unseen", ["x"], ["z"])]
    model = onnx.helper.make_model(onnx.helper.make_graph(nodes, "broken", [x], [y, z]))
    with pytest.raises(ExportError, match=r"(?s)could not parse.*Unheard.*Unseen"):
        build_engine(model.SerializeToString(), Run(trained / "embedder").info(), 4)


@needs_tensorrt
def test_tensorrt_engines_run_on_a_gpu(trained, tmp_path):
    paths = [export(trained / kind, tmp_path / f"{kind}.engine", "--max_batch=2") for kind in ("embedder", "augmenter")]
    try:
        embedder, augmenter = tfface.Embedder(paths[0]), tfface.Augmenter(paths[1])
    except NoGpuError:
        pytest.skip("needs an NVIDIA GPU")
    pixels = FACES.astype(np.uint8)
    assert_agrees(trained / "embedder", "fp32", lambda _: embedder.embed(pixels))
    assert_agrees(trained / "augmenter", "fp16", lambda _: augmenter.augment(pixels, STYLES))
