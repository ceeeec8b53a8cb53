"""The sky model, with redshifts, beside scikit-learn's boosted trees giving a class alone."""

import numpy as np
import pyarrow.parquet as pq
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.harness import SHARED_DATA, best_seconds, report
from vo_qsel.models.default.model import SkyModel
from vo_qsel.surveys.columns.recognise import recognise
from vo_qsel.surveys.photometry import optical

N_ROWS = 200_000
TREES = (100, 400)
"""scikit-learn's default, and as many as the ensemble uses."""


def main() -> None:
    model, rng = SkyModel.load(), np.random.default_rng(0)
    table = pq.read_table(SHARED_DATA / "labelled" / "boss_targets.parquet")
    known, rows = recognise(table).sources, rng.integers(len(table), size=N_ROWS)
    sources = known.take(rows)
    model.score(sources[:100])
    ours_s = best_seconds(lambda: model.score(sources))

    found = optical(known)
    features = np.c_[found.mag, np.diff(found.mag), found.err].astype(np.float64)
    is_quasar, many = table["class"].to_numpy() == "QSO", features[rows]
    for n_trees in TREES:
        trees = HistGradientBoostingClassifier(max_iter=n_trees, early_stopping=False).fit(
            features, is_quasar
        )
        peer_s = best_seconds(lambda trees=trees: trees.predict_proba(many))
        rates = f"{N_ROWS / ours_s:,.0f} and {N_ROWS / peer_s:,.0f} rows a second"
        report(f"Score {N_ROWS:,} rows, with redshifts", ours_s, f"{n_trees} boosted trees", peer_s, rates)

    few = sources[:100]
    ours_s, peer_s = (
        best_seconds(lambda: model.score(few), 20),
        best_seconds(lambda: trees.predict_proba(many[:100]), 20),
    )
    report("Score 100 rows, with redshifts", ours_s, f"{n_trees} boosted trees", peer_s)


if __name__ == "__main__":
    main()
