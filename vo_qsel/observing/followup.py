"""What the telescope found and the user judged, set beside what a run foretold. The run itself is never altered."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.io.arrow.arrays import floats, ra_dec, side_by_side
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.io.column_registry import declared_table
from vo_qsel.io.reading import as_arrow
from vo_qsel.matching.by_distance import match
from vo_qsel.models.trained.labels import QUASAR
from vo_qsel.observing.forecast import expected_yield
from vo_qsel.observing.naming import unique_names
from vo_qsel.observing.observing_log import read_log
from vo_qsel.observing.request import FollowupRequest
from vo_qsel.observing.source_lookup import sources_near
from vo_qsel.selection.candidates.cuts import best_first, cuts_of, passes_cuts
from vo_qsel.store import observations, verdicts
from vo_qsel.store.records import Run
from vo_qsel.store.store import Store
from vo_qsel.surveys.declaration import load_surveys
from vo_qsel.surveys.repeats import SAME_OBJECT_ARCSEC, is_first_of_its_object, object_labels
from vo_qsel.words import number_of


@contextmanager
def following_up(store: Store, run: Run, results: Any, request: FollowupRequest) -> Iterator[list[str]]:
    """Undo and load as asked, and say what was done. If anything fails, in the block too, nothing changes."""
    table = None if results is None else as_arrow(results)
    source = Path(results).name if isinstance(results, str | Path) else "a table in memory"
    with store.database.writing() if request.undo or table is not None else nullcontext():
        notes = [observations.undo(store, run)] if request.undo else []
        yield notes if table is None else notes + _load(store, run, table, request, source)


def _load(store: Store, run: Run, table: pa.Table, request: FollowupRequest, source: str) -> list[str]:
    results, notes = read_log(table, run, request)
    sources = run.rows([result.row_id for result in results], ["ra", "dec"])
    stored = latest_results(store, run, sources).to_pylist()
    entries, n_corrected = [], 0
    for ra, dec, result, before in zip(*ra_dec(sources), results, stored, strict=True):
        if result.spec_class != before["spec_class"] or result.z not in (None, before["spec_z"]):
            entries.append((ra, dec, result.spec_class, result.z))
            n_corrected += before["spec_class"] is not None
    if not entries:
        return [*notes, "The table holds no new result, so nothing has changed. This is no load to undo."]
    observations.add(store, run, entries, source)
    corrections = number_of(n_corrected, "replaces an earlier one", "replace earlier ones")
    return [*notes, f"Results loaded: {len(entries):,}, of which {corrections}."]


def latest_results(store: Store, run: Run, sources: pa.Table) -> pa.Table:
    """Each source's newest ``spec_class`` and ``spec_z``, or nulls. Results loaded for other runs count too."""
    return _newest_at(sources, observations.read(store, run.summary.simulated)).select(
        ["spec_class", "spec_z"]
    )


def latest_verdicts(store: Store, run: Run, sources: pa.Table) -> NDArray[np.object_]:
    """For each source "kept", "rejected" or None, as judged by eye in this run or another."""
    return _newest_at(sources, verdicts.read(store, run.summary.simulated))["verdict"].to_numpy()


def _newest_at(sources: pa.Table, remarks: pa.Table) -> pa.Table:
    """For each source, the last of the remarks on its place, or nulls."""
    newest = np.full(len(sources), -1)
    if len(remarks):
        pairs = match(*ra_dec(sources), *ra_dec(remarks), SAME_OBJECT_ARCSEC, "all")
        np.maximum.at(newest, pairs.left, pairs.right)
    return remarks.take(pa.array(newest, mask=newest < 0))


@dataclass(frozen=True)
class FollowupOutcome:
    """A run's sources that have been observed, with what was found in ``spec_class`` and ``spec_z``."""

    run: Run
    rows: pa.Table

    @classmethod
    def of(cls, store: Store, run: Run) -> "FollowupOutcome":
        known = observations.read(store, run.summary.simulated)
        near = best_first(run.rows(sources_near(run, *ra_dec(known), SAME_OBJECT_ARCSEC)["row_id"]))
        # Of the rows of one object, the one that a target list would have held: the best that passes the cuts.
        near = near.take(np.argsort(~passes_cuts(replace(cuts_of(run), min_p=0.0), near), kind="stable"))
        near = near.filter(is_first_of_its_object(object_labels(*ra_dec(near)))).sort_by("row_id")
        found = latest_results(store, run, near)
        labels = declared_table({name: found[name] for name in found.schema.names})
        return cls(run, side_by_side(labels, near).filter(found["spec_class"].is_valid()))

    def comparison(self) -> list[str]:
        """Yield against forecast, in words."""
        if not len(self.rows):
            return [f"No source of {self.run.name} has been followed up."]
        p_qso, min_p = floats(self.rows, "p_qso"), cuts_of(self.run).min_p
        is_quasar = np.array(self.rows["spec_class"]) == QUASAR
        groups = {f"p_qso >= {min_p:g}": p_qso >= min_p, f"p_qso < {min_p:g}": p_qso < min_p}
        lines = [
            f"With {words}: {_against_forecast(is_quasar[group], p_qso[group])}"
            for words, group in groups.items()
            if group.any()
        ]
        if len(unscored := is_quasar[np.isnan(p_qso)]):
            lines.append(f"With no score: {unscored.sum():,} of {len(unscored):,} observed proved quasars.")
        z, z_phot = floats(self.rows, "spec_z")[is_quasar], floats(self.rows, "z_phot")[is_quasar]
        if n_compared := np.count_nonzero(~np.isnan(z + z_phot)):
            close = np.count_nonzero(np.abs(z_phot - z) < 0.1 * (1 + z))
            lines.append(
                f"z_phot is within 0.1 (1 + z) for {close:,} of {number_of(n_compared, 'quasar')} with a redshift."
            )
        return lines

    def labels(self) -> pa.Table:
        """Names, results and forecasts, for a paper's table, and then the measurements that ``train`` reads."""
        names = ["ra", "dec", "spec_class", "spec_z", "p_qso", "z_phot"]
        for survey in load_surveys().values():
            names += [field.name for field in survey.payload]
            names += [f"{survey.prefix}_{part}" for part in ("status", "sep", "p_match")]
        kept = [name for name in dict.fromkeys(names) if name in self.rows.schema.names]
        own = TableInfo.of(self.run.table.schema).provenance
        provenance = {key: value for key, value in own.items() if key in ("simulated", "software", "run")}
        info = TableInfo(f"{self.run.name}_labels", f"Follow-up of the run {self.run.name}", provenance)
        named = declared_table({"name": unique_names(self.run, self.rows)})
        return side_by_side(named, self.rows.select(kept)).replace_schema_metadata(info.metadata)


def _against_forecast(is_quasar: NDArray[np.bool_], p_qso: NDArray[np.floating]) -> str:
    forecast, n_found = expected_yield(p_qso), int(is_quasar.sum())
    words = f"{n_found:,} of {len(p_qso):,} observed proved quasars; the forecast was {forecast}."
    # A difference of one object is never called significant, even where sigma is near 0.
    if abs(n_found - forecast.mean) > max(3 * forecast.sigma, 1):
        words += f" That is {'fewer' if n_found < forecast.mean else 'more'} than chance explains."
    return words
