"""Trying a declaration against its service, to see what differs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from vo_qsel.archives.cones import Cones
from vo_qsel.archives.connection import Access, Connection, Layout
from vo_qsel.archives.converting import convert
from vo_qsel.archives.recognise import recognise
from vo_qsel.archives.surveys import Service, Survey
from vo_qsel.errors import QselError
from vo_qsel.sky.sphere import separation_deg
from vo_qsel.tables import units
from vo_qsel.tables.arrays import floats
from vo_qsel.tables.columns import Header

_RADIUS_DEG = 1 / 60
_NETWORK = Access()


class Verdict(NamedTuple):
    survey: Survey
    service: Service
    works: bool
    """Rows can be had from it."""
    differences: list[str]


def check(survey: Survey, service: Service) -> Verdict:
    """Ask for a sample, a cone around its first row and an upload, without the cache."""
    connection = Connection(survey, replace(service, attempts=min(service.attempts, 2)), None)
    differences: list[str] = []
    try:
        layout = connection.layout(_NETWORK)
        if survey.whole:
            taken = recognise(layout.sample, survey=survey).taken
            if missing := [field.name for field in survey.payload if field.name not in taken]:
                differences.append(
                    f"No column for {', '.join(missing)}. {Header(layout.sample.schema).listing()}"
                )
        else:
            differences += _columns_that_differ(service, layout)
            differences += _searches_that_fail(survey, connection, layout)
    except QselError as error:
        return Verdict(survey, service, False, [*differences, f"{str(error).rstrip('.')}."])
    return Verdict(survey, service, True, differences)


def _columns_that_differ(service: Service, layout: Layout) -> Iterator[str]:
    header = Header(layout.sample.schema)
    for role, spelling in service.columns.items():
        name, _, unit = spelling.partition(":")
        if role not in layout.picks:
            close = header.nearest(name)
            yield f"There is no column {name!r} for {role}" + (
                f"; the nearest is {close!r}." if close else "."
            )
        elif unit and units.factor(layout.picks[role].unit, unit) != 1:
            yield f"{name!r} is in {layout.picks[role].unit}, not {unit}; the service's word is taken."
    for role in ("ra", "dec"):
        if layout.sample[layout.picks[role].name].type == pa.float32():
            yield f"{layout.picks[role].name!r} has only 32 bits, which is coarse by up to 0.1 arcsec."


def _searches_that_fail(survey: Survey, connection: Connection, layout: Layout) -> list[str]:
    sample = convert(layout.sample, layout.picks, [survey]).select(["ra", "dec"]).drop_null()
    if not len(sample):
        return ["The table has no row with a position."]
    ra, dec = floats(sample, "ra")[0], floats(sample, "dec")[0]

    def nearest_deg(cones: Cones) -> float:
        found = pa.concat_tables(
            convert(rows, layout.picks, [survey]) for _, rows in connection.rows(cones, _NETWORK)
        )
        return separation_deg(ra, dec, floats(found, "ra"), floats(found, "dec")).min(initial=180)

    differences = []
    # SDSS's first row may be a secondary detection, which a cone gives as its primary.
    if nearest_deg(Cones.one(ra, dec, _RADIUS_DEG)) > 1 / 3600:
        differences.append("A cone around one of its own rows does not find that row.")
    if connection.takes_uploads:
        distance_deg = nearest_deg(
            Cones(np.array([ra, (ra + 0.1) % 360]), np.array([dec, dec]), _RADIUS_DEG / 10)
        )
        if not connection.takes_uploads or distance_deg > 1 / 3600:
            differences.append("An upload of positions fails. Set upload = false to send them in the query.")
    return differences
