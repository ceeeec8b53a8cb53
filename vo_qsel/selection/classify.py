"""Scoring a user's table as it stands: the one plan, with no counterparts, the table's order, and no stored run."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, starmap
from typing import cast

import numpy as np
import pyarrow as pa

from vo_qsel import __version__
from vo_qsel.cluster import workers
from vo_qsel.io.arrow.arrays import reader_of
from vo_qsel.io.arrow.metadata import SIMULATED, TableInfo
from vo_qsel.io.table_files import TableFiles
from vo_qsel.io.table_source import TableSource
from vo_qsel.models.interface import Model
from vo_qsel.parallel import on_all_cores
from vo_qsel.progress import Progress, silent
from vo_qsel.selection.candidates.counts import Counts, cuts_in_words, fault_notes, repeat_notes, uncut_notes
from vo_qsel.selection.notes import (
    NO_POSITIONS,
    acknowledgements,
    caveats,
    is_simulated,
    unscored_surveys,
)
from vo_qsel.selection.plan import Plan
from vo_qsel.selection.primary import users_table
from vo_qsel.selection.primary.name_collisions import arrange
from vo_qsel.selection.recipe import recipe_as_dict
from vo_qsel.selection.request import SelectionRequest
from vo_qsel.selection.survey_choice import with_usual_limit
from vo_qsel.sky.sorted.blocks import sort_by_keys
from vo_qsel.sky.sorted.external_sort import Spool, TileResult, job_name
from vo_qsel.store.store import Store
from vo_qsel.surveys.declaration import declarations_read_once, load_declared

_FOR_INFORMATION = ("ra", "dec", "ebv", "u0", "g0", "r0", "i0", "z0")
"""Added only where the user has no column of that name."""


class Classification:
    """A table's rows, in order, with their own columns and the added ones.

    With ``added_only``, the caller holds the own columns, and sets them first under `own_names`.
    """

    @declarations_read_once()
    def __init__(
        self, request: SelectionRequest, table: TableSource, model: Model, added_only: bool = False
    ) -> None:
        reading = users_table.read_for_model(table, model, request.columns, request.survey)
        users_table.check_magnitudes(table, reading, model)
        self._primary = primary = users_table.TableInOrder(table, reading)
        self._plan = Plan(with_usual_limit(request, model, primary.brought), model, primary)
        self._table, self._scheduler, self._added_only = table, request.scheduler, added_only
        self.by_survey = [*reading.by_survey, *unscored_surveys(model, reading.surveys)]
        self.counts = Counts()
        """Of the rows read so far."""

        added = self._plan.work(table.schema_of(primary.columns_read).empty_table()).rows
        own_names = {name.lower() for name in table.schema.names}
        added = added.drop_columns(
            [name for name in _FOR_INFORMATION if name in own_names & {*added.schema.names}]
        )
        self._arranged = arrange(table.schema, added.schema, taken=primary.columns_read)
        self.own_names, self.columns_taken = (
            self._arranged.schema.names[: len(table.schema)],
            primary.columns_taken,
        )

        own = TableInfo.of(table.schema)
        # A recipe among the user's provenance would describe some other list.
        kept = {"simulated": SIMULATED} if is_simulated(table) else {}
        if not kept and (credit := acknowledgements(reading.surveys)):
            kept = {"acknowledgements": credit}
        stated = {"software": f"vo-qsel {__version__}", "model": model.name, "model_version": model.version}
        schema = added.schema if added_only else self._arranged.schema
        self.schema = schema.with_metadata(TableInfo(own.name, own.description, kept | stated).metadata)

    @property
    def counts_in_words(self) -> dict[str, int]:
        return self._primary.counts_in_words(self.counts) | cuts_in_words(self.counts, self._plan.recipe.cuts)

    @property
    def notes(self) -> list[str]:
        """What may be wrong with the table or with how it was read."""
        return [*self._primary.notes, *self._arranged.notes, *fault_notes(self.counts)]

    @property
    def caveats(self) -> list[str]:
        """What limits the scores, although nothing is wrong."""
        no_positions = [] if "ra" in self.columns_taken else [NO_POSITIONS]
        of_rows = [*repeat_notes(self.counts), *uncut_notes(self.counts)]
        return [*caveats(self._plan.model), *no_positions, *of_rows]

    @contextmanager
    def reader(self, store: Store, progress: Progress = silent) -> Iterator[pa.RecordBatchReader]:
        """The rows, to be read within the block. A large table's scores survive an interruption."""
        own_parts = self._primary.parts(self._primary.columns_read if self._added_only else None)
        if self._table.is_small and not self._scheduler:
            scored = on_all_cores(lambda own: (own, self._plan.work(own)), own_parts)
            yield reader_of(self.schema, starmap(self._join, scored))
            return
        with workers(self._scheduler) as map_tiles, store.draft(self._resume_key()) as folder:
            spool, tiles = Spool(folder), self._plan.tiles()
            if self._scheduler:  # A pickled slice would carry the whole table that it was cut from.
                tiles = (tile.take(np.arange(len(tile))) for tile in tiles)
            results = map_tiles(self._plan.work, islice(tiles, len(spool.tiles), None))
            in_order = (
                each._replace(rows=sort_by_keys(each.rows, np.arange(len(each.rows)))) for each in results
            )
            for _ in spool.append_all(in_order):
                progress("Scoring", spool.n_rows, self._table.n_rows)

            def joined() -> Iterator[pa.Table]:
                for own, tile, counts in zip(own_parts, spool.tiles, spool.counts, strict=True):
                    yield self._join(own, TileResult(tile.read(), Counts.total([counts])))
                    progress("Writing", self.counts.sources, self._table.n_rows)

            yield reader_of(self.schema, joined())

    def _resume_key(self) -> str | None:
        if not isinstance(table := self._table, TableFiles):
            return None
        scoring = recipe_as_dict(self._plan.recipe), self._plan.model.version, load_declared()
        return job_name("classify", table.path, table.digest, table.is_small, users_table.BATCH_ROWS, scoring)

    def _join(self, own: pa.Table, scored: TileResult) -> pa.Table:
        self.counts += cast(Counts, scored.counts)
        if self._added_only:
            return scored.rows.select(self._arranged.added)
        return self._arranged.join(own, scored.rows)
