"""The report that compares models on labelled rows."""

import tomllib
from collections.abc import Iterator
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from vo_qsel.io.arrow.arrays import floats
from vo_qsel.models.evaluation import Evaluation
from vo_qsel.models.trained import metrics
from vo_qsel.models.trained.labels import BL_LAC, Labelled, classes_in_words
from vo_qsel.reports.page import Block, Heading, Plot, Table, number, per_cent
from vo_qsel.sky.sphere import Mask
from vo_qsel.surveys.photometry import optical

MAX_CLASSES_SHOWN = 8


@cache
def published(paper: str) -> dict[str, Any]:
    """A paper's own figures."""
    return tomllib.loads(Path(__file__).with_name("published.toml").read_text("utf-8"))[paper]


def verdict(gain: metrics.Measured, gained: str = "holds", lost: str = "the reverse holds") -> str:
    """Whether a claimed gain is seen, at two standard errors."""
    if abs(gain.value) <= 2 * gain.error:
        return "no clear difference"
    return gained if gain.value > 0 else lost


def evaluation_report(evaluation: Evaluation, threshold: float) -> Iterator[Block]:
    yield from sample_blocks(evaluation.labelled)
    yield from metric_blocks(evaluation, threshold)
    yield from selection_blocks(evaluation)
    yield from class_blocks(evaluation, threshold)
    yield from error_blocks(evaluation, threshold)


def sample_blocks(labelled: Labelled) -> Iterator[Block]:
    yield f"{len(labelled.classes):,} rows of {labelled.origin}: {classes_in_words(labelled.counts)}."
    yield from labelled.notes


def metric_blocks(evaluation: Evaluation, threshold: float) -> Iterator[Block]:
    yield Heading(f"Selecting p_qso ≥ {threshold:g} (per cent, with standard errors)")
    rows = []
    for name, p_qso in evaluation.p_qso.items():
        measured = metrics.measure(evaluation.labelled.is_quasar, p_qso, threshold)
        rows.append([name, *(per_cent(*measured[metric]) for metric in metrics.METRICS)])
    yield Table(["Model", *metrics.METRICS.values()], rows)
    yield metrics.METRICS_LEGEND
    yield metrics.CLASS_MIX_CAVEAT


def selection_blocks(evaluation: Evaluation) -> Iterator[Block]:
    labelled = evaluation.labelled
    wanted = {"": labelled.is_quasar}
    if BL_LAC in labelled.counts:
        wanted[", with BL Lacs"] = labelled.is_quasar | (labelled.classes == BL_LAC)
    rows = [
        [
            name + suffix,
            *(per_cent(*each) for each in metrics.efficiency_at(is_wanted, p_qso)),
            number(metrics.normalised_error(is_wanted, p_qso), digits=3),
        ]
        for name, p_qso in evaluation.p_qso.items()
        for suffix, is_wanted in wanted.items()
    ]
    yield Heading("Purity at a given completeness (per cent)")
    yield Table(
        ["Model", *(f"At {level:.0%}" for level in metrics.COMPLETENESS_LEVELS), "Normalised error"], rows
    )
    yield "The normalised error is 0 for a perfect model, and 1 for one that knows only the mix of classes."
    yield Plot(
        "Left: purity (efficiency) against completeness, at thresholds of 0, 0.05 ... 0.95 from right to left. "
        "Right: calibration, the share of quasars at each p_qso. Bars are binomial errors.",
        partial(_draw_selection, evaluation),
    )


