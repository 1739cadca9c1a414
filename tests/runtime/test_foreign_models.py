"""Other people's .onnx and .tflite files, against their runtimes fed by hand."""

import json
import os
import sys

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from onnx_files import Graph, assert_close, centred, noise, run_plainly, small_embedder

import tfface
from support import run_python
from tfface import InputError
from tfface.core.conventions import parse_convention
from tfface.core.metadata import ModelInfo

PIXELS = noise()
FLOATS = PIXELS.astype(np.float32)
CHANNELS_FIRST = (0, 3, 1, 2)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return small_embedder(tmp_path_factory.mktemp("foreign") / "small.onnx")


@pytest.mark.parametrize(
    ("input", "fed"),
    [
        ("insightface", (FLOATS - 127.5) / 127.5),
        ("AdaFace", (FLOATS[..., ::-1] - 127.5) / 127.5),
        ("opencv", FLOATS),
        ("facenet", np.stack([(image - image.mean()) / image.std() for image in FLOATS])),
        ("0,255,rgb", FLOATS / 255),
        ("104/117/123, 1/2/4, BGR", (FLOATS[..., ::-1] - np.float32([104, 117, 123])) / np.float32([1, 2, 4])),
    ],
)
def test_each_convention_feeds_what_it_says(small, input, fed):
    assert_close(tfface.Embedder(small, input=input).embed(PIXELS), run_plainly(small, fed.transpose(CHANNELS_FIRST)))
    assert parse_convention(str(parse_convention(input))) == parse_convention(input)


@pytest.mark.parametrize("input", ["arcface", "127.5,128", "1/2,1,rgb", "nan,1,rgb", "0,1,grb", "0.5,0.5,rgb"])
def test_a_mistaken_input_is_refused(small, input):
    with pytest.raises(InputError, match=f"--input={input}"):
        tfface.Embedder(small, input=input)


@pytest.mark.parametrize("shape", [(1, 3, 48, 48), (2, 48, 48, 3), (3, 3, 56, 48), ("n", 3, "h", "w")])
def test_any_batch_side_and_layout(shape, tmp_path):
    graph, is_last = Graph(shape), shape[-1] == 3
    side, width = {48: (48, 48), 56: (56, 48), "h": (112, 112)}[shape[2]]
    x = graph.Transpose("data", perm=CHANNELS_FIRST) if is_last else "data"
    path = graph.save(tmp_path / "m.onnx", graph.small(x, side, width))
    pixels = noise(side, 7)
    fed = centred(pixels[:, :, 4:52] if side != width else pixels)
    expected = run_plainly(path, fed.transpose(0, 2, 3, 1) if is_last else fed)
    assert_close(tfface.Embedder(path, input="insightface").embed(pixels), expected)


def test_preprocessing_is_never_guessed(small):
    with pytest.raises(InputError, match=r"(?s)does not say how it wants its pixels.*--input=insightface"):
        tfface.Embedder(small)


@pytest.mark.parametrize(
    ("side", "mean", "settled"),
    [(112, 127.5, True), (112, 0.0, False), (192, 127.5, False)],
    ids=["mxnet", "0 to 2", "landmarks"],
)
def test_a_graph_that_normalises_like_insightfaces_needs_no_input(side, mean, settled, tmp_path):
    graph, pixels = Graph((1, 3, side, side)), noise(side, 2)
    x = graph.Mul(graph.Sub(graph.Identity("data"), [mean]), [1 / 128])
    path = graph.save(tmp_path / "m.onnx", graph.small(x, side))
    if settled:
        assert_close(
            tfface.Embedder(path).embed(pixels), run_plainly(path, np.float32(pixels).transpose(CHANNELS_FIRST))
        )
    else:
        with pytest.raises(InputError, match="does not say how"):
            tfface.Embedder(path)


