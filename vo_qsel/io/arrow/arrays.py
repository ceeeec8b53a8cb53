"""Between Arrow columns, where missing is null, and the NumPy arrays of numerical code, where it is NaN."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from vo_qsel.parallel import Item, Result, in_threads

_ROWS_WORTH_THREADS = 30_000


def floats(table: pa.Table, name: str, dtype: DTypeLike = np.float64) -> NDArray[np.floating]:
    """A numeric column, possibly read-only, with NaN for null. A column that is absent is all NaN."""
    if not table.schema.get_all_field_indices(name):
        return np.full(len(table), np.nan, dtype)
    column, wanted = table[name], pa.from_numpy_dtype(dtype)
    return (column if column.type == wanted else column.cast(wanted, safe=False)).to_numpy()


def side_by_side(*tables: pa.Table) -> pa.Table:
    """The columns of tables that have the same rows. Of columns with one name, the first is kept."""
    columns: dict[str, tuple[pa.Field, pa.ChunkedArray]] = {}
    for table in tables:
        for field, values in zip(table.schema, table.columns, strict=True):
            columns.setdefault(field.name, (field, values))
    fields, arrays = zip(*columns.values(), strict=True)
    return pa.Table.from_arrays(list(arrays), schema=pa.schema(fields))


def map_columns(work: Callable[[Item], Result], columns: Iterable[Item], n_rows: int) -> list[Result]:
    """Share light work on each column among the free cores. On short columns, threads would only contend."""
    return list(map(work, columns) if n_rows < _ROWS_WORTH_THREADS else in_threads(work, columns))


def parallel_take(table: pa.Table, rows: pa.Array | pa.ChunkedArray) -> pa.Table:
    """``table.take(rows)``, with an Arrow table's batches or columns shared among the free cores."""
    if not isinstance(table, pa.Table):
        return table.take(rows)
    batches, places = table.to_batches(), np.asarray(rows)
    if len(batches) > 1 and not rows.null_count and (places[1:] >= places[:-1]).all():
        # Arrow would first join the batches, in a copy of the whole table.
        starts = np.cumsum([0, *map(len, batches[:-1])])
        parts = zip(batches, starts, np.split(places, np.searchsorted(places, starts[1:])), strict=True)
        return pa.Table.from_batches(in_threads(lambda part: part[0].take(part[2] - part[1]), parts))
    columns = map_columns(lambda column: column.take(rows), table.columns, len(rows))
    return pa.Table.from_arrays(columns, schema=table.schema)


def reader_of(schema: pa.Schema, parts: Iterable[pa.Table]) -> pa.RecordBatchReader:
    """Tables with the schema's columns, end to end, each made only when it is read."""
    batches = (
        batch for part in parts for batch in part.replace_schema_metadata(schema.metadata).to_batches()
    )
    return pa.RecordBatchReader.from_batches(schema, batches)


def ra_dec(table: pa.Table) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """Our ``ra`` and ``dec`` columns, in degrees."""
    return floats(table, "ra"), floats(table, "dec")
