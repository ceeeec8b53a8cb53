"""The manual's own examples."""

import re
from pathlib import Path


def documented(name):
    """A declaration from the manual, so that its examples are known to work."""
    page = (Path(__file__).parents[2] / "docs" / "archives.md").read_text()
    return next(block for block in re.findall(r"(?s)```toml\n(.*?)```", page) if name in block)
