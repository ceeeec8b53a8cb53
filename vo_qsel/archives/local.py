"""A survey's rows from a file on this machine."""

import mmap
import zlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.archives.recognise import recognise
from vo_qsel.archives.surveys import Survey
from vo_qsel.errors import InputError
from vo_qsel.progress import Progress, silent
from vo_qsel.sky import healpix, ranges
from vo_qsel.sky.regions import Region
from vo_qsel.tables.arrays import floats
from vo_qsel.tables.metadata import TableInfo
from vo_qsel.tables.reading import read_table

_INDEX_ORDER = 6
"""The finest order whose cells fit 16 bits, which NumPy sorts by radix."""
_CROWDED_ROWS = 256


class LocalCatalog:
    """A file held in memory, with its rows indexed by sky cell."""

    is_local = True

    def __init__(self, survey: Survey, path: Path, overrides: Mapping[str, str]) -> None:
        self._survey, self._path = survey, path
        table = read_table(path)
        self.simulated = "simulated" in TableInfo.of(table.schema).provenance
        try:
            self._sources, self.taken, self.notes = recognise(table, overrides, survey)
        except InputError as error:
            raise InputError(
                f"{path}, given as {survey.label}: {_scoped_advice(str(error), survey)}"
            ) from error
        self._n_unplaced = self._sources["ra"].null_count
        if self._n_unplaced == len(table) > 0:
            raise InputError(
                f"No row of {path} has a usable position in {self.taken['ra']!r} and {self.taken['dec']!r}. "
                f"Name the right columns with --column {survey.name}.ra=NAME --column {survey.name}.dec=NAME."
            )
        if self._n_unplaced:
            self.notes.append(f"{self._n_unplaced:,} rows of {path.name} have no usable position: not used.")

        self._ra, self._dec = floats(self._sources, "ra"), floats(self._sources, "dec")
        cells = healpix.nested_index(self._ra, self._dec, _INDEX_ORDER).astype(np.uint16)  # -1 goes last.
        self._rows_by_cell = np.argsort(cells, kind="stable")
        self._cell_starts = np.append(
            0, np.cumsum(np.bincount(cells, minlength=healpix.n_cells(_INDEX_ORDER)))
        )

    def fetch(self, region: Region, margin_arcsec: float = 0.0, progress: Progress = silent) -> pa.Table:
        """Rows in the file's order."""
        margin_deg = margin_arcsec / 3600
        cells = ranges.cells_touched(region.index_ranges(margin_deg), _INDEX_ORDER)
        is_inner = self._cell_starts[cells + 1] - self._cell_starts[cells] > _CROWDED_ROWS
        # A crowded cell that is inside at 64 spots is taken whole: a few rows too many, and none to test.
        spots = healpix.cell_centres(healpix.descendants(cells[is_inner], 3).reshape(-1), _INDEX_ORDER + 3)
        is_inner[is_inner] = region.contains(*spots, margin_deg).reshape(-1, 64).all(axis=1)
        inner, edge = cells[is_inner], self._rows_in(cells[~is_inner])
        edge = edge[region.contains(self._ra[edge], self._dec[edge], margin_deg)]
        rows = np.concatenate([self._rows_in(inner), edge])
        if len(rows) == len(self._sources):
            return self._sources
        if len(rows) * 200 < len(self._sources):
            return self._sources.take(np.sort(rows))
        is_wanted = np.zeros(len(self._sources), bool)  # For many rows, quicker than sorting them.
        is_wanted[rows] = True
        return self._sources.take(np.flatnonzero(is_wanted))

    def count(self, region: Region) -> int:
        cover = region.index_ranges()
        cells = ranges.cells_touched(cover, _INDEX_ORDER)
        if len(cells) > 1:
            return int((self._cell_starts[cells + 1] - self._cell_starts[cells]).sum())
        rows = self._rows_in(cells)
        return int(ranges.holds(cover, healpix.nested_index(self._ra[rows], self._dec[rows])).sum())

    def _rows_in(self, cells: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._rows_by_cell[ranges.consecutive(self._cell_starts[cells], self._cell_starts[cells + 1])]

    def provenance(self) -> dict[str, str]:
        stated = {"file": self._path.name, "rows": str(len(self._sources)), "digest": self._digest}
        return stated | ({"rows_without_position": str(self._n_unplaced)} if self._n_unplaced else {})

    @cached_property
    def _digest(self) -> str:
        """A checksum notices a changed file, which is all that is needed, and costs little."""
        with self._path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return f"crc32:{zlib.crc32(content):08x}:{len(content)}"


def _scoped_advice(message: str, survey: Survey) -> str:
    """A bare ``--column ra=`` is about the primary table, so advice on a survey's file names the survey."""
    for role in ("ra", "dec"):
        message = message.replace(f"--column {role}=", f"--column {survey.name}.{role}=")
    return message
