"""Fitting a `Network` by SOAP (Vyas et al. 2024): Adam, run along the principal axes of each layer's gradients."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vo_qsel.models.network import Layer, Network, Singles
from vo_qsel.parallel import kernel

_PEAK_RATE = 0.01
"""The learning rate rises to this in the first twentieth of a fit, and then falls evenly to zero."""
_STEPS_BETWEEN_AXES = 40


class Examples(NamedTuple):
    inputs: Singles
    """(rows, inputs)."""
    targets: Singles
    """(rows, classes): each row's weight, shared among the classes that it belongs to."""


class _Learner:
    """One layer's weights, with its biases as a last row, and what is remembered of their gradients."""

    def __init__(self, n_in: int, n_out: int, rng: np.random.Generator) -> None:
        self.values, self.gradient, self.momentum, self.power = np.zeros((4, n_in + 1, n_out), np.float32)
        self.values[:-1] = rng.normal(0, n_in**-0.5, (n_in, n_out))
        self.axes = [np.eye(size, dtype=np.float32) for size in self.values.shape]
        self.spreads = [np.zeros_like(axes) for axes in self.axes]
        self.n_steps = 0

    def step(self, rate: float, decay: float) -> None:
        gradient = self.gradient
        if self.n_steps % 4 == 0:
            for spread, latest in zip(
                self.spreads, (gradient @ gradient.T, gradient.T @ gradient), strict=True
            ):
                spread += 0.03 * (latest - spread)
        if self.n_steps % _STEPS_BETWEEN_AXES == 0:
            self._turn_axes()
        self.n_steps += 1
        left, right = self.axes
        along = left.T @ gradient @ right
        self.momentum += 0.05 * (along - self.momentum)
        # The small constant keeps the values of an idle unit from becoming subnormal, which is slow.
        self.power += 0.01 * (along * along + 1e-16 - self.power)
        unbiased = (1 - 0.99**self.n_steps) ** 0.5 / (1 - 0.95**self.n_steps)
        self.values *= 1 - rate * decay
        self.values -= left @ (rate * unbiased * self.momentum / np.sqrt(self.power)) @ right.T

    def _turn_axes(self) -> None:
        axes = [np.linalg.eigh(spread)[1] for spread in self.spreads]
        left, right = (new.T @ old for new, old in zip(axes, self.axes, strict=True))
        self.momentum, self.power = left @ self.momentum @ right.T, left**2 @ self.power @ right.T**2
        self.axes = axes


class Fit:
    """A network that is learning to minimise the weighted cross-entropy. ``widths`` runs from inputs to classes."""

    def __init__(
        self,
        widths: Sequence[int],
        epochs: int,
        rng: np.random.Generator,
        batch_rows: int,
        decay: float = 0.02,
    ) -> None:
        self._layers = [_Learner(n_in, n_out, rng) for n_in, n_out in pairwise(widths)]
        self._epochs, self._n_done, self._rng, self._batch_rows, self._decay = (
            epochs,
            0,
            rng,
            batch_rows,
            decay,
        )

    def learn(self, examples: Examples) -> None:
        """One of the epochs."""
        order = self._rng.permutation(len(examples.inputs))
        n_batches = max(len(order) // self._batch_rows, 1)
        for number, batch in enumerate(np.array_split(order, n_batches)):
            self._backpropagate(examples.inputs[batch], examples.targets[batch] / np.float32(len(batch)))
            done = (self._n_done + number / n_batches) / self._epochs
            for layer in self._layers:
                layer.step(_PEAK_RATE * min(0.02 + done / 0.05, (1 - done) / 0.95), self._decay)
        self._n_done += 1

    def network(self) -> Network:
        return Network([Layer(layer.values[:-1].copy(), layer.values[-1].copy()) for layer in self._layers])

    def _backpropagate(self, inputs: Singles, targets: Singles) -> None:
        activations, derivatives, last = [inputs], [], self._layers[-1].values
        for layer in self._layers[:-1]:
            activations.append(activations[-1] @ layer.values[:-1])
            derivatives.append(_activate(activations[-1], layer.values[-1]))
        logits = last[:-1].T @ activations[-1].T + last[-1:].T
        odds = np.exp(np.maximum(logits - logits.max(axis=0), -30))
        error = (odds * (targets @ np.ones(len(odds), np.float32) / odds.sum(axis=0))).T - targets
        for layer in reversed(self._layers):
            np.matmul(activations.pop().T, error, out=layer.gradient[:-1])
            np.matmul(np.ones(len(error), np.float32), error, out=layer.gradient[-1])
            if derivatives:
                error = error @ layer.values[:-1].T
                error *= derivatives.pop()


@kernel(fastmath=True)
def _activate(sums: Singles, biases: Singles) -> Singles:
    """Add the biases and apply `Network`'s activation in place, and give its slope."""
    slopes, zero, quarter, half = np.empty_like(sums), np.float32(0), np.float32(0.25), np.float32(0.5)
    for row in range(len(sums)):
        for unit in range(len(biases)):
            total = sums[row, unit] + biases[unit]
            gate = min(max(total * quarter + half, zero), half + half)
            sums[row, unit], slopes[row, unit] = (
                total * gate,
                gate + (total * quarter if abs(total) < 2 else zero),
            )
    return slopes
