"""Work on threads, in order and in bounded memory."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tfface.core.errors import InputError

ItemT = TypeVar("ItemT")
OutputT = TypeVar("OutputT")

MAX_THREADS = 256
# Each worker of a .tflite holds its own packed weights.
_MOST_DEFAULT_THREADS = 8


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    return min(count_cores(), _MOST_DEFAULT_THREADS)


def share_cores_for_augmenter() -> None:
    """Its images pass through small operations side by side, which go faster on a core each than on shared ones.

    TensorFlow fixes this once a process, so only a process that trains nothing else should ask for it.
    """
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(max(count_cores() // 2, 1)))


def check_threads(threads: int | None) -> None:
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be from 1 to {MAX_THREADS}; got {threads}")


def in_order(
    pool: ThreadPoolExecutor, function: Callable[[ItemT], OutputT], items: Iterable[ItemT], ahead: int
) -> Iterator[OutputT]:
    """Like `pool.map`, but takes only `ahead` items more than it has yielded."""
    pending: collections.deque[Future[OutputT]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def in_threads(function: Callable[[ItemT], OutputT], items: Iterable[ItemT], threads: int) -> Iterator[OutputT]:
    """`in_order`, on threads that end with it."""
    with ThreadPoolExecutor(threads, "tfface") as pool:
        yield from in_order(pool, function, items, 4 * threads)
