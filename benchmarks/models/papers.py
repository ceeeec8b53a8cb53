"""The papers' classifiers beside their peers, on the stars and quasars of ``sdss_model``.

``python -m benchmarks.models.papers [knn] [svm] [networks] [accuracy]`` runs some parts only. Each side may use
every core. Every part also checks that the two sides give the same answers.
"""

import sys
import time

import numpy as np
from pykdtree.kdtree import KDTree
from scipy.optimize import OptimizeResult, least_squares
from scipy.spatial import cKDTree
from scipy.special import expit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from benchmarks.harness import SHARED_DATA, best_seconds, report
from vo_qsel.models.estimator_parts import Floats, stratified_folds
from vo_qsel.models.estimators import KdTreeClassifier, NetworkClassifier, SvmClassifier
from vo_qsel.models.papers.perceptrons import Splitting, splittings
from vo_qsel.models.papers.svm import Machine
from vo_qsel.models.papers.svm_fitting import SCREEN_FROM_ROWS
from vo_qsel.models.trained.labels import read_labelled
from vo_qsel.models.trained.samples import make_sample

SVM_TEST_ROWS = 5000
FBQS_ROWS = 1112


def shuffled(name: str) -> tuple[Floats, np.ndarray]:
    labelled = read_labelled(SHARED_DATA / "labelled" / f"{name}.parquet").against(["STAR"])
    sample = make_sample(labelled, None, "colours")
    order = np.random.default_rng(0).permutation(len(sample.values))
    return sample.values[order], sample.labelled.is_quasar[order].astype(int)


def knn() -> None:
    X, y = shuffled("sdss_model")
    cut = len(X) * 2 // 3
    rows, labels, queries = X[:cut], y[:cut], X[cut:]
    ours = KdTreeClassifier().fit(rows, labels)
    ours_s = best_seconds(lambda: ours.predict_proba(queries), 9)
    learner, scipy_tree = KNeighborsClassifier(11, n_jobs=-1).fit(rows, labels), cKDTree(rows)
    single_tree, single_queries = KDTree(rows.astype(np.float32)), queries.astype(np.float32)
    peers = {
        "scikit-learn": lambda: learner.predict_proba(queries)[:, 1],
        "cKDTree": lambda: labels[scipy_tree.query(queries, 11, workers=-1)[1]].mean(axis=1),
        "pykdtree (float32)": lambda: labels[single_tree.query(single_queries, 11)[1]].mean(axis=1),
    }
    for name, peer in peers.items():
        differing = np.count_nonzero(np.abs(peer() - ours.predict_proba(queries)[:, 1]) > 1e-9)
        note = f"{len(queries) / ours_s:,.0f} rows a second; {differing} votes differ"
        report(f"kd-tree: score {len(queries):,} rows", ours_s, name, best_seconds(peer, 9), note)


def svm() -> None:
    X, y = shuffled("sdss_model")
    rows, labels, queries, truth = X[SVM_TEST_ROWS:], y[SVM_TEST_ROWS:], X[:SVM_TEST_ROWS], y[:SVM_TEST_ROWS]
    SvmClassifier().fit(rows[:SCREEN_FROM_ROWS], labels[:SCREEN_FROM_ROWS])  # Compiles the kernels.
    ours, peer = SvmClassifier(), SVC(gamma=5, C=5, cache_size=1000)
    ours_s, peer_s = (best_seconds(lambda each=each: each.fit(rows, labels), 1) for each in (ours, peer))
    start = time.perf_counter()
    theirs = peer.decision_function(queries)
    peer_scoring_s = time.perf_counter() - start
    gaps = np.abs(ours.decision_function(queries) - theirs)
    note = (
        f"ours calibrates too; accuracy {ours.score(queries, truth):.2%} and "
        f"{((theirs > 0) == truth).mean():.2%}; "
        f"decisions differ by {np.median(gaps):.1g} (median) and {gaps.max():.1g} (most)"
    )
    report(f"SVM: train on {len(rows):,} rows", ours_s, "SVC.fit", peer_s, note)

    same = Machine(peer.support_vectors_, peer.dual_coef_[0], peer.intercept_[0], 5)
    ours.fitted_ = ours.fitted_._replace(machine=same)
    ours_s = best_seconds(lambda: ours.predict_proba(queries), 1)
    gap = np.abs(ours.decision_function(queries) - theirs).max()
    note = f"{len(queries) / ours_s:,.0f} rows a second; on the same weights, within {gap:.1g}"
    report(f"SVM: score {len(queries):,} rows", ours_s, "SVC", peer_scoring_s, note)


