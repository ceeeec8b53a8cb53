"""What the telescope found, set beside what a run foretold. The run itself is never altered."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.archives.surveys import load_surveys
from vo_qsel.models.labels import QUASAR
from vo_qsel.selection.cuts import cuts_of
from vo_qsel.selection.forecast import expected_yield
from vo_qsel.selection.observing_log import read_log
from vo_qsel.selection.repeats import SAME_OBJECT_ARCSEC
from vo_qsel.sky.matching import match
from vo_qsel.sky.repeats import group_labels
from vo_qsel.store import observations
from vo_qsel.store.records import Run
from vo_qsel.store.store import Store
from vo_qsel.tables.arrays import floats, ra_dec, side_by_side
from vo_qsel.tables.declared import declared_table
from vo_qsel.tables.metadata import TableInfo


def load_results(
    store: Store,
    run: Run,
    table: pa.Table,
    radius_arcsec: float = 2.0,
    columns: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> list[str]:
    """Record a table's classes and redshifts, all or none, and say what was done."""
    log = read_log(table, run, radius_arcsec, columns or {}, labels or {})
    sources = run.rows(log.row_ids, ["ra", "dec"])
    stored, entries, n_corrected = _latest(store, run, sources).to_pylist(), [], 0
    for ra, dec, word, z, before in zip(*ra_dec(sources), log.classes, log.redshifts, stored, strict=True):
        if word != before["spec_class"] or z not in (None, before["spec_z"]):
            entries.append((ra, dec, word, z))
            n_corrected += before["spec_class"] is not None
    if not entries:
        return [*log.notes, "The table holds no new result, so nothing has changed."]
    observations.add(store, run, entries)
    return [*log.notes, f"Results loaded: {len(entries):,}, of which {n_corrected:,} replace earlier ones."]


def is_first_at_its_place(sources: pa.Table) -> NDArray[np.bool_]:
    """A user's table may hold one object several times, but it is observed and counted once."""
    labels = group_labels(*ra_dec(sources), SAME_OBJECT_ARCSEC)
    first = np.zeros(len(sources), bool)
    first[np.unique(labels, return_index=True)[1]] = True
    return first


def _latest(store: Store, run: Run, sources: pa.Table) -> pa.Table:
    """Each source's newest observation, or nulls. Those made through other runs count too."""
    known = observations.read(store, run.summary.simulated)
    pairs = match(*ra_dec(sources), *ra_dec(known), SAME_OBJECT_ARCSEC, "all")
    newest = np.full(len(sources), -1)
    np.maximum.at(newest, pairs.left, pairs.right)
    return known.take(pa.array(newest, mask=newest < 0))


def observed(store: Store, run: Run, sources: pa.Table) -> pa.ChunkedArray:
    """The observed class of each of a run's sources, or null."""
    return _latest(store, run, sources)["spec_class"]


@dataclass(frozen=True)
class Outcome:
    """A run's sources that have been observed, with what was found in ``spec_class`` and ``spec_z``."""

    run: Run
    rows: pa.Table

    @classmethod
    def of(cls, store: Store, run: Run) -> "Outcome":
        found = _latest(store, run, run.sources(["ra", "dec"]))
        row_ids = np.flatnonzero(found["spec_class"].is_valid())
        row_ids = row_ids[is_first_at_its_place(run.rows(row_ids, ["ra", "dec"]))]
        labels = declared_table({name: found[name].take(row_ids) for name in ("spec_class", "spec_z")})
        return cls(run, side_by_side(labels, run.rows(row_ids)))

    def comparison(self) -> list[str]:
        """Yield against forecast, in words."""
        if not len(self.rows):
            return [f"No source of {self.run.name} has been followed up."]
        p_qso, min_p = floats(self.rows, "p_qso"), cuts_of(self.run).min_p
        is_quasar = np.array(self.rows["spec_class"]) == QUASAR
        groups = {f"p_qso >= {min_p:g}": p_qso >= min_p, f"p_qso < {min_p:g}": p_qso < min_p}
        lines = [
            f"With {words}: {is_quasar[group].sum():,} of {group.sum():,} observed proved quasars; "
            f"the forecast was {expected_yield(p_qso[group])}."
            for words, group in groups.items()
            if group.any()
        ]
        if (unscored := np.isnan(p_qso)).any():
            lines.append(
                f"With no score: {is_quasar[unscored].sum():,} of {unscored.sum():,} observed proved quasars."
            )
        z, z_phot = floats(self.rows, "spec_z")[is_quasar], floats(self.rows, "z_phot")[is_quasar]
        if n_compared := np.count_nonzero(~np.isnan(z + z_phot)):
            close = np.count_nonzero(np.abs(z_phot - z) < 0.1 * (1 + z))
            lines.append(
                f"z_phot is within 0.1 (1 + z) for {close:,} of the {n_compared:,} quasars with a redshift."
            )
        return lines

    def labels(self) -> pa.Table:
        """Measurements and observed classes, as ``train`` reads them. Scores are left out."""
        names = ["ra", "dec", "spec_class", "spec_z"]
        for survey in load_surveys().values():
            names += [field.name for field in survey.payload]
            names += [f"{survey.prefix}_{part}" for part in ("status", "sep", "p_match")]
        kept = [name for name in dict.fromkeys(names) if name in self.rows.schema.names]
        own = TableInfo.of(self.run.table.schema).provenance
        provenance = {key: value for key, value in own.items() if key in ("simulated", "software", "run")}
        info = TableInfo(f"{self.run.name}_labels", f"Follow-up of the run {self.run.name}", provenance)
        return self.rows.select(kept).replace_schema_metadata(info.metadata)
