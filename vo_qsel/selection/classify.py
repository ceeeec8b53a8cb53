"""Scoring a user's table as it stands: the one plan, with no counterparts, the table's order, and no stored run."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import numpy as np
import pyarrow as pa

from vo_qsel import __version__
from vo_qsel.cluster import workers
from vo_qsel.io.arrow.metadata import SIMULATED, TableInfo
from vo_qsel.io.table_files import TableFiles
from vo_qsel.io.table_source import TableSource
from vo_qsel.io.writer_columns import Replayable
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
from vo_qsel.sky.sorted.external_sort import Spool, job_name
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
        """Of all the rows, once `reader` has scored them."""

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
    def reader(self, store: Store, progress: Progress = silent) -> Iterator[Replayable]:
        """The rows, to be read within the block. A large table's scores survive an interruption."""
        if self._table.is_small and not self._scheduler:
            with declarations_read_once():
                results = list(on_all_cores(self._plan.work, self._plan.tiles()))
            self.counts = Counts.total(vars(each.counts) for each in results)
            yield self._rows(lambda: (each.rows for each in results), silent)
            return
        with (
            declarations_read_once(),
            workers(self._scheduler) as map_tiles,
            store.draft(self._resume_key()) as folder,
        ):
            spool, tiles = Spool(folder), self._plan.tiles()
            if self._scheduler:  # A pickled slice would carry the whole table that it was cut from.
                tiles = (tile.take(np.arange(len(tile))) for tile in tiles)
            scored = map_tiles(self._plan.work, islice(tiles, len(spool.tiles), None))
            in_order = (
                each._replace(rows=sort_by_keys(each.rows, np.arange(len(each.rows)))) for each in scored
            )
            for _ in spool.append_all(in_order):
                progress("Scoring", spool.n_rows, self._table.n_rows)
            self.counts = Counts.total(spool.counts)
            yield self._rows(lambda: (tile.read() for tile in spool.tiles), progress)

    def _rows(self, scores: Callable[[], Iterable[pa.Table]], progress: Progress) -> Replayable:
        """The user's columns are read again beside each tile's scores, which spares a copy of them all."""
        own_names = [] if self._added_only else self._table.schema.names
        names = [*own_names, *self._arranged.added]

        def parts(places: Sequence[int]) -> Iterator[pa.Table]:
            wanted, n_own = [names[place] for place in places], bisect_left(places, len(own_names))
            schema, n_done = pa.schema(map(self.schema.field, places), self.schema.metadata), 0
            own_parts = self._primary.parts(wanted[:n_own])
            for scored in scores():
                own = next(own_parts).columns if n_own else []
                yield pa.Table.from_arrays([*own, *scored.select(wanted[n_own:]).columns], schema=schema)
                if len(places) == len(names):
                    progress("Writing", n_done := n_done + len(scored), self._table.n_rows)

        return Replayable(self.schema, self._table.n_rows, parts)

    def _resume_key(self) -> str | None:
        if not isinstance(table := self._table, TableFiles):
            return None
        scoring = recipe_as_dict(self._plan.recipe), self._plan.model.version, load_declared()
        return job_name("classify", table.path, table.digest, table.is_small, users_table.BATCH_ROWS, scoring)
