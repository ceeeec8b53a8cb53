"""Finding the tables of a FITS file, binary or ASCII, and reading any stretch of their rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO

import pyarrow as pa

from vo_qsel.errors import InputError
from vo_qsel.io.arrow.frames import FRAME_KEYWORDS, frame_of_keywords
from vo_qsel.io.arrow.metadata import ColumnInfo
from vo_qsel.io.arrow.names import unique_names
from vo_qsel.io.arrow.output_types import fixed_shape
from vo_qsel.io.embedded_metadata import Description, astropy_header, from_astropy_header, from_votable
from vo_qsel.io.reader_common import (
    Contents,
    assemble_table,
    block_bytes,
    check_table_count,
    check_width,
    contents_of,
    join_alike,
    map_if_large,
)
from vo_qsel.io.via_astropy.fits_columns import FitsColumn, decode_rows, fits_columns
from vo_qsel.io.via_astropy.fits_header import COLUMN_KEYS, VERSION_KEY, read_header, table_info

_BLOCK_BYTES = 16 << 20
_ASTROPY_YAML = re.compile(
    r"--BEGIN-ASTROPY-SERIALIZED-COLUMNS--\n(.*)--END-ASTROPY-SERIALIZED-COLUMNS--", re.DOTALL
)


def read_fits(data: Contents, max_bytes: int | None = None) -> pa.Table:
    """FITS is not compressed, so its rows need no limit beyond the file's own."""
    return pa.concat_tables(table.read(data, 0, table.n_rows) for table in _find_tables(data))


def fits_size(file: BinaryIO) -> tuple[int, int]:
    """The rows, and their bytes."""
    tables = _find_tables(contents_of(file))
    return sum(table.n_rows for table in tables), sum(table.end - table.start for table in tables)


def fits_batches(file: BinaryIO, batch_rows: int, needed: Sequence[str] | None) -> Iterator[pa.Table]:
    """An empty table with the file's columns, or the needed ones, and then its rows."""
    tables = _find_tables(contents_of(file))
    yield tables[0].read(contents_of(file), 0, 0, needed)
    for table in tables:
        step = max(batch_rows, table.fewest_rows)
        for first in range(0, table.n_rows, step):
            # A new mapping for each batch lets go of the pages that the last one read.
            yield table.read(contents_of(file), first, step, needed)


def _find_tables(data: Contents) -> list["_FitsTable"]:
    """The file's first table, and any that go on with its rows, as for each chip or hemisphere.

    A later table that shares no more than half of the first one's columns is about something else.
    """
    primary, primary_start, position = read_header(data, 0)
    found = []
    while data[position : position + 8] == b"XTENSION":
        header, start, position = read_header(data, position)
        # Compressed images, and SExtractor's copy of an image's header, are only stored as tables.
        is_image = header.get("ZIMAGE") == "T" or header.get("EXTNAME") == "LDAC_IMHEAD"
        if header.get("XTENSION") in ("BINTABLE", "A3DTABLE", "TABLE") and not is_image:
            inherited = () if header.keys() & set(FRAME_KEYWORDS) else primary.keys() & set(FRAME_KEYWORDS)
            found.append((header | {key: primary[key] for key in sorted(inherited)}, start))
    if not found:
        raise InputError("this FITS file holds no table, or ends before it.")
    if any(header.get("ZTABLE") == "T" for header, _ in found):
        raise InputError("its table is tile-compressed. Unpack it with funpack.")
    if found[0][0].get("NAXIS1") == "0":  # as in an empty table that TOPCAT saved as colfits
        raise InputError("its table is empty.")
    description = Description()
    if primary.get("VOTMETA") == "T":  # TOPCAT's FITS-plus
        description = from_votable(data[primary_start : primary_start + int(primary["NAXIS1"])])
    elif yaml := _ASTROPY_YAML.search(found[0][0]["COMMENT"]):
        # A line that ends in a backslash goes on in the next card.
        description = from_astropy_header(astropy_header(re.sub(r"(?m)^(.{70})\\\n", r"\1", yaml[1])))
    names = _names(found[0][0])
    alike = [found[0], *(pair for pair in found[1:] if 2 * len(_names(pair[0]) & names) > len(names))]
    check_table_count(len(alike))
    tables = [_FitsTable(header, start, description) for header, start in alike]
    if any(table.end > len(data) for table in tables):
        raise InputError("it ends before its last row. Fetch or save it again.")
    if len(tables) > 1:
        join_alike([table.read(data, 0, 0) for table in tables])
    return tables


