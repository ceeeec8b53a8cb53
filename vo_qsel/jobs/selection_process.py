"""The process of one ``/select`` job: an order comes in on standard input, and JSON lines go out."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vo_qsel.errors import InputError, QselError
from vo_qsel.jobs.parameters import shortened
from vo_qsel.progress import Progress

if TYPE_CHECKING:
    from vo_qsel.sky.regions import Moc
    from vo_qsel.store.records import Run

_REPORT_EVERY_S = 0.2


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the server too, which then ends the job.
    if sys.platform != "win32":
        os.nice(10)  # Queries come first.
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_server, daemon=True).start()
    messages = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1, encoding="utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Whatever a library prints goes to the log.
    lock = threading.Lock()

    def send(**message: Any) -> None:
        with lock:
            print(json.dumps(message), file=messages)

    try:
        run = _select(order, _throttled(send))
        send(run=run.name, notes=run.summary.notes)
    except (QselError, OSError) as error:
        send(error=str(error))


def _end_with_server() -> None:
    """The pipe closes when the server dies, however it dies."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _throttled(send: Callable[..., None]) -> Progress:
    last_sent: dict[str, float] = {}

    def progress(step: str, done: int, total: int) -> None:
        now = time.monotonic()
        if done == total or step not in last_sent or now > last_sent[step] + _REPORT_EVERY_S:
            last_sent[step] = now
            send(step=step, done=int(done), total=int(total))

    return progress


def _select(order: dict[str, Any], progress: Progress) -> "Run":
    progress("Starting", 0, 1)
    # Imported only now, so that the job shows progress, and ends with the server, from its first moment.
    from vo_qsel.models.registry import is_model_name
    from vo_qsel.selection.cuts import Cuts
    from vo_qsel.selection.pipeline import run_selection
    from vo_qsel.selection.recipe import Recipe
    from vo_qsel.sky.regions import Box, Cone, Region
    from vo_qsel.store.store import Store
    from vo_qsel.tables.reading import read_bytes

    if not is_model_name(order["model"]):
        raise InputError(f"MODEL must name a model that the server has, not {shortened(order['model'])}.")
    region: Region | None = None
    table = None
    if order["cone"]:
        region = Cone(*order["cone"])
    elif order["box"]:
        region = Box(*order["box"])
    elif moc := order["files"].get("moc"):
        region = _read_moc(Path(moc["path"]), moc["filename"])
    else:
        upload = order["files"]["table"]
        table = read_bytes(Path(upload["path"]).read_bytes(), upload["filename"])
    recipe = Recipe(
        region,
        with_surveys=tuple(order["with_surveys"]),
        without_surveys=tuple(order["without_surveys"]),
        catalogs=order["catalogs"],
        offline=order["offline"],
        model=order["model"],
        cuts=Cuts(**order["cuts"]),
        z_range=order["z_range"] and tuple(order["z_range"]),
        columns=order["columns"],
    )
    return run_selection(recipe, Store(), table=table, name=order["name"], progress=progress)


def _read_moc(path: Path, filename: str) -> "Moc":
    """An uploaded MOC, known in the run and in errors by the client's name for it."""
    from vo_qsel.sky.moc_files import read_ranges
    from vo_qsel.sky.regions import Moc

    try:
        return Moc(read_ranges(path), filename)
    except InputError as error:
        raise InputError(str(error).replace(str(path), filename)) from error


if __name__ == "__main__":
    main()
