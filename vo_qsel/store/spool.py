"""Finished pieces of long work, kept on disk: a killed job goes on from them, and none needs to stay in memory.

Each piece is an Arrow file sorted by a key, so the pieces can be read back merged, by any ranges of keys.
That one external sort puts catalogues in sky order, matches in row order, and candidates best first.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from vo_qsel import __version__
from vo_qsel.errors import StoreError
from vo_qsel.parallel import in_threads
from vo_qsel.sky.ranges import Ranges, consecutive
from vo_qsel.sky.sphere import Integers
from vo_qsel.store.parts import written_whole

FORMAT_VERSION = 1
"""Part of the name of every spool's folder, so that no other version's is ever opened."""
KEY = "vo_qsel:key"
"""The column of 64-bit integers by which a piece is sorted."""

_MARKS = 1024
MERGED_BYTES = 32 << 20


class Piece(NamedTuple):
    """Finished rows, counts that add over pieces, and what the user should be told."""

    rows: pa.Table
    tally: Counter[str]
    notes: Sequence[str] = ()


class Block(Protocol):
    """Some rows, whose keys are known roughly without reading them."""

    @property
    def n_rows(self) -> int: ...

    @property
    def marks(self) -> Integers:
        """Rising keys, from the least to the greatest, with about as many rows between any two."""


def job_name(*decisive: object) -> str:
    """A folder's name for the work that these values decide. Their ``repr`` must say all of them."""
    return hashlib.sha256(repr((__version__, FORMAT_VERSION, decisive)).encode()).hexdigest()[:32]


def keyed(rows: pa.Table, keys: Integers) -> pa.Table:
    """The rows in order of these keys, which become the column `KEY`. Ties keep their order."""
    rows = rows.append_column(KEY, pa.array(keys, pa.int64()))
    if (keys[1:] >= keys[:-1]).all():
        return rows.combine_chunks()
    return taken(rows, pa.array(_stable_order(keys)))


def taken(rows: pa.Table, numbers: pa.Array | pa.ChunkedArray) -> pa.Table:
    """``rows.take(numbers)``, with the columns shared among the free cores."""
    columns = in_threads(lambda column: column.take(numbers), rows.columns)
    return pa.Table.from_arrays(list(columns), schema=rows.schema)


def _stable_order(keys: Integers) -> Integers:
    """Sorting values is quicker than argsort, so each row's number rides in the low bits of its key."""
    row_bits = len(keys).bit_length()
    low, high = int(keys.min()), int(keys.max())
    shift = max((high - low).bit_length() + row_bits - 62, 0)
    packed = keys >> shift
    packed -= low >> shift
    packed <<= row_bits
    packed |= np.arange(len(keys))
    packed.sort()
    order = packed & ((1 << row_bits) - 1)
    # Only keys that differ in the bits shifted out may be out of order, and a stable sort mends so few quickly.
    return order[np.argsort(keys[order], kind="stable")] if shift else order


def merge(parts: Sequence[pa.Table]) -> pa.Table:
    """`keyed` tables as one. Ties keep the order of the tables."""
    rows = pa.concat_tables(parts)
    keys = keys_of(rows)
    return rows if (keys[1:] >= keys[:-1]).all() else rows.take(np.argsort(keys, kind="stable"))


def keys_of(rows: pa.Table) -> Integers:
    return rows[KEY].to_numpy()


def marks_of(keys: Integers) -> Integers:
    return keys[np.linspace(0, len(keys) - 1, min(len(keys), _MARKS)).astype(np.int64)]


def within(rows: pa.Table, wanted: Ranges) -> pa.Table:
    """The sorted rows whose keys lie in half-open ranges."""
    starts, stops = np.searchsorted(keys_of(rows), wanted).T
    starts, stops = starts[stops > starts], stops[stops > starts]
    if (starts[1:] == stops[:-1]).all():
        return rows.slice(starts[0] if len(starts) else 0, (stops - starts).sum())
    return rows.take(consecutive(starts, stops))


