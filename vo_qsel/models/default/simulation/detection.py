"""What a survey would measure of an object: its noise, its blends and mishaps, and its limits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vo_qsel.models.default.features import usual_noise
from vo_qsel.models.default.simulation.populations import Objects
from vo_qsel.models.network import Singles
from vo_qsel.surveys.bands import Band
from vo_qsel.surveys.photometry import MAG_PER_LN_FLUX, NANOMAGGY_MAG

EPOCH_SCATTER_MAG = np.array([0.13, 0.012, 0.08], np.float32)
"""For each class, how far one survey's magnitudes all stand from the mean: quasars vary, and apertures differ."""
_WRONG_BAND_SHARE, _WRONG_SURVEY_SHARE, _MISHAP_MAG = 0.003, 0.015, 0.5
"""In an SDSS field with no flags applied, repeats show about 0.4% of bright magnitudes to be 0.25 or more astray."""
_BLENDED_SHARE_PER_ARCSEC2, _NEIGHBOUR_NMGY = 0.0017, 12.0
_RESOLVED_FROM_MAG, _MISTYPED_SHARE = 0.12, 0.003
_MISSED_SHARE = 0.02
"""Of sources that are bright enough, those that are not found: by bright stars, in blends, or moved too far."""


class Detections(NamedTuple):
    """One survey's view of each object."""

    flux: Singles
    """(bands, rows), in nanomaggies."""
    error: Singles
    is_found: NDArray[np.bool_]
    """(bands, rows): whether that band alone would put the source in the catalogue."""
    is_extended: NDArray[np.bool_]


def observe(
    objects: Objects,
    bands: Sequence[Band],
    rng: np.random.Generator,
    shallowness: Singles | float = 1.0,
    is_total: NDArray[np.bool_] | bool = False,
) -> Detections:
    """``objects`` hold just these bands. The sky's noise is ``shallowness`` times what is declared."""
    shape, n_rows = objects.flux.shape, len(objects.label)

    def normal(size: int | tuple[int, ...]) -> Singles:
        return rng.standard_normal(size, np.float32)

    def by_band(values: Sequence[float]) -> Singles:
        return np.array(values, np.float32)[:, None]

    def rarely(share: float, size: int | tuple[int, ...]) -> Singles:
        slips = np.zeros(size, np.float32)
        places = rng.integers(0, max(slips.size, 1), rng.binomial(slips.size, share))
        slips.ravel()[places] = _MISHAP_MAG * normal(len(places))
        return slips

    is_fresh = objects.noise == 0
    slip_mag = EPOCH_SCATTER_MAG[objects.label] * normal(n_rows) + rarely(_WRONG_SURVEY_SHARE, n_rows)
    slip_mag = is_fresh * (slip_mag + rarely(_WRONG_BAND_SHARE, shape))
    lost_mag = objects.lost_mag(by_band([band.aperture_loss for band in bands])) * np.logical_not(is_total)
    flux = objects.flux * np.exp(-(slip_mag + lost_mag) / MAG_PER_LN_FLUX)
    if beam_arcsec := bands[0].beam_arcsec:
        is_blended = rng.random(n_rows) < _BLENDED_SHARE_PER_ARCSEC2 * beam_arcsec**2
        # The usual neighbour is a faint galaxy, which dims from W1 to W2.
        neighbour = _NEIGHBOUR_NMGY * by_band([3.35 / band.wavelength_um for band in bands])
        flux += is_fresh * is_blended * neighbour * np.exp(0.8 * normal(n_rows) + 0.1 * normal(shape))

    error = usual_noise(flux, by_band([band.sky_noise_nmgy for band in bands]) * shallowness)
    # A real measurement gets more noise only if these images are much shallower than its own.
    error = np.where(error > 1.5 * objects.noise, error, objects.noise)
    understated = np.where(rng.random(n_rows) < 0.03, np.float32(1.8), np.float32(1))
    flux += np.sqrt(error**2 - objects.noise**2) * understated * normal(shape)

    limit = by_band([10 ** (0.4 * (NANOMAGGY_MAG - (band.limit_ab or band.depth_ab or 0))) for band in bands])
    is_found = (flux > limit * shallowness * np.exp(0.2 * normal(n_rows))) & (
        rng.random(n_rows) > _MISSED_SHARE
    )
    signal_to_noise = (flux / error).max(axis=0).clip(0)
    # A survey tells an extended source by the light that a star's image leaves out, which is itself noisy.
    is_extended = objects.lost_mag() + 0.8 * normal(n_rows) / (signal_to_noise + 0.1) > _RESOLVED_FROM_MAG
    return Detections(flux, error, is_found, is_extended != (rng.random(n_rows) < _MISTYPED_SHARE))
