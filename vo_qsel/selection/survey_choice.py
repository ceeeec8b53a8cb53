"""Which surveys a recipe uses, and opening each."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from vo_qsel.errors import InputError
from vo_qsel.matching.counterparts import OpenSurvey, open_survey
from vo_qsel.models.interface import Model
from vo_qsel.options import Option
from vo_qsel.progress import Progress
from vo_qsel.selection.request import DEFAULT_PRIMARY, Cuts, Recipe, SelectionRequest
from vo_qsel.surveys.bands import Band
from vo_qsel.surveys.catalogs import is_service
from vo_qsel.surveys.declaration import carrying_all_but, load_lists, load_surveys, survey_named
from vo_qsel.surveys.remote.fetch_cuts import NO_CUTS, FetchCuts
from vo_qsel.surveys.roles import ASTROMETRIC_ROLES
from vo_qsel.surveys.survey import Survey

_ALWAYS = ("2mass",)
_I_UM = 0.75
_FAINTEST_USUAL_I = 23.0
"""The sky model knows little of fainter sources."""


def optical_bands(survey: Survey) -> list[Band]:
    """From blue to red."""
    bands = (band for band in survey.bands.values() if band.is_optical)
    return sorted(bands, key=lambda band: band.wavelength_um)


def has_optical_bands(columns: Collection[str]) -> bool:
    bands = (band for survey in load_surveys().values() for band in optical_bands(survey))
    return any(kind.value in columns for band in bands for kind in band.columns)


def usual_primaries() -> list[Survey]:
    """The surveys that are offered as primaries. Any other may be named."""
    return [survey for survey in load_surveys().values() if optical_bands(survey)]


def primary_named(name: str | None) -> Survey:
    survey = survey_named(name or DEFAULT_PRIMARY)
    if survey.name not in load_surveys():
        names = ", ".join(each.name for each in usual_primaries())
        raise InputError(
            f"{survey.label} is no survey of the sky, so it cannot be the primary. Choose from {names}."
        )
    return survey


def usual_max_i(survey: Survey) -> float:
    """As declared, or else the magnitude at which its band nearest to i has 20 sigma, from 21 to 23."""
    if survey.max_i is not None:
        return survey.max_i
    bands = sorted(optical_bands(survey), key=lambda band: abs(band.wavelength_um - _I_UM))
    depth_ab = next((band.depth_ab for band in bands if band.depth_ab), 0.0)
    return min(max(round(depth_ab - 1.5, 1), Cuts.max_i), _FAINTEST_USUAL_I)


def with_usual_limit(request: SelectionRequest, model: Model, surveys: Iterable[Survey]) -> SelectionRequest:
    """Unless a limit in i was given, it is that of the deepest of the surveys whose rows are scored."""
    limits = [usual_max_i(survey) for survey in surveys if optical_bands(survey)]
    if request.has_usual_max_i and limits and not model.needs_sdss:
        return replace(request, cuts=replace(request.cuts, max_i=max(limits)))
    return request


def _names(typed: Iterable[str]) -> set[str]:
    return {survey_named(name).name for name in typed}


def _locations(recipe: Recipe) -> dict[str, str]:
    return {survey_named(name).name: str(place) for name, place in recipe.catalogs.items()}


def _named_in(recipe: Recipe) -> set[str]:
    """The surveys that the user named. Unlike the defaults, these are never passed over."""
    return _names([*recipe.with_surveys, *recipe.catalogs])


def _needed_by(model: Model) -> set[str]:
    """The surveys without which a model scores no row."""
    return _names([*model.surveys, *[DEFAULT_PRIMARY] * model.needs_sdss])


def reads_photometry(model: Model) -> bool:
    """Whether a model has a use for the default surveys, which one that reads a user's own columns has not."""
    return model.needs_sdss or model.holds_on_sky


def is_from_its_archive(survey: Survey, recipe: Recipe) -> bool:
    """A file or a private service is taken to mean that the user says where every survey is."""
    location = _locations(recipe).get(survey.name)
    return not location or ("://" not in location and is_service(survey, location))


def default_surveys(recipe: Recipe, fetches_primary: bool) -> set[str]:
    """Beside the primary. An archive's defaults leave out what its rows bring, and services that are turned off."""
    primary = primary_named(recipe.primary)
    if not (fetches_primary and is_from_its_archive(primary, recipe)):
        return {*_ALWAYS}
    more = {name for name in recipe.with_archive if any(each.url for each in survey_named(name).services)}
    return more.union(_ALWAYS) - {*primary.carries, *primary.replaces}


def may_be_lacking(survey: Survey, recipe: Recipe, model: Model) -> bool:
    """Whether a run goes on, with a note, if a default survey cannot be had.

    A list of known objects changes no score. And an offline run on a file gets by without archives, unless that
    would part the default pair, SDSS and 2MASS.
    """
    primary = primary_named(recipe.primary)
    is_by_file = (
        recipe.offline and primary.name != DEFAULT_PRIMARY and not is_from_its_archive(primary, recipe)
    )
    return survey.name not in _named_in(recipe) | _needed_by(model) and bool(survey.known or is_by_file)


