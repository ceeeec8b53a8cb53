"""Counts as people write them."""


def number_of(count: int, noun: str) -> str:
    """``1 row``, ``1,024 rows``."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
