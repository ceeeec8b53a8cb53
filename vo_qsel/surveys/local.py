"""A survey's rows from a file, a folder, or a HATS catalogue at a URL."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from vo_qsel.errors import InputError
from vo_qsel.home import home_folder
from vo_qsel.io.arrow.arrays import ra_dec
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.io.table_files import TableFiles
from vo_qsel.io.table_source import TableInMemory
from vo_qsel.options import Option
from vo_qsel.progress import Progress, silent
from vo_qsel.sky.ranges import Ranges
from vo_qsel.sky.regions import Region
from vo_qsel.sky.sorted.blocks import KEY
from vo_qsel.sky.sorted.external_sort import Spool
from vo_qsel.sky.sorted.sorting import ROW, sort_by_position, sort_partitions, sorted_copy_name
from vo_qsel.sky.tiles import Tile
from vo_qsel.surveys.columns.carried import own_overrides, read_catalog
from vo_qsel.surveys.columns.column_warnings import scope_to_survey
from vo_qsel.surveys.columns.header import ColumnChoices, chosen_names
from vo_qsel.surveys.columns.normalise import convert
from vo_qsel.surveys.columns.positions import position_option
from vo_qsel.surveys.columns.recognise import pick_columns, taken_names
from vo_qsel.surveys.declaration import carried_by
from vo_qsel.surveys.remote.hats import RemoteHats
from vo_qsel.surveys.survey import Survey
from vo_qsel.words import number_of

_HELD: dict[Path, TableInMemory] = {}


@contextmanager
def held_in_memory(path: Path, rows: pa.Table) -> Iterator[None]:
    """While the block runs, a catalogue at this path takes the file's rows from the caller, who wrote it."""
    _HELD[path] = TableInMemory(rows)
    try:
        yield
    finally:
        del _HELD[path]


class LocalCatalog:
    """A table of any size, under our column names. A large one is sorted into a copy that later runs reuse."""

    is_local = True

    def __init__(
        self,
        survey: Survey,
        path: Path,
        overrides: Mapping[str, str],
        near: Ranges | None,
        progress: Progress,
    ) -> None:
        self._files = files = TableFiles(path)
        self.simulated = "simulated" in TableInfo.of(files.schema).provenance
        source = _HELD.get(path, files)
        try:
            picks, notes, self.by_survey, self.surveys, _ = read_catalog(source, overrides, survey)
            survey = replace(survey, carries=tuple(each.name for each in self.surveys[1:]))
            position = (picks["ra"].name, picks["dec"].name)
            copy = home_folder() / "cache" / "sorted" / sorted_copy_name(files, survey, picks)
            self._table = sort_by_position(
                source,
                partial(_sources_and_positions, picks, survey),
                copy,
                progress,
                columns=chosen_names(picks),
                position=position,
                near=near,
            )
        except InputError as error:
            raise error.within(
                f"{path}, given as {survey.label}: ", partial(scope_to_survey, survey)
            ) from error
        self.taken = taken_names(picks)
        self.notes = [*files.notes, *notes]
        n_unplaced = self._table.n_without_position
        if n_unplaced == files.n_rows > 0:
            raise InputError(
                f"No row of {path} has a usable position in {self.taken['ra']!r} and {self.taken['dec']!r}. "
                "Name the right columns with ",
                scope_to_survey(survey, position_option()),
                ".",
            )
        if n_unplaced:
            self.notes.append(
                f"In {path.name}, {number_of(n_unplaced, 'row has', 'rows have')} no usable position: not used."
            )
        if isinstance(spool := self._table.blocks, Spool):
            self.notes.append(
                f"A sorted copy of {path.name} ({spool.n_bytes / 1e6:,.0f} MB) is kept for later runs, until pruned."
            )

    def fetch(self, region: Region, margin_arcsec: float = 0.0, progress: Progress = silent) -> pa.Table:
        """Rows in sky order. For a tile, some lie just beyond the margin, since dropping them costs a copy."""
        margin_deg = margin_arcsec / 3600
        rows = self._table.rows(region, margin_deg).drop_columns([KEY, ROW])
        return rows if isinstance(region, Tile) else rows.filter(region.contains(*ra_dec(rows), margin_deg))

    def count(self, region: Region, margin_arcsec: float = 0.0) -> int:
        return self._table.count(region, margin_arcsec / 3600)

    def provenance(self) -> dict[str, str]:
        files, n_unplaced = self._files, self._table.n_without_position
        stated = {"file": files.path.name, "rows": str(files.n_rows), "digest": files.version}
        return stated | ({"rows_without_position": str(n_unplaced)} if n_unplaced else {})


