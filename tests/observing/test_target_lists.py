"""Names, neighbours, exclusions and offset stars."""

import datetime as dt
import re

import numpy as np
import pyarrow as pa
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.table import Table
from astropy.time import Time
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import vo_qsel
from tests.selection.skies import QUASAR_UGRIZ, STAR_UGRIZ, objects, saved, selected
from vo_qsel.cli.main import main
from vo_qsel.errors import InputError
from vo_qsel.io.arrow.arrays import ra_dec
from vo_qsel.observing.finding.offset_stars import offsets_arcsec, stars_of
from vo_qsel.observing.finding.target_rows import for_the_telescope
from vo_qsel.observing.request import TargetRequest
from vo_qsel.observing.source_lookup import row_ids_by_name
from vo_qsel.observing.target_files import ds9_regions, starlist
from vo_qsel.observing.targets import choose_targets
from vo_qsel.sky.regions import Cone
from vo_qsel.sky.sphere import offset
from vo_qsel.store import verdicts

PAIR = [150.00002, 150.00038, 150.1], [20.00003, 20.00020, 20.1]
"""The first two are 1.4″ apart, and both are J1000000+200000."""


def command(*words):
    result = CliRunner().invoke(main, list(map(str, words)))
    assert result.exit_code == 0, result.output
    return result.output


def listed(store, run, **options):
    return choose_targets(store, run, TargetRequest(**options)).rows.sort_by("ra")


def assert_names_lead_back(run, rows):
    for names in (rows["name"].to_pylist(), [line[:15].strip() for line in starlist(rows)]):
        assert len(set(names)) == len(rows)
        assert (
            row_ids_by_name(run, names, None, np.full(len(rows), -1)).tolist() == rows["row_id"].to_pylist()
        )


def test_a_close_pair_has_two_names_that_followup_accepts(store, tmp_path):
    run = selected(store, {}, table=objects(*PAIR))
    assert "so a pair or a lens" in command("targets", run.name, "-o", tmp_path / "p.starlist")
    names = sorted(line[:15] for line in (tmp_path / "p.starlist").read_text().splitlines())
    assert names == ["10000000+200000", "10000009+200000", "J1000240+200600"]
    assert listed(store, run, budget=1)["starlist_name"][0].as_py() in names
    log = saved(tmp_path, "log.csv", {"name": names[:2], "class": ["QSO", "STAR"]})
    found = vo_qsel.followup(run.name, log)
    assert dict(zip(found["ra"], found["spec_class"], strict=True)) == {150.00002: "QSO", 150.00038: "STAR"}


@pytest.mark.parametrize("dec", [-0.001, 30, 89.99])
def test_names_in_a_crowd_are_unique(store, dec):
    east, north = np.mgrid[-6:6, -6:6].reshape(2, -1) * 1.1 + np.random.default_rng(0).uniform(
        0, 0.09, (2, 144)
    )
    run = selected(store, {}, table=objects(*offset(0.0, dec, east, north)))
    rows = listed(store, run, budget=200)
    assert len(rows) == 144
    assert_names_lead_back(run, rows)


@pytest.mark.parametrize("heading", ["name", "Object"])
def test_a_users_names_are_kept(store, tmp_path, heading):
    run = selected(store, {}, table=objects(*PAIR, **{heading: ["lensA", "lensB", "PG 1000+201"]}))
    rows = listed(store, run)
    assert (
        rows["name"].to_pylist()
        == [line[:15].strip() for line in starlist(rows)]
        == ["lensA", "lensB", "PG 1000+201"]
    )
    assert rows["iau_name"][0].as_py() == "J100000.00+200000.1"
    assert "name_input" not in rows.schema.names
    assert list(vo_qsel.followup(run.name, Table({"target": ["lensB"], "class": ["QSO"]}))["name"]) == [
        "lensB"
    ]


