"""A FITS table's columns, which astropy decodes a block of rows at a time.

Slicing a whole table in astropy converts whole columns, so each block is given to it as a table of its own.
That takes a copy of the block, which plain numbers and text are spared: astropy's type for them is enough.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from astropy.io import fits
from numpy.typing import NDArray

from vo_qsel.errors import InputError
from vo_qsel.io.arrow.buffers import cut, from_logicals, group_elements, running_total, stored_text
from vo_qsel.io.reader_common import check_width, quiet_library
from vo_qsel.io.via_astropy.fits_header import VERSION_KEY
from vo_qsel.io.via_astropy.from_astropy import arrow_column

_SHARED_HEAP_BYTES = 1 << 20  # Cells may share their part of the heap, but not without end.
_ASTROPY_NULL = 999_999
_COLUMNS_AT_ONCE = 499  # With a gap on each side of each, they make the 999 that a table may have.


@dataclass(frozen=True, eq=False)
class FitsColumn:
    """A column's cards, without their number; those that astropy is given; and its bytes in a row."""

    cards: dict[str, str]
    layout: dict[str, Any]
    start: int
    end: int

    @property
    def is_in_heap(self) -> bool:
        return self.layout["TFORM"][0] in "PQ"

    @property
    def is_plain(self) -> bool:
        """Whether astropy would give its cells just as they are stored."""
        return len(self.layout) == 1 and not self.is_in_heap and not self.layout["TFORM"].endswith("X")


def fits_columns(header: Mapping[str, str]) -> Iterator[FitsColumn]:
    """The columns that a header declares, except those of no width."""
    check_width(n_columns := int(header.get("XT_NCOL") or header["TFIELDS"]))
    every: dict[int, dict[str, str]] = {}
    for key in sorted(header):  # TOPCAT's cards for column 999 and later start with XT, so they win.
        if found := re.fullmatch(r"(?:XT )?([A-Z]+)([0-9]+)", key):
            every.setdefault(int(found[2]), {})[found[1]] = header[key]
    end = 0
    for number in range(1, n_columns + 1):
        cards = every.get(number, {})
        form = cards.get("TFORM", "").strip().upper()
        if header["XTENSION"] == "TABLE":
            yield FitsColumn(cards, {"TFORM": form, "TBCOL": int(cards["TBCOL"])}, 0, int(header["NAXIS1"]))
        elif not (found := re.match(r"([0-9]{0,9})([LXABIJKEDCM]|[PQ][LABIJKEDCM])", form)):
            raise InputError(f"column {number} has TFORM {form!r}, which FITS does not define.")
        elif repeat := int(found[1] or 1):
            layout = _binary_layout(cards, repeat, found[2], VERSION_KEY in header)
            yield FitsColumn(cards, layout, end, end := end + _dtype(layout["TFORM"]).itemsize)


def _binary_layout(cards: Mapping[str, str], repeat: int, code: str, is_ours: bool) -> dict[str, Any]:
    # astropy would read a null logical as false, so it is told that these are bytes.
    if code[0] in "PQ":
        return {"TFORM": re.sub("[LA]", "B", code)}
    layout: dict[str, Any] = {"TFORM": f"{repeat}{code.replace('L', 'B')}"}
    axes = re.findall("[0-9]+", cards.get("TDIM", ""))[:8]
    # CasJobs gives every single value a TDIM of (1).
    if axes and math.prod(map(int, axes)) == repeat and (axes != ["1"] or is_ours) and code != "X":
        layout["TDIM"] = f"({','.join(axes)})"
    unsigned_zero = {"I": 2**15, "J": 2**31, "K": 2**63}.get(code)
    if (float(cards.get("TSCAL", 1)), float(cards.get("TZERO", 0))) == (1, unsigned_zero):
        layout["TZERO"] = unsigned_zero
    return layout


@lru_cache(maxsize=256)
def _dtype(tform: str) -> np.dtype[Any]:
    return fits.Column("any", tform, ascii=False).dtype


def decode_rows(
    columns: Sequence[FitsColumn], row_bytes: int, rows: memoryview, heap: memoryview
) -> list[pa.Array]:
    """These columns of some rows. Give them in their order in a row."""
    arrays: dict[FitsColumn, pa.Array] = {}
    others = [column for column in columns if not column.is_plain]
    for start in range(0, len(others), _COLUMNS_AT_ONCE):
        group = others[start : start + _COLUMNS_AT_ONCE]
        arrays.update(zip(group, _decode_in_astropy(group, row_bytes, rows, heap), strict=True))
    return [arrays[each] if each in arrays else _decode_plain(each, row_bytes, rows) for each in columns]


