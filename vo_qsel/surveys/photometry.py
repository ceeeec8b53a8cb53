"""What a row's published columns say: any band's flux, a survey's rules, and SDSS's magnitudes."""

import enum
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vo_qsel.io.arrow.arrays import floats
from vo_qsel.parallel import kernel
from vo_qsel.surveys.bands import Band, Condition
from vo_qsel.surveys.declaration import declared_bands, load_surveys
from vo_qsel.surveys.dust import EXTINCTION_PER_EBV, map_ebv

BANDS = "ugriz"
STAR_TYPE = 6
EXTENDED_PSF_MINUS_MODEL = 0.145
"""SDSS's own boundary between point and extended sources, in magnitudes."""

NANOMAGGY_MAG = 22.5
"""The magnitude of a flux of one nanomaggy."""
MAG_PER_LN_FLUX = 2.5 / math.log(10)
_PER_EBV = np.array([EXTINCTION_PER_EBV[band] for band in BANDS], np.float32)

Kind = Literal["best", "psf", "model"]


Floats = NDArray[np.floating]


class State(enum.IntEnum):
    MEASURED = 0
    NOT_DETECTED = 1
    """Searched for, and too faint."""
    NOT_OBSERVED = 2


class Measurements(NamedTuple):
    """One band of each row, in AB nanomaggies."""

    flux: NDArray[np.float32]
    """It may be negative. It is 0 where nothing was detected, and NaN where the band was not observed."""
    error: NDArray[np.float32]
    """One sigma, or NaN if unknown. For a non-detection it follows from the row's limit, else the survey's depth."""
    state: NDArray[np.int8]

    @property
    def ab_mag(self) -> Floats:
        """NaN unless a positive flux was measured."""
        return to_magnitude(self.flux, self.error)[0]


def to_flux(mag: Floats, error: Floats, softening: float = 0.0) -> tuple[Floats, Floats]:
    """Nanomaggies and their errors. With a softening, the magnitudes are asinh ones (Lupton et al. 1999)."""
    mag = mag.clip(-20, 60)  # No placeholder may overflow.
    if not softening:
        flux = np.exp((NANOMAGGY_MAG - mag) / MAG_PER_LN_FLUX)
        return flux, flux * error / MAG_PER_LN_FLUX
    angle, scale = -mag / MAG_PER_LN_FLUX - math.log(softening), 2e9 * softening
    return scale * np.sinh(angle), scale * np.cosh(angle) * error / MAG_PER_LN_FLUX


def to_magnitude(flux: Floats, error: Floats, softening: float = 0.0) -> tuple[Floats, Floats]:
    """The inverse of `to_flux`. Only an asinh magnitude exists for a flux that is not positive."""
    if not softening:
        flux = np.where(flux > 0, flux, np.nan)
        return NANOMAGGY_MAG - 2.5 * np.log10(flux), MAG_PER_LN_FLUX * error / flux
    scale = 2e9 * softening
    mag = -MAG_PER_LN_FLUX * (np.arcsinh(flux / scale) + math.log(softening))
    return mag, MAG_PER_LN_FLUX * error / np.hypot(flux, scale)


def has_band(sources: pa.Table, band: Band) -> bool:
    """Whether the table has a column for the band's values or limits."""
    names = (name for columns in band.columns for name in (columns.value, columns.limit))
    return any(sources.schema.get_all_field_indices(name) for name in names)


