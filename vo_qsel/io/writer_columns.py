"""What the writers know of each column, and the rows in pieces of a size that suits the processor's cache."""

import mmap
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, islice, pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vo_qsel.io.arrow.metadata import ColumnInfo
from vo_qsel.io.arrow.names import unique_names
from vo_qsel.io.arrow.output_types import big_endian, element_type, elements_of, fixed_shape, to_output_type
from vo_qsel.parallel import in_threads

PIECE_BYTES = 2 << 20
HELD_BYTES = 32 << 20


@dataclass(frozen=True, eq=False)
class Column:
    """A column to be written as the plain type ``type``, with ``null`` standing for a missing integer."""

    field: pa.Field
    type: pa.DataType
    null: int | None = None

    @cached_property
    def info(self) -> ColumnInfo:
        info = ColumnInfo.of(self.field)
        return replace(info, unit="s") if pa.types.is_duration(self.field.type) else info

    @cached_property
    def is_cast(self) -> bool:
        return self.field.type != self.type

    @cached_property
    def is_text(self) -> bool:
        return self.type == pa.string()

    @cached_property
    def is_ragged(self) -> bool:
        """Whether it is a vector whose length varies."""
        return pa.types.is_list(self.type)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return fixed_shape(self.type)

    @cached_property
    def is_vector(self) -> bool:
        return self.is_ragged or bool(self.shape)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """One element as FITS and VOTable store it: big-endian, with a letter for a boolean."""
        if self.is_text or element_type(self.type) == pa.bool_():
            return np.dtype("S1")
        return big_endian(element_type(self.type))

    @cached_property
    def filler(self) -> pa.Scalar:
        """What lies beneath a null integer: a value that nobody takes for a measurement."""
        limits = np.iinfo(self.dtype)
        value = (limits.min or limits.max) if self.null is None else self.null
        return pa.scalar(value, element_type(self.type))

    def elements(self, cells: pa.Array, unknown: bytes = b"?") -> NDArray[Any]:
        """The elements of numbers or booleans, flat, with NaN, the filler or ``unknown`` for null."""
        if self.is_vector:
            cells = elements_of(cells)
        if self.dtype.kind == "S":
            codes = cells.cast(pa.uint8())
            letters = np.array([b"F", b"T", unknown])
            return letters.take((codes.fill_null(2) if codes.null_count else codes).to_numpy())
        if self.dtype.kind != "f" and cells.null_count:
            cells = pc.coalesce(cells, self.filler)
        return cells.to_numpy(zero_copy_only=False)

    def counts(self, cells: pa.Array) -> NDArray[np.int64]:
        """How many elements each cell of a ragged column has."""
        return pc.list_value_length(cells).fill_null(0).to_numpy().astype(np.int64)


def columns_of(schema: pa.Schema, type_for: Callable[[pa.DataType], pa.DataType]) -> list[Column]:
    """Describe a schema's columns. A service writes the same few again and again, so they are remembered."""
    return list(_columns_of(schema.remove_metadata().serialize().to_pybytes(), type_for))


@lru_cache(maxsize=64)
def _columns_of(serialized: bytes, type_for: Callable[[pa.DataType], pa.DataType]) -> tuple[Column, ...]:
    schema = pa.ipc.read_schema(pa.py_buffer(serialized))
    names = unique_names(schema.names, ignore_case=False)
    return tuple(
        Column(field.with_name(name), type_for(field.type)) for field, name in zip(schema, names, strict=True)
    )


def _gather_batches(rows: Iterable[pa.RecordBatch], part_bytes: int) -> Iterator[pa.Table]:
    batches, size = [], 0
    for batch in rows:
        batches.append(batch)
        size += batch.get_total_buffer_size()
        if size >= part_bytes:
            yield pa.Table.from_batches(batches)
            batches, size = [], 0
    if batches:
        yield pa.Table.from_batches(batches)


class RowsOnDisk:
    """Rows that can be read any number of times, in a file with no name that goes when this is dropped."""

    def __init__(
        self, parts: Iterable[pa.Table], schema: pa.Schema, check_size: Callable[[int], None]
    ) -> None:
        self.schema = schema
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        close = weakref.finalize(self, self._file.close)
        self._edges, self._n_rows = [0], 0
        try:
            for part in parts:
                with pa.ipc.new_stream(self._file, schema) as writer:
                    writer.write_table(part)
                self._edges.append(self._file.tell())
                self._n_rows += len(part)
                check_size(self._edges[-1])
            self._file.flush()
        except BaseException:
            close()
            raise

    def __len__(self) -> int:
        return self._n_rows

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for start, stop in pairwise(self._edges):
            # Only the columns that are used are read, and a new mapping lets go of the last one's pages.
            mapped = pa.py_buffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
            yield from pa.ipc.open_stream(mapped[start:stop])


@dataclass(frozen=True)
class Replayable:
    """Rows that can be read any number of times, and more cheaply if only some columns are wanted."""

    schema: pa.Schema
    n_rows: int
    parts: Callable[[Sequence[int]], Iterable[pa.Table]]
    """Gives all the rows, in parts, of the columns at these rising places."""

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (batch for part in self.parts(range(len(self.schema))) for batch in part.to_batches())

    def read_all(self) -> pa.Table:
        return pa.Table.from_batches(self, self.schema)


