"""From what a user types, on the command line or in Python, to a recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from vo_qsel.errors import InputError
from vo_qsel.models.registry import is_model_name
from vo_qsel.selection.cuts import cuts_from
from vo_qsel.selection.recipe import Recipe
from vo_qsel.sky.regions import AllSky, Box, Cone, Moc, Region
from vo_qsel.tables.positions import parse_dec, parse_ra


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
        if len(cone) == 2 and hasattr(cone[0], "icrs"):
            cone = (cone[0].icrs.ra, cone[0].icrs.dec, cone[1])
        return Cone(*_angles(cone, {"RA": parse_ra, "Dec": parse_dec, "radius": float}))
    if box is not None:
        return Box(
            *_angles(
                box, {"RA min": parse_ra, "RA max": parse_ra, "Dec min": parse_dec, "Dec max": parse_dec}
            )
        )
    if moc is not None:
        return Moc(moc.to_depth29_ranges) if hasattr(moc, "to_depth29_ranges") else Moc.read(moc)
    return AllSky() if all_sky else None


def _angles(given: Sequence[Any], parsers: Mapping[str, Any]) -> list[float]:
    if isinstance(given, str) or len(given) != len(parsers):
        raise InputError(f"{given!r} must be {len(parsers)} values: {', '.join(parsers)}.")
    degrees = []
    for value, (meaning, parse) in zip(given, parsers.items(), strict=True):
        try:
            degrees.append(float(value.to_value("deg") if hasattr(value, "to_value") else value))
        except (TypeError, ValueError):
            if parse is float or not isinstance(value, str):
                raise InputError(
                    f"The {meaning} {value!r} must be a number of degrees; 1′ is 0.01667."
                ) from None
            degrees.append(parse(value))
    return degrees


def recipe_from(base: Recipe, **options: Any) -> Recipe:
    """``base``, changed by the options that were given. Paths become absolute, so that it works anywhere."""
    given = {field.name: options[field.name] for field in fields(Recipe) if options.get(field.name)}
    if "region" in given or "table" in given:
        base = replace(base, region=None, table=None)
    for name in {"with_surveys", "without_surveys"} & given.keys():
        typed = [given[name]] if isinstance(given[name], str) else given[name]
        given[name] = [survey.strip().lower() for text in typed for survey in text.split(",")]
    added, dropped = given.get("with_surveys", []), given.get("without_surveys", [])
    given["with_surveys"] = [*(name for name in base.with_surveys if name not in dropped), *added]
    given["without_surveys"] = [*(name for name in base.without_surveys if name not in added), *dropped]
    for name in {"table", "prior"} & given.keys():
        given[name] = _absolute(given[name])
    if "model" in given and not is_model_name(str(given["model"])):
        given["model"] = _absolute(given["model"])
    given["catalogs"] = dict(base.catalogs) | {
        survey.lower(): _absolute(location) for survey, location in given.get("catalogs", {}).items()
    }
    given["columns"] = dict(base.columns) | dict(given.get("columns", {}))
    return replace(base, cuts=cuts_from(base.cuts, **options), **given)


def _absolute(location: str | Path) -> str:
    """URLs and services' names stay as they are."""
    path = Path(location).expanduser()
    return str(path.absolute() if str(location) and path.exists() else location)
