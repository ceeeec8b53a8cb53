"""Quasar candidates from SDSS, 2MASS, FIRST, WISE and Gaia, served to Virtual Observatory tools.

The functions here take and give astropy tables. Each is loaded at its first use, so importing is instant.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "select": "api",
    "classify": "api",
    "crossmatch": "api",
    "targets": "api",
    "followup": "api",
    "report": "api",
    "candidates": "api",
    "sources": "api",
    "runs": "api",
    "publish": "api",
    "train": "models.training",
    "create_app": "service.app",
    "create_blueprint": "service.app",
    "Settings": "settings",
    "QselError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vo_qsel' has no attribute {name!r}")
    return getattr(import_module(f"vo_qsel.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
