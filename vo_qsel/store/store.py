"""The store: runs and published tables, which the command line and any number of servers share.

A table's files are written in a draft folder, which is renamed into place inside the transaction that
lists it. So a table is whole as soon as it is visible, and of two writers of one name, one wins.
Each folder describes itself too, so that a table which the database has lost is listed again.
"""

import difflib
import errno
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock, Timeout

from vo_qsel.errors import InputError, NameTakenError, NotFoundError, StoreError
from vo_qsel.home import home_folder
from vo_qsel.io.column_registry import declared_schema
from vo_qsel.options import Option
from vo_qsel.store.folders import Entry
from vo_qsel.store.listing import Listing
from vo_qsel.store.parquet_files import sync_folder
from vo_qsel.store.records import LISTING_FILE, Run, StoredTable, Summary

ONE_OFF = "once-"
"""Begins the name of a draft that nothing will take up again."""

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_+-]{0,63}")
_NOUNS = {"runs": "run", "catalogs": "published table"}


class Store:
    """One store folder. Safe to share between threads; names are matched without regard to case."""

    def __init__(self, home: Path | str | None = None) -> None:
        self.home = Path(home or home_folder()).absolute()
        self.drafts = self.home / "drafts"
        self.database = Listing(self.home)

    @cached_property
    def _listing(self) -> Listing:
        """The database, once it has been checked against the folders."""
        self.database.reconcile()
        return self.database

    def generation(self) -> int:
        """A number that changes whenever a table is added or deleted, by any process."""
        return self._listing.execute("SELECT value FROM counters WHERE name = 'generation'")[0][0]

    def runs(self) -> list[Run]:
        """Every run, oldest first."""
        return [_require_folder(entry).run() for entry in self.entries("runs")]

    def run(self, name: str) -> Run:
        return _require_folder(self.entry(f"runs.{name}")).run()

    def table(self, name: str) -> StoredTable:
        return _require_folder(self.entry(name)).table()

    def catalogs(self) -> list[StoredTable]:
        return [_require_folder(entry).table() for entry in self.entries("catalogs")]

    def entries(self, schema_name: str, name: str | None = None) -> list[Entry]:
        """What is listed in a schema, or under one name there, even if its folder has been lost."""
        if name is None:
            return self._listing.entries("schema_name = ?", schema_name)
        return self._listing.entries("schema_name = ? AND name = ?", schema_name, name)

    def entry(self, name: str) -> Entry:
        """A run by its bare name, or any table by ``runs.NAME`` or ``catalogs.NAME``."""
        schema_name, dot, bare = name.partition(".")
        schema_name, name = (schema_name, bare) if dot and schema_name in _NOUNS else ("runs", name)
        if found := self.entries(schema_name, name):
            return found[0]
        similar = difflib.get_close_matches(name, [entry.name for entry in self.entries(schema_name)], 1)
        hint = f"Did you mean {similar[0]!r}?" if similar else "List them with: vo-qsel runs"
        if Path(name).suffix and not similar:
            hint = f"Give its name here, not a file's. {hint}"
        raise NotFoundError(f"There is no {_NOUNS[schema_name]} named {name!r}. {hint}")

    def tables(self) -> list[StoredTable]:
        """``qsel.candidates``, each run and each published table. `runs_table` gives ``qsel.runs``."""
        runs = self.runs()
        listed = [run for run in runs if run.summary.n_candidates]
        candidates = StoredTable(
            "qsel",
            "candidates",
            declared_schema("qsel.candidates"),
            tuple(run.folder / LISTING_FILE for run in listed),
            sum(run.summary.n_candidates for run in listed),
            ("ra", "dec"),
        )
        return [candidates, *(run.table for run in runs), *self.catalogs()]

    def runs_table(self) -> pa.Table:
        rows = [
            vars(run.summary)
            | {
                "run": run.name,
                "created": run.created,
                "surveys": ",".join(run.summary.surveys),
                "n_sources": run.table.n_rows,
            }
            for run in self.runs()
        ]
        return pa.Table.from_pylist(rows, declared_schema("qsel.runs"))

    def check_free(self, schema_name: str, name: str, overwrite: bool = False) -> None:
        """Refuse a name that is malformed or in use, before any long work is done for it."""
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{name!r} cannot name a {_NOUNS[schema_name]}. Use up to 64 letters, digits and the signs "
                "_ + -, starting with a letter or a digit."
            )
        if self.entries(schema_name, name) and not overwrite:
            taken = f"There is already a {_NOUNS[schema_name]} named {name!r}."
            raise NameTakenError(
                f"{taken} Choose another name, or replace it with ", Option("overwrite", True), "."
            )

    def next_run_name(self) -> str:
        """``run1``, ``run2``, and so on. A number is never given twice, even after a deletion."""
        while True:
            name = f"run{self.database.increment('unnamed_runs')}"
            if not self.entries("runs", name):
                return name

    @contextmanager
    def draft(self, resume_key: str | None = None) -> Iterator[Path]:
        """A folder in which to write a table's files, for `add`, or a long job's pieces.

        With a key, the folder outlasts an interruption, and the next writer with that key goes on from it.
        While the first writer still runs, a second gets an empty folder of its own.
        """
        with ExitStack() as cleanup, self._explaining_faults():
            self.drafts.mkdir(parents=True, exist_ok=True)
            is_kept = False
            if resume_key:
                with suppress(Timeout):
                    cleanup.enter_context(
                        FileLock(self.drafts / f"{resume_key}.lock").acquire(blocking=False)
                    )
                    folder, is_kept = self.drafts / resume_key, True
            if not is_kept:
                folder = self.drafts / (ONE_OFF + uuid.uuid4().hex)
                cleanup.callback(folder.with_suffix(".lock").unlink, missing_ok=True)
                cleanup.enter_context(FileLock(folder.with_suffix(".lock")))  # Keeps `prune` away.
            try:
                folder.mkdir(exist_ok=True)
                yield folder
                is_kept = False
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):  # Everything else needs that room too.
                    is_kept = False
                raise
            finally:
                if not is_kept:
                    shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def _explaining_faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.filename and not Path(error.filename).is_relative_to(self.home):
                raise
            raise StoreError(
                f"The store in {self.home} cannot be written: {error}. Nothing stored before is harmed. "
                "Make room (vo-qsel prune), or set VO_QSEL_HOME to another folder."
            ) from error

    def add(
        self, draft: Path, table: StoredTable, summary: Summary | None = None, overwrite: bool = False
    ) -> Path:
        """Make a draft visible, all at once, and give its new place. Only a run has a summary.

        With ``overwrite``, a table of the same name goes in the same moment.
        """
        record: dict[str, Any] = {
            "files": [file.name for file in table.files],
            "n_rows": table.n_rows,
            "position": table.position,
            "created": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S"),
            "summary": summary and asdict(summary),
        }
        folder = self._listing.tables_folder / self._new_folder_name()
        folder.parent.mkdir(exist_ok=True)
        entry = Entry(table.schema_name, table.name, folder, table.schema.serialize().to_pybytes(), record)
        try:
            with self.database.writing():
                self.check_free(table.schema_name, table.name, overwrite)
                replaced = self.entries(table.schema_name, table.name)
                record["replaces"] = replaced[0].folder.name if replaced else None
                entry.write(draft)
                self.database.insert(entry)
                draft.rename(folder)
                sync_folder(folder.parent)
        except BaseException:
            if folder.exists() and not self.database.entries("folder = ?", folder.name):
                folder.rename(draft)
            raise
        if replaced:
            with suppress(OSError):  # The new table is stored, whatever becomes of the old one's files.
                replaced[0].remove_files()
        return folder

    def _new_folder_name(self) -> str:
        return uuid.uuid4().hex

    def delete(self, schema_name: str, name: str) -> None:
        """The files go before the database is written, which on a full disk makes room for that."""
        entry = self.entry(f"{schema_name}.{name}")
        with self._explaining_faults():
            entry.folder.mkdir(parents=True, exist_ok=True)  # A lost table needs a place for its mark.
            entry.remove_files()
        # The mark has already hidden the table, so it is deleted even if the disk is still full.
        with suppress(StoreError), self.database.writing():
            self.database.remove(entry.folder.name)


def _require_folder(entry: Entry) -> Entry:
    """A lost table is an error, since leaving it out would shorten ``qsel.candidates`` without a word."""
    if not entry.folder.is_dir():
        name = f"{entry.schema_name}.{entry.name}"
        raise StoreError(
            f"The {_NOUNS[entry.schema_name]} {entry.name!r} has lost its folder, tables/{entry.folder.name}. "
            f"Check that the store is whole. Restore that folder, or give it up with `vo-qsel delete {name}`."
        )
    return entry
