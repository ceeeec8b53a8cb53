"""From Arrow tables, used inside, to the astropy tables that the Python API gives."""

import mmap
import warnings
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy import units
from astropy.table import Table
from numpy.typing import NDArray

from vo_qsel.io.arrow.arrays import map_columns
from vo_qsel.io.arrow.buffers import bytes_of, running_total
from vo_qsel.io.arrow.metadata import ColumnInfo, TableInfo
from vo_qsel.io.arrow.names import unique_names
from vo_qsel.io.arrow.output_types import elements_of, fixed_shape, is_date, output_type, to_output_type
from vo_qsel.parallel import over_rows

IN_META = ("ucd", "utype", "xtype", "frame")
_FLOATS = (pa.float32(), pa.float64())
_MAX_PADDED_CHARACTERS = 1000  # NumPy gives every cell the room of the longest
_TEXT_BLOCK_CHARACTERS = 1 << 20
_HUGE_PAGE_BYTES = 2 << 20


def to_astropy(table: pa.Table) -> Table:
    """Nulls become masks; UCDs go in each column's ``meta``, and provenance in the table's."""
    names = unique_names(table.schema.names, ignore_case=False)
    own = TableInfo.of(table.schema)
    titles = {key: value for key, value in [("name", own.name), ("description", own.description)] if value}
    arrays = map_columns(_numpy_column, table.columns, len(table))
    result = Table(arrays, names=names, meta=own.provenance | titles, copy=False)
    for field, column in zip(table.schema, result.itercols(), strict=True):
        if field.metadata:
            info = ColumnInfo.of(field)
            column.unit, column.description = _unit(info.unit), info.description or None
            column.meta = {key: value for key in IN_META if (value := getattr(info, key))}
    return result


def _numpy_column(column: pa.ChunkedArray) -> NDArray[Any]:
    if column.type in _FLOATS:  # Joining chunks, or filling nulls, makes the one copy that is needed.
        return _mask_nulls(np.require(column.to_numpy(), requirements="W"), column)
    is_native = pa.types.is_integer(column.type) or is_date(column.type) or pa.types.is_duration(column.type)
    column = column if is_native else to_output_type(column, output_type(column.type))
    if column.type == pa.string():
        return _mask_nulls(_text(column), column)
    cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_list(cells.type):
        return _mask_nulls(_ragged(cells), cells)
    return _numbers(elements_of(cells)).reshape(len(cells), *fixed_shape(cells.type))


def _mask_nulls(values: NDArray[Any], cells: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    return np.ma.array(values, mask=np.array(cells.is_null())) if cells.null_count else values


def _numbers(cells: pa.Array) -> NDArray[Any]:
    filled = cells
    if cells.null_count and (pa.types.is_integer(cells.type) or cells.type == pa.bool_()):
        filled = cells.fill_null(pa.scalar(0).cast(cells.type))  # or NumPy would round ids through floats
    return _mask_nulls(filled.to_numpy(zero_copy_only=False, writable=True), cells)


def _text(cells: pa.ChunkedArray) -> NDArray[Any]:
    """NumPy's text is UTF-32, padded with NUL. Making that directly spares a Python object for each cell."""
    width = pc.max(pc.utf8_length(cells)).as_py() or 1
    if width > _MAX_PADDED_CHARACTERS:
        return cells.fill_null("").to_numpy()
    text = np.zeros(len(cells), f"<U{width}")
    if text.nbytes > max(_HUGE_PAGE_BYTES, 4 * mmap.PAGESIZE * (len(cells) - cells.null_count)):
        # NumPy asks for huge pages, so a few flags among nulls would make all of them take memory.
        text = np.frombuffer(mmap.mmap(-1, text.nbytes, access=mmap.ACCESS_COPY), text.dtype)

    def fill(rows: slice) -> None:
        block = cells[rows].combine_chunks()
        padded = pc.utf8_rpad(block.drop_null(), width, "\0")
        given = np.asarray(block.is_valid()) if block.null_count else slice(None)
        text[rows][given] = np.frombuffer(str(bytes_of(padded), "utf-8").encode("utf-32-le"), text.dtype)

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
