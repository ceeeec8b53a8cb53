"""The parts of the sky that a user can ask for. Regions are immutable, and their edges belong to them."""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vo_qsel.errors import InputError
from vo_qsel.sky import healpix, ranges, sphere
from vo_qsel.sky.healpix import MAX_ORDER
from vo_qsel.sky.pairs import Neighbours, coordinates
from vo_qsel.sky.ranges import Ranges
from vo_qsel.sky.sphere import SKY_DEG2, Floats, Integers, Mask

_CROWD = 8
"""So many positions in a cell about as wide as their radius."""
_ORDERS_NARROWER = 3
"""From cells that are wider than a distance to those whose every two points are within it."""


class Region(ABC):
    """A part of the sky."""

    @abstractmethod
    def contains(self, ra_deg: ArrayLike, dec_deg: ArrayLike, margin_deg: float = 0.0) -> Mask:
        """Which positions lie inside: exactly, or with a margin, all within it and perhaps some beyond."""

    @abstractmethod
    def index_ranges(self, margin_deg: float = 0.0) -> Ranges:
        """Half-open ranges of order-29 nested indices that cover the region and its margin, loosely."""

    def to_dict(self) -> dict[str, Any]:
        """For a region that a user can name: plain values for JSON, which `region_from_dict` reads."""
        kind = next(name for name, each in _KINDS.items() if each is type(self))
        return {"kind": kind, **asdict(self)}  # type: ignore[call-overload]

    @cached_property
    def outline(self) -> Ranges:
        """A cover as tight as is practical: what MOCs and tiles are cut from."""
        return self.index_ranges()

    @property
    def area_deg2(self) -> float:
        """The area. Unless a kind knows its own, it is estimated from points spread over the outline."""
        if not len(self.outline):
            return 0.0
        ends = np.cumsum(np.diff(self.outline)[:, 0])
        # Steps of the golden ratio are even, yet never fall in step with the cells' own pattern.
        along = (np.sort(np.arange(1 << 17) * (math.sqrt(5) - 1) / 2 % 1) * ends[-1]).astype(np.int64)
        part = np.searchsorted(ends, along, "right")
        points = healpix.cell_centres(self.outline[part, 1] - ends[part] + along, MAX_ORDER)
        return ranges.area_deg2(self.outline) * float(self.contains(*points).mean())

    def bounding_cone(self) -> "Cone":
        """A cone that holds the region, within a few per cent of the smallest."""
        if not len(self.outline):
            return Cone(0.0, 0.0, 0.0)
        order = ranges.finest_order(self.outline, 4096)
        ra, dec = healpix.cell_centres(ranges.cells_touched(self.outline, order), order)
        points = sphere.unit_vectors(ra, dec)
        centre = points.mean(axis=0)
        for step in range(3, 60):  # Bădoiu and Clarkson: ever smaller steps towards the furthest point.
            centre += (points[np.argmin(points @ centre)] - centre) / step
        centre_ra, centre_dec = sphere.direction_of(centre)
        radius = sphere.separation_deg(centre_ra, centre_dec, ra, dec).max() + healpix.cell_radius_deg(order)
        return Cone(float(centre_ra), float(centre_dec), min(radius, 180.0))

    def near(self, part: Ranges, margin_deg: float = 0.0) -> "Region":
        """A region that is the same within a margin of ``part``, and may be quicker to ask there."""
        return self

    def to_moc(self) -> "Moc":
        """A MOC that covers the region."""
        return Moc(self.outline, str(self))


def _require(value: float, low: float, high: float, what: str) -> None:
    if not low <= value <= high:
        raise InputError(f"{what} is {value:g}, but must be between {low:g} and {high:g} degrees.")


@dataclass(frozen=True)
class AllSky(Region):
    """Every position."""

    def contains(self, ra_deg: ArrayLike, dec_deg: ArrayLike, margin_deg: float = 0.0) -> Mask:
        return sphere.has_position(ra_deg, dec_deg)

    def index_ranges(self, margin_deg: float = 0.0) -> Ranges:
        return ranges.whole_sky()

    @property
    def area_deg2(self) -> float:
        return SKY_DEG2

    def bounding_cone(self) -> "Cone":
        return Cone(0.0, 0.0, 180.0)

    def __str__(self) -> str:
        return "the whole sky"


