"""Helpers that several test files use."""

import json
import subprocess
import sys
import threading
from fractions import Fraction

import av
import numpy as np

import tfface
from tfface.cli.main import main
from tfface.core.drawn_faces import draw_face
from tfface.data.sources.faces import load_labeled, load_unlabeled
from tfface.workflows.validation import split_faces


def run_cli(*arguments):
    return main([str(argument) for argument in arguments])


def plan_embedder(**keywords):
    """The checked job, not trained."""
    planned = []
    tfface.train_embedder(**keywords, trainer=planned.append)
    return planned[0]


def set_aside(faces, share):
    split = split_faces(faces, None, None, share, None)
    return split.labeled, split.pairs


def store_as_version_1(run, labeled, holdout, unlabeled=None):
    """Rewrites an embedder's records as 0.1.0 kept them for this data. Returns the people that it set aside."""
    faces = load_labeled([labeled])
    aside = np.random.default_rng(0).permutation(len(faces.people))[: round(holdout * len(faces.people))]
    settings = json.loads((run / "run.json").read_text())["settings"]
    for name in ("reuse", "augment_from", "handwritten", "class_share", "init"):
        del settings[name]
    settings |= {"steps": 2, "augmented_share": 0.2, "holdout": holdout, "validation": "72 pairs (in another order)"}
    settings["labeled"] = faces.subset(np.flatnonzero(~np.isin(faces.labels, aside))).fingerprint()
    settings["unlabeled"] = unlabeled and load_unlabeled([unlabeled]).fingerprint()
    folders = [str(folder) for folder in (labeled, unlabeled) if folder]
    (run / "run.json").write_text(json.dumps({"format_version": 1, "settings": settings, "folders": folders}))
    (run / "trained_on.npz").unlink()
    return {faces.people[label] for label in aside}


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def write_video(path, frames, times=None, rotation=0, stretch=1, title="", preset="ultrafast"):
    """RGB frames, by default ten a second. A player turns them counter-clockwise by `rotation`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        container.metadata["title"] = title
        stream = container.add_stream("libx264", options={"preset": preset, "crf": "14", "g": "10"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        stream.codec_context.sample_aspect_ratio = Fraction(stretch)
        if rotation:
            stream.set_display_rotation(rotation)
        for place, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = round(1000 * (times[place] if times else place / 10)), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def wait_for_threads(before):
    """Those that were not there before, and do not end within seconds."""
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
    return set(threading.enumerate()) - before


def stepper(method, batch, **tuning):
    """Returns a function of the steps done, which trains on `batch` once more."""
    import tensorflow as tf

    from tfface.training.step import Stepper
    from tfface.training.tuning import Tuning

    step = Stepper(method, tf.distribute.get_strategy(), Tuning(**tuning))
    batches = iter(tf.data.Dataset.from_tensors(batch).repeat().batch(1, drop_remainder=True))
    return lambda done: step(batches, done)


def checkpoint_of(run):
    with np.load(run / "checkpoint.npz") as stored:
        return dict(stored)


def faces(count, first=0):
    return np.stack([draw_face(person, 0) for person in range(first, first + count)])


def randomise(model, seed=0):
    """Moves every weight off its initial value, so that a misplaced slope or statistic shows."""
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        if weight.name in ("gamma", "moving_variance", "scale", "alpha"):
            weight.assign(weight.numpy() * rng.uniform(0.7, 1.3, weight.shape))
        elif weight.name in ("beta", "moving_mean", "shift", "bias"):
            weight.assign(weight.numpy() + rng.normal(0, 0.1, weight.shape))
        elif weight.name == "slopes":
            weight.assign(rng.normal(0, 0.5, weight.shape))
        elif weight.name == "sigmas":
            weight.assign(np.linspace(0.25, 5, weight.shape[0])[:, None])
    return model


def unit(vectors):
    vectors = np.asarray(vectors, np.float64)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def worst_cosine(first, second):
    return np.sum(unit(first) * unit(second), axis=-1).min()


def convolve(x, kernel, stride=1, dilation=1, pad=0, mode="constant", groups=1):
    """A convolution of (batch, height, width, channels), one output pixel at a time."""
    x = np.pad(np.asarray(x, np.float64), ((0, 0), (pad, pad), (pad, pad), (0, 0)), mode)
    span = dilation * (kernel.shape[0] - 1) + 1
    rows, columns = (range(0, side - span + 1, stride) for side in x.shape[1:3])
    grouped = kernel.reshape(*kernel.shape[:3], groups, -1)
    output = np.zeros((len(x), len(rows), len(columns), kernel.shape[-1]))
    for i, top in enumerate(rows):
        for j, left in enumerate(columns):
            window = x[:, top : top + span : dilation, left : left + span : dilation]
            window = window.reshape(*window.shape[:3], groups, -1)
            output[:, i, j] = np.einsum("nhwgc,hwcgo->ngo", window, grouped).reshape(len(x), -1)
    return output


def standardise(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def log_d(logits, y):
    """log D(y | .), from the logits of y = 1."""
    probability = 1 / (1 + np.exp(-np.asarray(logits, np.float64)))
    return np.log(probability if y else 1 - probability)
