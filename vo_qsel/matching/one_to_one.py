"""Match probabilities when each row of either table can have only one counterpart.

A set of pairs with no row in common has a weight, the product of its pairs' odds. A pair's probability is the
share of all weight held by the sets that include it.
"""

import numpy as np

from vo_qsel.matching.best_pairs import shares_row
from vo_qsel.parallel import in_threads, kernel
from vo_qsel.sky.friends_of_friends import linked_groups
from vo_qsel.sky.pairs import distinct_rows
from vo_qsel.sky.sphere import Floats, Integers

_NEGLIGIBLE_ODDS = 1e-4
_CERTAIN_ODDS = 1e13
_MOST_STATES = 1 << 15
_ROUNDS = 40


@kernel()
def _sum_over_sets(starts: Integers, rows: Integers, bits: Integers, odds: Floats) -> Floats:
    """Exact probabilities, a group at a time, by taking its rows in turn and tracking the partners used.

    A group's pairs are sorted by row, and number its rows and partners from 0. ``before[row, used]`` is the
    weight of earlier rows using exactly those partners; ``after[row, used]`` is that of this and later
    rows avoiding them.
    """
    before, after, out = np.empty(_MOST_STATES), np.empty(_MOST_STATES), np.zeros(len(odds))
    for group in range(len(starts) - 1):
        first, stop = starts[group], starts[group + 1]
        n_rows, n_sets = rows[stop - 1] + 1, 2 * bits[first:stop].max()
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
            for used in range(n_sets):
                if is_new:
                    after[here + used] = after[here + n_sets + used]
                if not used & bits[pair]:
                    weight = odds[pair] * after[here + n_sets + (used | bits[pair])]
                    after[here + used] += weight
                    out[pair] += before[here + used] * weight
        for pair in range(first, stop):
            out[pair] /= after[0]
    return out


def _numbered_within(groups: Integers, rows: Integers) -> tuple[Integers, Integers]:
    """For each pair, its row's number within the group, and how many rows the group has on that side."""
    distinct, back = distinct_rows(rows)
    group_of = np.empty(len(distinct), np.int64)
    group_of[back] = groups
    sizes, order = np.bincount(group_of), np.argsort(group_of, kind="stable")
    numbers = np.empty(len(distinct), np.int64)
    numbers[order] = np.arange(len(distinct)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return numbers[back], sizes[groups]


@kernel()
def _pass_messages(own: Integers, other: Integers, odds: Floats) -> Floats:
    """In turn from either end, weaken each pair's claim by the other claims on its row there."""
    p, own_sums, other_sums = odds.copy(), np.bincount(own, odds), np.zeros(other.max() + 1)
    for turn in range(2 * _ROUNDS):
        rows, sums = (other, other_sums) if turn & 1 else (own, own_sums)
        next_rows, next_sums = (own, own_sums) if turn & 1 else (other, other_sums)
        next_sums[:] = 0.0
        for pair in range(len(p)):
            p[pair] = odds[pair] / (1 + max(sums[rows[pair]] - p[pair], 0.0))
            next_sums[next_rows[pair]] += p[pair]
    return p / (1 + own_sums[own])


def _by_messages(left: Integers, right: Integers, odds: Floats) -> Floats:
    """Loopy belief propagation, for tangles too large to sum over. It is exact where there is no loop."""
    left, right = distinct_rows(left)[1], distinct_rows(right)[1]
    # The lesser of the two views is the same either way round, and no row's probabilities add to more than 1.
    return np.minimum(*in_threads(lambda ends: _pass_messages(*ends, odds), [(left, right), (right, left)]))


def _in_tangles(left: Integers, right: Integers, odds: Floats) -> Floats:
    n_left = left.max() + 1
    groups = linked_groups(left, n_left + right, n_left + right.max() + 1)[left]
    left_number, n_lefts = _numbered_within(groups, left)
    right_number, n_rights = _numbered_within(groups, right)
    # The sum has a state for each row of a tangle's longer side and each subset of its shorter side.
    rows = np.where(n_lefts >= n_rights, left_number, right_number)
    partners = np.where(n_lefts >= n_rights, right_number, left_number)
    n_subsets = 1 << np.minimum(n_lefts, n_rights).clip(max=30)
    is_small = (np.maximum(n_lefts, n_rights) + 1) * n_subsets <= _MOST_STATES
    small = np.flatnonzero(is_small)
    small = small[np.lexsort((rows[small], groups[small]))]
    starts = np.flatnonzero(np.diff(groups[small], prepend=-1, append=-1))
    p = np.empty(len(odds))
    p[small] = _sum_over_sets(starts, rows[small], 1 << partners[small], odds[small])
    if not is_small.all():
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
    tangled = strong[shares_row(left[strong], n_left) | shares_row(right[strong], n_right)]
    if len(tangled):
        p[tangled] = _in_tangles(left[tangled], right[tangled], odds[tangled])
    for rows, n_rows in ((left, n_left), (right, n_right)):
        taken = np.bincount(rows[strong], p[strong], n_rows)
        p[is_slight] *= np.maximum(1 - taken[rows[is_slight]], 0)
    return p
