"""Names, starlists, visibility and follow-up."""

import hashlib

import numpy as np
import pyarrow as pa
import pytest
from astropy import units
from astropy.coordinates import AltAz, EarthLocation, SkyCoord, get_body
from astropy.time import Time
from astropy.utils import iers
from hypothesis import example, given
from hypothesis import strategies as st

from tests.selection.skies import objects, selected
from vo_qsel.errors import InputError
from vo_qsel.io.reading import read_table
from vo_qsel.models.trained.labels import read_labelled
from vo_qsel.observing.designations import LONG_FORMS, SHORT_FORMS, designation, name_bounds
from vo_qsel.observing.followup import FollowupOutcome, following_up
from vo_qsel.observing.parsing import request_from
from vo_qsel.observing.request import FollowupRequest, TargetRequest
from vo_qsel.observing.source_lookup import row_ids_by_name
from vo_qsel.observing.target_files import ds9_regions, starlist
from vo_qsel.observing.targets import choose_targets
from vo_qsel.observing.visibility import Night, site_from
from vo_qsel.sky.regions import Box
from vo_qsel.store import observations

RA, DEC = st.floats(0, 360, exclude_max=True), st.floats(-89.9999, 89.9999)


def load_results(store, run, table, **options):
    with following_up(store, run, table, FollowupRequest(**options)) as notes:
        return notes


def one_target(ra, dec):
    row = {"name": designation(ra, dec), "ra": ra, "dec": dec, "priority": 1, "p_qso": 0.9, "z_phot": None}
    row |= {"starlist_name": designation(ra, dec, SHORT_FORMS[0]), "neighbour_sep": None}
    return pa.Table.from_pylist([row | {"r0": 19.0, "ebv": 0.1, "p_success": 0.9, "is_control": False}])


def test_names_are_cut_short_not_rounded():
    assert (
        designation(15 * (23 + 59 / 60 + 59.999 / 3600), -(59 / 60 + 59.99 / 3600)) == "J235959.99-005959.9"
    )
    assert designation(0.0, -0.025) == "J000000.00-000130.0"
    assert designation(127.5, 1.5, SHORT_FORMS[0]) == "J0830000+013000"


@given(RA, DEC, st.sampled_from([*LONG_FORMS, *SHORT_FORMS]))
@example(0.0, 0.0, LONG_FORMS[0])
@example(127.5, -1.5, SHORT_FORMS[0])
def test_a_name_leads_back_to_its_position(ra, dec, form):
    assert Box(*name_bounds("SDSS " + designation(ra, dec, form))).contains([ra], [dec], 1e-9)[0]


@given(RA, DEC)
@example(359.9999999, -0.025)
@example(14.9999999, -(1 - 0.001 / 3600))
def test_starlist_coordinates_parse_back(ra, dec):
    (line,) = starlist(one_target(ra, dec))
    parts = line[16:].split()
    assert line[15] == " " not in line[:15]
    assert parts[6:9] == ["2000.0", "rmag=19.2", "#"]
    assert max(float(parts[at]) for at in (1, 2, 4, 5)) < 60
    parsed = SkyCoord(" ".join(parts[:6]), unit=("hourangle", "deg"))
    assert parsed.separation(SkyCoord(ra, dec, unit="deg")).arcsec < 0.01


def test_seconds_that_round_up_carry_and_a_small_declination_keeps_its_sign():
    assert " 01 00 00.000 -01 00 00.00 " in next(starlist(one_target(14.9999999, -(1 - 0.001 / 3600))))
    assert " 00 00 00.000 -00 01 30.00 " in next(starlist(one_target(359.9999999, -0.025)))


def test_ds9_regions():
    assert list(ds9_regions(one_target(127.5, -0.025)))[1:] == [
        "icrs\n",
        'circle(127.5000000,-0.0250000,5") # color=green text={J083000.00-000130.0}\n',
    ]


