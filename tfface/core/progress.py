"""Progress bars, on standard error. They show when the `tfface` logger shows INFO, as under the commands."""

import logging
import sys
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

ItemT = TypeVar("ItemT")


def progress_bar(description: str, total: int, unit: str, **options: Any) -> tqdm:
    # A log file gets a line now and then, not ten a second.
    options |= {"mininterval": 0.2 if sys.stderr.isatty() else 30, "maxinterval": 60, "smoothing": 0.05}
    hidden = not logging.getLogger("tfface").isEnabledFor(logging.INFO)
    return tqdm(desc=description, total=total, unit=unit, dynamic_ncols=True, disable=hidden, **options)


def counted(items: Collection[ItemT], description: str, unit: str) -> Iterator[ItemT]:
    """The items, with a bar if they take over a second."""
    return iter(progress_bar(description, len(items), unit, iterable=items, delay=1))
