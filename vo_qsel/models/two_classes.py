"""What the papers' estimators share of scikit-learn's interface."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

Floats = NDArray[np.float64]
Arrays = Mapping[str, NDArray[Any]]


class TwoClassEstimator(ClassifierMixin, BaseEstimator):
    """A classifier of two classes, of which the one that sorts last is the quasars.

    A subclass writes ``fit`` and ``assess``, and saves itself with ``to_arrays`` and ``load_arrays``.
    """

    def assess(self, X: ArrayLike) -> dict[str, NDArray[Any]]:
        """``p_qso`` for each row, and whatever else the method can say of it."""
        raise NotImplementedError

    def predict_proba(self, X: ArrayLike) -> Floats:
        p_qso = self.assess(X)["p_qso"]
        return np.column_stack([1 - p_qso, p_qso])

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        is_quasar = self.assess(X)["p_qso"] >= 0.5
        return self.classes_[is_quasar.astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _training_rows(self, X: ArrayLike, y: ArrayLike) -> tuple[Floats, NDArray[np.bool_]]:
        """Check what ``fit`` was given. The second array is true for quasars."""
        rows, labels = validate_data(self, X, y, dtype=np.float64, order="C", force_writeable=True)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if len(self.classes_) != 2:
            raise ValueError(
                f"Only binary classification is supported, and y has {len(self.classes_)} class(es)."
            )
        return rows, labels == self.classes_[1]

    def _rows(self, X: ArrayLike) -> Floats:
        """Check rows to be scored, and give them the one array type that the kernels are compiled for."""
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=np.float64, order="C", force_writeable=True)

    def _check_counts(self, **least: int) -> None:
        for name, minimum in least.items():
            if not isinstance(value := getattr(self, name), Integral) or int(value) < minimum:
                raise ValueError(f"{name} is {value!r}; it must be a whole number from {minimum} up.")

    def _restored(self, n_inputs: int) -> None:
        self.classes_ = np.array([0, 1])
        self.n_features_in_ = n_inputs


def checked(arrays: Arrays, name: str, *shape: int) -> Floats:
    """A saved array, refused unless it is finite and has this shape (-1 is any length)."""
    values = np.array(arrays[name], np.float64, order="C")
    fits = values.ndim == len(shape) and all(
        want in (-1, have) for want, have in zip(shape, values.shape, strict=True)
    )
    if not (fits and values.size and np.isfinite(values).all()):
        raise ValueError(f"its array {name!r} does not fit the rest")
    return values


def unit_range(rows: Floats) -> tuple[Floats, Floats]:
    """The centre and half-range of each input, which scale it to [-1, 1]."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    return (low + high) / 2, np.where(high > low, (high - low) / 2, 1.0)