def test_scaling_in_another_form_says_nothing_of_the_channels(tmp_path):
    graph = Graph()
    path = graph.save(tmp_path / "m.onnx", graph.small(graph.Sub(graph.Div("data", [127.5]), [1.0])))
    with pytest.raises(InputError, match="does not say how"):
        tfface.Embedder(path)


def test_a_free_size_takes_the_side_that_is_given(tmp_path):
    graph = Graph(("n", "c", "h", "w"))
    path = graph.save(tmp_path / "m.onnx", graph.small("data", 48))
    with pytest.raises(InputError, match="add ,side=N"):
        tfface.Embedder(path, input="insightface")
    embedded = tfface.Embedder(path, input="insightface,side=48").embed(noise(48, 2))
    assert_close(embedded, run_plainly(path, centred(noise(48, 2))))


@pytest.mark.parametrize("names", [["landmarks"], ["pooled", "logits"], ["features", "output"]])
def test_a_doubtful_output_is_not_taken_unasked(names, tmp_path):
    graph = Graph()
    x = graph.small("data")
    path = graph.save(tmp_path / "m.onnx", *(graph.dense(x, 64, 128, called=name) for name in names))
    with pytest.raises(InputError, match="choose one with"):
        tfface.Embedder(path, input="insightface")
    assert tfface.Embedder(path, input=f"insightface,output={names[0]}").size == 128


def test_an_integer_input_takes_pixels_only(tmp_path):
    graph = Graph(dtype=np.uint8)
    path = graph.save(tmp_path / "m.onnx", graph.small(graph.Cast("data", to=1)))
    assert_close(
        tfface.Embedder(path, input="opencv").embed(PIXELS), run_plainly(path, PIXELS.transpose(CHANNELS_FIRST))
    )
    for input in ("insightface", "facenet"):
        with pytest.raises(InputError, match="takes uint8 for values from 0 to 255"):
            tfface.Embedder(path, input=input)


def test_the_embedding_is_found_among_outputs_with_its_length(tmp_path):
    graph = Graph()
    raw = graph.small("data")
    length = graph.ReduceL2(raw, axes=[1])
    expected = run_plainly(graph.save(tmp_path / "raw.onnx", raw), centred(PIXELS))
    path = graph.save(tmp_path / "m.onnx", graph.Softmax(graph.dense(raw, 64, 100)), length, graph.Div(raw, length))
    assert_close(tfface.Embedder(path, input="insightface").embed(PIXELS), expected)


def test_two_embeddings_need_a_choice(tmp_path):
    graph = Graph()
    first = graph.Identity(graph.small("data"), called="fc1")
    path = graph.save(tmp_path / "m.onnx", first, graph.dense(first, 64, 128, called="fc2"))
    with pytest.raises(InputError, match=r"fc1, fc2; choose one with --input=\.\.\.,output=NAME"):
        tfface.Embedder(path, input="insightface")
    one, other = (tfface.Embedder(path, input=f"insightface,output={name}") for name in ("fc1", "fc2"))
    assert_close(other.embed(PIXELS), run_plainly(path, centred(PIXELS), 1))
    assert one.info.model_id != other.info.model_id


def test_the_model_is_its_content_and_its_convention(small, tmp_path):
    copy = tmp_path / "renamed.onnx"
    copy.write_bytes(small.read_bytes())
    first = tfface.Embedder(small, input="insightface")
    gallery = tfface.Embeddings(list("abcde"), first.embed(PIXELS), first.info.model_id)
    assert tfface.Embedder(copy, input="127.5,127.5,rgb").search(gallery, PIXELS).argmax(1).tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(InputError, match="cannot be compared"):
        tfface.Embedder(small, input="adaface").search(gallery, PIXELS)


