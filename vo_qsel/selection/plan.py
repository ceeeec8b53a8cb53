"""The one plan: for each tile, primary rows, then counterparts, scores and cuts.

A region, a user's table and ``classify`` differ only in their `PrimarySource` and in the surveys attached. A tile's
rows depend only on the recipe: not on the other tiles, their size, or who works on them.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from vo_qsel.errors import ArchiveError
from vo_qsel.io.arrow.arrays import side_by_side
from vo_qsel.io.column_registry import declared_table
from vo_qsel.matching.counterparts import (
    OpenSurvey,
    Status,
    attach_counterparts,
    attach_entries,
    status_without_search,
)
from vo_qsel.matching.epochs import AstrometryDefaults
from vo_qsel.models.interface import Model
from vo_qsel.models.unread_bands import refuse_unread
from vo_qsel.options import Option
from vo_qsel.parallel import in_threads
from vo_qsel.progress import Progress, silent
from vo_qsel.selection.candidates.checks import count_checks
from vo_qsel.selection.candidates.counts import Counts
from vo_qsel.selection.candidates.cuts import within_fetch_cuts
from vo_qsel.selection.candidates.known import SPECTRUM_COLUMNS, USERS_TABLE, known_objects
from vo_qsel.selection.candidates.scoring import score_sources
from vo_qsel.selection.request import Recipe
from vo_qsel.selection.survey_choice import optical_bands, primary_named
from vo_qsel.sky.regions import Region
from vo_qsel.sky.sorted.external_sort import TileResult
from vo_qsel.sky.sphere import Integers
from vo_qsel.surveys.survey import Survey

TILE_ROWS = 250_000
"""A tile of a local catalogue or a table is split until it has no more rows than this."""


class CounterpartsError(ArchiveError):
    """The primary rows can be had, but not those of some other surveys."""

    surveys: Sequence[Survey] = ()


class PrimaryRows(NamedTuple):
    """The sources of one tile."""

    sources: pa.Table
    """Our declared columns."""
    counts: Counts
    sky_index: Integers | None = None
    own: pa.Table | None = None
    """The same rows as the user gave them."""
    nearby: pa.Table | None = None
    """The primary survey's sources around rows that have yet to be settled."""
    matches: pa.Table | None = None
    """How each row was settled. The model never sees this."""
    flags: np.ndarray | int = 0
    """Any `Flag` that a row earned in being settled."""


Scorer = Callable[[pa.Table, Model], pa.Table]
"""Gives some of the primary survey's sources their counterparts, and scores them."""


class PrimarySource(ABC):
    """Where the rows that are listed come from."""

    target: str
    """What is searched, in words."""
    surveys: Sequence[OpenSurvey] = ()
    """The survey that gives the rows, if one does."""
    brought: Sequence[Survey] = ()
    """The surveys whose measurements a user's table holds."""
    by_survey: Sequence[str] = ()
    """What was taken of each of those."""
    astrometry = AstrometryDefaults(0.3, 2005.0)
    """For rows that state no position error or epoch."""
    has_motions = False
    is_simulated = False
    notes: Sequence[str] = ()
    columns_taken: Mapping[str, str] = {}
    version: str | None = None
    """Changes when a user's table does."""

    @abstractmethod
    def tiles(self, others: Sequence[OpenSurvey]) -> Iterable[Any]:
        """At least one, in the order of the result, each with a bounded part of every survey's rows."""

    @abstractmethod
    def open_tile(self, tile: Any) -> tuple[Region, Callable[[Progress], PrimaryRows]]:
        """Where a tile's sources lie, and a call that gets them. Other surveys need not wait for that call."""

    def settle(self, rows: PrimaryRows, score: Scorer) -> PrimaryRows:
        """Where a row could be any of several sources, choose one."""
        return rows

    @abstractmethod
    def lay_out(
        self, rows: PrimaryRows, scored: pa.Table, sources: pa.Table
    ) -> tuple[pa.Table, Sequence[str]]:
        """A tile's finished rows, from their scores and their sources with counterparts; and any notes."""

    @abstractmethod
    def counts_in_words(self, counts: Counts) -> dict[str, int]:
        """The first lines of a summary."""


