"""A run as its page needs it: a few columns in memory, to be cut again, boxed, sorted and paged at once."""

import math
import threading
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from vo_qsel.errors import InputError, LimitError
from vo_qsel.io.arrow.arrays import floats
from vo_qsel.observing.forecast import Yield, expected_yield
from vo_qsel.parallel import on_all_cores
from vo_qsel.selection.candidates.cuts import CUT_COLUMNS, as_if_cut, cuts_of, passes_cuts
from vo_qsel.selection.candidates.known import KNOWN_COLUMNS, SPECTRUM_COLUMNS, with_known
from vo_qsel.server.web.address import Query
from vo_qsel.server.web.colours import colour_planes
from vo_qsel.server.web.ids import id_column, primary_id
from vo_qsel.sky.sphere import lies_across_ra_zero
from vo_qsel.store.records import Run
from vo_qsel.surveys.declaration import load_surveys

PAGE_ROWS = 25
LEAST_P = 0.01
"""The slider's lower end. Every source that could be a candidate there is held; others may be sampled."""
BACKDROP_ROWS = 50_000
"""About how many of the others are held at first, for the plots."""
HELD_ROWS = 2_000_000
"""About how many of the others are held once they are to be listed."""
MOST_DOWNLOADED = 500_000
_MOST_PLOTTED = (10_000, 7_000, 3_000)
"""Of the sources that could be candidates, those that are too unlikely, and those that fail another cut."""
_VIEWS_KEPT = 4
_SHOWN = ("row_id", "ra", "dec", "p_qso", "z_phot", "i0", "qsel_flags")

Rows = NDArray[np.intp]


class Figures(NamedTuple):
    """What a threshold gives, if the model's probabilities are right."""

    n_candidates: int
    n_known: int
    quasars: Yield
    purity: float | None
    kept: float | None
    """The share of the quasars expected among all the sources that pass the other cuts."""


