"""A table in. The format is told from the content, as people's file endings often mislead."""

import io
import mmap
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from vo_qsel.errors import InputError
from vo_qsel.tables.assembly import Contents, check_width, reading, too_large
from vo_qsel.tables.fits_reader import FitsTable
from vo_qsel.tables.metadata import TableInfo

MAX_UNPACKED_BYTES = 1 << 30
"""The most that an upload may grow to when it is decompressed, and again when its cells are read."""

_FITS, _PARQUET, _GZIP = b"SIMPLE  =", b"PAR1", b"\x1f\x8b"
_XML = re.compile(rb"(\xef\xbb\xbf)?\s*<[?!A-Za-z]|\xff\xfe<\0|\xfe\xff\0<")
_ECSV = re.compile(rb"(\xef\xbb\xbf)?# %ECSV")
_VIZIER_LIMIT = re.compile(rb"\n#INFO[^\n]*truncated result")
_NOT_READ = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet. Save it as CSV",
    b"\x89HDF": "HDF5. Save it as FITS or Parquet",
    b"BZh9": "packed with bzip2. Unpack it",
    b"\xfd7zXZ": "packed with xz. Unpack it",
    _GZIP: "gzipped twice. Unpack it",
}


def read_table(source: str | Path) -> pa.Table:
    """Read a VOTable, FITS, Parquet, ECSV, IPAC or delimited text file, gzipped or not.

    Raises
    ------
    InputError
        If the file cannot be read whole, or says itself that it is incomplete.
    """
    with reading(str(source)), Path(source).expanduser().open("rb") as file:
        return _parsed(_contents(file), None)


def read_bytes(data: bytes, filename: str = "", *, max_bytes: int = MAX_UNPACKED_BYTES) -> pa.Table:
    """`read_table` for an upload, which may be hostile. The name serves only in messages.

    Raises
    ------
    LimitError
        If it would unpack to more than ``max_bytes``.
    """
    with reading(filename or "the table"):
        return _parsed(data, max_bytes)


def stored_size(path: Path) -> tuple[int, int] | None:
    """The rows of a plain Parquet or FITS file, and about their bytes in memory. None for any other file."""
    if not path.is_file():
        return None
    with reading(str(path)), path.open("rb") as file:
        data = _contents(file)
        if data[: len(_PARQUET)] == _PARQUET:
            from vo_qsel.tables.parquet import parquet_size

            return parquet_size(file)
        if data[: len(_FITS)] == _FITS:
            fits = FitsTable(data)
            return fits.n_rows, fits.end - fits.start
    return None


def read_batches(
    path: str | Path, batch_rows: int, needed: Sequence[str] | None = None
) -> pa.RecordBatchReader:
    """A file's rows, at most ``batch_rows`` at a time. Plain Parquet and FITS are never in memory whole.

    Columns that are not ``needed`` are left out, where that saves time.
    """
    parts = _parts(path, batch_rows, needed)
    schema = next(parts).schema
    return pa.RecordBatchReader.from_batches(
        schema, (batch for part in parts for batch in part.to_batches(batch_rows))
    )


def as_arrow(source: Any) -> pa.Table:
    """A table from a path, an astropy table, an Arrow table or a data frame."""
    if isinstance(source, pa.Table):
        return source
    if isinstance(source, str | Path):
        return read_table(source)
    from vo_qsel.tables.astropy_bridge import from_memory

    return from_memory(source)


def _contents(file: BinaryIO) -> Contents:
    if os.fstat(file.fileno()).st_size and file.seekable():  # neither an empty file nor a pipe can be mapped
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return file.read()


