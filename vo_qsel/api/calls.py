"""What the Python functions share: their arguments' forms, and how notes and errors reach the caller."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack
from typing import Any

import numpy as np
from astropy.table import Table

from vo_qsel.errors import InputError, QselWarning
from vo_qsel.options import DeclaredOption


def taking_options(
    declared: Sequence[DeclaredOption],
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a request's options the keywords that a function's ``**options`` stands for."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        keywords = [
            inspect.Parameter(each.keyword, inspect.Parameter.KEYWORD_ONLY, default=each.default)
            for each in declared
            if each.keyword not in signature.parameters
        ]
        signature = signature.replace(parameters=sorted([*keywords, *own], key=lambda each: each.kind))

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            signature.bind(*args, **kwargs)  # Raises Python's usual error for a misspelt keyword.
            return function(*args, **kwargs)

        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Paths as text, and NumPy's and astropy's single values as Python's."""

    def plain(value: Any) -> Any:
        if isinstance(value, Path):
            return str(value.expanduser().absolute())
        return np.asarray(value).item() if getattr(value, "shape", None) == () else value

    return {keyword: plain(value) for keyword, value in options.items()}


def warn(notes: Sequence[str]) -> None:
    """Each warning points at the caller's own line."""
    package = str(Path(__file__).parent)
    depth = sum(
        1
        for _ in takewhile(
            lambda step: step[0].f_code.co_filename.startswith(package), walk_stack(inspect.currentframe())
        )
    )
    for note in notes:
        warnings.warn(note, QselWarning, stacklevel=depth + 1)


def run_name(run: str | Table) -> str:
    """A run is given by its name, or by a table that came from it."""
    if isinstance(run, str):
        return run
    if name := getattr(run, "meta", {}).get("run"):
        return str(name)
    raise InputError(
        f"This {type(run).__name__} is no run. Give a run's name, or a table that vo_qsel.select returned."
    )


def arcsec(angle: Any) -> float:
    return angle.to_value("arcsec") if hasattr(angle, "to_value") else angle
