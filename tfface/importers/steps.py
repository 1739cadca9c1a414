"""A network as plain steps on channels-last maps, and the exact simplifications of it. This loads no TensorFlow."""

import collections
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfface.core.conventions import CENTRED, Convention
from tfface.runtime.engines.foreign import ImageInput

_POINTWISE = {"strides": [1, 1], "dilations": [1, 1], "pads": [[0, 0], [0, 0]]}


@dataclass(eq=False)
class Step:
    """One of `GraphStep`'s operations, or "image": the pixels from -1 to 1."""

    operation: str
    inputs: list["Step"]
    settings: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    #: A transpose's result's, without the batch.
    sizes: tuple[int, ...] = ()


def affine(x: Step, scale: Any, shift: Any) -> Step:
    """A single factor and offset belong to a formula, such as an activation's, and do not train."""
    scale, shift = np.broadcast_arrays(np.asarray(scale, np.float64), np.asarray(shift, np.float64))
    if scale.size == 1:
        return Step("linear", [x], {"factor": scale.item(), "offset": shift.item()})
    shape = scale.shape[-1:] if scale.size == scale.shape[-1] else scale.shape
    return Step("affine", [x], {}, {"scale": scale.reshape(shape), "shift": shift.reshape(shape)})


def opening(image: ImageInput, convention: Convention) -> Step:
    """The steps from our pixels to the file's input. A convention is a 1x1 convolution, which mostly folds away."""
    x, midpoint = Step("image", []), CENTRED.mean[0]
    if image.width != image.height:
        x = Step("slice", [x], {"axis": 2, "start": image.columns.start, "stop": image.columns.stop})
    if convention.per_image:
        return Step("standardise", [x], {"least": (3 * image.height * image.width) ** -0.5 / midpoint})
    order = np.eye(3)[::-1] if convention.bgr else np.eye(3)
    kernel, bias = order * midpoint / convention.scale, (midpoint - np.array(convention.mean)) / convention.scale
    return Step("conv", [x], dict(_POINTWISE), {"kernel": kernel[None, None], "bias": bias})


def _in_order(output: Step) -> list[Step]:
    """The steps that the output needs, each after its inputs."""
    ordered: dict[Step, None] = {}
    pending = [output]
    while pending:
        if missing := [step for step in pending[-1].inputs if step not in ordered]:
            pending.append(missing[0])
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def _scale_and_shift(step: Step) -> tuple[Any, Any] | None:
    if step.operation == "linear":
        return step.settings["factor"], step.settings["offset"]
    if step.operation == "affine" and step.weights["scale"].ndim == 1:
        return step.weights["scale"], step.weights["shift"]
    return None


def _recolouring(step: Step) -> np.ndarray | None:
    """The matrix of a step that only mixes the three colours."""
    if step.settings == _POINTWISE and step.weights["kernel"].shape == (1, 1, 3, 3):
        return step.weights["kernel"][0, 0] if np.abs(step.weights["bias"]).max() < 1e-6 else None
    return None


def _merged(first: Step, second: Step) -> Step | None:
    """One step for two in a row, if there is one."""
    weights, after = second.weights, _scale_and_shift(second)
    if after and first.operation in ("conv", "dense"):
        kernel, bias = first.weights["kernel"] * after[0], first.weights["bias"] * after[0] + after[1]
        return Step(first.operation, first.inputs, first.settings, {"kernel": kernel, "bias": bias})
    if after and (before := _scale_and_shift(first)):
        return affine(first.inputs[0], before[0] * after[0], before[1] * after[0] + after[1])
    if first.operation == second.operation == "reshape":
        return Step("reshape", first.inputs, second.settings)
    if second.operation == "conv" and weights["kernel"].shape[2] == 3 and (mix := _recolouring(first)) is not None:
        return Step("conv", first.inputs, second.settings, {**weights, "kernel": mix @ weights["kernel"]})
    return None


def simplify(output: Step) -> Step:
    """Folds batch norms and the pixels' convention into the kernels beside them."""
    steps = _in_order(output)
    readers = collections.Counter(source for step in steps for source in step.inputs)
    replaced: dict[Step, Step] = {}
    for step in steps:
        is_sole_reader = len(step.inputs) == 1 and readers[step.inputs[0]] == 1
        step.inputs = [replaced[source] for source in step.inputs]
        replaced[step] = (_merged(step.inputs[0], step) if is_sole_reader else None) or step
    for step in _in_order(replaced[output]):
        for place, source in enumerate(step.inputs):
            if (mix := _recolouring(source)) is not None and np.allclose(mix, np.eye(3), rtol=0, atol=1e-6):
                step.inputs[place] = source.inputs[0]
    return replaced[output]


def flatten(output: Step) -> tuple[str, list[np.ndarray]]:
    """`ImportedNet`'s graph, and its weights."""
    steps = _in_order(output)
    places = {step: place for place, step in enumerate(steps)}
    described = [
        {
            "operation": step.operation,
            "inputs": [places[source] for source in step.inputs],
            "shapes": [[name, values.shape] for name, values in step.weights.items()],
            "settings": step.settings,
        }
        for step in steps[1:]
    ]
    weights = [values.astype(np.float32) for step in steps for values in step.weights.values()]
    return json.dumps(described, default=lambda value: value.tolist()), weights
