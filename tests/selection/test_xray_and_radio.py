"""The optical counterparts of X-ray and radio lists."""

import re

import numpy as np
import pyarrow as pa
import pytest

import vo_qsel
from tests.selection.skies import objects, saved, selected
from tests.selection.test_primaries import PLACES, archives, command, last_run  # noqa: F401
from tests.selection.xray_lists import RADIO, XRAY, Truth, is_host, simulated_list, worst_gap
from tests.surveys.native_tables import made_up, scattered
from tests.test_docs import blocks
from vo_qsel.errors import InputError
from vo_qsel.io.arrow.arrays import floats, ra_dec
from vo_qsel.io.arrow.metadata import ColumnInfo
from vo_qsel.io.reading import read_table
from vo_qsel.matching.position_errors import check_errors_are_clear, with_error_forms
from vo_qsel.selection import plan
from vo_qsel.sky.healpix import nested_index
from vo_qsel.sky.sphere import offset, separation_deg
from vo_qsel.surveys.columns.header import Header
from vo_qsel.surveys.columns.recognise import recognise

# ruff: noqa: F811 - the fixtures are imported

GIVEN = {"counterpart_shares": (0.6, 0.1, 0.05), "counterpart_i": (20.0, 1.5)}


@pytest.fixture(scope="module")
def truth(sky):
    return Truth.of(sky)


@pytest.fixture
def sdss(catalogs):
    return {"sdss": catalogs["sdss"]}


@pytest.fixture
def field(shared_data):
    return f"--offline --catalog sdss={shared_data}/fields/field0830_sdss.vot"


def vague(ra, dec, error_arcsec, seed=0):
    errors = np.broadcast_to(error_arcsec, len(ra)).astype(float)
    ra, dec = offset(ra, dec, *np.random.default_rng(seed).normal(0, errors, (2, len(ra))))
    return pa.table({"ra": ra, "dec": dec, "pos_err": errors})


def test_the_real_fields_candidates_are_recovered(command, field, shared_data, tmp_path):
    command(f"select --cone 127.5 1.5 0.25 {field} --without 2mass")
    ra, dec = ra_dec(last_run().candidates())
    for error in (1, 2, 3, 4):
        command(f"select --table {saved(tmp_path, 'x.csv', vague(ra, dec, error, seed=error))} {field}")
        found = last_run().sources().sort_by("input_row")
        assert np.mean(separation_deg(*ra_dec(found), ra, dec) < 1e-6) >= 0.85
    command(f"select --table {shared_data.parent}/faults/inputs/science/xray.csv {field}")
    assert (floats(last_run().sources(), "sdss_p_match") > 0.5).sum() >= 14


def test_xmatch_says_how_many_pairs_are_wrong(command, shared_data):
    folder = shared_data.parent / "faults/inputs/science"
    said = command(f"xmatch {folder}/xray300.csv {folder}/optical.csv --radius 15 --error2 0.1 -o pairs.vot")
    pairs = read_table("pairs.vot")
    expected = float(re.search(r"about ([\d.]+)% of pairs to be wrong", said)[1]) / 100
    assert expected == pytest.approx(np.mean(floats(pairs, "tid") != floats(pairs, "row_id")), abs=0.03)


@pytest.mark.parametrize(("ratios", "blank_share"), [(XRAY, 0.1), (XRAY, 0.6), (RADIO, 0.3)])
def test_probabilities_are_calibrated_whatever_the_list_holds(store, sdss, truth, ratios, blank_share):
    lists = [simulated_list(truth, 300, ratios, blank_share, seed=seed) for seed in range(8)]
    run = selected(store, sdss, table=pa.concat_tables(lists))
    rows = run.sources()
    rows = rows.filter(rows["sdss_p_match"].is_valid())
    is_best = is_host(rows, *ra_dec(rows))
    assert worst_gap(floats(rows, "sdss_p_match"), is_best, 400) < 0.05
    assert worst_gap(floats(rows, "p_any"), ~np.isnan(floats(rows, "host_x")), 400) < 0.05
    is_second = is_host(rows, floats(rows, "runner_up_ra"), floats(rows, "runner_up_dec"))
    assert np.nansum(floats(rows, "runner_up_p_match")) == pytest.approx(is_second.sum(), rel=0.35, abs=10)
    notes = " ".join(run.summary.notes)
    assert int(re.search(r"(\d+)% none", notes)[1]) / 100 == pytest.approx(blank_share, abs=0.05)
    assert "not to be trusted" not in notes