@dataclass(frozen=True)
class Cone(Region):
    """All within a radius of a centre."""

    ra_deg: float
    dec_deg: float
    radius_deg: float

    def __post_init__(self) -> None:
        _require(self.ra_deg, -360, 360, "The cone's RA")
        _require(self.dec_deg, -90, 90, "The cone's Dec")
        _require(self.radius_deg, 0, 180, "The cone's radius")
        object.__setattr__(self, "ra_deg", float(self.ra_deg) % 360 % 360)
        object.__setattr__(self, "dec_deg", float(self.dec_deg))
        object.__setattr__(self, "radius_deg", float(self.radius_deg))

    def contains(self, ra_deg: ArrayLike, dec_deg: ArrayLike, margin_deg: float = 0.0) -> Mask:
        return sphere.within(ra_deg, dec_deg, self.ra_deg, self.dec_deg, self.radius_deg + margin_deg)

    def index_ranges(self, margin_deg: float = 0.0) -> Ranges:
        return self._cover(self.radius_deg + margin_deg, levels=2)

    @cached_property
    def outline(self) -> Ranges:
        return self._cover(self.radius_deg, levels=7)

    def _cover(self, radius_deg: float, levels: int) -> Ranges:
        return ranges.of_cones(np.array([self.ra_deg]), np.array([self.dec_deg]), radius_deg, levels)

    @property
    def area_deg2(self) -> float:
        return SKY_DEG2 * math.sin(math.radians(self.radius_deg) / 2) ** 2

    def bounding_cone(self) -> "Cone":
        return self

    def __str__(self) -> str:
        return f"cone of {self.radius_deg:.6g} deg at {self.ra_deg:.9g} {self.dec_deg:+.9g}"


@dataclass(frozen=True)
class Box(Region):
    """All between two meridians and two parallels.

    It runs east from ``ra_min`` to ``ra_max``, so 350 to 10 (or -10 to 10) crosses RA 0, and 0 to 360 is a
    ring.
    """

    ra_min: float
    ra_max: float
    dec_min: float
    dec_max: float

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            limit = 360 if name.startswith("ra") else 90
            _require(value, -limit, limit, f"The box's {name}")
            object.__setattr__(self, name, float(value))
        if self.dec_min >= self.dec_max:
            raise InputError(
                f"The box's dec_min ({self.dec_min:g}) must be below its dec_max ({self.dec_max:g}). "
                "The order is ra_min, ra_max, dec_min, dec_max."
            )
        if self.width_deg == 0:
            raise InputError(
                f"The box from RA {self.ra_min:g} to {self.ra_max:g} has no width. "
                "For every RA, give 0 and 360."
            )

    @property
    def width_deg(self) -> float:
        """The extent in RA."""
        width = self.ra_max - self.ra_min
        return min(width, 360.0) if width >= 0 else width % 360

    def contains(self, ra_deg: ArrayLike, dec_deg: ArrayLike, margin_deg: float = 0.0) -> Mask:
        ra, dec = np.broadcast_arrays(np.asarray(ra_deg, np.float64), np.asarray(dec_deg, np.float64))
        inside = np.asarray(
            sphere.has_position(ra, dec)
            & (dec >= self.dec_min - margin_deg)
            & (dec <= self.dec_max + margin_deg)
        )
        ra, dec = ra[inside], dec[inside]
        in_wedge = self._in_wedge(ra) | (np.abs(dec) == 90)
        if margin_deg > 0:
            in_wedge[~in_wedge] = self._from_meridians_deg(ra[~in_wedge], dec[~in_wedge]) <= margin_deg
        inside[inside.copy()] = in_wedge
        return inside

    def _in_wedge(self, ra_deg: Floats) -> Mask:
        if self.width_deg == 360:
            return np.ones(ra_deg.shape, bool)
        ra, west, east = (sphere.wrap_ra(angle) for angle in (ra_deg, self.ra_min, self.ra_max))
        return (ra >= west) & (ra <= east) if west <= east else (ra >= west) | (ra <= east)

    def _from_meridians_deg(self, ra_deg: Floats, dec_deg: Floats) -> Floats:
        """The distance from the nearer of the two meridians, each taken from pole to pole."""
        west, east = (np.abs((ra_deg - edge + 180) % 360 - 180) for edge in (self.ra_min, self.ra_max))
        across = np.radians(np.minimum(np.minimum(west, east), 90))
        return np.degrees(np.arcsin(np.cos(np.radians(dec_deg)) * np.sin(across)))

    def index_ranges(self, margin_deg: float = 0.0) -> Ranges:
        """Split the cells on the edge until there are a few thousand; those well inside stay whole."""
        parts, cells = [], np.arange(12)
        for order in range(MAX_ORDER + 1):
            ra, dec = healpix.cell_centres(cells, order)
            radius = healpix.cell_radius_deg(order)
            touches = self.contains(ra, dec, margin_deg + radius)
            whole = (np.maximum(dec - radius, -90) >= self.dec_min) & (
                np.minimum(dec + radius, 90) <= self.dec_max
            )
            if self.width_deg < 360:
                whole &= self._in_wedge(ra) & (self._from_meridians_deg(ra, dec) >= radius)
            if order == MAX_ORDER or len(cells) > 4096:
                whole = touches
            parts.append(ranges.of_cells(cells[whole], order))
            cells = healpix.descendants(cells[touches & ~whole], 1).reshape(-1)
            if not len(cells):
                break
        return ranges.union(parts)

    @property
    def area_deg2(self) -> float:
        height = math.sin(math.radians(self.dec_max)) - math.sin(math.radians(self.dec_min))
        return self.width_deg * math.degrees(height)

    def __str__(self) -> str:
        ra_range = f"{self.ra_min:.9g} to {self.ra_max:.9g}"
        return f"box of RA {ra_range}, Dec {self.dec_min:+.9g} to {self.dec_max:+.9g}"


