"""Parquet in and out. Units and provenance travel in Arrow's metadata, and in VOParquet's for TOPCAT."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from vo_qsel.tables.assembly import Contents, check_width
from vo_qsel.tables.buffers import without_nan
from vo_qsel.tables.layout import Source, parts_of
from vo_qsel.tables.metadata import ColumnInfo, TableInfo
from vo_qsel.tables.names import unique_names
from vo_qsel.tables.parquet_apart import read_apart
from vo_qsel.tables.plain import element_type, ordinary_type, plain, plain_type
from vo_qsel.tables.votable_reader import parse_votable
from vo_qsel.tables.votable_writer import votable_without_rows

ROW_GROUP_ROWS = 131_072

_VOPARQUET = b"IVOA.VOTable-Parquet.content"
_VOPARQUET_VERSION = {b"IVOA.VOTable-Parquet.version": "1.0"}


def parquet(source: Source, status: str | None = None) -> Iterator[bytes]:
    """A Parquet file, a row group at a time."""
    info = TableInfo.of(source.schema)
    if status:
        info = replace(info, provenance=info.provenance | {"QUERY_STATUS": status})
    names = unique_names(source.schema.names, ignore_case=False)
    fields = [
        pa.field(name, _storable(field.type), metadata=field.metadata)
        for name, field in zip(names, source.schema, strict=True)
    ]
    described = votable_without_rows(pa.schema(fields, info.metadata))
    schema = pa.schema(fields, info.metadata | _VOPARQUET_VERSION | {_VOPARQUET: described})
    # Measurements and long ids seldom repeat, and looking for repeats in them takes most of the time.
    measured = {field.name for field in fields if pa.types.is_floating(element_type(field.type))}
    repeating = [field.name for field in fields if field.name not in measured and field.type != pa.int64()]
    compression = {name: "none" if name in measured else "snappy" for name in names}
    ranged = [field.name for field in fields if field.type != pa.float32()]
    sink = _Drain()
    with pq.ParquetWriter(
        sink, schema, use_dictionary=repeating, compression=compression, write_statistics=ranged
    ) as writer:
        for part in parts_of(source, 32 << 20):
            for start in range(0, len(part), ROW_GROUP_ROWS):
                group = map(plain, part.slice(start, ROW_GROUP_ROWS).columns, schema.types)
                writer.write_table(pa.Table.from_arrays(list(group), schema=schema))
                yield sink.drained()
    yield sink.drained()


def _storable(arrow_type: pa.DataType) -> pa.DataType:
    lacking = (pa.types.is_union, pa.types.is_interval, pa.types.is_run_end_encoded)
    return plain_type(arrow_type) if any(test(arrow_type) for test in lacking) else arrow_type


class _Drain(io.BytesIO):
    """A file that hands over what has been written to it so far."""

    def drained(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


def read_parquet(data: Contents, max_bytes: int | None = None) -> pa.Table:
    """A Parquet file's table. With ``max_bytes``, the file is not trusted, and may unpack to no more."""
    if max_bytes is not None:
        table = read_apart(bytes(data), max_bytes)
        return _tidied(table, _schema(table.schema, table.schema.metadata))
    file = pq.ParquetFile(pa.BufferReader(pa.py_buffer(data)))
    return _tidied(file.read(), _schema(file.schema_arrow, file.metadata.metadata))


def parquet_size(opened: BinaryIO) -> tuple[int, int]:
    """The rows, and about their bytes in memory, where numbers that repeat take their full width."""
    with pq.ParquetFile(opened) as file:
        n_rows, groups = file.metadata.num_rows, map(file.metadata.row_group, range(file.num_row_groups))
        widths = (kind.bit_width if pa.types.is_primitive(kind) else 64 for kind in file.schema_arrow.types)
        return n_rows, max(sum(group.total_byte_size for group in groups), n_rows * sum(widths) // 8)


def parquet_batches(opened: BinaryIO, batch_rows: int, needed: Sequence[str] | None) -> Iterator[pa.Table]:
    """An empty table with the file's columns, or the needed ones, and then its rows."""
    with pq.ParquetFile(opened, pre_buffer=False, buffer_size=1 << 20) as file:
        schema = _schema(file.schema_arrow, file.metadata.metadata)
        if needed is None or len(needed) == len(schema) or schema.names != file.schema_arrow.names:
            needed = None
        else:
            schema = pa.schema(map(schema.field, needed), schema.metadata)
        yield pa.Table.from_batches([], schema)
        for batch in file.iter_batches(batch_rows, columns=needed):
            yield _tidied(pa.Table.from_batches([batch.select(needed) if needed else batch]), schema)


def _schema(schema: pa.Schema, file_metadata: dict[bytes, bytes] | None) -> pa.Schema:
    """The file's columns, with categories as their values, and with what it says of them."""
    check_width(len(schema))
    info, fields = TableInfo.of(schema), list(schema)
    embedded = (file_metadata or {}).get(_VOPARQUET)
    if embedded and not any(ColumnInfo.of(field) != ColumnInfo() for field in fields):
        described = parse_votable(embedded).table
        if described is not None and described.schema.names == schema.names:
            info = info if info != TableInfo() else TableInfo.of(described.schema)
            fields = [
                field.with_type(kind) for field, kind in zip(described.schema, schema.types, strict=True)
            ]
    names = unique_names(schema.names, ignore_case=False)
    return pa.schema(
        [
            pa.field(name, ordinary_type(field.type), metadata=field.metadata)
            for name, field in zip(names, fields, strict=True)
        ],
        info.metadata,
    )


def _tidied(table: pa.Table, schema: pa.Schema) -> pa.Table:
    table.validate(full=True)  # Arrow's reader does not check that text is UTF-8
    return pa.Table.from_arrays(
        [without_nan(column.cast(kind)) for column, kind in zip(table.columns, schema.types, strict=True)],
        schema=schema,
    )
