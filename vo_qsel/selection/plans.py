"""A selection cut into pieces of sky, each of which can be fetched, matched and scored on its own.

A piece's rows depend only on the recipe: not on the other pieces, their size, or who works on them.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vo_qsel.archives.catalogs import overrides_for
from vo_qsel.archives.recognise import recognise
from vo_qsel.archives.surveys import Survey, load_surveys
from vo_qsel.errors import InputError
from vo_qsel.models.interface import Model
from vo_qsel.models.photometry import BANDS
from vo_qsel.parallel import in_threads
from vo_qsel.progress import Progress, silent
from vo_qsel.selection import repeats
from vo_qsel.selection.classify import no_magnitudes_error
from vo_qsel.selection.counterparts import (
    Counterparts,
    Status,
    astrometric_defaults,
    status_column,
    status_from_own_columns,
)
from vo_qsel.selection.own_columns import layout, same_columns
from vo_qsel.selection.recipe import Recipe
from vo_qsel.selection.scoring import NO_POSITIONS, caveats, counted, scored_columns
from vo_qsel.selection.surveying import PRIMARY_SURVEY, asked_for, chosen_surveys, open_survey
from vo_qsel.sky.astrometry import Defaults
from vo_qsel.sky.healpix import nested_index
from vo_qsel.sky.regions import Moc, Patches, Region
from vo_qsel.sky.repeats import group_labels
from vo_qsel.sky.tiles import Tile, divided
from vo_qsel.store.parts import SKY_INDEX, storable
from vo_qsel.store.spool import Piece
from vo_qsel.tables.arrays import ra_dec, side_by_side
from vo_qsel.tables.declared import declared_table
from vo_qsel.tables.metadata import TableInfo

PIECE_ROWS = 250_000
"""A piece of a local catalogue or a table is split until it has no more rows than this."""
REMOTE_TILE_ORDER = 6
"""0.84 square degrees: about 25,000 SDSS sources, which an archive returns in one reply."""

_FINEST_TILE_ORDER = 10  # 3.4′, already less than the margins
_SPANNED_PIECES = 8
_USERS_POSITIONS = Defaults(0.3, 2005.0)


class Plan(ABC):
    """What a region and a table share: finding counterparts, scoring and counting."""

    def __init__(self, recipe: Recipe, model: Model, surveys: Sequence[Survey], progress: Progress) -> None:
        self.recipe, self.model = recipe, model
        self.surveys = list(in_threads(lambda survey: open_survey(survey, recipe, progress), surveys))
        self.notes = caveats(model.name)
        self.taken: dict[str, dict[str, str]] = {}
        self.provenance: dict[str, str] = {}
        self.simulated = any(each.catalog.simulated for each in self.surveys)

    @property
    def is_local(self) -> bool:
        return all(each.catalog.is_local for each in self.surveys)

    @abstractmethod
    def pieces(self) -> Sequence[Any]:
        """At least one, in sky order."""

    @abstractmethod
    def work(self, piece: Any, progress: Progress = silent) -> Piece:
        """Finished rows in sky order, with `SKY_INDEX` last."""

    def _fetch(self, region: Region, margins_arcsec: Sequence[float], progress: Progress) -> list[pa.Table]:
        """Each survey's rows. Archives are asked at the same time."""

        def fetch(number: int) -> pa.Table:
            return self.surveys[number].catalog.fetch(region, margins_arcsec[number], progress)

        numbers = range(len(self.surveys))
        return list(map(fetch, numbers) if self.is_local else in_threads(fetch, numbers, len(numbers)))

    def _finish(
        self,
        primary: pa.Table,
        defaults: Defaults,
        nearby: Sequence[tuple[Counterparts, pa.Table]],
        tally: Counter[str],
    ) -> pa.Table:
        parts = [primary]
        for counterparts, rows in nearby:
            columns, counts = counterparts.columns(primary, defaults, rows)
            parts.append(columns)
            tally.update({f"{counterparts.survey.name}:{what}": count for what, count in counts.items()})
        present = {name for part in parts for name in part.schema.names}
        for survey in load_surveys().values():
            if survey.name != PRIMARY_SURVEY and f"{survey.prefix}_status" not in present:
                if present.intersection(survey.measurements):
                    parts.append(status_from_own_columns(survey, primary))
                else:
                    parts.append(status_column(survey, np.full(len(primary), Status.NOT_ASKED, np.int8)))
        if self.simulated:  # as a column too, since CSV has no place for provenance
            parts.append(declared_table({"simulated": np.ones(len(primary), bool)}))
        sources = side_by_side(*parts)
        scored = scored_columns(sources, self.model, self.recipe.cuts, self.recipe.z_range)
        tally.update(counted(scored, self.recipe.cuts))
        nowhere = pa.nulls(len(sources))
        position = side_by_side(sources, declared_table({"ra": nowhere, "dec": nowhere})).select(
            ["ra", "dec"]
        )
        return side_by_side(position, scored, sources)


