"""Simulated labelled rows for the tests of trained models."""

import numpy as np
import pyarrow as pa
from click.testing import CliRunner

from vo_qsel.cli.main import main


def two_clouds(n, n_inputs=5, gap=2.0, seed=0):
    """Two unit Gaussians, ``gap`` apart along the diagonal: the Bayes error is Φ(−gap / 2)."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    return rng.normal(size=(n, n_inputs)) + np.outer(y - 0.5, np.full(n_inputs, gap / n_inputs**0.5)), y


def labelled_columns(n=300, kind="psfMag", seed=0, others=("STAR",)):
    """Blue quasars and red others, with SkyServer's column names. They overlap a little."""
    rng = np.random.default_rng(seed)
    is_quasar = np.arange(n) % 2 == 0
    colours = np.where(is_quasar[:, None], [0.3, 0.2, 0.1, 0.1], [1.0, 0.45, 0.2, 0.1]) + rng.normal(
        0, 0.17, (n, 4)
    )
    mags = np.column_stack([np.zeros(n), -colours.cumsum(axis=1)])
    mags += rng.uniform(18, 20, (n, 1)) - mags[:, 2:3]
    return {
        **{f"{kind}_{band}": mags[:, at].round(4) for at, band in enumerate("ugriz")},
        "class": np.where(is_quasar, "QSO", rng.choice(others, n)),
        "redshift": np.where(is_quasar, rng.uniform(0.3, 3, n), 0).round(3),
    }


def labelled_table(n=300, **options):
    return pa.table(labelled_columns(n, **options))


def radio_table(n=300, seed=0):
    """The seven inputs of FBQS, for quasars, BL Lacs and galaxies."""
    rng = np.random.default_rng(seed)
    classes = rng.choice(["QSO", "BL Lac", "HII galaxy"], n, p=[0.55, 0.1, 0.35])
    is_galaxy = classes == "HII galaxy"
    peak = 10 ** (rng.normal(1.2, 0.4, n) - 0.6 * is_galaxy)
    return pa.table(
        {
            "apm_e": rng.uniform(15, 17.8, n),
            "apm_colour": rng.normal(0.6, 0.3, n) + 0.6 * is_galaxy,
            "first_peak": peak,
            "first_integrated": peak * rng.uniform(1, 1.5, n),
            "first_sep": rng.uniform(0, 1.2, n),
            "apm_psf_e": rng.normal(size=n) + is_galaxy,
            "apm_psf_o": rng.normal(size=n) + is_galaxy,
            "class": classes,
        }
    )


def run(*arguments, fails=False):
    """A command's output. A failure must be a message, never a traceback."""
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.output
