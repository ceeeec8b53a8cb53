"""A hashed grid for finding the sources in a small box of RA and Dec.

The sky is cut into zones of Dec, and each zone into cells of RA. Cells are far too many to list, so each zone
starts at a scrambled slot of a table about as long as the catalogue, and its cells follow one another from
there. Time and memory then depend on the number of sources, not on how they are spread over the sky.

Every compiled loop that reads the grid is in this file, as Numba's cache does not see edits to other files.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vo_qsel.errors import LimitError
from vo_qsel.parallel import kernel, over_rows
from vo_qsel.sky.sphere import Floats, Integers, Mask

MAX_SOURCES = 500_000_000  # Slots are counted in 32 bits.
CHUNK_ROWS = 1 << 16
RA, DEC, ROW = 0, 1, 2

_BLOCK_ROWS = 512
_BATCH_CANDIDATES = 8192
_BOXES_PER_REACH = 4
_SCRAMBLER = 0x2545F4914F6CDD1D  # Multiplying by a large odd number spreads neighbouring integers apart.
_SMALLEST_CELL_DEG = 1e-8
_LAST_RA_DEG = float(np.nextafter(360.0, 0.0))


class Grid(NamedTuple):
    """Sources sorted by slot. Those with no position come last, in a slot that is never searched."""

    sources: Floats
    """Shape (n, 3): RA in [0, 360), Dec and row number, side by side so that one read fetches all."""
    starts: NDArray[np.int32]
    """Where each slot begins in ``sources``."""
    slot_mask: int
    zones_per_deg: float
    cells_per_deg: float


@kernel()
def _is_position(ra_deg: float, dec_deg: float) -> bool:
    return abs(dec_deg) <= 90.0 and math.isfinite(ra_deg)


@kernel()
def _wrap_ra(ra_deg: float) -> float:
    """One RA in [0, 360)."""
    return ra_deg if 0.0 <= ra_deg < 360.0 else ra_deg % 360.0 % 360.0


@kernel()
def _least_cosine(dec_deg: float) -> float:
    """A lower bound of cos(dec), within 16% of it, that costs no trigonometry; 0 at and past a pole."""
    from_pole = max(90.0 - abs(dec_deg), 0.0) * (np.pi / 180)
    return from_pole * (1.0 - from_pole * from_pole / 6)


@kernel()
def _zone_layout(zone: int, zones_per_deg: float, cells_per_deg: float) -> tuple[int, float]:
    """A zone's first slot, before masking, and its cells for each degree of RA."""
    scrambled = zone * _SCRAMBLER
    scrambled = (scrambled ^ scrambled >> 29) * _SCRAMBLER >> 32
    return scrambled, cells_per_deg * _least_cosine((zone + 0.5) / zones_per_deg - 90.0)


@kernel()
def _find_slots(ra_deg: Floats, dec_deg: Floats, grid: Grid, slots: NDArray[np.int32]) -> None:
    for row in range(len(slots)):
        if _is_position(ra_deg[row], dec_deg[row]):
            zone = int((dec_deg[row] + 90.0) * grid.zones_per_deg)
            first, scale = _zone_layout(zone, grid.zones_per_deg, grid.cells_per_deg)
            slots[row] = first + int(_wrap_ra(ra_deg[row]) * scale) & grid.slot_mask
        else:
            slots[row] = grid.slot_mask + 1


@kernel()
def _count_places(slots: NDArray[np.int32], starts: NDArray[np.int32]) -> None:
    """A counting sort: turn each row's slot into its place in the sorted order."""
    for row in range(len(slots)):
        starts[slots[row]] += 1
    for slot in range(1, len(starts)):
        starts[slot] += starts[slot - 1]
    for row in range(len(slots) - 1, -1, -1):
        starts[slots[row]] -= 1
        slots[row] = starts[slots[row]]


@kernel()
def _place_sources(
    ra_deg: Floats, dec_deg: Floats, first_row: int, places: NDArray[np.int32], sources: Floats
) -> None:
    for row in range(len(places)):
        place = places[row]
        sources[place, RA] = _wrap_ra(ra_deg[row])
        sources[place, DEC] = dec_deg[row]
        sources[place, ROW] = first_row + row


