"""Counts and lists as people write them."""

from collections.abc import Sequence
from typing import SupportsInt


def number_of(count: SupportsInt, singular: str, plural: str = "") -> str:
    """``1 row``, ``1,024 rows``. With a plural that is given, ``1 row has``, ``2 rows have``."""
    return f"{int(count):,} {singular if count == 1 else plural or singular + 's'}"


def listed(words: Sequence[str], most: int = 12) -> str:
    """``a, b, c and 20 more``."""
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def area_figure(area_deg2: float) -> str:
    """``0.785``, ``1,024``."""
    return f"{area_deg2:,.0f}" if area_deg2 >= 100 else f"{area_deg2:.3g}"
