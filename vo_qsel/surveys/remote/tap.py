"""ADQL in the forms that the declared archives are on record as accepting."""

import math
import re
from collections import Counter
from typing import Any

import pyarrow as pa

from vo_qsel.errors import InputError
from vo_qsel.io.formats import format_named
from vo_qsel.io.votable.reader import read_votable
from vo_qsel.io.writing import encode
from vo_qsel.surveys.columns.header import ColumnChoices, Header
from vo_qsel.surveys.remote.queries import ArchiveQuery, RowRequest
from vo_qsel.surveys.remote.transport import RefusedError, ReplyError, error_excerpt, unexpected_reply_error
from vo_qsel.surveys.survey import Service

_UPLOADED_CONES = (250, 2000)
_UPLOADED_AREA_DEG2 = 25
"""Wide cones go in smaller batches, to end within a synchronous query's time limit."""
_WRITTEN_CONES = 40
_RESERVED = ("FIRST", "DATE", "SIZE", "DISTANCE", "POSITION", "VALUE", "YEAR")
"""ADQL's reserved words that catalogues use as column names."""


class TapDialect:
    """The words of a query, its HTTP request and the form of its reply. `SkyServerDialect` has the same methods."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def sample(self, n_rows: int) -> ArchiveQuery:
        """Any few rows, to learn the columns from."""
        return ArchiveQuery(f"SELECT TOP {n_rows} * FROM {self._service.table}", n_rows)

    def declared_picks(self, header: Header) -> ColumnChoices:
        any_case = not self._service.quote_names
        found = {role: header.find(name, any_case=any_case) for role, name in self._service.columns.items()}
        return {role: pick for role, pick in found.items() if pick}

    def batch_size(self, radius_deg: float, by_upload: bool) -> int:
        """How many cones one query may hold."""
        if not by_upload:
            return _WRITTEN_CONES
        fewest, most = _UPLOADED_CONES
        return max(fewest, min(most, int(_UPLOADED_AREA_DEG2 / (math.pi * radius_deg**2))))

    def count(self, wanted: RowRequest) -> ArchiveQuery:
        return self._query("COUNT(*) AS n", 1, wanted)

    def rows(self, wanted: RowRequest) -> ArchiveQuery:
        names = dict.fromkeys(self.identifiers(wanted).values())
        # In a join HEASARC puts the table's name before any column that has no alias.
        columns = [f"{name} AS {name}" if wanted.by_upload else name for name in names]
        # HEASARC's own limit yields to TOP alone, and most others' to MAXREC alone.
        limit = self._service.max_rows + 1
        return self._query(f"TOP {limit} {', '.join(columns) or '*'}", limit, wanted)

    def identifiers(self, wanted: RowRequest) -> dict[str, str]:
        """Quoted only if need be: DaCHS calls a column RAJ2000, yet does not know it as "RAJ2000"."""
        spellings = Counter(name.lower() for name in wanted.table_columns)

        def identifier(name: str) -> str:
            is_regular = re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and name.upper() not in _RESERVED
            if is_regular and spellings[name.lower()] == 1 and not self._service.quote_names:
                return name
            return '"' + name.replace('"', '""') + '"'

        return {role: identifier(pick.name) for role, pick in wanted.picks.items()}

    def _query(self, select: str, max_rows: int, wanted: RowRequest) -> ArchiveQuery:
        cones, tables, column = wanted.cones, self._service.table, self.identifiers(wanted)
        centres = [f"{ra:.7f}, {dec:.7f}" for ra, dec in zip(cones.ra_deg, cones.dec_deg, strict=True)]
        if wanted.by_upload:  # IRSA takes an upload only in a comma join.
            tables, centres = f"{tables}, TAP_UPLOAD.centres AS u", ["u.centre_ra, u.centre_dec"]
        inside = " OR ".join(
            self._service.cone.format(
                ra=column["ra"], dec=column["dec"], centre=centre, radius=f"{cones.radius_deg:.7f}"
            )
            for centre in centres
        )
        conditions = [f"({inside})" if len(centres) > 1 else inside] if inside else []
        # IRSA's grammar has the circle first, and all other conditions in one pair of parentheses.
        if others := wanted.other_conditions(column):
            conditions.append(f"({others})")
        where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
        return ArchiveQuery(
            f"SELECT {select} FROM {tables}{where}", max_rows, cones if wanted.by_upload else None
        )

    def http_request(self, query: ArchiveQuery) -> dict[str, Any]:
        form = {"REQUEST": "doQuery", "LANG": "ADQL", "MAXREC": str(query.max_rows), "QUERY": query.text}
        files = {}
        if query.upload is not None:
            form["UPLOAD"] = "centres,param:centres"
            centres = pa.table({"centre_ra": query.upload.ra_deg, "centre_dec": query.upload.dec_deg})
            files["centres"] = b"".join(encode(centres, format_named("votable/td")))
        url = self._service.url.rstrip("?/").removesuffix("/sync")
        return {"method": "POST", "url": f"{url}/sync", "data": form, "files": files}

    def parse(self, body: bytes, status: int) -> pa.Table:
        """The rows of a reply, which may be too few. Raises `ReplyError` if it is no result."""
        if not re.search(rb"<(\w+:)?VOTABLE", body[:20_000]):
            raise unexpected_reply_error(body, status, "a VOTable")
        try:
            reply = read_votable(body)
        except InputError as error:
            raise ReplyError(
                f"a reply that is cut short or malformed ({error_excerpt(str(error))})"
            ) from error
        for name, value, text in reply.infos:
            if name.upper() == "ERROR" or (name == "QUERY_STATUS" and value.upper() == "ERROR"):
                message = f"it reported an error: {error_excerpt(text or value)}"
                if status >= 500 or (reply.table is not None and len(reply.table)):
                    raise ReplyError(message)
                # IRSA answers sound queries this way, under HTTP 200, while it is failing.
                raise RefusedError(message, attempts=2 if status == 200 else 1)
        if status != 200 or reply.table is None:
            raise unexpected_reply_error(body, status, "a table")
        return reply.table
