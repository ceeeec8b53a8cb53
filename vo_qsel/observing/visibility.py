"""How long each target can be observed from a site on one night. Nothing is downloaded."""

import datetime as dt
import math
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import erfa
import numpy as np
from numpy.typing import NDArray

from vo_qsel.errors import InputError
from vo_qsel.observing.request import TargetRequest
from vo_qsel.parallel import over_rows
from vo_qsel.sky.sphere import unit_vectors
from vo_qsel.surveys.columns.sexagesimal import parse_angle, parse_dec
from vo_qsel.words import number_of

_STEP_MINUTES = 2
_TT_MINUS_UT_S = 69.0
"""As in the 2020s. A minute's error would move the Moon by half an arcminute."""


class Site(NamedTuple):
    latitude_deg: float
    east_longitude_deg: float
    height_m: float = 0.0

    def __str__(self) -> str:
        """With compass points, so that a forgotten minus sign is noticed."""
        east = (self.east_longitude_deg + 180) % 360 - 180
        return f"{abs(self.latitude_deg):.2f} {'NS'[self.latitude_deg < 0]} {abs(east):.2f} {'EW'[east < 0]}"


_OBSERVATORIES = tomllib.loads(Path(__file__).with_name("sites.toml").read_text("utf-8"))
SITES = {name: Site(*place) for names, place in _OBSERVATORIES.items() for name in names.split()}


def site_from(given: Any) -> Site:
    """An observatory's name, ``LATITUDE,EAST_LONGITUDE[,HEIGHT_M]``, such a tuple, or an ``EarthLocation``."""
    if hasattr(given, "geodetic"):
        return Site(float(given.lat.deg), float(given.lon.deg), float(given.height.to_value("m")))
    if isinstance(given, str) and (name := "-".join(given.lower().replace("_", " ").split())) in SITES:
        return SITES[name]
    try:
        latitude, longitude, *height = given.split(",") if isinstance(given, str) else given
        site = Site(parse_dec(str(latitude)), parse_angle(str(longitude), "longitude"), *map(float, height))
    except (InputError, TypeError, ValueError):
        site = None
    if site is None or not (-180 <= site.east_longitude_deg <= 360 and -500 <= site.height_m <= 10_000):
        raise InputError(
            f"The site {given!r} is not understood. Give LATITUDE,EAST_LONGITUDE[,HEIGHT_M] in degrees, as in "
            f"19.826,-155.475,4160, or one of: {', '.join(sorted(SITES))}."
        )
    return site


def evening_from(given: Any) -> dt.date:
    """From a date, its text, or an astropy ``Time`` or a ``datetime``, whose time of day is ignored."""
    text = given.iso if hasattr(given, "iso") else str(given)
    try:
        date = dt.datetime.fromisoformat(text.strip().replace("/", "-")).date()
    except ValueError:
        raise InputError(f"The night {given!r} must be the date of its evening, as YYYY-MM-DD.") from None
    if not 1970 <= date.year < 2099:
        raise InputError(f"The night {date} must be in the years 1970 to 2098.")
    return date


class Night:
    """The directions of the zenith, the Sun and the Moon at each step between a night's twilights.

    Aberration, polar motion and UT1 − UTC are left out. That costs under an arcminute, and needs no IERS table.
    """

    def __init__(self, request: TargetRequest) -> None:
        self.site, self.evening, self._limits = site_from(request.site), evening_from(request.night), request
        longitude_deg = (self.site.east_longitude_deg + 180) % 360 - 180
        # The steps run from noon to noon, by the site's mean solar time.
        minutes = np.arange(_STEP_MINUTES / 2, 24 * 60, _STEP_MINUTES) - 4 * longitude_deg
        midnight_jd, days = sum(erfa.cal2jd(*self.evening.timetuple()[:3])), 0.5 + minutes / (24 * 60)
        terrestrial = midnight_jd, days + _TT_MINUS_UT_S / erfa.DAYSEC
        from_earth_fixed = erfa.tr(erfa.c2t00b(*terrestrial, midnight_jd, days, 0.0, 0.0))
        place = math.radians(longitude_deg), math.radians(self.site.latitude_deg)
        zenith = from_earth_fixed @ erfa.s2c(*place)
        site_au = from_earth_fixed @ erfa.gd2gc(erfa.WGS84, *place, self.site.height_m) / erfa.DAU
        _, sun = erfa.pn(-erfa.epv00(*terrestrial)[0]["p"])
        _, moon = erfa.pn(erfa.moon98(*terrestrial)["p"] - site_au)
        is_dark = erfa.pdp(zenith, sun) < -math.sin(math.radians(request.twilight_deg))
        self._zenith, self._sun, self._moon = (
            each[is_dark].astype(np.float32) for each in (zenith, sun, moon)
        )
        self._moon_is_up = erfa.pdp(zenith, moon)[is_dark] > 0
        self.length_hours = is_dark.sum() * _STEP_MINUTES / 60

    def visibility(self, ra_deg: NDArray[np.floating], dec_deg: NDArray[np.floating]) -> NDArray[np.floating]:
        """Two rows: the hours for which each position is observable, and its least sec z in them, or NaN."""
        cos_min_moon = math.cos(math.radians(self._limits.min_moon_deg))

        def for_rows(rows: slice) -> NDArray[np.floating]:
            targets = unit_vectors(ra_deg[rows], dec_deg[rows]).astype(np.float32).T
            cos_z = self._zenith @ targets
            is_good = cos_z >= 1 / self._limits.max_airmass
            is_good[self._moon_is_up] &= self._moon[self._moon_is_up] @ targets <= cos_min_moon
            hours = is_good.sum(axis=0, dtype=np.int16) * (_STEP_MINUTES / 60)
            highest = (cos_z * is_good).max(axis=0, initial=0)
            return np.array([hours, 1 / np.where(highest > 0, highest, np.nan)])

        return np.hstack(over_rows(for_rows, len(ra_deg), 2048))

    def describe(self, ra_deg: NDArray[np.floating], dec_deg: NDArray[np.floating]) -> str:
        """The site, the night, the Moon and these targets' hours, in words."""
        hours, _ = self.visibility(ra_deg, dec_deg)
        words = (
            f"At {self.site}, the night of {self.evening} lasts {self.length_hours:.1f} h between twilights."
        )
        if len(risen := self._moon[self._moon_is_up]):
            lit = np.mean(1 - erfa.pdp(self._moon, self._sun)) / 2
            words += f" The Moon is {lit:.0%} lit and up for {len(risen) * _STEP_MINUTES / 60:.1f} h"
            distances_deg = np.degrees(erfa.sepp(unit_vectors(ra_deg, dec_deg), risen[len(risen) // 2]))
            words += f", {distances_deg.min():.0f} deg from the nearest target." if len(hours) else "."
        elif self.length_hours:
            words += " The Moon is down."
        if len(hours):
            words += f" The targets are observable for {hours.min():.1f} to {hours.max():.1f} h."
        if n_hidden := np.count_nonzero(hours == 0):
            words += f" The forecast includes {number_of(n_hidden, 'target')} that cannot be observed."
        return words
