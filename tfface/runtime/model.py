"""What all models share at run time: decoding images while the engine works, in bounded memory."""

import collections
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np

from tfface.errors import InputError
from tfface.runtime.engines import open_engine, read_info
from tfface.runtime.images import as_face

Image: TypeAlias = np.ndarray | str | os.PathLike[str]
Images: TypeAlias = Image | Iterable[Image]
Result: TypeAlias = np.ndarray | InputError
Run: TypeAlias = Callable[[list[np.ndarray]], np.ndarray]
#: Takes the engine's function, a batch of pixels and each image's place in the input.
Compute: TypeAlias = Callable[[Run, np.ndarray, list[int]], np.ndarray]

MAX_THREADS = 256
# Each lane of a .tflite holds its own packed weights.
_MOST_DEFAULT_THREADS = 8


def default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_DEFAULT_THREADS)


def each_image(images: Any) -> Iterable[Image]:
    """One path or one array stands for a batch of one."""
    single = isinstance(images, str | os.PathLike) or (
        isinstance(images, np.ndarray) and images.dtype.kind in "uifb" and images.ndim in (2, 3)
    )
    return [images] if single else images


def normal_draws(seed: int | None, size: int) -> Callable[[int], np.ndarray]:
    """Noise as a function of an image's place, so that it does not depend on which lane gets there first."""
    entropy = np.random.SeedSequence(seed).entropy
    return lambda place: np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=[place])).standard_normal(
        size, np.float32
    )


def collect(results: Iterable[Result], row: tuple[int, ...], dtype: type) -> np.ndarray:
    """Stacks the results, or raises the first error."""

    def rows() -> Iterator[np.ndarray]:
        for result in results:
            if isinstance(result, InputError):
                raise result
            yield result

    return np.fromiter(rows(), np.dtype((dtype, row)))


class Model:
    kind: ClassVar[str]

    def __init__(self, path: str | os.PathLike[str], threads: int | None = None) -> None:
        """Opens a run's folder, or a .tflite, .onnx or .engine file. By default it uses up to 8 cores."""
        if threads is not None and not 1 <= threads <= MAX_THREADS:
            raise InputError(f"threads must be from 1 to {MAX_THREADS}; got {threads}")
        path = Path(path)
        if path.is_dir():  # before the seconds that TensorFlow takes to load
            read_info(path).expect(self.kind, path)
        self._engine = open_engine(path, threads or default_threads())
        self.info = self._engine.info
        self.info.expect(self.kind, path)
        self._lanes = ThreadPoolExecutor(self._engine.lanes, "tfface")

    def _process(self, chunk: list[tuple[int, Image]], compute: Compute, run: Run) -> list[Result]:
        results: dict[int, Result] = {}
        faces = {}
        for place, image in chunk:
            try:
                faces[place] = as_face(image, self.info.input_size)
            except InputError as error:
                results[place] = error
        if faces:
            outputs = compute(run, np.array(list(faces.values()), np.float32), list(faces))
            results.update(zip(faces, outputs, strict=True))
        return [results[place] for place, _ in chunk]

    def _map(self, images: Images, compute: Compute) -> Iterator[Result]:
        """Yields, in order, each image's output or the reason that it could not be read."""
        numbered = enumerate(each_image(images))
        chunks = iter(lambda: list(itertools.islice(numbered, self._engine.chunk)), [])
        opening = list(itertools.islice(chunks, 2))
        if len(opening) == 1:
            yield from self._process(opening[0], compute, self._engine.run)
            return
        pending: collections.deque[Future[list[Result]]] = collections.deque()
        for chunk in itertools.chain(opening, chunks):
            pending.append(self._lanes.submit(self._process, chunk, compute, self._engine.run_in_lane))
            if len(pending) > 2 * self._engine.lanes:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
