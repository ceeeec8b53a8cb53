"""Cross-matching two tables of any size: whole in memory, in one pass beside a short list, or tile by tile.

All three give the very same table.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from vo_qsel.errors import LimitError
from vo_qsel.io.arrow.arrays import parallel_take
from vo_qsel.io.table_files import LIMIT_VARIABLE, TableFiles, in_memory_bytes
from vo_qsel.io.table_source import TableSource
from vo_qsel.matching.epochs import pairs_at_common_epoch
from vo_qsel.matching.request import Matching
from vo_qsel.matching.xmatch.in_memory import match_in_memory
from vo_qsel.matching.xmatch.inputs import MatchInput
from vo_qsel.matching.xmatch.summary import MatchSummary
from vo_qsel.parallel import in_threads, on_all_cores
from vo_qsel.progress import Progress, silent
from vo_qsel.sky.pairs import Neighbours, check_radius, distinct_rows
from vo_qsel.sky.sphere import has_position

MOVING_LIST_ROWS = 300_000
"""With proper motions a short list is indexed anew for each part, so a longer one is quicker in tiles."""
PART_BYTES = 64 << 20
"""So much of the large table is compared with a short list at a time."""

_PROBABILITIES_LIMIT_FACTOR = 8
"""Probabilities cannot be tiled, so for them a table this many times the usual limit is still read whole."""


@contextmanager
def match_tables(
    left: TableSource,
    right: TableSource,
    matching: Matching,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Iterator[tuple[pa.Table | pa.RecordBatchReader, MatchSummary]]:
    """Both tables' columns, then ``sep_arcsec``, in the left table's order. Read the rows within the block."""
    check_radius(matching.radius_arcsec)
    if matching.probabilities:
        _check_fits(left, right, scheduler)
    is_whole = matching.probabilities or (left.is_small and right.is_small and not scheduler)
    inputs = [MatchInput(1, left, matching), MatchInput(2, right, matching)]
    if is_whole:
        one, two = in_threads(lambda source: source.read(), [left, right])
        table, summary = match_in_memory(inputs, one, two, matching)
        yield table.replace_schema_metadata(summary.metadata()), summary
        return
    if not scheduler and (found := _beside_a_short_list(inputs, matching, progress)):
        yield found
    else:
        from vo_qsel.matching.xmatch.tiled import match_by_tiles  # Only this way needs the store.

        with match_by_tiles(inputs, matching, scheduler, progress) as rows_and_summary:
            yield rows_and_summary


def _check_fits(left: TableSource, right: TableSource, scheduler: str | None) -> None:
    why = "Match probabilities are fitted to both tables at once"
    if scheduler:
        raise LimitError(f"{why}, so a cluster cannot share that work. Leave out the scheduler, or them.")
    for source in (left, right):
        if not source.is_small and source.n_bytes > _PROBABILITIES_LIMIT_FACTOR * in_memory_bytes():
            needed_mb = math.ceil(source.n_bytes / _PROBABILITIES_LIMIT_FACTOR / 2**20)
            raise LimitError(
                f"{why}, and {source.name} is too large for that ({source.n_bytes / 2**20:,.0f} MB). Match by "
                f"distance alone or, with memory for several times that, set {LIMIT_VARIABLE}={needed_mb}."
            )


def _beside_a_short_list(
    inputs: Sequence[MatchInput], matching: Matching, progress: Progress
) -> tuple[pa.Table, MatchSummary] | None:
    """The match made without sorting the large table, or None if that would not fit in memory or gain nothing."""
    short, large = inputs if inputs[0].source.is_small else inputs[::-1]
    source, moving = large.source, any("pmra" in each.picks for each in inputs)
    is_short = short.source.is_small and not (moving and short.source.n_rows > MOVING_LIST_ROWS)
    is_hats = isinstance(source, TableFiles) and source.hats
    if not is_short or is_hats or (large.number == 1 and matching.join != "inner"):
        return None
    whole_list = short.source.read()
    listed = short.astrometry(whole_list)
    neighbours = Neighbours(listed.ra, listed.dec, matching.radius_arcsec)

    def near_the_list(part: pa.Table) -> tuple[pa.Table, int, int]:
        own = large.astrometry(part)
        if moving:
            rows = pairs_at_common_epoch(own, listed, matching.radius_arcsec).pairs.left
        else:
            rows = np.flatnonzero(neighbours.any_near(own.ra, own.dec))
        if own.has_epochs:  # Keep one dated row, or the match might find no epochs and drop the motions.
            rows = np.append(rows, np.flatnonzero(np.isfinite(own.epochs(np.arange(len(part)))))[:1])
        return (
            parallel_take(part, pa.array(distinct_rows(rows)[0])),
            len(part),
            int(has_position(own.ra, own.dec).sum()),
        )

    kept, n_read, n_placed, n_bytes = [], 0, 0, 0
    for rows, n_rows, n_with_position in on_all_cores(
        near_the_list, source.parts(source.rows_within(PART_BYTES))
    ):
        kept.append(rows)
        n_read, n_placed, n_bytes = n_read + n_rows, n_placed + n_with_position, n_bytes + rows.nbytes
        if n_bytes > in_memory_bytes():
            return None
        progress(f"Reading {source.name}", n_read, source.n_rows)
    sides = {short.number: whole_list, large.number: pa.concat_tables(kept)}
    table, summary = match_in_memory(inputs, sides[1], sides[2], matching)
    summary.n_without_position[large.number - 1] = n_read - n_placed
    return table.replace_schema_metadata(summary.metadata()), summary
