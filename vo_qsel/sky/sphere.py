"""Geometry on the celestial sphere. Angles are ICRS degrees, and NaN stands for no position."""

import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from vo_qsel.parallel import kernel

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

SKY_DEG2 = 4 * math.pi * math.degrees(1) ** 2
ARCSEC_PER_DEG = 3600.0
ROUNDING_DEG = 1e-13
"""Twice the rounding error of an RA near 360. Adding it to a radius keeps a position on the edge inside."""

# The Galactic frame as seen from FK5 J2000, which is within 0.03 arcsec of ICRS.
_GALACTIC_POLE_RA_DEG = 192.8594812065348
_GALACTIC_POLE_DEC_DEG = 27.12825118085622
_CELESTIAL_POLE_L_DEG = 122.9319185680026


def flat(values: ArrayLike, dtype: DTypeLike = np.float64) -> NDArray:
    """The values in one contiguous row, as kernels take them. They are copied only if they must be."""
    return np.ascontiguousarray(values, dtype).reshape(-1)


def has_position(ra_deg: ArrayLike, dec_deg: ArrayLike) -> Mask:
    """Which pairs of numbers are places on the sky. Any finite RA is, modulo 360."""
    return np.isfinite(ra_deg) & (np.abs(dec_deg) <= 90)


@kernel()
def _cos_dec(dec_deg: float) -> float:
    """The cosine of one declination: exactly 0 at a pole, where RA must not matter."""
    return math.sin(math.radians(90.0 - abs(dec_deg)))


@kernel()
def _arc_deg(ra1: float, dec1: float, ra2: float, dec2: float) -> float:
    """One separation, accurate from 0 to 180 degrees, and the same to the last bit either way round."""
    along = abs(ra1 - ra2)
    if along > 180.0:
        along %= 360.0
        along = min(along, 360.0 - along)
    cosines = _cos_dec(dec1) * _cos_dec(dec2)
    half = math.pi / 360
    if along < 0.02 and abs(dec1 - dec2) < 0.02:  # Two terms of each series are then exact, and much quicker.
        north, east = (half * (dec1 - dec2)) ** 2, (half * along) ** 2
        haversine = north * (1 - north / 3) + cosines * east * (1 - east / 3)
        return math.sqrt(haversine) * (1 + haversine / 6) / half
    haversine = math.sin(half * abs(dec1 - dec2)) ** 2 + cosines * math.sin(half * along) ** 2
    if not haversine > 0.5:
        return math.asin(math.sqrt(haversine)) / half
    from_antipode = math.sin(half * (dec1 + dec2)) ** 2 + cosines * math.cos(half * along) ** 2
    return 180.0 - math.asin(math.sqrt(from_antipode)) / half


@kernel()
def _arcs(ra1: Floats, dec1: Floats, ra2: Floats, dec2: Floats) -> Floats:
    out = np.empty(len(ra1))
    for row in range(len(out)):
        out[row] = _arc_deg(ra1[row], dec1[row], ra2[row], dec2[row])
    return out


def separation_deg(ra1: ArrayLike, dec1: ArrayLike, ra2: ArrayLike, dec2: ArrayLike) -> Floats:
    """Great-circle distances. The arguments broadcast; scalars give an array of no dimensions."""
    angles, shape = (ra1, dec1, ra2, dec2), np.broadcast(ra1, dec1, ra2, dec2).shape
    return _arcs(
        *(flat(each if np.shape(each) == shape else np.full(shape, each)) for each in angles)
    ).reshape(shape)


@kernel()
def pairs_within(
    ra: Floats, dec: Floats, rows: Integers, sources: Floats, places: Integers, radius_deg: float
) -> tuple[Integers, Integers, Floats]:
    """The `grid.candidates` that lie within the radius: the two row numbers, and the separation in arcsec."""
    left, right, sep_arcsec = np.empty_like(rows), np.empty_like(rows), np.empty(len(rows))
    count = 0
    for pair in range(len(rows)):
        row, place = rows[pair], places[pair]
        own_ra = ra[row] if 0.0 <= ra[row] < 360.0 else ra[row] % 360.0 % 360.0
        arc = _arc_deg(own_ra, dec[row], sources[place, 0], sources[place, 1])
        left[count], right[count], sep_arcsec[count] = row, sources[place, 2], arc * ARCSEC_PER_DEG
        count += arc <= radius_deg + ROUNDING_DEG
    return left[:count], right[:count], sep_arcsec[:count]


@kernel()
def _within(ra: Floats, dec: Floats, centre_ra: float, centre_dec: float, radius: float) -> Mask:
    # A flat map stretched by the largest cosine in the cone never shortens a path: it settles most rows.
    stretch = _cos_dec(max(abs(centre_dec) - radius, 0.0)) * (1 + 1e-9)
    out = np.zeros(len(ra), np.bool_)
    for row in range(len(out)):
        north, east = dec[row] - centre_dec, (ra[row] - centre_ra) * stretch
        if abs(north) <= radius + 1e-9 and abs(dec[row]) <= 90.0 and math.isfinite(ra[row]):
            out[row] = (
                north * north + east * east < 0.999999 * radius * radius
                or _arc_deg(ra[row], dec[row], centre_ra, centre_dec) <= radius + ROUNDING_DEG
            )
    return out


