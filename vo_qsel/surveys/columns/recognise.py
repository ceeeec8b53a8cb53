"""Turning anybody's table into one with our declared columns."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import NamedTuple

import pyarrow as pa

from vo_qsel.errors import InputError
from vo_qsel.io.table_source import TableSource
from vo_qsel.options import Option
from vo_qsel.surveys.bands import in_band
from vo_qsel.surveys.columns.astrometry import pick_astrometry
from vo_qsel.surveys.columns.band_names import BandChoices, BandPicker, is_lookalike, known_surveys
from vo_qsel.surveys.columns.column_warnings import column_notes, no_measurements_error, survey_lines
from vo_qsel.surveys.columns.header import ColumnChoices, Header, chosen_names, fold_name
from vo_qsel.surveys.columns.normalise import HEXADECIMAL, MATCH_RESULTS, SCALE_OF_1998, convert
from vo_qsel.surveys.columns.other_columns import (
    has_lost_digits,
    is_hexadecimal,
    is_on_1998_scale,
    pick_by_name,
    pick_described,
)
from vo_qsel.surveys.columns.positions import named_pairs, no_positions_error
from vo_qsel.surveys.declaration import load_declared
from vo_qsel.surveys.roles import ASTROMETRIC_ROLES
from vo_qsel.surveys.survey import Survey

_LONG_IDS = ("sdss_id", "spec_id", "gaia_id", "ps1_id", "legacy_id")
_MEANINGFUL_ALONE = ("sdss_id", "spec_id", "spec_class", "spec_z", "spec_z_warning")


class Reading(NamedTuple):
    """How a table is to be read. `normalise.convert` applies the choices to any of its rows."""

    choices: ColumnChoices
    notes: list[str]
    """What may be amiss: columns passed over, and cells that cannot be read."""
    by_survey: list[str]
    """A line for each survey that the table holds: what is taken, in which system, and what is not used."""
    surveys: list[Survey]
    """Those whose measurements it holds, with any that is known only by name."""
    question: InputError | None
    """What the user must settle before anything is scored by its bands. Until then those columns are not taken."""

    @property
    def has_bands(self) -> bool:
        """Whether some declared band was read. Beside a lookalike's, which are not read, it must be an optical one."""
        bands = [band for each in self.surveys if not is_lookalike(each) for band in each.bands.values()]
        read = [band for band in bands if any(each.value in self.choices for each in band.columns)]
        return any(band.wavelength_um < 1 for band in read) or bool(
            read and not any(map(is_lookalike, self.surveys))
        )


class Recognised(NamedTuple):
    sources: pa.Table
    """Declared columns, for the same rows in the same order."""
    taken: dict[str, str]
    """Their column for each of ours."""
    notes: list[str]


def recognise(
    table: pa.Table,
    overrides: Mapping[str, str] = {},
    survey: Survey | None = None,
    bands_of: str | None = None,
) -> Recognised:
    """A table in memory under our columns. The parameters are those of `pick_columns`."""
    reading = pick_columns(table, overrides, survey, bands_of)
    sources = convert(table, reading.choices, [survey] if survey else load_declared().values())
    return Recognised(sources, taken_names(reading.choices), reading.notes)


def taken_names(picks: ColumnChoices) -> dict[str, str]:
    return {role: str(pick) for role, pick in picks.items()}