@pytest.mark.parametrize(
    ("site", "evening", "utc_noon"),
    [("keck", "2024-03-20", "2024-03-20T22:22"), ("Siding Spring", "2024-07-14", "2024-07-14T02:04")],
)
def test_visibility_agrees_with_astropys_own_frames(site, evening, utc_noon):
    rng = np.random.default_rng(0)
    ra, dec = rng.uniform(0, 360, 60), np.degrees(np.arcsin(rng.uniform(-1, 1, 60)))
    place = site_from(site)
    night = Night(TargetRequest(site=site, night=evening, max_airmass=1.8, min_moon_deg=40))
    hours, least_airmass = night.visibility(ra, dec)

    location = EarthLocation(lat=place[0], lon=place[1], height=place[2])
    with iers.conf.set_temp("auto_download", False):
        times = Time(utc_noon) + np.arange(0, 1440, 1.5) * units.min
        frame = AltAz(obstime=times, location=location)
        sun, moon = (get_body(body, times, location).transform_to(frame) for body in ("sun", "moon"))
        targets = SkyCoord(ra[:, None], dec[:, None], unit="deg").transform_to(frame)
    high = (targets.alt.deg > 0) & (targets.secz <= 1.8) & (sun.alt.deg < -18)
    good = high & ((moon.alt.deg < 0) | (targets.separation(moon).deg >= 40))
    assert (good != high).any()
    assert hours == pytest.approx(good.sum(axis=1) * 1.5 / 60, abs=0.06)
    seen = hours > 0.1
    assert least_airmass[seen] == pytest.approx(
        np.where(good, targets.secz.value, 99).min(axis=1)[seen], abs=0.02
    )


def test_a_night_years_ahead_needs_no_tables_and_the_midnight_sun_gives_nothing():
    assert 6 < Night(TargetRequest(site="paranal", night="2045-01-01")).length_hours < 8
    polar = Night(TargetRequest(site="78,15", night="2027-06-21"))
    assert polar.visibility(np.array([0.0]), np.array([80.0]))[0] == [0]
    with pytest.raises(InputError, match="LATITUDE,EAST_LONGITUDE"):
        site_from("-155.4,19.8")


def test_sources_that_cannot_be_observed_are_left_out(store, run):
    march = {"site": "keck", "night": "2027-03-20"}
    by_default = choose_targets(store, run, TargetRequest(budget=5, **march))
    assert by_default.forecast == "No source meets the goal."
    assert "not observable that night" in " ".join(by_default.notes())
    note = choose_targets(store, run, TargetRequest(budget=5, min_hours=0, **march)).notes()[-1]
    assert note.startswith("At 19.83 N 155.47 W, the night of 2027-03-20 lasts 9.")
    assert "The Moon is 9" in note  # It is full on the 22nd.
    assert "includes 5 targets that cannot be observed" in note
    october = {"site": "keck", "night": "2027-10-01"}
    assert len(choose_targets(store, run, TargetRequest(budget=5, min_hours=5, **october)).rows) == 5
    assert len(choose_targets(store, run, TargetRequest(budget=5, min_hours=9, **october)).rows) == 0


def test_objects_with_spectra_are_left_out_by_default(store):
    run = selected(
        store, {}, table=objects([1.0, 2.0], [0.0, 0.0], **{"class": ["QSO", None], "name": ["a", "b"]})
    )
    assert choose_targets(store, run, TargetRequest()).rows["name"].to_pylist() == ["b"]
    assert len(choose_targets(store, run, TargetRequest(include_known=True)).rows) == 2
    load_results(store, run, pa.table({"name": ["b"], "class": ["star"]}))
    assert len(choose_targets(store, run, TargetRequest()).rows) == 0


@pytest.fixture
def first_night(store, run):
    return choose_targets(store, run, TargetRequest(budget=6)).rows


def results(first_night, by):
    names, ra, dec = (first_night[name].to_pylist() for name in ("name", "ra", "dec"))
    keys = {
        "name": {"Object": [f"SDSS {name}" for name in names]},
        "starlist": {"target": [line[:15] for line in starlist(first_night)]},
        "position": {"RA": ra, "Dec": np.array(dec) + 1 / 3600},
    }
    found = {"Class": ["QSO", "quasar", "qso", "Star", "WD", None], "z": [1.2, 2.3, None, 0.0, -1.0, None]}
    return pa.table(keys[by] | found)


@pytest.mark.parametrize("by", ["name", "starlist", "position"])
def test_results_come_back(store, run, first_night, by):
    def checksums():
        return {path: hashlib.sha256(path.read_bytes()).digest() for path in run.folder.iterdir()}

    before = checksums()
    assert "Results loaded: 5" in load_results(store, run, results(first_night, by))[-1]
    outcome = FollowupOutcome.of(store, run)
    assert outcome.comparison()[0].startswith(
        "With p_qso >= 0.5: 3 of 5 observed proved quasars; the forecast was 5.0 ± "
    )
    assert read_labelled(outcome.labels()).counts == {"QSO": 3, "STAR": 2}
    assert choose_targets(store, run, TargetRequest(budget=6)).rows["name"][0] == first_night["name"][5]

    assert "nothing has changed" in load_results(store, run, results(first_night, by))[-1]
    assert FollowupOutcome.of(store, run).rows.equals(outcome.rows)
    assert checksums() == before
    assert store.run(run.name) == run


