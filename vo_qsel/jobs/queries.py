"""A TAP query, from its parameters to its encoded result: the same steps at once or as a job."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from vo_qsel.adql.engine import QueryEngine
from vo_qsel.adql.features import VERSIONS
from vo_qsel.errors import InputError, LimitError
from vo_qsel.jobs.parameters import Parameters, Upload, shortened
from vo_qsel.jobs.quota import Quota
from vo_qsel.jobs.runner import Task
from vo_qsel.jobs.watch import until_stopped
from vo_qsel.tables.formats import Format, format_named
from vo_qsel.tables.reading import read_bytes
from vo_qsel.tables.writing import encode

RESULT_FILE = "result"
_LANGUAGES = ["ADQL", *(f"ADQL-{version}" for version in VERSIONS)]


class Answer(NamedTuple):
    """A finished query whose rows are yet to be encoded."""

    chunks: Iterator[bytes]
    format: Format
    media_type: str
    status: str


def requested_format(parameters: Parameters, default: str = "votable") -> tuple[Format, str]:
    """The format that RESPONSEFORMAT, or TAP 1.0's FORMAT, asks for, and the media type to answer with."""
    name = parameters.text("responseformat") or parameters.text("format") or default
    output = format_named(name)
    # DALI: a client that asks for text/xml gets its VOTable under that type.
    return output, "text/xml" if name.strip().lower() == "text/xml" else output.media_type


def answer(
    engine: QueryEngine,
    parameters: Parameters,
    parts: Mapping[str, Upload],
    stop: threading.Event,
    timeout_s: float,
) -> Answer:
    """Run the query of a TAP request to its end."""
    query, output, media_type, maxrec, files = _parsed(parameters, parts)
    # Only a VOTable can say that it was cut short, so other formats are cut only where the client asks.
    must_be_whole = maxrec is None and not output.name.startswith("votable")
    uploads = {name: _read(name, upload) for name, upload in files.items()}
    result = engine.run(
        query,
        uploads=uploads,
        maxrec=engine.limits.hard_maxrec if must_be_whole else maxrec,
        stop=stop,
        timeout_s=timeout_s,
    )
    if must_be_whole and result.overflowed:
        raise LimitError(
            f"The result has more than {engine.limits.hard_maxrec:,} rows, and {output.name} cannot mark "
            "it as incomplete. Narrow the query, or set MAXREC to take the first rows."
        )
    status = "OVERFLOW" if result.overflowed else "OK"
    return Answer(encode(result.rows, output, status=status), output, media_type, status)


def _parsed(
    parameters: Parameters, parts: Mapping[str, Upload]
) -> tuple[str, Format, str, int | None, dict[str, Upload]]:
    parameters.word("request", ["DOQUERY"])
    parameters.word("lang", _LANGUAGES)
    query = parameters.text("query")
    if query is None:
        raise InputError("QUERY is missing. Give the ADQL text as QUERY, with LANG=ADQL.")
    return query, *requested_format(parameters), parameters.integer("maxrec"), parameters.uploads(parts)


def _read(name: str, upload: Upload) -> pa.Table:
    try:
        return read_bytes(upload.read(), upload.filename)
    except InputError as error:
        raise type(error)(f"The upload {shortened(name)} cannot be used. {error}") from error


@dataclass(frozen=True)
class QueryWork:
    """The jobs of ``/tap/async``."""

    engine: QueryEngine
    quota: Quota
    workers: int
    longest_s: int

    def check(self, parameters: Parameters, files: Mapping[str, Upload]) -> None:
        _parsed(parameters, files)

    def execute(self, task: Task) -> dict[str, Any]:
        result = answer(self.engine, task.parameters, task.files, task.stop, task.job.duration_s)
        with self.quota.spool(until_stopped(result.chunks, task.stop), task.job.client) as file:
            task.folder.mkdir(exist_ok=True)
            file.keep_as(task.folder / RESULT_FILE)
        return {
            "n_bytes": file.n_bytes,
            "format": result.format.name,
            "media_type": result.media_type,
            "status": result.status,
        }
