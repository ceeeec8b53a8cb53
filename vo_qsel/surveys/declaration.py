"""Reading the TOML declarations of surveys, ours and then the user's."""

import os
import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from vo_qsel.errors import InputError, NotFoundError
from vo_qsel.io.column_registry import declared_fields
from vo_qsel.settings import home_folder
from vo_qsel.surveys.bands import Band, BandColumns, in_band
from vo_qsel.surveys.roles import ASTROMETRIC_ROLES
from vo_qsel.surveys.survey import ALL_SKY, Service, Survey, each_band
from vo_qsel.validation import from_entries

FORMAT_VERSION = 1
_BUILT_IN = (
    "sdss", "2mass", "first", "wise", "gaia", "ps1", "legacy", "catwise", "milliquas", "desi", "simbad", "fbqs",
)  # fmt: skip
_SHIPPED = Path(__file__).with_name("declarations")

Declaration = dict[str, Any]

_declared_in_run: ContextVar[dict[str, Survey] | None] = ContextVar("declared_in_run", default=None)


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


def carried_by(survey: Survey) -> list[Survey]:
    """The other surveys whose own columns its rows have."""
    return [survey_named(name) for name in survey.carries]


def carrying_all_but(survey: Survey, names: Collection[str]) -> Survey:
    """The survey, as if its rows could have the columns of any other."""
    others = (name for name in load_surveys() if name != survey.name and name not in names)
    return replace(survey, carries=tuple(dict.fromkeys([*survey.carries, *others])))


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
        replace(survey, shared_columns=tuple(each_band(survey.shared_columns, survey.bands)))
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
        measurements=tuple(each_band(measurements, survey.bands)),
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
