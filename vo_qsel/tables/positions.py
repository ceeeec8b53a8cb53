"""Which columns of a table give positions, their errors, their epoch and proper motions."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.errors import InputError
from vo_qsel.tables import units
from vo_qsel.tables.columns import (
    Header,
    Pick,
    Picks,
    as_floats,
    as_text,
    folded,
    is_text,
    kept_where,
    numbers,
    sample_of,
)
from vo_qsel.tables.declared import declared_table
from vo_qsel.tables.sexagesimal import combine, parse_degrees

_PAIRS = (
    ("ra", "dec"), ("ra", "de"), ("ra", "decl"), ("RA_ICRS", "DE_ICRS"), ("RAdeg", "DEdeg"),
    ("RAJ2000", "DEJ2000"), ("_RAJ2000", "_DEJ2000"), ("RAJ2000", "DECJ2000"), ("_RA.icrs", "_DE.icrs"),
    ("ALPHA_J2000", "DELTA_J2000"), ("right_ascension", "declination"), ("alpha", "delta"),
    ("RAdeg", "DECdeg"), ("ra_hours:h", "dec"), ("ra_hours:h", "dec_deg"), ("ra_hms", "dec_dms"),
)  # fmt: skip
_SPLIT = {
    "ra": "RAh", "ra_minutes": "RAm", "ra_seconds": "RAs",
    "dec_sign": "DE-", "dec": "DEd", "dec_minutes": "DEm", "dec_seconds": "DEs",
}  # fmt: skip
_OLD_EQUINOX = re.compile(r"(?<!\d)(1855|1875|1900|1950)(?!\d)")
_OLD_FRAME = re.compile(r"FK4|equinox=(?!J?2000)", re.IGNORECASE)
_NOT_A_POSITION = re.compile(r"err|sig|pm|^e_|unc|ivar|off|corr|delta|diff|^d_?(ra|de)", re.IGNORECASE)
_SAME_SOURCE_DEG = 30 / 3600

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
    "pmra": ("pmra", "ucd:pos.pm;pos.eq.ra"),
    "pmdec": ("pmdec", "pmDE", "ucd:pos.pm;pos.eq.dec"),
}  # fmt: skip
_ERROR_FORMS = (
    ("pos_err_major", "pos_err_minor", "pos_err_angle"),
    ("ra_err", "dec_err", "ra_dec_corr", "ra_dec_cosigma"),
    ("pos_err",),
)
ASTROMETRIC_ROLES = ("ra", "dec", *_DETAILS)
"""What ``--column`` can name about a position."""


class Positions(NamedTuple):
    """Each row's position, with NaN in both where either is unusable, and the columns that it came from."""

    ra_deg: NDArray[np.float64]
    dec_deg: NDArray[np.float64]
    ra_name: str
    dec_name: str


def parse_ra(text: str) -> float:
    """Degrees from decimal degrees or sexagesimal hours."""
    degrees = float(parse_degrees(pa.chunked_array([[text]]), in_hours=True)[0])
    if not -180 <= degrees <= 360:
        raise InputError(f"{text!r} is not a right ascension. Give degrees (187.5) or hours (12:30:00).")
    return degrees % 360 % 360


def parse_dec(text: str) -> float:
    """Degrees from decimal or sexagesimal degrees."""
    degrees = float(parse_degrees(pa.chunked_array([[text]]), in_hours=False)[0])
    if not -90 <= degrees <= 90:
        raise InputError(f"{text!r} is not a declination. Give degrees from -90 to 90 (-1.5 or -01:30:00).")
    return degrees


def optional_positions(table: pa.Table, overrides: Mapping[str, str] = {}) -> Positions | None:
    picks = _pick_position(table, Header(table.schema), overrides)
    return _read_position(table, picks) if picks else None


def astrometry(table: pa.Table, overrides: Mapping[str, str] = {}) -> pa.Table:
    """The declared ra and dec and, where the table has them, pos_err_*, epoch, pmra and pmdec."""
    header = Header(table.schema)
    picks = pick_astrometry(table, header, overrides)
    if "ra" not in picks:
        raise no_positions_error(header)
    return declared_table(read_astrometry(table, picks))


def no_positions_error(header: Header) -> InputError:
    old = any(_is_precessed(header, name) for name in header.names)
    return InputError(
        f"No columns were recognised as {'ICRS or J2000 ' if old else ''}right ascension and declination. "
        f"{header.listing()} Name them with --column ra=NAME --column dec=NAME"
        f"{', after converting those of another equinox' if old else ''}."
    )


def _is_precessed(header: Header, name: str) -> bool:
    """Whether a column's name or declared frame puts it in another equinox than J2000, up to degrees away."""
    return bool(_OLD_EQUINOX.search(name) or _OLD_FRAME.search(header.infos[name].frame))


