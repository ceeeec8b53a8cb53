import subprocess
import sys

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.table import MaskedColumn, QTable, Table
from astropy.time import Time

import vo_qsel
from tests.selection.skies import QUASAR_UGRIZ
from vo_qsel.errors import QselWarning
from vo_qsel.io.reading import read_table
from vo_qsel.io.via_astropy.to_astropy import to_astropy
from vo_qsel.simulate.sky import simulate_sky
from vo_qsel.sky.regions import Cone
from vo_qsel.store.store import Store


@pytest.fixture(scope="module")
def catalogs():
    sky = simulate_sky(Cone(20, 10, 0.4), 0, ("sdss", "2mass"))
    return {name: to_astropy(table) for name, table in sky.catalogs.items()}


def test_sqlite_is_loaded_before_pyarrow():
    """In the other order, conda's sqlite3 cannot be imported beside pip's pyarrow."""
    code = "import sys, vo_qsel; sys.exit('sqlite3' not in sys.modules or 'pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_importing_loads_nothing():
    code = "import sys, vo_qsel; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
    assert all(callable(getattr(vo_qsel, name)) for name in vo_qsel.__all__)


def test_from_a_cone_to_follow_up(catalogs, tmp_path):
    cone = (SkyCoord(20, 10, unit="deg").galactic, 18 * units.arcmin)
    found = vo_qsel.select(cone=cone, catalogs=catalogs, name="mine")
    assert isinstance(found, Table)
    assert found["ra"].unit == units.deg
    assert found.meta["run"] == "mine"
    assert list(found.meta["counts"].values())[-1] == len(found) == vo_qsel.runs()["n_candidates"][0]
    assert len(vo_qsel.sources("mine")) > len(vo_qsel.candidates("mine", 0.01)) > len(found)
    assert vo_qsel.select(recipe="mine").meta["changes"] == [
        f"The list is the same as before: {len(found)} candidates."
    ]

    targets = vo_qsel.targets("mine", budget=4, site="palomar", night="2027-10-01")
    assert targets.meta["forecast"].startswith("4 targets should give")
    assert (targets["hours_observable"] > 5).all()
    targets["class"] = ["QSO", "QSO", "QSO", "STAR"]
    assert (
        vo_qsel.followup("mine", targets)
        .meta["comparison"][0]
        .startswith("With p_qso >= 0.5: 3 of 4 observed")
    )
    vo_qsel.report("mine", tmp_path / "mine.html")
    assert "Follow-up" in (tmp_path / "mine.html").read_text()


def test_notes_arrive_as_warnings(catalogs):
    with pytest.warns(QselWarning, match="no SDSS source in this region"):
        assert len(vo_qsel.select(box=(100, 101, 0, 1), catalogs=catalogs)) == 0


def test_classify_keeps_masks_units_and_ids():
    mine = Table({band: [value, value] * units.mag for band, value in QUASAR_UGRIZ.items()})
    mine["objid"] = MaskedColumn([1237652943176138869, 0], mask=[False, True])
    scored = vo_qsel.classify(mine, z_range=(0, 2.2))
    assert scored["objid"].tolist() == [1237652943176138869, None]
    assert scored["u"].unit == units.mag
    assert (scored["p_qso"] >= scored["p_qso_in_z_range"]).all()
    assert mine.colnames == [*"ugriz", "objid"]


def test_crossmatch():
    left, right = Table({"ra": [359.9999, 5.0], "dec": [0.0, 5.0]}), Table({"ra": [0.0001], "dec": [0.0]})
    pairs = vo_qsel.crossmatch(left, right, 1 * units.arcsec, join="left")
    assert pairs["sep_arcsec"][0] == pytest.approx(0.72)
    assert pairs["sep_arcsec"][1] is np.ma.masked


def test_a_result_stands_for_its_run(catalogs, tmp_path):
    found = vo_qsel.select(cone=(20, 10, 0.3), catalogs=catalogs)
    assert len(vo_qsel.candidates(found, max_i=20)) == (found["i0"] < 20).sum() > 0
    assert len(vo_qsel.targets(found, budget=2)) == 2
    vo_qsel.write(found, tmp_path / "found.fits")
    for recipe in (found, tmp_path / "found.fits"):
        assert "The list is the same" in vo_qsel.select(recipe=recipe).meta["changes"][-1]
    vo_qsel.delete(found)
    assert found.meta["run"] not in vo_qsel.runs()["run"]
    with pytest.raises(vo_qsel.QselError, match="This Table is no run"):
        vo_qsel.targets(catalogs["sdss"])


