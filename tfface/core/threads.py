"""Work on threads, in order and in bounded memory.

The collector may finalise an abandoned stream on any thread, inside any lock. So a stream's end takes no lock and
waits for nothing, and threads end by themselves as soon as they have no work.
"""

import collections
import contextlib
import itertools
import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator

from tfface.core.errors import InputError
from tfface.core.forks import PerProcess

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


class _Job[OutputT]:
    def __init__[ItemT](self, function: Callable[[ItemT], OutputT], item: ItemT) -> None:
        self._call: Callable[[], OutputT] | None = lambda: function(item)
        self._outcome: queue.SimpleQueue[OutputT | BaseException] = queue.SimpleQueue()
        self._failed, self._process = False, os.getpid()

    def cancel(self) -> None:
        self._call = None

    def run(self) -> None:
        call, self._call = self._call, None
        try:
            if call:
                self._outcome.put(call())
        except BaseException as error:
            self._failed = True
            self._outcome.put(error)

    def result(self) -> OutputT:
        if self._process != os.getpid():
            raise InputError("a stream that began before a fork cannot go on in the child process; start a new one")
        outcome = self._outcome.get()
        try:
            if self._failed:
                raise outcome  # type: ignore[misc]
            return outcome  # type: ignore[return-value]
        finally:
            del outcome  # an error would hold itself, through this frame


class _Queue:
    """Jobs, and up to `threads` threads that last only while there are some."""

    def __init__(self, threads: int) -> None:
        self._most, self._running = threads, 0
        self._jobs: collections.deque[_Job] = collections.deque()
        self._lock = threading.Lock()

    def add(self, job: _Job) -> None:
        with self._lock:
            self._jobs.append(job)
            if self._running < self._most:
                try:
                    threading.Thread(target=self._work, name="tfface", daemon=False).start()
                except RuntimeError as error:
                    raise MemoryError(str(error)) from error
                self._running += 1

    def _take(self) -> _Job | None:
        with self._lock:
            if self._jobs:
                return self._jobs.popleft()
            self._running -= 1
            return None

    def _work(self) -> None:
        while job := self._take():
            job.run()


class Workers:
    """Up to `threads` threads for any number of streams. There is nothing to close, and a fork gets its own."""

    def __init__(self, threads: int) -> None:
        self._ahead = 4 * threads
        self._queue = PerProcess(lambda: _Queue(threads))

    def map[ItemT, OutputT](
        self, function: Callable[[ItemT], OutputT], items: Iterable[ItemT], ahead: int = 0
    ) -> Generator[OutputT, None, None]:
        """Yields in order, and takes only `ahead` items more than it has yielded. A lone item needs no thread."""
        items = iter(items)
        opening = list(itertools.islice(items, 2))
        if len(opening) == 1:
            yield function(opening[0])
            return
        pending: collections.deque[_Job[OutputT]] = collections.deque()
        try:
            for item in itertools.chain(opening, items):
                pending.append(_Job(function, item))
                self._queue.get().add(pending[-1])
                if len(pending) > (ahead or self._ahead):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            while pending:
                pending.pop().cancel()


def in_threads[ItemT, OutputT](
    function: Callable[[ItemT], OutputT], items: Iterable[ItemT], threads: int
) -> Generator[OutputT, None, None]:
    """`Workers.map`, for work that is done once. What is called again and again keeps its `Workers`."""
    return Workers(threads).map(function, items)


@contextlib.contextmanager
def ending[ItemT](stream: Iterable[ItemT]) -> Iterator[Iterable[ItemT]]:
    """Ends a stream with the block. An error's traceback would keep it, and all that it has read ahead."""
    try:
        yield stream
    finally:
        if isinstance(stream, Generator):
            stream.close()
