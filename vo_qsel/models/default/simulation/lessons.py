"""Examples for the networks. Nearly all of the sky is plainly no quasar, so objects are drawn where they teach most.

Two things steer the examples, and neither changes the probabilities that are learnt. Every class is weighed alike by a
function of the inputs. And an object that is drawn or kept more often than another weighs less by the same factor.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from vo_qsel.models.default.features import mean_mag_of, n_inputs
from vo_qsel.models.default.networks import ODD
from vo_qsel.models.default.prior import GALAXY, QSO, STAR, Prior
from vo_qsel.models.default.redshift import BIN_WIDTH, N_BINS
from vo_qsel.models.default.simulation.populations import CELL_Z, STEP_MAG, Objects, Sampler, joined
from vo_qsel.models.default.simulation.spectra import Floats
from vo_qsel.models.default.simulation.tables import as_in_tables
from vo_qsel.models.network import Singles, softmax
from vo_qsel.models.network_fitting import Examples, Fit
from vo_qsel.surveys.bands import Band
from vo_qsel.surveys.photometry import MAG_PER_LN_FLUX

Indices = NDArray[np.intp]

_DRAWN_ROWS = 100_000
_CLASS_ROWS, _REDSHIFT_ROWS = 25_000, 70_000
"""About how many of them are kept."""
_DISTANT, _VARIED = ODD + 1, ODD + 2
"""The pilot's further classes count objects again, as many times as would give them a fair hearing: distant
quasars, and the rarer kinds of star and galaxy."""
_MOST_FOCUS = 500
_HEAVIEST = 40
_ODD_PER_QUASAR = 0.03
_FULL_WEIGHT_FROM_P = 0.25
_EXPLORED_SHARE = 0.15


class Places(NamedTuple):
    """What is known beforehand of each place that a source draws from."""

    per_deg2: Floats
    mag: Floats
    redshift: Floats
    variety: Floats
    """The factor that goes half way to making every kind of star, or of galaxy, as common."""


class Source(Protocol):
    """Objects of one class. The shipped networks have sources of real objects too."""

    label: int
    places: Places

    def draw(self, n_rows: int, favour: Floats, rng: np.random.Generator) -> tuple[Objects, Indices]:
        """As `Sampler.draw`."""


class Simulated:
    """A `Source` whose places are a population's components, at each magnitude and redshift."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.label, self.prior = sampler, sampler.label, Prior.read()
        shares = sampler.population.shares
        evened = (shares + 1e-7) ** 0.4
        variety = (self.label != QSO) * evened / evened.sum(axis=(1, 2), keepdims=True) / (shares + 1e-7)
        columns = (
            sampler.counts(self.prior),
            STEP_MAG[:, None, None],
            CELL_Z[: shares.shape[1], None],
            variety,
        )
        self.places = Places(*(column.ravel() for column in np.broadcast_arrays(*columns)))

    def draw(self, n_rows: int, favour: Floats, rng: np.random.Generator) -> tuple[Objects, Indices]:
        return self.sampler.draw(
            n_rows, self.prior, rng, favour=favour.reshape(self.sampler.population.shares.shape)
        )


def _attention(mag: Floats, prior: Prior) -> Floats:
    """What spreads the weight over all magnitudes."""
    wanted = np.interp(mag, [12, 14, 16, 18.5, 22, 23, 24.5], np.log([0.002, 0.01, 0.1, 1, 1, 0.5, 0.03]))
    return np.exp(wanted - prior.ln_density(mag)[QSO])


def _quasar_share(mag: Floats, prior: Prior) -> Singles:
    return softmax(prior.ln_density(mag))[QSO]


def _rarity(redshift: Floats, mag: Floats) -> Floats:
    """What makes up for the fewness of distant quasars, at the magnitudes where they are found."""
    return np.exp(2.2 * (np.nan_to_num(redshift) - 3) + 1.5 * np.minimum(mag - 19, 0)).clip(1, _MOST_FOCUS)


