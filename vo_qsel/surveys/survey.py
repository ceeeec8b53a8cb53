"""What is known of a survey: its bands, its services, its columns' names, its astrometry and its footprint."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import pyarrow as pa
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from vo_qsel.io.arrow.metadata import ColumnInfo
from vo_qsel.io.column_registry import ARROW_TYPES, declared_fields
from vo_qsel.surveys.bands import Band, BandColumns, Condition, Rules, Spelling, in_band
from vo_qsel.validation import from_entries

ALL_SKY = "all-sky"


@dataclass(frozen=True)
class Service:
    """One place that holds a survey, with its limits on queries."""

    name: str
    url: str
    """Empty if the service is turned off; its column names still serve for files and mirrors."""
    table: str
    """As it is written in a query, with any quotes."""
    release: str = ""
    releases: list[int] = field(default_factory=list)
    """Of a SkyServer. If the URL ends in the first, the others are tried next, at the same site."""
    columns: dict[str, str] = field(default_factory=dict)
    """Their name for each of our roles, as ``NAME`` or ``NAME:USUAL_UNIT``."""
    protocol: Literal["tap", "skyserver"] = "tap"
    cone: str = "1 = CONTAINS(POINT('ICRS', {ra}, {dec}), CIRCLE('ICRS', {centre}, {radius}))"
    """How it is asked in ADQL for the rows within a radius, in degrees."""
    where: str = ""
    """A condition that is added to every search, as it is written."""
    max_cone_deg: Annotated[float, Field(ge=0.2)] = 1.5
    cache_days: PositiveFloat = math.inf
    """How long its replies are used again. A data release never changes."""
    quote_names: bool = False
    upload: bool = False
    max_rows: PositiveInt = 200_000
    timeout_s: PositiveFloat = 300.0
    interval_s: NonNegativeFloat = 0.0
    attempts: PositiveInt = 4
    retry_wait_s: NonNegativeFloat = 1.0


@dataclass(frozen=True)
class Pairing:
    """What differs when a survey is matched to one particular primary."""

    match_radius_arcsec: PositiveFloat | None = None
    counterpart_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None


@dataclass(frozen=True)
class KnownRules:
    """Which rows of a list of known objects are confirmed, and as what."""

    classes: dict[Literal["QSO", "STAR", "GALAXY"], str]
    """For each class of ours, a pattern for the list's own. The first that fits counts."""
    confirmed: tuple[Condition, ...] = ()
    """The first for which a row has the values decides. With none, every row that has a class is confirmed."""
    doubted: tuple[Condition, ...] = ()
    """A row that meets these is not confirmed, whatever else it meets."""