def test_results_outlive_the_run_and_can_be_corrected_and_undone(store, run, first_night):
    load_results(store, run, results(first_night, "name"))
    store.delete("runs", run.name)
    again = selected(store, run.summary.recipe["catalogs"])
    correction = pa.table({"name": first_night["name"][:1], "class": ["galaxy"]})
    assert "of which 1 replace" in load_results(store, again, correction)[-1]
    assert read_labelled(FollowupOutcome.of(store, again).labels()).counts["QSO"] == 2
    assert observations.undo(store, again).startswith("Forgot 1 result from a table in memory")
    assert read_labelled(FollowupOutcome.of(store, again).labels()).counts["QSO"] == 3


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"class": ["QSO?", "QSO"]}, r"not clear .*'QSO\?'.*labels="),
        ({"class": ["QSO", "STAR"]}, "One object is called QSO in J.* and STAR in J"),
        ({"class": ["QSO", "QSO"], "redshift": ["high", "21"]}, r"no redshifts: 'high' \(J.*\), '21' \(J"),
        ({"seeing": [1, 2]}, "columns={'class': 'NAME'}"),
        ({"class": ["QSO", "QSO"], "name": ["J120000.00+100000.0", "x"]}, "2 rows match no source"),
    ],
)
def test_doubtful_results_are_refused_whole(store, run, first_night, columns, message):
    with pytest.raises(InputError, match=message):
        load_results(store, run, pa.table({"name": [first_night["name"][0].as_py()] * 2} | columns))
    assert len(FollowupOutcome.of(store, run).rows) == 0


def test_an_earlier_file_can_be_loaded_over_a_correction(store, run, first_night):
    for word in ("QSO", "star", "QSO"):
        load_results(store, run, pa.table({"name": first_night["name"][:1], "class": [word]}))
    assert FollowupOutcome.of(store, run).rows["spec_class"].to_pylist() == ["QSO"]


def test_what_a_target_list_carries_is_not_taken_for_a_result(store):
    rows = objects([1.0, 2.0, 3.0], [0.0] * 3, type=["STAR"] * 3, redshift=[0.7, 0.8, 0.9])
    run = selected(store, {}, table=rows)
    listed = choose_targets(store, run, TargetRequest(include_known=True)).rows.sort_by("ra")
    with pytest.raises(InputError, match="No column holds observed classes"):
        load_results(store, run, listed)
    with pytest.raises(InputError, match="'type' mixes new values"):
        load_results(store, run, listed.drop_columns("type").append_column("type", [["QSO", "STAR", "STAR"]]))
    load_results(store, run, listed.append_column("result", [["QSO", None, None]]))
    assert FollowupOutcome.of(store, run).rows.select(["ra", "spec_class", "spec_z"]).to_pylist() == [
        {"ra": 1.0, "spec_class": "QSO", "spec_z": None}
    ]


def test_two_class_columns_that_differ_are_refused(store, run, first_night):
    log = pa.table({"name": first_night["name"][:1], "type": ["STAR"], "spectype": ["QSO"]})
    with pytest.raises(InputError, match="'type' and 'spectype' could each be"):
        load_results(store, run, log)


def test_an_object_that_a_table_repeats_is_one_target(store):
    run = selected(store, {}, table=objects([1.0, 1.0, 1.0 + 0.3 / 3600, 2.0], [0.5] * 4, Name=list("abcd")))
    chosen = choose_targets(store, run, TargetRequest(budget=4))
    assert len(chosen.rows) == 2
    assert chosen.left_out[0].n_sources == 2
    assert "within 1 arcsec of a better row" in chosen.notes()[0]
    log = {"object": ["J000400.00+003000.0", "d"], "r": [19.0, 19.0], "class": ["QSO"] * 2, "z": [1.03, 2.0]}
    load_results(store, run, pa.table(log))
    assert sorted(FollowupOutcome.of(store, run).rows["spec_z"].to_pylist()) == pytest.approx([1.03, 2.0])


def test_a_rounded_name_still_matches(store):
    run = selected(store, {}, table=objects([15 * 0.318 / 3600], [0.58 / 3600]))
    assert (
        "loaded: 1"
        in load_results(store, run, pa.table({"name": ["J000000.32+000000.6"], "class": ["QSO"]}))[-1]
    )


