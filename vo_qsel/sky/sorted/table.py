"""The one table sorted by sky position. Its key is each row's order-29 nested HEALPix cell."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from vo_qsel.sky.ranges import Ranges
from vo_qsel.sky.regions import Region
from vo_qsel.sky.sorted.blocks import Blocks, merge

NO_POSITION = -(1 << 62)
"""The key of a row with no position is this plus the row's number, so such rows come first, in their order."""
STRAY_DEG = 1 / 3600
"""Another program's rounding may put a row this far outside the cell that it was filed under."""


class SkySortedTable:
    """A table of any size, read a piece of sky at a time. Thread-safe, and small when pickled.

    ``no_rows`` has its columns, the last of which is `blocks.KEY`.
    """

    def __init__(self, blocks: Blocks, no_rows: pa.Table) -> None:
        self.blocks, self.no_rows = blocks, no_rows

    def count(self, region: Region, margin_deg: float = 0.0) -> int:
        """About how many rows a region holds. 0 is exact, and holds for the margin too."""
        if estimate := self.blocks.index.count(region.outline):
            return estimate
        wanted = region.index_ranges(margin_deg + STRAY_DEG)
        return int(any(self.blocks.may_hold(number, wanted) for number in self.blocks.index.meeting(wanted)))

    def rows(self, region: Region, margin_deg: float = 0.0, outside_needs: Sequence[str] = ()) -> pa.Table:
        """Every row within the margin of a region, once, and some a little beyond it.

        ``outside_needs`` names the only columns that are needed of rows outside the region. Their other columns
        may then be null.
        """
        wanted = region.index_ranges(margin_deg + STRAY_DEG)
        entered = self.blocks.index.meeting(region.outline)
        parts = [
            self.blocks.read(number, wanted)
            if number in entered
            else self.blocks.read_margin(number, wanted, margin_deg, tuple(outside_needs))
            for number in self.blocks.index.meeting(wanted)
        ]
        return pa.concat_tables([part for part in parts if len(part)] or [self.no_rows])

    def parts(self, wanted: Ranges) -> Iterator[pa.Table]:
        """The rows whose keys lie in these ranges, a block at a time."""
        return (self.blocks.read(number, wanted) for number in self.blocks.index.meeting(wanted))

    def in_order(self, wanted: Ranges) -> pa.Table:
        """The rows whose keys lie in these ranges, in sky order. Those at one place keep the table's order."""
        return merge(list(self.parts(wanted)) or [self.no_rows])

    def steps(self, n_rows: int) -> list[Ranges]:
        """All keys, cut into ranges of about so many rows: in order, and at least one."""
        return self.blocks.index.steps(NO_POSITION, np.iinfo(np.int64).max, n_rows)

    def steps_without_position(self, n_rows: int) -> list[Ranges]:
        index = self.blocks.index
        return [step for step in index.steps(NO_POSITION, 0, n_rows) if index.meeting(step)]

    def extent(self, wanted: Ranges) -> tuple[int, int] | None:
        """The least and greatest key in these ranges, or None if they hold no row."""
        ends = [int(key) for keys in self._keys(wanted) if len(keys) for key in keys[[0, -1]]]
        return (min(ends), max(ends)) if ends else None

    @cached_property
    def n_without_position(self) -> int:
        return sum(map(len, self._keys(np.array([[NO_POSITION, 0]]))))

    def _keys(self, wanted: Ranges) -> Iterator[np.ndarray]:
        return (self.blocks.keys(number, wanted) for number in self.blocks.index.meeting(wanted))
