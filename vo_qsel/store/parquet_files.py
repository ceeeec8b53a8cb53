"""The Parquet files of a stored table: immutable, in sky order, and whole or absent."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from vo_qsel import atomic
from vo_qsel.errors import InputError
from vo_qsel.io.arrow.buffers import without_nan
from vo_qsel.io.arrow.output_types import is_date, output_type, to_output_type
from vo_qsel.io.votable.types import mark_unicode
from vo_qsel.io.writer_columns import Source, parts_of

SKY_INDEX = "_sky_index"
"""Hidden last column: the row's order-29 nested HEALPix cell, or -1 if it has no position."""

ROW_GROUP_ROWS = 8192
_COLUMN_CHUNKS_AT_ONCE = 256
"""A chunk is one column of one row group, so this is 8 to 16 MB of numbers."""


def to_stored_types(table: pa.Table) -> pa.Table:
    """A user's table in the types that every reader of the store, DuckDB included, agrees on."""
    if ours := [name for name in table.schema.names if name == SKY_INDEX or name.startswith("vo_qsel:")]:
        raise InputError(f"The store keeps the column name {ours[0]!r} for itself. Rename that column.")
    return mark_unicode(in_plain_types(table))


def in_plain_types(table: pa.Table) -> pa.Table:
    """NaN becomes null, because to DuckDB it is a number, and greater than any other."""
    columns = [
        column if is_date(column.type) else without_nan(to_output_type(column, output_type(column.type)))
        for column in table.columns
    ]
    fields = [field.with_type(column.type) for field, column in zip(table.schema, columns, strict=True)]
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))


@contextmanager
def written_whole(path: Path) -> Iterator[pa.NativeFile]:
    """A file that gets its name only once it is safely on disk, and that Arrow writes without the GIL."""
    with (
        atomic.written_whole(path, durable=True) as file,
        pa.output_stream(os.fspath(file.name), compression=None, buffer_size=1 << 20) as native,
    ):
        yield native


def write_part(rows: Source, path: Path) -> None:
    schema = rows.schema
    text = [field.name for field in schema if pa.types.is_string(field.type)]
    # Floats and sky cells hardly compress, and statistics cost time: keep both for the columns where they pay.
    dense = {SKY_INDEX, *(field.name for field in schema if pa.types.is_floating(field.type))}
    compression = {name: "none" if name in dense else "lz4" for name in schema.names}
    ordered = [name for name in (SKY_INDEX, "row_id", "ra", "dec") if name in schema.names]
    with (
        written_whole(path) as file,
        pq.ParquetWriter(
            file, schema, use_dictionary=text, compression=compression, write_statistics=ordered
        ) as writer,
    ):
        for part in parts_of(rows, 16 << 20):
            writer.write_table(part, ROW_GROUP_ROWS)


def read_parts(
    paths: Sequence[Path], columns: Sequence[str], rows: NDArray[np.int64] | None = None
) -> Iterator[pa.RecordBatch]:
    """Every row, or those at the rising places ``rows``. Row groups that hold none of them are not read."""
    end = 0
    for path in paths:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            sizes = np.array([file.metadata.row_group(each).num_rows for each in range(file.num_row_groups)])
            is_wanted = np.full(sizes.sum(dtype=int), rows is None)
            start, end = end, end + len(is_wanted)
            if rows is not None:
                is_wanted[rows[slice(*np.searchsorted(rows, [start, end]))] - start] = True
            masks = np.split(is_wanted, np.cumsum(sizes[:-1], dtype=int))
            needed = [group for group, mask in enumerate(masks) if mask.any()]
            # Each call has a fixed cost, which would be most of the time for a few columns of one group.
            at_once = _COLUMN_CHUNKS_AT_ONCE // len(columns) + 1
            for first in range(0, len(needed), at_once):
                groups = needed[first : first + at_once]
                found = file.read_row_groups(groups, columns).select(columns)
                if rows is not None:
                    found = found.take(np.flatnonzero(np.concatenate([masks[group] for group in groups])))
                yield from found.to_batches()


def sync_file(path: Path) -> None:
    """Wait until a file's bytes are on the disk."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Make the names in a folder survive a power cut. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