def test_a_counterpart_has_the_position_and_score_that_its_region_gives_it(store, run, catalogs):
    quasars = run.candidates()
    table = vague(*ra_dec(quasars), 2.0).rename_columns(["RA", "DEC", "pos_err"])
    main = ColumnInfo(ucd="pos.eq.ra;meta.main").field("RA", pa.float64())
    table = table.cast(table.schema.set(0, main))
    found = selected(store, run.summary.recipe["catalogs"], table=table).sources().sort_by("input_row")
    is_same = floats(found, "sdss_id") == floats(quasars, "sdss_id")
    assert is_same.mean() > 0.95
    same = ["ra", "dec", "p_qso", "z_phot", "twomass_status", "j_mag"]
    assert found.filter(is_same).select(same).to_pylist() == quasars.filter(is_same).select(same).to_pylist()
    assert found["RA_input"].equals(table["RA"])
    assert ColumnInfo.of(found.schema.field("RA_input")).ucd == "pos.eq.ra"


def test_row_order_and_tiling_change_nothing(store, catalogs, sky, truth, tmp_path, monkeypatch):
    table, both = simulated_list(truth, 400), {name: catalogs[name] for name in ("sdss", "2mass")}
    whole = selected(store, both, table=table)
    rng, optical = np.random.default_rng(0), sky.catalogs["sdss"]
    both["sdss"] = saved(tmp_path, "shuffled.parquet", optical.take(rng.permutation(len(optical))))
    monkeypatch.setattr(plan, "TILE_ROWS", 1000)
    monkeypatch.setattr("vo_qsel.selection.primary.optical_counterparts._TILE_ROWS", 60)
    tiled = selected(store, both, table=table.take(rng.permutation(400)))
    assert tiled.sources().drop_columns("input_row").equals(whole.sources().drop_columns("input_row"))
    assert (tiled.summary.counts, tiled.summary.notes) == (whole.summary.counts, whole.summary.notes)
    assert (np.diff(nested_index(*ra_dec(tiled.sources()))) >= 0).all()


def test_with_a_given_prior_a_row_depends_on_no_other(store, sdss, truth):
    table = simulated_list(truth, 200)
    whole, part = (selected(store, sdss, table=rows, **GIVEN) for rows in (table, table[:20]))
    p_any = [floats(each.sources().sort_by("input_row"), "p_any")[:20] for each in (whole, part)]
    np.testing.assert_array_equal(*p_any)
    assert "60% quasars, 10% other extended sources, 5% other point sources and 25% none (as given)" in str(
        whole.summary.notes
    )
    rare = selected(store, sdss, table=table, **GIVEN | {"counterpart_shares": (0.01, 0, 0)})
    assert np.nansum(floats(rare.sources(), "p_any")) < 0.8 * np.nansum(floats(whole.sources(), "p_any"))


def test_rows_with_no_error_no_position_or_no_coverage(store, catalogs, run):
    (ra,), (dec,) = ra_dec(run.candidates()[:1])
    table = pa.table(
        {"ra": [ra, ra, None, 100, ra], "dec": [dec + 3 / 3600] * 4 + [dec], "pos_err": [3, None, 3, 3, 500]}
    )
    found = selected(store, run.summary.recipe["catalogs"], table=table)
    rows = found.sources().sort_by("input_row")
    assert rows["sdss_status"].to_pylist() == ["matched"] * 2 + ["coverage_unknown"] * 2 + ["matched"]
    assert rows["p_any"].is_null().to_pylist() == [False, False, True, True, False]
    assert rows["search_radius"].to_pylist() == pytest.approx([13.53, 13.53, None, 13.53, 120], abs=0.01)
    assert rows["ra"].to_pylist()[:4] == [ra, ra, None, 100]
    assert "wider search than the limit of 120 arcsec" in str(found.summary.notes)


