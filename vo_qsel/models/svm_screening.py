"""A quick, rough solution of a support vector machine, to tell which rows its solver need not see."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from vo_qsel.models.rbf_kernel import rbf_sums
from vo_qsel.models.two_classes import Floats

BLOCK_ROWS = 2048
PASSES = 20
FULL_PASSES = (0, 5, 11)
CONSTANT = 0.002
"""Added to the kernel, it stands in for the intercept, so that each weight can move on its own."""
REACH = 9.0
"""The kernel counts as zero where ``gamma * distance**2`` is above this."""


def rough_margins(rows: Floats, signs: Floats, gamma: float, cost: float) -> Floats:
    """Each row's decision value times its sign (+1 or -1), by block coordinate descent on the dual.

    Rows that are close together pull against each other, so a block is a cell of the input space,
    cut afresh in each pass. Rows that are clear of the margin sit out most passes.
    """
    rng = np.random.default_rng(0)
    weights, margins = np.zeros(len(rows)), np.zeros(len(rows))

    def measure(block: NDArray[np.intp]) -> None:
        support = np.flatnonzero(weights > 0)
        centres, signed, own = rows.take(support, axis=0), weights[support] * signs[support], rows[block]
        near = _within_reach(centres, own.min(axis=0), own.max(axis=0), REACH / gamma)
        sums = rbf_sums(own, centres.compress(near, axis=0), signed[near], gamma) if near.any() else 0
        margins[block] = signs[block] * (sums + CONSTANT * signed.sum())

    for done in range(PASSES):
        doubt = np.inf if done in FULL_PASSES else max(0.08, 0.7**done)
        in_doubt = ((weights > 0) | (margins < 1 + doubt)) & ((weights < cost) | (margins > 1 - doubt))
        members = rng.permutation(np.flatnonzero(in_doubt))
        # The first pass deals rows at random: a cell solved alone would overshoot at its edges.
        blocks = _cells(rows, members, rng) if done else np.array_split(members, len(rows) // BLOCK_ROWS + 1)
        for block in blocks:
            measure(block)
            block = block[(weights[block] > 0) | (margins[block] < 1.1)]
            hessian = _hessian(rows[block], signs[block], gamma, damping=0.3 * 0.7**done)
            weights[block] = _descend(hessian, weights[block], margins[block].astype(np.float32), float(cost))
    for block in _cells(rows, np.arange(len(rows)), rng):
        measure(block)
    return margins


def _cells(rows: Floats, members: NDArray[np.intp], rng: np.random.Generator) -> list[NDArray[np.intp]]:
    """Halve the rows along the line between two of them, until each part fits a block."""
    if len(members) <= BLOCK_ROWS:
        return [members] if len(members) else []
    one, other = rows[rng.choice(members, 2, replace=False)]
    half = BLOCK_ROWS * ((len(members) + BLOCK_ROWS - 1) // BLOCK_ROWS // 2)
    order = members[np.argpartition(rows[members] @ (one - other), half)]
    return _cells(rows, order[:half], rng) + _cells(rows, order[half:], rng)


def _hessian(rows: Floats, signs: Floats, gamma: float, damping: float) -> NDArray[np.float32]:
    """The signed kernel matrix. Damping on its diagonal shortens the steps, but does not move their end."""
    scaled = ((rows - rows[:1]) * np.sqrt(gamma)).astype(np.float32)
    lengths = np.einsum("ij,ij->i", scaled, scaled)
    matrix = (
        np.column_stack([2 * scaled, -lengths, -np.ones_like(lengths)])
        @ np.column_stack([scaled, np.ones_like(lengths), lengths]).T
    )
    np.exp(np.clip(matrix, -40, 0, out=matrix), out=matrix)
    matrix += CONSTANT
    matrix *= signs.astype(np.float32)
    matrix *= signs.astype(np.float32)[:, None]
    np.fill_diagonal(matrix, 1 + CONSTANT + damping)
    return matrix


@njit(cache=True, nogil=True)
def _descend(
    hessian: NDArray[np.float32], weights: Floats, margins: NDArray[np.float32], cost: float
) -> Floats:
    """Sweep over a block's weights, moving each to its best value between 0 and the cost."""
    for _ in range(30):
        for row in range(len(weights)):
            best = min(max(weights[row] + (1 - margins[row]) / hessian[row, row], 0.0), cost)
            step = np.float32(best - weights[row])
            if abs(step) > 1e-4:
                weights[row] = best
                for other in range(len(weights)):
                    margins[other] += step * hessian[row, other]
    return weights


@njit(cache=True, nogil=True)
def _within_reach(points: Floats, low: Floats, high: Floats, squared_reach: float) -> NDArray[np.bool_]:
    """Which points are near the box with these corners."""
    near = np.empty(len(points), np.bool_)
    for point in range(len(points)):
        square = 0.0
        for axis in range(len(low)):
            square += max(low[axis] - points[point, axis], points[point, axis] - high[axis], 0.0) ** 2
        near[point] = square < squared_reach
    return near
