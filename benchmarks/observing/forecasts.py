"""Do forecasts come true? On simulated fields, and on real spectra that the sky model was not trained on."""

import tempfile
from pathlib import Path

import numpy as np

from training.labelled import TEST, labelled
from vo_qsel.io.arrow.arrays import floats
from vo_qsel.io.table_source import TableInMemory
from vo_qsel.models.default.model import SkyModel
from vo_qsel.models.default.prior import QSO, STAR
from vo_qsel.observing.forecast import expected_yield
from vo_qsel.observing.request import TargetRequest
from vo_qsel.observing.targets import choose_targets, count_targets
from vo_qsel.selection.candidates.cuts import passes_cuts
from vo_qsel.selection.classify import Classification
from vo_qsel.selection.pipeline import run_selection
from vo_qsel.selection.request import Cuts, SelectionRequest
from vo_qsel.simulate.sky import simulate_sky
from vo_qsel.sky.regions import Cone
from vo_qsel.store.store import Store

GOALS = {
    "`--budget 40`": TargetRequest(budget=40),
    "`--purity 0.9`": TargetRequest(purity=0.9),
    "`--completeness 0.8`": TargetRequest(completeness=0.8),
    "`--budget 20 --z-range 2.2 6`": TargetRequest(budget=20, z_range=(2.2, 6)),
}
N_FIELDS = 400
I_EDGES = np.arange(19, 21.1, 0.5)
"""The labelled sample is cut at g = 19."""


def simulated_fields() -> None:
    """Fields of half a square degree at random places, through the whole pipeline."""
    rng, outcomes = np.random.default_rng(0), {name: [] for name in GOALS}
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(scratch)
        for seed in range(N_FIELDS):
            ra, dec = rng.uniform(130, 240), rng.uniform(0, 60)
            sky = simulate_sky(Cone(ra, dec, 0.5), seed, ("sdss", "2mass"), i_limit=21.3)
            run = run_selection(
                SelectionRequest(Cone(ra, dec, 0.4), catalogs=sky.write(Path(scratch) / "sky")), store
            )
            for name, goal in GOALS.items():
                chosen = choose_targets(store, run, goal)
                z, forecast = floats(sky.truth_of(chosen.rows), "true_z"), chosen.quasars
                low, high = goal.z_range or (0, np.inf)
                found = np.count_nonzero((z >= low) & (z <= high))
                outcomes[name].append((forecast.mean, found, forecast.low <= found <= forecast.high))
            store.delete("runs", run.name)
    print(
        f"| Goal, over {N_FIELDS} simulated fields | Mean forecast | Mean outcome | Within the 68% interval |"
    )
    for name, rows in outcomes.items():
        print("| {} | {:.1f} | {:.1f} | {:.0%} |".format(name, *np.mean(rows, axis=0)))


def real_spectra() -> None:
    """Fields of a square degree drawn from held-out rows, with the sky's counts at each magnitude."""
    everything, model = labelled(), SkyModel.load()
    rows = everything[everything.part == TEST].of("sdss_psf")
    sources = rows.sources().drop_columns(["spec_class", "spec_z"])
    point_sources = TableInMemory(sources.append_column("type", [np.full(len(rows), 6)]))
    with Classification(SelectionRequest(), point_sources, model).reader(Store()) as reader:
        scored = reader.read_all()
    p_qso, cell = floats(scored, "p_qso"), np.searchsorted(I_EDGES, floats(scored, "i0")) - 1
    usable = (cell >= 0) & (cell < len(I_EDGES) - 1) & passes_cuts(Cuts(min_p=0), scored)
    p_qso, cell, label = p_qso[usable], cell[usable], rows.label[usable]
    on_sky = np.diff([model.prior.surface_density(edge) for edge in I_EDGES], axis=0)
    each = {kind: (on_sky[:, kind] / np.bincount(cell[label == kind]))[cell] for kind in (QSO, STAR)}
    mixes = {
        "as many for each quasar as had spectra": each[QSO],
        "at the sky's counts": np.where(label == QSO, each[QSO], each[STAR]),
    }
    print(f"| Stars, among {len(label):,} real rows | Goal | Targets | Mean forecast | Mean outcome |")
    rng, order = np.random.default_rng(0), np.argsort(-p_qso)
    for mix, per_deg2 in mixes.items():
        for name, goal in list(GOALS.items())[:3]:
            outcomes = []
            for _ in range(N_FIELDS):
                field = np.repeat(order, rng.poisson(per_deg2[order]))
                chosen = field[: count_targets(goal, p_qso[field], Cuts.min_p)]
                outcomes.append(
                    (len(chosen), expected_yield(p_qso[chosen]).mean, (label[chosen] == QSO).sum())
                )
            print("| {} | {} | {:.0f} | {:.1f} | {:.1f} |".format(mix, name, *np.mean(outcomes, axis=0)))


def main() -> None:
    simulated_fields()
    real_spectra()


if __name__ == "__main__":
    main()
