"""A table's photometry, as the sky model reads it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vo_qsel.io.arrow.arrays import floats, side_by_side
from vo_qsel.models.default.features import Photometry
from vo_qsel.models.network import Singles
from vo_qsel.surveys.bands import Band
from vo_qsel.surveys.declaration import load_surveys
from vo_qsel.surveys.photometry import (
    Measurements,
    State,
    extendedness,
    has_band,
    measurements,
    reddening,
    searched_in_vain,
)

TYPICAL_EBV = 0.03
"""That of SDSS's spectroscopic sky, assumed for a row with neither a position nor an extinction."""
_MOST_NMGY = 1e12
"""Brighter than any star, and small enough to square in single precision."""


class Reading(NamedTuple):
    bands: list[Band]
    """Those that the table says anything about."""
    photometry: Photometry
    p_same: Singles
    """(bands, rows): the probability that the counterpart which gave a flux is this object."""
    extended: Singles
    is_psf: NDArray[np.bool_]
    """The first optical survey's fluxes miss some of an extended source."""
    is_impossible: NDArray[np.bool_]
    """Some value of an optical band cannot be a magnitude."""

    def places_of(self, prefix: str) -> list[int]:
        return [place for place, band in enumerate(self.bands) if band.prefix == prefix]


def with_dust(sources: pa.Table) -> pa.Table:
    return side_by_side(
        pa.table({"ebv": np.nan_to_num(reddening(sources), nan=TYPICAL_EBV).clip(0, 5)}), sources
    )


def p_same_object(prefix: str, sources: pa.Table) -> Singles:
    """A match with no probability is the user's own, and is believed."""
    return np.nan_to_num(floats(sources, f"{prefix}_p_match", np.float32), nan=1).clip(0, 1)


def read_photometry(sources: pa.Table, bands: Sequence[Band]) -> Reading:
    """Dereddened, in the filters of these bands, from every declared survey that has one of them."""
    surveys = _surveys_of(sources, [band.filter for band in bands])
    filters = {band.filter for own in surveys for band in own}
    bands = [band for band in bands if band.filter in filters]
    n_rows, places = len(sources), {band.filter: place for place, band in enumerate(bands)}
    photometry, p_same = Photometry.unobserved(len(bands), n_rows), np.ones((len(bands), n_rows), np.float32)
    is_psf, is_impossible, is_imaged = np.zeros((3, n_rows), bool)
    for own in surveys:
        found = [_believable(sources, band) for band in own]
        its_photometry = Photometry.unobserved(len(own), n_rows)
        for place, (band, (flux, error, state)) in enumerate(zip(own, found, strict=True)):
            is_possible = _is_possible(sources, band)
            is_impossible |= ~is_possible & band.is_optical
            its_photometry.add(
                place, band, np.where(is_possible, flux, np.nan), error, state == State.NOT_DETECTED
            )
        # Only a catalogue of fluxes measures where it sees nothing. Faint magnitudes alone are mere noise.
        is_clear = [own[0].is_flux | ~(each.flux < 2 * each.error) for each in found]
        is_there = np.logical_or.reduce(its_photometry.is_measured & is_clear)
        is_noise = ~is_there & np.logical_or.reduce([each.state == State.MEASURED for each in found])
        p_match = p_same_object(own[0].prefix, sources)
        for place, (band, (_, _, state)) in enumerate(zip(own, found, strict=True)):
            # A gap among a source's magnitudes may be a non-detection. Beside mere noise it says nothing.
            is_gap = (state == State.NOT_OBSERVED) & is_there & (has_band(sources, band) and not band.is_flux)
            if is_gap.any():
                its_photometry.add(
                    place,
                    band,
                    np.where(is_gap, np.float32(0), np.nan),
                    np.full(n_rows, np.nan, np.float32),
                    is_gap,
                )
            its_photometry.flux[place, is_noise] = np.nan
            is_taken = photometry.keep_better(places[band.filter], its_photometry, place)
            np.copyto(p_same[places[band.filter]], p_match, where=is_taken)
        if own[0].is_optical:
            is_psf |= is_there & ~is_imaged & _is_psf(sources, own)
            is_imaged |= is_there
            sources = _without_values(sources, own, is_noise)
    return Reading(bands, photometry, p_same, extendedness(sources), is_psf, is_impossible)


def _believable(sources: pa.Table, band: Band) -> Measurements:
    """Of many values with huge errors, a few stand 4 sigma high by chance, so more is asked of these."""
    with np.errstate(over="ignore", invalid="ignore"):
        flux, error, state = measurements(sources, band, dereddened=True)
    flux, error = flux.clip(-_MOST_NMGY, _MOST_NMGY), error.clip(0, _MOST_NMGY)
    is_chance = (error > 100 * band.sky_noise_nmgy) & (flux < 5.5 * error)
    return Measurements(np.where(is_chance, np.nan, flux), error, state)


def _without_values(sources: pa.Table, bands: Sequence[Band], is_noise: NDArray[np.bool_]) -> pa.Table:
    """A shape that is told from the difference of two noisy magnitudes is noise too."""
    if not is_noise.any():
        return sources
    names = {columns.value for band in bands for columns in band.columns}.intersection(sources.schema.names)
    return side_by_side(
        pa.table({name: pc.if_else(is_noise, None, sources[name]) for name in names}), sources
    )


def _surveys_of(sources: pa.Table, filters: Sequence[str]) -> list[list[Band]]:
    """The bands of each survey that the table holds or has no counterpart in, in the order of their filters."""
    surveys = []
    for survey in load_surveys().values():
        was_searched = searched_in_vain(sources, survey.prefix).any()
        usable = (band for band in survey.bands.values() if band.filter in filters and band.depth_ab)
        surveys.append([band for band in usable if was_searched or has_band(sources, band)])
    return sorted(filter(None, surveys), key=lambda bands: filters.index(bands[0].filter))


def _is_possible(sources: pa.Table, band: Band) -> NDArray[np.bool_]:
    is_possible = np.ones(len(sources), bool)
    for name in (
        name
        for columns in band.columns
        for name in (columns.value, columns.limit)
        if name in sources.schema.names
    ):
        values = floats(sources, name, np.float32)
        is_possible &= (
            ~(np.abs(values) > 1e10)
            if band.is_flux
            else ~((values < band.valid[0]) | (values > band.valid[1]))
        )
    return is_possible


def _is_psf(sources: pa.Table, bands: Sequence[Band]) -> NDArray[np.bool_]:
    names = [
        columns.value
        for band in bands
        for columns in band.columns
        if band.aperture_loss and not columns.total
    ]
    given = [sources[name].is_valid().to_numpy() for name in names if name in sources.schema.names]
    return np.logical_or.reduce([np.zeros(len(sources), bool), *given])
