"""Surveys from files, and the files that users really have."""

import numpy as np
import pyarrow as pa
import pytest
from astropy.io import fits
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

from tests.surveys.native_tables import made_up, native_tables, scattered
from tests.surveys.wording import says
from vo_qsel.errors import InputError
from vo_qsel.io.arrow.arrays import floats
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.io.reading import read_table
from vo_qsel.io.writing import write_table
from vo_qsel.sky.regions import AllSky, Box, Cone, Patches
from vo_qsel.sky.sorted.blocks import sort_by_keys
from vo_qsel.sky.tiles import Tile, tiles
from vo_qsel.surveys.catalogs import open_catalog, overrides_for
from vo_qsel.surveys.columns.recognise import recognise


@pytest.fixture
def saved(tmp_path):
    def save(table, name="rows.parquet"):
        write_table(table, tmp_path / name)
        return str(tmp_path / name)

    return save


@pytest.mark.parametrize("ending", ["csv", "vot", "fits"])
@pytest.mark.parametrize("survey", ["sdss", "2mass", "wise", "first", "gaia"])
def test_a_download_from_either_archive_reads_back(saved, survey, ending):
    truth = made_up(survey, *scattered(150, 2, 1, 40)).sort_by("dec")
    for table in native_tables(survey, truth).values():
        table = table.rename_columns(
            [name.replace("s.z", "redshift").split(".")[-1] for name in table.column_names]
        )
        rows = open_catalog(survey, saved(table, f"rows.{ending}")).fetch(AllSky()).sort_by("dec")
        for name in truth.column_names:
            if name.endswith("_id"):
                assert rows[name] == truth[name]
            else:
                np.testing.assert_allclose(floats(rows, name), floats(truth, name), rtol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    "region",
    [
        Cone(0, 0, 0.1),
        Cone(0, 0, 3),
        Box(358, 1, -2, 2),
        Patches(*scattered(0, 0, 3, 30), 0.1),
        Cone(90, 0, 1),
        *tiles(Cone(0, 0, 3), 5)[:3],
    ],
    ids=str,
)
@pytest.mark.parametrize("margin_deg", [0, 0.1])
def test_a_region_gives_all_its_rows_once_and_few_others(saved, region, margin_deg):
    truth = made_up("gaia", *scattered(0, 0, 4, 30_000))
    catalog = open_catalog("gaia", saved(truth))
    inside = truth.filter(region.contains(floats(truth, "ra"), floats(truth, "dec"), margin_deg))
    ids = catalog.fetch(region, margin_deg * 3600)["gaia_id"].to_pylist()
    assert len(ids) == len(set(ids))
    assert (inside_ids := set(inside["gaia_id"].to_pylist())) <= set(ids)
    assert len(ids) <= 2 * len(inside) if isinstance(region, Tile) else set(ids) == inside_ids
    assert catalog.count(region) == pytest.approx(len(catalog.fetch(region)), rel=0.5, abs=100)


def test_a_file_opened_for_one_region_gives_the_same_rows_there(saved):
    ra, dec = scattered(0, 0, 4, 5000)
    path, cone = saved(made_up("gaia", np.append(ra, np.nan), np.append(dec, 0))), Cone(0, 0, 1)
    whole, part = open_catalog("gaia", path), open_catalog("gaia", path, near=cone.index_ranges(0.2))
    assert part.fetch(cone, 720) == whole.fetch(cone, 720)
    assert part.provenance() == whole.provenance()
    assert part.count(cone) == pytest.approx(len(whole.fetch(cone)), rel=0.2)
    assert len(open_catalog("gaia", path, near=Cone(90, 0, 1).index_ranges()).fetch(Cone(90, 0, 1))) == 0


@given(st.lists(st.integers(-(2**62), 2**62) | st.integers(0, 9)))
def test_rows_are_put_in_order_of_any_keys_and_ties_keep_theirs(keys):
    keys = np.array(keys, np.int64)
    rows = sort_by_keys(pa.table({"row": np.arange(len(keys))}), keys)
    assert rows["row"].to_pylist() == np.argsort(keys, kind="stable").tolist()


def test_rows_without_a_position_are_counted_and_reported(saved):
    catalog = open_catalog("2mass", saved(made_up("2mass", [1, np.nan, 2, 3], [1, 1, -9999, 3])))
    assert len(catalog.fetch(AllSky())) == 2
    assert catalog.notes == ["In rows.parquet, 2 rows have no usable position: not used."]
    assert catalog.provenance()["rows_without_position"] == "2"
    with pytest.raises(
        InputError, check=says(r"No row of .* has a usable position.*--column 2mass\.ra=NAME")
    ):
        open_catalog("2mass", saved(made_up("2mass", [np.nan], [1])))


def test_an_empty_file_gives_an_empty_table_with_its_columns(saved):
    assert "j_mag" in open_catalog("2mass", saved(made_up("2mass", [], []))).fetch(AllSky()).column_names


def test_provenance_tells_a_changed_or_simulated_file(saved):
    before = open_catalog("2mass", saved(made_up("2mass", [1], [1])))
    digest = before.provenance()["digest"]
    marked = TableInfo(provenance={"simulated": "yes"}).metadata
    after = open_catalog("2mass", saved(made_up("2mass", [1], [1]).replace_schema_metadata(marked)))
    assert (before.simulated, after.simulated) == (False, True)
    assert after.provenance()["digest"] != digest


