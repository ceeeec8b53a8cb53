"""IAU-style names, which are positions cut short and never rounded."""

import re

import numpy as np
from numpy.typing import NDArray

from vo_qsel.sky.regions import Box

_NAME = re.compile(
    r"J?\s*(\d\d)(\d\d)(\d\d)\.?(\d{0,3})\s*([-+−])(\d\d)(\d\d)(\d\d)\.?(\d{0,2})[a-z]?$", re.I
)
_SLACK_DEG = 1e-10
"""Keeps a position that is typed as exactly 12:00:00.10 from being cut to .09."""


def _digits(seconds: float, decimals: int, point: str) -> str:
    whole, fraction = divmod(int(seconds * 10**decimals), 10**decimals)
    tail = f"{point}{fraction:0{decimals}}" if decimals else ""
    return f"{whole // 3600:02}{whole // 60 % 60:02}{whole % 60:02}{tail}"


def designation(ra_deg: float, dec_deg: float, *, short: bool = False) -> str:
    """``J083000.12+013000.5``, or in the 15 characters that a starlist allows, ``J0830001+013000``."""
    decimals, point = (1, "") if short else (2, ".")
    ra = _digits((ra_deg + _SLACK_DEG) % 360 * 240, decimals, point)
    dec = _digits((abs(dec_deg) + _SLACK_DEG) * 3600, decimals - 1, point)
    return f"J{ra}{'-' if dec_deg < 0 else '+'}{dec}"


def named_box(name: str) -> Box | None:
    """The positions that have this name, after any prefix such as SDSS. None if it is no such name."""
    if not (parts := _NAME.search(name.strip())):
        return None
    ra_min, ra_max = _interval(*parts.group(1, 2, 3, 4)) / 240 - _SLACK_DEG
    low, high = _interval(*parts.group(6, 7, 8, 9)) / 3600 - _SLACK_DEG
    if ra_max > 360 or low >= 90:
        return None
    high = min(high, 90)
    return Box(ra_min, ra_max, low, high) if parts[5] == "+" else Box(ra_min, ra_max, -high, -low)


def _interval(whole: str, minutes: str, seconds: str, decimals: str) -> NDArray[np.float64]:
    start = int(whole) * 3600 + int(minutes) * 60 + float(f"{seconds}.{decimals}")
    return np.array([start, start + 10.0 ** -len(decimals)])
