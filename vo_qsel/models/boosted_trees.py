"""Gradient-boosted trees on binned features (Friedman 2001; Ke et al. 2017), as plain arrays.

scikit-learn has this method but no public view of its trees, so a model file could hold them only in a form
that its next release may not open. The two grow the same trees, except where splits tie.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vo_qsel.models.estimator_parts import Arrays, Floats, logistic
from vo_qsel.parallel import kernel
from vo_qsel.sky.sphere import Integers, Mask

LEARNING_RATE, FEATURE_SHARE, L2_PENALTY, MAX_LEAVES = 0.04, 0.3, 1.0, 31
_MOST_ROWS = 500_000
_MISSING_BIN = 255
"""The bins below it hold the measured values."""
_LEAF = -1
_BLOCK_ROWS = 128


class BoostedTrees(NamedTuple):
    """The nodes of every tree, end to end. A child always comes after its parent."""

    roots: Integers
    feature: Integers
    value: Floats
    """A split's threshold, or what a leaf adds to the log odds."""
    children: Integers
    """(nodes, 3): where to go at or below the threshold, above it, and with a missing value."""

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_features: int) -> "BoostedTrees":
        """From a file, whose indices the compiled walk must be able to trust."""
        roots, feature, children = (arrays[key].astype(np.int64) for key in ("roots", "feature", "children"))
        value, n_nodes = arrays["value"].astype(np.float64), feature.size
        if (roots.ndim, feature.ndim, value.shape, children.shape) != (1, 1, (n_nodes,), (n_nodes, 3)):
            raise ValueError("the trees' arrays differ in length")
        splits = np.flatnonzero(feature != _LEAF)
        if (
            ((roots < 0) | (roots >= n_nodes)).any()
            or ((feature < _LEAF) | (feature >= n_features)).any()
            or ((children[splits] <= splits[:, None]) | (children[splits] >= n_nodes)).any()
        ):
            raise ValueError("a tree points outside itself")
        return cls(roots, feature, value, np.ascontiguousarray(children))

    def log_odds(self, features: Floats) -> Floats:
        """For (rows, features), with NaN for missing."""
        return _sum_leaves(np.ascontiguousarray(features), *self)


@dataclass
class _Node:
    value: float
    feature: int = _LEAF
    children: tuple[int, int, int] = (0, 0, 0)


