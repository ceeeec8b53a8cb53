"""Choosing a run's targets by what the observer wants of them, and forecasting what they will give."""

import datetime as dt
import json
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.errors import ModelError
from vo_qsel.io.arrow.arrays import floats, ra_dec
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.io.writer_columns import parts_of
from vo_qsel.matching.by_distance import match
from vo_qsel.models.default.redshift import share_within
from vo_qsel.models.interface import RedshiftModel
from vo_qsel.models.registry import model_of_run
from vo_qsel.observing.exclusions import excluded_row_ids
from vo_qsel.observing.finding.target_rows import for_the_telescope
from vo_qsel.observing.followup import latest_results, latest_verdicts
from vo_qsel.observing.forecast import Yield, expected_yield
from vo_qsel.observing.request import Goal, TargetRequest
from vo_qsel.observing.visibility import Night, evening_from
from vo_qsel.options import Option
from vo_qsel.parallel import on_all_cores
from vo_qsel.selection.candidates.cuts import (
    CUT_COLUMNS,
    cut_again,
    cuts_of,
    limited_magnitude,
    ranked_sources,
)
from vo_qsel.selection.candidates.known import KNOWN_COLUMNS, SPECTRUM_COLUMNS, with_known
from vo_qsel.selection.notes import caveats
from vo_qsel.selection.request import has_dropouts
from vo_qsel.store.records import Run
from vo_qsel.store.store import Store
from vo_qsel.surveys.declaration import load_lists, load_surveys
from vo_qsel.surveys.repeats import SAME_OBJECT_ARCSEC, is_first_of_its_object, object_labels
from vo_qsel.words import number_of

HIGH_Z = 2.2
"""From here up, the Lyman-alpha forest can be seen from the ground."""


class LeftOut(NamedTuple):
    """Sources that pass the run's cuts but cannot be targets, and the option that would keep them."""

    n_sources: int
    n_likely_quasars: int
    reason: str
    kept_by: Option | None


@dataclass(frozen=True)
class TargetList:
    rows: pa.Table
    """By priority, with any control sample last."""
    quasars: Yield
    """The forecast, without the control sample."""
    forecast: str
    left_out: list[LeftOut]
    remarks: list[str]

    def notes(self, *, name_options: bool = True) -> list[str]:
        """What was left out, in words, and then the remarks."""
        notes = []
        for n_sources, n_likely, reason, kept_by in self.left_out:
            sources, likely = number_of(n_sources, "source"), number_of(n_likely, "likely quasar")
            remedy = f" {kept_by} keeps them." if kept_by and name_options else ""
            notes.append(f"Left out as {reason}: {sources}, with {likely}.{remedy}")
        return notes + self.remarks


def count_targets(goal: Goal, p_success: NDArray[np.floating], runs_min_p: float) -> int:
    """How far down a list, best first, the goal reaches."""
    caught = np.cumsum(p_success)
    if goal.budget is not None:
        return min(goal.budget, len(p_success))
    if goal.purity is not None:
        return int(np.count_nonzero(caught >= goal.purity * np.arange(1, len(caught) + 1)))
    if goal.completeness is not None and len(caught):
        return int(np.searchsorted(caught, goal.completeness * caught[-1])) + 1
    return int(np.count_nonzero(p_success >= (runs_min_p if goal.min_p is None else goal.min_p)))