def measurements(sources: pa.Table, band: Band, dereddened: bool = False) -> Measurements:
    """A band's fluxes, each from the best kind of column that its row has. An absent column is all blank.

    ``band`` is one of `declaration.declared_bands`. A row with no `reddening` is left as it was given.
    """

    def column(name: str) -> Floats:
        return floats(sources, name, np.float32)

    flux, error = np.full((2, len(sources)), np.nan, np.float32)
    present = [columns for columns in band.columns if columns.value in sources.schema.names]
    to_ab = 1 if band.is_flux else 10 ** (-0.4 * band.ab_offset)
    undimming: Floats | float = 1.0
    if dereddened or any(columns.dereddened for columns in present):
        ebv = reddening(sources)
        undimming = np.exp(band.extinction_per_ebv / MAG_PER_LN_FLUX * np.where(np.isnan(ebv), 0, ebv))
    wanted = undimming if dereddened else 1.0

    for columns in present:
        given = column(columns.value), column(columns.error)
        own_flux, own_error = given if band.is_flux else to_flux(*given, band.softening)
        scale = to_ab * wanted / (undimming if columns.dereddened else 1)
        _fill_gaps(flux, error, own_flux * scale, own_error * scale)
        if not np.isnan(flux).any():
            return Measurements(flux, error, np.zeros(len(sources), np.int8))

    # A stated limit is 2 sigma.
    noise = to_flux(column(band.columns[0].limit), error)[0] * to_ab / 2
    is_gap = np.isnan(flux)
    is_undetected = is_gap & (~np.isnan(noise) | _was_searched(sources, band))
    noise = np.where(np.isnan(noise), band.sky_noise_nmgy, noise) * wanted
    zero_or_nan = np.array([np.nan, 0], np.float32).take(is_undetected)
    _fill_gaps(flux, error, zero_or_nan, noise + zero_or_nan)
    state = is_undetected * np.int8(State.NOT_DETECTED) + np.isnan(flux) * np.int8(State.NOT_OBSERVED)
    return Measurements(flux, error, np.asarray(state, np.int8))


@kernel()
def _fill_gaps(flux: Floats, error: Floats, other_flux: Floats, other_error: Floats) -> None:
    """Rows with no flux take the others. NumPy's masked copy is ten times slower where gaps are scattered."""
    for row in range(len(flux)):
        own, other = (flux[row], error[row]), (other_flux[row], other_error[row])
        flux[row], error[row] = other if np.isnan(own[0]) else own


def searched_in_vain(sources: pa.Table, prefix: str) -> NDArray[np.bool_]:
    """The rows for which the survey was searched, and has no counterpart."""
    if (status := f"{prefix}_status") not in sources.schema.names:
        return np.zeros(len(sources), bool)
    return pc.equal(sources[status].cast(pa.string()), "not_detected").fill_null(False).to_numpy()


def _was_searched(sources: pa.Table, band: Band) -> NDArray[np.bool_]:
    """Where a blank is a non-detection: the survey found no counterpart, or found it only in other bands."""
    names, searched = sources.schema.names, searched_in_vain(sources, band.prefix).copy()
    if band.blank_is_undetected and band.columns[0].value in names:
        for other in declared_bands().values():
            if other.prefix == band.prefix:
                searched |= ~np.isnan(floats(sources, other.columns[0].value))
    return searched


def meets(sources: pa.Table, conditions: Sequence[Condition]) -> NDArray[np.float32]:
    """One of a survey's rules for each row: 1 if it holds, 0 if not, and NaN if the row lacks the values."""
    verdict = np.full(len(sources), np.nan, np.float32)
    for condition in (each for each in conditions if each.column in sources.schema.names):
        column = sources[condition.column]
        is_known, holds = column.is_valid().to_numpy(), np.ones(len(sources), bool)
        if condition.above is not None or condition.below is not None:
            values = floats(sources, condition.column) - (
                floats(sources, condition.minus) if condition.minus else 0
            )
            is_known = ~np.isnan(values)
            holds &= values > (-np.inf if condition.above is None else condition.above)
            holds &= values < (np.inf if condition.below is None else condition.below)
        if condition.among:
            is_known = _is_one_of(column, condition.among)
        for words, wanted in ((condition.one_of, True), (condition.none_of, False)):
            if words:
                holds &= _is_one_of(column, words) == wanted
        if condition.any_bit:
            holds &= column.fill_null(0).to_numpy() & sum(1 << bit for bit in condition.any_bit) != 0
        np.copyto(verdict, holds, where=is_known & np.isnan(verdict))
    return verdict


