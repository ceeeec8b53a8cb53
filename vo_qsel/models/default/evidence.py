"""What radio emission and motion say about a source's class. Arrays are (classes, rows)."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.io.arrow.arrays import floats
from vo_qsel.models.default.reading import p_same_object
from vo_qsel.models.network import Singles, softmax
from vo_qsel.surveys.photometry import searched_in_vain

Floats = NDArray[np.floating]

FIRST_LIMIT_MJY = 1.0
RADIO_SLOPES = np.array([0.475, 1.083, 1.083])
"""Of each class's counts above that limit: N(> S) goes as S to minus this power."""
_RADIO_STAR_SHARE = 3e-4
"""About three times the chance of an unrelated FIRST source within 2″."""


def radio_chance(i0: Floats) -> Floats:
    """Of being in FIRST: logistic fits to SDSS's DR5 quasars, and to its galaxies with spectra."""
    fainter = np.clip(i0, 13, 22.5) - 18
    quasars = 0.01 + 0.89 / (1 + np.exp(1.99 + 0.40 * fainter))
    galaxies = 0.002 + 0.898 / (1 + np.exp(2.77 + 0.39 * fainter))
    return np.stack([quasars, np.full_like(fainter, _RADIO_STAR_SHARE), galaxies])


def ln_radio(peak_mjy: Floats, i0: Floats) -> tuple[Floats, Floats]:
    """The log likelihood of a FIRST source of this flux, and that of none."""
    chance, ln_flux = radio_chance(i0), np.log(np.clip(peak_mjy / FIRST_LIMIT_MJY, 1, 1000))
    return np.log(chance * RADIO_SLOPES[:, None]) - RADIO_SLOPES[:, None] * ln_flux, np.log1p(-chance)


def draw_radio(label: NDArray[np.intp], i0: Floats, rng: np.random.Generator) -> Floats:
    """Simulated FIRST peak fluxes, or NaN."""
    is_detected = rng.random(len(label)) < radio_chance(i0)[label, np.arange(len(label))]
    return np.where(
        is_detected, FIRST_LIMIT_MJY * np.exp(np.minimum(rng.exponential(1 / RADIO_SLOPES[label]), 9)), np.nan
    )


ERROR_INFLATION = 1.1
"""Gaia's quoted errors are a little too small."""
STAR_MOTION_MAS_YR = 4.0
"""The scale of a faint star's proper motion along each axis."""
STAR_PARALLAX_MAS = (0.4, 0.5)
"""The centre and scale of a faint star's parallax."""
_SYSTEMATIC_MAS = 0.03
_SPURIOUS_SHARE, _SPURIOUS_MAS_YR = 0.002, 5.0
"""Of distant objects, those whose solution is wrong enough to look like a star's."""


def ln_astrometry(sources: pa.Table, rows: NDArray[np.intp]) -> NDArray[np.float64]:
    """The log likelihood of Gaia's astrometry, up to a constant for each row. Nothing in it is fitted.

    Quasars and galaxies have no parallax and do not move. A value without a positive error is ignored.
    """

    def column(name: str) -> NDArray[np.floating]:
        values = floats(sources, name)[rows]
        return np.where(np.abs(values) < 1e6, values, np.nan)

    def variance(name: str) -> NDArray[np.floating]:
        error = column(name)
        return (np.where(error > 0, error, np.nan) * inflation) ** 2 + _SYSTEMATIC_MAS**2

    # A poor fit (RUWE well above 1) means that the quoted errors are too small.
    inflation = ERROR_INFLATION * np.fmax(column("gaia_ruwe") / 1.2, 1)
    is_star = np.array([0, 1, 0])[:, None]

    def tails(variance: Floats, star_scale: float) -> Floats:
        """A t's degrees of freedom. Nearby stars are fast, but a huge error scatters every class alike."""
        return 12 - 10 * is_star / (1 + variance / (5 * star_scale) ** 2)

    east, north = column("pmra"), column("pmdec")
    var_east, var_north = variance("pmra_err"), variance("pmdec_err")
    covariance = np.nan_to_num(column("pm_corr")).clip(-0.99, 0.99) * np.sqrt(var_east * var_north)
    freedom = tails((var_east + var_north) / 2, STAR_MOTION_MAS_YR)
    var_east, var_north = (each + is_star * STAR_MOTION_MAS_YR**2 for each in (var_east, var_north))
    determinant = var_east * var_north - covariance**2
    chi2 = (east**2 * var_north - 2 * east * north * covariance + north**2 * var_east) / determinant
    ln_motion = -0.5 * np.log(determinant) - (freedom + 2) / 2 * np.log1p(chi2 / freedom)

    centre, scale = STAR_PARALLAX_MAS
    var_parallax = variance("parallax_err") + is_star * scale**2
    chi2 = (column("parallax") - is_star * centre) ** 2 / var_parallax
    freedom = tails(variance("parallax_err"), scale)
    peak = np.exp(-0.25 / freedom)  # A t's density at its centre, beside a normal's, to 0.5%.
    ln_parallax = np.log(peak / np.sqrt(var_parallax)) - (freedom + 1) / 2 * np.log1p(chi2 / freedom)

    ln_p = np.nan_to_num(ln_motion) + np.nan_to_num(ln_parallax)
    # A wrong solution is seldom far out, so a fast star is not let off as easily as a slow one.
    spurious = _SPURIOUS_SHARE / (1 + np.nan_to_num(east**2 + north**2) / _SPURIOUS_MAS_YR**2)
    return np.logaddexp(ln_p + np.log1p(-spurious), ln_p[1] + np.log(spurious))