def _in_order(names: Collection[str], recipe: Recipe, model: Model) -> list[Survey]:
    """Less those left out: the primary, then the others as they are declared, whatever the order typed."""
    left_out, primary = _names(recipe.without_surveys), primary_named(recipe.primary)
    if both := left_out & _names(recipe.with_surveys):
        raise InputError(
            f"{min(both)} is given with both ",
            Option("with_surveys"),
            " and ",
            Option("without_surveys"),
            ". Keep one.",
        )
    if needed := left_out & _needed_by(model) - {primary.name}:
        raise InputError(
            f"The model {model.name!r} needs {min(needed)}. Keep that survey, or use another model."
        )
    usable = {primary.name: primary} | load_surveys() | load_lists()
    if unusable := {*names} - left_out - usable.keys():
        raise InputError(
            f"{min(unusable)} is a training sample, not a survey. Choose from {', '.join(usable)}."
        )
    return [survey for name, survey in usable.items() if name in names and name not in left_out]


def surveys_for_region(recipe: Recipe, model: Model) -> list[Survey]:
    primary = primary_named(recipe.primary)
    if primary.name in _names(recipe.without_surveys):
        raise InputError(
            f"{primary.label} gives a region's sources, so it cannot be left out. Name another survey with ",
            Option("primary"),
            ", or bring your own sources with ",
            Option("table"),
            ".",
        )
    brought = primary.carries if is_from_its_archive(primary, recipe) else ()
    names = _named_in(recipe) | default_surveys(recipe, True) | _needed_by(model).difference(brought)
    return _in_order({primary.name, *names}, recipe, model)


def surveys_for_table(
    columns: Collection[str], recipe: Recipe, model: Model
) -> tuple[list[Survey], list[str]]:
    """The surveys to fetch for a table that gives these of our columns, and why any other is passed over."""
    primary, has_positions = primary_named(recipe.primary), "ra" in columns
    asked = _named_in(recipe) | _needed_by(model) - {primary.name}
    # Even a table with magnitudes gains errors and morphology, if the user says where from.
    wants_primary = _lacks_primary(columns, recipe, model) or (primary.name in asked and has_positions)
    wants_primary &= primary.name not in _names(recipe.without_surveys)
    names = asked - {primary.name} | ({primary.name} if wants_primary else set())
    if reads_photometry(model):
        names |= default_surveys(recipe, wants_primary and bool(recipe.primary or not recipe.offline)) - {
            primary.name
        }
    surveys, notes = [], []
    for survey in _in_order(names, recipe, model):
        is_asked = survey.name in asked or survey.name == recipe.primary
        if survey.name != primary.name and set(survey.measurements).intersection(columns):
            if is_asked:
                notes.append(f"The table has its own {survey.label} measurements, so none were fetched.")
        elif not has_positions:
            if is_asked:
                raise _no_positions_error(survey, model)
        elif recipe.offline and not is_asked:
            notes.append(f"{survey.label} was not fetched, since the run is offline.")
        else:
            surveys.append(survey)
    return surveys, notes


def _lacks_primary(columns: Collection[str], recipe: Recipe, model: Model) -> bool:
    """Another survey's optical bands will do instead, unless the user or the model asks for the primary's."""
    primary = primary_named(recipe.primary)
    bands = optical_bands(primary) or primary.bands.values()
    if any(all(kind.in_band(band.name).value in columns for band in bands) for kind in primary.photometry):
        return False
    if recipe.primary or model.needs_sdss or primary.name in model.surveys:
        return True
    others = (band for each in load_surveys().values() if each is not primary for band in optical_bands(each))
    return reads_photometry(model) and not any(
        kind.value in columns for band in others for kind in band.columns
    )


def _no_positions_error(survey: Survey, model: Model) -> InputError:
    otherwise = (
        ["use another model"]
        if survey.name in model.surveys
        else ["give ", Option("without_surveys", survey.name)]
    )
    return InputError(
        f"{survey.label} cannot be matched, since the table has no positions. Name their columns with ",
        Option("columns", {"ra": "NAME", "dec": "NAME"}),
        ", or ",
        *otherwise,
        ".",
    )


def open_surveys(
    surveys: Sequence[Survey], recipe: Recipe, model: Model, progress: Progress
) -> list[OpenSurvey]:
    """A file of a region's sources may hold other surveys too. As for a table, a default one is then not fetched."""
    primary, locations = primary_named(recipe.primary), _locations(recipe)
    # A column that is named with no survey is the user's table's or, if it is a position, the primary's.
    overrides = {
        f"{primary.name}.{key}" if key in ASTROMETRIC_ROLES and not key.startswith("pm") else key: name
        for key, name in recipe.columns.items()
        if recipe.region is not None or "." in key
    }
    fetch_cuts = FetchCuts(recipe.fetch_max_i, recipe.fetch_point_sources, recipe.cuts.keep_dropouts)
    asked, left_out = _named_in(recipe) | _needed_by(model), _names(recipe.without_surveys)

    def open_one(survey: Survey) -> OpenSurvey:
        cuts = fetch_cuts if survey is primary else NO_CUTS
        location, paired = locations.get(survey.name), survey.beside(primary.name)
        if survey is primary and recipe.region is not None and location and not is_service(survey, location):
            paired = carrying_all_but(paired, asked | left_out)
            paired = replace(paired, carries=tuple(name for name in paired.carries if name not in left_out))
        return open_survey(paired, location, recipe.offline, overrides, recipe.region, progress, cuts)

    # Not in threads, since a catalogue in another frame imports astropy.coordinates.
    first = list(map(open_one, surveys[:1]))
    held = {survey.name for each in first for survey in each.catalog.surveys} - asked
    return [*first, *(open_one(survey) for survey in surveys[1:] if survey.name not in held)]
