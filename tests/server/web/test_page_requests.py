"""What the pages ask of the server, without a browser."""

import csv
import html
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import requests

import vo_qsel
from tests.samp.tools import FIRST_ID, make_run, photometry
from tests.server.serving import TOKEN, finished, serving
from vo_qsel.io.writing import write_table
from vo_qsel.observing.designations import designation
from vo_qsel.observing.finding.sed import sed_points
from vo_qsel.samp.fetching import RemoteRun
from vo_qsel.selection.candidates.cuts import ranked_sources
from vo_qsel.selection.pipeline import run_selection
from vo_qsel.selection.recipe import request_from_recipe
from vo_qsel.selection.request import Cuts, SelectionRequest
from vo_qsel.server.web import downloads
from vo_qsel.server.web.address import Query
from vo_qsel.server.web.ids import id_column
from vo_qsel.server.web.run_view import RunView
from vo_qsel.server.web.source import Evidence, evidence
from vo_qsel.server.web.wording import note_on_page
from vo_qsel.simulate.sky import simulate_sky
from vo_qsel.sky.regions import Cone
from vo_qsel.store.store import Store

JSON = {"Accept": "application/json"}


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    """A simulated run across RA 0."""
    folder = tmp_path_factory.mktemp("simulated")
    catalogs = simulate_sky(Cone(0, -1, 0.5), seed=7).write(folder)
    return run_selection(
        SelectionRequest(Cone(0, -1, 0.4), catalogs=catalogs, offline=True, name="a-b"), Store(folder)
    )


@pytest.fixture(scope="module")
def url(simulated):
    with serving(simulated.folder.parents[1]) as url:
        yield url


def row_ids_in(csv_text):
    return [int(row["row_id"]) for row in csv.DictReader(csv_text.splitlines())]


@pytest.mark.parametrize("min_p", [0.01, 0.2, 0.5, 0.975, 1])
def test_the_page_the_download_and_the_linked_rows_agree_at_any_threshold(url, simulated, min_p):
    expected = [
        row["row_id"] for row in ranked_sources(simulated, Cuts(min_p=0)).to_pylist() if row["p_qso"] >= min_p
    ]
    linked = requests.post(f"{url}/page/a-b/row-ids", data={"min_p": min_p}).json()["row_ids"]
    download = requests.get(f"{url}/runs/a-b/candidates.csv", {"min_p": min_p}).text
    figures = requests.post(f"{url}/page/a-b/rows", data={"min_p": min_p}).json()["html"]["figures"]
    assert linked == row_ids_in(download) == expected
    assert f'id="n-candidates">{len(expected)}<' in figures


@pytest.mark.parametrize("row_id", [0, 1])
def test_an_address_opens_at_the_page_that_holds_its_source(url, row_id):
    address = {"all": "true", "sort": "-row_id", "source": row_id}
    listing = requests.post(f"{url}/page/a-b/rows", data=address).json()["html"]["listing"]
    first, last, n_rows = (
        int(number.replace(",", ""))
        for number in re.search(r"([\d,]+)–([\d,]+) of ([\d,]+)", listing).groups()
    )
    assert 1 < first <= n_rows - row_id <= last


def test_a_simulated_run_is_called_so_wherever_it_shows(url):
    source = requests.get(f"{url}/page/a-b/sources/0").json()["html"]
    for text in (requests.get(url).text, requests.get(f"{url}/runs/a-b").text, source):
        assert ">Simulated<" in text
    assert RemoteRun.at(f"{url}/runs/a-b").download()[1] == "a-b_simulated"
    assert 'data-label="a-b_simulated"' in requests.get(f"{url}/runs/a-b").text
    assert (
        "a-b_simulated_targets.reg"
        in requests.get(f"{url}/runs/a-b/targets.reg").headers["Content-Disposition"]
    )


@pytest.mark.parametrize(
    "cuts", [Cuts(), Cuts(0.3, 19.5, keep_extended=True), Cuts(0.9, 23, keep_flagged=True)]
)
def test_the_snippet_runs_and_gives_the_download_at_any_threshold(url, simulated, cuts, request):
    name = request.node.callspec.id
    recipe = replace(request_from_recipe(simulated.summary.recipe), cuts=cuts)
    run = run_selection(replace(recipe, name=name), Store(simulated.folder.parents[1]))
    snippet = re.search(r'(?s)<code id="snippet">(.*?)</code>', requests.get(f"{url}/runs/{name}").text)[1]
    # A stored probability lies just above or just below the shortest decimal that stands for it.
    on_the_edge = map(str, run.candidates()["p_qso"].to_numpy()[-4:])
    for min_p in (None, "0", *on_the_edge):
        names = {}
        exec(html.unescape(re.sub(r'<span class="min-p">(.*?)</span>', min_p or r"\1", snippet)), names)
        download = requests.get(f"{url}/runs/{name}/candidates.csv", {"min_p": min_p}).text
        assert names["candidates"]["row_id"].tolist() == row_ids_in(download) != []