def scipy_fit(start: Floats, n_hidden: int, splitting: Splitting, method: str) -> float:
    """One fit with an analytic Jacobian. ``lm`` has no callback, so it cannot stop on validation."""
    inputs, targets = splitting.training.inputs, splitting.training.targets

    def forward(weights: Floats, inputs: Floats) -> tuple[Floats, Floats]:
        first = n_hidden * len(inputs)
        if n_hidden:
            inputs = np.vstack([np.tanh(weights[:first].reshape(n_hidden, -1) @ inputs), inputs[-1]])
        return expit(weights[first:] @ inputs), inputs

    def jacobian(weights: Floats) -> Floats:
        outputs, layer = forward(weights, inputs)
        slopes = outputs * (1 - outputs)
        hidden = [
            slopes * weights[node - n_hidden - 1] * (1 - layer[node] ** 2) * inputs
            for node in range(n_hidden)
        ]
        return np.vstack([*hidden, slopes * layer]).T

    errors = []

    def validate(intermediate_result: OptimizeResult) -> None:
        outputs, _ = forward(intermediate_result.x, splitting.valid.inputs)
        errors.append(((outputs - splitting.valid.targets) ** 2).mean())
        if len(errors) - 1 - np.argmin(errors) >= 20:
            raise StopIteration

    callback = None if method == "lm" else validate
    fitted = least_squares(
        lambda weights: forward(weights, inputs)[0] - targets,
        start,
        jacobian,
        method=method,
        max_nfev=100,
        callback=callback,
    )
    return float((fitted.fun**2).mean())


def networks() -> None:
    X, y = (each[:FBQS_ROWS] for each in shuffled("sdss_model"))
    X = np.hstack([X, np.tanh(X[:, :2]) ** 2])  # Seven inputs, of which none is a sum of others.
    for n_hidden, name in ((0, "7:1"), (2, "7:2:1")):
        ours = NetworkClassifier(n_hidden).fit(X, y)
        ours_s = best_seconds(lambda ours=ours: ours.fit(X, y), 1)
        # The same random draws as in the fit: the folds, and then the splittings and their starts.
        rng = np.random.default_rng(0)
        folds, scaled = stratified_folds(y, ours.n_folds, rng), ours.fitted_.scale.with_ones(X)
        divisions = list(splittings(scaled, y == 1, y, folds, ours.n_splits, ours.n_starts, n_hidden, rng))
        for method in ("lm", "trf"):
            start = time.perf_counter()
            errors = [
                scipy_fit(weights, n_hidden, splitting, method)
                for splitting in divisions
                for weights in splitting.starts
            ]
            peer_s = time.perf_counter() - start
            note = f"median training mse {np.median(ours.search_.fits.mse_train):.4f} and {np.median(errors):.4f}"
            report(
                f"{name} network: {len(errors)} fits to {len(X):,} rows",
                ours_s,
                f"least_squares ({method})",
                peer_s,
                note,
            )


def accuracy() -> None:
    """Not a timing: the errors of ours and of the reference models on a third of ``sdss_psf``."""
    X, y = shuffled("sdss_psf")
    cut = len(X) * 2 // 3
    for pair in ((KdTreeClassifier(), KNeighborsClassifier(11)), (SvmClassifier(), SVC(gamma=5, C=5))):
        ours, theirs = (each.fit(X[:cut], y[:cut]).predict(X[cut:]) for each in pair)
        print(
            f"{type(pair[1]).__name__} errs on {(theirs != y[cut:]).mean():.2%} of {len(ours):,} unseen rows, "
            f"ours on {(ours != y[cut:]).mean():.2%}; they differ on {(ours != theirs).sum()}."
        )
    converged = SVC(gamma=5, C=5, tol=1e-6).fit(X[:cut], y[:cut]).decision_function(X[cut:])
    for name, machine in zip(("Our", "SVC's default"), pair, strict=True):
        gap = np.abs(machine.decision_function(X[cut:]) - converged).max()
        print(f"{name} decision values are within {gap:.1g} of those of SVC(tol=1e-6).")


def main() -> None:
    parts = {part.__name__: part for part in (knn, svm, networks, accuracy)}
    for name in sys.argv[1:] or ("knn", "svm", "networks"):
        parts[name]()


if __name__ == "__main__":
    main()
