"""``train --method ensemble``: networks and boosted trees, averaged in log odds.

The two kinds err in different places, so together they beat either. Rows may lack any optional input.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from vo_qsel.models.ensemble_trees import BoostedTrees
from vo_qsel.models.network import Floats, Network
from vo_qsel.models.network_fitting import Examples, fit_network
from vo_qsel.models.sky_features import POSSIBLE_MAG, typical_error
from vo_qsel.parallel import over_rows

_OPTICAL = re.compile(r"(dered_)?(psf|model)_[ugriz]")
_INFRARED = re.compile(r"\w+_mag")
_ERROR = re.compile(r"(psf|model)_err_[ugriz]")
_RADIO_FLUX = re.compile(r"first_(peak|integrated)")

_HIDDEN = (64, 64, 64)
_JITTER = 0.07
"""Noise added to the scaled features in training, which smooths a network's boundary."""
_HIDDEN_SHARE = 0.03
"""Of training rows, those shown without their errors, and those shown without their other surveys."""
_STEPS = (400, 8000)
"""The fewest and the most for one network, so that a small table is learnt and a huge one stays quick."""
_TREES_SHARE = 0.25
_CHUNK_ROWS = 16_384


class EnsembleClassifier(ClassifierMixin, BaseEstimator):
    """A two-class classifier that derives colours from magnitudes and uses errors and extra bands."""

    default_inputs = "magnitudes"
    optional_inputs = ("errors", "j_mag", "h_mag", "k_mag", "w1_mag", "w2_mag", "first_peak")

    def __init__(
        self, n_networks: int = 8, n_trees: int = 400, epochs: int = 40, random_state: int = 0
    ) -> None:
        self.n_networks = n_networks
        self.n_trees = n_trees
        self.epochs = epochs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, input_names: Sequence[str] | None = None) -> Self:
        """NaN is missing. The names say which columns are magnitudes; without them none is taken for one."""
        for name in ("n_networks", "n_trees", "epochs"):
            if not isinstance(value := getattr(self, name), int) or value < 1:
                raise ValueError(f"{name} must be a whole number, at least 1, not {value!r}")
        values = np.asarray(X, np.float64)
        self.classes_, label = np.unique(y, return_inverse=True)
        if len(self.classes_) != 2:
            raise ValueError(f"the ensemble needs two classes, not {len(self.classes_)}")
        self.n_features_in_ = values.shape[1]
        self.input_names_ = np.array([""] * values.shape[1] if input_names is None else input_names)
        rng = np.random.default_rng(self.random_state)

        features = self._features(values)
        low, self.centre_, high = np.transpose([
            np.percentile(known, [25, 50, 75]) if len(known := row[~np.isnan(row)]) else np.zeros(3)
            for row in features
        ])  # fmt: skip
        self.spread_ = np.where(high > low, (high - low) / 2, 1)
        hidden = self._features(self._partly_hidden(values, rng))
        self.trees_ = BoostedTrees.fit(hidden.T, label, self.n_trees, self.random_state)
        self.networks_ = [self._fit_network(values, label, rng) for _ in range(self.n_networks)]
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """The log odds of the second class."""
        check_is_fitted(self)
        values = np.asarray(X, np.float64)

        def log_odds(rows: slice) -> NDArray[np.float64]:
            features = self._features(values[rows])
            inputs = self._network_inputs(features)
            networks = sum(np.diff(network(inputs), axis=0)[0] for network in self.networks_)
            trees = self.trees_.log_odds(features.T)
            return _TREES_SHARE * trees + (1 - _TREES_SHARE) * networks / len(self.networks_)

        return np.concatenate(over_rows(log_odds, len(values), _CHUNK_ROWS))

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        second = 0.5 + 0.5 * np.tanh(0.5 * self.decision_function(X))
        return np.c_[1 - second, second]

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        return self.classes_[(self.decision_function(X) > 0).astype(int)]

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        arrays = {name: getattr(self, f"{name}_") for name in ("classes", "input_names", "centre", "spread")}
        for index, network in enumerate(self.networks_):
            arrays |= {f"network_{index}_{name}": array for name, array in network.to_arrays().items()}
        return arrays | {f"trees_{name}": array for name, array in self.trees_._asdict().items()}

    def load_arrays(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self.classes_, self.input_names_ = arrays["classes"], arrays["input_names"]
        self.centre_, self.spread_ = arrays["centre"], arrays["spread"]
        self.n_features_in_ = len(self.input_names_)
        features = self._features(np.ones((1, self.n_features_in_)))
        self.trees_ = BoostedTrees.checked(_under(arrays, "trees_"), len(features))
        self.networks_ = [
            Network.from_arrays(_under(arrays, f"network_{k}_")) for k in range(self.n_networks)
        ]
        self.decision_function(np.ones((1, self.n_features_in_)))  # raises if the shapes disagree

    def _columns(self, *patterns: re.Pattern[str]) -> list[int]:
        return [k for k, name in enumerate(self.input_names_) if any(p.fullmatch(name) for p in patterns)]

    def _features(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """(features, rows): the inputs, with errors and fluxes in the logarithm, and then colours."""
        if values.shape[1:] != (self.n_features_in_,):
            raise ValueError(f"the ensemble takes {self.n_features_in_} inputs, not shape {values.shape}")
        columns = np.where(np.isfinite(values), values, np.nan).T.copy()
        positive = self._columns(_ERROR, _RADIO_FLUX)
        columns[positive] = np.log(np.where(columns[positive] > 0, columns[positive], np.nan))
        optical, infrared = self._columns(_OPTICAL), self._columns(_INFRARED)
        pairs = [
            *combinations(optical, 2),
            *pairwise(infrared),
            *((a, b) for a in optical[-2:] for b in infrared),
        ]
        features = [columns, *(columns[blue] - columns[red] for blue, red in pairs)]
        if len(optical) == len(errors := self._columns(_ERROR)) == 5:
            # An error that is unusual for its magnitude betrays a blend or a bad fit.
            features.append(columns[errors] - np.log(typical_error(columns[optical].clip(*POSSIBLE_MAG))))
        return np.vstack(features)

    def _network_inputs(self, features: NDArray[np.float64]) -> Floats:
        scaled = np.arcsinh(((features - self.centre_[:, None]) / self.spread_[:, None]).clip(-1e3, 1e3))
        missing = np.isnan(scaled)
        return np.vstack([np.where(missing, 0, scaled), missing[: self.n_features_in_]], dtype=np.float32)

    def _partly_hidden(self, values: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
        values = values.copy()
        for columns in (self._columns(_ERROR), self._columns(_INFRARED, _RADIO_FLUX)):
            values[np.ix_(rng.random(len(values)) < _HIDDEN_SHARE, np.array(columns, np.intp))] = np.nan
        return values

    def _fit_network(
        self, values: NDArray[np.float64], label: NDArray[np.intp], rng: np.random.Generator
    ) -> Network:
        batch_rows = int(np.clip(len(values) // 16, 32, 512))
        steps = np.clip(self.epochs * len(values) / batch_rows, *_STEPS)
        n_rows = min(len(values), int(steps * batch_rows / self.epochs))
        targets = np.eye(2, dtype=np.float32)[label]

        def draw_epoch() -> Examples:
            rows = rng.choice(len(values), n_rows, replace=False)
            inputs = self._network_inputs(self._features(self._partly_hidden(values[rows], rng)))
            inputs[: len(self.centre_)] += _JITTER * rng.standard_normal(
                (len(self.centre_), n_rows), np.float32
            )
            return Examples(np.ascontiguousarray(inputs.T), targets[rows])

        widths = (len(self.centre_) + self.n_features_in_, *_HIDDEN, 2)
        epochs = round(steps * batch_rows / n_rows)
        return fit_network(draw_epoch, widths, rng, epochs=epochs, batch_rows=batch_rows, decay=0.3)


def _under(arrays: Mapping[str, NDArray[Any]], prefix: str) -> dict[str, NDArray[Any]]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