def within(
    ra_deg: ArrayLike, dec_deg: ArrayLike, centre_ra: float, centre_dec: float, radius_deg: float
) -> Mask:
    """Which positions are no further than a radius from one centre."""
    ra, dec = np.broadcast_arrays(ra_deg, dec_deg)
    return _within(flat(ra), flat(dec), float(centre_ra), float(centre_dec), float(radius_deg)).reshape(
        ra.shape
    )


def unit_vectors(ra_deg: ArrayLike, dec_deg: ArrayLike) -> Floats:
    """Directions, with x, y and z along the last axis."""
    ra, dec = np.broadcast_arrays(np.radians(ra_deg), np.radians(dec_deg))
    return np.stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)], axis=-1)


def direction_of(vectors: Floats) -> tuple[Floats, Floats]:
    """RA and Dec of vectors of any length."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return wrap_ra(np.degrees(np.arctan2(y, x))), np.degrees(np.arctan2(z, np.hypot(x, y)))


def wrap_ra(ra_deg: ArrayLike) -> Floats:
    """RA in [0, 360). The second modulo catches tiny negatives, which the first rounds to 360."""
    return np.mod(ra_deg, 360.0) % 360.0


@kernel()
def _sine_and_cosine(half_tangent: float) -> tuple[float, float]:
    scale = 1 / (1 + half_tangent * half_tangent)
    return 2 * half_tangent * scale, (1 - half_tangent) * (1 + half_tangent) * scale


@kernel()
def _galactic_axes(ra_half_tangents: Floats, dec_half_tangents: Floats) -> Floats:
    """Each direction's x, y and z, with z towards the Galactic pole, and its distance from that axis."""
    pole, out = math.radians(_GALACTIC_POLE_DEC_DEG), np.empty((4, len(ra_half_tangents)))
    for row in range(len(ra_half_tangents)):
        sin_ra, cos_ra = _sine_and_cosine(ra_half_tangents[row])
        sin_dec, cos_dec = _sine_and_cosine(dec_half_tangents[row])
        x, y = sin_dec * math.cos(pole) - cos_dec * cos_ra * math.sin(pole), cos_dec * sin_ra
        z = sin_dec * math.sin(pole) + cos_dec * cos_ra * math.cos(pole)
        out[0, row], out[1, row], out[2, row], out[3, row] = x, y, z, math.sqrt(x * x + y * y)
    return out


def to_galactic(ra_deg: ArrayLike, dec_deg: ArrayLike) -> tuple[Floats, Floats]:
    """Galactic longitude and latitude in degrees."""
    ra, dec = np.broadcast_arrays(ra_deg, dec_deg)
    # The tangent of a half angle gives its sine and cosine, and NumPy finds it several times sooner.
    halves = (flat(ra) - _GALACTIC_POLE_RA_DEG) * (math.pi / 360), flat(dec) * (math.pi / 360)
    x, y, z, from_axis = _galactic_axes(*map(np.tan, halves))
    longitude = _CELESTIAL_POLE_L_DEG - np.arctan2(y, x) * (180 / math.pi)
    longitude += 360.0 * (longitude < 0)
    longitude[longitude == 360.0] = 0.0
    return longitude.reshape(ra.shape), (np.arctan2(z, from_axis) * (180 / math.pi)).reshape(ra.shape)


def offset(
    ra_deg: ArrayLike, dec_deg: ArrayLike, east_arcsec: ArrayLike, north_arcsec: ArrayLike
) -> tuple[Floats, Floats]:
    """The positions reached by a step along a great circle, which may cross a pole."""
    dec = np.radians(np.asarray(dec_deg, np.float64))
    east, north = (np.radians(np.asarray(step, np.float64) / 3600) for step in (east_arcsec, north_arcsec))
    length = np.hypot(east, north)
    forward, sideways = np.cos(length), np.sinc(length / np.pi)
    # In a frame turned about the pole so that the start has RA 0.
    x = forward * np.cos(dec) - sideways * north * np.sin(dec)
    y = sideways * east
    z = forward * np.sin(dec) + sideways * north * np.cos(dec)
    return wrap_ra(ra_deg + np.degrees(np.arctan2(y, x))), np.degrees(np.arctan2(z, np.hypot(x, y)))


def apply_proper_motion(
    ra_deg: ArrayLike, dec_deg: ArrayLike, pmra_mas_yr: ArrayLike, pmdec_mas_yr: ArrayLike, years: ArrayLike
) -> tuple[Floats, Floats]:
    """Positions after ``years`` of proper motion (pmra includes cos dec). NaN motion or time stays put."""
    east, north = (np.multiply(rate, years, dtype=np.float64) / 1000 for rate in (pmra_mas_yr, pmdec_mas_yr))
    moves = np.isfinite(east) & np.isfinite(north) & ((east != 0) | (north != 0))
    ra, dec = offset(ra_deg, dec_deg, np.where(moves, east, 0), np.where(moves, north, 0))
    return np.where(moves, ra, ra_deg), np.where(moves, dec, dec_deg)


def lies_across_ra_zero(ra_deg: NDArray[np.floating]) -> bool:
    """Whether a field is in one piece only if RA is counted from -180 to 180."""
    ra_deg = ra_deg[np.isfinite(ra_deg)]
    return len(ra_deg) > 0 and bool(np.ptp((ra_deg + 180) % 360) < np.ptp(ra_deg) - 1)
