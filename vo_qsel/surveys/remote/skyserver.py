"""SDSS's own SkyServer, which speaks T-SQL and answers in CSV.

The forms and addresses are those that astroquery sends. It is not used here, because it takes an error page for
a table, caches it, and cannot hold a large ``specObjID`` beside an empty one.
"""

import io
import re
from typing import Any

import pyarrow as pa
import pyarrow.csv

from vo_qsel.surveys.columns.header import ColumnChoices, Header
from vo_qsel.surveys.remote.cones import SEVENTH
from vo_qsel.surveys.remote.queries import ArchiveQuery, RowRequest
from vo_qsel.surveys.remote.transport import (
    RateLimitError,
    RefusedError,
    ReplyError,
    error_excerpt,
    unexpected_reply_error,
)
from vo_qsel.surveys.survey import Service

ADDRESS = re.compile(r"(?i)(https?://.*?)/dr(\d+)(?:/|/en/.*|/SkyServerWS.*)?")
"""A SkyServer's URL: its site, and its data release."""

_UPLOADED_CONES = 500
"""CrossID makes one INSERT of an upload, and SQL Server refuses one of over 1,000 rows."""
_WIDEST_UPLOAD_DEG = 3 / 60
_RATE_WINDOW_S = 60
_SPECTRA = "LEFT JOIN SpecObj s ON s.bestObjID = p.objID"
_EXACT_TYPES = {
    "spec_id": pa.string(),
    "spec_class": pa.string(),
    "sdss_id": pa.int64(),
    "sdss_flags": pa.int64(),
}


class SkyServerDialect:
    def __init__(self, service: Service) -> None:
        self._service = service

    def sample(self, n_rows: int) -> ArchiveQuery:
        columns = self._select(list(self._service.columns))
        return ArchiveQuery(f"SELECT TOP {n_rows} {columns} FROM {self._service.table} p {_SPECTRA}", n_rows)

    def declared_picks(self, header: Header) -> ColumnChoices:
        return {role: header.pick(role) for role in self._service.columns if role in header.names}

    def batch_size(self, radius_deg: float, by_upload: bool) -> int:
        if not by_upload or radius_deg * SEVENTH > _WIDEST_UPLOAD_DEG:
            return 1
        return _UPLOADED_CONES if radius_deg <= _WIDEST_UPLOAD_DEG else _UPLOADED_CONES // 7

    def identifiers(self, wanted: RowRequest) -> dict[str, str]:
        return {role: self._service.columns[pick.name] for role, pick in wanted.picks.items()}

    def count(self, wanted: RowRequest) -> ArchiveQuery:
        # CrossID adds a column to any query without the text "p.objID,", and so breaks a plain COUNT(*).
        return self._query("COUNT(ISNULL(p.objID,0)) AS n", 1, wanted)

    def rows(self, wanted: RowRequest) -> ArchiveQuery:
        limit = self._service.max_rows + 1
        columns = self._select([pick.name for pick in wanted.picks.values()])
        # Without "p.objID," CrossID would put its own column before the TOP.
        return self._query(f"TOP {limit} p.objID,{columns}", limit, wanted)

    def _select(self, roles: list[str]) -> str:
        """Each column under our own name, or the magnitude and the redshift would both be ``z``."""
        return ",".join(f"{self._service.columns[role]} AS {role}" for role in dict.fromkeys(roles))

    def _query(self, select: str, max_rows: int, wanted: RowRequest) -> ArchiveQuery:
        cones = wanted.cones
        if wanted.by_upload:
            near = "#upload u JOIN #x x ON x.up_id = u.up_id"
        else:
            arcmin = cones.radius_deg * 60
            near = f"dbo.fGetNearbyObjEq({cones.ra_deg[0]:.7f}, {cones.dec_deg[0]:.7f}, {arcmin:.6f}) x"
        where = f" WHERE {others}" if (others := wanted.other_conditions(self._service.columns)) else ""
        text = (
            f"SELECT {select} FROM {near} JOIN {self._service.table} p ON p.objID = x.objID {_SPECTRA}{where}"
        )
        return ArchiveQuery(text, max_rows, cones if wanted.by_upload else None)

    def http_request(self, query: ArchiveQuery) -> dict[str, Any]:
        if not (address := ADDRESS.fullmatch(self._service.url)):
            raise RefusedError("its URL does not end in a data release, such as /dr17", attempts=1)
        site, release = address.groups()
        tools = f"{site}/dr{release}/en/tools/search"
        # Needless aliases go, because SkyServer passes the query on in a URL of at most 2,048 bytes.
        text = re.sub(r"\.(\w+) AS \1\b", r".\1", query.text)
        if query.upload is None:
            search = {"cmd": text, "format": "csv", "searchtool": "SQL"}
            return {"method": "GET", "url": f"{tools}/x_results.aspx", "params": search}
        cones = (
            query.upload if query.upload.radius_deg <= _WIDEST_UPLOAD_DEG else query.upload.cover_with_seven()
        )
        form = {
            "uquery": text,
            "format": "csv",
            "searchtool": "CrossID",
            "searchType": "photo",
            "photoScope": "allPrim",  # Every primary within the radius, not only the nearest.
            "photoUpType": "ra-dec",
            "firstcol": 0,
            "radius": f"{cones.radius_deg * 60:.6f}",
        }
        lines = (f"{ra:.7f} {dec:.7f}" for ra, dec in zip(cones.ra_deg, cones.dec_deg, strict=True))
        upload = {"upload": ("positions.txt", "\n".join(["ra dec", *lines]))}
        return {"method": "POST", "url": f"{tools}/X_Results.aspx", "data": form, "files": upload}

    def parse(self, body: bytes, status: int) -> pa.Table:
        first_line, _, rest = body.lstrip().partition(b"\n")
        if status != 200 or first_line.strip() != b"#Table1":
            raise unexpected_reply_error(body, status, "a table")
        if rest.startswith(b"error_message"):
            message = error_excerpt(rest.removeprefix(b"error_message").decode(errors="replace"))
            if "per minute" in message:
                raise RateLimitError(message, wait_s=_RATE_WINDOW_S * self._service.retry_wait_s)
            raise RefusedError(f"it reported an error: {message}", attempts=1)
        if not rest.endswith(b"\n"):
            raise ReplyError("a reply that ends in the middle of a row")
        options = pyarrow.csv.ConvertOptions(
            column_types=_EXACT_TYPES, null_values=["", "null", "NULL"], strings_can_be_null=True
        )
        try:
            return pyarrow.csv.read_csv(io.BytesIO(rest), convert_options=options)
        except pa.ArrowInvalid as error:
            raise ReplyError(f"a malformed reply ({error_excerpt(str(error))})") from error
