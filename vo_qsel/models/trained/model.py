"""A fitted estimator, with what it reads and what it was fitted to."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.errors import ModelError
from vo_qsel.io.column_registry import declared_table
from vo_qsel.models.interface import Flag, Scores
from vo_qsel.models.trained.inputs import (
    describe_absence,
    has_unusable_band,
    in_words,
    input_values,
    surveys_of,
)
from vo_qsel.models.trained.metrics import METRICS
from vo_qsel.models.trained.model_file import Record, read_model_file, write_model_file
from vo_qsel.models.trained.training_domain import QuasarMap
from vo_qsel.surveys.declaration import survey_named
from vo_qsel.surveys.photometry import meets

RANGE_MARGIN = 0.1
"""A row is outside training if an input passes its training range by this share of that range."""
_LIKELY_P = 0.1
"""Above this, a row is also outside training if no training quasar was like it."""
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def assess_rows(estimator: Any, values: NDArray[np.float64]) -> dict[str, NDArray[Any]]:
    """``p_qso`` by any classifier fitted to 0 and 1; by one with ``assess``, its other columns too."""
    if hasattr(estimator, "assess"):
        return estimator.assess(values)
    return {"p_qso": estimator.predict_proba(values)[:, 1]}


def fingerprints(values: NDArray[np.floating]) -> NDArray[np.uint64]:
    """A hash of each row's inputs, by which a training row is known again."""
    hashes = np.zeros(len(values), np.uint64)
    for column in np.rint(np.nan_to_num(values).clip(-1e9, 1e9) * 1e4).astype(np.int64).T:
        hashes = (hashes ^ (hashes >> np.uint64(29)) ^ column.astype(np.uint64)) * _ODD_MULTIPLIER
    return hashes


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel:
    """What ``train`` gives: a model for ``select``, ``classify`` and ``evaluate``."""

    record: Record
    estimator: Any
    seen: NDArray[np.uint64]
    """The `fingerprints` of the training rows."""
    quasar_map: QuasarMap | None

    holds_on_sky = False

    def __repr__(self) -> str:
        record = self.record
        text = f"{self.name}: {record.method} on {in_words(record.inputs)}, {sum(record.class_counts.values()):,} rows"
        for metric in ("accuracy", "true_positive_rate", "precision"):
            if (value := record.scores.get(metric, [None])[0]) is not None:
                text += f", {METRICS[metric].lower()} {value:.1%}"
        return f"<TrainedModel {text}>"

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def surveys(self) -> tuple[str, ...]:
        return tuple(name for name in surveys_of(self.record.inputs) if name != "sdss")

    @property
    def needs_sdss(self) -> bool:
        return "sdss" in surveys_of(self.record.inputs)

    @property
    def own_columns(self) -> tuple[str, ...]:
        return tuple(self.record.placeholders)

    @cached_property
    def version(self) -> str:
        record = self.record
        deciding = [record.method, record.settings, record.inputs, record.optional_inputs, record.fit_digest]
        return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()[:12]

    def save(self, path: str | Path) -> None:
        """Write a model file, whose path then serves as a model."""
        write_model_file(path, self.record, self.estimator, self.seen, self.quasar_map)

    def was_trained_on(self, sources: pa.Table) -> NDArray[np.bool_]:
        """Which of these rows have the very inputs of a training row."""
        return np.isin(fingerprints(self._values(sources)[:, : len(self.record.inputs)]), self.seen)

    def _values(self, sources: pa.Table) -> NDArray[np.float64]:
        record = self.record
        values = input_values([*record.inputs, *record.optional_inputs], sources, record.placeholders)
        return values / (record.divisors or 1)

    def score(self, sources: pa.Table, z_range: tuple[float, float] | None = None) -> Scores:
        """Score rows. A row that lacks an input is flagged; a table that lacks its column is refused."""
        inputs = self.record.inputs
        if z_range is not None:
            raise ModelError(
                f"The model {self.name!r} gives no redshifts. For a redshift range, use the model 'sky'."
            )
        if absence := describe_absence(inputs, sources):
            raise ModelError(
                f"The model {self.name!r} was trained on {in_words(inputs)}, but ",
                *absence,
                " Otherwise use the model 'sky', or train one on the table's columns.",
            )
        values = self._values(sources)
        required = values[:, : len(inputs)]
        missing = np.isnan(required)
        complete = ~missing.any(axis=1)
        low, high = np.array(self.record.ranges).T
        outside = (np.abs(required - (low + high) / 2) > (0.5 + RANGE_MARGIN) * (high - low)).any(axis=1)
        # With no row to score, one made-up row shows which columns the estimator gives.
        stand_in = np.append(low, np.full(len(self.record.optional_inputs), np.nan))[None]
        answers = assess_rows(self.estimator, values[complete] if complete.any() else stand_in)
        if "unfamiliar" in answers:  # The method itself says which rows are far from its training rows.
            outside[complete] |= answers.pop("unfamiliar")
        elif self.quasar_map:
            is_near = self.quasar_map.is_near_quasars(required[complete])
            outside[complete] |= (answers["p_qso"] > _LIKELY_P) & ~is_near
        columns = {name: np.full(len(sources), np.nan, np.float32) for name in answers}
        for name, answer in answers.items():
            columns[name][complete] = answer
        flags = np.select(
            [missing.all(axis=1), ~complete, outside],
            [Flag.NO_PHOTOMETRY, Flag.MISSING_INPUT, Flag.OUTSIDE_TRAINING],
        )
        flags[has_unusable_band(inputs, sources)] |= Flag.BAD_PHOTOMETRY
        for name in ("sdss", *self.surveys):
            flags[meets(sources, survey_named(name).rules.bad_photometry) == 1] |= Flag.BAD_PHOTOMETRY
        return Scores(declared_table(columns), flags.astype(np.uint8))


def read_model(path: Path) -> TrainedModel:
    return TrainedModel(*read_model_file(path))
