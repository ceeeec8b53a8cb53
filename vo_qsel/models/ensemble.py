"""The method ``ensemble``: networks and boosted trees, averaged in log odds.

The two kinds err in different places, so together they beat either. Rows may lack any optional input.
"""

import re
from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from vo_qsel.models.boosted_trees import BoostedTrees, boost_trees
from vo_qsel.models.estimator_parts import Arrays, Floats, Settings, logistic, saved_array, whole_number
from vo_qsel.models.network import Network
from vo_qsel.models.network_fitting import Examples, Fit
from vo_qsel.models.sdss_magnitudes import POSSIBLE_MAG, typical_error
from vo_qsel.parallel import over_rows
from vo_qsel.progress import Progress
from vo_qsel.sky.sphere import Mask

_OPTICAL = re.compile(r"(dered_)?(psf|model)_[ugriz]")
_INFRARED = re.compile(r"\w+_mag")
_ERROR = re.compile(r"(psf|model)_err_[ugriz]")
_RADIO_FLUX = re.compile(r"first_(peak|integrated)")

_HIDDEN = (128, 128, 64)
_JITTER, _ERROR_JITTER = 0.06, 0.2
"""Noise added to the scaled features in training, which smooths a network's boundary. Errors get more,
as a network could otherwise tell single rows apart by them."""
_HIDDEN_SHARE = 0.03
"""Of training rows, those shown without their errors, and those shown without their other surveys."""
_STEPS = (400, 12_000)
"""The fewest and the most for one network, so that a small table is learnt and a huge one stays quick."""
_TREES_SHARE = 0.25
_CHUNK_ROWS = 16_384


class Features(NamedTuple):
    """What the members see of the inputs. Inputs are (rows, inputs), and features (features, rows)."""

    input_names: NDArray[np.str_]
    centre: Floats
    spread: Floats

    @classmethod
    def of(cls, values: Floats, input_names: NDArray[np.str_]) -> "Features":
        low, centre, high = np.transpose([
            np.percentile(known, [25, 50, 75]) if len(known := row[~np.isnan(row)]) else np.zeros(3)
            for row in _derive_features(values, input_names)
        ])  # fmt: skip
        return cls(input_names, centre, np.where(high > low, (high - low) / 2, 1))

    def for_networks(self, derived: Floats) -> NDArray[np.float32]:
        """The features on one scale, and then whether each input is missing."""
        scaled = np.arcsinh(((derived - self.centre[:, None]) / self.spread[:, None]).clip(-1e3, 1e3))
        missing = np.isnan(scaled)
        return np.vstack([np.where(missing, 0, scaled), missing[: len(self.input_names)]], dtype=np.float32)


class Ensemble(NamedTuple):
    features: Features
    trees: BoostedTrees
    networks: list[Network]

    @property
    def n_features_in_(self) -> int:
        return len(self.features.input_names)

    @classmethod
    def from_arrays(cls, arrays: Arrays, settings: Settings) -> "Ensemble":
        names = arrays["input_names"]
        one_row = np.ones((1, len(names)))
        n_features = len(_derive_features(one_row, names))
        n_networks = whole_number(settings, "n_networks", 1)
        ensemble = cls(
            Features(
                names, saved_array(arrays, "centre", n_features), saved_array(arrays, "spread", n_features)
            ),
            BoostedTrees.from_arrays(_with_prefix(arrays, "trees_"), n_features),
            [Network.from_arrays(_with_prefix(arrays, f"network_{k}_")) for k in range(n_networks)],
        )
        ensemble.assess(one_row)  # Raises if the shape of a network is wrong.
        return ensemble

    def to_arrays(self) -> Arrays:
        arrays: dict[str, Any] = self.features._asdict()
        for index, network in enumerate(self.networks):
            arrays |= {f"network_{index}_{name}": array for name, array in network.to_arrays().items()}
        return arrays | {f"trees_{name}": array for name, array in self.trees._asdict().items()}

    def log_odds(self, values: Floats) -> Floats:
        def of_chunk(rows: slice) -> Floats:
            derived = _derive_features(values[rows], self.features.input_names)
            inputs = self.features.for_networks(derived)
            networks = sum(np.diff(network(inputs), axis=0)[0] for network in self.networks)
            trees = self.trees.log_odds(derived.T)
            return _TREES_SHARE * trees + (1 - _TREES_SHARE) * networks / len(self.networks)

        return np.concatenate(over_rows(of_chunk, len(values), _CHUNK_ROWS))

    def assess(self, values: Floats) -> dict[str, NDArray[Any]]:
        return {"p_qso": logistic(self.log_odds(values))}


