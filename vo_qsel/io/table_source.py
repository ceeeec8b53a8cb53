"""A user's table, in memory or on disk, as the pipeline reads it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import pyarrow as pa

from vo_qsel.io.arrow.metadata import TableInfo


class TableSource(ABC):
    """Rows that can be read more than once, and a part at a time."""

    name: str
    schema: pa.Schema
    n_rows: int
    notes: Sequence[str] = ()
    """What the user should be told of how it was read."""

    @property
    @abstractmethod
    def n_bytes(self) -> int:
        """About what its rows take in memory."""

    @property
    def is_small(self) -> bool:
        """Whether it is read whole."""
        return True

    @property
    def version(self) -> str | None:
        """For provenance: text that changes when the rows do, if they are kept anywhere."""
        return None

    @abstractmethod
    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Every row at once."""

    @abstractmethod
    def parts(self, part_rows: int, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Every row, exactly so many at a time but for the last part. No rows make one empty part."""

    def release(self) -> None:  # noqa: B027 - only rows from files can be let go
        """Free any rows that are held in memory, once they are not needed again."""

    def rows_within(self, n_bytes: int) -> int:
        """How many rows take so much memory."""
        return max(n_bytes * self.n_rows // max(self.n_bytes, 1), 1)

    def schema_of(self, columns: Sequence[str] | None) -> pa.Schema:
        if columns is None:
            return self.schema
        return pa.schema(map(self.schema.field, columns), self.schema.metadata)


class TableInMemory(TableSource):
    def __init__(self, rows: pa.Table) -> None:
        self._rows, self.schema, self.n_rows = rows, rows.schema, len(rows)
        self.name = TableInfo.of(rows.schema).name

    @property
    def n_bytes(self) -> int:
        return self._rows.nbytes

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        return self._rows if columns is None else self._rows.select(columns)

    def parts(self, part_rows: int, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        # Rows first, so that an astropy table converts only the parts that are read.
        parts = (self._rows.slice(start, part_rows) for start in range(0, max(self.n_rows, 1), part_rows))
        return (part.select(self.schema.names if columns is None else columns) for part in parts)
