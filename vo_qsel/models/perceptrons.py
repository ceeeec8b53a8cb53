"""The neural networks of Carballo et al. (2004): 400 fits, of which four are kept."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vo_qsel.models.folds import stratified_folds
from vo_qsel.models.levenberg import fit_network, forward, n_weights
from vo_qsel.models.two_classes import Arrays, Floats, TwoClassEstimator, checked, unit_range
from vo_qsel.parallel import in_threads
from vo_qsel.progress import Progress, silent

MAX_IMBALANCE = 0.15
"""Equations 4 and 5: how far the validation error may be from the training error, as a share of it."""
FAILED_FIT = 1.5
"""A fit whose error is over this many times the least has failed to learn, however balanced it is."""


class Splitting(NamedTuple):
    """One division of a fold's rows into training and validation sets, and the weights to start from."""

    inputs: Floats
    targets: Floats
    valid_inputs: Floats
    valid_targets: Floats
    starts: Floats


class Fits(NamedTuple):
    """Every fit, indexed by fold, splitting and start."""

    weights: Floats
    mse_train: Floats
    mse_valid: Floats
    n_iter: NDArray[np.int64]
    stopped_by_validation: NDArray[np.bool_]


class NetworkClassifier(TwoClassEstimator):
    """One network for each fold, chosen from ``n_splits`` x ``n_starts`` fits. ``p_qso`` is their mean.

    Attributes
    ----------
    fits_, chosen_
        Every fit, and the (fold, splitting, start) of those kept.
    folds_, test_p_
        Each training row's fold, and its p(Q) by the network that never saw that fold.
    """

    default_inputs: ClassVar[str] = "radio"

    def __init__(
        self,
        n_hidden: int = 2,
        n_folds: int = 4,
        n_splits: int = 10,
        n_starts: int = 10,
        max_fail: int = 20,
        max_iter: int = 100,
        random_state: int = 0,
    ) -> None:
        self.n_hidden = n_hidden
        self.n_folds = n_folds
        self.n_splits = n_splits
        self.n_starts = n_starts
        self.max_fail = max_fail
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(
        self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None, progress: Progress = silent
    ) -> Self:
        """``classes`` may tell apart the kinds of non-quasar, so that each is spread evenly over folds."""
        rows, is_quasar = self._training_rows(X, y)
        self._check_counts(n_hidden=0, n_folds=2, n_splits=1, n_starts=1, max_fail=1, max_iter=1)
        if len(rows) < 2 * self.n_folds:
            raise ValueError(f"{len(rows)} samples are too few for {self.n_folds} folds.")
        shape = (self.n_folds, self.n_splits, self.n_starts)
        fits = []
        for fitted in in_threads(self._fit_starts, self.splittings(rows, is_quasar, classes)):
            fits += fitted
            progress("Fitting networks", len(fits), int(np.prod(shape)))
        columns = (np.array(column) for column in zip(*fits, strict=True))
        self.fits_ = Fits(*(column.reshape(shape + column.shape[1:]) for column in columns))
        self.chosen_ = [
            (fold, *choose_fit(self.fits_.mse_train[fold], self.fits_.mse_valid[fold]))
            for fold in range(self.n_folds)
        ]
        self.weights_ = np.array([self.fits_.weights[chosen] for chosen in self.chosen_])
        self.n_iter_ = int(self.fits_.n_iter.max())
        self.test_p_ = self.each_network(rows)[self.folds_, np.arange(len(rows))]
        return self

    def splittings(
        self, rows: Floats, is_quasar: NDArray[np.bool_], classes: ArrayLike | None = None
    ) -> Iterator[Splitting]:
        """Scale the rows, deal them into folds, and divide what each fold leaves in the ratio 2:1."""
        rng = np.random.default_rng(self.random_state)
        _, strata = np.unique(is_quasar if classes is None else np.asarray(classes), return_inverse=True)
        self.centre_, self.half_range_ = unit_range(rows)
        self.folds_ = stratified_folds(strata, self.n_folds, rng)
        inputs, targets = self._inputs(rows), is_quasar.astype(np.float64)
        for fold in range(self.n_folds):
            members = np.flatnonzero(self.folds_ != fold)
            for _ in range(self.n_splits):
                thirds = stratified_folds(strata[members], 3, rng)
                training, valid = members[thirds < 2], members[thirds == 2]
                yield Splitting(
                    inputs.take(training, axis=1),
                    targets[training],
                    inputs.take(valid, axis=1),
                    targets[valid],
                    rng.uniform(-1, 1, (self.n_starts, n_weights(rows.shape[1], self.n_hidden))),
                )

    def each_network(self, rows: Floats) -> Floats:
        """p(Q) by each of the kept networks, shaped (network, row)."""
        inputs = self._inputs(rows)
        return np.array([forward(weights, inputs, int(self.n_hidden))[0] for weights in self.weights_])

    def assess(self, X: ArrayLike) -> dict[str, NDArray[Any]]:
        """The mean and standard deviation over the kept networks, as in the paper's Table 4."""
        each = self.each_network(self._rows(X))
        return {"p_qso": each.mean(axis=0), "p_qso_sigma": each.std(axis=0, ddof=1)}

    def to_arrays(self) -> Arrays:
        return {"centre": self.centre_, "half_range": self.half_range_, "weights": self.weights_}

    def load_arrays(self, arrays: Arrays) -> None:
        self._check_counts(n_hidden=0, n_folds=2)
        self.centre_ = checked(arrays, "centre", -1)
        self.half_range_ = checked(arrays, "half_range", len(self.centre_))
        self.weights_ = checked(arrays, "weights", self.n_folds, n_weights(len(self.centre_), self.n_hidden))
        self._restored(len(self.centre_))

    def _inputs(self, rows: Floats) -> Floats:
        inputs = np.ones((rows.shape[1] + 1, len(rows)))
        inputs[:-1] = ((rows - self.centre_) / self.half_range_).T
        return inputs

    def _fit_starts(self, splitting: Splitting) -> list[tuple[Floats, float, float, int, bool]]:
        limits = int(self.max_fail), int(self.max_iter)
        return [fit_network(start, int(self.n_hidden), *splitting[:4], *limits) for start in splitting.starts]


def choose_fit(mse_train: Floats, mse_valid: Floats) -> tuple[int, int]:
    """The (splitting, start) to keep, by equations 3 to 5, from errors shaped (splitting, start).

    On small or easy samples no fit may be balanced, or only those that failed to learn, which the paper
    did not meet. The least error then decides alone.
    """
    mse = (mse_train + mse_valid) / 2
    imbalance = np.abs(mse_train - mse_valid) / np.maximum(mse_train, 1e-12)

    def best(errors: Floats, imbalances: Floats) -> int:
        eligible = (imbalances < MAX_IMBALANCE) & (errors <= FAILED_FIT * errors.min())
        return int(np.where(eligible | ~eligible.any(), errors, np.inf).argmin())

    splitting = best(mse.mean(axis=1), imbalance.mean(axis=1))
    return splitting, best(mse[splitting], imbalance[splitting])
