"""What a user should be told of the columns that were taken from their table, and of those that were not."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vo_qsel.errors import InputError
from vo_qsel.io.arrow.frames import Frame
from vo_qsel.io.table_source import TableSource
from vo_qsel.options import Option
from vo_qsel.surveys.bands import in_band
from vo_qsel.surveys.columns.band_names import BandChoices, is_lookalike
from vo_qsel.surveys.columns.band_values import is_flux_unit, stated_system
from vo_qsel.surveys.columns.header import (
    ColumnChoice,
    ColumnChoices,
    Header,
    as_text,
    fold_name,
    is_text,
    is_unreadable,
)
from vo_qsel.surveys.columns.normalise import SCALE_OF_1998
from vo_qsel.surveys.columns.positions import named_pairs, position_option, read_degrees
from vo_qsel.surveys.declaration import declarations_folder, load_declared
from vo_qsel.surveys.roles import ASTROMETRIC_ROLES
from vo_qsel.surveys.survey import Survey
from vo_qsel.words import listed, number_of

_NOT_MAGNITUDES: dict[str, tuple[str | Option, ...]] = {
    r"(petro|fiber2?|dev|exp)mag[ugriz]?|[ugriz]pmag": (
        "holds Petrosian, fibre or profile-fit magnitudes, whose colours are not those that the models know. "
        "Use psfMag or modelMag; or to take these all the same, name them, as in ",
        Option("columns", {"model_{band}": "petroMag_{band}"}),
        ".",
    ),
    r"flux[ugriz]|[ugriz]flux|[ugri]": (
        "seems to hold fluxes. If they are SDSS's, give their unit, as in ",
        Option("columns", {"psf_{band}": "NAME_{band}:nanomaggies"}),
        ".",
    ),
    r"ug|gr|ri|iz": ("is a colour, and colours alone will not do: give all five magnitudes.",),
}
UNCLAIMED = "Not used, as their names do not say whose bands they are"


def why_no_magnitudes(header: Header) -> tuple[str | Option, ...]:
    """What a table has in place of SDSS magnitudes, as the parts of a message. Empty if that cannot be told."""
    for pattern, explanation in _NOT_MAGNITUDES.items():
        names = [name for name in header.names if re.fullmatch(pattern, fold_name(name))]
        if len(names) >= 4 or any(map(header.is_nested, names)):
            return (f"{names[0]!r} ", *explanation)
    return ()


def no_measurements_error(
    header: Header, survey: Survey, others: list[Survey], unclaimed: list[str]
) -> InputError:
    """For a table that was given as a survey's catalogue, and may be another's."""
    naming = ("name them, as in ", Option("columns", {survey.measurements[0]: "NAME"}), ".")
    why: tuple[str | Option, ...]
    if others or unclaimed:
        held = (
            f"is of {listed([each.label for each in others], 9)}"
            if others
            else "seems to be another survey's"
        )
        why = (f"Its photometry {held}. If some columns are {survey.label}'s all the same, ", *naming)
    else:
        why = (survey.name == "sdss" and why_no_magnitudes(header)) or ("To take some, ", *naming)
    return InputError(f"No {survey.label} measurements were recognised. {header.listing()} ", *why)


def no_bands_error(table: TableSource, held: Sequence[Survey]) -> InputError:
    """For a model that takes any declared band. ``held`` are the surveys whose measurements the table has."""
    header = Header(table)
    fetching = (
        " To look up a survey's photometry by position, give the table to select with ",
        Option("table"),
        ", and either go online or give that survey's file, as in ",
        Option("catalogs", {"sdss": "FILE"}),
        ".",
    )
    if labels := [survey.label for survey in held if is_lookalike(survey)]:
        return InputError(
            f"The table's photometry looks like that of {listed(labels, 9)}, whose bands are not declared. Declare "
            f"the survey in a TOML file in {declarations_folder()}, as docs/new-survey.md shows; or, if the "
            "bands are another's, name it with ",
            Option("survey", "NAME"),
            ".",
            *fetching,
        )
    labels = [survey.label for survey in load_declared().values() if survey.bands and not survey.whole]
    naming = (f"{header.listing()} Name them, as in ", Option("columns", {"psf_{band}": "NAME_{band}"}), ".")
    why = why_no_magnitudes(header) or (*naming, *fetching)
    return InputError(f"No magnitudes or fluxes of {listed(labels, 12)} were recognised. ", *why)


def survey_lines(
    header: Header, surveys: list[Survey], picks: ColumnChoices, bands: BandChoices, owner: Survey | None
) -> Iterator[str]:
    """For each survey: what was taken, in which system, and what was seen but not used."""
    taken = {pick.name for pick in picks.values()}
    for survey in surveys:
        seen = {pick.name for pick in bands.taken.get(survey.name, {}).values()}
        seen.update(bands.unused.get(survey.name, ()))
        unused = sorted(seen - taken, key=header.names.index)
        parts = [*_bands_taken(survey, picks)]
        others = [role for role in survey.measurements if role in picks.keys() - survey.band_roles]
        parts += [f"{role} from {picks[role]}" for role in others if not role.endswith("_limit")]
        if any(picks[role].unit == SCALE_OF_1998 for role in survey.roles if role in picks):
            parts.append("extinction rescaled from the coefficients of 1998 to those of 2011")
        taken_words = "; ".join(parts) or (
            "known only by name" if is_lookalike(survey) else "only upper limits"
        )
        yield f"{survey.label}: {taken_words}." + f" Not used: {listed(unused, 6)}." * bool(unused)
    if not owner and (unclaimed := [name for name in bands.unused[""] if name not in taken]):
        yield f"{UNCLAIMED}: {listed(unclaimed, 6)}."


def _bands_taken(survey: Survey, picks: ColumnChoices) -> Iterator[str]:
    for kind in survey.photometry:
        found = {band: picks[role] for band in survey.bands if (role := in_band(kind.value, band)) in picks}
        if not found:
            continue
        names = list(dict.fromkeys(pick.name for pick in found.values()))
        forms = dict.fromkeys(_form(survey, pick) for pick in found.values())
        has_errors = any(in_band(kind.error, band) in picks for band in found)
        yield (
            f"{', '.join(found)} from {names[0] if len(names) == 1 else f'{names[0]} to {names[-1]}'}, as "
            f"{'dereddened ' * kind.dereddened}{' and '.join(forms)} with{'' if has_errors else 'out'} errors"
        )


def _form(survey: Survey, pick: ColumnChoice) -> str:
    if is_flux_unit(pick.unit) or (survey.publishes == "fluxes" and not pick.unit):
        return f"fluxes ({pick.unit or 'nanomaggies'})"
    if survey.system == "Vega" and stated_system(pick.unit) == "AB":
        return "AB magnitudes, turned into Vega ones,"
    return f"{survey.system} magnitudes"


def scope_to_survey(survey: Survey | None, option: Option) -> Option:
    """Advice on a survey's positions must name the survey, since a bare ``ra`` is about the primary table."""
    if survey is None or option.keyword != "columns" or not isinstance(option.value, Mapping):
        return option
    scoped = {role: f"{survey.name}.{role}" for role in ("ra", "dec")}
    return Option("columns", {scoped.get(role, role): name for role, name in option.value.items()})


