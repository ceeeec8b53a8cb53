"""From the options that a user gives, through any interface, to a request."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from vo_qsel.errors import InputError
from vo_qsel.models.registry import is_model_name
from vo_qsel.options import Option
from vo_qsel.selection.candidates.cuts import cuts_from
from vo_qsel.selection.request import DEFAULT_PRIMARY, SELECT_OPTIONS, Area, SelectionRequest, has_dropouts
from vo_qsel.selection.rerun import PreviousRun
from vo_qsel.selection.survey_choice import primary_named, usual_max_i
from vo_qsel.sky.regions import AllSky, Box, Cone, Moc, Region
from vo_qsel.store.store import Store
from vo_qsel.surveys.columns import units
from vo_qsel.surveys.columns.sexagesimal import parse_dec, parse_ra, split_position
from vo_qsel.surveys.declaration import load_surveys
from vo_qsel.surveys.remote.names import resolve_name
from vo_qsel.validation import option_value

_RADIUS = re.compile(r"\s*([-+.\de]*[.\d])\s*(\D*?)\s*", re.IGNORECASE)
_SEXAGESIMAL = re.compile(r"[\d\s.]+(:|h\s*\d+\s*m)")
"""How a position begins, and no name does."""
_LIKELY_SWAP_DEG = 20
"""A box whose RA limits fall by less than this would go nearly all the way round the sky."""


def read_request(options: Mapping[str, Any], store: Store) -> tuple[SelectionRequest, PreviousRun | None]:
    """The request that some of `SELECT_OPTIONS` make, and the earlier run that it repeats, if any.

    An option that is absent or None keeps its default, or the earlier run's value.
    """
    given = {keyword: value for keyword, value in options.items() if value is not None}
    area = {each.name: given.pop(each.name) for each in fields(Area) if each.name in given}
    name = object_name(area.get("cone"))
    region = region_from(**with_stand_in_centre(area))
    declared = {each.keyword: each.annotation for each in SELECT_OPTIONS}
    for keyword in {"with_surveys", "without_surveys"} & given.keys():
        typed = [given[keyword]] if isinstance(given[keyword], str) else given[keyword]
        given[keyword] = [survey_name(survey) for text in typed for survey in str(text).split(",")]
    given = {keyword: option_value(keyword, declared[keyword], value) for keyword, value in given.items()}
    previous = PreviousRun.find(given["recipe"], store) if given.get("recipe") else None
    request = _with_options(previous.request if previous else SelectionRequest(), region, given)
    if previous:
        previous.check_repeatable(request)
    elif (
        isinstance(region, AllSky)
        and request.catalogs
        and not request.primary
        and DEFAULT_PRIMARY not in request.catalogs
    ):
        raise InputError(
            Option("all_sky"),
            " lists all of the primary survey, and you gave no catalogue of the default one. Name the primary with ",
            Option("primary", "SURVEY"),
            f". You gave catalogues of: {', '.join(request.catalogs)}.",
        )
    if name and isinstance(region, Cone):
        cone = Cone(*resolve_name(name, request.offline), region.radius_deg)
        request = replace(request, region=cone, object_name=name)
    return request, previous


def object_name(cone: Any) -> str:
    """The name in a cone that is given as a name and a radius, or else an empty string."""
    if not (isinstance(cone, tuple | list) and len(cone) == 2 and isinstance(cone[0], str)):
        return ""
    with suppress(InputError):
        _angles(split_position(cone[0]), {"RA": parse_ra, "Dec": parse_dec})
        return ""
    name = " ".join(cone[0].split())
    return name if any(map(str.isalpha, name)) and not _SEXAGESIMAL.match(name) else ""


def with_stand_in_centre(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options with a position in place of an object's name, so that all else is checked before Sesame is asked."""
    return (
        {**options, "cone": (0, 0, options["cone"][1])} if object_name(options.get("cone")) else {**options}
    )


