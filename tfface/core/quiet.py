"""Starts TensorFlow without its start-up noise."""

import contextlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterator

from tfface.core.errors import InputError, MissingExtraError, is_out_of_memory
from tfface.core.forks import after_fork

_forked_from_tensorflow = False


def _note_fork() -> None:
    global _forked_from_tensorflow
    # Importing TensorFlow does no harm. Nothing public says whether its threads have started.
    if eager := sys.modules.get("tensorflow.python.eager.context"):
        _forked_from_tensorflow = getattr(eager.context_safe(), "_context_handle", None) is not None


after_fork(_note_fork)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Holds back all output, that of C++ too, and shows it only if the block crashes."""
    with tempfile.TemporaryFile() as held:
        sys.stdout.flush()
        originals = {stream: os.dup(stream) for stream in (1, 2)}
        for stream in originals:
            os.dup2(held.fileno(), stream)
        crashed = True
        try:
            yield
            crashed = False
        except BaseException as error:
            explained = isinstance(error, InputError | MissingExtraError | OSError | KeyboardInterrupt)
            crashed = not (explained or is_out_of_memory(error))
            raise
        finally:
            for buffered in (sys.stdout, sys.stderr):
                with contextlib.suppress(OSError):  # the disk may be full
                    buffered.flush()
            for stream, original in originals.items():
                os.dup2(original, stream)
                os.close(original)
            if crashed:
                held.seek(0)
                sys.stderr.write(held.read().decode(errors="replace"))


def start_tensorflow() -> None:
    """Call before importing anything that imports Keras. TF_CPP_MIN_LOG_LEVEL=0 brings the logs back."""
    if _forked_from_tensorflow:
        raise InputError(
            "TensorFlow cannot run in a process that was forked after it had started. "
            'Use an exported .tflite, open the run only after the fork, or use multiprocessing\'s "spawn"'
        )
    if "tensorflow" in sys.modules:
        return
    verbose = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0"
    # Off by default on some CPUs, where backward convolutions are then several times slower.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # Otherwise TensorFlow takes all GPU memory, and leaves TensorRT none.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with contextlib.nullcontext() if verbose else silenced():
        import tensorflow as tf

        tf.config.list_physical_devices()
    if not verbose:
        tf.get_logger().setLevel(logging.ERROR)
