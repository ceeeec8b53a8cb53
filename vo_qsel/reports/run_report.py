"""What a paper needs to say of a run."""

import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vo_qsel.archives.surveys import load_surveys
from vo_qsel.models.registry import DEFAULT_MODEL
from vo_qsel.models.sky_completeness import Completeness, completeness
from vo_qsel.models.sky_model import SkyModel
from vo_qsel.reports.page import Attachment, Block, Heading, Plot, Table, as_html, check_page_path, per_cent
from vo_qsel.selection.cuts import cuts_of
from vo_qsel.selection.followup import Outcome
from vo_qsel.selection.footprint import footprint
from vo_qsel.selection.forecast import expected_yield
from vo_qsel.sky.regions import region_from_dict
from vo_qsel.store.records import Run
from vo_qsel.store.store import Store
from vo_qsel.tables.arrays import floats
from vo_qsel.tables.metadata import SIMULATED, TableInfo
from vo_qsel.tables.writing import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEWEST_QUASARS = 10
"""A cell of the selection function with fewer is left blank."""
_OTHER_CREDITS = (
    "Reddening is from the map of Schlegel, Finkbeiner & Davis (1998), with the coefficients of Schlafly & "
    "Finkbeiner (2011), wherever the rows bring none of their own."
)
_SKY_MODEL_CREDITS = (
    "The sky model was trained on SDSS spectroscopy, with data from 2MASS, WISE and FIRST, including the "
    "catalogues of Schneider et al. (2005, 2007), Eisenstein et al. (2006), Ross et al. (2013) and Comparat et "
    "al. (2020). Its number counts are from Bovy et al. (2011) and Hopkins et al. (2007)."
)


def run_report(store: Store, run: Run) -> str:
    """One HTML page that needs no other file."""
    title = f"Quasar selection {run.name}" + " (simulated)" * run.summary.simulated
    sections = (_counts(run), _area(run), _selection_function(run), _followup(store, run), _versions(run))
    return as_html(title, [block for section in sections for block in section])


def write_run_report(store: Store, run: Run, path: Path) -> None:
    check_page_path(path)
    write_atomically([run_report(store, run).encode()], path)


def _counts(run: Run) -> Iterator[Block]:
    summary, candidates = run.summary, run.candidates()
    if summary.simulated:
        yield SIMULATED
    yield f"Searched: {summary.target}. Stored on {run.created} UTC."
    yield Heading("Counts")
    yield Table(["Step", "Count"], [[step, f"{count:,}"] for step, count in summary.counts.items()])
    yield "A source with no counterpart is kept: the counts of counterparts are not cuts."
    if summary.model == DEFAULT_MODEL:
        yield f"The {len(candidates):,} candidates should hold {expected_yield(floats(candidates, 'p_qso'))} quasars."
    for survey, rate in summary.false_match_rates.items():
        yield f"By shifted positions, {rate:.1%} of the {survey} counterparts are chance alignments."
    yield from summary.notes

    def draw(figure: "Figure") -> None:
        sky, colours, redshifts = figure.subplots(1, 3)
        ra, g = floats(candidates, "ra"), floats(candidates, "g0")
        crosses_zero = np.nanmax(ra, initial=0) - np.nanmin(ra, initial=360) > np.ptp(
            (np.nan_to_num(ra) + 180) % 360
        )
        sky.plot((ra + 180) % 360 - 180 if crosses_zero else ra, floats(candidates, "dec"), ".", ms=3)
        sky.set(xlabel="RA (deg)", ylabel="Dec (deg)")
        sky.invert_xaxis()
        sky.locator_params(nbins=4)
        colours.plot(floats(candidates, "u0") - g, g - floats(candidates, "r0"), ".", ms=3)
        colours.set(xlabel="u − g", ylabel="g − r")
        redshifts.hist(
            floats(candidates, "z_phot"), np.arange(0, 5.6, 0.2), weights=floats(candidates, "p_qso")
        )
        redshifts.set(xlabel="z_phot", ylabel="Sum of p_qso")

    if len(candidates):
        yield Plot(
            "The candidates: positions, dereddened colours and photometric redshifts.", draw, (9.5, 3.1)
        )


def _area(run: Run) -> Iterator[Block]:
    yield Heading("Area")
    if run.summary.recipe["region"] is None:
        yield "The sources came from a table, so the run has no area: its selection is that table's."
        return
    region = region_from_dict(run.summary.recipe["region"])
    yield (
        f"The region has {region.area_deg2:,.5g} square degrees, and SDSS gave sources in {run.summary.area_deg2:,.5g} "
        "of them. Holes smaller than a few arcminutes, as around bright stars, are not taken off."
    )
    moc = footprint(run.table.files, run.table.n_rows, region)
    yield Attachment("The MOC of that area, as FITS", f"{run.name}_moc.fits", moc.to_fits())


