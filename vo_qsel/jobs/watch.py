"""Watching synchronous queries, so that abandoned and slow ones leave room for the quick."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from vo_qsel.errors import LimitError, QselError
from vo_qsel.jobs.quota import BusyError
from vo_qsel.settings import ServiceLimits

LONG_AFTER_S = 2.0
"""Any query may run for this long. Only a few at once may run for longer."""
_TICK_S = 0.2


@dataclass(eq=False)
class _Watched:
    client_left: Callable[[], bool]
    began: float = field(default_factory=time.monotonic)
    stop: threading.Event = field(default_factory=threading.Event)
    reason: QselError | None = None


class SyncWatch:
    """Stops a query when its client leaves, its time is up, or it becomes one long query too many."""

    def __init__(self, limits: ServiceLimits) -> None:
        self._limits = limits
        self._watched: list[_Watched] = []
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="query watch", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        for query in list(self._watched):
            _stop(query, BusyError("The server is stopping. Try again later."))

    @contextmanager
    def watching(self, client_left: Callable[[], bool]) -> Iterator[threading.Event]:
        """The event that stops the work in this block, whose error then says why it was stopped."""
        query = _Watched(client_left)
        self._watched.append(query)
        try:
            yield query.stop
        except QselError as error:
            raise (query.reason or error) from None
        finally:
            self._watched.remove(query)

    def _watch(self) -> None:
        while not self._closed.wait(_TICK_S):
            oldest_first = [query for query in list(self._watched) if not query.stop.is_set()]
            for place, query in enumerate(oldest_first):
                if reason := self._reason_to_stop(query, place):
                    _stop(query, reason)

    def _reason_to_stop(self, query: _Watched, n_older: int) -> QselError | None:
        age_s = time.monotonic() - query.began
        if query.client_left():
            return LimitError("The query was stopped because its client closed the connection.")
        if age_s > self._limits.sync_seconds:
            return LimitError(
                f"The query was stopped at the time limit of {self._limits.sync_seconds:g} s for synchronous "
                "queries. Run it as an asynchronous job, which may take longer."
            )
        if age_s > LONG_AFTER_S and n_older >= self._limits.long_sync_queries:
            return BusyError(
                f"The service is already running {self._limits.long_sync_queries} long queries. "
                "Run this one as an asynchronous job, which waits its turn, or try again later."
            )
        return None


def _stop(query: _Watched, reason: QselError) -> None:
    query.reason = reason
    query.stop.set()
