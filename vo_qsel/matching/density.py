"""The local density of a catalogue, as one number for each fixed sky cell."""

import math

import numpy as np

from vo_qsel.matching.coverage import MAX_REACH_ARCMIN, MIN_REACH_ARCMIN, check_reach
from vo_qsel.parallel import kernel, over_rows
from vo_qsel.sky import healpix
from vo_qsel.sky.grid import DEC, RA, build_grid, candidates
from vo_qsel.sky.sphere import Floats, Integers, flat, unit_vectors

USUAL_REACH_ARCMIN = 6.0

_LEAST_INSIDE = 3
_RUN = 16


def _order(reach_arcmin: float) -> int:
    """The coarsest cells that lie well within reach of their own centres."""
    check_reach(reach_arcmin)
    return math.ceil(math.log2(healpix.cell_radius_deg(0) * 60 / (reach_arcmin * 2 / 3)))


def density_margin_arcmin(reach_arcmin: float) -> float:
    """`local_density` reads no source further than this from a position: at most 5/3 of the reach."""
    return reach_arcmin + 60 * healpix.cell_radius_deg(_order(reach_arcmin))


@kernel()
def _hull(x: Floats, y: Floats, count: int) -> tuple[float, int]:
    """The area and number of corners of the points' convex hull, by gift wrapping."""
    first = 0
    for point in range(1, count):
        if x[point] < x[first] or (x[point] == x[first] and y[point] < y[first]):
            first = point
    area, corners, from_x, from_y = 0.0, 0, x[first], y[first]
    while corners < count:
        best, step_x, step_y = first, 0.0, 0.0
        for point in range(count):
            dx, dy = x[point] - from_x, y[point] - from_y
            turn = step_x * dy - step_y * dx
            if turn <= 0.0 and (turn < 0.0 or dx * dx + dy * dy > step_x * step_x + step_y * step_y):
                best, step_x, step_y = point, dx, dy
        area += (from_x * step_y - from_y * step_x) / 2
        corners += 1
        from_x, from_y = x[best], y[best]
        if from_x == x[first] and from_y == y[first]:
            break
    return area, corners


@kernel()
def _densities(
    ra: Floats, dec: Floats, starts: Integers, places: Integers, vectors: Floats, reach: float
) -> Floats:
    """Sources per steradian around each centre. Its `candidates` are the ``places`` from its start to the next."""
    radius = math.sin(math.radians(reach))
    disc = math.pi * radius * radius
    out, x, y = np.empty(len(ra)), np.empty(len(places)), np.empty(len(places))
    for cell in range(len(out)):
        sin_ra, cos_ra = math.sin(math.radians(ra[cell])), math.cos(math.radians(ra[cell]))
        sin_dec, cos_dec = math.sin(math.radians(dec[cell])), math.cos(math.radians(dec[cell]))
        count = 0
        for place in places[starts[cell] : starts[cell + 1]]:
            east = vectors[place, 1] * cos_ra - vectors[place, 0] * sin_ra
            north = (
                vectors[place, 2] * cos_dec
                - (vectors[place, 0] * cos_ra + vectors[place, 1] * sin_ra) * sin_dec
            )
            # On a binary lattice the hull's arithmetic is exact, so the order of the sources cannot matter.
            x[count], y[count] = np.rint(east / radius * 2**24), np.rint(north / radius * 2**24)
            count += east * east + north * north <= radius * radius
        area, corners = _hull(x, y, count) if count else (0.0, 0)
        if count - corners >= _LEAST_INSIDE and area > 2**38:
            out[cell] = (count - corners) / (area * (radius / 2**24) ** 2)
        else:
            out[cell] = max(count, 1) / disc
    return out


def local_density(
    ra_deg: Floats, dec_deg: Floats, other_ra: Floats, other_dec: Floats, reach_arcmin: float
) -> Floats:
    """The other catalogue's sources per square arcsecond, at positions that must all be usable.

    The sources within reach of the centre of each position's HEALPix cell are wrapped in their convex hull,
    and those inside are divided by its area. Given the hull they are a fair Poisson sample, so unlike a
    count in a disc this is not biased low where the disc hangs over the edge of a file. Where there are too
    few for a hull, it is the count (at least 1) over the disc's area.
    """
    order, reach_deg = _order(reach_arcmin), reach_arcmin / 60
    cells, back = np.unique(healpix.nested_index(ra_deg, dec_deg, order), return_inverse=True)
    ra, dec = healpix.cell_centres(cells, order)
    grid = build_grid(flat(other_ra), flat(other_dec), reach_deg / 2, reach_deg / 4)
    usable = grid.sources[: grid.starts[-1]]
    vectors = unit_vectors(usable[:, RA], usable[:, DEC])
    out = np.empty(len(cells))

    def estimate(rows: slice) -> None:
        start = rows.start
        while start < rows.stop:
            near, places, n_searched = candidates(
                grid, ra[start : rows.stop], dec[start : rows.stop], reach_deg, len(usable)
            )
            done = slice(start, start := start + n_searched)
            starts = np.searchsorted(near, np.arange(n_searched + 1))
            out[done] = _densities(ra[done], dec[done], starts, places, vectors, reach_deg)

    over_rows(estimate, len(cells), 4096)
    return out[back] * math.radians(1 / 3600) ** 2


def suitable_reach_arcmin(sky_indices: Integers) -> float:
    """A reach that holds about 80 sources where most of a catalogue lies, from its order-29 indices."""
    indices = np.sort(sky_indices[sky_indices >= 0])
    if len(indices) <= 2 * _RUN:
        return USUAL_REACH_ARCMIN
    # Cells have equal areas, so the indices that a run of sources spans measure the area that it takes up.
    area_each_deg2 = (
        np.median(indices[_RUN:] - indices[:-_RUN]) * healpix.cell_area_deg2(healpix.MAX_ORDER) / _RUN
    )
    return float(np.clip(5 * 60 * np.sqrt(area_each_deg2), MIN_REACH_ARCMIN, MAX_REACH_ARCMIN))
