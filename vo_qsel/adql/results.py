"""A query's finished result: its columns' names and meanings, and its rows in memory or on disk."""

import tempfile
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import IO, NamedTuple

import pyarrow as pa

from vo_qsel.adql.limits import MB
from vo_qsel.adql.values import SHAPES, Value, is_read_as_declared
from vo_qsel.errors import LimitError
from vo_qsel.store.records import StoredTable
from vo_qsel.tables.metadata import TableInfo
from vo_qsel.tables.names import unique_names
from vo_qsel.tables.plain import is_date
from vo_qsel.tables.votable_types import stored_type

_LARGEST_IN_MEMORY = 16 * MB


class Result(NamedTuple):
    rows: pa.Table | pa.RecordBatchReader
    """A large result is a reader of a temporary file, which can be read once."""
    n_rows: int
    overflowed: bool
    """There were more rows than MAXREC."""

    def table(self) -> pa.Table:
        return self.rows if isinstance(self.rows, pa.Table) else self.rows.read_all()


def result_schema(columns: Sequence[Value], read: Collection[StoredTable]) -> pa.Schema:
    """The selected columns, with what is known of the published tables that were read."""
    names = [column.name for column in columns]
    if len(set(names)) < len(names):  # Only true repeats are renamed: u and U are two names.
        first = {name: index for index, name in reversed(list(enumerate(names)))}
        unique = unique_names(names)
        names = [name if first[name] == index else unique[index] for index, name in enumerate(names)]
    return pa.schema(list(map(_field, columns, names)), _table_metadata(read))


def _field(column: Value, name: str) -> pa.Field:
    if (own := column.field) is not None:
        if not (is_read_as_declared(own.type) or is_date(own.type)):
            own = own.with_type(stored_type(own.type))
        return own if own.name == name and own.nullable else own.with_name(name).with_nullable(True)
    info = column.info
    if column.kind in SHAPES:
        info = replace(info, unit="deg", xtype=column.kind.name.lower())
    return info.field(name, column.kind.arrow)


def _table_metadata(read: Collection[StoredTable]) -> dict | None:
    """A result carries its tables' provenance, which says among other things whether rows are simulated."""
    if len(read) == 1:
        return next(iter(read)).schema.metadata
    provenance = {
        f"{table.qualified_name}.{key}": text
        for table in read
        for key, text in TableInfo.of(table.schema).provenance.items()
    }
    return TableInfo("result", provenance=provenance).metadata


def finished(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, maxrec: int, disk_mb: int, check: Callable[[], None]
) -> Result:
    """Take every row before any is sent: clients miss an error or an overflow that comes after the rows."""
    n_rows = 0

    def wanted() -> Iterator[pa.RecordBatch]:
        nonlocal n_rows
        for batch in batches:
            check()
            yield pa.RecordBatch.from_arrays(batch.slice(0, maxrec - n_rows).columns, schema=schema)
            if (n_rows := n_rows + len(batch)) > maxrec:
                return

    held, n_bytes, pending = [], 0, wanted()
    for batch in pending:
        held.append(batch)
        if (n_bytes := n_bytes + batch.get_total_buffer_size()) > min(_LARGEST_IN_MEMORY, disk_mb * MB):
            rows = _spooled(chain(held, pending), schema, disk_mb)
            break
    else:
        rows = pa.Table.from_batches(held, schema)
    return Result(rows, min(n_rows, maxrec), n_rows > maxrec)


class _Spool:
    """A file with no name, which is closed and gone when its reader is dropped, read to the end or not."""

    def __init__(self) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def batches(self) -> Iterator[pa.RecordBatch]:
        with self.file:
            self.file.seek(0)
            yield from pa.ipc.open_stream(self.file)


def _spooled(batches: Iterable[pa.RecordBatch], schema: pa.Schema, disk_mb: int) -> pa.RecordBatchReader:
    spool = _Spool()
    with pa.ipc.new_stream(spool.file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            if spool.file.tell() > disk_mb * MB:
                raise LimitError(
                    f"The result is past the limit of {disk_mb:,} MB. Select fewer rows or columns."
                )
    return pa.RecordBatchReader.from_batches(schema, spool.batches())