class RunView:
    """Holds every source that could be a candidate and one in ``stride`` of the rest, by ``row_id``. Thread-safe."""

    def __init__(self, run: Run, stride: int = 1) -> None:
        self.run, self.stride = run, stride
        self.cuts = cuts_of(run)
        self.least_p = min(LEAST_P, self.cuts.min_p)
        self.labels = {survey.prefix: survey.label for survey in load_surveys().values()}
        self.primary_id, self.id_name = primary_id(run), id_column(run)
        self.planes = colour_planes(run)
        self.colours = {colour.name: colour for plane in self.planes.values() for colour in plane}
        self._all_quasars = 0.0
        self.table = self._read()
        self._row_ids = self.table["row_id"].to_numpy()
        self._score = floats(self.table, "score")
        self._is_known = self.table["known_by"].is_valid().to_numpy()
        self._wraps = lies_across_ra_zero(ra_deg := floats(self.table, "ra"))
        self._plottable = {name: floats(self.table, name) for name in ("dec", "z_phot", "i0")}
        self._plottable["sky_x"] = self.sky_x(ra_deg)
        self._orders: dict[tuple[str, bool], Rows] = {}

    def _read(self) -> pa.Table:
        any_p = replace(self.cuts, min_p=0.0)
        statuses = [f"{prefix}_status" for prefix in self.labels]
        first = next(iter(self.planes.values()), ())
        id_name = self.id_name or "row_id"
        wanted = [*_SHOWN, *KNOWN_COLUMNS, *SPECTRUM_COLUMNS, *CUT_COLUMNS, *statuses, id_name]
        wanted += [name for colour in first for name in colour.columns]
        columns = self.run.table.columns_among(wanted)

        def held_of(batch: pa.Table) -> tuple[pa.Table, float]:
            # A source that fails another cut gets a score that no threshold admits.
            score = np.where(passes_cuts(any_p, batch), floats(batch, "p_qso"), -1.0)
            is_held = (score >= self.least_p) | (batch["row_id"].to_numpy() % self.stride == 0)
            rows = with_known(batch.filter(is_held))
            held = {
                **{name: rows[name] for name in (*_SHOWN, *KNOWN_COLUMNS) if name in rows.schema.names},
                **{name: pc.equal(rows[name], "matched") for name in statuses if name in columns},
                **{colour.name: pa.array(colour.of(rows), from_pandas=True) for colour in first},
                "id": rows[id_name],
                "score": score[is_held],
            }
            return pa.table(held), float(score[score > 0].sum())

        def held_in(file: Path) -> list[tuple[pa.Table, float]]:
            return [
                held_of(pa.table(batch)) for batch in replace(self.run.table, files=(file,)).reader(columns)
            ]

        nothing = held_of(self.run.table.schema.empty_table().select(columns))
        parts, sums = zip(nothing, *chain(*on_all_cores(held_in, self.run.table.files)), strict=True)
        self._all_quasars = sum(sums)
        return pa.concat_tables(parts).combine_chunks()

    def sky_x(self, ra_deg: NDArray[np.floating]) -> NDArray[np.floating]:
        """RA as plotted: from -180 to 180 where that keeps the field in one piece."""
        return np.where(ra_deg > 180, ra_deg - 360, ra_deg) if self._wraps else ra_deg

    def values(self, name: str) -> NDArray[np.floating]:
        """A quantity that can be plotted. The first two colours are read with the rest, and others when asked for."""
        if name not in self._plottable:
            if (colour := self.colours.get(name)) is None:
                raise InputError(f"This run has no {name[:80]!r} to plot or to sort by.")
            if name in self.table.schema.names:
                return floats(self.table, name)
            columns = self.run.table.columns_among(colour.columns)
            self._plottable[name] = colour.of(self.run.table.reader(columns, self._row_ids).read_all())
        return self._plottable[name]

    def figures(self, min_p: float) -> Figures:
        p_qso = self._score[is_candidate := self._is_candidate(min_p)]
        quasars = expected_yield(p_qso)
        purity = quasars.mean / len(p_qso) if len(p_qso) else None
        kept = quasars.mean / self._all_quasars if quasars.mean else None
        return Figures(
            len(p_qso), int(np.count_nonzero(self._is_known & is_candidate)), quasars, purity, kept
        )

    def steps(self, figures: Figures, min_p: float) -> dict[str, int]:
        """The run's counts, with those that depend on the threshold made again. A run stores them by their words."""
        steps = {}
        for words, count in self.run.summary.counts.items():
            if words.startswith("candidates, with p_qso"):
                steps[f"candidates, with p_qso >= {min_p:g}"] = figures.n_candidates
            else:
                is_new = words.startswith("of them new")
                steps[words] = figures.n_candidates - figures.n_known if is_new else count
        return steps

    def _is_candidate(self, min_p: float) -> NDArray[np.bool_]:
        if not self.least_p <= min_p <= 1:
            raise InputError(f"The least p_qso must be from {self.least_p:g} to 1, not {min_p:g}.")
        return self._score >= min_p

    def matching(self, query: Query) -> Rows:
        """The rows that a query lists, in its order. By default that is the order of a download."""
        is_candidate = self._is_candidate(query.min_p)
        is_listed = (
            is_candidate | query.all if query.row_ids is None else np.isin(self._row_ids, query.row_ids)
        )
        if query.hides_known:
            is_listed &= ~self._is_known
        if "z_phot" in query.box:  # That plot draws only the candidates.
            is_listed &= is_candidate
        for name, (low, high) in query.box.items():
            values = self.values(name)
            is_listed &= (values >= low) & (values <= high)
        order = self._order(query.sort, query.descending)
        return order[is_listed[order]]

    def row_ids(self, rows: Rows) -> NDArray[np.int64]:
        return self._row_ids[rows]

    def listed_table(self, query: Query) -> pa.Table:
        """Every column of the sources that a query lists, with ``is_candidate`` and the recipe at its threshold."""
        rows = self.matching(query)
        if len(rows) > MOST_DOWNLOADED or (self.stride > 1 and query.all):
            raise LimitError(
                f"Up to {MOST_DOWNLOADED:,} rows can be taken as they are listed, from a run of up to "
                f"{HELD_ROWS:,} sources. List only the candidates, draw a smaller box, or download all sources."
            )
        return as_if_cut(self.run, self.run.rows(self.row_ids(rows)), replace(self.cuts, min_p=query.min_p))

    def _order(self, name: str, descending: bool) -> Rows:
        """Ties keep the order of ``row_id``, and nulls come last."""
        if (name, descending) not in self._orders:
            is_held = name in self.table.schema.names
            column = self.table[name].combine_chunks() if is_held else pa.array(self.values(name))
            order = pc.array_sort_indices(column, order="descending" if descending else "ascending")
            self._orders[name, descending] = order.to_numpy().astype(np.int32)
        return self._orders[name, descending]

    @cached_property
    def plotted(self) -> Rows:
        """The rows to plot: the few likely ones must not be thinned for the sake of the many others."""
        if len(self.table) <= sum(_MOST_PLOTTED):
            return np.arange(len(self.table))
        is_likely, is_cut = self._score >= self.least_p, self._score < 0
        kinds = [is_likely, ~is_likely & ~is_cut, is_cut]
        return np.concatenate(list(map(_even_sample, kinds, _MOST_PLOTTED)))

    def points(self, colours: list[str]) -> dict[str, list[float | None]]:
        rows = self.plotted
        exact = {"row_id": self._row_ids, "score": self._score, "known": self._is_known.view(np.int8)}
        points = {name: values[rows].tolist() for name, values in exact.items()}
        for name in ("sky_x", "dec", "z_phot", "i0", *colours):
            values = self.values(name)[rows].astype(float).round(6 if name in ("sky_x", "dec") else 3)
            points[name] = pa.array(values, mask=~np.isfinite(values)).to_pylist()
        return points


def _even_sample(is_wanted: NDArray[np.bool_], most: int) -> Rows:
    rows = np.flatnonzero(is_wanted)
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(np.intp)]


def view_of(run: Run, query: Query | None = None) -> RunView:
    """A view that holds all that a query lists. The one that holds little but the candidates opens sooner."""
    lists_others = query is not None and (query.all or query.row_ids is not None)
    return _view(run, max(1, math.ceil(run.table.n_rows / (HELD_ROWS if lists_others else BACKDROP_ROWS))))


# With a condition, others wait while a view is built, so a page's first requests do not each read the whole run.
@cached(LRUCache(_VIEWS_KEPT), key=lambda run, stride: (run.folder, stride), condition=threading.Condition())
def _view(run: Run, stride: int) -> RunView:
    """A run's folder never changes, nor is it reused."""
    return RunView(run, stride)