def _pick_position(table: pa.Table, header: Header, overrides: Mapping[str, str]) -> Picks:
    given = header.demand_all(("ra", "dec"), overrides)
    if len(given) == 2:
        return given
    pairs = _position_pairs(header)
    if given:  # The other half is the partner of the one named, never some unrelated column.
        ((role, pick),) = given.items()
        pairs = [pair for pair in pairs + named_pairs(header) if pair[role].name == pick.name]
        if not pairs:
            raise InputError(f"Only {role} was named. Give both: --column ra=NAME --column dec=NAME.")
        return pairs[0] | given
    if not pairs and all(header.find(name, any_case=False) for name in _SPLIT.values()):
        return {role: Pick(name) for role, name in _SPLIT.items()}
    pairs = pairs or _alike_pairs(header)
    if len(pairs) > 1:
        _check_agreement(table, pairs)
    return pairs[0] if pairs else {}


def _position_pairs(header: Header) -> list[Picks]:
    """The best evidence there is: main UCDs, else a usual pair of names, else other UCDs."""

    def by_ucd(ra_ucds: tuple[str, ...], dec_ucds: tuple[str, ...]) -> list[Picks]:
        ras, decs = (
            [header.pick(name) for name in header.with_ucd(*ucds) if not _is_precessed(header, name)]
            for ucds in (ra_ucds, dec_ucds)
        )
        return [{"ra": ra, "dec": dec} for ra, dec in zip(ras, decs, strict=False)]

    if main := by_ucd(("pos.eq.ra;meta.main", "POS_EQ_RA_MAIN"), ("pos.eq.dec;meta.main", "POS_EQ_DEC_MAIN")):
        return main
    return _usual_pairs(header)[:1] or by_ucd(("pos.eq.ra", "POS_EQ_RA"), ("pos.eq.dec", "POS_EQ_DEC"))


def named_pairs(header: Header) -> list[Picks]:
    """Every pair of columns whose names make them a position, from left to right."""
    pairs = {pair["ra"].name: pair for pair in _alike_pairs(header) + _usual_pairs(header)}
    return [pairs[name] for name in header.names if name in pairs]


def _usual_pairs(header: Header) -> list[Picks]:
    found = ((header.find(ra_name), header.find(dec_name)) for ra_name, dec_name in _PAIRS)
    return [{"ra": ra, "dec": dec} for ra, dec in found if ra and dec and not _is_precessed(header, ra.name)]


def _alike_pairs(header: Header) -> list[Picks]:
    """Names that differ only in "ra" and "dec", such as ``target_ra`` and ``target_dec``."""
    pairs = []
    for name in header.names:
        if _NOT_A_POSITION.search(name) or _is_precessed(header, name):
            continue
        plain = folded(name)
        places = [place for place in range(len(plain)) if plain.startswith("ra", place)]
        partners = (plain[:at] + word + plain[at + 2 :] for at in places for word in ("dec", "de", "decl"))
        if dec := header.first(partners):
            pairs.append({"ra": header.pick(name), "dec": dec})
    return pairs


def _check_agreement(table: pa.Table, pairs: list[Picks]) -> None:
    """Several pairs, as after a cross-match, are no ambiguity if they point at the same sources."""
    first, *others = (_read_position(table.slice(0, 1000), pair) for pair in pairs)
    for other in others:
        east = ((first.ra_deg - other.ra_deg + 180) % 360 - 180) * np.cos(np.radians(first.dec_deg))
        if (np.hypot(east, first.dec_deg - other.dec_deg) > _SAME_SOURCE_DEG).any():
            raise InputError(
                f"Both {first.ra_name}, {first.dec_name} and {other.ra_name}, {other.dec_name} give "
                "positions, and they differ. "
                f"Choose, as in --column ra={first.ra_name} --column dec={first.dec_name}."
            )


def _read_degrees(table: pa.Table, picks: Picks, role: str) -> NDArray[np.floating]:
    pick = picks[role]
    if f"{role}_minutes" in picks:
        size = combine(*(as_floats(table[picks[role + part].name]) for part in ("", "_minutes", "_seconds")))
        if role == "ra":
            return size * 15
        return np.where(as_text(table[picks["dec_sign"].name]).to_numpy() == "-", -size, size)
    if is_text(table[pick.name].type):
        # Text in "h:m:s" may still hold the odd decimal, which is degrees.
        scale = 1.0 if ":" in pick.unit else units.factor(pick.unit, "deg") or 1.0
        in_hours = role == "ra" and folded(pick.unit) != "dms"
        return parse_degrees(table[pick.name], in_hours=in_hours, decimal_scale=scale)
    return numbers(table, role, pick, "deg")


