"""A full disk, too little memory and SIGTERM: a line with the file and the cause, and nothing left behind."""

import os
import sys

import numpy as np
import pytest
from PIL import Image

from support import faces, run_cli, run_python
from tfface.core.files import atomic, write_text

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets Linux's limits on a process")

FULL_DISK = "resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
# Once the libraries are loaded.
LOW_MEMORY = """
import tfface.runtime.engines.litert, tfface.workflows.embed
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 100 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (size, size))
"""
# When the `count`th draft is about to take its name.
SIGTERM = """
drafts = itertools.count(1)
@sys.addaudithook
def _(event, paths):
    if event == "os.rename" and "draft" in str(paths[0]) and next(drafts) == {count}:
        signal.raise_signal(signal.SIGTERM)
"""


def last_line(mishap, status, *arguments):
    code = f"import itertools, os, resource, signal, sys\nfrom tfface.cli.main import main\n{mishap}\nsys.exit(main())"
    result = run_python(code, *arguments, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    assert "Traceback" not in result.stderr
    assert result.returncode == status
    return result.stderr.splitlines()[-1]


@pytest.fixture
def embed(trained, drawn):
    return ["embed", f"--model={trained / 'embedder.tflite'}", f"--images={drawn / 'unlabeled'}"]


def test_a_full_disk_names_the_file_and_leaves_what_was_there(embed, tmp_path):
    (tmp_path / "old.npz").write_text("mine")
    for out in (tmp_path / "old.npz", tmp_path / "new/folder/faces.npz"):
        assert last_line(FULL_DISK, 2, *embed, f"--out={out}") == f"tfface: {out}: File too large"
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.npz", "mine")]


def test_a_full_disk_under_standard_output_is_named():
    mishap = 'os.dup2(os.open("/dev/full", os.O_WRONLY), 1)'
    assert last_line(mishap, 2, "--version") == "tfface: standard output: No space left on device"


def test_align_on_a_full_disk_resumes(real_data, tmp_path):
    detector, photos = real_data / "models/face_detection_yunet_2023mar.onnx", min(real_data.glob("photos/people/*"))
    command = ["align", f"--detector={detector}", f"--images={photos}", f"--out={tmp_path}"]
    assert "free some space" in last_line(FULL_DISK, 2, *command)
    assert last_line(SIGTERM.format(count=2), 143, *command).endswith(".jpg was not written")
    assert not list(tmp_path.rglob("*draft*"))
    assert run_cli(*command) == 0
    assert {path.name for path in tmp_path.glob("*.jpg")} == {path.name for path in photos.iterdir()}


def test_an_image_is_not_skipped_as_unreadable_when_memory_runs_out(trained, tmp_path):
    Image.fromarray(faces(1)[0]).save(tmp_path / "a.png")
    Image.new("RGB", (7000, 7000)).save(tmp_path / "large.png", compress_level=1)
    flags = [f"--model={trained / 'embedder.tflite'}", f"--images={tmp_path}", f"--out={tmp_path / 'a.npz'}"]
    line = last_line(LOW_MEMORY, 2, "embed", "--threads=1", "--noalign", *flags)
    assert line == f"tfface: out of memory (reading {tmp_path / 'large.png'})"
    assert not list(tmp_path.glob("*.npz"))


def test_memory_that_runs_out_in_a_write_names_the_file(embed, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(np, "savez", lambda *_, **__: np.empty(2**60, np.uint8))
    assert run_cli(*embed, f"--out={tmp_path / 'new/a.npz'}") == 2
    line = capsys.readouterr().err.splitlines()[-1]
    assert line.startswith("tfface: out of memory (")
    assert line.endswith("new/a.npz was not written")
    assert not list(tmp_path.iterdir())


def test_sigterm_leaves_nothing_of_an_export(trained, tmp_path):
    out = tmp_path / "new/a.tflite"
    line = last_line(SIGTERM.format(count=1), 143, "export", f"--model={trained / 'embedder'}", f"--out={out}")
    assert line == f"tfface: stopped by SIGTERM; {out} was not written"
    assert not list(tmp_path.iterdir())


def test_sigterm_leaves_no_part_of_a_generated_set(trained, drawn, tmp_path):
    flags = [f"--model={trained / 'augmenter'}", f"--images={drawn / 'labeled'}", "--styles=1"]
    line = last_line(SIGTERM.format(count=7), 143, "generate", *flags, f"--out={tmp_path / 'new'}")
    assert line.startswith("tfface: stopped by SIGTERM")
    assert not list(tmp_path.iterdir())


def test_a_failure_leaves_a_folder_that_was_there_and_an_error_of_another_file(tmp_path):
    (tmp_path / "mine").mkdir()
    with pytest.raises(FileNotFoundError, match="input"), atomic(tmp_path / "mine/new/a.txt"):
        (tmp_path / "input").read_text()
    assert list(tmp_path.rglob("*")) == [tmp_path / "mine"]


def test_a_file_may_have_the_longest_name(tmp_path):
    write_text(path := tmp_path / ("a" * 251 + ".txt"), "text")
    assert path.read_text() == "text"


def test_a_full_disk_leaves_no_folder_of_an_evaluation(real_data, tmp_path):
    flags = [f"--pairs={real_data / 'lfw/pairs.txt'}", f"--embeddings={real_data / 'lfw/reference_embeddings.npz'}"]
    line = last_line(FULL_DISK.replace("4096", "64"), 2, "evaluate", "pairs", *flags, f"--out={tmp_path / 'new'}")
    assert line.endswith("metrics.json: File too large")
    assert not list(tmp_path.iterdir())
