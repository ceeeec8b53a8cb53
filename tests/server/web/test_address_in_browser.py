"""A run's page shows what its address says, or says that it cannot. Each test fails on any error in the console."""

import csv
import re

import pyarrow as pa
import pytest
import requests
from playwright.sync_api import expect

from tests.samp.tools import FIRST_ID, make_run, photometry
from tests.server.web.browser import downloaded, drag_box, forgive, listed_ids, listed_row_ids, watched_page
from vo_qsel.observing.completeness.function import selection_function
from vo_qsel.observing.designations import designation
from vo_qsel.selection.candidates.cuts import ranked_sources
from vo_qsel.selection.request import Cuts
from vo_qsel.store import observations


def elsewhere(table, dec_deg):
    """Follow-up and verdicts belong to places on the sky, so a test that gives any has a place of its own."""
    return table.set_column(2, "dec", pa.array(table["dec"].to_numpy() - 30 + dec_deg))


def row_ids_in(text):
    return [int(row["row_id"]) for row in csv.DictReader(text.splitlines())]


def expect_open(page, row_id):
    expect(page.locator("#source")).to_contain_text(re.compile(rf"row_id {row_id}\b"))


def test_links_back_and_reload_give_the_same_view(page, site):
    page.goto(f"{site.url}/runs/field#source=2073")
    expect_open(page, 2073)
    page.evaluate("location.hash = 'source=136'")
    expect_open(page, 136)
    page.go_back()
    expect_open(page, 2073)

    likely = ranked_sources(site.run, Cuts(min_p=0.9)).sort_by("i0")["row_id"].to_pylist()
    page.get_by_label("Least p_qso, as a number").fill("0.9")
    page.locator("#sort-i0").click()
    page.locator("#colours").select_option(index=1)
    expect(page.locator("[aria-sort=ascending]")).to_have_text("i")
    page.locator(f"#source-{likely[1]}").click()
    page.goto(page.url)
    expect_open(page, likely[1])
    expect(page.locator("#colours")).to_have_value("sdss_g_r,sdss_r_i")
    assert (listed_row_ids(page), page.get_by_role("slider").input_value()) == (likely, "0.9")

    assert row_ids_in(downloaded(page, "List as CSV")) == likely
    expect(page.locator("#steps")).to_contain_text(re.compile(rf"p_qso ≥ 0.9\s+{len(likely)}\s"))
    assert len(likely) < site.run.summary.n_candidates
    assert f"{len(likely)} are candidates" in downloaded(page, "Report")


def test_a_replaced_run_is_never_shown_under_the_old_ones_address(page, site):
    make_run(site.store, "twice")
    page.goto(f"{site.url}/runs/twice")
    page.get_by_role("button", name=str(FIRST_ID + 2)).click()
    expect(page.locator("#source h2")).to_have_text(str(FIRST_ID + 2))
    site.store.delete("runs", "twice")
    make_run(site.store, "twice", photometry().slice(4))
    page.get_by_role("button", name=str(FIRST_ID + 4)).dispatch_event("click")
    expect(page.locator("#stale")).to_contain_text("This run was replaced")
    expect(page.locator("#source h2")).to_have_text(str(FIRST_ID + 2))
    assert requests.get(page.locator("a.as-listed").first.get_attribute("href")).status_code == 410
    assert page.reload().status == 410
    page.get_by_role("link", name="Open the new run").click()
    expect(page.locator("#n-candidates")).to_have_text("4")
    forgive(page, "410", "404")


def test_a_failed_request_is_shown_as_such_and_new_follow_up_arrives(page, site):
    run = make_run(site.store, "watched", elsewhere(photometry(), 20))
    page.goto(f"{site.url}/runs/watched")
    expect(page.locator("#energy-chart")).to_be_visible()
    page.context.set_offline(True)
    page.get_by_role("radio", name="All sources").check()
    expect(page.locator("#stale")).to_contain_text("out of date. The server does not answer")
    best = run.candidates().to_pylist()[0]
    observations.add(site.store, run, [(best["ra"], best["dec"], "QSO", 1.234)], "a log")
    page.context.set_offline(False)
    expect(page.locator("#stale")).to_be_hidden()
    expect(page.locator("#shown-rows")).to_have_text("1–12 of 12")
    for part in ("#listing", "#source"):
        expect(page.locator(part)).to_contain_text("observed QSO, z = 1.234")
    drawn = requests.get(f"{site.url}/page/watched/sources/{best['row_id']}").json()["redshift"]
    assert drawn["spec_z"] == 1.234
    forgive(page, "ERR_INTERNET_DISCONNECTED")


