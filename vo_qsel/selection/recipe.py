"""A recipe as it is stored: plain values, with a format version."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from vo_qsel.errors import InputError
from vo_qsel.selection.request import DEFAULT_PRIMARY, Cuts, Recipe, SelectionRequest
from vo_qsel.sky.regions import region_from_dict
from vo_qsel.store.records import Run
from vo_qsel.surveys.remote.transport import redact_url

FORMAT_VERSION = 2


def recipe_as_dict(recipe: Recipe) -> dict[str, Any]:
    return {
        "format": FORMAT_VERSION,
        **{field.name: getattr(recipe, field.name) for field in fields(Recipe)},
        "region": recipe.region and recipe.region.to_dict(),
        "catalogs": {name: _without_secrets(str(place)) for name, place in recipe.catalogs.items()},
        "cuts": asdict(recipe.cuts),
    }


def request_from_recipe(stored: Mapping[str, Any]) -> SelectionRequest:
    """The request that repeats a stored recipe. An option that is newer than the recipe has its default."""
    try:
        values = dict(stored)
        if (version := values.pop("format")) > FORMAT_VERSION:
            raise InputError(
                f"The recipe has format {version}, and this vo-qsel reads up to {FORMAT_VERSION}. Upgrade it."
            )
        values["with_archive"] = tuple(values.get("with_archive", ()))  # Format 1 had no such defaults.
        values["region"] = values["region"] and region_from_dict(values["region"])
        values["cuts"] = Cuts(**values["cuts"])
        for name in ("z_range", "counterpart_shares", "counterpart_i"):
            values[name] = values.get(name) and tuple(values[name])
        # Through Recipe, so that a file cannot choose the run's name, overwrite one, or name a scheduler.
        return SelectionRequest(**vars(Recipe(**values)))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The recipe is damaged ({error!r}). Use the file as vo-qsel wrote it.") from error


def primary_of(run: Run) -> str:
    """The name of a run's primary survey. Its recipe has one only if the user gave it."""
    return run.summary.recipe.get("primary") or DEFAULT_PRIMARY


def _without_secrets(location: str) -> str:
    """A recipe goes into every file and is served to every client."""
    if "://" not in location:
        return location
    url, mark, table = location.partition("#")
    return redact_url(url) + mark + table
