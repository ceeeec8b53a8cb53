"""A UWS job from first to last: created, given its parameters, queued, executed in a thread, stopped, expired.

Every server process on a store has a runner. They share nothing but the job records: any of them takes a
queued job, and the one that executes it sees from the record that another has aborted or deleted it.
"""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from filelock import BaseFileLock, FileLock

from vo_qsel.errors import InputError, NotFoundError, QselError, StoreError
from vo_qsel.server.parameters import Parameters, Upload, uploads_of
from vo_qsel.server.quota import Quota
from vo_qsel.server.wording import client_message, client_parts
from vo_qsel.store.jobs import ACTIVE, Job, JobStore, Phase

log = logging.getLogger(__name__)

TICK_S = 0.2
"""How soon a time limit, or a change made by another process, is noticed."""
HEARTBEAT_S = 1.0
LEASE_S = 10.0
"""An executing job with no heartbeat for this long has lost its process."""
SWEEP_S = 600.0
STOP_S = 5.0
_LONGEST_RUN_ID = 200
INTERRUPTED = "The job was interrupted: its server stopped, or could not write to disk. Submit it again."


class JobKind(Protocol):
    """What the runner needs of queries and of selections."""

    workers: int
    """How many of these jobs one server process executes at once."""
    longest_s: int
    """Their default and greatest time limit."""
    context: dict[str, Any]
    """Those of this server's settings that decide a job's result, as JSON."""

    def check(self, parameters: Parameters, files: Mapping[str, Upload]) -> None:
        """Raise what can be seen at once, so that a mistake does not wait in the queue."""

    def execute(self, job: Job, stop: threading.Event) -> dict[str, Any]:
        """Do the job, or give up soon after ``stop`` is set. The outcome's ``n_bytes`` is what it keeps on disk."""


def ending_lock(records: JobStore) -> BaseFileLock:
    """Held, against every thread and process on the store, to end a job early or to store a job's run."""
    return FileLock(records.root / "ending.lock")


class _Execution(NamedTuple):
    job: Job
    deadline: float
    stop: threading.Event
    thread: threading.Thread


