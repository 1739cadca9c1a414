"""What all models share at run time: decoding images while the engine works, in bounded memory."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import PIL.Image

from tfface.core.errors import InputError, detached
from tfface.core.forks import PerProcess
from tfface.core.images import SOURCE_TYPES, Source, as_face, as_photo
from tfface.core.metadata import ModelInfo
from tfface.core.threads import Workers, check_threads, default_threads, ending
from tfface.runtime.engines import open_engine, read_info
from tfface.runtime.engines.base import Engine
from tfface.runtime.engines.devices import Device

type Image = np.ndarray | PIL.Image.Image | Source
#: An error among the images comes out as that image's result, so that streams can be chained.
type Images = Image | Iterable[Image | InputError]
type Result = np.ndarray | InputError
type Run = Callable[[list[np.ndarray]], np.ndarray]
#: Takes the engine's function, a batch of pixels and each image's place in the input.
type Compute = Callable[[Run, np.ndarray, list[int]], np.ndarray]


def _taken(image: Image | InputError) -> Image | InputError:
    """Pixels are copied at once: a camera may refill its buffer, and a PIL image's file may be closed."""
    if isinstance(image, PIL.Image.Image):
        try:
            return as_photo(image)
        except InputError as error:
            return detached(error)
    return image.copy() if isinstance(image, np.ndarray) else image


def each_image(images: Any) -> Iterable[Image | InputError]:
    """One path, array or PIL image stands for a batch of one."""
    single = isinstance(images, (*SOURCE_TYPES, PIL.Image.Image)) or (
        isinstance(images, np.ndarray) and images.dtype.kind in "uifb" and images.ndim in (2, 3)
    )
    return map(_taken, [images] if single else images)


def normal_draws(seed: int | None, size: int) -> Callable[[int], np.ndarray]:
    """Noise as a function of an image's place, so that it does not depend on which worker gets there first."""
    entropy = np.random.SeedSequence(seed).entropy
    return lambda place: np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=[place])).standard_normal(
        size, np.float32
    )


def collect(results: Iterable[Result], row: tuple[int, ...], dtype: type) -> np.ndarray:
    """Stacks the results, or raises the first error."""

    def rows() -> Iterator[np.ndarray]:
        for result in results:
            if isinstance(result, InputError):
                raise detached(result)
            yield result

    with ending(results):
        return np.fromiter(rows(), np.dtype((dtype, row)))


def _reopen(open_: Callable[[Path], Engine], path: Path, info: ModelInfo) -> Engine:
    engine = open_(path)
    if engine.info != info:
        raise InputError(f"{path}: was replaced by another model after it was opened")
    return engine


class Model:
    kind: ClassVar[str]

    def __init__(
        self,
        path: str | os.PathLike[str],
        threads: int | None = None,
        *,
        input: str | None = None,
        int8: bool = False,
        device: Device = "auto",
    ) -> None:
        """Opens a run's folder, or a .tflite, .onnx or .engine file. By default it uses up to 8 cores.

        `device` is where an .onnx file runs: "cpu", "gpu", or "auto" for a GPU if onnxruntime has one.
        """
        check_threads(threads)
        path = Path(path)
        if path.is_dir():  # before the seconds that TensorFlow takes to load
            read_info(path).expect(self.kind, path)
        open_ = functools.partial(
            open_engine, threads=threads or default_threads(), input=input, int8=int8, device=device
        )
        engine = open_(path)
        self.info = engine.info
        self.info.expect(self.kind, path)
        # An engine's threads do not survive a fork, so a child process opens the model again.
        self._engine = PerProcess(functools.partial(_reopen, open_, path.absolute(), engine.info), engine)
        self._workers = Workers(engine.workers)

    def _process(self, chunk: list[tuple[int, Image | InputError]], compute: Compute, run: Run) -> list[Result]:
        results: dict[int, Result] = {}
        faces = {}
        for place, image in chunk:
            if isinstance(image, InputError):
                results[place] = image
                continue
            try:
                faces[place] = as_face(image, self.info.input_size)
            except InputError as error:
                results[place] = detached(error)
        if faces:
            outputs = compute(run, np.array(list(faces.values()), np.float32), list(faces))
            results.update(zip(faces, outputs, strict=True))
        return [results[place] for place, _ in chunk]

    def _map(self, images: Images, compute: Compute, alone: bool = False) -> Iterator[Result]:
        """Yields, in order, each image's output or the reason that it could not be read."""
        engine = self._engine.get()
        numbered = enumerate(each_image(images))
        chunks = iter(lambda: list(itertools.islice(numbered, engine.chunk)), [])
        opening = list(itertools.islice(chunks, 2))
        if len(opening) == 1:
            yield from self._process(opening[0], compute, engine.run_in_worker if alone else engine.run)
            return
        process = functools.partial(self._process, compute=compute, run=engine.run_in_worker)
        for results in self._workers.map(process, itertools.chain(opening, chunks), 2 * engine.workers):
            yield from results