def pick_columns(
    table: TableSource | pa.Table,
    overrides: Mapping[str, str] = {},
    survey: Survey | None = None,
    bands_of: str | None = None,
    must_settle: bool = True,
) -> Reading:
    """Find the columns of every survey that a table holds, or only of the one whose catalogue it is.

    Parameters
    ----------
    overrides
        ``{ours: theirs}``. Theirs may end in ``:UNIT``, or be empty for no column. Both may hold ``{band}``.
    bands_of
        The survey whose bands bare names such as ``gmag`` are: the user's ``survey`` option.
    must_settle
        Whether doubt about whose bands some columns are is raised. If not, it is the reading's ``question``.

    Raises
    ------
    InputError
        If columns could mean two things, or a catalogue's positions or measurements are not found.
    """
    known = known_surveys(survey)
    tags = {fold_name(word): each.name for each in known for word in (each.name, each.prefix, each.label)}
    header, survey = Header(table, tags), survey and next(each for each in known if each.name == survey.name)
    wanted = [survey] if survey else [each for each in known if not is_lookalike(each)]
    overrides = expand_overrides(overrides, wanted)
    if survey and header.find("angDist") and (pairs := named_pairs(header)) and "ra" not in overrides:
        # CDS XMatch puts the positions that were sent to it first, and the survey's own after them.
        overrides = {role: pick.name for role, pick in pairs[-1].items()} | overrides
    astrometry = pick_astrometry(header, overrides)
    named = {role: pick for each in wanted for role, pick in _named_columns(header, each, overrides).items()}
    if any("psf_u" in each.roles for each in wanted):
        _refuse_lost_case(header, overrides)
    bands = BandPicker(header, known, named, overrides, survey_of_bands(bands_of, known), survey).pick()
    if bands.question and must_settle and not survey:
        raise bands.question
    picks, notes = _with_other_columns(header, wanted, astrometry, named, bands, overrides, survey)
    if survey:
        picks |= pick_described(header, survey, picks, overrides)
    if not (survey and survey.whole):
        picks = _settle_by_values(header, picks, overrides, notes)

    def is_held(each: Survey) -> bool:
        if each in wanted:
            return not each.whole and not picks.keys().isdisjoint(each.detection_columns)
        return bool(each.bands and {*chosen_names(bands.taken.get(each.name, {}))} - {*chosen_names(picks)})

    held = list(filter(is_held, known))
    if survey and not survey.whole:
        if "ra" not in picks:
            raise no_positions_error(header)
        if picks.keys().isdisjoint(survey.detection_columns):
            raise no_measurements_error(header, survey, held, bands.unused[""])
        held = [survey]
    notes = [*dict.fromkeys(notes), *column_notes(header, picks, survey)]
    return Reading(picks, notes, list(survey_lines(header, held, picks, bands, survey)), held, bands.question)


def survey_of_bands(typed: str | None, known: Iterable[Survey]) -> Survey | None:
    if not typed:
        return None
    with_bands = [each for each in known if each.bands]
    for each in with_bands:
        if fold_name(typed) in map(fold_name, (each.name, each.prefix, each.label)):
            return each
    choices = ", ".join(each.name for each in with_bands)
    raise InputError(Option("survey", typed), f" names no survey with bands. Choose from {choices}.")


def _refuse_lost_case(header: Header, overrides: Mapping[str, str]) -> None:
    capitals = [name for name in header.names if re.fullmatch(r"[UGRIZ]PMAG", name)]
    if len(capitals) > 2 and not any(role.startswith("psf_") for role in overrides):
        raise InputError(
            f"The column {capitals[0]!r} has lost the letter case that tells VizieR's PSF magnitude (upmag) "
            "from its Petrosian one (uPmag). If these are PSF magnitudes, give ",
            Option("columns", {"psf_{band}": "{BAND}PMAG"}),
            "; if not, ",
            Option("columns", {"psf_{band}": ""}),
            ".",
        )


def _named_columns(header: Header, survey: Survey, overrides: Mapping[str, str]) -> ColumnChoices:
    """The user's choices for a survey. Of a vector with an element for each band, a band's role takes its own."""
    named = header.demand_all([*survey.roles, *_match_results(survey)], overrides)
    for role, pick in named.items():
        places = [place for place, band in enumerate(survey.bands) if band in role.split("_")]
        if (
            places
            and not role.startswith("spec_")
            and (header.is_nested(pick.name) or header.is_vector(pick.name, len(survey.bands)))
        ):
            named[role] = pick._replace(element=places[0])
    return {role: pick for role, pick in named.items() if role not in ASTROMETRIC_ROLES}


