"""Reading text tables whose cells are set apart by commas, tabs, semicolons, bars or spaces."""

import csv
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from vo_qsel.errors import InputError
from vo_qsel.tables.assembly import assembled, each
from vo_qsel.tables.buffers import cut
from vo_qsel.tables.metadata import ColumnInfo
from vo_qsel.tables.text_cells import inferred, uses_decimal_comma
from vo_qsel.tables.text_layout import WHITESPACE, find_layout

_BLOCK_BYTES = 2 << 20


def read_delimited(data: bytes) -> pa.Table:
    """A text table with nothing declared: its layout and its columns' types are worked out."""
    layout = find_layout(data)
    cells = iter(split_cells(data, layout.start, layout.separator, sum(layout.spans)))
    texts = [
        next(cells) if span == 1 else pc.binary_join_element_wise(*(next(cells) for _ in range(span)), " ")
        for span in layout.spans
    ]
    has_commas = layout.separator != "," or data.find(b'"', layout.start) >= 0
    decimal_comma = has_commas and (layout.separator == ";" or uses_decimal_comma(texts))
    columns = each(partial(inferred, decimal_comma=decimal_comma), texts, len(data))
    # A separator at the end of each line makes a column with no name and no values.
    kept = [
        index
        for index, column in enumerate(columns)
        if layout.names[index] or column.null_count < len(column)
    ]
    table = assembled(layout.names, columns, [ColumnInfo(unit) for unit in layout.units]).select(kept)
    if all(column.null_count for column in table.columns) and kept:
        return table.filter(reduce(pc.or_, map(pc.is_valid, texts)))
    return table


def split_cells(data: bytes, start: int, separator: str, width: int) -> list[pa.ChunkedArray]:
    """The text of each column, from byte ``start`` on. Empty cells are null; blank and comment lines are skipped."""
    if separator == WHITESPACE:
        return _split_on_whitespace(data, start, width)
    if not data[start : start + 1024].strip() and not data[start:].strip():
        return [pa.chunked_array([[]], pa.string())] * width
    wrong: list[str] = []

    def judge(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" \t\x1a{separator}") or row.text.lstrip().startswith("#"):
            return "skip"
        wrong.append(_wrong_width(data, row.text, row.actual_columns, width))
        return "error"

    names = list(map(str, range(width)))
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data).slice(start)),
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=data.find(b'"', start) >= 0, invalid_row_handler=judge
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        ).columns
    except pa.ArrowInvalid:
        if wrong:
            raise InputError(wrong[0]) from None
        data.decode()  # says where, if the cause is the encoding
        raise


def _wrong_width(data: bytes, line: str, found: int, width: int) -> str:
    number = data.count(b"\n", 0, data.find(b"\n" + line.encode()) + 1) + 1
    return (
        f"line {number} has {found} cells where the table has {width} columns: {line[:60]!r}. "
        "Mend or remove that line, or start it with #."
    )


def lines_of(data: bytes, start: int) -> pa.ChunkedArray:
    """The lines from byte ``start`` on, each with its line break."""
    chunks = []
    while start < len(data):
        end = data.find(b"\n", start + _BLOCK_BYTES) + 1 or len(data)
        block = np.frombuffer(data, np.uint8, end - start, start)
        breaks = np.flatnonzero((block == ord("\n")) | (block == ord("\r"))) + 1
        if block.max() > 127:
            str(block.data, "utf-8")  # raises if it is not
        chunks.append(cut(block, np.concatenate([[0], breaks, [len(block)]])).view(pa.string()))
        start = end
    return pa.chunked_array(chunks, pa.string())


def _split_on_whitespace(data: bytes, start: int, width: int) -> list[pa.ChunkedArray]:
    def split(lines: pa.Array) -> list[pa.Array]:
        lines = pc.ascii_trim_whitespace(lines)
        lines = lines.filter(pc.and_not(pc.not_equal(lines, ""), pc.starts_with(lines, "#")))
        rows = pc.ascii_split_whitespace(lines)
        if (index := pc.index(pc.equal(pc.list_value_length(rows), width), False).as_py()) >= 0:
            raise InputError(_wrong_width(data, lines[index].as_py(), len(rows[index]), width))
        words = rows.flatten()
        return [words.take(np.arange(column, len(words), width)) for column in range(width)]

    if data.find(b'"', start) >= 0:
        blocks = [_split_quoted(data, start, width)]
    else:
        blocks = each(split, lines_of(data, start).chunks, len(data) - start)
    return [pa.chunked_array([block[column] for block in blocks], pa.string()) for column in range(width)]


def _split_quoted(data: bytes, start: int, width: int) -> list[pa.Array]:
    lines = (line.replace("\t", " ").strip() + "\n" for line in data[start:].decode().split("\n"))
    rows = [row for row in csv.reader(lines, delimiter=" ", skipinitialspace=True) if row]
    rows = [row for row in rows if len(row) == width or not row[0].startswith("#")]
    for row in rows:
        if len(row) != width:
            raise InputError(_wrong_width(data, " ".join(row), len(row), width))
    return [pa.array([row[column] or None for row in rows], pa.string()) for column in range(width)]
