"""Primary rows from a survey, over a region of the sky."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vo_qsel.io.arrow.arrays import ra_dec, side_by_side
from vo_qsel.matching.counterparts import OpenSurvey, astrometry_defaults
from vo_qsel.progress import Progress
from vo_qsel.selection import plan
from vo_qsel.selection.candidates.counts import Counts
from vo_qsel.selection.plan import PrimaryRows, PrimarySource
from vo_qsel.sky.healpix import nested_index
from vo_qsel.sky.regions import Region
from vo_qsel.sky.sorted.blocks import stable_order
from vo_qsel.sky.tiles import Tile, adaptive_tiles
from vo_qsel.store.parquet_files import SKY_INDEX
from vo_qsel.surveys import repeats

REMOTE_TILE_ORDER = 6
"""0.84 square degrees: about 25,000 SDSS sources, which an archive returns in one reply."""
_FINEST_TILE_ORDER = 10  # 3.4′, already less than the margins


class RegionSource(PrimarySource):
    """A tile is a HEALPix cell's part of the region."""

    def __init__(self, region: Region, primary: OpenSurvey, is_cut: bool) -> None:
        self._region, self._primary, self._is_cut = region, primary, is_cut
        survey = primary.survey
        self.target, self.surveys, self.astrometry = str(region), [primary], astrometry_defaults(survey)
        self.has_motions = primary.has_motions

    def tiles(self, others: Sequence[OpenSurvey]) -> list[Tile]:
        return adaptive_tiles(self._region, partial(self._load_ratio, others), _FINEST_TILE_ORDER)

    def _load_ratio(self, others: Sequence[OpenSurvey], tile: Tile) -> float:
        """Above 1 for a tile that must be split. An archive cannot tell its count, so there the area decides."""
        if (n_primary := self._primary.catalog.count(tile, repeats.MARGIN_ARCSEC)) == 0:
            return 0
        counts = [n_primary, *(other.catalog.count(tile, repeats.MARGIN_ARCSEC) for other in others)]
        if None in counts and tile.order < REMOTE_TILE_ORDER and tile.bounding_cone().radius_deg > 0.5:
            return math.inf
        return max(count or 1 for count in counts) / plan.TILE_ROWS

    def open_tile(self, tile: Tile) -> tuple[Region, Callable[[Progress], PrimaryRows]]:
        return tile, partial(self._read, tile)

    def _read(self, tile: Tile, progress: Progress) -> PrimaryRows:
        # A merged position may lie a little way from each of its detections.
        detections = self._primary.catalog.fetch(tile, repeats.MARGIN_ARCSEC, progress)
        objects = repeats.one_for_each_object(detections, self._primary.survey)
        ra, dec = ra_dec(objects)
        sky_index = nested_index(ra, dec)
        inside = np.flatnonzero(tile.holds(ra, dec, sky_index))
        sky_index = sky_index[inside]
        order = _sky_order(sky_index, objects, inside)
        is_each_single = len(objects) == len(detections)
        counts = Counts(
            detections=len(inside) if is_each_single else int(tile.contains(*ra_dec(detections)).sum())
        )
        return PrimaryRows(objects.take(inside[order]), counts, sky_index[order])

    def lay_out(
        self, rows: PrimaryRows, scored: pa.Table, sources: pa.Table
    ) -> tuple[pa.Table, Sequence[str]]:
        finished = side_by_side(sources.select(["ra", "dec"]), scored, sources)
        return finished.append_column(SKY_INDEX, pa.array(rows.sky_index)), ()

    def counts_in_words(self, counts: Counts) -> dict[str, int]:
        survey = self._primary.survey
        set_aside = "repeat detections" if survey.lists_repeats else "spurious and repeated rows"
        return {
            f"{survey.label} rows": counts.detections,
            f"sources{' within the fetch cuts' * self._is_cut}, with {set_aside} set aside": counts.sources,
        }


def _sky_order(sky_index: np.ndarray, objects: pa.Table, rows: np.ndarray) -> np.ndarray:
    order = stable_order(sky_index)
    if not (np.diff(sky_index[order]) == 0).any():
        return order
    # Primary detections may share a position, and then their values decide, not the order of the file.
    keys = objects.take(rows).add_column(0, SKY_INDEX, pa.array(sky_index))
    return pc.sort_indices(keys, [(name, "ascending") for name in keys.schema.names]).to_numpy()
