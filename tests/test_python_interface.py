import subprocess
import sys

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.table import MaskedColumn, Table

import vo_qsel
from tests.selection.skies import QUASAR_UGRIZ
from vo_qsel.errors import QselWarning
from vo_qsel.simulate.sky import simulate_sky
from vo_qsel.sky.regions import Cone
from vo_qsel.tables.astropy_bridge import to_astropy


@pytest.fixture(scope="module")
def catalogs():
    sky = simulate_sky(Cone(20, 10, 0.4), 0, ("sdss", "2mass"))
    return {name: to_astropy(table) for name, table in sky.catalogs.items()}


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
