"""Putting a table in sky order.

A small one is held in memory and a HATS catalogue is read where it lies. Any other is first copied in sorted parts.
"""

import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from vo_qsel.io.table_files import TableFiles
from vo_qsel.io.table_source import TableInMemory, TableSource
from vo_qsel.parallel import on_all_cores
from vo_qsel.progress import Progress
from vo_qsel.sky import healpix, ranges
from vo_qsel.sky.ranges import Ranges
from vo_qsel.sky.sorted.blocks import (
    Block,
    Blocks,
    KeyIndex,
    marks_of,
    rows_in_ranges,
    sort_by_keys,
)
from vo_qsel.sky.sorted.external_sort import Spool, TileResult, job_name
from vo_qsel.sky.sorted.hats_partitions import HatsPartitions, PartitionFiles, can_stay_in_place
from vo_qsel.sky.sorted.table import NO_POSITION, SkySortedTable

ROW = "vo_qsel:row"
"""The column that says where in the unsorted table a row stands."""
SORTED_BYTES = 64 << 20
"""So much of a table is sorted at a time."""
_BATCHES_IN_A_PART = 16

PositionReader = Callable[[pa.Table], tuple[pa.Table, np.ndarray, np.ndarray]]
"""From some of a table's rows to the columns that are kept of them, and their RA and Dec in degrees."""


def sorted_copy_name(files: TableFiles, *reading: object) -> str:
    """A folder's name for a sorted copy of these very files. ``reading`` says all that decides its columns."""
    return job_name(files.path, files.digest, files.is_small, SORTED_BYTES, *reading)


def sort_by_position(
    source: TableSource,
    read_positions: PositionReader,
    copy_folder: Path,
    progress: Progress,
    *,
    columns: Sequence[str] | None = None,
    position: tuple[str, str] | None = None,
    near: Ranges | None = None,
) -> SkySortedTable:
    """The rows gain the columns `ROW` and `blocks.KEY`.

    Parameters
    ----------
    copy_folder
        Where a sorted copy goes, if one is needed. What is there already must be of these very rows.
    columns
        Those that ``read_positions`` needs, or None for all.
    position
        The columns that it takes RA and Dec from. With these, a HATS catalogue can be read where it lies.
    near
        All that will be asked for lies in these cells. A small table then sorts, and gives, no rows beyond them.
    """
    sort = partial(_sort_part, read_positions)
    blocks: Blocks
    if isinstance(source, TableFiles) and can_stay_in_place(source, columns, position):
        blocks = HatsPartitions(source, columns, sort)
    elif source.is_small:
        blocks = _MemoryBlocks(source, columns, partial(sort, near=near))
    else:
        blocks = _sorted_copy(source, columns, sort, copy_folder, progress)
    source.release()
    return SkySortedTable(blocks, sort(source.schema_of(columns).empty_table(), 0))


def sort_partitions(
    files: PartitionFiles, read_positions: PositionReader, columns: Sequence[str]
) -> SkySortedTable:
    """`sort_by_position` for a HATS catalogue that can only be read where it lies."""
    sort = partial(_sort_part, read_positions)
    return SkySortedTable(
        HatsPartitions(files, columns, sort), sort(files.schema_of(columns).empty_table(), 0)
    )


def _sort_part(
    read_positions: PositionReader, part: pa.Table, first_row: int, near: Ranges | None = None
) -> pa.Table:
    rows, ra_deg, dec_deg = read_positions(part)
    numbers, keys = np.arange(first_row, first_row + len(rows)), healpix.nested_index(ra_deg, dec_deg)
    nowhere = np.flatnonzero(keys < 0)
    keys[nowhere] = numbers[nowhere] + NO_POSITION
    rows = rows.replace_schema_metadata().append_column(ROW, pa.array(numbers))
    if near is not None and not (is_kept := ranges.holds(near, keys) | (keys < 0)).all():
        rows, keys = rows.filter(is_kept), keys[is_kept]
    return sort_by_keys(rows, keys)


def _sorted_copy(
    source: TableSource,
    columns: Sequence[str] | None,
    sort: Callable[[pa.Table, int], pa.Table],
    folder: Path,
    progress: Progress,
) -> Spool:
    part_rows = source.rows_within(SORTED_BYTES)
    spool = Spool(folder, part_rows // _BATCHES_IN_A_PART + 1)
    if spool.n_rows < source.n_rows or not spool.tiles:
        parts = islice(enumerate(source.parts(part_rows, columns)), len(spool.tiles), None)
        for _ in spool.append_all(
            on_all_cores(lambda part: TileResult(sort(part[1], part[0] * part_rows)), parts)
        ):
            progress(f"Sorting {source.name}", spool.n_rows, source.n_rows)
    for tile in spool.tiles:
        os.utime(tile.path)  # Pruning spares what was used lately.
    return spool


class _MemoryBlocks(Blocks):
    """A small table's parts, each sorted on a core of its own."""

    def __init__(
        self, source: TableSource, columns: Sequence[str] | None, sort: Callable[[pa.Table, int], pa.Table]
    ) -> None:
        self._source, self._columns, self._sort = source, columns, sort
        self.index = KeyIndex([Block(len(part), marks_of(part)) for part in self._parts])

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's worker reads the rows for itself."""
        return {name: value for name, value in vars(self).items() if name != "_parts"}

    @cached_property
    def _parts(self) -> list[pa.Table]:
        rows = self._source.read(self._columns)
        n_rows = TableInMemory(rows).rows_within(SORTED_BYTES)
        starts = range(0, len(rows), n_rows)
        return list(on_all_cores(lambda start: self._sort(rows.slice(start, n_rows), start), starts))

    def read(self, number: int, wanted: Ranges) -> pa.Table:
        return rows_in_ranges(self._parts[number], wanted)
