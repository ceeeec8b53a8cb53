"""Reading text tables whose cells are set apart by commas, tabs, semicolons, bars or spaces."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from vo_qsel.errors import InputError, LimitError
from vo_qsel.io.arrow.frames import FRAME_KEYWORDS, Frame, frame_keywords
from vo_qsel.io.arrow.metadata import ColumnInfo, TableInfo
from vo_qsel.io.reader_common import (
    Contents,
    assemble_table,
    block_bytes,
    check_row_cap,
    check_size,
    check_status,
    check_width,
    map_if_large,
)
from vo_qsel.io.text.cells import has_any_byte, infer_type, uses_decimal_comma
from vo_qsel.io.text.layout import WHITESPACE, TextLayout, find_layout, single_spaced
from vo_qsel.parallel import in_threads

_BLOCK_BYTES = 2 << 20
_SPREADSHEET_ERROR = "^#(N/A|[A-Z/0]+[!?])$"
_VIZIER_LIMIT = re.compile(rb"\n#INFO[^\n]*truncated result")
_VIZIER_COLUMN = re.compile(r"^#Column\t(\S+)\t\(.*?\)\t([^\t\r\n]*)", re.MULTILINE)
_VIZIER_COOSYS = re.compile(r"^#Coosys\t\S+\t(\S+) ?(\S*)", re.MULTILINE)
_KEYWORD = re.compile(rf"(?im)^[#\\ ]*({'|'.join(FRAME_KEYWORDS)}) *[=:] *'?([\w.+-]+)")
_NEXT_TABLE = re.compile(rb"\n#Table(\t|[2-9])")  # VizieR's and SkyServer's
_ANYTHING = re.compile(rb"\S")


def read_delimited(data: Contents, max_bytes: int | None = None) -> pa.Table:
    """A text table with nothing declared: its layout and its columns' types are worked out."""
    if _VIZIER_LIMIT.search(data[-4096:]):
        check_status("OVERFLOW")
    if (nul := data.find(b"\0")) >= 0:  # A crash leaves runs of these, which may stand for many rows.
        number = _line_number(data, nul)
        raise InputError(f"line {number} has a NUL byte, a sign of damage. Mend it, or copy the file again.")
    layout = find_layout(data)
    if data.find(b"\n#Table", layout.start) > 0 and (second := _NEXT_TABLE.search(data, layout.start)):
        number = _line_number(data, second.end())
        raise InputError(f"it holds two tables or more: another starts at line {number}. Save one alone.")
    head = data[: layout.start].decode("utf-8-sig")
    cells = iter(_split_cells(data, layout.start, layout.separator, sum(layout.spans), max_bytes))
    texts = [
        next(cells) if span == 1 else pc.binary_join_element_wise(*(next(cells) for _ in range(span)), " ")
        for span in layout.spans
    ]
    texts = _drop_non_data_rows(texts, layout.names, data.find(b'\n"#', layout.start) >= 0)
    check_row_cap(head, len(texts[0]))
    may_have_commas = layout.separator != "," or data.find(b'"', layout.start) >= 0
    decimal_comma = may_have_commas and uses_decimal_comma(texts, layout.separator)
    columns = map_if_large(partial(infer_type, decimal_comma=decimal_comma), texts, len(data))
    # A separator at the end of each line makes a column with no name and no values.
    kept = [
        index
        for index, (name, column) in enumerate(zip(layout.names, columns, strict=True))
        if name or column.null_count < len(column)
    ]
    check_width(len(kept))
    infos, table = _stated_in_comments(head, layout)
    return assemble_table(layout.names, columns, infos, table).select(kept)


def _stated_in_comments(head: str, layout: TextLayout) -> tuple[list[ColumnInfo], TableInfo]:
    """What the lines above the rows say: VizieR's descriptions and frames, and keywords such as EQUINOX."""
    descriptions = {name: text.strip() for name, text in _VIZIER_COLUMN.findall(head)}
    infos = [
        ColumnInfo(unit, description=descriptions.get(name, ""))
        for name, unit in zip(layout.names, layout.units, strict=True)
    ]
    stated = frame_keywords(Frame(*words) for words in _VIZIER_COOSYS.findall(head))
    return infos, TableInfo(provenance=stated | {key.lower(): value for key, value in _KEYWORD.findall(head)})