def test_awkward_names_give_way_to_designations_and_stay_text(store):
    own = [
        "twin",
        "twin",
        None,
        "#5",
        "a name that is far too long",
        "α Cen}",
        "x\nraoffset=9",
        "J000400.00+000000.0",
    ]
    run = selected(store, {}, table=objects(np.arange(1.0, 9), [0.0] * 8, name=own))
    rows = listed(store, run, budget=8)
    assert_names_lead_back(run, rows)
    assert [name == given for name, given in zip(rows["name"].to_pylist(), own, strict=True)] == [
        0,
        0,
        0,
        1,
        1,
        1,
        0,
        1,
    ]
    assert rows["name_input"].to_pylist() == own
    lines = "".join(starlist(rows)).splitlines()
    assert all(re.fullmatch(r"J\d{7}\+\d{6} [-+\d. ]+ rmag=[\d.]+ # [ -<>-~]+", line) for line in lines)
    assert "# a name that is far too long, " in lines[4]
    assert "text={α Cen?}" in "".join(ds9_regions(rows))


def test_p_success_is_shown_with_a_redshift_range(run, tmp_path):
    lines = command("targets", run.name, "--budget", 5, "--z-range", 2.2, 4).splitlines()
    assert lines[-7].split()[:3] == ["name", "p_success", "p_qso"]
    shown = [float(line.split()[1]) for line in lines[-6:-1]]
    rows = vo_qsel.targets(run.name, tmp_path / "z.starlist", budget=5, z_range=(2.2, 4))
    assert shown == sorted(shown, reverse=True) == pytest.approx(rows["p_success"], abs=0.0051)
    assert (tmp_path / "z.starlist").read_text().count("p_success") == 5


def test_neighbours_agree_with_astropy(store, run):
    rows, sources = listed(store, run), run.sources(["ra", "dec", "p_qso"])
    here, others = (SkyCoord(*ra_dec(each), unit="deg") for each in (rows, sources))
    nearest, sep, _ = here.match_to_catalog_sky(others, nthneighbor=2)
    assert rows["neighbour_sep"].to_numpy() == pytest.approx(sep.arcsec, abs=1e-3)
    assert rows["neighbour_p_qso"].to_pylist() == sources["p_qso"].take(nearest).to_pylist()


def test_a_repeated_row_is_no_neighbour_and_a_lone_source_has_none(store):
    run = selected(store, {}, table=objects([1.0, 1.0, 1.5, 9.0], [0.0] * 4))
    assert listed(store, run)["neighbour_sep"].to_pylist() == pytest.approx([1800, 1800, None])


def test_lists_are_excluded_by_position(run, tmp_path):
    best = vo_qsel.targets(run.name, budget=12)
    command("targets", run.name, "--budget", 3, "--offset-stars", 2, "-o", tmp_path / "one.txt")
    theirs = saved(
        tmp_path,
        "two.csv",
        {"RAJ2000": [*best["ra"][3:6], 90, None], "DEJ2000": [*best["dec"][3:6] + 1e-4, 0, 0]},
    )
    said = command(
        "targets",
        run.name,
        "--budget",
        6,
        "--exclude",
        tmp_path / "one.txt",
        "--exclude",
        theirs,
        "-o",
        tmp_path / "o.csv",
    )
    assert list(Table.read(tmp_path / "o.csv")["name"]) == list(best["name"][6:])
    assert "Left out as excluded by you: 6 sources, with 6 likely quasars." in said
    assert "3 of the 3 rows of one.txt matched" in said
    assert (
        "3 of the 5 rows of two.csv matched a source within 2 arcsec, and 1 had no usable position." in said
    )
    for one in (best[:6], best[:6][["name"]], SkyCoord(best["ra"][:6], best["dec"][:6])):
        assert list(vo_qsel.targets(run.name, budget=6, exclude=one)["name"]) == list(best["name"][6:])
    assert (
        vo_qsel.targets(run.name, exclude=theirs, exclude_radius_arcsec=0.1 * units.arcsec)["name"][3]
        == best["name"][3]
    )


