"""Angles as people write them: ``12:34:56.7``, ``-00 01 30``, ``12h34m56.7s``, or plain decimals."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vo_qsel.tables.columns import as_floats, as_text

_SEXAGESIMAL = (
    r"^(?P<sign>[+\-−–]?)\s*(?P<whole>\d{1,3})(?P<mark>\s*[:hHdD°]\s*|\s+)"
    r"(?P<minutes>\d{1,2}(?:\.\d*)?)(?:(?:\s*[:mM'′]\s*|\s+)(?P<seconds>\d{1,2}(?:\.\d*)?))?"
    r"\s*(?:[mMsS'′\"″]|'')?$"
)


def combine(
    whole: NDArray[np.floating], minutes: NDArray[np.floating], seconds: NDArray[np.floating]
) -> NDArray[np.floating]:
    """Unsigned parts as one number. 60.0 seconds is a common rounding slip and is let through."""
    return np.where((minutes < 60) & (seconds <= 60), whole + minutes / 60 + seconds / 3600, np.nan)


def parse_degrees(
    column: pa.ChunkedArray, *, in_hours: bool, decimal_scale: float = 1.0
) -> NDArray[np.floating]:
    """Degrees from text, NaN where it is not an angle.

    Parameters
    ----------
    in_hours
        Sexagesimal values are hours, unless marked with ``d`` or ``°``.
    decimal_scale
        Degrees in one unit of a plain decimal value.
    """
    parts = pc.extract_regex(as_text(column), _SEXAGESIMAL)

    def part(name: str) -> pa.ChunkedArray:
        return pc.struct_field(parts, name)

    def has(name: str, pattern: str) -> NDArray[np.bool_]:
        return pc.match_substring_regex(part(name), pattern).fill_null(False).to_numpy()

    # The sign is read apart from the degrees, or -00:01:30 would lose it.
    size = combine(
        as_floats(part("whole")), as_floats(part("minutes")), np.nan_to_num(as_floats(part("seconds")))
    )
    degrees = np.where(has("sign", "[-−–]"), -size, size)
    if in_hours:
        degrees = np.where(has("mark", "[dD°]"), degrees, degrees * 15)
    return np.where(np.isnan(degrees), as_floats(column) * decimal_scale, degrees)


def _parts(seconds: float, decimals: int) -> tuple[int, str]:
    """Round once, then carry, so that no part ever reads 60."""
    ticks = round(seconds * 10**decimals)
    minutes, ticks = divmod(ticks, 60 * 10**decimals)
    whole, minutes = divmod(minutes, 60)
    return whole, f"{minutes:02d}:{ticks / 10**decimals:0{decimals + 3 if decimals else 2}.{decimals}f}"


def format_ra(ra_deg: float, decimals: int = 2) -> str:
    """``hh:mm:ss.ss``"""
    hours, rest = _parts(ra_deg % 360 * 240, decimals)
    return f"{hours % 24:02d}:{rest}"


def format_dec(dec_deg: float, decimals: int = 1) -> str:
    """``+dd:mm:ss.s``"""
    degrees, rest = _parts(abs(dec_deg) * 3600, decimals)
    return f"{'-' if dec_deg < 0 else '+'}{degrees:02d}:{rest}"
