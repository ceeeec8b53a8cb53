"""A table's positions together with their errors, their epoch and proper motions."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.io.arrow.frames import Frame, year_of
from vo_qsel.surveys.columns import units
from vo_qsel.surveys.columns.header import (
    ColumnChoice,
    ColumnChoices,
    Header,
    as_floats,
    fold_name,
    masked_array,
    numbers,
    read_error,
)
from vo_qsel.surveys.columns.positions import named_pairs, pick_position, read_position

_DETAILS = {
    "pos_err_major": ("pos_err_major", "err_maj", "errMaj", "errHalfMaj", "eeMaj"),
    "pos_err_minor": ("pos_err_minor", "err_min", "errMin", "errHalfMin", "eeMin"),
    "pos_err_angle": ("pos_err_angle", "err_ang", "errPA", "errPosAng", "eePA"),
    "ra_err": ("raErr", "ra_error:mas", "sigra", "e_RA_ICRS", "e_RAJ2000", "ucd:stat.error;pos.eq.ra"),
    "dec_err": ("decErr", "dec_error:mas", "sigdec", "e_DE_ICRS", "e_DEJ2000", "ucd:stat.error;pos.eq.dec"),
    "ra_dec_corr": ("ra_dec_corr", "RADEcor"),
    "ra_dec_cosigma": ("sigradec",),
    "pos_err": ("pos_err", "pos_error", "e_pos", "radec_err", "ucd:stat.error;pos.eq"),
    "epoch": (
        "epoch", "ref_epoch", "jdate", "JD", "MeasureJD", "w1mjdmean", "mean_epoch", "Ep(JD)", "Mean-yr",
        "mjd", "ObsDate",
    ),
    "pmra": ("pmra", "gaia_pmra", "ucd:pos.pm;pos.eq.ra"),
    "pmdec": ("pmdec", "pmDE", "gaia_pmdec", "ucd:pos.pm;pos.eq.dec"),
}  # fmt: skip
_BESIDE_GAIAS_MOTIONS = ("pmra_error", "pmra_err", "pmdec_error", "Plx")
_ERROR_FORMS = (
    ("pos_err_major", "pos_err_minor", "pos_err_angle"),
    ("ra_err", "dec_err", "ra_dec_corr", "ra_dec_cosigma"),
    ("pos_err",),
)
_MOTIONS = {"parallax": ("mas", 999), "pmra": ("mas/yr", 11_000), "pmdec": ("mas/yr", 11_000)}
"""Each one's unit, and a size that none reaches. Proxima's parallax is 768, and Barnard's star moves 10,400."""


def pick_astrometry(header: Header, overrides: Mapping[str, str]) -> ColumnChoices:
    """The columns for `roles.ASTROMETRIC_ROLES`. An override with an empty name leaves its role unfilled."""
    found = {role: pick for role, spellings in _DETAILS.items() if (pick := header.first(spellings))}
    gaias = [pick.name for name in _BESIDE_GAIAS_MOTIONS for pick in header.every(name, "gaia", ())]
    for role in ("pmra", "pmdec"):  # After a join, there may be AllWISE's too.
        if motions := [pick for name in _DETAILS[role] for pick in header.every(name, "gaia", gaias)]:
            found[role] = motions[0]
    found = {role: pick for role, pick in found.items() if _suits_role(header, role, pick)}
    for role in ("ra_err", "dec_err"):  # VizieR uses one name for SDSS's arcseconds and Gaia's mas.
        if role in found and found[role].name.endswith("_ICRS") and header.find("Plx"):
            found[role] = header.pick(found[role].name, "mas")
    given = header.demand_all(_DETAILS, overrides)
    picks = {role: pick for role, pick in found.items() if role not in overrides} | given

    # One form of error is read: the one that the user named, else the fullest.
    forms = [form for form in _ERROR_FORMS if form[0] in picks]
    used = next((form for form in forms if given.keys() & set(form)), forms[0] if forms else ())
    unused = {role for form in _ERROR_FORMS if form != used for role in form}
    picks = {role: pick for role, pick in picks.items() if role not in unused}
    if "pmra" in picks and "pmdec" in picks and _in_arcsec_a_year(header, picks["pmra"]):
        picks |= {role: picks[role]._replace(unit="arcsec/yr") for role in ("pmra", "pmdec")}
    picks = pick_position(header, overrides) | picks
    return picks if "epoch" in overrides or "ra" not in picks else _with_own_epoch(header, picks)