def test_the_targets_follow_a_threshold_and_a_misspelt_option_is_refused(url, simulated):
    def listed(name, min_p):
        return row_ids_in(requests.get(f"{url}/runs/a-b/{name}", {"min_p": min_p}).text)

    for min_p in (0.1, 0.9):
        assert listed("targets.csv?include_known=true", min_p) == listed("candidates.csv", min_p) != []
    assert "no parameter 'BUDGIT'" in requests.get(f"{url}/runs/a-b/targets.csv?budgit=5").text


def test_a_field_across_ra_zero_is_plotted_in_one_piece(url):
    sky_x = requests.get(f"{url}/page/a-b/points").json()["sky_x"]
    assert -0.41 < min(sky_x) < -0.3 < 0.3 < max(sky_x) < 0.41


def test_a_very_large_run_is_sampled_but_its_figures_and_candidates_are_exact(simulated):
    whole = RunView(simulated)
    sampled = RunView(simulated, stride=10)
    assert len(sampled.table) < len(whole.table) / 5
    assert sampled.figures(0.01) == whole.figures(0.01)
    query = Query(0.01, sort="i0")
    assert sampled.row_ids(sampled.matching(query)).tolist() == whole.row_ids(whole.matching(query)).tolist()


def test_the_redshift_distribution_is_a_density_that_agrees_with_the_stored_interval(url, simulated):
    best = simulated.candidates().to_pylist()[0]
    drawn = requests.get(f"{url}/page/a-b/sources/{best['row_id']}").json()["redshift"]
    z, density = np.array(drawn["z"]), np.array(drawn["density"])
    assert np.trapezoid(density, z) == pytest.approx(1, abs=0.02)
    within = np.linspace(best["z_phot_lo"], best["z_phot_hi"], 500)
    assert np.trapezoid(np.interp(within, z, density), within) == pytest.approx(0.68, abs=0.12)


def test_the_energy_distribution_is_in_ab_and_tells_limits_from_measurements():
    row = pa.table({"ps1_g": [19.0], "psf_r": [99.0], "j_mag": [16.0], "j_err": [0.1], "k_limit": [15.0]})
    assert [(band["name"], band["ab_mag"], band["is_limit"]) for band in sed_points(row)] == [
        ("g", pytest.approx(19.0), False),
        ("J", pytest.approx(16.91), False),
        ("K", pytest.approx(16.85), True),
    ]


def test_evidence_is_worded_as_a_factor():
    factors = [Evidence("", "", log_odds).factor for log_odds in (None, 0.01, 1.0, -5.3, 900.0)]
    assert factors == ["", "none", "× 2.7", "× 1/200", "over 10⁶"]


@pytest.mark.parametrize(("dec", "sign"), [(0.5, "%2B"), (-0.5, "-")])
def test_links_keep_the_sign_of_a_declination(store, dec, sign):
    table = photometry().slice(0, 1).drop_columns(["ra", "dec"]).append_column("ra", [[10.0]])
    run_selection(
        SelectionRequest(offline=True, name="one"), store, table=table.append_column("dec", [[dec]])
    )
    with serving(store.home) as url:
        links = re.findall(r'href="(https.*?)"', requests.get(f"{url}/page/one/sources/0").json()["html"])
    assert f"Coord=10.000000%20{sign}0.500000" in links[2]
    assert [f"{dec:.6f}" in link for link in links] == [True] * 4


@pytest.mark.parametrize(
    "table",
    [
        photometry().slice(0, 0),
        photometry().slice(1, 1),
        photometry().drop_columns(["ra", "dec"]),
        photometry()
        .set_column(1, "ra", pa.array([None] * 11 + [10.0]))
        .set_column(3, "psfMag_u", [[None] * 11 + [19.0]]),
    ],
    ids=["empty", "one star", "no positions", "gaps"],
)
def test_a_run_of_next_to_nothing_still_has_a_page(store, home, table):
    make_run(store, "odd", table)
    with serving(home) as url:
        answers = [
            requests.get(f"{url}/runs/odd"),
            requests.get(f"{url}/runs/odd/forecast"),
            requests.get(f"{url}/page/odd/points"),
            requests.post(f"{url}/page/odd/rows", data={"min_p": 0.5, "all": True, "sort": "ra"}),
            requests.post(f"{url}/page/odd/row-ids", data={"min_p": 0.5}),
            *(requests.get(f"{url}/page/odd/sources/{row_id}") for row_id in range(len(table))),
        ]
    assert {answer.status_code for answer in answers} == {200}
    assert [re.findall(".{0,40}(?:NaN|None)", answer.text) for answer in answers] == [[]] * len(answers)