def _read_position(table: pa.Table, picks: Picks) -> Positions:
    ra, dec = _read_degrees(table, picks, "ra"), _read_degrees(table, picks, "dec")
    if len(ra) and not (ra.min() >= 0 and ra.max() < 360 and dec.min() >= -90 and dec.max() <= 90):
        if ((dec > 90) & (dec <= 360)).mean() > 0.25 and not (np.abs(ra) > 90).any():
            raise InputError(
                f"The declinations in {picks['dec'].name!r} run past 90°, unlike the right ascensions. "
                f"If they are swapped, say --column ra={picks['dec'].name} --column dec={picks['ra'].name}."
            )
        usable = (ra >= -180) & (ra <= 360) & (np.abs(dec) <= 90)
        # A tiny negative angle rounds to 360 the first time.
        ra, dec = np.where(usable, ra, np.nan) % 360 % 360, np.where(usable, dec, np.nan)
    return Positions(
        np.asarray(ra, np.float64), np.asarray(dec, np.float64), picks["ra"].name, picks["dec"].name
    )


def pick_astrometry(table: pa.Table, header: Header, overrides: Mapping[str, str]) -> Picks:
    """The columns for `ASTROMETRIC_ROLES`. An override with an empty name leaves its role unfilled."""
    found = {role: pick for role, spellings in _DETAILS.items() if (pick := header.first(spellings))}
    found = {role: pick for role, pick in found.items() if _is_what_it_seems(header, role, pick)}
    for role in ("ra_err", "dec_err"):  # VizieR uses one name for SDSS's arcseconds and Gaia's mas.
        if role in found and found[role].name.endswith("_ICRS") and header.find("Plx"):
            found[role] = header.pick(found[role].name, "mas")
    given = header.demand_all(_DETAILS, overrides)
    picks = {role: pick for role, pick in found.items() if role not in overrides} | given

    forms = [form for form in _ERROR_FORMS if form[0] in picks]
    used = next((form for form in forms if given.keys() & set(form)), forms[0] if forms else ())
    unused = {role for form in _ERROR_FORMS if form != used for role in form}
    picks = {role: pick for role, pick in picks.items() if role not in unused}
    if "pmra" in picks and "pmdec" in picks and _in_arcsec_a_year(table, picks["pmra"]):
        picks |= {role: picks[role]._replace(unit="arcsec/yr") for role in ("pmra", "pmdec")}
    return (_pick_position(table, header, overrides) | picks) if table.num_columns else {}


def _is_what_it_seems(header: Header, role: str, pick: Pick) -> bool:
    if pa.types.is_nested(header.schema.field(pick.name).type):
        return False
    if role in ("pmra", "pmdec"):  # AllWISE's "motions" are mostly noise of several hundred mas/yr.
        is_allwise = header.find("sigpmra") and not header.first(["pmra_error", "pmra_err"])
        return not is_allwise and units.factor(pick.unit, "mas/yr") is not None
    if folded(pick.name) == "mjd":  # Beside a plate number it dates the spectrum, not the position.
        return not header.find("plate")
    return role in ("epoch", "pos_err_angle") or units.factor(pick.unit, "arcsec") is not None


def _in_arcsec_a_year(table: pa.Table, pick: Pick) -> bool:
    """With no unit stated, motions far below what Gaia can measure in mas/yr must be in arcsec/yr."""
    sizes = np.abs(as_floats(sample_of(table, pick)))
    sizes = sizes[sizes > 0]
    return not pick.unit and len(sizes) >= 100 and bool(np.median(sizes) < 0.02)


def read_astrometry(table: pa.Table, picks: Picks) -> dict[str, pa.Array]:
    """Declared columns from the picks of `pick_astrometry`."""

    def read(role: str, unit: str = "") -> NDArray[np.floating]:
        if role not in picks:
            return np.full(len(table), np.nan, np.float32)
        return numbers(table, role, picks[role], unit, np.float32)

    columns = {}
    if "ra" in picks:
        ra, dec, *_ = _read_position(table, picks)
        usable = ~np.isnan(ra)
        columns = {"ra": kept_where(ra, usable), "dec": kept_where(dec, usable)}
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
        year = _julian_year(numbers(table, "epoch", picks["epoch"]))
        columns["epoch"] = kept_where(year.astype(np.float32), (year > 1800) & (year < 2200))
    for role in ("pmra", "pmdec"):
        if role in picks:
            motion = read(role, "mas/yr")
            columns[role] = kept_where(
                motion, (np.abs(motion) < 11000) & (motion != -9999) & (motion != -999)
            )
    return columns


def error_columns(
    major_arcsec: NDArray[np.floating], minor_arcsec: NDArray[np.floating], angle_deg: NDArray[np.floating]
) -> dict[str, pa.Array]:
    """An error ellipse. Without a minor axis or an angle it is a circle; without a major axis, null."""
    valid = (major_arcsec > 0) & (major_arcsec < 999)
    is_ellipse = (minor_arcsec > 0) & (np.abs(angle_deg) <= 360)
    return {
        "pos_err_major": kept_where(major_arcsec, valid),
        "pos_err_minor": kept_where(np.where(is_ellipse, minor_arcsec, major_arcsec), valid),
        "pos_err_angle": kept_where(np.where(is_ellipse, angle_deg, 0), valid),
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
