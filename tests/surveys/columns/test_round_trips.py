"""Simulated rows score the same after they have been saved with no units or types, as in a CSV file."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vo_qsel
from vo_qsel.simulate.sky import simulate_sky
from vo_qsel.sky.regions import Cone
from vo_qsel.surveys.columns.header import ColumnChoice, Header, as_floats, values_of
from vo_qsel.surveys.columns.recognise import recognise

pytestmark = pytest.mark.filterwarnings("ignore::vo_qsel.QselWarning")
SPELLINGS = {"ours": ("[", ",", "]"), "TOPCAT": ("(", ", ", ")"), "pandas": ("[ ", "  ", " ]")}


def as_text(vectors, spelling):
    opening, between, closing = SPELLINGS[spelling]
    return [vector and f"{opening}{between.join(map(repr, vector))}{closing}" for vector in vectors]


@pytest.mark.parametrize("primary", ["sdss", "ps1", "legacy", "gaia"])
def test_a_run_saved_as_csv_scores_the_same(primary, tmp_path):
    sky = simulate_sky(Cone(150, 20, 0.15), 3, (primary, "2mass", "wise"))
    catalogs = {name: sky.catalogs[name] for name in (primary, "2mass", "wise")}
    vo_qsel.select(all_sky=True, primary=primary, catalogs=catalogs, offline=True, name="field")
    sources = vo_qsel.sources("field")
    vo_qsel.write(sources, tmp_path / "field.csv")
    again = vo_qsel.classify(tmp_path / "field.csv")
    assert len(sources) > 50
    for name in ("p_qso", "z_phot"):
        assert np.ma.filled(again[name], -1) == pytest.approx(np.ma.filled(sources[name], -1), abs=1e-4)


def test_our_flux_in_z_is_no_redshift():
    taken = recognise(pa.table({f"legacy_{band}_flux": [2.0] for band in "grz"})).taken
    assert taken["legacy_z_flux"] == "legacy_z_flux"


def test_our_error_goes_with_our_value():
    table = pa.table({"w1snr": [20.0], "w1_mag": [15.0], "w2_mag": [14.0], "w1_err": [0.04]})
    assert recognise(table).taken["w1_err"] == "w1_err"


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_vectors_of_bands_are_read_from_text(spelling):
    vectors = {
        "PSFMAG": [[19.5, 19.25, 19.0, 18.5, 18.25], None],
        "PSFMAGERR": [[0.5, 0.25, 0.125, 0.25, 0.5], None],
    }
    others = {f"{band}0": [18.0, 18.0] for band in "ugriz"}
    expected = recognise(pa.table(vectors | others))
    found = recognise(pa.table({name: as_text(cells, spelling) for name, cells in vectors.items()} | others))
    assert found.taken["psf_err_r"] == "PSFMAGERR[2]"
    assert found.sources == expected.sources


@given(st.lists(st.floats(allow_infinity=False), min_size=2, max_size=7), st.sampled_from(list(SPELLINGS)))
def test_each_element_of_a_vector_in_text_is_read(vector, spelling):
    table = pa.table({"cells": as_text([vector], spelling)})
    elements = [values_of(table, ColumnChoice("cells", element=place)) for place in range(len(vector))]
    np.testing.assert_array_equal([as_floats(each)[0] for each in elements], vector)
    assert [size for size in range(1, 9) if Header(table).is_vector("cells", size)] == [len(vector)]


@pytest.mark.parametrize("primary", ["sdss", "ps1", "legacy"])
@pytest.mark.parametrize("in_memory", [False, True])
def test_a_primarys_file_keeps_the_other_surveys_in_it(primary, in_memory, tmp_path):
    sky = simulate_sky(Cone(150, 20, 0.15), 3, (primary, "wise", "gaia"))
    catalogs = {name: sky.catalogs[name] for name in (primary, "wise", "gaia")}
    options = {"all_sky": True, "primary": primary, "offline": True}
    vo_qsel.select(catalogs=catalogs, without_surveys=["2mass"], name="joined", **options)
    joined = vo_qsel.sources("joined")
    vo_qsel.write(joined, tmp_path / "joined.fits")
    catalogs = {primary: joined if in_memory else tmp_path / "joined.fits"}

    again = vo_qsel.select(catalogs=catalogs, without_surveys=["2mass"], name="again", **options)
    assert any(line.startswith("AllWISE: w1, w2 from") for line in again.meta["read_as"])
    found, expected = (np.ma.filled(vo_qsel.sources(name)["p_qso"], -1) for name in ("again", "joined"))
    assert found == pytest.approx(expected, abs=1e-4)
    vo_qsel.select(catalogs=catalogs, without_surveys=["2mass", "wise"], name="less", **options)
    assert "w1_mag" not in vo_qsel.sources("less").colnames


def one_source(primary, values, **options):
    rows = {"ra": [150.0], "dec": [20.0]} | {name: [value] for name, value in values.items()}
    vo_qsel.select(
        all_sky=True, primary=primary, catalogs={primary: rows}, offline=True, name="one", **options
    )
    return vo_qsel.sources("one")


@pytest.mark.parametrize("role", ["w1_mag", "wise.w1_mag", "ps1.w1_mag"])
def test_another_surveys_column_in_a_primarys_file_can_be_named(role):
    columns = {"mine": 15.0} | {f"{band}PSFMag": 19.0 for band in "griz"}
    assert one_source("ps1", columns, columns={role: "mine"})["w1_mag"].tolist() == [15.0]


def test_a_file_with_its_own_2mass_needs_no_archive():
    columns = {f"psfMag_{band}": 17.0 for band in "ugriz"} | {"j_m": 16.0, "h_m": 15.5, "k_m": 14.5}
    (source,) = one_source("sdss", columns)
    assert (source["k_mag"], source["twomass_status"]) == (14.5, "matched")


def test_gaia_can_be_left_out_of_a_legacy_file():
    columns = {f"flux_{band}": 20.0 for band in "grz"} | {"parallax": 5.0, "parallax_ivar": 4.0}
    assert "parallax" not in one_source("legacy", columns, without_surveys=["gaia"]).colnames


def test_unclear_bands_in_a_primarys_file_are_named_in_a_warning():
    columns = {f"phot_{band}_mean_mag": 19.0 for band in ("g", "bp", "rp")}
    with pytest.warns(vo_qsel.QselWarning, match="whose bands they are: .*rmag, imag"):
        one_source("gaia", columns | {f"{band}mag": 19.0 for band in "grizy"})
