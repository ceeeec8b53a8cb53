"""Checks of a run's probabilities on the real sky, which need no new spectra."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vo_qsel.io.arrow.arrays import floats
from vo_qsel.models.default.motions import MOVING_SIGMA, before_astrometry, motions
from vo_qsel.models.default.reading import p_same_object
from vo_qsel.models.interface import Model
from vo_qsel.options import Option
from vo_qsel.selection.candidates.counts import in_steps, of_steps
from vo_qsel.selection.candidates.cuts import limited_magnitude, passes_cuts
from vo_qsel.selection.request import Cuts
from vo_qsel.surveys.declaration import survey_named
from vo_qsel.words import number_of

_FALSE_MOTION_SHARE = 0.012
"""Of 11,087 real quasars in Gaia DR3, those that seem to move."""
_ODDS_ALLOWED, _SHARE_ALLOWED = 1.5, 0.02
"""How far off a forecast may be and still serve. Without them, any large run would raise an alarm."""
_ALARM_SIGMA = 2.58
"""Beyond that allowance. Chance goes so far to one side once in 200 times."""
_TOO_FEW = 20


def disagreement(found: int, forecast: float, trials: int) -> int:
    """1 if a count is clearly above its forecast, -1 if clearly below, and else 0.

    It is a likelihood-ratio test against the nearest share that would still serve. A binomial count varies more than
    one whose trials have unequal chances, so the test errs towards silence.
    """
    if not trials:
        return 0
    share, expected = found / trials, forecast / trials
    side = 1 if share > expected else -1
    factor = _ODDS_ALLOWED**side
    allowed = expected * factor / (1 + expected * (factor - 1)) + side * _SHARE_ALLOWED
    if side * (share - allowed) <= 0:
        return 0
    ln_ratio = sum(
        n * math.log(n / trials / p) for n, p in ((found, allowed), (trials - found, 1 - allowed)) if n
    )
    return side * (2 * ln_ratio > _ALARM_SIGMA**2)


class Check(NamedTuple):
    """One check, as it is shown."""

    text: str
    alarm: str = ""
    """Set when the list is clearly worse than its probabilities say."""


@dataclass(frozen=True)
class Checks:
    """The counts of ``Summary.checks``. All are whole numbers, which add up over tiles."""

    with_motion: int = 0
    """Sources that have a proper motion and its errors."""
    photometric: int = 0
    """Those of them that would be candidates with no parallax and no motion."""
    moving: int = 0
    star_steps: int = 0
    """The stars forecast among them, in `counts.in_steps`."""
    moving_steps: int = 0
    surest: int = 0
    """The part of `photometric` whose ``p_qso`` is past halfway from the threshold to 1."""
    surest_moving: int = 0
    surest_moving_steps: int = 0
    within_limit: int = 0
    """Sources within the magnitude limit, of a run that could know its quasars."""
    known_quasars: int = 0
    recovered: int = 0
    p_qso_steps: int = 0
    """The sum of ``p_qso`` over the sources within the limit."""
    candidates_p_qso_steps: int = 0

    def in_words(self) -> list[Check]:
        return [*self._of_motions(), *self._of_known()]

    def _of_motions(self) -> Iterator[Check]:
        if not self.with_motion:
            return
        if not self.photometric:
            yield Check("Gaia check: no source with a proper motion would be a candidate without it.")
            return
        forecast = of_steps(self.moving_steps)
        text = (
            f"Gaia check: without parallax and motion, {number_of(self.photometric, 'source')} that Gaia measured "
            f"would be selected. {number_of(self.moving, 'of them moves', 'of them move')} by over {MOVING_SIGMA:g} "
            f"sigma, where the {of_steps(self.star_steps):,.1f} stars forecast among them would give {forecast:,.1f}. "
        )
        side = disagreement(self.moving, forecast, self.photometric)
        # Probabilities that are too high show most plainly where they allow the fewest stars.
        if (
            side <= 0
            and disagreement(self.surest_moving, of_steps(self.surest_moving_steps), self.surest) > 0
        ):
            side = 1
            text += (
                f"Of the surest {self.surest:,}, {number_of(self.surest_moving, 'moves', 'move')}, for a forecast of "
                f"{of_steps(self.surest_moving_steps):,.1f}. "
            )
        if side > 0:
            yield Check(
                f"{text}These disagree.",
                "Far more stars pass for quasars here than p_qso says, by the Gaia check. Motions remove the "
                "brighter ones, but expect too few quasars among candidates that have none. Check the photometry, "
                f"the dust and any {Option('prior', 'FILE')}.",
            )
        elif side < 0:
            yield Check(f"{text}These disagree: stars are rarer here than p_qso assumes, so it is too low.")
        else:
            yield Check(text + _agreement(self.photometric))

    def _of_known(self) -> Iterator[Check]:
        if not self.known_quasars:
            return
        text = (
            f"Known quasars: {self.recovered:,} of the {self.known_quasars:,} among the sources within the "
            f"magnitude limit {'is a candidate' if self.recovered == 1 else 'are candidates'} "
            f"({self.recovered / self.known_quasars:.0%})"
        )
        # Probabilities forecast nothing for a list that was chosen for being quasars.
        if not self.p_qso_steps or 2 * self.known_quasars > self.within_limit:
            yield Check(f"{text}.")
            return
        share = self.candidates_p_qso_steps / self.p_qso_steps
        text += f", where p_qso forecasts {share:.0%} of all quasars. "
        side = disagreement(self.recovered, share * self.known_quasars, self.known_quasars)
        if side < 0:
            yield Check(
                f"{text}These disagree.",
                "The run misses far more of the known quasars than p_qso says. Look at the flags and scores of the "
                "sources whose known_class is QSO: the photometry may be at fault, or they may be of an unusual kind.",
            )
        elif side > 0:
            yield Check(f"{text}That is more, as is usual: known quasars are the easier ones.")
        else:
            yield Check(text + _agreement(self.known_quasars))


def _agreement(trials: int) -> str:
    return "These agree." if trials >= _TOO_FEW else "So few could show only a gross fault, and show none."


def count_checks(
    sources: pa.Table, known: pa.Table, scored: pa.Table, model: Model, cuts: Cuts
) -> Counter[str]:
    """The fields of `Checks`, for one tile."""
    counts = (
        vars(_count_motions(sources, scored, model, cuts)),
        vars(_count_known(known, scored, model, cuts)),
    )
    return Counter(counts[0]) + Counter(counts[1])


def _count_motions(sources: pa.Table, scored: pa.Table, model: Model, cuts: Cuts) -> Checks:
    # A trained model that may have read the motions cannot be asked what it would say without them.
    may_read = model.own_columns or any("pmra" in survey_named(name).roles for name in model.surveys)
    if "pmra_err" not in sources.schema.names or may_read:
        return Checks()
    sigmas, p_seen = motions(sources)
    has_motion = ~np.isnan(sigmas)
    rows = np.flatnonzero(has_motion & passes_cuts(replace(cuts, min_p=0.0), scored))
    p_qso = floats(scored, "p_qso")[rows]
    p_star = 1 - p_qso
    if model.holds_on_sky:
        p_qso, p_star = before_astrometry(sources, scored, rows)
    is_listed = p_qso >= cuts.min_p
    is_surest = p_qso[is_listed] >= (1 + cuts.min_p) / 2
    # Gaia gives few galaxies a motion, so these sources are quasars or stars.
    rows, p_star = rows[is_listed], (p_star / (p_star + p_qso + 1e-60))[is_listed]
    p_shows_star = 1 - (1 - p_star) * p_same_object("gaia", sources)[rows]
    p_moves = p_shows_star * p_seen[rows] + (1 - p_shows_star) * _FALSE_MOTION_SHARE
    moves = sigmas[rows] > MOVING_SIGMA
    return Checks(
        with_motion=int(has_motion.sum()),
        photometric=len(rows),
        moving=int(moves.sum()),
        star_steps=in_steps(p_star),
        moving_steps=in_steps(p_moves),
        surest=int(is_surest.sum()),
        surest_moving=int(moves[is_surest].sum()),
        surest_moving_steps=in_steps(p_moves[is_surest]),
    )


def _count_known(known: pa.Table, scored: pa.Table, model: Model, cuts: Cuts) -> Checks:
    if not known.num_columns:
        return Checks()
    is_within = ~(limited_magnitude(cuts, scored) >= cuts.max_i)
    is_candidate = scored["is_candidate"].to_numpy()
    is_quasar = pc.equal(known["known_class"], "QSO").fill_null(False).to_numpy() & is_within
    p_qso = np.nan_to_num(floats(scored, "p_qso")) * model.holds_on_sky
    return Checks(
        within_limit=int(is_within.sum()),
        known_quasars=int(is_quasar.sum()),
        recovered=int((is_quasar & is_candidate).sum()),
        p_qso_steps=in_steps(p_qso[is_within]),
        candidates_p_qso_steps=in_steps(p_qso[is_candidate]),
    )
