"""The part of a run's report that shows its selection function, and its checks on the sky."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.figure import Figure

from vo_qsel.io.arrow.arrays import floats
from vo_qsel.observing.completeness.function import Z_EDGES, Z_RANGES, SelectionFunction
from vo_qsel.reports.page import Block, Heading, Plot, Table
from vo_qsel.selection.candidates.checks import Checks, disagreement
from vo_qsel.selection.candidates.cuts import CUT_COLUMNS, limited_magnitude, passes_cuts
from vo_qsel.store.records import Run
from vo_qsel.words import number_of

_EVERYTHING = np.array([0, np.inf])


def completeness_blocks(function: SelectionFunction) -> Iterator[Block]:
    yield " ".join(function.in_words())
    yield Plot(
        "The selection function, from simulated quasars. Cells with too few of them are blank.",
        lambda figure: draw_selection_function(figure, function),
        (9.5, 3.1),
    )
    yield Table(*function.coarse())
    yield from function.notes
    yield f"vo-qsel completeness {function.run.name} -o FILE writes it as a table."


def draw_selection_function(figure: Figure, function: SelectionFunction) -> None:
    i_edges, (against_z, against_i, both) = function.i_edges, figure.subplots(1, 3)
    against_z.stairs(function.binned(Z_EDGES, _EVERYTHING)[0][:, 0], Z_EDGES, baseline=None, lw=2)
    against_z.set(xlabel="Redshift", ylabel="Completeness", ylim=(0, 1.02))
    for low, high in Z_RANGES[1:4]:
        shares = function.binned(np.array([low, high]), i_edges)[0][0]
        against_i.plot((i_edges[1:] + i_edges[:-1]) / 2, shares, ".-", label=f"z = {low:g} to {high:g}")
    against_i.set(xlabel="Dereddened i", ylim=(0, 1.02))
    against_i.legend(fontsize=7)
    cells = both.pcolormesh(Z_EDGES, i_edges, function.binned(Z_EDGES, i_edges)[0].T, vmin=0, vmax=1)
    figure.colorbar(cells, label="Completeness")
    both.set(xlabel="Redshift", ylabel="Dereddened i")


def check_blocks(run: Run, function: SelectionFunction | None) -> Iterator[Block]:
    checks = Checks(**run.summary.checks)
    if lines := checks.in_words():
        yield Heading("Checks on the sky")
        yield from (f"{line.text} {line.alarm}".strip() for line in lines)
    if function and function.is_of_runs_model and checks.known_quasars:
        yield from _known_against(function)


def _known_against(function: SelectionFunction) -> Iterator[str]:
    """Known quasars beside the selection function at their own redshifts and magnitudes."""
    reader = function.run.table.reader(["known_class", "known_z", *CUT_COLUMNS])
    known = pa.Table.from_batches(
        [batch.filter(pc.equal(batch["known_class"], "QSO")) for batch in reader], reader.schema
    )
    chances = function.at(floats(known, "known_z"), limited_magnitude(function.cuts, known))
    has_cell = ~np.isnan(chances)
    n_known, n_kept = int(has_cell.sum()), int(passes_cuts(function.cuts, known)[has_cell].sum())
    if n_known:
        forecast = float(chances[has_cell].sum())
        verdicts = {
            -1: "These disagree: the selection function is too hopeful for such quasars.",
            0: "The difference is not significant.",
            1: "These disagree: known quasars are kept more often, as may be if they were found by similar colours.",
        }
        yield (
            f"Of {number_of(n_known, 'known quasar')} with a redshift and a magnitude, "
            f"{number_of(n_kept, 'is a candidate', 'are candidates')}, where "
            f"the selection function forecasts {forecast:,.1f}. {verdicts[disagreement(n_kept, forecast, n_known)]}"
        )
