"""What the process that does ``/select`` jobs runs.

A run is stored if, and only if, its job ends as COMPLETED. The run is stored under the `ending_lock`, in a folder
that is named after the job. Whatever ends the job early, even this process's death, looks there under that lock.
"""

import hashlib
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from vo_qsel.errors import InputError, QselError
from vo_qsel.home import home_folder
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.io.reading import read_bytes
from vo_qsel.models.registry import load_model
from vo_qsel.options import Option
from vo_qsel.selection.parsing import read_request
from vo_qsel.selection.pipeline import run_selection
from vo_qsel.selection.primary.served_catalogs import suited_to
from vo_qsel.server.jobs.runner import ending_lock
from vo_qsel.server.parameters import Upload
from vo_qsel.sky.regions import Moc
from vo_qsel.store.jobs import JobStore, Phase
from vo_qsel.store.records import Run, StoredTable, Summary
from vo_qsel.store.store import Store
from vo_qsel.worker import uninterrupted

_REPORT_EVERY_S = 0.2
_MOST_COLUMNS_OFFERED = 1000
_LARGEST_MOC_BYTES = 50 << 20


def run_folder_name(job_id: str) -> str:
    """A digest, because every client can see a part of this name, and a job's id is a secret."""
    return hashlib.sha256(job_id.encode()).hexdigest()[:32]


def outcome_of(run: Run) -> dict[str, Any]:
    return {"run": run.name, "folder": run.folder.name, "notes": run.summary.notes}


class _StoreForJob(Store):
    """Its drafts are among the job's files, and go with them. `add` takes the locks, and ``held`` keeps them."""

    def __init__(self, records: JobStore, job_id: str, held: ExitStack, refuses_empty: bool) -> None:
        super().__init__(records.home)
        self.drafts = records.folder(job_id) / "drafts"
        self._job_records, self._job_id, self._held = records, job_id, held
        self._refuses_empty = refuses_empty

    def add(
        self, draft: Path, table: StoredTable, summary: Summary | None = None, overwrite: bool = False
    ) -> Path:
        if self._refuses_empty and summary and not table.n_rows:
            raise InputError("No run was stored, as it would be empty. ", *summary.notes[-1:])
        self._held.enter_context(ending_lock(self._job_records))
        self._held.enter_context(uninterrupted)
        if self._job_records.phase(self._job_id) != Phase.EXECUTING:
            raise QselError("The job was ended before its run was stored.")
        return super().add(draft, table, summary, overwrite)

    def _new_folder_name(self) -> str:
        return run_folder_name(self._job_id)


def prepare() -> None:
    if sys.platform != "win32":
        os.nice(10)  # Queries come first.
    load_model()


def run_job(
    report: Callable[[Any], None],
    job_id: str,
    options: dict[str, Any],
    table: Upload | None,
    max_bytes: int,
    refuses_empty: bool,
) -> dict[str, Any]:
    """Store the run that the options ask for, and give the job's outcome."""
    last_reported: dict[str, float] = {}
    notices: list[str] = []
    columns: list[str] = []  # The table's own, for the page to offer if they are not recognised.

    def progress(step: str, done: int, total: int) -> None:
        if (
            done == total
            or step not in last_reported
            or time.monotonic() > last_reported[step] + _REPORT_EVERY_S
        ):
            last_reported[step] = time.monotonic()
            report(
                {"step": step, "done": int(done), "total": int(total), "notices": notices, "columns": columns}
            )

    with closing(JobStore(home_folder().absolute())) as records, ExitStack() as held:
        held.callback(pa.default_memory_pool().release_unused)
        store = _StoreForJob(records, job_id, held, refuses_empty)
        try:
            request, _ = read_request(options, store)
            if refuses_empty and request.region and not request.region.area_deg2:
                raise InputError("The region has no area. Give a radius above 0, or a box with four sides.")
            rows = table and _read_table(table, max_bytes)
            if rows is not None:
                if refuses_empty and not len(rows):
                    raise InputError("The table has no rows. Choose a file that has some.")
                columns += rows.schema.names[:_MOST_COLUMNS_OFFERED]
                progress("Reading", 0, 1)
                request = suited_to(rows, request)
            run = run_selection(request, store, table=rows, progress=progress, announce=notices.append)
        except OSError as error:
            raise QselError(str(error)) from error
    return outcome_of(run)


def _read_table(upload: Upload, max_bytes: int) -> pa.Table:
    """An uploaded table, known in the run and in errors by the client's name for it."""
    try:
        table = read_bytes(upload.contents(), upload.filename, max_bytes=max_bytes)
    except InputError:
        _refuse_a_moc(upload)
        raise
    if table.num_columns == 1 or not len(table):
        _refuse_a_moc(upload)
    return table.replace_schema_metadata(replace(TableInfo.of(table.schema), name=upload.filename).metadata)


def _refuse_a_moc(upload: Upload) -> None:
    is_moc = False
    with suppress(InputError):
        is_moc = upload.n_bytes < _LARGEST_MOC_BYTES and bool(Moc.read(str(upload.source)))
    if is_moc:
        raise InputError(
            f"{upload.filename} is a MOC, not a table. To search it, give it as ", Option("moc"), "."
        )
