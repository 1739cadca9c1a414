"""The bundle for apps: its graphs against the Python path, and the example page in a real browser."""

import contextlib
import functools
import http.server
import json
import shutil
import threading
from pathlib import Path

import cv2
import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfface
from support import faces, run_cli, unit, worst_cosine
from tfface.core.images import as_photo
from tfface.export.bundle import recognizer
from tfface.export.bundle.files import App
from tfface.export.bundle.frames import Frame, Similarity, cut
from tfface.runtime import alignment
from tfface.runtime.appearance import rate_appearance
from tfface.runtime.quality import decoy_of, verdict

WEB = Path(__file__).parents[2] / "tools/web"
WORDS = {True: "same person", False: "different people", None: "cannot tell"}


@pytest.mark.parametrize(
    ("zoom", "degrees", "shift", "error"),
    [(1, 0, 90, 0.01), (0.6, 45, 90, 0.1), (1.1, -170, -20, 0.1), (3.3, 20, 150, 0.3)],
)
@pytest.mark.parametrize("extend", [True, False])
def test_the_graph_cuts_a_face_as_opencv_does(zoom, degrees, shift, error, extend):
    photo = cv2.resize(np.hstack(list(faces(3))), (500, 400))
    landmarks = alignment.move(alignment.TEMPLATE, cv2.getRotationMatrix2D((56, 56), degrees, zoom)) + shift
    # What follows the frame in its buffer must not show.
    buffer = np.full((300_000, 4), 255, np.uint8)
    buffer[:200_000, :3] = photo.reshape(-1, 3)
    fit = Similarity.fit(tf.constant(landmarks, tf.float32), alignment.TEMPLATE)
    crop = cut(Frame(tf.constant(buffer), tf.constant([500, 400])), fit, 112, 6, extend)[0]
    assert np.abs(crop - alignment.cut(photo, landmarks, alignment.TEMPLATE, 112, extend)).mean() < error


def test_the_graph_rates_a_face_as_numpy_does():
    noise = np.random.default_rng(0).normal(0, 1, (112, 112, 1))
    for face in (faces(3) * [[[[1]]], [[[0.2]]], [[[1]]]] + noise * [[[[4]]], [[[2]]], [[[30]]]]).astype(np.float32):
        in_graph = tf.constant(face), keras.ops, recognizer._blur
        assert float(rate_appearance(*in_graph)) == pytest.approx(rate_appearance(face), abs=1e-3)
        np.testing.assert_allclose(decoy_of(*in_graph), decoy_of(face), atol=1e-2)


def test_a_bundle_replaces_no_file_of_the_users_and_takes_only_embedders(trained, tmp_path, capsys):
    (tmp_path / "bundle.json").write_text("mine")
    assert run_cli("export", f"--model={trained / 'embedder'}", "--format=bundle", f"--out={tmp_path}") == 2
    assert (tmp_path / "bundle.json").read_text() == "mine"
    assert run_cli("export", f"--model={trained / 'augmenter'}", "--format=bundle", f"--out={tmp_path / 'a'}") == 2
    assert "a bundle is for embedders" in capsys.readouterr().err


@contextlib.contextmanager
def example_page(root, webcam):
    from playwright.sync_api import sync_playwright

    for name in ("index.html", "page.js", "bundle.js", "node_modules"):
        (root / name).symlink_to(WEB / name)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    flags.append(f"--use-file-for-fake-video-capture={webcam}")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as driver:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page, requests = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page(), []
        page.set_default_timeout(120_000)
        page.on("request", lambda request: requests.append((request.method, request.url)))
        page.goto(home := f"http://127.0.0.1:{server.server_port}/")
        page.get_by_text("Ready.").wait_for()
        yield page
        server.shutdown()
    assert all(method == "GET" and url.startswith(home) and "?" not in url for method, url in requests)


def test_a_bundle_gives_the_python_paths_results_in_litert_and_in_a_browser(real_data, cache, tmp_path, monkeypatch):
    """One test, as each process that had a part of it would export the bundle again."""
    monkeypatch.setattr("tfface.export.samples.IMAGES_EACH", 8)
    folder, calibration = tmp_path / "bundle", real_data / "lfw/test"
    tfface.export_model(model="sface", format="bundle", precision="int8", calibration=calibration, out=folder)
    assert json.loads((folder / "bundle.json").read_text())["threshold"] == 0.3617
    assert (folder / "recognizer.tflite").stat().st_size < 12e6

    app, aligner, embedder = App(folder), tfface.Aligner(), tfface.Embedder()
    people = [sorted(person.iterdir()) for person in sorted((real_data / "photos/people").iterdir())]
    photos = [photo for person in people if len(person) > 1 for photo in person[:2]][:40]
    assert len(photos) == 40
    crowd = np.hstack([as_photo(Image.open(photo)) for photo in photos[:4:2]])
    large = cv2.resize(as_photo(Image.open(photos[0])), (1400, 1400), interpolation=cv2.INTER_CUBIC)
    # Python searches a large frame at other sizes, and YuNet's landmarks depend on that.
    for frame, floor in ((crowd, 0.99), (large, 0.9), (np.zeros((480, 640, 3), np.uint8), 1)):
        found, expected = app.detect(frame), [face for face in aligner.faces(frame) if face.score > 0.6]
        assert np.count_nonzero(found["scores"]) == len(expected)
        for face, landmarks in zip(expected, found["landmarks"], strict=False):
            assert worst_cosine(app.recognize(frame, landmarks)["embedding"], embedder.embed(face.pixels)) > floor

    if not (shutil.which("chromium") and (WEB / "node_modules").exists()):
        pytest.skip("its second half needs chromium, and `npm ci` in tools/web")
    embeddings, qualities = embedder.assess(photos)
    cosines = unit(embeddings) @ unit(embeddings).T
    shutil.copy(photos[1], tmp_path / "webcam.mjpeg")
    (tmp_path / "broken.jpg").write_text("not a photo")
    with example_page(tmp_path, tmp_path / "webcam.mjpeg") as page:
        page.get_by_label("Photos").set_input_files([*photos, tmp_path / "broken.jpg"])
        page.get_by_text("Compared 40 photo(s). Could not read broken.jpg.").wait_for()
        seen = page.evaluate("import('./page.js').then(page => page.photos.map(photo => [...photo.face.embedding]))")
        assert worst_cosine(seen, embeddings) > 0.99
        for chosen in range(40):
            page.locator("main button").nth(chosen).dispatch_event("click")
            words = [WORDS[verdict(cosines[chosen, at], 0.3617, qualities[chosen], qualities[at])] for at in range(40)]
            words[chosen] = "the reference"
            assert [text.partition(" (")[0] for text in page.locator("strong").all_text_contents()] == words
        page.locator("main button").first.click()
        page.get_by_label("Webcam").check()
        page.locator("#live").get_by_text("same person").wait_for()
