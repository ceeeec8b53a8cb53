"""What the store knows of each table and run, and how their rows are read."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from vo_qsel.errors import InputError, StoreError
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.store.parquet_files import read_parts

CANDIDATES_FILE = "candidates.parquet"
"""A run's candidates with every column, best first."""
LISTING_FILE = "listing.parquet"
"""A run's rows of ``qsel.candidates``, in sky order."""


@dataclass(frozen=True)
class StoredTable:
    """A published table. Its files never change; each is in sky order, and has `parquet_files.SKY_INDEX` too."""

    schema_name: str
    name: str
    schema: pa.Schema
    files: tuple[Path, ...]
    n_rows: int
    position: tuple[str, str] | None
    """The columns of right ascension and declination, in degrees, if it has any."""

    @property
    def qualified_name(self) -> str:
        return f"{self.schema_name}.{self.name}"

    @property
    def description(self) -> str:
        return TableInfo.of(self.schema).description

    def columns_among(self, wanted: Iterable[str]) -> list[str]:
        """Those of these columns that it has, in its own order."""
        wanted = set(wanted)
        return [name for name in self.schema.names if name in wanted]

    def reader(
        self, columns: Sequence[str] | None = None, rows: NDArray[np.int64] | None = None
    ) -> pa.RecordBatchReader:
        """Every row, or those at some rising places, in stored order and in bounded memory."""
        names = columns or self.schema.names
        known = set(self.schema.names)
        if unknown := [name for name in names if name not in known]:
            raise InputError(
                f"{self.qualified_name} has no column {unknown[0]!r}. Its columns are: {', '.join(self.schema.names)}."
            )
        schema = pa.schema([self.schema.field(name) for name in names], self.schema.metadata)
        return pa.RecordBatchReader.from_batches(schema, self._batches(schema, rows))

    def _batches(self, schema: pa.Schema, rows: NDArray[np.int64] | None) -> Iterator[pa.RecordBatch]:
        try:
            for batch in read_parts(self.files if rows is None or len(rows) else (), schema.names, rows):
                yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)
        except (OSError, pa.ArrowInvalid) as error:
            raise StoreError(
                f"{self.qualified_name} has been deleted or damaged: {error}. Restore it, or make it again."
            ) from error


def map_recipe_paths(recipe: Mapping[str, Any], place: Callable[[str], str]) -> dict[str, Any]:
    """A stored recipe, with ``place`` applied to everything in it that may be a local path."""

    def moved(location: str | None) -> str | None:
        return place(location) if location and "://" not in location else location

    files = {key: moved(recipe[key]) for key in ("table", "prior", "model")}
    return {**recipe, **files, "catalogs": {name: moved(each) for name, each in recipe["catalogs"].items()}}


def shareable(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """A recipe as it goes into files and replies, where local files have only their names."""
    return map_recipe_paths(recipe, lambda path: Path(path).name)


def with_recipe(schema: pa.Schema, recipe: Mapping[str, Any]) -> pa.Schema:
    """A run's columns, with the `shareable` recipe among their provenance."""
    info = TableInfo.of(schema)
    provenance = info.provenance | {"recipe": json.dumps(shareable(recipe))}
    return schema.with_metadata(replace(info, provenance=provenance).metadata)


@dataclass(frozen=True)
class Summary:
    """What a selection did."""

    recipe: dict[str, Any]
    """With the full paths of local files. Pass it through `shareable` before it leaves this machine."""
    target: str
    area_deg2: float | None
    model: str
    model_version: str
    surveys: dict[str, dict[str, str]]
    """For each survey used, which file or service gave its rows."""
    counts: dict[str, int]
    """The count after each step, in order, keyed by its label."""
    n_candidates: int
    expected_quasars: float
    """The sum of ``p_qso`` over the candidates."""
    simulated: bool
    false_match_rates: dict[str, float] = field(default_factory=dict)
    """For each survey, the share of its matches that shifted positions would also give."""
    taken: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each file read, which of its columns stood for which of ours."""
    notes: list[str] = field(default_factory=list)
    by_survey: list[str] = field(default_factory=list)
    """A line for each survey: what was taken, in which system, and what was not used."""
    checks: dict[str, int] = field(default_factory=dict)
    """The fields of `selection.candidates.checks.Checks` that are not 0. Runs of 0.2.0 have none."""


@dataclass(frozen=True)
class Run:
    """A finished selection: every classified source, and the candidates among them."""

    table: StoredTable
    folder: Path
    created: str
    summary: Summary

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def version(self) -> str:
        """Tells it from any other run that has had its name."""
        return self.folder.name[:8]

    @property
    def inputs(self) -> list[str | None]:
        """The files, folders and services that it read."""
        recipe = self.summary.recipe
        return [recipe["table"], recipe["prior"], *recipe["catalogs"].values()]

    def sources(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Every source, in the order of ``row_id``. Use ``table.reader()`` to stream a large run."""
        return self.table.reader(columns).read_all()

    def rows(self, row_ids: ArrayLike, columns: Sequence[str] | None = None) -> pa.Table:
        """Some sources, in the order asked for."""
        wanted, places = np.unique(np.asarray(row_ids, np.int64), return_inverse=True)
        return self.table.reader(columns, wanted).read_all().take(places)

    @property
    def candidates_table(self) -> StoredTable:
        """For streaming `candidates`."""
        files = (self.folder / CANDIDATES_FILE,)
        return StoredTable("runs", self.name, self.table.schema, files, self.summary.n_candidates, None)

    def candidates(self, columns: Sequence[str] | None = None) -> pa.Table:
        """The candidates, best first."""
        return self.candidates_table.reader(columns).read_all()
