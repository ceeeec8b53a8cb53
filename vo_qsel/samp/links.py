"""Which run's sources the desktop's tables hold, so that a row there is a source here."""

import threading
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vo_qsel.store.records import Run

_REMEMBERED = 100


@dataclass(frozen=True)
class Link:
    """One table, as some clients hold it."""

    table_id: str
    run: Run
    row_ids: NDArray[np.int64]
    """The ``row_id`` of each of the table's rows."""
    client_ids: frozenset[str]

    def rows_of(self, row_ids: ArrayLike) -> list[str]:
        """Where these sources are in the table, as SAMP wants row numbers: text, from 0."""
        return [str(row) for row in np.flatnonzero(np.isin(self.row_ids, row_ids))]


class Links:
    """The most recent links. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._links: list[Link] = []

    def add(self, link: Link) -> None:
        with self._lock:
            self._links = [link, *self._links][:_REMEMBERED]

    def of_table(self, table_id: object) -> Link | None:
        return next((link for link in self._links if link.table_id == table_id), None)

    def newest(self, run: Run, client_id: str) -> Link | None:
        """The last table of a run that went to a client."""
        held = (
            link for link in self._links if link.run.folder == run.folder and client_id in link.client_ids
        )
        return next(held, None)
