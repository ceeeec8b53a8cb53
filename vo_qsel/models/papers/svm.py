"""Scoring with the support vector machine of Gao et al. (2008, section 4.2)."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from vo_qsel.models.estimator_parts import Arrays, Floats, Settings, logistic, positive_number, saved_array
from vo_qsel.models.network import Singles
from vo_qsel.parallel import kernel, over_rows

LANES = 256
"""Rows scored together. Each takes the same steps in its own lane, whichever rows are beside it."""
SINGLE_PRECISION_NORM = 2000
"""Weights longer than this, as a very large C gives, would turn single-precision rounding into 1e-3."""

# Taylor's series for 2**-x, good to single precision for |x| <= 0.5.
C1, C2, C3, C4, C5, C6 = (np.float32((-math.log(2)) ** n / math.factorial(n)) for n in range(1, 7))


class Machine(NamedTuple):
    support_vectors: Floats
    weights: Floats
    intercept: float
    gamma: float

    def decisions(self, rows: Floats) -> Floats:
        return rbf_sums(rows, self.support_vectors, self.weights, self.gamma) + self.intercept


class CalibratedMachine(NamedTuple):
    """``p_qso`` is a logistic function of the decision value, and is 0.5 on the machine's own boundary."""

    machine: Machine
    slopes: Floats
    """Of the log odds against the decision value, below and above zero."""

    @property
    def n_features_in_(self) -> int:
        return self.machine.support_vectors.shape[1]

    @classmethod
    def from_arrays(cls, arrays: Arrays, settings: Settings) -> "CalibratedMachine":
        centres = saved_array(arrays, "support_vectors", -1, -1)
        weights = saved_array(arrays, "weights", len(centres))
        intercept = saved_array(arrays, "intercept", 1)[0]
        machine = Machine(centres, weights, intercept, positive_number(settings, "gamma"))
        return cls(machine, saved_array(arrays, "slopes", 2))

    def to_arrays(self) -> Arrays:
        centres, weights, intercept, _ = self.machine
        return {
            "support_vectors": centres,
            "weights": weights,
            "intercept": np.array([intercept]),
            "slopes": self.slopes,
        }

    def assess(self, rows: Floats) -> dict[str, NDArray[Any]]:
        """``p_qso``, and ``unfamiliar`` for rows out of the kernel's reach, which all get the intercept."""
        centres, _, intercept, gamma = self.machine
        decisions = self.machine.decisions(rows)
        suspects = np.flatnonzero(np.abs(decisions - intercept) < 0.01)
        unfamiliar = np.zeros(len(rows), bool)
        unfamiliar[suspects] = rbf_sums(rows[suspects], centres, np.ones(len(centres)), gamma) < 0.01
        log_odds = decisions * np.where(decisions < 0, *self.slopes)
        return {"p_qso": logistic(log_odds), "unfamiliar": unfamiliar}


def rbf_sums(rows: Floats, centres: Floats, weights: Floats, gamma: float) -> Floats:
    """For each row, the sum over centres of ``weight * exp(-gamma * |row - centre|**2)``."""
    if np.linalg.norm(weights) > SINGLE_PRECISION_NORM:

        def exact(part: slice) -> Floats:
            return np.exp(-gamma * cdist(rows[part], centres, "sqeuclidean")) @ weights

        return np.concatenate(over_rows(exact, len(rows), LANES))
    origin, scale = centres[:: len(centres) // 100 + 1].mean(axis=0), math.sqrt(gamma / math.log(2))

    def scaled(values: Floats) -> Singles:
        return np.clip((values - origin) * scale, -1e15, 1e15).astype(np.float32, order="C")

    scaled_centres, single_weights = scaled(centres), weights.astype(np.float32)

    def add_up(part: slice) -> Floats:
        return _sum_powers(scaled(rows[part]), scaled_centres, single_weights)

    return np.concatenate(over_rows(add_up, len(rows), 1024))


@kernel(fastmath={"nnan", "nsz", "contract"})
def _sum_powers(rows: Singles, centres: Singles, weights: Singles) -> Floats:
    """The sum of ``weight * 2**-|row - centre|**2``. The library's exp would not be vectorised."""
    n_inputs, sums, totals = rows.shape[1], np.empty(len(rows)), np.zeros(LANES)
    block, squares = np.zeros((n_inputs, LANES), np.float32), np.zeros(LANES, np.float32)
    for start in range(0, len(rows), LANES):
        width = min(LANES, len(rows) - start)
        for lane in range(width):
            totals[lane] = 0.0
            for axis in range(n_inputs):
                block[axis, lane] = rows[start + lane, axis]
        for centre in range(len(centres)):
            for axis in range(n_inputs):
                at = centres[centre, axis]
                for lane in range(LANES):
                    gap = block[axis, lane] - at
                    squares[lane] += gap * gap
            weight = weights[centre]
            for lane in range(LANES):
                square = min(squares[lane], np.float32(60))
                squares[lane] = 0
                whole = np.rint(square)
                x = square - whole
                fraction = np.float32(1) + x * (C1 + x * (C2 + x * (C3 + x * (C4 + x * (C5 + x * C6)))))
                # A float32 whose exponent bits are 127 - n is 2**-n.
                power = np.int32((127 - np.int32(whole)) << 23).view(np.float32)
                totals[lane] += weight * fraction * power
        for lane in range(width):
            sums[start + lane] = totals[lane]
    return sums
