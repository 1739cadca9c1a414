"""ONNX graphs as Keras models, against plain onnxruntime."""

import json
import zipfile

import cv2
import keras
import numpy as np
import pytest
import tensorflow as tf
from onnx_files import Graph, assert_close, centred, noise, run_plainly, small_embedder

import tfface
from support import faces, run_cli, worst_cosine
from tfface import InputError
from tfface.importers import onnx_operators
from tfface.importers.imported_models import build_checked
from tfface.importers.onnx_steps import read_steps
from tfface.layers import cpu_kernels
from tfface.models.storage import load_model
from tfface.runtime.engines import open_engine

PIXELS = noise()


def excite(g, x):
    gate = g.conv(g.Relu(g.conv(g.GlobalAveragePool(x), 8, 2, 1)), 2, 8, 1)
    return g.Mul(g.HardSigmoid(gate, alpha=1 / 6), x)


def keras_excite(g, x):
    """As tf2onnx writes it."""
    last = g.Transpose(x, perm=(0, 2, 3, 1))
    gate = g.Sigmoid(g.Add(g.MatMul(g.ReduceMean(last, axes=[1, 2], keepdims=0), g.draw(8, 8)), g.draw(1, 8)[0]))
    return g.Transpose(g.Mul(last, g.Reshape(gate, [-1, 1, 1, 8])), perm=(0, 3, 1, 2))


def ghost(g, x):
    half = g.conv(x, 8, 5, 1)
    return g.Slice(g.Concat(half, g.conv(half, 5, 5, group=5, pads=[1] * 4), axis=1), [0], [8], [1])


def shuffle(g, x):
    shape = g.Concat(g.Slice(g.Shape(x), [0], [1]), [2, 4, 15, 15], axis=0)
    return g.Reshape(g.Transpose(g.Reshape(x, shape), perm=(0, 2, 1, 3, 4)), [0, 8, 15, 15])


def stored_as_int8(g, x):
    integers = g.rng.integers(-127, 128, (8, 8, 3, 3)).astype(np.int8)
    return g.Conv(x, g.DequantizeLinear(integers, g.rng.uniform(0.001, 0.002, 8), np.ones(8, np.int8), axis=0))


# Each takes and gives maps of 8 channels. Those that go in are 15x15.
BLOCKS = {
    "residual": lambda g, x: g.Add(g.norm(g.conv(g.prelu(g.norm(x, 8), 8), 8, 8, pads=[1] * 4), 8), x),
    "a read twice conv": lambda g, x: g.Sum(g.norm(x, 8), x, g.Relu(x)),
    "uneven pads": lambda g, x: g.conv(x, 8, 8, (1, 5), pads=(0, 3, 2, 1)),
    "same lower": lambda g, x: g.conv(x, 8, 8, 4, auto_pad="SAME_LOWER", strides=(2, 2)),
    "same upper": lambda g, x: g.conv(x, 8, 8, 4, group=8, auto_pad="SAME_UPPER", strides=(2, 2)),
    "dilated": lambda g, x: g.conv(g.conv(x, 8, 8, dilations=(2, 2), pads=[2] * 4), 8, 8, group=8, dilations=(3, 3)),
    "odd strides": lambda g, x: g.conv(
        g.conv(x, 8, 8, dilations=(2, 2), strides=(2, 2)), 8, 8, group=8, strides=(1, 2)
    ),
    "few groups": lambda g, x: g.conv(x, 8, 8, group=2),
    "many groups": lambda g, x: g.conv(g.conv(x, 8, 24, group=8), 24, 8, group=8, strides=(2, 2), pads=[1] * 4),
    "global depthwise": lambda g, x: g.conv(x, 8, 8, 15, group=8),
    "excite": excite,
    "keras excite": keras_excite,
    "ghost": ghost,
    "shuffle": shuffle,
    "int8 weights": stored_as_int8,
    "split": lambda g, x: g.Concat(*g.Split(x, [3, 5], axis=1, outputs=2)[::-1], axis=-3),
    "reversed": lambda g, x: g.Gather(g.Slice(x, [-1], [-99], [3], [-2]), [0, 2, 1, 3, 4, 5, 7, -2], axis=1),
    "max pool": lambda g, x: g.MaxPool(g.Sub(x, 5.0), kernel_shape=(4, 4), strides=(2, 2), pads=[1] * 4, ceil_mode=1),
    "average pool": lambda g, x: g.AveragePool(x, kernel_shape=(3, 3), strides=(2, 2), pads=[1] * 4),
    "counted pads": lambda g, x: g.AveragePool(
        x, kernel_shape=(4, 4), strides=(2, 2), pads=[1] * 4, count_include_pad=1, ceil_mode=1
    ),
    "pads": lambda g, x: g.Pad(g.Pad(x, [0, 0, 1, 0, 0, 0, 0, 2]), [0, 0, 2, 1, 0, 0, 1, 0], mode="reflect"),
    "nearest": lambda g, x: g.Resize(
        x, "", "", [5, 8, 20, 7], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    ),
    "nearest centres": lambda g, x: g.Resize(x, "", [1.0, 1.0, 2.0, 3.0]),
    "bilinear": lambda g, x: g.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="linear"),
    "arithmetic": lambda g, x: g.Div(
        g.Sub(g.draw(8, 1, 1), g.Neg(x)), g.Add(g.Sqrt(g.Add(g.Pow(x, 2.0), 1.0)), g.Abs(x))
    ),
    "bounds": lambda g, x: g.Max(g.Min(g.Clip(g.Div(2.0, g.Exp(x)), 0.0, 6.0), 4.0), g.Clip(x, "", 1.0)),
    "unit": lambda g, x: g.Add(g.LpNormalization(x, axis=1), g.Div(x, g.Expand(g.ReduceL2(x, axes=[1]), g.Shape(x)))),
    "global max": lambda g, x: g.Add(g.GlobalMaxPool(x), g.ReduceSum(x, [2])),
    **{
        name: lambda g, x, name=name: getattr(g, name)(g.Mul(x, 3.0))
        for name in ("LeakyRelu", "Elu", "HardSwish", "HardSigmoid", "Sigmoid", "Tanh", "Softplus", "Erf", "Dropout")
    },
    "Mish": lambda g, x: g.Mish(x),
    "Gelu": lambda g, x: g.Add(g.Gelu(x), g.Gelu(x, approximate="tanh")),
}