def _with_own_epoch(header: Header, picks: ColumnChoices) -> ColumnChoices:
    """An epoch belongs only to the position that it describes. Gaia's ``ref_epoch`` describes its ``ra``.

    One that the frame states beats a column of dates only if there are motions that could have led to it.
    """
    if "epoch" in picks and fold_name(picks["epoch"].name) == "refepoch":
        described = header.first(["ra", "RA_ICRS"])
        if described.name != picks["ra"].name if described else len(named_pairs(header)) > 1:
            del picks["epoch"]
    if Frame.parse(picks["ra"].frame).epoch and ("epoch" not in picks or "pmra" in picks):
        return picks | {"epoch": picks["ra"]}
    return picks


def _suits_role(header: Header, role: str, pick: ColumnChoice) -> bool:
    if pa.types.is_nested(header.schema.field(pick.name).type):
        return False
    if role in ("pmra", "pmdec"):
        return not _is_allwise_motion(header, pick) and units.factor(pick.unit, "mas/yr") is not None
    if fold_name(pick.name) == "mjd":  # Beside a plate number it dates the spectrum, not the position.
        return not header.find("plate")
    return role in ("epoch", "pos_err_angle") or units.factor(pick.unit, "arcsec") is not None


def _is_allwise_motion(header: Header, pick: ColumnChoice) -> bool:
    """AllWISE's "motions" are mostly noise of several hundred mas/yr.

    IRSA's errors have a name of their own. VizieR names all as it does Gaia's, but gives whole numbers.
    """
    if header.find("sigpmra"):
        return not any(header.every(name, "gaia", ()) for name in _BESIDE_GAIAS_MOTIONS)
    is_allwise = header.first(["AllWISE", "qph"])
    return bool(is_allwise) and not any((as_floats(part) % 1 > 0).any() for part in header.values(pick))


def _in_arcsec_a_year(header: Header, pick: ColumnChoice) -> bool:
    """With no unit stated, motions far below what Gaia can measure in mas/yr must be in arcsec/yr."""
    n_moving = n_tiny = 0
    for part in () if pick.unit else header.values(pick):
        sizes = np.abs(as_floats(part))
        sizes = sizes[(sizes > 0) & (sizes < 999)]
        n_moving, n_tiny = n_moving + len(sizes), n_tiny + int((sizes < 0.02).sum())
    return n_moving >= 100 and 2 * n_tiny > n_moving


