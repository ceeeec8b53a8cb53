"""Giving scikit-learn's solver a much smaller problem that has the same answer.

A row's weight is 0 if its margin is above 1, and C if it is below. So rows well outside the margin can be
left out, and those well inside can be merged into one row for each class. If the answer then leaves every
such row on the side that was assumed, it is the answer for all rows.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from vo_qsel.models.rbf_kernel import rbf_sums
from vo_qsel.models.two_classes import Floats
from vo_qsel.parallel import over_rows

DOUBT = 0.035
"""The solver sees the rows whose rough margins are this close to 1."""
TOLERANCE = 1e-3
"""The solver's default. It leaves decision values up to several thousandths from the exact ones."""
FINE_ROWS = 5000
"""A merged problem up to this size is solved ten times more finely, which then costs little."""
MAX_MATRIX_ROWS = 10_000
"""Merging needs the whole kernel matrix, which takes 800 MB at this size."""
MAX_MERGED_WEIGHT = 60_000
"""The solver keeps the kernel in single precision, and a merged row's weight multiplies the rounding."""


class Machine(NamedTuple):
    support_vectors: Floats
    weights: Floats
    intercept: float
    gamma: float

    def decisions(self, rows: Floats) -> Floats:
        return rbf_sums(rows, self.support_vectors, self.weights, self.gamma) + self.intercept


def solve(rows: Floats, signs: Floats, gamma: float, cost: float) -> Machine:
    solved = SVC(gamma=gamma, C=cost, tol=TOLERANCE, cache_size=500).fit(rows, signs)
    return Machine(solved.support_vectors_, solved.dual_coef_[0], float(solved.intercept_[0]), gamma)


def solve_screened(rows: Floats, signs: Floats, gamma: float, cost: float, rough_margins: Floats) -> Machine:
    """The same machine as `solve` gives, to the solver's tolerance, however wrong the rough margins are."""
    in_doubt = np.abs(rough_margins - 1) < DOUBT
    in_doubt[[signs.argmin(), signs.argmax()]] = True
    while True:
        inside = ~in_doubt & (rough_margins < 1)
        if in_doubt.sum() <= MAX_MATRIX_ROWS and cost * inside.sum() <= MAX_MERGED_WEIGHT:
            machine = _solve_merged(rows, signs, gamma, cost, in_doubt, inside)
        else:
            in_doubt |= inside
            machine = solve(rows[in_doubt], signs[in_doubt], gamma, cost)
        excess = signs * machine.decisions(rows) - 1
        misplaced = ~in_doubt & (np.where(inside, excess, -excess) > TOLERANCE)
        if not misplaced.any():
            return machine
        in_doubt |= misplaced | (np.abs(excess) < DOUBT)


def _solve_merged(
    rows: Floats,
    signs: Floats,
    gamma: float,
    cost: float,
    in_doubt: NDArray[np.bool_],
    inside: NDArray[np.bool_],
) -> Machine:
    """A merged row is the mean of its members in the kernel's space, and counts as often as they would."""
    singles = rows[in_doubt]
    groups = [members for sign in (-1, 1) if len(members := np.flatnonzero(inside & (signs == sign)))]
    n_singles, sizes = len(singles), [len(members) for members in groups]
    kernel = np.empty((n_singles + len(groups),) * 2)

    def fill(part: slice) -> None:
        np.exp(-gamma * cdist(singles[part], singles, "sqeuclidean"), out=kernel[part, :n_singles])

    over_rows(fill, n_singles, 32)
    for place, members in enumerate(groups, n_singles):
        centres, shares = rows[members], np.full(len(members), 1 / len(members))
        kernel[place, :n_singles] = kernel[:n_singles, place] = rbf_sums(singles, centres, shares, gamma)
        kernel[place, n_singles:] = [rbf_sums(rows[other], centres, shares, gamma).mean() for other in groups]

    tolerance = TOLERANCE / 10 if n_singles <= FINE_ROWS else TOLERANCE
    solved = SVC(kernel="precomputed", C=cost, tol=tolerance, cache_size=300).fit(
        kernel,
        np.append(signs[in_doubt], [signs[members[0]] for members in groups]),
        sample_weight=np.append(np.ones(n_singles), sizes),
    )
    found, weights = np.zeros(len(kernel)), np.zeros(len(rows))
    found[solved.support_] = solved.dual_coef_[0]
    weights[in_doubt] = found[:n_singles]
    for members, weight in zip(groups, found[n_singles:], strict=True):
        weights[members] = weight / len(members)
    return Machine(rows[weights != 0], weights[weights != 0], float(solved.intercept_[0]), gamma)