def build_grid(ra_deg: Floats, dec_deg: Floats, height_deg: float, width_deg: float) -> Grid:
    """Index `flat` positions in cells of about this size."""
    n_rows = len(ra_deg)
    if n_rows > MAX_SOURCES:
        raise LimitError(f"A table of {n_rows:,} rows is past the {MAX_SOURCES:,} that are matched at once.")
    n_slots = 1 << max((2 * n_rows).bit_length(), 4)
    per_deg = (1 / max(size, _SMALLEST_CELL_DEG) for size in (height_deg, width_deg))
    grid = Grid(np.empty((n_rows, 3)), np.zeros(n_slots + 1, np.int32), n_slots - 1, *per_deg)
    slots = np.empty(n_rows, np.int32)
    over_rows(
        lambda rows: _find_slots(ra_deg[rows], dec_deg[rows], grid, slots[rows]), n_rows, 4 * CHUNK_ROWS
    )
    _count_places(slots, grid.starts)
    over_rows(
        lambda rows: _place_sources(ra_deg[rows], dec_deg[rows], rows.start, slots[rows], grid.sources),
        n_rows,
        4 * CHUNK_ROWS,
    )
    return grid


@kernel()
def _gather(
    grid: Grid, west: float, east: float, south: float, north: float, found: Integers, count: int, most: int
) -> int:
    """Add the places of the sources in a box to the ``count`` in ``found``, up to ``most``; give the new count.

    The box holds its edges. It may run past RA 0 or 360, or past a pole, where it ends.
    """
    if east - west >= 360.0:
        west, east = 0.0, _LAST_RA_DEG  # Not 360, or the sources at RA 0 would be found twice.
    first_zone = int((max(south, -90.0) + 90.0) * grid.zones_per_deg)
    last_zone = int((min(north, 90.0) + 90.0) * grid.zones_per_deg)
    for turn in range(-1 if east >= 360.0 else 0, 2 if west < 0.0 else 1):
        low, high = max(west + 360.0 * turn, 0.0), min(east + 360.0 * turn, 360.0)
        for zone in range(first_zone, last_zone + 1):
            first, scale = _zone_layout(zone, grid.zones_per_deg, grid.cells_per_deg)
            slot = first + int(low * scale) & grid.slot_mask
            n_slots = min(int(high * scale) - int(low * scale), grid.slot_mask) + 1
            while n_slots > 0:  # Twice, if the run of slots passes the end of the table.
                stop = min(slot + n_slots, grid.slot_mask + 1)
                for place in range(grid.starts[slot], grid.starts[stop]):
                    ra, dec = grid.sources[place, RA], grid.sources[place, DEC]
                    in_box = (dec >= south) & (dec <= north) & (ra >= low) & (ra <= high)
                    if in_box and count < most and int((dec + 90.0) * grid.zones_per_deg) == zone:
                        found[count] = place
                        count += 1
                    if count == most:
                        return count
                slot, n_slots = 0, n_slots - (stop - slot)
    return count


@kernel()
def _half_sides(dec: float, radius_deg: float) -> tuple[float, float]:
    """Half the width in RA, and half the height, of a box that holds the whole of a cone."""
    radius = radius_deg + 1e-12
    return min(radius / max(_least_cosine(abs(dec) + radius), 1e-300), 360.0), radius


@kernel()
def _rows_worth_searching(grid: Grid, ra: Floats, dec: Floats, radius_deg: float) -> Mask:
    """Which of a block of positions might have a source within the radius.

    A search mostly waits for memory. These loops have no branch that depends on what they read, so the
    processor fetches for many rows at once, and the searches that follow find their sources in its cache.
    """
    promising = np.zeros(len(ra), np.bool_)
    # A run is the slots, and later the sources, that one row needs from one zone.
    owners, firsts, stops = np.empty((3, 2 * len(ra) + 1), np.int64)
    n_runs = 0
    for row in range(len(ra)):
        width, height = _half_sides(dec[row], radius_deg)
        west, east = ra[row] - width, ra[row] + width
        if not (west >= 0.0 and east < 360.0 and abs(dec[row]) + height < 90.0):
            promising[row] = _is_position(ra[row], dec[row])
            continue
        low_zone = int((dec[row] - height + 90.0) * grid.zones_per_deg)
        high_zone = int((dec[row] + height + 90.0) * grid.zones_per_deg)
        for upper in range(2):
            first, scale = _zone_layout(low_zone + upper, grid.zones_per_deg, grid.cells_per_deg)
            slot = first + int(west * scale) & grid.slot_mask
            stop = slot + int(east * scale) - int(west * scale) + 1
            promising[row] |= (stop > grid.slot_mask) | (high_zone > low_zone + 1)
            owners[n_runs], firsts[n_runs], stops[n_runs] = row, slot, min(stop, grid.slot_mask + 1)
            n_runs += low_zone + upper <= high_zone
    n_filled = 0
    for run in range(n_runs):
        first, stop = grid.starts[firsts[run]], grid.starts[stops[run]]
        owners[n_filled], firsts[n_filled], stops[n_filled] = owners[run], first, stop
        n_filled += first < stop
    for run in range(n_filled):
        row, first, last = owners[run], firsts[run], stops[run] - 1
        nearest = min(abs(grid.sources[first, DEC] - dec[row]), abs(grid.sources[last, DEC] - dec[row]))
        promising[row] |= (nearest <= radius_deg + 2e-12) | (last - first > 1)
    return promising


