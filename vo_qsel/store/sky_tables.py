"""A table of any size, read a piece of sky at a time.

A small one is held in memory and a HATS catalogue is read where it lies. Any other is first copied in sky order.
"""

import os
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from vo_qsel.errors import InputError
from vo_qsel.parallel import on_all_cores
from vo_qsel.progress import Progress, silent
from vo_qsel.sky import healpix, ranges
from vo_qsel.sky.ranges import Ranges
from vo_qsel.sky.regions import Region
from vo_qsel.sky.sphere import Integers
from vo_qsel.store.spool import (
    KEY,
    KeyIndex,
    Piece,
    SavedPiece,
    Spool,
    job_name,
    keyed,
    keys_of,
    marks_of,
    taken,
    within,
)
from vo_qsel.tables.folders import TableFile, TableFiles

ROW = "vo_qsel:row"
"""The column that says where in the whole table a row stands."""
SORTED_BYTES = 64 << 20
"""So much of a table is sorted at a time."""

Placing = Callable[[pa.Table], tuple[pa.Table, np.ndarray, np.ndarray]]
"""From some of a file's rows to the columns that are kept of them, and their RA and Dec."""

NOWHERE = -(1 << 62)
"""Plus its number, the key of a row with no position."""

_LARGEST_PARTITION_BYTES = 512 << 20
_KEPT_PARTITIONS_BYTES, _KEPT_RIMS_BYTES = 256 << 20, 64 << 20
# Another program's rounding may put a row just outside its cell: by one cell of this order, or under a second.
_STRAY_ORDER, _STRAY_DEG = 20, 1 / 3600


def copy_name(files: TableFiles, *placing: object) -> str:
    """Names a sorted copy of these very files, made by the placing that the values describe."""
    return job_name(files.path, files.digest, files.is_small, SORTED_BYTES, *placing)


def sky_keys(ra_deg: np.ndarray, dec_deg: np.ndarray, row_numbers: Integers) -> Integers:
    """Order-29 cells. Rows with no position come before them, each with a key of its own."""
    keys = healpix.nested_index(ra_deg, dec_deg)
    unplaced = np.flatnonzero(keys < 0)
    keys[unplaced] = row_numbers[unplaced] + NOWHERE
    return keys


