"""Reading the first table of a FITS file, binary or ASCII, a column at a time."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vo_qsel.errors import InputError
from vo_qsel.tables.assembly import Contents, assembled, check_width, each
from vo_qsel.tables.buffers import (
    cut,
    cut_evenly,
    from_logicals,
    from_values,
    nested,
    running_total,
    stored_text,
)
from vo_qsel.tables.fits_header import COLUMN_KEYS, padding, read_header
from vo_qsel.tables.metadata import ColumnInfo, TableInfo
from vo_qsel.tables.text_cells import blanked, declared

_DTYPES = {"L": "u1", "X": "u1", "A": "u1", "B": "u1", "I": ">i2", "J": ">i4", "K": ">i8"}
_DTYPES |= {"E": ">f4", "D": ">f8", "C": ">f4", "M": ">f8", "P": ">i4", "Q": ">i8"}
_PAIRS = "CMPQ"  # a complex number or a pointer into the heap is two values
_BINARY_FORM = re.compile(r"([0-9]{0,10})([LXABIJKEDCM]|[PQ](?=[LABIJKEDCM]))(.?).*")
_ASCII_FORM = re.compile(r"([AIFED])([0-9]{1,10})(?:\.[0-9]+)?")
_BLOCK_BYTES = 1 << 20
_MAX_CHUNK_BYTES = 1 << 30  # one Arrow array holds under 2 GB of text
_SHARED_HEAP_BYTES = 1 << 20  # cells may share their part of the heap, but not without end
_CUT_SHORT = "it ends before its last row. Fetch or save it again."


@dataclass(frozen=True)
class _Column:
    """A column's cards, without their number, and its place in a row."""

    cards: dict[str, str]
    code: str
    repeat: int
    offset: int
    width: int
    heap_code: str = ""


