"""Gets the YuNet face detector's weights: from the user's file, or once from its makers."""

import contextlib
import hashlib
import logging
import os
from pathlib import Path

from tfface.core.errors import InputError
from tfface.core.files import atomic

log = logging.getLogger(__name__)

REPOSITORY = "opencv/face_detection_yunet"
NAME = "face_detection_yunet_2023mar.onnx"
SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
# YuNet has 0.2 MB.
MAX_BYTES = 16 * 2**20
_HUB = "https://huggingface.co"
_TIMEOUT_SECONDS = 10


def cache_path() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tfface", NAME)


def _is_published(content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == SHA256


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def _download() -> bytes:
    # Here, as every other start would wait for them.
    import http.client
    import urllib.request

    # The variables are those of the hub's own client.
    url = f"{(os.environ.get('HF_ENDPOINT') or _HUB).rstrip('/')}/{REPOSITORY}/resolve/main/{NAME}"
    cause = "HF_HUB_OFFLINE is set"
    if os.environ.get("HF_HUB_OFFLINE", "").lower() not in ("1", "on", "yes", "true"):
        log.info("Downloading the face detector, once, from %s", url)
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                content = response.read(MAX_BYTES)
            if _is_published(content):
                return content
            cause = "what arrived has the wrong SHA-256"
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = str(error)
    raise InputError(
        f"cannot download the face detector ({cause}).\n"
        f"Get {NAME} from {_HUB}/{REPOSITORY} on any machine, and pass it as --detector=FILE "
        f"(in Python, Aligner(FILE)) or save it as {cache_path()}"
    )


def read_detector(path: Path) -> bytes:
    try:
        content = _read(path)
    except OSError as error:
        raise InputError(f"{path}: the face detector cannot be read ({error.strerror})") from error
    if not 0 < len(content) <= MAX_BYTES:
        raise InputError(f"{path}: is {'too large' if content else 'empty'}, so it is not the face detector {NAME}")
    if not _is_published(content):
        log.warning("%s: differs from the published %s, so it is damaged or another model", path, NAME)
    return content


def published_detector() -> bytes:
    """The cached copy if it is whole, or else a new one."""
    with contextlib.suppress(OSError):
        if _is_published(content := _read(cache_path())):
            return content
    content = _download()
    try:
        with atomic(cache_path()) as draft:
            draft.write_bytes(content)
    except OSError as error:
        log.warning("%s: cannot be written (%s), so the next run downloads it again", cache_path(), error.strerror)
    return content
