"""What lies in a table's folder, and how ours are told from files that someone else put in the store."""

import json
import os
import re
import shutil
from base64 import b64decode, b64encode
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from vo_qsel.store.parquet_files import sync_file, sync_folder, written_whole
from vo_qsel.store.records import Run, StoredTable, Summary, map_recipe_paths, with_recipe

FORMAT_VERSION = 1
"""Of a table's folder. The database that lists them has its own."""
RECORD_FILE = "record.json"
"""A copy of the table's row in the database, from which it can be listed again."""
DELETED_FILE = "deleted"
"""Stays for good in the folder of a table that the user deleted or replaced, which tells it from a lost one
whatever the age of the database. It is empty, so a full disk has room for it."""

FOLDER_NAME = re.compile(r"[0-9a-f]{32}")
INPUT_NAME = re.compile(r"[0-9a-f]{16}\.parquet")
"""A table that Python gave from memory, named by its digest."""
_OWN_FILE = re.compile(
    rf"part-\d{{6,}}\.parquet|piece-\d{{6,}}\.arrow|(candidates|listing)\.parquet|record\.json|{INPUT_NAME.pattern}"
    r"|[\w-]+\.[0-9a-f]{8}\.unfinished|\..+\.[0-9a-f]{12}\.vo-qsel-partial|duckdb_temp_.+"
)


class Entry(NamedTuple):
    """A table as the database lists it, and as its `RECORD_FILE` repeats."""

    schema_name: str
    name: str
    folder: Path
    arrow_schema: bytes
    record: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "Entry":
        stated = json.loads((folder / RECORD_FILE).read_bytes())
        if stated["format"] > FORMAT_VERSION:
            raise ValueError(f"A newer vo-qsel wrote {folder}.")
        schema = b64decode(stated["arrow_schema"])
        return cls(stated["schema_name"], stated["name"], folder, schema, stated["record"])

    def write(self, folder: Path) -> None:
        """Make the table's folder, or its draft, stand alone: put in the record, and a run's inputs from memory."""
        if summary := self.record["summary"]:
            for location in filter(
                None, [summary["recipe"]["table"], *summary["recipe"]["catalogs"].values()]
            ):
                _keep_input(Path(location), folder, home=self.folder.parents[1])
        as_text = {"folder": self.folder.name, "arrow_schema": b64encode(self.arrow_schema).decode()}
        with written_whole(folder / RECORD_FILE) as file:
            file.write(json.dumps({"format": FORMAT_VERSION} | self._asdict() | as_text).encode())
        sync_folder(folder)

    def table(self) -> StoredTable:
        record, schema = self.record, pa.ipc.read_schema(pa.py_buffer(self.arrow_schema))
        if record["summary"]:
            schema = with_recipe(schema, record["summary"]["recipe"])
        files = tuple(self.folder / name for name in record["files"])
        position = record["position"] and tuple(record["position"])
        return StoredTable(self.schema_name, self.name, schema, files, record["n_rows"], position)

    def run(self) -> Run:
        def kept_copy(location: str) -> str:
            kept = self.folder / Path(location).name
            return str(kept) if INPUT_NAME.fullmatch(kept.name) and kept.exists() else location

        summary = self.record["summary"]
        summary = summary | {"recipe": map_recipe_paths(summary["recipe"], kept_copy)}
        return Run(self.table(), self.folder, self.record["created"], Summary(**summary))

    def remove_files(self) -> None:
        """Mark and empty the table's folder, and first that of the table it replaced, in case a kill left it."""
        for name in filter(None, [self.record.get("replaces"), self.folder.name]):
            with suppress(FileNotFoundError):
                (self.folder.with_name(name) / DELETED_FILE).touch()
                sync_folder(self.folder.with_name(name))
                remove_own(self.folder.with_name(name))


def is_deleted(folder: Path) -> bool:
    return (folder / DELETED_FILE).exists()


def _keep_input(path: Path, folder: Path, home: Path) -> None:
    source = path if path.is_relative_to(home) else home / "cache" / "tables" / path.name  # 0.2.0's place.
    if INPUT_NAME.fullmatch(path.name) and source.exists() and not (folder / path.name).exists():
        try:
            sync_file(source)
            os.link(source, folder / path.name)
        except OSError:  # Some file systems have no hard links.
            with source.open("rb") as original, written_whole(folder / path.name) as copy:
                shutil.copyfileobj(original, copy)


def remove_file(path: Path) -> int:
    """Gives the bytes freed. Another process may have been first, and Windows keeps a file that is open."""
    with suppress(FileNotFoundError, PermissionError, IsADirectoryError):
        n_bytes = path.stat().st_size
        path.unlink()
        return n_bytes
    return 0


def remove_own(folder: Path) -> int:
    """Remove the files that we write in a folder, and the folder if that empties it. Gives the bytes freed."""
    freed = 0
    for parent, _, names in os.walk(folder, topdown=False):
        freed += sum(remove_file(Path(parent, name)) for name in names if _OWN_FILE.fullmatch(name))
        with suppress(OSError):
            Path(parent).rmdir()
    return freed
