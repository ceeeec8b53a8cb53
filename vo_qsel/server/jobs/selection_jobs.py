"""The jobs of ``/select``. The pipeline runs in another process, which can be killed at any point."""

import os
import shutil
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from werkzeug.utils import secure_filename

from vo_qsel.errors import InputError, QselError
from vo_qsel.selection.parsing import read_request, with_stand_in_centre
from vo_qsel.server.jobs import selection_process
from vo_qsel.server.jobs.selection_options import read_options
from vo_qsel.server.parameters import Parameters, Upload, uploads_of
from vo_qsel.server.queries import unpacked_limit_bytes
from vo_qsel.server.wording import client_parts
from vo_qsel.settings import Settings
from vo_qsel.store.jobs import Job, JobStore, Phase
from vo_qsel.store.store import Store
from vo_qsel.surveys.catalogs import is_service
from vo_qsel.surveys.declaration import survey_named
from vo_qsel.worker import Worker, WorkerEndedError

QUICK_S = 5.0
"""After a longer job the process ends, to give back its memory: start-up hardly matters to such jobs."""


class SelectionJobs:
    """A `JobKind`. A process that has done a quick job waits for the next, which is spared its start-up."""

    def __init__(self, settings: Settings, store: Store, records: JobStore) -> None:
        self.workers = settings.limits.selection_workers
        self.longest_s = settings.limits.selection_job_seconds
        # Kept with each job: the demo's server, with its simulated catalogues, may share the store.
        catalogs = {name: _catalog_location(name, location) for name, location in settings.catalogs.items()}
        self.context: dict[str, Any] = {"catalogs": catalogs, "offline": settings.offline}
        self._store = store
        self._records = records
        self._inputs = store.home.absolute() / "uploads"
        self._unpacked_bytes = unpacked_limit_bytes(settings.limits)
        self._idle: list[Worker] = []
        self._lock = threading.RLock()

    def warm_up(self) -> None:
        """Have a process ready for a job that is likely to come."""
        with self._lock:
            self._idle.append(self._take_process())

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def check(self, parameters: Parameters, files: Mapping[str, Upload]) -> None:
        read_request(with_stand_in_centre(read_options(parameters, files)[0]), self._store)

    def execute(self, job: Job, stop: threading.Event) -> dict[str, Any]:
        options, files = read_options(Parameters(job.parameters), uploads_of(job, self._records))
        table = files.pop("table", None)
        paths = {keyword: self._keep_input(job, keyword, upload) for keyword, upload in files.items()}
        refuses_empty = Parameters(job.parameters).flag("refuse_empty")
        order = (job.id, options | paths | job.context, table, self._unpacked_bytes, refuses_empty)

        def record_progress(progress: dict[str, Any]) -> None:
            self._records.update(job.id, [Phase.EXECUTING], progress=progress)

        process, began = self._take_process(), time.monotonic()
        try:
            return process.call(*order, on_report=record_progress, must_stop=stop.is_set)
        except QselError as error:
            inputs = [*job.context["catalogs"].values(), *paths.values()]
            kind = InputError if isinstance(error, InputError) else QselError
            raise kind(*client_parts(error, self._store.home, inputs)) from error
        except WorkerEndedError as error:
            raise QselError(
                f"The selection's process ended early, with status {error.status}; the server's log may "
                "say why. If it ran out of memory, select a smaller region or table."
            ) from error
        finally:
            if process.is_alive and time.monotonic() - began < QUICK_S and len(self._idle) < self.workers:
                self._idle.append(process)
            else:
                process.close()
            self._records.remove_files(job.id)
            self._remove_unused_inputs(job.id)

    def stored_outcome(self, job_id: str) -> dict[str, Any] | None:
        """A job's outcome if its run is in the store, whether or not its process lived to say so."""
        listing, folder = self._store.database, selection_process.run_folder_name(job_id)
        if not (listing.tables_folder / folder).is_dir():
            return None
        listing.reconcile()  # A kill can come after the folder is in place and before it is listed.
        entries = listing.entries("folder = ?", folder)
        return selection_process.outcome_of(entries[0].run()) if entries else None

    def _keep_input(self, job: Job, keyword: str, upload: Upload) -> str:
        """Copy a file to where it outlives the job, as a recipe that names it must stay repeatable."""
        path = self._inputs / job.id / keyword / (secure_filename(upload.filename)[-100:] or keyword)
        upload.save(path)
        return str(path)

    def _remove_unused_inputs(self, ending_job_id: str) -> None:
        """Remove the files that neither an executing job nor the recipe of a stored run needs."""
        # Phases are read before runs, because a job stores its run before it stops executing.
        if folders := [
            folder
            for folder in self._inputs.glob("[0-9a-f]" * 32)
            if folder.name == ending_job_id or self._records.phase(folder.name) != Phase.EXECUTING
        ]:
            recipes = str([run.summary.recipe for run in self._store.runs()])
            for folder in folders:
                if folder.name not in recipes:
                    shutil.rmtree(folder, ignore_errors=True)

    def _take_process(self) -> Worker:
        with self._lock:
            while self._idle:
                if (process := self._idle.pop()).is_alive:
                    return process
                process.close()
        environment = os.environ | {"VO_QSEL_HOME": str(self._store.home)}
        return Worker(selection_process.run_job, selection_process.prepare, env=environment)


def _catalog_location(survey: str, location: str) -> str:
    """A catalogue's place, as any process can find it. The operator hears of a wrong one now, and no client."""
    path = Path(location).expanduser()
    if is_service(survey_named(survey), location):
        return location
    if not path.exists():
        raise InputError(f"The catalogue for {survey}, {location}, does not exist. Check its path.")
    return str(path.absolute())
