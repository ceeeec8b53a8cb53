"""Simulated objects under a survey's published columns, as its catalogue would list them."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.models.default.simulation.detection import observe
from vo_qsel.models.default.simulation.populations import Objects
from vo_qsel.models.default.simulation.spectra import Floats
from vo_qsel.models.network import Singles
from vo_qsel.surveys.bands import Band, Condition
from vo_qsel.surveys.photometry import MAG_PER_LN_FLUX, to_magnitude
from vo_qsel.surveys.survey import Survey

_DEPTH_SCATTER = 0.15
"""In the log of the noise, from seeing and moonlight."""


def catalogued(
    objects: Objects,
    survey: Survey,
    ebv: Floats,
    rng: np.random.Generator,
    shallowness: Singles | float = 1.0,
    dereddened: bool = False,
) -> tuple[pa.Table, NDArray[np.bool_]]:
    """A row for each object, and which of them the survey finds. ``objects`` hold just the survey's bands.

    ``shallowness`` multiplies the declared noise of the sky; it may be (bands, 1) or (bands, rows). With
    ``dereddened``, the survey's dereddened columns are filled as well.
    """
    bands = list(survey.bands.values())
    dimming = np.exp(
        -np.outer([band.extinction_per_ebv for band in bands], ebv) / MAG_PER_LN_FLUX, dtype=np.float32
    )
    shallowness = shallowness * np.exp(_DEPTH_SCATTER * rng.standard_normal(len(ebv), np.float32))
    has_totals = any(columns.total for columns in survey.photometry)
    found = observe(objects._replace(flux=objects.flux * dimming), bands, rng, shallowness, has_totals)
    is_listed = np.logical_or.reduce(found.is_found)
    values: dict[str, Floats] = {}
    for band, flux, error, is_found in zip(bands, found.flux, found.error, found.is_found, strict=True):
        is_given = is_listed & (is_found | (not band.blank_is_undetected))
        for columns in (columns for columns in band.columns if dereddened or not columns.dereddened):
            lost_mag = objects.lost_mag(band.aperture_loss) * (has_totals and not columns.total)
            scale = np.exp(columns.dereddened * band.extinction_per_ebv * ebv / MAG_PER_LN_FLUX)
            seen = flux * np.exp(-lost_mag / MAG_PER_LN_FLUX)
            value, its_error, limit = _published(band, seen * scale, error * scale)
            values[columns.value] = np.where(is_given, value, np.nan)
            values.setdefault(columns.error, np.where(is_given, its_error, np.nan))
            if columns.limit:
                values[columns.limit] = np.where(is_given, limit, np.nan)
    arrays = {name: pa.array(array.astype(np.float32), from_pandas=True) for name, array in values.items()}
    for rule in survey.rules.point_source[:1]:
        arrays |= _morphology(rule, values, found.is_extended, is_listed)
    fields = [field for field in survey.payload if field.name in arrays]
    return pa.table([arrays[field.name].cast(field.type) for field in fields], pa.schema(fields)), is_listed


def _published(band: Band, flux: Floats, error: Floats) -> tuple[Floats, Floats, Floats]:
    """The value and its error, or else a 2 sigma limit, in the survey's own system."""
    nothing = np.full_like(flux, np.nan)
    if band.is_flux:
        return flux, error, nothing
    flux, error = (each * 10 ** (0.4 * band.ab_offset) for each in (flux, error))
    is_limit = (flux < 2 * error) & (not band.softening)
    limit = to_magnitude(np.where(is_limit, 2 * error, nothing), error)[0]
    return *to_magnitude(np.where(is_limit, nothing, flux), error, band.softening), limit


def _morphology(
    rule: Condition, values: dict[str, Floats], is_extended: NDArray[np.bool_], is_listed: NDArray[np.bool_]
) -> dict[str, pa.Array]:
    """The column by which the survey's rule tells a point source."""
    if rule.among:
        by_kind = {
            code in rule.none_of or bool(rule.one_of and code not in rule.one_of): code
            for code in reversed(rule.among)
        }
        return {
            rule.column: pa.array([by_kind[False], by_kind[True]]).take(
                pa.array(is_extended.view(np.int8), mask=~is_listed)
            )
        }
    if rule.below is not None and (not rule.minus or rule.column in values):
        tested = np.where(is_listed, rule.below + np.where(is_extended, 0.3, -0.1), np.nan)
        column = (rule.minus, values[rule.column] - tested) if rule.minus else (rule.column, tested)
        return {column[0]: pa.array(column[1].astype(np.float32), from_pandas=True)}
    return {}
