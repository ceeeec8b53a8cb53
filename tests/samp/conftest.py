import pytest

from tests.samp.tools import make_run, running_hub
from vo_qsel.store.store import Store


@pytest.fixture
def lock_file(tmp_path, monkeypatch):
    """Keeps a test away from the hub of whoever runs it."""
    path = tmp_path / "samp-lock"
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SAMP_HUB", f"std-lockurl:{path.as_uri()}")
    return path


@pytest.fixture
def hub(lock_file):
    with running_hub() as hub:
        yield hub


@pytest.fixture
def store(home):
    return Store(home)


@pytest.fixture
def run(store):
    return make_run(store)
