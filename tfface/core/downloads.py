"""Downloads published models from the Hugging Face hub, once, and checks them."""

import atexit
import contextlib
import hashlib
import io
import logging
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfface.core.errors import InputError
from tfface.core.files import atomic, writing

log = logging.getLogger(__name__)

_HUB = "https://huggingface.co"
_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class PublishedFile:
    """A file of `size` bytes in one of the hub's repositories."""

    repository: str
    name: str
    sha256: str
    size: int
    licence: str

    @property
    def cache_path(self) -> Path:
        return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tfface", self.name)

    def matches(self, content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() == self.sha256


class _BoundedBuffer(io.BytesIO):
    """Stops a download that goes on, as pooch has no limit of its own."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def write(self, chunk: Any) -> int:
        if self.tell() + len(chunk) > self._limit:
            raise ValueError(f"what arrived has over {self._limit:,} bytes")
        return super().write(chunk)


def _download(file: PublishedFile) -> bytes:
    # The variables are those of the hub's own client.
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "yes", "true"):
        raise ValueError("HF_HUB_OFFLINE is set")
    import pooch  # here, as every other start would wait for it

    url = f"{(os.environ.get('HF_ENDPOINT') or _HUB).rstrip('/')}/{file.repository}/resolve/main/{file.name}"
    log.info("Downloading %s, once. Its licence is %s", url, file.licence)
    buffer = _BoundedBuffer(file.size)
    # Not pooch.retrieve, which needs a writable folder and leaves a file that only its owner can read.
    pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(url, buffer, None)
    if not file.matches(buffer.getvalue()):
        raise ValueError("what arrived has the wrong SHA-256")
    return buffer.getvalue()


def _read_cached(file: PublishedFile) -> bytes | None:
    with contextlib.suppress(OSError), file.cache_path.open("rb") as stream:
        if file.matches(content := stream.read(file.size + 1)):
            return content
    return None


def fetch_bytes(file: PublishedFile, pass_as: str) -> bytes:
    """The cached copy if it is whole, or else a new one. `pass_as` tells the user how to supply their own."""
    if content := _read_cached(file):
        return content
    try:
        content = _download(file)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot download {file.name} ({error}).\n"
            f"Get it from {_HUB}/{file.repository} on any machine, and pass it as {pass_as} "
            f"or save it as {file.cache_path}"
        ) from error
    try:
        with atomic(file.cache_path) as draft:
            draft.write_bytes(content)
    except OSError as error:
        log.warning("%s: cannot be written (%s), so the next run downloads it again", file.cache_path, error.strerror)
    return content


def fetch(file: PublishedFile, pass_as: str) -> Path:
    """`fetch_bytes`, as a file: the cache's or, if that cannot be written, one that lasts until the program ends."""
    content = fetch_bytes(file, pass_as)
    if _read_cached(file):
        return file.cache_path
    path = Path(tempfile.mkdtemp(), file.name)
    atexit.register(shutil.rmtree, path.parent, ignore_errors=True)
    with writing(path):
        path.write_bytes(content)
    return path