class RegionPlan(Plan):
    """SDSS gives the sources, tile by tile."""

    def __init__(self, recipe: Recipe, model: Model, region: Region, progress: Progress = silent) -> None:
        super().__init__(recipe, model, chosen_surveys(recipe, model), progress)
        self._region = region

    def pieces(self) -> list[Tile]:
        return divided(self._region, self._fullness, _FINEST_TILE_ORDER)

    def _fullness(self, tile: Tile) -> float:
        counts = [each.catalog.count(tile, repeats.MARGIN_ARCSEC) for each in self.surveys]
        if counts[0] == 0:
            return 0
        if None in counts and tile.order < REMOTE_TILE_ORDER and tile.bounding_cone().radius_deg > 0.5:
            return math.inf
        return max(count or 1 for count in counts) / PIECE_ROWS

    def work(self, piece: Tile, progress: Progress = silent) -> Piece:
        sdss, *others = self.surveys
        # A merged position may lie a little way from each of its detections.
        margins = [repeats.MARGIN_ARCSEC, *(each.margin_arcsec(False) for each in others)]
        detections, *nearby = self._fetch(piece, margins, progress)
        objects = repeats.one_for_each_object(detections)
        ra, dec = ra_dec(objects)
        rows = np.flatnonzero(piece.contains(ra, dec))
        sky_index = nested_index(ra[rows], dec[rows])
        order = _sky_order(sky_index, objects, rows)
        tally = Counter(
            {
                "SDSS rows": int(piece.contains(*ra_dec(detections)).sum()),
                "sources, with repeat detections set aside": len(rows),
            }
        )
        primary = objects.take(rows[order])
        finished = self._finish(
            primary, astrometric_defaults(sdss.survey), list(zip(others, nearby, strict=True)), tally
        )
        return Piece(finished.append_column(SKY_INDEX, pa.array(sky_index[order])), tally)


