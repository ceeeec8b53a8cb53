"""``classify``, and selecting from a user's own table."""

import numpy as np
import pyarrow as pa
import pytest

from tests.selection.skies import QUASAR_UGRIZ, objects, selected
from vo_qsel.errors import InputError
from vo_qsel.models.registry import load_model
from vo_qsel.selection import classify, plans
from vo_qsel.tables.arrays import floats

IDS = [1237652943176138869, None, 1237652943176138871]


def classified(rows, **options):
    result = classify.Classification(rows, load_model(), **options)
    return result.reader().read_all(), result


@pytest.fixture
def awkward():
    rows = objects(
        [10.0, None, 10.0], [1.0, 1.0, 1.0], objid=IDS, remark=["=1+1", "é", None], p_qso=[9, 9, 9]
    )
    return rows.append_column("row_id", pa.array(["a", "b", "c"]))


def test_classify_keeps_every_row_and_column(awkward):
    table, result = classified(awkward)
    own = [name.replace("p_qso", "p_qso_input") for name in awkward.schema.names]
    assert table.schema.names[: len(own)] == own
    assert table.select(own).rename_columns(awkward.schema.names).equals(awkward)
    assert table["qsel_flags"].to_pylist() == [None, "no_position", None]
    assert table["is_candidate"].to_pylist() == [True, False, True]
    assert result.notes == ["Results have the names of some of your columns, which are kept as: p_qso_input."]


def test_a_table_run_merges_and_drops_nothing(store, awkward):
    sources = selected(store, {}, table=awkward).sources().sort_by("input_row")
    assert sources["objid"].to_pylist() == IDS
    assert sources["remark"].to_pylist() == ["=1+1", "é", None]
    assert sources["row_id_input"].to_pylist() == ["a", "b", "c"]
    assert sources["twomass_status"].to_pylist() == ["not_asked"] * 3
    assert sources["p_qso"].equals(classified(awkward)[0]["p_qso"])


def test_a_row_with_no_photometry_has_a_null_score_and_a_reason():
    rows = pa.table({band: [None, -9999.0, 99.0, value] for band, value in QUASAR_UGRIZ.items()})
    table, _ = classified(rows)
    assert table["p_qso"].is_null().to_pylist()[:2] == [True, True]
    assert table["qsel_flags"].is_null().to_pylist() == [False, False, False, True]
    assert table["is_candidate"].to_pylist() == [False, False, False, True]


def test_no_rows_give_every_column(store):
    one = objects([1.0], [1.0])
    assert classified(one.slice(0, 0))[0].schema.names == classified(one)[0].schema.names
    assert len(selected(store, {}, table=one.slice(0, 0)).candidates()) == 0


def test_pieces_give_the_same_scores_as_the_whole(sky, monkeypatch):
    rows = sky.catalogs["sdss"].slice(0, 3000)
    whole, counted = classified(rows)
    monkeypatch.setattr(classify, "BATCH_ROWS", 700)
    streamed, recounted = classified(rows)
    assert streamed.equals(whole)
    assert recounted.counts == counted.counts


def test_positions_alone_are_given_their_sdss_and_2mass(store, run, monkeypatch):
    known = run.sources()[::40]
    positions = pa.table({"RA": [*floats(known, "ra"), 100.0], "DEC": [*floats(known, "dec"), 40.0]})
    monkeypatch.setattr(plans, "PIECE_ROWS", 100)
    sources = selected(store, run.summary.recipe["catalogs"], table=positions).sources().sort_by("input_row")
    assert sources.select(["RA", "DEC"]).to_pydict() == positions.to_pydict()
    assert sources["sdss_id"][:-1].equals(known["sdss_id"])
    assert sources["j_mag"][:-1].equals(known["j_mag"])
    assert np.abs(floats(sources, "p_qso")[:-1] - floats(known, "p_qso")).max() < 0.05
    assert sources[-1:].select(["sdss_status", "p_qso", "qsel_flags"]).to_pylist() == [
        {"sdss_status": "coverage_unknown", "p_qso": None, "qsel_flags": "no_photometry"}
    ]


def test_a_tables_own_measurements_are_not_fetched_again(store, catalogs):
    rows = objects([0.1, 0.2], [0.0, 0.0], Jmag=[16.5, None], e_Jmag=[0.1, None])
    run = selected(store, {"2mass": catalogs["2mass"]}, table=rows)
    assert run.sources().sort_by("input_row")["twomass_status"].to_pylist() == ["matched", "coverage_unknown"]
    assert run.summary.notes == ["The table has its own 2MASS measurements, so none were fetched."]


def test_a_table_that_cannot_be_scored_names_its_columns(store):
    rows = pa.table({"ra": [1.0], "dec": [1.0], "brightness": [19.0]})
    for attempt in (lambda: classified(rows), lambda: selected(store, {}, table=rows)):
        with pytest.raises(InputError, match=r"No SDSS magnitudes .*brightness.*--column"):
            attempt()


def test_a_survey_asked_for_needs_positions(store, catalogs):
    rows = objects([1.0], [1.0]).drop_columns(["ra", "dec"])
    assert selected(store, {}, table=rows).summary.n_candidates == 1
    with pytest.raises(InputError, match="FIRST cannot be matched, since the table has no positions"):
        selected(store, {"first": catalogs["first"]}, table=rows)
