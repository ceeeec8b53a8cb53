"""Converting between units with astropy, which first needs the spellings of catalogues put into its own."""

import re
from functools import lru_cache

from astropy import units

SYSTEM_IN_UNIT = re.compile(r"\s*\((AB|Vega)\)$", re.IGNORECASE)
_LONGEST_UNIT = 100
_SPELLINGS = (
    (r"^['′]$", "arcmin"),
    (r"^(\"|″|'')$", "arcsec"),
    (r"[\"']|\s*/\s*beam$|[ .]beam(\*\*|\^)?-1$", ""),
    (r"\s*(/|per|p)\s*(yr|year)$", "/yr"),
    (r"\bdeg(ree)?s?\b|^(d|°|d:?m:?s)$", "deg"),
    (r"^(hourangle|hours?|hr?|h:?m:?s)$", "hourangle"),
    (r"\brad(ian)?s?\b", "rad"),
    (r"\barcmin(ute)?s?\b", "arcmin"),
    (r"\b(arcs(ec(ond)?s?)?|asec)\b", "arcsec"),
    (r"\b(mas|milliarcsec(ond)?s?)\b", "mas"),
    (r"\b(nanomagg(y|ies)|nmgy)\b", "nmgy"),
    (r"(?-i:\bMJY\b|\bmjy\b)", "mJy"),
    (r"jy\b", "Jy"),
    (r"^(ab|vega)?\s*mag(nitude)?s?\s*(\((ab|vega)\))?$|^(ab|vega)$", "mag"),
)
_AB_ZERO_POINT = units.zero_point_flux(3631 * units.Jy)


@lru_cache(maxsize=1024)
def _parse(text: str) -> units.UnitBase | None:
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text.strip(), flags=re.IGNORECASE)
    try:
        unit = units.Unit(text) if 0 < len(text) <= _LONGEST_UNIT else None
    except (ValueError, TypeError, ArithmeticError, Warning):
        return None
    return unit if isinstance(unit, units.UnitBase) else None  # No factor converts a logarithmic unit.


def is_known(unit: str) -> bool:
    """Whether it is a unit of position, motion or brightness. astropy would take the K of "mag (K)" for one."""
    return any(factor(unit, wanted) for wanted in ("deg", "mas/yr", "Jy", "mag"))


@lru_cache(maxsize=1024)
def factor(unit: str, wanted: str) -> float | None:
    """What to multiply by to turn ``unit`` into ``wanted``, or None if that cannot be done.

    An unstated unit is taken to be the wanted one. Nothing is converted to a unit that astropy does not know.
    """
    if not unit.strip("- ") or unit == wanted or (target := _parse(wanted)) is None:
        return 1.0
    source = _parse(unit)
    if source is None or not source.is_equivalent(target, _AB_ZERO_POINT):
        return None
    return float(source.to(target, equivalencies=_AB_ZERO_POINT))
