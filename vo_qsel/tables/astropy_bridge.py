"""Between Arrow tables, used inside, and the astropy tables and data frames of the Python API."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa
from astropy import units
from astropy.table import Column, MaskedColumn, Table

from vo_qsel.errors import InputError
from vo_qsel.tables.assembly import assembled
from vo_qsel.tables.buffers import cut_evenly, from_values, nested, stored_text, with_nulls, without_nan
from vo_qsel.tables.metadata import ColumnInfo, TableInfo
from vo_qsel.tables.names import unique_names
from vo_qsel.tables.plain import elements_of, fixed_shape, is_date, ordinary_type, plain, plain_type

_IN_META = ("ucd", "utype", "xtype", "frame")


def to_astropy(table: pa.Table) -> Table:
    """Nulls become masks; UCDs go in each column's ``meta``, and provenance in the table's."""
    names = unique_names(table.schema.names, ignore_case=False)
    columns = map(_astropy_column, names, table.schema, table.columns)
    info = TableInfo.of(table.schema)
    titles = {key: value for key, value in [("name", info.name), ("description", info.description)] if value}
    return Table(list(columns), meta=info.provenance | titles, copy=False)


def _astropy_column(name: str, field: pa.Field, column: pa.ChunkedArray) -> Column:
    info = ColumnInfo.of(field)
    is_native = pa.types.is_integer(field.type) or is_date(field.type) or pa.types.is_duration(field.type)
    cells = (column if is_native else plain(column, plain_type(field.type))).combine_chunks()
    if pa.types.is_list(cells.type):
        values = np.empty(len(cells), object)
        for row, cell in enumerate(cells):
            values[row] = np.array(cell.as_py() or [])
    else:
        shape, cells = (len(cells), *fixed_shape(cells.type)), elements_of(cells)
        values = _numpy(cells).reshape(shape)
    stated = {
        "name": name,
        "unit": _unit(info.unit),
        "description": info.description or None,
        "meta": {key: value for key in _IN_META if (value := getattr(info, key))},
        "copy": False,
    }
    if not cells.null_count:
        return Column(values, **stated)
    return MaskedColumn(
        values, mask=cells.is_null().to_numpy(False, writable=True).reshape(values.shape), **stated
    )


def _numpy(cells: pa.Array) -> np.ndarray:
    if cells.type == pa.string():
        return cells.fill_null("").to_numpy(zero_copy_only=False).astype(str)
    if cells.null_count and (pa.types.is_integer(cells.type) or cells.type == pa.bool_()):
        cells = cells.fill_null(pa.scalar(0).cast(cells.type))  # or NumPy would round ids through floats
    return cells.to_numpy(zero_copy_only=False, writable=True)


def _unit(text: str) -> units.UnitBase | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", units.UnitsWarning)
        return units.Unit(text, parse_strict="silent") if text else None


def from_astropy(table: Table) -> pa.Table:
    """Masks and NaN become nulls. A SkyCoord column gives ``ra`` and ``dec`` columns in ICRS."""
    names, columns, infos = [], [], []
    for name, column in table.columns.items():
        if hasattr(column, "icrs"):
            icrs = column.icrs
            for axis in ("ra", "dec"):
                names.append(f"{name}_{axis}" if axis in table.colnames else axis)
                columns.append(from_values(np.array(getattr(icrs, axis).deg)))
                infos.append(ColumnInfo("deg", f"pos.eq.{axis}", frame="ICRS"))
            continue
        names.append(name)
        columns.append(_arrow_column(name, column.utc.isot if hasattr(column, "isot") else column))
        meta = {
            key: str(value) for key, value in (column.info.meta or {}).items() if key in _IN_META and value
        }
        unit = _unit_text(getattr(column, "unit", None))
        infos.append(ColumnInfo(unit, description=column.info.description or "", **meta))
    meta = {str(key): str(value) for key, value in table.meta.items() if isinstance(value, str | int | float)}
    return assembled(
        names, columns, infos, TableInfo(meta.pop("name", ""), meta.pop("description", ""), meta)
    )


def _unit_text(unit: units.UnitBase | None) -> str:
    if unit is None or isinstance(unit, units.UnrecognizedUnit):
        return str(unit or "")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", units.UnitsWarning)
            return unit.to_string("vounit")
    except (ValueError, TypeError, units.UnitsWarning):
        return str(unit)


def _arrow_column(name: str, column: Any) -> pa.Array:
    values = np.asarray(getattr(column, "unmasked", column))
    missing = np.broadcast_to(getattr(column, "mask", False), values.shape).reshape(-1)
    flat = values.reshape(-1)
    if values.dtype.kind in "biuf":
        elements = from_values(flat.astype(float) if flat.itemsize > 8 else flat, missing)
    elif values.dtype.kind == "S":
        elements = with_nulls(stored_text(cut_evenly(flat), padded=True), missing)
    else:
        try:
            cells = flat if values.dtype.kind in "UMm" else [_native(cell) for cell in flat]
            elements = pa.array(cells, mask=np.array(missing), from_pandas=True)
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(f"Column {name!r} holds values of no single simple type ({error}).") from None
    return nested(
        elements.combine_chunks() if isinstance(elements, pa.ChunkedArray) else elements, values.shape[1:]
    )


def _native(cell: Any) -> Any:
    return cell.tolist() if isinstance(cell, np.ndarray) else cell


def from_memory(source: Any) -> pa.Table:
    """A table from an astropy table, a pyvo result, a record array, a data frame or a mapping of columns."""
    if hasattr(source, "to_table"):
        source = source.to_table()
    if isinstance(source, Table | np.ndarray):
        return from_astropy(source if isinstance(source, Table) else Table(source, copy=False))
    try:
        table = pa.table(source)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"A {type(source).__name__} cannot be used as a table ({error}). "
            "Give a file's path, an astropy or Arrow table, or a data frame."
        ) from None
    columns = [without_nan(plain(column, ordinary_type(column.type))) for column in table.columns]
    return assembled(table.schema.names, columns, list(map(ColumnInfo.of, table.schema)))