class SkyTable:
    """Rows come with `spool.KEY`, their order-29 cell, and `ROW`. Thread-safe, and small when pickled.

    Parameters
    ----------
    columns
        Those that ``placing`` needs, or None for all.
    position
        The columns that it takes RA and Dec from.
    copy_folder
        Where a sorted copy goes, if one is needed. What is there already must be of these very rows.
    near
        All that will be asked for lies in these cells. A small table then sorts, and gives, no rows beyond them.
    """

    def __init__(
        self,
        files: TableFiles,
        columns: Sequence[str] | None,
        position: tuple[str, str],
        placing: Placing,
        copy_folder: Path,
        progress: Progress = silent,
        near: Ranges | None = None,
    ) -> None:
        self.files, self._columns, self._placing, self._near = files, columns, placing, near
        self.copied_bytes = 0
        self._blocks: Sequence[SavedPiece | _Partition | _Whole]
        if self._can_stay_in_place(position):
            firsts = accumulate((file.n_rows for file in files.files), initial=0)
            self._blocks = [_Partition(*pair) for pair in zip(files.files, firsts, strict=False)]
        elif files.is_small:
            self._blocks = [_Whole(len(self._whole[1]), marks_of(keys_of(self._whole[1])))]
        else:
            self._blocks = saved = self._sorted_copy(copy_folder, progress)
            self.copied_bytes = sum(piece.n_bytes for piece in saved)
        files.let_go()
        self._index = KeyIndex(self._blocks)
        self._kept, self._rims = _Recent(_KEPT_PARTITIONS_BYTES), _Recent(_KEPT_RIMS_BYTES)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_whole"}

    def _can_stay_in_place(self, position: tuple[str, str]) -> bool:
        files = self.files
        share = len(self._columns or files.schema) / len(files.schema)
        fits = max(file.n_bytes for file in files.files) * share <= _LARGEST_PARTITION_BYTES
        return bool(files.hats and files.hats.position == position and fits)

    def _numbered(self, raw: pa.Table, first_row: int) -> tuple[pa.Table, Integers]:
        """The rows with `ROW`, and their keys."""
        rows, ra, dec = self._placing(raw)
        numbers = np.arange(first_row, first_row + len(raw))
        return rows.replace_schema_metadata().append_column(ROW, pa.array(numbers)), sky_keys(
            ra, dec, numbers
        )

    def _sorted(self, raw: pa.Table, first_row: int) -> pa.Table:
        return keyed(*self._numbered(raw, first_row))

    @cached_property
    def _whole(self) -> tuple[pa.Table, pa.Table]:
        """A small table as it is, and its row numbers in sky order. A cone then copies only its own rows."""
        rows, keys = self._numbered(self.files.read(self._columns), 0)
        kept = np.arange(len(keys))
        if self._near is not None:
            kept = np.flatnonzero(ranges.holds(self._near, keys) | (keys < 0))
        return rows.combine_chunks(), keyed(pa.table({ROW: kept}), keys[kept])

    def _gathered(self, parts: list[pa.Table]) -> pa.Table:
        """Parts of blocks as one table, with every column."""
        if not (parts := [part for part in parts if len(part)]):
            return self.no_rows
        found = pa.concat_tables(parts)
        if isinstance(self._blocks[0], _Whole):
            return taken(self._whole[0], found[ROW]).append_column(KEY, found[KEY])
        return found

    @cached_property
    def no_rows(self) -> pa.Table:
        return self._sorted(self.files.schema_of(self._columns).empty_table(), 0)

    def _sorted_copy(self, folder: Path, progress: Progress) -> list[SavedPiece]:
        spool, part_rows = Spool(folder), self.files.rows_within(SORTED_BYTES)
        if spool.n_rows < self.files.n_rows or not spool.pieces:
            parts = islice(enumerate(self.files.parts(part_rows, self._columns)), len(spool.pieces), None)
            pieces = on_all_cores(
                lambda part: Piece(self._sorted(part[1], part[0] * part_rows), Counter()), parts
            )
            for _ in spool.filling(pieces):
                progress(f"Sorting {self.files.path.name}", spool.n_rows, self.files.n_rows)
        for piece in spool.pieces:
            os.utime(piece.path)  # Pruning spares what was used lately.
        return spool.pieces

    def count(self, region: Region, margin_deg: float = 0.0) -> int:
        """About how many rows a region holds. 0 is exact, and holds for the margin too."""
        if estimate := self._index.count(region.outline):
            return estimate
        wanted = region.index_ranges(margin_deg + _STRAY_DEG)
        return int(
            any(
                isinstance(self._blocks[number], _Partition) or len(within(self._block(number), wanted))
                for number in self._index.meeting(wanted)
            )
        )

    def rows(self, region: Region, margin_deg: float = 0.0, outside_needs: Sequence[str] = ()) -> pa.Table:
        """Every row within the margin of a region, once, and some beyond: those of its cover of cells.

        If only some columns are needed of the rows outside it, the rest may be null, unless a row shares its
        position with another. This is for a placing that keeps the file's own columns.
        """
        wanted = region.index_ranges(margin_deg + _STRAY_DEG)
        numbers = self._index.meeting(wanted)
        # Of a partition that the region does not enter, only the rim can be within the margin.
        is_partitioned = self._blocks and isinstance(self._blocks[0], _Partition)
        outside = set(numbers).difference(self._index.meeting(region.outline)) if is_partitioned else ()
        parts = [
            within(
                self._rim(number, margin_deg, tuple(outside_needs))
                if number in outside
                else self._block(number),
                wanted,
            )
            for number in numbers
        ]
        return self._gathered(parts)

    def unplaced(self, n_rows: int) -> list[Ranges]:
        """The rows with no position, as ranges of about so many for `between`."""
        return [step for step in self._index.steps(NOWHERE, 0, n_rows) if self._index.meeting(step)]

    def between(self, wanted: Ranges) -> pa.Table:
        parts = [within(self._block(number), wanted) for number in self._index.meeting(wanted)]
        return self._gathered(parts)

    @cached_property
    def n_unplaced(self) -> int:
        numbers = self._index.meeting(np.array([[NOWHERE, 0]]))
        return sum(int(np.searchsorted(keys_of(self._block(number)), 0)) for number in numbers)

    def _block(self, number: int) -> pa.Table:
        block = self._blocks[number]
        if isinstance(block, _Partition):
            return self._kept.get(number, lambda: self._read_partition(block, self._columns))
        return block.read() if isinstance(block, SavedPiece) else self._whole[1]

    def _read_partition(self, partition: "_Partition", columns: Sequence[str] | None) -> pa.Table:
        rows = self._sorted(self.files.read_file(partition.file, columns), partition.first_row)
        start, stop = np.searchsorted(keys := keys_of(rows), partition.span)
        strays = np.concatenate([keys[:start], keys[stop:]])
        shift = healpix.shift_to(_STRAY_ORDER)
        around = healpix.neighbourhoods(np.maximum(strays, 0) >> shift, _STRAY_ORDER) << shift
        if n_far := np.count_nonzero((strays < 0) | ~partition.holds(around).any(axis=1)):
            raise InputError(
                f"{n_far:,} rows of {partition.file.path} have no position in that file's cell, so the HATS "
                "catalogue is damaged. Give its dataset folder instead, to have it read as plain files."
            )
        return rows

    def _rim(self, number: int, margin_deg: float, needed: tuple[str, ...]) -> pa.Table:
        partition, order = self._blocks[number], healpix.order_wider_than(margin_deg + _STRAY_DEG)
        assert isinstance(partition, _Partition)

        def rim_of(rows: pa.Table) -> pa.Table:
            return rows.take(np.flatnonzero(partition.is_on_rim(keys_of(rows), order)))

        def cut() -> pa.Table:
            if needed and number not in self._kept:
                rim = rim_of(self._read_partition(partition, needed))
                if np.diff(keys_of(rim)).all():
                    return pa.concat_tables([self.no_rows, rim], promote_options="default")
            return rim_of(self._block(number))

        return self._rims.get((number, order, needed), cut)


