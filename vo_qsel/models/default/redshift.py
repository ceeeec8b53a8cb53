"""From probabilities in redshift bins to a best redshift, an interval and a second peak."""

import numpy as np
from numpy.typing import NDArray

from vo_qsel.models.network import Singles, ordered_sum
from vo_qsel.parallel import kernel

N_BINS = 86
BIN_WIDTH = 0.025
"""In ln(1 + z), in which errors are much the same at every redshift."""
Z_EDGES = np.expm1(np.arange(N_BINS + 1) * BIN_WIDTH)
Z_CENTRES = np.expm1((np.arange(N_BINS) + 0.5) * BIN_WIDTH)

SECOND_PEAK_SHARE = 0.1
"""The least probability that a second peak must hold."""
_TAIL = 0.177
"""Left out at each end of the interval. It is more than 0.16 because binning widens a narrow peak."""
_REACH = 4
"""Bins either side of a peak that belong to it: 0.1 in ln(1 + z)."""
_LANES = 128

Places = NDArray[np.int32]


def summarise_redshifts(probabilities: Singles) -> Singles:
    """Map (bins, rows) to the best redshift, the ends of the 68% interval and the second peak (or NaN).

    The best redshift is the one most likely to be within 0.1 (1 + z) of the truth. The interval is the
    central one, and is stretched in the rare case that the best lies outside.
    """
    return np.expm1(_summarise(np.ascontiguousarray(probabilities)) * np.float32(BIN_WIDTH))


def share_within(probabilities: Singles, z_range: tuple[float, float]) -> NDArray[np.floating]:
    """The probability of a redshift within the range, for each row."""
    low, high = np.log1p(np.maximum(z_range, 0)) / BIN_WIDTH
    bins = np.arange(N_BINS)
    overlap = np.clip(high - bins, 0, 1) - np.clip(low - bins, 0, 1)
    return np.clip(ordered_sum(probabilities * overlap.astype(np.float32)[:, None]), 0, 1)


@kernel()
def _summarise(probabilities: Singles) -> Singles:
    """The four redshifts, in bins. Rows go through each step together, one in each SIMD lane."""
    in_bins = np.empty((4, probabilities.shape[1]), np.float32)
    for start in range(0, probabilities.shape[1], _LANES):
        n_rows = min(_LANES, probabilities.shape[1] - start)
        below, low, high = _cumulate(probabilities, start, n_rows)
        windows = _window_sums(below)
        best, second = _find_peaks(windows)
        for lane in range(n_rows):
            row, first, last = start + lane, low[lane], high[lane]
            in_bins[0, row] = _refine_peak(windows, best[lane], lane)
            in_bins[3, row] = _refine_peak(windows, second[lane], lane) if second[lane] else np.nan
            lower = first + (_TAIL - below[_REACH + first, lane]) / probabilities[first, row]
            upper = last + (1 - _TAIL - below[_REACH + last, lane]) / probabilities[last, row]
            in_bins[1, row], in_bins[2, row] = min(lower, in_bins[0, row]), max(upper, in_bins[0, row])
    return in_bins


@kernel()
def _cumulate(probabilities: Singles, start: int, n_rows: int) -> tuple[Singles, Places, Places]:
    """The probability below each edge, with `_REACH` more edges at both ends; and the interval's two end bins."""
    below = np.zeros((N_BINS + 1 + 2 * _REACH, _LANES), np.float32)
    low, high = np.zeros(_LANES, np.int32), np.zeros(_LANES, np.int32)
    for k in range(N_BINS):
        given, before, after = probabilities[k, start:], below[_REACH + k], below[_REACH + k + 1]
        for lane in range(n_rows):
            after[lane] = total = before[lane] + given[lane]
            low[lane] += total < _TAIL
            high[lane] += total < 1 - _TAIL
    for k in range(len(below) - _REACH, len(below)):  # Assigning an array to a slice takes 2 s to compile.
        for lane in range(n_rows):
            below[k, lane] = below[k - 1, lane]
    return below, low, high


@kernel()
def _window_sums(below: Singles) -> Singles:
    """The probability within `_REACH` of each edge. Nearer bins weigh a little more, so a narrow peak has one top."""
    windows = np.empty((N_BINS + 1, _LANES), np.float32)
    for k in range(N_BINS + 1):
        for lane in range(_LANES):
            nearer = below[k + 6, lane] - below[k + 2, lane] + below[k + 5, lane] - below[k + 3, lane]
            whole = below[k + 2 * _REACH, lane] - below[k, lane]
            windows[k, lane] = np.float32(0.94) * whole + np.float32(0.03) * nearer
    return windows


@kernel()
def _find_peaks(windows: Singles) -> tuple[Places, Places]:
    """The edge of each row's highest peak, and that of the next that stands apart from it, or 0."""
    best, second, most = np.ones(_LANES, np.int32), np.zeros(_LANES, np.int32), windows[1].copy()
    for k in range(2, N_BINS):
        for lane in range(_LANES):
            if windows[k, lane] > most[lane]:
                best[lane], most[lane] = k, windows[k, lane]
    most[:] = SECOND_PEAK_SHARE
    for k in range(1, N_BINS):
        for lane in range(_LANES):
            here = windows[k, lane]
            is_peak = (windows[k - 1, lane] <= here) & (here >= windows[k + 1, lane])
            if is_peak & (here > most[lane]) & (abs(k - best[lane]) >= 2 * _REACH):
                second[lane], most[lane] = k, here
    return best, second


@kernel()
def _refine_peak(windows: Singles, peak: int, lane: int) -> float:
    """The top of the parabola through a peak and its two neighbours."""
    rise, fall = windows[peak, lane] - windows[peak - 1, lane], windows[peak, lane] - windows[peak + 1, lane]
    return peak + min(max(0.5 * (rise - fall) / (rise + fall + 1e-9), -0.5), 0.5)
