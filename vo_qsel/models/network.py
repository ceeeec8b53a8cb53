"""A small fully connected network. A row's answer does not depend on other rows.

BLAS sums in an order that varies with the shape of the batch, so the forward pass is our own. Rows are
the last axis throughout: each takes one SIMD lane and meets the same operations in the same order.
"""

from collections.abc import Mapping, Sequence
from itertools import count, pairwise, takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vo_qsel.parallel import kernel

Singles = NDArray[np.float32]

_LANES = 128
"""Rows that go through the layers together: few enough to stay in cache."""


class Layer(NamedTuple):
    weights: Singles
    """(inputs, outputs)."""
    biases: Singles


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

    def __call__(self, inputs: NDArray[np.floating], rows: NDArray[np.intp] | None = None) -> Singles:
        """Map (inputs, rows) to (outputs, rows), for all of the rows or some."""
        if len(inputs) != len(self.layers[0].weights):
            raise ValueError(f"the network takes {len(self.layers[0].weights)} inputs, not {len(inputs)}")
        rows = np.arange(inputs.shape[1]) if rows is None else rows
        outputs = np.empty((len(self.layers[-1].biases), len(rows)), np.float32)
        inputs = np.ascontiguousarray(inputs, np.float32)
        _forward(inputs, rows.view(np.uintp), self._widths, self._weights, self._biases, outputs)
        return outputs

    def with_inputs(self, kept: Sequence[int]) -> "Network":
        first, *others = self.layers
        return Network([Layer(first.weights[list(kept)], first.biases), *others])

    def to_arrays(self) -> dict[str, Singles]:
        return {
            f"{part}_{depth}": array
            for depth, layer in enumerate(self.layers)
            for part, array in layer._asdict().items()
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Singles]) -> "Network":
        depths = takewhile(lambda depth: f"weights_{depth}" in arrays, count())
        return cls([Layer(arrays[f"weights_{depth}"], arrays[f"biases_{depth}"]) for depth in depths])


def softmax(logits: Singles, in_place: bool = False) -> Singles:
    """Probabilities over the first axis. NumPy's exponential is vectorised, and that of a compiled loop is not."""
    odds = logits if in_place else logits.copy()
    _subtract_greatest(odds)
    _divide_by_sum(np.exp(odds, out=odds))
    return odds


@kernel()
def _subtract_greatest(logits: Singles) -> None:
    greatest = logits[0].copy()
    for place in range(1, len(logits)):
        for row in range(len(greatest)):
            greatest[row] = logits[place, row] if logits[place, row] > greatest[row] else greatest[row]
    for place in range(len(logits)):
        for row in range(len(greatest)):
            logits[place, row] -= greatest[row]


@kernel()
def _divide_by_sum(odds: Singles) -> None:
    total = ordered_sum(odds)
    for place in range(len(odds)):
        for row in range(len(total)):
            odds[place, row] /= total[row]


@kernel()
def ordered_sum(terms: NDArray[np.floating]) -> NDArray[np.floating]:
    """Sum over the first axis. NumPy's own sum changes its order of addition when there is one row."""
    total = np.zeros(terms.shape[1], terms.dtype)
    for place in range(len(terms)):
        for row in range(len(total)):
            total[row] += terms[place, row]
    return total


@kernel(fastmath={"contract"})
def _forward(
    inputs: Singles,
    rows: NDArray[np.uintp],
    widths: NDArray[np.int64],
    weights: Singles,
    biases: Singles,
    outputs: Singles,
) -> None:
    # A layer's inputs and outputs, one unit's lanes after another. They are flat so that the step between
    # units is a constant, which saves a third of the time.
    x, y = np.zeros(biases.shape[1] * _LANES, np.float32), np.zeros(biases.shape[1] * _LANES, np.float32)
    zero, quarter, half, one = np.float32(0), np.float32(0.25), np.float32(0.5), np.float32(1)
    for start in range(0, len(rows), _LANES):
        n_rows, chosen = min(_LANES, len(rows) - start), rows[start:]
        x[len(inputs) * _LANES : widths[0] * _LANES] = zero
        for i in range(len(inputs)):
            given, lanes = inputs[i], x[i * _LANES :]
            for row in range(n_rows):
                lanes[row] = given[chosen[row]]
        for depth in range(len(weights)):
            _dense(x, weights[depth], biases[depth], widths[depth], widths[depth + 1], y)
            if depth < len(weights) - 1:
                for place in range(widths[depth + 1] * _LANES):
                    x[place] = y[place] * min(max(y[place] * quarter + half, zero), one)
        for o in range(len(outputs)):
            wanted, lanes = outputs[o, start:], y[o * _LANES :]
            for row in range(n_rows):
                wanted[row] = lanes[row]


@kernel(fastmath={"contract"})
def _dense(x: Singles, w: Singles, biases: Singles, n_in: int, n_out: int, y: Singles) -> None:
    for o in range(n_out):
        bias, lanes = biases[o], y[o * _LANES :]
        for row in range(_LANES):
            lanes[row] = bias
    # A 4 x 4 block of weights stays in registers while the rows stream past.
    for o in range(0, n_out, 4):
        for i in range(0, n_in, 4):
            a0, a1, a2, a3 = w[o, i], w[o, i + 1], w[o, i + 2], w[o, i + 3]
            b0, b1, b2, b3 = w[o + 1, i], w[o + 1, i + 1], w[o + 1, i + 2], w[o + 1, i + 3]
            c0, c1, c2, c3 = w[o + 2, i], w[o + 2, i + 1], w[o + 2, i + 2], w[o + 2, i + 3]
            d0, d1, d2, d3 = w[o + 3, i], w[o + 3, i + 1], w[o + 3, i + 2], w[o + 3, i + 3]
            into, of = y[o * _LANES :], x[i * _LANES :]
            for p0 in range(_LANES):
                p1, p2, p3 = p0 + _LANES, p0 + 2 * _LANES, p0 + 3 * _LANES
                x0, x1, x2, x3 = of[p0], of[p1], of[p2], of[p3]
                into[p0] = into[p0] + a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
                into[p1] = into[p1] + b0 * x0 + b1 * x1 + b2 * x2 + b3 * x3
                into[p2] = into[p2] + c0 * x0 + c1 * x1 + c2 * x2 + c3 * x3
                into[p3] = into[p3] + d0 * x0 + d1 * x1 + d2 * x2 + d3 * x3