Source: TypeAlias = pa.Table | pa.RecordBatchReader | RowsOnDisk | Replayable


def buffer_or_spill(
    batches: Iterable[pa.RecordBatch],
    schema: pa.Schema,
    held_bytes: int,
    check_size: Callable[[int], None] = lambda n_bytes: None,
) -> pa.Table | RowsOnDisk:
    """All the rows: in memory up to ``held_bytes``, else on disk, where ``check_size`` watches them grow."""
    parts, held = _gather_batches(batches, PIECE_BYTES), None
    for part in parts:
        held = part if held is None else pa.concat_tables([held, part])
        if held.get_total_buffer_size() > held_bytes:  # A buffer that parts share counts once.
            everything = chain(_gather_batches(held.to_batches(), PIECE_BYTES), parts)
            del held, part
            return RowsOnDisk(everything, schema, check_size)
    return pa.Table.from_batches([], schema) if held is None else held


def parts_of(source: Source, part_bytes: int = PIECE_BYTES) -> Iterator[pa.Table]:
    """The rows, once, with a reader's small batches gathered."""
    if isinstance(source, pa.Table):
        yield source
    elif isinstance(source, Replayable):
        yield from source.parts(range(len(source.schema)))
    else:
        yield from _gather_batches(source, part_bytes)


def replayable(source: Source) -> Replayable:
    """A header depends on the last row, so the rows are read more than once."""
    if isinstance(source, Replayable):
        return source
    if isinstance(source, pa.RecordBatchReader):
        source = buffer_or_spill(source, source.schema, HELD_BYTES)
    width = len(source.schema)
    return Replayable(
        source.schema,
        len(source),
        lambda places: (part.select(places) if len(places) < width else part for part in parts_of(source)),
    )


def chunks_of(
    rows: Replayable, columns: Sequence[Column], places: Sequence[int]
) -> Iterator[tuple[int, pa.Array]]:
    """All cells of the columns at these places, in their plain types, each chunk with its column's place."""
    for part in rows.parts(places) if places else ():
        for place, cells in zip(places, part.columns, strict=True):
            plain = to_output_type(cells, columns[place].type) if columns[place].is_cast else cells
            yield from ((place, chunk) for chunk in plain.chunks if len(chunk))


def with_null_values(columns: Sequence[Column], rows: Replayable, wanted: Iterable[int]) -> list[Column]:
    """Give each wanted integer column that has nulls a value to stand for them: one that no row holds."""
    integers = [place for place in wanted if columns[place].dtype.kind in "iu"]
    has_nulls = {
        place for place, chunk in chunks_of(rows, columns, integers) if elements_of(chunk).null_count
    }
    free = {place: np.iinfo(columns[place].dtype).min + np.arange(256) for place in sorted(has_nulls)}
    for place, chunk in chunks_of(rows, columns, list(free)):
        values = elements_of(chunk).drop_null().to_numpy()
        free[place] = np.setdiff1d(free[place], values[values <= np.iinfo(values.dtype).min + 255])
    return [
        _with_null_value(column, free[place]) if place in free else column
        for place, column in enumerate(columns)
    ]


def _with_null_value(column: Column, free: NDArray[np.int64]) -> Column:
    limits = np.iinfo(column.dtype)
    if len(free):
        return replace(column, null=int(free[-1 if limits.min == 0 else 0]))
    if limits.bits == 64:
        return replace(column, type=pa.string())
    return replace(column, type=_with_element_type(column.type, pa.int64()), null=int(np.iinfo(np.int64).min))


def _with_element_type(arrow_type: pa.DataType, element: pa.DataType) -> pa.DataType:
    if arrow_type == element_type(arrow_type):
        return element
    return pa.list_(_with_element_type(arrow_type.value_type, element), getattr(arrow_type, "list_size", -1))


def pieces_of(
    parts: Iterable[pa.Table], columns: Sequence[Column], row_bytes: int = 0
) -> Iterator[list[pa.Array]]:
    """Cut rows into pieces, each a list of plain arrays. ``row_bytes`` is a written row's size, if known."""
    for part in parts:
        held_row_bytes = part.get_total_buffer_size() / max(len(part), 1)
        if held_row_bytes * len(part) > PIECE_BYTES:  # a slice holds on to more than its own rows
            held_row_bytes = part.nbytes / len(part)
        # Wide tables get larger pieces, or the cost of a call for each column would outweigh the copying.
        piece_bytes = PIECE_BYTES * min(1 + len(columns) // 32, 8)
        step = max(1, int(piece_bytes / max(row_bytes, held_row_bytes, 8)))
        for start in range(0, len(part), step):
            piece = part.slice(start, step) if step < len(part) else part
            if cast := [index for index, column in enumerate(columns) if column.is_cast]:
                arrays = piece.columns
                for index in cast:
                    arrays[index] = to_output_type(arrays[index], columns[index].type)
                piece = pa.table(arrays, names=piece.schema.names)
            yield from (batch.columns for batch in piece.combine_chunks().to_batches())


def encode_pieces(encode: Callable[[list[pa.Array]], Any], pieces: Iterator[list[pa.Array]]) -> Iterator[Any]:
    """Encode the pieces in order, on all cores unless there is just one piece."""
    first = list(islice(pieces, 2))
    return map(encode, first) if len(first) < 2 else in_threads(encode, chain(first, pieces))