def _with_other_columns(
    header: Header,
    surveys: list[Survey],
    astrometry: ColumnChoices,
    named: ColumnChoices,
    bands: BandChoices,
    overrides: Mapping[str, str],
    owner: Survey | None,
) -> tuple[ColumnChoices, list[str]]:
    """Every choice, in the order of the declarations, and notes on the columns that were passed over."""
    picks, passed_over = astrometry | named, dict[str, str]()
    spare: set[str] = set()
    for each in (each for each in surveys if each.bands and each.name in bands.taken):
        picks |= bands.taken[each.name]
        spare.update(bands.unused[each.name])
    # A survey whose bands are there has the first claim on a common name, such as objID.
    for each in sorted(surveys, key=lambda each: each.name not in bands.taken):
        used = spare.union(chosen_names(picks))
        roles = [role for role in (*each.roles, *_match_results(each)) if role not in ASTROMETRIC_ROLES]
        free = [role for role in roles if role not in picks and role not in overrides]
        found, unfit = pick_by_name(header, each, free, picks, used)
        if owner or not each.detection_columns.isdisjoint(found | picks):
            passed_over |= unfit
        else:  # Names like "mode" and "designation" mean nothing without the survey's measurements.
            alone = () if each.whole else (*_MEANINGFUL_ALONE, *["map_ebv"] * bool(bands.taken))
            found = {role: pick for role, pick in found.items() if role in (pick.name, *alone)}
        picks |= found
    used = set(chosen_names(picks))
    notes = [
        f"{name!r} was not taken as {role}: its values do not look like that."
        for role, name in passed_over.items()
        if name not in used and fold_name(name) not in ("name", "designation")
    ]
    order = [*astrometry, *(role for each in surveys for role in (*each.roles, *_match_results(each)))]
    return {role: picks[role] for role in order if role in picks}, notes


def _settle_by_values(
    header: Header, picks: ColumnChoices, overrides: Mapping[str, str], notes: list[str]
) -> ColumnChoices:
    """The choices, with the units that only their values or their neighbours can tell. Adds to ``notes``."""
    picks = dict(picks)
    has_spectra = not picks.keys().isdisjoint(("spec_class", "spec_id", "spec_z_warning"))
    z = picks.get("spec_z")
    if z and not (has_spectra or "spec_z" in overrides or "sp" in z.name.lower()):
        notes.append(
            f"{picks.pop('spec_z').name!r} is not taken as a spectroscopic redshift, as no class comes with it. "
            f"If it is one, give {Option('columns', {'spec_z': z.name})}."
        )
    for role in _LONG_IDS:
        if role in picks and has_lost_digits(header, picks[role]):
            notes.append(
                f"The ids in {picks.pop(role).name!r} have lost digits, as in a spreadsheet: not used."
            )
    # CatWISE's motions have Gaia's names at VizieR, but are in arcsec/yr, and are mostly noise.
    is_gaias = (
        picks.keys() & {"parallax", "gaia_g"} and "pmra" in picks and "arcsec" not in picks["pmra"].unit
    )
    if "catwise_w1" in picks and not (is_gaias or "pmra" in overrides):
        picks = {role: pick for role, pick in picks.items() if not role.startswith("pm")}
    if "sdss_flags" in picks and is_hexadecimal(header, picks["sdss_flags"]):
        picks["sdss_flags"] = picks["sdss_flags"]._replace(unit=HEXADECIMAL)
    if is_on_1998_scale(header, picks):
        picks |= {
            role: pick._replace(unit=SCALE_OF_1998) for role, pick in picks.items() if "extinction_" in role
        }
    return picks


def expand_overrides(overrides: Mapping[str, str], surveys: Iterable[Survey]) -> dict[str, str]:
    """Overrides with ``{band}`` filled in and every role checked."""
    roles = [*ASTROMETRIC_ROLES]
    plain: dict[str, str] = {}
    bands: list[str] = []
    for survey in surveys if overrides else ():
        bands += survey.bands
        roles += [*survey.roles, *_match_results(survey)]
        for key, name in overrides.items():
            pairs = ((in_band(key.lower(), band), in_band(name, band)) for band in survey.bands)
            plain |= {role: name for role, name in pairs if "{" in key and role in survey.roles}
    for key, name in overrides.items():
        if key.lower() in roles:
            plain[key.lower()] = name
        elif not any(in_band(key.lower(), band) in plain for band in bands if "{" in key):
            close = [role for role in roles if key.lower() in role.split("_")][:4]
            close = close or get_close_matches(key.lower(), roles, n=4, cutoff=0.4)
            raise InputError(
                "In ",
                Option("columns", {key: name}),
                f", {key!r} is none of our columns. "
                f"Ours comes first, as in ra=RAJ2000. The nearest are: {', '.join(close or roles[:2])}.",
            )
    return plain


def _match_results(survey: Survey) -> list[str]:
    """What an earlier run, or the user's own cross-match, says of a counterpart."""
    return (
        [] if survey.whole or survey.lists_repeats else [f"{survey.prefix}_{part}" for part in MATCH_RESULTS]
    )
