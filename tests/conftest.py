import itertools
import logging
import os
import re
import shutil
from pathlib import Path

import cv2
import pytest
from hypothesis import settings

from tfface.core.pretrained import PRETRAINED
from tfface.core.quiet import start_tensorflow

# The tests run in two processes, whose thread pools would only compete.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
# The same precision on every machine: a CPU with bf16 would train in it unasked.
os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE_VNNI"
# No test downloads a model.
os.environ["HF_HUB_OFFLINE"] = "1"
start_tensorflow()

import tensorflow as tf  # noqa: E402

from support import run_cli  # noqa: E402
from tfface.core.images import write_image  # noqa: E402
from tfface.data.sources.synthetic import draw_face, write_sample_set  # noqa: E402

# For the two-replica tests. It can only be set before TensorFlow runs anything.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Every network is tried in every form, but CI has time only for a cross-section."""
    slow = [
        r"test_(tflite|onnx|tensorrt_builds)\[iresnet18.*",
        r"test_tensorrt_builds\[(mbf|views)-fp.*",
        r"test_an_interrupted_run_resumes_to_the_same_weights\[views\]",
        r"test_a_model_saves_and_loads\[mobilefacenet\]",
        "test_the_compcars_discriminator_is_table_3",
    ]
    for item in items:
        if re.fullmatch("|".join(slow), item.name):
            item.add_marker(pytest.mark.thorough)


@pytest.fixture(autouse=True, scope="session")
def _empty_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("empty_cache"))


@pytest.fixture(autouse=True)
def _library_logging():
    """Undoes the command line's log set-up, so that `caplog` sees the library's warnings."""
    log = logging.getLogger("tfface")
    log.handlers, log.propagate = [], True


@pytest.fixture(scope="session")
def real_data():
    root = os.environ.get("TFFACE_TEST_DATA")
    if not root:
        pytest.skip("needs real faces: set TFFACE_TEST_DATA")
    return Path(root)


@pytest.fixture(scope="module")
def cache(real_data, tmp_path_factory):
    """The published models, in a cache of the module's own."""
    name = PRETRAINED["sface"].file.name
    if not (real_data / "models" / name).exists():
        pytest.skip(f"needs models/{name} in TFFACE_TEST_DATA")
    root = tmp_path_factory.mktemp("cache")
    shutil.copytree(real_data / "models", root / "tfface")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(root))
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield root / "tfface"


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """A folder with labeled/ and unlabeled/ drawn faces."""
    root = tmp_path_factory.mktemp("drawn")
    write_sample_set(root, people=24, shots=4, unlabeled=24)
    return root


@pytest.fixture(scope="session")
def turned(tmp_path_factory):
    """A manifest of drawn faces, each turned to three angles. People 8 to 11 are the test."""
    root, rows = tmp_path_factory.mktemp("turned"), ["path,identity,view,split"]
    for person, shot, angle in itertools.product(range(12), range(2), (-40, 0, 40)):
        turn = cv2.getRotationMatrix2D((56, 56), angle, 1)
        write_image(root / f"p{person}/{shot}_{angle}.png", cv2.warpAffine(draw_face(person, shot), turn, (112, 112)))
        rows.append(f"p{person}/{shot}_{angle}.png,p{person},{angle},{'test' if person >= 8 else 'train'}")
    (root / "manifest.csv").write_text("\n".join(rows))
    return root


@pytest.fixture(scope="session")
def view_run(turned, tmp_path_factory):
    out = tmp_path_factory.mktemp("view_run")
    flags = ["--steps=40", "--batch_size=8", "--cnc_size=14", "--variation=0", "--reports=1"]
    assert run_cli("train", "views", f"--data={turned}", *flags, f"--out={out}") == 0
    return out


@pytest.fixture(scope="session")
def commands(drawn, turned, trained):
    """A small training command for each method, with all its losses on."""
    data = [f"--labeled={drawn / 'labeled'}", f"--unlabeled={drawn / 'unlabeled'}", "--reports=1"]
    embedder = ["--batch_size=16", "--augmented_share=0.34", "--reuse=2", "--consistency_weight=0.2", "--holdout=0"]
    # Even two steps then have one with augmented faces, and one without.
    embedder.append("--augment_from=0.3")
    return {
        "views": ["train", "views", f"--data={turned}", "--reports=1", "--batch_size=8", "--cnc_size=14"],
        "augmenter": ["train", "augmenter", *data, "--crop=24", "--nofit_camera"],
        "embedder": ["train", "embedder", *data, *embedder, f"--augmenter={trained / 'augmenter'}"],
    }


@pytest.fixture(scope="session")
def pipeline_flags(drawn):
    return [
        f"--labeled={drawn / 'labeled'}",
        f"--unlabeled={drawn / 'unlabeled'}",
        *["--steps=60", "--batch_size=16", "--holdout=0.3", "--far=0.05", "--reports=2"],
        "--learning_rate=0.005",
        *["--augmenter_steps=30", "--augmenter_crop=32", "--noaugmenter_fit_camera"],
    ]


@pytest.fixture(scope="session")
def trained(pipeline_flags, tmp_path_factory):
    """The output folder of a short pipeline."""
    out = tmp_path_factory.mktemp("trained")
    assert run_cli("pipeline", *pipeline_flags, f"--out={out}") == 0
    return out