def test_weights_beside_the_file_are_read_and_count_for_its_id(small, tmp_path):
    path = small_embedder(tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    before = tfface.Embedder(path, input="insightface")
    assert_close(before.embed(PIXELS), run_plainly(small, centred(PIXELS)))
    with (tmp_path / "weights").open("r+b") as file:
        file.write(bytes(8))
    assert tfface.Embedder(path, input="insightface").info.model_id != before.info.model_id


def test_the_commands_take_an_input(small, drawn, trained, tmp_path):
    people = [sorted(person.iterdir()) for person in sorted((drawn / "labeled").iterdir())[:2]]
    (a, b, *_), (c, *_) = people
    pairs, model = tmp_path / "pairs.csv", {"model": small, "input": "adaface"}
    pairs.write_text(f"{a},{b},1\n{a},{c},0\n" * 10)
    embedder = tfface.Embedder(small, input="adaface")
    cosine = embedder.compare(a, b).cosine
    assert tfface.compare_faces(a, b, **model).cosine == pytest.approx(cosine)
    assert tfface.evaluate_pairs(pairs=pairs, mirror=False, **model).genuine == pytest.approx(cosine, abs=1e-5)
    assert tfface.embed_images(images=a.parent, out=tmp_path / "a.npz", **model).model_id == embedder.info.model_id

    other = small_embedder(tmp_path / "other.onnx", 48)
    report = {"model": [small, trained / "embedder.tflite", other], "pairs": pairs, "out": tmp_path / "r.html"}
    with pytest.raises(InputError, match=r"other\.onnx: does not say how"):
        tfface.write_report(**report, input="adaface")
    tfface.write_report(**report, input="adaface+opencv")
    for info in (embedder.info, tfface.Embedder(other, input="opencv").info):
        assert info.model_id in report["out"].read_text()
    with pytest.raises(InputError, match="records its own preprocessing"):
        tfface.compare_faces(a, b, model=trained / "embedder.tflite", input="adaface")


def test_a_pack_of_models_is_listed(small):
    with pytest.raises(InputError, match=r"give the embedder among its files: small\.onnx"):
        tfface.Embedder(small.parent)


def bad_files(folder):
    """Yields each file with words from its refusal."""
    whole = small_embedder(folder / "whole.onnx").read_bytes()
    for name, content in {"cut.onnx": whole[:5000], "text.onnx": b"version https://git-lfs", "o.tflite": whole}.items():
        (folder / name).write_bytes(content)
        yield folder / name, "is damaged"
    for name in ("huge.onnx", "huge.tflite"):
        (folder / name).touch()
        os.truncate(folder / name, 2**33)
        yield folder / name, "and a model may have"

    graph = Graph()
    filled = graph.ReduceMean(graph.ConstantOfShape([2**20, 2**12]))
    yield graph.save(folder / "filled.onnx", graph.Add(graph.small("data"), filled)), "4,294,967,296 values"
    graph = Graph()
    grown = graph.GlobalAveragePool(graph.Resize("data", "", [1.0, 1.0, 1000.0, 1000.0]))
    yield graph.save(folder / "grown.onnx", graph.dense(grown, 3)), "values; the most is"
    for name, shape in {"wide": (1, 3, 60_000, 60_000), "text": (1, 77), "grey": (1, 1, 112, 112)}.items():
        graph = Graph(shape)
        yield graph.save(folder / f"{name}_input.onnx", graph.Flatten("data")), "is not a face embedder"
    graph = Graph((1, 3, "h", "w"))
    boxes = [graph.Reshape(graph.conv("data", 3, size, 8, strides=(8, 8)), [1, -1, size]) for size in (1, 4)]
    yield graph.save(folder / "detector.onnx", *boxes), "a detector or a classifier"
    graph = Graph()
    yield graph.save(folder / "classifier.onnx", graph.Softmax(graph.small("data"))), "a detector or a classifier"
    graph = Graph()
    yield graph.save(folder / "unknown.onnx", graph.Frobnicate(graph.small("data"))), "Frobnicate"
    graph = Graph()
    yield graph.save(folder / "nan.onnx", graph.Mul(graph.small("data"), np.nan)), "not finite"

    (folder / "inner").mkdir()
    path = small_embedder(folder / "outer.onnx", save_as_external_data=True, location="weights")
    (folder / "inner/link").symlink_to(folder / "weights")
    for place, location in enumerate(["../weights", str(folder / "weights"), "link", "absent"]):
        model = onnx.load(path, load_external_data=False)
        for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
            entry.value = location if entry.key == "location" else entry.value
        (folder / f"inner/{place}.onnx").write_bytes(model.SerializeToString())
        yield folder / f"inner/{place}.onnx", "not beside it" if location == "absent" else "outside its folder"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
def test_bad_files_are_refused_quickly_under_a_memory_cap(tmp_path):
    cases = dict(bad_files(tmp_path))
    code = """
import json, resource, sys, time, tfface
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for path in sys.argv[1:]:
    start = time.process_time()
    try:
        tfface.Embedder(path, 1, input="insightface")
    except tfface.InputError as error:
        print(json.dumps([str(error), time.process_time() - start]))
"""
    result = run_python(code, *cases)
    assert result.stderr == ""
    for (path, words), line in zip(cases.items(), result.stdout.splitlines(), strict=True):
        message, seconds = json.loads(line)
        assert message.startswith(str(path))
        assert words in message
        assert seconds < 5


def test_damage_anywhere_is_refused_or_runs(tmp_path):
    graph = Graph((1, 3, 16, 16))
    x = graph.prelu(graph.conv(graph.Sub("data", [1.0]), 3, 2, 1), 2)
    whole = graph.save(tmp_path / "m.onnx", graph.dense(graph.GlobalAveragePool(x), 2, 8)).read_bytes()
    rng, refused = np.random.default_rng(0), 0
    for place in range(len(whole)):
        (tmp_path / "m.onnx").write_bytes(whole[:place] + rng.bytes(1) + whole[place + 1 :])
        try:
            assert tfface.Embedder(tmp_path / "m.onnx", 1, input="opencv").embed(noise(16, 1)).shape == (1, 8)
        except InputError:
            refused += 1
    assert refused > len(whole) / 3


def phone_model(path, batch, integer):
    """96x112, with a two-way score before the embedding."""
    keras.utils.set_random_seed(0)
    image = keras.Input((112, 96, 3))
    x = keras.layers.Flatten()(keras.layers.Conv2D(4, 8, 8, activation="relu")(image))
    model = keras.Model(image, [keras.layers.Dense(2, "softmax")(x), keras.layers.Dense(64)(x)])
    graph = tf.function(model).get_concrete_function(tf.TensorSpec((batch, 112, 96, 3)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([graph])
    fed = (noise(112, 21)[:, :, 8:104].astype(np.float32) - 127.5) / 128
    if integer:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([image[None]] for image in fed)
        converter.inference_input_type = converter.inference_output_type = integer
    path.write_bytes(converter.convert())
    return np.asarray(model(fed)[1])


@pytest.mark.parametrize(("batch", "integer"), [(2, None), (None, None), (1, tf.uint8), (1, tf.int8)])
def test_a_phones_tflite_runs(batch, integer, tmp_path):
    path = tmp_path / "m.tflite"
    expected = phone_model(path, batch, integer)
    actual = tfface.Embedder(path, 2, input="127.5,128,rgb").embed(noise(112, 21))
    assert_close(actual, expected, 0.03 if integer else 1e-4)
    with pytest.raises(InputError, match="does not say how"):
        tfface.Embedder(path)
    if integer:
        with pytest.raises(InputError, match="--input=opencv gives 0 to 255"):
            tfface.Embedder(path, input="opencv")


def test_metadata_has_the_oldest_version_that_holds_it(tmp_path):
    released = (
        '{"kind": "embedder", "model_id": "m", "input_size": 112, "embedding_size": 128, "threshold": 0.4, '
        '"far": 0.001, "views": null, "precision": "fp32", "convention": "insightface", "format_version": 1}'
    )
    assert ModelInfo.from_json(released, tmp_path).to_json() == released
    assert json.loads(ModelInfo("embedder", "m", 112, convention="adaface").to_json())["format_version"] == 2