def choose_targets(store: Store, run: Run, goal: TargetRequest) -> TargetList:
    night = None if goal.site is None else Night(goal)
    date = dt.date.today() if goal.night is None else evening_from(goal.night)
    excluded, notes = excluded_row_ids(run, goal)
    pool, left_out = _eligible_sources(store, run, goal, night, excluded)
    p_success = floats(pool, "p_qso")
    if goal.z_range:
        p_success = p_success * _p_in_z_range(run, pool["row_id"].to_numpy(), goal.z_range)
    order = np.argsort(-p_success, kind="stable")
    min_p = cuts_of(run).min_p
    n_targets = count_targets(goal, p_success[order], min_p)
    below = np.sort(order[n_targets:])
    control = np.random.default_rng(goal.seed).choice(below, min(goal.control, len(below)), replace=False)
    chosen = np.concatenate([order[:n_targets], np.sort(control)])
    rows = run.rows(pool["row_id"].take(chosen))

    quasars = expected_yield(p_success[order[:n_targets]])
    forecast = _forecast_in_words(run, goal, rows.slice(0, n_targets), quasars, float(p_success.sum()))
    if goal.budget and n_targets < goal.budget:
        available = number_of(n_targets, "source")
        notes.append(f"The budget is {goal.budget:,}, but only {available} can be taken.")
    if goal.budget and (n_long_shots := np.count_nonzero(floats(rows[:n_targets], "p_qso") < min_p)):
        notes.append(
            f"{number_of(n_long_shots, 'target has', 'targets have')} a p_qso below the run's cut of {min_p:g}."
        )
    unasked = [
        each.label for name, each in load_lists().items() if name in run.summary.recipe["without_surveys"]
    ]
    if unasked and not goal.include_known:
        notes.append(f"The run was made without {', '.join(unasked)}, so some targets may be known already.")
    lacks_dropouts = run.summary.recipe.get("fetch_max_i") and not cuts_of(run).keep_dropouts
    if lacks_dropouts and has_dropouts(goal.z_range):
        notes.append(
            "The run was fetched with a limit in i, so it lacks most quasars past z = 5.7. For those, select again "
            f"with {Option('recipe', run.name)} and this {Option('z_range')}."
        )
    if (sought := run.summary.recipe.get("z_range")) and not goal.z_range:
        notes.append(
            f"These are ranked as quasars at any redshift. For the run's z = {sought[0]:g} to {sought[1]:g}, give "
            "that range here too."
        )
    if goal.control:
        notes.append(f"is_control marks {len(control):,} more, drawn at random from below the cut.")
    ra, dec = ra_dec(rows)
    ranking = {
        "priority": np.arange(1, len(rows) + 1),
        "p_success": p_success[chosen],
        "is_control": np.arange(len(rows)) >= n_targets,
    }
    if night:
        ranking["hours_observable"], ranking["least_airmass"] = night.visibility(ra, dec)
        notes.append(night.describe(ra, dec))

    table, more_notes = for_the_telescope(run, rows, ranking, goal.n_offset_stars, date)
    info = TableInfo.of(table.schema)
    asked = json.dumps({each.name: getattr(goal, each.name) for each in fields(Goal)})
    provenance = info.provenance | {"goal": asked, "forecast": forecast}
    table = table.replace_schema_metadata(replace(info, provenance=provenance).metadata)
    return TargetList(table, quasars, forecast, left_out, [*notes, *more_notes])


