"""Cutting a region into HEALPix tiles. Every position of the region lies in exactly one of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from vo_qsel.errors import LimitError
from vo_qsel.sky import healpix, ranges
from vo_qsel.sky.healpix import MAX_ORDER, shift_to
from vo_qsel.sky.ranges import Ranges
from vo_qsel.sky.regions import Cone, Region
from vo_qsel.sky.sphere import Integers, Mask

MAX_TILES = 1 << 22


@dataclass(frozen=True)
class Tile(Region):
    """The part of ``region`` in one nested HEALPix cell."""

    region: Region
    order: int
    index: int

    @property
    def cell(self) -> Ranges:
        """The whole cell, as one range."""
        return np.array([[self.index, self.index + 1]]) << shift_to(self.order)

    @cached_property
    def outline(self) -> Ranges:
        return ranges.intersection(self.cell, self.region.outline)

    def contains(self, ra_deg: ArrayLike, dec_deg: ArrayLike, margin_deg: float = 0.0) -> Mask:
        ra, dec = np.asarray(ra_deg, np.float64), np.asarray(dec_deg, np.float64)
        return self.holds(ra, dec, healpix.nested_index(ra, dec), margin_deg)

    def holds(self, ra: np.ndarray, dec: np.ndarray, sky_index: Integers, margin_deg: float = 0.0) -> Mask:
        """`contains`, for positions whose order-29 cells are known."""
        inside = np.asarray(ranges.holds(self.index_ranges(margin_deg), sky_index))
        rows = inside.copy()
        inside[rows] = self.region.near(self.cell, 2 * margin_deg).contains(ra[rows], dec[rows], margin_deg)
        return inside

    def index_ranges(self, margin_deg: float = 0.0) -> Ranges:
        return ranges.widen(self.outline, margin_deg)

    def bounding_cone(self) -> Cone:
        own = super().bounding_cone()
        return (
            self.region if isinstance(self.region, Cone) and self.region.radius_deg <= own.radius_deg else own
        )

    def split(self) -> list["Tile"]:
        """The tiles of the next order that meet the region's outline."""
        if self.order == MAX_ORDER:
            raise LimitError(f"{self} is under a milliarcsecond wide and cannot be split.")
        return tiles(self, self.order + 1)

    def __str__(self) -> str:
        return f"tile {self.order}/{self.index} of {self.region}"


def tiles(region: Region, order: int) -> list[Tile]:
    """The tiles of one order that meet the region's outline, in index order.

    The outline is slightly larger than the region, so a tile that only grazes it may hold none of it.
    """
    if (count := ranges.count_touched(region.outline, order)) > MAX_TILES:
        raise LimitError(f"{region} has {count:,} tiles of order {order}; the limit is {MAX_TILES:,}.")
    whole = region.region if isinstance(region, Tile) and order >= region.order else region
    return [Tile(whole, order, index) for index in ranges.cells_touched(region.outline, order).tolist()]


def adaptive_tiles(region: Region, fullness: Callable[[Tile], float], finest_order: int) -> list[Tile]:
    """At least one tile, in sky order. Those of fullness above 1 are split, and those of 0 are left out."""

    def small_enough(found: list[Tile]) -> Iterator[Tile]:
        for tile in found:
            if (share := fullness(tile)) > 1 and tile.order < finest_order:
                yield from small_enough(tile.split())
            elif share:
                yield tile

    return list(small_enough(tiles(region, 0))) or [Tile(region, MAX_ORDER, 0)]
