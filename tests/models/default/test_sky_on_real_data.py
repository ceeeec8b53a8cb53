"""The shipped weights on the test cells, with margins for the few rows that these hold."""

from itertools import pairwise

import numpy as np
import pytest

import vo_qsel
from tests.models.sky_rows import column, sky
from training.figures import class_figures, redshift_figures
from training.labelled import TEST, labelled
from vo_qsel.models.default.prior import QSO

PRIMARIES = ("sdss", "ps1", "legacy", "gaia")
CLASS_BOUNDS = {
    "Contamination, sdss_psf": (0, 0.022),
    "Contamination, boss_targets": (0, 0.17),
    "Kept, dr5_quasars with 0.4 < z < 2.2 and i < 19.1": (0.97, 1),
    "Kept, stars of white_dwarfs": (0, 0.04),
    "Kept, stars of sdss_wise_faint_red": (0, 0.005),
    "Kept, sdss_high_z": (0.45, 1),
    "Kept, dr16_quasars with WISE, behind E(B−V) = 0.2": (0.9, 1),
    "Contamination, legacy_desi, PSF and r < 23": (0, 0.25),
    "Contamination, legacy_high_z": (0, 0.2),
    "Kept, bright quasars by Pan-STARRS and WISE": (0.96, 1),
    "Kept, cool_dwarfs": (0, 0.003),
    "Kept, bright quasars by Gaia and WISE": (0.985, 1),
    "Kept, stars of gaia_wise_xray": (0, 0.04),
}
LEAST_RIGHT_REDSHIFTS = {
    "dr5_quasars by sdss": 0.865,
    "dr16_quasars by sdss and wise": 0.9,
    "sdss_high_z at z > 4.5, u and g blank": 0.7,
    "gaia_ps1_wise_quasars by ps1 and wise": 0.86,
    "gaia_ps1_wise_quasars by gaia and wise": 0.7,
    "legacy_desi by legacy and gaia": 0.5,
}


@pytest.fixture(scope="module")
def held_out(shared_data):
    return labelled()[labelled().part == TEST]


def test_no_object_is_on_both_sides_of_the_split(held_out):
    seen = labelled()[labelled().part != TEST]
    assert not np.isin(held_out.group, seen.group).any()
    assert 0.1 < len(held_out) / len(labelled()) < 0.2


def test_quasars_are_kept_and_their_mimics_are_not(held_out):
    found = {each.measure: each for name in PRIMARIES for each in class_figures(sky(), held_out, name)}
    for measure, (least, most) in CLASS_BOUNDS.items():
        assert least <= found[measure].share <= most, str(found[measure])
    assert (sky().score(held_out.of("dr5_quasars").sources()).flags > 0).mean() < 0.01


def test_probabilities_are_calibrated_on_real_spectra(held_out):
    """SDSS took spectra of point sources with u - g < 0.6 whatever they were, so these have the sky's mix."""
    rows = held_out[held_out.ugriz[0] - held_out.ugriz[1] < 0.6].of("sdss_psf")
    quasar, star = column(rows.sources(), "p_qso"), column(rows.sources(), "p_star")
    p, is_quasar = quasar / (quasar + star), rows.label == QSO  # The sample holds no galaxies.
    for low, high in pairwise((0, 0.1, 0.5, 0.9, 1.01)):
        within = (p >= low) & (p < high)
        assert within.sum() > 30
        sigma = np.sqrt((p * (1 - p))[within].sum()) / within.sum()
        # The extra is for wrong labels, which outweigh chance where p is near 0 or 1.
        assert is_quasar[within].mean() == pytest.approx(p[within].mean(), abs=3 * sigma + 0.02), (low, high)


def test_redshifts_are_close_and_their_intervals_honest(held_out):
    figures = [each for name in PRIMARIES for each in redshift_figures(sky(), held_out, name)]
    found = {
        right.measure.removeprefix("Right redshifts, "): (right, covered)
        for right, covered in zip(figures[::2], figures[1::2], strict=True)
    }
    for measure, least in LEAST_RIGHT_REDSHIFTS.items():
        right, covered = found[measure]
        assert right.share > least, str(right)
        assert covered.share == pytest.approx(0.68, abs=0.08 + 1.4 / np.sqrt(covered.n_rows)), measure


@pytest.mark.filterwarnings("ignore::vo_qsel.QselWarning")
def test_dropouts_with_u_and_g_blank_get_high_redshifts(shared_data):
    scored = vo_qsel.classify(shared_data.parent / "faults/inputs/science/dropouts.csv")
    z = scored["true_redshift"]
    assert np.median(scored["z_phot"]) == pytest.approx(np.median(z), abs=0.3)
    assert np.mean(abs(scored["z_phot"] - z) < 0.1 * (1 + z)) > 0.6
    assert np.mean((scored["z_phot_lo"] <= z) & (z <= scored["z_phot_hi"])) > 0.5