def test_follow_up_shows_as_soon_as_it_is_loaded(store, home, run):
    best = run.candidates().slice(0, 1)
    with serving(home) as url:
        assert ">observed" not in requests.get(f"{url}/runs/twelve").text
        vo_qsel.followup(run.name, best.select(["ra", "dec"]).append_column("class", [["STAR"]]))
        assert requests.get(f"{url}/runs/twelve").text.count(">observed STAR<") == 1
        source = requests.get(f"{url}/page/twelve/sources/{best['row_id'][0]}").json()
        notes = " ".join(requests.get(f"{url}/runs/twelve/forecast").json()["notes"])
    assert ">observed STAR<" in source["html"]
    assert ("followed up" in notes, "--" in notes) == (True, False)


def test_an_id_above_two_to_the_63_is_shown_whole(store, home):
    ids = pa.array([2**63 + FIRST_ID + row for row in range(12)], pa.uint64())
    make_run(store, "big", photometry().set_column(0, "specObjID_mine", ids))
    with serving(home) as url:
        assert f">{2**63 + FIRST_ID}<" in requests.get(f"{url}/runs/big").text


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("a-b/rows", {"min_p": 2}, "must be from 0.01 to 1, not 2"),
        ("a-b/rows", {"sort": "nothing"}, "no 'nothing' to plot or to sort by"),
        ("a-b/rows", {"box": "id:0:1"}, "no 'id' to plot"),
        ("a-b/rows", {"box": "dec:1"}, "BOX must be like"),
        ("a-b/rows", {"box": "dec:nan:1"}, "BOX must be like"),
        ("a-b/row-ids", {"rows": 10**30}, "ROWS must be row_ids"),
    ],
)
def test_a_malformed_request_gets_a_message(url, path, body, words):
    response = requests.post(f"{url}/page/{path}", data=body, headers=JSON)
    assert response.status_code == 400
    assert words in response.json()["error"]


def test_a_source_is_found_by_its_name_in_a_starlist_or_by_its_id(url, simulated):
    def found(text):
        return requests.get(f"{url}/page/a-b/find", {"text": text}, headers=JSON).json()

    best = simulated.candidates().to_pylist()[0]
    name = requests.get(f"{url}/runs/a-b/targets.starlist?include_known=true").text.split()[0]
    assert found(name) == found(f" {best['sdss_id']}") == {"row_id": best["row_id"]}
    assert "No source of this run has the designation or sdss_id 'Vega'" in found("Vega")["error"]


def test_the_report_is_a_download(url):
    response = requests.get(f"{url}/runs/a-b/report.html")
    assert response.headers["Content-Disposition"] == "attachment; filename=a-b_simulated_report.html"
    assert "Quasar selection a-b (simulated)" in response.text


def test_pages_allow_no_inline_or_foreign_script(url):
    for path in ("/", "/runs/a-b", "/runs/missing"):
        policy = requests.get(url + path).headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'; script-src 'self'; style-src 'self';")


def test_only_a_browser_on_the_servers_machine_reaches_its_hub(lock_file, home):
    with serving(home, samp=True, token=TOKEN) as url:
        assert requests.get(f"{url}/desk").json()["connected"] is False
        assert requests.post(f"{url}/desk/received/1/classify").status_code == 401
        relayed = {"X-Forwarded-For": "192.0.2.1"}
        assert "data-desk" in requests.get(url).text
        assert "data-desk" not in requests.get(url, headers=relayed).text
        assert requests.get(f"{url}/desk", headers=relayed).status_code == 403
        assert (
            requests.post(f"{url}/desk/point", json={"ra": 1, "dec": 1}, headers=relayed).status_code == 403
        )


def test_a_tool_is_given_the_rows_of_the_address_in_the_order_that_links_them(url, simulated):
    address = {
        "min_p": 0.2,
        "box": "dec:-1.2:-0.9,sdss_g_r:-1:1",
        "sort": "-sdss_r_i",
        "page": 2,
        "source": 5,
    }
    linked = requests.post(f"{url}/page/a-b/row-ids", address).json()["row_ids"]
    table, _ = RemoteRun.at(requests.get(f"{url}/runs/a-b", address).url).download()
    assert table["row_id"].to_pylist() == linked != []
    assert all(row["is_candidate"] and -1.2 <= row["dec"] <= -0.9 for row in table.to_pylist())


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ({"name": list("abcdefghijkl")}, "name"),
        ({"fiberID": range(12), "name": list("abcdefghijkl")}, "name"),
        ({"fiberID": range(12), "objid": [1.23765e18] * 12}, None),
        ({"class_name": ["a", "b"] * 6, "uid": range(12)}, "uid"),
        ({"Object": list("abcdefghijkl")}, "Object"),
    ],
)
def test_sources_are_known_by_a_column_that_identifies_them(store, added, expected):
    table = pa.table({**added, **photometry().drop_columns("my_id").to_pydict()})
    assert id_column(make_run(store, "ids", table)) == expected


