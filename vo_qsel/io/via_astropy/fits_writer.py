"""Writing a FITS binary table. astropy formats its header.

We pack the rows a block at a time. astropy writes only whole tables, and giving it each block as one
takes four times as long, and cannot mark a logical as null.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vo_qsel.errors import LimitError
from vo_qsel.io.arrow.buffers import bytes_of, offsets_of, packed_rows
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.io.arrow.output_types import output_type
from vo_qsel.io.via_astropy.fits_header import BLOCK_BYTES, COLUMN_KEYS, header_bytes, table_cards
from vo_qsel.io.writer_columns import (
    Column,
    Replayable,
    Source,
    chunks_of,
    columns_of,
    encode_pieces,
    parts_of,
    pieces_of,
    replayable,
    with_null_values,
)

MAX_COLUMNS = 999

_CODES = {"S1": "L", "u1": "B", "i2": "I", "i4": "J", "i8": "K", "u8": "K", "f4": "E", "f8": "D"}
_UNSIGNED_ZERO = 2**63
_POINTER = np.dtype(">i8")
_PRIMARY = header_bytes({"SIMPLE": True, "BITPIX": 8, "NAXIS": 0, "EXTEND": True})


def encode_fits(source: Source, status: str | None = None) -> Iterator[bytes]:
    """An empty primary HDU, then the table."""
    if len(source.schema) > MAX_COLUMNS:
        raise LimitError(
            f"A FITS table holds at most {MAX_COLUMNS} columns, and this one has {len(source.schema)}. "
            "Write VOTable or Parquet instead."
        )
    rows = replayable(source)
    columns = _choose_null_storage(columns_of(source.schema, output_type), rows)
    repeats, heap_sizes = _measure(columns, rows)
    row_bytes, heap_bytes = sum(map(_cell_bytes, columns, repeats)), sum(heap_sizes)
    cards: dict[str, Any] = {"XTENSION": "BINTABLE", "BITPIX": 8, "NAXIS": 2, "NAXIS1": row_bytes}
    cards |= {"NAXIS2": rows.n_rows, "PCOUNT": heap_bytes, "GCOUNT": 1, "TFIELDS": len(columns)}
    for number, layout in enumerate(map(_layout, columns, repeats), 1):
        cards |= {f"{key}{number}": value for key, value in layout.items() if value is not None}
    for number, column in enumerate(columns, 1):
        texts = {key: getattr(column.info, part) for part, key in COLUMN_KEYS.items()}
        cards |= {f"{key}{number}": text for key, text in texts.items() if text}
    yield _PRIMARY + header_bytes(cards | table_cards(TableInfo.of(source.schema).with_status(status)))

    pieces = _with_heap_pointers(pieces_of(parts_of(rows), columns, row_bytes), columns, heap_sizes)
    yield from encode_pieces(partial(_rows, columns, repeats), pieces)
    for index, column in enumerate(columns):
        for (cells,) in pieces_of(rows.parts([index]), [column]) if column.is_ragged else ():
            yield column.elements(cells, b"\0").astype(column.dtype).tobytes()
    yield bytes(-(rows.n_rows * row_bytes + heap_bytes) % BLOCK_BYTES)


def _choose_null_storage(columns: list[Column], rows: Replayable) -> list[Column]:
    """Choose how each integer column stores its nulls, which depends on the rows."""
    unsigned = [index for index, column in enumerate(columns) if column.type == pa.uint64()]
    # Readers disagree on whether TNULL applies before or after TZERO.
    for index in {index for index, chunk in chunks_of(rows, columns, unsigned) if chunk.null_count}:
        columns[index] = replace(columns[index], type=pa.string())
    return with_null_values(columns, rows, range(len(columns)))


def _measure(columns: Sequence[Column], rows: Replayable) -> tuple[list[int], list[int]]:
    """For each column, the elements in its longest cell and its bytes in the heap."""
    repeats, heap_sizes = [math.prod(column.shape) for column in columns], [0] * len(columns)
    varying = [index for index, column in enumerate(columns) if column.is_text or column.is_ragged]
    for index, chunk in chunks_of(rows, columns, varying):
        column = columns[index]
        counts = column.counts(chunk) if column.is_ragged else np.diff(offsets_of(chunk))
        repeats[index] = max(repeats[index], int(counts.max()))
        heap_sizes[index] += int(counts.sum()) * column.dtype.itemsize if column.is_ragged else 0
    return repeats, heap_sizes


def _cell_bytes(column: Column, repeat: int) -> int:
    return 2 * _POINTER.itemsize if column.is_ragged else repeat * column.dtype.itemsize


def _layout(column: Column, repeat: int) -> dict[str, Any]:
    """The cards that say how a column is stored, without their number."""
    code = "A" if column.is_text else _CODES[column.dtype.str[1:]]
    fixed = f"{repeat}{code}" if column.is_text or column.shape else code
    has_axes = len(column.shape) > 1 or column.shape == (1,)
    return {
        "TTYPE": column.field.name,
        "TFORM": f"Q{code}({repeat})" if column.is_ragged else fixed,
        "TNULL": column.null,
        "TZERO": _UNSIGNED_ZERO if column.type == pa.uint64() else None,
        "TDIM": f"({','.join(map(str, reversed(column.shape)))})" if has_axes else None,
    }


def _with_heap_pointers(
    pieces: Iterator[list[pa.Array]], columns: Sequence[Column], heap_sizes: Sequence[int]
) -> Iterator[list[Any]]:
    """Replace each ragged cell by its count and its place in the heap, which holds column after column."""
    places = np.cumsum([0, *heap_sizes])
    ragged = [index for index, column in enumerate(columns) if column.is_ragged]
    for piece in pieces:
        for index in ragged:
            counts = columns[index].counts(piece[index])
            sizes = counts * columns[index].dtype.itemsize
            piece[index] = np.column_stack([counts, places[index] + np.cumsum(sizes) - sizes])
            places[index] += sizes.sum()
        yield piece


def _rows(columns: Sequence[Column], repeats: Sequence[int], piece: list[Any]) -> memoryview:
    return packed_rows(list(map(_stored, columns, repeats, piece)), len(piece[0])).reshape(-1).data


def _stored(column: Column, repeat: int, cells: Any) -> tuple[NDArray[Any], np.dtype[Any]]:
    """A column's values, and the type that the file holds them as."""
    if column.is_ragged:
        return cells, _POINTER
    if column.is_text:
        padded = pc.ascii_rpad(cells.fill_null("") if cells.null_count else cells, repeat, "\0")
        return np.frombuffer(bytes_of(padded), text := np.dtype(f"V{repeat}")), text
    values = column.elements(cells, b"\0")
    return values ^ np.uint64(_UNSIGNED_ZERO) if column.dtype == ">u8" else values, column.dtype
