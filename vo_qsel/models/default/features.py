"""How the sky model's networks see photometry. Arrays are (filters, rows).

A filter is one input, whichever survey measured it: AllWISE, CatWISE and the Legacy Surveys all give W1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from vo_qsel.models.network import Singles
from vo_qsel.parallel import kernel
from vo_qsel.surveys.bands import Band
from vo_qsel.surveys.photometry import MAG_PER_LN_FLUX, NANOMAGGY_MAG

FAINTEST_SIGNAL_TO_NOISE = 3.0
"""The networks know nothing of a source that has less in every band."""
N_SHARED, N_PER_FILTER = 4, 4
_CALIBRATION = np.float32(0.014)
_USUAL_WITHIN = np.float32(1.6)
# In compiled loops a plain number would turn the sums into double precision, at half the speed.
_ZERO, _HALF, _ONE, _FOUR, _NAN = np.array([0, 0.5, 1, 4, np.nan], np.float32)

Mask = NDArray[np.bool_]


@register_jitable
def usual_noise(flux: Singles, sky_noise: Singles | np.float32 | float) -> Singles:
    """Of the sky, the source's photons and the calibration. These reproduce SDSS's and Pan-STARRS's median errors."""
    flux = np.maximum(flux, _ZERO)
    return np.sqrt(sky_noise * (sky_noise + np.float32(0.012) * flux) + (_CALIBRATION * flux) ** 2)


class Photometry(NamedTuple):
    flux: Singles
    """Softened by the noise as in an asinh magnitude, so that it is positive. NaN where nothing is known."""
    noise: Singles
    """In nanomaggies."""
    is_blank: Mask
    """The catalogue has no value, either as the source is too faint or by some mishap."""

    @classmethod
    def unobserved(cls, n_filters: int, n_rows: int) -> "Photometry":
        flux, noise = np.full((2, n_filters, n_rows), np.nan, np.float32)
        return cls(flux, noise, np.zeros((n_filters, n_rows), bool))

    @property
    def is_measured(self) -> Mask:
        return ~(np.isnan(self.flux) | self.is_blank)

    @property
    def is_seen(self) -> Mask:
        """For each row: whether some band stands clear of the noise."""
        return np.logical_or.reduce(self.flux > FAINTEST_SIGNAL_TO_NOISE * self.noise)

    def add(self, place: int, band: Band, flux: Singles, error: Singles, is_blank: Mask) -> None:
        """Take in one survey's measurements of a filter, leaving any row that has none as it is.

        An error counts only by how far it is from the usual one. Whether a table has errors at all must not show,
        or a network would learn which training file a row came from. A value lost in an unusually large error is
        no measurement. One near zero with the usual error is, and it is how distant quasars are found.
        """
        own = (array[place] for array in self)
        _add(np.float32(band.sky_noise_nmgy), flux, error, is_blank, *own)

    def keep_better(self, place: int, other: "Photometry", its_place: int) -> Mask:
        """Take another survey's view of a filter where it says more, and give those rows."""
        return _keep_better(*(array[place] for array in self), *(array[its_place] for array in other))

    def shown(self, places: Sequence[int], rows: NDArray[np.intp], is_shown: Mask) -> "Photometry":
        """Some filters of some rows, with what is not to be shown as if it had not been observed."""
        return Photometry(*_shown(*self, np.array(places, np.intp), rows, is_shown))


@kernel()
def _add(
    sky_noise: np.float32,
    fluxes: Singles,
    errors: Singles,
    is_blank: Mask,
    into_flux: Singles,
    into_noise: Singles,
    into_blank: Mask,
) -> None:
    for row in range(len(fluxes)):
        flux, error = fluxes[row], errors[row]
        usual = usual_noise(flux, sky_noise)
        ratio = np.sqrt(error**2 + (_CALIBRATION * flux) ** 2) / usual if error > 0 else _ONE
        excess = ratio / min(max(ratio, _ONE / _USUAL_WITHIN), _USUAL_WITHIN)
        excess = min(max(excess, np.float32(0.3)), np.float32(30))
        half, softening = max(flux, -sky_noise) * _HALF, sky_noise * min(excess, _FOUR)
        is_noise = (error > _FOUR * sky_noise) & (flux < _FOUR * error)
        if ~is_noise & (flux >= np.float32(-8) * sky_noise):
            into_flux[row] = half + np.sqrt(half**2 + softening**2)
            into_noise[row], into_blank[row] = usual * excess, is_blank[row]


@kernel()
def _keep_better(
    flux: Singles, noise: Singles, is_blank: Mask, its_flux: Singles, its_noise: Singles, its_blank: Mask
) -> Mask:
    is_taken = np.empty_like(is_blank)
    for row in range(len(flux)):
        is_better = (is_blank[row] > its_blank[row]) | (
            (is_blank[row] == its_blank[row]) & (its_noise[row] < noise[row])
        )
        is_taken[row] = ~np.isnan(its_flux[row]) & (np.isnan(flux[row]) | is_better)
        if is_taken[row]:
            flux[row], noise[row], is_blank[row] = its_flux[row], its_noise[row], its_blank[row]
    return is_taken


