"""The part of a region where SDSS really gave sources, which may be less than was asked for."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vo_qsel.sky import healpix, ranges
from vo_qsel.sky.regions import Moc, Region
from vo_qsel.store.parts import SKY_INDEX, read_batches

_FINEST_ORDER = 11  # 1.7′ cells
_SOURCES_IN_A_CELL = 8  # Chance then leaves one cell in 3,000 empty.


def footprint(files: Sequence[Path], n_sources: int, region: Region) -> Moc:
    """The region, less the cells that hold no source. Cells are as fine as the sources' density allows."""
    occupied = [np.empty(0, np.int64)]
    for batch in read_batches(files, [SKY_INDEX]):
        occupied.append(_distinct(batch.column(0).to_numpy() >> healpix.shift_to(_FINEST_ORDER)))
    cells, order = _distinct(np.concatenate(occupied)), _FINEST_ORDER
    while order and n_sources < _SOURCES_IN_A_CELL * len(cells):
        cells, order = _distinct(cells >> 2), order - 1
    return Moc(ranges.intersection(ranges.of_cells(cells, order), region.outline))


def _distinct(rising: np.ndarray) -> np.ndarray:
    return rising[np.diff(rising, prepend=-1) != 0]
