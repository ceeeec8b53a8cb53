"""Finding the recipe of an earlier run, and saying how a rerun differs from it."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from vo_qsel.errors import InputError, NotFoundError
from vo_qsel.io.arrow.arrays import floats, ra_dec
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.io.reading import read_table
from vo_qsel.matching.by_distance import match
from vo_qsel.models.registry import is_model_name
from vo_qsel.options import Option
from vo_qsel.selection.recipe import recipe_as_dict, request_from_recipe
from vo_qsel.selection.request import DEFAULT_PRIMARY, Recipe, SelectionRequest
from vo_qsel.store.records import Run, map_recipe_paths, shareable
from vo_qsel.store.store import Store
from vo_qsel.surveys.catalogs import is_service
from vo_qsel.surveys.declaration import survey_named
from vo_qsel.surveys.repeats import SAME_OBJECT_ARCSEC
from vo_qsel.words import number_of

_INPUT_VERSIONS = ("surveys", "table_digest", "model_version")


@dataclass(frozen=True)
class PreviousRun:
    """What a stored run, or a file written from one, says of how it was made."""

    request: SelectionRequest
    provenance: dict[str, str]
    candidates: pa.Table

    @classmethod
    def find(cls, run_or_file: str | Path, store: Store) -> "PreviousRun":
        path = Path(run_or_file).expanduser()
        if not (path.suffix or path.is_file()):
            run = store.run(str(run_or_file))
            provenance = TableInfo.of(run.table.schema).provenance
            return cls(_as_it_was(run.summary.recipe, provenance), provenance, _compared_columns(run))
        table = read_table(path)
        provenance = TableInfo.of(table.schema).provenance
        try:
            stated = recipe_as_dict(request_from_recipe(json.loads(provenance["recipe"])))
            json.loads(provenance["surveys"])
        except (KeyError, ValueError):
            raise InputError(
                f"{run_or_file} holds no recipe. Give a run's name, or a VOTable, FITS or Parquet file as "
                "vo-qsel select wrote it; CSV and TSV have no place for one."
            ) from None
        if "is_candidate" in table.schema.names:
            table = table.filter(floats(table, "is_candidate") == 1)
        return cls(_as_it_was(_with_paths(stated, provenance, path, store), provenance), provenance, table)

    def check_repeatable(self, recipe: Recipe) -> None:
        """Name any input that the earlier run had, and that is neither found nor given anew in ``recipe``."""
        if recipe.region is None and recipe.table is None:
            raise InputError(
                "That run does not record what it searched: its table came by upload or SAMP, or its recipe was "
                "lost with the store's database. Give it with ",
                Option("table", "FILE"),
                ", or give a cone, a box or a MOC.",
            )
        inherited = [
            (Option("catalogs", {name: "FILE"}), location)
            for name, location in sorted(self.request.catalogs.items() & recipe.catalogs.items())
            if name not in recipe.without_surveys and not is_service(survey_named(name), location)
        ]
        for keyword in ("table", "prior"):
            if (path := getattr(recipe, keyword)) and path == getattr(self.request, keyword):
                inherited.append((Option(keyword, "FILE"), path))
        if lost := [(option, path) for option, path in inherited if not Path(path).exists()]:
            raise InputError(
                f"The earlier run read {', '.join(path for _, path in lost)}, which cannot be found. Say where, with",
                *(part for option, _ in lost for part in (" ", option)),
                ".",
            )

    def differences(self, run: Run) -> list[str]:
        """In words: each input that changed, and then what became of the list."""
        before, now = self.provenance, TableInfo.of(run.table.schema).provenance
        lines = [
            f"The {what} changed from {before[key]} to {now[key]}."
            for key, what in (
                ("software", "software"),
                ("model", "model"),
                ("model_version", "model's version"),
                ("table_digest", "table"),
            )
            if key in before and key in now and before[key] != now[key]  # An upload has no digest.
        ]
        old_surveys, new_surveys = json.loads(before["surveys"]), run.summary.surveys
        for survey in dict.fromkeys([*old_surveys, *new_surveys]):
            old, new = old_surveys.get(survey, {}), new_surveys.get(survey, {})
            changed = [
                f"{key} was {old.get(key, 'none')}, is {new.get(key, 'none')}"
                for key in dict.fromkeys([*old, *new])
                if old.get(key) != new.get(key)
            ]
            if changed:
                lines.append(f"The rows of {survey} changed: {'; '.join(changed)}.")
        if "goal" in before:
            return [
                *lines,
                "The file held targets, not the run's candidates, so the lists were not compared.",
            ]
        same_table = "table_digest" in now and before.get("table_digest") == now["table_digest"]
        return [*lines, _compare(self.candidates, _compared_columns(run), same_table)]


def _as_it_was(recipe: dict[str, Any], provenance: dict[str, str]) -> SelectionRequest:
    """0.2.0 took SDSS for any region, and for any table that lacked it. Today that must be asked for."""
    request = request_from_recipe(recipe)
    had_default = not request.with_archive and DEFAULT_PRIMARY in json.loads(provenance["surveys"])
    return replace(request, primary=request.primary or DEFAULT_PRIMARY) if had_default else request


def _with_paths(
    recipe: dict[str, Any], provenance: dict[str, str], file: Path, store: Store
) -> dict[str, Any]:
    """A file gives only the names of local inputs. Their paths are its run's or, without that, beside the file."""
    with suppress(NotFoundError):
        run = store.run(provenance.get("run", ""))
        own = TableInfo.of(run.table.schema).provenance
        stored = recipe_as_dict(request_from_recipe(run.summary.recipe)) | {"cuts": recipe["cuts"]}
        # The name may have passed to another run, so all else that the file states must agree too.
        same_inputs = all(own.get(key) == provenance.get(key) for key in _INPUT_VERSIONS)
        if same_inputs and shareable(stored) == shareable(recipe):
            return stored

    def found(name: str) -> str:
        places = (folder.absolute() / name for folder in (file.parent, Path()))
        return next((str(place) for place in places if place.exists()), name)

    return map_recipe_paths(recipe, found) | (
        {"model": recipe["model"]} if is_model_name(recipe["model"]) else {}
    )


def _compared_columns(run: Run) -> pa.Table:
    return run.candidates(run.table.columns_among(["ra", "dec", "p_qso", "input_row"]))


def _compare(old: pa.Table, new: pa.Table, same_table: bool) -> str:
    """Candidates are paired by position, unless their row in the user's table says better which is which."""
    old_rows, new_rows = floats(old, "input_row"), floats(new, "input_row")
    is_unplaced = np.isnan(np.concatenate([floats(old, "ra"), floats(new, "ra")]))
    if is_unplaced.any() or (same_table and "input_row" in old.schema.names):
        _, left, right = np.intersect1d(old_rows, new_rows, return_indices=True)
    else:
        left, right, _ = match(*ra_dec(old), *ra_dec(new), SAME_OBJECT_ARCSEC, "best")
    moved = np.abs(floats(old, "p_qso")[left] - floats(new, "p_qso")[right]).max(initial=0)
    if len(left) == len(old) == len(new) and moved < 1e-6:
        return f"The list is the same as before: {number_of(len(new), 'candidate')}."
    return (
        f"The list differs: {number_of(len(new) - len(left), 'candidate is', 'candidates are')} new, "
        f"{number_of(len(old) - len(left), 'is', 'are')} gone, and among the {len(left):,} kept, "
        f"p_qso moved by at most {moved:.2g}."
    )