@dataclass(frozen=True)
class Plan:
    """All that a worker needs to finish a tile."""

    recipe: Recipe
    model: Model
    primary: PrimarySource
    counterparts: Sequence[OpenSurvey] = ()
    """The surveys in which each source is looked for."""
    unsearched: Sequence[Survey] = ()
    """The other surveys for which each source gets a status."""
    is_simulated: bool = False
    lists: Sequence[OpenSurvey] = ()
    """Of known objects. The model never sees them."""

    def __post_init__(self) -> None:
        name = primary_named(self.recipe.primary).name
        listing = [each.survey for each in self.surveys if each.survey.name == name]
        refuse_unread(self.model, [*self.primary.brought, *listing])

    @property
    def surveys(self) -> list[OpenSurvey]:
        return [*self.primary.surveys, *self.counterparts, *self.lists]

    @property
    def is_local(self) -> bool:
        return all(each.catalog.is_local for each in self.surveys)

    @property
    def tables_photometry(self) -> OpenSurvey | None:
        """The primary survey, if a user's table has no optical bands but those that it gets there."""
        if self.recipe.region is not None or any(map(optical_bands, self.primary.brought)):
            return None
        name = primary_named(self.recipe.primary).name
        return next((each for each in self.surveys if each.survey.name == name), None)

    @property
    def spectra_by(self) -> str:
        """Who gives any spectra that the sources' own rows bring."""
        fetched = [each.survey.name for each in self.surveys if "spec_class" in each.survey.roles]
        is_users = not self.primary.columns_taken.keys().isdisjoint(SPECTRUM_COLUMNS)
        return USERS_TABLE if is_users or not fetched else fetched[0]

    def tiles(self) -> Iterable[Any]:
        return self.primary.tiles([*self.counterparts, *self.lists])

    def work(self, tile: Any, progress: Progress = silent) -> TileResult:
        rows, nearby = self.fetch(tile, progress)
        rows = self.primary.settle(rows, partial(self.score_others, nearby))
        sources, counts = self._with_counterparts(rows, nearby)
        if self.recipe.has_fetch_cuts:
            # Counterparts can bear on the cuts. They are attached again so that only the rows kept are counted.
            assert rows.sky_index is not None
            kept = within_fetch_cuts(self.recipe, sources)
            rows = rows._replace(sources=rows.sources.filter(kept), sky_index=rows.sky_index[kept])
            sources, counts = self._with_counterparts(rows, nearby)
        with_own = sources
        for name in self.model.own_columns:
            assert rows.own is not None
            with_own = with_own.append_column(name, rows.own[self.primary.columns_taken[name]])
        scored = score_sources(with_own, self.model, self.recipe.cuts, self.recipe.z_range, rows.flags)
        for each, found in zip(self.lists, nearby[len(self.counterparts) :], strict=True):
            sources = side_by_side(
                sources, attach_entries(rows.sources, self.primary.astrometry, each.survey, found)
            )
        known = known_objects(sources, [each.survey for each in self.lists], self.spectra_by)
        if known.num_columns:
            counts += Counts.of_known(known, scored)
        counts += Counts(checks=count_checks(sources, known, scored, self.model, self.recipe.cuts))
        finished, notes = self.primary.lay_out(rows, scored, side_by_side(known, sources))
        return TileResult(finished, counts + Counts.of_scores(scored, self.recipe.cuts), notes)

    def score_others(self, nearby: Sequence[pa.Table], sources: pa.Table, model: Model) -> pa.Table:
        """With a tile's ``nearby``, a `Scorer`."""
        sources, _ = self._with_counterparts(PrimaryRows(sources, Counts()), nearby)
        return score_sources(sources, model, self.recipe.cuts)

    def _with_counterparts(self, rows: PrimaryRows, nearby: Sequence[pa.Table]) -> tuple[pa.Table, Counts]:
        columns, counts = [rows.sources], rows.counts
        for other, found in zip(self.counterparts, nearby, strict=False):
            attached = attach_counterparts(rows.sources, self.primary.astrometry, other, found)
            columns.append(attached.columns)
            counts += Counts(
                searched=Counter({other.survey.name: int((attached.status <= Status.NOT_DETECTED).sum())}),
                matched=Counter({other.survey.name: int((attached.status == Status.MATCHED).sum())}),
                shifted_matches=Counter({other.survey.name: attached.n_shifted_matches}),
            )
        joined = side_by_side(*columns)
        columns = [joined, *(status_without_search(survey, joined) for survey in self.unsearched)]
        if self.is_simulated:  # As a column too, since CSV has no place for provenance.
            columns.append(declared_table({"simulated": np.ones(len(rows.sources), bool)}))
        return side_by_side(*columns), counts

    def fetch(self, tile: Any, progress: Progress = silent) -> tuple[PrimaryRows, list[pa.Table]]:
        """The primary rows, and the rows around them of each other survey and then of each list."""
        area, read_primary = self.primary.open_tile(tile)
        around = [
            (each.survey, partial(each.sources, area, each.margin_arcsec(self.primary.has_motions), progress))
            for each in (*self.counterparts, *self.lists)
        ]
        rows, *nearby = self.ask_at_once([(None, partial(read_primary, progress)), *around])
        return rows, nearby

    def ask_at_once(self, calls: Sequence[tuple[Survey | None, Callable[[], Any]]]) -> list[Any]:
        """Each survey's answer. One error names every archive that is down, so that one more try is enough."""
        primaries = [None, *(each.survey for each in self.primary.surveys)]

        def answer(survey: Survey | None, call: Callable[[], Any]) -> Any:
            try:
                return call()
            except ArchiveError as error:
                if survey in primaries:
                    raise
                return error

        spread = map if self.is_local else partial(in_threads, threads=len(calls))
        answers = list(spread(lambda pair: answer(*pair), calls))
        down = [
            (survey, error)
            for (survey, _), error in zip(calls, answers, strict=True)
            if survey and isinstance(error, ArchiveError)
        ]
        if not down:
            return answers
        names = [survey.name for survey, _ in down]
        failure = CounterpartsError(
            *(part for _, error in down for part in (*error.args, "\n")),
            f"To go on without {'it' if len(down) == 1 else 'them'}, give ",
            Option("without_surveys", ",".join(names)),
            f", and another model, as {self.model.name!r} needs it."
            if {*names} & {*self.model.surveys}
            else ".",
        )
        failure.surveys = [survey for survey, _ in down]
        raise failure
