"""Arrow columns to and from raw memory, which is where the readers and writers get their speed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vo_qsel.errors import LimitError

NO_TEXT = pa.scalar(None, pa.string())


def offsets_of(cells: pa.Array) -> NDArray[np.int32]:
    """Where each cell of a string or binary array starts in its data buffer, and where the last ends."""
    return np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1, 4 * cells.offset)


def bytes_of(cells: pa.Array) -> memoryview:
    """All cells of a string or binary array, end to end, without a copy."""
    if not len(cells) or cells.buffers()[2] is None:
        return memoryview(b"")
    offsets = offsets_of(cells)
    return memoryview(cells.buffers()[2]).cast("B")[offsets[0] : offsets[-1]]


def is_ascii(cells: pa.Array) -> bool:
    return bool(np.frombuffer(bytes_of(cells), np.uint8).max(initial=0) < 128)


def cut(data: Any, offsets: NDArray[np.integer]) -> pa.Array:
    """A binary array whose cells lie between consecutive offsets into ``data``."""
    if offsets[-1] >= 2**31:
        raise LimitError("a column holds over 2 GB of text in one piece. Split the table.")
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def cut_evenly(rows: NDArray[Any]) -> pa.Array:
    """A binary array with one cell for each row of a NumPy array."""
    width = rows.nbytes // max(len(rows), 1)
    return cut(np.ascontiguousarray(rows).reshape(-1).view(np.uint8), np.arange(len(rows) + 1) * width)


def running_total(lengths: NDArray[np.integer]) -> NDArray[np.int64]:
    """The offsets of cells with these lengths."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def from_values(values: NDArray[Any], missing: NDArray[np.bool_] | None = None) -> pa.Array:
    """A flat Arrow array over these numbers, null where ``missing`` or NaN."""
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("=")).reshape(-1)
    if missing is not None:
        missing = missing.reshape(-1)
    if values.dtype.kind == "f":
        missing = np.isnan(values) if missing is None else missing | np.isnan(values)
    data = np.packbits(values, bitorder="little") if values.dtype.kind == "b" else values
    valid = None
    if missing is not None and missing.any():
        valid = pa.py_buffer(np.packbits(~missing, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, pa.py_buffer(data)])


def from_logicals(letters: NDArray[np.uint8]) -> pa.Array:
    """Booleans from the bytes that FITS and VOTable store them as. Anything but true or false is null."""
    true = np.isin(letters, list(b"Tt1"))
    return from_values(true, ~true & ~np.isin(letters, list(b"Ff0")))


def group_elements(elements: pa.Array, shape: Sequence[int]) -> pa.Array:
    """Group flat elements into cells of this shape, whose last axis varies fastest."""
    for size in reversed(shape):
        elements = pa.FixedSizeListArray.from_arrays(elements, size)
    return elements


def with_nulls(cells: pa.Array, missing: NDArray[np.bool_] | None) -> pa.Array:
    if missing is None or not missing.any():
        return cells
    return pc.if_else(from_values(missing), pa.scalar(None, cells.type), cells)


def stored_text(cells: pa.Array, *, padded: bool) -> pa.Array:
    """Text from the bytes of a FITS or VOTable character column. It ends at a NUL, and is null if empty."""
    text = cells.view(pa.string())
    if padded:
        text = pc.ascii_rtrim(text, " \0")
    if not np.frombuffer(bytes_of(text), np.uint8).all():
        text = pc.list_element(pc.split_pattern(text.view(pa.binary()), b"\0", max_splits=1), 0)
        text = text.view(pa.string())
    if not is_ascii(text):
        str(bytes_of(text), "utf-8")  # raises, with the place, if it is not UTF-8
        text.validate(full=True)  # or if a character is split between two cells
    return with_nulls(text, np.diff(offsets_of(text)) == 0) if len(text) else text


def packed_rows(columns: Sequence[tuple[NDArray[Any], np.dtype[Any]]], n_rows: int) -> NDArray[np.uint8]:
    """Pack columns, each as the type beside it, into rows of bytes."""
    widths = [values.size // n_rows * dtype.itemsize for values, dtype in columns]
    rows = np.empty((n_rows, sum(widths)), np.uint8)
    start, stride = 0, rows.shape[1]
    for (values, dtype), width in zip(columns, widths, strict=True):
        if width == dtype.itemsize:
            np.ndarray((n_rows,), dtype, rows, start, (stride,))[:] = values.reshape(-1)
        else:  # NumPy copies one wide item much faster than a short axis
            packed = np.ascontiguousarray(values, dtype).reshape(-1).view(f"V{width}")
            np.ndarray((n_rows,), packed.dtype, rows, start, (stride,))[:] = packed
        start += width
    return rows


def without_nan(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Missing is null, whatever the file used for it."""
    if pa.types.is_floating(column.type) and pc.any(is_nan := pc.is_nan(column)).as_py():
        return pc.if_else(is_nan, pa.scalar(None, column.type), column)
    return column
