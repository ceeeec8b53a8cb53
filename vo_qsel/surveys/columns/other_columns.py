"""A survey's columns besides its bands: ids, shapes, flags, spectra, radio fluxes and the like."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vo_qsel.surveys.bands import in_band
from vo_qsel.surveys.columns.families import ERRORS_BY_VALUE
from vo_qsel.surveys.columns.header import (
    ColumnChoice,
    ColumnChoices,
    Header,
    as_floats,
    as_text,
    fold_name,
    values_of,
)
from vo_qsel.surveys.dust import EXTINCTION_PER_EBV, EXTINCTION_PER_EBV_1998
from vo_qsel.surveys.survey import Survey

SAYS_NOTHING = ("0", "-9999", "-", "--", "?", "UNKNOWN", "NONE", "N/A")
_SHAPE_WORDS = {"STAR", "GALAXY", "UNKNOWN"}
_HIGHEST_REDSHIFT = 8
_MOST = 0.8
"""The share of a column's values that must fit a meaning."""
_ABOUT_ANOTHER_COLUMN = re.compile(r"[eflnqru]_|\S+ (stat\.error|meta\.(code(?!\.class)|note|ref))")
"""Errors, flags and notes repeat their column's description. VizieR's prefixes and the UCD give them away."""


def pick_by_name(
    header: Header, survey: Survey, roles: list[str], taken: ColumnChoices, used: set[str]
) -> tuple[ColumnChoices, dict[str, str]]:
    """The columns for these roles, never those in ``used``; and any that had a role's name but not its values."""
    picks: ColumnChoices = {}
    passed_over, used = {}, set(used)
    for role in roles:
        # Of columns that a join has tagged, the right one lies beside its value, or the survey's other columns.
        value = (taken | picks).get(role.removesuffix("_err")) if role not in survey.band_roles else None
        near = [value.name] if value else [taken[each].name for each in survey.roles if each in taken]
        names = _names_for(survey, role) + [each.format(value.name) for each in ERRORS_BY_VALUE if value]
        named = [pick for name in names for pick in header.every(name, survey.name, near)]
        if role in survey.looks_like:  # Values can then tell Legacy's TYPE from SDSS's type.
            named += [header.pick(other) for name in names for other in header.spelt_like(name)]
        for pick in dict.fromkeys(named):
            if pick.name in used or header.is_nested(pick.name):
                continue
            if pick.name == role or _values_fit(header, survey, role, pick):
                picks[role] = pick
                used.add(pick.name)
                break
            passed_over[role] = pick.name
    return picks, {role: name for role, name in passed_over.items() if role not in picks}


def _names_for(survey: Survey, role: str) -> list[str]:
    """Our own name, then the declared ones, or else those of the survey's services. Bands have their spellings."""
    declared = survey.names.get(role, []) + [
        in_band(name, band)
        for key, names in survey.names.items()
        if "{" in key
        for band in survey.bands
        if in_band(key, band) == role
        for name in names
    ]
    if survey.spellings and role in survey.band_roles:
        return declared
    return [role, *(declared or (each.columns[role] for each in survey.services if role in each.columns))]


def pick_described(
    header: Header, survey: Survey, picks: ColumnChoices, overrides: Mapping[str, str]
) -> ColumnChoices:
    """For roles that no name has filled, the column whose UCD and description fit that role alone, if one does."""
    used = {pick.name for pick in picks.values()}
    fitting: dict[str, list[str]] = {}
    for name, info in header.infos.items():
        if name in used or _ABOUT_ANOTHER_COLUMN.match(f"{name} {info.ucd}"):
            continue
        text = f"{info.ucd} {info.description}"
        roles = [role for role, patterns in survey.described.items() if _fits(text, **patterns)]
        if len(roles) == 1 and roles[0] not in (*picks, *overrides):
            fitting.setdefault(roles[0], []).append(name)
    return {role: header.pick(names[0]) for role, names in fitting.items() if len(names) == 1}


def _fits(text: str, has: list[str], lacks: str = "") -> bool:
    is_excluded = lacks and re.search(lacks, text, re.IGNORECASE)
    return not is_excluded and all(re.search(pattern, text, re.IGNORECASE) for pattern in has)


