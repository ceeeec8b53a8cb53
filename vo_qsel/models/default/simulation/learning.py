"""Fit the networks for some surveys' bands, to objects that are drawn from the populations and observed."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from vo_qsel.models.default.features import n_inputs
from vo_qsel.models.default.networks import ODD, Networks
from vo_qsel.models.default.prior import GALAXY, QSO, STAR, WEIGHTS
from vo_qsel.models.default.redshift import N_BINS
from vo_qsel.models.default.simulation.lessons import Lessons, Simulated, Source
from vo_qsel.models.default.simulation.populations import Sampler, read_population
from vo_qsel.models.network import Layer, Network, Singles, softmax
from vo_qsel.models.network_fitting import Examples, Fit
from vo_qsel.progress import Progress, silent
from vo_qsel.surveys.bands import Band

QUICK_WIDTHS, CLASS_WIDTHS, REDSHIFT_WIDTHS = (32, 24), (96, 96, 64), (128, 96, 64)
_BATCH_ROWS = 1024
_DRAWS_BEFORE_REPEAT = 10
_IMITATED_DRAWS = 24
_SOFTENING = 3.0
"""Class logits are divided by this while they are imitated, so that a small probability matters too."""


def simulated_sources(bands: Sequence[Band], folder: Path = WEIGHTS) -> list[Simulated]:
    return [Simulated(Sampler(label, read_population(label, folder), bands)) for label in (QSO, STAR, GALAXY)]


def fit_networks(
    bands: Sequence[Band],
    for_classes: Sequence[Source],
    for_redshifts: Sequence[Source],
    seed: int,
    n_draws: int,
    progress: Progress = silent,
) -> Networks:
    """The classes are learnt from ``n_draws`` draws, and the redshifts from a third as many."""
    rng, n_done, n_redshift_draws = np.random.default_rng(seed), 0, n_draws // 3 + 1
    lessons = Lessons(for_classes, bands, min(n_draws // 4 + 4, 100), rng)

    def fit(draw: Callable[[], Examples], count: int, widths: Sequence[int]) -> Network:
        nonlocal n_done
        fitting = Fit((n_inputs(bands), *widths), 2 * count, rng, _BATCH_ROWS)
        recent: deque[Examples] = deque(maxlen=_DRAWS_BEFORE_REPEAT)
        for _ in range(count):
            recent.append(draw())
            fitting.learn(recent[-1])
            fitting.learn(recent[0])  # Drawing costs more than learning, so each draw is learnt again later.
            progress("Learning", n_done := n_done + 1, n_draws + n_redshift_draws)
        return fitting.network()

    plain = [lessons.plain_sky() for _ in range(min(n_draws, _IMITATED_DRAWS))]
    classes = fit(lessons.for_classes, n_draws, (*CLASS_WIDTHS, ODD + 1))
    sky = [np.concatenate([each, lessons.for_classes().inputs]) for each in plain]
    lessons.take_from(for_redshifts)
    redshifts = fit(lessons.for_redshifts, n_redshift_draws, (*REDSHIFT_WIDTHS, N_BINS))
    return Networks(
        filters=tuple(band.filter for band in bands),
        quick_classes=_imitation(classes, sky, n_draws, rng, _SOFTENING),
        classes=classes,
        quick_redshifts=_imitation(redshifts, sky, n_draws // 2 + 1, rng),
        redshifts=redshifts,
    )


def _imitation(
    large: Network, draws: list[Singles], epochs: int, rng: np.random.Generator, softening: float = 1.0
) -> Network:
    """A quick network that gives much the same answers."""
    fitting = Fit((draws[0].shape[1], *QUICK_WIDTHS, len(large.layers[-1].biases)), epochs, rng, _BATCH_ROWS)
    for inputs in islice(cycle(draws), epochs):
        fitting.learn(Examples(inputs, softmax(large(inputs.T) / softening).T))
    *hidden, last = fitting.network().layers
    return Network([*hidden, Layer(last.weights * softening, last.biases * softening)])