def column_notes(header: Header, picks: ColumnChoices, owner: Survey | None) -> Iterator[str]:
    """The notes on a table's chosen columns. ``owner`` is the survey whose catalogue it is, if it is one."""
    if (pick := picks.get("pmra")) and pick.unit == "arcsec/yr" and not header.pick(pick.name).unit:
        yield (
            f"The motions in {pick.name!r} were read as arcsec/yr. "
            f"If that is wrong, give {Option('columns', {'pmra': f'{pick.name}:mas/yr'})}, and likewise pmdec."
        )
    if not owner or "pmra_err" in owner.roles:
        yield from notes_on_bare_motions(picks)
    if "ra" in picks:
        yield from _notes_on_positions(header, picks, owner)
    for kind in ("psf", "model"):
        bands = [band for band in "ugriz" if f"{kind}_{band}" in picks]
        if 0 < len(bands) < 5:
            yield f"Only the bands {', '.join(bands)} were found for SDSS {kind} magnitudes."
    yield from _notes_on_unreadable_cells(header, picks)


def notes_on_bare_motions(picks: ColumnChoices) -> Iterator[str]:
    bare = [role for role in ("parallax", "pmra", "pmdec") if role in picks and f"{role}_err" not in picks]
    if bare:
        yield (
            f"The scores do without {listed([repr(picks[role].name) for role in bare])}, for want of errors. Add "
            f"Gaia's, or name them, as in {Option('columns', {f'{bare[0]}_err': 'NAME'})}."
        )


