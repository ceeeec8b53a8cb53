"""From picked columns to declared ones: units, sentinels, upper limits, magnitude systems and ids."""

import re
from collections.abc import Iterable
from functools import cache
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vo_qsel.errors import InputError
from vo_qsel.io.arrow.metadata import ColumnInfo
from vo_qsel.io.column_registry import declared_fields, templated_table
from vo_qsel.options import Option
from vo_qsel.surveys.columns.astrometry import error_columns, read_astrometry
from vo_qsel.surveys.columns.band_values import read_band
from vo_qsel.surveys.columns.header import (
    ColumnChoice,
    ColumnChoices,
    as_floats,
    as_text,
    is_text,
    is_unreadable,
    masked_array,
    numbers,
    only_matching,
    values_of,
)
from vo_qsel.surveys.columns.other_columns import SAYS_NOTHING
from vo_qsel.surveys.dust import EXTINCTION_PER_EBV, EXTINCTION_PER_EBV_1998
from vo_qsel.surveys.survey import Survey

Column: TypeAlias = pa.Array | pa.ChunkedArray

MATCH_RESULTS = ("status", "sep", "p_match")
HEXADECIMAL, SCALE_OF_1998 = "hex", "mag(SFD98)"
"""In place of a unit: for flags, and for extinction with the coefficients of Schlegel et al. (1998)."""

_VALID = (
    (r"(j|h|k|w1|w2)_limit|ps1_kron_i|apm_e", 0, 50),
    (r"first_(peak|rms)", 0, 1e6),
    (r"first_integrated", -1e-6, 1e6),
    (r".*_err(_.)?|gaia_ruwe", 0, 1e9),
    (r"extinction_.", -1e-6, 99),
    (r".*_(p_match|p_sidelobe)", -1e-6, 1 + 1e-6),
    (r".*_sep", -1e-6, 999),
    (r"spec_z", -0.5, 15),
    (r".*", -999, np.inf),
)
"""The values that are measurements, for roles that are no band's. The rest are what catalogues write for "none"."""
_TYPE_CODES = {"UNKNOWN": 0, "GALAXY": 3, "STAR": 6}
_TRUE = ("1", "+", "TRUE", "T", "YES", "Y")


def convert(table: pa.Table, picks: ColumnChoices, surveys: Iterable[Survey]) -> pa.Table:
    """The declared columns that the picks fill, for the same rows. No row affects another."""
    fields = dict(declared_fields())
    columns: dict[str, Column] = {**read_astrometry(table, picks)}
    least_error_arcsec = 0.0
    for survey in surveys:
        own = {field.name: field for field in (*survey.payload, *_match_fields(survey.prefix, survey.label))}
        if own.keys().isdisjoint(picks) and f"{survey.prefix}_searched" not in picks:
            continue
        fields |= own
        for band in survey.bands.values():
            for kind in (kind for kind in reversed(band.columns) if kind.value in picks):
                columns |= read_band(table, picks, survey, band, kind)
        for role in (role for role in picks if role in own and role not in columns):
            columns[role] = _read(table, picks[role], own[role])
        if f"{survey.prefix}_searched" in picks:
            columns[f"{survey.prefix}_status"] = _status(table, picks, survey, columns)
        if (
            "first_fit_major" in survey.roles
            and "first_fit_major" in picks
            and "pos_err_major" not in columns
        ):
            columns |= _radio_errors(table, picks, columns)
        if picks.keys() & survey.detection_columns:
            least_error_arcsec = max(least_error_arcsec, survey.least_position_error_arcsec)
    columns |= _on_2011_scale(table, picks, columns)
    if "map_ebv" in picks:
        columns = _extinction_from(as_floats(values_of(table, picks["map_ebv"]), np.float32)) | columns
    if "sdss_flags_high" in picks and "sdss_flags" in columns:
        high = pc.shift_left(values_of(table, picks["sdss_flags_high"]).cast(pa.int64()), 32)
        columns["sdss_flags"] = pc.bit_wise_or(pc.bit_wise_and(columns["sdss_flags"], 0xFFFFFFFF), high)
    for axis in ("pos_err_major", "pos_err_minor"):
        if axis in columns and least_error_arcsec:
            error = columns[axis].to_numpy(zero_copy_only=False)
            columns[axis] = masked_array(np.maximum(error, least_error_arcsec), ~np.isnan(error))
    schema = pa.schema(field for name, field in fields.items() if name in columns)
    if not columns:
        return table.select([]).replace_schema_metadata()
    return pa.Table.from_arrays([columns[field.name].cast(field.type) for field in schema], schema=schema)


@cache
def _match_fields(prefix: str, label: str) -> pa.Schema:
    nothing = {f"{{survey}}_{part}": pa.nulls(0) for part in MATCH_RESULTS}
    return templated_table(nothing, survey=prefix, label=label).schema


def _on_2011_scale(table: pa.Table, picks: ColumnChoices, columns: dict[str, Column]) -> dict[str, Column]:
    """Extinction that was worked out with the older coefficients, and the magnitudes that were dereddened by it."""
    mended: dict[str, Column] = {}
    for band, old_per_ebv in EXTINCTION_PER_EBV_1998.items():
        if (role := f"extinction_{band}") in columns and picks[role].unit == SCALE_OF_1998:
            old = _floats(columns, role, len(table))
            new = old * np.float32(EXTINCTION_PER_EBV[band] / old_per_ebv)
            mended[role] = masked_array(new, ~np.isnan(new))
            for dereddened in columns.keys() & {f"dered_psf_{band}", f"dered_model_{band}"}:
                mag = _floats(columns, dereddened, len(table)) + np.nan_to_num(old - new)
                mended[dereddened] = masked_array(mag, ~np.isnan(mag))
    return mended