def test_a_vague_row_with_no_counterpart_is_not_called_too_faint_for_other_surveys(store, run, truth):
    blank = simulated_list(truth, 100, blank_share=1, errors_arcsec=(2.1, 2.2))
    rows = selected(store, run.summary.recipe["catalogs"], table=blank).sources()
    rows = rows.filter(np.array(rows["sdss_status"]) == "not_detected")
    assert len(rows) > 10
    assert set(rows["p_any"].to_pylist()) == {0}
    assert "not_detected" not in rows["twomass_status"].to_pylist()


@pytest.mark.parametrize("factor", [0.41, 1.73])
def test_errors_of_the_wrong_size_are_noticed(store, sdss, truth, factor):
    table = simulated_list(truth, 300)
    table = table.set_column(2, "pos_err", pa.array(floats(table, "pos_err") * factor))
    assert "not to be trusted" in str(selected(store, sdss, table=table).summary.notes)


@pytest.mark.parametrize("primary", ["sdss", "ps1", "legacy", "gaia"])
def test_any_primary_from_its_archive(archives, command, tmp_path, primary):
    command(f"select --primary {primary} --table {saved(tmp_path, 'x.csv', vague(*PLACES, 2.0))}")
    rows = last_run().sources().sort_by("input_row")
    assert (separation_deg(*ra_dec(rows), *PLACES) < 0.01 / 3600).mean() > 0.9
    assert set(rows["twomass_status"].to_pylist()) == {"matched"}
    assert "The list is the same as before" in command("select --recipe run1")


def test_a_long_list_is_told_how_much_will_be_fetched(archives, command, tmp_path):
    places = scattered(150, 2, 3, 150)
    archives.load("2mass", made_up("2mass", *scattered(150, 2, 3.3, 20_000)))
    table = saved(tmp_path, "x.csv", vague(*places, 2.0))
    said = command(f"select --table {table} --without wise,gaia,milliquas,desi,simbad")
    stated = int(
        re.search(r"Rows to fetch, roughly: .* of SDSS, ([\d,]+) of 2MASS", said)[1].replace(",", "")
    )
    assert 3000 < stated < 12_000
    assert "--fetch-max-i" not in said
    assert "Rows to fetch" not in command(f"select --table {saved(tmp_path, 'y.csv', vague(*PLACES, 2.0))}")


def test_a_vague_list_is_not_matched_narrowly_to_a_survey_that_is_not_the_primary(command, tmp_path):
    table = saved(tmp_path, "x.csv", vague(*PLACES, 2.0))
    legacy = saved(tmp_path, "legacy.parquet", made_up("legacy", *PLACES))
    asked = f"select --table {table} --catalog legacy={legacy} --offline"
    assert "give --primary legacy" in command(asked, 1)
    command(f"{asked} --primary legacy")
    assert (floats(last_run().sources(), "legacy_p_match") > 0.5).mean() > 0.8


def test_the_manuals_examples_run(archives, command, tmp_path):
    rows = vague(*PLACES, 2.0)
    saved(tmp_path, "xray.fits", rows)
    saved(tmp_path, "swift.csv", rows.rename_columns(["ra", "dec", "error_radius"]))
    saved(tmp_path, "radio.csv", rows.drop_columns("pos_err"))
    for line in blocks("docs/xray-and-radio.md", "sh").splitlines():
        if line:
            command(line.partition("#")[0].removeprefix("vo-qsel "))
    names = {}
    with pytest.warns(vo_qsel.QselWarning):
        exec(blocks("docs/xray-and-radio.md", "python"), names)
    assert 0 < len(names["secure"]) <= len(names["every_row"]) == 40


PLACE = {"ra": [1.0], "dec": [1.0]}
CSC = {"err_ellipse_r0": [2.448], "err_ellipse_r1": [1.224], "err_ellipse_ang": [30.0]}


