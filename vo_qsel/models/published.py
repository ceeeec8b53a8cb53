"""The papers' own figures."""

import tomllib
from functools import cache
from importlib import resources
from typing import Any


@cache
def published(paper: str) -> dict[str, Any]:
    return tomllib.loads(resources.files("vo_qsel.models").joinpath("published.toml").read_text("utf-8"))[
        paper
    ]