def if_same_object(p_same: Floats, ln_if_so: Floats, ln_if_not: Floats) -> Floats:
    """The answers with and without a counterpart, averaged by the chance that it is the object itself."""
    ln_p, rows = np.where(p_same > 0, ln_if_so, ln_if_not), np.flatnonzero((p_same > 0) & (p_same < 1))
    if_so, if_not = (softmax(each.take(rows, axis=1).astype(float)) for each in (ln_if_so, ln_if_not))
    ln_p[:, rows] = np.log(p_same[rows] * if_so + (1 - p_same[rows]) * if_not + 1e-300)
    return ln_p


def add_radio(sources: pa.Table, mag: Singles, ln_p: Singles) -> NDArray[np.bool_]:
    """Update ``ln_p``, and give the rows with a FIRST source or with none found. Empty cells alone say neither."""
    peak_mjy = floats(sources, "first_peak")
    is_matched = (peak_mjy >= FIRST_LIMIT_MJY / 2) & (peak_mjy < 1e6)
    has_evidence = is_matched | searched_in_vain(sources, "first")
    if len(rows := np.flatnonzero(has_evidence)):
        p_real = is_matched * (1 - np.nan_to_num(floats(sources, "first_p_sidelobe")).clip(0, 1))
        if_present, if_absent = ln_radio(np.nan_to_num(peak_mjy[rows]), mag[rows])
        p_same = (p_real * p_same_object("first", sources))[rows]
        ln_p[:, rows] = if_same_object(p_same, ln_p[:, rows] + if_present, ln_p[:, rows] + if_absent)
    return has_evidence


def add_astrometry(sources: pa.Table, _: Singles, ln_p: Singles) -> NDArray[np.bool_]:
    """Update ``ln_p``, and give the rows with a parallax or a motion."""
    has_evidence = ~(
        np.isnan(floats(sources, "parallax", np.float32)) & np.isnan(floats(sources, "pmra", np.float32))
    )
    if len(rows := np.flatnonzero(has_evidence)):
        p_same = p_same_object("gaia", sources)[rows]
        ln_p[:, rows] = if_same_object(p_same, ln_p[:, rows] + ln_astrometry(sources, rows), ln_p[:, rows])
    return has_evidence


def draw_astrometry(
    is_star: NDArray[np.bool_], gaia_g: NDArray[np.floating], rng: np.random.Generator
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Simulated parallaxes and motions; and Gaia's columns for them, with errors like those of its third release."""
    n_rows = len(is_star)
    error = np.hypot(0.02, 0.5 * 10 ** (0.32 * (gaia_g - 20)))
    nearness = np.minimum(np.sqrt(2 / rng.chisquare(2, n_rows)), 50)
    true: dict[str, Floats] = {
        name: STAR_MOTION_MAS_YR * nearness * rng.standard_normal(n_rows) for name in ("pmra", "pmdec")
    }
    true["parallax"] = STAR_PARALLAX_MAS[0] * nearness * rng.lognormal(0, 0.5, n_rows)
    true = {name: is_star * values for name, values in true.items()}
    columns: dict[str, Floats] = {}
    for name, values in true.items():
        columns[name] = values + ERROR_INFLATION * error * rng.standard_normal(n_rows)
        columns[f"{name}_err"] = error
    return true, columns