@dataclass(frozen=True, eq=False)
class _Whole:
    n_rows: int
    marks: Integers


@dataclass(frozen=True)
class _Partition:
    """A file of a HATS catalogue. Its rows are taken to be spread evenly over its cell."""

    file: TableFile
    first_row: int

    @property
    def n_rows(self) -> int:
        return self.file.n_rows

    @cached_property
    def span(self) -> Integers:
        order, index = self.file.cell or (0, 0)
        return ranges.of_cells(np.array([index]), order)[0]

    @property
    def marks(self) -> Integers:
        low, high = self.span.tolist()
        return np.array([low + (high - 1 - low) * step // 63 for step in range(64)])

    def holds(self, keys: Integers) -> np.ndarray:
        return (keys >= self.span[0]) & (keys < self.span[1])

    def is_on_rim(self, keys: Integers, order: int) -> np.ndarray:
        """Which keys are outside, or in a cell of this order that touches the edge.

        A nested index interleaves the bits of x and y, and on the edge those of one of them are all alike.
        """
        below = int(self.span[1] - self.span[0] - 1) & ~((1 << healpix.shift_to(order)) - 1)
        on_rim = ~self.holds(keys)
        for axis in (below & 0x5555555555555555, below & 0x2AAAAAAAAAAAAAAA):
            bits = keys & axis
            on_rim |= (bits == 0) | (bits == axis)
        return on_rim


class _Recent:
    """The tables last asked for, up to a size. Of threads that want the same one, one makes it."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._tables: OrderedDict[Hashable, tuple[pa.Table, int]] = OrderedDict()
        self._n_bytes = 0
        self._lock = threading.Lock()
        self._making: dict[Hashable, threading.Lock] = {}

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return _Recent, (self._max_bytes,)

    def __contains__(self, name: Hashable) -> bool:
        return name in self._tables

    def get(self, name: Hashable, make: Callable[[], pa.Table]) -> pa.Table:
        with self._making.setdefault(name, threading.Lock()):
            with self._lock:
                if name in self._tables:
                    self._tables.move_to_end(name)
                    return self._tables[name][0]
            table = make()
            with self._lock:
                self._tables[name] = table, table.nbytes
                self._n_bytes += table.nbytes
                while self._n_bytes > self._max_bytes and len(self._tables) > 1:
                    self._n_bytes -= self._tables.popitem(last=False)[1][1]
            return table
