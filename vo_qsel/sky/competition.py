"""Match probabilities when each row of either table can have only one counterpart.

A set of pairs with no row in common has a weight, the product of its pairs' odds. A pair's probability is the
share of all weight held by the sets that include it.
"""

import numpy as np

from vo_qsel.kernels import kernel
from vo_qsel.sky.choosing import contested
from vo_qsel.sky.repeats import linked_groups
from vo_qsel.sky.sphere import Floats, Integers

_NEGLIGIBLE_ODDS = 1e-4
_CERTAIN_ODDS = 1e13
_MOST_STATES = 1 << 15
_ROUNDS = 40


@kernel()
def _sum_over_sets(
    starts: Integers, rows: Integers, bits: Integers, odds: Floats, before: Floats, after: Floats, out: Floats
) -> None:
    """Exact probabilities, a group at a time, by taking its rows in turn and tracking the partners used.

    A group's pairs are sorted by row, and number its rows and partners from 0. ``before[row, used]`` is the
    weight of earlier rows using exactly those partners; ``after[row, used]`` is that of this and later
    rows avoiding them.
    """
    for group in range(len(starts) - 1):
        first, stop = starts[group], starts[group + 1]
        n_rows, n_sets = rows[stop - 1] + 1, 0
        for pair in range(first, stop):
            n_sets = max(n_sets, 2 * bits[pair])
        for used in range(n_sets):
            before[used], after[n_rows * n_sets + used] = used == 0, 1.0
        for pair in range(first, stop):
            here, is_new = rows[pair] * n_sets, pair == first or rows[pair] != rows[pair - 1]
            for used in range(n_sets):
                if is_new:
                    before[here + n_sets + used] = before[here + used]
                if used & bits[pair]:
                    before[here + n_sets + used] += odds[pair] * before[here + (used ^ bits[pair])]
        for pair in range(stop - 1, first - 1, -1):
            here, is_new = rows[pair] * n_sets, pair == stop - 1 or rows[pair] != rows[pair + 1]
            out[pair] = 0.0
            for used in range(n_sets):
                if is_new:
                    after[here + used] = after[here + n_sets + used]
                if not used & bits[pair]:
                    weight = odds[pair] * after[here + n_sets + (used | bits[pair])]
                    after[here + used] += weight
                    out[pair] += before[here + used] * weight
        for pair in range(first, stop):
            out[pair] /= after[0]


def _numbered_within(groups: Integers, rows: Integers) -> tuple[Integers, Integers]:
    """For each pair, its row's number within the group, and how many rows the group has on that side."""
    span = rows.max() + 1
    distinct, back = np.unique(groups * span + rows, return_inverse=True)
    sizes = np.bincount(distinct // span)
    return back - (np.cumsum(sizes) - sizes)[groups], sizes[groups]


def _by_messages(left: Integers, right: Integers, odds: Floats) -> Floats:
    """Loopy belief propagation, for tangles too large to sum over. It is exact where there is no loop."""
    (_, left), (_, right) = (np.unique(rows, return_inverse=True) for rows in (left, right))

    def free(rows: Integers, claims: Floats) -> Floats:
        return 1 / (1 + np.maximum(np.bincount(rows, claims)[rows] - claims, 0))

    def seen_from(own: Integers, other: Integers) -> Floats:
        claims = odds
        for _ in range(_ROUNDS):
            claims = odds * free(other, odds * free(own, claims))
        return claims / (1 + np.bincount(own, claims)[own])

    # The lesser of the two views is the same either way round, and no row's probabilities add to more than 1.
    return np.minimum(seen_from(left, right), seen_from(right, left))


def _in_tangles(left: Integers, right: Integers, odds: Floats) -> Floats:
    n_left = left.max() + 1
    groups = linked_groups(left, n_left + right, n_left + right.max() + 1)[left]
    (left_number, n_lefts), (right_number, n_rights) = (
        _numbered_within(groups, left),
        _numbered_within(groups, right),
    )
    rows = np.where(n_lefts >= n_rights, left_number, right_number)
    partners = np.where(n_lefts >= n_rights, right_number, left_number)
    is_small = (np.maximum(n_lefts, n_rights) + 1) * 2.0 ** np.minimum(
        np.minimum(n_lefts, n_rights), 30
    ) <= _MOST_STATES
    small = np.flatnonzero(is_small)
    small = small[np.lexsort((rows[small], groups[small]))]
    starts = np.flatnonzero(np.diff(groups[small], prepend=-1, append=-1))
    exact, p = np.empty(len(small)), np.empty(len(odds))
    space = np.empty((2, _MOST_STATES))
    _sum_over_sets(starts, rows[small], 1 << partners[small], odds[small], space[0], space[1], exact)
    p[small] = exact
    p[~is_small] = _by_messages(left[~is_small], right[~is_small], odds[~is_small])
    return p


def probabilities_one_to_one(left: Integers, right: Integers, odds: Floats) -> Floats:
    """Each pair's probability, given its odds against both of its rows being unmatched."""
    if not len(odds):
        return odds
    n_left, n_right = left.max() + 1, right.max() + 1
    odds = np.minimum(odds, _CERTAIN_ODDS)
    p = odds / (1 + odds)
    # Hopeless pairs would join small tangles into large ones and change nothing.
    is_slight = odds < _NEGLIGIBLE_ODDS
    strong = np.flatnonzero(~is_slight)
    tangled = strong[contested((left[strong], n_left), (right[strong], n_right))]
    if len(tangled):
        p[tangled] = _in_tangles(left[tangled], right[tangled], odds[tangled])
    for rows, n_rows in ((left, n_left), (right, n_right)):
        taken = np.bincount(rows[strong], p[strong], n_rows)
        p[is_slight] *= np.maximum(1 - taken[rows[is_slight]], 0)
    return p