class Moc(Region):
    """A Multi-Order Coverage map, from ranges of order-29 nested indices."""

    def __init__(self, index_ranges: ArrayLike, name: str = "") -> None:
        given = np.asarray(index_ranges, np.int64).reshape(-1, 2)
        if (given < 0).any() or (given > healpix.n_cells(MAX_ORDER)).any() or (np.diff(given) <= 0).any():
            raise InputError("A MOC's ranges must each rise, and lie between 0 and 12 * 4**29.")
        self.ranges = ranges.from_bounds(*given.T)
        self.name = name
        self._by_margin: dict[float, Ranges] = {}

    @classmethod
    def read(cls, path: str | Path) -> "Moc":
        """Read a spatial MOC from FITS, JSON or the standard's text form."""
        from vo_qsel.sky.moc_files import read_ranges

        return cls(read_ranges(Path(path)), Path(path).name)

    def to_fits(self) -> bytes:
        """A MOC 2.0 FITS file, as Aladin and TOPCAT read it."""
        from vo_qsel.sky.moc_files import as_fits

        return as_fits(self.ranges)

    def contains(self, ra_deg: ArrayLike, dec_deg: ArrayLike, margin_deg: float = 0.0) -> Mask:
        return ranges.holds(self.index_ranges(margin_deg), healpix.nested_index(ra_deg, dec_deg))

    def index_ranges(self, margin_deg: float = 0.0) -> Ranges:
        if margin_deg not in self._by_margin:
            self._by_margin[margin_deg] = ranges.widen(self.ranges, margin_deg)
        return self._by_margin[margin_deg]

    @property
    def area_deg2(self) -> float:
        return ranges.area_deg2(self.ranges)

    def near(self, part: Ranges, margin_deg: float = 0.0) -> "Moc":
        return Moc(ranges.intersection(ranges.widen(part, margin_deg), self.ranges), self.name)

    def to_moc(self) -> "Moc":
        return self

    def to_dict(self) -> dict[str, Any]:
        return {"kind": "moc", "index_ranges": self.ranges.tolist(), "name": self.name}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Moc) and np.array_equal(self.ranges, other.ranges)

    def __hash__(self) -> int:
        return hash(self.ranges.tobytes())

    def __str__(self) -> str:
        return f"MOC {self.name + ' ' if self.name else ''}of {self.area_deg2:.6g} deg2"


