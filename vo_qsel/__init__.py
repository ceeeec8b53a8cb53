"""Quasar candidates from SDSS, Pan-STARRS, the Legacy Surveys, Gaia and WISE, served to Virtual Observatory tools.

The functions here take and give astropy tables. Each is loaded at its first use, so importing is instant.
"""

import sqlite3  # noqa: F401 - conda's needs a newer C++ library than the system's, which pip's pyarrow would load.
from importlib import import_module
from threading import RLock
from typing import Any

from vo_qsel.home import ensure_user_home

__version__ = "0.3.0"

_HOMES = {
    "select": "api.selecting",
    "classify": "api.classifying",
    "crossmatch": "api.matching",
    "runs": "api.runs",
    "candidates": "api.runs",
    "sources": "api.runs",
    "write": "api.runs",
    "publish": "api.runs",
    "delete": "api.runs",
    "send": "api.desktop",
    "targets": "api.observing",
    "followup": "api.observing",
    "completeness": "api.completeness",
    "report": "api.observing",
    "train": "api.evaluating",
    "evaluate": "api.evaluating",
    "create_app": "server.app",
    "create_blueprint": "server.app",
    "Settings": "settings",
    "QselError": "errors",
    "QselWarning": "errors",
}
__all__ = list(_HOMES)
_importing = RLock()  # A program's own threads may ask at once, and two must not import together.

ensure_user_home()  # Here, because it must come before any library that looks for one.


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vo_qsel' has no attribute {name!r}")
    with _importing:
        return getattr(import_module(f"vo_qsel.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