def fit_ensemble(
    values: Floats, is_quasar: Mask, input_names: Sequence[str], settings: Settings, progress: Progress
) -> Ensemble:
    n_networks, n_trees, epochs = (
        whole_number(settings, key, 1) for key in ("n_networks", "n_trees", "epochs")
    )
    rng, label = np.random.default_rng(settings["random_state"]), is_quasar.astype(np.intp)
    features = Features.of(values, np.array(input_names))
    derived = _derive_features(_hide_some_inputs(values, features.input_names, rng), features.input_names)
    trees, networks = boost_trees(derived.T, is_quasar, n_trees, settings["random_state"]), []
    with threadpool_limits(1):  # On a busy machine, BLAS's threads spend their time waiting for each other.
        for _ in range(n_networks):
            networks.append(_fit_network(features, values, label, epochs, rng))
            progress("Fitting networks", len(networks), n_networks)
    return Ensemble(features, trees, networks)


def _fit_network(
    features: Features, values: Floats, label: NDArray[np.intp], epochs: int, rng: np.random.Generator
) -> Network:
    names, n_features = features.input_names, len(features.centre)
    batch_rows = int(np.clip(len(values) // 16, 32, 256))
    steps = np.clip(epochs * len(values) / batch_rows, *_STEPS)
    n_rows = min(len(values), int(steps * batch_rows / epochs))
    targets = np.eye(2, dtype=np.float32)[label]

    without_errors = np.ones((1, len(names)))
    without_errors[:, _columns(names, _ERROR)] = np.nan
    jitter = np.where(np.isnan(_derive_features(without_errors, names)), _ERROR_JITTER, _JITTER)

    def draw_epoch() -> Examples:
        rows = rng.choice(len(values), n_rows, replace=False)
        inputs = features.for_networks(_derive_features(_hide_some_inputs(values[rows], names, rng), names))
        inputs[:n_features] += jitter * rng.standard_normal((n_features, n_rows), np.float32)
        return Examples(np.ascontiguousarray(inputs.T), targets[rows])

    widths = (n_features + len(names), *_HIDDEN, 2)
    n_draws = round(steps * batch_rows / n_rows)
    fit = Fit(widths, n_draws, rng, batch_rows, decay=0.3)
    for _ in range(n_draws):
        fit.learn(draw_epoch())
    return fit.network()


def _columns(names: NDArray[np.str_], *patterns: re.Pattern[str]) -> list[int]:
    return [k for k, name in enumerate(names) if any(pattern.fullmatch(name) for pattern in patterns)]


def _derive_features(values: Floats, names: NDArray[np.str_]) -> Floats:
    """(features, rows): the inputs, with errors and fluxes in the logarithm, and then colours."""
    columns = values.T.copy()
    positive = _columns(names, _ERROR, _RADIO_FLUX)
    columns[positive] = np.log(np.where(columns[positive] > 0, columns[positive], np.nan))
    optical, infrared = _columns(names, _OPTICAL), _columns(names, _INFRARED)
    pairs = [
        *combinations(optical, 2),
        *pairwise(infrared),
        *((a, b) for a in optical[-2:] for b in infrared),
    ]
    features = [columns, *(columns[blue] - columns[red] for blue, red in pairs)]
    if len(optical) == len(errors := _columns(names, _ERROR)) == 5:
        # An error that is unusual for its magnitude betrays a blend or a bad fit.
        features.append(columns[errors] - np.log(typical_error(columns[optical].clip(*POSSIBLE_MAG))))
    return np.vstack(features)


def _hide_some_inputs(values: Floats, names: NDArray[np.str_], rng: np.random.Generator) -> Floats:
    values = values.copy()
    for columns in (_columns(names, _ERROR), _columns(names, _INFRARED, _RADIO_FLUX)):
        values[np.ix_(rng.random(len(values)) < _HIDDEN_SHARE, np.array(columns, np.intp))] = np.nan
    return values


def _with_prefix(arrays: Arrays, prefix: str) -> dict[str, NDArray[Any]]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
