"""Measures of a classifier, from each row's true class and ``p_qso``. Quasars are the positive class."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vo_qsel.sky.sphere import Mask

Floats = NDArray[np.floating]

METRICS = {
    "accuracy": "Accuracy",
    "true_positive_rate": "Completeness",
    "true_negative_rate": "Rejection",
    "precision": "Purity",
    "f_measure": "F-measure",
    "g_mean": "G-mean",
    "weighted_accuracy": "Weighted acc.",
}
"""The seven measures of Gao et al., and their headings."""
METRICS_LEGEND = (
    "Completeness (recall) is the share of quasars that are selected, and rejection (true negative rate) the "
    "share of other\nobjects that are not; G-mean and weighted accuracy are their geometric and plain means. "
    "Purity (precision, efficiency)\nis the share of the selection that is quasars. The F-measure is the "
    "harmonic mean of purity and completeness."
)
CLASS_MIX_CAVEAT = (
    "These hold for objects like these, in this mix of classes. On the sky, quasars are far rarer."
)
COMPLETENESS_LEVELS = (0.7, 0.8, 0.9)
RESAMPLES = 200
_RESAMPLED_STEPS = 2000
"""For resampling, neighbouring scores are pooled into about this many."""


class Measured(NamedTuple):
    """A figure and its standard error: numbers, or arrays of them. NaN where it is undefined."""

    value: float
    error: float


def _ratio(top: ArrayLike, bottom: ArrayLike) -> Floats:
    return np.divide(top, np.where(np.asarray(bottom) > 0, bottom, np.nan))


def confusion(is_quasar: Mask, p_qso: Floats, threshold: float = 0.5) -> NDArray[np.intp]:
    """The counts TN, FP, FN, TP."""
    return np.bincount(2 * is_quasar + (p_qso >= threshold), minlength=4)


def seven_metrics(counts: NDArray[np.integer]) -> dict[str, Floats]:
    """Equations 1 to 7 of Gao et al., for counts (TN, FP, FN, TP) along the last axis."""
    tn, fp, fn, tp = np.moveaxis(counts, -1, 0)
    recall, rejection = _ratio(tp, tp + fn), _ratio(tn, tn + fp)
    return {
        "accuracy": _ratio(tp + tn, tp + fp + tn + fn),
        "true_positive_rate": recall,
        "true_negative_rate": rejection,
        "precision": _ratio(tp, tp + fp),
        # Equation 5. The paper's Tables 6 to 8 put the true negative rate in the place of recall.
        "f_measure": _ratio(2 * tp, 2 * tp + fp + fn),
        "g_mean": np.sqrt(recall * rejection),
        "weighted_accuracy": (recall + rejection) / 2,
    }


def _spread(values: ArrayLike) -> float:
    defined = np.asarray(values)[~np.isnan(values)]
    return float(defined.std(ddof=1)) if len(defined) > 1 else np.nan


def measure(is_quasar: Mask, p_qso: Floats, threshold: float = 0.5) -> dict[str, Measured]:
    """The seven metrics, with errors from resampling the rows."""
    counts = confusion(is_quasar, p_qso, threshold)
    resampled = seven_metrics(np.random.default_rng(0).poisson(counts, (2000, len(counts))))
    return {
        name: Measured(float(value), _spread(resampled[name]))
        for name, value in seven_metrics(counts).items()
    }


def measure_folds(is_quasar: Mask, p_qso: Floats, folds: NDArray[np.intp]) -> dict[str, Measured]:
    """The mean and standard deviation of each metric over the folds, as in Table 8 of Gao et al."""
    counts = np.array(
        [confusion(is_quasar[folds == fold], p_qso[folds == fold]) for fold in np.unique(folds)]
    )
    return {name: Measured(float(each.mean()), _spread(each)) for name, each in seven_metrics(counts).items()}


def normalised_error(is_quasar: Mask, p_qso: Floats) -> float:
    """Equation 6 of Carballo et al.: 0 for a perfect model, 1 for one that only knows the class mix."""
    return float(_ratio(((p_qso - is_quasar) ** 2).mean(), is_quasar.var()))


def share(hits: ArrayLike, trials: ArrayLike) -> tuple[Floats, Floats]:
    """A fraction and its binomial error, which is kept above zero at the ends by adding one of each kind."""
    eased = (np.asarray(hits) + 1) / (np.asarray(trials) + 2)
    return _ratio(hits, trials), np.sqrt(_ratio(eased * (1 - eased), trials))


def efficiency_at(is_quasar: Mask, p_qso: Floats) -> list[Measured]:
    """The share of quasars in the selection that reaches each of `COMPLETENESS_LEVELS`.

    Rows of equal ``p_qso`` enter together, in proportion, so the order of the rows does not matter.
    """
    _, step = np.unique(-p_qso, return_inverse=True)
    counts = np.bincount(2 * step + is_quasar, minlength=2 * step.max() + 2)
    rng, by_step = np.random.default_rng(0), counts.reshape(-1, 2)
    pooled = np.add.reduceat(
        by_step, np.arange(0, len(by_step), len(by_step) // _RESAMPLED_STEPS + 1)
    ).ravel()

    def efficiencies(drawn: NDArray[np.integer]) -> Floats:
        others, quasars = np.append(0, drawn[0::2].cumsum()), np.append(0, drawn[1::2].cumsum())
        wanted = np.array(COMPLETENESS_LEVELS) * quasars[-1]
        last = np.maximum(np.searchsorted(quasars, wanted), 1)
        part = _ratio(wanted - quasars[last - 1], quasars[last] - quasars[last - 1])
        return _ratio(wanted, wanted + others[last - 1] + part * (others[last] - others[last - 1]))

    resampled = np.array([efficiencies(rng.poisson(pooled)) for _ in range(RESAMPLES)])
    return [
        Measured(float(value), _spread(each))
        for value, each in zip(efficiencies(counts), resampled.T, strict=True)
    ]


def selection_curve(is_quasar: Mask, p_qso: Floats) -> tuple[tuple[Floats, Floats], tuple[Floats, Floats]]:
    """Completeness and efficiency, with errors, at thresholds of 0, 0.05, ... 0.95."""
    counts = np.array([confusion(is_quasar, p_qso, threshold) for threshold in np.arange(20) / 20])
    _, fp, fn, tp = counts.T
    return share(tp, tp + fn), share(tp, tp + fp)


def binned_share(values: Floats, hits: Mask, edges: Floats) -> tuple[Floats, Floats, Floats]:
    """In each bin of ``values``: their mean, the share of rows that are hits, and its error."""
    known = np.isfinite(values)
    trials, sums, found = (
        np.histogram(values[known], edges, weights=weights)[0]
        for weights in (None, values[known].astype(float), hits[known].astype(float))
    )
    return _ratio(sums, trials), *share(found, trials)


def error_overlap(
    is_quasar: Mask, one: Floats, other: Floats, threshold: float = 0.5
) -> tuple[int, int, int]:
    """How many rows the first model gets wrong, the second, and both."""
    first, second = (one >= threshold) != is_quasar, (other >= threshold) != is_quasar
    return int(first.sum()), int(second.sum()), int((first & second).sum())


def mean_difference(one: ArrayLike, other: ArrayLike) -> Measured:
    """The mean of ``one - other`` over the same rows. Pairing takes out what the rows have in common."""
    differences = np.asarray(one, float) - np.asarray(other, float)
    return Measured(float(differences.mean()), _spread(differences) / np.sqrt(len(differences)))
