import pytest

from tests.selection.skies import PATCH, selected
from vo_qsel.simulate.sky import simulate_sky
from vo_qsel.sky.regions import Cone
from vo_qsel.store.store import Store


@pytest.fixture(scope="session")
def sky():
    return simulate_sky(Cone(PATCH.ra_deg, PATCH.dec_deg, 0.9), 3, ("sdss", "2mass", "first", "wise", "gaia"))


@pytest.fixture(scope="session")
def catalogs(sky, tmp_path_factory):
    return sky.write(tmp_path_factory.mktemp("sky"))


@pytest.fixture
def store(home):
    return Store(home)


@pytest.fixture
def run(store, catalogs):
    return selected(store, {name: catalogs[name] for name in ("sdss", "2mass")}, name="patch")
