"""Progress bars, on standard error. They show when the `tfface` logger shows INFO, as under the commands."""

import contextlib
import logging
import sys
import weakref
from collections.abc import Collection, Iterator
from typing import Any

from tqdm import tqdm


class _NoLock(contextlib.nullcontext):
    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class _Bars(weakref.WeakSet):
    """A thread that logs may go through these while another starts a bar."""

    def __iter__(self) -> Iterator[tqdm]:
        return (bar for reference in self.data.copy() if (bar := reference()) is not None)  # type: ignore[attr-defined]


class _Bar(tqdm):
    """Without tqdm's monitor thread, which never ends, and its lock, which an abandoned bar's finaliser takes."""

    monitor_interval = 0
    _lock, _instances = _NoLock(), _Bars()


def write_beside_bars(line: str) -> None:
    """Writes to standard error without tearing a bar."""
    _Bar.write(line, sys.stderr)


def progress_bar(description: str, total: int, unit: str, **options: Any) -> tqdm:
    # A log file gets a line now and then, not ten a second.
    options |= {"mininterval": 0.2 if sys.stderr.isatty() else 30, "miniters": 1, "smoothing": 0.05}
    hidden = not logging.getLogger("tfface").isEnabledFor(logging.INFO)
    return _Bar(desc=description, total=total, unit=unit, dynamic_ncols=True, disable=hidden, **options)


def counted[ItemT](items: Collection[ItemT], description: str, unit: str) -> Iterator[ItemT]:
    """The items, with a bar if they take over a second."""
    return iter(progress_bar(description, len(items), unit, iterable=items, delay=1))
