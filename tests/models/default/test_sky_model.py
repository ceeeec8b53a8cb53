from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.models.sky_rows import (
    BORDERLINE,
    DISTANT_QUASAR,
    F_STAR,
    GALAXY,
    M_DWARF,
    QUASAR,
    SURVEYS,
    WHITE_DWARF,
    answer,
    column,
    row,
    shifted,
    simulated,
    sky,
)
from vo_qsel.io.arrow.arrays import floats
from vo_qsel.models.default import networks
from vo_qsel.models.default.evidence import draw_astrometry
from vo_qsel.models.default.redshift import BIN_WIDTH, N_BINS, Z_CENTRES, share_within, summarise_redshifts
from vo_qsel.models.interface import Flag
from vo_qsel.server.adql.execute.scoring import scored


@pytest.fixture(scope="module")
def mixed():
    """Each row has its own surveys, gaps, statuses and match probabilities."""
    _, columns = simulated(SURVEYS, (8000, 8000, 4000), (16, 22))
    rng, n_rows = np.random.default_rng(0), 20_000

    def sometimes(values, share):
        return pa.array(values).take(pa.array(np.arange(n_rows), mask=rng.random(n_rows) > share))

    sources = {"ra": rng.uniform(150, 200, n_rows), "dec": rng.uniform(10, 50, n_rows)}
    for table in columns.values():
        kept = table.take(sometimes(np.arange(n_rows), 0.5))
        sources |= {name: sometimes(kept[name].combine_chunks(), 0.9) for name in kept.schema.names}
    for prefix in ("ps1", "twomass", "wise", "first", "gaia"):
        sources[f"{prefix}_p_match"] = sometimes(rng.random(n_rows), 0.3)
        sources[f"{prefix}_status"] = sometimes(np.full(n_rows, "not_detected"), 0.2)
    sources["first_peak"] = sometimes(rng.lognormal(1, 1, n_rows), 0.1)
    motions = draw_astrometry(rng.random(n_rows) < 0.5, np.full(n_rows, 19.0), rng)[1]
    return pa.table(sources | {name: sometimes(values, 0.7) for name, values in motions.items()})


@pytest.mark.parametrize("kind", ["psf", "model", "dered_psf", "dered_model"])
@pytest.mark.parametrize(
    ("ugriz", "name"),
    [(QUASAR, "p_qso"), (F_STAR, "p_star"), (M_DWARF, "p_star"), (WHITE_DWARF, "p_star")],
)
def test_typical_objects_get_their_class_from_any_kind_of_magnitude(ugriz, name, kind):
    scores = answer(ugriz, kind=kind)
    assert scores[name] > 0.85
    assert scores["flags"] == 0
    assert scores["p_qso"] + scores["p_star"] + scores["p_galaxy"] == pytest.approx(1, abs=1e-5)


def test_morphology_tells_a_galaxy_from_a_star():
    either = (20.9, 19.3, 18.6, 18.3, 18.1)
    assert answer(either, kind="model", sdss_type=3)["p_galaxy"] > 0.7
    assert answer(either, kind="model", sdss_type=6)["p_star"] > 0.9
    assert answer(GALAXY, kind="model")["p_galaxy"] > 0.9


def test_stars_crowd_out_quasars_near_the_galactic_plane():
    pole, plane = (answer(BORDERLINE, ra=ra, dec=dec) for ra, dec in ((192.9, 27.1), (110.0, 8.0)))
    assert plane["log_odds_prior"] < pole["log_odds_prior"] - 1
    assert plane["p_qso"] < pole["p_qso"] / 2


def test_stars_are_more_towards_the_galactic_centre():
    # Both places are at a latitude of 30 degrees, and their longitudes are 0 and 180.
    inward, outward = (answer(BORDERLINE, ra=ra, dec=dec) for ra, dec in ((240.6, -11.0), (120.4, 40.3)))
    assert inward["log_odds_prior"] < outward["log_odds_prior"] - 0.7


def test_the_quick_networks_answer_only_for_unlikely_quasars_and_much_as_the_large_ones(monkeypatch):
    _, columns = simulated(["sdss"], (2000, 6000, 4000), (16, 21.5))
    names = ("p_qso", "p_galaxy")
    usual = [column(columns["sdss"], name) for name in names]
    monkeypatch.setattr(networks, "_LEAST_LN_ODDS", -np.inf)
    careful = [column(columns["sdss"], name) for name in names]
    is_quick = usual[0] < 0.005
    assert is_quick.mean() > 0.5
    assert (usual[0] != careful[0])[is_quick].mean() > 0.95
    assert (careful[0][is_quick] > 0.1).mean() < 0.001
    assert (usual[0] == careful[0])[usual[0] > 0.05].all()
    assert np.abs(usual[1] - careful[1])[is_quick].mean() < 0.03


def test_a_known_spectrum_never_enters_the_score():
    assert answer(QUASAR, spec_class="STAR", spec_z=0.0) == answer(QUASAR)


