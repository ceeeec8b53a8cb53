"""Cross-matching tables of any size, a tile of sky at a time, to the very rows of a match in memory.

A tile answers for the rows inside it, and reads both tables as far around as those answers can depend on.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from vo_qsel.cluster import workers
from vo_qsel.io.arrow.arrays import floats, ra_dec, reader_of
from vo_qsel.io.column_registry import declared_table
from vo_qsel.io.table_files import TableFiles
from vo_qsel.matching.best_pairs import choose_pairs
from vo_qsel.matching.epochs import Astrometry, EpochPairs, pairs_at_common_epoch
from vo_qsel.matching.request import Matching
from vo_qsel.matching.xmatch.inputs import MOTION_ROLES, MatchInput, settle_motion
from vo_qsel.matching.xmatch.joining import join_pairs
from vo_qsel.matching.xmatch.summary import MatchCounts, MatchSummary
from vo_qsel.progress import Progress
from vo_qsel.sky import healpix
from vo_qsel.sky.pairs import Pairs, count_distinct
from vo_qsel.sky.ranges import Ranges
from vo_qsel.sky.regions import AllSky
from vo_qsel.sky.sorted.blocks import KEY, keys_of
from vo_qsel.sky.sorted.external_sort import Spool, TileResult, job_name
from vo_qsel.sky.sorted.sorting import ROW, sort_by_position, sorted_copy_name
from vo_qsel.sky.sphere import ARCSEC_PER_DEG, Mask
from vo_qsel.sky.tiles import Tile, adaptive_tiles
from vo_qsel.store.store import Store
from vo_qsel.surveys.columns.astrometry import read_astrometry
from vo_qsel.surveys.columns.header import ColumnChoices, chosen_names

TILE_BYTES = 64 << 20
"""A tile is split until neither table's rows in it, nor their pairs, take more."""

_FIRST_MARGIN_STEPS = 4


@contextmanager
def match_by_tiles(
    inputs: Sequence[MatchInput], matching: Matching, scheduler: str | None, progress: Progress
) -> Iterator[tuple[pa.RecordBatchReader, MatchSummary]]:
    """The rows are to be read within the block. For tables on disk, finished tiles survive an interruption."""
    copies = [sorted_copy_name(each.source) for each in inputs if isinstance(each.source, TableFiles)]
    resume_key = job_name("xmatch", *copies, matching, TILE_BYTES) if len(copies) == 2 else None
    with workers(scheduler) as spread, Store().draft(resume_key) as folder:
        job = _Tiling(inputs, matching, folder, progress)
        pieces, spool = job.pieces(), Spool(folder / "matches")
        for n_done in spool.append_all(spread(job.work, pieces[len(spool.tiles) :])):
            progress("Matching", n_done, len(pieces))
        summary = job.summary(MatchCounts.total(spool.counts))
        schema = spool.schema.with_metadata(summary.metadata())
        yield reader_of(schema, spool.merged(partial(progress, "Writing"))), summary


