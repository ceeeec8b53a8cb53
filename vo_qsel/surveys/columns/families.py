"""The families of a table's columns: those that spell one survey's bands in one way, as ``gmag`` to ``ymag`` do."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from vo_qsel.surveys.bands import BandColumns, Spelling, in_band
from vo_qsel.surveys.columns.band_values import is_flux_unit
from vo_qsel.surveys.columns.header import ColumnChoice, Header, Name, fold_name
from vo_qsel.surveys.survey import Survey

GENERIC = ("{band}mag", "mag_{band}", "{band}")
"""How anybody may write any survey's magnitudes."""
_GENERIC_ERRORS = ("err_{band}", "{band}_err", "e_{band}", "magerr_{band}", "{band}_snr:snr")
ERRORS_BY_VALUE = ("e_{}", "{}_err", "{}_error", "err_{}", "{}_ivar:ivar", "{}_snr:snr")
_FAINTEST_MAG, _LEAST_Z_MAG = 50, 8
"""No source is so bright, nor any quasar so far, that a z could be either a magnitude or a redshift."""


class Family(NamedTuple):
    survey: Survey
    spelling: Spelling
    columns: dict[str, ColumnChoice]
    """By band."""
    tag: str = ""
    beyond: frozenset[str] = frozenset()
    """Columns of the same spelling for bands that the survey lacks, such as a y beside SDSS's ugriz."""

    @property
    def names(self) -> set[str]:
        return {choice.name for choice in self.columns.values()}

    @property
    def published(self) -> BandColumns | None:
        """Our columns that it fills, unless it is no photometry, as extinction is not."""
        return next((kind for kind in self.survey.photometry if kind.value == self.spelling.fills), None)


@lru_cache(maxsize=64)
def _spellings(photometry: tuple[BandColumns, ...], declared: tuple[Spelling, ...]) -> tuple[Spelling, ...]:
    """Those that a survey declares, then our own names, then the generic ones."""
    own = [Spelling(kind.value, fills=kind.value) for kind in photometry]
    fills = next((each.fills for each in declared if each.value == "{band}"), "")
    undeclared = (name for name in GENERIC if all(name != each.value for each in declared))
    generic = [Spelling(name, _GENERIC_ERRORS, fills, bare=True) for name in undeclared]
    return tuple(
        replace(each, fills=each.fills or photometry[0].value) for each in (*declared, *own, *generic)
    )


def find_families(header: Header, survey: Survey, known: Sequence[Survey]) -> Iterator[Family]:
    written = {band: band for band in survey.bands}
    for other in known:
        if other.bands.keys() > survey.bands.keys() and len(other.bands) == len(survey.bands) + 1:
            written |= {band: band for band in other.bands}
    written |= {text: name for name, band in survey.bands.items() for text in band.also_written}
    for spelling in _spellings(survey.photometry, survey.spellings) if survey.bands else ():
        template = spelling.value.partition(":")[0]
        if template == "ucd":
            found = ((band, header.find(in_band(spelling.value, band))) for band in survey.bands)
            if columns := {band: choice for band, choice in found if choice}:
                yield Family(survey, spelling, columns)
        elif template.endswith("[]"):
            yield from _vectors(header, Family(survey, spelling, {}))
        elif not header.by_stem.keys().isdisjoint(_stems(template, tuple(written))):
            yield from _by_style(header, Family(survey, spelling, {}), written)


def _vectors(header: Header, blank: Family) -> Iterator[Family]:
    """A column with a value for each band, or the same as TOPCAT spreads it out: ``PSFMAG_1`` to ``PSFMAG_5``."""
    (stem, _, unit), bands = blank.spelling.value.partition(":"), blank.survey.bands
    names = header.with_stem(stem, blank.survey.name)
    for name in (each for each in names if header.is_vector(each.column, len(bands))):
        choice = header.pick(name.column, unit)
        yield blank._replace(columns={band: choice._replace(element=at) for at, band in enumerate(bands)})
    spread = sorted((name for name in names if name.tag.isdigit()), key=lambda name: name.tag)
    if len(spread) == len(bands):
        choices = (header.pick(name.column, unit) for name in spread)
        yield blank._replace(columns=dict(zip(bands, choices, strict=True)))


@lru_cache(maxsize=1024)
def _stems(template: str, bands: tuple[str, ...]) -> list[str]:
    return [fold_name(in_band(template, band)) for band in bands]