def _values_fit(header: Header, survey: Survey, role: str, pick: ColumnChoice) -> bool:
    """Whether the values are what the name suggests. A column of nulls is given the benefit of the doubt."""
    if role == "spec_z":
        return header.mostly_within(pick, 0, _HIGHEST_REDSHIFT)
    if role not in survey.looks_like:
        return True

    def tally(part: pa.ChunkedArray) -> tuple[int, int, list[str]]:
        texts, counts = _distinct_texts(part, role.endswith("_id"))
        is_stated = ~pc.is_in(texts, pa.array([*SAYS_NOTHING, None])).to_numpy()
        fits = pc.match_substring_regex(texts, f"^(?:{survey.looks_like[role]})$", ignore_case=True)
        words = (
            texts.filter(is_stated & np.isnan(as_floats(texts))).to_pylist() if role == "sdss_type" else []
        )
        return counts[is_stated].sum(), counts[is_stated & fits.fill_null(False).to_numpy()].sum(), words

    n_stated, n_fitting, words = 0, 0, set[str]()
    for more_stated, more_fitting, more_words in header.tallies(pick, tally):
        n_stated, n_fitting, words = n_stated + more_stated, n_fitting + more_fitting, words.union(more_words)
        if role != "sdss_type" and n_stated - n_fitting > (1 - _MOST) * header.table.n_rows + 1:
            return False  # The rest cannot outvote these.
    if words:  # Under "class" they are spectroscopic labels, and so they are under "type" if any is no shape.
        return fold_name(pick.name) == "type" and words <= _SHAPE_WORDS
    return bool(n_fitting >= _MOST * n_stated)


def _distinct_texts(part: pa.ChunkedArray, is_id: bool) -> tuple[pa.ChunkedArray, np.ndarray]:
    """Some values in capitals, with how often each comes. Whole-number ids are known by their length."""
    if is_id and pa.types.is_integer(part.type):
        ids = np.sort(part.drop_null().to_numpy())
        ids = ids[np.searchsorted(ids, 1) :].astype(np.uint64)
        n_shorter = np.searchsorted(ids, 10 ** np.arange(19, dtype=np.uint64))
        return pa.chunked_array([["1" * length for length in range(1, 20)]]), np.diff(
            n_shorter, append=len(ids)
        )
    if is_id:  # These seldom repeat.
        return pc.utf8_upper(as_text(part)), np.ones(len(part), int)
    distinct = pc.value_counts(part)
    return pc.utf8_upper(as_text(pa.chunked_array([distinct.field(0)]))), distinct.field(1).to_numpy()


def has_lost_digits(header: Header, pick: ColumnChoice) -> bool:
    """Spreadsheets keep 15 digits of an id at most, and write the rest as an exponent or as zeros."""
    n_ids, all_end_in_zeros = 0, True
    for part in header.values(pick):
        if pa.types.is_integer(part.type):
            ids = part.drop_null().to_numpy()
            ids = ids[ids != 0]
            if not (is_rounded := (ids > 10**16) & (ids % 1000 == 0)).all():
                return False
        else:
            texts = as_text(part).drop_null()
            texts = texts.filter(pc.not_equal(texts, "0"))
            if pa.types.is_floating(part.type) and not np.isnan(as_floats(texts)).all():
                return True
            if pc.any(pc.match_substring(texts, "e+", ignore_case=True)).as_py():
                return True
            is_rounded = pc.match_substring_regex(texts, r"^\d{14,}000$").to_numpy()
        n_ids, all_end_in_zeros = n_ids + len(is_rounded), all_end_in_zeros and bool(is_rounded.all())
    return n_ids > 1 and all_end_in_zeros


def is_hexadecimal(header: Header, pick: ColumnChoice) -> bool:
    """VizieR prints SDSS's flags as 16 hexadecimal digits. No decimal number has a letter, or starts with a 0."""
    if pa.types.is_integer(header.schema.field(pick.name).type):
        return False
    matches = (pc.match_substring_regex(as_text(part), r"^0.|[a-fA-F]") for part in header.values(pick))
    return any(pc.any(each).as_py() for each in matches)


def is_on_1998_scale(header: Header, picks: ColumnChoices) -> bool:
    """Before DR13, SDSS's extinction had other coefficients, and the ratio of g's to r's tells them apart."""
    if not {"extinction_g", "extinction_r"} <= picks.keys():
        return False
    in_g = in_r = 0
    for part in header.parts(picks["extinction_g"], picks["extinction_r"]):
        g, r = (as_floats(values_of(part, picks[f"extinction_{band}"]), np.float32) for band in "gr")
        usable = (g > 0) & (g < 99) & (r > 0) & (r < 99)
        # Whole numbers, so that the sums do not depend on the rows' order.
        in_g, in_r = (
            total + int(np.rint(each[usable] * 1e4).astype(int).sum())
            for total, each in ((in_g, g), (in_r, r))
        )
    old, new = (scale["g"] / scale["r"] for scale in (EXTINCTION_PER_EBV_1998, EXTINCTION_PER_EBV))
    return abs(in_g - old * in_r) < (new - old) / 2 * in_r
