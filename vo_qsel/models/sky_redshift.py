"""From probabilities in redshift bins to a best redshift, an interval and a second peak."""

import numpy as np
from numpy.typing import NDArray

from vo_qsel.kernels import kernel
from vo_qsel.models.network import Singles, ordered_sum

N_BINS = 80
BIN_WIDTH = 0.025
"""In ln(1 + z), in which errors are much the same at every redshift."""
Z_EDGES = np.expm1(np.arange(N_BINS + 1) * BIN_WIDTH)
Z_CENTRES = np.expm1((np.arange(N_BINS) + 0.5) * BIN_WIDTH)

SECOND_PEAK_SHARE = 0.1
"""The least probability that a second peak must hold."""
_TAIL = 0.17
"""Left out at each end of the interval. It is more than 0.16 because binning widens a narrow peak."""
_REACH = 4
"""Bins either side of a peak that belong to it: 0.1 in ln(1 + z)."""


def summarise(probabilities: Singles) -> Singles:
    """Map (bins, rows) to the best redshift, the ends of the 68% interval and the second peak (or NaN).

    The best redshift is the one most likely to be within 0.1 (1 + z) of the truth. The interval is the
    central one, and is stretched in the rare case that the best lies outside.
    """
    in_bins = np.empty((4, probabilities.shape[1]), np.float32)
    below, held = np.zeros(N_BINS + 1 + 2 * _REACH, np.float32), np.zeros(N_BINS + 1, np.float32)
    _summarise(np.ascontiguousarray(probabilities), below, held, in_bins)
    return np.expm1(in_bins * np.float32(BIN_WIDTH))


def share_within(probabilities: Singles, z_range: tuple[float, float]) -> NDArray[np.floating]:
    """The probability of a redshift within the range, for each row."""
    low, high = np.log1p(np.maximum(z_range, 0)) / BIN_WIDTH
    bins = np.arange(N_BINS)
    overlap = np.clip(high - bins, 0, 1) - np.clip(low - bins, 0, 1)
    return np.clip(ordered_sum(probabilities * overlap.astype(np.float32)[:, None]), 0, 1)


@kernel()
def _summarise(probabilities: Singles, below: Singles, held: Singles, in_bins: Singles) -> None:
    # below[_REACH + k] is the probability below edge k, continued flat past both ends.
    for row in range(probabilities.shape[1]):
        total, low, high = np.float32(0), 0, 0
        for k in range(N_BINS):
            total += probabilities[k, row]
            below[_REACH + k + 1] = total
            low += total < _TAIL
            high += total < 1 - _TAIL
        for k in range(_REACH):
            below[_REACH + N_BINS + 1 + k] = total
        # The window has a slight crown, so that it centres itself on a narrow peak.
        for k in range(N_BINS + 1):
            crown = below[k + 6] - below[k + 2] + below[k + 5] - below[k + 3]
            held[k] = np.float32(0.94) * (below[k + 2 * _REACH] - below[k]) + np.float32(0.03) * crown
        best, most = 1, held[1]
        for k in range(2, N_BINS):
            if held[k] > most:
                best, most = k, held[k]
        second, most = 0, np.float32(SECOND_PEAK_SHARE)
        for k in range(1, N_BINS):
            if held[k] > most and abs(k - best) >= 2 * _REACH and held[k - 1] <= held[k] >= held[k + 1]:
                second, most = k, held[k]
        for slot, peak in ((0, best), (3, second)):
            # The vertex of the parabola through the peak and its neighbours.
            rise, fall = held[peak] - held[peak - 1], held[peak] - held[peak + 1]
            shift = min(max(0.5 * (rise - fall) / (rise + fall + 1e-9), -0.5), 0.5)
            in_bins[slot, row] = peak + shift if peak else np.nan
        in_bins[1, row] = min(low + (_TAIL - below[_REACH + low]) / probabilities[low, row], in_bins[0, row])
        in_bins[2, row] = max(
            high + (1 - _TAIL - below[_REACH + high]) / probabilities[high, row], in_bins[0, row]
        )
