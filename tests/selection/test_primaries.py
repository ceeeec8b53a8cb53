"""Any survey as the primary: what is fetched beside it, what is already known, and the fetch cuts."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import vo_qsel
from tests.selection.skies import QUASAR_UGRIZ, objects, saved
from tests.surveys.manual import documented
from tests.surveys.mock_archives import imitated_archives
from tests.surveys.native_tables import made_up, scattered
from vo_qsel.cli.main import main
from vo_qsel.io.arrow.arrays import floats, ra_dec, side_by_side
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.io.column_registry import declared_table
from vo_qsel.io.reading import read_table
from vo_qsel.io.writing import write_table
from vo_qsel.models.default.model import SkyModel
from vo_qsel.selection.candidates.known import with_known
from vo_qsel.sky.sphere import separation_deg
from vo_qsel.store.store import Store

FIELD = "--cone 150 2 0.1"
PLACES = scattered(150, 2, 0.09, 40)
LISTS = ["milliquas", "desi", "simbad"]


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return " ".join(result.output.split())

    return run


@pytest.fixture
def archives(tmp_path, monkeypatch):
    """Every survey has the same 40 simulated objects, which are quasars by their SDSS colours."""
    with imitated_archives(tmp_path, monkeypatch) as archives:
        for survey in ("2mass", "wise", "gaia", "ps1", "legacy"):
            archives.load(survey, made_up(survey, *PLACES))
        colours = declared_table({f"psf_{band}": np.full(40, mag) for band, mag in QUASAR_UGRIZ.items()})
        archives.load("sdss", side_by_side(colours, made_up("sdss", *PLACES)))
        yield archives


@pytest.fixture
def client():
    app = vo_qsel.create_app(vo_qsel.Settings())
    yield app.test_client()
    app.extensions["vo_qsel"].close()


def last_run():
    return Store().runs()[-1]


@pytest.mark.parametrize(
    ("primary", "others", "max_i"),
    [
        ("sdss", ["2mass", "wise", "gaia"], 21),
        ("ps1", ["2mass", "wise", "gaia"], 21),
        ("legacy", ["2mass"], 22),
        ("gaia", ["2mass", "wise"], 20.5),
    ],
)
def test_a_primary_from_its_archive_brings_what_its_rows_lack(archives, command, primary, others, max_i):
    command(f"select {FIELD} --primary {primary.upper()}")
    run = last_run()
    assert list(run.summary.surveys) == [primary, *others, *LISTS]
    assert (run.summary.recipe["primary"], run.summary.recipe["cuts"]["max_i"]) == (primary, max_i)
    assert run.table.n_rows == run.summary.counts["with a 2MASS counterpart"] == 40
    assert np.isfinite(floats(run.sources(), "i0")).all()
    assert "The list is the same as before" in command("select --recipe run1 --offline")


def test_a_primary_from_a_file_or_a_private_service_brings_only_2mass(archives, command, tmp_path):
    command(
        f"select {FIELD} --primary ps1 --catalog ps1={saved(tmp_path, 'p.parquet', made_up('ps1', *PLACES))}"
    )
    assert list(last_run().summary.surveys) == ["ps1", "2mass"]
    command(f"select {FIELD} --catalog sdss={archives['VizieR'].url}")
    assert list(last_run().summary.surveys) == ["sdss", "2mass"]


def test_a_recipe_of_the_first_format_keeps_its_surveys(archives, command):
    command(f"select {FIELD} --without wise,gaia,milliquas,desi,simbad -o old.parquet")
    rows = read_table("old.parquet")
    info = TableInfo.of(rows.schema)
    recipe = json.loads(info.provenance["recipe"]) | {"format": 1, "without_surveys": []}
    for newer in ("primary", "with_archive", "fetch_max_i", "fetch_point_sources"):
        del recipe[newer]
    info.provenance.update(recipe=json.dumps(recipe), run="elsewhere")
    write_table(rows.replace_schema_metadata(info.metadata), "old.parquet")
    for earlier in ("old.parquet", "run2"):
        assert "The list is the same as before" in command(f"select --recipe {earlier}")
        assert list(last_run().summary.surveys) == ["sdss", "2mass"]


def test_a_table_of_positions_fetches_the_primary_and_one_with_bands_needs_none(archives, command, tmp_path):
    command(
        f"select --primary ps1 --table {saved(tmp_path, 'a.csv', dict(zip(('ra', 'dec'), PLACES, strict=True)))}"
    )
    assert list(last_run().summary.surveys) == ["ps1", "2mass", "wise", "gaia", *LISTS]
    assert last_run().sources()["ps1_g"].null_count == 0
    command(f"select --table {saved(tmp_path, 'b.csv', objects(*PLACES))}")
    assert list(last_run().summary.surveys) == ["2mass"]
    assert not archives["SkyServer"].requests


def test_a_model_of_any_bands_gets_sdss_only_for_a_table_with_no_other_optical_ones(
    archives, command, tmp_path, monkeypatch
):
    monkeypatch.setattr(SkyModel, "needs_sdss", False)
    for survey, options, wanted in (("ps1", "", False), ("wise", "", True), ("ps1", "--primary sdss", True)):
        command(f"select --table {saved(tmp_path, 't.parquet', made_up(survey, *PLACES))} {options}")
        assert ("sdss" in last_run().summary.surveys, "2mass" in last_run().summary.surveys) == (wanted, True)


def test_what_the_primarys_rows_carry_reaches_a_table_too(archives, command, tmp_path):
    archives.load("legacy", side_by_side(made_up("legacy", *PLACES), made_up("gaia", *PLACES)))
    table = saved(tmp_path, "a.csv", dict(zip(("ra", "dec"), PLACES, strict=True)))
    for where in (FIELD, f"--table {table}"):
        command(f"select {where} --primary legacy")
        sources = last_run().sources()
        assert (sources["gaia_g"].null_count, set(sources["gaia_status"].to_pylist())) == (0, {"matched"})
    assert not archives["ESA"].requests


def test_a_region_outside_sdss_is_told_what_covers_it_before_anything_is_fetched(archives, command):
    said = command("select --cone 60 -45 0.1", 1)
    assert "outside SDSS" in said
    assert "Legacy Surveys covers all of it: --primary legacy" in said
    assert "--primary gaia" in said
    assert "ps1" not in said
    assert archives.n_requests == 0
    assert "Pan-STARRS covers none of this region" in command("select --cone 60 -45 0.1 --primary ps1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--primary sloan", "There is no survey 'sloan'"),
        ("--primary milliquas", "cannot be the primary"),
        ("--primary ps1 --without ps1", "Pan-STARRS gives a region's sources"),
        ("--fetch-max-i nan", "--fetch-max-i is nan"),
        ("--fetch-max-i 20 --max-i 21", "--fetch-max-i 21"),
        ("--fetch-point-sources --keep-extended", "only point sources"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(command, options, message):
    assert message in command(f"select {FIELD} {options}", 1)


def test_a_users_survey_is_a_primary_with_its_own_rules(command, tmp_path, monkeypatch):
    # With filters that the sky model knows, a survey needs no model of its own.
    known = r'\g<0> filter = "panstarrs-\1", depth_ab = 24,'
    (tmp_path / "mine.toml").write_text(
        re.sub(r"bands\.(\w) = {", known, documented("[kids]", "whole-sky.md"))
    )
    monkeypatch.setenv("VO_QSEL_SURVEYS", str(tmp_path))
    rows = {
        "alpha": [10.0, 10.0, 10.0, 10.01],
        "delta": [-30.0, -30.0001, -30.0002, -30.0],
        "kids_type": ["star", "galaxy", "star", "galaxy"],
    } | {f"kids_{band}": [19.0, 19.2, 19.1, 20.0] for band in "gri"}
    command(
        f"select --cone 10 -30 0.1 --primary kids --catalog kids={saved(tmp_path, 'k.csv', rows)} --offline "
        "--column ra=alpha --column dec=delta"
    )
    sources = last_run().sources().sort_by("ra")
    assert sources.select(["n_detections", "is_extended"]).to_pydict() == {
        "n_detections": [3, 1],
        "is_extended": [False, True],
    }
    assert floats(sources, "kids_i") == pytest.approx([19.1, 20.0])
    assert last_run().summary.recipe["cuts"]["max_i"] == 22.5


def test_the_manuals_search_for_distant_quasars_runs(archives, command, tmp_path):
    dropout = {
        "gMeanPSFMag": -999.0,
        "rMeanPSFMag": -999.0,
        "iMeanPSFMag": 22.0,
        "zMeanPSFMag": 19.7,
        "yMeanPSFMag": 19.7,
    }
    saved(tmp_path, "dropouts.csv", pa.Table.from_pylist([dropout | {"w1mpro": 16.6, "w2mpro": 15.9}]))
    for words in ("--primary ps1", "classify"):
        for line in documented(words, "high-redshift.md").splitlines():
            command(line.removeprefix("vo-qsel ").replace("--cone 150 30 1", FIELD))
    assert last_run().summary.recipe["z_range"] == [5, 7.5]
    (scored,) = read_table("scored.csv").to_pylist()
    assert scored["p_qso_in_z_range"] > 0.8 * scored["p_qso"]
    assert scored["i0"] < 23.5


def test_archives_that_are_down_are_named_together_and_nothing_is_stored(archives, command):
    for name in ("IRSA", "VizieR", "ESA"):
        archives[name].always = "503"
    assert "To go on without them, give --without 2mass,wise,gaia." in command(f"select {FIELD}", 1)
    assert not Store().runs()
    command(f"select {FIELD} --without 2mass,wise,gaia")


def test_a_default_list_that_is_down_is_left_out_aloud(archives, command):
    for name in ("SIMBAD", "Harvard"):
        archives[name].always = "503"
    said = command(f"select {FIELD} --name r")
    assert "SIMBAD could not be fetched, so what only it knows counts as new" in said
    assert "not known to SDSS, Milliquas, DESI " in said
    assert "made without SIMBAD" in command("targets r")
    assert "SIMBAD could not be fetched whole" in command("select --recipe r --with simbad", 1)


def entries(survey, rows, classes, z, north_arcsec=0.0):
    listed = made_up(survey, PLACES[0][rows], PLACES[1][rows] + north_arcsec / 3600)
    for name, values in ((f"{survey}_class", classes), (f"{survey}_z", z)):
        field = listed.field(name)
        listed = listed.set_column(listed.schema.get_field_index(name), field, pa.array(values, field.type))
    return listed


def test_known_objects_are_named_counted_and_left_out_of_targets_but_never_scored(archives, command):
    # Object 1 is only suspected. Object 2 has a suspected entry that is nearer than its confirmed one.
    suspected = entries("milliquas", [0, 1, 2], ["Q", "qR", "X"], [1.5, 2.0, 0.1])
    archives.load("milliquas", pa.concat_tables([suspected, entries("milliquas", [2], ["QX"], [None], 1)]))
    archives.load("desi", entries("desi", [0, 2, 3], ["STAR", "QSO", "GALAXY"], [0.0, 2.5, 0.3]))
    archives.load("simbad", entries("simbad", [4], ["QSO"], [1.0], north_arcsec=3))
    options = f"{FIELD} --without 2mass,wise,gaia"
    said = command(f"select {options} --name r")
    run = last_run()
    assert run.summary.n_candidates == 40
    assert "37 of them new: not known to SDSS, Milliquas, DESI, SIMBAD" in said
    sources = run.sources()
    rows = [np.argmin(separation_deg(*ra_dec(sources), PLACES[0][n], PLACES[1][n])) for n in range(5)]
    assert sources.take(rows).select(["known_by", "known_class", "known_z"]).to_pydict() == {
        "known_by": ["milliquas,desi", None, "milliquas,desi", "desi", None],
        "known_class": ["QSO", None, "QSO", "GALAXY", None],
        "known_z": pytest.approx([1.5, None, 2.5, 0.3, None]),
    }
    assert "Left out as already known: 3 sources, with 3 likely quasars" in command("targets r")
    assert (len(vo_qsel.targets("r")), len(vo_qsel.targets("r", include_known=True))) == (37, 40)
    command("report r -o report.html")
    assert all(words in Path("report.html").read_text() for words in ("milliquas,desi", "Flesch"))
    command(f"select {options},{','.join(LISTS)}")
    assert last_run().sources()["p_qso"] == sources["p_qso"]


def test_a_list_comes_from_a_file_and_a_tables_own_spectra_are_its_own(command, tmp_path):
    table = saved(tmp_path, "t.csv", objects([1.0, 2.0, 3.0], [0.0] * 3, spec_class=["QSO", None, None]))
    listed = {"RAJ2000": [1.0, 2.0], "DEJ2000": [0.0, 0.0], "Type": ["Q", "A"], "z": [1.2, 0.4]}
    said = command(f"select --table {table} --offline --catalog milliquas={saved(tmp_path, 'm.csv', listed)}")
    assert "1 of them new: not known to your table, Milliquas" in said
    sources = last_run().sources().sort_by("input_row")
    assert sources["known_by"].to_pylist() == ["table,milliquas", "milliquas", None]
    assert sources["known_z"].to_pylist() == pytest.approx([1.2, 0.4, None])


def test_candidates_with_no_sdss_reach_a_starlist_the_report_and_tap(archives, command, client):
    rows = made_up("ps1", *PLACES)
    labels = np.where(floats(rows, "ps1_g") < floats(rows, "ps1_r"), "QSO", "STAR")
    write_table(rows.append_column("class", [labels]), "labelled.parquet")
    command("train labelled.parquet --name blue --method knn --inputs ps1_g-ps1_r")
    archives.load("milliquas", made_up("milliquas", PLACES[0][:20], PLACES[1][:20]))
    command(f"select {FIELD} --primary ps1 --model blue --keep-extended --name r")
    candidates = last_run().candidates()
    n_new = candidates["known_by"].null_count
    assert 0 < n_new < len(candidates)
    command("targets r -o night.starlist")
    assert Path("night.starlist").read_text().count(" rmag=") == n_new
    command("report r -o report.html")
    assert "Positions, dereddened AB colours" in Path("report.html").read_text()
    asked = {
        "LANG": "ADQL",
        "FORMAT": "csv",
        "QUERY": "SELECT COUNT(*) FROM qsel.candidates WHERE spec_class IS NULL",
    }
    assert client.post("/tap/sync", data=asked).text.split()[-1] == str(n_new)
    assert "known QSO" in client.get("/runs/r").text


def test_a_spectrum_with_a_warning_identifies_nothing():
    rows = declared_table({"spec_class": ["QSO", "QSO", "STAR", None], "spec_z_warning": [0, 4, 16, None]})
    assert with_known(rows)["known_class"].to_pylist() == ["QSO", None, "STAR", None]


@pytest.mark.parametrize("primary", ["ps1", "legacy", "gaia"])
def test_fetch_cuts_keep_just_the_sources_within_them(archives, command, primary):
    command(f"select {FIELD} --primary {primary}")
    every = last_run().sources()
    limit = round(float(np.median(floats(every, "i0"))), 2)
    wanted = every.filter((floats(every, "i0") < limit) & (floats(every, "is_extended") != 1))
    said = command(f"select {FIELD} --primary {primary} --fetch-max-i {limit} --fetch-point-sources")
    assert f"for point sources down to i = {limit:g} only" in said
    assert 0 < len(wanted) < len(every)
    assert last_run().sources().drop_columns(["row_id", "is_candidate"]) == wanted.drop_columns(
        ["row_id", "is_candidate"]
    )
    assert last_run().summary.counts["with a 2MASS counterpart"] == len(wanted)


def test_a_later_cut_beyond_the_fetch_cuts_is_refused(archives, command, client, tmp_path):
    command(f"select {FIELD} --fetch-max-i 20 --fetch-point-sources --name r -o r.vot")
    conditions = archives["SkyServer"].requests[-1][0].partition("WHERE")[2]
    assert ("psfMag_i" in conditions, "p.type" in conditions) == (True, True)
    for line in (
        "export r -o o.csv --max-i 21",
        "targets r --i-range 18 21",
        "select --recipe r.vot --max-i 21",
    ):
        assert "only down to i = 20" in command(line, 1)
    assert "only point sources" in command("export r -o o.csv --keep-extended", 1)
    assert "only down to i = 20" in client.get("/runs/r/forecast?i_max=21").text
    command("export r -o o.csv --max-i 19")
    command("select --recipe r --max-i 21 --fetch-max-i 21")
    table = saved(tmp_path, "t.csv", objects(*PLACES))
    assert "every row of a table is kept" in command(f"select --table {table} --fetch-max-i 21", 1)


def test_a_query_beyond_the_fetch_cuts_is_refused(archives, command, client):
    def answer(condition, run="cut"):
        query = f"SELECT COUNT(*) FROM runs.{run} AS s {condition}"
        return client.post("/tap/sync", data={"LANG": "ADQL", "FORMAT": "csv", "QUERY": query}).text

    command(f"select {FIELD} --fetch-max-i 20.1 --fetch-point-sources --name cut")
    command(f"select {FIELD} --name whole")
    too_faint = ("i0 < 21", "21.5 >= s.i0", "i0 BETWEEN 19 AND 20.2", "i0 > 20.1", "p_qso > 0.9 OR i0 < 21")
    for condition in too_faint:
        assert "only down to i = 20.1" in answer(f"WHERE {condition}"), condition
    assert "only down to i = 20.1" in answer("JOIN runs.whole AS w ON s.row_id = w.row_id AND s.i0 < 21")
    for condition in ("is_extended = 1", "is_extended <> 0", "is_extended = 'true'", "is_extended"):
        assert "point sources only" in answer(f"WHERE {condition}"), condition
    for condition in (
        "i0 < 20.1",
        "i0 > 15",
        "i0 BETWEEN 15 AND 20",
        "is_extended = 0",
        "NOT is_extended = 1",
    ):
        assert answer(f"WHERE {condition}").split()[-1] == "40", condition
    assert answer("JOIN runs.whole AS w ON s.row_id = w.row_id AND w.i0 < 21").split()[-1] == "40"
    assert answer("WHERE i0 < 23 OR is_extended = 1", "whole").split()[-1] == "40"


def test_a_long_fetch_is_announced_before_any_row_is_asked_for(archives, monkeypatch):
    archives.load("gaia", made_up("gaia", *scattered(150, 2, 2.5, 20_000)))

    def stop(notices):
        raise KeyboardInterrupt(notices[0])

    monkeypatch.setattr("vo_qsel.api.selecting.warn", stop)
    with pytest.raises(KeyboardInterrupt, match=r"roughly: [5-9],\d00 of Gaia.* Expect about \d+ min"):
        vo_qsel.select(cone=(150, 2, 1.5), primary="gaia")
    assert all("COUNT" in each[0] or "TOP 1 " in each[0] for each in archives["ESA"].requests)


def test_all_of_another_surveys_file_needs_its_primary_named(command):
    said = command("select --all-sky --catalog legacy=sweep.fits --offline", 1)
    assert "Name the primary with --primary SURVEY. You gave catalogues of: legacy." in said


def test_the_manuals_commands_run(archives, command):
    for line in documented("--primary legacy", "whole-sky.md").splitlines():
        command(line.removeprefix("vo-qsel "))


@pytest.mark.parametrize(
    ("primary", "where", "file", "n_sources"),
    [
        ("gaia", "--cone 149.7 2.24 0.4", "fields/cosmos_west_gaia.parquet", 1506),
        ("ps1", "--all-sky", "fields/m67_ps1.parquet", 5001),
        ("legacy", "--all-sky", "user_files/legacy_sweep.fits", 6),
    ],
)
def test_real_rows_need_no_column_named(command, client, shared_data, primary, where, file, n_sources):
    said = command(f"select {where} --primary {primary} --catalog {primary}={shared_data / file} --offline")
    assert "2MASS is not in the cache" in said
    sources, rows = last_run().sources(), read_table(shared_data / file)
    if primary == "gaia":
        rows = rows.filter(separation_deg(*ra_dec(rows), 149.7, 2.24) <= 0.4)
        assert sorted(sources["gaia_id"].to_pylist()) == sorted(rows["source_id"].to_pylist())
    assert len(sources) == len(rows) == n_sources
    assert ("parallax" in sources.column_names) == (primary != "ps1")
    assert np.isfinite(floats(sources, "i0")).mean() > 0.5
    command("targets run1 --budget 5 -o targets.starlist")
    command("report run1 -o report.html")
    for path in ("runs/run1", "page/run1/sources/0", "tap/sync?LANG=ADQL&QUERY=SELECT * FROM runs.run1"):
        with client.get(f"/{path}") as response:
            assert response.status_code == 200, response.text


def test_one_of_anything_is_singular(command, tmp_path):
    table = saved(tmp_path, "t.csv", objects([1.0, 2.0], [0.0] * 2, spec_class=["QSO", None]))
    saved(tmp_path, "log.csv", {"ra": [2.0], "dec": [0.0], "class": ["QSO"], "redshift": [1.2]})
    said = [
        command(line)
        for line in (
            f"select --table {table} --offline --name r",
            "targets r --site keck --night 2027-04-05 --min-hours 0",
            "followup r log.csv -o observed.csv",
            f"select --table {saved(tmp_path, 'one.csv', objects([1.0], [0.0]))} --offline --name one",
            "export one -o one.vot",
            "select --recipe one --max-i 10",
            "report one -o report.html",
        )
    ]
    text = " ".join([*said, Path("report.html").read_text()])
    assert all(
        words in text for words in ("1 source, with 1 likely quasar.", "1 is gone", "Wrote 1 candidate ")
    )
    text = text.replace("candidates, with p_qso", "")  # A count's name never changes, since programs read it.
    assert not re.findall(r"(?<![\d.,])1 (?:\w+ )?(?:sources|candidates|targets|quasars|are|have)\b", text)