@pytest.mark.parametrize("flagged", [0, 1])
def test_a_name_in_a_starlist_finds_the_target_and_not_its_flagged_twin(store, home, flagged):
    twins = photometry().take([0, 0]).to_pylist()
    twins[flagged] |= {"my_id": 1, **{f"psfMag_{band}": -9999.0 for band in "ugriz"}}
    run = make_run(store, "twins", pa.Table.from_pylist(twins))
    with serving(home) as url:
        found = requests.get(f"{url}/page/twins/find", {"text": designation(180, 30)}).json()["row_id"]
    assert run.rows([found])["my_id"].to_pylist() == [FIRST_ID]


def test_the_plots_use_the_bands_that_a_run_has(store, home):
    bands = {f"{band}MeanPSFMag": photometry()[f"psfMag_{band}"] for band in "griz"}
    make_run(store, "ps1", pa.table({**photometry().select(["ra", "dec"]).to_pydict(), **bands}))
    with serving(home) as url:
        planes = re.findall(r">(Pan-STARRS: .*?|SDSS: .*?)<", requests.get(f"{url}/runs/ps1").text)
        g_r = requests.get(f"{url}/page/ps1/points").json()["ps1_g_r"]
    assert planes == ["Pan-STARRS: g − r, r − i", "Pan-STARRS: r − i, i − z"]
    assert sorted(g_r) == pytest.approx([0.2] * 6 + [1.0] * 6, abs=0.04)


def test_real_rows_stay_real_on_a_server_of_a_simulated_sky(simulated, home, tmp_path):
    write_table(photometry(), tmp_path / "mine.csv")
    with serving(home, catalogs=simulated.summary.recipe["catalogs"]) as url:
        files = {"TABLE": ("mine.csv", (tmp_path / "mine.csv").read_bytes())}
        job = finished(requests.post(f"{url}/select", {"PHASE": "RUN"}, files=files).url)
    summary = Store(home).run(job["run"]).summary
    assert (summary.simulated, summary.surveys, summary.n_candidates) == (False, {}, 6)


def test_slow_target_lists_wait_their_turn(url, monkeypatch):
    choose = downloads.choose_targets
    monkeypatch.setattr(downloads, "choose_targets", lambda *given: time.sleep(1.2) or choose(*given))
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(requests.get, [f"{url}/runs/a-b/targets.csv"] * 3))
    assert [answer.status_code for answer in answers] == [200] * 3


def test_a_note_names_the_forms_fields():
    note = "Give --with gaia. Or --fetch-max-i 21 --fetch-point-sources and wait; --frob stays."
    assert (
        note_on_page("--error and --column e=E:95%.") == "“Position error of a table” and “Columns: e=E:95%”."
    )
    assert note_on_page(note) == (
        "Give “Add: Gaia”. Or “Fetch down to i: 21” “Fetch only point sources” and wait; --frob stays."
    )


def test_every_term_of_a_score_is_shown_whatever_its_survey():
    source = {"log_odds_prior": -3.0, "log_odds_ps1": 2.0, "log_odds_gaia": 0.0, "log_odds_new": 1.0}
    source |= {"wise_status": "not_detected", "gaia_status": "not_asked"}
    assert [(term.label, term.log_odds) for term in evidence(source)] == [
        ("Number counts", -3.0),
        ("AllWISE", None),
        ("Pan-STARRS", 2.0),
        ("new", 1.0),
    ]


def test_finding_charts_and_offset_stars_are_downloads(url, simulated):
    pdf = requests.get(f"{url}/runs/a-b/charts.pdf?budget=2").content
    assert (pdf[:4], len(re.findall(rb"/Type /Page\b", pdf))) == (b"%PDF", 2)
    starlist = requests.get(f"{url}/runs/a-b/targets.starlist?budget=2&offset_stars=1").text
    assert starlist.count("raoffset=") == 2
    link = re.search(r'href="(.*?\.svg.*?)"', requests.get(f"{url}/page/a-b/sources/7").json()["html"])[1]
    assert b"<svg" in requests.get(url + link).content
    refusal = requests.get(f"{url}/runs/a-b/charts.pdf?budget=501", headers=JSON).json()["error"]
    assert "Take fewer, as with “Number of targets: 500”" in refusal