def test_each_override_reaches_only_the_table_that_it_concerns(saved):
    columns = {
        "ra": "x",
        "dec": "y",
        "2mass.ra": "a",
        "2mass.dec": "b",
        "{band}_mag": "m{BAND}",
        "model_r": "red",
    }
    twomass = saved(pa.table({"a": [1.0], "b": [2.0], "mJ": [15.0], "mH": [14.0], "mK": [13.0]}))
    assert list(open_catalog("2mass", twomass, overrides=columns).taken.values()) == [
        "a",
        "b",
        "mJ",
        "mH",
        "mK",
    ]
    with pytest.raises(InputError, check=says(r"given as 2MASS: No columns.*--column 2mass\.ra=NAME")):
        open_catalog("2mass", twomass)
    sdss = saved(pa.table({"x": [1.0], "y": [2.0], "red": [19.0]}))
    scoped = columns | {"sdss.ra": "x", "sdss.dec": "y"}
    assert open_catalog("sdss", sdss, overrides=scoped).taken == {"ra": "x", "dec": "y", "model_r": "red"}
    assert list(overrides_for(None, columns)) == ["ra", "dec", "{band}_mag", "model_r"]


def test_a_skyserver_download_keeps_its_ids_and_a_spreadsheets_copy_has_none(shared_data):
    for name, has_ids in (("skyserver_download.csv", True), ("saved_by_spreadsheet.csv", False)):
        path = shared_data / "user_files" / name
        theirs = Table.read(path, format="ascii.csv", comment="#")
        sources = recognise(read_table(path)).sources
        for ours, their_name in (("ra", "ra"), ("model_u", "u"), ("model_z", "z"), ("spec_z", "redshift")):
            np.testing.assert_allclose(floats(sources, ours), theirs[their_name], rtol=1e-6)
        assert sources["spec_class"].to_pylist() == list(theirs["class"])
        assert {"sdss_type", "epoch"}.isdisjoint(sources.column_names)
        assert ("sdss_id" in sources.column_names) == has_ids
        if has_ids:
            assert sources["sdss_id"].to_pylist() == theirs["objid"].tolist()


def test_a_photoobj_file_gives_each_band_of_its_vectors_and_both_halves_of_its_flags(shared_data):
    path = shared_data / "user_files" / "photoObj-000109-4-0153.fits"
    theirs, sources = fits.getdata(path, memmap=False), recognise(read_table(path)).sources
    for ours, name in (("psf", "PSFMAG"), ("model_err", "MODELMAGERR")):
        values = np.column_stack([floats(sources, f"{ours}_{band}") for band in "ugriz"])
        np.testing.assert_array_equal(values, np.where(theirs[name] == -9999, np.nan, theirs[name]))
    np.testing.assert_allclose(
        floats(sources, "extinction_r"), theirs["EXTINCTION"][:, 2] * 2.285 / 2.751, 1e-5
    )
    assert sources["sdss_id"].to_pylist() == list(map(int, theirs["OBJID"]))
    assert sources["sdss_type"].to_pylist() == theirs["OBJC_TYPE"].tolist()
    flags = sources["sdss_flags"].to_numpy()
    np.testing.assert_array_equal(flags.astype(np.int32), theirs["OBJC_FLAGS"])
    np.testing.assert_array_equal(flags >> 32, theirs["OBJC_FLAGS2"])


def test_an_irsa_match_gives_allwises_own_values_and_limits(shared_data):
    path = shared_data / "user_files" / "allwise_upload_match.tbl"
    theirs = Table.read(path, format="ascii.ipac")
    sources, taken, notes = recognise(read_table(path))
    is_limit = np.array([quality[1] == "U" for quality in theirs["ph_qual"].filled("----")])
    assert is_limit.any()
    for ours, rows in (("w2_mag", ~is_limit), ("w2_limit", is_limit)):
        np.testing.assert_allclose(
            floats(sources, ours), np.where(rows, theirs["w2mpro"].filled(np.nan), np.nan), 1e-6
        )
    assert "pmra" not in taken
    assert "112 rows have no position in 'ra'. More have one in 'ra_01'" in notes[0]


def test_the_first_text_catalogue_gives_sexagesimal_positions_and_fluxes(shared_data):
    path = shared_data / "user_files" / "first_14dec17.txt"
    theirs = np.loadtxt(path, usecols=range(10))
    rows = recognise(read_table(path)).sources
    np.testing.assert_allclose(floats(rows, "ra"), theirs[:, :3] @ [15, 15 / 60, 15 / 3600])
    np.testing.assert_allclose(floats(rows, "dec"), theirs[:, 3:6] @ [1, 1 / 60, 1 / 3600])
    for place, name in enumerate(("first_p_sidelobe", "first_peak", "first_integrated", "first_rms"), 6):
        np.testing.assert_allclose(floats(rows, name), theirs[:, place], rtol=1e-6)


def test_a_cds_xmatch_result_as_a_survey_gives_the_surveys_positions(shared_data):
    catalog = open_catalog("2mass", str(shared_data / "replies" / "xmatch" / "query_res.csv"))
    (row,) = (row for row in catalog.fetch(AllSky()).to_pylist() if row["ra"] == 267.220049)
    assert (row["k_mag"], row["k_limit"]) == (None, pytest.approx(7.55))


def test_labelled_files_give_their_labels_and_no_shape(shared_data):
    for path in (shared_data / "labelled").glob("*.parquet"):
        theirs = read_table(path)
        sources = recognise(theirs).sources
        assert sources["spec_class"] == theirs["class"].cast("string"), path.name
        assert "sdss_type" not in sources.column_names
        assert any(name.endswith(("psf_z", "model_z")) for name in sources.column_names)


def test_motions_in_arcsec_without_a_unit_are_noticed(shared_data):
    catalog = open_catalog("gaia", str(shared_data / "fields" / "pole_gaia.parquet"))
    assert 2 < np.nanmedian(np.abs(floats(catalog.fetch(AllSky()), "pmra"))) < 20
    assert "read as arcsec/yr" in catalog.notes[0]
