import pytest

from tests.archives.imitation import imitated_archives


@pytest.fixture
def archives(tmp_path, monkeypatch):
    with imitated_archives(tmp_path, monkeypatch) as imitations:
        yield imitations
