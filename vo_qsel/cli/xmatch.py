"""``vo-qsel xmatch``."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vo_qsel.cli.options import request_options, scheduler_option
from vo_qsel.cli.terminal import print_notes, progress_bars
from vo_qsel.matching.request import MATCH_OPTIONS, Matching
from vo_qsel.words import number_of

if TYPE_CHECKING:
    from vo_qsel.matching.xmatch.summary import MatchSummary

_INPUT = click.Path(exists=True, path_type=Path)
_SMALLEST_USUAL_RADIUS_ARCSEC = 0.01


@click.command()
@click.argument("first", metavar="FILE1", type=_INPUT)
@click.argument("second", metavar="FILE2", type=_INPUT)
@click.option(
    "-o", "--output", required=True, type=click.Path(path_type=Path), help="The format follows the ending."
)
@request_options(MATCH_OPTIONS)
@scheduler_option
def xmatch(first: Path, second: Path, output: Path, scheduler: str | None, **options: Any) -> None:
    """Match two tables by position, and write them side by side.

    Each is a file, a folder of Parquet or FITS files, or a HATS catalogue, of any size.
    """
    from vo_qsel.io.table_files import TableFiles
    from vo_qsel.io.writing import check_output, write_table
    from vo_qsel.matching.xmatch.tables import match_tables
    from vo_qsel.parallel import in_threads

    check_output(output, [first, second])
    matching = Matching(**{keyword: value for keyword, value in options.items() if value is not None})
    left, right = in_threads(TableFiles, [first, second])
    with (
        progress_bars() as progress,
        match_tables(left, right, matching, scheduler, progress) as (rows, summary),
    ):
        write_table(rows, output)
    click.echo("\n".join(_summary_lines(summary)))
    print_notes(left.notes + right.notes)
    click.echo(f"Wrote {number_of(summary.n_rows, 'row')} to {output}")


def _summary_lines(summary: "MatchSummary") -> Iterator[str]:
    counts, radius = summary.counts, summary.matching.radius_arcsec
    matched = (counts.matched_1, counts.matched_2)
    for each, n_matched, unplaced in zip(summary.inputs, matched, summary.n_without_position, strict=True):
        rows = number_of(each.source.n_rows, "row")
        lost = f", {unplaced:,} with no usable position" if unplaced else ""
        yield f"{each.source.name}: {rows}, {n_matched:,} matched{lost} ({each.columns_taken})"
    yield f"{number_of(counts.pairs, 'pair')} within {radius:g} arcsec ({summary.matching.find})"
    if 0 < radius < _SMALLEST_USUAL_RADIUS_ARCSEC:
        yield f"Note: --radius is in arcseconds. If you meant {radius:g} degrees, give --radius {radius * 3600:g}."
    elif not counts.pairs:
        yield "Note: nothing matched. Check the columns above, and that the tables cover the same sky."
    if summary.motion_note:
        unknown = counts.pairs_motion_unknown
        flagged = f"; {number_of(unknown, 'pair is', 'pairs are')} flagged motion_unknown" if unknown else ""
        yield f"Proper motions {summary.motion_note}{flagged}"
    if summary.prior:
        fraction, systematic, better = summary.prior
        yield f"p_match takes a counterpart fraction of {fraction:.9g} and adds {systematic:g} arcsec to the errors"
        if better:
            yield f"The offsets do not fit those errors well: --systematic {better:g} fits them best"
        yield f"By p_match, expect about {summary.wrong_share:.1%} of pairs to be wrong"
        yield f"Shifted positions show that about {summary.false_match_rate:.2%} are of rows that have no counterpart"
