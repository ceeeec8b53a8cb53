"""The sky model scores any set of surveys, and having a survey's columns is no evidence in itself."""

from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest

from tests.models.sky_rows import SURVEYS, answer, column, simulated, sky, together
from vo_qsel.io.arrow.arrays import floats, side_by_side
from vo_qsel.models.interface import Flag
from vo_qsel.surveys.declaration import survey_named
from vo_qsel.surveys.photometry import to_magnitude

OPTICAL = ("sdss", "ps1", "legacy", "gaia")


@pytest.fixture(scope="module")
def objects():
    return simulated(SURVEYS, (600, 600, 300), (17, 20))


def test_every_set_of_surveys_scores_and_finds_quasars(objects):
    truth, columns = objects
    is_quasar = truth["true_class"].to_numpy() == "QSO"
    for surveys in (each for n in range(1, len(SURVEYS) + 1) for each in combinations(SURVEYS, n)):
        scores = sky().score(together(columns, *surveys))
        p_qso, z_phot = floats(scores.columns, "p_qso"), floats(scores.columns, "z_phot")
        is_scored = scores.flags & Flag.NO_PHOTOMETRY == 0
        assert np.array_equal(is_scored, (p_qso >= 0) & (p_qso <= 1) & (z_phot >= 0)), surveys
        if set(surveys).isdisjoint(OPTICAL):
            assert (scores.flags[is_scored] & Flag.MISSING_INPUT).all(), surveys
            continue
        assert is_scored.mean() > 0.7, surveys
        assert np.nanmean(p_qso[~is_quasar]) < 0.03, surveys
        assert np.nanmean(p_qso[is_quasar]) > (0.7 if "wise" in surveys else 0.15), surveys


@pytest.mark.parametrize("survey", OPTICAL)
def test_wise_sharpens_redshifts_and_their_intervals_stay_honest(objects, survey):
    truth, columns = objects
    z, right = floats(truth, "true_z"), []
    for surveys in ([survey], [survey, "2mass", "wise"]):
        sources = together(columns, *surveys)
        sources = sources.drop_columns([name for name in sources.schema.names if name.startswith("legacy_w")])
        best, low, high = (column(sources, name) for name in ("z_phot", "z_phot_lo", "z_phot_hi"))
        usable = ~np.isnan(z + best)
        assert 0.55 < np.mean(((low <= z) & (z <= high))[usable]) < 0.8
        right.append(np.mean((abs(best - z) < 0.1 * (1 + z))[usable]))
    assert right[1] > right[0]


def ps1(others, **values):
    columns = {f"ps1_{name}": pa.array([value], from_pandas=True) for name, value in values.items()}
    return sky().score(pa.table(columns | others)).columns.to_pylist()[0]


def test_a_dropout_is_distant_if_its_blue_bands_were_observed():
    red, wise = {"i": 22.0, "z": 19.7, "y": 19.7}, {"w1_mag": [16.6], "w2_mag": [15.9]}
    blank = ps1(wise, g=np.nan, r=np.nan, **red)
    assert 5.6 < blank["z_phot"] < 6.5
    assert blank["z_phot_lo"] > 5


def legacy(**fluxes):
    fluxes = {"r": 4.0, "z": 8.0, "w1": 12.0, "w2": 12.0} | fluxes
    columns = {f"legacy_{band}_flux": pa.array([flux], from_pandas=True) for band, flux in fluxes.items()}
    return sky().score(pa.table(columns | {"legacy_type": ["PSF"]})).columns.to_pylist()[0]


def test_no_flux_is_evidence_and_a_band_not_observed_is_none():
    absent, undetected = legacy(), legacy(g=0.0)
    assert legacy(g=np.nan) == absent
    assert undetected["z_phot_lo"] > 4 > absent["z_phot_lo"]


def test_a_blank_magnitude_may_be_a_non_detection_or_a_mishap():
    def sdss(**values):
        columns = {f"psf_{name}": pa.array([value], from_pandas=True) for name, value in values.items()}
        scores = sky().score(pa.table(columns | {"sdss_type": [6]}), (4, 8)).columns
        return scores["p_qso_in_z_range"][0].as_py() / scores["p_qso"][0].as_py()

    faint_and_red = {"r": 21.2, "i": 19.9, "z": 19.85}
    assert sdss(u=np.nan, g=np.nan, **faint_and_red) > max(0.6, sdss(**faint_and_red))
    assert sdss(u=np.nan, g=17.9, r=17.8, i=17.7, z=17.7) < 0.05


