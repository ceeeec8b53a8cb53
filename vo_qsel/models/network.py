"""A small fully connected network whose answer for a row does not depend on the rows beside it.

BLAS sums in an order that varies with the shape of the batch, so the forward pass is our own. Rows are
the last axis throughout: each takes one SIMD lane and meets the same operations in the same order.
"""

from collections.abc import Mapping
from itertools import count, pairwise, takewhile
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_LANES = 128
"""Rows that go through the layers together: few enough to stay in cache."""


class Layer(NamedTuple):
    weights: Floats
    """(inputs, outputs)."""
    biases: Floats


class Network:
    """Dense layers with the activation ``x * clip(x / 4 + 1 / 2, 0, 1)`` between them."""

    def __init__(self, layers: list[Layer]) -> None:
        if not layers or any(weights.shape[1:] != biases.shape for weights, biases in layers):
            raise ValueError("a network needs layers with a bias for each output")
        if any(len(after.weights) != len(before.biases) for before, after in pairwise(layers)):
            raise ValueError("a network's layers do not fit together")
        self.layers = layers
        # The kernel takes four inputs and four outputs at a time, so every width is padded with zeros.
        widths = [len(layers[0].weights), *(len(layer.biases) for layer in layers)]
        self._widths = (np.array(widths, np.int64) + 3) // 4 * 4
        widest = self._widths.max()
        self._weights = np.zeros((len(layers), widest, widest), np.float32)
        self._biases = np.zeros((len(layers), widest), np.float32)
        for depth, (weights, biases) in enumerate(layers):
            self._weights[depth, : len(biases), : len(weights)] = weights.T
            self._biases[depth, : len(biases)] = biases

    def __call__(self, inputs: NDArray[np.floating]) -> Floats:
        """Map (inputs, rows) to (outputs, rows)."""
        if len(inputs) != len(self.layers[0].weights):
            raise ValueError(f"the network takes {len(self.layers[0].weights)} inputs, not {len(inputs)}")
        outputs = np.empty((len(self.layers[-1].biases), inputs.shape[1]), np.float32)
        _forward(np.ascontiguousarray(inputs, np.float32), self._widths, self._weights, self._biases, outputs)
        return outputs

    def to_arrays(self) -> dict[str, Floats]:
        return {
            f"{part}_{depth}": array
            for depth, layer in enumerate(self.layers)
            for part, array in layer._asdict().items()
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> "Network":
        depths = takewhile(lambda depth: f"weights_{depth}" in arrays, count())
        return cls([Layer(arrays[f"weights_{depth}"], arrays[f"biases_{depth}"]) for depth in depths])


def softmax(logits: Floats) -> Floats:
    """Probabilities over the first axis."""
    odds = logits - logits.max(axis=0)
    np.exp(odds, out=odds)
    odds /= ordered_sum(odds)
    return odds


def ordered_sum(terms: NDArray[np.floating]) -> NDArray[np.floating]:
    """Sum over the first axis. NumPy's own sum changes its order of addition when there is one row."""
    total = terms[0].copy()
    for term in terms[1:]:
        total += term
    return total


@njit(cache=True, nogil=True, fastmath={"contract"})
def _forward(
    inputs: Floats, widths: NDArray[np.int64], weights: Floats, biases: Floats, outputs: Floats
) -> None:
    zero, quarter, half, one = np.float32(0), np.float32(0.25), np.float32(0.5), np.float32(1)
    x = np.empty((biases.shape[1], _LANES), np.float32)
    y = np.empty((biases.shape[1], _LANES), np.float32)
    for start in range(0, inputs.shape[1], _LANES):
        n_rows = min(_LANES, inputs.shape[1] - start)
        for i in range(widths[0]):
            for row in range(_LANES):
                x[i, row] = zero
        for i in range(len(inputs)):
            given = inputs[i, start:]
            for row in range(n_rows):
                x[i, row] = given[row]
        for depth in range(len(weights)):
            _dense(x, weights[depth], biases[depth], widths[depth], widths[depth + 1], y)
            if depth < len(weights) - 1:
                for o in range(widths[depth + 1]):
                    for row in range(_LANES):
                        x[o, row] = y[o, row] * min(max(y[o, row] * quarter + half, zero), one)
        for o in range(len(outputs)):
            wanted = outputs[o, start:]
            for row in range(n_rows):
                wanted[row] = y[o, row]


@njit(inline="always")
def _dense(x: Floats, w: Floats, biases: Floats, n_in: int, n_out: int, y: Floats) -> None:
    for o in range(n_out):
        bias = biases[o]
        for row in range(_LANES):
            y[o, row] = bias
    # A 4 x 4 block of weights stays in registers while the rows stream past.
    for o in range(0, n_out, 4):
        for i in range(0, n_in, 4):
            a0, a1, a2, a3 = w[o, i], w[o, i + 1], w[o, i + 2], w[o, i + 3]
            b0, b1, b2, b3 = w[o + 1, i], w[o + 1, i + 1], w[o + 1, i + 2], w[o + 1, i + 3]
            c0, c1, c2, c3 = w[o + 2, i], w[o + 2, i + 1], w[o + 2, i + 2], w[o + 2, i + 3]
            d0, d1, d2, d3 = w[o + 3, i], w[o + 3, i + 1], w[o + 3, i + 2], w[o + 3, i + 3]
            into, of = y[o : o + 4], x[i : i + 4]
            for row in range(_LANES):
                x0, x1, x2, x3 = of[0, row], of[1, row], of[2, row], of[3, row]
                into[0, row] = into[0, row] + a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
                into[1, row] = into[1, row] + b0 * x0 + b1 * x1 + b2 * x2 + b3 * x3
                into[2, row] = into[2, row] + c0 * x0 + c1 * x1 + c2 * x2 + c3 * x3
                into[3, row] = into[3, row] + d0 * x0 + d1 * x1 + d2 * x2 + d3 * x3