def _is_one_of(column: pa.ChunkedArray, words: Sequence[str]) -> NDArray[np.bool_]:
    """Whether each value, as text, is one of these. Whole numbers are compared without being spelt out."""
    if not pa.types.is_integer(column.type):
        return pc.is_in(column.cast(pa.string()), pa.array(words)).to_numpy()
    values, found = column.to_numpy(), np.zeros(len(column), bool)
    for word in words:
        if word.removeprefix("-").isdecimal():
            found |= values == int(word)
    return found


class Optical(NamedTuple):
    """``ugriz`` for each row, with NaN for what is missing."""

    mag: NDArray[np.float32]
    err: NDArray[np.float32]
    is_psf: NDArray[np.bool_]
    uncorrected: NDArray[np.bool_]
    """Rows left as observed, although dereddened magnitudes were asked for: no extinction, no position."""


def _has(sources: pa.Table, prefix: str) -> bool:
    return any(f"{prefix}_{band}" in sources.schema.names for band in BANDS)


def _bands(sources: pa.Table, prefix: str) -> NDArray[np.float32]:
    # Band by band in memory, as the columns are: sums over the bands are then five fast passes.
    return np.stack([floats(sources, f"{prefix}_{band}", np.float32) for band in BANDS]).T


def reddening(sources: pa.Table) -> NDArray[np.floating]:
    """E(B−V) on the dust map's scale: from the row's own extinction, else from the map, else NaN."""
    if "ebv" in sources.schema.names:
        return floats(sources, "ebv", np.float32)
    ebv = np.full(len(sources), np.nan, np.float32)
    for band in "rgiuz":
        if (name := f"extinction_{band}") in sources.schema.names:
            own = floats(sources, name, np.float32) / np.float32(EXTINCTION_PER_EBV[band])
            np.copyto(ebv, own, where=np.isnan(ebv))
    unknown = np.isnan(ebv)
    if unknown.any() and "ra" in sources.schema.names:
        np.copyto(ebv, map_ebv(floats(sources, "ra"), floats(sources, "dec")), where=unknown)
    return ebv


def extinction(sources: pa.Table) -> NDArray[np.float32]:
    """``ugriz`` extinction in magnitudes: the row's own where it is given, else from `reddening`."""
    scaled = np.outer(_PER_EBV, reddening(sources)).T
    if _has(sources, "extinction"):
        own = _bands(sources, "extinction")
        np.copyto(scaled, own, where=~np.isnan(own))
    return scaled


def _of_kind(sources: pa.Table, kind: str, dust: NDArray[np.float32], dereddened: bool) -> Optical:
    mag = _bands(sources, kind)
    uncorrected = np.zeros(len(sources), bool)
    if dereddened:
        uncorrected = np.isnan(dust[:, 0])
        np.subtract(mag, dust, out=mag, where=~uncorrected[:, None])
    if _has(sources, f"dered_{kind}"):
        given = _bands(sources, f"dered_{kind}")
        if dereddened:
            np.copyto(mag, given, where=~np.isnan(given))
            uncorrected &= np.isnan(given).all(axis=1)
        else:
            np.copyto(mag, given + dust, where=np.isnan(mag))
    return Optical(mag, _bands(sources, f"{kind}_err"), np.full(len(sources), kind == "psf"), uncorrected)


def optical(sources: pa.Table, kind: Kind = "best", dereddened: bool = True) -> Optical:
    """Magnitudes of one kind for each row: ``best`` is PSF, unless the row has more model bands."""
    dust = extinction(sources)
    if kind != "best":
        return _of_kind(sources, kind, dust, dereddened)
    present = [each for each in ("psf", "model") if _has(sources, each) or _has(sources, f"dered_{each}")]
    if len(present) < 2:
        return _of_kind(sources, present[0] if present else "model", dust, dereddened)
    psf = _of_kind(sources, "psf", dust, dereddened)
    if not np.isnan(psf.mag).any():
        return psf
    model = _of_kind(sources, "model", dust, dereddened)
    use_psf = np.isnan(psf.mag).sum(axis=1) <= np.isnan(model.mag).sum(axis=1)
    return Optical(
        np.where(use_psf[:, None], psf.mag, model.mag),
        np.where(use_psf[:, None], psf.err, model.err),
        use_psf,
        np.where(use_psf, psf.uncorrected, model.uncorrected),
    )


