"""What the Python functions share: their arguments' forms, and how notes and errors reach the caller."""

import hashlib
import inspect
import re
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from astropy.table import Table

from vo_qsel.errors import InputError, QselError, QselWarning
from vo_qsel.store.store import Store
from vo_qsel.tables.reading import as_arrow
from vo_qsel.tables.writing import write_table

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def naming_keywords(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """An error's remedy names command-line options. Add which of the function's keywords they are."""
    keywords = sorted(inspect.signature(function).parameters, key=len)

    @wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except QselError as error:
            for option in dict.fromkeys(re.findall(r"(?<!\S)--([a-z][\w-]*)", str(error))):
                if like := [keyword for keyword in keywords if keyword.startswith(option.replace("-", "_"))]:
                    error.add_note(f"In Python, --{option} is the keyword {like[0]}.")
            raise

    return call


def warn(notes: Sequence[str]) -> None:
    for note in notes:
        warnings.warn(note, QselWarning, stacklevel=4)  # past the function and `naming_keywords`


def run_name(run: str | Table) -> str:
    """A run is given by its name, or by a table that came from it."""
    if isinstance(run, str):
        return run
    if name := getattr(run, "meta", {}).get("run"):
        return str(name)
    raise InputError(
        f"This {type(run).__name__} is no run. Give a run's name, or a table that vo_qsel.select returned."
    )


def as_location(rows: Any, store: Store) -> str:
    """A table in memory is put in the cache, so that a recipe can name it and be run again."""
    if isinstance(rows, str | Path):
        return str(rows)
    folder = store.home / "cache" / "tables"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        write_table(as_arrow(rows), written := Path(scratch) / "table.parquet")
        with written.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return str(written.replace(folder / f"{digest[:16]}.parquet"))


def arcsec(angle: Any) -> float:
    return angle.to_value("arcsec") if hasattr(angle, "to_value") else angle