def test_a_dropout_with_its_blue_bands_blank_may_well_be_a_quasar():
    assert answer((np.nan, np.nan, 21.0, 19.5, 19.4), sdss_type=6)["p_qso"] > 0.05


def test_gaia_tells_a_distant_quasar_from_a_galaxy_by_the_light_that_g_misses():
    def gaia(g):
        values = {"gaia_g": g, "gaia_bp": 19.85, "gaia_rp": 18.35, "w1_mag": 15.4, "w2_mag": 14.95}
        return sky().score(pa.Table.from_pylist([values])).columns.to_pylist()[0]

    point, extended = gaia(19.1), gaia(20.4)
    assert point["p_qso"] > 5 * point["p_galaxy"]
    assert extended["p_galaxy"] > 0.9


@pytest.mark.parametrize("survey", ["sdss", "ps1", "gaia"])
def test_a_bright_source_that_wise_did_not_detect_is_seldom_a_quasar(objects, survey):
    truth, columns = objects
    sources = together(columns, survey).filter(truth["true_class"].to_numpy() == "QSO")
    undetected = sources.append_column("wise_status", [["not_detected"] * len(sources)])
    assert np.nanmedian(column(undetected, "log_odds_wise")) < -1


def noise(survey, form, times_usual, n_rows, rng):
    """A survey's columns from images so shallow that they show nothing."""
    columns = {}
    for band in survey.bands.values():
        error = np.full(n_rows, times_usual * band.sky_noise_nmgy)
        flux = error * rng.standard_normal(n_rows) * (form != "zero flux")
        if band.is_flux:
            value = flux
        elif form == "any magnitude":
            value, error = rng.uniform(14, 26, n_rows), np.full(n_rows, times_usual / 100)
        else:
            to_own = 10 ** (0.4 * band.ab_offset)
            flux = np.abs(flux) if form == "absolute flux" else flux
            value, error = to_magnitude(flux * to_own, error * to_own, band.softening)
        columns |= {band.columns[0].value: value, band.columns[0].error: error}
    for rule in (rule for rule in survey.rules.point_source if rule.minus):
        columns[rule.minus] = rng.permutation(columns[rule.column])
    return pa.table(
        {name: pa.array(values, pa.float32(), from_pandas=True) for name, values in columns.items()}
    )


def largest_move(sources, added):
    before, after = column(sources, "p_qso"), column(side_by_side(sources, added), "p_qso")
    return np.abs(after - before)[~np.isnan(before)].max()


@pytest.mark.parametrize("form", ["noisy flux", "absolute flux", "zero flux", "any magnitude"])
@pytest.mark.parametrize("added", [*SURVEYS, "catwise"])
def test_pure_noise_with_huge_errors_moves_no_score(objects, added, form):
    rng, columns = np.random.default_rng(0), objects[1]
    for surveys in (("sdss",), ("ps1", "wise"), ("legacy",), ("gaia", "2mass")):
        for times_usual in (300, 1e3, 1e5) * (added not in surveys):
            sources = together(columns, *surveys)
            nothing = noise(survey_named(added), form, times_usual, len(sources), rng)
            assert largest_move(sources, nothing) < 0.05, (surveys, times_usual)


@pytest.mark.parametrize("error", [50.0, 1e4])
@pytest.mark.parametrize(
    "names", [("parallax",), ("pmra", "pmdec"), ("parallax", "pmra", "pmdec")], ids=" ".join
)
def test_astrometry_that_is_pure_noise_moves_no_score(objects, names, error):
    rng, sources = np.random.default_rng(0), together(objects[1], "sdss")
    values = {name: rng.normal(0, error, len(sources)) for name in names}
    errors = {f"{name}_err": np.full(len(sources), error) for name in names}
    assert largest_move(sources, pa.table(values | errors)) < 0.05


@pytest.mark.parametrize("added", [*SURVEYS[1:], "catwise", "first"])
def test_empty_columns_move_no_score(objects, added):
    sources = together(objects[1], "sdss")
    empty = {field.name: pa.nulls(len(sources), field.type) for field in survey_named(added).payload}
    assert largest_move(sources, pa.table(empty)) < 1e-5
