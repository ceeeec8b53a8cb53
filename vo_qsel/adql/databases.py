"""Embedded DuckDB databases, locked to reading the store, and lent to one query at a time.

A database to each running query gives each its own memory limit and its own uploads, and lets a cone be
answered beside a runaway.
"""

import glob
import threading
import time
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from vo_qsel.adql.extensions import add_extensions
from vo_qsel.adql.limits import QueryLimits
from vo_qsel.errors import LimitError
from vo_qsel.parallel import CORES

_MOST_IDLE = 16
_WATCH_INTERVAL_S = 0.02


class Watch:
    """When a query must end: at its time limit, or as soon as it is told to."""

    def __init__(self, timeout_s: float, stop: threading.Event | None) -> None:
        self._timeout_s, self._stop = timeout_s, stop
        self._deadline = time.monotonic() + timeout_s

    @property
    def is_over(self) -> bool:
        return bool(self._stop and self._stop.is_set()) or time.monotonic() > self._deadline

    def check(self) -> None:
        if self._stop and self._stop.is_set():
            raise LimitError("The query was stopped.")
        if self.is_over:
            raise LimitError(
                f"The query ran past its time limit of {self._timeout_s:g} s. "
                "Narrow it, or run it as an asynchronous job with a longer one."
            )


class _Database:
    def __init__(self, home: Path, limits: QueryLimits) -> None:
        self.watch: Watch | None = None
        self.connection = duckdb.connect(
            config={
                "threads": CORES,
                "memory_limit": f"{limits.memory_mb}MiB",
                # DuckDB makes this folder only if memory runs short, and removes it on closing.
                "temp_directory": str(home / f"query-{uuid.uuid4().hex}"),
                "max_temp_directory_size": f"{limits.disk_mb}MiB",
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "enable_external_file_cache": False,
            }
        )
        add_extensions(self.connection, self._check)
        self.connection.execute("SET GLOBAL TimeZone = 'UTC'")
        self.connection.execute(
            "SET GLOBAL parquet_metadata_cache = true"
        )  # It counts towards the memory limit.
        tables = str(home / "tables")  # A path is checked both as the pattern that we pass and as it is.
        self.connection.execute("SET allowed_directories = ?", [[tables, glob.escape(tables)]])
        self.connection.execute("SET enable_external_access = false")
        self.connection.execute("SET lock_configuration = true")

    def _check(self) -> None:
        if self.watch:
            self.watch.check()


class DatabasePool:
    """Opens as many databases as there are queries at once, and interrupts the queries that must end."""

    def __init__(self, home: Path, limits: QueryLimits) -> None:
        self._home, self._limits = home, limits
        self._idle: list[_Database] = []
        self._running: dict[duckdb.DuckDBPyConnection, Watch] = {}
        self._lock = threading.Lock()
        self._is_watching = False
        self._close_idle = weakref.finalize(self, _close_all, self._idle)

    @contextmanager
    def cursor(self, watch: Watch) -> Iterator[duckdb.DuckDBPyConnection]:
        """A connection whose temporary tables and views end with it."""
        with self._lock:
            database = self._idle.pop() if self._idle else None
        database = database or _Database(self._home, self._limits)
        database.watch, is_sound = watch, True
        cursor = database.connection.cursor()
        with self._lock:
            self._running[cursor] = watch
            if not self._is_watching:
                self._is_watching = True
                threading.Thread(target=self._watch, name="adql-watch", daemon=True).start()
        try:
            yield cursor
        except (duckdb.Error, OSError):
            is_sound = False
            raise
        finally:
            with self._lock:
                del self._running[cursor]
            cursor.close()
            if is_sound and self._close_idle.alive and len(self._idle) < _MOST_IDLE:
                self._idle.append(database)
            else:
                database.connection.close()

    def close(self) -> None:
        with self._lock:
            self._close_idle()

    def _watch(self) -> None:
        while True:
            time.sleep(_WATCH_INTERVAL_S)
            with self._lock:
                if not self._running:
                    self._is_watching = False
                    return
                # Again at each look, as an interruption between two statements is forgotten.
                for cursor, watch in self._running.items():
                    if watch.is_over:
                        with suppress(duckdb.Error):
                            cursor.interrupt()


def _close_all(databases: list[_Database]) -> None:
    while databases:
        databases.pop().connection.close()
