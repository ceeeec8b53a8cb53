"""Reading what a URL names: a table that a desktop tool offers, or a run on a remote service."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit
from urllib.request import url2pathname

import pyarrow as pa
import requests

from vo_qsel.errors import InputError, LimitError
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.io.reading import read_bytes
from vo_qsel.samp.table_message import SIMULATED_ENDING
from vo_qsel.settings import is_loopback
from vo_qsel.surveys.remote.transport import root_cause

_TIMEOUT_S = 30.0
_LARGEST_REMOTE_RUN_MB = 4096
_RUN_URL = re.compile(
    r"(?P<run>https?://[^?#]+/runs/(?P<name>[^/?#]+))(/((?P<part>candidates|sources)\.\w+)?)?([?#].*)?"
)


def fetch(url: str, limit_mb: int) -> bytes:
    """The whole content of an http, https or file URL."""
    content = bytearray()
    try:
        for block in _read_blocks(url):
            content += block
            if len(content) > limit_mb << 20:
                raise LimitError(f"{url} holds more than {limit_mb} MB. Save it as a file, and use that.")
    except requests.exceptions.ChunkedEncodingError as error:
        raise InputError(f"{url} broke off before its end. Try again.") from error
    except (requests.ConnectionError, requests.Timeout) as error:
        raise InputError(f"Cannot read {url}: {root_cause(error)}.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {url}: {error}.") from error
    return bytes(content)


def _read_blocks(url: str) -> Iterator[bytes]:
    parts = urlsplit(url)
    if parts.scheme == "file":
        with Path(url2pathname(parts.path)).open("rb") as file:
            yield from iter(lambda: file.read(1 << 20), b"")
        return
    if parts.scheme not in ("http", "https"):
        raise ValueError("only http, https and file URLs are read")
    with requests.Session() as session:
        session.trust_env = not is_loopback(parts.hostname or "")  # A site's proxy cannot reach our loopback.
        with session.get(url, stream=True, timeout=_TIMEOUT_S) as reply:
            if not reply.ok:
                is_text = reply.headers.get("Content-Type", "").startswith("text/plain")
                text = (
                    next(reply.iter_content(500), b"").decode(errors="replace") if is_text else reply.reason
                )
                raise InputError(f"Cannot read {url} (HTTP {reply.status_code}): {text.strip()}")
            yield from reply.iter_content(1 << 20)


class RemoteRun(NamedTuple):
    """A run on another service."""

    name: str
    path_url: str
    """Of its candidates or its sources, without the ending that picks a format."""
    query: str
    """Such as ``min_p=0.9``, which the page's links carry."""

    @classmethod
    def at(cls, url: str, *, all_sources: bool = False) -> "RemoteRun":
        """From the URL of the run's page, or of one of its downloads."""
        match = _RUN_URL.fullmatch(url)
        if not match:
            raise InputError(f"{url} is not the URL of a run, which is like https://example.org/runs/NAME.")
        part = "sources" if all_sources else match["part"] or "candidates"
        options = [pair for pair in parse_qsl(urlsplit(url).query) if pair[0].lower() != "format"]
        return cls(unquote(match["name"]), f"{match['run']}/{part}", urlencode(options))

    def url(self, ending: str) -> str:
        return f"{self.path_url}.{ending}?{self.query}".removesuffix("?")

    def download(self) -> tuple[pa.Table, str]:
        """Its rows, and what they are called in a desktop tool."""
        table = read_bytes(fetch(self.url("parquet"), _LARGEST_REMOTE_RUN_MB), "run.parquet")
        is_simulated = "simulated" in TableInfo.of(table.schema).provenance
        return table, self.name + SIMULATED_ENDING * is_simulated