@pytest.mark.parametrize("kind", [Table, QTable])
def test_classify_gives_back_copies_of_the_callers_columns(kind):
    mine = kind({band: [value] * units.mag for band, value in QUASAR_UGRIZ.items()})
    mine["seen"], mine["place"], mine["p_qso"] = Time(["2027-01-01"]), SkyCoord([20], [10], unit="deg"), [7.0]
    mine["u"].info.format = ".1f"
    with pytest.warns(QselWarning, match="p_qso_input"):
        scored = vo_qsel.classify(mine)
    assert type(scored) is kind
    assert (scored["seen"] == mine["seen"]).all()
    assert scored["u"].info.format == ".1f"
    assert scored["p_qso_input"][0] == 7 > scored["p_qso"][0]
    assert units.Quantity(scored["ra"]) == 20 * units.deg
    assert not np.shares_memory(scored["u"], mine["u"])


def test_a_remedy_is_given_in_pythons_words():
    with pytest.raises(vo_qsel.QselError, match="as in columns="):
        vo_qsel.classify(Table({"brightness": [19.0]}))


def test_a_trained_model_is_evaluated(tmp_path):
    rng = np.random.default_rng(0)
    is_quasar = rng.random(400) < 0.5
    labelled = Table({band: value + rng.normal(0, 0.05, 400) for band, value in QUASAR_UGRIZ.items()})
    labelled["u"] += 2 * ~is_quasar
    labelled["class"] = np.where(is_quasar, "QSO", "STAR")
    model = vo_qsel.train(labelled[:200], "knn")
    labelled["class"][200:210] = np.where(is_quasar[200:210], "STAR", "QSO")
    measured = vo_qsel.evaluate(labelled[200:], model, "sky", output=tmp_path / "models.html")
    assert measured["model"].tolist() == [model.name, "sky"]
    assert measured["accuracy"][0] == pytest.approx(0.95)
    assert "<html" in (tmp_path / "models.html").read_text()


def test_sending_with_no_hub_is_an_error(catalogs, tmp_path, monkeypatch):
    monkeypatch.setenv("SAMP_HUB", f"std-lockurl:{(tmp_path / 'no_hub').as_uri()}")
    name = vo_qsel.select(cone=(20, 10, 0.1), catalogs=catalogs).meta["run"]
    with pytest.raises(vo_qsel.QselError, match="hub"):
        vo_qsel.send(name)


def test_only_the_columns_used_of_a_catalogue_in_memory_are_kept(catalogs):
    wide = catalogs["sdss"].copy()
    wide["airmass"] = 1.2
    found = vo_qsel.select(cone=(20, 10, 0.3), catalogs=catalogs | {"sdss": wide})
    assert (found["p_qso"] == vo_qsel.select(cone=(20, 10, 0.3), catalogs=catalogs)["p_qso"]).all()
    kept = [read_table(path).column_names for path in Store().run(found.meta["run"]).inputs if path]
    assert [("psf_u" in names, "airmass" in names) for names in sorted(kept, key=len)] == [(0, 0), (1, 0)]


def test_an_unusable_catalogue_in_memory_is_refused_before_it_is_copied(catalogs, home):
    with pytest.raises(vo_qsel.QselError, match=r"^The table given as SDSS: No SDSS measurements"):
        vo_qsel.select(cone=(20, 10, 0.1), catalogs={"sdss": catalogs["2mass"]}, offline=True)
    assert not list(home.rglob("*.parquet"))


def test_a_rerun_on_a_catalogue_in_memory_finds_the_columns_that_its_recipe_names(catalogs):
    sdss = catalogs["sdss"].copy()
    sdss.rename_column("psf_err_u", "my_sigma")
    sdss["my_sigma"].meta.clear()
    given = catalogs | {"sdss": sdss}
    first = vo_qsel.select(cone=(20, 10, 0.3), catalogs=given, columns={"sdss.psf_err_u": "my_sigma"})
    again = vo_qsel.select(recipe=first, catalogs=given)
    assert list(again["p_qso"]) == list(first["p_qso"]) != []


def test_a_rerun_on_the_same_wide_catalogues_in_memory_finds_no_change(catalogs):
    given = {"sdss": catalogs["sdss"].copy(), "twomass": catalogs["2mass"]}
    given["sdss"]["remark"] = "unused"
    first = vo_qsel.select(cone=(20, 10, 0.3), catalogs=given)
    changes = vo_qsel.select(recipe=first, catalogs=given).meta["changes"]
    assert changes == [f"The list is the same as before: {len(first)} candidates."]


def test_evaluate_refuses_a_reports_name_before_it_reads_the_table(tmp_path):
    with pytest.raises(vo_qsel.QselError, match=r"must end in \.html"):
        vo_qsel.evaluate(tmp_path / "absent.csv", output=tmp_path / "models.pdf")
