"""Watching synchronous queries, so that abandoned and slow ones leave room for the quick."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from vo_qsel.errors import LimitError, QselError
from vo_qsel.server.adql.limits import check_not_stopped
from vo_qsel.server.quota import BusyError
from vo_qsel.settings import ServiceLimits

LONG_AFTER_S = 2.0
"""Any query may run for this long. Only a few at once may run for longer."""
_QUICK_S = 0.008

Piece = TypeVar("Piece")


def until_stopped(pieces: Iterable[Piece], stop: threading.Event) -> Iterator[Piece]:
    """The pieces of some work, ending in an error if ``stop`` is set before the last."""
    for piece in pieces:
        check_not_stopped(stop)
        yield piece


@dataclass(eq=False)
class _RunningQuery:
    client_left: Callable[[], bool]
    began: float = field(default_factory=time.monotonic)
    stop: threading.Event = field(default_factory=threading.Event)
    reason: QselError | None = None

    def end(self, reason: QselError) -> None:
        self.reason = reason
        self.stop.set()


class _QuickQueryGate:
    """Lets quick queries run one after another, and the next start once one has proved not to be quick.

    A cone is a few milliseconds of short calls that each let go of the interpreter's lock. Run side by side,
    cones lose about a fifth of their speed to handing that lock between cores.
    """

    def __init__(self) -> None:
        self._queue = threading.Lock()
        self._latest_done = threading.Event()
        self._latest_until = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        done = threading.Event()
        with self._queue:
            self._latest_done.wait(max(0, self._latest_until - time.monotonic()))
            self._latest_done, self._latest_until = done, time.monotonic() + _QUICK_S
        try:
            yield
        finally:
            done.set()


class SyncLimits:
    """Stops a query when its client leaves, its time is up, or it becomes one long query too many."""

    def __init__(self, limits: ServiceLimits) -> None:
        self._limits = limits
        self._running: list[_RunningQuery] = []
        self._gate = _QuickQueryGate()

    def close(self) -> None:
        for query in list(self._running):
            query.end(BusyError("The server is stopping. Try again later."))

    @contextmanager
    def watching(self, client_left: Callable[[], bool]) -> Iterator[threading.Event]:
        """The event that stops the work in this block, whose error then says why it was stopped."""
        query = _RunningQuery(client_left)
        self._running.append(query)
        try:
            with self._gate.turn():
                yield query.stop
        except QselError as error:
            raise (query.reason or error) from None
        finally:
            self._running.remove(query)

    def enforce(self) -> None:
        """Stop the queries that must stop. The service's watchdog calls this several times a second."""
        oldest_first = [query for query in list(self._running) if not query.stop.is_set()]
        for n_older, query in enumerate(oldest_first):
            age_s = time.monotonic() - query.began
            if query.client_left():
                query.end(LimitError("The query was stopped because its client closed the connection."))
            elif age_s > self._limits.sync_seconds:
                message = (
                    f"The query was stopped at the time limit of {self._limits.sync_seconds:g} s for "
                    "synchronous queries. Run it as an asynchronous job, which may take longer."
                )
                query.end(LimitError(message))
            elif age_s > LONG_AFTER_S and n_older >= self._limits.long_sync_queries:
                message = (
                    f"The service is already running {self._limits.long_sync_queries} long queries. "
                    "Run this one as an asynchronous job, which waits its turn, or try again later."
                )
                query.end(BusyError(message))
