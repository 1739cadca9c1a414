"""A checkpoint is one .npz of every weight and optimizer slot that training changes, and the step."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tfface.core.errors import InputError
from tfface.core.files import atomic, check_version
from tfface.methods.base import Method

FORMAT_VERSION = 1

#: Variables, or anything else with their `shape`, `numpy` and `assign`.
type State = dict[str, Any]


def state_of(method: Method) -> State:
    """Names each variable by its place, since Keras's own names depend on what else the process built."""
    state: State = {}
    for name, objective in method.objectives.items():
        owners = [*enumerate(objective.networks), ("optimizer", objective.optimizer)]
        for owner_name, owner in owners:
            state |= {f"{name}/{owner_name}/{i}": variable for i, variable in enumerate(owner.variables)}
    return state


def snapshot(state: State) -> dict[str, np.ndarray]:
    """Raises FloatingPointError if a weight is not finite."""
    arrays = {name: variable.numpy() for name, variable in state.items()}
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise FloatingPointError("a weight")
    return arrays


def save_checkpoint(path: Path, arrays: dict[str, Any], step: int) -> None:
    with atomic(path) as draft:
        np.savez(draft, format_version=FORMAT_VERSION, step=step, **arrays)


def restore_checkpoint(path: Path, state: State) -> int:
    """Restores every variable or fails, and returns the number of steps done."""
    try:
        with path.open("rb") as file, np.load(file) as stored:
            arrays = dict(stored)
        version, step = arrays.pop("format_version").item(), int(arrays.pop("step"))
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
        raise InputError(f"{path}: is damaged ({error}); delete it to train from the start") from error
    check_version(path, version, FORMAT_VERSION)
    if {name: a.shape for name, a in arrays.items()} != {name: tuple(v.shape) for name, v in state.items()}:
        raise InputError(f"{path}: holds the weights of another model")
    for name, variable in state.items():
        variable.assign(arrays[name])
    return step
