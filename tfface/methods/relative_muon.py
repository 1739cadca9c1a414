"""The optimizer for a few hundred steps on a trained network's kernels."""

import keras
from keras import ops

from tfface.layers.base import Tensor

_MOMENTUM = 0.9
# Jordan et al.'s odd polynomial, whose iterates take every singular value to about 1.
_TERMS, _ITERATIONS = (3.4445, -4.775, 2.0315), 5


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors with about equal singular values, at an RMS of 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return ops.transpose(orthogonalised(ops.transpose(matrix)))
    x = matrix * ops.rsqrt(ops.sum(ops.square(matrix)) + 1e-30)
    for _ in range(_ITERATIONS):
        gram = ops.matmul(x, ops.transpose(x))
        x = _TERMS[0] * x + ops.matmul(_TERMS[1] * gram + _TERMS[2] * ops.matmul(gram, gram), x)
    return x * ops.rsqrt(ops.mean(ops.square(x)) + 1e-30)


class RelativeMuon(keras.optimizers.Optimizer):
    """Muon, whose rate is a share of each output channel's RMS weight, for the reason that `RelativeAdam` gives.

    Keras's own Muon takes only matrices, and has one rate for all their channels.
    """

    def __init__(self, learning_rate: object) -> None:
        super().__init__(learning_rate=learning_rate)

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._velocities = self.add_optimizer_variables(variables, "velocity")

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        size = ops.sqrt(ops.mean(ops.square(variable), tuple(range(len(variable.shape) - 1))))
        slot = self._velocities[self._get_variable_index(variable)]
        velocity = _MOMENTUM * slot + gradient * size
        self.assign(slot, velocity)
        direction = orthogonalised(ops.reshape(_MOMENTUM * velocity + gradient * size, (-1, variable.shape[-1])))
        self.assign_sub(variable, learning_rate * size * ops.reshape(direction, variable.shape))