def test_a_box_holds_only_what_is_drawn_and_can_be_downloaded(page, site):
    page.goto(f"{site.url}/runs/field?all=true")
    drag_box(page, "#redshift-plot", 0.02, 0.02, 0.98, 0.5)
    page.wait_for_url("**box=z_phot:*")
    sides = re.search(r"z_phot:(.*?):(.*?),i0:(.*?):([^&]*)", page.url).groups()
    z_min, z_max, i_min, i_max = map(float, sides)
    inside = [
        row["row_id"]
        for row in site.run.candidates().to_pylist()
        if z_min <= row["z_phot"] <= z_max and i_min <= row["i0"] <= i_max
    ]
    assert 0 < len(inside) < site.run.summary.n_candidates
    expect(page.locator("#shown-rows")).to_have_text(f"1–{len(inside)} of {len(inside)}")
    assert listed_row_ids(page) == row_ids_in(downloaded(page, "List as CSV")) == inside

    page.get_by_text("Download", exact=True).click()
    page.keyboard.press("Escape")
    expect(page.locator(".menu > div")).to_be_hidden()
    expect(page.locator("#selection")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("#shown-rows")).to_contain_text(f"of {site.run.table.n_rows:,}")


def test_arrows_pass_the_end_of_a_page_and_a_source_says_why_it_is_no_candidate(page, site):
    sources = site.run.sources().sort_by("i0")
    by_brightness = sources["row_id"].to_pylist()
    page.goto(f"{site.url}/runs/field?all=true&sort=i0")
    assert page.locator("#sort-i0").bounding_box()["width"] >= 24
    page.locator(f"#source-{by_brightness[24]}").click()
    for key, place in (("ArrowDown", 25), ("ArrowDown", 26), ("ArrowUp", 25), ("ArrowUp", 24)):
        page.keyboard.press(key)
        expect_open(page, by_brightness[place])
        expect(page.locator(f"#source-{by_brightness[place]}")).to_be_focused()

    sound = [row for row in sources.to_pylist() if not (row["qsel_flags"] or row["is_extended"])]
    faint = next(row for row in sound if row["i0"] > 21)
    for row, words in ((faint, "fainter than the limit of i = 21"), (sound[0], "its p_qso is below 0.5")):
        page.evaluate(f"location.hash = 'source={row['row_id']}'")
        expect(page.locator("#standing")).to_contain_text(words, use_inner_text=True)

    page.get_by_label("Least p_qso, as a number").fill("90")
    expect(page.locator("#bad-threshold")).to_contain_text(
        "from 0.01 to 1, such as 0.9. The page is still at 0.5"
    )


def test_one_key_keeps_or_rejects_and_the_target_lists_follow(page, site):
    run = make_run(site.store, "vetted", elsewhere(photometry(), 10))
    first, second, third, *rest = run.candidates()["row_id"].to_pylist()
    page.goto(f"{site.url}/runs/vetted")
    expect_open(page, first)
    for key, row_id in (("k", second), ("x", third)):
        page.keyboard.press(key)
        expect_open(page, row_id)
        expect(page.locator("#source")).not_to_have_attribute("aria-busy", "true")
    page.reload()
    expect(page.locator("#listing .tag:is(.kept, .rejected)")).to_have_text(["kept", "rejected"])
    assert row_ids_in(downloaded(page, "Targets as CSV")) == [first, third, *rest]
    page.keyboard.press("u")
    expect_open(page, second)
    expect(page.locator("#listing .tag:is(.kept, .rejected)")).to_have_text(["kept"])
    assert row_ids_in(downloaded(page, "Targets as CSV")) == [first, second, third, *rest]


def test_known_objects_are_marked_and_can_be_hidden(page, site):
    make_run(site.store, "known", photometry().append_column("class", [["QSO"] + [None] * 11]))
    page.goto(f"{site.url}/runs/known")
    expect(page.locator("#listing .tag.known")).to_have_text("known QSO")
    expect(page.locator("#checks")).to_contain_text("Known quasars: 1 of the 1")
    page.get_by_label("Hide known").check()
    expect(page.locator("#shown-rows")).to_have_text("1–5 of 5")
    assert str(FIRST_ID) not in listed_ids(page)
    assert len(row_ids_in(downloaded(page, "List as CSV"))) == 5