@dataclass(frozen=True)
class Survey:
    """What docs/archives.md describes under "Declaring a survey", with every ``{band}`` filled in."""

    name: str
    label: str
    prefix: str
    """Begins its columns' names, which cannot start with a digit."""
    shared_columns: Annotated[tuple[str, ...], Field(alias="payload")] = ()
    """Those of the published columns that it fills."""
    columns: dict[str, dict[str, str]] = field(default_factory=dict)
    """Columns of its own, each with its ``type`` and any unit, UCD and description."""
    measurements: tuple[str, ...] = ()
    """A table holds this survey if it has any of these."""
    services: tuple[Service, ...] = ()
    release: str = ""
    acknowledgement: str = ""
    position_error_arcsec: PositiveFloat = 0.5
    """One sigma along each axis, for rows that state none."""
    least_position_error_arcsec: NonNegativeFloat = 0.0
    epoch: NonNegativeFloat = 2000.0
    match_radius_arcsec: PositiveFloat = 2.0
    reach_arcmin: NonNegativeFloat = 5.0
    """Within this distance, any place that the survey covers has some of its sources."""
    counterpart_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of SDSS sources expected to have a counterpart."""
    pairings: Annotated[dict[str, Pairing], Field(alias="beside")] = field(default_factory=dict)
    """By the name of the primary."""
    max_i: float | None = None
    """The faintest dereddened i of a candidate by default. If it is not stated, it follows from the depth."""
    carries: tuple[str, ...] = ()
    """Surveys whose own columns its rows have."""
    replaces: tuple[str, ...] = ()
    """Surveys whose light it measures in bands of its own."""
    known: KnownRules | None = None
    """Set for a list of known objects, which never enters a score."""
    lists_repeats: bool = False
    """Its catalogue may have a row for each detection of an object, so rows within 1″ are merged."""
    footprint: str = ""
    """`ALL_SKY`, the path of a MOC file, or empty if coverage must be told from the sources."""
    outline: str = ""
    """The path of a MOC that roughly holds it. It serves only to say which surveys cover a region."""
    always_has_status: bool = True
    """Every run has its status column, even one that does not search it."""
    system: str = "AB"
    bands: dict[str, Band] = field(default_factory=dict)
    publishes: Literal["magnitudes", "fluxes"] = "magnitudes"
    photometry: tuple[BandColumns, ...] = ()
    """The published columns of its bands, best first. By default they are named after its prefix."""
    rules: Rules = field(default_factory=Rules)
    spellings: tuple[Spelling, ...] = ()
    """How tables name its bands, best first."""
    signs: tuple[str, ...] = ()
    """Names of columns that only its tables have."""
    called: str = ""
    """A pattern for its name, as a table's title or a column's description may give it."""
    bare_bands: PositiveInt | None = None
    """Bare names are its own if so many of its bands are there, and nothing points to another survey."""
    names: dict[str, list[str]] = field(default_factory=dict)
    """For each role that is no band's, the names that tables use."""
    looks_like: dict[str, str] = field(default_factory=dict)
    """For a role with a common name, a pattern that most of its values must match."""
    described: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For a role, patterns that its column's UCD and description must all match (``has``), and one that they
    must not (``lacks``)."""
    whole: bool = False
    """It is a small catalogue that is fetched in one piece to train on, and is never matched against."""
    parts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The tables that a whole catalogue is spread over, each with its ``class`` and its published ``rows``."""

    @cached_property
    def payload(self) -> tuple[pa.Field, ...]:
        """The columns that it adds to a source."""
        fields = {name: declared_fields()[name] for name in self.shared_columns}
        fields |= {name: _own_field(self, name) for name in self.columns}
        of_bands = (column for band in self.bands.values() for column in _band_fields(self, band))
        fields |= {column.name: column for column in of_bands if column.name not in fields}
        return tuple(fields.values())

    @cached_property
    def detection_columns(self) -> frozenset[str]:
        """A value in any of these comes from this survey: its `measurements`, and its bands."""
        of_bands = (columns.value for band in self.bands.values() for columns in band.columns)
        return frozenset([*self.measurements, *of_bands])

    @cached_property
    def band_roles(self) -> frozenset[str]:
        """The published values and errors of its bands."""
        kinds = (columns for band in self.bands.values() for columns in band.columns)
        return frozenset(name for columns in kinds for name in (columns.value, columns.error))

    @cached_property
    def roles(self) -> tuple[str, ...]:
        """The payload's names, and those of the columns that are read only to work out others."""
        named = each_band(self.names, self.bands)
        return tuple(dict.fromkeys([*(column.name for column in self.payload), *named]))

    def beside(self, primary: str) -> "Survey":
        """With the match radius and the counterpart fraction that suit this primary."""
        pairing = self.pairings.get(primary, Pairing())
        return replace(
            self,
            match_radius_arcsec=pairing.match_radius_arcsec or self.match_radius_arcsec,
            counterpart_fraction=pairing.counterpart_fraction or self.counterpart_fraction,
        )


def each_part(survey: Survey) -> dict[str, Survey]:
    """A whole catalogue's tables, each as a survey. If its first service has another table, that holds it all."""
    services = [service for service in survey.services if service.url]
    split = [service for service in services if service.table in survey.parts]
    if not services or services[0] not in split:
        own = tuple(service for service in services if service not in split)
        return {own[0].table if own else "": replace(survey, services=own)}
    return {
        table: replace(survey, services=tuple(replace(service, table=table) for service in split))
        for table in survey.parts
    }


def each_band(templates: Iterable[str], bands: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(in_band(template, band) for template in templates for band in [*bands] or [""]))


def _band_fields(survey: Survey, band: Band) -> Iterator[pa.Field]:
    unit, ucd = ("nanomaggy", "phot.flux.density") if band.is_flux else ("mag", "phot.mag")
    what = f"{survey.label} {band.name}"
    for columns in band.columns:
        state = "dereddened" if columns.dereddened else "observed"
        yield ColumnInfo(unit, ucd, f"{what} ({survey.system}), {state}").field(columns.value, pa.float32())
        yield ColumnInfo(unit, f"stat.error;{ucd}", f"Error of {what}").field(columns.error, pa.float32())


def _own_field(survey: Survey, name: str) -> pa.Field:
    if not re.fullmatch(rf"{survey.prefix}_[a-z0-9_]+", name) or name in declared_fields():
        raise ValueError(f"the column {name!r} needs a new lower-case name that starts with {survey.prefix}_")
    entries = dict(survey.columns[name])
    if (datatype := entries.pop("type", "")) not in ARROW_TYPES:
        raise ValueError(f"the column {name!r} needs a type, one of {', '.join(ARROW_TYPES)}")
    return from_entries(ColumnInfo, entries, f"{survey.name}.columns.{name}").field(
        name, ARROW_TYPES[datatype]
    )
