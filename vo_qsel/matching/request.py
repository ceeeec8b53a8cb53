"""What a user can ask of a cross-match, declared once. This imports no library, so that ``--help`` is instant."""

from collections.abc import Mapping
from dataclasses import dataclass

from vo_qsel.errors import InputError
from vo_qsel.options import declared_options, option

FIND_MODES = ("best", "best1", "best2", "all")
JOINS = ("inner", "left", "unmatched")


@dataclass(frozen=True)
class Matching:
    """How two tables are to be joined by position."""

    radius_arcsec: float = option(2.0, "The largest separation.", "ARCSEC")
    find: str = option(
        "best",
        "One to one; the best for each row of FILE1; for each row of FILE2; or every pair.",
        choices=FIND_MODES,
    )
    join: str = option(
        "inner",
        "left also keeps the rows of FILE1 that match nothing; unmatched gives only its rows that have no row of "
        "FILE2 within the radius.",
        choices=JOINS,
    )
    columns1: Mapping[str, str] = option(
        {}, "Name a column of FILE1, as in ra=RAJ2000 or pos_err=sigma.", "OURS=YOURS"
    )
    columns2: Mapping[str, str] = option({}, "The same for FILE2.", "OURS=YOURS")
    motion: bool = option(True, "Apply proper motions where both tables have epochs.")
    epoch1: float | None = option(None, "The epoch of FILE1's rows that state none.", "YEAR")
    epoch2: float | None = option(None, "The same for FILE2.", "YEAR")
    probabilities: bool = option(
        False,
        "Add p_match and rivals, choose by probability instead of distance, and estimate the false-match rate. "
        "Each option below implies it.",
        letter="p",
    )
    error1_arcsec: float | None = option(
        None, "The 1-sigma error on each axis of FILE1's rows that state none.", "ARCSEC"
    )
    error2_arcsec: float | None = option(None, "The same for FILE2.", "ARCSEC")
    systematic_arcsec: float | None = option(
        None, "An error added to every pair.  [default: fitted, or 0.02 if the stated errors fit]", "ARCSEC"
    )
    fraction: float | None = option(
        None, "The prior share of rows that have a counterpart.  [default: fitted]", "F"
    )

    def __post_init__(self) -> None:
        check_find(self.find)
        if self.join not in JOINS:
            raise InputError(f"{self.join!r} is no kind of join. Use one of {', '.join(JOINS)}.")
        for epoch in (self.epoch1, self.epoch2):
            _check_range(epoch, 1800, 2200, "An epoch", "a year such as 2016.0")
        errors = (self.error1_arcsec, self.error2_arcsec, self.systematic_arcsec)
        for error in errors:
            _check_range(error, 0, 36000, "A position error", "arcseconds")
        if self.fraction is not None:
            check_fraction(self.fraction)
        if any(value is not None for value in (*errors, self.fraction)):
            object.__setattr__(self, "probabilities", True)
        if self.join == "unmatched":
            if self.probabilities:
                raise InputError("Unmatched rows have no probabilities. Use a left join, and cut on p_match.")
            # In other modes a row that has a neighbour can lose it to another, and would pass for having none.
            object.__setattr__(self, "find", "best1")


MATCH_OPTIONS = declared_options(Matching)


def check_find(find: str) -> None:
    if find not in FIND_MODES:
        raise InputError(f"{find!r} is no way of matching. Use one of {', '.join(FIND_MODES)}.")


def check_fraction(fraction: float) -> None:
    if not 0 < fraction < 1:
        raise InputError(f"The counterpart fraction is {fraction:g}, but must be above 0 and below 1.")


def _check_range(value: float | None, low: float, high: float, what: str, form: str) -> None:
    if value is not None and not low <= value <= high:
        raise InputError(f"{what} is {value:g}, but must be between {low:g} and {high:g}. Give {form}.")
