"""A survey is a declaration: its bands, its services, its columns' names, its astrometry and its footprint."""

import math
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import pyarrow as pa
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from vo_qsel.errors import InputError, NotFoundError
from vo_qsel.io.arrow.metadata import ColumnInfo
from vo_qsel.io.column_registry import ARROW_TYPES, declared_fields
from vo_qsel.settings import home_folder
from vo_qsel.surveys.bands import Band, BandColumns, Condition, Rules, Spelling, in_band
from vo_qsel.surveys.roles import ASTROMETRIC_ROLES
from vo_qsel.validation import from_entries

FORMAT_VERSION = 1
ALL_SKY = "all-sky"
_BUILT_IN = (
    "sdss", "2mass", "first", "wise", "gaia", "ps1", "legacy", "catwise", "milliquas", "desi", "simbad", "fbqs",
)  # fmt: skip
_SHIPPED = Path(__file__).with_name("declarations")

Declaration = dict[str, Any]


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
        named = _each_band(self.names, self.bands)
        return tuple(dict.fromkeys([*(column.name for column in self.payload), *named]))

    @property
    def carried(self) -> list["Survey"]:
        return [survey_named(name) for name in self.carries]

    def beside(self, primary: str) -> "Survey":
        """With the match radius and the counterpart fraction that suit this primary."""
        pairing = self.pairings.get(primary, Pairing())
        return replace(
            self,
            match_radius_arcsec=pairing.match_radius_arcsec or self.match_radius_arcsec,
            counterpart_fraction=pairing.counterpart_fraction or self.counterpart_fraction,
        )


_declared_in_run: ContextVar[dict[str, Survey] | None] = ContextVar("declared_in_run", default=None)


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


def _each_band(templates: Iterable[str], bands: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(in_band(template, band) for template in templates for band in [*bands] or [""]))


def declarations_folder() -> Path:
    """Where users keep their own declarations."""
    return Path(os.environ.get("VO_QSEL_SURVEYS") or home_folder() / "surveys").expanduser()


def load_surveys() -> dict[str, Survey]:
    """The surveys that a selection can use: ours, then the user's."""
    return {name: survey for name, survey in load_declared().items() if not survey.whole}


def declared_bands() -> dict[str, Band]:
    """Every survey's bands, under names such as ``sdss_u``, ``twomass_j`` and ``legacy_w1``."""
    return {
        f"{band.prefix}_{band.name}": band for each in load_surveys().values() for band in each.bands.values()
    }


def survey_named(name: str) -> Survey:
    declared = all_declarations()
    if name.lower() not in declared:
        raise NotFoundError(
            f"There is no survey {name!r}. Choose from {', '.join(load_surveys() | load_lists())}, "
            f"or declare it in a TOML file in {declarations_folder()}."
        )
    return declared[name.lower()]


def load_declared() -> dict[str, Survey]:
    """All whose columns any table may hold: the surveys, and the small catalogues that are fetched whole."""
    return {name: survey for name, survey in all_declarations().items() if not survey.known}


def load_lists() -> dict[str, Survey]:
    """The lists of known objects."""
    return {name: survey for name, survey in all_declarations().items() if survey.known}


def all_declarations() -> dict[str, Survey]:
    """Ours, then the user's. Outside a run, edits are seen at once."""
    if declared := _declared_in_run.get():
        return dict(declared)
    files = sorted(declarations_folder().glob("*.toml"))
    return dict(_load(tuple((path, path.read_bytes()) for path in files)))


@contextmanager
def declarations_read_once() -> Iterator[None]:
    """Keep to the declarations as they are now, so that a file edited during a run cannot change it halfway."""
    token = _declared_in_run.set(all_declarations())
    try:
        yield
    finally:
        _declared_in_run.reset(token)


@cache
def _shipped(file_name: str) -> dict[str, Declaration]:
    return tomllib.loads((_SHIPPED / file_name).read_text("utf-8"))


@cache
def built_in(name: str) -> Survey:
    """One of our surveys as it is shipped, whatever a user has amended."""
    return _read_survey(name, _shipped(f"{name}.toml")[name])