def _drop_non_data_rows(
    texts: list[pa.ChunkedArray], names: list[str], quotes_hashes: bool
) -> list[pa.ChunkedArray]:
    """Drop empty rows, ruled lines, the header where joined files repeat it, and comments among numbers."""
    if len(texts) == 1:
        return texts
    first = pc.ascii_trim_whitespace(texts[0]).fill_null("")
    may_be_header = pc.or_(pc.equal(first, names[0]), pc.equal(first, ""))
    suspects = np.flatnonzero(pc.or_(may_be_header, pc.starts_with(first, "===")).to_numpy())
    is_unwanted = np.zeros(len(first), bool)
    if len(suspects):
        cells = (pc.ascii_trim(column.take(suspects), " \t=").fill_null("") for column in texts)
        lines = pc.binary_join_element_wise(*cells, "\n")
        is_unwanted[suspects] = pc.is_in(
            lines, pa.array(["\n".join(names), "\n" * (len(names) - 1)])
        ).to_numpy()
        for row in (
            line.split("\n") for line in lines.filter(pc.equal(first.take(suspects), names[0])).to_pylist()
        ):
            if row != names and row[0] and len(set(row).intersection(names) - {""}) > 1:
                header = ", ".join(row)
                raise InputError(f"it holds two tables or more: another has {header:.80}. Save one alone.")
    if has_any_byte(first, b"#") and not quotes_hashes:
        has_hash = pc.and_not(pc.starts_with(first, "#"), pc.match_substring_regex(first, _SPREADSHEET_ERROR))
        others = infer_type(first.filter(pc.invert(pc.or_(has_hash, pa.array(is_unwanted)))))
        # Among names or whole numbers, #12 may be a name.
        comment = (
            "^#" if others.type == pa.float64() else "^#$" if others.type == pa.string() else "^#($|\\D)"
        )
        if others.null_count < len(others):
            is_unwanted |= pc.and_(has_hash, pc.match_substring_regex(first, comment)).to_numpy()
    return [cells.filter(pa.array(~is_unwanted)) for cells in texts] if is_unwanted.any() else texts


def _split_cells(
    data: Contents, start: int, separator: str, width: int, max_bytes: int | None
) -> list[pa.ChunkedArray]:
    """The text of each column, from byte ``start`` on, without blank lines. An empty cell is null."""
    # One byte of a file can be a cell, which takes eight in memory.
    if max_bytes is not None and 8 * len(data) > max_bytes:
        check_size(8 * width * max(map(data[start:].count, (b"\n", b"\r"))), max_bytes)
    if not _ANYTHING.search(data, start):
        return [pa.chunked_array([[]], pa.string())] * width
    for block in _blocks(data, start):
        block.decode()  # This refuses what is not UTF-8, and says where.
    given_bytes = len(data)
    if separator == WHITESPACE:
        data = b"".join([data[:start], *in_threads(_squeeze_spaces, _blocks(data, start))])
    elif data.find(b'"', start) >= 0 and data.find(b' "', start) >= 0:
        # Arrow heeds a quote only if no space stands before it in its cell.
        quoted_cell = rb'(?<![^%s\r\n]) *+("(?>(?:[^"]++|"")*)")' % separator.encode()
        data = data[:start] + re.sub(quoted_cell, rb"\1", data[start:])
    wrong: list[pyarrow.csv.InvalidRow] = []

    def skip_or_refuse(row: pyarrow.csv.InvalidRow) -> str:
        is_one_line = "\n" not in row.text and "\r" not in row.text
        is_comment = row.text.lstrip().startswith("#") and is_one_line
        if is_comment or row.text.strip(f" \t\x1a-=+{separator}") in ("", "[EOD]"):  # That ends a TST file.
            return "skip"
        wrong.append(row)
        return "error"

    names, has_quotes = list(map(str, range(width))), data.find(b'"', start) >= 0
    try:
        columns = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data).slice(start)),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=block_bytes(width), use_threads=len(data) > _BLOCK_BYTES
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=has_quotes, invalid_row_handler=skip_or_refuse
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        ).columns
    except pa.ArrowInvalid as error:
        if has_quotes:
            _check_quotes(data, start, separator, width)
        if wrong:
            is_lined_up = separator == WHITESPACE and len(data) < given_bytes
            raise InputError(_width_message(data, wrong[0], is_lined_up)) from None
        if "straddl" in str(error):
            raise LimitError(
                f"it has a row of over {block_bytes(width) >> 20} MB. Save it as Parquet."
            ) from None
        raise
    if has_quotes and any(has_any_byte(cells, b"\r\n") for cells in columns):
        _check_quotes(data, start, separator, width)
    return columns


