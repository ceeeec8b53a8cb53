import itertools
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from tests.sky.skies import as_set, calibration_error, crossmatch, field, macauff_pairs, seeds
from vo_qsel.cli.main import main
from vo_qsel.errors import InputError
from vo_qsel.io.arrow.metadata import ColumnInfo, TableInfo
from vo_qsel.io.reading import read_table
from vo_qsel.io.writing import write_table
from vo_qsel.matching import one_to_one
from vo_qsel.matching.request import FIND_MODES
from vo_qsel.sky.sphere import offset
from vo_qsel.surveys.columns.positions import optional_positions

LEFT = pa.table({"id": [1, 2, 3], "ra": [10, None, 20.0], "dec": [5, 5, 5.0], "u": [1, 2, 3]})
RIGHT = pa.table({"objid": [1237652943176138869], "RA": [20.0], "DEC": [5.0001], "U": [9]})


def facts_of(table):
    return TableInfo.of(table.schema).provenance


def xmatch(*arguments):
    return CliRunner().invoke(main, ["xmatch", *map(str, arguments)], catch_exceptions=False)


def test_a_left_join_keeps_every_row_in_order_with_exact_ids_and_unique_names():
    table = crossmatch(LEFT, RIGHT, join="left")
    assert table.schema.names == [
        "id",
        "ra_1",
        "dec_1",
        "u_1",
        "objid",
        "RA_2",
        "DEC_2",
        "U_2",
        "sep_arcsec",
        "match_flags",
    ]
    assert table["id"].to_pylist() == [1, 2, 3]
    assert table["objid"].to_pylist() == [None, None, 1237652943176138869]
    assert table["sep_arcsec"].to_pylist() == [None, None, pytest.approx(0.36)]
    assert table["match_flags"].to_pylist() == [None, "no_position", None]
    assert facts_of(table)["no_position_1"] == "1"


@pytest.mark.parametrize("find", FIND_MODES)
def test_an_unmatched_row_has_no_neighbour_at_all_even_one_that_a_nearer_row_took(find):
    mine = pa.table({"id": [1, 2, 3, 4], "ra": [20, 20, 30, None], "dec": [5, 5.0004, 5, 5.0]})
    table = crossmatch(mine, RIGHT, join="unmatched", find=find)
    assert table.to_pydict() == {
        "id": [3, 4], "ra": [30, None], "dec": [5, 5], "match_flags": [None, "no_position"],
    }  # fmt: skip


def test_a_result_can_be_matched_again():
    again = crossmatch(crossmatch(LEFT, RIGHT), RIGHT)
    assert len({name.lower() for name in again.schema.names}) == again.num_columns == 14
    assert again["sep_arcsec_1"].to_pylist() == again["sep_arcsec"].to_pylist() == [pytest.approx(0.36)]


@pytest.mark.parametrize("find", FIND_MODES)
@pytest.mark.parametrize("options", [{}, {"error1_arcsec": 0.2, "error2_arcsec": 0.2}])
@pytest.mark.parametrize("join", ["inner", "left"])
def test_empty_and_single_rows_give_all_the_columns(find, options, join):
    schema = crossmatch(LEFT, RIGHT, find=find, join=join, **options).schema
    for left, right in itertools.product((LEFT[:0], LEFT[1:2], LEFT[2:]), (RIGHT[:0], RIGHT)):
        table = crossmatch(left, right, find=find, join=join, **options)
        assert table.schema.equals(schema)
        assert len(table) == (len(left) if join == "left" else len(right) * (left["id"].to_pylist() == [3]))


def test_meanings_and_provenance_come_through_and_the_left_position_stays_the_main_one(shared_data):
    sdss, twomass = (
        read_table(shared_data / "fields" / f"field0830_{name}.vot") for name in ("sdss", "2mass")
    )
    twomass = twomass.replace_schema_metadata(TableInfo(provenance={"simulated": "no"}).metadata)
    table = crossmatch(sdss, twomass)
    assert len(table) == 679
    assert ColumnInfo.of(table.schema.field("Jmag")) == ColumnInfo.of(twomass.schema.field("Jmag"))
    assert (
        optional_positions(table).ra_name
        == table.schema.names[sdss.schema.names.index(optional_positions(sdss).ra_name)]
    )
    assert facts_of(table)["table_2.simulated"] == "no"


