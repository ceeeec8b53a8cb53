"""Between Arrow tables, used inside, and the astropy tables and data frames of the Python API."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy import units
from astropy.table import Column, Row, Table
from numpy.typing import NDArray

from vo_qsel.errors import InputError
from vo_qsel.parallel import over_rows
from vo_qsel.tables.assembly import assembled, check_width, each, reading, tidied
from vo_qsel.tables.buffers import (
    bytes_of,
    cut_evenly,
    from_values,
    nested,
    running_total,
    stored_text,
    with_nulls,
)
from vo_qsel.tables.fits_header import table_info, unescaped
from vo_qsel.tables.metadata import ColumnInfo, TableInfo
from vo_qsel.tables.names import unique_names
from vo_qsel.tables.plain import elements_of, fixed_shape, is_date, plain, plain_type

_IN_META = ("ucd", "utype", "xtype", "frame")
_MAX_PADDED_CHARACTERS = 1000  # NumPy gives every cell the room of the longest
_TEXT_BLOCK_CHARACTERS = 1 << 20


def to_astropy(table: pa.Table) -> Table:
    """Nulls become masks; UCDs go in each column's ``meta``, and provenance in the table's."""
    names = unique_names(table.schema.names, ignore_case=False)
    own = TableInfo.of(table.schema)
    titles = {key: value for key, value in [("name", own.name), ("description", own.description)] if value}
    arrays = each(_numpy_column, table.columns, table.get_total_buffer_size())
    result = Table(arrays, names=names, meta=own.provenance | titles, copy=False)
    for field, column in zip(table.schema, result.itercols(), strict=True):
        if field.metadata:
            info = ColumnInfo.of(field)
            column.unit, column.description = _unit(info.unit), info.description or None
            column.meta = {key: value for key in _IN_META if (value := getattr(info, key))}
    return result


def _numpy_column(column: pa.ChunkedArray) -> NDArray[Any]:
    is_native = pa.types.is_integer(column.type) or is_date(column.type) or pa.types.is_duration(column.type)
    column = column if is_native else plain(column, plain_type(column.type))
    if column.type == pa.string():
        return _masked(_text(column.fill_null("") if column.null_count else column), column)
    cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_list(cells.type):
        return _masked(_ragged(cells), cells)
    return _numbers(elements_of(cells)).reshape(len(cells), *fixed_shape(cells.type))


def _masked(values: NDArray[Any], cells: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    return np.ma.array(values, mask=np.array(cells.is_null())) if cells.null_count else values


def _numbers(cells: pa.Array) -> NDArray[Any]:
    filled = cells
    if cells.null_count and (pa.types.is_integer(cells.type) or cells.type == pa.bool_()):
        filled = cells.fill_null(pa.scalar(0).cast(cells.type))  # or NumPy would round ids through floats
    return _masked(filled.to_numpy(zero_copy_only=False, writable=True), cells)


def _text(cells: pa.ChunkedArray) -> NDArray[Any]:
    """NumPy's text is UTF-32, padded with NUL. Making that directly spares a Python object for each cell."""
    width = pc.max(pc.utf8_length(cells)).as_py() or 1
    if width > _MAX_PADDED_CHARACTERS:
        return cells.to_numpy()
    text = np.empty(len(cells), f"<U{width}")

    def fill(rows: slice) -> None:
        padded = pc.utf8_rpad(cells[rows].combine_chunks(), width, "\0")
        text[rows] = np.frombuffer(str(bytes_of(padded), "utf-8").encode("utf-32-le"), text.dtype)

    over_rows(fill, len(cells), _TEXT_BLOCK_CHARACTERS // width)
    return text


def _ragged(cells: pa.Array) -> NDArray[np.object_]:
    flat = _numbers(cells.flatten())
    offsets = running_total(pc.list_value_length(cells).fill_null(0).to_numpy()).tolist()
    return np.fromiter((flat[start:end] for start, end in pairwise(offsets)), object, len(cells))


@lru_cache(maxsize=256)
def _unit(text: str) -> units.UnitBase | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", units.UnitsWarning)
        return units.Unit(text, parse_strict="silent") if text else None


def from_memory(source: Any) -> pa.Table:
    """A table from an astropy table, a pyvo result, a record array, a data frame, a mapping, or one row."""
    with reading(f"the {type(source).__name__}"):
        if hasattr(source, "to_table"):
            source = source.to_table()
        if isinstance(source, Table):
            return from_astropy(source)
        if isinstance(source, Row | np.ndarray):
            return from_astropy(Table(source))
        if hasattr(source, "iloc"):  # pandas: a data frame, or one of its rows
            return _from_columns(_pandas_columns(source if source.ndim == 2 else source.to_frame().T))
        if isinstance(source, Mapping):
            return _from_columns((name, _as_column(value)) for name, value in source.items())
        if hasattr(source, "__arrow_c_stream__"):
            return tidied(pa.table(source))
        raise InputError("it is no table. Give a file's path, an astropy or Arrow table, or a data frame.")


def from_astropy(table: Table) -> pa.Table:
    """Masks and NaN become nulls. A SkyCoord column gives ``ra`` and ``dec`` columns in ICRS."""
    meta = {str(key): str(value) for key, value in table.meta.items() if isinstance(value, str | int | float)}
    return _from_columns(table.columns.items(), table_info(unescaped(meta)))  # it may be a FITS header


def _pandas_columns(frame: Any) -> Iterator[tuple[Any, Any]]:
    """The columns, and any index that has a name. Arrow's own conversion refuses those made from FITS."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    for name, series in [*frame.items(), *((name, frame.index.get_level_values(name)) for name in levels)]:
        yield name, _as_column(series)


def _as_column(value: Any) -> Any:
    """A pandas column with its missing cells masked, and a single value as a column of one row."""
    if hasattr(value, "isna"):
        if not isinstance(value.dtype, np.dtype):
            return pa.array(value)
        values = value.to_numpy()
        return np.ma.array(values, mask=value.isna()) if values.dtype == object else values
    if isinstance(value, str | int | float | None):
        return [value]
    return value.reshape(1) if getattr(value, "shape", None) == () else value


def _from_columns(given: Iterable[tuple[Any, Any]], table: TableInfo | None = None) -> pa.Table:
    pairs = [(str(name), column) for name, column in given]
    taken = {name for name, _ in pairs}
    names, columns, infos = [], [], []
    for name, column in pairs:
        if hasattr(column, "icrs"):
            icrs = column.icrs
            for axis in ("ra", "dec"):
                names.append(f"{name}_{axis}" if axis in taken else axis)
                columns.append(getattr(icrs, axis).deg)
                infos.append(ColumnInfo("deg", f"pos.eq.{axis}", frame="ICRS"))
        else:
            names.append(name)
            columns.append(column.utc.isot if hasattr(column, "isot") else column)
            infos.append(_column_info(column))
    n_bytes = sum(getattr(column, "nbytes", 0) for column in columns)
    columns = each(lambda named: _arrow_column(*named), list(zip(names, columns, strict=True)), n_bytes)
    if len(lengths := set(map(len, columns))) > 1:
        raise InputError(f"its columns have from {min(lengths)} to {max(lengths)} rows. Make them alike.")
    check_width(len(columns))
    return assembled(names, columns, infos, table or TableInfo())


def _column_info(column: Any) -> ColumnInfo:
    info = column if isinstance(column, Column) else getattr(column, "info", None)  # info is slow to make
    meta = getattr(info, "meta", None) or {}
    return ColumnInfo(
        _unit_text(getattr(column, "unit", None)),
        description=getattr(info, "description", None) or "",
        **{key: str(meta[key]) for key in _IN_META if meta.get(key)},
    )


def _unit_text(unit: units.UnitBase | None) -> str:
    return str(unit or "") if unit is None or isinstance(unit, units.UnrecognizedUnit) else _vounit(unit)


@lru_cache(maxsize=256)
def _vounit(unit: units.UnitBase) -> str:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", units.UnitsWarning)
            return unit.to_string("vounit")
    except (ValueError, TypeError, units.UnitsWarning):
        return str(unit)


def _arrow_column(name: str, column: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return tidied(pa.table({name: column})).column(0)
    if isinstance(column, list | tuple | range):
        return _from_objects(column)
    values = np.asarray(getattr(column, "unmasked", column))
    if not values.ndim or values.dtype.kind in "cV":
        raise InputError(f"column {name!r} is not a list of real numbers, text or dates. Leave it out.")
    flat = values.reshape(-1)
    is_masked = isinstance(column, np.ndarray) and hasattr(column, "mask")
    missing = np.full(values.shape, column.mask if is_masked else False).reshape(-1)
    if values.dtype.kind in "biuf":
        elements = from_values(flat.astype(float) if values.dtype.char in "eg" else flat, missing)
    elif values.dtype.kind == "S":
        elements = with_nulls(stored_text(cut_evenly(flat), padded=True), missing)
    elif values.dtype.kind in "UMm":
        kind = flat.dtype.newbyteorder("=")
        if kind.kind != "U" and kind != "M8[D]":  # Arrow has days for dates, and otherwise seconds or finer.
            kind = np.promote_types(kind, f"{kind.kind}8[s]")
        elements = with_nulls(pa.array(flat.astype(kind, copy=False)), missing)
    else:
        elements = _from_objects(np.ma.array(flat, mask=missing).tolist())
    return nested(elements, values.shape[1:])


def _from_objects(objects: Iterable[Any]) -> pa.Array:
    """Python's values. As in a text file, a column that mixes words and numbers is text."""
    cells = list(map(_simple, objects))
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if cell is None or cell != cell else str(cell) for cell in cells], pa.string())


def _simple(cell: Any) -> Any:
    if isinstance(cell, bytes):  # text, as pandas has it from a FITS table
        return cell.decode().rstrip() or None
    return cell.tolist() if isinstance(cell, np.ndarray) else cell
