"""Finding charts, with a stand-in for hips2fits that follows its documentation."""

import io
import re
import subprocess
import threading
from base64 import b64decode
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from lxml import html
from matplotlib.image import imread
from werkzeug import Request, Response
from werkzeug.serving import make_server

import vo_qsel
from tests.observing.test_target_lists import command, field
from tests.selection.skies import objects, selected
from vo_qsel.errors import InputError, LimitError
from vo_qsel.observing.finding.charts import source_chart
from vo_qsel.observing.finding.sed import observed_magnitudes, sed_points
from vo_qsel.sky.sphere import offset

CENTRE, STAR = (150.0, 60.0), (50, 25, 15)


def image_of(asked, is_covered):
    """A simulated sky with one star. ``fov`` is in degrees, across the image's larger side."""
    width, height = int(asked["width"]), int(asked["height"])
    wcs, scale = WCS(naxis=2), float(asked["fov"]) / max(width, height)
    wcs.wcs.ctype = [f"{axis}-{asked['projection']}" for axis in ("RA--", "DEC-")]
    wcs.wcs.crval, wcs.wcs.cdelt = [float(asked["ra"]), float(asked["dec"])], [-scale, scale]
    wcs.wcs.crpix = [width / 2, height / 2]
    x, y = wcs.world_to_pixel_values(*offset(*CENTRE, *STAR[:2]))
    rows, columns = np.mgrid[:height, :width]
    pixels = np.random.default_rng(0).normal(100, 1, rows.shape)
    pixels += 3000 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 8)
    fits.writeto(file := io.BytesIO(), np.where(is_covered, pixels, np.nan).astype("f4"), wcs.to_header())
    return file.getvalue()


@pytest.fixture
def hips2fits(monkeypatch):
    state = SimpleNamespace(asked=[], covering="PanSTARRS", spoil=Response)

    @Request.application
    def answer(request):
        state.asked.append(asked := request.args)
        assert (request.method, asked["format"], asked["coordsys"]) == ("GET", "fits", "icrs")
        return state.spoil(image_of(asked, state.covering in asked["hips"]))

    server = make_server("127.0.0.1", 0, answer)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("VO_QSEL_HIPS2FITS_URL", f"http://127.0.0.1:{server.port}/hips2fits")
    yield state
    server.shutdown()
    server.server_close()


@pytest.fixture
def one_field(store):
    return selected(store, {}, table=field(*CENTRE, [STAR], name=["<b>$x^$ 類", "star"]))


def last_note(run, path, **options):
    return vo_qsel.targets(run.name, charts=path, **options).meta["target_notes"][-1]


@pytest.mark.parametrize("offline", [False, True])
def test_the_star_is_inside_its_circle_with_north_up_and_east_left(
    one_field, hips2fits, tmp_path, require, offline
):
    note = last_note(one_field, tmp_path / "c.pdf", offline=offline)
    assert ("drawn from the catalogue (offline" if offline else "on Pan-STARRS DR1 r images") in note
    assert len(hips2fits.asked) == (not offline)
    subprocess.run(
        [require("pdftoppm"), "-r", "100", "-png", "-singlefile", tmp_path / "c.pdf", tmp_path / "c"],
        check=True,
    )
    red, _, blue = np.moveaxis(imread(tmp_path / "c.png")[98:738, 40:680, :3], -1, 0)  # The field, 180″ wide.
    places = {
        "star": red + blue < 0.1,
        "circle": (blue > 0.7) & (red < 0.1),
        "target": (red > 0.7) & (blue < 0.1),
    }
    for name, is_there in places.items():
        east, north = (0, 0) if name == "target" else STAR[:2]
        y, x = (319.5 - np.argwhere(is_there).T) * 180 / 640
        near = np.hypot(x - east, y - north) < (10 if name == "target" else 4.2)
        assert near.sum() > 30
        assert (x[near].mean(), y[near].mean()) == pytest.approx((east, north), abs=0.4)


def test_images_are_cached_and_the_next_survey_fills_a_gap(one_field, hips2fits, tmp_path):
    hips2fits.covering = "DSS2"
    for offline in (False, False, True):
        assert "1 chart on DSS2 red" in last_note(one_field, tmp_path / "c.html", offline=offline)
        assert len(hips2fits.asked) == 3