def _by_style(header: Header, blank: Family, written: Mapping[str, str]) -> Iterator[Family]:
    """Letter case and underscores tell SDSS's ``gmag`` from Gaia's ``Gmag`` or ``g_mag`` in the same table."""
    survey, spelling = blank.survey, blank.spelling
    template, _, unit = spelling.value.partition(":")
    unit = unit or unit_by_name(survey, template, spelling.bare)
    styles: dict[tuple[bool, int], list[tuple[str, Name]]] = {}
    for text, band in written.items():
        for name in header.with_stem(in_band(template, text), survey.name):
            if header.is_nested(name.column) or (spelling.exact and name.stem != in_band(template, band)):
                continue
            # Beside the survey's name alone, as in z_sdss, a z may be a redshift.
            may_be_redshift = band == "z" and fold_name(in_band(template, "")) == fold_name(survey.name)
            is_tested = spelling.bare or band not in survey.bands or may_be_redshift
            choice = header.pick(name.column, unit)
            if blank.published and is_tested and not is_flux_unit(choice.unit):
                least = (
                    _LEAST_Z_MAG if band == "z" or band not in survey.bands else survey.bands[band].valid[0]
                )
                if not header.mostly_within(choice, least, _FAINTEST_MAG, spelling.last_resort):
                    continue
            style = _in_capitals(name.stem, template), name.stem.count("_") * spelling.bare
            styles.setdefault(style, []).append((band, name))
    for members in styles.values():
        for tag, names in _by_table(header, members).items():
            columns = {band: header.pick(names[band], unit) for band in survey.bands if band in names}
            beyond = frozenset(name for band, name in names.items() if band not in columns)
            if len(columns) >= spelling.fewest_bands:
                own_spelling = replace(spelling, bare=False) if tag == survey.name else spelling
                yield Family(survey, own_spelling, columns, tag, beyond)


def unit_by_name(survey: Survey, name: str, is_bare: bool = False) -> str:
    """Values with no unit are of the survey's own kind, unless it publishes fluxes and they are named as magnitudes."""
    return "mag" * (survey.publishes == "fluxes" and bool(is_bare or re.search("(?i)mag(?!g)", name)))


def _by_table(header: Header, members: list[tuple[str, Name]]) -> dict[str, dict[str, str]]:
    """For each tag, each band's column.

    A join tags only the names that both tables have, as in ``umag gmag_1 ... gmag_2 ... ymag``. Any other column
    belongs with the nearest of those.
    """
    shared = {band for band, name in members if name.is_joined}
    shared -= {band for band, name in members if not name.tag}
    tables: dict[str, dict[str, str]] = {}
    for band, name in members:
        tag = name.tag
        if shared and not tag:
            placed = (other for other_band, other in members if other_band in shared)
            tag = min(placed, key=lambda other: header.distance(other.column, [name.column])).tag
        tables.setdefault(tag, {}).setdefault(band, name.column)
    return tables


def _in_capitals(name: str, template: str) -> bool:
    """Whether a column that answers to a template writes its band as a capital."""
    place = len(fold_name(re.split(r"\{band\}", template, flags=re.IGNORECASE)[0]))
    return re.sub(r"[\W_]", "", name)[place : place + 1].isupper()


def error_column(header: Header, family: Family, band: str) -> ColumnChoice | None:
    """The error that goes with one of a family's columns."""
    survey, spelling, value = family.survey, family.spelling, family.columns[band]
    stem = spelling.value.partition(":")[0].removesuffix("[]")
    texts = (band, *survey.bands[band].also_written)
    twins = [name for text in texts for name in header.with_stem(in_band(stem, text), survey.name)]
    own = next((name for name in twins if name.column == value.name), Name(value.name, value.name))
    errors = (*spelling.errors, *(pattern.format(stem) for pattern in ERRORS_BY_VALUE))
    if family.published and value.name in survey.band_roles:  # Our error goes with our value.
        errors = (family.published.error, *errors)

    def has_its_shape(name: str) -> bool:
        return (
            not header.is_nested(name) if value.element is None else header.is_vector(name, len(survey.bands))
        )

    for template in (*errors, family.published.error) if family.published else ():
        name, _, unit = template.partition(":")
        for found in (each for text in texts for each in header.with_stem(in_band(name, text), survey.name)):
            if found.column == value.name or not has_its_shape(found.column):
                continue
            has_other_case = _in_capitals(found.stem, name) != _in_capitals(own.stem, stem)
            if has_other_case and (spelling.bare or spelling.exact):
                continue
            nearest = min(twins or [own], key=lambda twin: header.distance(twin.column, [found.column]))
            if found.tag == own.tag or (not found.tag and own.tag != survey.name and nearest == own):
                return header.pick(found.column, unit)._replace(element=value.element)
    return header.first(pattern.format(value.name) for pattern in ERRORS_BY_VALUE) if own.tag else None