@pytest.mark.parametrize("probabilities", [False, True])
@pytest.mark.parametrize("find", FIND_MODES)
def test_neither_row_order_nor_table_order_matters_even_with_duplicate_positions(find, probabilities):
    rng = np.random.default_rng(0)
    left, right = (
        pa.concat_tables([table, table[:200]]).set_column(0, name, [np.arange(2200)])
        for name, table in zip("ab", field(2000, 2000, 1200, 0.06), strict=True)
    )
    options = {"radius_arcsec": 3, "probabilities": probabilities}
    mirror = {"best1": "best2", "best2": "best1"}.get(find, find)
    one = crossmatch(left, right, find=find, **options)
    two = crossmatch(
        right.take(rng.permutation(2200)), left.take(rng.permutation(2200)), find=mirror, **options
    )
    one, two = (table.sort_by([("a", "ascending"), ("b", "ascending")]) for table in (one, two))
    assert one.select(["a", "b", "sep_arcsec"]).equals(two.select(["a", "b", "sep_arcsec"]))
    if probabilities:
        np.testing.assert_allclose(one["p_match"], two["p_match"], atol=1e-6)


def test_motion_is_applied_where_epochs_are_known_and_its_absence_is_said():
    old = pa.table({"ra": [10.0, 11.0], "dec": [0.0, 0.0]})
    gaia = pa.table(
        {
            "ra": [10.0, 11.0],
            "dec": [6.4 / 3600, 0],
            "pmra": [0.0, None],
            "pmdec": [400.0, None],
            "ref_epoch": [2016.0] * 2,
        }
    )
    assert crossmatch(old, gaia, epoch1=2000)["match_flags"].to_pylist() == [None, "motion_unknown"]
    assert crossmatch(old, gaia, epoch1=2000, motion=False)["ra_1"].to_pylist() == [11]
    assert (
        facts_of(crossmatch(old, gaia))["proper_motions"]
        == "not applied, for want of an epoch: give --epoch1"
    )


def test_with_probabilities_the_ellipse_decides_and_without_them_the_distance():
    left = pa.table({"ra": [10.0], "dec": [0.0], "err_maj": [1.0], "err_min": [0.2], "err_ang": [90.0]})
    right = pa.table({"name": ["north", "east"], "ra": [10, 10 + 1 / 3600], "dec": [0.9 / 3600, 0]})
    assert crossmatch(left, right)["name"].to_pylist() == ["north"]
    (row,) = crossmatch(left, right, error2_arcsec=0.05).to_pylist()
    assert (row["name"], row["rivals"], round(row["p_match"], 2)) == ("east", 1, 1.0)


@given(st.integers(1, 4), st.integers(1, 4), seeds)
def test_competing_pairs_get_the_probabilities_of_a_full_enumeration(n_left, n_right, seed):
    rng = np.random.default_rng(seed)
    left, right = np.nonzero(rng.random((n_left, n_right)) < 0.7)
    odds = 10 ** rng.uniform(-2, 8, len(left))
    weights, total = np.zeros(len(odds)), 0.0
    for size in range(5):
        for chosen in map(list, itertools.combinations(range(len(odds)), size)):
            if len(set(left[chosen])) == len(set(right[chosen])) == size:
                weights[chosen] += odds[chosen].prod()
                total += odds[chosen].prod()
    np.testing.assert_allclose(
        one_to_one.probabilities_one_to_one(left, right, odds), weights / total, rtol=1e-9
    )


def test_a_tangle_too_large_to_enumerate_is_still_shared_out_fairly():
    left, right = np.nonzero(np.ones((30, 40)))
    assert one_to_one.probabilities_one_to_one(left, right, np.full(1200, 1e6)) == pytest.approx(
        1 / 40, rel=0.01
    )


@pytest.mark.parametrize("find", ["best", "best1", "all"])
def test_probabilities_prior_and_false_match_rate_are_right_on_a_simulated_field(find):
    table = crossmatch(
        *field(200_000, 300_000, 100_000, 1, (0.5, 1), seed=1), radius_arcsec=4, find=find, probabilities=True
    )
    is_true, facts = table["object_1"].to_numpy() == table["object_2"].to_numpy(), facts_of(table)
    assert calibration_error(table["p_match"], is_true) < 0.03
    assert float(facts["counterpart_fraction"]) == pytest.approx(0.5, abs=0.02)
    # Shifts show the rows that had no counterpart to find, not those that took the wrong one of two.
    by_chance = ~is_true if find == "all" else table["object_1"].to_numpy() < 100_000
    assert float(facts["false_match_rate"]) == pytest.approx(by_chance.mean(), rel=0.1)
    assert (facts["systematic_arcsec"], "better_systematic_arcsec" in facts) == ("0.02", False)


def test_what_the_stated_errors_leave_out_is_fitted_unless_it_is_given():
    left, right = field(6000, 20_000, 4200, 0.5, (0.1, 0.1))
    moved = offset(
        left["ra"].to_numpy(), left["dec"].to_numpy(), *np.random.default_rng(1).normal(0, 0.3, (2, 6000))
    )
    left = left.drop_columns(["ra", "dec"]).append_column("ra", [moved[0]]).append_column("dec", [moved[1]])
    fitted, fixed = (
        facts_of(crossmatch(left, right, radius_arcsec=3, probabilities=True, systematic_arcsec=systematic))
        for systematic in (None, 0.02)
    )
    assert float(fitted["systematic_arcsec"]) == pytest.approx(0.3, abs=0.03)
    assert float(fitted["counterpart_fraction"]) == pytest.approx(0.7, abs=0.03)
    assert (fixed["systematic_arcsec"], fixed["better_systematic_arcsec"]) == (
        "0.02",
        fitted["systematic_arcsec"],
    )


