"""Stars on which to centre the telescope, and the move from each to a target that is too faint to see."""

import datetime as dt
from collections.abc import Mapping
from typing import Any, NamedTuple

import erfa
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from vo_qsel.io.arrow.arrays import floats, ra_dec, side_by_side
from vo_qsel.io.column_registry import templated_table
from vo_qsel.observing.finding.neighbours import other_objects, surroundings
from vo_qsel.observing.finding.sed import observed_magnitudes
from vo_qsel.selection.plan import PrimarySource
from vo_qsel.selection.recipe import primary_of
from vo_qsel.selection.survey_choice import primary_named
from vo_qsel.sky.sphere import Floats, apply_proper_motion
from vo_qsel.store.records import Run
from vo_qsel.surveys.declaration import declared_bands, load_surveys
from vo_qsel.surveys.photometry import marked_bad, measurements
from vo_qsel.surveys.repeats import is_first_of_its_object, object_labels
from vo_qsel.words import listed

REACH_ARCSEC = 180.0
_ISOLATION_ARCSEC = 5.0
_NO_PULL_MAG, _NO_CONFUSION_MAG = 3.0, 1.0
"""How much fainter a neighbour must be: within that, not to pull the centroid, and within twice that, not to be taken
for the star."""
_BRIGHTEST_MAG, _SATURATED_MAG, _AMPLE_MAG, _FAINTEST_MAG = 10.0, 14.0, 16.5, 19.5


class OffsetStar(NamedTuple):
    """A target list has a column ``offset1_FIELD`` for each field, and so on for each star."""

    name: str
    ra: float
    dec: float
    mag: float
    band: str
    east: float
    north: float
    moved: bool


def stars_of(target: Mapping[str, Any]) -> list[OffsetStar]:
    """The offset stars in one row of a target list, best first."""
    stars: list[OffsetStar] = []
    while target.get(f"offset{len(stars) + 1}_name"):
        stars.append(OffsetStar(*(target[f"offset{len(stars) + 1}_{part}"] for part in OffsetStar._fields)))
    return stars


def offsets_arcsec(
    ra: ArrayLike, dec: ArrayLike, to_ra: ArrayLike, to_dec: ArrayLike
) -> tuple[Floats, Floats]:
    """The move east and north, in the plane that touches the sky where it starts. It may cross a pole."""
    east, north = erfa.tpxes(*map(np.radians, (to_ra, to_dec, ra, dec)))
    return east * erfa.DR2AS, north * erfa.DR2AS


def positions_on(date: dt.date, run: Run, sources: pa.Table) -> tuple[Floats, Floats]:
    """Where the sources stand on a date. One with no proper motion stays put."""
    epoch = np.nan_to_num(floats(sources, "epoch"), nan=_usual_epoch(run))
    years = erfa.epj(*erfa.cal2jd(date.year, date.month, date.day)) - epoch
    return apply_proper_motion(*ra_dec(sources), floats(sources, "pmra"), floats(sources, "pmdec"), years)


def _usual_epoch(run: Run) -> float:
    """For rows that state none: the primary survey's, or that of the one optical survey in a user's table."""
    if (taken := run.summary.taken.get("table")) is None:
        return primary_named(primary_of(run)).epoch
    epochs = [
        survey.epoch
        for survey in load_surveys().values()
        if survey.detection_columns & taken.keys() and any(band.is_optical for band in survey.bands.values())
    ]
    return epochs[0] if len(epochs) == 1 else PrimarySource.astrometry.epoch