def boost_trees(features: Floats, is_quasar: Mask, n_trees: int, seed: int) -> BoostedTrees:
    """Each tree takes a Newton step on the log loss that the earlier trees leave."""
    rows = np.random.default_rng(seed).permutation(len(is_quasar))[:_MOST_ROWS]
    is_quasar, columns = is_quasar[rows], features[rows].T
    edges = [_bin_edges(column[~np.isnan(column)]) for column in columns]
    bins = np.where(np.isnan(columns), _MISSING_BIN, list(map(np.searchsorted, edges, columns)))
    bins, min_rows = bins.astype(np.uint8, order="C"), int(np.clip(len(rows) // 20, 2, 20))
    # Seeded as scikit-learn's is, so that the two choose the same features.
    rng = np.random.default_rng(np.random.RandomState(seed).randint(2**32 - 1, size=2, dtype="u8")[1])
    has_gaps = [np.isnan(column).any() for column in columns]
    nodes = [_Node(np.log(is_quasar.sum() / (~is_quasar).sum()))]  # The first tree is the class mix alone.
    roots, log_odds = [0], np.full(len(rows), nodes[0].value)

    def new_leaf(members: Integers, slopes: NDArray[np.float32], step: float) -> tuple:
        """The gain of its best split, on a random share of the features; the node; its rows; and that split."""
        nodes.append(_Node(LEARNING_RATE * step))
        if len(members) < 2 * min_rows or len(nodes) - roots[-1] > 2 * MAX_LEAVES - 3:
            return 0.0, nodes[-1], members, ()
        tried = rng.permutation(np.arange(len(bins)) < np.ceil(FEATURE_SHARE * len(bins)))
        gain, split = _best_split(bins, members, slopes, step, np.flatnonzero(tried), min_rows)
        return gain, nodes[-1], members, split

    for _ in range(n_trees):
        p_qso = logistic(log_odds)
        slopes = np.column_stack([p_qso - is_quasar, p_qso * (1 - p_qso)]).astype(np.float32)
        roots.append(len(nodes))
        leaves = [new_leaf(np.arange(len(rows)), slopes, 0.0)]
        while len(leaves) < MAX_LEAVES and max(gains := [leaf[0] for leaf in leaves]) > 0:
            _, node, members, (feature, edge, gaps_go_low, *steps) = leaves.pop(gains.index(max(gains)))
            low, high = _divide(bins[feature], members, edge, gaps_go_low)
            gaps_go_low = gaps_go_low if has_gaps[feature] else len(low) > len(high)
            node.feature, node.value = feature, edges[feature][edge]
            node.children = len(nodes), len(nodes) + 1, len(nodes) + (not gaps_go_low)
            leaves += [new_leaf(low, slopes, steps[0]), new_leaf(high, slopes, steps[1])]
        for _, node, members, _ in leaves:
            log_odds[members] += node.value
    arrays = (np.array([getattr(node, name) for node in nodes]) for name in BoostedTrees._fields[1:])
    return BoostedTrees(np.array(roots), *arrays)


def _bin_edges(values: Floats) -> Floats:
    """The upper edge of each bin: halfway between the values or, if those are too many, at their quantiles."""
    if len(distinct := np.unique(values)) <= _MISSING_BIN:
        return np.append((distinct[:-1] + distinct[1:]) / 2, np.inf)
    levels = np.linspace(0, 100, _MISSING_BIN + 1)[1:-1]
    return np.append(np.unique(np.percentile(values, levels, method="averaged_inverted_cdf")), np.inf)


@kernel()
def _best_split(
    bins: NDArray, members: Integers, slopes: NDArray, step: float, tried: Integers, min_rows: int
) -> tuple:
    """The fall in loss, and the split: its feature, its edge, whether gaps go low, and each side's step."""
    # For each feature and bin: the sums of the loss's first and second derivatives, and the number of rows.
    sums, most, best = np.zeros((len(tried), _MISSING_BIN + 1, 3)), 0.0, (0, 0, False, 0.0, 0.0)
    for row in members:
        for k in range(len(tried)):
            cell = sums[k, bins[tried[k], row]]
            cell[0], cell[1], cell[2] = cell[0] + slopes[row, 0], cell[1] + slopes[row, 1], cell[2] + 1
    gradient, hessian = sums[0, :, 0].sum(), sums[0, :, 1].sum()
    for k in range(len(tried)):
        # Sweep up from the lowest bin, which leaves the gaps on the high side; then down, if there are any.
        for down in range(1 + (sums[k, _MISSING_BIN, 2] > 0)):
            own_gradient = own_hessian = n_rows = 0.0
            for place in range(_MISSING_BIN - 1, 0, -1) if down else range(_MISSING_BIN):
                cell = sums[k, place]
                own_gradient += cell[0]
                own_hessian += cell[1]
                n_rows += cell[2]
                if (
                    min(n_rows, len(members) - n_rows) < min_rows
                    or min(own_hessian, hessian - own_hessian) < 1e-3
                ):
                    continue
                own = -own_gradient / (own_hessian + L2_PENALTY + 1e-15)
                other = (own_gradient - gradient) / (hessian - own_hessian + L2_PENALTY + 1e-15)
                low, high = (other, own) if down else (own, other)
                gain = gradient * step - own_gradient * own - (gradient - own_gradient) * other
                if gain > most:
                    most, best = gain, (tried[k], place - down, down == 1, low, high)
    return most, best


@kernel()
def _divide(bins: NDArray, members: Integers, edge: int, gaps_go_low: bool) -> tuple[Integers, Integers]:
    low, high, n_low = np.empty_like(members), np.empty_like(members), 0
    for place, row in enumerate(members):
        low[n_low] = high[place - n_low] = row
        n_low += (bins[row] <= edge) | (gaps_go_low & (bins[row] == _MISSING_BIN))
    return low[:n_low], high[: len(members) - n_low]


@kernel()
def _sum_leaves(
    features: Floats, roots: Integers, feature: Integers, value: Floats, children: Integers
) -> Floats:
    """A block of rows goes down a tree level by level, so that no row's step waits for its previous one."""
    total = np.zeros(len(features))
    # The rows that have not yet reached a leaf, and where they are.
    rows, nodes = np.empty(_BLOCK_ROWS, np.int64), np.empty(_BLOCK_ROWS, np.int64)
    for start in range(0, len(features), _BLOCK_ROWS):
        for root in roots:
            walking = min(_BLOCK_ROWS, len(features) - start)
            for place in range(walking):
                rows[place], nodes[place] = start + place, root
            while walking:
                kept = 0
                for place in range(walking):
                    row, node = np.uint64(rows[place]), np.uint64(nodes[place])
                    is_split = feature[node] != _LEAF
                    x = features[row, np.uint64(max(feature[node], 0))]
                    total[row] += 0.0 if is_split else value[node]
                    rows[kept], nodes[kept] = row, children[node, (x > value[node]) + 2 * np.isnan(x)]
                    kept += is_split
                walking = kept
    return total
