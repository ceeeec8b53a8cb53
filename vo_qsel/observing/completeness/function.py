"""The share of quasars that a run keeps, from quasars put through its model and its cuts."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from vo_qsel import __version__
from vo_qsel.errors import InputError, ModelError, QselError
from vo_qsel.io.arrow.arrays import floats
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.io.column_registry import declared_schema
from vo_qsel.io.table_source import TableSource
from vo_qsel.models.default.simulation.spectra import Floats
from vo_qsel.models.interface import Model
from vo_qsel.models.registry import load_model
from vo_qsel.observing.completeness.own_quasars import judge_own
from vo_qsel.observing.completeness.simulated import (
    Mask,
    can_be_simulated,
    sample_of,
    simulate_like,
    surveys_in,
    surveys_of_every_source,
)
from vo_qsel.options import Option
from vo_qsel.selection.candidates.cuts import Cut, after_each_cut, cut_again, limited_magnitude
from vo_qsel.selection.candidates.scoring import score_sources
from vo_qsel.selection.recipe import primary_of
from vo_qsel.selection.request import Cuts
from vo_qsel.selection.survey_choice import optical_bands
from vo_qsel.store.records import Run
from vo_qsel.surveys.declaration import declarations_read_once, survey_named

Z_STEP, I_STEP = 0.1, 0.5
Z_EDGES = np.arange(71) * Z_STEP
Z_RANGES = ((0.0, 0.8), (0.8, 2.2), (2.2, 3.5), (3.5, 5.0), (5.0, 7.0))
"""For summaries: host galaxies show in the first, and quasars cross the stars' colours in the third."""

_N_SIMULATED, _N_REDDENED = 150_000, 20_000
_BRIGHTEST_I, _FAINTEST_I = 15.0, 24.0
_FEWEST_SIMULATED = 10
_LOSSES = {
    Cut.SCORED: "not scored",
    Cut.UNFLAGGED: "flagged",
    Cut.NOT_EXTENDED: "extended",
    Cut.PROBABLE: "p_qso too low",
}


