"""Turning anybody's table into one with our declared columns."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from vo_qsel.archives.converting import convert, is_ab
from vo_qsel.archives.picking import pick_survey
from vo_qsel.archives.surveys import Survey, in_band, load_declared
from vo_qsel.errors import InputError
from vo_qsel.tables.columns import Header, Pick, Picks, as_text, is_text, is_unreadable, sample_of
from vo_qsel.tables.declared import declared_fields
from vo_qsel.tables.positions import ASTROMETRIC_ROLES, named_pairs, no_positions_error, pick_astrometry
from vo_qsel.tables.sexagesimal import parse_degrees

_LONG_IDS = ("sdss_id", "spec_id", "gaia_id")
_MEANINGFUL_ALONE = ("sdss_id", "spec_id", "spec_class", "spec_z", "spec_z_warning")
_MATCH_RESULTS = ("status", "sep", "p_match")


class Recognised(NamedTuple):
    sources: pa.Table
    """Declared columns, for the same rows in the same order."""
    taken: dict[str, str]
    """Their column for each of ours."""
    notes: list[str]
    """What the user should know: columns passed over, and values read in another unit or system."""


def recognise(table: pa.Table, overrides: Mapping[str, str] = {}, survey: Survey | None = None) -> Recognised:
    """Find a survey's columns, or with no survey those of every survey that the table holds.

    Parameters
    ----------
    overrides
        ``{ours: theirs}``. Theirs may end in ``:UNIT``, or be empty for no column.
        Both may hold ``{band}``.

    Raises
    ------
    InputError
        If a column is ambiguous, or a given survey's positions or measurements are not found.
    """
    picks, notes = pick_columns(table, overrides, survey)
    sources = convert(table, picks, [survey] if survey else load_declared().values())
    return Recognised(sources, taken_names(picks), notes)


def taken_names(picks: Picks) -> dict[str, str]:
    return {role: str(pick) for role, pick in picks.items()}


def pick_columns(
    table: pa.Table, overrides: Mapping[str, str] = {}, survey: Survey | None = None
) -> tuple[Picks, list[str]]:
    """The choices that `recognise` makes, which can then be applied to other rows of the same table."""
    header = Header(table.schema)
    surveys = [survey] if survey else list(load_declared().values())
    overrides = expanded(overrides, surveys)
    if survey and header.find("angDist") and (pairs := named_pairs(header)) and "ra" not in overrides:
        # CDS XMatch puts the positions that were sent to it first, and the survey's own after them.
        overrides = {role: pick.name for role, pick in pairs[-1].items()} | overrides
    picks = pick_astrometry(table, header, overrides)
    notes = []
    for each in surveys:
        used = {pick.name for role, pick in picks.items() if role not in each.roles}
        found, passed_over = pick_survey(table, header, each, overrides, used)
        found = {role: picks.get(role, pick) for role, pick in found.items() if role not in ASTROMETRIC_ROLES}
        if survey or (found | picks).keys() & set(each.measurements):
            notes += passed_over
        else:  # Names like "mode" and "designation" mean nothing without the survey's measurements.
            found = {role: pick for role, pick in found.items() if _stands_alone(each, role, pick, overrides)}
        picks |= found
        if not survey:
            picks |= _pick_match_results(header, each, overrides)
    if survey:
        _require(header, picks, survey)
    for role in _LONG_IDS:
        if role in picks and _is_rounded(table, picks[role]):
            notes.append(
                f"The ids in {picks.pop(role).name!r} have lost digits, as in a spreadsheet: not used."
            )
    return picks, [
        *dict.fromkeys(notes),
        *_remarks(table, header, picks, surveys),
        *_non_numbers(table, picks),
    ]


def expanded(overrides: Mapping[str, str], surveys: Iterable[Survey]) -> dict[str, str]:
    """Overrides with ``{band}`` filled in and every role checked."""
    roles = [*ASTROMETRIC_ROLES]
    plain: dict[str, str] = {}
    for survey in surveys:
        roles += [*survey.roles, *_match_results(survey)]
        for key, name in overrides.items():
            pairs = ((in_band(key.lower(), band), in_band(name, band)) for band in survey.ab_offsets)
            plain |= {role: name for role, name in pairs if "{" in key and role in survey.roles}
    for key, name in overrides.items():
        if key.lower() in roles:
            plain[key.lower()] = name
        elif not any(in_band(key.lower(), band) in plain for band in ("u", "j", "w1") if "{" in key):
            close = get_close_matches(key.lower(), roles, n=4, cutoff=0.4)
            raise InputError(
                f"In --column {key}={name}, {key!r} is none of our columns. "
                f"Ours comes first, as in ra=RAJ2000. The nearest are: {', '.join(close or roles[:2])}."
            )
    return plain


def _stands_alone(survey: Survey, role: str, pick: Pick, overrides: Mapping[str, str]) -> bool:
    return pick.name == role or role in overrides or (role in _MEANINGFUL_ALONE and not survey.whole)


def _match_results(survey: Survey) -> list[str]:
    return [role for part in _MATCH_RESULTS if (role := f"{survey.prefix}_{part}") in declared_fields()]


def _pick_match_results(header: Header, survey: Survey, overrides: Mapping[str, str]) -> Picks:
    roles = _match_results(survey)
    found = {role: pick for role in roles if role not in overrides and (pick := header.find(role))}
    return found | header.demand_all(roles, overrides)


def _require(header: Header, picks: Picks, survey: Survey) -> None:
    if "ra" not in picks and not survey.whole:
        raise no_positions_error(header)
    if not picks.keys() & set(survey.measurements) and not survey.whole:
        raise InputError(
            f"No {survey.label} measurements were recognised. {header.listing()} "
            f"Name them, as in --column {survey.measurements[0]}=NAME."
        )


def _is_rounded(table: pa.Table, pick: Pick) -> bool:
    """Spreadsheets keep 15 digits at most, and write the rest as an exponent or as zeros."""
    sample = sample_of(table, pick)
    if pa.types.is_floating(sample.type):
        return len(sample) > 0
    ids = [text for text in as_text(sample).to_pylist() if text and text != "0"]
    if any("e+" in text.lower() for text in ids):
        return True
    return len(ids) > 1 and all(len(text) > 15 and not text[15:].strip("0") for text in ids)


def _remarks(table: pa.Table, header: Header, picks: Picks, surveys: list[Survey]) -> Iterator[str]:
    for survey in surveys:
        for band, offset in survey.ab_offsets.items():
            if (pick := picks.get(f"{band}_mag")) and is_ab(table, pick):
                yield f"{pick.name!r} says that it is AB: {offset} was taken off to give {survey.system}."
    if (pick := picks.get("pmra")) and pick.unit == "arcsec/yr" and not header.pick(pick.name).unit:
        yield (
            f"The motions in {pick.name!r} were read as arcsec/yr. "
            f"If that is wrong, give --column pmra={pick.name}:mas/yr, and likewise pmdec."
        )
    if "ra" in picks and (n_null := table[picks["ra"].name].null_count):
        for ra, dec in ((pair["ra"].name, pair["dec"].name) for pair in named_pairs(header)):
            if table[ra].null_count < n_null:
                yield (
                    f"{n_null:,} rows have no position in {picks['ra'].name!r}. More have one in {ra!r}: "
                    f"to use that, give --column ra={ra} --column dec={dec}."
                )
                break
    for kind in ("psf", "model"):
        bands = [band for band in "ugriz" if f"{kind}_{band}" in picks]
        if 0 < len(bands) < 5:
            yield f"Only the bands {', '.join(bands)} were found for SDSS {kind} magnitudes."


def _non_numbers(table: pa.Table, picks: Picks) -> Iterator[str]:
    """Cells such as "<15.2" are read as missing, which the user should know."""
    for role, pick in picks.items():
        field, cells = declared_fields().get(role), table[pick.name]
        if not (field and pa.types.is_floating(field.type) and role != "epoch" and is_text(cells.type)):
            continue
        odd = cells.filter(is_unreadable(cells))
        if role in ("ra", "dec"):
            odd = odd.filter(np.isnan(parse_degrees(odd, in_hours=False)))
        if len(odd):
            yield f"{pick.name!r} has cells that are not numbers ({len(odd):,}), such as {str(odd[0])!r}."