def test_the_selection_function_is_shown_only_at_its_own_threshold(page, site):
    page.goto(f"{site.url}/runs/field?min_p=0.9")
    page.get_by_role("button", name="Measure it at p_qso ≥ 0.9").click()
    expected = selection_function(site.run, min_p=0.9)
    expect(page.locator("#completeness")).to_contain_text(f"Run field keeps {expected.overall:.0%}")
    assert page.locator(".shares td").all_inner_texts() == [
        cell for row in expected.coarse()[1] for cell in row[1:]
    ]
    page.get_by_role("slider").press("Home")
    expect(page.locator("#completeness")).to_be_hidden()
    page.go_back()
    assert len(downloaded(page, "Selection function as CSV").splitlines()) == 1 + len(expected.table())


def test_an_image_is_fetched_only_when_asked_for(page, site):
    asked = []
    page.on(
        "request",
        lambda request: request.url.startswith(("http://127.0.0.1", "blob:")) or asked.append(request.url),
    )
    page.goto(f"{site.url}/runs/field")
    expect(page.locator("#energy-chart")).to_be_visible()
    assert asked == []
    page.get_by_role("button", name="Show image").click()
    expect(page.locator("#cutout")).to_contain_text("could not be fetched")
    best = site.run.candidates().to_pylist()[0]
    assert [
        f"SDSS9/color&ra={best['ra']:.6f}&dec={best['dec']:.6f}" in url.replace("%2F", "/") for url in asked
    ] == [True]

    image = '<svg xmlns="http://www.w3.org/2000/svg"/>'
    page.route(
        "https://alasky.cds.unistra.fr/**",
        lambda route: route.fulfill(body=image, content_type="image/svg+xml"),
    )
    page.get_by_label("for every source").check()
    page.get_by_role("button", name="Next source").click()
    expect_open(page, site.run.candidates()["row_id"][1])
    expect(page.locator("#cutout")).to_contain_text("SDSS, 36″ across")
    forgive(page, "net::ERR")


def test_target_files_come_at_once_and_never_empty(page, site):
    page.goto(f"{site.url}/runs/field")
    page.get_by_label("Evening of").fill("2027-02-05")
    page.get_by_label("Site").fill("keck")
    starlist = downloaded(page, "Targets as Keck starlist")  # The click itself ends the typing.
    assert [line[:3] for line in starlist.splitlines()] == ["J08"] * site.run.summary.n_candidates

    link = page.get_by_role("link", name="Targets as Keck starlist")
    page.get_by_label("Evening of").fill("2027-07-25")
    expect(page.locator("#forecast")).to_contain_text("not observable that night")
    expect(link).to_have_attribute("aria-disabled", "true")
    page.get_by_label("Evening of").fill("")
    page.get_by_label("Choose targets by").select_option("budget")
    page.get_by_label("Number of targets").fill("")
    page.keyboard.press("Tab")
    expect(page.locator("#forecast")).to_have_text("Fill in “Number of targets”.")
    expect(link).to_have_attribute("aria-disabled", "true")

    page.get_by_label("Number of targets").fill("3")
    page.route("**/targets.starlist*", lambda route: route.fulfill(status=429, json={"error": "Too busy."}))
    link.click()
    expect(page.locator("#notice")).to_have_text("Too busy.")
    forgive(page, "429")


@pytest.mark.parametrize(
    ("width", "height", "scheme"), [(1280, 800, "light"), (1100, 700, "dark"), (360, 740, "dark")]
)
def test_an_opened_source_its_whole_id_and_its_notes_are_in_view(browser, site, width, height, scheme):
    names = [f"SDSS J235708.25+0031{row:02}.7" for row in range(12)]
    table = photometry().set_column(0, "name", [names]).append_column("class", [["STAR"] * 12])
    run = make_run(site.store, f"wide{width}", table)
    with watched_page(browser, width=width, height=height, color_scheme=scheme) as page:
        page.goto(site.url)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        page.get_by_role("link", name=run.name).click()
        last = run.candidates().to_pylist()[-1]
        button = page.get_by_role("button", name=last["name"])
        assert button.evaluate("each => each.scrollWidth <= each.clientWidth")
        page.locator("#listing .tag.known").last.scroll_into_view_if_needed()
        expect(page.locator("#listing .tag.known").last).to_be_in_viewport(ratio=0.9)
        button.click()
        expect(page.locator("#source h2")).to_have_text(last["name"])
        expect(page.locator("#source .hint").first).to_contain_text(designation(last["ra"], last["dec"]))
        for part in ("h2", "#standing", "#copy-link"):
            expect(page.locator(f"#source {part}")).to_be_in_viewport(ratio=0.9)
        page.get_by_text("Download", exact=True).click()
        assert page.locator(".menu > div").bounding_box()["x"] >= 0
        assert page.evaluate("document.documentElement.scrollWidth") == width