@dataclass(frozen=True)
class SelectionFunction:
    """Quasars within a run's magnitude limit, and what became of each."""

    run: Run
    cuts: Cuts
    redshift: Floats
    i0: Floats
    """As the run would measure it, so that no quasar is lost to the limit itself."""
    weight: Floats
    """Simulated quasars stand for the sky's numbers. The user's own count once each."""
    survivors: dict[str, Mask]
    """For each way to be lost, in order, the quasars that are left."""
    is_simulated: bool
    is_of_runs_model: bool
    notes: list[str]
    """What the figures cannot know."""
    table_i0: Floats | None = None
    """The magnitudes of a table's rows, which may be much brighter than the sky's quasars."""

    @property
    def is_kept(self) -> Mask:
        return list(self.survivors.values())[-1]

    @property
    def overall(self) -> float:
        return float(np.average(self.is_kept, weights=self.weight))

    @property
    def i_edges(self) -> Floats:
        """They end at the run's limit."""
        last = min(self.cuts.max_i, _FAINTEST_I if self.is_simulated else np.ceil(self.i0.max() + 1e-3))
        first = _BRIGHTEST_I if self.is_simulated else self.i0.min()
        return last - I_STEP * np.arange(max(np.ceil((last - first) / I_STEP), 1), -1, -1)

    def share(
        self, z_range: tuple[float, float] = (0, np.inf), i_range: tuple[float, float] = (0, np.inf)
    ) -> float:
        """The completeness over a range of redshift and magnitude, or NaN if it has no quasar."""
        return self.binned(np.array(z_range), np.array(i_range))[0].item()

    def binned(self, z_edges: Floats, i_edges: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Each (redshifts, magnitudes): the completeness, its sampling error, the quasars, and their weight."""
        n, total, squares, kept = (
            np.histogram2d(self.redshift, self.i0, (z_edges, i_edges), weights=weights)[0]
            for weights in (None, self.weight, self.weight**2, self.weight * self.is_kept)
        )
        total = np.where(n >= (_FEWEST_SIMULATED if self.is_simulated else 1), total, np.nan)
        share, n_effective = (kept / total).clip(0, 1), total**2 / np.where(n, squares, 1)
        # One more quasar of each fate keeps the error of a share of 0 or 1 from being nothing.
        smoothed = (share * n_effective + 1) / (n_effective + 2)
        return share, np.sqrt(smoothed * (1 - smoothed) / (n_effective + 2)), n, total

    def at(self, redshift: Floats, i0: Floats) -> Floats:
        """The completeness of the cells that hold these quasars, or NaN."""
        cells = np.pad(self.binned(Z_EDGES, self.i_edges)[0], 1, constant_values=np.nan)
        return cells[np.digitize(redshift, Z_EDGES), np.digitize(i0, self.i_edges)]

    def _at_tables_magnitudes(self) -> Iterator[str]:
        if self.table_i0 is None:
            return
        by_i = self.binned(np.array([0, np.inf]), self.i_edges)[0][0]
        n_rows = np.histogram(self.table_i0[~np.isnan(self.table_i0)], self.i_edges)[0] * ~np.isnan(by_i)
        if n_rows.any():
            share = np.average(np.nan_to_num(by_i), weights=n_rows)
            yield f"At the magnitudes of the table's own rows, it keeps {share:.0%}."

    def losses(self) -> dict[str, float]:
        """The share of all the quasars that is lost in each way."""
        left = [1.0, *(np.average(kept, weights=self.weight) for kept in self.survivors.values())]
        return {way: float(lost) for way, lost in zip(self.survivors, np.abs(np.diff(left)), strict=True)}

    def table(self) -> pa.Table:
        """A row for each cell that has quasars."""
        edges, schema = self.i_edges, declared_schema("completeness")
        share, error, n, total = self.binned(Z_EDGES, edges)
        middles = np.meshgrid(Z_EDGES[1:] - Z_STEP / 2, edges[1:] - I_STEP / 2, indexing="ij")
        per_deg2 = total if self.is_simulated else np.full_like(total, np.nan)
        cells = [*(each.round(4) for each in middles), share, error, n, per_deg2]
        arrays = [pa.array(values[~np.isnan(share)], from_pandas=True) for values in cells]
        provenance = {
            "software": f"vo-qsel {__version__}",
            "run": self.run.name,
            "cuts": json.dumps(asdict(self.cuts)),
            "notes": " ".join(self.notes),
        }
        info = TableInfo(f"{self.run.name}_completeness", " ".join(self.in_words()), provenance)
        return pa.table(arrays, schema.names).cast(schema.with_metadata(info.metadata), safe=False)

    def coarse(self) -> tuple[list[str], list[list[str]]]:
        """A header and rows of per cents, few enough to read."""
        z_edges, i_edges = np.unique(Z_RANGES), self.i_edges[::-2][::-1]
        by_i = self.binned(z_edges, i_edges)[0] if len(i_edges) > 1 else np.empty((len(Z_RANGES), 0))
        shares = np.c_[by_i, self.binned(z_edges, np.array([0, np.inf]))[0]]
        return ["Per cent, by z and i", *(f"{low:g}-{high:g}" for low, high in pairwise(i_edges)), "All"], [
            [f"{low:g}-{high:g}", *("" if np.isnan(share) else f"{100 * share:.0f}" for share in row)]
            for (low, high), row in zip(Z_RANGES, shares, strict=True)
        ]

    def in_words(self) -> list[str]:
        whose = "simulated quasars, weighted to the sky's counts" if self.is_simulated else "of your quasars"
        losses = [f"{way} {lost:.0%}" for way, lost in self.losses().items() if lost >= 0.005]
        by_redshift = [
            f"{share:.0%} at z = {low:g} to {high:g}"
            for low, high in Z_RANGES
            if not np.isnan(share := self.share((low, high)))
        ]
        return [
            f"Run {self.run.name} keeps {self.overall:.0%} of quasars brighter "
            f"than {self.cuts.limit_in_words}, judged by {len(self.i0):,} {whose}.",
            *self._at_tables_magnitudes(),
            *[f"It keeps {', '.join(by_redshift)}."] * bool(by_redshift),
            *[f"Lost: {', '.join(losses)}."] * bool(losses),
        ]


@declarations_read_once()
def selection_function(
    run: Run,
    quasars: TableSource | None = None,
    *,
    model: str | Path | Model | None = None,
    columns: Mapping[str, str] | None = None,
    survey: str | None = None,
    **other_cuts: Any,
) -> SelectionFunction:
    """From simulated quasars, which are the same each time, unless the user's own are given."""
    if quasars is None and (columns or survey):
        raise InputError(
            Option("columns" if columns else "survey"), " describes ", Option("quasars", "FILE"), "."
        )
    if not run.table.n_rows:
        raise InputError(f"Run {run.name} has no sources, so its bands and depths are unknown.")
    cuts, sample, scorer = cut_again(run, **other_cuts), sample_of(run), _model_of(run, model)
    is_same = scorer.version == run.summary.model_version
    notes = [
        "The run was scored with an earlier sky model or another prior. These figures are for the present one: "
        f"make the run again with {Option('recipe', run.name)} before you publish them."
    ] * (not is_same)
    if quasars is not None:
        scored, redshift, own_notes = judge_own(quasars, columns or {}, survey, run, sample, scorer, cuts)
        notes += [*own_notes, "The figures inherit any bias in how your quasars were found."]
        ones = np.ones(len(scored))
        judged = _Judged(scored, redshift, limited_magnitude(cuts, scored), ones, ones > 0)
        return SelectionFunction(run, cuts, *_fates(judged, cuts), False, is_same, notes)
    _, _, weight, survivors = _fates(_simulated(run, sample, scorer, cuts, reddened=True), cuts)
    notes.append(
        "The simulated quasars are like those of spectroscopic samples, from which the sky model also learnt. Of "
        "quasars reddened by their own dust, with E(B-V) of a few tenths, the run keeps "
        f"{np.average(survivors[_LOSSES[Cut.PROBABLE]], weights=weight):.0%}. How common those are is not known. "
        "Obscured quasars are not simulated, and few real ones constrain z > 5."
    )
    table_i0 = None if run.summary.recipe["region"] else limited_magnitude(cuts, sample)
    fates = _fates(_simulated(run, sample, scorer, cuts, reddened=False), cuts)
    return SelectionFunction(run, cuts, *fates, True, is_same, [*notes, *_unknowns(run, sample)], table_i0)


class _Judged(NamedTuple):
    scored: pa.Table
    redshift: Floats
    i0: Floats
    weight: Floats
    is_listed: Mask
    """Would be among the run's sources."""


def _fates(judged: _Judged, cuts: Cuts) -> tuple[Floats, Floats, Floats, dict[str, Mask]]:
    """Of the quasars within the limit: their redshifts, magnitudes and weights, and those left after each cut."""
    scored, redshift, i0, weight, is_listed = judged
    rows = np.flatnonzero((i0 < cuts.max_i) & (weight > 0))
    if not len(rows):
        raise InputError(f"No quasar has an optical magnitude within the limit, {cuts.limit_in_words}.")
    survivors = {
        _LOSSES[cut]: (kept & is_listed)[rows] for cut, kept in after_each_cut(cuts, scored) if cut in _LOSSES
    }
    return redshift[rows], i0[rows], weight[rows], {"not catalogued": is_listed[rows]} | survivors


def _model_of(run: Run, given: str | Path | Model | None) -> Model:
    recipe, remedy = run.summary.recipe, ("Give the run's own with ", Option("model", "FILE"), ".")
    if recipe["prior"] and not Path(recipe["prior"]).is_file():
        raise ModelError(
            f"The run's prior, {Path(recipe['prior']).name}, is no longer where it was. Put it back."
        )
    try:
        model = load_model(given or recipe["model"], prior=recipe["prior"])
    except QselError as error:
        if given:
            raise
        raise ModelError(
            f"The run's model, {run.summary.model!r}, can no longer be opened. ", *remedy
        ) from error
    if model.version != run.summary.model_version and not (
        model.holds_on_sky and model.name == run.summary.model
    ):
        raise ModelError(
            f"The model {model.name!r} is not, or is no longer, the one that scored the run. ", *remedy
        )
    return model


def _simulated(run: Run, sample: pa.Table, model: Model, cuts: Cuts, reddened: bool) -> _Judged:
    unknown = [
        *model.own_columns,
        *(name for name in model.surveys if not can_be_simulated(survey_named(name))),
    ]
    optical = [survey for survey in surveys_in(sample) if optical_bands(survey) and can_be_simulated(survey)]
    if unknown or not optical:
        why = (
            f"The model reads {', '.join(unknown)}"
            if unknown
            else "The run has no optical band with a filter curve"
        )
        raise InputError(
            f"{why}, so quasars cannot be simulated. Give your own with ", Option("quasars", "FILE"), "."
        )
    # Noise and variability carry quasars across the limit both ways. Dropouts are drawn by y + 1, not by i.
    faintest = float(np.clip(cuts.max_i + cuts.keep_dropouts, _BRIGHTEST_I, _FAINTEST_I)) + 0.5
    drawn = simulate_like(
        sample, _N_REDDENED if reddened else _N_SIMULATED, (_BRIGHTEST_I - 1, faintest), reddened
    )
    scored, weight = score_sources(drawn.sources, model, cuts), drawn.per_deg2
    if run.summary.recipe["region"]:
        is_listed = drawn.is_listed.get(primary_of(run), weight > 0)
    else:
        # How a table was chosen is unknown, so only quasars that could be in it count.
        is_listed = np.logical_or.reduce([drawn.is_listed[survey.name] for survey in optical])
        for survey in filter(can_be_simulated, surveys_of_every_source(sample)):
            is_listed &= drawn.is_listed[survey.name]
        if (floats(sample, "is_extended") == 0).all():
            is_listed &= floats(scored, "is_extended") != 1
        weight = weight * is_listed
    measured = limited_magnitude(cuts, scored)
    return _Judged(
        scored, drawn.redshift, np.where(np.isnan(measured), drawn.i0, measured), weight, is_listed
    )


def _unknowns(run: Run, sample: pa.Table) -> Iterator[str]:
    if run.summary.recipe["region"]:
        yield "The figures are means over the sky that has sources. Crowding and wrong counterparts are not simulated."
    else:
        yield (
            "The figures are for a quasar that is in the table, with the right counterparts. Multiply them by the "
            "table's own completeness. If the table favours some colours, so will the quasars in it."
        )
    surveys = surveys_in(sample)
    if left_out := [survey.label for survey in surveys if not can_be_simulated(survey)]:
        yield f"Not simulated, for want of filter curves and depths: {', '.join(left_out)}."
    assumed = [
        survey.label
        for survey in surveys
        if survey.bands
        and not any(
            (floats(sample, kind.error) > 0).any() for band in survey.bands.values() for kind in band.columns
        )
    ]
    if assumed:
        yield f"The run has no errors for {', '.join(assumed)}, so the usual depth is assumed."
