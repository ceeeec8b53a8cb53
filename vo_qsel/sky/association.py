"""Match probabilities for two whole tables, whose prior and systematic error are fitted to the tables themselves."""

import math
from typing import NamedTuple

import numpy as np

from vo_qsel.sky import healpix, likelihood
from vo_qsel.sky.astrometry import Astrometry, Meetings
from vo_qsel.sky.competition import probabilities_one_to_one
from vo_qsel.sky.coverage import MAX_REACH_ARCMIN
from vo_qsel.sky.density import local_density, suitable_reach_arcmin
from vo_qsel.sky.likelihood import Offsets
from vo_qsel.sky.pairs import Neighbours
from vo_qsel.sky.sphere import Floats, Integers, Mask

LEAST_PAIRS_TO_FIT = 50

_FITTED_PAIRS = 20_000


class Association(NamedTuple):
    """For each pair its probability and a cost to choose by; and what was assumed."""

    p_match: Floats
    cost: Floats
    fraction: float
    systematic_arcsec: float
    of_left: bool
    """Whether ``fraction`` and ``in_overlap`` are of the left table's rows."""
    in_overlap: Mask


class _End:
    """One table, as its pairs see it."""

    def __init__(self, table: Astrometry, rows: Integers, radius_arcsec: float) -> None:
        self.ra, self.dec, self.rows = table.ra, table.dec, rows
        self.sky_indices = healpix.nested_index(self.ra, self.dec)
        self.reach_arcmin = min(
            max(suitable_reach_arcmin(self.sky_indices), radius_arcsec / 20), MAX_REACH_ARCMIN
        )
        self.density = local_density(self.ra[rows], self.dec[rows], self.ra, self.dec, self.reach_arcmin)

    def overlap(self, other: "_End") -> Mask:
        """The rows that lie where the other table has sources. Those elsewhere say nothing of the prior."""
        inside = Neighbours(other.ra, other.dec, 60 * other.reach_arcmin / 4).any_near(self.ra, self.dec)
        inside[self.rows] = True
        return inside


def associate(
    left: Astrometry,
    right: Astrometry,
    met: Meetings,
    radius_arcsec: float,
    find: str,
    fraction: float | None = None,
    systematic_arcsec: float | None = None,
) -> Association:
    """Weigh every pair. A ``fraction`` or ``systematic_arcsec`` of None is fitted by maximum likelihood.

    With ``best1`` each left row is judged alone and ``fraction`` is of the left rows; ``best2`` is the reverse.
    Otherwise rows compete for counterparts, and ``fraction`` is of the table with fewer rows where they overlap.
    """
    fit = likelihood.offsets(left, right, met)
    one, two = _End(left, met.pairs.left, radius_arcsec), _End(right, met.pairs.right, radius_arcsec)
    views = {"best1": [(one, two)], "best2": [(two, one)]}.get(find, [(one, two), (two, one)])
    own, other, inside = min(
        ((own, other, own.overlap(other)) for own, other in views),
        key=lambda view: (
            view[2].sum(),
            view[0].sky_indices.sum(),
        ),  # The sum settles a draw, either way round.
    )
    fraction, systematic = _fitted(
        fit, own, other.density, inside, radius_arcsec, fraction, systematic_arcsec
    )
    if len(views) == 1:
        odds = likelihood.odds_alone(fit, other.density, fraction, radius_arcsec, systematic)
        p = likelihood.probabilities_alone(own.rows, odds)
    else:
        # With rivals for a source counted one by one, the field is only the sources that match nothing.
        shared = fraction * fit.share_within(radius_arcsec, systematic) * np.minimum(one.density, two.density)
        unmatched = np.maximum(one.density, two.density) - shared
        odds = likelihood.odds_alone(fit, unmatched, fraction, radius_arcsec, systematic)
        p = probabilities_one_to_one(one.rows, two.rows, odds)
    # Single precision hides the order of summation. Hopeless pairs, whose p may be 0, rank by their fit.
    p = p.astype(np.float32).astype(np.float64)
    cost = np.where(p > 1e-6, -p, np.logaddexp(0, -fit.log_density(systematic)))
    return Association(p, cost, fraction, systematic, own is one, inside)


def _fitted(
    fit: Offsets,
    own: _End,
    density: Floats,
    inside: Mask,
    radius_arcsec: float,
    fraction: float | None,
    systematic_arcsec: float | None,
) -> tuple[float, float]:
    """The likeliest fraction and systematic error, to three figures, from a sample drawn by position."""
    every = max(len(own.rows) // _FITTED_PAIRS, 1)
    sampled = inside & ((own.sky_indices * 0x2545F4914F6CDD1D >> 32) % every == 0)
    pairs = np.flatnonzero(sampled[own.rows])
    fit, density = fit.take(pairs), density[pairs]
    paired, rows = np.unique(own.rows[pairs], return_inverse=True)
    n_unpaired = int(sampled.sum()) - len(paired)

    def profile(systematic: float) -> tuple[float, float]:
        """The log likelihood at this systematic error's best fraction, and that fraction."""
        share = float(fit.share_within(radius_arcsec, systematic).mean()) if len(pairs) else 1.0
        gain = np.bincount(rows, np.exp(fit.log_density(systematic)) / density) - share
        low, high = (0.0, 1.0) if fraction is None else (fraction, fraction)
        while high - low > 1e-4 * min(low, 1 - high):
            q = (low + high) / 2
            # One imagined row with a counterpart and one without keep a small sample's answer off 0 and 1.
            slope = (gain / (1 + q * gain)).sum() - n_unpaired * share / (1 - q * share) + 1 / q - 1 / (1 - q)
            low, high = (q, high) if slope > 0 else (low, q)
        return np.log1p(low * gain).sum() + n_unpaired * math.log1p(-low * share), low

    if systematic_arcsec is None and (len(paired) < LEAST_PAIRS_TO_FIT or radius_arcsec == 0):
        systematic_arcsec = likelihood.SYSTEMATIC_ARCSEC
    if systematic_arcsec is None:
        coarse = max(radius_arcsec / 2 ** np.arange(1, 15), key=profile)
        systematic_arcsec = _rounded(max(coarse * 2 ** np.linspace(-0.6, 0.6, 9), key=profile))
    if fraction is None:
        best = profile(systematic_arcsec)[1]
        fraction = _rounded(best) if best < 0.9 else 1 - _rounded(1 - best)
    return fraction, systematic_arcsec


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
