"""The experiments of Carballo et al. (2004), on any table of radio sources with spectra."""

from dataclasses import dataclass

from vo_qsel.models.evaluation import Evaluation
from vo_qsel.models.fitting import Sample, fit, held_out, make_sample
from vo_qsel.models.labels import Labelled
from vo_qsel.models.perceptrons import NetworkClassifier
from vo_qsel.models.training import prepared
from vo_qsel.progress import Progress, silent

NETWORKS = ("ann-7-1", "ann-7-2-1")
TREES, TREE_FOLDS = "oblique-trees", 5


@dataclass(frozen=True)
class CarballoResults:
    sample: Sample
    networks: dict[str, NetworkClassifier]
    evaluation: Evaluation
    """Every row, scored by the network or trees that did not see it."""


def reproduce_carballo(
    labelled: Labelled, inputs: str | None = None, seed: int = 0, progress: Progress = silent
) -> CarballoResults:
    """Fit both networks in the paper's four folds, and the trees in the five of White et al. (2000)."""
    trees = prepared(TREES, {}, seed)
    sample = make_sample(labelled, trees, inputs)
    networks = {name: fit(prepared(name, {}, seed), sample, progress=progress) for name in NETWORKS}
    answers = {name: network.test_p_ for name, network in networks.items()}
    answers[TREES] = held_out(trees, sample, TREE_FOLDS, seed, progress).p_qso
    return CarballoResults(sample, networks, Evaluation(sample.labelled, answers))