def _blocks(data: Contents, start: int) -> Iterator[bytes]:
    """Whole lines from byte ``start`` on, a few megabytes at a time."""
    while start < len(data):
        end = data.find(b"\n", start + _BLOCK_BYTES) + 1 or len(data)
        yield data[start:end]
        start = end


def _squeeze_spaces(block: bytes) -> bytes:
    """Leave exactly one space between cells, which makes it a separator like any other."""
    text = np.frombuffer(b"\n%s\n" % block.replace(b"\t", b" "), np.uint8)
    text = text[(text != ord(" ")) | (np.roll(text, -1) > ord(" "))]
    squeezed = text[(text != ord(" ")) | (np.roll(text, 1) > ord(" "))][1:-1].tobytes()
    has_single_quotes = b"'" in block and re.search(rb"(?<!\S)'", block)
    if has_single_quotes or (b'"' in block and squeezed != block):  # Spaces within quotes must stay.
        return "".join(single_spaced(line.decode()) + "\n" for line in block.splitlines()).encode()
    return squeezed


def _check_quotes(data: Contents, start: int, separator: str, width: int) -> None:
    """Refuse a stray quote or a ditto mark that swallows rows, which Arrow would let pass."""
    lines = list(io.StringIO(data[start:].decode(), newline=""))
    rows, n_read = csv.reader(lines, delimiter=separator, strict=True), 0
    with suppress(csv.Error):
        for _ in rows:
            if rows.line_num > n_read + 1 and _are_rows(lines[n_read : rows.line_num], separator, width):
                break
            n_read = rows.line_num
    if n_read < len(lines):
        raise InputError(
            f"line {_line_number(data, start) + n_read} opens a quote that is not properly closed, or has a "
            "ditto mark. Mend that line."
        )


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether the lines that one quoted cell runs over look like rows of their own."""
    first, *later = (list(map(str.strip, line.split(separator))) for line in lines)
    has_number = any(re.fullmatch(r"[-+]?[0-9.:]+", cell) for cells in later for cell in cells)
    return min(len(first), len(later[-1])) >= width and (has_number or '"' in first)


def _width_message(data: Contents, row: pyarrow.csv.InvalidRow, is_lined_up: bool) -> str:
    found = re.search(rb"(?<![^\r\n])%s(?![^\r\n])" % re.escape(row.text.encode()), data)
    where = f"line {_line_number(data, found.start())}" if found else "a line"
    remedy = "Mend or remove that line, or start it with #."
    if is_lined_up and row.actual_columns < row.expected_columns:
        remedy = (
            "If its columns have fixed widths and blank cells, as in a CDS table, keep its ReadMe beside it "
            "or fetch it as a VOTable. Otherwise mend that line."
        )
    counts = f"{row.actual_columns} cells where the table has {row.expected_columns} columns"
    return f"{where} has {counts}: {row.text[:60]!r}. {remedy}"


def _line_number(data: Contents, position: int) -> int:
    above = data[:position]
    return max(above.count(b"\n"), above.count(b"\r")) + 1
