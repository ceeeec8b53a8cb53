"""What a finished selection says of itself: its counts, notes, provenance, and the sky that it really covers."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from vo_qsel import __version__
from vo_qsel.io.arrow.metadata import SIMULATED, TableInfo
from vo_qsel.options import Option
from vo_qsel.selection.candidates.checks import Checks
from vo_qsel.selection.candidates.counts import Counts, cuts_in_words, fault_notes, repeat_notes, uncut_notes
from vo_qsel.selection.candidates.known import SPECTRUM_COLUMNS
from vo_qsel.selection.notes import acknowledgements, caveats, unscored_surveys
from vo_qsel.selection.outlook import WELL_COVERED
from vo_qsel.selection.plan import Plan
from vo_qsel.selection.recipe import recipe_as_dict
from vo_qsel.selection.request import Recipe
from vo_qsel.selection.run_writer import RunDraft
from vo_qsel.selection.survey_choice import is_from_its_archive, primary_named
from vo_qsel.sky import healpix, ranges
from vo_qsel.sky.regions import AllSky, Moc, Region
from vo_qsel.store.parquet_files import SKY_INDEX, read_parts
from vo_qsel.store.records import Summary
from vo_qsel.surveys.survey import Survey
from vo_qsel.words import number_of

_FINEST_ORDER = 11  # 1.7′ cells
_SOURCES_IN_A_CELL = 8  # Chance then leaves one cell in 3,000 empty.


def summarise(plan: Plan, draft: RunDraft, object_name: str, lacking: Sequence[Survey]) -> Summary:
    """``lacking`` are the default surveys that could not be had."""
    recipe, primary, counts = plan.recipe, plan.primary, draft.counts
    catalogs = {each.survey.name: each.catalog for each in plan.surveys}
    notes = [*caveats(plan.model), *primary.notes, *draft.notes]
    notes += [note for catalog in catalogs.values() for note in catalog.notes]
    notes += [*fault_notes(counts, bool(plan.tables_photometry)), *uncut_notes(counts), *repeat_notes(counts)]
    notes += _uncovered_rows(plan, counts)
    notes += [
        f"{each.label} {'is not in the cache, and the run is offline' if recipe.offline else 'could not be fetched'}, "
        f"so {'what only it knows counts as new' if each.known else 'the scores do without it'}. "
        f"To insist on it, give {Option('with_surveys', each.name)}."
        for each in lacking
    ]
    notes += [check.alarm for check in Checks(**counts.checks).in_words() if check.alarm]
    area_deg2 = None
    if recipe.region is not None:
        covered, outline = footprint(draft.files, counts.sources, recipe.region), recipe.region.to_moc()
        # A footprint is cut from the outline, which is a little larger than the region.
        area_deg2 = recipe.region.area_deg2 * (covered.area_deg2 and covered.area_deg2 / outline.area_deg2)
        notes += _coverage_notes(recipe, recipe.region, counts.sources, area_deg2)
    matched = {
        _with_a_counterpart(each.survey.label): counts.matched[each.survey.name] for each in plan.counterparts
    }
    taken = {"table": dict(primary.columns_taken)} | {
        name: catalog.taken for name, catalog in catalogs.items()
    }
    return Summary(
        recipe=recipe_as_dict(recipe),
        target=primary.target
        + (f" ({object_name}, as resolved by Sesame)" if object_name else "")
        + _fetched(recipe),
        area_deg2=area_deg2,
        model=plan.model.name,
        model_version=plan.model.version,
        surveys={name: catalog.provenance() for name, catalog in catalogs.items()},
        counts=primary.counts_in_words(counts)
        | matched
        | cuts_in_words(counts, recipe.cuts)
        | _new(plan, counts),
        n_candidates=counts.candidates,
        expected_quasars=counts.expected_quasars,
        simulated=plan.is_simulated,
        false_match_rates=counts.false_match_rates(each.survey.name for each in plan.counterparts),
        taken={source: columns for source, columns in taken.items() if columns},
        notes=list(dict.fromkeys(notes)),
        checks=dict(sorted(counts.checks.items())),
        by_survey=[
            *primary.by_survey,
            *(line for catalog in catalogs.values() for line in catalog.by_survey),
            *unscored_surveys(plan.model, _surveys_used(plan)),
        ],
    )


def _fetched(recipe: Recipe) -> str:
    """Part of what was searched, so that every listing, file and TAP client shows it."""
    limit = "" if recipe.fetch_max_i is None else f" down to i = {recipe.fetch_max_i:g}"
    if not recipe.has_fetch_cuts:
        return ""
    return f", for {'point ' * recipe.fetch_point_sources}sources{limit} only"


def _new(plan: Plan, counts: Counts) -> dict[str, int]:
    if not counts.checked_sources:
        return {}
    asked = [each.survey for each in plan.surveys]
    labels = [survey.label for survey in asked if survey.known or survey.name == plan.spectra_by]
    if not plan.primary.columns_taken.keys().isdisjoint(SPECTRUM_COLUMNS):
        labels.insert(0, "your table")
    return {f"of them new: not known to {', '.join(labels)}": counts.candidates - counts.known_candidates}


def _surveys_used(plan: Plan) -> list[Survey]:
    carried = [survey for each in plan.primary.surveys for survey in each.catalog.surveys[1:]]
    return [*plan.primary.brought, *(each.survey for each in plan.surveys), *carried]


def _with_a_counterpart(label: str) -> str:
    return f"with {'an' if label.startswith(('SDSS', *'AEIO')) else 'a'} {label} counterpart"


def _extent_of(primary: Survey, recipe: Recipe) -> str:
    return primary.label if is_from_its_archive(primary, recipe) else f"the rows given for {primary.label}"


def _uncovered_rows(plan: Plan, counts: Counts) -> list[str]:
    """Say when a list is short because the survey, or the file, does not cover a table's positions."""
    if not (source := plan.tables_photometry):
        return []
    primary, n_covered = source.survey, counts.searched[source.survey.name]
    if n_covered >= WELL_COVERED * counts.sources:
        return []
    return [
        f"{counts.sources - n_covered:,} of {number_of(counts.sources, 'row')} may lie outside "
        f"{_extent_of(primary, plan.recipe)}, so any quasar there may be missed. {primary.prefix}_status says which."
    ]