@cache
def lookalikes() -> tuple[Survey, ...]:
    """Surveys that are known only by their columns' names, so that those are never taken for another's."""
    return tuple(_read_survey(name, entries) for name, entries in _shipped("lookalikes.toml").items())


@lru_cache(maxsize=8)
def _load(users_files: tuple[tuple[Path, bytes], ...]) -> dict[str, Survey]:
    merged = {name: _shipped(f"{name}.toml")[name] for name in _BUILT_IN}
    surveys = {name: built_in(name) for name in _BUILT_IN}
    for path, content in users_files:
        try:
            file = tomllib.loads(content.decode("utf-8-sig"))
            if file.pop("format", FORMAT_VERSION) != FORMAT_VERSION:
                raise ValueError("its format is newer than this vo-qsel. Upgrade vo-qsel")
            for name, declaration in file.items():
                if not isinstance(declaration, dict) or not re.fullmatch(r"[a-z0-9][a-z0-9_]*", name):
                    raise ValueError(f"{name!r} must be a section named in lower case, such as [ukidss]")
                for ours in _displaced(name, declaration, surveys):
                    del merged[ours], surveys[ours]
                merged[name] = _merge(merged.get(name, {}), declaration, path.parent)
                surveys[name] = _read_survey(name, merged[name])
        except InputError as error:
            raise error.within(f"The survey declaration {path} cannot be used: ") from error
        except (ValueError, TypeError, AttributeError, re.error) as error:
            raise InputError(f"The survey declaration {path} cannot be used: {error}.") from error
    return surveys


def _displaced(name: str, declaration: Declaration, surveys: dict[str, Survey]) -> list[str]:
    """A user's own Pan-STARRS, say, takes the place of ours if it has the same name or prefix.

    It is their own if it describes columns and no bands. The surveys of ``qsel.candidates`` are only amended.
    """
    if "columns" not in declaration or "bands" in declaration:
        return []
    same = {name, declaration.get("prefix", name)}.intersection(_BUILT_IN, surveys)
    return [ours for ours in same if not surveys[ours].always_has_status]


def _merge(known: Declaration, added: Declaration, folder: Path) -> Declaration:
    """A service of a known name is amended. A new one is tried first, and may be ``like`` a known one."""
    services = {service["name"]: service for service in known.get("services", [])}
    new = []
    if not isinstance(added.get("services", []), list):
        raise ValueError("each service needs double brackets, as in [[sdss.services]]")
    for service in map(dict, added.get("services", [])):
        name, like = service.get("name"), service.pop("like", None)
        if like and like not in services:
            raise ValueError(f"like = {like!r} names none of the services {', '.join(services)}")
        # A new mirror that fails gives way to the known services, and not to its own other releases.
        base = services[like] | {"releases": []} if like else services.get(name, {})
        service = base | service | {"columns": base.get("columns", {}) | service.get("columns", {})}
        if name in services:
            services[name] = service
        else:
            new.append(service)
    merged: Declaration = known | added | {"services": [*new, *services.values()]}
    for key in ("names", "looks_like", "columns", "beside"):
        merged[key] = known.get(key, {}) | added.get(key, {})
    # An AB offset may also be given in a table of its own.
    offsets = {band: {"ab_offset": offset} for band, offset in merged.pop("ab_offsets", {}).items()}
    merged["bands"] = dict(known.get("bands", {}))
    for band, entries in (offsets | added.get("bands", {})).items():
        merged["bands"][band] = merged["bands"].get(band, {}) | entries
    merged["spellings"] = [*added.get("spellings", []), *known.get("spellings", [])]
    for key in ("footprint", "outline"):
        if added.get(key) not in (None, "", ALL_SKY):
            merged[key] = str(folder / Path(added[key]).expanduser())
            if not Path(merged[key]).is_file():
                raise ValueError(f"the {key} must be {ALL_SKY!r} or a MOC file, and {merged[key]} is none")
    return merged


