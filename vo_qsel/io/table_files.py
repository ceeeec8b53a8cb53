"""A table that may not fit in memory: one file, a folder of Parquet or FITS files, or a HATS catalogue."""

import hashlib
import mmap
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from isal import isal_zlib

from vo_qsel.errors import InputError
from vo_qsel.io.arrow.metadata import ColumnInfo, TableInfo
from vo_qsel.io.hats import Cell, Hats
from vo_qsel.io.reader_common import reading
from vo_qsel.io.reading import outline, read_batches, read_table
from vo_qsel.io.table_source import TableInMemory, TableSource
from vo_qsel.parallel import in_threads, on_all_cores

LIMIT_VARIABLE = "VO_QSEL_IN_MEMORY_MB"

_DEFAULT_LIMIT_MB = 256
_FEW_COLUMNS_SHARE = 0.05
"""So few of a Parquet file's columns are read alone, as the others may never be needed."""
_BOOKKEEPING = re.compile(
    r"[._].*|(readme|licen[cs]e|manifest|(md5|sha\d+)sums?)(\..*)?|data_thumbnail\.parquet|thumbs\.db"
    r"|.*\.(crc|md5|sha\d*)(sum)?|.*\.(md|log|json|html|pdf|png|py|ipynb|sh)",
    re.IGNORECASE,
)
_FOLDER_ENDINGS = (".fits.gz", ".fit.gz")  # Others are told by their content.


def in_memory_bytes() -> float:
    """The largest table that is read whole."""
    typed = os.environ.get(LIMIT_VARIABLE) or _DEFAULT_LIMIT_MB
    try:
        return float(typed) * 2**20
    except ValueError:
        raise InputError(f"{LIMIT_VARIABLE} is {typed!r}, but must be a number of megabytes.") from None


@dataclass(frozen=True)
class TableFile:
    path: Path
    stamp: tuple[int, int]
    """Its size and when it was last changed."""
    n_rows: int
    n_bytes: int
    """About what its rows take in memory."""
    cell: Cell | None = None