class JobRunner:
    """Runs the jobs of a store in this process, until closed.

    ``stored_outcome`` gives the outcome of a job whose run is in the store, and None for any other job.
    """

    def __init__(
        self,
        records: JobStore,
        quota: Quota,
        kinds: Mapping[str, JobKind],
        life_s: float,
        stored_outcome: Callable[[str], dict[str, Any] | None],
    ) -> None:
        self._records, self._quota, self._kinds, self._life_s = records, quota, kinds, life_s
        self._stored_outcome = stored_outcome
        self._editing = threading.Lock()
        self._executions: dict[str, _Execution] = {}
        self._dispatching = threading.Lock()
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self.chores: dict[Callable[[], object], float] = {
            self._stop_ended_jobs: TICK_S,
            self._dispatch: TICK_S,
            self._heartbeat: HEARTBEAT_S,
            records.sweep: SWEEP_S,
        }
        """What the watchdog must call, and how often."""

    def close(self) -> None:
        """End this process's executing jobs in ERROR. Queued ones stay for the next server."""
        with self._dispatching:
            self._closed.set()
        for execution in list(self._executions.values()):
            self._end_early(execution.job.id, Phase.ERROR, error=INTERRUPTED)
            self._await_stop(execution.job.id)
        self._wake_waiters()

    # What clients ask for

    def create(self, kind: str, owner: str | None, client: str) -> Job:
        self._quota.check_jobs(client, "stored")
        now, work = time.time(), self._kinds[kind]
        # The id is all that protects an anonymous client's job, so it must not be guessable.
        job_id, destruction = secrets.token_hex(16), now + self._life_s
        job = Job(job_id, kind, owner, client, now, destruction, work.longest_s, context=work.context)
        self._records.add(job)
        return job

    def add_inputs(self, job_id: str, parameters: Parameters, files: Mapping[str, Upload]) -> None:
        """Set parameters of a pending job. Uploads accumulate, as TAP asks; other values are replaced."""
        with self._editing:
            job = self._pending(job_id, "parameters")
            n_bytes = sum(upload.n_bytes for upload in files.values()) + len(str(parameters))
            self._quota.check_disk(job.client, n_bytes)
            merged = job.parameters | parameters
            if declared := job.parameters.get("upload", []) + parameters.get("upload", []):
                merged["upload"] = list(dict.fromkeys(declared))
            filenames = job.files | {part: upload.filename for part, upload in files.items()}
            paths = self._records.upload_paths(job_id, filenames)
            for part, upload in files.items():
                upload.save(paths[part])
            run_id = parameters.text("runid") or job.run_id
            changes = {
                "parameters": merged,
                "files": filenames,
                "run_id": run_id and run_id[:_LONGEST_RUN_ID],
            }
            if not self._records.update(job_id, [Phase.PENDING], n_bytes=job.n_bytes + n_bytes, **changes):
                self._pending(job_id, "parameters")  # Another request has just started the job: this says so.

    def set_duration(self, job_id: str, seconds: float) -> None:
        """Set the time limit, at most the kind's own. 0 asks for no limit, and gets the kind's own too."""
        longest_s = self._kinds[self._pending(job_id, "time limit").kind].longest_s
        duration_s = min(math.ceil(seconds) or longest_s, longest_s)
        self._records.update(job_id, [Phase.PENDING], duration_s=duration_s)

    def set_destruction(self, job_id: str, moment: float) -> None:
        """Set when a job, in any phase, is deleted."""
        latest = self._records.get(job_id).created + self._life_s
        self._records.update(job_id, destruction=min(moment, latest))

    def _pending(self, job_id: str, subject: str) -> Job:
        job = self._records.get(job_id)
        if job.phase != Phase.PENDING:
            raise InputError(f"A job's {subject} can be set only while it is PENDING; it is {job.phase}.")
        return job

    def start(self, job_id: str) -> None:
        """Queue a pending job. Asking again, as a client that retries does, changes nothing."""
        job = self._records.get(job_id)
        if job.phase != Phase.PENDING:
            return
        try:
            self._kinds[job.kind].check(Parameters(job.parameters), uploads_of(job, self._records))
        except InputError as error:
            message = client_message(error, self._records.home)
            self._end_early(job_id, Phase.ERROR, error=message, outcome=self._fault(error))
            return
        self._quota.check_jobs(job.client, "queued")
        self._records.update(job_id, [Phase.PENDING], phase=Phase.QUEUED)
        self._dispatch()
        self._wake_waiters()

    def abort(self, job_id: str) -> None:
        """End a job, unless it has completed already."""
        self._end_early(job_id, Phase.ABORTED)
        self._await_stop(job_id)

    def delete(self, job_id: str) -> None:
        with ending_lock(self._records):
            self._records.delete(job_id)
        self._stop(job_id)
        self._wake_waiters()
        self._await_stop(job_id)

    def wait(self, job: Job, seconds: float, gave_up: Callable[[], bool]) -> Job:
        """The job once it has left its present phase, or after ``seconds``."""
        deadline = time.monotonic() + seconds
        with self._changed:
            while job.phase in ACTIVE and self._records.phase(job.id) == job.phase:
                left_s = deadline - time.monotonic()
                if left_s <= 0 or self._closed.is_set() or gave_up():
                    break
                self._changed.wait(min(left_s, TICK_S))
        return self._records.get(job.id)

    # Execution

    def _dispatch(self) -> None:
        """Begin queued jobs while this process has workers free."""
        with self._dispatching:
            for name, kind in self._kinds.items():
                while (
                    not self._closed.is_set()
                    and sum(each.job.kind == name for each in list(self._executions.values())) < kind.workers
                    and (job_id := self._records.next_in_queue(name, max(1, kind.workers // 2)))
                ):
                    with suppress(NotFoundError):  # It has just been deleted.
                        self._begin(job_id)

    def _begin(self, job_id: str) -> None:
        now = time.time()
        # Another process may be quicker to take the job.
        if self._records.update(job_id, [Phase.QUEUED], phase=Phase.EXECUTING, started=now, heartbeat=now):
            job, stop = self._records.get(job_id), threading.Event()
            thread = threading.Thread(target=self._execute, args=(job, stop), daemon=True)
            self._executions[job_id] = _Execution(job, time.monotonic() + job.duration_s, stop, thread)
            thread.start()
            self._wake_waiters()

    def _execute(self, job: Job, stop: threading.Event) -> None:
        try:
            outcome, error = self._outcome(job, stop)
            if error or stop.is_set() or not self._record_end(job.id, Phase.COMPLETED, outcome=outcome):
                self._records.remove_files(job.id)
                self._end_early(
                    job.id, Phase.ERROR, error=error or INTERRUPTED, outcome=outcome if error else {}
                )
        except StoreError as fault:
            log.error("A job's end could not be recorded: %s", fault)  # Its heartbeat stops, which ends it.
        finally:
            del self._executions[job.id]
        with suppress(StoreError):  # The watchdog will try again, and log the fault.
            self._dispatch()

    def _outcome(self, job: Job, stop: threading.Event) -> tuple[dict[str, Any], str | None]:
        """Do the job's work, and give its outcome, or else why it failed."""
        try:
            outcome = self._kinds[job.kind].execute(job, stop)
            for path in self._records.upload_paths(job.id, job.files).values():
                path.unlink(missing_ok=True)
        except QselError as error:
            return self._fault(error), client_message(error, self._records.home)
        except Exception:
            if not stop.is_set():  # Otherwise its folder may have been deleted under it.
                log.exception("A %s job failed", job.kind)
            return {}, "The job failed through a fault in the server, whose log has the details."
        return outcome, None

    def _fault(self, error: QselError) -> dict[str, Any]:
        """A failed job's outcome: its error with the options as data, for the page to word its own way."""
        parts = client_parts(error, self._records.home)
        fault = [part if isinstance(part, str) else vars(part) for part in parts]
        return {"fault": fault, "is_mistake": isinstance(error, InputError)}

    def _end_early(self, job_id: str, phase: Phase, **changes: Any) -> None:
        """Stop an active job's work, and give it this phase. One that has stored its run is COMPLETED instead."""
        with ending_lock(self._records):
            if outcome := self._stored_outcome(job_id):
                phase, changes = Phase.COMPLETED, {"outcome": outcome}
            was_active = self._record_end(job_id, phase, **changes)
        if was_active:
            self._stop(job_id)
            self._records.remove_files(job_id)

    def _record_end(self, job_id: str, phase: Phase, **changes: Any) -> bool:
        """Give an active job its last phase. Return whether it was still active."""
        try:
            parameters = self._records.get(job_id).parameters
        except NotFoundError:
            return False
        n_bytes = changes.get("outcome", {}).get("n_bytes", 0) + len(str(parameters))
        was_active = self._records.update(
            job_id, ACTIVE, phase=phase, ended=time.time(), n_bytes=n_bytes, **changes
        )
        self._wake_waiters()
        return was_active

    def _stop(self, job_id: str) -> None:
        if execution := self._executions.get(job_id):
            execution.stop.set()

    def _await_stop(self, job_id: str) -> None:
        """Give a job's work in this process the time to stop and to remove its files."""
        with self._dispatching:  # Under which a thread is both listed and started.
            execution = self._executions.get(job_id)
        if execution:
            execution.thread.join(STOP_S)

    def _wake_waiters(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _stop_ended_jobs(self) -> None:
        """Stop the work of jobs that are out of time, or that another process has ended."""
        for job_id, execution in list(self._executions.items()):
            if time.monotonic() > execution.deadline:
                try:
                    error = f"The job was stopped at its time limit of {execution.job.duration_s} s."
                    # Not ABORTED, for which pyvo and TOPCAT would not show the reason.
                    self._end_early(job_id, Phase.ERROR, error=error)
                finally:
                    execution.stop.set()
            elif self._records.phase(job_id) not in (Phase.EXECUTING, Phase.COMPLETED):
                execution.stop.set()

    def _heartbeat(self) -> None:
        """Mark this process's work as alive, and clear away what has expired or has lost its process."""
        self._quota.sweep(LEASE_S)
        with ending_lock(self._records):
            self._records.expire()
        for job_id in list(self._executions):
            self._records.update(job_id, [Phase.EXECUTING], heartbeat=time.time())
        for job_id in self._records.silent_since(time.time() - LEASE_S):
            self._end_early(job_id, Phase.ERROR, error=INTERRUPTED)