def test_answers_are_identical_whole_in_pieces_and_shuffled(mixed):
    def scored(sources):
        scores = sky().score(sources, (1, 2.3))
        return scores.columns.append_column("flags", [scores.flags])

    whole, order = scored(mixed), np.random.default_rng(0).permutation(len(mixed))
    assert scored(mixed.take(order)).equals(whole.take(order))
    cuts = [*range(60), 67, 300, 1001, 18_000, len(mixed)]
    pieces = [scored(mixed[start:stop]) for start, stop in pairwise(cuts)]
    assert pa.concat_tables(pieces).equals(whole)


def test_the_terms_of_any_row_add_up_to_its_log_odds(mixed):
    scores = sky().score(mixed).columns
    terms = [name for name in scores.schema.names if name.startswith("log_odds_")]
    assert {name.removeprefix("log_odds_") for name in terms} == {
        "prior", "optical", "ps1", "legacy", "twomass", "wise", "first", "gaia",
    }  # fmt: skip
    p_qso, others = floats(scores, "p_qso"), floats(scores, "p_star") + floats(scores, "p_galaxy")
    usable = (p_qso > 1e-30) & (others > 1e-30)
    total = np.nansum([floats(scores, name) for name in terms], axis=0)
    assert usable.mean() > 0.9
    np.testing.assert_allclose(total[usable], np.log(p_qso[usable] / others[usable]), atol=2e-3)


def test_an_empty_table_gives_the_same_columns():
    assert sky().score(row(QUASAR)[:0]).columns.schema == sky().score(row(QUASAR)).columns.schema


@pytest.mark.parametrize("band", range(5))
def test_a_missing_band_widens_the_answer_and_does_not_break_it(band):
    gappy = answer([np.nan if index == band else mag for index, mag in enumerate(QUASAR)])
    whole = answer(QUASAR)
    assert gappy["flags"] == 0
    assert (gappy["missing_bands"], whole["missing_bands"]) == ("ugriz"[band], None)
    assert 0.01 < gappy["p_qso"] < whole["p_qso"] + 0.05
    assert gappy["z_phot_hi"] - gappy["z_phot_lo"] > 0.7 * (whole["z_phot_hi"] - whole["z_phot_lo"])


@pytest.mark.parametrize(("u", "error"), [(32.6, 8968.0), (18.0, 25.0), (24.0, 9.0), (32.6, np.nan)])
def test_noise_is_not_read_as_a_measurement(u, error):
    for ugriz in (QUASAR, F_STAR):
        noisy = answer((u, *ugriz[1:]), kind="psf", psf_err_u=error)
        assert noisy == answer((None, *ugriz[1:]), kind="psf")


def test_a_large_error_loosens_the_hold_of_its_band():
    ultraviolet_star = (F_STAR[1] + 0.1, F_STAR[1], F_STAR[1] - 0.2, F_STAR[1] - 0.3, F_STAR[1] - 0.33)
    sure, unsure = (answer(ultraviolet_star, psf_err_u=error)["p_qso"] for error in (0.03, 0.6))
    assert sure > 0.9
    assert unsure < 0.6


def test_an_undetected_band_is_a_limit_whatever_its_value():
    for u, error in ((24.0, 0.9), (24.6, 1.1), (26.0, 0.5)):
        scores = answer((u, *DISTANT_QUASAR[1:]), psf_err_u=error, sdss_type=6)
        assert scores["p_qso"] > 0.4
        assert 3.4 < scores["z_phot"] < 4.1


@pytest.mark.parametrize(
    ("ugriz", "flag"),
    [
        ((99, 99, 99, 99, 99), Flag.BAD_PHOTOMETRY | Flag.NO_PHOTOMETRY),
        ((99, *QUASAR[1:]), Flag.BAD_PHOTOMETRY),
        ((0, 0, 0, 0, 0), Flag.BAD_PHOTOMETRY),
        ((np.inf, *QUASAR[1:]), Flag.BAD_PHOTOMETRY),
        ((140, 160, 190, 230, 235), Flag.BAD_PHOTOMETRY),
        ((15.1, 17.4, 20.9, 22.1, 23.0), Flag.OUTSIDE_TRAINING),
        ((16, 22, 16, 21, 15), Flag.OUTSIDE_TRAINING),
        ((15, 19.1, 18.9, 18.7, 18.7), Flag.OUTSIDE_TRAINING),
        ((19.25, 19.1, 15.9, 18.7, 18.7), Flag.OUTSIDE_TRAINING),
        (shifted(QUASAR, -8), Flag.OUTSIDE_TRAINING),
        (shifted(QUASAR, 5), Flag.OUTSIDE_TRAINING),
        ((np.nan, np.nan, 18.9, 18.7, np.nan), Flag.MISSING_INPUT),
    ],
)
def test_absurd_input_is_flagged(ugriz, flag):
    assert answer(ugriz)["flags"] & flag == flag
    assert not as_query([ugriz])["is_candidate"][0].as_py()


def test_a_bright_quasar_at_redshift_six_is_not_flagged():
    """Its colours are like those of SDSS J1030+0524."""
    assert not answer((23.9, 24.3, 23.9, 23.5, 20.0), sdss_type=6)["flags"]