def with_block(name, path):
    graph = Graph((5, 3, 32, 32), opset=20 if name in ("Mish", "Gelu") else 17)
    x = BLOCKS[name](graph, graph.conv("data", 3, 8, strides=(2, 2)))
    size = run_plainly(graph.save(path, x), centred(PIXELS)).shape[1]
    return graph.save(path, graph.dense(x, size, alpha=0.5, beta=2.0))


def as_keras(path, input="insightface"):
    engine = open_engine(path, 1, input)
    return build_checked(read_steps(path, engine.foreign), engine, path)


@pytest.mark.parametrize("name", BLOCKS)
def test_an_operator_matches_onnxruntime_and_trains(name, tmp_path):
    path = with_block(name, tmp_path / "m.onnx")
    model, expected = as_keras(path), run_plainly(path, centred(PIXELS))
    assert_close(model(PIXELS.astype(np.float32)), expected)
    with cpu_kernels(), tf.GradientTape() as tape:
        trained = model(tf.constant(PIXELS, tf.float32), training=True)
    assert_close(trained, expected)
    with tf.GradientTape() as plain_tape:
        plain = model(tf.constant(PIXELS, tf.float32), training=True)
    fast, slow = (t.gradient(y, model.weights, tf.sin(plain)) for t, y in ((tape, trained), (plain_tape, plain)))
    for actual, wanted in zip(fast, slow, strict=True):
        assert np.linalg.norm(actual - wanted) < np.linalg.norm(wanted) / 1000


@pytest.mark.parametrize("input", ["adaface", "opencv", "facenet", "104/117/123,57/58/59,bgr"])
@pytest.mark.parametrize("layout", ["channels first", "channels last"])
def test_the_convention_moves_into_the_model(input, layout, tmp_path):
    graph = Graph((1, 3, 56, 48) if layout == "channels first" else (1, 56, 48, 3))
    x = "data" if layout == "channels first" else graph.Transpose("data", perm=(0, 3, 1, 2))
    path, pixels = graph.save(tmp_path / "m.onnx", graph.small(x, 56, 48)), noise(56)
    assert_close(as_keras(path, input)(pixels.astype(np.float32)), tfface.Embedder(path, input=input).embed(pixels))


