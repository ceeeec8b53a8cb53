"""Primary rows from a user's table. Every row is kept, and the user's own columns come through unchanged."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from vo_qsel.io.arrow.arrays import floats, ra_dec, side_by_side
from vo_qsel.io.column_registry import declared_schema, declared_table
from vo_qsel.io.table_source import TableSource
from vo_qsel.matching.counterparts import OpenSurvey
from vo_qsel.models.interface import Model
from vo_qsel.models.own_columns import find_own_columns
from vo_qsel.progress import Progress
from vo_qsel.selection import plan
from vo_qsel.selection.candidates.counts import Counts
from vo_qsel.selection.candidates.known import KNOWN_COLUMNS
from vo_qsel.selection.notes import NO_POSITIONS, is_simulated, no_magnitudes_error
from vo_qsel.selection.plan import PrimaryRows, PrimarySource
from vo_qsel.selection.primary.name_collisions import arrange, differing_columns
from vo_qsel.selection.request import DEFAULT_PRIMARY
from vo_qsel.selection.survey_choice import reads_photometry
from vo_qsel.sky.ranges import Ranges
from vo_qsel.sky.regions import AllSky, Moc, Patches, Region
from vo_qsel.store.parquet_files import SKY_INDEX
from vo_qsel.store.user_rows import UserRows
from vo_qsel.surveys.columns.column_warnings import no_bands_error
from vo_qsel.surveys.columns.header import ColumnChoice, chosen_names
from vo_qsel.surveys.columns.normalise import convert
from vo_qsel.surveys.columns.recognise import Reading, pick_columns, taken_names
from vo_qsel.surveys.declaration import load_declared, load_surveys, survey_named
from vo_qsel.surveys.repeats import count_close

BATCH_ROWS = 135_000
"""With a power of two, one row's values in different bands would collide in the processor's cache."""
_TILE_BYTES = 64 << 20
_MOST_TILES_SPANNED = 8


def read_for_model(
    table: TableSource, model: Model, overrides: Mapping[str, str], survey: str | None
) -> Reading:
    """The table's column for each of ours, and for each of the model's own."""
    own, overrides = find_own_columns(model.own_columns, table.schema, overrides)
    reading = pick_columns(
        table, overrides, bands_of=survey, must_settle=reads_photometry(model) or bool(model.surveys)
    )
    return reading._replace(
        choices=reading.choices | {ours: ColumnChoice(name) for ours, name in own.items()}
    )


def check_magnitudes(table: TableSource, reading: Reading, model: Model) -> None:
    """Refuse a table of which the model could score no row, when no optical survey is to be fetched for it."""
    if model.needs_sdss and reading.choices.keys().isdisjoint(
        survey_named(DEFAULT_PRIMARY).detection_columns
    ):
        raise no_magnitudes_error(table, reading.surveys, model)
    if reads_photometry(model) and not reading.has_bands:
        raise no_bands_error(table, reading.surveys)


class _UsersTable(PrimarySource):
    def __init__(self, table: TableSource, reading: Reading, notes: Sequence[str]) -> None:
        choices, self.brought, self.by_survey = reading.choices, reading.surveys, reading.by_survey
        self.target = f"the table {table.name}" if table.name else "a table"
        self.to_sources = partial(convert, picks=choices, surveys=list(load_declared().values()))
        self.columns_read, self.columns_taken = chosen_names(choices), taken_names(choices)
        self.has_motions, self.notes = "pmra" in choices, notes

    def _counts(self, sources: pa.Table) -> Counts:
        return Counts(close_to_another=count_close(*ra_dec(sources)))


class TableInOrder(_UsersTable):
    """For ``classify``: a tile is some consecutive rows, and its result is only the columns to add to them."""

    def __init__(self, table: TableSource, reading: Reading) -> None:
        super().__init__(table, reading, [*table.notes, *reading.notes])
        self._table = table

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's worker is sent each tile's rows, and has no need of the table."""
        return {name: value for name, value in vars(self).items() if name != "_table"}

    def tiles(self, others: Sequence[OpenSurvey]) -> Iterator[pa.Table]:
        return self.parts(self.columns_read)

    def parts(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        """The rows of each tile, with these of the user's columns, or with all."""
        n_rows = BATCH_ROWS if self._table.is_small else min(BATCH_ROWS, self._table.rows_within(_TILE_BYTES))
        return self._table.parts(n_rows, columns)

    def open_tile(self, tile: pa.Table) -> tuple[Region, Callable[[Progress], PrimaryRows]]:
        sources = self.to_sources(tile)
        return AllSky(), lambda _: PrimaryRows(sources, self._counts(sources), own=tile)

    def lay_out(
        self, rows: PrimaryRows, scored: pa.Table, sources: pa.Table
    ) -> tuple[pa.Table, Sequence[str]]:
        position = sources.select([name for name in ("ra", "dec") if name in sources.schema.names])
        return side_by_side(position, scored), ()

    def counts_in_words(self, counts: Counts) -> dict[str, int]:
        return {"rows": counts.sources}


class TableInSkyOrder(_UsersTable):
    """For ``select``: a tile is a range of sky cells. ``scratch`` must last until the work is done."""

    def __init__(self, table: TableSource, reading: Reading, scratch: Path, progress: Progress) -> None:
        super().__init__(
            table, reading, [*reading.notes, *[NO_POSITIONS] * ("ra" not in reading.choices), *table.notes]
        )
        self.is_simulated, self.version = is_simulated(table), table.version
        changed: set[str] = set()
        errors: list[Counter[float]] = []
        read = partial(_read_positions, self.to_sources, changed, errors)
        self._rows = UserRows(table, read, scratch, progress)
        self.n_rows, self.errors_arcsec = table.n_rows, sum(errors, Counter[float]())
        """How many rows have each position error, rounded up."""
        shared = set(self.to_sources(self._rows.schema.empty_table()).schema.names) & set(table.schema.names)
        self._unchanged = shared - changed
        """The user's columns that have one of our names, and hold in every row just what we read from them."""
        self._reserved = _names_read_later()

    def give_up_names(self, ours: Collection[str]) -> None:
        """Let these columns of ours hold other values than the user's, which are then renamed."""
        self._unchanged -= {*ours}
        self.columns_read = [name for name in self.columns_read if name.lower() not in ours]

    def tiles(self, others: Sequence[OpenSurvey], most_rows: int = sys.maxsize) -> list[Ranges]:
        steps = self._rows.steps(min(plan.TILE_ROWS, most_rows), _TILE_BYTES)
        if not any(other.catalog.is_local for other in others):
            return steps
        return [part for step in steps for part in self._split_range(step, others)] or steps

    def _split_range(self, step: Ranges, others: Sequence[OpenSurvey]) -> Iterator[Ranges]:
        """The step, halved until the sky that its rows span holds a bounded part of each local catalogue."""
        if not (extent := self._rows.sorted.extent(step)):
            return
        first, last = max(extent[0], 0), extent[1]
        if first < last:
            span, most = Moc([first, last + 1]), _MOST_TILES_SPANNED * plan.TILE_ROWS
            if any((other.catalog.count(span) or 0) > most for other in others):
                middle = (first + last + 1) // 2
                yield from self._split_range(np.array([[step[0, 0], middle]]), others)
                yield from self._split_range(np.array([[middle, step[0, 1]]]), others)
                return
        yield step

    def open_tile(self, tile: Ranges) -> tuple[Patches, Callable[[Progress], PrimaryRows]]:
        own, input_row, sky_index = self._rows.part(tile)
        sources = side_by_side(self.to_sources(own), declared_table({"input_row": input_row}))
        return Patches(*ra_dec(sources), 0.0), lambda _: PrimaryRows(
            sources, self._counts(sources), sky_index, own
        )

    def lay_out(
        self, rows: PrimaryRows, scored: pa.Table, sources: pa.Table
    ) -> tuple[pa.Table, Sequence[str]]:
        assert rows.own is not None
        no_position = declared_table(dict.fromkeys(("ra", "dec"), pa.nulls(len(sources))))
        position = sources.select(["ra", "dec"]) if "ra" in sources.schema.names else no_position
        ours = side_by_side(position, scored, sources)
        arranged = arrange(rows.own.schema, ours.schema, self._unchanged, self.columns_read, self._reserved)
        return arranged.join(rows.own, ours).append_column(
            SKY_INDEX, pa.array(rows.sky_index)
        ), arranged.notes

    def counts_in_words(self, counts: Counts) -> dict[str, int]:
        return {"rows in the table": counts.sources}


def _read_positions(
    to_sources: Callable[[pa.Table], pa.Table],
    changed: set[str],
    errors_arcsec: list[Counter[float]],
    own: pa.Table,
) -> tuple[np.ndarray, np.ndarray]:
    """Sorting passes over every row, so it also collects the errors, and the columns that we change in reading them."""
    sources = to_sources(own)
    changed.update(differing_columns(own, sources))
    errors = np.ceil(100 * floats(sources, "pos_err_major")) / 100
    values, counts = np.unique(errors[~np.isnan(errors)], return_counts=True)
    errors_arcsec.append(Counter(dict(zip(values.tolist(), counts.tolist(), strict=True))))
    return ra_dec(sources)


def _names_read_later() -> set[str]:
    """Names that a user's column may not keep, as targets, follow-up and ``qsel.candidates`` would trust it."""
    listed = set(declared_schema("qsel.candidates").names) - {"candidate_id", "run", "model", "simulated"}
    return listed.union(KNOWN_COLUMNS) | {
        field.name for survey in load_surveys().values() for field in survey.payload
    }
