"""A HATS catalogue at a URL. Its few small files describe it, and partitions are downloaded when needed."""

import hashlib
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import requests

from vo_qsel.errors import ArchiveError, InputError
from vo_qsel.io.arrow.metadata import ColumnInfo
from vo_qsel.io.hats import check_kind, listed_cells, parse_properties, position_columns
from vo_qsel.io.parquet import ROW_GROUP_ROWS, parquet_batches
from vo_qsel.io.reader_common import reading
from vo_qsel.io.table_files import TableFile
from vo_qsel.options import Option
from vo_qsel.surveys.remote import skyserver
from vo_qsel.surveys.remote.cache import NotCachedError, ReplyCache
from vo_qsel.surveys.remote.transport import redact_url
from vo_qsel.surveys.remote.web_files import WebFile, download, download_error, url_within

_TAP_PATH = re.compile(r"/(tap|sync)/*$", re.IGNORECASE)
_DESCRIPTION_KEY = b"HATS description"
_LISTING, _SCHEMA = "partition_info.csv", "dataset/_common_metadata"


def find_hats(url: str, offline: bool) -> "RemoteHats | None":
    """The catalogue at a URL, or None if the URL has no HATS properties file and so may be a service's."""
    parts = urlsplit(url)
    is_bucket = parts.scheme == "s3"
    says_hats = is_bucket or "hats" in parts.path.lower()
    is_skyserver = not says_hats and skyserver.ADDRESS.fullmatch(url)
    if not is_bucket and (parts.fragment or _TAP_PATH.search(parts.path) or is_skyserver):
        return None
    cache = ReplyCache(redact_url(url).rstrip("/"), math.inf)
    failure: ArchiveError = _not_cached_error(url)
    if not offline:
        try:
            if described := _download_description(url):
                catalog = RemoteHats(url, described, cache, offline)
                cache[_DESCRIPTION_KEY] = pa.Table.from_pylist([described])
                return catalog
            failure = ArchiveError(
                f"{redact_url(url)} is no public HATS catalogue: it has no properties file."
            )
        except ArchiveError as error:
            failure = error
    if (kept := cache.get(_DESCRIPTION_KEY)) is not None:
        return RemoteHats(url, kept.to_pylist()[0], cache, offline)
    if says_hats:  # Trying it as a service would only hide the cause.
        raise failure
    return None


def _download_description(url: str) -> dict[str, Any] | None:
    """The folder of the catalogue within any collection, and the contents of its small files."""
    with requests.Session() as session:

        def contents(path: str) -> bytes:
            reply = download(session, url_within(url, path))
            return reply.content if reply.ok else b""

        collection = parse_properties(contents("collection.properties").decode(errors="replace"))
        folder = f"{Path(main).name}/" if (main := collection.get("hats_primary_table_url")) else ""
        for name in ("hats.properties", "properties"):
            text = contents(folder + name).decode(errors="replace")
            if "hats_col_ra" in text or "dataproduct_type" in text:
                files = {path: contents(folder + path) for path in (_LISTING, _SCHEMA)}
                return {"folder": folder, "properties_name": name, "properties": text} | files
    return None


class RemoteHats:
    """Offers what `HatsPartitions` needs of `TableFiles`. Each partition's rows are cached once they are whole."""

    def __init__(self, url: str, described: dict[str, Any], cache: ReplyCache, offline: bool) -> None:
        self._url, self._described, self._cache, self._offline = url, described, cache, offline
        self.name = redact_url(url)
        self.version = "hats:" + hashlib.sha256(repr(described).encode()).hexdigest()[:16]
        properties = parse_properties(described["properties"])
        self.position = position_columns(properties)
        with reading(self.name):
            check_kind(properties)
            suffix = properties.get("hats_npix_suffix", ".parquet")
            if lacking := [path for path in (_LISTING, _SCHEMA) if not described[path]]:
                raise InputError(f"it has no {lacking[0]}. Copy the catalogue, and give its folder.")
            if suffix.endswith("/"):
                raise InputError("its partitions are folders. Copy the catalogue, and give its folder.")
            self.schema = next(parquet_batches(io.BytesIO(described[_SCHEMA]), 1, None)).schema
            listing = described[_LISTING].decode()
            cells = sorted(listed_cells(listing), key=lambda cell: cell[1] / 4 ** cell[0])
            sky_fraction = sum(1 / (12 * 4**order) for order, _ in cells)
            if (
                not (cells and listing.endswith("\n"))
                or sky_fraction < float(properties.get("moc_sky_fraction", 0)) - 1e-5
            ):
                raise InputError(f"its {_LISTING} is cut short. Tell those who publish it.")
            self.n_rows = int(properties.get("hats_nrows", 0))
        # Only its footer tells a partition's rows. The mean will do, as it only decides the size of tiles.
        n_rows = max(self.n_rows // len(cells), 1)
        self.files = [TableFile(_partition_path(*cell, suffix), (0, 0), n_rows, 0, cell) for cell in cells]

    def schema_of(self, columns: Sequence[str] | None) -> pa.Schema:
        return pa.schema(map(self.schema.field, columns or self.schema.names), self.schema.metadata)

    def read_file(self, file: TableFile, columns: Sequence[str] | None = None) -> pa.Table:
        schema, path = self.schema_of(columns), f"dataset/{file.path.as_posix()}"
        key = repr((self.version, path, schema.names)).encode()
        if (rows := self._cache.get(key)) is None:
            if self._offline:
                raise _not_cached_error(self._url, f"/{path}")
            self._cache[key] = rows = self._download(path, schema)
        return rows

    def _download(self, path: str, schema: pa.Schema) -> pa.Table:
        folder = self._described["folder"]
        url = url_within(self._url, folder + path)
        with requests.Session() as session, reading(redact_url(url)):
            opened: Any = WebFile(session, url)
            for start, stop in _byte_ranges(pq.read_metadata(opened), schema.names):
                opened.fetch(start, stop)
            rows = pa.concat_tables(parquet_batches(opened, ROW_GROUP_ROWS, schema.names))
            # A catalogue that is replaced during a run must not give some partitions of each version.
            properties = download(session, url_within(self._url, folder + self._described["properties_name"]))
            if properties.content.decode(errors="replace") != self._described["properties"]:
                raise download_error(url, "the catalogue has changed since the work began")
            units = {field.name: ColumnInfo.of(field).unit for field in rows.schema}
            for field in schema:
                if units.get(field.name) not in ("", ColumnInfo.of(field).unit):
                    raise InputError(
                        f"its column {field.name!r} is missing, or not in the unit that {_SCHEMA} gives."
                    )
            return rows.select(schema.names).cast(schema)


def _partition_path(order: int, index: int, suffix: str) -> Path:
    return Path(f"Norder={order}/Dir={index // 10_000 * 10_000}/Npix={index}{suffix}")


def _byte_ranges(footer: pq.FileMetaData, columns: Sequence[str]) -> list[list[int]]:
    """Where these columns lie in a Parquet file. Neighbours are joined, to save requests."""
    found: list[list[int]] = []
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            if group.num_rows and chunk.path_in_schema.partition(".list.")[0] in columns:
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                if not (found and found[-1][1] == start):
                    found.append([start, start])
                found[-1][1] = start + chunk.total_compressed_size
    return found


def _not_cached_error(url: str, path: str = "") -> NotCachedError:
    return NotCachedError(
        f"{redact_url(url)}{path} is not in the cache. Run once without ", Option("offline"), "."
    )