def _parts(path: str | Path, batch_rows: int, needed: Sequence[str] | None) -> Iterator[pa.Table]:
    """An empty table with the file's columns, then its rows."""
    with reading(str(path)), Path(path).expanduser().open("rb") as file:
        data = _contents(file)
        if file.seekable() and data[: len(_PARQUET)] == _PARQUET:
            from vo_qsel.tables.parquet import parquet_batches

            yield from map(_whole, parquet_batches(file, batch_rows, needed))
        elif file.seekable() and data[: len(_FITS)] == _FITS:
            fits = FitsTable(data)
            yield _whole(fits.read(data, 0, 0))
            for first in range(0, fits.n_rows, batch_rows):
                # A new mapping for each batch lets go of the pages that the last one read.
                yield _whole(fits.read(_contents(file), first, batch_rows))
        else:
            table = _parsed(data, None)
            yield from (table.slice(0, 0), table)


def _parsed(data: Contents, max_bytes: int | None) -> pa.Table:
    if data[: len(_GZIP)] == _GZIP:
        data = _unpacked(data, max_bytes)
    head = data[:1024]
    if head.startswith(_FITS):
        fits = FitsTable(data)
        return _whole(fits.read(data, 0, fits.n_rows))
    if head.startswith(_PARQUET):
        from vo_qsel.tables.parquet import read_parquet

        return _whole(read_parquet(data, max_bytes))
    if _XML.match(head):
        return _from_votable(data)
    if _ECSV.match(head):
        from vo_qsel.tables.ecsv import read_ecsv

        return read_ecsv(data, max_bytes)
    for magic, kind in _NOT_READ.items():
        if head.startswith(magic):
            raise InputError(f"it is {kind}.")
    from vo_qsel.tables.delimited import read_delimited
    from vo_qsel.tables.ipac import is_ipac, read_ipac

    if _VIZIER_LIMIT.search(data[-4096:]):
        _check_status("OVERFLOW", "")
    return read_ipac(data) if is_ipac(data) else read_delimited(data, max_bytes)


def _unpacked(data: Contents, max_bytes: int | None) -> bytes:
    import gzip

    unpacked = io.BytesIO()
    with gzip.open(io.BytesIO(data)) as file:
        while block := file.read(1 << 22):
            unpacked.write(block)
            if max_bytes is not None and unpacked.tell() > max_bytes:
                raise too_large(max_bytes)
    return unpacked.getvalue()


def _from_votable(data: Contents) -> pa.Table:
    from vo_qsel.tables.votable_reader import parse_votable

    document = parse_votable(data)
    for name, value, text in document.infos:
        if name == "QUERY_STATUS":
            _check_status(value, text)
        elif name == "Error":  # how cone searches and VizieR report a failure
            _check_status("ERROR", value or text)
        elif name == "Warning" and "truncated" in (value + text).lower():  # VizieR's row limit
            _check_status("OVERFLOW", "")
    tables = [table for table in document.tables if len(table)] or document.tables[:1]
    if not tables:
        raise InputError("this VOTable holds no table.")
    if any(table.schema != tables[0].schema for table in tables):
        names = ", ".join(repr(TableInfo.of(table.schema).name) for table in tables[:5])
        raise InputError(
            f"it holds {len(tables)} different tables ({names}). Save the one that you want alone."
        )
    check_width(tables[0].num_columns)
    return pa.concat_tables(tables)  # VizieR answers a list of positions with one table for each


def _whole(table: pa.Table) -> pa.Table:
    """A FITS or Parquet table, unless our own TAP service marked it as cut off."""
    check_width(table.num_columns)
    info = TableInfo.of(table.schema)
    provenance = dict(info.provenance)
    _check_status(provenance.pop("QUERY_STATUS", "OK"), "")
    return table.replace_schema_metadata(replace(info, provenance=provenance).metadata)


def _check_status(status: str, reason: str) -> None:
    if status.strip().upper() == "ERROR":
        raise InputError(
            f"the query that made it failed ({reason[:300] or 'no reason given'}). Run it again."
        )
    if status.strip().upper() == "OVERFLOW":
        raise InputError(
            "the service cut it off at a row limit (OVERFLOW), so rows are missing. Query again with a "
            "larger limit (MAXREC) or, to use just these rows, save them as CSV from TOPCAT."
        )