@kernel()
def _shown(
    flux: Singles, noise: Singles, is_blank: Mask, places: NDArray, rows: NDArray, is_shown: Mask
) -> tuple[Singles, Singles, Mask]:
    shape = (len(places), len(rows))
    its_flux, its_noise, its_blank = (
        np.empty(shape, np.float32),
        np.empty(shape, np.float32),
        np.empty(shape, np.bool_),
    )
    for to, place in enumerate(places.astype(np.uintp)):
        for into, row in enumerate(
            rows.view(np.uintp)
        ):  # A signed index would be tested for counting from the end.
            value, is_seen = flux[place, row], is_shown[place, row]
            its_flux[to, into], its_noise[to, into] = value if is_seen else _NAN, noise[place, row]
            its_blank[to, into] = is_blank[place, row] & is_seen
    return its_flux, its_noise, its_blank


def brightness(photometry: Photometry, bands: Sequence[Band]) -> Singles:
    """The magnitude of the mean flux in the optical bands, or else in the others."""
    is_optical = np.array([band.is_optical for band in bands], bool)
    return NANOMAGGY_MAG - MAG_PER_LN_FLUX * np.log(
        _mean_flux(photometry.flux, photometry.is_blank, is_optical)
    )


@kernel()
def _mean_flux(flux: Singles, is_blank: Mask, is_optical: Mask) -> Singles:
    sums, counts = np.zeros((2, 2, flux.shape[1]), np.float32)
    for place in range(len(flux)):
        total, count = sums[int(is_optical[place])], counts[int(is_optical[place])]
        for row in range(len(total)):
            value = flux[place, row]
            is_measured = ~(np.isnan(value) | is_blank[place, row])
            total[row] += value if is_measured else _ZERO
            count[row] += _ONE if is_measured else _ZERO
    means = np.empty(flux.shape[1], np.float32)
    for row in range(len(means)):
        optical, others = sums[1, row] / counts[1, row], sums[0, row] / max(counts[0, row], _ONE)
        means[row] = max(optical if counts[1, row] else others, np.float32(1e-3))
    return means


def n_inputs(bands: Sequence[Band]) -> int:
    return N_SHARED + N_PER_FILTER * len(bands)


def mean_mag_of(inputs: Singles) -> Singles:
    """The `brightness` that went into these `features`."""
    return inputs[0] * 1.5 + 19.5


def inputs_of(places: Sequence[int]) -> list[int]:
    """Which of a network's inputs are left if only the filters at these places are."""
    own = (N_SHARED + N_PER_FILTER * place + each for place in places for each in range(N_PER_FILTER))
    return [*range(N_SHARED), *own]


def features(photometry: Photometry, bands: Sequence[Band], extended: Singles, is_psf: Mask) -> Singles:
    """A network's inputs: `N_SHARED`, then `N_PER_FILTER` for each band, all 0 for one that was not observed."""
    inputs = np.empty((n_inputs(bands), len(extended)), np.float32)
    mean_mag = brightness(photometry, bands)
    inputs[0] = (mean_mag.clip(12, 24.5) - 19.5) / 1.5
    inputs[1], inputs[2], inputs[3] = extended == 1, extended == 0, is_psf & (extended != 0)
    by_band, bluer = (
        inputs[N_SHARED:].reshape(len(bands), N_PER_FILTER, len(extended)),
        np.empty_like(mean_mag),
    )
    for place, (flux, noise, is_blank) in enumerate(zip(*photometry, strict=True)):
        if not place or bands[place].prefix != bands[place - 1].prefix:
            bluer[:] = np.nan
        own, mag = by_band[place], NANOMAGGY_MAG - MAG_PER_LN_FLUX * np.log(flux)
        _compare(mag, np.log(noise / flux / _CALIBRATION), is_blank, mean_mag, bluer, own)
        np.arcsinh(
            own[:2], out=own[:2]
        )  # NumPy's logarithms are vectorised, and those in compiled loops are not.
        own[:2] *= np.array([[1.5], [2]], np.float32)
    return inputs


@kernel()
def _compare(
    mags: Singles, ln_noise: Singles, is_blank: Mask, mean_mag: Singles, bluer: Singles, inputs: Singles
) -> None:
    """A band's level beside the mean, its colour beside the survey's last measured band, its noise and its blanks."""
    for row in range(len(mags)):
        mag, before, spread = mags[row], bluer[row], _HALF + np.float32(0.4) * ln_noise[row]
        is_observed, level = ~np.isnan(mag), mag - mean_mag[row]
        is_measured, colour = is_observed & ~is_blank[row], (before - mag - np.float32(0.2)) / _HALF
        inputs[0, row] = level if is_observed else _ZERO
        inputs[1, row] = colour if is_measured & ~np.isnan(before) else _ZERO
        inputs[2, row] = spread if is_observed else _ZERO
        inputs[3, row] = is_blank[row]
        bluer[row] = mag if is_measured else before