def _names(header: dict[str, str]) -> set[str]:
    return {name.lower() for key, name in header.items() if key.startswith("TTYPE")}


class _FitsTable:
    """One table among a file's bytes. It does not hold them, so that a mapping of them can be let go."""

    def __init__(self, header: dict[str, str], start: int, description: Description) -> None:
        self._row_bytes, self.n_rows = int(header["NAXIS1"]), int(header["NAXIS2"])
        size = self._row_bytes * self.n_rows
        self.start, self.end = start, start + size + int(header.get("PCOUNT", 0))
        self._heap_start = start + int(header.get("THEAP", size))
        columns = list(fits_columns(header))
        check_width(len(columns))
        if self.n_rows < 0 or not 0 < columns[-1].end <= self._row_bytes:
            raise InputError(f"its columns do not fit its rows of {self._row_bytes} bytes, so it is damaged.")
        names = unique_names((column.cards.get("TTYPE", "") for column in columns), ignore_case=False)
        self._columns = dict(zip(names, columns, strict=True))
        self._info, self._description = table_info(header), description
        # TOPCAT's colfits has one row, whose every cell is a whole column, along the last axis of its TDIM.
        lengths = {column.layout.get("TDIM", "").partition(",")[2].split(",")[-1][:-1] for column in columns}
        is_one_row = self.n_rows == 1 and VERSION_KEY not in header
        is_one_row &= len(columns) > 1 or "ColFits" in header.get("STILCLAS", "")
        self._is_colfits = is_one_row and len(lengths) == 1 and all(lengths)
        self.n_rows = int(lengths.pop()) if self._is_colfits else self.n_rows
        is_read_whole = self._is_colfits or any(column.is_in_heap for column in columns)
        self.fewest_rows = max(self.n_rows, 1) if is_read_whole else 1

    def read(self, data: Contents, first: int, n_rows: int, needed: Sequence[str] | None = None) -> pa.Table:
        """Up to ``n_rows`` rows, from row ``first`` on, with all columns or the ``needed`` ones."""
        wanted = set(self._description.with_masks(needed, self._columns) if needed else self._columns)
        chosen = {name: column for name, column in self._columns.items() if name in wanted}
        columns, size = list(chosen.values()), self._row_bytes
        n_rows = min(n_rows, 1 if self._is_colfits else self.n_rows - first)
        rows = memoryview(data)[self.start + first * size :][: n_rows * size]
        has_heap = n_rows and any(column.is_in_heap for column in columns)
        heap = memoryview(data)[self._heap_start : self.end if has_heap else 0]

        def decode(block: memoryview) -> list[pa.Array]:
            arrays = decode_rows(columns, size, block, heap)
            return list(map(_colfits_cells, arrays)) if self._is_colfits else arrays

        step = max(max(_BLOCK_BYTES, 2 * block_bytes(len(columns))) // size, self.fewest_rows) * size
        blocks = [rows[start : start + step] for start in range(0, max(len(rows), 1), step)]
        arrays = map(pa.chunked_array, zip(*map_if_large(decode, blocks, len(rows)), strict=True))
        table = assemble_table(list(chosen), list(arrays), list(map(_column_info, columns)), self._info)
        return self._description.apply(table).select(needed) if needed else self._description.apply(table)


def _colfits_cells(row: pa.Array) -> pa.Array:
    cells = row.flatten()
    return cells.flatten() if fixed_shape(cells.type) == (1,) else cells


def _column_info(column: FitsColumn) -> ColumnInfo:
    info = ColumnInfo(**{part: column.cards.get(key, "") for part, key in COLUMN_KEYS.items()})
    own = {"radesys": column.cards.get("RADE", ""), "equinox": column.cards.get("EQUI", "")}
    return replace(info, frame=info.frame or str(frame_of_keywords(own))) if any(own.values()) else info