def test_one_of_a_pair_is_excluded_alone(store):
    run = selected(store, {}, table=objects(*PAIR))
    done = pa.table({"ra": PAIR[0][:1], "dec": PAIR[1][:1]})
    assert listed(store, run, exclude=[done])["ra"].to_pylist() == PAIR[0][1:]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "x,y\n1,2\n", "Cannot exclude a.csv: it has no positions"),
        ("a.starlist", "# old\nHD 19904        03 08 49.1 -39 14 24 1950\n", "line 2 is not"),
        ("a.reg", "icrs\n", "DS9 regions are not read"),
        ("a.csv", "ra,dec\n1,200\n2,300\n", r"run past 90°.*\. Give it columns ra and dec"),
        ("a.csv", None, "Cannot exclude a.csv"),
        ("out.csv", "ra,dec\n1,2\n", "is also an input"),
    ],
)
def test_a_list_that_cannot_be_excluded_stops_the_work(store, tmp_path, name, text, message):
    run = selected(store, {}, table=objects(*PAIR))
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        vo_qsel.targets(run.name, tmp_path / "out.csv", exclude=tmp_path / name)


@given(st.floats(0, 360), st.floats(-90, 90), st.floats(-180, 180), st.floats(-180, 180))
def test_offsets_agree_with_astropy(ra, dec, east, north):
    to = offset(ra, dec, east, north)
    expected = SkyCoord(ra, dec, unit="deg").spherical_offsets_to(SkyCoord(*to, unit="deg"))
    assert offsets_arcsec(ra, dec, *to) == pytest.approx([each.arcsec for each in expected], abs=0.001)


def field(ra, dec, stars, **more):
    """A quasar, and stars given as arcseconds east, arcseconds north and r."""
    east, north, r = np.array([(0, 0, np.nan), *stars]).T
    bands = {band: np.r_[QUASAR_UGRIZ[band], r[1:] + STAR_UGRIZ[band] - STAR_UGRIZ["r"]] for band in "ugriz"}
    return pa.table(dict(zip(("ra", "dec"), offset(ra, dec, east, north), strict=True)) | bands | more)


@pytest.mark.filterwarnings("ignore::erfa.ErfaWarning")
@pytest.mark.parametrize(("ra", "dec"), [(150, 2), (0.001, -0.001), (40, 80), (200, 89.99), (10, -89.9995)])
def test_the_starlists_offsets_lead_from_moving_stars_to_the_target(store, tmp_path, ra, dec):
    motions = {
        "pmra": [0, -800.0, 5, 3000],
        "pmdec": [0, 10_300.0, -8, 0],
        "epoch": [2016.0, 2016, 2003.5, 2016],
    }
    table = field(ra, dec, [(30, -90, 15), (-100, 120, 16), (-70, -20, 17)], **motions)
    run = selected(store, {}, table=table)
    command(
        "targets",
        run.name,
        "--budget",
        1,
        "--offset-stars",
        3,
        "--night",
        "2027-04-05",
        "-o",
        tmp_path / "s.lst",
    )
    lines = (tmp_path / "s.lst").read_text().splitlines()
    assert len({line[:15] for line in lines}) == 4
    target, *written = (
        SkyCoord(" ".join(line[16:].split()[:6]), unit=("hourangle", "deg")) for line in lines
    )
    moving = {
        "pm_ra_cosdec": motions["pmra"] * units.mas / units.yr,
        "pm_dec": motions["pmdec"] * units.mas / units.yr,
    }
    stars = SkyCoord(*ra_dec(table), unit="deg", obstime=Time(motions["epoch"], format="jyear"), **moving)
    stars = SkyCoord(*ra_dec(pa.table({
        axis: getattr(stars.apply_space_motion(Time("2027-04-05", scale="tt")), axis).deg for axis in ("ra", "dec")
    })), unit="deg")  # fmt: skip
    for line, place in zip(lines[1:], written, strict=True):
        star = stars[place.separation(stars).argmin()]
        keywords = dict(word.split("=") for word in line.partition("#")[0].split()[8:])
        assert keywords.keys() == {"rmag", "raoffset", "decoffset"}
        assert place.separation(star).arcsec < 0.02
        expected = [each.arcsec for each in star.spherical_offsets_to(target)]
        assert [float(keywords["raoffset"]), float(keywords["decoffset"])] == pytest.approx(
            expected, abs=0.02
        )