class HatsAtUrl(LocalCatalog):
    """It counts as local: it has no rate limit, so a cluster may share it, and its version is known at once.

    Its columns are recognised by their names and metadata, since their values would all have to be downloaded.
    """

    def __init__(self, survey: Survey, hats: RemoteHats, overrides: Mapping[str, str]) -> None:
        self._hats = hats
        self.simulated = "simulated" in TableInfo.of(hats.schema).provenance
        position = dict(zip(("ra", "dec"), hats.position, strict=True))
        overrides = {**{role: f"{name}:deg" for role, name in position.items()}, **overrides}
        try:
            reading = read_catalog(hats.schema.empty_table(), overrides, survey)
            overrides = own_overrides(overrides, survey)
            picks = pick_columns(hats.schema.empty_table(), overrides, survey).choices
            if any(picks[role].name != name for role, name in position.items()):
                raise InputError(
                    f"It is partitioned by {' and '.join(hats.position)}. To use other positions, copy it to a folder."
                )
            motions = {role: pick for role, pick in picks.items() if role in ("pmra", "pmdec")}
            if unitless := {role: f"{pick.name}:mas/yr" for role, pick in motions.items() if not pick.unit}:
                raise InputError(
                    "Its proper motions state no unit. Give it, as in ", Option("columns", unitless), "."
                )
        except InputError as error:
            raise error.within(
                f"{hats.name}, given as {survey.label}: ", partial(scope_to_survey, survey)
            ) from error
        carried = {role: pick for role, pick in reading.choices.items() if role not in picks}
        self.notes, self.by_survey, self.surveys = reading.notes, reading.by_survey, reading.surveys
        survey = replace(survey, carries=tuple(each.name for each in self.surveys[1:]))
        read = partial(_checked_sources_and_positions, picks, carried, survey, overrides, hats.schema)
        picks = carried | picks
        self._table, self.taken = sort_partitions(hats, read, chosen_names(picks)), taken_names(picks)

    def provenance(self) -> dict[str, str]:
        return {"url": self._hats.name, "rows": str(self._hats.n_rows), "digest": self._hats.version}


def _checked_sources_and_positions(
    picks: ColumnChoices,
    carried: ColumnChoices,
    survey: Survey,
    overrides: Mapping[str, str],
    schema: pa.Schema,
    rows: pa.Table,
) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    """Where a partition's values belie what the names suggested, the user must say which is right."""
    blanks = {kind: pa.nulls(len(rows), kind) for kind in set(schema.types)}
    columns = [
        rows[field.name] if field.name in rows.schema.names else blanks[field.type] for field in schema
    ]
    by_values = pick_columns(pa.Table.from_arrays(columns, schema=schema), overrides, survey).choices
    if doubted := [role for role in picks if role not in overrides and by_values.get(role) != picks[role]]:
        suggested = {
            role: f"{pick.name}:{pick.unit}".rstrip(":") if (pick := by_values.get(role)) else ""
            for role in doubted
        }
        raise InputError(
            f"The values of {', '.join(picks[role].name for role in doubted)} in the catalogue given as "
            f"{survey.label} are not what their names suggest. Say what they are. Going by the values, give ",
            scope_to_survey(survey, Option("columns", suggested)),
            ".",
        )
    return _sources_and_positions(carried | picks, survey, rows)


def _sources_and_positions(
    picks: ColumnChoices, survey: Survey, rows: pa.Table
) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    sources = convert(rows, picks, [survey, *carried_by(survey)])
    return sources, *ra_dec(sources)
