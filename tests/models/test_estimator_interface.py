import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from tests.models.samples import two_clouds
from vo_qsel.models.estimators import (
    EnsembleClassifier,
    KdTreeClassifier,
    NetworkClassifier,
    ObliqueTreesClassifier,
    SvmClassifier,
)

ESTIMATORS = [
    KdTreeClassifier(3),
    SvmClassifier(),
    NetworkClassifier(0, n_splits=2, n_starts=2),
    NetworkClassifier(2, n_splits=2, n_starts=4),
    ObliqueTreesClassifier(n_trees=3),
    EnsembleClassifier(n_networks=1, n_trees=2),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_it_passes_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"] == []
    assert sum(each["status"] == "passed" for each in results) > 40


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_a_rows_score_does_not_depend_on_the_others(estimator):
    fitted, rows = estimator.fit(*two_clouds(200, 3)), two_clouds(5000, 3, seed=1)[0]
    whole = fitted.predict_proba(rows)
    np.testing.assert_allclose(fitted.predict_proba(rows[::-1])[::-1], whole, rtol=0, atol=1e-12)
    np.testing.assert_allclose(fitted.predict_proba(rows[4321:4322]), whole[4321:4322], rtol=0, atol=1e-12)
