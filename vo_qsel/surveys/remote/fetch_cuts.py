"""Cuts that a service applies, so that it need not send the rows that would be cut later.

A condition here may let too many rows through, but never too few: a row that lacks the values is always sent.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from vo_qsel.sky import healpix, ranges
from vo_qsel.surveys.bands import Band, BandColumns, Condition
from vo_qsel.surveys.columns import units
from vo_qsel.surveys.columns.header import ColumnChoices
from vo_qsel.surveys.declaration import built_in
from vo_qsel.surveys.dust import EXTINCTION_PER_EBV, map_ebv
from vo_qsel.surveys.photometry import MAG_PER_LN_FLUX, NANOMAGGY_MAG
from vo_qsel.surveys.remote.cones import Cones
from vo_qsel.surveys.survey import Survey

_SLACK_MAG = 0.01
"""For rounding, ours and the service's."""
_DUST_ORDER = 9
"""Cells that are much finer than the dust map's."""
_DUST_PAD_DEG = 0.25
"""Takes in a pixel of the map of which only a corner reaches into a cone."""


@dataclass(frozen=True)
class FetchCuts:
    max_i: float | None = None
    """Sources with a fainter dereddened i are not needed."""
    point_sources: bool = False
    """Sources that the survey calls extended are not needed."""
    dropouts: bool = False
    """Those that meet ``max_i`` in z or y are needed too."""


NO_CUTS = FetchCuts()


def cut_conditions(
    cuts: FetchCuts, survey: Survey, cones: Cones, picks: ColumnChoices, column_of: Mapping[str, str]
) -> Iterator[str]:
    """In words that are both ADQL and T-SQL. A cut that the declaration or the table cannot express is left out."""
    if cuts.max_i is not None and (bright := _bright(cuts.max_i, survey, cones, picks, column_of)):
        red = [band for band in survey.bands.values() if band.is_past_i and cuts.dropouts]
        if all(_is_in_own_unit(band, picks) for band in red):
            in_red = [
                _brighter(band, column_of[kind.value], cuts.max_i, _dimming(band, cones, column_of))
                for band in red
                for kind in band.columns
                if kind.value in picks
            ]
            yield f"({' OR '.join([bright, *in_red])})"
    rule = survey.rules.point_source
    if cuts.point_sources and rule and {rule[0].column, rule[0].minus} - {""} <= column_of.keys():
        is_text = survey.columns.get(rule[0].column, {}).get("type") == "char"
        if holds := _holds_or_unknown(rule[0], column_of, is_text):
            yield f"({holds})"


def _bright(
    max_i: float, survey: Survey, cones: Cones, picks: ColumnChoices, column_of: Mapping[str, str]
) -> str:
    """``i0`` is SDSS's i, or else lies between the nearest measured bands on each side, so one must be bright."""
    yardstick = built_in("sdss").bands["i"]
    i_um = yardstick.wavelength_um
    bands = [
        band
        for band in sorted(survey.bands.values(), key=lambda band: abs(band.wavelength_um - i_um))
        if band.is_optical and any(kind.value in picks for kind in band.columns)
    ]
    bands = [band for band in bands if band.filter == yardstick.filter] or bands
    if not bands or not all(_is_in_own_unit(band, picks) for band in bands):
        return ""
    tests, blank_in_all = [], []
    for is_redder in (False, True):
        nearer_are_blank: list[str] = []
        for band in (band for band in bands if (band.wavelength_um > i_um) == is_redder):
            dimming = _dimming(band, cones, column_of)
            kinds = [kind for kind in band.columns if kind.value in picks]
            tests += [
                " AND ".join([*nearer_are_blank, _brighter(band, column_of[kind.value], max_i, dimming)])
                for kind in kinds
            ]
            nearer_are_blank += [_blank(band, kind, picks, column_of) for kind in kinds]
        blank_in_all += nearer_are_blank
    no_dust = [f"{column_of[role]} {test}" for role in _own_dust(column_of) for test in ("IS NULL", "< 0")]
    return " OR ".join([*tests, " AND ".join(blank_in_all), *no_dust])