@pytest.mark.parametrize(
    ("columns", "overrides", "ellipse"),
    [
        ({"SC_RA": [1.0], "SC_DEC": [1.0], "SC_POSERR": [1.414]}, {}, (1, 1, 0)),
        (PLACE | {"RADEC_ERR": [0.3], "POSERR": [1.414], "SC_POSERR": [0.5]}, {}, (1, 1, 0)),
        (PLACE | {"4XMM": ["J1"], "ePos": [1.414]}, {}, (1, 1, 0)),
        (PLACE | {"RADEC_ERR": [3.0], "POS_ERR": [4.0]}, {}, (4, 4, 0)),
        (PLACE | {"RADEErr": [3.0], "posErr": [4.0], "e_RA_ICRS": [1.0], "e_DE_ICRS": [1.0]}, {}, (4, 4, 0)),
        (PLACE | {"RADEC_ERR": [1.0], "RADEC_ERR_CORR": [2.828]}, {}, (2, 2, 0)),
        (PLACE | CSC, {}, (1, 0.5, 30)),
        (PLACE | {"2CXO": ["J1"], "r0": [2.448], "r1": [1.224], "PA": [30.0]}, {}, (1, 0.5, 30)),
        (PLACE | {"Err90": [2.146]}, {}, (1, 1, 0)),
        (PLACE | {"E_RA": [2.0], "E_DEC": [1.0], "Total_flux": [1.0]}, {}, (2, 1, 90)),
        (PLACE | {"SC_POSERR": [1.414]}, {"pos_err": "SC_POSERR"}, (1, 1, 0)),
        (PLACE | {"SC_POSERR": [1.414]}, {"pos_err": "SC_POSERR:sigma"}, (1.414, 1.414, 0)),
        (PLACE | {"r": [1.5096]}, {"pos_err": "r:68%"}, (1, 1, 0)),
        (PLACE | {"r": [1 / 60]}, {"pos_err": "r:arcmin:radial"}, (0.7071, 0.7071, 0)),
        (PLACE | {"errMaj": [2.448], "errMin": [1.224], "errPA": [9]}, {"pos_err_major": "errMaj:95%"}, (1, 0.5, 9)),
        # FIRST's 90% error is the size times (1 / SNR + 1 / 20).
        (PLACE | {"Fpeak": [1.75], "Rms": [0.15], "fMaj": [6.58], "fMin": [5.483], "fPA": [9.0]}, {}, (0.6, 0.5, 9)),
    ],
)  # fmt: skip
def test_each_catalogues_errors_become_one_sigma_on_each_axis(columns, overrides, ellipse):
    table = pa.table(columns)
    check_errors_are_clear(Header(table), overrides)
    sources = recognise(table, with_error_forms(Header(table), overrides)).sources
    found = [sources[f"pos_err_{part}"][0].as_py() for part in ("major", "minor", "angle")]
    assert found == pytest.approx(ellipse, abs=1e-3)
    assert sources["ra"].to_pylist() == [1]


@pytest.mark.parametrize(
    "field",
    [
        *(pa.field(name, pa.float64()) for name in ("error_radius", "r95", "ePos", "POSERR", "pos_err_95")),
        ColumnInfo(ucd="stat.error;pos.eq").field("size", pa.float64()),
        ColumnInfo(description="Radius at 90% confidence").field("pos_err", pa.float64()),
    ],
    ids=lambda field: field.name,
)
def test_an_error_that_could_mean_several_things_is_a_question(store, sdss, field):
    table = pa.table({"ra": [0.0], "dec": [0.0]}).append_column(field, pa.array([3.0]))
    with pytest.raises(InputError, match=f"'{field.name}' looks like a position error"):
        selected(store, sdss, table=table)
    for answer, radius in ((f"{field.name}:95%", 5.59), ("", None)):
        rows = selected(store, sdss, table=table, columns={"pos_err": answer}).sources()
        assert rows.to_pylist()[0].get("search_radius") == pytest.approx(radius, abs=0.01)


