"""Finding the recipe of an earlier run, and saying how a rerun differs from it."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from vo_qsel.errors import InputError
from vo_qsel.selection.recipe import Recipe
from vo_qsel.sky.matching import match
from vo_qsel.store.records import Run
from vo_qsel.store.store import Store
from vo_qsel.tables.arrays import floats, ra_dec
from vo_qsel.tables.metadata import TableInfo
from vo_qsel.tables.reading import read_table

_SAME_SOURCE_ARCSEC = 1.0


@dataclass(frozen=True)
class Earlier:
    """What a stored run, or a file written from one, says of how it was made."""

    recipe: Recipe
    provenance: dict[str, str]
    candidates: pa.Table

    @classmethod
    def find(cls, run_or_file: str | Path, store: Store) -> "Earlier":
        is_file = Path(run_or_file).suffix or Path(run_or_file).is_file()
        table = read_table(run_or_file) if is_file else store.run(str(run_or_file)).candidates()
        provenance = TableInfo.of(table.schema).provenance
        try:
            recipe = Recipe.from_dict(json.loads(provenance["recipe"]))
            json.loads(provenance["surveys"])
        except (KeyError, ValueError):
            raise InputError(
                f"{run_or_file} holds no recipe. Give a run's name, or a VOTable, FITS or Parquet file as "
                "vo-qsel select wrote it; CSV and TSV have no place for one."
            ) from None
        if "is_candidate" in table.schema.names:
            table = table.filter(table["is_candidate"])
        return cls(recipe, provenance, table)

    def differences(self, run: Run) -> list[str]:
        """In words: each input that changed, and then what became of the list."""
        before, now = self.provenance, TableInfo.of(run.table.schema).provenance
        lines = [
            f"The {what} changed from {before.get(key)} to {now.get(key)}."
            for key, what in (
                ("software", "software"),
                ("model", "model"),
                ("model_version", "model's version"),
                ("table_digest", "table"),
            )
            if before.get(key) != now.get(key)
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
        return [*lines, _compare(self.candidates, run.candidates())]


def _compare(old: pa.Table, new: pa.Table) -> str:
    if np.isnan(np.concatenate([floats(old, "ra"), floats(new, "ra")])).any():
        _, left, right = np.intersect1d(
            floats(old, "input_row"), floats(new, "input_row"), return_indices=True
        )
    else:
        left, right, _ = match(*ra_dec(old), *ra_dec(new), _SAME_SOURCE_ARCSEC, "best")
    moved = np.abs(floats(old, "p_qso")[left] - floats(new, "p_qso")[right]).max(initial=0)
    if len(left) == len(old) == len(new) and moved < 1e-6:
        return f"The list is the same as before: {len(new):,} candidates."
    return (
        f"The list differs: {len(new) - len(left):,} candidates are new, {len(old) - len(left):,} are gone, and "
        f"among the {len(left):,} kept, p_qso moved by at most {moved:.2g}."
    )