class FitsTable:
    """The first table among a file's bytes, which may be mapped into memory."""

    def __init__(self, data: Contents) -> None:
        self.header, self.start = _first_table(data)
        self.row_bytes, self.n_rows = _count(self.header, "NAXIS1"), _count(self.header, "NAXIS2")
        self.size = self.row_bytes * self.n_rows
        self.end = self.start + self.size + _count(self.header, "PCOUNT", 0)
        if self.end > len(data):
            raise InputError(_CUT_SHORT)
        self.is_ascii = self.header["XTENSION"] == "TABLE"
        check_width(_count(self.header, "TFIELDS"))
        self.columns = [column for column in self._columns() if column.width]
        check_width(len(self.columns))
        if sum(column.width for column in self.columns) > self.row_bytes or any(
            not 0 <= column.offset <= self.row_bytes - column.width for column in self.columns
        ):
            raise InputError(
                f"its columns do not fit its rows of {self.row_bytes} bytes, so its header is damaged."
            )

    def _columns(self) -> Iterator[_Column]:
        keys = ("TTYPE", "TFORM", "TBCOL", "TDIM", "TNULL", "TSCAL", "TZERO", *COLUMN_KEYS.values())
        offset = 0
        for number in range(1, int(self.header["TFIELDS"]) + 1):
            cards = {key: self.header[f"{key}{number}"] for key in keys if f"{key}{number}" in self.header}
            form = (_ASCII_FORM if self.is_ascii else _BINARY_FORM).fullmatch(
                cards.get("TFORM", "").strip().upper()
            )
            if not form:
                raise InputError(
                    f"column {number} has TFORM {cards.get('TFORM')!r}, which FITS does not define."
                )
            if self.is_ascii:
                yield _Column(cards, form[1], 1, _count(cards, "TBCOL") - 1, int(form[2]))
                continue
            repeat, code = int(form[1] or 1), form[2]
            width = repeat * np.dtype(_DTYPES[code]).itemsize * (1 + (code in _PAIRS))
            width = (repeat + 7) // 8 if code == "X" else width
            yield _Column(cards, code, repeat, offset, width, form[3] if code in "PQ" else "")
            offset += width

    def read(self, data: Contents, first: int, n_rows: int) -> pa.Table:
        """Up to ``n_rows`` rows, from row ``first`` on."""
        n_rows = min(n_rows, self.n_rows - first)
        step = max(_MAX_CHUNK_BYTES // self.row_bytes, 1)
        starts = range(0, max(n_rows, 1), step)
        return pa.concat_tables(
            self._chunk(data, first + start, min(step, n_rows - start)) for start in starts
        )

    def _chunk(self, data: Contents, first: int, n_rows: int) -> pa.Table:
        rows = np.frombuffer(data, np.uint8, n_rows * self.row_bytes, self.start + first * self.row_bytes)
        stored = self._by_column(rows.reshape(n_rows, self.row_bytes))
        heap = memoryview(data)[self.start + _count(self.header, "THEAP", self.size) : self.end]

        def decoded(pair: tuple[_Column, NDArray[Any]]) -> pa.Array | pa.ChunkedArray:
            column, values = pair
            if self.is_ascii:
                return _from_ascii(column, values)
            return _from_heap(column, values, heap) if column.heap_code else _from_binary(column, values)

        columns = each(decoded, list(zip(self.columns, stored, strict=True)), rows.size)
        infos = [
            ColumnInfo(**{part: column.cards.get(key, "") for part, key in COLUMN_KEYS.items()})
            for column in self.columns
        ]
        return assembled(
            [column.cards.get("TTYPE", "") for column in self.columns], columns, infos, self._info()
        )

    def _by_column(self, rows: NDArray[np.uint8]) -> list[NDArray[Any]]:
        """Each column in native byte order. A block of rows stays cached while its columns are taken."""
        views = [
            rows[:, column.offset : column.offset + column.width].view(
                "u1" if self.is_ascii else _DTYPES[column.code]
            )
            for column in self.columns
        ]
        arrays = [np.empty(view.shape, view.dtype.newbyteorder("=")) for view in views]
        step = max(_BLOCK_BYTES // self.row_bytes, 4096)

        def copy(start: int) -> None:
            for array, view in zip(arrays, views, strict=True):
                array[start : start + step] = view[start : start + step]

        each(copy, range(0, len(rows), step), rows.size)
        return arrays

    def _info(self) -> TableInfo:
        header = self.header
        provenance = {
            name: header.get(f"INFV{key[4:]}", "") for key, name in header.items() if key[:4] == "INFN"
        }
        return TableInfo(header.get("EXTNAME", ""), header.get("DESCRIP", ""), provenance)


def _count(header: dict[str, str], key: str, default: int | None = None) -> int:
    value = header.get(key, str(default)).removeprefix("+")
    if not value.isdecimal():
        raise InputError(f"its FITS header gives no count for {key}, so it is damaged.")
    return int(value)


def _first_table(data: Contents) -> tuple[dict[str, str], int]:
    position = 0
    while position < len(data):
        header, start = read_header(data, position)
        if header.get("XTENSION") in ("BINTABLE", "A3DTABLE", "TABLE") and header.get("ZIMAGE") != "T":
            if header.get("ZTABLE") == "T":
                raise InputError("its table is tile-compressed. Unpack it with funpack.")
            if header.get("EXTNAME") != "LDAC_IMHEAD":  # SExtractor's copy of the image header
                return header, start
        axes = [_count(header, f"NAXIS{axis}") for axis in range(1, min(_count(header, "NAXIS"), 999) + 1)]
        size = abs(int(header.get("BITPIX", 8))) // 8 * (math.prod(axes or [0]) + _count(header, "PCOUNT", 0))
        position = start + size + padding(size)
    raise InputError("this FITS file holds no table, or ends before it.")


def _from_binary(column: _Column, values: NDArray[Any]) -> pa.Array:
    shape = tuple(int(axis) for axis in re.findall("[0-9]+", column.cards.get("TDIM", ""))[:8])[::-1]
    if math.prod(shape) != column.repeat or not shape:
        shape = (column.repeat,) if column.repeat > 1 or column.code == "A" else ()
    if column.code == "A":
        return nested(stored_text(cut_evenly(values.reshape(-1, shape[-1])), padded=True), shape[:-1])
    if column.code == "X":
        return nested(from_values(np.unpackbits(values, axis=1, count=column.repeat) > 0), shape)
    return nested(_elements(column, column.code, values), shape)


def _elements(column: _Column, code: str, values: NDArray[Any]) -> pa.Array:
    if code == "L":
        return from_logicals(values)
    null = column.cards.get("TNULL", "")
    missing = values == int(null) if values.dtype.kind != "f" and re.fullmatch("[-+]?[0-9]+", null) else None
    return nested(from_values(_scaled(column, values), missing), [2] if code in _PAIRS else [])


def _scaled(column: _Column, values: NDArray[Any]) -> NDArray[Any]:
    scale, zero = (
        float(column.cards.get(key, usual).replace("D", "E"))
        for key, usual in [("TSCAL", "1"), ("TZERO", "0")]
    )
    if (scale, zero) == (1, 0):
        return values
    size = values.dtype.itemsize
    if values.dtype.kind != "f" and scale == 1:
        if zero == (2 ** (8 * size - 1) if size > 1 else -128):  # how FITS changes an integer's signedness
            return (values.view(f"u{size}") ^ (1 << 8 * size - 1)).view(f"u{size}" if size > 1 else "i1")
        if zero.is_integer() and abs(zero) + float(np.abs(values.astype(float)).max(initial=0)) < 2**53:
            return values.astype(np.int64) + int(zero)
    with np.errstate(all="ignore"):
        return values.astype(np.float64) * scale + zero


def _from_heap(column: _Column, pointers: NDArray[np.integer], heap: memoryview) -> pa.Array:
    dtype = np.dtype(_DTYPES[column.heap_code])
    item_bytes = dtype.itemsize * (1 + (column.heap_code in _PAIRS))
    counts, starts = pointers[:, 0].astype(np.int64), pointers[:, 1].astype(np.int64)
    starts[counts == 0] = 0
    sizes = counts.astype(float) * item_bytes
    if (
        (counts < 0).any()
        or (starts < 0).any()
        or (starts + sizes > len(heap)).any()
        or sizes.sum() > len(heap) + _SHARED_HEAP_BYTES
    ):
        raise InputError(
            f"column {column.cards.get('TTYPE')!r} points outside the table's heap, so it is damaged."
        )
    spans = zip(starts.tolist(), (starts + counts * item_bytes).tolist(), strict=True)
    raw = b"".join([heap[start:end] for start, end in spans])
    if column.heap_code == "A":
        return stored_text(cut(raw, running_total(counts)), padded=True)
    values = np.frombuffer(raw, dtype).astype(dtype.newbyteorder("="))
    return pa.ListArray.from_arrays(
        running_total(counts).astype(np.int32), _elements(column, column.heap_code, values)
    )


def _from_ascii(column: _Column, letters: NDArray[np.uint8]) -> pa.Array | pa.ChunkedArray:
    text = pa.chunked_array([pc.ascii_trim_whitespace(stored_text(cut_evenly(letters), padded=True))])
    text = blanked(text, {"", column.cards.get("TNULL", "").strip()})
    if column.code == "A":
        return text
    numbers = declared(
        text, pa.int64() if column.code == "I" else pa.float64(), column.cards.get("TTYPE", "")
    )
    if "TSCAL" in column.cards or "TZERO" in column.cards:
        return from_values(_scaled(column, numbers.cast(pa.float64()).to_numpy()))
    return numbers
