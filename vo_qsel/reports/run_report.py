"""What a paper needs to say of a run."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vo_qsel.errors import QselError
from vo_qsel.io.arrow.arrays import floats, ra_dec
from vo_qsel.io.arrow.metadata import SIMULATED, TableInfo
from vo_qsel.io.writing import write_atomically
from vo_qsel.models.default.model import SkyModel
from vo_qsel.models.registry import model_of_run
from vo_qsel.models.trained.labels import QUASAR
from vo_qsel.observing.completeness.function import selection_function
from vo_qsel.observing.designations import designations
from vo_qsel.observing.followup import FollowupOutcome
from vo_qsel.observing.forecast import expected_yield
from vo_qsel.options import Option
from vo_qsel.reports import page
from vo_qsel.reports.methods import methods
from vo_qsel.reports.page import Attachment, Block, Heading, Plot, Table, number
from vo_qsel.reports.selection_function import check_blocks, completeness_blocks
from vo_qsel.selection.candidates.cuts import CUT_COLUMNS, best_first, cuts_of, i_or_nearest, passes_cuts
from vo_qsel.selection.candidates.known import KNOWN_COLUMNS
from vo_qsel.selection.recipe import primary_of
from vo_qsel.selection.summary import footprint
from vo_qsel.selection.survey_choice import optical_bands
from vo_qsel.sky.regions import region_from_dict
from vo_qsel.sky.sphere import lies_across_ra_zero
from vo_qsel.store.records import Run, shareable
from vo_qsel.store.store import Store
from vo_qsel.surveys.bands import Band
from vo_qsel.surveys.declaration import load_lists, load_surveys
from vo_qsel.surveys.photometry import measurements
from vo_qsel.words import area_figure, number_of

_SHOWN_COLUMNS = ("row_id", "ra", "dec", "p_qso", "z_phot", "i0")
_MOST_POINTS, _MOST_ROWS = 20_000, 100
_OTHER_CREDITS = (
    "Reddening is from the map of Schlegel, Finkbeiner & Davis (1998), with the coefficients of Schlafly & "
    "Finkbeiner (2011), wherever the rows bring none of their own."
)
_SKY_MODEL_CREDITS = (
    "The sky model was trained on spectroscopy from SDSS and DESI, with data from the Legacy Surveys, Pan-STARRS, "
    "Gaia, 2MASS, WISE and FIRST. It drew on the catalogues of Schneider et al. (2005, 2007), Eisenstein et al. "
    "(2006), Ross et al. (2013), Perger et al. (2017), Best et al. (2018), Comparat et al. (2020), Lyke et al. "
    "(2020), Ross & Cross (2020), Yang et al. (2022) and others that its model card lists. Its number counts are "
    "from Bovy et al. (2011), Hopkins et al. (2007), Skrzypek et al. (2016) and Ahmed & Warren (2019)."
)


def run_report(store: Store, run: Run) -> str:
    """One HTML page that needs no other file."""
    title = f"Quasar selection {run.name}" + " (simulated)" * run.summary.simulated
    outcome = FollowupOutcome.of(store, run)
    sections = (
        _counts(run),
        _candidates(run, outcome),
        _area(run),
        _selection_function(run),
        _followup(outcome),
        _versions(run),
    )
    return page.as_html(title, [block for section in sections for block in section])


def write_run_report(store: Store, run: Run, path: Path) -> None:
    page.check_page_path(path, run.inputs)
    write_atomically([run_report(store, run).encode()], path)


def _counts(run: Run) -> Iterator[Block]:
    summary, cuts = run.summary, cuts_of(run)
    if summary.simulated:
        yield SIMULATED
    yield f"Searched: {summary.target}. Stored on {run.created} UTC."
    lacks_i = bool(np.isnan(i_or_nearest(run.candidates(CUT_COLUMNS))).any())
    bands = "i (z or y for dropouts)" if cuts.keep_dropouts else "i"
    conditions = [f"{'no optical magnitude or ' * lacks_i}a dereddened {bands} below {cuts.max_i:g}"]
    conditions += [] if cuts.keep_flagged else ["no flag"]
    conditions += [] if cuts.keep_extended else ["no sign of being extended"]
    yield (
        f"Of {number_of(run.table.n_rows, 'source')} scored with the model {summary.model!r}, "
        f"{number_of(summary.n_candidates, 'is a candidate: it has', 'are candidates: they have')} "
        f"{', '.join(conditions)} and a quasar probability of at least {cuts.min_p:g}."
    )
    yield Heading("Counts")
    yield Table(["Step", "Count"], [[step, f"{count:,}"] for step, count in summary.counts.items()])
    yield "A source with no counterpart is kept: the counts of counterparts are not cuts."
    for survey, rate in summary.false_match_rates.items():
        yield f"By shifted positions, {rate:.1%} of the {survey} counterparts are chance alignments."
    yield from summary.notes


def _candidates(run: Run, outcome: FollowupOutcome) -> Iterator[Block]:
    bands = _plotted_bands(run)
    wanted = ["ra", "dec", "ebv", *(kind.value for band in bands for kind in band.columns)]
    photometry = run.table.columns_among([*_SHOWN_COLUMNS, *wanted])
    candidates = run.candidates([*photometry, *run.table.columns_among(KNOWN_COLUMNS)])
    if not len(candidates):
        return
    yield Heading("Candidates")
    if model_of_run(run).holds_on_sky:
        quasars = expected_yield(floats(candidates, "p_qso"))
        yield f"The {number_of(len(candidates), 'candidate')} should hold {quasars} quasars."
    stride = len(candidates) // _MOST_POINTS + 1
    thinned = f" Positions and colours are those of one in {stride}." if stride > 1 else ""
    backdrop = run.rows(np.arange(min(run.table.n_rows, _MOST_POINTS)), [*{*CUT_COLUMNS, *photometry}])
    backdrop = backdrop.filter(passes_cuts(replace(cuts_of(run), min_p=0.0), backdrop))

    def draw(figure: Figure) -> None:
        sky, colours, redshifts = figure.subplots(1, 3)
        _draw_positions(sky, candidates[::stride])
        _draw_colours(colours, bands, backdrop, candidates[::stride], outcome.rows)
        z_phot, p_qso = floats(candidates, "z_phot"), floats(candidates, "p_qso")
        known = ~np.isnan(z_phot)  # A trained model gives no redshifts.
        redshifts.hist(z_phot[known], np.arange(0, 5.6, 0.2), weights=p_qso[known])
        redshifts.set(xlabel="z_phot", ylabel="Sum of p_qso")

    yield Plot(f"Positions, dereddened AB colours and photometric redshifts.{thinned}", draw, (9.5, 3.1))
    if len(candidates) > _MOST_ROWS:
        yield f"The best {_MOST_ROWS} are listed. vo-qsel export writes them all."
    yield _listing(candidates.slice(0, _MOST_ROWS))


def _draw_positions(axes: Axes, candidates: pa.Table) -> None:
    ra, dec = ra_dec(candidates)
    axes.plot((ra + 180) % 360 - 180 if lies_across_ra_zero(ra) else ra, dec, ".", ms=4)
    axes.set(xlabel="RA (deg)", ylabel="Dec (deg)")
    axes.invert_xaxis()
    axes.locator_params(nbins=4)


def _plotted_bands(run: Run) -> list[Band]:
    """The three bluest of the primary or, if the run lacks it, of another optical survey. Otherwise none."""
    primary = primary_of(run)
    for survey in sorted(load_surveys().values(), key=lambda survey: survey.name != primary):
        if len(bands := optical_bands(survey)) >= 3 and survey.band_roles & {*run.table.schema.names}:
            return bands[:3]
    return []


def _draw_colours(
    axes: Axes, bands: list[Band], others: pa.Table, candidates: pa.Table, observed: pa.Table
) -> None:
    if not bands:
        axes.set_axis_off()
        return
    is_quasar = np.array(observed["spec_class"]) == QUASAR
    styles: list[tuple[str, pa.Table, dict[str, Any]]] = [
        ("other sources", others, {"marker": ".", "ms": 1.5, "color": "#b8bec6"}),
        ("candidates", candidates, {"marker": ".", "ms": 4}),
        ("proved quasars", observed.filter(is_quasar), {"marker": "o", "mfc": "none", "color": "#009e73"}),
        ("proved not", observed.filter(~is_quasar), {"marker": "x", "color": "#d55e00"}),
    ]
    for label, rows, style in styles:
        if len(rows):
            blue, middle, red = (measurements(rows, band, dereddened=True).ab_mag for band in bands)
            axes.plot(blue - middle, middle - red, linestyle="", label=label, **style)
    axes.set(xlabel=f"{bands[0].name} − {bands[1].name}", ylabel=f"{bands[1].name} − {bands[2].name}")
    axes.legend(fontsize=7, handletextpad=0)


def _listing(sources: pa.Table) -> Table:
    """Sources by name or, with no position, by number; and what was found of them, if the columns are there."""
    ra, dec = ra_dec(sources)
    names = designations(np.nan_to_num(ra), np.nan_to_num(dec)).to_pylist()
    figures = [
        name for name in ("p_qso", "i0", "z_phot", "spec_z", "known_z") if name in sources.schema.names
    ]
    words = [name for name in ("spec_class", "known_class", "known_by") if name in sources.schema.names]
    rows = [
        [
            f"Source {row['row_id']}" if row["ra"] is None else name,
            *(number(row[column]) for column in figures),
            *(row[column] or "" for column in words),
        ]
        for name, row in zip(names, sources.to_pylist(), strict=True)
    ]
    return Table(["Name", *figures, *words], rows)


def _area(run: Run) -> Iterator[Block]:
    yield Heading("Area")
    if run.summary.recipe["region"] is None:
        yield "The sources came from a table, so the run has no area: its selection is that table's."
        return
    region = region_from_dict(run.summary.recipe["region"])
    primary = primary_of(run)
    label = load_surveys()[primary].label if primary in load_surveys() else primary
    yield (
        f"The region has {area_figure(region.area_deg2)} square degrees, and {label} gave sources in "
        f"{area_figure(run.summary.area_deg2 or 0)} of them. Holes smaller than a few arcminutes, as around "
        "bright stars, are not taken off."
    )
    moc = footprint(run.table.files, run.table.n_rows, region)
    yield Attachment("The MOC of that area, as FITS", f"{run.name}_moc.fits", moc.to_fits())


def _selection_function(run: Run) -> Iterator[Block]:
    yield Heading("Completeness")
    try:
        function = selection_function(run)
    except QselError as error:
        function = None
        yield f"vo-qsel completeness cannot measure it. {error.worded(Option.on_command_line)}"
    if function:
        yield from completeness_blocks(function)
    yield from check_blocks(run, function)
    yield Heading("Methods, for a paper")
    yield methods(run, function)


def _followup(outcome: FollowupOutcome) -> Iterator[Block]:
    if len(outcome.rows):
        yield Heading("Follow-up")
        yield from outcome.comparison()
        if len(outcome.rows) > _MOST_ROWS:
            yield f"The best {_MOST_ROWS} are listed. vo-qsel followup -o writes them all."
        yield _listing(
            best_first(outcome.rows.select([*_SHOWN_COLUMNS, "spec_z", "spec_class"]))[:_MOST_ROWS]
        )


def _versions(run: Run) -> Iterator[Block]:
    summary, surveys = run.summary, load_surveys() | load_lists()
    yield Heading("Versions")
    rows = [["Software", TableInfo.of(run.table.schema).provenance["software"]]]
    rows.append(["Model", f"{summary.model}, version {summary.model_version}"])
    rows += [
        [f"{name}: {key}", value] for name, stated in summary.surveys.items() for key, value in stated.items()
    ]
    yield Table(["Input", "Version"], rows)
    yield Attachment(
        "The recipe, as JSON", f"{run.name}_recipe.json", json.dumps(shareable(summary.recipe)).encode()
    )
    yield Heading("Acknowledgements owed")
    used = [
        survey
        for survey in surveys.values()
        if survey.name in summary.surveys or survey.detection_columns & set(run.table.schema.names)
    ]
    if not summary.simulated:
        yield from filter(None, (survey.acknowledgement for survey in used))
    yield _OTHER_CREDITS
    if isinstance(model_of_run(run), SkyModel):
        yield _SKY_MODEL_CREDITS
