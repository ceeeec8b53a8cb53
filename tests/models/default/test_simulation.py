"""Spectra through filter curves, and simulated objects under a survey's columns."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models.sky_rows import SURVEYS, sky
from vo_qsel.io.arrow.arrays import side_by_side
from vo_qsel.io.column_registry import declared_table
from vo_qsel.models.default.prior import STAR
from vo_qsel.models.default.simulation.catalogues import catalogued
from vo_qsel.models.default.simulation.populations import Objects
from vo_qsel.models.default.simulation.spectra import (
    GALAXY_KNOTS_UM,
    REST_KNOTS_UM,
    STAR_KNOTS_UM,
    magnitudes,
    observed_terms,
    quasar_terms,
    responses,
)
from vo_qsel.simulate.sky import simulate_sky
from vo_qsel.sky.regions import Cone
from vo_qsel.surveys.declaration import built_in
from vo_qsel.surveys.photometry import measurements

BANDS = [band for name in SURVEYS for band in built_in(name).bands.values()]


@given(st.floats(-5, 30), st.sampled_from([STAR_KNOTS_UM, GALAXY_KNOTS_UM]))
def test_a_flat_spectrum_has_the_same_ab_magnitude_in_every_band(mag, knots):
    found, slopes = magnitudes(observed_terms(knots), np.full((1, len(knots)), mag), responses(BANDS))
    np.testing.assert_allclose(found, mag, atol=1e-4)
    np.testing.assert_allclose(slopes.sum(axis=2), 1, atol=1e-4)


@given(st.floats(-3, 3))
def test_a_power_law_has_its_magnitude_at_each_bands_declared_wavelength(slope):
    narrow = [band for band in BANDS if band.prefix != "gaia"]
    amplitudes = slope * np.log(STAR_KNOTS_UM)[None]
    found = magnitudes(observed_terms(STAR_KNOTS_UM), amplitudes, responses(narrow))[0][0]
    expected = slope * np.log([band.wavelength_um for band in narrow])
    np.testing.assert_allclose(found, expected, atol=0.001 + 0.04 * abs(slope))


@given(st.floats(0, 7.5))
def test_a_quasar_drops_out_below_its_lyman_limit_and_not_above_lyman_alpha(z):
    terms = quasar_terms(z)
    found = magnitudes(terms, np.zeros((1, terms.shapes.shape[1])), responses(BANDS))[0][0]
    rest_um = np.array([band.wavelength_um for band in BANDS]) / (1 + z)
    is_narrow = np.array([band.prefix != "gaia" for band in BANDS])
    assert terms.shapes.shape[1] > len(REST_KNOTS_UM)
    assert (found[is_narrow & (rest_um < 0.075)] > 2).all()
    assert (np.abs(found[is_narrow & (rest_um > 0.15)]) < 0.6).all()


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), ebv=st.floats(0, 0.2))
@pytest.mark.parametrize("name", [*SURVEYS, "catwise"])
def test_simulated_columns_read_back_as_the_fluxes_drawn(name, seed, ebv):
    rng, survey, n_rows = np.random.default_rng(seed), built_in(name), 400
    bands = list(survey.bands.values())
    flux = np.float32([band.sky_noise_nmgy * rng.uniform(100, 1000, n_rows) for band in bands])
    nothing = np.zeros(n_rows, np.float32)
    stars = Objects(np.full(n_rows, STAR), nothing * np.nan, flux, np.zeros_like(flux), nothing, nothing)
    columns, is_listed = catalogued(stars, survey, np.full(n_rows, ebv), rng)
    sources = side_by_side(declared_table({"ebv": np.full(n_rows, ebv)}), columns)
    assert is_listed.mean() > 0.9
    for band, drawn in zip(bands, flux, strict=True):
        found = measurements(sources, band, dereddened=True)
        assert np.nanmedian(found.flux / drawn) == pytest.approx(1, abs=0.01), band.name
        assert 0.4 < np.nanmedian(np.abs(found.flux - drawn) / found.error) < 1.3, band.name


def test_a_simulated_sky_has_the_priors_counts():
    cone = Cone(192.9, 27.1, 0.7)
    classes = simulate_sky(cone, 0, ("sdss",)).truth["true_class"].to_numpy()
    counts = [np.count_nonzero(classes == name) for name in ("QSO", "STAR", "GALAXY")]
    assert counts == pytest.approx(
        cone.area_deg2 * sky().prior.surface_density(22, cone.ra_deg, cone.dec_deg), rel=0.2
    )