def _decode_plain(column: FitsColumn, row_bytes: int, rows: memoryview) -> pa.Array:
    dtype = _dtype(column.layout["TFORM"]).newbyteorder(">")
    stored = np.ndarray(len(rows) // row_bytes, dtype, rows[column.start :], strides=(row_bytes,))
    return _elements(column, stored, stored)


def _decode_in_astropy(
    columns: Sequence[FitsColumn], row_bytes: int, rows: memoryview, heap: memoryview
) -> list[pa.Array]:
    """The bytes between the columns are declared as further columns."""
    is_ascii, n_rows = "TBCOL" in columns[0].layout, len(rows) // row_bytes
    layouts: list[dict[str, Any]] = []
    end = 0
    for index, column in enumerate(columns):
        layouts += [{"TFORM": f"{column.start - end}A"}] * (column.start > end)
        layouts.append(column.layout | {"TTYPE": f"column{index}"})
        if is_ascii and "TNULL" in column.cards:
            layouts[-1]["TNULL"] = column.cards["TNULL"]
        end = column.end
    last = {"TFORM": "A1", "TBCOL": row_bytes} if is_ascii else {"TFORM": f"{row_bytes - end}A"}
    layouts += [last] * (is_ascii or end < row_bytes)
    cards = {"XTENSION": "TABLE" if is_ascii else "BINTABLE", "BITPIX": 8, "NAXIS": 2, "NAXIS1": row_bytes}
    cards |= {"NAXIS2": n_rows, "PCOUNT": len(heap), "GCOUNT": 1, "TFIELDS": len(layouts)}
    for number, layout in enumerate(layouts, 1):
        cards |= {f"{key}{number}": value for key, value in ({"TTYPE": f"gap{number}"} | layout).items()}
    block = b"".join([fits.Header(cards).tostring().encode(), rows, heap, bytes(2880)])
    with quiet_library():
        kind = fits.TableHDU if is_ascii else fits.BinTableHDU
        table = kind.fromstring(block, uint=True, character_as_bytes=True)
        records = table.data
        stored = [np.asarray(records)[f"column{index}"] for index in range(len(columns))]
        _check_pointers(columns, stored, len(heap))
        decoded = [
            records[f"column{index}"] if n_rows or not is_ascii else None for index in range(len(columns))
        ]
        for definition in table.columns:
            del definition.array  # Otherwise astropy copies each column when the block is dropped.
    return list(map(_from_ascii if is_ascii else _from_binary, columns, decoded, stored))


def _check_pointers(columns: Sequence[FitsColumn], stored: Sequence[NDArray[Any]], heap_bytes: int) -> None:
    """Variable-length cells must lie within the heap, and together take little more room than it does."""
    total_bytes = 0.0
    for column, pointers in zip(columns, stored, strict=True):
        if column.is_in_heap:
            counts, starts = pointers[pointers[:, 0] != 0].astype(float).T
            sizes = counts * _dtype(column.layout["TFORM"][1]).itemsize
            is_outside = ((starts < 0) | (sizes < 0) | (starts + sizes > heap_bytes)).any()
            if is_outside or (total_bytes := total_bytes + sizes.sum()) > heap_bytes + _SHARED_HEAP_BYTES:
                name = column.cards.get("TTYPE")
                raise InputError(f"column {name!r} points outside the table's heap, so it is damaged.")


def _from_binary(column: FitsColumn, values: Any, stored: NDArray[Any]) -> pa.Array:
    if not column.is_in_heap:
        return _elements(column, np.asarray(values), stored)
    flat = np.concatenate([np.empty(0, _dtype(column.layout["TFORM"][1])), *values])
    offsets = running_total(stored[:, 0])
    if "A" in column.cards["TFORM"].upper():
        return stored_text(cut(flat, offsets), padded=True)
    return pa.ListArray.from_arrays(offsets, _elements(column, flat, flat))


def _elements(column: FitsColumn, values: NDArray[Any], stored: NDArray[Any]) -> pa.Array:
    if re.match("[0-9]*[PQ]?L", column.cards["TFORM"].strip().upper()):
        return group_elements(from_logicals(values), values.shape[1:])
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    if values.dtype.kind in "iu" and re.fullmatch("[-+]?[0-9]+", column.cards.get("TNULL", "")):
        # TNULL is a stored value (FITS 4.0, section 7.3.2), but astropy writes it as an unsigned one.
        null, limits = int(column.cards["TNULL"]), np.iinfo(stored.dtype)
        is_unsigned = null > limits.max or null == _ASTROPY_NULL % 2**limits.bits
        values = np.ma.array(values, mask=(values if is_unsigned else stored) == null)
    return _scaled(column, values)


def _from_ascii(column: FitsColumn, values: Any, stored: NDArray[Any]) -> pa.Array:
    text, form = np.char.strip(stored), column.layout["TFORM"]
    values = text if form[0] == "A" else np.zeros(0) if values is None else values
    if "." in form:  # A missing point is implied (FITS 4.0, section 7.2.5), which astropy overlooks.
        values = np.where(np.char.find(text, b".") < 0, values / 10.0 ** int(form.partition(".")[2]), values)
    missing = np.isin(text, [b"", column.cards.get("TNULL", "").strip().encode()])
    return _scaled(column, np.ma.array(values, np.int64 if form[0] == "I" else None, mask=missing))


def _scaled(column: FitsColumn, values: NDArray[Any]) -> pa.Array:
    """astropy applies only the offset of unsigned integers. It rounds others, and scales one row of a heap."""
    scale, zero = float(column.cards.get("TSCAL", 1)), float(column.cards.get("TZERO", 0))
    if (scale, zero) != (1, 0) and "TZERO" not in column.layout and values.dtype.kind in "iuf":
        is_whole = values.dtype.kind != "f" and scale == 1 and zero.is_integer() and abs(zero) < 2**53
        values = values.astype(np.int64) + int(zero) if is_whole else values.astype(float) * scale + zero
    return arrow_column(column.cards.get("TTYPE", ""), values)