def test_radio_errors_that_may_be_degrees_are_a_question(store, sdss):
    table = pa.table(PLACE | {"E_RA": [1e-4], "E_DEC": [1e-4], "Total_flux": [1.0]})
    with pytest.raises(InputError, match="E_RA:deg"):
        selected(store, sdss, table=table)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--table x.csv --counterpart-shares 0.9 0.1 0.1", "less than 1"),
        ("--table x.csv --counterpart-shares nan 0 0", "three shares"),
        ("--table x.csv --counterpart-i 20 0", "a spread of"),
        ("--table x.csv --error -1", "Give arcseconds"),
        ("--table x.csv --column ra_err=pos_err:95%", "1 sigma along one axis"),
        ("--cone 0 0 0.1 --without 2mass --error 3", "--error is for a table"),
    ],
)
def test_bad_options_are_refused(command, sdss, tmp_path, options, words):
    saved(tmp_path, "x.csv", vague([0.0], [0.0], 3))
    assert words in command(f"select {options} --offline --catalog sdss={sdss['sdss']}", 1)


def test_an_unlikely_counterpart_is_flagged_and_no_candidate(store, sdss, truth):
    rows = simulated_list(truth, 400, blank_share=0.7, errors_arcsec=(4, 8))
    run = selected(store, sdss, None, "x", rows, without_surveys=["2mass"])
    sources = run.sources()
    is_unlikely = floats(sources, "sdss_p_match") < 0.5
    flags = sources["qsel_flags"].fill_null("").to_pylist()
    assert ["unlikely_counterpart" in each for each in flags] == is_unlikely.tolist()
    assert vo_qsel.candidates("x", min_p=0)["sdss_p_match"].min() >= 0.5
    assert vo_qsel.candidates("x", min_p=0, keep_flagged=True)["sdss_p_match"].min() < 0.5
    assert "rows are flagged" not in " ".join(run.summary.notes)


def test_a_list_outside_sdss_is_told_what_covers_it_before_anything_is_fetched(archives, command, tmp_path):
    south = scattered(60, -45, 0.09, 40)
    said = command(f"select --table {saved(tmp_path, 'x.csv', vague(*south, 2))}", 1)
    assert "This table lies outside SDSS" in said
    assert "Legacy Surveys covers all of it: --primary legacy" in said
    assert archives.n_requests == 0
    # Exact positions can still be scored from Gaia and WISE.
    said = command(f"select --table {saved(tmp_path, 'exact.csv', vague(*south, 0.05))}")
    assert "SDSS covers none of this table" in said
    assert "40 of 40 rows may lie outside SDSS" in " ".join(last_run().summary.notes)


@pytest.mark.parametrize("error_arcsec", [0.05, 2])
def test_a_list_that_the_survey_covers_in_part_says_how_many_rows_it_lacks(
    archives, command, tmp_path, error_arcsec
):
    ra, dec = np.hstack([PLACES, scattered(60, -45, 0.09, 60)])
    said = command(f"select --table {saved(tmp_path, 'x.csv', vague(ra, dec, error_arcsec))}")
    assert "--primary legacy" in said
    assert "60 of 100 rows may lie outside SDSS" in said
    assert "check which columns" not in said
    assert "may lie outside" not in command(
        f"select --table {saved(tmp_path, 'in.csv', vague(*PLACES, error_arcsec))}"
    )


def test_targets_know_of_the_runner_up_and_the_report_of_the_weighing(command, tmp_path):
    ra, dec = scattered(150, 2, 0.09, 40)
    pair = offset(ra[:1], dec[:1], np.array([3.0]), np.array([0.0]))
    catalog = saved(tmp_path, "sdss.csv", objects(np.append(ra, pair[0]), np.append(dec, pair[1])))
    table = saved(tmp_path, "x.csv", {"ra": ra[:1], "dec": dec[:1]})
    command(f"select --table {table} --error 1 --catalog sdss={catalog} --offline --name x")
    targets = vo_qsel.targets("x")
    assert targets["neighbour_sep"].tolist() == pytest.approx([3], abs=0.01)
    assert "a pair or a lens" in " ".join(targets.meta["target_notes"])
    command("report x -o x.html")
    assert "For 1 position, its probability of being the counterpart" in (tmp_path / "x.html").read_text()
