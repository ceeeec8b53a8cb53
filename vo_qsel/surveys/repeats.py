"""Turning a catalogue's rows into one source for each object, by its survey's rules."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vo_qsel.io.arrow.arrays import floats, ra_dec, side_by_side
from vo_qsel.io.column_registry import declared_table
from vo_qsel.parallel import kernel
from vo_qsel.sky.friends_of_friends import group_labels
from vo_qsel.sky.sphere import separation_deg, unit_vectors
from vo_qsel.surveys.photometry import meets
from vo_qsel.surveys.survey import Survey

SAME_OBJECT_ARCSEC = 1.0
MARGIN_ARCSEC = 30.0
"""How far beyond a tile detections are fetched, so that a chain of repeats across its edge is whole."""

_STRIP_DEG = 20 / 3600


def one_for_each_object(detections: pa.Table, survey: Survey) -> pa.Table:
    """Keep primary detections. If the survey lists repeats, merge the rows within 1″ that its rule cannot judge.

    A merged source has the mean position, the median of each measurement and the majority type, which is
    unknown on a tie. The rows come in no particular order, with ``n_detections``.
    """
    rule = survey.rules.primary
    if (is_secondary := meets(detections, rule) == 0).any():
        detections = detections.filter(~is_secondary)
    if not survey.lists_repeats:
        return _without_copies(detections, survey)
    if any(condition.column in detections.schema.names for condition in rule):
        detections = _without_copies(detections, survey)
    if (primary := meets(detections, rule) == 1).all():
        return _as_single_detections(detections)
    labels = object_labels(*ra_dec(detections))
    has_primary = np.bincount(labels, primary)[labels] > 0
    repeated = np.bincount(labels)[labels] > 1
    single = _as_single_detections(detections.filter(primary | ~repeated))
    to_merge = repeated & ~has_primary
    if not to_merge.any():
        return single
    return pa.concat_tables([single, _merge_groups(detections.filter(to_merge), labels[to_merge], survey)])


def _without_copies(rows: pa.Table, survey: Survey) -> pa.Table:
    """Each source of a survey once, although overlapping queries or a join may have listed it again.

    Copies have the very same position, and either the same id or the same value in every column.
    """
    shared, id_name = _sharing_a_position(*ra_dec(rows)), f"{survey.prefix}_id"
    if not len(shared):
        return rows
    leading = [name for name in ("ra", "dec", id_name) if name in rows.column_names]
    names = list(dict.fromkeys(leading + rows.column_names))
    shared = shared[pc.sort_indices(rows.take(shared), [(name, "ascending") for name in names]).to_numpy()]
    before, after = rows.take(shared[:-1]), rows.take(shared[1:])

    def is_equal(name: str) -> NDArray[np.bool_]:
        both_null = pc.and_(before[name].is_null(), after[name].is_null())
        return pc.coalesce(pc.equal(before[name], after[name]), both_null).to_numpy()

    is_copy = np.all([is_equal(name) for name in names], axis=0)
    if id_name in names:
        is_copy |= np.all([*map(is_equal, leading), after[id_name].is_valid().to_numpy()], axis=0)
    return rows.take(np.delete(np.arange(len(rows)), shared[1:][is_copy])) if is_copy.any() else rows


def object_labels(ra_deg: NDArray[np.floating], dec_deg: NDArray[np.floating]) -> NDArray[np.integer]:
    """A label for each row, shared by those that steps of up to 1″ link."""
    return group_labels(ra_deg, dec_deg, SAME_OBJECT_ARCSEC)


def is_first_of_its_object(labels: NDArray[np.integer]) -> NDArray[np.bool_]:
    """`object_labels` count up in order of first appearance, so a new one is the greatest so far."""
    return np.diff(np.maximum.accumulate(labels), prepend=-1) > 0


def _sharing_a_position(ra_deg: NDArray[np.floating], dec_deg: NDArray[np.floating]) -> NDArray[np.intp]:
    """The rows that have another at the very same position, and by rare chance a few more."""
    keys = ra_deg + np.pi * dec_deg
    rising = np.sort(keys)
    return np.flatnonzero(np.isin(keys, rising[1:][rising[1:] == rising[:-1]]))


def count_close(ra_deg: NDArray[np.floating], dec_deg: NDArray[np.floating]) -> int:
    """How many rows lie within 1″ of another, or slightly fewer: only neighbours along a strip of Dec are tried."""
    order = np.argsort(np.round(dec_deg / _STRIP_DEG) * 360 + ra_deg)
    ra, dec = ra_deg[order], dec_deg[order]
    near = np.flatnonzero(np.abs(np.diff(dec)) <= SAME_OBJECT_ARCSEC / 3600)
    near = near[separation_deg(ra[near], dec[near], ra[near + 1], dec[near + 1]) * 3600 <= SAME_OBJECT_ARCSEC]
    return len(np.union1d(near, near + 1))


def _as_single_detections(detections: pa.Table) -> pa.Table:
    return side_by_side(detections, declared_table({"n_detections": np.ones(len(detections), np.int16)}))


def _merge_groups(detections: pa.Table, labels: NDArray[np.integer], survey: Survey) -> pa.Table:
    # Sorted by value, so that the input's order does not matter. A group takes the id and flags of its
    # first row, so clean detections come first.
    ra, dec = ra_dec(detections)
    unclean = meets(detections, survey.rules.bad_photometry) == 1
    keys = {"label": labels, "unclean": unclean, "dec": dec, "ra": ra}
    if (id_name := f"{survey.prefix}_id") in detections.schema.names:
        keys["id"] = detections[id_name]
    order = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]).to_numpy()
    detections = detections.take(order)
    edges = np.flatnonzero(np.diff(labels[order], prepend=-1, append=-1))

    columns: dict[str, Any] = dict(
        zip(("ra", "dec"), _mean_positions(ra[order], dec[order], edges), strict=True)
    )
    types = {each.column: each for each in survey.rules.point_source if each.one_of or each.none_of}
    for field in detections.schema:
        if field.name in types:
            is_point = meets(detections, [types[field.name]])
            columns[field.name] = _majority_type(detections[field.name], is_point, edges)
        elif field.type == pa.float32():
            medians = _medians(floats(detections, field.name, np.float32).copy(), edges)
            columns[field.name] = pa.array(medians, from_pandas=True)
        elif field.name not in columns:
            columns[field.name] = _first_given(detections[field.name], edges)
    merged = pa.Table.from_pydict(columns, detections.schema)
    return side_by_side(merged, declared_table({"n_detections": np.minimum(np.diff(edges), 32_767)}))


def _mean_positions(
    ra_deg: NDArray[np.floating], dec_deg: NDArray[np.floating], edges: NDArray[np.intp]
) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    x, y, z = np.add.reduceat(unit_vectors(ra_deg, dec_deg), edges[:-1]).T
    return np.degrees(np.arctan2(y, x)) % 360 % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def _majority_type(
    types: pa.ChunkedArray, is_point: NDArray[np.floating], edges: NDArray[np.intp]
) -> pa.ChunkedArray:
    """Each group's first type on the side, point or extended, that most of its rows take. Null on a tie."""
    votes = 2 * is_point - 1
    winner = np.sign(np.add.reduceat(np.nan_to_num(votes), edges[:-1]))
    return _first_given(pc.if_else(votes == np.repeat(winner, np.diff(edges)), types, None), edges)


def _first_given(values: pa.ChunkedArray, edges: NDArray[np.intp]) -> pa.ChunkedArray:
    """The first value of each group that is not null. Group ``i`` is the rows from ``edges[i]`` to the next edge."""
    given = np.where(values.is_valid().to_numpy(), np.arange(len(values)), len(values))
    return values.take(np.minimum(np.minimum.reduceat(given, edges[:-1]), edges[1:] - 1))


@kernel()
def _medians(values: NDArray[np.float32], edges: NDArray[np.intp]) -> NDArray[np.float32]:
    """The median of each group's values, leaving out NaN. Each group is insertion-sorted in place."""
    medians = np.full(len(edges) - 1, np.nan, np.float32)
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
        if end > start:
            medians[group] = (values[(start + end - 1) // 2] + values[(start + end) // 2]) / 2
    return medians
