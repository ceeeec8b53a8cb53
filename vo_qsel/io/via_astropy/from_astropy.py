"""The astropy tables, data frames and mappings that the Python API takes, as Arrow tables."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from astropy import units
from astropy.table import Column, Row, Table
from numpy.typing import NDArray

from vo_qsel.errors import InputError
from vo_qsel.io.arrow.arrays import map_columns, parallel_take
from vo_qsel.io.arrow.buffers import (
    cut_evenly,
    from_values,
    group_elements,
    stored_text,
    with_nulls,
)
from vo_qsel.io.arrow.frames import Frame, with_table_frame
from vo_qsel.io.arrow.metadata import ColumnInfo, TableInfo
from vo_qsel.io.arrow.names import unique_names
from vo_qsel.io.reader_common import check_width, normalise_table, reading
from vo_qsel.io.via_astropy.fits_header import table_info, unescape
from vo_qsel.io.via_astropy.to_astropy import IN_META


class OnDemand:
    """Answers as an Arrow table does, but converts only the columns and rows that are asked for.

    Masks and NaN become nulls. A SkyCoord column gives ``ra`` and ``dec`` columns in ICRS.
    """

    def __init__(self, what: str, given: Iterable[tuple[Any, Any]], table: TableInfo | None = None) -> None:
        described = list(_describe(given))
        check_width(len(described))
        names = unique_names((name for name, _, _ in described), ignore_case=False)
        self._what, self._arrays, self._converted = what, {}, {}
        fields = []
        for name, (_, column, info) in zip(names, described, strict=True):
            if isinstance(column, Column) and column.ndim == 1 and column.dtype.kind in "biufSU":
                self._arrays[name], arrow_type = column.data, _arrow_type(column.dtype)
            else:  # Only its values can tell its type, or whether it is of any use.
                self._converted[name] = arrow_column(name, column)
                arrow_type = self._converted[name].type
            fields.append(info.field(name, arrow_type))
        lengths = set(map(len, (self._arrays | self._converted).values()))
        if len(lengths) > 1:
            raise InputError(f"its columns have from {min(lengths)} to {max(lengths)} rows. Make them alike.")
        self._n_rows = lengths.pop()
        self.schema = with_table_frame(pa.schema(fields, (table or TableInfo()).metadata))

    def __len__(self) -> int:
        return self._n_rows

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        return self.select([name]).column(0)

    def select(self, names: Iterable[str]) -> pa.Table:
        names = list(names)
        self._converted |= self._arrow_columns([name for name in names if name not in self._converted])
        schema = pa.schema(map(self.schema.field, names), self.schema.metadata)
        return pa.Table.from_arrays([self._converted[name] for name in names], schema=schema)

    def slice(self, start: int, n_rows: int) -> "OnDemand":
        if not start and n_rows >= len(self):
            return self
        part, rows = copy(self), np.s_[start : start + n_rows]
        part._arrays = {name: values[rows] for name, values in self._arrays.items()}
        part._converted = {name: values[rows] for name, values in self._converted.items()}
        part._n_rows = len(range(len(self))[rows])
        return part

    def take(self, rows: NDArray[np.integer] | pa.Array) -> pa.Table:
        rows = pa.array(rows)
        if rows.null_count or 2 * len(rows) > len(self):
            return parallel_take(self.select(self.schema.names), rows)
        columns = {name: column.take(rows) for name, column in self._converted.items()}
        columns |= self._arrow_columns(
            [name for name in self._arrays if name not in columns], rows.to_numpy()
        )
        return pa.Table.from_arrays([columns[name] for name in self.schema.names], schema=self.schema)

    def _arrow_columns(self, names: Sequence[str], rows: Any = np.s_[:]) -> dict[str, pa.Array]:
        n_rows = len(rows) if isinstance(rows, np.ndarray) else len(self)
        with reading(self._what):
            columns = map_columns(lambda name: arrow_column(name, self._arrays[name][rows]), names, n_rows)
        return dict(zip(names, columns, strict=True))


@lru_cache(maxsize=256)
def _arrow_type(dtype: np.dtype[Any]) -> pa.DataType:
    return arrow_column("", np.empty(0, dtype)).type


def arrow_table(source: Any) -> pa.Table:
    table = on_demand(source)
    return table.select(table.schema.names)


def on_demand(source: Any) -> OnDemand | pa.Table:
    """An astropy or Arrow table, a pyvo result, a record array, a data frame, a mapping, or one row."""
    what = f"the {type(source).__name__}"
    with reading(what):
        if hasattr(source, "to_table"):
            source = source.to_table()
        if isinstance(source, Row | np.ndarray):
            source = Table(source)
        if isinstance(source, Table):
            meta = {
                str(key): str(text)
                for key, text in [*_ipac_keywords(source), *source.meta.items()]
                if isinstance(text, str | int | float)
            }
            info = table_info(unescape(meta))  # The meta of a table read from FITS are its header's cards.
            return OnDemand(what, source.columns.items(), info)
        if hasattr(source, "iloc"):  # pandas: a data frame, or one of its rows
            return OnDemand(what, _pandas_columns(source if source.ndim == 2 else source.to_frame().T))
        if isinstance(source, Mapping):
            return OnDemand(what, ((name, _as_column(value)) for name, value in source.items()))
        if hasattr(source, "__arrow_c_stream__"):
            return normalise_table(pa.table(source))
        raise InputError("it is no table. Give a file's path, an astropy or Arrow table, or a data frame.")


def _ipac_keywords(table: Table) -> list[tuple[Any, Any]]:
    keywords = table.meta.get("keywords")
    entries = keywords.items() if isinstance(keywords, Mapping) else ()
    return [(key, entry.get("value")) for key, entry in entries if isinstance(entry, Mapping)]


def _describe(given: Iterable[tuple[Any, Any]]) -> Iterator[tuple[str, Any, ColumnInfo]]:
    pairs = [(str(name), column) for name, column in given]
    names = {name for name, _ in pairs}
    for name, column in pairs:
        if hasattr(column, "icrs"):
            icrs, time = column.icrs, getattr(column, "obstime", None)
            frame = Frame("ICRS", epoch=f"J{time.jyear:.7g}" if time is not None and time.isscalar else "")
            for axis in ("ra", "dec"):
                info = ColumnInfo("deg", f"pos.eq.{axis}", frame=str(frame))
                yield f"{name}_{axis}" if axis in names else axis, getattr(icrs, axis).deg, info
        else:
            yield name, column.utc.isot if hasattr(column, "isot") else column, column_info(column)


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


def column_info(column: Any) -> ColumnInfo:
    info = column if isinstance(column, Column) else getattr(column, "info", None)  # info is slow to make
    meta = getattr(info, "meta", None) or {}
    return ColumnInfo(
        _unit_text(getattr(column, "unit", None)),
        description=getattr(info, "description", None) or "",
        **{key: str(meta[key]) for key in IN_META if meta.get(key)},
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


def arrow_column(name: str, column: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return normalise_table(pa.table({name: column})).column(0)
    if isinstance(column, list | tuple | range):
        return _from_objects(column)
    values = np.asarray(getattr(column, "unmasked", column))
    if not values.ndim or values.dtype.kind in "cV":
        raise InputError(f"column {name!r} is not a list of real numbers, text or dates. Leave it out.")
    flat = values.reshape(-1)
    is_masked = isinstance(column, np.ndarray) and hasattr(column, "mask")
    missing = np.full(values.shape, column.mask).reshape(-1) if is_masked else None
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
        elements = _from_objects((flat if missing is None else np.ma.array(flat, mask=missing)).tolist())
    return group_elements(elements, values.shape[1:])


def _from_objects(objects: Iterable[Any]) -> pa.Array:
    """Python's values. As in a text file, a column that mixes words and numbers is text."""
    cells = list(map(_plain_value, objects))
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if cell is None or cell != cell else str(cell) for cell in cells], pa.string())


def _plain_value(cell: Any) -> Any:
    if isinstance(cell, bytes):  # text, as pandas has it from a FITS table
        return cell.decode().rstrip() or None
    return cell.tolist() if isinstance(cell, np.ndarray) else cell
