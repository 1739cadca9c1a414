"""Fits an embedder's default recipe to the device and to the number of faces."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from tfface.core.errors import require_extra
from tfface.core.hardware import nvidia_gpus
from tfface.core.options import EmbedderOptions
from tfface.core.quiet import start_tensorflow
from tfface.core.runs import Run
from tfface.workflows.recipes import Recipe

log = logging.getLogger(__name__)

#: The fewest labeled faces for each, largest first. On fewer, a large network only learns them by heart.
_GPU_RECIPES = {"large": 500_000, "gpu": 50_000}
_FEWEST_EPOCHS = {"finetune": 2, "cpu": 5, "gpu": 20, "large": 20}


def _trains_on_gpu() -> bool:
    """TensorFlow is asked only where there is one, as it takes seconds to start."""
    if not nvidia_gpus():
        return False
    require_extra("train", "Training")
    start_tensorflow()
    import tensorflow as tf

    return bool(tf.config.list_physical_devices("GPU"))


def fitted_recipe(recipe: Recipe, config: str | None, given: Mapping[str, Any], run: Run, faces: int) -> Recipe:
    """A recipe that the user chose stays as it is, and so does a run that has begun."""
    if config or run.is_started or recipe.name not in _FEWEST_EPOCHS:
        return recipe
    name = next((name for name, fewest in _GPU_RECIPES.items() if faces >= fewest), None)
    if name and recipe.name == "cpu" and _trains_on_gpu():
        log.info("For %s faces on a GPU, the recipe is `%s`; --config chooses another", f"{faces:,}", name)
        recipe = Recipe(EmbedderOptions, name, given)
    options, epochs = recipe.read(EmbedderOptions), _FEWEST_EPOCHS[recipe.name]
    steps = math.ceil(epochs * faces / (options.batch_size * (1 - options.unlabeled_share)))
    if "steps" not in given and steps > options.steps:
        log.info("To see each face %d times, it takes %s steps; --steps sets another number", epochs, f"{steps:,}")
        recipe.values["steps"] = steps
    return recipe
