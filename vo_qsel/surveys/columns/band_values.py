"""Reading a band's columns, whatever their form, into the survey's published ones."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vo_qsel.errors import InputError
from vo_qsel.options import Option
from vo_qsel.surveys.bands import Band, BandColumns
from vo_qsel.surveys.columns import units
from vo_qsel.surveys.columns.header import (
    ColumnChoice,
    ColumnChoices,
    as_floats,
    as_text,
    masked_array,
    numbers,
    read_error,
    values_of,
)
from vo_qsel.surveys.photometry import MAG_PER_LN_FLUX, NANOMAGGY_MAG, Floats, to_flux, to_magnitude
from vo_qsel.surveys.survey import Survey

_FLUX_PLACEHOLDERS = (-99, -999, -9999)
_LARGEST_ERROR = 1e9


def stated_system(text: str) -> str:
    """AB or Vega, if a unit or a description says which. One that has both gives the offset from Vega."""
    if "vega" in text.lower():
        return "Vega"
    return "AB" if re.search(r"\bAB\b|ABmag|^ab$", text) else ""


@lru_cache(maxsize=256)
def is_flux_unit(unit: str) -> bool:
    return bool(unit.strip("- ") and units.factor(units.SYSTEM_IN_UNIT.sub("", unit), "nmgy"))


def read_band(
    table: pa.Table, picks: ColumnChoices, survey: Survey, band: Band, columns: BandColumns
) -> dict[str, pa.Array]:
    """One kind of measurement in one band: its value, and any error and upper limit."""
    choice, error_choice = picks[columns.value], picks.get(columns.error)
    # A column named for our flux needs no unit, and nor does one named for our magnitude.
    is_flux = is_flux_unit(choice.unit) or (band.is_flux and not choice.unit)
    offset = _offset_to_own_system(survey, band, columns.value, choice)
    with np.errstate(all="ignore"):
        if is_flux:
            value, error = _read_flux(table, picks, columns, band, offset)
        else:
            value, error = _read_magnitude(table, picks, columns, band, offset)
    error = np.where((error > 0) & (error < _LARGEST_ERROR), error, np.nan)
    found = {columns.value: value} | ({columns.error: error} if error_choice else {})
    if columns.limit and (error_choice or f"{survey.prefix}_quality" in picks):
        is_limit = _is_limit(table, picks, survey, band, np.isnan(error) & bool(error_choice))
        given = as_floats(values_of(table, picks[columns.limit])) if columns.limit in picks else np.nan
        limit = np.where(is_limit & ~np.isnan(value), value, given)
        found = {role: np.where(is_limit | np.isnan(value), np.nan, each) for role, each in found.items()}
        found[columns.limit] = np.where((limit > band.valid[0]) & (limit < band.valid[1]), limit, np.nan)
    return {
        role: masked_array(each.astype(np.float32, copy=False), ~np.isnan(each))
        for role, each in found.items()
    }


def _offset_to_own_system(survey: Survey, band: Band, role: str, choice: ColumnChoice) -> float:
    """What to take off a magnitude, given or made from a flux, to have the survey's own."""
    system, is_vega = stated_system(choice.unit), survey.system == "Vega"
    if is_flux_unit(choice.unit) and "jy" in choice.unit.lower():
        return band.ab_offset
    if is_vega and not system and is_flux_unit(choice.unit):
        raise InputError(
            f"The nanomaggies in {choice.name!r} could be AB or Vega. Say which, as in ",
            Option("columns", {role: f"{choice.name}:{choice.unit}(AB)"}),
            ".",
        )
    if system == "Vega" and not is_vega:
        raise InputError(
            f"The column {choice.name!r} says that it is Vega, so it cannot be {survey.label}'s. If it is AB, give ",
            Option("columns", {role: f"{choice.name}:AB"}),
            ".",
        )
    return band.ab_offset if is_vega and system == "AB" else 0.0


def _read_magnitude(
    table: pa.Table, picks: ColumnChoices, columns: BandColumns, band: Band, offset: float
) -> tuple[Floats, Floats]:
    mag = numbers(table, columns.value, picks[columns.value], "mag", np.float32) - np.float32(offset)
    mag = np.where((mag > band.valid[0]) & (mag < band.valid[1]), mag, np.nan)
    error = read_error(table, picks, columns.error, "mag", signal=MAG_PER_LN_FLUX)
    return to_flux(mag.astype(float), error) if band.is_flux else (mag, error)


def _read_flux(
    table: pa.Table, picks: ColumnChoices, columns: BandColumns, band: Band, offset: float
) -> tuple[Floats, Floats]:
    choice = picks[columns.value]
    unit, given = units.SYSTEM_IN_UNIT.sub("", choice.unit) or "nmgy", as_floats(values_of(table, choice))
    error = read_error(table, picks, columns.error, unit, signal=given)
    scale = (units.factor(unit, "nmgy") or 1) * 10 ** (0.4 * offset)
    # An inverse variance of 0 says that the band was not observed, as does a flux of 0 with no error.
    is_blank = np.isinf(error) | ((given == 0) & ~(error > 0)) | np.isin(given, _FLUX_PLACEHOLDERS)
    brightest = 10 ** (0.4 * (NANOMAGGY_MAG - band.valid[0]))
    flux = np.where(is_blank | ~(np.abs(given * scale) < brightest), np.nan, given * scale)
    error = np.where(np.isnan(flux), np.nan, error * scale)
    if band.is_flux:
        return flux, error
    mag, error = to_magnitude(flux, error, band.softening)
    return np.where(mag < band.valid[1], mag, np.nan), error


def _is_limit(
    table: pa.Table, picks: ColumnChoices, survey: Survey, band: Band, lacks_error: np.ndarray
) -> np.ndarray:
    """2MASS and AllWISE write an upper limit as a magnitude, with the quality U and no error."""
    if not (choice := picks.get(f"{survey.prefix}_quality")):
        return lacks_error
    place = list(survey.bands).index(band.name)
    letter = pc.utf8_slice_codeunits(as_text(values_of(table, choice)), place, place + 1)
    return pc.coalesce(pc.equal(letter, "U"), pa.array(lacks_error)).to_numpy(zero_copy_only=False)
