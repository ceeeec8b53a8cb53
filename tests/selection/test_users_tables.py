"""``classify``, and selecting from a user's own table."""

import numpy as np
import pyarrow as pa
import pytest

from tests.selection.skies import QUASAR_UGRIZ, objects, selected
from vo_qsel.errors import InputError
from vo_qsel.io.arrow.arrays import floats
from vo_qsel.io.table_source import TableInMemory
from vo_qsel.models.registry import load_model
from vo_qsel.observing.request import TargetRequest
from vo_qsel.observing.targets import choose_targets
from vo_qsel.selection import classify, plan
from vo_qsel.selection.primary import users_table
from vo_qsel.selection.request import Cuts, SelectionRequest
from vo_qsel.store.store import Store

IDS = [1237652943176138869, None, 1237652943176138871]


def classified(rows, **options):
    result = classify.Classification(SelectionRequest(**options), TableInMemory(rows), load_model())
    with result.reader(Store()) as reader:
        return reader.read_all(), result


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
    monkeypatch.setattr(users_table, "BATCH_ROWS", 700)
    streamed, recounted = classified(rows)
    assert streamed.equals(whole)
    assert recounted.counts_in_words == counted.counts_in_words


def test_positions_alone_are_given_their_sdss_and_2mass(store, run, monkeypatch):
    known = run.sources()[::40]
    positions = pa.table({"RA": [*floats(known, "ra"), 100.0], "DEC": [*floats(known, "dec"), 40.0]})
    monkeypatch.setattr(plan, "TILE_ROWS", 100)
    sources = selected(store, run.summary.recipe["catalogs"], table=positions).sources().sort_by("input_row")
    assert sources.select(["RA", "DEC"]).to_pydict() == positions.to_pydict()
    assert sources["sdss_id"][:-1].equals(known["sdss_id"])
    assert sources["j_mag"][:-1].equals(known["j_mag"])
    np.testing.assert_allclose(floats(sources, "p_qso")[:-1], floats(known, "p_qso"), atol=0.05)
    assert sources[-1:].select(["sdss_status", "p_qso", "qsel_flags"]).to_pylist() == [
        {"sdss_status": "coverage_unknown", "p_qso": None, "qsel_flags": "no_photometry"}
    ]


def test_a_tables_own_measurements_are_not_fetched_again(store, catalogs):
    rows = objects([0.1, 0.2], [0.0, 0.0], Jmag=[16.5, None], e_Jmag=[0.1, None])
    run = selected(store, {"2mass": catalogs["2mass"]}, table=rows)
    assert run.sources().sort_by("input_row")["twomass_status"].to_pylist() == ["matched", "coverage_unknown"]
    assert run.summary.notes[0] == "The table has its own 2MASS measurements, so none were fetched."


def test_a_table_that_cannot_be_scored_names_its_columns(store):
    rows = pa.table({"ra": [1.0], "dec": [1.0], "brightness": [19.0]})
    for attempt in (lambda: classified(rows), lambda: selected(store, {}, table=rows)):
        with pytest.raises(InputError, match=r"No magnitudes or fluxes of SDSS.*brightness.*columns="):
            attempt()


def test_a_survey_asked_for_needs_positions(store, catalogs):
    rows = objects([1.0], [1.0]).drop_columns(["ra", "dec"])
    assert selected(store, {}, table=rows).summary.n_candidates == 1
    with pytest.raises(InputError, match="FIRST cannot be matched, since the table has no positions"):
        selected(store, {"first": catalogs["first"]}, table=rows)


def test_an_earlier_runs_status_does_not_stand_for_a_survey_fetched_now(store, run, catalogs):
    earlier = run.candidates()
    assert set(earlier["wise_status"].to_pylist()) == {"not_asked"}
    again = selected(store, {"wise": catalogs["wise"]}, table=earlier).sources()
    assert set(again["wise_status"].to_pylist()) == {"matched", "not_detected"}
    assert set(again["wise_status_input"].to_pylist()) == {"not_asked"}


def test_a_results_name_in_another_case_is_renamed_but_an_inputs_is_not(store):
    rows = objects([1.0], [1.0], Z_PHOT=[9.0], P_QSO=[0.0])
    rows = rows.rename_columns(
        [name.upper() if name in ("ra", "dec") else name for name in rows.schema.names]
    )
    for table in (classified(rows)[0], selected(store, {}, table=rows).sources()):
        assert {"RA", "DEC", "Z_PHOT_input", "P_QSO_input", "z_phot", "p_qso"} <= set(table.schema.names)
        assert not {"Z_PHOT", "P_QSO"} & set(table.schema.names)


def test_a_column_of_our_name_that_was_not_taken_is_not_read_later(store):
    rows = objects([1.0], [1.0], spec_z=[1.5], sdss_id=[1.2376529431761389e18])
    run = selected(store, {}, table=rows, columns={"spec_z": ""})
    assert len(choose_targets(store, run, TargetRequest()).rows) == 1
    listed = store.tables()[0].reader(["sdss_id", "spec_z"]).read_all()
    assert listed.to_pylist() == [{"sdss_id": None, "spec_z": None}]
    assert run.sources()["spec_z_input"].to_pylist() == [1.5]


def test_simulated_rows_stay_so_through_a_format_with_no_provenance(store, run):
    assert selected(store, {}, table=run.candidates().replace_schema_metadata()).summary.simulated


def test_what_limits_the_scores_is_said():
    table, result = classified(
        objects([1.0, 1.0001, 2.0], [0.0] * 3).drop_columns("u"), cuts=Cuts(min_p=0), survey="sdss"
    )
    assert table["missing_bands"].to_pylist() == ["u"] * 3
    assert "3 of 3 candidates were scored without one or two of ugriz" in result.notes[-1]
    assert result.caveats[0].startswith("At least 2 rows lie within 1 arcsec of another")
    assert "galaxies could not be cut by their shape" in result.caveats[1]
    assert classified(objects([1.0, 2.0], [0.0] * 2, type=[6, 6]))[1].caveats == []
