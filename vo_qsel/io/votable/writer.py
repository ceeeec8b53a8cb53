"""Writing VOTable 1.4, a column at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pybase64
from numpy.typing import NDArray

from vo_qsel.io.arrow.buffers import (
    bytes_of,
    cut,
    cut_evenly,
    is_ascii,
    offsets_of,
    packed_rows,
    running_total,
)
from vo_qsel.io.arrow.frames import column_frame
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.io.arrow.output_types import is_date
from vo_qsel.io.text.writer import NOT_IN_XML, XML_ESCAPES, tabledata_rows
from vo_qsel.io.votable.types import as_unicode, stored_type, votable_type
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

_START = (
    '<?xml version="1.0" encoding="UTF-8"?>\n'
    '<VOTABLE version="1.4" xmlns="http://www.ivoa.net/xml/VOTable/v1.3">\n<RESOURCE type="results">\n'
)
_END = "</RESOURCE>\n</VOTABLE>\n"
_ESCAPES = XML_ESCAPES | {'"': "&quot;", "\n": "&#10;", "\t": "&#9;"}
_SPECIAL = re.compile(f"[{''.join(_ESCAPES)}\ud800-\udfff]|{NOT_IN_XML}")
_MAIN_POSITION = re.compile(r"pos\.eq\.(ra|dec);meta\.main|pos_eq_(ra|dec)_main", re.IGNORECASE)
_BASE64_LINE_BYTES = 57


def encode_votable(serialization: str, source: Source, status: str | None = None) -> Iterator[bytes]:
    """A VOTable whose rows are BINARY2, BINARY or TABLEDATA. ``status`` is TAP's QUERY_STATUS."""
    rows = replayable(source)
    columns = _fit_to_rows(columns_of(source.schema, stored_type), rows, serialization)
    pieces = pieces_of(parts_of(rows), columns)
    # DALI 4.4.1: OK comes before the table, and OVERFLOW after it.
    head = _head(columns, TableInfo.of(source.schema), status and "OK")
    if serialization == "TABLEDATA":
        yield f"{head}<DATA><TABLEDATA>\n".encode()
        yield from encode_pieces(partial(tabledata_rows, columns), pieces)
        tail = "</TABLEDATA>"
    else:
        yield f'{head}<DATA><{serialization}><STREAM encoding="base64">\n'.encode()
        yield from _base64(encode_pieces(partial(_binary_rows, columns, serialization == "BINARY2"), pieces))
        tail = f"</STREAM></{serialization}>"
    closing_status = _info("QUERY_STATUS", status) if status and status != "OK" else ""
    yield f"{tail}</DATA>\n</TABLE>\n{closing_status}{_END}".encode()


def votable_without_rows(schema: pa.Schema) -> str:
    """A table's description alone, as the VOParquet convention embeds it."""
    return f"{_head(columns_of(schema, stored_type), TableInfo.of(schema), None)}</TABLE>\n{_END}"


def _fit_to_rows(columns: list[Column], rows: Replayable, serialization: str) -> list[Column]:
    """Choose what depends on the rows: which text needs Unicode, and which integers need a null value."""
    texts = [index for index, column in enumerate(columns) if column.is_text]
    for index in {index for index, chunk in chunks_of(rows, columns, texts) if not is_ascii(chunk)}:
        columns[index] = replace(columns[index], field=as_unicode(columns[index].field))
    # Null flags and empty cells mark a whole cell, never one element of a vector.
    unflagged = [
        index for index, column in enumerate(columns) if column.is_vector or serialization == "BINARY"
    ]
    return with_null_values(columns, rows, unflagged)


def _head(columns: Sequence[Column], table: TableInfo, status: str | None) -> str:
    frames = dict.fromkeys(filter(None, map(_frame, columns)))
    return "".join(
        [
            _START,
            _info("QUERY_STATUS", status) if status else "",
            *(_info(name, value) for name, value in table.provenance.items()),
            *map(_coosys, frames),
            f"<TABLE{_attributes(name=table.name)}>\n{_description(table.description)}",
            *map(_field, columns),
        ]
    )


@lru_cache(maxsize=4096)
def _frame(column: Column) -> str:
    is_main = _MAIN_POSITION.fullmatch(column.info.ucd)
    return column.info.frame or (
        "ICRS" if is_main and column_frame(column.field.name, column.info).is_icrs else ""
    )


def _frame_id(frame: str) -> str:
    return frame and "coosys-" + re.sub(r"[^A-Za-z0-9_.]", "-", frame)


def _coosys(frame: str) -> str:
    dates = dict(re.findall(r" (equinox|epoch)=(\S+)", frame))
    return f"<COOSYS{_attributes(ID=_frame_id(frame), system=frame.partition(' ')[0], **dates)}/>\n"


