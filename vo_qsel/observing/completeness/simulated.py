"""Simulated quasars, as the catalogues of one run would have listed them.

Each takes the place of one of the run's own sources, of about its magnitude, and so has a real position, real dust
and the real coverage of each survey. Its columns, depths and bad-photometry marks are those of such sources too.
"""

from collections.abc import Iterator
from typing import NamedTuple

import astropy.io.ascii  # speclite reads its curves with these two, and no thread may be the first to import them.
import astropy.io.misc.yaml  # noqa: F401
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from vo_qsel.io.arrow.arrays import floats
from vo_qsel.models.default.evidence import draw_astrometry, draw_radio
from vo_qsel.models.default.features import usual_noise
from vo_qsel.models.default.prior import QSO, Prior
from vo_qsel.models.default.reading import TYPICAL_EBV
from vo_qsel.models.default.simulation.catalogues import catalogued
from vo_qsel.models.default.simulation.populations import (
    CELL_WIDTH,
    MAG_EDGES,
    N_CELLS,
    Objects,
    Sampler,
    shipped_sampler,
)
from vo_qsel.models.default.simulation.spectra import Floats
from vo_qsel.selection.candidates.cuts import CUT_COLUMNS, i_or_nearest
from vo_qsel.selection.survey_choice import optical_bands
from vo_qsel.store.records import Run
from vo_qsel.surveys.bands import Band
from vo_qsel.surveys.declaration import built_in, load_surveys
from vo_qsel.surveys.photometry import State, measurements, searched_in_vain, to_magnitude
from vo_qsel.surveys.survey import Survey

Mask = NDArray[np.bool_]

_SAMPLED_STRETCHES, _STRETCH_ROWS = 200, 200
_ALIKE_MAG = 0.25
"""The scatter between a quasar's magnitude and that of the source which it stands in for."""
_BRIGHT_SHARE = 0.2
_SHALLOWNESS = np.geomspace(0.01, 100, 81)
_SKY_LIMITED = 3
"""An error tells of the sky's noise if it is so many times what calibration alone gives."""


class SimulatedQuasars(NamedTuple):
    sources: pa.Table
    redshift: Floats
    i0: Floats
    """With no noise."""
    per_deg2: Floats
    is_listed: dict[str, Mask]
    """For each survey of the run, which of them it has."""


def sample_of(run: Run) -> pa.Table:
    """Our columns for a small run's every source, or for stretches spread evenly through a large one."""
    n_rows, surveys = run.table.n_rows, load_surveys().values()
    starts = np.arange(_SAMPLED_STRETCHES) * n_rows // _SAMPLED_STRETCHES
    rows = np.unique(starts[:, None] + np.arange(_STRETCH_ROWS))
    wanted = {"ra", "dec", "ebv", *CUT_COLUMNS, *(f"{survey.prefix}_status" for survey in surveys)}
    wanted |= {field.name for survey in surveys for field in survey.payload}
    return run.rows(rows[rows < n_rows], run.table.columns_among(wanted))


def surveys_in(sample: pa.Table) -> list[Survey]:
    """Those that measured a source, or looked for one."""
    return [
        survey
        for survey in load_surveys().values()
        if (_has(sample, survey) | searched_in_vain(sample, survey.prefix)).any()
    ]


def bands_in(sample: pa.Table, survey: Survey) -> list[Band]:
    return [
        band
        for band in survey.bands.values()
        if (measurements(sample, band).state != State.NOT_OBSERVED).any()
    ]


def can_be_simulated(survey: Survey) -> bool:
    if not survey.bands:
        return "first_peak" in survey.roles
    return all(band.filter and band.depth_ab for band in survey.bands.values())


