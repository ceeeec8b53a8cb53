"""A region as the cones that every service understands."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vo_qsel.sky import healpix, ranges, sphere
from vo_qsel.sky.regions import Cone, Patches, Region
from vo_qsel.sky.tiles import Tile

SEVENTH = 0.505
"""Seven cones of this share of a cone's radius cover it. On a plane, exactly a half would do."""
_TILE_ORDER = 6
_WIDEST_PATCH_DEG = 1.3
_SMALL_REGION_DEG = 0.5
_BOX_SIDE_IN_RADII = 1.2
_STEPS = 24
"""A box at a region's edge is trimmed in this many steps along each side."""
_PAD_DEG = 0.1 / 3600
"""Covers the rounding of numbers in a query, and positions that a service stores in 32 bits."""
_THINNEST_STRIP_DEG = 1e-6


@dataclass(frozen=True, eq=False)
class Cones:
    """Cones of one radius, perhaps cut to ranges of the coordinates. No cone at all is the whole sky."""

    ra_deg: NDArray[np.float64]
    dec_deg: NDArray[np.float64]
    radius_deg: float
    dec_from: float | None = None
    dec_below: float | None = None
    ra_from: float | None = None
    ra_below: float | None = None

    @classmethod
    def one(cls, ra_deg: float, dec_deg: float, radius_deg: float) -> "Cones":
        return cls(np.array([ra_deg]), np.array([dec_deg]), radius_deg)

    @classmethod
    def everywhere(cls) -> "Cones":
        return cls(np.empty(0), np.empty(0), 180.0)

    def __len__(self) -> int:
        return len(self.ra_deg)

    @property
    def area_deg2(self) -> float:
        """Roughly: that of the box, if it is cut to one, or else of the cones with no allowance for overlaps."""
        area = len(self) * math.pi * self.radius_deg**2
        if self.ra_from is None and self.ra_below is None:
            return area
        south = -90 if self.dec_from is None else self.dec_from
        north = 90 if self.dec_below is None else self.dec_below
        sines = np.sin(np.radians([south, north]))
        return float(((self.ra_below or 360) - (self.ra_from or 0)) * np.degrees(sines[1] - sines[0]))

    def cells(self) -> ranges.Ranges:
        """A loose cover of the whole cones."""
        return ranges.of_cones(self.ra_deg, self.dec_deg, self.radius_deg, 3)

    def batches(self, size: int) -> list["Cones"]:
        if len(self) <= size:
            return [self]
        slices = (slice(start, start + size) for start in range(0, len(self), size))
        return [replace(self, ra_deg=self.ra_deg[rows], dec_deg=self.dec_deg[rows]) for rows in slices]

    def split(self, parts: int) -> list["Cones"]:
        """Smaller batches or, for one cone, strips that share no row. Empty if nothing smaller is left."""
        if len(self) > 1:
            return self.batches(-(-len(self) // parts))
        centre = float(self.dec_deg[0]) if len(self) else 0.0
        south = max(centre - self.radius_deg, -90) if self.dec_from is None else self.dec_from
        north = min(centre + self.radius_deg, 90) if self.dec_below is None else self.dec_below
        if north - south < _THINNEST_STRIP_DEG * parts:
            return []
        cuts = [self.dec_from, *np.linspace(south, north, parts + 1)[1:-1].tolist(), self.dec_below]
        return [replace(self, dec_from=low, dec_below=high) for low, high in pairwise(cuts)]

    def cover_with_seven(self) -> "Cones":
        """Each cone covered by seven of `SEVENTH` its radius: one in the middle and six around it."""
        bearings = np.radians(np.arange(6) * 60)
        step_arcsec = 0.75**0.5 * self.radius_deg * 3600
        east, north = (np.append(0, part(bearings)) * step_arcsec for part in (np.sin, np.cos))
        ra, dec = sphere.offset(
            np.repeat(self.ra_deg, 7),
            np.repeat(self.dec_deg, 7),
            np.tile(east, len(self)),
            np.tile(north, len(self)),
        )
        return replace(self, ra_deg=ra, dec_deg=dec, radius_deg=SEVENTH * self.radius_deg)


def covering_cones(region: Region, margin_deg: float, largest_deg: float) -> list[Cones]:
    """Cones that hold the region and its margin. They may overlap, and none has a radius over the largest.

    All the tiles of one region get the same cones where they meet, so that no margin is fetched twice.
    """
    whole = region.region if isinstance(region, Tile) else region
    if isinstance(whole, Patches) and whole.radius_deg < _WIDEST_PATCH_DEG:
        patches = whole.near(region.cell, margin_deg) if isinstance(region, Tile) else whole
        assert isinstance(patches, Patches)
        cover = list(_around(patches.ra, patches.dec, patches.radius_deg + margin_deg + _PAD_DEG))
        while any(cones.radius_deg > largest_deg for cones in cover):
            cover = [each.cover_with_seven() if each.radius_deg > largest_deg else each for each in cover]
        return cover
    if not len(region.outline):
        return []
    if isinstance(whole, Cone) or ranges.area_deg2(whole.outline) < 1:
        cone = whole.bounding_cone()
        radius_deg = cone.radius_deg + margin_deg + _PAD_DEG
        if radius_deg <= largest_deg and (cone is whole or cone.radius_deg < _SMALL_REGION_DEG):
            return [Cones.one(cone.ra_deg, cone.dec_deg, radius_deg)]
    return list(_boxes(region, whole, margin_deg + _PAD_DEG, largest_deg))


def _boxes(region: Region, whole: Region, margin_deg: float, largest_deg: float) -> Iterator[Cones]:
    """The boxes of a fixed grid that meet ``region``, each trimmed to ``whole`` and put in a cone. None overlap."""
    n_strips = math.ceil(180 / (_BOX_SIDE_IN_RADII * largest_deg))
    side_deg, around = 180 / n_strips, region.bounding_cone()
    reach_deg, step_margin_deg = around.radius_deg + margin_deg + side_deg, margin_deg + side_deg / _STEPS
    for strip in range(n_strips):
        if abs((strip + 0.5) * side_deg - 90 - around.dec_deg) > reach_deg:
            continue
        decs = _edges(strip, n_strips, 180) - 90
        n_boxes = math.ceil(360 * np.cos(np.radians(decs)).max() / side_deg)
        centres = (np.arange(n_boxes) + 0.5) * 360 / n_boxes, decs.mean()
        for box in np.flatnonzero(
            sphere.separation_deg(around.ra_deg, around.dec_deg, *centres) <= reach_deg
        ):
            ras = _edges(int(box), n_boxes, 360)
            ra, dec = map(np.ravel, np.meshgrid((ras[1:] + ras[:-1]) / 2, (decs[1:] + decs[:-1]) / 2))
            if not region.contains(ra, dec, step_margin_deg).any():
                continue
            nearby = whole.near(_in_cone(ras, decs).cells(), 2 * step_margin_deg)
            rows, columns = np.divmod(np.flatnonzero(nearby.contains(ra, dec, step_margin_deg)), _STEPS)
            if len(rows):
                yield _in_cone(ras[columns.min() : columns.max() + 2], decs[rows.min() : rows.max() + 2])


def _edges(place: int, n_places: int, span_deg: int) -> NDArray[np.float64]:
    """From whole numbers, so that neighbours agree on their common edge to the last digit."""
    return (place * _STEPS + np.arange(_STEPS + 1)) * span_deg / (n_places * _STEPS)


def _in_cone(ras: NDArray[np.float64], decs: NDArray[np.float64]) -> Cones:
    west, east, south, north = ras[0], ras[-1], decs[0], decs[-1]
    ra, dec = (west + east) / 2, (south + north) / 2
    radius_deg = float(sphere.separation_deg(ra, dec, west, np.array([south, north])).max()) + _PAD_DEG
    # A service may write 0 as 360, and a pole lies on no edge.
    return replace(
        Cones.one(ra, dec, radius_deg),
        dec_from=south,
        dec_below=north if north < 90 else None,
        ra_from=west or None,
        ra_below=east if east < 360 else None,
    )


def _around(ra: NDArray[np.float64], dec: NDArray[np.float64], radius_deg: float) -> Iterator[Cones]:
    """One cone for each crowd of positions whose own cones would add up to more; the rest together."""
    cells = healpix.nested_index(ra, dec, _TILE_ORDER)  # Patches keep their positions in sky order.
    _, starts, counts = np.unique(cells, return_index=True, return_counts=True)
    is_sparse = np.ones(len(ra), bool)
    for start, count in zip(starts[counts >= 20], counts[counts >= 20], strict=True):
        rows = slice(start, start + count)
        centre_ra, centre_dec = sphere.direction_of(sphere.unit_vectors(ra[rows], dec[rows]).mean(axis=0))
        reach_deg = sphere.separation_deg(centre_ra, centre_dec, ra[rows], dec[rows]).max() + radius_deg
        if count * radius_deg**2 > reach_deg**2:
            is_sparse[rows] = False
            yield Cones.one(float(centre_ra), float(centre_dec), float(reach_deg))
    if is_sparse.any():
        yield Cones(ra[is_sparse], dec[is_sparse], radius_deg)
