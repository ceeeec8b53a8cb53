"""The support vector machine of Gao et al. (2008, section 4.2), on scikit-learn's solver."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from vo_qsel.models.folds import stratified_folds
from vo_qsel.models.rbf_kernel import rbf_sums
from vo_qsel.models.svm_screening import rough_margins
from vo_qsel.models.svm_solving import Machine, solve, solve_screened
from vo_qsel.models.two_classes import Arrays, Floats, TwoClassEstimator, checked

SCREEN_FROM_ROWS = 12_000
"""Below this, the solver is quick enough on every row."""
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
        signs = np.where(is_quasar, 1.0, -1.0)
        problem = rows, signs, float(self.gamma), float(self.C)
        margins = rough_margins(*problem) if len(rows) >= SCREEN_FROM_ROWS else None
        with ThreadPoolExecutor(1) as beside:  # The solver keeps only one core busy.
            slopes = beside.submit(self._calibrate, rows, signs)
            self.machine_ = solve(*problem) if margins is None else solve_screened(*problem, margins)
        self.slopes_ = slopes.result()
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        rows = self._rows(X)
        return self.machine_.decisions(rows)

    def assess(self, X: ArrayLike) -> dict[str, NDArray[Any]]:
        """``p_qso``, and ``unfamiliar`` for rows out of the kernel's reach, which all get the intercept."""
        rows, (centres, _, intercept, gamma) = self._rows(X), self.machine_
        decisions = self.machine_.decisions(rows)
        unfamiliar = np.abs(decisions - intercept) < 0.01
        unfamiliar[unfamiliar.copy()] = (
            rbf_sums(rows[unfamiliar], centres, np.ones(len(centres)), gamma) < 0.01
        )
        return {"p_qso": expit(_sides(decisions) @ self.slopes_), "unfamiliar": unfamiliar}

    def to_arrays(self) -> Arrays:
        centres, weights, intercept, _ = self.machine_
        return {
            "support_vectors": centres,
            "weights": weights,
            "intercept": np.array([intercept]),
            "slopes": self.slopes_,
        }

    def load_arrays(self, arrays: Arrays) -> None:
        self._check_settings()
        centres = checked(arrays, "support_vectors", -1, -1)
        weights, intercept = checked(arrays, "weights", len(centres)), checked(arrays, "intercept", 1)[0]
        self.machine_, self.slopes_ = (
            Machine(centres, weights, intercept, self.gamma),
            checked(arrays, "slopes", 2),
        )
        self._restored(centres.shape[1])

    def _check_settings(self) -> None:
        for name, value in (("gamma", self.gamma), ("C", self.C)):
            if isinstance(value, str) or not 0 < value < np.inf:
                raise ValueError(f"{name} is {value!r}; it must be a number above 0.")

    def _calibrate(self, rows: Floats, signs: Floats) -> Floats:
        """The slopes of the log odds against the decision value, below and above zero."""
        if not self.calibrate:
            return np.ones(2)
        rng = np.random.default_rng(self.random_state)
        folds = stratified_folds(signs, CALIBRATION_FOLDS, rng)
        decisions = np.zeros(len(rows))
        for fold in range(CALIBRATION_FOLDS):
            training = rng.permutation(np.flatnonzero(folds != fold))[:CALIBRATION_ROWS]
            if len(np.unique(signs[training])) == 2:
                machine = solve(rows[training], signs[training], self.gamma, self.C)
                decisions[folds == fold] = machine.decisions(rows[folds == fold])
        fitted = LogisticRegression(fit_intercept=False).fit(_sides(decisions), signs)
        return np.maximum(fitted.coef_[0], 0.01)


def _sides(decisions: Floats) -> Floats:
    return np.column_stack([np.minimum(decisions, 0), np.maximum(decisions, 0)])