def _read_survey(name: str, declaration: Declaration) -> Survey:
    entries: Declaration = {"name": name, "label": name, "prefix": name} | declaration | {"services": []}
    survey = from_entries(Survey, entries, name)
    if survey.outline not in ("", ALL_SKY):
        survey = replace(survey, outline=str(_SHIPPED / survey.outline))
    survey = _with_bands(
        replace(survey, shared_columns=tuple(_each_band(survey.shared_columns, survey.bands)))
    )
    if not re.fullmatch(r"[a-z][a-z0-9_]*", survey.prefix):
        raise ValueError(f"[{name}] needs a prefix for its columns that starts with a lower-case letter")
    if unknown := [column for column in survey.shared_columns if column not in declared_fields()]:
        raise ValueError(f"{unknown[0]!r} is no column of ours. Describe it under [{name}.columns]")
    if not survey.payload:
        raise ValueError(
            f"[{name}] is a new survey, so it needs its columns described under [{name}.columns], or its bands "
            f"under [{name}.bands]"
        )
    for pattern in (
        *survey.looks_like.values(),
        survey.called,
        *(survey.known.classes.values() if survey.known else ()),
    ):
        re.compile(pattern)
    if unknown := [other for other in survey.carries if other not in _BUILT_IN]:
        raise ValueError(f"carries names {unknown[0]!r}, which is none of {', '.join(_BUILT_IN)}")
    if survey.known and f"{survey.prefix}_class" not in survey.columns:
        raise ValueError(f"a list of known objects needs {survey.prefix}_class under [{name}.columns]")
    rules, confirmed = survey.rules, (*survey.known.confirmed, *survey.known.doubted) if survey.known else ()
    for condition in (*rules.primary, *rules.point_source, *rules.bad_photometry, *confirmed):
        if unknown := [
            name for name in (condition.column, condition.minus) if name not in ("", *survey.roles)
        ]:
            raise ValueError(f"a rule tests {unknown[0]!r}, which is no column of [{name}]")
    of_bands = [columns.value for columns in survey.photometry]
    measurements = declaration.get("measurements", of_bands or [column.name for column in survey.payload])
    return replace(
        survey,
        measurements=tuple(_each_band(measurements, survey.bands)),
        services=tuple(_read_service(survey, service) for service in declaration.get("services", [])),
    )


def _with_bands(survey: Survey) -> Survey:
    """Each band with its published columns, so that it can be read without its survey."""
    if wrong := [name for name in survey.bands if not re.fullmatch("[a-z][a-z0-9]*", name)]:
        raise ValueError(f"the band {wrong[0]!r} must be named in lower case, as in [{survey.name}.bands.g]")
    is_flux = survey.publishes == "fluxes"
    value = f"{survey.prefix}_{{band}}{'_flux' * is_flux}"
    photometry = survey.photometry or (BandColumns(value, f"{value}_err"),) * bool(survey.bands)
    bands = {
        name: replace(
            band,
            name=name,
            prefix=survey.prefix,
            columns=tuple(columns.in_band(name) for columns in photometry),
            is_flux=is_flux,
            blank_is_undetected=survey.rules.blank == "not_detected",
        )
        for name, band in survey.bands.items()
    }
    return replace(survey, photometry=photometry, bands=bands)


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


def _read_service(survey: Survey, declaration: Declaration) -> Service:
    where = f"{survey.name}.services" + (f"[{declaration['name']}]" if "name" in declaration else "")
    service = from_entries(Service, {"release": survey.release} | declaration, where)
    if service.url and not re.match(r"https?://", service.url):
        raise ValueError(f"the url {service.url!r} must start with http:// or https://")
    columns = {
        in_band(role, band): in_band(name, band)
        for role, name in service.columns.items()
        for band in survey.bands or [""]
    }
    if set(re.findall(r"{.*?}|[{}]", service.cone)) != {"{ra}", "{dec}", "{centre}", "{radius}"}:
        raise ValueError(f"the cone of {service.name} needs {{ra}}, {{dec}}, {{centre}} and {{radius}}")
    carried = [role for other in survey.carries for role in built_in(other).roles]
    if unknown := [role for role in columns if role not in (*survey.roles, *carried, *ASTROMETRIC_ROLES)]:
        raise ValueError(
            f"the service {service.name} maps {unknown[0]!r}, which is no column of [{survey.name}]"
        )
    return replace(service, columns=columns)
