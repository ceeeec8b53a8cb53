"""What a table says of its positions' errors, epochs and motions, and the pairs that follow from them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from vo_qsel.io.arrow.arrays import floats
from vo_qsel.matching.best_pairs import Side
from vo_qsel.sky import sphere
from vo_qsel.sky.pairs import MAX_RADIUS_ARCSEC, Neighbours, Pairs, concatenate_pairs
from vo_qsel.sky.sphere import ARCSEC_PER_DEG, ROUNDING_DEG, Floats, Integers, Mask


class AstrometryDefaults(NamedTuple):
    """What stands in where a table has no position error (1 sigma on each axis) or no epoch."""

    err_arcsec: float = math.nan
    epoch: float = math.nan


class Astrometry:
    """A table with the declared ra and dec, and any of pos_err_*, epoch, pmra and pmdec."""

    def __init__(self, table: pa.Table, defaults: AstrometryDefaults, whole: pa.Table | None = None) -> None:
        """``whole`` is the table that these columns were read from, whose values break exact ties."""
        self.table, self.defaults = table, defaults
        self.ra, self.dec = sphere.flat(floats(table, "ra")), sphere.flat(floats(table, "dec"))
        self.side = Side(self.ra, self.dec, table if whole is None else whole)
        self.has_motions = {"pmra", "pmdec"} <= set(table.schema.names)
        self.has_epochs = self._has("epoch") or math.isfinite(defaults.epoch)
        self.has_errors = self._has("pos_err_major") or math.isfinite(defaults.err_arcsec)

    def _has(self, name: str) -> bool:
        return name in self.table.schema.names and self.table[name].null_count < len(self.table)

    def _values(self, name: str, rows: Integers) -> Floats:
        """A column at some rows, with NaN for whatever is absent or not finite."""
        if not self._has(name):
            return np.full(len(rows), np.nan)
        values = self.table[name].to_numpy()[rows].astype(np.float64)
        return np.where(np.isfinite(values), values, np.nan)

    def epochs(self, rows: Integers) -> Floats:
        # Epochs are stored in single precision; a default of the same year must not differ from them.
        own = self._values("epoch", rows)
        return np.where(np.isnan(own), np.float32(self.defaults.epoch), own)

    def motions(self, rows: Integers) -> tuple[Floats, Floats]:
        return self._values("pmra", rows), self._values("pmdec", rows)

    def errors(self, rows: Integers) -> tuple[Floats, Floats, Floats]:
        """Semi-axes (arcsec) and angle (degrees). With no angle, it is the circle of equal variance."""
        if len(rows) > len(self.ra):  # Where rows have many pairs each, work out each row's once.
            major, minor, angle = self.errors(np.arange(len(self.ra)))
            return major[rows], minor[rows], angle[rows]
        major, minor = self._values("pos_err_major", rows), self._values("pos_err_minor", rows)
        angle = self._values("pos_err_angle", rows)
        minor = np.where((minor >= 0) & (major >= 0), minor, np.nan)
        major = np.where(major >= 0, major, np.nan_to_num(self.defaults.err_arcsec))
        minor = np.where(np.isnan(minor), major, minor)
        circle, is_turned = np.sqrt((major**2 + minor**2) / 2), np.isfinite(angle)
        return np.where(is_turned, major, circle), np.where(is_turned, minor, circle), np.nan_to_num(angle)

    def travel_arcsec(self, other: "Astrometry") -> Floats:
        """The furthest that each row could move to reach the epoch of any of the other's rows."""
        rows = np.arange(len(self.ra))
        theirs = other.epochs(np.arange(len(other.ra))) if self.has_motions else np.empty(0)
        if np.isnan(theirs).all():
            return np.zeros(len(rows))
        own = self.epochs(rows)
        years = np.maximum(np.abs(own - np.nanmin(theirs)), np.abs(own - np.nanmax(theirs)))
        return np.nan_to_num(np.hypot(*self.motions(rows)) * years / 1000)


