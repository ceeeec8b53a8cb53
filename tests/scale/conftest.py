import pytest

from vo_qsel.selection import classify, file_match, plans, tiled_match
from vo_qsel.simulate.sky import simulate_sky
from vo_qsel.sky.regions import Cone
from vo_qsel.store import sky_order, spool
from vo_qsel.store.store import Store


@pytest.fixture
def store(home):
    return Store(home)


@pytest.fixture
def as_if_large(monkeypatch):
    """Call it to have a few thousand rows treated as millions are."""

    def shrink():
        monkeypatch.setenv("VO_QSEL_IN_MEMORY_MB", "0")
        monkeypatch.setattr(sky_order, "SORTED_BYTES", 60_000)
        monkeypatch.setattr(spool, "MERGED_BYTES", 30_000)
        monkeypatch.setattr(file_match, "PART_BYTES", 12_000)
        monkeypatch.setattr(tiled_match, "TILE_BYTES", 12_000)
        monkeypatch.setattr(plans, "PIECE_ROWS", 900)
        monkeypatch.setattr(classify, "BATCH_ROWS", 500)

    return shrink


@pytest.fixture(scope="session")
def polar_sky():
    """Four of HEALPix's faces meet at the pole. With no ``mode``, repeats must be merged across their edges."""
    catalogs = simulate_sky(Cone(45.0, 89.9, 0.35), 5, ("sdss", "2mass", "gaia")).catalogs
    return catalogs | {"sdss": catalogs["sdss"].drop_columns("sdss_mode")}