def test_the_prior_is_of_the_overlap_and_errors_that_no_table_states_are_measured():
    left, right = field(6000, 20_000, 4200, 0.5, stated=False)
    elsewhere = field(30_000, 1, 0, 0.5, centre=(100, 0), stated=False).left
    facts = facts_of(
        crossmatch(pa.concat_tables([left, elsewhere]), right, radius_arcsec=3, probabilities=True)
    )
    assert float(facts["counterpart_fraction"]) == pytest.approx(0.7, abs=0.03)
    assert float(facts["systematic_arcsec"]) == pytest.approx(0.6, abs=0.05)


def test_probabilities_agree_with_macauff_near_the_pole(shared_data, tmp_path):
    gaia, catwise = (shared_data / "fields" / f"pole_{name}.parquet" for name in ("gaia", "catwise"))
    result = xmatch(gaia, catwise, "--radius", 5, "--probabilities", "-o", tmp_path / "out.parquet")
    table = read_table(tmp_path / "out.parquet")
    likely = table.filter(table["p_match"].to_numpy() > 0.5)
    accepted = macauff_pairs(shared_data)
    assert len(as_set(likely["source_id"], likely["cntr"]) & accepted) >= 0.97 * len(accepted)
    assert len(likely) <= 11_000
    assert "adds 0.1" in result.output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"join": "outer"}, "'outer' is no kind of join"),
        ({"join": "unmatched", "probabilities": True}, "Use a left join, and cut on p_match"),
        ({"probabilities": True}, "Give error1_arcsec and error2_arcsec"),
        ({"error1_arcsec": -1}, "A position error is -1"),
        ({"epoch2": 57000}, "a year such as 2016.0"),
        ({"fraction": 0}, "above 0 and below 1"),
        ({"columns2": {"ra": "RAJ2000"}}, "In the second table: .*RAJ2000"),
        ({"columns1": {"colour": "u"}}, "In the first table: 'colour' is not one of ra, dec"),
    ],
)
def test_bad_options_are_refused_with_the_remedy(options, message):
    with pytest.raises(InputError, match=message):
        crossmatch(LEFT, RIGHT, **options)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "a.csv").write_text("name,ra,dec\nx,12:00:00,-00:30:00\ny,,\n")
    (tmp_path / "b.csv").write_text("lon,lat\n180.0001,-0.5\n")
    return tmp_path / "a.csv", tmp_path / "b.csv", "--column2", "ra=lon", "--column2", "dec=lat"


def test_the_command_says_what_it_read_matched_and_could_not_place(files, tmp_path):
    result = xmatch(*files, "--join", "left", "-o", tmp_path / "out.vot")
    assert "a.csv: 2 rows, 1 matched, 1 with no usable position (ra=ra, dec=dec)" in result.output
    assert read_table(tmp_path / "out.vot")["lon"].to_pylist() == [180.0001, None]


def test_the_command_doubts_a_radius_in_degrees_and_an_empty_match(files, tmp_path):
    said = xmatch(*files, "--radius", 0.0005, "--join", "unmatched", "-o", tmp_path / "out.csv").output
    assert "If you meant 0.0005 degrees, give --radius 1.8." in said
    assert "Wrote 2 rows" in said
    assert "nothing matched" in xmatch(*files, "--radius", 0.1, "-o", tmp_path / "out.csv").output


def test_the_command_names_its_own_option_and_spares_its_inputs(files, tmp_path):
    assert "--column2 ra=NAME --column2 dec=NAME" in xmatch(*files[:2], "-o", tmp_path / "out.csv").output
    assert "is also an input" in xmatch(*files, "-o", files[0]).output
    assert files[0].read_text().startswith("name,ra,dec")


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mine, theirs = field(60, 60, 40, 0.5, (0.1, 0.1), stated=False)
    for name in ("mine.csv", "xray.fits"):
        write_table(mine, tmp_path / name)
    for name in ("2mass.vot", "known.fits", "gaia.fits", "sdss.fits"):
        write_table(theirs, tmp_path / name)
    page = (Path(__file__).parents[2] / "docs" / "matching.md").read_text()
    for line in re.findall(r"^vo-qsel xmatch ([^#]*)#", page, re.MULTILINE):
        assert xmatch(*line.split()).exit_code == 0
    assert sorted(read_table(tmp_path / "new.fits")["object"].to_pylist()) == list(range(20))
    exec(re.search(r"```python(.*?)```", page, re.DOTALL)[1], names := {})
    assert len(names["both"]) == 60
