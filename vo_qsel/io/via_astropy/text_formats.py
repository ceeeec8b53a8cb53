"""Text formats that declare their columns, as astropy reads them: ECSV, IPAC, CDS and SExtractor's.

Except in CDS tables, astropy is told that single numbers are text, and we type them. It would refuse the
``null`` in Gaia's ECSV files, and clip or refuse a value that is too large for its declared type.
"""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatch
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
from astropy.io import ascii as astropy_ascii
from astropy.table import Table

from vo_qsel.errors import InputError
from vo_qsel.io.arrow.metadata import ColumnInfo, TableInfo
from vo_qsel.io.arrow.output_types import output_type
from vo_qsel.io.embedded_metadata import astropy_header, from_astropy_header, text_of
from vo_qsel.io.reader_common import Contents, assemble_table, check_size, check_width, quiet_library
from vo_qsel.io.text.cells import infer_type, parse_as, words_to_null
from vo_qsel.io.text.layout import split_line
from vo_qsel.io.text.writer import ecsv_rows
from vo_qsel.io.via_astropy.from_astropy import arrow_column, column_info
from vo_qsel.io.via_astropy.to_astropy import to_astropy
from vo_qsel.io.writer_columns import Source, columns_of

_IPAC_TYPE = rb"(?:in?t?(?:eger)?|lo?n?g?|do?u?b?l?e?|dat?e?|fl?o?a?t?|re?a?l?|ch?a?r?)\b"
IPAC_START = (
    rb"(?i)(?>(?:\\[^\n]*+\n|[ \t\r]*+\n)*)\|[^\n|]*+\|[^\n]*+\n?+"
    rb"(?:(?!\|)|(?>(?:\|[ -]*+" + _IPAC_TYPE + rb"[ -]*+|\| ++(?=\|))+)\|\s*?(?:\n|$))"
)
"""Names between bars, followed by types or plain rows. A table that is only drawn with bars has neither."""

SEXTRACTOR_START = (
    rb"# *1 +[A-Za-z][^\n]*+\n(?>(?:# *[0-9]+ +[A-Za-z][^\n]*+\n)+)\s*+(?:[-+.0-9][^,;\n]*+(?:\n|$)|$)"
)
"""A numbered line for each column, and then numbers between spaces."""

_CDS_DESCRIPTION = re.compile(r"(?ims)^Byte-by-byte Description of file:([^\n]*)\n(?:.*?^[-=]{6}[^\n]*\n){3}")
_QUOTED_BOOLEAN = re.compile(r'(?<=[\[,]) ?""(True|False)""(?=[,\]])')  # as in Gaia's arrays
_ECSV_NUMBER = r"(bool|u?int(8|16|32|64)|float(32|64))\b"
_ECSV_ROW = re.compile(r'#.*|(?>(?:(?<![^\s,])"(?>(?:[^"]++|"")*)"|.)+)')
"""A quoted cell may hold line breaks."""
_IPAC_DESCRIPTION = re.compile(r"^\\ (\S++).*+\n\\ ___ (.*)", re.MULTILINE)
_CELL_BYTES = 64  # astropy holds each cell as a Python string.


def read_ecsv(data: Contents, max_bytes: int | None = None) -> pa.Table:
    lines = _lines(data, max_bytes)
    n_comments = next((index for index, line in enumerate(lines) if line.strip() and line[0] != "#"), 0)
    head, rows = lines[:n_comments], _ECSV_ROW.findall("\n".join(lines[n_comments:]))
    header = astropy_header("\n".join(line[2:] for line in head[1:] if not line.startswith("##")))
    entries, separator = header["datatype"], header.get("delimiter", " ")
    check_width(len(entries))
    shapes = (re.findall(r"[\[,] *([0-9]+)", text_of(entry, "subtype")) for entry in entries)
    _check_size(rows, sum(math.prod(map(int, shape)) for shape in shapes), max_bytes)
    for index, row in enumerate(rows):  # astropy would take a row whose first cell is #12 for a comment.
        if row.startswith("#") and len(cells := split_line(row, separator)) == len(entries):
            rows[index] = f'"{cells[0]}"{row[len(cells[0]) :]}'
    if any(text_of(entry, "subtype").startswith("bool") for entry in entries):
        rows = [_QUOTED_BOOLEAN.sub(lambda found: found[1].lower(), row) for row in rows]
    # Without this key astropy gives the columns as they are stored, and builds no objects from them.
    head = [line.replace("__serialized_columns__", "__stored_columns__") for line in head]
    head = [re.sub(f"datatype: {_ECSV_NUMBER}", "datatype: string", line) for line in head]
    if len(rows) < 2:  # astropy cannot make a column of vectors from no rows.
        head = [line.replace("subtype:", "stated_subtype:") for line in head]
    table = _read(head + rows, format="ecsv")
    columns = _arrow_columns(table)
    for index, entry in enumerate(entries):
        if (
            re.fullmatch(_ECSV_NUMBER, stated := text_of(entry, "datatype"))
            and columns[index].type == pa.string()
        ):
            columns[index] = parse_as(columns[index], pa.type_for_alias(stated), text_of(entry, "name"))
    plain = assemble_table(table.colnames, columns, [ColumnInfo()] * len(entries))
    return from_astropy_header(header).apply(plain)


def encode_ecsv(source: Source, status: str | None = None) -> Iterator[bytes]:
    """astropy writes the header, and the rows are those of CSV."""
    columns = columns_of(source.schema, output_type)
    fields = [column.info.field(column.field.name, column.type) for column in columns]
    empty = pa.schema(fields, TableInfo.of(source.schema).with_status(status).metadata).empty_table()
    with quiet_library():
        to_astropy(empty).write(head := io.StringIO(), format="ascii.ecsv", delimiter=",")
    yield head.getvalue().encode()
    yield from ecsv_rows(source, columns)


