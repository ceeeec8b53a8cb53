"""The life of a UWS job: created, queued, executed in a thread, stopped, expired.

Every server process on a store has a runner. They share nothing but the job records: any of them takes a
queued job, and the one that executes it sees from the record that another has aborted or deleted it.
"""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from vo_qsel.errors import InputError, NotFoundError, QselError, StoreError
from vo_qsel.jobs.parameters import Parameters, Upload
from vo_qsel.jobs.quota import Quota
from vo_qsel.settings import ServiceLimits
from vo_qsel.store.jobs import ACTIVE, Job, JobStore, Phase

log = logging.getLogger(__name__)

TICK_S = 0.2
"""How soon a change made by another process is noticed."""
HEARTBEAT_S = 1.0
LEASE_S = 10.0
"""An executing job with no heartbeat for this long has lost its process."""
SWEEP_S = 600.0
INTERRUPTED = "The job was interrupted: its server stopped, or could not write to disk. Submit it again."


@dataclass(frozen=True)
class Task:
    """What the work of a job is given. It must return soon after ``stop`` is set."""

    job: Job
    parameters: Parameters
    files: Mapping[str, Upload]
    folder: Path
    stop: threading.Event
    report: Callable[[dict[str, Any]], object]


class Work(Protocol):
    """One kind of job."""

    @property
    def workers(self) -> int:
        """How many of these jobs one server process executes at once."""

    @property
    def longest_s(self) -> int:
        """Their default and greatest time limit."""

    @property
    def context(self) -> dict[str, Any]:
        """Those of this server's settings that decide a job's result, as JSON."""

    def check(self, parameters: Parameters, files: Mapping[str, Upload]) -> None:
        """Raise what can be seen at once, so that a mistake does not wait in the queue."""

    def execute(self, task: Task) -> dict[str, Any]:
        """Do the job and return its outcome, in which ``n_bytes`` is the size of the files it keeps."""


@dataclass(frozen=True)
class _Execution:
    job: Job
    deadline: float
    stop: threading.Event
    thread: threading.Thread


