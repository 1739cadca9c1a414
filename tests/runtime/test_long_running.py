"""What a program that runs for weeks, or forks, relies on. Each scenario has a process of its own, as it may hang."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tfface
from support import faces, run_cli, run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc, and forks")

START = """
import gc, os, signal, sys, threading, time, numpy as np, tfface
signal.alarm(300)
faces = np.full((40, 112, 112, 3), 99, np.uint8)

def threads():
    time.sleep(0.5)
    return len(os.listdir("/proc/self/task"))

def in_child(work):
    if not os.fork():
        signal.alarm(90)
        try:
            print(work())
        except tfface.InputError as error:
            print(error)
        sys.exit()  # with all the destructors
    assert os.wait()[1] == 0, "the child hung or crashed"

def keep_busy(work):
    threading.Thread(target=lambda: [work() for _ in iter(done.is_set, True)]).start()

done = threading.Event()
threading._register_atexit(done.set)
"""


def output_of(code, *arguments):
    result = run_python(START + code, *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.fixture(scope="module")
def detector(real_data):
    return real_data / "models/face_detection_yunet_2023mar.onnx"


@pytest.fixture(scope="module")
def photo(real_data):
    return min(real_data.glob("photos/people/*/*.jpg"))


@pytest.fixture(scope="module", params=[".tflite", ".onnx"])
def exported(request, trained, tmp_path_factory):
    if request.param == ".tflite":
        return trained / "embedder.tflite"
    path = tmp_path_factory.mktemp("exported") / "embedder.onnx"
    assert run_cli("export", f"--model={trained / 'embedder'}", f"--out={path}") == 0
    return path


def test_thousands_of_frames_without_a_face_leave_no_threads(detector):
    code = """
aligner, errors, litter = tfface.Aligner(sys.argv[1], 2), 0, []
for call in range(3000):
    try:
        aligner.align([np.zeros((8, 200, 3), np.uint8)] * (1 + call % 3))
    except tfface.InputError as error:
        errors, last = errors + 1, error
    litter = [[] for _ in range(call % 97)]
threads()
print(errors, threading.active_count())
"""
    assert output_of(code, detector) == ["3000 1"]


def test_mixed_calls_end_with_the_threads_and_memory_that_they_began_with(trained, detector, photo):
    tool = Path(__file__).parents[2] / "tools/check_long_run.py"
    flags = [f"--model={trained / 'embedder.tflite'}", f"--detector={detector}", f"--photo={photo}", "--calls=200"]
    result = subprocess.run([sys.executable, tool, *flags], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_dropped_model_frees_its_threads_without_the_collector(exported):
    code = """
tfface.Embedder(sys.argv[1], 1).embed(faces)
gc.disable()
before, embedder = threads(), tfface.Embedder(sys.argv[1], 3)
next(embedder.stream(faces))
try:
    embedder.embed(["missing.jpg", *faces])
except tfface.InputError:
    pass
print(threads() > before, threading.active_count())
del embedder
print(threads() - before)
"""
    assert output_of(code, exported) == ["True 1", "0"]


def test_an_exported_model_works_after_a_fork_in_the_middle_of_its_work(exported):
    code = """
embedder = tfface.Embedder(sys.argv[1], 2)
before, stream = embedder.embed(faces), embedder.stream(faces)
next(stream)
keep_busy(lambda: (embedder.embed(faces[0]), embedder.embed(faces)))
for _ in range(3):
    in_child(lambda: all(np.allclose(embedder.embed(some), before[0], atol=1e-3) for some in (faces, faces[0])))
in_child(lambda: list(stream))
"""
    *results, refusal = output_of(code, exported)
    assert results == ["True"] * 3
    assert "began before a fork" in refusal


def test_an_aligner_works_after_a_fork_in_the_middle_of_its_work(detector, photo):
    code = """
aligner, photos = tfface.Aligner(sys.argv[1], 2), [sys.argv[2]] * 4
before = aligner.align(photos)
keep_busy(lambda: aligner.align(photos))
keep_busy(lambda: tfface.Aligner(sys.argv[1]))
for _ in range(8):
    time.sleep(0.013)
    in_child(lambda: all(np.array_equal(one.align(photos), before) for one in (aligner, tfface.Aligner(sys.argv[1]))))
"""
    assert output_of(code, detector, photo) == ["True"] * 8


def test_a_run_is_refused_after_a_fork_only_once_tensorflow_has_started(trained):
    code = """
import tensorflow
in_child(lambda: len(tfface.Embedder(sys.argv[1], 2).embed(faces)))
embedder = tfface.Embedder(sys.argv[1], 2)
embedder.embed(faces)
in_child(lambda: embedder.embed(faces))
in_child(lambda: tfface.Embedder(sys.argv[1]))
"""
    count, *refusals = output_of(code, trained / "embedder")
    assert count == "40"
    assert ["forked after it had started" in refusal for refusal in refusals] == [True, True]


def test_pil_images_are_taken_wherever_arrays_are(trained, tmp_path):
    arrays = faces(2)
    images = [Image.fromarray(array) for array in arrays]
    embedder, augmenter = tfface.Embedder(trained / "embedder.tflite"), tfface.Augmenter(trained / "augmenter")
    np.testing.assert_array_equal(embedder.embed(images[0]), embedder.embed(arrays[0]))
    np.testing.assert_array_equal(embedder.embed([image.convert("RGBA") for image in images]), embedder.embed(arrays))
    assert embedder.compare(*images) == embedder.compare(*arrays)
    np.testing.assert_array_equal(augmenter.augment(images[0], seed=0), augmenter.augment(arrays[0], seed=0))

    def opened():
        for image in images:
            image.save(tmp_path / "a.png")
            with Image.open(tmp_path / "a.png") as lazy:
                yield lazy

    np.testing.assert_array_equal(embedder.embed(opened()), embedder.embed(arrays))


def test_the_aligner_takes_pil_images(detector, photo):
    aligner, expected = tfface.Aligner(detector), tfface.Aligner(detector).align(photo)
    with Image.open(photo) as image:
        np.testing.assert_array_equal(aligner.align(image), expected)
        np.testing.assert_array_equal(aligner.align([image, image])[1:], expected)
        np.testing.assert_array_equal(aligner.faces(image, "main")[0].pixels, expected[0])