def simulate_like(
    sample: pa.Table, n_quasars: int, mag_range: tuple[float, float], reddened: bool
) -> SimulatedQuasars:
    """About as many at each redshift and magnitude. ``per_deg2`` gives them the sky's proportions."""
    surveys = list(filter(can_be_simulated, surveys_in(sample)))
    bands = (built_in("sdss").bands["i"], *(band for survey in surveys for band in survey.bands.values()))
    with threadpool_limits(1):  # On a busy machine, BLAS's threads spend their time waiting for each other.
        sampler = shipped_sampler(QSO, bands)
    prior, rng = Prior.read(), np.random.default_rng(0)
    quasars = sampler.draw(n_quasars, prior, rng, mag_range, _spread_evenly(sampler, prior), float(reddened))[
        0
    ]
    i0 = to_magnitude(quasars.flux[0], quasars.noise[0])[0]

    # Galaxies are measured, flagged and matched unlike quasars.
    points = sample.filter(pc.invert(sample["is_extended"].fill_null(False)))
    sample = points if len(points) else sample
    magnitudes = i_or_nearest(sample)
    places = sample.take(_alike(magnitudes, i0, rng))
    bright = np.argsort(magnitudes, kind="stable")[: int(_BRIGHT_SHARE * len(sample)) + 1]
    ebv = np.nan_to_num(floats(places, "ebv"), nan=TYPICAL_EBV).clip(0, 5)

    columns = {name: places[name] for name in ("ra", "dec", "ebv") if _is_valid(sample, name).any()}
    is_listed = {}
    for survey in surveys:
        has, is_covered = _has(sample, survey), _has(places, survey)
        is_searched = np.zeros(n_quasars, bool)
        if searched_in_vain(sample, survey.prefix).any():
            is_covered = is_searched = is_covered | searched_in_vain(places, survey.prefix)
        elif not optical_bands(survey):
            # A table's blank may mean too faint or not covered. Its brightest sources tell the two apart best.
            is_covered = has[rng.choice(bright, n_quasars)]
        own = quasars.in_bands([bands.index(band) for band in survey.bands.values()])
        measured, is_found = _measured(own, i0, ebv, survey, sample.filter(has), rng)
        is_listed[survey.name] = is_found & is_covered
        columns |= {name: _only(values, is_listed[survey.name]) for name, values in measured.items()}
        status = np.where(is_listed[survey.name], 0, np.where(is_searched, 1, 2))
        columns[f"{survey.prefix}_status"] = pa.array(["matched", "not_detected", "not_covered"]).take(status)
    return SimulatedQuasars(pa.table(columns), quasars.redshift, i0, quasars.per_deg2, is_listed)


def surveys_of_every_source(sample: pa.Table) -> list[Survey]:
    return [survey for survey in surveys_in(sample) if _has(sample, survey).all()]


def _spread_evenly(sampler: Sampler, prior: Prior) -> Floats:
    """The ``favour`` that draws as many at each redshift and magnitude."""
    middles = (MAG_EDGES[1:] + MAG_EDGES[:-1]) / 2
    by_cell = sampler.population.shares.sum(axis=2, keepdims=True)
    counts = np.exp(prior.ln_density(middles)[QSO], dtype=float)[:, None, None] * by_cell
    return np.exp(np.arange(N_CELLS) * CELL_WIDTH)[:, None] / (counts + 1e-300)


