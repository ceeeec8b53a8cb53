"""Trying a declaration against its service, to see what differs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from vo_qsel.errors import ArchiveError, QselError
from vo_qsel.io.arrow.arrays import ra_dec
from vo_qsel.options import Option
from vo_qsel.sky.sphere import separation_deg
from vo_qsel.surveys.columns import units
from vo_qsel.surveys.columns.header import Header
from vo_qsel.surveys.columns.recognise import recognise
from vo_qsel.surveys.remote.cones import Cones
from vo_qsel.surveys.remote.connection import FetchPolicy, ServiceConnection
from vo_qsel.surveys.remote.fetch_cuts import NO_CUTS, FetchCuts
from vo_qsel.surveys.survey import Service, Survey, each_part

_RADIUS_DEG = 1 / 60
_NETWORK = FetchPolicy()


class ServiceCheck(NamedTuple):
    works: bool
    """Rows can be had from it."""
    differences: list[str]


def check_service(survey: Survey, service: Service) -> ServiceCheck:
    """Send each form of query that a selection may need, around the table's first row, without the cache."""
    brief = replace(service, attempts=min(service.attempts, 2))
    differences: list[str] = []
    try:
        if survey.whole:
            differences += _parts_that_differ(replace(survey, services=(brief,)))
        else:
            connection = _connect(survey, brief)
            differences += _columns_that_differ(connection)
            differences += _searches_that_fail(connection)
    except QselError as error:
        return ServiceCheck(False, [*differences, f"{error.worded(Option.on_command_line).rstrip('.')}."])
    return ServiceCheck(True, differences)


def _connect(survey: Survey, service: Service) -> ServiceConnection:
    connection = ServiceConnection(survey, service, cache={})
    connection.read_sample(_NETWORK)
    return connection


def _parts_that_differ(survey: Survey) -> Iterator[str]:
    for table, part in each_part(survey).items():
        sample = _connect(part, part.services[0]).sample
        # Stars have no redshift, and a part's rows may take their class from it.
        optional = ("spec_z", "spec_class") if table in survey.parts else ()
        found = (*recognise(sample, survey=survey).taken, *optional)
        if missing := [field.name for field in survey.payload if field.name not in found]:
            yield f"No column for {', '.join(missing)} in {table}. {Header(sample).listing()}"


def _columns_that_differ(connection: ServiceConnection) -> Iterator[str]:
    header, picks = Header(connection.sample), connection.picks
    for role, spelling in connection.service.columns.items():
        name, _, unit = spelling.partition(":")
        if role not in picks:
            close = header.nearest(name)
            hint = f"; the nearest is {close!r}" if close else ""
            yield f"There is no column {name!r} for {role}{hint}."
        elif unit and units.factor(picks[role].unit, unit) != 1:
            yield f"{name!r} is in {picks[role].unit}, not {unit}; the service's unit is used."
    for role in ("ra", "dec"):
        if connection.sample[picks[role].name].type == pa.float32():
            yield f"{picks[role].name!r} has only 32 bits, which is coarse by up to 0.1 arcsec."


def _searches_that_fail(connection: ServiceConnection) -> list[str]:
    sample = connection.to_sources(connection.searchable_row(_NETWORK)).select(["ra", "dec"]).drop_null()
    if not len(sample):
        return ["The table has no row with a position."]
    ra, dec = (degrees[0] for degrees in ra_dec(sample))

    def finds_it(searches: list[Cones], cuts: FetchCuts = NO_CUTS) -> bool:
        replies = (rows for cones in searches for _, rows in connection.rows(cones, _NETWORK, cuts))
        found = pa.concat_tables(map(connection.to_sources, replies))
        # SDSS's first row may be a secondary detection, which a cone gives as its primary.
        return bool((separation_deg(ra, dec, *ra_dec(found)) < 1 / 3600).any())

    cone = Cones.one(ra, dec, _RADIUS_DEG)
    if not finds_it([cone]):
        return ["A cone around one of its own rows does not find that row."]
    differences = []
    box = replace(cone, ra_from=ra - _RADIUS_DEG, ra_below=ra + _RADIUS_DEG)
    for search, cones, cuts in (
        ("A cone cut into strips", box.split(2), NO_CUTS),
        ("A cone with a magnitude cut", [cone], FetchCuts(max_i=40)),
        (
            "A list of positions",
            [Cones(np.array([ra, (ra + 0.1) % 360]), np.full(2, dec), _RADIUS_DEG / 10)],
            NO_CUTS,
        ),
    ):
        try:
            if not finds_it(cones, cuts):
                differences.append(f"{search} does not find a row that a plain cone finds.")
        except ArchiveError as error:
            differences.append(f"{search} fails: {error}.")
    if connection.upload_failure:
        differences.append(f"An upload fails: {connection.upload_failure}. Set upload = false to send none.")
    return differences
