"""Tables sorted by a column of integer keys: sorting, merging, and finding the rows with some keys."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from vo_qsel.io.arrow.arrays import parallel_take
from vo_qsel.sky.ranges import Ranges, consecutive
from vo_qsel.sky.sphere import Integers

KEY = "vo_qsel:key"
"""The column of 64-bit integers by which rows are sorted."""

_MARKS = 1024


def sort_by_keys(rows: pa.Table, keys: Integers) -> pa.Table:
    """The rows in order of these keys, which become the column `KEY`. Ties keep their order."""
    rows = rows.append_column(KEY, pa.array(keys, pa.int64()))
    if (keys[1:] >= keys[:-1]).all():
        return rows.combine_chunks()
    return parallel_take(rows, pa.array(stable_order(keys)))


def stable_order(keys: Integers) -> Integers:
    """Sorting values is quicker than argsort, so each row's number rides in the low bits of its key."""
    if not len(keys):
        return keys
    row_bits = len(keys).bit_length()
    low, high = int(keys.min()), int(keys.max())
    shift = max((high - low).bit_length() + row_bits - 62, 0)
    packed = keys >> shift
    packed -= low >> shift
    packed <<= row_bits
    packed |= np.arange(len(keys))
    packed.sort()
    order = packed & ((1 << row_bits) - 1)
    # Only keys that differ in the bits shifted out may be out of order, and a stable sort mends so few quickly.
    return order[np.argsort(keys[order], kind="stable")] if shift else order


def merge(parts: Sequence[pa.Table]) -> pa.Table:
    """`sort_by_keys` tables as one. Ties keep the order of the tables."""
    rows = pa.concat_tables(parts)
    keys = keys_of(rows)
    return rows if (keys[1:] >= keys[:-1]).all() else rows.take(np.argsort(keys, kind="stable"))


def keys_of(rows: pa.Table) -> Integers:
    return rows[KEY].to_numpy()


def marks_of(rows: pa.Table) -> Integers:
    """An even sample of the keys, for `Block.marks`."""
    return keys_of(rows)[np.linspace(0, len(rows) - 1, min(len(rows), _MARKS)).astype(np.int64)]


def rows_in_ranges(rows: pa.Table, wanted: Ranges) -> pa.Table:
    """The sorted rows whose keys lie in half-open ranges."""
    starts, stops = np.searchsorted(keys_of(rows), wanted).T
    starts, stops = starts[stops > starts], stops[stops > starts]
    if (starts[1:] == stops[:-1]).all():
        return rows.slice(starts[0] if len(starts) else 0, (stops - starts).sum())
    return rows.take(consecutive(starts, stops))


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows, whose keys are known roughly without reading them."""

    n_rows: int
    marks: Integers
    """Rising keys, from the least to the greatest, with about as many rows between any two."""


class KeyIndex:
    """Which blocks may hold some keys, and about how many rows have them."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._numbers = np.flatnonzero([block.n_rows for block in blocks])
        filled = [blocks[number] for number in self._numbers.tolist()]
        self._spans = np.array([block.marks[[0, -1]] for block in filled], np.int64).reshape(-1, 2)
        marks = np.concatenate([np.empty(0, np.int64), *(block.marks for block in filled)])
        weights = np.repeat(
            [block.n_rows / len(block.marks) for block in filled], [len(block.marks) for block in filled]
        )
        order = np.argsort(marks)
        self._marks, self._rows_before = marks[order], np.append(0, np.cumsum(weights[order]))

    def meeting(self, wanted: Ranges) -> list[int]:
        """The numbers of the blocks whose least and greatest keys do not rule them out."""
        ended = np.searchsorted(wanted[:, 1], self._spans[:, 0], "right")
        begun = np.searchsorted(wanted[:, 0], self._spans[:, 1], "right")
        return self._numbers[begun > ended].tolist()

    def count(self, wanted: Ranges) -> int:
        return round(np.diff(self._rows_before[np.searchsorted(self._marks, wanted)]).sum())

    def steps(self, low: int, high: int, n_rows: int) -> list[Ranges]:
        """The keys from ``low`` up to ``high``, cut into ranges of about so many rows."""
        places = np.searchsorted(self._rows_before, np.arange(n_rows, self._rows_before[-1], n_rows)) - 1
        edges = np.unique(np.clip([low, *self._marks[places], high], low, high))
        return list(np.column_stack([edges[:-1], edges[1:]])[:, None])


class Blocks(ABC):
    """Where a sorted table's rows are kept: in numbered blocks, each sorted by `KEY`. Thread-safe."""

    index: KeyIndex

    @abstractmethod
    def read(self, number: int, wanted: Ranges) -> pa.Table:
        """The rows of one block whose keys lie in these ranges."""

    def keys(self, number: int, wanted: Ranges) -> Integers:
        return keys_of(self.read(number, wanted))

    def may_hold(self, number: int, wanted: Ranges) -> bool:
        """False only if the block has no row in these ranges."""
        return len(self.keys(number, wanted)) > 0

    def read_margin(
        self, number: int, wanted: Ranges, margin_deg: float, needed: tuple[str, ...]
    ) -> pa.Table:
        """`read`, for a block that only a region's margin enters. Columns that are not ``needed`` may be null."""
        return self.read(number, wanted)
