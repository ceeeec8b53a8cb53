"""Counts and lists as people write them."""

from collections.abc import Sequence


def number_of(count: int, noun: str) -> str:
    """``1 row``, ``1,024 rows``."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(words: Sequence[str], most: int = 12) -> str:
    """``a, b, c and 20 more``."""
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def area_figure(area_deg2: float) -> str:
    """``0.785``, ``1,024``."""
    return f"{area_deg2:,.0f}" if area_deg2 >= 100 else f"{area_deg2:.3g}"