def _extinction_from(ebv: NDArray[np.floating]) -> dict[str, Column]:
    valid = (ebv >= 0) & (ebv < 99)
    return {f"extinction_{band}": masked_array(ebv * EXTINCTION_PER_EBV[band], valid) for band in "ugriz"}


def _read(table: pa.Table, pick: ColumnChoice, field: pa.Field) -> Column:
    role = field.name
    if pa.types.is_floating(field.type):
        stated = pick._replace(unit="") if pick.unit == SCALE_OF_1998 else pick
        dtype = np.float32 if field.type == pa.float32() else np.float64
        values = numbers(table, role, stated, ColumnInfo.of(field).unit, dtype)
        low, high = next((low, high) for pattern, low, high in _VALID if re.fullmatch(pattern, role))
        return masked_array(values, (values > low) & (values < high))
    column = values_of(table, pick)
    try:
        if pa.types.is_boolean(field.type):
            return _truth(column, blank_is_false=pick.name.lower() == "q_mode")
        if pa.types.is_integer(field.type):
            return _integers(role, column, pick.unit == HEXADECIMAL).cast(field.type)
        return _text(role, column)
    except pa.ArrowInvalid as error:
        raise InputError(
            f"The column {pick.name!r} cannot be read as {role} ({error}). Name another with ",
            Option("columns", {role: "NAME"}),
            ", or none with ",
            Option("columns", {role: ""}),
            ".",
        ) from error


def _truth(column: pa.ChunkedArray, *, blank_is_false: bool = False) -> Column:
    if not is_text(column.type):
        column = column.cast(pa.bool_())
        return column.fill_null(False) if blank_is_false else column
    text = pc.utf8_upper(as_text(column))
    truth = pc.is_in(text, pa.array(_TRUE))
    return truth if blank_is_false else pc.if_else(pc.is_null(text), None, truth)


def _integers(role: str, column: pa.ChunkedArray, is_hexadecimal: bool) -> Column:
    if is_text(column.type):
        text = pc.utf8_upper(as_text(column))
        if role == "sdss_type":
            for word, code in _TYPE_CODES.items():
                text = pc.replace_substring(text, word, str(code))
        if is_hexadecimal:
            text = pc.replace_substring_regex(text, r"^(?:0X)?([0-9A-F]{1,16})$", r"0x\1")
        column = only_matching(text, r"^(-?\d+|0x[0-9A-F]+)$").cast(pa.int64())
    if role.endswith("_id") and len(column) > column.null_count and pc.min(column).as_py() <= 0:
        column = pc.if_else(pc.greater(column, 0), column, None)
    return column


def _text(role: str, column: pa.ChunkedArray) -> Column:
    if column.null_count == len(column):
        return pa.nulls(len(column), pa.string())
    if role == "spec_id":
        if pa.types.is_signed_integer(column.type):  # Data Lab stores ids past 63 bits as negative numbers.
            column = pc.if_else(pc.equal(column, -9999), None, column).cast(pa.uint64(), safe=False)
        return only_matching(as_text(column), r"^[1-9]\d*$")
    text = as_text(column)
    if role == "legacy_type":
        return pc.utf8_upper(text)
    if role == "spec_class":
        words = pc.replace_substring(pc.utf8_upper(text), "QUASAR", "QSO")
        return pc.if_else(pc.is_in(words, pa.array(SAYS_NOTHING)), None, words)
    return text


def _floats(columns: dict[str, Column], role: str, n_rows: int) -> NDArray[np.floating]:
    if role not in columns:
        return np.full(n_rows, np.nan, np.float32)
    return columns[role].to_numpy(zero_copy_only=False)


def _status(table: pa.Table, picks: ColumnChoices, survey: Survey, columns: dict[str, Column]) -> Column:
    """A table that says where the survey was searched tells a non-detection from no data."""
    searched = _truth(values_of(table, picks[f"{survey.prefix}_searched"]))
    is_matched = np.zeros(len(table), bool)
    for role in survey.measurements:
        is_matched |= ~np.isnan(_floats(columns, role, len(table)))
        if role in picks:  # A cell that cannot be read is no evidence that nothing was there.
            searched = pc.if_else(is_unreadable(values_of(table, picks[role])), None, searched)
    unsearched = "not_asked" if survey.footprint else "not_covered"
    unmatched = pc.if_else(searched, "not_detected", unsearched).fill_null("coverage_unknown")
    return pc.if_else(pa.array(is_matched), "matched", unmatched)


def _radio_errors(table: pa.Table, picks: ColumnChoices, columns: dict[str, Column]) -> dict[str, pa.Array]:
    """FIRST's 90% error along an axis is its fitted size times (1/SNR + 1/20) (White et al. 1997)."""
    peak, rms = (_floats(columns, role, len(table)) for role in ("first_peak", "first_rms"))
    clean_bias_mjy, sigmas_in_90_percent = 0.25, 1.645
    scale = (rms / np.maximum(peak - clean_bias_mjy, rms) + 1 / 20) / sigmas_in_90_percent
    major, minor, angle = (
        as_floats(values_of(table, picks[role]), np.float32) if role in picks else np.full_like(scale, np.nan)
        for role in ("first_fit_major", "first_fit_minor", "first_fit_angle")
    )
    return error_columns(major * scale, minor * scale, angle)
