"""Sums of radial basis functions: all the work of scoring with a support vector machine."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from vo_qsel.models.two_classes import Floats
from vo_qsel.parallel import over_rows

LANES = 256
"""Rows scored together. Each takes the same steps in its own lane, whichever rows are beside it."""
SINGLE_PRECISION_NORM = 2000
"""Weights longer than this, as a very large C gives, would turn single-precision rounding into 1e-3."""

# Taylor's series for 2**-x, good to single precision for |x| <= 0.5.
C1, C2, C3, C4, C5, C6 = (np.float32((-math.log(2)) ** n / math.factorial(n)) for n in range(1, 7))


def rbf_sums(rows: Floats, centres: Floats, weights: Floats, gamma: float) -> Floats:
    """For each row, the sum over centres of ``weight * exp(-gamma * |row - centre|**2)``."""
    if np.linalg.norm(weights) > SINGLE_PRECISION_NORM:

        def exact(part: slice) -> Floats:
            return np.exp(-gamma * cdist(rows[part], centres, "sqeuclidean")) @ weights

        return np.concatenate(over_rows(exact, len(rows), LANES))
    origin, scale = centres[:: len(centres) // 100 + 1].mean(axis=0), math.sqrt(gamma / math.log(2))

    def scaled(values: Floats) -> NDArray[np.float32]:
        return np.clip((values - origin) * scale, -1e15, 1e15).astype(np.float32, order="C")

    scaled_centres, single_weights = scaled(centres), weights.astype(np.float32)
    parts = over_rows(lambda part: _sums(scaled(rows[part]), scaled_centres, single_weights), len(rows), 1024)
    return np.concatenate(parts)


@njit(cache=True, nogil=True, fastmath={"nnan", "nsz", "contract"})
def _sums(rows: NDArray[np.float32], centres: NDArray[np.float32], weights: NDArray[np.float32]) -> Floats:
    """The sum of ``weight * 2**-|row - centre|**2``. The library's exp would not be vectorised."""
    n_inputs = rows.shape[1]
    sums = np.empty(len(rows))
    block = np.zeros((n_inputs, LANES), np.float32)
    squares = np.zeros(LANES, np.float32)
    totals = np.empty(LANES)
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