def offset_stars(run: Run, targets: pa.Table, n_stars: int, date: dt.date) -> tuple[pa.Table, list[str]]:
    """The columns of each target's best stars, and notes. ``targets`` have their names and priorities."""
    sources = surroundings(run, targets, REACH_ARCSEC + 2 * _ISOLATION_ARCSEC)
    mag, band = observed_magnitudes(sources)
    ra, dec = positions_on(date, run, sources)
    speed_mas_yr = np.hypot(floats(sources, "pmra"), floats(sources, "pmdec"))
    is_undated = np.isnan(floats(sources, "epoch"))
    # What counts against a star, as so many more arcminutes of distance: faintness, saturation, an unsure position.
    penalty = np.maximum(mag - _AMPLE_MAG, 0) + 4 * (mag < _SATURATED_MAG)
    penalty += np.where(np.isnan(speed_mas_yr), 6, speed_mas_yr / np.where(is_undated, 20, 200))

    pairs = other_objects(run, targets, sources, REACH_ARCSEC)
    is_usable = _is_usable(run, sources, mag, ra, dec)
    pairs = pairs.take(is_usable[pairs.right] & (pairs.sep_arcsec > _ISOLATION_ARCSEC))
    pairs = pairs.take(np.lexsort((penalty[pairs.right] + pairs.sep_arcsec / 60, pairs.left)))
    rank = np.arange(len(pairs.left)) - np.searchsorted(pairs.left, pairs.left)

    target_ra, target_dec = ra_dec(targets)
    stems, priorities = targets["starlist_name"].to_pylist(), targets["priority"].to_pylist()
    tables = []
    for number in range(1, n_stars + 1):
        own, star, _ = pairs.take(rank == number - 1)
        # The priority makes the name unique, since only a part of the target's own fits in a starlist.
        endings = {row: f"_{priorities[row]}_S{number}" for row in own.tolist()}
        names = [stems[row][: min(8, 15 - len(ending))] + ending for row, ending in endings.items()]
        east, north = offsets_arcsec(ra[star], dec[star], target_ra[own], target_dec[own])
        values = names, ra[star], dec[star], mag[star], band[star], east, north, ~np.isnan(speed_mas_yr[star])
        columns = {f"offset{{n}}_{part}": each for part, each in zip(OffsetStar._fields, values, strict=True)}
        has_star = np.isin(np.arange(len(targets)), own)
        places = pa.array(np.cumsum(has_star) - 1, mask=~has_star)
        tables.append(templated_table(columns, n=str(number)).take(places))

    used = np.unique(pairs.right[rank < n_stars])
    is_moved, notes = ~np.isnan(speed_mas_yr[used]), []
    if is_moved.any():
        notes.append(f"Offset stars moved to {date} by their proper motions: {is_moved.sum():,}.")
    if n_undated := np.count_nonzero(is_moved & is_undated[used]):
        notes[0] += f" The epoch {_usual_epoch(run):g} was assumed for {n_undated:,} of them."
    if not is_moved.all():
        notes.append(
            f"Offset stars with no proper motion: {np.count_nonzero(~is_moved):,}. They may have drifted by some "
            "tenths of an arcsecond, or more; a run with Gaia has motions."
        )
    counts = np.bincount(pairs.left, minlength=len(targets))
    shortfalls = {"no offset star": counts == 0, "too few offset stars": (counts > 0) & (counts < n_stars)}
    for words, lacking in shortfalls.items():
        if lacking.any():
            named = listed(targets["name"].filter(lacking).to_pylist(), 4)
            notes.append(
                f"Targets for which the run has {words} within {REACH_ARCSEC / 60:g} arcmin: {named}."
            )
    return side_by_side(*tables), notes


def _is_usable(run: Run, sources: pa.Table, mag: NDArray, ra: Floats, dec: Floats) -> NDArray[np.bool_]:
    """Bright, well-measured points that are no likely quasars, and have no rival near where they stand now."""
    is_usable = (mag >= _BRIGHTEST_MAG) & (mag <= _FAINTEST_MAG) & ~marked_bad(sources)
    is_usable &= ~(floats(sources, "is_extended") == 1) & ~(floats(sources, "p_qso") >= 0.5)
    # What was seen in only one band, and has no motion, is often a ghost or a spike of a bright star.
    optical = [band for band in declared_bands().values() if band.is_optical]
    n_bands = np.sum([measurements(sources, band).flux > 0 for band in optical], axis=0)
    is_usable &= (n_bands > 1) | ~np.isnan(floats(sources, "pmra"))
    now = pa.table({"row_id": sources["row_id"], "ra": ra, "dec": dec})
    stars = np.flatnonzero(is_usable)
    close = other_objects(run, now.take(stars), now, 2 * _ISOLATION_ARCSEC)
    harmless_mag = np.where(close.sep_arcsec <= _ISOLATION_ARCSEC, _NO_PULL_MAG, _NO_CONFUSION_MAG)
    is_usable[stars[close.left[~(mag[close.right] > mag[stars[close.left]] + harmless_mag)]]] = False
    # Of a table's rows for one star, the first stands for all.
    stars = np.flatnonzero(is_usable)
    is_usable[stars] = is_first_of_its_object(object_labels(ra[stars], dec[stars]))
    return is_usable
