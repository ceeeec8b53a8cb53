"""Drawn objects in the many forms that users' tables have them, as a network's inputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vo_qsel.models.default.features import Photometry, features
from vo_qsel.models.default.simulation.detection import observe
from vo_qsel.models.default.simulation.populations import Objects
from vo_qsel.models.default.simulation.spectra import Floats
from vo_qsel.models.network import Singles
from vo_qsel.surveys.bands import Band
from vo_qsel.surveys.declaration import declared_bands

_POINT_SOURCE_LISTS = 0.75
"""The assumed chance that PSF magnitudes with no morphology come from a list of point sources only."""


class Rows(NamedTuple):
    inputs: Singles
    weight: Floats
    """From 0, for an object that would be in no table, to 1."""


def as_in_tables(objects: Objects, bands: Sequence[Band], rng: np.random.Generator) -> Rows:
    """Observe objects, then hide surveys, bands and errors at random and alike for every class."""
    n_rows = len(objects.label)

    def by_chance(share: float | Floats, size: int | tuple[int, ...] = n_rows) -> NDArray[np.bool_]:
        return rng.random(size, np.float32) < share

    surveys = [
        [place for place, band in enumerate(bands) if band.prefix == prefix]
        for prefix in dict.fromkeys(band.prefix for band in bands)
    ]
    photometry, extended = Photometry.unobserved(len(bands), n_rows), np.full(n_rows, np.nan, np.float32)
    is_psf, is_typed, is_listed = np.zeros(n_rows, bool), by_chance(0.55), np.zeros(n_rows, bool)
    n_optical = sum(bands[places[0]].is_optical for places in surveys)
    is_alone = by_chance(0.3)
    for number, places in enumerate(surveys):
        own = bands[places[0]]
        # The first survey is the one that these networks are for. With many, any two or more go together.
        is_shown = by_chance(
            0.97 if number == 0 and n_optical < 3 else 0.65 if own.is_optical and n_optical > 2 else 0.5
        )
        is_shown &= ~is_alone | (own.is_optical and (number == 0 or n_optical > 2))
        providers = _providers([bands[place] for place in places])
        provider = rng.integers(0, len(providers), n_rows)
        for choice, its_bands in enumerate(providers):
            rows = np.flatnonzero(is_shown & (provider == choice))
            part = objects.in_bands(places).take(rows)
            can_be_total = any(columns.total for columns in its_bands[0].columns)
            is_total = by_chance(0.5 * can_be_total, len(rows))
            seen, is_extended, is_found = _one_survey(part, its_bands, is_total, rng)
            for into, values in zip(photometry, seen, strict=True):
                into[np.ix_(np.array(places), rows)] = values
            is_listed[rows] |= is_found
            if own.is_optical:
                is_first = is_found & np.isnan(extended[rows])
                extended[rows[is_first]] = is_extended[is_first]
                is_psf[rows[is_first]] = (own.aperture_loss > 0) & ~is_total[is_first]

    weight = np.where(~is_typed & is_psf & (extended == 1), 1 - _POINT_SOURCE_LISTS, 1.0)
    weight *= is_listed & photometry.is_seen
    # Little can be learnt from what is barely seen.
    weight *= np.nan_to_num(np.fmax.reduce(photometry.flux / photometry.noise) / 20).clip(0, 1) ** 1.5
    inputs = features(photometry, bands, np.where(is_typed, extended, np.nan), is_psf)
    return Rows(inputs, weight)


def _providers(bands: Sequence[Band]) -> list[list[Band]]:
    """The bands of each survey that has these same filters."""
    by_survey: dict[str, dict[str, Band]] = {bands[0].prefix: {band.filter: band for band in bands}}
    for band in declared_bands().values():
        if band.depth_ab and not bands[0].is_optical:
            by_survey.setdefault(band.prefix, {}).setdefault(band.filter, band)
    filters = [band.filter for band in bands]
    return [[own[name] for name in filters] for own in by_survey.values() if own.keys() >= set(filters)]


def _one_survey(
    objects: Objects, bands: Sequence[Band], is_total: NDArray[np.bool_], rng: np.random.Generator
) -> tuple[Photometry, NDArray[np.bool_], NDArray[np.bool_]]:
    """A survey's columns in the many forms that tables have them; and which rows are extended, and found."""
    shape, n_rows = objects.flux.shape, len(objects.label)

    def by_chance(share: float | Floats, size: int | tuple[int, ...] = n_rows) -> NDArray[np.bool_]:
        return rng.random(size, np.float32) < share

    has_errors = by_chance(0.65)
    ln_depth = 0.15 * rng.standard_normal(shape) + (has_errors & by_chance(0.25)) * (
        rng.uniform(-1, 1.3, n_rows) + 0.35 * rng.standard_normal(shape)
    )
    found = observe(objects, bands, rng, np.exp(ln_depth, dtype=np.float32), is_total)
    is_found = np.logical_or.reduce(found.is_found)
    is_blank = np.tile(~is_found, (len(bands), 1))
    if not bands[0].is_flux:
        is_blank |= ~found.is_found & by_chance(0.8 if bands[0].blank_is_undetected else 0.25)
        is_blank |= by_chance(0.006, shape) | (by_chance(0.004) & by_chance(0.3, shape))
        if not bands[0].softening:
            is_blank |= found.flux < 2 * found.error
    elif not bands[0].is_optical:  # Fluxes are measured wherever the optical source is.
        is_blank[:] = False
    is_hidden = by_chance(0.08) & by_chance(0.3, shape)
    is_hidden |= ~by_chance(np.array([[band.coverage] for band in bands]), shape)
    if len(bands) > 4:  # Many tables leave out the bluest band or two.
        is_hidden[:2] |= by_chance(0.1) & by_chance(np.array([[1], [0.35]]), (2, n_rows))
    error = np.where(has_errors & ~is_blank, found.error, np.nan)
    flux = np.where(is_hidden, np.nan, np.where(is_blank, 0, found.flux))
    photometry = Photometry.unobserved(*shape)
    for place, band in enumerate(bands):
        photometry.add(place, band, flux[place], error[place], is_blank[place])
    return photometry, found.is_extended, is_found
