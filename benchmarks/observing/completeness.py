"""Stated completeness beside what runs keep of real quasars that the model has not seen.

Run it as ``python -m benchmarks.observing.completeness``. It needs the survey extracts in ``../shared/data``.
"""

import os
import time
from collections.abc import Iterator
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from training.figures import only
from training.labelled import TEST, labelled
from vo_qsel.io.arrow.arrays import floats
from vo_qsel.models.default.prior import QSO
from vo_qsel.observing.completeness.function import selection_function
from vo_qsel.selection.pipeline import run_selection
from vo_qsel.selection.request import Cuts, SelectionRequest
from vo_qsel.store.store import Store


class Sample(NamedTuple):
    bands: str
    file: str
    surveys: tuple[str, ...]
    limits: tuple[float, ...]
    has_u: bool = True


SAMPLES = (
    Sample("ugriz", "dr5_quasars", ("sdss",), (19.1, 20.2)),
    Sample("griz", "dr5_quasars", ("sdss",), (19.1, 20.2), has_u=False),
    Sample("Pan-STARRS + WISE", "gaia_ps1_wise_quasars", ("ps1", "wise"), (18.0, 19.0)),
)
FURTHER_SAMPLES = (
    Sample("ugriz", "boss_targets", ("sdss",), (20.2, 21.0)),
    Sample("ugriz", "sdss_model", ("sdss",), (19.1, 21.0)),
    Sample("griz", "sdss_model", ("sdss",), (19.1, 21.0), has_u=False),
    Sample("griz + WISE", "griz_wise_quasars", ("sdss", "wise"), (19.1, 20.2)),
    Sample("Pan-STARRS", "ps1_quasars", ("ps1",), (19.1, 21.0)),
)


class Comparison(NamedTuple):
    max_i: float
    n_quasars: int
    kept: float
    stated: float
    """The selection function's mean at these quasars' redshifts and magnitudes."""
    overall: float
    """Its mean over the sky's quasars."""
    seconds: float


def compare(sample: Sample, store: Store) -> Iterator[Comparison]:
    rows = labelled()
    quasars = rows[(rows.part == TEST) & (rows.label == QSO)].of(sample.file)
    table = only(quasars.sources(), *sample.surveys)
    left_out = [name for name in table.schema.names if name.endswith("_u") and not sample.has_u]
    table = table.drop_columns(
        [*left_out, *(name for name in table.schema.names if name.startswith("spec_"))]
    )
    for max_i in sample.limits:
        run = run_selection(SelectionRequest(offline=True, cuts=Cuts(max_i=max_i)), store, table=table)
        start = time.perf_counter()
        function = selection_function(run)
        seconds, sources = time.perf_counter() - start, run.sources(["input_row", "i0", "is_candidate"])
        stated = function.at(quasars.redshift[sources["input_row"].to_numpy()], floats(sources, "i0"))
        within = ~np.isnan(stated)
        kept = sources["is_candidate"].to_numpy()[within].mean()
        yield Comparison(max_i, within.sum(), kept, stated[within].mean(), function.overall, seconds)


def main() -> None:
    print("| Bands | Quasars of | i < | Number | Kept | Stated for them | Stated for the sky | Seconds |")
    print("|---" * 8 + "|")
    with TemporaryDirectory() as home:
        os.environ["VO_QSEL_HOME"] = home
        for sample in (*SAMPLES, *FURTHER_SAMPLES):
            for each in compare(sample, Store()):
                print(
                    f"| {sample.bands} | `{sample.file}` | {each.max_i} | {each.n_quasars:,} | {each.kept:.3f} "
                    f"| {each.stated:.3f} | {each.overall:.3f} | {each.seconds:.1f} |"
                )


if __name__ == "__main__":
    main()