def _is_in_own_unit(band: Band, picks: ColumnChoices) -> bool:
    """A table that was recognised, and not declared, may give a flux for a magnitude, or another system."""
    stated = (picks[kind.value].unit for kind in band.columns if kind.value in picks)
    wanted = "nanomaggies" if band.is_flux else "mag"
    return all(unit not in ("AB", "Vega") and units.factor(unit, wanted) == 1 for unit in stated)


def _brighter(band: Band, column: str, max_i: float, dimming: str) -> str:
    if band.is_flux:
        # 1 - x is never above exp(-x), and needs no function that a service may lack.
        least = 10 ** (0.4 * (NANOMAGGY_MAG - max_i - _SLACK_MAG))
        return f"{column} > {least:.6f} * (1 - {1 / MAG_PER_LN_FLUX:.4f} * {dimming})"
    return f"{column} BETWEEN {band.valid[0]:g} AND {max_i + _SLACK_MAG - band.ab_offset:.3f} + {dimming}"


def _blank(band: Band, kind: BandColumns, picks: ColumnChoices, column_of: Mapping[str, str]) -> str:
    column, (brightest, faintest) = column_of[kind.value], band.valid
    if band.softening:  # An asinh magnitude past this is a negative flux.
        faintest = round(-2.5 * math.log10(band.softening), 2)
    tests = (
        ["IS NULL", "<= 0"]
        if band.is_flux
        else ["IS NULL", f"NOT BETWEEN {brightest + _SLACK_MAG:g} AND {faintest - _SLACK_MAG:g}"]
    )
    tests = [f"{column} {test}" for test in tests]
    if kind.error in picks and picks[kind.error].unit == "ivar":
        tests.append(f"{column_of[kind.error]} <= 0")
    return f"({' OR '.join(tests)})"


def _own_dust(column_of: Mapping[str, str]) -> list[str]:
    return [role for role in ("extinction_i", "map_ebv") if role in column_of][:1]


def _dimming(band: Band, cones: Cones, column_of: Mapping[str, str]) -> str:
    """The band's extinction: the row's own, or else the most that our dust map has in the cones."""
    for role in _own_dust(column_of):
        per_unit = band.extinction_per_ebv / (EXTINCTION_PER_EBV["i"] if role == "extinction_i" else 1)
        return column_of[role] if per_unit == 1 else f"{per_unit:.4f} * {column_of[role]}"
    cells = ranges.cells_touched(ranges.widen(cones.cells(), _DUST_PAD_DEG), _DUST_ORDER)
    most = band.extinction_per_ebv * np.max(map_ebv(*healpix.cell_centres(cells, _DUST_ORDER)))
    return f"{math.ceil(100 * most) / 100:.2f}"


def _holds_or_unknown(condition: Condition, column_of: Mapping[str, str], is_text: bool) -> str:
    columns = [column_of[role] for role in (condition.column, condition.minus) if role]
    value, tests = " - ".join(columns), []
    for sign, bound in ((">=", condition.above), ("<=", condition.below)):
        if bound is not None:  # The service's arithmetic may round the other way.
            tests.append(f"{value} {sign} {bound + (1e-4 if sign == '<=' else -1e-4):.6g}")
    for words, operator in ((condition.one_of, "IN"), (condition.none_of, "NOT IN")):
        if words:
            listed = ("'" + word.replace("'", "''") + "'" if is_text else word for word in words)
            tests.append(f"{value} {operator} ({', '.join(listed)})")
    placeholder = "= ''" if is_text else "< -98"
    unknown = [f"{column} {test}" for column in columns for test in ("IS NULL", placeholder)]
    return " OR ".join([" AND ".join(tests), *unknown]) if tests else ""
