"""Where the store is, and what an operator can set."""

import os
from pathlib import Path

import platformdirs


def home_folder() -> Path:
    """The store's folder: ``VO_QSEL_HOME``, else the platform's user data folder."""
    return Path(os.environ.get("VO_QSEL_HOME") or platformdirs.user_data_path("vo-qsel")).expanduser()