def as_query(dereddened_ugriz):
    """As ADQL's qsel_prob scores bare magnitudes."""
    return scored([pa.array(band, pa.float64()) for band in np.transpose(dereddened_ugriz)])


def test_wild_colours_hardly_ever_pass_unflagged():
    rng = np.random.default_rng(0)
    colours = rng.uniform(-6, 6, (20_000, 4))
    colours = colours[(colours < -1.5).any(axis=1)]
    mag = -np.c_[np.zeros(len(colours)), colours.cumsum(axis=1)]
    mag += rng.uniform(15, 21, (len(mag), 1)) - mag[:, [3]]
    scores = as_query(mag[mag.max(axis=1) < 25])
    # Not never: a u that is lost in the noise can stand above the g of a true dropout.
    assert np.mean(scores["is_candidate"]) < 1e-3


def test_a_row_without_photometry_has_no_score():
    scores = answer([np.nan] * 5)
    assert scores.pop("flags") == Flag.NO_PHOTOMETRY
    assert scores.pop("missing_bands") == "u,g,r,i,z"
    assert set(scores.values()) == {None}


def test_photometry_that_sdss_disowns_is_flagged():
    assert answer(QUASAR, sdss_clean=False)["flags"] == Flag.BAD_PHOTOMETRY
    assert answer(QUASAR, sdss_flags=1 << 18)["flags"] == Flag.BAD_PHOTOMETRY
    assert answer(QUASAR, sdss_clean=True, sdss_flags=1 << 28)["flags"] == 0


_ANY = st.floats(width=32) | st.floats(10, 28, width=32)
_OTHERS = ("psf_err_u", "psf_err_i", "model_i", "j_mag", "j_err", "k_limit", "w1_mag", "w2_mag", "first_peak")
_FURTHER = (
    "ps1_g", "ps1_g_err", "ps1_i", "ps1_kron_i", "legacy_r_flux", "legacy_r_flux_err", "legacy_w1_flux",
    "legacy_w1_flux_err", "catwise_w1", "gaia_g_mag", "gaia_bp_mag", "extinction_r",
)  # fmt: skip
_GAIA = ("pmra", "pmdec", "pmra_err", "pmdec_err", "pm_corr", "parallax", "parallax_err", "gaia_ruwe")


@pytest.mark.filterwarnings("error")
@settings(phases=[Phase.generate])
@given(
    st.tuples(*[_ANY] * 5),
    st.fixed_dictionaries(dict.fromkeys((*_OTHERS, *_FURTHER, *_GAIA, "wise_p_match"), _ANY)),
)
def test_any_numbers_give_a_probability_or_a_flag_and_no_warning(ugriz, others):
    for magnitudes in (ugriz, QUASAR):
        scores = answer(magnitudes, kind="psf", **others)
        assert scores["flags"] & Flag.NO_PHOTOMETRY or 0 <= scores["p_qso"] <= 1


def test_bare_magnitudes_score_as_point_sources():
    objects = [QUASAR, DISTANT_QUASAR, BORDERLINE, F_STAR]
    for name in ("p_qso", "z_phot"):
        expected = [answer(ugriz, sdss_type=6)[name] for ugriz in objects]
        assert as_query(objects)[name].to_pylist() == pytest.approx(expected, rel=1e-3)


def test_redshift_summary_of_two_known_peaks():
    def peak(z):
        density = np.exp(-0.5 * ((np.log1p(Z_CENTRES) - np.log1p(z)) / 0.03) ** 2)
        return density / density.sum()

    probabilities = np.c_[0.7 * peak(2.0) + 0.3 * peak(0.6), peak(3.0)].astype(np.float32)
    best, low, high, second = summarise_redshifts(probabilities)
    assert best == pytest.approx([2.0, 3.0], abs=0.02)
    assert second[0] == pytest.approx(0.6, abs=0.02)
    assert np.isnan(second[1])
    assert np.log1p([low[1], high[1]]) == pytest.approx(np.log(4) + np.array([-0.03, 0.03]), abs=0.002)
    assert share_within(probabilities, (1.2, np.inf)) == pytest.approx([0.7, 1], abs=1e-4)


@pytest.mark.parametrize("only_bin", [0, 1, 40, N_BINS - 1])
def test_a_certain_redshift_is_found_at_any_place_on_the_grid(only_bin):
    best, low, high, _ = summarise_redshifts(np.eye(N_BINS, dtype=np.float32)[:, [only_bin]].copy())[:, 0]
    assert 0 <= low <= best <= high
    assert np.log1p(best) / BIN_WIDTH == pytest.approx(only_bin + 0.5, abs=1)


def test_redshift_ranges_share_out_the_probability(mixed):
    sources = mixed[:500].filter(~np.isnan(column(mixed[:500], "p_qso")))
    parts = [column(sources, "p_qso_in_z_range", ends) for ends in ((0, 1.234), (1.234, 3), (3, np.inf))]
    assert sum(parts) == pytest.approx(column(sources, "p_qso"), abs=1e-5)
    grid, probabilities = sky().redshift_distribution(sources)
    assert probabilities.shape == (len(sources), len(grid))
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert grid[-1] > 7.3
