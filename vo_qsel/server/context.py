"""What the views of one mounted service share."""

import logging
import threading
import time

from flask import g

from vo_qsel.samp.plugin import Plugin
from vo_qsel.server.adql.engine import QueryEngine
from vo_qsel.server.adql.limits import QueryLimits
from vo_qsel.server.jobs.runner import TICK_S, JobKind, JobRunner
from vo_qsel.server.jobs.selection_jobs import SelectionJobs
from vo_qsel.server.queries import TapQueries
from vo_qsel.server.quota import Quota
from vo_qsel.server.sync_limits import SyncLimits
from vo_qsel.server.upload_hosts import UploadHosts
from vo_qsel.settings import Settings
from vo_qsel.sky.sphere import separation_deg
from vo_qsel.store.jobs import JobStore
from vo_qsel.store.store import Store
from vo_qsel.validation import from_entries

log = logging.getLogger(__name__)

WAITING_POLLS = 64
"""How many requests may block on WAIT at once; further ones are answered at once, as UWS allows."""


class Service:
    """The store, the query engine and the jobs of one server process. Make it after any fork."""

    def __init__(self, settings: Settings, plugin: Plugin | None = None) -> None:
        limits = settings.limits
        query_limits = from_entries(QueryLimits, dict(settings.query_limits), "query_limits")
        self.settings = settings
        self.plugin = plugin
        self.store = Store(settings.home)
        self.records = JobStore(self.store.home)
        self.selections = SelectionJobs(settings, self.store, self.records)
        self.engine = QueryEngine(self.store, query_limits)
        self.quota = Quota(self.records, limits)
        self.queries = TapQueries(self.engine, self.records, self.quota, limits)
        kinds: dict[str, JobKind] = {"query": self.queries, "select": self.selections}
        life_s = limits.retention_hours * 3600
        self.jobs = JobRunner(self.records, self.quota, kinds, life_s, self.selections.stored_outcome)
        self.sync_limits = SyncLimits(limits)
        self.upload_hosts = UploadHosts(settings)
        self.waiting_polls = threading.Semaphore(WAITING_POLLS)
        self._closed = threading.Event()
        self._watchdog = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._watchdog.start()

    def _watch(self) -> None:
        """Keep time for queries and jobs: do each of their chores at once, and then at its period."""
        periods_s = {self.sync_limits.enforce: TICK_S, **self.jobs.chores}
        due = dict.fromkeys(periods_s, 0.0)
        while not self._closed.is_set():
            for chore in [chore for chore in due if due[chore] <= time.monotonic()]:
                due[chore] = time.monotonic() + periods_s[chore]
                try:
                    chore()
                except Exception:  # A full disk must not end the other chores.
                    log.exception("Queries and jobs cannot be supervised")
            self._closed.wait(TICK_S)

    def warm_up(self) -> None:
        """Load the grammar and the compiled code, which would keep the first client waiting."""
        self.engine.run("SELECT TOP 1 * FROM qsel.candidates WHERE DISTANCE(ra, dec, 0, 0) < 0.01")
        separation_deg(0.0, 0.0, 0.0, 0.0)  # A plain cone needs it, but only once it meets a row.

    def stop_work(self) -> None:
        """End this process's jobs and queries, so that every request under way is soon answered."""
        self._closed.set()
        self._watchdog.join()
        self.jobs.close()
        self.sync_limits.close()

    def close(self) -> None:
        self.stop_work()
        self.selections.close()
        self.records.close()
        self.engine.close()


def current_service() -> Service:
    """The service that the present request was sent to."""
    return g.vo_qsel