@pytest.mark.parametrize(
    ("columns", "n_targets"),
    [
        ({"type": ["PSF"] * 3}, 3),
        ({"class": ["candidate"] * 3}, 3),
        ({"label": ["field A"] * 3}, 3),
        ({"spec_z": [0.0, 0.0, 1.5]}, 2),
        ({"class": ["QSO", "-", "UNKNOWN"]}, 2),
    ],
)
def test_only_a_real_spectrum_keeps_an_object_from_the_list(store, columns, n_targets):
    run = selected(store, {}, table=objects([1.0, 2.0, 3.0], [0.0] * 3, **columns))
    assert len(choose_targets(store, run, TargetRequest(budget=3)).rows) == n_targets


def test_a_second_exposure_needs_no_class_of_its_own(store):
    run = selected(store, {}, table=objects([130.0], [2.0]))
    log = {"Object": ["J084000.00+020000.0"] * 2, "Class": ["QSO", None], "z_em": [1.5, None]}
    taken, outcome = load_results(store, run, pa.table(log))
    assert "redshift=z_em" in taken
    assert outcome.startswith("Results loaded: 1")


def test_a_log_as_observers_type_it(store):
    run = selected(store, {}, table=objects([127.51, 130.0, 135.0, 150.0], [1.39, 2.0, 3.0, 4.0]))
    log = {
        "Object": [
            "J0830+0123",
            "J084000.00+020000.0",
            "Feige 34",
            *["J090000.00+030000.0"] * 2,
            "J1000000+040000",
        ],
        "Class": ["BAL QSO", "M dwarf", "standard", "QSO", "quasar", None],
        "z": ["1.21?", "", "n.a.!", "~1.35", None, None],
    }
    assert load_results(store, run, pa.table(log))[1:] == [
        "1 row matches no source of run1, by name or within 2 arcsec. Not loaded: Feige 34.",
        "1 row has no class, and will stay among the targets: J1000000+040000.",
        "Redshifts marked as unsure were loaded like the others: J0830+0123, J090000.00+030000.0.",
        "1 row repeats an object, which is counted once.",
        "Results loaded: 3, of which 0 replace earlier ones.",
    ]
    found = FollowupOutcome.of(store, run).labels().sort_by("ra")
    assert found["name"][0].as_py() == "J083002.40+012324.0"
    assert found["spec_class"].to_pylist() == ["QSO", "STAR", "QSO"]
    assert found["spec_z"].to_pylist() == pytest.approx([1.21, None, 1.35])


def test_decimal_commas_are_read_beside_an_unsure_redshift(store, tmp_path):
    run = selected(store, {}, table=objects([1.0, 2.0, 3.0], [5.0] * 3))
    (tmp_path / "log.csv").write_text("ra;dec;class;z\n1;5;QSO;1,05\n2;5;QSO;1,21?\n3;5;QSO;2,405\n")
    notes = load_results(store, run, read_table(tmp_path / "log.csv"))
    assert "Redshifts marked as unsure were loaded like the others: row 2." in notes
    found = FollowupOutcome.of(store, run).rows.sort_by("ra")
    assert found["spec_z"].to_pylist() == pytest.approx([1.05, 1.21, 2.405])


def test_row_id_may_serve_as_the_column_of_names(run):
    name = designation(**{f"{axis}_deg": run.rows([5])[axis][0].as_py() for axis in ("ra", "dec")})
    assert row_ids_by_name(run, ["7", name, "x"], "row_id", np.full(3, -1)).tolist() == [7, 5, -1]


def test_a_name_that_fits_two_objects_needs_a_position(store):
    run = selected(store, {}, table=objects([127.51, 127.6], [1.39, 1.39]))
    log = pa.table({"name": ["J0830+0123"], "class": ["QSO"]})
    with pytest.raises(InputError, match=r"'J0830\+0123' fits 2 sources"):
        load_results(store, run, log)
    load_results(store, run, log.append_column("ra", [[127.6]]).append_column("dec", [[1.39]]))
    assert FollowupOutcome.of(store, run).rows["ra"].to_pylist() == [127.6]


def test_a_name_from_another_survey_is_found_in_the_runs_own_column(store):
    name = "2MASS J00040020+0030000"  # 3″ from the row's position
    run = selected(store, {}, table=objects([1.0], [0.5], name=[name]))
    assert "loaded: 1" in load_results(store, run, pa.table({"name": [name], "class": ["QSO"]}))[-1]


