"""Turning an SDSS catalogue's repeat detections into one source for each object."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vo_qsel.kernels import kernel
from vo_qsel.models.photometry import GALAXY_TYPE, STAR_TYPE
from vo_qsel.sky.repeats import group_labels
from vo_qsel.sky.sphere import unit_vectors
from vo_qsel.tables.arrays import floats, ra_dec, side_by_side
from vo_qsel.tables.declared import declared_table

SAME_OBJECT_ARCSEC = 1.0
MARGIN_ARCSEC = 30.0
"""How far beyond a tile detections are fetched, so that a chain of repeats across its edge is whole."""


def one_for_each_object(detections: pa.Table) -> pa.Table:
    """Keep primary detections where ``mode`` is given; merge the other rows that lie within 1″.

    A merged source has the mean position, the median of each measurement and the majority type, which is
    unknown on a tie. The rows come in no particular order, with ``n_detections``.
    """
    if "sdss_mode" in detections.schema.names:
        mode = floats(detections, "sdss_mode", np.float32)
        detections = detections.filter((mode == 1) | np.isnan(mode))
        if not np.isnan(mode).any():
            return _single(detections)
    labels = group_labels(*ra_dec(detections), SAME_OBJECT_ARCSEC)
    primary = floats(detections, "sdss_mode", np.float32) == 1
    settled = np.bincount(labels, primary)[labels] > 0
    repeated = np.bincount(labels)[labels] > 1
    single = _single(detections.filter(primary | ~repeated))
    to_merge = repeated & ~settled
    if not to_merge.any():
        return single
    return pa.concat_tables([single, _merged(detections.filter(to_merge), labels[to_merge])])


def _single(detections: pa.Table) -> pa.Table:
    return side_by_side(detections, declared_table({"n_detections": np.ones(len(detections), np.int16)}))


def _merged(detections: pa.Table, labels: NDArray[np.integer]) -> pa.Table:
    # An order that the values alone decide, with a clean detection first: it lends its id and flags.
    ra, dec = ra_dec(detections)
    unclean = floats(detections, "sdss_clean", np.float32) == 0
    keys = {"label": labels, "unclean": unclean, "dec": dec, "ra": ra}
    if "sdss_id" in detections.schema.names:
        keys["id"] = detections["sdss_id"]
    order = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]).to_numpy()
    detections = detections.take(order)
    edges = np.flatnonzero(np.diff(labels[order], prepend=-1, append=-1))

    columns = dict(zip(("ra", "dec"), _mean_positions(ra[order], dec[order], edges), strict=True))
    for field in detections.schema:
        if field.name == "sdss_type":
            columns[field.name] = _majority_type(floats(detections, field.name), edges)
        elif field.type == pa.float32():
            columns[field.name] = np.empty(len(edges) - 1, np.float32)
            _medians(floats(detections, field.name, np.float32).copy(), edges, columns[field.name])
        elif field.name not in columns:
            columns[field.name] = _first_given(detections[field.name], edges)
    merged = declared_table({name: columns[name] for name in detections.schema.names})
    return side_by_side(merged, declared_table({"n_detections": np.minimum(np.diff(edges), 32_767)}))


def _mean_positions(
    ra_deg: NDArray[np.floating], dec_deg: NDArray[np.floating], edges: NDArray[np.intp]
) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    x, y, z = np.add.reduceat(unit_vectors(ra_deg, dec_deg), edges[:-1]).T
    return np.degrees(np.arctan2(y, x)) % 360 % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def _majority_type(sdss_type: NDArray[np.floating], edges: NDArray[np.intp]) -> pa.Array:
    lead = np.add.reduceat((sdss_type == STAR_TYPE).astype(int) - (sdss_type == GALAXY_TYPE), edges[:-1])
    return pa.array(np.where(lead > 0, STAR_TYPE, GALAXY_TYPE), pa.int16(), mask=lead == 0)


def _first_given(values: pa.ChunkedArray, edges: NDArray[np.intp]) -> pa.ChunkedArray:
    given = np.where(values.is_valid().to_numpy(), np.arange(len(values)), len(values))
    return values.take(np.minimum(np.minimum.reduceat(given, edges[:-1]), edges[1:] - 1))


@kernel()
def _medians(values: NDArray[np.float32], edges: NDArray[np.intp], medians: NDArray[np.float32]) -> None:
    """The median of each group's values, leaving out NaN. Each group is sorted in place."""
    for group in range(len(medians)):
        start = end = edges[group]
        for row in range(start, edges[group + 1]):
            value = values[row]
            if not np.isnan(value):
                place = end
                while place > start and values[place - 1] > value:
                    values[place] = values[place - 1]
                    place -= 1
                values[place] = value
                end += 1
        if end == start:
            medians[group] = np.nan
        else:
            medians[group] = (values[(start + end - 1) // 2] + values[(start + end) // 2]) / 2