class KeyIndex:
    """Which blocks may hold some keys, and about how many rows have them."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._numbers = np.flatnonzero([block.n_rows for block in blocks])
        filled = [blocks[number] for number in self._numbers.tolist()]
        self._spans = np.array([block.marks[[0, -1]] for block in filled], np.int64).reshape(-1, 2)
        marks = np.concatenate([np.empty(0, np.int64), *(block.marks for block in filled)])
        weights = np.repeat(
            [block.n_rows / len(block.marks) for block in filled], [len(block.marks) for block in filled]
        )
        order = np.argsort(marks)
        self._marks, self._rows_before = marks[order], np.append(0, np.cumsum(weights[order]))

    def meeting(self, wanted: Ranges) -> list[int]:
        """The numbers of the blocks whose least and greatest keys do not rule them out."""
        ended = np.searchsorted(wanted[:, 1], self._spans[:, 0], "right")
        begun = np.searchsorted(wanted[:, 0], self._spans[:, 1], "right")
        return self._numbers[begun > ended].tolist()

    def count(self, wanted: Ranges) -> int:
        return round(np.diff(self._rows_before[np.searchsorted(self._marks, wanted)]).sum())

    def steps(self, low: int, high: int, n_rows: int) -> list[Ranges]:
        """The keys from ``low`` up to ``high``, cut into ranges of about so many rows."""
        places = np.searchsorted(self._rows_before, np.arange(n_rows, self._rows_before[-1], n_rows)) - 1
        edges = np.unique(np.clip([low, *self._marks[places], high], low, high))
        return list(np.column_stack([edges[:-1], edges[1:]])[:, None])


@dataclass(frozen=True, eq=False)
class SavedPiece:
    path: Path
    n_rows: int
    n_bytes: int
    marks: Integers
    batch_starts: Integers
    """The first key of each record batch of the file."""

    def read(self) -> pa.Table:
        """Only the pages that are touched are read, and they are let go with the table."""
        return _mapped(self.path).replace_schema_metadata()

    def within(self, wanted: Ranges) -> pa.Table:
        """The rows with these keys, from just the batches that may hold them."""
        first, stop = np.searchsorted(self.batch_starts, [wanted[0, 0], wanted[-1, 1]]).tolist()
        return within(_mapped(self.path, range(max(first - 1, 0), stop)).replace_schema_metadata(), wanted)


def _mapped(path: Path, batches: Iterable[int] | None = None) -> pa.Table:
    try:
        with pa.memory_map(str(path)) as file:
            reader = pa.ipc.open_file(file)
            if batches is None:
                return reader.read_all()
            return pa.Table.from_batches(map(reader.get_batch, batches), reader.schema)
    except (OSError, pa.ArrowInvalid) as error:
        raise StoreError(
            f"The working file {path} cannot be read ({error}). Run vo-qsel prune --older-than 0, and start "
            "again. On a cluster, every worker must see that folder at the same path."
        ) from error


class Spool:
    """A folder of numbered pieces. Those that an earlier attempt finished are taken up, as far as the first gap.

    With ``batch_rows``, neighbouring rows lie together in a file. A few rows of hundreds of columns can then be
    read without touching a page in each column, which would come to the whole file.
    """

    def __init__(self, folder: Path, batch_rows: int | None = None) -> None:
        self._batch_rows = batch_rows
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.pieces: list[SavedPiece] = []
        self.tally: Counter[str] = Counter()
        self.notes: dict[str, None] = {}
        while self._path(len(self.pieces)).exists():
            self.take_up()

    def _path(self, number: int) -> Path:
        return self.folder / f"piece-{number:06}.arrow"

    def save(self, number: int, piece: Piece) -> None:
        """Write a piece whose rows are `keyed`. Any thread may, in any order; `take_up` then counts it in."""
        stated = {"tally": json.dumps(piece.tally), "notes": json.dumps(piece.notes)}
        rows = piece.rows.combine_chunks().replace_schema_metadata(stated)
        with written_whole(self._path(number)) as file, pa.ipc.new_file(file, rows.schema) as writer:
            writer.write_table(rows, self._batch_rows)

    def take_up(self) -> None:
        path = self._path(len(self.pieces))
        rows = _mapped(path)
        batch_starts = np.array([keys[0].as_py() for keys in rows[KEY].chunks if len(keys)], np.int64)
        self.pieces.append(
            SavedPiece(path, len(rows), path.stat().st_size, marks_of(keys_of(rows)), batch_starts)
        )
        self.tally.update(json.loads(rows.schema.metadata[b"tally"]))
        self.notes |= dict.fromkeys(json.loads(rows.schema.metadata[b"notes"]))

    def filling(self, pieces: Iterable[Piece]) -> Iterator[int]:
        """Save the pieces that come after those already here. Gives their count, first and after each."""
        yield len(self.pieces)
        for _ in in_threads(lambda numbered: self.save(*numbered), enumerate(pieces, len(self.pieces))):
            self.take_up()
            yield len(self.pieces)

    @property
    def n_rows(self) -> int:
        return sum(piece.n_rows for piece in self.pieces)

    @property
    def schema(self) -> pa.Schema:
        return self.pieces[0].read().drop_columns(KEY).schema

    def merged(self, progress: Callable[[int, int], None] | None = None) -> Iterator[pa.Table]:
        """Every row, without `KEY`, in its order and a part at a time. Ties keep the order of their saving."""
        index, limits = KeyIndex(self.pieces), np.iinfo(np.int64)
        n_bytes = sum(piece.n_bytes for piece in self.pieces)

        def gather(wanted: Ranges) -> pa.Table | None:
            parts = [within(self.pieces[number].read(), wanted) for number in index.meeting(wanted)]
            return merge(parts).drop_columns(KEY) if parts else None

        steps = index.steps(limits.min, limits.max, MERGED_BYTES * self.n_rows // (n_bytes + 1) + 1)
        for n_done, rows in enumerate(in_threads(gather, steps), 1):
            if rows:
                yield rows
            if progress:
                progress(n_done, len(steps))
