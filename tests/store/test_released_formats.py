"""What an earlier release stored must open whole. Never remake these archives: add one for each new format."""

import shutil
from pathlib import Path

import pytest

import vo_qsel
from tests.selection.skies import QUASAR_UGRIZ
from vo_qsel.observing.followup import latest_verdicts
from vo_qsel.store import verdicts
from vo_qsel.store.store import Store


def test_a_store_of_format_1(home):
    """It holds a run, a published table, follow-up and a model, all of made-up rows."""
    shutil.unpack_archive(Path(__file__).with_name("format1.zip"), home)
    sources = vo_qsel.sources("old")
    assert dict(zip(sources["ra"], sources["label_id"].tolist(), strict=True)) == {
        1: 2**62 + 1,
        2: None,
        3: 3,
    }
    assert len(vo_qsel.candidates("old")) == Store().table("catalogs.old").n_rows == 3
    assert vo_qsel.followup("old")["spec_z"].tolist() == [1.5]
    assert sorted(vo_qsel.targets("old")["ra"]) == [2, 3]
    quasar = {f"psfMag_{band}": [value] for band, value in QUASAR_UGRIZ.items()}
    assert vo_qsel.classify(quasar, "old")["p_qso"][0] == pytest.approx(1)


def test_the_first_verdict_upgrades_a_store_of_format_1_and_loses_nothing(home):
    shutil.unpack_archive(Path(__file__).with_name("format1.zip"), home)
    store = Store()
    run = store.run("old")
    sources = run.sources().sort_by("ra")
    assert (latest_verdicts(store, run, sources).tolist(), verdicts.undo(store, run)) == ([None] * 3, None)
    assert not store.database.is_current()

    place = sources["ra"][1].as_py(), sources["dec"][1].as_py()
    verdicts.add(store, run, *place, "kept")
    verdicts.add(store, run, *place, "rejected")
    assert Store().database.is_current()
    assert latest_verdicts(Store(), run, sources).tolist() == [None, "rejected", None]
    assert verdicts.undo(store, run) == place
    assert latest_verdicts(store, run, sources).tolist() == [None, "kept", None]
    assert Store().run("old").sources().sort_by("ra") == sources
    assert vo_qsel.followup("old")["spec_z"].tolist() == [1.5]
