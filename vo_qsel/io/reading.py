"""A table in: from a file, an upload, or an object in Python."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from isal import igzip, igzip_lib

from vo_qsel.errors import InputError
from vo_qsel.io.arrow.frames import with_table_frame
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.io.formats import Format, format_in
from vo_qsel.io.reader_common import Contents, check_size, check_status, check_width, contents_of, reading
from vo_qsel.io.subprocess_reader import read_apart
from vo_qsel.io.via_astropy.fits_header import VERSION_KEY, table_info, unescape
from vo_qsel.io.via_astropy.from_astropy import arrow_table
from vo_qsel.io.via_astropy.text_formats import cds_description

MAX_UNPACKED_BYTES = 1 << 30
"""The most that an upload may grow to when it is decompressed, and again when its cells are read."""


def read_table(source: str | Path) -> pa.Table:
    """Read a file in any of the formats, gzipped or not.

    Raises
    ------
    InputError
        If the file cannot be read whole, or says itself that it is incomplete.
    """
    with reading(str(source)), Path(source).expanduser().open("rb") as file:
        return _parse(contents_of(file), None, Path(source).expanduser())


def read_bytes(data: Contents, filename: str = "", *, max_bytes: int = MAX_UNPACKED_BYTES) -> pa.Table:
    """`read_table` for an upload, which may be hostile. The name serves only in messages.

    Raises
    ------
    LimitError
        If it would unpack to more than ``max_bytes``.
    """
    with reading(filename or "the table"):
        return _parse(data, max_bytes)


def outline(path: Path) -> tuple[Format, int, int, pa.Schema] | None:
    """A file's format, rows, about their bytes in memory, and columns. None if it can only be read whole."""
    if not path.is_file():
        return None
    with reading(str(path)), path.open("rb") as file:
        form = format_in(contents_of(file))
        if not (form.size and form.batches):
            return None
        return form, *form.size(file), _check_provenance(next(form.batches(file, 1, None))).schema


def read_batches(
    path: str | Path, batch_rows: int, needed: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """A file's rows, at most ``batch_rows`` at a time. Plain Parquet and FITS are never in memory whole.

    Columns that are not ``needed`` are left out, where that saves time.
    """
    with reading(str(path)), Path(path).expanduser().open("rb") as file:
        batches = format_in(contents_of(file)).batches
        for part in batches(file, batch_rows, needed) if batches else [read_table(path)]:
            yield from part.to_batches(batch_rows)


def as_arrow(source: Any) -> pa.Table:
    """A table from a path, an astropy table, an Arrow table or a data frame."""
    return read_table(source) if isinstance(source, str | Path) else arrow_table(source)


def _parse(data: Contents, max_bytes: int | None, path: Path | None = None) -> pa.Table:
    if data[:2] == b"\x1f\x8b":
        data = _gunzip(data, max_bytes)
    form = format_in(data)
    if path and form.name == "text" and (description := cds_description(path)):
        form = format_in(data := description + data[:])
    if form.is_risky and max_bytes is not None:
        return _check_provenance(read_apart(form.read, bytes(data), max_bytes))
    return _check_provenance(form.read(data, max_bytes))


def _gunzip(data: Contents, max_bytes: int | None) -> bytes:
    unpacked = io.BytesIO()
    try:
        with igzip.open(pa.BufferReader(pa.py_buffer(data))) as file:
            while block := file.read(1 << 22):
                unpacked.write(block)
                check_size(unpacked.tell(), max_bytes)
    except igzip_lib.IsalError as error:  # type: ignore[misc]  # its stub is wrong
        raise InputError(f"it is damaged ({error}). Fetch or save it again.") from None
    return unpacked.getvalue()


def _check_provenance(table: pa.Table) -> pa.Table:
    """The table with its provenance and frames in order, unless it says that a TAP service cut it off."""
    check_width(table.num_columns)
    info = TableInfo.of(table.schema)
    provenance = dict(info.provenance)
    if VERSION_KEY in provenance:  # the cards of our FITS file, as TOPCAT or astropy saved them again
        provenance = table_info(unescape(provenance)).provenance
    check_status(provenance.pop("QUERY_STATUS", "OK"))
    schema = with_table_frame(table.schema.with_metadata(replace(info, provenance=provenance).metadata))
    return pa.Table.from_arrays(table.columns, schema=schema)
