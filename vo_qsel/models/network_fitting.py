"""Fitting a `Network` to class probabilities by AdamW, on examples that may be drawn afresh each epoch."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vo_qsel.models.network import Layer, Network, Singles

_PEAK_RATE = 6e-3
"""The learning rate rises to this in the first twentieth of a fit, and then falls evenly to zero."""


class Examples(NamedTuple):
    inputs: Singles
    """(rows, inputs)."""
    targets: Singles
    """(rows, classes): each row's weight, shared among the classes that it belongs to."""


def fit_network(
    draw_epoch: Callable[[], Examples],
    widths: Sequence[int],
    rng: np.random.Generator,
    *,
    epochs: int,
    batch_rows: int = 512,
    decay: float = 0.02,
) -> Network:
    """Minimise the weighted cross-entropy. ``widths`` runs from the inputs to the classes."""
    n_values = sum((n_in + 1) * n_out for n_in, n_out in pairwise(widths))
    values, gradient, momentum, power = np.zeros((4, n_values), np.float32)
    layers, slopes = _as_layers(values, widths), _as_layers(gradient, widths)
    for weights, _ in layers:
        weights[:] = rng.normal(0, len(weights) ** -0.5, weights.shape)
    step = 0
    for epoch in range(epochs):
        inputs, targets = draw_epoch()
        order = rng.permutation(len(inputs))
        for start in range(0, len(order), batch_rows):
            batch = order[start : start + batch_rows]
            _backpropagate(layers, inputs[batch], targets[batch] / np.float32(batch_rows), slopes)
            step += 1
            done = (epoch + start / len(order)) / epochs
            rate = _PEAK_RATE * min(0.02 + done / 0.05, (1 - done) / 0.95)
            momentum += 0.1 * (gradient - momentum)
            # The small constant keeps the values of an idle unit from becoming subnormal, which is slow.
            power += 0.01 * (gradient * gradient + 1e-16 - power)
            unbiased = (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
            values -= rate * (unbiased * momentum / np.sqrt(power) + decay * values)
    return Network(layers)


def _as_layers(values: Singles, widths: Sequence[int]) -> list[Layer]:
    """Views of one flat array, so that the optimiser updates every layer in one operation."""
    layers, start = [], 0
    for n_in, n_out in pairwise(widths):
        block = values[start : start + (n_in + 1) * n_out].reshape(n_in + 1, n_out)
        layers.append(Layer(block[:-1], block[-1]))
        start += block.size
    return layers


def _backpropagate(layers: list[Layer], inputs: Singles, targets: Singles, slopes: list[Layer]) -> None:
    activations: list[NDArray[np.floating]] = [inputs]
    derivatives = []
    for weights, biases in layers[:-1]:
        sums = activations[-1] @ weights + biases
        ramp = 0.25 * sums + 0.5
        gate = np.clip(ramp, 0, 1)
        activations.append(sums * gate)
        derivatives.append(gate + (ramp - 0.5) * (gate == ramp))
    logits = activations[-1] @ layers[-1].weights + layers[-1].biases
    odds = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -30))
    error = odds * (targets.sum(axis=1) / odds.sum(axis=1))[:, None] - targets
    for depth in reversed(range(len(layers))):
        np.matmul(activations[depth].T, error, out=slopes[depth].weights)
        error.sum(axis=0, out=slopes[depth].biases)
        if depth:
            error = (error @ layers[depth].weights.T) * derivatives[depth - 1]
