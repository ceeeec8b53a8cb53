"""The one way from a request to a stored run, for the command line, Python and the service alike."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from vo_qsel.cluster import workers
from vo_qsel.errors import InputError
from vo_qsel.io.table_files import TableFiles
from vo_qsel.io.table_source import TableInMemory, TableSource
from vo_qsel.matching.counterparts import OpenSurvey
from vo_qsel.matching.position_errors import check_errors_are_clear, with_error_forms
from vo_qsel.models.first_use import load_or_train
from vo_qsel.models.interface import Model
from vo_qsel.options import Option
from vo_qsel.progress import Progress, silent
from vo_qsel.selection.outlook import Announce, coverage_notices, fetch_notices, table_coverage_notices
from vo_qsel.selection.plan import CounterpartsError, Plan, PrimarySource
from vo_qsel.selection.primary.optical_counterparts import OpticalCounterparts, needs_wide_search
from vo_qsel.selection.primary.region import RegionSource
from vo_qsel.selection.primary.users_table import TableInSkyOrder, check_magnitudes, read_for_model
from vo_qsel.selection.recipe import recipe_as_dict
from vo_qsel.selection.request import Recipe, SelectionRequest
from vo_qsel.selection.run_writer import RunDraft
from vo_qsel.selection.summary import summarise, table_info
from vo_qsel.selection.survey_choice import (
    has_optical_bands,
    may_be_lacking,
    open_surveys,
    optical_bands,
    primary_named,
    surveys_for_region,
    surveys_for_table,
    with_usual_limit,
)
from vo_qsel.sky.sorted.external_sort import job_name
from vo_qsel.sky.tiles import Tile
from vo_qsel.store.parquet_files import to_stored_types
from vo_qsel.store.records import Run
from vo_qsel.store.store import Store
from vo_qsel.surveys.catalogs import overrides_for
from vo_qsel.surveys.columns.header import Header
from vo_qsel.surveys.columns.normalise import convert
from vo_qsel.surveys.declaration import declarations_read_once, load_declared, load_surveys
from vo_qsel.surveys.survey import Survey


@declarations_read_once()
def run_selection(
    request: SelectionRequest,
    store: Store,
    *,
    table: pa.Table | None = None,
    model: Model | None = None,
    progress: Progress = silent,
    announce: Announce = lambda notice: None,
) -> Run:
    """Fetch, cross-identify, classify and store. Either the whole run appears in the store, or nothing.

    ``table`` and ``model`` stand in for the request's own, for those that have no file. ``announce`` is told what
    to expect of the archives, before they are asked for rows.
    """
    if request.name is not None:
        store.check_free("runs", request.name, request.overwrite)
    if request.region is not None:
        for notice in coverage_notices(request, request.region):
            announce(notice)
    with workers(request.scheduler) as map_tiles, _make_plan(request, store, table, model, progress) as plan:
        if request.wide_search_options and not isinstance(plan.primary, OpticalCounterparts):
            raise InputError(
                Option(request.wide_search_options[0]),
                " is for a table that has no optical magnitudes, and position errors above about 0.2 arcsec. Give "
                "such a table, or leave it out.",
            )
        if request.scheduler:
            _check_local(plan)
        for notice in table_coverage_notices(plan):
            announce(notice)
        lacking: list[Survey] = []
        while True:
            try:
                for notice in fetch_notices(plan):
                    announce(notice)
                return _carry_out(plan, request, store, map_tiles, progress, lacking)
            except CounterpartsError as error:
                if not all(may_be_lacking(each, request, plan.model) for each in error.surveys):
                    raise
                # The run starts again, from the cache, and its recipe and notes say what it lacks.
                lacking += error.surveys
                left_out = [*request.without_surveys, *(each.name for each in lacking)]
                others = [each for each in (*plan.counterparts, *plan.lists) if each.survey not in lacking]
                plan = _plan_for(replace(request, without_surveys=left_out), plan.model, plan.primary, others)


def _carry_out(
    plan: Plan,
    request: SelectionRequest,
    store: Store,
    map_tiles: Callable[..., Any],
    progress: Progress,
    lacking: Sequence[Survey],
) -> Run:
    tiles = list(plan.tiles())
    progress("Reading", 1, 1)
    with store.draft(_resume_key(plan, tiles)) as folder, ExitStack() as drafts:
        draft = RunDraft(folder)
        # Within a tile, archives report their own steps, which would garble if several did at once.
        work = partial(plan.work, progress=progress if len(tiles) == 1 and not request.scheduler else silent)
        if isinstance(plan.primary, OpticalCounterparts):
            results = plan.primary.results(
                plan, tiles, map_tiles, drafts.enter_context(store.draft()), progress
            )
        else:
            results = map_tiles(work, tiles[draft.n_tiles :])
        for n_done in draft.append_all(results):
            progress("Selecting", min(n_done, len(tiles)), len(tiles))
        name = request.name or store.next_run_name()
        summary = summarise(plan, draft, request.object_name, lacking)
        draft.commit(store, name, summary, table_info(name, plan, summary), request.overwrite)
    return store.run(name)


@contextmanager
def _make_plan(
    recipe: SelectionRequest, store: Store, table: pa.Table | None, model: Model | None, progress: Progress
) -> Iterator[Plan]:
    if (recipe.region is None) == (table is None and recipe.table is None):
        raise InputError("Give one thing to search: a cone, a box, a MOC or a table.")
    progress("Reading", 0, 1)
    model = load_or_train(model or recipe.model, recipe.prior, recipe.offline, progress)
    if recipe.region is not None:
        if model.own_columns:
            reads = f"The model {model.name!r} reads {', '.join(model.own_columns)}, which no survey has."
            raise InputError(f"{reads} Give a table that does with ", Option("table"), ".")
        if recipe.survey:
            raise InputError(
                Option("survey"),
                " says whose bands the columns of your own table are, so it needs ",
                Option("table"),
                ".",
            )
        first, *others = open_surveys(surveys_for_region(recipe, model), recipe, model, progress)
        yield _plan_for(recipe, model, RegionSource(recipe.region, first, recipe.has_fetch_cuts), others)
        return
    if recipe.has_fetch_cuts:
        given = Option("fetch_point_sources" if recipe.fetch_point_sources else "fetch_max_i")
        raise InputError(given, " limits a region's sources, but every row of a table is kept. Leave it out.")
    rows = TableFiles(str(recipe.table)) if table is None else TableInMemory(table)
    with store.draft() as scratch:
        yield _plan_for(recipe, model, *_open_table(recipe, model, rows, scratch, progress))


def _plan_for(
    recipe: SelectionRequest, model: Model, primary: PrimarySource, others: Sequence[OpenSurvey]
) -> Plan:
    primary_name = primary_named(recipe.primary).name
    searched = {primary_name, *(other.survey.name for other in others)}
    unsearched = [
        survey for name, survey in load_surveys().items() if name not in searched and survey.always_has_status
    ]
    is_simulated = primary.is_simulated or any(each.catalog.simulated for each in (*primary.surveys, *others))
    counterparts = [each for each in others if not each.survey.known]
    lists = [each for each in others if each.survey.known]
    listing = [each.survey for each in (*primary.surveys, *others) if each.survey.name == primary_name]
    recipe = with_usual_limit(recipe, model, [*primary.brought, *listing])
    return Plan(recipe, model, primary, counterparts, unsearched, is_simulated, lists)


def _open_table(
    recipe: Recipe, model: Model, rows: TableSource, scratch: Path, progress: Progress
) -> tuple[PrimarySource, list[OpenSurvey]]:
    """A user's table, and the surveys that it lacks."""
    header, overrides = Header(rows), overrides_for(None, recipe.columns)
    reading = read_for_model(rows, model, with_error_forms(header, overrides), recipe.survey)
    choices = reading.choices
    ours = convert(to_stored_types(rows.schema.empty_table()), choices, load_declared().values()).schema.names
    surveys, passed_over = surveys_for_table(ours, recipe, model)
    primary = primary_named(recipe.primary)
    if not any(optical_bands(survey) for survey in surveys):
        check_magnitudes(rows, reading, model)
    seeks_optical = primary.name in [each.name for each in surveys] and not has_optical_bands(ours)
    if seeks_optical and not recipe.error_arcsec:
        check_errors_are_clear(header, overrides)
    # What an earlier run said of a survey, such as not_asked, must not stand for what is fetched now.
    stale = tuple(f"{survey.prefix}_" for survey in surveys if survey is not primary)
    choices = {role: choice for role, choice in choices.items() if not role.startswith(stale)}
    others = open_surveys(surveys, recipe, model, progress)
    reading = reading._replace(choices=choices, notes=[*reading.notes, *passed_over])
    table = TableInSkyOrder(rows, reading, scratch, progress)
    if seeks_optical and rows.n_rows and needs_wide_search(table, others[0], recipe):
        return OpticalCounterparts(table, others[0], recipe, model), others[1:]
    if not seeks_optical and not has_optical_bands(ours):
        for other in others:
            if optical_bands(other.survey) and needs_wide_search(table, other, recipe):
                raise InputError(
                    f"The table's position errors reach beyond the match radius of {other.survey.label}, so "
                    "counterparts would be missed. To search as far as each error needs, give ",
                    Option("primary", other.survey.name),
                    ".",
                )
    return table, others


def _check_local(plan: Plan) -> None:
    """Each worker would keep to an archive's rate limit on its own, and so together they would not."""
    for each in plan.surveys:
        if not each.catalog.is_local:
            name = each.survey.name
            otherwise = () if each in plan.primary.surveys else (" or ", Option("without_surveys", name))
            raise InputError(
                f"A cluster works on files only, but {each.survey.label} would come from an archive. Give ",
                Option("catalogs", {name: "FOLDER"}),
                *otherwise,
                ", or leave out the scheduler.",
            )


def _resume_key(plan: Plan, tiles: Sequence[object]) -> str | None:
    """A name from all that decides the tiles. A run from archives has none, as it resumes from their cache."""
    if plan.recipe.region is None or not plan.is_local:
        return None
    sources = [(each.survey, each.catalog.provenance()) for each in plan.surveys]
    cells = [(tile.order, tile.index) for tile in tiles if isinstance(tile, Tile)]
    return job_name(recipe_as_dict(plan.recipe), plan.model.version, sources, cells)