def _selection_function(run: Run) -> Iterator[Block]:
    yield Heading("Completeness")
    if run.summary.model != DEFAULT_MODEL:
        yield (
            f"No known quasars are kept with the model {run.summary.model!r}. Measure its completeness against "
            "redshift and magnitude on a labelled table, with vo-qsel evaluate."
        )
        return
    cuts = cuts_of(run)
    known = completeness(cuts.min_p, (-np.inf, cuts.max_i))
    yield (
        f"The share of known quasars, none of them used in training, that are unflagged and reach p_qso = "
        f"{cuts.min_p:g} within the magnitude limit. They are scored as point sources, from SDSS colours alone, "
        "so resolved quasars (mostly below z = 0.5) are not counted as lost, nor is the gain from other surveys "
        "counted. The figures inherit the gaps of the known quasars that they rest on: kinds that SDSS's own "
        "targeting missed, such as red quasars and many at z = 2.5 to 3, are missing from them too, so the true "
        "completeness is lower."
    )
    if run.summary.model_version != SkyModel.load().version:
        yield "The run used another prior or an earlier sky model; these figures are for the one now installed."
    # Only the bins that the magnitude limit reaches.
    n_bins = int(np.searchsorted(known.i_edges[:-1], cuts.max_i))
    known = Completeness(
        known.z_edges, known.i_edges[: n_bins + 1], known.kept[:, :n_bins], known.total[:, :n_bins]
    )
    if not n_bins:
        return
    cells = _share(known.kept, known.total)
    by_z, by_i = (_share(known.kept.sum(axis), known.total.sum(axis)) for axis in (1, 0))

    def draw(figure: "Figure") -> None:
        against_z, against_i, both = figure.subplots(1, 3)
        against_z.stairs(by_z, known.z_edges, baseline=None, lw=2)
        against_z.set(xlabel="Redshift", ylabel="Completeness", ylim=(0, 1.02))
        against_i.stairs(by_i, known.i_edges, baseline=None, lw=2)
        against_i.set(xlabel="Dereddened i", ylim=(0, 1.02))
        figure.colorbar(both.pcolormesh(known.z_edges, known.i_edges, cells.T, vmin=0, vmax=1))
        both.set(xlabel="Redshift", ylabel="Dereddened i")

    yield Plot(
        f"Completeness. Bins with fewer than {_FEWEST_QUASARS} known quasars are blank.", draw, (9.5, 3.1)
    )
    yield Table(
        ["Per cent, by z and i", *_bin_names(known.i_edges), "All", "Quasars"],
        [
            [name, *(per_cent(cell, digits=0) for cell in (*row, overall)), f"{total:,.0f}"]
            for name, row, overall, total in zip(
                _bin_names(known.z_edges), cells, by_z, known.total.sum(1), strict=True
            )
        ],
    )


def _share(kept: np.ndarray, total: np.ndarray) -> np.ndarray:
    return kept / np.where(total >= _FEWEST_QUASARS, total, np.nan)


def _bin_names(edges: np.ndarray) -> list[str]:
    return [f"{low:g}–{high:g}" for low, high in pairwise(edges)]


def _followup(store: Store, run: Run) -> Iterator[Block]:
    if len((outcome := Outcome.of(store, run)).rows):
        yield Heading("Follow-up")
        yield from outcome.comparison()


def _versions(run: Run) -> Iterator[Block]:
    summary, surveys = run.summary, load_surveys()
    yield Heading("Versions")
    rows = [["Software", TableInfo.of(run.table.schema).provenance["software"]]]
    rows.append(["Model", f"{summary.model}, version {summary.model_version}"])
    rows += [
        [f"{name}: {key}", value] for name, stated in summary.surveys.items() for key, value in stated.items()
    ]
    yield Table(["Input", "Version"], rows)
    yield Attachment("The recipe, as JSON", f"{run.name}_recipe.json", json.dumps(summary.recipe).encode())
    yield Heading("Acknowledgements owed")
    used = [
        survey
        for survey in surveys.values()
        if survey.name in summary.surveys or set(survey.measurements) & set(run.table.schema.names)
    ]
    if not summary.simulated:
        yield from filter(None, (survey.acknowledgement for survey in used))
    yield _OTHER_CREDITS
    if summary.model == DEFAULT_MODEL:
        yield _SKY_MODEL_CREDITS
