"""How long work reports on itself, without knowing who is watching."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with a step's name in plain words, the units done and the units in all; from any thread."""


def silent(step: str, done: int, total: int) -> None:
    """Report to nobody."""
