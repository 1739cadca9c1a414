"""`tfface import`, against PyTorch's layers written out in NumPy, and `evaluate pairs` on what it makes."""

import json
import pickle
import sys
import types
from unittest import mock

import numpy as np
import pytest
from torch_files import save_legacy, save_safetensors, save_zip

import tfface
from support import faces, run_cli, worst_cosine
from tfface import InputError
from tfface.core.images import read_photo, write_image
from tfface.core.runs import Run
from tfface.importers.arcface_backbones import import_backbone
from tfface.importers.arcface_weights import BackboneWeights, read_backbone
from tfface.models.storage import load_model
from tfface.runtime.aligner import Aligner, NoFaceError

FACES = faces(2)
CALLBACK_MODULE = ("pytorch_lightning", "callbacks", "model_checkpoint")
LIGHTNING = types.SimpleNamespace(
    ModelCheckpoint=type("ModelCheckpoint", (), {"__module__": ".".join(CALLBACK_MODULE)})
)


class Reference:
    """Runs channel-first maps through layers, drawing each weight into `state` as it is needed."""

    def __init__(self):
        self.state, self.rng = {}, np.random.default_rng(0)

    def draw(self, name, shape, low, high):
        self.state[name] = self.rng.random(shape, np.float32) * np.float32(high - low) + np.float32(low)
        return self.state[name]

    def conv(self, x, name, outputs, size, stride=1, groups=1, padded=True):
        inputs, pad = x.shape[1] // groups, size // 2 * padded
        limit = (3 / inputs) ** 0.5 / size
        kernel = self.draw(f"{name}.weight", (outputs, inputs, size, size), -limit, limit)
        x = np.pad(x, ((0, 0), (0, 0), (pad, pad), (pad, pad)))
        windows = np.lib.stride_tricks.sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]
        side = windows.shape[2]
        columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), groups, -1, side * side)
        return (kernel.reshape(groups, outputs // groups, -1) @ columns).reshape(len(x), outputs, side, side)

    def norm(self, x, name):
        ranges = {"weight": (0.5, 1.3), "bias": (-0.1, 0.1), "running_mean": (-0.1, 0.1), "running_var": (0.5, 1.3)}
        scale, shift, mean, variance = (self.draw(f"{name}.{key}", x.shape[1], *ranges[key]) for key in ranges)
        self.state[f"{name}.num_batches_tracked"] = np.array(9)
        return ((x.swapaxes(1, -1) - mean) / np.sqrt(variance + 1e-5) * scale + shift).swapaxes(1, -1)

    def prelu(self, x, name):
        return np.maximum(x, 0) + np.minimum(x, 0) * self.draw(f"{name}.weight", x.shape[1], -0.1, 0.6)[:, None, None]

    def dense(self, x, name, outputs):
        flat = x.reshape(len(x), -1)
        return flat @ self.draw(f"{name}.weight", (outputs, flat.shape[1]), -0.05, 0.05).T

    def iresnet(self, x, depths):
        x = self.prelu(self.norm(self.conv(x, "conv1", 64, 3), "bn1"), "prelu")
        for stage, depth in enumerate(depths, 1):
            for block in range(depth):
                at, width, stride = f"layer{stage}.{block}.", 32 << stage, 1 if block else 2
                y = self.norm(self.conv(self.norm(x, at + "bn1"), at + "conv1", width, 3), at + "bn2")
                y = self.norm(self.conv(self.prelu(y, at + "prelu"), at + "conv2", width, 3, stride), at + "bn3")
                x = y + (x if block else self.norm(self.conv(x, at + "downsample.0", width, 1, 2), at + "downsample.1"))
        return self.norm(self.dense(self.norm(x, "bn2"), "fc", 32) + self.draw("fc.bias", 32, -1, 1), "features")

    def adaface(self, x, excites):
        """IR-18's widths and strides, with one block more in the first stage only."""
        x = self.prelu(self.norm(self.conv(x, "input_layer.0", 64, 3), "input_layer.1"), "input_layer.2")
        for block, (width, stride) in enumerate([(64, 2), (64, 1), (128, 2), (256, 2), (512, 2)]):
            at, shortcut = f"body.{block}.res_layer.", f"body.{block}.shortcut_layer."
            y = self.norm(self.conv(self.norm(x, at + "0"), at + "1", width, 3), at + "2")
            y = self.norm(self.conv(self.prelu(y, at + "3"), at + "4", width, 3, stride), at + "5")
            if excites:
                gate = np.maximum(self.conv(y.mean((2, 3), keepdims=True), at + "se_block.fc1", width // 16, 1), 0)
                y = y / (1 + np.exp(-self.conv(gate, at + "se_block.fc2", width, 1)))
            if width == x.shape[1]:
                x = y + x[:, :, ::stride, ::stride]
            else:
                x = y + self.norm(self.conv(x, shortcut + "0", width, 1, stride), shortcut + "1")
        x = self.dense(self.norm(x, "output_layer.0"), "output_layer.3", 32) + self.draw(
            "output_layer.3.bias", 32, -1, 1
        )
        mean, variance = (self.draw(f"output_layer.4.running_{part}", 32, 0.5, 1.3) for part in ("mean", "var"))
        return (x - mean) / np.sqrt(variance + 1e-5)

    def unit(self, x, name, *conv, linear=False, **options):
        x = self.norm(self.conv(x, f"{name}.layers.0", *conv, **options), f"{name}.layers.1")
        return x if linear else self.prelu(x, f"{name}.layers.2")

    def bottleneck(self, x, name, hidden, outputs, stride):
        x = self.unit(self.unit(x, f"{name}.layers.0", hidden, 1), f"{name}.layers.1", hidden, 3, stride, hidden)
        return self.unit(x, f"{name}.layers.2", outputs, 1, linear=True)

    def mbf(self, x, stem):
        x = self.unit(self.unit(x, "layers.0", stem, 3, 2), "layers.1", stem, 3, groups=64)
        stages = [(2, 128, 128, stem, 4), (4, 256, 256, 2 * stem, 6), (6, 512, 256, 2 * stem, 2)]
        for index, opening, hidden, width, count in stages:
            x = self.bottleneck(x, f"layers.{index}", opening, width, 2)
            for block in range(count):
                x = x + self.bottleneck(x, f"layers.{index + 1}.layers.{block}", hidden, width, 1)
        x = self.unit(self.unit(x, "conv_sep", 512, 1), "features.layers.0", 512, 7, 1, 512, False, linear=True)
        return self.norm(self.dense(x, "features.layers.2", 32), "features.layers.3")


def reference(network, variant):
    """Returns a state dict, and its embeddings of FACES."""
    model = Reference()
    return model.state, network(model, FACES.transpose(0, 3, 1, 2).astype(np.float32) / 127.5 - 1, variant)


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def assert_matches(actual, expected):
    assert worst_cosine(actual, expected) > 0.9999
    # A random network gives all faces much the same embedding, so hold it to the little that differs.
    np.testing.assert_allclose(actual, expected, atol=np.abs(expected[0] - expected[1]).max() / 300)


@pytest.fixture(scope="module")
def mobile():
    return reference(Reference.mbf, 64)


@pytest.fixture(scope="module")
def imported(mobile, tmp_path_factory):
    """A folder with w.pt, the run made of it, and that run's export."""
    root = tmp_path_factory.mktemp("imported")
    save_zip({"epoch": 2, "state_dict_backbone": mobile[0], "head": {"weight": np.ones(3, "f")}}, root / "w.pt")
    assert run_cli("import", "--input=insightface", f"--weights={root / 'w.pt'}", f"--out={root / 'run'}") == 0
    assert run_cli("export", f"--model={root / 'run'}", f"--out={root / 'model.tflite'}") == 0
    return root


@pytest.mark.parametrize(
    ("name", "network", "variant", "save", "prefix"),
    [
        ("iresnet18", Reference.iresnet, (2, 2, 2, 2), save_legacy, "module."),
        ("iresnet50", Reference.iresnet, (3, 4, 14, 3), save_zip, ""),
        ("mbf", Reference.mbf, 128, save_safetensors, "module._orig_mod."),
    ],
)
def test_backbones_match_the_reference(name, network, variant, save, prefix, tmp_path, caplog):
    state, expected = reference(network, variant)
    found, model = import_backbone(read_backbone(save(prefixed(prefix, state), tmp_path / "w")))
    (tmp_path / "w").unlink()
    assert found == name
    assert_matches(model(FACES.astype(np.float32)).numpy(), expected)
    assert ("scale is not 1" in caplog.text) == (name != "mbf")


@pytest.mark.parametrize("excites", [False, True])
def test_an_adaface_checkpoint_matches_the_reference(excites, tmp_path):
    state, expected = reference(Reference.adaface, excites)
    tensors = prefixed("model.", state) | {"head.kernel": np.ones((32, 9), "f")}
    with mock.patch.dict(sys.modules, {".".join(CALLBACK_MODULE[:n]): LIGHTNING for n in (1, 2, 3)}):
        path = save_zip(
            {"state_dict": tensors, "callbacks": {LIGHTNING.ModelCheckpoint: {"best": 1}}}, tmp_path / "w.ckpt"
        )
    with pytest.raises(InputError, match="trains with --input=adaface, but forks differ"):
        tfface.import_weights(weights=path, out=tmp_path / "run")
    run = tfface.import_weights(weights=path, input="adaface", out=tmp_path / "run")
    if not excites:
        fork = tfface.import_weights(weights=path, input="insightface", out=tmp_path / "fork")
        assert fork.info().model_id != run.info().model_id
    # The reference was given FACES as they are, so to the network they were BGR.
    assert_matches(tfface.Embedder(run).embed(FACES[..., ::-1]), expected)

    del tensors["model.body.2.shortcut_layer.1.running_var"]
    with pytest.raises(InputError, match=r"has no body\.2\.shortcut_layer\.1\.running_var"):
        tfface.import_weights(weights=save_zip(tensors, path), input="adaface", out=tmp_path / "other")


def test_a_forks_convention_is_asked_for_and_taken_in(imported, mobile, tmp_path):
    arguments = {"weights": imported / "w.pt", "out": tmp_path / "run"}
    with pytest.raises(InputError, match="does not say how it wants its pixels"):
        tfface.import_weights(**arguments)
    with pytest.raises(InputError, match=r"only with a mean of 127\.5"):
        tfface.import_weights(**arguments, input="opencv")
    model = load_model(tfface.import_weights(**arguments, input="127.5,255/127.5/63.75,bgr").model)
    fed = ((FACES - 127.5) * [2, 1, 0.5] + 127.5)[..., ::-1]
    assert_matches(model(fed.astype(np.float32)).numpy(), mobile[1])
    with pytest.raises(InputError, match="holds another run"):
        tfface.import_weights(**arguments, input="insightface")


def test_the_run_opens_and_exports(imported, mobile):
    run = Run(imported / "run")
    assert (run.settings()["backbone"], run.info().embedding_size, run.data_folders()) == ("mobilefacenet", 32, [])
    assert_matches(load_model(run.model)(FACES.astype(np.float32)).numpy(), mobile[1])
    assert_matches(tfface.Embedder(imported / "model.tflite").embed(FACES), mobile[1])


def test_fixed_int8_ranges_need_real_faces(imported, capsys):
    flags = ["--precision=int8", "--full_integer", f"--out={imported / 'int8.tflite'}"]
    assert run_cli("export", f"--model={imported / 'run'}", *flags) == 2
    assert "needs --calibration" in capsys.readouterr().err


def test_a_run_is_never_overwritten(imported, mobile, tmp_path, capsys):
    out, model = f"--out={imported / 'run'}", imported / "run/model.keras"
    written = model.stat().st_mtime_ns
    assert run_cli("import", "--input=insightface", f"--weights={imported / 'w.pt'}", out) == 0
    assert run_cli("import", "--input=insightface", f"--weights={save_zip(mobile[0], tmp_path / 'other.pt')}", out) == 2
    assert "holds another run" in capsys.readouterr().err
    assert model.stat().st_mtime_ns == written


def test_one_of_several_backbones_must_be_chosen(mobile, tmp_path):
    average = {name: tensor * 2 for name, tensor in mobile[0].items() if tensor.ndim}
    path = save_zip({"model": mobile[0], "model_ema": prefixed("module.", average)}, tmp_path / "w.pt")
    with pytest.raises(InputError, match=r"holds 2 backbones; choose from --part=model, --part=model_ema\.module"):
        read_backbone(path)
    np.testing.assert_equal(read_backbone(path, "model_ema").tensors, average)
    assert read_backbone(path, "model").prefix == "model."


def test_other_networks_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"w\.pt: holds no known backbone; its tensors are pos_embed"):
        read_backbone(save_zip({"pos_embed": np.ones(2, "f")}, tmp_path / "w.pt"))
    blocks = {f"layer{stage}.0.conv1.weight": np.ones(1) for stage in (1, 2, 3, 4)}
    with pytest.raises(InputError, match=r"stages have \(1, 1, 1, 1\) blocks\. tfface imports"):
        import_backbone(BackboneWeights(tmp_path, "iresnet", "", blocks))


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("layers.0.layers.0.weight", np.ones((256, 3, 3, 3), "f"), "opens with 256 channels"),
        ("features.layers.2.weight", np.ones((5000, 1), "f"), "embedding_size"),
        ("layers.0.layers.0.bias", np.ones(64, "f"), "tensors that mobilefacenet lacks: layers.0.layers.0.bias"),
        ("layers.0.layers.2.weight", None, "has no layers.0.layers.2.weight"),
        ("layers.0.layers.2.weight", np.ones(1, "f"), "has the shape (1,), not (64,)"),
        ("layers.0.layers.2.weight", np.ones(64, np.int8), "quantised weights"),
        ("layers.0.layers.2.weight", np.full(64, np.nan, "f"), "has impossible values"),
    ],
)
def test_a_changed_network_is_refused_and_leaves_no_run(name, tensor, message, mobile, tmp_path, capsys):
    path = save_zip({**mobile[0], name: tensor}, tmp_path / "w.pt")
    assert run_cli("import", "--input=insightface", f"--weights={path}", f"--out={tmp_path / 'run'}") == 2
    error = capsys.readouterr().err
    assert error.startswith(f"tfface: {path}: ")
    assert message in error
    assert not (tmp_path / "run").exists()


@pytest.fixture
def protocol(drawn, tmp_path):
    """Twenty pairs of drawn faces, as pairs.csv and pairs.bin."""
    shots = [sorted(person.iterdir()) for person in sorted((drawn / "labeled").iterdir())]
    rows = [(shots[n][0], shots[n + 1 - same][1], same) for n in range(10) for same in (1, 0)]
    (tmp_path / "pairs.csv").write_text("".join(f"{a},{b},{same}\n" for a, b, same in rows))
    images = [path.read_bytes() for row in rows for path in row[:2]]
    (tmp_path / "pairs.bin").write_bytes(pickle.dumps((images, [row[2] for row in rows])))
    return rows


def evaluate(imported, pairs, *flags):
    return run_cli("evaluate", "pairs", f"--model={imported / 'model.tflite'}", f"--pairs={pairs}", *flags)


def test_a_bin_and_a_table_of_the_same_pairs_score_alike(imported, protocol, tmp_path, capsys):
    for kind in ("bin", "csv"):
        assert evaluate(imported, tmp_path / f"pairs.{kind}", f"--out={tmp_path / kind}") == 0
    first, second = (json.loads((tmp_path / kind / "metrics.json").read_text()) for kind in ("bin", "csv"))
    assert (first, first["pairs"]) == (second, len(protocol))

    image = protocol[0][0].read_bytes()
    (tmp_path / "pairs.bin").write_bytes(pickle.dumps(([image, image, image, b"P6 60000 60000 255 "], [True, False])))
    assert evaluate(imported, tmp_path / "pairs.bin") == 2
    assert "pairs.bin, pair 2, second image: " in capsys.readouterr().err


def test_with_align_a_photo_without_a_face_keeps_its_pairs(imported, tmp_path, monkeypatch, capsys):
    class LeftHalves(Aligner):
        def __init__(self, *_):
            pass

        def stream(self, photos):
            return (NoFaceError() if "blank" in path else read_photo(path)[:, :112] for path in photos)

    monkeypatch.setattr("tfface.runtime.cropper.Aligner", LeftHalves)
    for name, halves in {"a": FACES, "b": FACES[[0, 0]], "blank": FACES * 0}.items():
        write_image(tmp_path / f"{name}.png", np.hstack(halves))
    (tmp_path / "pairs.csv").write_text("a.png,b.png,1\na.png,blank.png,0\n" * 10)
    assert evaluate(imported, tmp_path / "pairs.csv", "--noalign") == 2
    assert evaluate(imported, tmp_path / "pairs.csv", "--align", f"--out={tmp_path}") == 0
    assert f"in 1 image(s), which were embedded whole: {tmp_path}/blank.png" in capsys.readouterr().err
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["pairs"], metrics["accuracy"]) == (20, 1)