class JobRunner:
    """Runs the jobs of a store in this process, until closed."""

    def __init__(
        self, records: JobStore, quota: Quota, kinds: Mapping[str, Work], limits: ServiceLimits
    ) -> None:
        self.records = records
        self._quota = quota
        self._kinds = kinds
        self._retention_s = limits.retention_hours * 3600
        self._executions: dict[str, _Execution] = {}
        self._dispatching = threading.Lock()
        self._editing = threading.Lock()
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._supervisor = threading.Thread(target=self._supervise, name="job supervisor", daemon=True)
        self._supervisor.start()

    def close(self) -> None:
        """End this process's executing jobs in ERROR. Queued ones stay for the next server."""
        with self._dispatching:
            self._closed.set()
        self._supervisor.join()
        for execution in list(self._executions.values()):
            self._end(execution.job.id, Phase.ERROR, error=INTERRUPTED)
            execution.thread.join(5)
        self._announce()

    # What clients ask for

    def create(self, kind: str, owner: str | None, client: str) -> Job:
        self._quota.check_new_job(client)
        now = time.time()
        # The id is all that protects an anonymous client's job, so it must not be guessable.
        job_id, work = secrets.token_hex(16), self._kinds[kind]
        job = Job(
            job_id, kind, owner, client, now, now + self._retention_s, work.longest_s, context=work.context
        )
        self.records.add(job)
        return job

    def add_inputs(self, job_id: str, parameters: Parameters, files: Mapping[str, Upload]) -> None:
        """Set parameters of a pending job. Uploads accumulate, as TAP asks; other values are replaced."""
        with self._editing:
            contents = {part: upload.read() for part, upload in files.items()}
            n_bytes = sum(map(len, contents.values())) + len(str(parameters))
            job = self._pending(job_id, "parameters")
            self._quota.check_disk(job.client, n_bytes)
            merged = job.parameters | parameters
            if "upload" in parameters:
                merged["upload"] = list(
                    dict.fromkeys(job.parameters.get("upload", []) + parameters["upload"])
                )
            filenames = job.files | {part: upload.filename for part, upload in files.items()}
            for part, content in contents.items():
                _write_upload(self._upload_path(job_id, filenames, part), content)
            run_id = parameters.text("runid") or job.run_id
            changes = {"parameters": merged, "files": filenames, "n_bytes": job.n_bytes + n_bytes}
            if not self.records.update(job_id, [Phase.PENDING], run_id=run_id and run_id[:200], **changes):
                self._pending(job_id, "parameters")

    def set_duration(self, job_id: str, seconds: float) -> None:
        """Set the time limit, at most the kind's own. 0 asks for no limit, and gets that."""
        longest_s = self._kinds[self._pending(job_id, "time limit").kind].longest_s
        self.records.update(
            job_id, [Phase.PENDING], duration_s=min(math.ceil(seconds) or longest_s, longest_s)
        )

    def set_destruction(self, job_id: str, moment: float) -> None:
        latest = self.records.get(job_id).created + self._retention_s
        self.records.update(job_id, destruction=min(moment, latest))

    def start(self, job_id: str) -> None:
        """Queue a pending job. Asking again, as a client that retries does, changes nothing."""
        job = self.records.get(job_id)
        if job.phase != Phase.PENDING:
            return
        try:
            self._kinds[job.kind].check(Parameters(job.parameters), self._uploads(job))
        except InputError as error:
            self._end(job_id, Phase.ERROR, error=str(error))
            return
        self._quota.check_queue(job.client)
        self.records.update(job_id, [Phase.PENDING], phase=Phase.QUEUED)
        self._dispatch()
        self._announce()

    def abort(self, job_id: str) -> None:
        self._end(job_id, Phase.ABORTED)

    def delete(self, job_id: str) -> None:
        self.records.delete(job_id)
        self._stop(job_id)
        self._announce()

    def wait(self, job: Job, seconds: float, gave_up: Callable[[], bool] = bool) -> Job:
        """The job once it has left its present phase, or after ``seconds``."""
        deadline = time.monotonic() + seconds
        with self._changed:
            while job.phase in ACTIVE and self.records.phase(job.id) == job.phase:
                left_s = deadline - time.monotonic()
                if left_s <= 0 or self._closed.is_set() or gave_up():
                    break
                self._changed.wait(min(left_s, TICK_S))
        return self.records.get(job.id)

    def _pending(self, job_id: str, subject: str) -> Job:
        job = self.records.get(job_id)
        if job.phase != Phase.PENDING:
            raise InputError(f"A job's {subject} can be set only while it is PENDING; it is {job.phase}.")
        return job

    def _uploads(self, job: Job) -> dict[str, Upload]:
        paths = {part: self._upload_path(job.id, job.files, part) for part in job.files}
        return {part: Upload(job.files[part], path) for part, path in paths.items()}

    def _upload_path(self, job_id: str, filenames: Mapping[str, str], part: str) -> Path:
        return self.records.folder(job_id) / f"upload-{list(filenames).index(part)}"

    # Execution

    def _dispatch(self) -> None:
        """Begin queued jobs while this process has workers free."""
        with self._dispatching:
            for kind, work in self._kinds.items():
                while not self._closed.is_set() and self._n_executing(kind) < work.workers:
                    job_id = self.records.next_in_queue(kind, most_per_client=max(1, work.workers // 2))
                    if job_id is None:
                        break
                    self._begin(job_id)

    def _n_executing(self, kind: str) -> int:
        return sum(execution.job.kind == kind for execution in list(self._executions.values()))

    def _begin(self, job_id: str) -> None:
        now = time.time()
        if not self.records.update(job_id, [Phase.QUEUED], phase=Phase.EXECUTING, started=now, heartbeat=now):
            return  # Another process was quicker.
        try:
            job = self.records.get(job_id)
        except NotFoundError:
            return
        stop = threading.Event()
        thread = threading.Thread(target=self._execute, args=(job, stop), name=f"{job.kind} job", daemon=True)
        self._executions[job_id] = _Execution(job, time.monotonic() + job.duration_s, stop, thread)
        thread.start()
        self._announce()

    def _execute(self, job: Job, stop: threading.Event) -> None:
        try:
            outcome, error = self._outcome(job, stop)
            phase = Phase.ERROR if error else Phase.COMPLETED
            if stop.is_set() or error or not self._end(job.id, phase, outcome=outcome):
                self.records.remove_files(job.id)
                self._end(job.id, Phase.ERROR, error=error or INTERRUPTED)
        except StoreError as fault:
            log.error("A job's end could not be recorded: %s", fault)  # Its heartbeat stops, which ends it.
        finally:
            del self._executions[job.id]
        self._tend(self._dispatch)

    def _outcome(self, job: Job, stop: threading.Event) -> tuple[dict[str, Any], str | None]:
        task = Task(
            job,
            Parameters(job.parameters),
            self._uploads(job),
            self.records.folder(job.id),
            stop,
            lambda progress: self.records.update(job.id, [Phase.EXECUTING], progress=progress),
        )
        try:
            outcome = self._kinds[job.kind].execute(task)
            for part in job.files:
                self._upload_path(job.id, job.files, part).unlink(missing_ok=True)
        except QselError as error:
            return {}, str(error)
        except Exception:
            if not stop.is_set():  # Otherwise its folder may have been deleted under it.
                log.exception("A %s job failed", job.kind)
            return {}, "The job failed through a fault in the server, whose log has the details."
        return outcome, None

    def _end(self, job_id: str, phase: Phase, **changes: Any) -> bool:
        """Give an active job its last phase, and stop its work. Return whether it was still active."""
        try:
            parameters = self.records.get(job_id).parameters
        except NotFoundError:
            return False
        n_bytes = changes.get("outcome", {}).get("n_bytes", 0) + len(str(parameters))
        ended = self.records.update(
            job_id, ACTIVE, phase=phase, ended=time.time(), n_bytes=n_bytes, **changes
        )
        if ended and phase != Phase.COMPLETED:
            self._stop(job_id)
            self.records.remove_files(job_id)
        self._announce()
        return ended

    def _stop(self, job_id: str) -> None:
        if execution := self._executions.get(job_id):
            execution.stop.set()

    def _announce(self) -> None:
        with self._changed:
            self._changed.notify_all()

    # Supervision

    def _supervise(self) -> None:
        chores = {
            self._enforce: TICK_S,
            self._dispatch: TICK_S,
            self._beat: HEARTBEAT_S,
            self.records.sweep: SWEEP_S,
        }
        due = dict.fromkeys(chores, 0.0)
        while not self._closed.is_set():
            for chore, period_s in chores.items():
                if time.monotonic() >= due[chore]:
                    due[chore] = time.monotonic() + period_s
                    self._tend(chore)
            self._closed.wait(TICK_S)

    def _tend(self, chore: Callable[[], None]) -> None:
        try:
            chore()
        except (StoreError, OSError) as error:  # A full disk must not end supervision.
            log.error("Jobs cannot be tended: %s", error)

    def _enforce(self) -> None:
        """Stop the work of jobs that are out of time, or that another process has ended."""
        for job_id, execution in list(self._executions.items()):
            if time.monotonic() > execution.deadline:
                try:
                    error = f"The job was stopped at its time limit of {execution.job.duration_s} s."
                    # Not ABORTED, for which pyvo and TOPCAT would not show the reason.
                    self._end(job_id, Phase.ERROR, error=error)
                finally:
                    execution.stop.set()
            elif self.records.phase(job_id) not in (Phase.EXECUTING, Phase.COMPLETED):
                execution.stop.set()

    def _beat(self) -> None:
        self._quota.sweep(LEASE_S)
        self.records.expire()
        for job_id in list(self._executions):
            self.records.update(job_id, [Phase.EXECUTING], heartbeat=time.time())
        for job_id in self.records.silent_since(time.time() - LEASE_S):
            self._end(job_id, Phase.ERROR, error=INTERRUPTED)


def _write_upload(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        path.unlink(missing_ok=True)
        raise StoreError(f"The server cannot keep the upload: {error.strerror}.") from error