def cds_description(path: Path) -> bytes:
    """What a ReadMe beside this file says of its columns. With that above it, it is a journal's table."""
    for readme in (path.with_name(name) for name in ("ReadMe", "ReadMe.txt")):
        for found in _CDS_DESCRIPTION.finditer(readme.read_text("latin-1") if readme.is_file() else ""):
            if any(fnmatch(path.name.removesuffix(".gz"), name) for name in re.split("[, ]+", found[1])):
                return found[0].encode()
    return b""


def read_cds(data: Contents, max_bytes: int | None = None) -> pa.Table:
    """A journal's machine-readable table, or a CDS table below its description."""
    lines = list(filter(str.strip, _lines(data, max_bytes)))
    check_width(
        n_columns := sum(bool(re.match(r"[\d\s-]+\s\d*[AIFE]\d", line)) for line in lines[:99_999]) or 1
    )
    _check_size(lines, n_columns, max_bytes)
    # astropy takes only the rows below the last rule. Above it come the columns' three, and one after notes.
    rules = [index for index, line in enumerate(lines) if re.match("-{6}|={6}", line)]
    first = next(index for index, line in enumerate(lines) if line.lower().startswith("byte-by-byte"))
    for above, rule in list(pairwise(index for index in rules if index > first))[2:]:
        if not re.match(r"\s*(Note|See|Table|$)", "".join(lines[above + 1 : rule]), re.IGNORECASE):
            if "".join(lines[rule + 1 :]).strip():
                raise InputError("it has a ruled line among its rows. Remove that.")
            del lines[rule:]
    table = _read(lines, format="cds")
    return assemble_table(table.colnames, _arrow_columns(table), list(map(column_info, table.itercols())))


def read_sextractor(data: Contents, max_bytes: int | None = None) -> pa.Table:
    lines = _lines(data, max_bytes)
    check_width(n_columns := max(len(line.split()) for line in lines))
    _check_size(lines, n_columns, max_bytes)
    table = _read(lines, format="sextractor", converters={"*": str})
    columns = list(map(infer_type, _arrow_columns(table)))
    return assemble_table(table.colnames, columns, list(map(column_info, table.itercols())))


def read_ipac(data: Contents, max_bytes: int | None = None) -> pa.Table:
    lines = _lines(data, max_bytes)
    names = next(line for line in lines if line.startswith("|"))
    bars = [found.start() for found in re.finditer(r"\|", names)]
    check_width(len(bars) - 1)
    rows = [line for line in lines if line.strip() and line[0] not in "\\|"]
    _check_size(rows, len(bars), max_bytes)
    if lines[-1] in rows[-1:] and len(lines[-1]) <= bars[-2] + 1:
        raise InputError("its rows are shorter than its header, so it is cut short. Fetch or save it again.")
    under_bars = itemgetter(*bars)
    for number, row in enumerate(rows, 1):  # astropy would drop a digit or a sign that stands under a bar.
        if (edges := "".join(under_bars(row.ljust(len(names))))).strip():
            name = names.split("|")[max(len(edges) - len(edges.lstrip()), 1)].strip(" -")
            raise InputError(f"row {number} runs over the edge of column {name!r}. Line it up.")
    types = [""] * (len(bars) - 1)
    for index in [index for index, line in enumerate(lines) if line.startswith("|")][1:2]:
        types = [word.strip(" -").lower() for word in lines[index].split("|")[1 : len(bars)]]
        lines[index] = re.sub(r"(?<=\|)[^|]+(?=\|)", lambda cell: "c".ljust(len(cell[0])), lines[index])
    table = _read(lines, format="ipac", fill_values=[("", "0"), ("null", "0")], converters={"*": str})
    columns = list(map(_ipac_column, _arrow_columns(table), types, table.colnames))
    descriptions = dict(_IPAC_DESCRIPTION.findall("\n".join(line for line in lines if line[:1] == "\\")))
    infos = [
        replace(column_info(column), description=descriptions.get(name, "").strip())
        for name, column in table.columns.items()
    ]
    keywords = {key: str(entry["value"]) for key, entry in table.meta.get("keywords", {}).items()}
    return assemble_table(
        [name.strip(" -") for name in names.split("|")[1:-1]], columns, infos, TableInfo(provenance=keywords)
    )


def _ipac_column(cells: pa.ChunkedArray, stated: str, name: str) -> pa.ChunkedArray:
    """A type may be cut to any length, so a lone d is a double and da a date."""
    if not stated:
        return infer_type(cells)
    if stated.startswith(("c", "da")):
        return cells
    return parse_as(cells, pa.int64() if stated[0] in "il" else pa.float64(), name)


def _lines(data: Contents, max_bytes: int | None) -> list[str]:
    text = str(data, "utf-8-sig")
    check_size(_CELL_BYTES * (text.count("\n") + text.count("\r")), max_bytes)
    return re.split(r"\r\n?|\n", text)


def _check_size(rows: list[str], n_cells: int, max_bytes: int | None) -> None:
    """NumPy gives every cell of text the room of the longest, at four bytes a character."""
    check_size(len(rows) * (_CELL_BYTES * n_cells + 4 * max(map(len, rows), default=0)), max_bytes)


def _read(lines: list[str], **options: Any) -> Table:
    """astropy gets a list of lines, as it may take a single string for the name of a file or a URL."""
    with quiet_library():
        return astropy_ascii.read(lines, guess=False, **options)


def _arrow_columns(table: Table) -> list[pa.ChunkedArray]:
    columns = (pa.chunked_array([arrow_column(name, column)]) for name, column in table.columns.items())
    return [words_to_null(column, {""}) if column.type == pa.string() else column for column in columns]