def test_a_spectrum_on_any_row_of_an_object_keeps_it_from_the_list(store):
    run = selected(store, {}, table=objects([1.0, 1.0, 2.0], [0.0] * 3, **{"class": [None, "QSO", None]}))
    assert choose_targets(store, run, TargetRequest()).rows["ra"].to_pylist() == [2.0]


def test_very_many_rows_at_one_position_are_one_target(store):
    run = selected(store, {}, table=objects([0.0] * 100_000, [0.0] * 100_000))
    assert len(choose_targets(store, run, TargetRequest()).rows) == 1


def test_a_least_probability_is_a_goal(store, run):
    chosen = choose_targets(store, run, TargetRequest(min_p=0.9)).rows
    assert 0 < len(chosen) == (run.candidates()["p_qso"].to_numpy() >= 0.9).sum() < run.summary.n_candidates
    with pytest.raises(InputError, match="only one of"):
        TargetRequest(min_p=0.9, budget=3)


def test_likely_slips_in_a_log_are_pointed_out(store):
    run = selected(store, {}, table=objects([1.0, 2.0, 3.0], [0.0] * 3, name=list("abc")))
    log = {"name": list("abc"), "ra": [2.0, 1.0, 3.0], "dec": [0.0] * 3, "class": ["STAR", "STAR", "QSO"]}
    notes = " ".join(load_results(store, run, pa.table(log | {"z": [1.04, 0.0, 10.5]})))
    assert "the position of another, and the name was followed: a, b." in notes
    assert "may be slips: a (STAR, 1.04), c (QSO, 10.5)." in notes
    assert FollowupOutcome.of(store, run).comparison()[0].endswith("That is fewer than chance explains.")


def test_a_budget_says_how_many_targets_lie_below_the_cut(store, run):
    notes = choose_targets(store, run, TargetRequest(budget=run.summary.n_candidates + 7)).notes()
    assert "7 targets have a p_qso below the run's cut of 0.5." in notes


@pytest.mark.parametrize("u", [(21.0, 19.05), (19.05, 21.0)])
def test_of_an_objects_rows_the_one_that_was_the_target_is_compared(store, u):
    run = selected(store, {}, table=objects([1.0, 1.0], [0.0, 0.0]).set_column(2, "u", [u]))
    target = choose_targets(store, run, TargetRequest(budget=1)).rows
    load_results(store, run, pa.table({"name": target["name"], "class": ["QSO"]}))
    assert FollowupOutcome.of(store, run).rows["row_id"].equals(target["row_id"])


def test_z_magnitudes_are_never_taken_for_redshifts(store):
    run = selected(store, {}, table=objects([1.0], [0.0]))
    log = pa.table({"ra": [1.0], "dec": [0.0], "class": ["QSO"], "z": [14.2]})
    with pytest.raises(InputError, match="'z' are no redshifts"):
        load_results(store, run, log)
    load_results(store, run, log, columns={"redshift": ""})
    assert FollowupOutcome.of(store, run).rows["spec_z"].to_pylist() == [None]


def test_a_logs_own_numbering_is_not_taken_for_names(store):
    run = selected(store, {}, table=objects([1.0, 2.0], [0.0, 0.0], id=[1, 2]))
    load_results(store, run, pa.table({"id": [1], "ra": [2.0], "dec": [0.0], "class": ["QSO"]}))
    assert FollowupOutcome.of(store, run).rows["ra"].to_pylist() == [2.0]
    with pytest.raises(InputError, match="Neither names nor positions"):
        load_results(store, run, pa.table({"id": [1], "class": ["QSO"]}))


def test_options_may_be_text_numpy_values_or_quantities():
    night = {"site": "keck", "night": "2027-10-01"}
    given = {
        "budget": np.int64(3),
        "control": "2",
        "i_range": np.array([18, 20]),
        "min_hours": 90 * units.min,
    }
    assert request_from(TargetRequest, given | night | {"purity": None}) == TargetRequest(
        budget=3, control=2, i_range=(18, 20), min_hours=1.5, **night
    )
    with pytest.raises(InputError, match=r"budget cannot be 2\.5"):
        request_from(TargetRequest, {"budget": 2.5})


def test_a_name_that_sources_without_positions_share_is_refused(store):
    run = selected(store, {}, table=objects([None, None, 1.0], [None, None, 0.0], name=list("aab")))
    with pytest.raises(InputError, match="'a' fits 2 sources"):
        load_results(store, run, pa.table({"name": ["a"], "class": ["QSO"]}))
