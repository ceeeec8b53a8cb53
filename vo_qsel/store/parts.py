"""The Parquet files of a stored table: immutable, in sky order, and whole or absent."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from vo_qsel.errors import InputError
from vo_qsel.tables.buffers import without_nan
from vo_qsel.tables.layout import Source, parts_of
from vo_qsel.tables.plain import is_date, plain, plain_type
from vo_qsel.tables.votable_types import mark_unicode

SKY_INDEX = "_sky_index"
"""Hidden last column: the row's order-29 nested HEALPix cell, or -1 if it has no position."""

ROW_GROUP_ROWS = 8192
UNFINISHED = ".unfinished"


def storable(table: pa.Table) -> pa.Table:
    """A user's table in the types that every reader of the store, DuckDB included, agrees on."""
    if SKY_INDEX in table.schema.names:
        raise InputError(f"The store keeps the column name {SKY_INDEX!r} for itself. Rename that column.")
    for number, field in enumerate(table.schema):
        if not is_date(field.type):
            # To DuckDB a NaN is a number, and greater than any other.
            column = without_nan(plain(table[number], plain_type(field.type)))
            table = table.set_column(number, field.with_type(column.type), column)
    return mark_unicode(table)


@contextmanager
def written_whole(path: Path) -> Iterator[pa.NativeFile]:
    """A file to write, which gets its name only once it is safely on disk."""
    unfinished = path.with_suffix(f".{os.urandom(4).hex()}{UNFINISHED}")
    try:
        with pa.OSFile(str(unfinished), "wb") as file:
            yield file
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def write_part(rows: Source, path: Path) -> None:
    schema = rows.schema
    text = [field.name for field in schema if pa.types.is_string(field.type)]
    # Floats hardly compress, and statistics cost time: keep both for the columns where they pay.
    compression = {field.name: "none" if pa.types.is_floating(field.type) else "lz4" for field in schema}
    ordered = [name for name in (SKY_INDEX, "row_id", "ra", "dec") if name in schema.names]
    with (
        written_whole(path) as file,
        pq.ParquetWriter(
            file, schema, use_dictionary=text, compression=compression, write_statistics=ordered
        ) as writer,
    ):
        for part in parts_of(rows, 16 << 20):
            writer.write_table(part, ROW_GROUP_ROWS)


def read_batches(
    paths: Sequence[Path], columns: Sequence[str], rows: NDArray[np.int64] | None = None
) -> Iterator[pa.RecordBatch]:
    """Every row, or those at the rising places ``rows``. Row groups that hold none of them are not read."""
    end = 0
    for path in paths:
        with pq.ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                start, end = end, end + file.metadata.row_group(group).num_rows
                wanted = None if rows is None else rows[slice(*np.searchsorted(rows, [start, end]))] - start
                if wanted is None or len(wanted):
                    found = file.read_row_group(group, columns).select(columns)
                    yield from (found if wanted is None else found.take(wanted)).to_batches()


def sync_folder(folder: Path) -> None:
    """Make the names in a folder survive a power cut. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
