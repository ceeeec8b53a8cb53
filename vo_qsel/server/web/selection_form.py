"""The form that starts a selection: what it offers, what it says of a region, and what it makes of a failed job."""

from collections.abc import Iterator, Mapping
from typing import Any

from vo_qsel.errors import InputError
from vo_qsel.models.registry import DEFAULT_MODEL, stored_names
from vo_qsel.options import Option
from vo_qsel.selection.parsing import read_request, region_from, with_stand_in_centre
from vo_qsel.selection.request import DEFAULT_PRIMARY, Recipe
from vo_qsel.selection.survey_choice import default_surveys, optical_bands, usual_primaries
from vo_qsel.server.context import current_service
from vo_qsel.server.jobs.selection_options import read_options, read_value
from vo_qsel.server.parameters import Parameters
from vo_qsel.server.web.wording import LABELS, on_page
from vo_qsel.server.wording import SELECT_PARAMETERS, parameter_name
from vo_qsel.sky.regions import Cone
from vo_qsel.store.jobs import Job
from vo_qsel.surveys.columns.sexagesimal import format_dec, format_ra
from vo_qsel.surveys.declaration import load_lists, load_surveys
from vo_qsel.surveys.outlines import covered_share
from vo_qsel.surveys.survey import Survey
from vo_qsel.words import area_figure

_LAID_OUT_BY_HAND = ("cone", "box", "moc", "table", "column", "with", "without", "name", "model", "primary")
_TO_SEARCH = ("cone", "box", "moc", "table")


def _offered_surveys() -> list[Survey]:
    catalogs = current_service().settings.catalogs
    return [
        each for each in (load_surveys() | load_lists()).values() if each.services or each.name in catalogs
    ]


def choices() -> dict[str, Any]:
    service, surveys = current_service(), _offered_surveys()
    catalogs = service.settings.catalogs

    def used(primary: str, fetches_primary: bool) -> str:
        return " ".join(
            [*catalogs, *default_surveys(Recipe(primary=primary, catalogs=catalogs), fetches_primary)]
        )

    return {
        "surveys": surveys,
        "primaries": [(each, used(each.name, True)) for each in usual_primaries() if each in surveys],
        "default_primary": DEFAULT_PRIMARY,
        "used_with_table": used(DEFAULT_PRIMARY, False),
        "models": [DEFAULT_MODEL, *stored_names(service.store.home)],
        "more_options": {
            name: each for name, each in SELECT_PARAMETERS.items() if name not in _LAID_OUT_BY_HAND
        },
        "labels": LABELS,
    }


def outlook(asked: Parameters) -> dict[str, Any]:
    """How a cone or a box was understood, and how much of it each survey covers."""
    service = current_service()
    options = read_options(asked, {})[0] | {"offline": service.settings.offline}
    region = read_request(options, service.store)[0].region
    assert region is not None
    words = f"{area_figure(region.area_deg2)} deg²"
    if isinstance(region, Cone):
        words += f" around {format_ra(region.ra_deg)} {format_dec(region.dec_deg)}"
    # The outline of a survey says nothing of the part that a server has in a file.
    surveys = [each for each in _offered_surveys() if each.name not in service.settings.catalogs]
    return {"words": words, "shares": {each.name: covered_share(each, region) for each in surveys}}


def what_is_searched(job: Job) -> str:
    given = {name: ", ".join(values) for name, values in job.parameters.items()}
    given |= {part.lower(): filename for part, filename in job.files.items()}
    return next((f"{name} {given[name]}" for name in _TO_SEARCH if name in given), "a file")


def _parts(job: Job) -> list[str | Option]:
    """A job that 0.2.0 stored, or that was interrupted, has only text."""
    return [
        Option(**part) if isinstance(part, dict) else part for part in job.outcome.get("fault", [job.error])
    ]


def error_of(job: Job) -> str:
    return InputError(*_parts(job)).worded(on_page)


def fault_of(job: Job) -> dict[str, Any]:
    """A job's error as text and remedies, with the field to mend, and any columns to choose from."""
    parts = _parts(job)
    options = [part for part in parts if isinstance(part, Option)]
    columns = (job.progress or {}).get("columns", [])
    asked = [each.value or {} for each in options if each.keyword == "columns"]
    field = _field_at_fault(Parameters(job.parameters))
    if not field and (job.outcome.get("is_mistake") or not job.progress) and not any(map(_remedy, options)):
        given = [*job.parameters, *map(str.lower, job.files)]
        field = next(((name, 0) for name in _TO_SEARCH if name in given), None)
    return {
        "parts": [_remedy(part) or on_page(part) if isinstance(part, Option) else part for part in parts],
        "field": field,
        "columns": columns if asked else [],
        "roles": dict(_roles([role for each in asked if isinstance(each, Mapping) for role in each])),
    }


def _remedy(option: Option) -> dict[str, Any] | None:
    """An option that the form can take at a click. A value that holds NAME is only an example."""
    if (name := parameter_name(option.keyword)) not in SELECT_PARAMETERS:
        return None
    values = [value for value in option.typed if "NAME" not in value]
    return {"text": on_page(option).strip("“”"), "name": name.upper(), "values": values}


def _field_at_fault(given: Parameters) -> tuple[str, int] | None:
    """The first parameter that is refused even on its own, and the place of its field among those of its name."""
    store = current_service().store
    for name in filter(SELECT_PARAMETERS.__contains__, given):
        place = 0
        try:
            value = read_value(given, name)
            if name == "name":
                store.check_free("runs", value)
            elif name == "cone":
                place = len(given[name]) - 1
                if not region_from(cone=(0, 0, value[-1])).area_deg2:  # type: ignore[union-attr]
                    return name, place
                place = 0
            read_request(with_stand_in_centre({SELECT_PARAMETERS[name].keyword: value}), store)
        except InputError:
            return name, place
    return None


def _roles(asked: list[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Groups of our columns that a user's may stand for, each with its label."""
    bands = {
        survey.label: {band.columns[0].value: band.name for band in optical_bands(survey)}
        for survey in usual_primaries()
    }
    first = {"ra": "Right ascension", "dec": "Declination"}
    offered = {role for roles in (first, *bands.values()) for role in roles}
    yield "", first | {role: role for role in asked if role not in offered and "{" not in role}
    for survey in usual_primaries():
        yield f"{survey.label} {survey.publishes}", bands[survey.label]