def _with_options(base: SelectionRequest, region: Region | None, given: dict[str, Any]) -> SelectionRequest:
    """``base``, changed by the options that were given. Paths become absolute, so that it works anywhere."""
    given = {keyword: value for keyword, value in given.items() if value != ""}
    if region or "table" in given:
        base = replace(base, region=region, table=None)
    catalogs = {survey_name(survey): _absolute(place) for survey, place in given.get("catalogs", {}).items()}
    added, dropped = given.get("with_surveys", []), given.get("without_surveys", [])
    given |= {
        "with_surveys": [*(name for name in base.with_surveys if name not in dropped), *added],
        "without_surveys": [
            *(name for name in base.without_surveys if name not in (*added, *catalogs)),
            *dropped,
        ],
        "catalogs": {**base.catalogs, **catalogs},
        "columns": {**base.columns, **given.get("columns", {})},
    }
    for keyword in {"table", "prior"} & given.keys():
        given[keyword] = _absolute(given[keyword])
    if "model" in given and not is_model_name(given["model"]):
        given["model"] = _absolute(given["model"])
    if "primary" in given:
        given["primary"] = primary_named(survey_name(given["primary"])).name
    if "max_i" not in given:
        usual = base.cuts.max_i if "recipe" in given else usual_max_i(primary_named(given.get("primary")))
        given["max_i"] = min(usual, given.get("fetch_max_i", base.fetch_max_i or usual))
        given["has_usual_max_i"] = not given.keys() & {"recipe", "fetch_max_i"}
    if "z_range" in given:
        given["keep_dropouts"] = has_dropouts(given["z_range"])
    cuts = cuts_from(base.cuts, **{name: given.pop(name, None) for name in vars(base.cuts)})
    return replace(base, cuts=cuts, **given)


def region_from(
    cone: Sequence[Any] | None = None,
    box: Sequence[Any] | None = None,
    moc: Any = None,
    all_sky: bool = False,
) -> Region | None:
    """Angles are degrees, astropy quantities, or decimal or sexagesimal text."""
    if sum(given is not None for given in (cone, box, moc, all_sky or None)) > 1:
        raise InputError("Give one thing to search: a cone, a box, a MOC or a table.")
    if cone is not None:
        if hasattr(cone, "icrs"):
            raise InputError("A cone needs a radius too, as in cone=(position, 10 * u.arcmin).")
        if len(cone) == 2 and hasattr(cone[0], "icrs"):
            cone = (cone[0].icrs.ra, cone[0].icrs.dec, cone[1])
        elif len(cone) == 2 and isinstance(cone[0], str):
            cone = (*split_position(cone[0]), cone[1])
        return Cone(*_angles(cone, {"RA": parse_ra, "Dec": parse_dec, "radius": _parse_radius}))
    if box is not None:
        parsers = {"RA min": parse_ra, "RA max": parse_ra, "Dec min": parse_dec, "Dec max": parse_dec}
        ra_min, ra_max, dec_min, dec_max = _angles(box, parsers)
        if 0 < ra_min - ra_max < _LIKELY_SWAP_DEG:
            raise InputError(
                f"A box runs east from its first RA, so {ra_min:g} to {ra_max:g} would go nearly all the way "
                "round the sky. Swap them or, if that is meant, search it as two boxes."
            )
        return Box(ra_min, ra_max, dec_min, dec_max)
    if isinstance(moc, Moc):
        return moc
    if moc is not None:
        return Moc(moc.to_depth29_ranges) if hasattr(moc, "to_depth29_ranges") else Moc.read(moc)
    return AllSky() if all_sky else None


def _parse_radius(text: str) -> float:
    with suppress(ValueError):
        if (parts := _RADIUS.fullmatch(text)) and (degrees := units.factor(parts[2], "deg")):
            return float(parts[1]) * degrees
    raise InputError(
        f"The radius {text!r} must be a number of degrees, or have a unit as in 14arcmin or 30arcsec."
    )


def _angles(given: Sequence[Any], parsers: Mapping[str, Callable[[str], float]]) -> list[float]:
    if isinstance(given, str) or len(given) != len(parsers):
        raise InputError(f"{given!r} must be {len(parsers)} values: {', '.join(parsers)}.")
    degrees = []
    for value, (meaning, parse) in zip(given, parsers.items(), strict=True):
        try:
            degrees.append(float(value.to_value("deg") if hasattr(value, "to_value") else value))
        except (TypeError, ValueError):
            if not isinstance(value, str):
                raise InputError(
                    f"The {meaning} {value!r} must be an angle or a number of degrees."
                ) from None
            degrees.append(parse(value))
    return degrees


def survey_name(typed: str) -> str:
    """Also from the prefix of its columns, as ``twomass``."""
    name = typed.strip().lower()
    return next((survey.name for survey in load_surveys().values() if survey.prefix == name), name)


def _absolute(location: str) -> str:
    """URLs and services' names stay as they are."""
    path = Path(location).expanduser()
    return str(path.absolute()) if location and path.exists() else location