def test_offset_stars_are_bright_isolated_points(store):
    stars = {
        "best": (40, 0, 16), "its faint companion": (43, 0, 21), "repeated": (0, 90, 17), "again": (0, 90.1, 17),
        "saturated": (-30, 0, 12), "double": (0, -30, 16), "its twin": (3, -30, 17), "galaxy": (20, 20, 16),
        "faint": (-10, 10, 20), "outshone": (-38, 0, 15), "far": (190, 0, 15), "beside the target": (3, 0, 16),
    }  # fmt: skip
    types = [6, *(3 if name == "galaxy" else 6 for name in stars)]
    run = selected(store, {}, table=field(10, 10, stars.values(), type=types))
    chosen = choose_targets(store, run, TargetRequest(budget=1, offset_stars=5))
    found = stars_of(chosen.rows.to_pylist()[0])
    assert [round(star.mag) for star in found] == [16, 17, 12]
    assert (found[0].east, found[0].north, found[0].moved) == (
        pytest.approx(-40, abs=0.01),
        pytest.approx(0, abs=0.01),
        False,
    )
    assert "too few offset stars" in chosen.notes()[-1]
    assert "with no proper motion: 3" in chosen.notes()[-2]


def test_a_detection_in_one_band_is_no_offset_star(store):
    table = field(10, 10, [(20, 0, 16), (90, 0, 17)])
    for band in "ugiz":
        values = table[band].to_pylist()
        table = table.drop_columns(band).append_column(band, [[values[0], None, values[2]]])
    (star,) = stars_of(
        listed(store, selected(store, {}, table=table), offset_stars=2, budget=1).to_pylist()[0]
    )
    assert round(star.mag) == 17


def test_a_star_with_a_motion_comes_first_and_a_lone_target_is_named(store):
    table = field(10, 10, [(20, 0, 16), (90, 0, 17)], pmra=[None, None, 5.0], pmdec=[None, None, 5.0])
    run = selected(
        store, {}, table=pa.concat_tables([table, objects([50.0], [0.0])], promote_options="default")
    )
    chosen = choose_targets(store, run, TargetRequest(budget=2, offset_stars=1))
    assert chosen.rows.sort_by("ra")["offset1_moved"].to_pylist() == [True, None]
    notes = " ".join(chosen.notes())
    assert f"moved to {dt.date.today()}" in notes
    assert "no offset star within 3 arcmin: J032000.00+000000.0." in notes


def test_another_primarys_stars_are_moved_from_its_own_epoch(store, tmp_path):
    ra, dec = offset(10.0, 10.0, [0, 60], [0, 0])
    bands = {f"phot_{band}_mean_mag": [mag + 3, mag] for band, mag in (("g", 16), ("bp", 16.3), ("rp", 15.5))}
    rows = {"ra": ra, "dec": dec, "pmra": [0.0, 0.0], "pmdec": [0.0, 1000.0]} | bands
    run = selected(store, {"gaia": saved(tmp_path, "g.csv", rows)}, Cone(10, 10, 0.1), primary="gaia")
    target, _ = for_the_telescope(
        run, run.sources().sort_by("ra")[:1], {"priority": [1]}, 1, dt.date(2026, 1, 1)
    )
    (star,) = stars_of(target.to_pylist()[0])
    assert (star.east, star.north) == pytest.approx((-60, -10), abs=0.02)


def test_a_rejected_candidate_is_no_target(store):
    run = selected(store, {}, table=objects(*PAIR))
    verdicts.add(store, run, PAIR[0][0], PAIR[1][0], "rejected")
    verdicts.add(store, run, PAIR[0][1], PAIR[1][1], "kept")
    assert listed(store, run, include_known=True)["ra"].to_pylist() == PAIR[0][1:]
