"""Match probabilities for two whole tables, with a prior fitted to the tables themselves."""

import math
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from vo_qsel.errors import InputError
from vo_qsel.matching import likelihood
from vo_qsel.matching.coverage import MAX_REACH_ARCMIN
from vo_qsel.matching.density import local_density, suitable_reach_arcmin
from vo_qsel.matching.epochs import Astrometry, EpochPairs
from vo_qsel.matching.likelihood import Offsets
from vo_qsel.matching.one_to_one import probabilities_one_to_one
from vo_qsel.matching.request import Matching
from vo_qsel.options import Option
from vo_qsel.sky import healpix
from vo_qsel.sky.pairs import Neighbours, distinct_rows
from vo_qsel.sky.sphere import Floats, Integers, Mask

FLOOR_ARCSEC = 0.02
"""Added to stated errors unless the offsets clearly call for more: few frames agree better."""

_LEAST_PAIRS_TO_FIT = 50
_FITTED_PAIRS = 10_000
_CLEARLY_BETTER = 25  # In log likelihood: seven sigma.


class FittedPrior(NamedTuple):
    fraction: float
    systematic_arcsec: float
    better_systematic_arcsec: float | None
    """One that fits the offsets clearly better, if any does."""


class Association(NamedTuple):
    """For each pair its probability and a cost to choose by; and what was assumed."""

    p_match: Floats
    cost: Floats
    prior: FittedPrior
    of_left: bool
    """Whether the prior's fraction and ``in_overlap`` are of the left table's rows."""
    in_overlap: Mask


class _PairedTable:
    """One table, as its pairs see it."""

    def __init__(self, table: Astrometry, rows: Integers, radius_arcsec: float) -> None:
        self.ra, self.dec, self.rows = table.ra, table.dec, rows
        self.sky_indices = healpix.nested_index(self.ra, self.dec)
        self.reach_arcmin = min(
            max(suitable_reach_arcmin(self.sky_indices), radius_arcsec / 20), MAX_REACH_ARCMIN
        )

    def density(self, pairs: Integers | slice) -> Floats:
        rows, back = distinct_rows(self.rows[pairs])
        return local_density(self.ra[rows], self.dec[rows], self.ra, self.dec, self.reach_arcmin)[back]

    def overlap(self, other: "_PairedTable") -> Mask:
        """The rows that lie where the other table has sources. Those elsewhere say nothing of the prior."""
        neighbours = Neighbours(other.ra, other.dec, 60 * other.reach_arcmin / 4, crowded=True)
        inside = neighbours.any_near(self.ra, self.dec)
        inside[self.rows] = True
        return inside


def associate(left: Astrometry, right: Astrometry, met: EpochPairs, matching: Matching) -> Association:
    """Weigh every pair. Unless given, the fraction is fitted, and so is the error that is added to each pair.

    With ``best1`` each left row is judged alone and ``fraction`` is of the left rows; ``best2`` is the
    reverse. Otherwise rows compete for counterparts, and ``fraction`` is of the table that has fewer rows
    where the two overlap.
    """
    radius_arcsec, fit = matching.radius_arcsec, likelihood.offsets(left, right, met)
    one, two = (
        _PairedTable(left, met.pairs.left, radius_arcsec),
        _PairedTable(right, met.pairs.right, radius_arcsec),
    )
    views = {"best1": [(one, two)], "best2": [(two, one)]}.get(matching.find, [(one, two), (two, one)])
    overlaps = [(own, other, own.overlap(other)) for own, other in views]
    # The sum of indices settles a draw alike whichever table comes first.
    own, other, inside = min(overlaps, key=lambda view: (view[2].sum(), view[0].sky_indices.sum()))
    density = other.density(slice(None))
    sample = _Sample(fit, own, density, inside, radius_arcsec)
    if matching.systematic_arcsec is not None:
        systematic = matching.systematic_arcsec
    elif (left.has_errors and right.has_errors) or not len(own.rows):
        systematic = max(sample.clearly_better_than(FLOOR_ARCSEC) or 0, FLOOR_ARCSEC)
    elif sample.best_systematic is not None:
        systematic = sample.best_systematic
    else:
        lacking = [
            Option(f"error{n}_arcsec") for n, table in enumerate((left, right), 1) if not table.has_errors
        ]
        raise InputError(
            "Probabilities need position errors, and too few rows match to measure them (that takes "
            f"{_LEAST_PAIRS_TO_FIT}, and a radius above 0). Give ",
            *((lacking[0], " and ", lacking[1]) if len(lacking) == 2 else lacking),
            " in arcseconds, or name a column, as in ",
            Option("columns1", {"pos_err": "NAME"}),
            ".",
        )
    fraction = matching.fraction or sample.best_fraction(systematic)[1]
    if len(views) == 1:
        odds = likelihood.odds_alone(fit, density, fraction, radius_arcsec, systematic)
        p = likelihood.probabilities_alone(own.rows, odds)
    else:
        # With rivals for a source counted one by one, the field is only the sources that match nothing.
        # The ratio of densities is taken over the sample: cell by cell it is too noisy to subtract.
        ratio = min(_to_3_figures(own.density(sample.pairs).sum() / (sample.density.sum() or 1)), 1)
        unmatched = density * (1 - fraction * ratio * fit.share_within(radius_arcsec, systematic))
        odds = likelihood.odds_alone(fit, unmatched, fraction, radius_arcsec, systematic)
        p = probabilities_one_to_one(one.rows, two.rows, odds)
    # Single precision hides the order of summation. Hopeless pairs, whose p may be 0, rank by their fit.
    p = p.astype(np.float32).astype(np.float64)
    cost = np.where(p > 1e-6, -p, np.logaddexp(0, -fit.log_density(systematic)))
    prior = FittedPrior(fraction, systematic, sample.clearly_better_than(systematic))
    return Association(p, cost, prior, own is one, inside)


