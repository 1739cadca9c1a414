"""Someone else's network, as a list of plain steps."""

import json
from typing import Any

from keras import ops

from tfface.layers.base import Tensor, centre_pixels, serializable
from tfface.layers.graph_step import GraphStep
from tfface.models.base import Network


@serializable
class ImportedNet(Network):
    """`graph` is a JSON list of {operation, inputs, shapes, settings}, and holds no code.

    An input of 0 is the image from -1 to 1, and n is the nth step's result. The last is the embedding.
    Batch norm has been folded into the weights, so training and inference compute the same.
    """

    def __init__(self, graph: str, input_size: int, embedding_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.embedding_size = embedding_size
        self.input_shapes = {"image": (input_size, input_size, 3)}
        steps = json.loads(graph)
        self.sources = tuple(tuple(step.pop("inputs")) for step in steps)
        weighted = [place for place, step in enumerate(steps) if step["operation"] in ("conv", "dense")]
        #: From this step on, the network makes the embedding, in float32 under every precision policy.
        self.head_start = max(weighted, default=0)
        self.steps = [
            GraphStep(
                step["operation"],
                step["shapes"],
                step["settings"],
                dtype=None if place < self.head_start else "float32",
            )
            for place, step in enumerate(steps)
        ]

    def call(self, pixels: Tensor, training: bool = False) -> Tensor:
        return self.results(pixels)[-1]

    def results(self, pixels: Tensor) -> list[Tensor]:
        size = self.input_shapes["image"][:2]
        if tuple(pixels.shape[1:3]) != size:  # training's faces have one size
            pixels = ops.image.resize(pixels, size)
        results = [centre_pixels(ops.cast(pixels, self.compute_dtype))]
        for step, sources in zip(self.steps, self.sources, strict=True):
            results.append(step(*(results[source] for source in sources)))
        return results
