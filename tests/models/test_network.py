"""The small network that the sky model and the ensemble share, and its fitting."""

import numpy as np
import pytest
from scipy.special import expit

from vo_qsel.models.network import softmax
from vo_qsel.models.network_fitting import Examples, Fit


def chance_of(inputs):
    return expit(3 * inputs[0] * inputs[1])


@pytest.fixture(scope="module")
def network():
    """Fitted to a class whose chance depends on two inputs together, with the other class weighing twice as much."""
    rng = np.random.default_rng(0)
    fit = Fit((3, 16, 10, 2), 20, rng, batch_rows=256)
    for _ in range(20):
        inputs = rng.uniform(-1, 1, (8000, 3)).astype(np.float32)
        is_first = rng.random(8000) < chance_of(inputs.T)
        fit.learn(Examples(inputs, np.c_[is_first, 2 * ~is_first].astype(np.float32)))
    return fit.network()


def test_it_learns_the_weighted_probabilities(network):
    inputs = np.random.default_rng(1).uniform(-0.9, 0.9, (3, 500))
    chance = chance_of(inputs)
    assert softmax(network(inputs))[0] == pytest.approx(chance / (2 - chance), abs=0.05)


def test_chosen_rows_get_the_answers_that_they_get_among_all(network):
    rng = np.random.default_rng(2)
    inputs, rows = rng.normal(size=(3, 1000)), rng.permutation(1000)[:301]
    np.testing.assert_array_equal(network(inputs, rows), network(inputs)[:, rows])