class _Sample:
    """Some of one table's rows, drawn by position, to fit a fraction and a systematic error to."""

    def __init__(
        self, fit: Offsets, own: _PairedTable, density: Floats, inside: Mask, radius_arcsec: float
    ) -> None:
        every = max(len(own.rows) // _FITTED_PAIRS, 1)
        sampled = inside & ((own.sky_indices * 0x2545F4914F6CDD1D >> 32) % every == 0)
        self.pairs = pairs = np.flatnonzero(sampled[own.rows])
        self.fit, self.density, self.radius_arcsec = fit.take(pairs), density[pairs], radius_arcsec
        paired, self.rows = distinct_rows(own.rows[pairs])
        self.n_paired, self.n_unpaired = len(paired), int(sampled.sum()) - len(paired)
        self.best_fraction = cache(self._best_fraction)

    def _best_fraction(self, systematic_arcsec: float) -> tuple[float, float]:
        """The log likelihood at the likeliest fraction, and that fraction."""
        shares = self.fit.share_within(self.radius_arcsec, systematic_arcsec)
        share = float(shares.mean()) if len(shares) else 1.0
        gain = np.bincount(self.rows, np.exp(self.fit.log_density(systematic_arcsec)) / self.density) - share
        low, high = 0.0, 1.0
        while high - low > 1e-3 * min(low, 1 - high):
            q = (low + high) / 2
            # One imagined row with a counterpart and one without keep a small sample's answer off 0 and 1.
            slope = (
                (gain / (1 + q * gain)).sum()
                - self.n_unpaired * share / (1 - q * share)
                + 1 / q
                - 1 / (1 - q)
            )
            low, high = (q, high) if slope > 0 else (low, q)
        log_likelihood = np.log1p(low * gain).sum() + self.n_unpaired * math.log1p(-low * share)
        return log_likelihood, _to_3_figures(low) if low < 0.9 else 1 - _to_3_figures(1 - low)

    def clearly_better_than(self, systematic_arcsec: float) -> float | None:
        """The best systematic error, if the offsets rule this one out."""
        if (best := self.best_systematic) is None:
            return None
        gain = self.best_fraction(best)[0] - self.best_fraction(systematic_arcsec)[0]
        return best if gain >= _CLEARLY_BETTER else None

    @cached_property
    def best_systematic(self) -> float | None:
        """None if the pairs are too few to tell."""
        if self.n_paired < _LEAST_PAIRS_TO_FIT or self.radius_arcsec == 0:
            return None
        best = max(self.radius_arcsec / 4 ** np.arange(0.5, 8), key=self.best_fraction)
        for step in (2, 2**0.5, 2**0.25, 2**0.125, 2**0.0625):
            best = max((best / step, best, best * step), key=self.best_fraction)
        return _to_3_figures(best)


def _to_3_figures(value: float) -> float:
    return float(f"{value:.3g}")