@lru_cache(maxsize=4096)
def _votable_type(column: Column) -> tuple[str, str | None, str | None]:
    return votable_type(column.field if is_date(column.field.type) else column.field.with_type(column.type))


@lru_cache(maxsize=4096)
def _field(column: Column) -> str:
    info = column.info
    datatype, arraysize, xtype = _votable_type(column)
    attributes = _attributes(
        name=column.field.name,
        datatype=datatype,
        arraysize=arraysize,
        xtype=xtype,
        unit=info.unit,
        ucd=info.ucd,
        utype=info.utype,
        ref=_frame_id(_frame(column)),
    )
    values = "" if column.null is None else f'<VALUES null="{column.null}"/>'
    return f"<FIELD{attributes}>{_description(info.description)}{values}</FIELD>\n"


def _info(name: str, value: str) -> str:
    return f'<INFO name="{_escape(name)}" value="{_escape(value)}"/>\n'


def _description(text: str) -> str:
    return text and f"<DESCRIPTION>{_escape(text)}</DESCRIPTION>"


def _attributes(**values: str | None) -> str:
    return "".join(f' {name}="{_escape(value)}"' for name, value in values.items() if value)


def _escape(text: str) -> str:
    return _SPECIAL.sub(lambda found: _ESCAPES.get(found[0], "\ufffd"), text)


def _base64(blocks: Iterable[memoryview]) -> Iterator[bytes]:
    """One base64 stream: padding may come only at its end, so each block's last few bytes wait."""
    waiting = b""
    for block in blocks:
        data = waiting + block
        whole = len(data) - len(data) % _BASE64_LINE_BYTES
        waiting = data[whole:]
        if whole:
            yield pybase64.encodebytes(memoryview(data)[:whole])
    if waiting:
        yield pybase64.encodebytes(waiting)


def _binary_rows(columns: Sequence[Column], flagged: bool, piece: list[pa.Array]) -> memoryview:
    """Rows are stretches of fixed width, packed by NumPy, between cells that vary in length."""
    n_rows = len(piece[0])
    stretches = []
    fixed: list[tuple[NDArray[Any], np.dtype[Any]]] = []
    if flagged:
        fixed.append((_null_flags(piece), np.dtype(np.uint8)))
    for column, cells in zip(columns, piece, strict=True):
        if column.is_text or column.is_ragged:
            counts, varying = _text_bytes(column, cells) if column.is_text else _vector_bytes(column, cells)
            stretches += [cut_evenly(packed_rows([*fixed, (counts, np.dtype(">i4"))], n_rows)), varying]
            fixed = []
        else:
            fixed.append((column.elements(cells), column.dtype))
    if not stretches:
        return packed_rows(fixed, n_rows).reshape(-1).data
    if fixed:
        stretches.append(cut_evenly(packed_rows(fixed, n_rows)))
    return bytes_of(pc.binary_join_element_wise(*stretches, b""))


def _null_flags(piece: list[pa.Array]) -> NDArray[np.uint8]:
    """One bit for each cell, set if it is null; the first column's is the highest."""
    n_rows = len(piece[0])
    flags = np.zeros(((len(piece) + 7) // 8, n_rows), np.uint8)
    for index, cells in enumerate(piece):
        if cells.null_count:
            skipped = cells.offset % 8
            bits = np.frombuffer(cells.buffers()[0], np.uint8, offset=cells.offset // 8)
            valid = np.unpackbits(bits, count=skipped + n_rows, bitorder="little")[skipped:]
            flags[index // 8] |= (valid ^ 1) * (128 >> index % 8)
    return flags.T


def _text_bytes(column: Column, cells: pa.Array) -> tuple[NDArray[np.integer], pa.Array]:
    """Each cell's count of characters, and its bytes."""
    if cells.null_count:
        cells = cells.fill_null("")
    offsets = offsets_of(cells)
    if _votable_type(column)[0] == "char":
        return offsets[1:] - offsets[:-1], cells.view(pa.binary())
    utf8 = np.frombuffer(bytes_of(cells), np.uint8)
    # Each byte that starts a character gives one UTF-16 unit, or two if it starts a four-byte character.
    units = running_total((utf8 & 0xC0 != 0x80).astype(np.uint8) + (utf8 >= 0xF0))[offsets - offsets[0]]
    return np.diff(units), cut(str(bytes_of(cells), "utf-8").encode("utf-16-be"), 2 * units)


def _vector_bytes(column: Column, cells: pa.Array) -> tuple[NDArray[np.integer], pa.Array]:
    counts = column.counts(cells)
    elements = column.elements(cells).astype(column.dtype)
    return counts, cut(elements.view(np.uint8), running_total(counts) * column.dtype.itemsize)