@pytest.mark.parametrize(
    ("spoil", "n_requests"),
    [
        (lambda body: Response("busy", 503), 2),
        (lambda body: Response("<html>Sign in</html>"), 2),
        (lambda body: Response(body[:9000]), 2),
        (lambda body: Response('{"title": "Unknown HiPS"}', 400), 6),
    ],
)
def test_a_failed_image_gives_a_drawn_chart_that_says_so(store, hips2fits, tmp_path, spoil, n_requests):
    run, hips2fits.spoil = selected(store, {}, table=objects([150.0, 151.0], [60.0, 60.0])), spoil
    assert last_note(run, tmp_path / "c.html").startswith(
        "2 charts drawn from the catalogue (hips2fits failed: "
    )
    assert (tmp_path / "c.html").read_text().count("hips2fits failed") == 2
    assert len(hips2fits.asked) == n_requests
    hips2fits.spoil = Response
    assert "2 charts on Pan-STARRS" in last_note(run, tmp_path / "c.html")


def test_each_target_has_a_page_that_agrees_with_the_starlist(run, tmp_path, require):
    said = command(
        "targets", run.name, "--budget", 3, "--charts", tmp_path / "c.pdf", "-o", tmp_path / "c.starlist"
    )
    assert "Wrote 3 charts" in said
    text = subprocess.check_output([require("pdftotext"), "-layout", tmp_path / "c.pdf", "-"], text=True)
    entries = re.split(r"\n(?=J\d{7}[-+])", (tmp_path / "c.starlist").read_text())
    for page, entry in zip(text.split("\f")[:-1], entries, strict=True):
        assert entry[:15] in page
        moves = re.findall(r"raoffset=(-?)(\S+) decoffset=(-?)(\S+)", entry)
        assert moves
        expected = [(x, "EW"[bool(west)], y, "NS"[bool(south)]) for west, x, south, y in moves]
        assert re.findall(r"([\d.]+)″? +([EW]) +([\d.]+)″? +([NS])", page) == expected


def test_a_users_name_stays_text(one_field, tmp_path):
    vo_qsel.targets(one_field.name, charts=tmp_path / "c.html")
    page = html.fromstring((tmp_path / "c.html").read_text("utf-8"))
    assert page.xpath("//a/text()") == ["<b>$x^$ 類"]
    assert b"<b>" not in b64decode(page.xpath("//img/@src")[0].partition(",")[2])


def test_any_source_has_a_chart_and_an_sed_of_the_bands_at_hand(one_field):
    for row_id in (0, 1):
        assert b"<svg" in source_chart(one_field, row_id, offline=True)
    (quasar,) = one_field.candidates()["row_id"].to_pylist()
    points = sed_points(row := one_field.rows([quasar]))
    assert [point["name"] for point in points] == list("ugriz")
    assert points[3]["ab_mag"] == pytest.approx(row["i0"][0].as_py(), abs=0.03)


def test_charts_that_cannot_be_made_leave_no_file(run, tmp_path):
    for options, error, message in [
        ({"charts": tmp_path / "c.png"}, InputError, r"must end in \.pdf or \.html"),
        ({"charts": tmp_path / "c.pdf", "budget": 501}, LimitError, "at most 500 targets"),
        ({"charts": tmp_path / "c.pdf", "budget": 0}, InputError, "no target to chart"),
        ({"offset_stars": 10}, InputError, "from 0 to 9"),
    ]:
        with pytest.raises(error, match=message):
            vo_qsel.targets(run.name, tmp_path / "c.starlist", **options)
    assert not list(tmp_path.glob("c.*"))


def test_a_guider_is_given_a_band_that_was_measured():
    columns = {
        "ps1_r": [19.0, None, None, None],
        "ps1_i": [18.0, 21.0, None, None],
        "ps1_z": [17.0, 20.0, 20.5, None],
    }
    mags, bands = observed_magnitudes(pa.table(columns | {"i0": [18.0, 21.0, 20.5, 19.5]}))
    assert bands.tolist() == ["r", "i", "z", "i"]
    assert mags == pytest.approx([19, 21, 20.5, 19.5], abs=0.01)