class TablePlan(Plan):
    """A user's table gives the sources, and every row is kept. A survey that it lacks is fetched by position."""

    def __init__(self, recipe: Recipe, model: Model, table: pa.Table, progress: Progress = silent) -> None:
        self._own, self.table_name = storable(table), TableInfo.of(table.schema).name
        self._sources, taken, notes = recognise(table, overrides_for(None, recipe.columns))
        super().__init__(recipe, model, list(self._to_fetch(recipe, model, notes)), progress)
        self.taken["table"] = taken
        self.notes += [*notes, *_position_notes(self._sources)]
        self.simulated |= "simulated" in TableInfo.of(table.schema).provenance
        self._sky_index = nested_index(*ra_dec(self._sources))
        self._order = np.argsort(self._sky_index, kind="stable")
        self._same = same_columns(self._own, self._sources)

    def _to_fetch(self, recipe: Recipe, model: Model, notes: list[str]) -> Iterator[Survey]:
        names, asked = set(self._sources.schema.names), asked_for(recipe, model)
        has_sdss = bool(names.intersection(load_surveys()[PRIMARY_SURVEY].measurements))
        for survey in chosen_surveys(recipe, model):
            if survey.name == PRIMARY_SURVEY:
                # Even a table with magnitudes gains errors and morphology, if the user says where from.
                if _has_every_band(names) and not (survey.name in asked and "ra" in names):
                    continue
            elif names.intersection(survey.measurements):
                if survey.name in asked:
                    notes.append(f"The table has its own {survey.label} measurements, so none were fetched.")
                continue
            obstacle = "the table has no positions" if "ra" not in names else None
            if recipe.offline and survey.name not in asked:
                obstacle = obstacle or "the run is offline"
            if obstacle is None:
                has_sdss |= survey.name == PRIMARY_SURVEY
                yield survey
            elif survey.name in asked:
                raise InputError(
                    f"{survey.label} cannot be matched, since {obstacle}. Name their columns with "
                    f"--column ra=NAME --column dec=NAME, or give --without {survey.name}."
                )
            elif "ra" in names:
                notes.append(f"{survey.label} was not fetched, since {obstacle}.")
        if not has_sdss:
            raise no_magnitudes_error(self._own.schema)

    def pieces(self) -> list[slice]:
        n_rows = len(self._own)
        starts = range(0, max(n_rows, 1), PIECE_ROWS)
        return [small for start in starts for small in self._halved(start, min(start + PIECE_ROWS, n_rows))]

    def _halved(self, start: int, stop: int) -> Iterator[slice]:
        """A few rows may be spread over more of a local catalogue than fits in memory."""
        if stop - start > 1 and (last := self._sky_index[self._order[stop - 1]]) >= 0:
            span = Moc([max(self._sky_index[self._order[start]], 0), last + 1])
            if any((each.catalog.count(span) or 0) > _SPANNED_PIECES * PIECE_ROWS for each in self.surveys):
                yield from self._halved(start, middle := (start + stop) // 2)
                yield from self._halved(middle, stop)
                return
        yield slice(start, stop)

    def work(self, piece: slice, progress: Progress = silent) -> Piece:
        rows = self._order[piece]
        primary = side_by_side(self._sources.take(rows), declared_table({"input_row": rows}))
        margins = [each.margin_arcsec("pmra" in primary.schema.names) for each in self.surveys]
        around = Patches(*ra_dec(primary), 0.0)
        nearby = [
            (each, repeats.one_for_each_object(found) if each.survey.name == PRIMARY_SURVEY else found)
            for each, found in zip(self.surveys, self._fetch(around, margins, progress), strict=True)
        ]
        tally = Counter({"rows in the table": len(rows)})
        ours = self._finish(primary, _USERS_POSITIONS, nearby, tally)
        arranged = layout(self._own.schema, with_row_ids(ours.slice(0, 0), 0).schema, self._same - {"row_id"})
        finished = arranged.join(self._own.take(rows), with_row_ids(ours, 0)).drop_columns("row_id")
        return Piece(
            finished.append_column(SKY_INDEX, pa.array(self._sky_index[rows])), tally, arranged.notes
        )


def with_row_ids(rows: pa.Table, first: int) -> pa.Table:
    return side_by_side(declared_table({"row_id": np.arange(first, first + len(rows))}), rows)


def _position_notes(sources: pa.Table) -> Iterator[str]:
    if "ra" not in sources.schema.names:
        yield NO_POSITIONS
        return
    ra, dec = ra_dec(sources)
    # Rows at the very same position count as one here, so that many of them do not make countless pairs.
    places, back = np.unique(ra + 1j * dec, return_inverse=True, equal_nan=False)
    labels = group_labels(places.real, places.imag, repeats.SAME_OBJECT_ARCSEC)[back]
    if n_close := np.count_nonzero(np.bincount(labels)[labels] > 1):
        yield f"{n_close:,} rows lie within 1 arcsec of another. They are not merged, so an object may be listed twice."


def _has_every_band(names: set[str]) -> bool:
    kinds = ("psf", "model", "dered_psf", "dered_model")
    return any(all(f"{kind}_{band}" in names for band in BANDS) for kind in kinds)


def _sky_order(sky_index: np.ndarray, objects: pa.Table, rows: np.ndarray) -> np.ndarray:
    order = np.argsort(sky_index)
    if not (np.diff(sky_index[order]) == 0).any():
        return order
    # Primary detections may share a position, and then their values decide, not the order of the file.
    keys = objects.take(rows).add_column(0, SKY_INDEX, pa.array(sky_index))
    return pc.sort_indices(keys, [(name, "ascending") for name in keys.schema.names]).to_numpy()
