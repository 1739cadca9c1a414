"""The optimizer for networks without batch norm, whose weights may have any scale."""

import keras
from keras import ops

from tfface.layers.base import Tensor


class RelativeAdam(keras.optimizers.Adam):
    """Adam whose rate is a share of each output channel's RMS weight.

    Once batch norm is folded in, the channels of one network differ in scale by thousands, and nothing
    undoes a step that is too long. One absolute rate would wreck some and leave the others as they are.
    """

    def __init__(self, learning_rate: object, share: float = 1.0) -> None:
        super().__init__(learning_rate)
        self.share = share
        #: For a sampled table, whose rows keep plain momentum at the rate as it is given.
        self.momentum = self.beta_1

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        squares = ops.square(variable)
        if len(variable.shape) > 1:
            squares = ops.mean(squares, tuple(range(len(variable.shape) - 1)))
        super().update_step(gradient, variable, learning_rate * self.share * ops.sqrt(squares))