def _measured(
    quasars: Objects, i0: Floats, ebv: Floats, survey: Survey, real: pa.Table, rng: np.random.Generator
) -> tuple[dict[str, pa.Array], Mask]:
    """A survey's columns, as full as they are in its ``real`` sources; and which quasars it finds."""
    if not survey.bands:
        peak_mjy = draw_radio(quasars.label, i0, rng)
        return {"first_peak": pa.array(peak_mjy, from_pandas=True)}, ~np.isnan(peak_mjy)
    shallowness = [
        _shallowness(real, band, flux * 10 ** (-0.4 * band.extinction_per_ebv * ebv), rng)
        for band, flux in zip(survey.bands.values(), quasars.flux, strict=True)
    ]
    rows, is_found = catalogued(quasars, survey, ebv, rng, np.array(shallowness, np.float32), dereddened=True)
    if not len(real):
        return {name: rows[name] for name in rows.schema.names if name in real.schema.names}, is_found
    alike = real.take(_alike(i_or_nearest(real), i0, rng))
    columns = {
        name: _only(rows[name], is_given) for name, is_given in _given(survey, real, alike, rows.schema.names)
    }
    for rule in survey.rules.bad_photometry:
        if rule.column in alike.schema.names:
            columns[rule.column] = alike[rule.column]
    if "pmra" in survey.roles:
        _, motions = draw_astrometry(np.zeros(len(i0), bool), i0, rng)
        for name in ("parallax", "pmra", "pmdec"):
            error = floats(alike, f"{name}_err")
            columns[name] = pa.array(motions[name] / motions[f"{name}_err"] * error, from_pandas=True)
            columns[f"{name}_err"] = pa.array(error, from_pandas=True)
    return {name: values for name, values in columns.items() if name in real.schema.names}, is_found


def _given(survey: Survey, real: pa.Table, alike: pa.Table, names: list[str]) -> Iterator[tuple[str, Mask]]:
    """Where each column has a value. If a blank means too faint, the quasar's own flux decides."""
    by_flux = {
        name
        for band in survey.bands.values()
        for kind in band.columns
        if band.blank_is_undetected or kind.limit
        for name in (kind.value, kind.error, kind.limit)
    }
    for name in names:
        yield (
            name,
            np.full(len(alike), _is_valid(real, name).any()) if name in by_flux else _is_valid(alike, name),
        )


def _shallowness(real: pa.Table, band: Band, flux: Floats, rng: np.random.Generator) -> Floats:
    """The sky's noise over the declared one, from the errors of real sources of about these fluxes."""
    found = measurements(real, band)
    has_error = (found.state == State.MEASURED) & (found.error > 0)
    if not has_error.any():
        return np.ones(len(flux))
    real_flux, error, noise = found.flux[has_error], found.error[has_error], band.sky_noise_nmgy
    expected = usual_noise(real_flux, noise * _SHALLOWNESS[:, None].astype(np.float32))
    fitted = _SHALLOWNESS[np.abs(expected - error).argmin(axis=0)]
    # A bright source's error says only that the sky's noise is no greater.
    ratio = np.where(
        error > _SKY_LIMITED * usual_noise(real_flux, 0), fitted, np.minimum(2 * error / noise, 1)
    )
    return ratio[_alike(np.arcsinh(real_flux / noise), np.arcsinh(flux / noise), rng)]


def _alike(magnitudes: Floats, wanted: Floats, rng: np.random.Generator) -> NDArray[np.intp]:
    """For each wanted magnitude, a row at random among those near it. Beyond their range, the outermost serve."""
    known = np.flatnonzero(~np.isnan(magnitudes))
    if not len(known):
        return rng.integers(len(magnitudes), size=len(wanted))
    order = known[np.argsort(magnitudes[known], kind="stable")]
    rank = np.searchsorted(magnitudes[order], wanted + _ALIKE_MAG * rng.standard_normal(len(wanted)))
    spread = min(len(order), max(len(order) // 50, 30))
    return order[(rank - spread // 2).clip(0, len(order) - spread) + rng.integers(spread, size=len(wanted))]


def _only(values: pa.Array, is_kept: Mask) -> pa.Array:
    return pc.if_else(is_kept, values, None)


def _is_valid(sources: pa.Table, name: str) -> Mask:
    return (
        sources[name].is_valid().to_numpy() if name in sources.schema.names else np.zeros(len(sources), bool)
    )


def _has(sources: pa.Table, survey: Survey) -> Mask:
    return np.logical_or.reduce(
        [np.zeros(len(sources), bool), *(_is_valid(sources, name) for name in survey.detection_columns)]
    )