@kernel()
def candidates(
    grid: Grid, ra: Floats, dec: Floats, radius_deg: float, most_each: int
) -> tuple[Integers, Integers, int]:
    """Up to ``most_each`` sources for each position, from a box that holds the cone around it.

    It gives each candidate's position and its place in the grid, and how many positions it searched. It stops
    after the position that fills a batch, so that the caller finds the sources still in the processor's cache.
    """
    rows, places = np.empty((2, _BATCH_CANDIDATES + most_each), np.int64)
    count = 0
    for block in range(0, len(ra), _BLOCK_ROWS):
        end = block + _BLOCK_ROWS
        for row in block + np.flatnonzero(
            _rows_worth_searching(grid, ra[block:end], dec[block:end], radius_deg)
        ):
            x, y = _wrap_ra(ra[row]), dec[row]
            width, height = _half_sides(y, radius_deg)
            stop = _gather(
                grid, x - width, x + width, y - height, y + height, places, count, count + most_each
            )
            while count < stop:
                rows[count] = row
                count += 1
            if count >= _BATCH_CANDIDATES:
                return rows[:count], places[:count], int(row) + 1
    return rows[:count], places[:count], len(ra)


@kernel()
def _corners_filled(
    grid: Grid, west: float, east: float, south: float, north: float, reach: float, found: Integers
) -> bool:
    """Whether every point of a box has a source within reach to its NE, NW, SE and SW."""
    least_dec = 0.0 if south < 0.0 < north else min(abs(south), abs(north))
    ra_reach = reach / math.sin(math.radians(90.0 - least_dec))
    for corner in range(4):
        low, high = (east, west + ra_reach) if corner & 1 else (east - ra_reach, west)
        bottom, top = (north, south + reach) if corner & 2 else (north - reach, south)
        if not _gather(grid, low, high, bottom, top, found, 0, 1):
            return False
    return True


@kernel()
def is_surrounded(grid: Grid, ra: Floats, dec: Floats, reach: float, max_dec: float, known: Integers) -> Mask:
    """Which positions, up to ``max_dec`` from the equator, have a source in each of four squares around them.

    Most share the answer for a small box around them. ``known`` is a hash table of those answers, each as
    ``box << 1 | answer``. It starts as -1, its length is a power of two, and threads may share it.
    """
    out, found = np.zeros(len(ra), np.bool_), np.empty(1, np.int64)
    boxes_per_deg = _BOXES_PER_REACH / reach
    for row in range(len(out)):
        if not (math.isfinite(ra[row]) and abs(dec[row]) <= max_dec):
            continue
        own_ra, zone = _wrap_ra(ra[row]), int((dec[row] + 90.0) * boxes_per_deg)
        scale = boxes_per_deg * _least_cosine((zone + 0.5) / boxes_per_deg - 90.0)
        column = int(own_ra * scale)
        box, slot = zone << 30 | column, (zone * _SCRAMBLER >> 32) + column & len(known) - 1
        verdict = known[slot]  # Read once: another thread may put another box in the slot.
        if verdict >> 1 != box:
            west, east = column / scale - 1e-9, (column + 1) / scale + 1e-9
            south, north = zone / boxes_per_deg - 90.0 - 1e-9, (zone + 1) / boxes_per_deg - 90.0 + 1e-9
            verdict = box << 1 | _corners_filled(grid, west, east, south, north, reach, found)
            known[slot] = verdict
        out[row] = verdict & 1 == 1 or _corners_filled(grid, own_ra, own_ra, dec[row], dec[row], reach, found)
    return out
