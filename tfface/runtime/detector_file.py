"""Gets the YuNet face detector's weights: from the user's file, or once from its makers."""

import logging
from pathlib import Path

from tfface.core.downloads import PublishedFile, fetch_bytes
from tfface.core.errors import InputError

log = logging.getLogger(__name__)

NAME = "face_detection_yunet_2023mar.onnx"
YUNET = PublishedFile(
    "opencv/face_detection_yunet",
    NAME,
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    232_589,
    "MIT",
)
MAX_BYTES = 16 * 2**20


def read_detector(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: the face detector cannot be read ({error.strerror})") from error
    if not 0 < len(content) <= MAX_BYTES:
        raise InputError(f"{path}: is {'too large' if content else 'empty'}, so it is not the face detector {NAME}")
    if not YUNET.matches(content):
        log.warning("%s: differs from the published %s, so it is damaged or another model", path, NAME)
    return content


def published_detector() -> bytes:
    return fetch_bytes(YUNET, "--detector=FILE (in Python, detector=FILE)")
