"""Cross-matching any two tables into one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.errors import InputError
from vo_qsel.sky import sphere
from vo_qsel.sky.association import Association, associate
from vo_qsel.sky.astrometry import Astrometry, Defaults, meetings
from vo_qsel.sky.choosing import choose
from vo_qsel.sky.identify import chance_matches, check_fraction, false_match_rate, shifted
from vo_qsel.sky.joining import JOINS, side_by_side
from vo_qsel.sky.matching import check_find, match_sides
from vo_qsel.sky.pairs import Neighbours, Pairs, check_radius
from vo_qsel.sky.sphere import Floats, Mask
from vo_qsel.tables.columns import Header
from vo_qsel.tables.declared import declared_table
from vo_qsel.tables.metadata import TableInfo
from vo_qsel.tables.positions import ASTROMETRIC_ROLES, no_positions_error, pick_astrometry, read_astrometry

_MOTION_ROLES = ("epoch", "pmra", "pmdec")


@dataclass
class _Outcome:
    """The chosen pairs, columns to add for them, and facts for the table's provenance."""

    pairs: Pairs
    columns: dict[str, NDArray] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    motion_unknown: Mask | None = None


def crossmatch(
    left: pa.Table,
    right: pa.Table,
    *,
    radius_arcsec: float = 2.0,
    find: str = "best",
    join: str = "inner",
    columns1: Mapping[str, str] = {},
    columns2: Mapping[str, str] = {},
    motion: bool = True,
    epoch1: float | None = None,
    epoch2: float | None = None,
    probabilities: bool = False,
    error1_arcsec: float | None = None,
    error2_arcsec: float | None = None,
    systematic_arcsec: float | None = None,
    fraction: float | None = None,
) -> pa.Table:
    """Join two tables by position.

    Parameters
    ----------
    find
        ``best`` (one to one), ``best1`` (for each left row), ``best2`` (for each right row) or ``all``.
    join
        ``inner``, or ``left`` to keep the left rows that match nothing.
    columns1, columns2
        Which columns give ``ra``, ``dec``, errors, epoch and motions, where they are not recognised.
    motion
        Bring each pair to one epoch, where a table has proper motions and both have epochs.
    epoch1, epoch2, error1_arcsec, error2_arcsec
        The Julian year, and the 1-sigma error on each axis, of rows that state none.
    probabilities
        Add ``p_match`` and ``rivals``, choose by probability instead of distance, and estimate the
        false-match rate. Giving an error, ``systematic_arcsec`` or ``fraction`` implies it.
    systematic_arcsec, fraction
        An error added to every pair (0.02, or fitted if a table has no errors), and the prior share of
        rows that have a counterpart (fitted).

    Returns
    -------
    pyarrow.Table
        Both tables' columns, then ``sep_arcsec``, in the left table's order. A name that would occur twice
        ends in ``_1`` or ``_2``. The provenance holds the counts, the columns used and the false-match rate.
    """
    check_radius(radius_arcsec)
    check_find(find)
    if join not in JOINS:
        raise InputError(f"{join!r} is no kind of join. Use one of {', '.join(JOINS)}.")
    for epoch in (epoch1, epoch2):
        _check_range(epoch, 1800, 2200, "An epoch", "a year such as 2016.0")
    for error in (error1_arcsec, error2_arcsec, systematic_arcsec):
        _check_range(error, 0, 36000, "A position error", "arcseconds")
    probabilities |= any(
        value is not None for value in (error1_arcsec, error2_arcsec, systematic_arcsec, fraction)
    )

    facts = {"radius_arcsec": f"{radius_arcsec:g}", "find": find, "join": join}
    roles = set(ASTROMETRIC_ROLES if probabilities else ("ra", "dec", *_MOTION_ROLES))
    roles -= set(() if motion else _MOTION_ROLES)
    one, facts["columns_1"] = _read(left, "first", columns1, roles, error1_arcsec, epoch1)
    two, facts["columns_2"] = _read(right, "second", columns2, roles, error2_arcsec, epoch2)
    facts |= _settle_motion(one, two)

    if probabilities:
        outcome = _by_probability(one, two, radius_arcsec, find, fraction, systematic_arcsec)
    elif one.has_motions or two.has_motions:
        met = meetings(one, two, radius_arcsec)
        chosen = choose(met.pairs, one.side, two.side, find, met.pairs.sep_arcsec)
        outcome = _Outcome(met.pairs.take(chosen), motion_unknown=met.motion_unknown[chosen])
    else:
        outcome = _Outcome(match_sides(one.side, two.side, radius_arcsec, find))

    placed = sphere.has_position(one.ra, one.dec)
    facts |= _counts(1, placed, outcome.pairs.left) | _counts(
        2, sphere.has_position(two.ra, two.dec), outcome.pairs.right
    )
    facts |= {"pairs": str(len(outcome.pairs.left))} | outcome.facts
    if outcome.motion_unknown is not None:
        facts["pairs_motion_unknown"] = str(outcome.motion_unknown.sum())
    table = side_by_side(left, right, outcome.pairs, outcome.columns, join, placed, outcome.motion_unknown)
    for number, source in enumerate((left, right), 1):
        facts |= {
            f"table_{number}.{name}": value for name, value in TableInfo.of(source.schema).provenance.items()
        }
    return table.replace_schema_metadata(
        TableInfo("xmatch", "Two tables matched by position", facts).metadata
    )


