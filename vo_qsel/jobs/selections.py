"""The jobs of ``/select``. Each runs the pipeline in a process of its own, which can be killed at any point.

A client chooses a region, surveys, a stored model and cuts. Where the surveys' rows come from is for the
operator alone to say, so no request can name a file on the server or a URL for it to fetch.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vo_qsel.archives.surveys import survey_named
from vo_qsel.errors import InputError, QselError
from vo_qsel.jobs.parameters import Parameters, Upload, shortened
from vo_qsel.jobs.runner import Task
from vo_qsel.settings import Settings

_TARGETS = ("cone", "box", "moc", "table")
_OPTIONS = (
    "name",
    "with",
    "without",
    "model",
    "min_p",
    "max_i",
    "keep_extended",
    "keep_flagged",
    "z_range",
    "column",
    "upload",
    "runid",
)
_STOP_CHECK_S = 0.05


class SelectionWork:
    def __init__(self, settings: Settings) -> None:
        self.workers = settings.limits.selection_workers
        self.longest_s = settings.limits.selection_job_seconds
        # Kept with each job: the demo's server, with its simulated catalogues, may share the store.
        catalogs = {name: _located(name, location) for name, location in settings.catalogs.items()}
        self.context = {"catalogs": catalogs, "offline": settings.offline}
        self._home = settings.home

    def check(self, parameters: Parameters, files: Mapping[str, Upload]) -> None:
        _choices(parameters, files)

    def execute(self, task: Task) -> dict[str, Any]:
        order = _choices(task.parameters, task.files) | task.job.context
        # -P keeps the server's working folder off the import path.
        command = [sys.executable, "-P", "-m", "vo_qsel.jobs.selection_process"]
        environment = os.environ | {"VO_QSEL_HOME": str(self._home)}
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8", env=environment) as process:
            assert process.stdin
            assert process.stdout
            threading.Thread(target=_kill_when_stopped, args=(process, task.stop), daemon=True).start()
            try:
                print(json.dumps(order), file=process.stdin, flush=True)
                for message in map(json.loads, process.stdout):
                    if "run" in message:
                        return message
                    if "error" in message:
                        raise QselError(message["error"])
                    task.report(message)
                process.wait()  # For its own exit status.
            finally:
                process.kill()
        raise QselError(
            f"The selection's process ended early, with status {process.returncode}; the server's log may "
            "say why. If it ran out of memory, select a smaller region or table."
        )


def _located(survey: str, location: str) -> str:
    """A catalogue's place, as any process can find it. The operator hears of a wrong one now, and no client."""
    services = [service.name.lower() for service in survey_named(survey).services]
    path = Path(location).expanduser()
    if "://" in location or (location.lower() in services and not path.exists()):
        return location
    if not path.exists():
        raise InputError(f"The catalogue for {survey}, {location}, does not exist. Check its path.")
    return str(path.absolute())


def _kill_when_stopped(process: "subprocess.Popen[str]", stop: threading.Event) -> None:
    while process.poll() is None:
        if stop.wait(_STOP_CHECK_S):
            process.kill()
            process.wait()


def _choices(parameters: Parameters, parts: Mapping[str, Upload]) -> dict[str, Any]:
    """What the client asks for, as JSON for the selection's process."""
    parameters.refuse_unknown([*_TARGETS, *_OPTIONS], "A selection")
    files = {name.lower(): file for name, file in (parameters.uploads(parts) or parts).items()}
    if any(name in parameters for name in ("table", "moc")) or not files.keys() <= {"table", "moc"}:
        raise InputError(
            "Send a table or a MOC as a file in the request, in a part named TABLE or MOC. "
            "This service fetches no URL and opens no file of its own for a client."
        )
    if sum(name in parameters or name in files for name in _TARGETS) != 1:
        raise InputError(
            'Say what to search with exactly one of CONE="RA DEC RADIUS", BOX="RA_MIN RA_MAX DEC_MIN '
            'DEC_MAX" (in degrees), a file named MOC or a file named TABLE.'
        )
    cuts = {
        "min_p": parameters.number("min_p"),
        "max_i": parameters.number("max_i"),
        "keep_extended": parameters.word("keep_extended", ["TRUE", "FALSE"]) == "TRUE",
        "keep_flagged": parameters.word("keep_flagged", ["TRUE", "FALSE"]) == "TRUE",
    }
    return {
        "cone": parameters.numbers("cone", "RA DEC RADIUS"),
        "box": parameters.numbers("box", "RA_MIN RA_MAX DEC_MIN DEC_MAX"),
        "files": {
            name: {"filename": file.filename, "path": str(file.source)} for name, file in files.items()
        },
        "name": (parameters.text("name") or "").strip() or None,
        "with_surveys": _words(parameters, "with"),
        "without_surveys": _words(parameters, "without"),
        "model": (parameters.text("model") or "sky").strip(),
        "cuts": {name: value for name, value in cuts.items() if value is not None},
        "z_range": parameters.numbers("z_range", "LOWEST HIGHEST"),
        "columns": _columns(parameters),
    }


def _words(parameters: Parameters, name: str) -> list[str]:
    return " ".join(parameters.get(name, [])).replace(",", " ").split()


def _columns(parameters: Parameters) -> dict[str, str]:
    columns: dict[str, str] = {}
    for pair in parameters.get("column", []):
        ours, equals, theirs = (word.strip() for word in pair.partition("="))
        if not (ours and equals) or columns.setdefault(ours, theirs) != theirs:
            raise InputError(f"Give each COLUMN once, as OURS=YOURS (ra=RAJ2000), not {shortened(pair)}.")
    return columns