def _coverage_notes(recipe: Recipe, region: Region, n_sources: int, area_deg2: float) -> list[str]:
    """Say when a list is short because the survey, or the file, does not cover the region."""
    primary = primary_named(recipe.primary)
    limit = _extent_of(primary, recipe)
    if not n_sources:
        return [
            f"There is no {primary.label} source in this region: it may lie outside {limit}. Check its "
            "coordinates, where a decimal RA is in degrees, not hours."
        ]
    if isinstance(region, AllSky) or area_deg2 >= WELL_COVERED * region.area_deg2:
        return []
    share = area_deg2 / region.area_deg2
    amount = f"Only about {share:.0%}" if share >= 0.01 else "Under 1%"
    return [f"{amount} of the region has {primary.label} sources: the rest seems to lie outside {limit}."]


def table_info(name: str, plan: Plan, summary: Summary) -> TableInfo:
    """The store adds the recipe whenever the run is read."""
    provenance = {
        "software": f"vo-qsel {__version__}",
        "run": name,
        "created": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "model": summary.model,
        "model_version": summary.model_version,
        "surveys": json.dumps(summary.surveys),
    }
    if plan.primary.version:
        provenance["table_digest"] = plan.primary.version
    if summary.notes:
        provenance["notes"] = " ".join(summary.notes)
    description = f"Quasar selection {name}: {summary.target}."
    if summary.simulated:
        return TableInfo(name, f"{description} {SIMULATED}", {"simulated": SIMULATED} | provenance)
    provenance["acknowledgements"] = acknowledgements(_surveys_used(plan))
    return TableInfo(name, description, provenance)


def footprint(files: Sequence[Path], n_sources: int, region: Region) -> Moc:
    """The region, less the cells that hold no source. Cells are as fine as the sources' density allows."""
    n_cells = np.zeros(_FINEST_ORDER + 1, np.int64)
    for cells, before in _occupied_cells(files, _FINEST_ORDER):
        n_cells += [
            np.count_nonzero(cells >> 2 * up != before >> 2 * up) for up in range(_FINEST_ORDER, -1, -1)
        ]
    order = int(np.flatnonzero(n_sources >= _SOURCES_IN_A_CELL * n_cells).max(initial=0))
    covered = ranges.union([ranges.of_cells(cells, order) for cells, _ in _occupied_cells(files, order)])
    return Moc(ranges.intersection(covered, region.outline))


def _occupied_cells(files: Sequence[Path], order: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The cells that hold sources, rising and a batch at a time, and for each the one before it."""
    last = np.array([-1])
    for batch in read_parts(files, [SKY_INDEX]):
        cells = np.concatenate([last, batch.column(0).to_numpy() >> healpix.shift_to(order)])
        is_new, last = cells[1:] != cells[:-1], cells[-1:]
        yield cells[1:][is_new], cells[:-1][is_new]