@pytest.mark.parametrize(
    ("block", "named"),
    [
        (lambda g, x: g.Cos(g.LRN(x, size=3)), "lacks Cos, LRN"),
        (lambda g, x: g.Resize(x, "", [1.0] * 4, mode="cubic"), "lacks Resize in the mode cubic"),
        (lambda g, x: g.Sub(x, g.ReduceMean(x)), "lacks ReduceMean across the batch"),
    ],
)
def test_a_missing_operator_is_named_and_the_file_still_runs(block, named, tmp_path):
    graph = Graph()
    path = graph.save(tmp_path / "m.onnx", graph.small(block(graph, "data")))
    with pytest.raises(InputError, match=f"{named}.*still runs"):
        tfface.import_weights(weights=path, input="insightface", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert_close(
        tfface.Embedder(path, input="insightface").embed(PIXELS),
        np.vstack([run_plainly(path, centred(p[None])) for p in PIXELS]),
    )


def test_an_import_that_strays_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(onnx_operators.OPERATORS, "PRelu", onnx_operators.OPERATORS["Relu"])
    with pytest.raises(InputError, match="strays from onnxruntime"):
        tfface.import_weights(weights=small_embedder(tmp_path / "m.onnx"), input="adaface", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    """A folder with m.onnx, which is BGR and has a little of each family, and the run made of it."""
    root, graph = tmp_path_factory.mktemp("onnx"), Graph(("n", 3, 56, 56))
    x = graph.prelu(graph.norm(graph.conv("data", 3, 8, strides=(2, 2), pads=[1] * 4), 8), 8)
    x = graph.HardSwish(BLOCKS["many groups"](graph, excite(graph, ghost(graph, x))))
    x = graph.conv(graph.Relu(graph.conv(x, 8, 32, dilations=(2, 2))), 32, 32, group=2, strides=(2, 2))
    path = graph.save(root / "m.onnx", graph.norm(graph.dense(x, 32 * 16), 64))
    assert run_cli("import", f"--weights={path}", "--input=adaface", f"--out={root / 'run'}") == 0
    return root


SMALL_FACES = np.stack([cv2.resize(face, (56, 56)) for face in faces(6)])


def original_embeddings(imported):
    return run_plainly(imported / "m.onnx", centred(SMALL_FACES[..., ::-1]))


def test_the_run_is_the_same_model_and_holds_plain_data(imported):
    run, file = tfface.Embedder(imported / "run"), tfface.Embedder(imported / "m.onnx", input="adaface")
    assert run.info.model_id == file.info.model_id
    assert_close(run.embed(SMALL_FACES), original_embeddings(imported))
    with zipfile.ZipFile(imported / "run/model.keras") as archive:
        assert json.loads(json.loads(archive.read("config.json"))["config"]["graph"])[0]["operation"] == "conv"
    safely_loaded = keras.saving.load_model(imported / "run/model.keras", safe_mode=True)
    assert_close(safely_loaded(SMALL_FACES.astype(np.float32)), original_embeddings(imported))


def test_another_input_is_another_run(imported, capsys):
    flags = [f"--weights={imported / 'm.onnx'}", f"--out={imported / 'run'}"]
    assert run_cli("import", *flags, "--input=adaface") == 0
    assert run_cli("import", *flags, "--input=insightface") == 2
    assert "holds another run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "precision", "least"),
    [
        ("m.tflite", "fp32", 0.99999),
        ("m.tflite", "fp16", 0.999),
        ("m.tflite", "int8", 0.99),
        ("m.onnx", "fp16", 0.999),
        ("m.onnx", "int8", 0.99),
    ],
)
def test_the_run_exports(imported, drawn, name, precision, least, tmp_path):
    out = tmp_path / name
    tfface.export_model(model=imported / "run", precision=precision, calibration=drawn / "labeled", out=out)
    exported = tfface.Embedder(out)
    assert worst_cosine(exported.embed(SMALL_FACES), original_embeddings(imported)) > least
    assert exported.info.model_id == tfface.Embedder(imported / "m.onnx", input="adaface").info.model_id


@pytest.mark.parametrize(
    ("input", "fed"),
    [
        ("insightface", centred(SMALL_FACES)),
        ("opencv", np.float32(SMALL_FACES).transpose(0, 3, 1, 2)),
        ("1/2/3,4/5/6,bgr", np.float32((SMALL_FACES[..., ::-1] - [1, 2, 3]) / [4, 5, 6]).transpose(0, 3, 1, 2)),
    ],
)
def test_an_export_takes_the_input_asked_for(imported, drawn, input, fed, tmp_path):
    import onnxruntime

    out = tfface.export_model(
        model=imported / "run", input=input, calibration=drawn / "unlabeled", out=tmp_path / "m.onnx"
    ).path
    assert_close(onnxruntime.InferenceSession(out).run(None, {"image": fed})[0], original_embeddings(imported))
    assert_close(tfface.Embedder(out).embed(SMALL_FACES), original_embeddings(imported))


@pytest.mark.parametrize(
    "options", [{}, {"class_share": 0.9, "replicas": 2, "precision": "bf16"}], ids=["plain", "scaled up"]
)
def test_fine_tuning_moves_every_channel_by_a_small_share_of_its_size(imported, drawn, options, tmp_path):
    steps = 10
    run = tfface.train_embedder(
        labeled=drawn / "labeled",
        init=imported / "run",
        steps=steps,
        batch_size=16,
        holdout=0,
        reports=1,
        out=tmp_path,
        **options,
    )
    assert run.info().model_id != tfface.Embedder(imported / "run").info.model_id
    for before, after in zip(
        load_model(imported / "run/model.keras").weights, load_model(run.model).weights, strict=True
    ):
        if before.name == "kernel":
            moved, size = (np.linalg.norm(np.reshape(w, (-1, w.shape[-1])), axis=0) for w in (after - before, before))
            assert 0 < (moved / size).max() < steps * 0.001


def test_only_init_gives_an_imported_backbone(drawn, tmp_path):
    with pytest.raises(InputError, match="needs --init"):
        tfface.train_embedder(labeled=drawn / "labeled", backbone="imported", out=tmp_path)