class Patches(Region):
    """Discs of one radius around a table's positions. ``ra`` and ``dec`` are the usable ones, sorted."""

    def __init__(self, ra: ArrayLike, dec: ArrayLike, radius_deg: float) -> None:
        _require(radius_deg, 0, 180, "The radius around each position")
        indices = healpix.nested_index(sphere.flat(ra), sphere.flat(dec))
        order = np.argsort(indices, kind="stable")[np.count_nonzero(indices < 0) :]
        self._indices = indices[order]
        self.ra: Floats = sphere.flat(ra)[order]
        self.dec: Floats = sphere.flat(dec)[order]
        self.radius_deg = float(radius_deg)

    def contains(self, ra_deg: ArrayLike, dec_deg: ArrayLike, margin_deg: float = 0.0) -> Mask:
        ra, dec = coordinates(ra_deg, dec_deg)
        radius_deg, inside = min(self.radius_deg + margin_deg, 180), np.zeros(len(ra), bool)
        if self._are_crowded(radius_deg):
            # A search would be slow, but most rows share a cell narrower than the radius with some position.
            order = healpix.order_wider_than(radius_deg) + _ORDERS_NARROWER
            inside = ranges.holds(ranges.of_cells(self._cells(order), order), healpix.nested_index(ra, dec))
        neighbours, rest = Neighbours(self.ra, self.dec, radius_deg * sphere.ARCSEC_PER_DEG), ~inside
        inside[rest] = neighbours.any_near(ra[rest], dec[rest])
        return inside.reshape(np.shape(ra_deg))

    def index_ranges(self, margin_deg: float = 0.0) -> Ranges:
        radius_deg = self.radius_deg + margin_deg
        if not radius_deg:
            return ranges.of_cells(self._indices, MAX_ORDER)
        levels = int(np.clip(math.log(30_000 / max(len(self.ra), 1), 4), 0, 5))
        if not levels and self._are_crowded(radius_deg):  # Together they reach all their cells' neighbours.
            order = healpix.order_wider_than(radius_deg)
            return ranges.of_cells(healpix.neighbourhoods(self._cells(order), order), order)
        return ranges.of_cones(self.ra, self.dec, radius_deg, levels)

    def _cells(self, order: int) -> Integers:
        """Those that hold a position."""
        cells = self._indices >> healpix.shift_to(order)
        return cells[np.diff(cells, prepend=-1) > 0]

    def _are_crowded(self, radius_deg: float) -> bool:
        order = healpix.order_wider_than(radius_deg)
        return 0 <= order <= MAX_ORDER - _ORDERS_NARROWER and _CROWD * len(self._cells(order)) < len(self.ra)

    def near(self, part: Ranges, margin_deg: float = 0.0) -> "Patches":
        reach = ranges.widen(part, self.radius_deg + margin_deg)
        rows = ranges.consecutive(*np.searchsorted(self._indices, reach).T)
        return Patches(self.ra[rows], self.dec[rows], self.radius_deg)

    def __str__(self) -> str:
        return f"{self.radius_deg * 3600:.6g} arcsec around {len(self.ra):,} positions"


_KINDS: dict[str, type[Region]] = {"all_sky": AllSky, "cone": Cone, "box": Box, "moc": Moc}


def region_from_dict(description: dict[str, Any]) -> Region:
    """The region that `Region.to_dict` described."""
    try:
        values = dict(description)
        kind = values.pop("kind", None)
        if kind not in _KINDS:
            raise InputError(f"{kind!r} is no kind of region. The kinds are {', '.join(_KINDS)}.")
        return _KINDS[kind](**values)
    except (TypeError, ValueError, KeyError, OverflowError) as error:
        raise InputError(f"The region's description cannot be used: {error}.") from error