def read_astrometry(table: pa.Table, picks: ColumnChoices) -> dict[str, pa.Array]:
    """Declared columns from the picks of `pick_astrometry`."""

    def read(role: str, unit: str = "") -> NDArray[np.floating]:
        if role not in picks:
            return np.full(len(table), np.nan, np.float32)
        return numbers(table, role, picks[role], unit, np.float32)

    columns = {}
    if "ra" in picks:
        ra, dec, *_ = read_position(table, picks)
        usable = ~np.isnan(ra)
        columns = {"ra": masked_array(ra, usable), "dec": masked_array(dec, usable)}
    if "ra_err" in picks:
        east = read("ra_err", "arcsec")
        north = read("dec_err", "arcsec") if "dec_err" in picks else east
        cosigma = read("ra_dec_cosigma", "arcsec")
        covariance = (
            cosigma * np.abs(cosigma) if "ra_dec_cosigma" in picks else read("ra_dec_corr") * east * north
        )
        columns |= error_columns(*_ellipse(east, north, np.nan_to_num(covariance)))
    elif "pos_err_major" in picks or "pos_err" in picks:
        major = read("pos_err" if "pos_err" in picks else "pos_err_major", "arcsec")
        columns |= error_columns(major, read("pos_err_minor", "arcsec"), read("pos_err_angle", "deg"))
    if "epoch" in picks:
        stated = year_of(Frame.parse(picks["epoch"].frame).epoch)
        year = (
            np.full(len(table), stated) if stated else _julian_year(numbers(table, "epoch", picks["epoch"]))
        )
        columns["epoch"] = masked_array(year.astype(np.float32), (year > 1800) & (year < 2200))
    for role, (unit, largest) in _MOTIONS.items():
        if role in picks or f"{role}_err" in picks:
            columns |= _with_error(table, picks, role, read(role, unit), unit, largest)
    return columns


def _with_error(
    table: pa.Table, picks: ColumnChoices, role: str, value: NDArray[np.floating], unit: str, largest: float
) -> dict[str, pa.Array]:
    """A parallax or a motion, and its error from an error, an inverse variance or a signal-to-noise ratio."""
    is_measured = (np.abs(value) < largest) & (value != -9999) & (value != -999)
    if (error_role := f"{role}_err") not in picks:
        return {role: masked_array(value, is_measured)}
    own_unit = (role in picks and picks[role].unit) or unit
    scale = units.factor(own_unit, unit) or 1
    error = (read_error(table, picks, error_role, own_unit, value / scale) * scale).astype(np.float32)
    # Catalogues write "not measured" as -1 ± -1, as 0 ± 0, or with an inverse variance of 0.
    is_blank = np.isinf(error) | ((error <= 0) & (value == error))
    found = {role: masked_array(value, is_measured & ~is_blank)} if role in picks else {}
    return found | {error_role: masked_array(error, ~is_blank & (error > 0) & (error < largest))}


def error_columns(
    major_arcsec: NDArray[np.floating], minor_arcsec: NDArray[np.floating], angle_deg: NDArray[np.floating]
) -> dict[str, pa.Array]:
    """An error ellipse. Without a minor axis or an angle it is a circle; without a major axis, null."""
    valid = (major_arcsec > 0) & (major_arcsec < 999)
    is_ellipse = (minor_arcsec > 0) & (np.abs(angle_deg) <= 360)
    return {
        "pos_err_major": masked_array(major_arcsec, valid),
        "pos_err_minor": masked_array(np.where(is_ellipse, minor_arcsec, major_arcsec), valid),
        "pos_err_angle": masked_array(np.where(is_ellipse, angle_deg, 0), valid),
    }


def _ellipse(
    east: NDArray[np.floating], north: NDArray[np.floating], covariance: NDArray[np.floating]
) -> tuple[NDArray[np.floating], NDArray[np.floating], NDArray[np.floating]]:
    """Axes, and the angle east of north, from the errors along each coordinate."""
    east, north = (np.where((error > 0) & (error < 999), error, np.nan) for error in (east, north))
    mean, half_difference = (north**2 + east**2) / 2, (north**2 - east**2) / 2
    spread = np.hypot(half_difference, covariance)
    angle = np.degrees(np.arctan2(covariance, half_difference)) / 2
    return (
        np.sqrt(mean + spread),
        np.sqrt(np.maximum(mean - spread, 0)),
        np.where(angle < 0, angle + 180, angle),
    )


def _julian_year(dates: NDArray[np.floating]) -> NDArray[np.floating]:
    """Years, MJDs and Julian dates lie in ranges far apart, so each value says which it is."""
    mjd = np.where(dates > 2_000_000, dates - 2_400_000.5, dates)
    return np.where(dates > 10_000, 2000 + (mjd - 51544.5) / 365.25, dates)
