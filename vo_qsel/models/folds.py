"""Dealing rows into folds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def stratified_folds(classes: NDArray[Any], n_folds: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """A random fold for each row, so that folds differ by at most one row in size and in each class.

    Unlike scikit-learn's splitters, it takes a class with fewer rows than there are folds.
    """
    shuffled = rng.permutation(len(classes))
    folds = np.empty(len(classes), np.intp)
    folds[shuffled[np.argsort(classes[shuffled], kind="stable")]] = np.arange(len(classes)) % n_folds
    return folds