@dataclass(frozen=True)
class EpochPairs:
    """Pairs, with where their two rows stand once brought to one epoch."""

    pairs: Pairs
    left_at: tuple[Floats, Floats]
    right_at: tuple[Floats, Floats]
    motion_unknown: Mask
    """A table has motions, but this pair lacks the motion or an epoch, and was compared as it stands."""


def pairs_at_common_epoch(
    left: Astrometry, right: Astrometry, radius_arcsec: float, max_travel_arcsec: float = math.inf
) -> EpochPairs:
    """Every pair that is within the radius at one epoch, and had to travel no further than the limit for it.

    The row that has a motion goes to the other's epoch. If both have one, they meet half way.
    """
    moving = left.has_motions or right.has_motions
    if moving:
        pairs = _within_travel(left, right, radius_arcsec, max_travel_arcsec)
    else:
        pairs = Neighbours(right.ra, right.dec, radius_arcsec).pairs(left.ra, left.dec).in_row_order()
    left_at = (left.ra[pairs.left], left.dec[pairs.left])
    right_at = (right.ra[pairs.right], right.dec[pairs.right])
    if not moving:
        return EpochPairs(pairs, left_at, right_at, np.zeros(len(pairs.left), bool))

    years = right.epochs(pairs.right) - left.epochs(pairs.left)
    left_motion, right_motion = left.motions(pairs.left), right.motions(pairs.right)
    left_speed, right_speed = np.hypot(*left_motion), np.hypot(*right_motion)
    n_moving = np.isfinite(left_speed).astype(int) + np.isfinite(right_speed)
    years_each = years / np.maximum(n_moving, 1)
    travel = (np.nan_to_num(left_speed) + np.nan_to_num(right_speed)) * np.abs(years_each) / 1000
    left_at = sphere.apply_proper_motion(*left_at, *left_motion, years_each)
    right_at = sphere.apply_proper_motion(*right_at, *right_motion, -years_each)
    sep_deg = sphere.separation_deg(*left_at, *right_at)
    near = (sep_deg <= radius_arcsec / ARCSEC_PER_DEG + ROUNDING_DEG) & ~(travel > max_travel_arcsec)
    return EpochPairs(
        Pairs(pairs.left, pairs.right, sep_deg * ARCSEC_PER_DEG).take(near),
        (left_at[0][near], left_at[1][near]),
        (right_at[0][near], right_at[1][near]),
        (np.isnan(years) | (n_moving == 0))[near],
    )


def _within_travel(
    left: Astrometry, right: Astrometry, radius_arcsec: float, max_travel_arcsec: float
) -> Pairs:
    """The pairs that motion could bring within the radius. Only the few fast rows are searched widely."""
    cap = min(max_travel_arcsec, MAX_RADIUS_ARCSEC)
    left_travel = np.minimum(left.travel_arcsec(right), cap)
    right_travel = np.minimum(right.travel_arcsec(left), cap)
    furthest = max(left_travel.max(initial=0), right_travel.max(initial=0))

    def search(left_rows: Mask, right_rows: Mask, travel_arcsec: float) -> Pairs:
        one, two = np.flatnonzero(left_rows), np.flatnonzero(right_rows)
        if not (len(one) and len(two)):
            one, two = one[:0], two[:0]
        reach = min(radius_arcsec + travel_arcsec + 1e-6, MAX_RADIUS_ARCSEC)
        found = Neighbours(right.ra[two], right.dec[two], reach).pairs(left.ra[one], left.dec[one])
        return Pairs(one[found.left], two[found.right], found.sep_arcsec)

    # A pair belongs to the band of its faster row, which bounds what the two travel together.
    high = min(max(radius_arcsec / 2, 0.5), furthest)
    parts = [search(left_travel <= high, right_travel <= high, high)]
    while high < furthest:
        low, high = high, min(8 * high, furthest)
        parts.append(search(left_travel <= high, (right_travel > low) & (right_travel <= high), high))
        parts.append(search((left_travel > low) & (left_travel <= high), right_travel <= low, high))
    return concatenate_pairs(parts).in_row_order()