class _Tally:
    """How much the objects from each of a source's places have mattered, which says how often to draw them."""

    def __init__(self, source: Source, prior: Prior) -> None:
        self.source, (_, mag, redshift, variety) = source, source.places
        usual = _rarity(redshift, mag) if source.label == QSO else (1 + variety) * _quasar_share(mag, prior)
        self.guess = _attention(mag, prior) * usual
        # A place that has seldom been drawn is judged by those of like magnitude and redshift.
        self._kind = (2 * mag).astype(int) * 32 + (10 * np.log1p(np.nan_to_num(redshift))).astype(int)
        self._squares, self._count = np.zeros((2, len(mag)))

    def add(self, place: Indices, importance: Floats) -> None:
        self._squares += np.bincount(place, importance**2, len(self._count))
        self._count += np.bincount(place, None, len(self._count))

    def importance(self) -> Floats:
        usual = np.bincount(self._kind, self._squares) / (np.bincount(self._kind, self._count) + 1)
        return np.sqrt((self._squares + 2 * usual[self._kind]) / (self._count + 2))


class _Drawn(NamedTuple):
    objects: Objects
    label: Indices
    inputs: Singles
    weight: Floats
    places: list[Indices]
    """For each source in turn. Any odd objects follow, and have none."""


class Lessons:
    """A rough pilot network says where to look closely, and which objects are hard to classify."""

    def __init__(
        self, sources: Sequence[Source], bands: Sequence[Band], pilot_draws: int, rng: np.random.Generator
    ) -> None:
        self.bands, self.rng, self.prior = bands, rng, Prior.read()
        self.take_from(sources)
        fit = Fit((n_inputs(bands), 64, 48, _VARIED + 1), 2 * pilot_draws, rng, batch_rows=1024)
        for _ in range(pilot_draws):
            fit.learn(examples := self._for_pilot())
            fit.learn(examples)
        self.pilot = fit.network()

    def take_from(self, sources: Sequence[Source]) -> None:
        self.tallies = [_Tally(source, self.prior) for source in sources]
        self._rates: list[Floats] = []
        self._n_tallied = 0
        self._set_rates()

    def for_classes(self) -> Examples:
        drawn = self._draw(with_odd=True)
        chances = softmax(self.pilot(drawn.inputs)) + 1e-9
        share = _quasar_share(mean_mag_of(drawn.inputs), self.prior)
        chances[[STAR, GALAXY]] /= share
        near, others = chances[QSO] + chances[ODD], chances[STAR] + chances[GALAXY]
        focus = near / (near + _FULL_WEIGHT_FROM_P * others)
        focus += (chances[_DISTANT] + chances[_VARIED]) / (near + others)
        weight = drawn.weight * focus.clip(0.1 * share, _MOST_FOCUS)
        # An object teaches as much as it is misjudged, and a mistake between stars and galaxies matters little.
        p = chances[: ODD + 1] / (near + others)
        error = np.abs((drawn.label == QSO) - p[QSO]) + 0.05 * (1 - p[drawn.label, np.arange(len(weight))])
        importance = weight * (error + 0.004) ** 0.7
        self._tally(drawn, importance)
        kept, heft = self._thinned(weight, importance, _CLASS_ROWS)
        return _examples(drawn.inputs, kept, np.eye(ODD + 1, dtype=np.float32)[drawn.label[kept]] * heft)

    def plain_sky(self) -> Singles:
        """(rows, inputs). Before any lesson is drawn, the classes are about equally common among these."""
        drawn = self._draw(with_odd=False)
        kept, _ = self._thinned(drawn.weight, np.sign(drawn.weight), _CLASS_ROWS)
        return drawn.inputs.T[kept]

    def for_redshifts(self) -> Examples:
        drawn = self._draw(with_odd=False)
        chances = softmax(self.pilot(drawn.inputs)) + 1e-9
        weight = drawn.weight * (1 + chances[_DISTANT] / chances[QSO]).clip(1, _MOST_FOCUS)
        self._tally(drawn, weight)
        kept, heft = self._thinned(weight, weight, _REDSHIFT_ROWS)
        in_bin = (np.log1p(drawn.objects.redshift[kept]) / BIN_WIDTH).astype(int)
        return _examples(drawn.inputs, kept, np.eye(N_BINS, dtype=np.float32)[in_bin] * heft)

    def _for_pilot(self) -> Examples:
        drawn = self._draw(with_odd=True)
        mag, variety = mean_mag_of(drawn.inputs), np.zeros(len(drawn.label))
        known = [
            tally.source.places.variety[own] for tally, own in zip(self.tallies, drawn.places, strict=True)
        ]
        variety[: sum(map(len, known))] = np.concatenate(known)
        targets = np.eye(_VARIED + 1, dtype=np.float32)[drawn.label]
        targets[:, [STAR, GALAXY]] *= _quasar_share(mag, self.prior)[:, None]
        targets[:, _VARIED] = 0.4 * variety * (targets[:, STAR] + targets[:, GALAXY])
        targets[:, _DISTANT] = targets[:, QSO] * (_rarity(drawn.objects.redshift, mag) - 1)
        total = targets.sum(axis=1)
        kept, heft = self._thinned(drawn.weight * total, drawn.weight * total, _REDSHIFT_ROWS)
        return _examples(drawn.inputs, kept, targets[kept] * (heft / total[kept, None]))

    def _draw(self, with_odd: bool) -> _Drawn:
        parts, places = [], []
        for tally, rate in zip(self.tallies, self._rates, strict=True):
            n_rows = int(tally.source.places.per_deg2 @ rate) + 1
            objects, place = tally.source.draw(n_rows, rate, self.rng)
            parts.append(objects)
            places.append(place)
        odd = [_odd(part, self.rng) for part in parts if with_odd and part.label[0] == QSO]
        objects = joined([*parts, *odd])
        label = np.where(np.arange(len(objects.label)) < sum(map(len, places)), objects.label, ODD)
        inputs, weight = as_in_tables(objects, self.bands, self.rng)
        weight *= objects.per_deg2 * _attention(mean_mag_of(inputs), self.prior)
        return _Drawn(objects, label, inputs, weight, places)

    def _tally(self, drawn: _Drawn, importance: Floats) -> None:
        capped = np.minimum(importance, 4 * _HEAVIEST * importance.mean())
        parts = np.split(capped, np.cumsum([len(place) for place in drawn.places]))
        for tally, rate, place, own in zip(self.tallies, self._rates, drawn.places, parts, strict=False):
            tally.add(place, own * rate[place])
        self._n_tallied += 1
        if self._n_tallied % 4 == 0:
            self._set_rates()

    def _set_rates(self) -> None:
        """How many objects to draw from each place, for each that a square degree has."""

        def scaled(favours: Sequence[Floats], n_rows: float) -> list[Floats]:
            total = sum(
                each.source.places.per_deg2 @ own for each, own in zip(self.tallies, favours, strict=True)
            )
            return [own * (n_rows / total) for own in favours]

        guesses = [tally.guess for tally in self.tallies]
        learnt = [tally.importance() for tally in self.tallies] if self._n_tallied else guesses
        explored = _EXPLORED_SHARE * _DRAWN_ROWS
        self._rates = list(map(np.add, scaled(guesses, explored), scaled(learnt, _DRAWN_ROWS - explored)))

    def _thinned(self, weight: Floats, importance: Floats, n_rows: int) -> tuple[Indices, Singles]:
        """A row that matters little is kept only by chance, and then weighs more. None may swamp its batch."""
        chance = importance * (n_rows / importance.sum())
        kept = np.flatnonzero(self.rng.random(len(chance)) < chance)
        heft = weight[kept] / chance[kept] * chance[kept].clip(1, _HEAVIEST) * (n_rows / weight.sum())
        return kept, heft.astype(np.float32)[:, None]


def _examples(inputs: Singles, kept: Indices, targets: Floats) -> Examples:
    return Examples(np.ascontiguousarray(inputs.take(kept, axis=1).T), targets.astype(np.float32, copy=False))


def _odd(quasars: Objects, rng: np.random.Generator) -> Objects:
    """A thin, wide spread of colours, which wins wherever no real class has been seen."""
    some = quasars.take(rng.permutation(len(quasars.label))[: len(quasars.label) // 10])
    steps = rng.normal(0, rng.choice([0.8, 1.5, 3], len(some.label)), some.flux.shape).cumsum(axis=0)
    flux = np.abs(some.flux) * np.exp(
        (steps - steps[:5].mean(axis=0)).clip(-10, 10) / MAG_PER_LN_FLUX, dtype=np.float32
    )
    return some._replace(flux=flux, noise=np.zeros_like(flux), per_deg2=some.per_deg2 * 10 * _ODD_PER_QUASAR)
