import contextlib
import struct

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

from support import run_python
from tfface.report.curves import read_curves


def log_steps(logs, steps, offset=0.0):
    with contextlib.closing(tf.summary.create_file_writer(str(logs))) as writer, writer.as_default():
        for step in steps:
            tf.summary.scalar("loss/a", step + offset, step)
            tf.summary.image("sheet", np.random.default_rng(step).random((1, 4 * step, 4 * step, 3)), step)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    logs = tmp_path_factory.mktemp("logs")
    log_steps(logs, range(1, 7))
    return next(logs.iterdir()).read_bytes()


def test_a_resumed_run_replaces_the_steps_that_it_repeats(tmp_path):
    log_steps(tmp_path, [2, 4, 6, 8])
    # The files' names do not give their order: process numbers and hosts change.
    next(tmp_path.iterdir()).rename(tmp_path / "events.out.tfevents.z")
    log_steps(tmp_path, [5, 7], 0.5)
    curves = read_curves(tmp_path)
    assert {tag: points.tolist() for tag, points in curves.items()} == {"loss/a": [[2, 2], [4, 4], [5, 5.5], [7, 7.5]]}
    assert read_curves(tmp_path / "missing") == {}


@given(st.floats(0, 1), st.integers(0, 255), st.booleans())
def test_damage_never_gives_a_wrong_value(tmp_path_factory, written, place, byte, cut):
    logs, place = tmp_path_factory.getbasetemp() / "damaged_logs", int(place * len(written))
    logs.mkdir(exist_ok=True)
    (logs / "events.out.tfevents.1").write_bytes(
        written[:place] + (b"" if cut else bytes([byte]) + written[place + 1 :])
    )
    points = read_curves(logs).get("loss/a", np.empty(0)).tolist()
    assert points == [[step, step] for step in range(1, len(points) + 1)]


def test_a_changed_value_is_reported(tmp_path, written, caplog):
    (tmp_path / "events.out.tfevents.1").write_bytes(written.replace(np.float32(3).tobytes(), np.float32(9).tobytes()))
    assert read_curves(tmp_path)["loss/a"].tolist() == [[1, 1], [2, 2]]
    assert "events.out.tfevents.1: is damaged" in caplog.text


def test_a_huge_claimed_record_ends_the_curves_with_one_warning(tmp_path, written):
    code = """
import os, pathlib, sys
os.environ.pop("TF_CPP_MIN_LOG_LEVEL", None)
from tfface.report.curves import read_curves
print(len(read_curves(pathlib.Path(sys.argv[1]))["loss/a"]))
"""
    path, claim = tmp_path / "events.out.tfevents.1", struct.pack("<Q", 2**40)
    path.write_bytes(written + claim + struct.pack("<I", masked_crc32c(claim)) + bytes(99))
    result = run_python(code, tmp_path)
    assert (result.stdout, result.stderr) == ("6\n", f"{path}: is damaged or cut off, so its curves stop there\n")