def _check_range(value: float | None, low: float, high: float, what: str, form: str) -> None:
    if value is not None and not low <= value <= high:
        raise InputError(f"{what} is {value:g}, but must be between {low:g} and {high:g}. Give {form}.")


def _read(
    table: pa.Table,
    which: str,
    overrides: Mapping[str, str],
    roles: set[str],
    error_arcsec: float | None,
    epoch: float | None,
) -> tuple[Astrometry, str]:
    """A table's astrometry, and in words the columns that it came from."""
    try:
        if unknown := sorted(overrides.keys() - ASTROMETRIC_ROLES):
            raise InputError(f"{unknown[0]!r} is not one of {', '.join(ASTROMETRIC_ROLES)}.")
        header = Header(table.schema)
        picks = pick_astrometry(table, header, overrides)
        if "ra" not in picks:
            raise no_positions_error(header)
        picks = {role: pick for role, pick in picks.items() if role in roles or role not in ASTROMETRIC_ROLES}
        declared = declared_table(read_astrometry(table, picks))
    except InputError as error:
        option = "--column1 " if which == "first" else "--column2 "
        raise InputError(f"In the {which} table: {str(error).replace('--column ', option)}") from error
    if error_arcsec is None and "pos_err_major" in declared.schema.names:
        stated = declared["pos_err_major"]
        if 0 < stated.null_count < len(stated):  # An error that is missing is more likely typical than zero.
            error_arcsec = float(np.nanmedian(stated.to_numpy()))
    defaults = Defaults(*(math.nan if value is None else value for value in (error_arcsec, epoch)))
    return Astrometry(declared, defaults, table), ", ".join(
        f"{role}={pick.name}" for role, pick in picks.items()
    )


def _settle_motion(one: Astrometry, two: Astrometry) -> dict[str, str]:
    """Say what becomes of proper motions; they are set aside if a table has no epoch at all."""
    if not (one.has_motions or two.has_motions):
        return {}
    undated = [f"--epoch{number}" for number, table in enumerate((one, two), 1) if not table.has_epochs]
    if not undated:
        return {"proper_motions": "applied"}
    one.has_motions = two.has_motions = False
    return {"proper_motions": f"not applied, for want of an epoch: give {' and '.join(undated)}"}


def _counts(number: int, placed: Mask, matched_rows: NDArray[np.int64]) -> dict[str, str]:
    matched = np.zeros(len(placed), bool)
    matched[matched_rows] = True
    counts = {
        "rows": len(placed),
        "no_position": len(placed) - np.count_nonzero(placed),
        "matched": np.count_nonzero(matched),
    }
    return {f"{name}_{number}": str(count) for name, count in counts.items()}


def _by_probability(
    one: Astrometry,
    two: Astrometry,
    radius_arcsec: float,
    find: str,
    fraction: float | None,
    systematic_arcsec: float | None,
) -> _Outcome:
    if fraction is not None:
        check_fraction(fraction)
    met = meetings(one, two, radius_arcsec)
    found = associate(one, two, met, radius_arcsec, find, fraction, systematic_arcsec)
    chosen = choose(met.pairs, one.side, two.side, find, found.cost)
    pairs, p_match = met.pairs.take(chosen), found.p_match[chosen]
    own = met.pairs.right if find == "best2" else met.pairs.left
    better = found.better_systematic_arcsec
    return _Outcome(
        pairs,
        columns={"p_match": p_match, "rivals": np.bincount(own)[own[chosen]] - 1},
        facts={
            "counterpart_fraction": f"{found.fraction:.9g}",
            "systematic_arcsec": f"{found.systematic_arcsec:g}",
            "false_match_rate": f"{_false_share(one, two, pairs, p_match, radius_arcsec, find, found):.3g}",
            **({"better_systematic_arcsec": f"{better:g}"} if better else {}),
        },
        motion_unknown=met.motion_unknown[chosen] if one.has_motions or two.has_motions else None,
    )


def _false_share(
    one: Astrometry,
    two: Astrometry,
    pairs: Pairs,
    p_match: Floats,
    radius_arcsec: float,
    find: str,
    found: Association,
) -> float:
    """The share of the chosen pairs that shifted positions say are there by chance."""
    inside = found.in_overlap
    if not found.of_left:
        one, two, pairs = two, one, pairs.swapped()
    if not len(pairs.left):
        return 0.0
    if find == "all":
        neighbours = Neighbours(two.ra, two.dec, radius_arcsec)
        by_chance = np.mean(
            [len(neighbours.pairs(*copy).left) for copy in shifted(one.ra, one.dec, radius_arcsec)]
        )
        return min(float(by_chance) / len(pairs.left), 1.0)
    free_ra = two.ra.copy()
    if find == "best":  # A source that has its own partner is not there to be had by chance.
        free_ra[pairs.right[p_match > 0.5]] = np.nan
    chance = chance_matches(one.ra[inside], one.dec[inside], free_ra, two.dec, radius_arcsec)
    return false_match_rate(len(chance), len(pairs.left), chance.sum(dtype=float))
