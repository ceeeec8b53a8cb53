"""A small perceptron and its training by Levenberg-Marquardt (Carballo et al. 2004, section 3.1).

``inputs`` is shaped (input, row) and ends with a row of ones for the biases. ``weights`` holds each
hidden node's weights and bias in turn, then the output node's.
"""

import numpy as np
from numba import njit

from vo_qsel.models.fitted import Floats

# Marquardt's damping: where it starts, the factor it moves by, and where it ends the fit.
FIRST_DAMPING, DAMPING_STEP, LAST_DAMPING = 1e-3, 10.0, 1e10
FLAT_GRADIENT = 1e-7

_kernel = njit(cache=True, nogil=True, fastmath={"reassoc", "contract", "nsz", "arcp"}, error_model="numpy")


@_kernel
def _node(weights: Floats, first: int, inputs: Floats, gain: float, signal: Floats) -> None:
    """Fill ``signal`` with the logistic function of ``gain`` times a node's weighted sum (equation 1)."""
    for row in range(len(signal)):
        signal[row] = 0.0
    for source in range(len(inputs)):
        weight = weights[first + source]
        for row in range(len(signal)):
            signal[row] += weight * inputs[source, row]
    for row in range(len(signal)):
        # exp(x) as a series in x / 256 squared eight times: unlike the library's, it is vectorised.
        x = min(max(-gain * signal[row], -40.0), 40.0) / 256
        power = 1 + x / 7 * (1 + x / 8 * (1 + x / 9))
        power = 1 + x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5 * (1 + x / 6 * power)))))
        signal[row] = 1 / (1 + power**256)


@_kernel
def forward(weights: Floats, inputs: Floats, n_hidden: int) -> tuple[Floats, Floats]:
    """Each row's p(Q), and the layer that feeds the output node."""
    n_rows = inputs.shape[1]
    layer = inputs
    if n_hidden:
        layer = np.ones((n_hidden + 1, n_rows))
        for node in range(n_hidden):
            _node(weights, node * len(inputs), inputs, 2.0, layer[node])
            for row in range(n_rows):
                layer[node, row] = 2 * layer[node, row] - 1  # tanh
    outputs = np.empty(n_rows)
    _node(weights, n_hidden * len(inputs), layer, 1.0, outputs)
    return outputs, layer


@_kernel
def jacobian(weights: Floats, inputs: Floats, n_hidden: int, outputs: Floats, layer: Floats) -> Floats:
    """The derivative of each row's output by each weight, shaped (weight, row), after `forward`."""
    n_inputs, n_rows = inputs.shape
    derivatives = np.empty((len(weights), n_rows))
    first = n_hidden * n_inputs
    for source in range(len(layer)):
        for row in range(n_rows):
            derivatives[first + source, row] = outputs[row] * (1 - outputs[row]) * layer[source, row]
    slopes = np.empty(n_rows)
    for node in range(n_hidden):
        weight = weights[first + node]
        for row in range(n_rows):
            slopes[row] = outputs[row] * (1 - outputs[row]) * weight * (1 - layer[node, row] ** 2)
        for source in range(n_inputs):
            for row in range(n_rows):
                derivatives[node * n_inputs + source, row] = slopes[row] * inputs[source, row]
    return derivatives


@_kernel
def _mse(outputs: Floats, targets: Floats) -> float:
    total = 0.0
    for row in range(len(targets)):
        total += (outputs[row] - targets[row]) ** 2
    return total / len(targets)


@_kernel
def _normal_equations(derivatives: Floats, outputs: Floats, targets: Floats, system: Floats) -> float:
    """Fill the lower triangle of JᵀJ, with Jᵀe as a last row. Gives the length of the mse's gradient."""
    size, n_rows = derivatives.shape
    length = 0.0
    for one in range(size):
        for other in range(one + 1):
            total = 0.0
            for row in range(n_rows):
                total += derivatives[one, row] * derivatives[other, row]
            system[one, other] = total
        total = 0.0
        for row in range(n_rows):
            total += derivatives[one, row] * (targets[row] - outputs[row])
        system[size, one] = total
        length += total * total
    return 2 * np.sqrt(length) / n_rows


@_kernel
def _stepped(weights: Floats, system: Floats, damping: float) -> Floats:
    """The weights after solving (JᵀJ + damping) step = Jᵀe by Cholesky's method."""
    size = len(weights)
    factor = np.empty((size + 1, size))
    for column in range(size):
        for row in range(column, size + 1):
            value = system[row, column]
            for earlier in range(column):
                value -= factor[row, earlier] * factor[column, earlier]
            # The damping bounds a pivot from below; only rounding could take it lower.
            factor[row, column] = (
                np.sqrt(max(value, 0.0) + damping) if row == column else value / factor[column, column]
            )
    moved = np.empty(size)
    for column in range(size - 1, -1, -1):
        for later in range(column + 1, size):
            factor[size, column] -= factor[later, column] * factor[size, later]
        factor[size, column] /= factor[column, column]
        moved[column] = weights[column] + factor[size, column]
    return moved


@_kernel
def fit_network(
    weights: Floats,
    n_hidden: int,
    inputs: Floats,
    targets: Floats,
    valid_inputs: Floats,
    valid_targets: Floats,
    max_fail: int,
    max_iter: int,
) -> tuple[Floats, float, float, int, bool]:
    """Lower the training mse until the validation mse has failed to fall ``max_fail`` times running.

    Returns
    -------
    The weights with the least validation mse; their training and validation mse; the iteration that
    reached them; and whether it was the validation rows that ended the fit.
    """
    system = np.empty((len(weights) + 1, len(weights)))
    outputs, layer = forward(weights, inputs, n_hidden)
    mse, damping = _mse(outputs, targets), FIRST_DAMPING
    best, best_mse, best_iteration = weights, mse, 0
    best_valid = _mse(forward(weights, valid_inputs, n_hidden)[0], valid_targets)
    for iteration in range(1, max_iter + 1):
        derivatives = jacobian(weights, inputs, n_hidden, outputs, layer)
        if _normal_equations(derivatives, outputs, targets, system) < FLAT_GRADIENT:
            break
        while True:
            trial = _stepped(weights, system, damping)
            outputs, layer = forward(trial, inputs, n_hidden)
            trial_mse = _mse(outputs, targets)
            if trial_mse < mse:
                break
            damping *= DAMPING_STEP
            if damping > LAST_DAMPING:
                return best, best_mse, best_valid, best_iteration, False
        weights, mse, damping = trial, trial_mse, max(damping / DAMPING_STEP, 1e-12)
        valid = _mse(forward(weights, valid_inputs, n_hidden)[0], valid_targets)
        if valid < best_valid:
            best, best_mse, best_valid, best_iteration = weights, mse, valid, iteration
        elif iteration - best_iteration >= max_fail:
            return best, best_mse, best_valid, best_iteration, True
    return best, best_mse, best_valid, best_iteration, False