def _notes_on_positions(header: Header, picks: ColumnChoices, owner: Survey | None) -> Iterator[str]:
    ra_name, dec_name = picks["ra"].name, picks["dec"].name
    if not (frame := Frame.parse(picks["ra"].frame)).is_icrs:
        yield f"The positions in {ra_name!r} and {dec_name!r} were converted to ICRS from {frame}."
    if frame.is_equatorial and _may_be_hours(header, picks):
        yield (
            f"{ra_name!r} was read as degrees, but it stays below 24 while the declinations range widely. "
            f"If it is in hours, give {scope_to_survey(owner, position_option(f'{ra_name}:h', dec_name))}."
        )
    others = [
        (pair["ra"].name, pair["dec"].name) for pair in named_pairs(header) if pair["ra"].name != ra_name
    ]
    if others and (n_null := _count_blanks(header, ra_name)):
        for ra, dec in others:
            if _count_blanks(header, ra) < n_null:
                yield (
                    f"{number_of(n_null, 'row has', 'rows have')} no position in {ra_name!r}. More have one in {ra!r}: "
                    f"to use that, give {scope_to_survey(owner, position_option(ra, dec))}."
                )
                break


def _may_be_hours(header: Header, picks: ColumnChoices) -> bool:
    """Decimal hours look like a tall, narrow patch of sky beside RA 0. So does the head of a sorted catalogue."""
    if picks["ra"].unit or "ra_minutes" in picks or is_text(header.schema.field(picks["ra"].name).type):
        return False
    n_rows, extremes = 0, []
    for part in header.parts(*(pick for role, pick in picks.items() if role in ("ra", "dec", "dec_sign"))):
        ra, dec = (read_degrees(part, picks, role) for role in ("ra", "dec"))
        if (ra > 24).any():
            return False
        if (usable := (ra >= 0) & (np.abs(dec) <= 90)).any():
            n_rows += usable.sum()
            extremes += [(extreme(ra[usable]), extreme(dec[usable])) for extreme in (np.min, np.max)]
    ra_span, dec_span = np.ptp(extremes, axis=0) if n_rows >= 10 else (0, 0)
    return bool(ra_span > 1 and dec_span > max(20, 2 * ra_span))


def _count_blanks(header: Header, name: str) -> int:
    return sum(part[name].null_count for part in header.parts(ColumnChoice(name)))


def _notes_on_unreadable_cells(header: Header, picks: ColumnChoices) -> Iterator[str]:
    """Cells such as "<15.2" are read as missing."""
    notes = []
    numeric = {
        field.name
        for survey in load_declared().values()
        for field in survey.payload
        if pa.types.is_floating(field.type)
    }
    for role, pick in picks.items():
        is_number = role in numeric or (role in ASTROMETRIC_ROLES and role != "epoch")
        if not (is_number and is_text(header.schema.field(pick.name).type)):
            continue
        n_odd, examples = 0, list[str]()
        for part in header.parts(*(picks.values() if role in ("ra", "dec") else [pick])):
            cells = part[pick.name]
            is_odd = (
                np.isnan(read_degrees(part, picks, role)) if role in ("ra", "dec") else is_unreadable(cells)
            )
            odd = as_text(cells.filter(is_odd)).drop_null()
            n_odd, examples = n_odd + len(odd), examples + [pc.min(odd).as_py()] * bool(len(odd))
        if n_odd:
            notes.append(
                f"{pick.name!r} has cells that are not numbers ({n_odd:,}), such as {min(examples)!r}."
            )
    yield from dict.fromkeys(notes)  # One column may hold both coordinates.