def class_blocks(evaluation: Evaluation, threshold: float) -> Iterator[Block]:
    labelled = evaluation.labelled
    shown = list(labelled.counts)[:MAX_CLASSES_SHOWN]
    rows = []
    for kind in shown:
        members, count = labelled.classes == kind, labelled.counts[kind]
        passing = [(p_qso[members] >= threshold).sum() for p_qso in evaluation.p_qso.values()]
        rows.append([f"{kind} ({count:,})", *map(per_cent, *metrics.share(passing, count))])
    yield Heading(f"Share of each class with p_qso ≥ {threshold:g} (per cent)")
    yield Table(["Class", *evaluation.p_qso], rows)
    yield Plot(
        "The distribution of p_qso in each class.",
        partial(_draw_classes, evaluation, shown),
        (9.5, 2.7 * -(-len(shown) // 4)),
    )


def error_blocks(evaluation: Evaluation, threshold: float) -> Iterator[Block]:
    labelled, rows = evaluation.labelled, []
    for (one, one_p), (other, other_p) in combinations(evaluation.p_qso.items(), 2):
        first, second, both = metrics.error_overlap(labelled.is_quasar, one_p, other_p, threshold)
        gain = metrics.mean_difference(*((p >= threshold) == labelled.is_quasar for p in (one_p, other_p)))
        shared = per_cent(both / first if first else None, digits=0)
        rows.append([f"{one}, {other}", f"{first:,}", f"{second:,}", f"{both:,}", shared, per_cent(*gain)])
    if rows:
        yield Heading("How far the errors overlap")
        wrong = ["First wrong", "Second wrong", "Both wrong", "Both / first (%)"]
        yield Table(["Models", *wrong, "First's gain in accuracy"], rows)
    r_mag = optical(labelled.sources).mag[:, 2]
    panels = [
        ("Quasars", "Redshift", floats(labelled.sources, "spec_z"), labelled.is_quasar),
        ("Quasars", "r", r_mag, labelled.is_quasar),
        ("Other objects", "r", r_mag, ~labelled.is_quasar),
    ]
    if known := [panel for panel in panels if np.isfinite(panel[2][panel[3]]).any()]:
        yield Plot(
            "Misclassification against redshift and magnitude. Above: all rows (grey) and the "
            "misclassified, each scaled to unit sum. Below: the share that is misclassified.",
            partial(_draw_errors, evaluation, known, threshold),
            (9.5, 5.2),
        )


def _draw_selection(evaluation: Evaluation, figure: Figure) -> None:
    left, right = figure.subplots(1, 2)
    is_quasar = evaluation.labelled.is_quasar
    right.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    for name, p_qso in evaluation.p_qso.items():
        (completeness, across), (efficiency, up) = metrics.selection_curve(is_quasar, p_qso)
        left.errorbar(completeness, efficiency, up, across, ".-", linewidth=1, label=name)
        right.errorbar(*metrics.binned_share(p_qso, is_quasar, np.linspace(0, 1, 11)), fmt=".-", linewidth=1)
    left.set(xlabel="Completeness", ylabel="Purity")
    right.set(xlabel="p_qso", ylabel="Share of quasars")
    left.legend()


def _draw_classes(evaluation: Evaluation, shown: list[str], figure: Figure) -> None:
    across = min(len(shown), 4)
    for place, kind in enumerate(shown, 1):
        axes = figure.add_subplot(-(-len(shown) // across), across, place)
        for name, p_qso in evaluation.p_qso.items():
            axes.hist(
                p_qso[evaluation.labelled.classes == kind], 10, range=(0, 1), histtype="step", label=name
            )
        axes.set(title=kind[:30], xlabel="p_qso", ylabel="Rows")
    figure.axes[0].legend(loc="upper center")


def _draw_errors(
    evaluation: Evaluation,
    panels: list[tuple[str, str, metrics.Floats, Mask]],
    threshold: float,
    figure: Figure,
) -> None:
    grid = figure.subplots(2, len(panels), sharex="col", squeeze=False)
    for (above, below), (title, quantity, values, members) in zip(grid.T, panels, strict=True):
        members = members & np.isfinite(values)
        own = values[members]
        edges = np.histogram_bin_edges(
            own, min(20, len(own) // 15 + 1), tuple(np.quantile(own, [0.002, 0.998]))
        )
        above.stairs(np.histogram(own, edges)[0] / len(own), edges, fill=True, color="0.85")
        for name, p_qso in evaluation.p_qso.items():
            wrong = ((p_qso >= threshold) != evaluation.labelled.is_quasar)[members]
            line = below.errorbar(*metrics.binned_share(own, wrong, edges), fmt=".-", linewidth=1)
            counts = np.histogram(own[wrong], edges)[0]
            above.stairs(counts / max(wrong.sum(), 1), edges, label=name, color=line[0].get_color())
        above.set(title=title, ylabel="Share of rows")
        below.set(xlabel=quantity, ylabel="Share misclassified")
    grid[0, 0].legend()