def _eligible_sources(
    store: Store, run: Run, goal: Goal, night: Night | None, excluded: NDArray[np.int64]
) -> tuple[pa.Table, list[LeftOut]]:
    """The sources that pass the run's cuts at any ``p_qso`` and are worth observing, best first."""
    max_i = goal.i_range[1] if goal.i_range else None
    cuts = cut_again(run, min_p=0.0, max_i=max_i, keep_dropouts=has_dropouts(goal.z_range) or None)
    known = run.table.columns_among([*KNOWN_COLUMNS, *SPECTRUM_COLUMNS])
    pool = ranked_sources(run, cuts, ["row_id", "ra", "dec", *CUT_COLUMNS, *known])
    if goal.i_range:
        pool = pool.filter(~(limited_magnitude(cuts, pool) < goal.i_range[0]))
    ra, dec = ra_dec(pool)
    objects = object_labels(ra, dec)
    exclusions: list[tuple[NDArray[np.bool_], str, Option | None]] = [
        (np.isnan(ra), "having no position", None),
        (~is_first_of_its_object(objects), "within 1 arcsec of a better row", None),
        (latest_verdicts(store, run, pool) == "rejected", "rejected on the page", None),
    ]
    if len(excluded := excluded[excluded >= 0]):
        # The row that was named may fail the cuts while another row of its object passes them.
        named = match(*ra_dec(run.rows(excluded, ["ra", "dec"])), ra, dec, SAME_OBJECT_ARCSEC, "all").right
        exclusions.append((np.isin(objects, objects[named]), "excluded by you", None))
    if not goal.include_known:
        is_known = with_known(pool)["known_by"].is_valid().to_numpy()
        is_followed_up = latest_results(store, run, pool)["spec_class"].is_valid().to_numpy()
        exclusions += [
            (np.isin(objects, objects[is_known]), "already known", Option("include_known")),
            (is_followed_up, "followed up", Option("include_known")),
        ]
    if night and (least := goal.min_hours) != 0:
        hours, _ = night.visibility(ra, dec)
        if least:
            exclusions.append((hours < least, f"observable for under {least:g} h", None))
        else:
            exclusions.append((hours == 0, "not observable that night", Option("min_hours", 0)))
    kept, left_out = np.ones(len(pool), bool), []
    is_likely = floats(pool, "p_qso") >= cuts_of(run).min_p
    for is_excluded, reason, kept_by in exclusions:
        if (lost := kept & is_excluded).any():
            left_out.append(LeftOut(int(lost.sum()), int((lost & is_likely).sum()), reason, kept_by))
        kept &= ~lost
    return pool.filter(kept), left_out


def _p_in_z_range(run: Run, row_ids: NDArray[np.int64], z_range: tuple[float, float]) -> NDArray[np.floating]:
    """For each source, the chance of these redshifts if it is a quasar."""
    model = model_of_run(run)
    if not isinstance(model, RedshiftModel):
        raise ModelError(
            f"The model {run.summary.model!r} gives no redshifts, or has changed since the run. Leave out the "
            "range, or select again with a sky model."
        )

    def for_rows(sources: pa.Table) -> NDArray[np.floating]:
        return share_within(model.redshift_distribution(sources)[1].T, z_range)

    inputs = {"ra", "dec", "ebv"}
    for survey in load_surveys().values():
        inputs |= {*survey.roles, f"{survey.prefix}_status", f"{survey.prefix}_p_match"}
    order, shares = np.argsort(row_ids), np.empty(len(row_ids), np.float32)
    reader = run.table.reader(run.table.columns_among(inputs), row_ids[order])
    shares[order] = np.concatenate([shares[:0], *on_all_cores(for_rows, parts_of(reader, 2 << 20))])
    return shares


def _forecast_in_words(run: Run, goal: Goal, targets: pa.Table, quasars: Yield, in_pool: float) -> str:
    if not len(targets):
        return "No source meets the goal."
    forecast = f"{number_of(len(targets), 'target')} should give {quasars} quasars"
    if goal.z_range:
        forecast += f" at z = {goal.z_range[0]:g} to {goal.z_range[1]:g}"
    elif isinstance(model_of_run(run), RedshiftModel):
        distant = floats(targets, "p_qso") @ _p_in_z_range(run, targets["row_id"].to_numpy(), (HIGH_Z, 99.0))
        forecast += f", {distant:,.0f} of them above z = {HIGH_Z}"
    low, high = quasars.low, quasars.high
    likeliest = f"{low:,} to {high:,}" if high > low else f"exactly {low:,}"
    forecast += (
        f". The chance is {quasars.chance:.0%} that they give {likeliest}. "
        f"Purity {quasars.mean / len(targets):.0%}; completeness {quasars.mean / (in_pool or 1):.0%} of the "
        f"{in_pool:,.1f} expected among all that could be targets."
    )
    return " ".join([forecast, *caveats(model_of_run(run))])
