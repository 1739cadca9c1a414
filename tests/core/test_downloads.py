import hashlib
import http.server
import socket
import threading
from dataclasses import replace

import pytest

from support import run_python
from tfface import Aligner, InputError
from tfface.core import downloads
from tfface.core.downloads import PublishedFile, fetch
from tfface.runtime import detector_file

WEIGHTS = b"weights" * 100
FILE = PublishedFile("maker/model", "model.onnx", hashlib.sha256(WEIGHTS).hexdigest(), len(WEIGHTS), "MIT")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A server on this machine, which answers with `status` and `body`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            moved = self.path != "/blob"
            self.send_response(302 if moved else server.status)
            self.send_header("Location", "/blob")
            self.end_headers()
            self.wfile.write(b"" if moved else server.body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.status, server.body = [], 200, WEIGHTS
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.setattr(detector_file, "YUNET", replace(detector_file.YUNET, sha256=FILE.sha256, size=FILE.size))
        yield server
        server.shutdown()


def test_the_detector_is_downloaded_once_and_again_if_the_copy_is_damaged(hub, tmp_path):
    assert detector_file.published_detector() == detector_file.published_detector() == WEIGHTS
    assert hub.asked == [f"/opencv/face_detection_yunet/resolve/main/{detector_file.NAME}", "/blob"]
    cached = tmp_path / "tfface" / detector_file.NAME
    cached.write_bytes(WEIGHTS[:50])
    assert detector_file.published_detector() == cached.read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (200, b"<html>Log in", "wrong SHA-256"),
        (200, WEIGHTS[:-1], "wrong SHA-256"),
        (404, b"", "404"),
        (200, WEIGHTS + b"!", "over 700 bytes"),
    ],
    ids=range(4),
)
def test_a_failed_download_keeps_nothing_and_says_how_to_supply_the_file(hub, tmp_path, status, body, cause):
    hub.status, hub.body = status, body
    with pytest.raises(InputError, match=rf"(?s){cause}.*--detector=FILE"):
        Aligner()
    assert not any(tmp_path.iterdir())


def test_offline_mode_asks_nobody(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(InputError, match=r"(?s)HF_HUB_OFFLINE.*--detector=FILE"):
        Aligner()
    assert not hub.asked


def test_a_cache_that_cannot_be_written_costs_only_a_warning(hub, tmp_path, caplog):
    (tmp_path / "tfface").touch()
    assert detector_file.published_detector() == WEIGHTS
    assert "cannot be written" in caplog.text


def test_a_fetched_file_is_the_cached_one_or_else_a_temporary_one(hub, tmp_path):
    (tmp_path / "tfface").touch()
    assert fetch(FILE, "--model=FILE").read_bytes() == WEIGHTS
    (tmp_path / "tfface").unlink()
    assert fetch(FILE, "--model=FILE") == tmp_path / "tfface/model.onnx"
    assert FILE.cache_path.read_bytes() == WEIGHTS


def test_a_server_that_never_answers_is_given_up(hub, monkeypatch):
    monkeypatch.setattr(downloads, "_TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(InputError, match=r"(?s)timed out.*--model=FILE"):
            fetch(FILE, "--model=FILE")


def test_the_download_library_is_not_loaded_at_the_start():
    assert run_python("import sys; from tfface import Aligner; print('pooch' in sys.modules)").stdout == "False\n"
