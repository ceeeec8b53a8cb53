"""The support vector machine of Gao et al. (2008, section 4.2), on scikit-learn's solver."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from vo_qsel.models.folds import stratified_folds
from vo_qsel.models.rbf_kernel import rbf_sums
from vo_qsel.models.svm_screening import rough_margins
from vo_qsel.models.two_classes import Arrays, Floats, TwoClassEstimator, checked

SCREEN_FROM_ROWS = 8000
"""Below this, the solver is quick enough on every row."""
KEEP_MARGIN = 1.05
"""Support vectors have margins up to 1; the rest allows for the roughness of the screening."""
SOLVER_TOLERANCE = 1e-3
CALIBRATION_FOLDS = 3
CALIBRATION_ROWS = 12_000


class SvmClassifier(TwoClassEstimator):
    """A soft-margin machine with the kernel ``exp(-gamma * distance**2)`` on unscaled inputs.

    ``p_qso`` is a logistic function of the decision value, fitted to cross-validated decisions with one
    slope on each side of zero. So ``p_qso = 0.5`` is the machine's own boundary. Where only the side
    matters, ``calibrate=False`` saves those fits.
    """

    default_inputs: ClassVar[str] = "colours"

    def __init__(
        self, gamma: float = 5.0, C: float = 5.0, calibrate: bool = True, random_state: int = 0
    ) -> None:
        self.gamma = gamma
        self.C = C
        self.calibrate = calibrate
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        rows, is_quasar = self._training_rows(X, y)
        self._check_settings()
        with ThreadPoolExecutor(1) as beside:
            slopes = beside.submit(self._calibrate, rows, is_quasar)
            solved = self._solve_screened(rows, is_quasar)
        self.support_vectors_, self.weights_ = solved.support_vectors_, solved.dual_coef_[0]
        self.intercept_, self.slopes_ = float(solved.intercept_[0]), slopes.result()
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        return rbf_sums(self._rows(X), self.support_vectors_, self.weights_, self.gamma) + self.intercept_

    def assess(self, X: ArrayLike) -> dict[str, NDArray[Any]]:
        """``p_qso``, and ``unfamiliar`` for rows out of the kernel's reach, which all get the intercept."""
        decisions = self.decision_function(X)
        rows, unfamiliar = self._rows(X), np.zeros(len(decisions), bool)
        near_intercept = np.abs(decisions - self.intercept_) < 0.01
        ones = np.ones(len(self.weights_))
        unfamiliar[near_intercept] = (
            rbf_sums(rows[near_intercept], self.support_vectors_, ones, self.gamma) < 0.01
        )
        return {"p_qso": expit(_sides(decisions) @ self.slopes_), "unfamiliar": unfamiliar}

    def to_arrays(self) -> Arrays:
        return {
            "support_vectors": self.support_vectors_,
            "weights": self.weights_,
            "intercept": np.array([self.intercept_]),
            "slopes": self.slopes_,
        }

    def load_arrays(self, arrays: Arrays) -> None:
        self._check_settings()
        self.support_vectors_ = checked(arrays, "support_vectors", -1, -1)
        self.weights_ = checked(arrays, "weights", len(self.support_vectors_))
        self.intercept_ = float(checked(arrays, "intercept", 1)[0])
        self.slopes_ = checked(arrays, "slopes", 2)
        self._restored(self.support_vectors_.shape[1])

    def _check_settings(self) -> None:
        for name, value in (("gamma", self.gamma), ("C", self.C)):
            if isinstance(value, str) or not 0 < value < np.inf:
                raise ValueError(f"{name} is {value!r}; it must be a number above 0.")

    def _solve(self, rows: Floats, is_quasar: NDArray[np.bool_]) -> SVC:
        return SVC(gamma=self.gamma, C=self.C, tol=SOLVER_TOLERANCE, cache_size=500).fit(rows, is_quasar)

    def _decisions(self, solved: SVC, rows: Floats) -> Floats:
        return rbf_sums(rows, solved.support_vectors_, solved.dual_coef_[0], self.gamma) + solved.intercept_

    def _solve_screened(self, rows: Floats, is_quasar: NDArray[np.bool_]) -> SVC:
        """Solve on the rows near the boundary. If the rest then lie outside the margin, they would
        have had no weight, and the answer is that for all rows; any that do not are taken back."""
        if len(rows) < SCREEN_FROM_ROWS:
            return self._solve(rows, is_quasar)
        signs = np.where(is_quasar, 1.0, -1.0)
        margins = rough_margins(rows, signs, self.gamma, self.C)
        kept = margins < KEEP_MARGIN
        kept[[signs.argmin(), signs.argmax()]] = True
        while True:
            solved = self._solve(rows[kept], is_quasar[kept])
            margins[~kept] = signs[~kept] * self._decisions(solved, rows[~kept])
            if not (margins[~kept] < 1 - SOLVER_TOLERANCE).any():
                return solved
            kept |= margins < KEEP_MARGIN

    def _calibrate(self, rows: Floats, is_quasar: NDArray[np.bool_]) -> Floats:
        """The slopes of the log odds against the decision value, below and above zero."""
        if not self.calibrate:
            return np.ones(2)
        rng = np.random.default_rng(self.random_state)
        folds = stratified_folds(is_quasar, CALIBRATION_FOLDS, rng)
        decisions = np.zeros(len(rows))
        for fold in range(CALIBRATION_FOLDS):
            training = rng.permutation(np.flatnonzero(folds != fold))[:CALIBRATION_ROWS]
            if len(np.unique(is_quasar[training])) == 2:
                solved = self._solve(rows[training], is_quasar[training])
                decisions[folds == fold] = self._decisions(solved, rows[folds == fold])
        fitted = LogisticRegression(fit_intercept=False).fit(_sides(decisions), is_quasar)
        return np.maximum(fitted.coef_[0], 0.01)


def _sides(decisions: Floats) -> Floats:
    return np.column_stack([np.minimum(decisions, 0), np.maximum(decisions, 0)])
