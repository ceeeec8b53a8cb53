"""The SQLite file that says which tables exist. Several processes may hold it open."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vo_qsel.errors import StoreError

FORMAT_VERSION = 1
"""Covers this database and the folders of Parquet files that it lists."""

_SCHEMA = (
    """CREATE TABLE tables (
        schema_name TEXT NOT NULL,
        name TEXT NOT NULL COLLATE NOCASE,
        folder TEXT NOT NULL UNIQUE,
        arrow_schema BLOB NOT NULL,
        record TEXT NOT NULL,
        PRIMARY KEY (schema_name, name)
    )""",
    """CREATE TABLE followups (
        id INTEGER PRIMARY KEY,
        run TEXT NOT NULL,
        simulated INTEGER NOT NULL,
        entries TEXT NOT NULL
    )""",
    "CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL)",
    "INSERT INTO counters VALUES ('generation', 0), ('unnamed_runs', 0)",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class _Connection(sqlite3.Connection):
    def __del__(self) -> None:
        self.close()  # Each thread's connection ends with its thread.


class Database:
    """A connection for each thread, and transactions that are on disk when they end."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._local = threading.local()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """This thread's connection, on which each statement stands alone."""
        try:
            if not hasattr(self._local, "connection"):
                self._local.connection = self._connect()
            yield self._local.connection
        except sqlite3.DatabaseError as error:
            raise StoreError(
                f"The store's database {self._path} cannot be used: {error}. "
                "Check its disk and permissions, or set VO_QSEL_HOME to another folder."
            ) from error

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction that waits for other writers, and is undone by any exception."""
        with self.reading() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(
            self._path, timeout=60, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        connection.row_factory = sqlite3.Row
        if _version(connection) == 0:
            self._create(connection)
        if (version := _version(connection)) > FORMAT_VERSION:
            raise StoreError(
                f"The store in {self._path.parent} has format {version}, and this vo-qsel reads up to "
                f"format {FORMAT_VERSION}. Upgrade vo-qsel."
            )
        return connection

    def _create(self, connection: sqlite3.Connection) -> None:
        from filelock import FileLock

        # SQLite does not wait for its own lock while it changes the journal mode.
        with FileLock(self._path.with_suffix(".lock")), connection:
            if _version(connection) == 0:
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute("BEGIN IMMEDIATE")
                for statement in _SCHEMA:
                    connection.execute(statement)


def _version(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]
