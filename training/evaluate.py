"""Print the model card's figures and draw its plots: ``python -m training.evaluate [PART]...``."""

import argparse
import shutil
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from threadpoolctl import threadpool_limits

from training.figures import against_stars, class_figures, contamination, p_qso, redshift_figures, share_of
from training.labelled import TEST, VALIDATION, Rows, labelled, table_of
from training.plots import draw_plots
from training.populations import fit_populations
from training.sky_checks import print_sky_checks
from vo_qsel.api.evaluating import train
from vo_qsel.models.default.model import SkyModel
from vo_qsel.models.default.networks import OwnSurvey, shipped_bands
from vo_qsel.models.default.prior import GALAXY, QSO, WEIGHTS, Prior
from vo_qsel.models.default.simulation.learning import fit_networks, simulated_sources
from vo_qsel.models.default.simulation.new_survey import N_DRAWS

PARTS = ("figures", "calibration", "sky", "plots", "ensemble", "new-survey")
PRIMARIES = ("sdss", "ps1", "legacy", "gaia")


def print_figures(model: SkyModel, held_out: Rows) -> None:
    for primary in PRIMARIES:
        print(*class_figures(model, held_out, primary), *redshift_figures(model, held_out, primary), sep="\n")
    for file in ("dr5_quasars", "boss_targets", "ps1_quasars"):
        rows = held_out[held_out.label == QSO].of(file)
        print(share_of(f"Quasars flagged, {file}", model.score(rows.sources()).flags > 0))


def print_calibration(model: SkyModel, held_out: Rows) -> None:
    """SDSS took spectra of ultraviolet point sources whatever they were. BOSS chose likely quasars."""
    for file in ("sdss_psf", "boss_targets"):
        rows = held_out[(held_out.ugriz[0] - held_out.ugriz[1] < 0.6) & (held_out.label != GALAXY)].of(file)
        p, label = against_stars(model, rows)
        for low, high in pairwise((0, 0.1, 0.5, 0.7, 0.9, 1.01)):
            within = (p >= low) & (p < high)
            measure = f"Quasars among {file} with u - g < 0.6 and p from {low}, mean {p[within].mean():.3f}"
            print(share_of(measure, label[within] == QSO))


def print_ensemble(seen: Rows, held_out: Rows) -> None:
    model = train(table_of("sdss_psf").take(seen.of("sdss_psf").row), "ensemble", check=False)
    rows = held_out.of("sdss_psf")
    print(contamination("ensemble on sdss_psf", p_qso(model, rows.sources()), rows.label))


def print_new_survey(model: SkyModel, seen: Rows, everything: Rows) -> None:
    """The Legacy Surveys, learnt as a user's survey would be, from populations that were fitted to none of its rows."""
    with TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(model.folder, scratch, dirs_exist_ok=True))
        fit_populations(seen[~seen.is_of("legacy_desi", "legacy_high_z")], folder, 0)
        sources = simulated_sources(bands := shipped_bands("legacy"), folder)
        own = OwnSurvey("legacy", fit_networks(bands, sources, sources[:1], 0, N_DRAWS))
        naive = SkyModel(model.prior, folder, own=own)
        print(
            *class_figures(naive, everything, "legacy"),
            *redshift_figures(naive, everything, "legacy"),
            sep="\n",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--weights", type=Path, default=WEIGHTS)
    parser.add_argument(
        "--tuning", action="store_true", help="score the validation cells, not the test cells"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    model, rows = SkyModel(Prior.read(), options.weights), labelled()
    part = VALIDATION if options.tuning else TEST
    seen, held_out = rows[rows.part < part], rows[rows.part == part]
    steps = {
        "figures": lambda: print_figures(model, held_out),
        "calibration": lambda: print_calibration(model, held_out),
        "sky": lambda: print_sky_checks(model),
        "plots": lambda: draw_plots(model, held_out),
        "ensemble": lambda: print_ensemble(seen, held_out),
        "new-survey": lambda: print_new_survey(model, seen, rows),
    }
    with threadpool_limits(1):
        for name in options.parts or PARTS:
            steps[name]()


if __name__ == "__main__":
    main()