class TableFiles(TableSource):
    """The rows of a folder's files, end to end in order of name; those of HATS in sky order.

    Raises
    ------
    InputError
        If a file cannot be read, is neither a table nor bookkeeping, or has other columns than the first.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.name, self.is_folder = self.path.name, self.path.is_dir()
        self.notes: list[str] = []
        self._is_streamed, self._is_columnar = self.is_folder, False
        with reading(str(path)):
            self.hats = Hats.find(self.path) if self.is_folder else None
            paths = self._list_files() if self.is_folder else [self.path]
        # A lone file's reader may load a library, which no other thread should do.
        described = list((in_threads if self.is_folder else map)(self._describe, paths))
        if self.hats:
            described.sort(key=lambda pair: pair[0].cell[1] / 4 ** pair[0].cell[0] if pair[0].cell else 0)
        self.files = [file for file, _ in described]
        self.schema = _common_schema(self.files, [schema for _, schema in described])
        self.n_rows = sum(file.n_rows for file in self.files)
        if self.hats:
            with reading(str(path)):
                self.hats.check_whole([file.cell for file in self.files if file.cell], self.n_rows)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the rows out when this is sent to another process, which reads them for itself."""
        return {name: value for name, value in vars(self).items() if name != "_all_rows" or self._is_pipe}

    @property
    def _is_pipe(self) -> bool:
        return not (self.is_folder or self.path.is_file())

    @cached_property
    def n_bytes(self) -> int:
        return sum(file.n_bytes for file in self.files)

    def _list_files(self) -> list[Path]:
        tables: list[Path] = []
        others: list[Path] = []
        for path in _walk(self.hats.dataset if self.hats else self.path, set()):
            (others if _BOOKKEEPING.fullmatch(path.name) else tables).append(path)
        if others and not self.hats:
            names = ", ".join(str(path.relative_to(self.path)) for path in others[:5])
            more = f" and {len(others) - 5:,} more" if len(others) > 5 else ""
            self.notes.append(f"Not read in {self.path.name}, as their names are not tables': {names}{more}.")
        if not tables:
            raise InputError("it holds no Parquet or FITS file.")
        return tables

    def _describe(self, path: Path) -> tuple[TableFile, pa.Schema]:
        if found := outline(path):
            form, n_rows, n_bytes, schema = found
            self._is_streamed, self._is_columnar = True, form.name == "parquet"
        elif self.is_folder and not path.name.lower().endswith(_FOLDER_ENDINGS):
            raise InputError(
                f"{path} is neither Parquet nor FITS, and would be left out. Convert it, or move it out of "
                f"{self.path}."
            )
        else:
            table = read_table(path) if self._is_streamed else self._all_rows
            n_rows, n_bytes, schema = len(table), table.nbytes, table.schema
        with reading(str(self.path)):
            cell = self.hats.cell_of(path) if self.hats else None
        return TableFile(path, _stamp(path), n_rows, n_bytes, cell), schema

    @cached_property
    def _all_rows(self) -> pa.Table:
        """Every row. A lone file that is not Parquet or FITS can be read no other way, and a pipe only once."""
        return self._read(None) if self._is_streamed else read_table(self.path)

    def release(self) -> None:
        if not self._is_pipe:
            vars(self).pop("_all_rows", None)

    @property
    def is_small(self) -> bool:
        return self.n_bytes <= in_memory_bytes() or not self._is_streamed

    @cached_property
    def digest(self) -> str:
        """Changes when a file is added, removed, renamed or written. No row is read for it."""
        listing = [(file.path.relative_to(self.path).as_posix(), file.stamp) for file in self.files]
        return hashlib.sha256(repr(listing).encode()).hexdigest()[:16]

    @cached_property
    def version(self) -> str:
        """For provenance: a CRC of the contents or, where reading them all would be slow, the `digest`."""
        if not self.is_small:
            return f"listing:{self.digest}"
        checksum = 0
        for file in (file for file in self.files if file.path.is_file()):
            with (
                file.path.open("rb") as opened,
                mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data,
            ):
                checksum = isal_zlib.crc32(data, checksum)
        return f"crc32:{checksum:08x}:{sum(file.stamp[0] for file in self.files)}"

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        if self._is_streamed and "_all_rows" not in vars(self):
            return self._read(columns)
        return self._all_rows if columns is None else self._all_rows.select(columns)

    def _read(self, columns: Sequence[str] | None) -> pa.Table:
        return pa.concat_tables(on_all_cores(lambda file: self.read_file(file, columns), self.files))

    def read_file(self, file: TableFile, columns: Sequence[str] | None = None) -> pa.Table:
        batches = self._batches(file, max(file.n_rows, 1), columns)
        return pa.Table.from_batches(batches, self.schema_of(columns))

    def parts(self, part_rows: int, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        are_few = columns is not None and len(columns) < _FEW_COLUMNS_SHARE * len(self.schema)
        if self.is_small and not (self._is_columnar and are_few and "_all_rows" not in vars(self)):
            yield from TableInMemory(self._all_rows).parts(part_rows, columns)
            return
        waiting = pa.Table.from_batches([], self.schema_of(columns))
        for file in self.files:
            for batch in self._batches(file, part_rows, columns):
                waiting = pa.concat_tables([waiting, pa.Table.from_batches([batch])])
                if len(waiting) >= part_rows:
                    yield waiting.slice(0, part_rows)
                    waiting = pa.Table.from_batches(waiting.slice(part_rows).to_batches(), waiting.schema)
        if len(waiting) or not self.n_rows:
            yield waiting

    def _batches(
        self, file: TableFile, n_rows: int, columns: Sequence[str] | None
    ) -> Iterator[pa.RecordBatch]:
        schema = self.schema_of(columns)
        if _stamp(file.path) != file.stamp:
            raise InputError(
                f"{file.path} is not as it was when the work began: its size or its time differs. Start again "
                "once it is complete. A copy on another machine must keep its time, as rsync -a does."
            )
        if n_rows >= file.n_rows and len(schema) == len(self.schema):
            batches = read_table(file.path).to_batches()  # From mapped memory, which is quicker.
        else:
            batches = read_batches(file.path, n_rows, schema.names)
        for batch in batches:
            if len(batch):
                yield pa.RecordBatch.from_arrays(batch.select(schema.names).columns, schema=schema)


def _stamp(path: Path) -> tuple[int, int]:
    with reading(str(path)):
        status = path.stat()
    return status.st_size, status.st_mtime_ns


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Files in the order that people count them, with part2 before part10. Links are followed."""
    for path in sorted(folder.iterdir(), key=_counting_order):
        if (real := path.resolve()) in seen:
            raise InputError(f"{path} leads to {real}, which would be read twice. Remove the link.")
        seen.add(real)
        if path.is_dir() and not path.name.startswith((".", "_")):
            yield from _walk(path, seen)
        else:
            yield path


def _counting_order(path: Path) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), path.name), path.name


def _common_schema(files: Sequence[TableFile], schemas: Sequence[pa.Schema]) -> pa.Schema:
    """The first file's columns, and what all the files say alike of where they came from."""

    def columns(schema: pa.Schema) -> dict[str, str]:
        return {
            field.name: " ".join(f"{field.type} {info.unit} {info.frame.removeprefix('ICRS')}".split())
            for field, info in zip(schema, map(ColumnInfo.of, schema), strict=True)
        }

    first, info = columns(schemas[0]), TableInfo.of(schemas[0])
    provenance, simulated = info.provenance, {}
    for file, schema in zip(files, schemas, strict=True):
        if (own := columns(schema)) != first:
            name = next(name for name in first | own if first.get(name) != own.get(name))
            raise InputError(
                f"The files of a folder must have the same columns, but {name!r} is "
                f"{first.get(name, 'absent')} in {files[0].path} and {own.get(name, 'absent')} in {file.path}. "
                "Write them alike, or keep them in different folders."
            )
        stated = TableInfo.of(schema).provenance
        provenance = {key: value for key, value in provenance.items() if stated.get(key) == value}
        if "simulated" in stated:  # One such file is enough.
            simulated = {"simulated": stated["simulated"]}
    return schemas[0].with_metadata(replace(info, provenance=provenance | simulated).metadata)