def estimated_i(sources: pa.Table) -> NDArray[np.float32]:
    """Dereddened SDSS i, estimated from the optical bands of the deepest survey that gives a row any.

    Fluxes are interpolated and not magnitudes, so that a blue band lost in the noise does little harm.
    """
    i_um = declared_bands()["sdss_i"].wavelength_um
    surveys = [
        sorted(bands, key=lambda band: abs(math.log(band.wavelength_um / i_um)))
        for survey in load_surveys().values()
        if (bands := [band for band in survey.bands.values() if band.is_optical and has_band(sources, band)])
    ]
    estimate = np.full(len(sources), np.nan, np.float32)
    for nearest_first in sorted(surveys, key=lambda bands: -(bands[0].depth_ab or 0)):
        # On each side of i: the flux of the nearest band that was measured, and that band's closeness.
        flux, closeness = np.zeros((2, 2, len(sources)), np.float32)
        for band in reversed(nearest_first):
            found, ln_ratio = (
                measurements(sources, band, dereddened=True),
                math.log(band.wavelength_um / i_um),
            )
            side, is_measured = int(ln_ratio > 0), (found.state == State.MEASURED) & (found.flux > 0)
            np.copyto(flux[side], found.flux, where=is_measured)
            np.copyto(closeness[side], 1 / (abs(ln_ratio) + 1e-6), where=is_measured)
        mean = (flux * closeness).sum(axis=0) / np.maximum(closeness.sum(axis=0), 1e-6)
        np.copyto(estimate, to_magnitude(mean, mean)[0], where=np.isnan(estimate))
    return estimate


def yardstick(sources: pa.Table, sdss_i: NDArray[np.float32]) -> NDArray[np.float32]:
    """``i0``: the dereddened SDSS i that `optical` gives, or else `estimated_i`."""
    is_missing = np.isnan(sdss_i)
    if not is_missing.any():
        return sdss_i
    if is_missing.mean() > 0.5:  # Picking out so many rows takes longer than estimating for all.
        return np.where(is_missing, estimated_i(sources), sdss_i)
    i0 = sdss_i.copy()
    i0[is_missing] = estimated_i(sources.filter(is_missing))
    return i0


def extendedness(sources: pa.Table) -> NDArray[np.float32]:
    """1 for an extended source, 0 for a point and NaN if unknown, by the first survey that can tell.

    For SDSS with no type, that is PSF minus model in r, whichever of them are dereddened.
    """
    extended = np.full(len(sources), np.nan, np.float32)
    for survey in load_surveys().values():
        if any(each.column in sources.schema.names for each in survey.rules.point_source):
            np.copyto(extended, 1 - meets(sources, survey.rules.point_source), where=np.isnan(extended))
    has_both = all(_has(sources, kind) or _has(sources, f"dered_{kind}") for kind in ("psf", "model"))
    if has_both and np.isnan(extended).any():
        psf, model = optical(sources, "psf"), optical(sources, "model")
        excess = psf.mag[:, 2] - model.mag[:, 2]
        comparable = ~np.isnan(excess) & (psf.uncorrected == model.uncorrected) & np.isnan(extended)
        np.copyto(extended, excess > EXTENDED_PSF_MINUS_MODEL, where=comparable)
    return extended


def marked_bad(sources: pa.Table) -> NDArray[np.bool_]:
    """Rows whose photometry one of their surveys disowns."""
    is_bad = np.zeros(len(sources), bool)
    for survey in load_surveys().values():
        if any(each.column in sources.schema.names for each in survey.rules.bad_photometry):
            is_bad |= meets(sources, survey.rules.bad_photometry) == 1
    return is_bad