class _Tiling:
    def __init__(
        self, inputs: Sequence[MatchInput], matching: Matching, folder: Path, progress: Progress
    ) -> None:
        self._matching, self._inputs = matching, inputs
        self._tables = [
            sort_by_position(
                each.source,
                partial(
                    _with_positions,
                    {role: pick for role, pick in each.picks.items() if role not in MOTION_ROLES},
                ),
                folder / f"sorted-{each.number}",
                progress,
                position=(each.picks["ra"].name, each.picks["dec"].name),
            )
            for each in inputs
        ]
        one, two = self._motion_extremes(progress)
        self._undated = settle_motion(one, two)
        self._moving = one.has_motions or two.has_motions
        travel_arcsec = max(one.travel_arcsec(two).max(), two.travel_arcsec(one).max())
        self._step_deg = 1.001 * (matching.radius_arcsec + travel_arcsec) / ARCSEC_PER_DEG
        """No two rows of a pair stand further apart."""

    def _motion_extremes(self, progress: Progress) -> Iterator[Astrometry]:
        """For each table, rows with its greatest speed at its first, its last and its default epoch."""
        any_motions = any("pmra" in each.picks for each in self._inputs)
        for each in self._inputs:
            files = each.source
            picks = {role: each.picks[role] for role in MOTION_ROLES if role in each.picks}
            first, last, speed, n_read = np.nan, np.nan, 0.0, 0
            for part in files.parts(1 << 20, chosen_names(picks)) if any_motions and picks else ():
                rows = declared_table(read_astrometry(part, picks))
                first = np.fmin.reduce(floats(rows, "epoch"), initial=first)
                last = np.fmax.reduce(floats(rows, "epoch"), initial=last)
                speed = np.fmax.reduce(np.hypot(floats(rows, "pmra"), floats(rows, "pmdec")), initial=speed)
                progress(f"Reading motions of {files.name}", n_read := n_read + len(part), files.n_rows)
            values = {"epoch": [first, last, np.nan], "pmra": [speed] * 3, "pmdec": [0.0] * 3}
            columns = {"ra": [0.0] * 3, "dec": [0.0] * 3} | {role: values[role] for role in picks}
            yield Astrometry(declared_table(columns), each.defaults)

    def pieces(self) -> list[Tile | Ranges]:
        """Tiles and, for a left join, batches of the left rows that have no position."""
        left, right = self._tables
        limits = [each.source.rows_within(TILE_BYTES) for each in self._inputs]
        finest = healpix.order_wider_than(max(_FIRST_MARGIN_STEPS * self._step_deg, 1e-3))
        circle_deg2 = math.pi * (self._matching.radius_arcsec / ARCSEC_PER_DEG) ** 2

        def fullness(tile: Tile) -> float:
            n_left, n_right = (table.count(tile, self._step_deg) for table in (left, right))
            if not (n_left and (n_right or self._matching.join != "inner")):
                return 0
            n_pairs = n_left * n_right * circle_deg2 / healpix.cell_area_deg2(tile.order)
            return max(n_left / limits[0], n_right / limits[1], n_pairs / min(limits))

        unplaced = left.steps_without_position(limits[0]) if self._matching.join != "inner" else []
        return [*adaptive_tiles(AllSky(), fullness, finest), *unplaced]

    def work(self, piece: Tile | Ranges) -> TileResult:
        """Match one piece, widening its margin until no row beyond it could change its own rows' pairs."""
        cell, n_steps = piece.cell if isinstance(piece, Tile) else piece, _FIRST_MARGIN_STEPS
        while True:
            if isinstance(piece, Tile):
                # A left row outside the tile is only a rival: it is written by its own tile.
                left = self._tables[0].rows(
                    piece, n_steps * self._step_deg, chosen_names(self._inputs[0].picks)
                )
                right = self._tables[1].rows(piece, n_steps * self._step_deg)
            else:
                left, right = self._tables[0].in_order(piece), self._tables[1].no_rows
            own_left, own_right = (_holds(cell, rows) for rows in (left, right))
            one, two = self._astrometry(left, 1), self._astrometry(right, 2)
            met = pairs_at_common_epoch(one, two, self._matching.radius_arcsec)
            if self._matching.find != "best" or _steps_needed(met.pairs, own_left, own_right) <= n_steps:
                break
            n_steps *= 2
        chosen = np.flatnonzero(
            choose_pairs(met.pairs, one.side, two.side, self._matching.find, met.pairs.sep_arcsec)
        )
        partners = met.pairs.right[chosen]
        chosen = chosen[own_left[met.pairs.left[chosen]]]
        tally = MatchCounts(
            matched_1=count_distinct(met.pairs.left[chosen]),
            matched_2=count_distinct(partners[own_right[partners]]),
            pairs=len(chosen),
            pairs_motion_unknown=int(met.motion_unknown[chosen].sum()),
        )
        return TileResult(self._join(left, right, own_left, met, chosen), tally)

    def _astrometry(self, rows: pa.Table, number: int) -> Astrometry:
        # Rows alike in every value are told apart by their last column, ROW, as in memory by their order.
        found = self._inputs[number - 1].astrometry(rows.drop_columns(KEY))
        found.has_motions &= self._moving
        return found

    def _join(
        self, left: pa.Table, right: pa.Table, own_left: Mask, met: EpochPairs, chosen: np.ndarray
    ) -> pa.Table:
        """The output's rows, in its order, with the left row's number as their key."""
        # Neighbours' rows come before and after the tile's own. Without them Arrow often has no chunks to join.
        first, stop = (own_left.argmax(), len(left) - own_left[::-1].argmax()) if own_left.any() else (0, 0)
        left, own_left = left[first:stop], own_left[first:stop]
        pairs = met.pairs._replace(left=met.pairs.left - first)
        left_numbers, right_numbers = left[ROW].to_numpy(), right[ROW].to_numpy()
        keys = left_numbers[pairs.left[chosen]]
        if not (keys[1:] > keys[:-1]).all():
            chosen = chosen[np.lexsort((right_numbers[pairs.right[chosen]], keys))]
        pairs = pairs.take(chosen)
        if self._matching.join != "inner":
            kept = np.flatnonzero(own_left)
            kept = kept[np.argsort(left_numbers[kept])]
            left = left.take(kept)
            pairs = pairs._replace(left=np.searchsorted(left_numbers[kept], left_numbers[pairs.left]))
        rows = join_pairs(
            left.drop_columns(KEY),
            right.drop_columns([KEY, ROW]),
            pairs,
            {},
            self._matching.join,
            keys_of(left) >= 0,
            met.motion_unknown[chosen] if self._moving else None,
        )
        return rows.drop_columns(ROW).append_column(KEY, rows[ROW])

    def summary(self, counts: MatchCounts) -> MatchSummary:
        n_unplaced = [table.n_without_position for table in self._tables]
        return MatchSummary(self._matching, self._inputs, counts, n_unplaced, self._moving, self._undated)


def _with_positions(picks: ColumnChoices, rows: pa.Table) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    return rows, *ra_dec(declared_table(read_astrometry(rows, picks)))


def _holds(cell: Ranges, rows: pa.Table) -> Mask:
    chunks = (chunk.to_numpy() for chunk in rows[KEY].chunks)
    return np.concatenate(
        [np.empty(0, bool), *((keys >= cell[0, 0]) & (keys < cell[0, 1]) for keys in chunks)]
    )


def _steps_needed(pairs: Pairs, own_left: Mask, own_right: Mask) -> int:
    """How many pairs wide a margin must be for the one-to-one choice of a tile's own rows to be final.

    Whether a pair is taken depends on those that share a row with it and are no further apart, and on theirs
    in turn. Such a chain is followed outwards until it ends; one step more shows that nothing continues it.
    """
    is_reached, n_steps = own_left[pairs.left] | own_right[pairs.right], 1
    widest_left, widest_right = np.full(len(own_left), -1.0), np.full(len(own_right), -1.0)
    while is_reached.any():
        reached, pairs, n_steps = pairs.take(is_reached), pairs.take(~is_reached), n_steps + 1
        np.maximum.at(widest_left, reached.left, reached.sep_arcsec)
        np.maximum.at(widest_right, reached.right, reached.sep_arcsec)
        is_reached = pairs.sep_arcsec <= np.maximum(widest_left[pairs.left], widest_right[pairs.right])
    return n_steps
