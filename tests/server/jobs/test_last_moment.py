"""A selection that is stopped as it stores its run: either it completes, or nothing of it is left."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import requests

from tests.server.jobs.test_selections import select, table_file
from tests.server.serving import eventually, finished, server_process, serving
from vo_qsel.server.jobs import runner
from vo_qsel.store.jobs import JobStore
from vo_qsel.store.store import Store

# Python runs this as each process starts. It holds a selection just before, while or after its run is stored,
# and lets the test put the server's clock past any time limit.
PAUSE = """
import os, pathlib, sys, time, types

folder = pathlib.Path(__file__).parent

if "serve" in sys.orig_argv:
    from vo_qsel.server.jobs import runner

    def monotonic():
        return time.monotonic() + 1e6 * (folder / "overdue").exists()

    runner.time = types.SimpleNamespace(time=time.time, monotonic=monotonic)

if "vo_qsel.worker" in sys.orig_argv[-1]:
    from vo_qsel.selection.run_writer import RunDraft
    from vo_qsel.store import store

    commit = RunDraft.commit

    def pause(moment):
        if moment == os.environ["PAUSE"]:
            (folder / "pid").write_text(str(os.getpid()))
            (folder / "paused").touch()
            while not (folder / "resume").exists():
                time.sleep(0.01)

    def paused_commit(*arguments, **options):
        pause("before")
        result = commit(*arguments, **options)
        pause("after")
        return result

    RunDraft.commit = paused_commit
    store.sync_folder = lambda _: pause("in place, but not listed")
"""
STOPS = {
    "abort": lambda server, job: requests.post(f"{job}/phase", {"PHASE": "ABORT"}),
    "delete": lambda server, job: requests.delete(job),
    "time limit": lambda server, job: (server.log.parent / "overdue").touch(),
    "terminate": lambda server, job: server.process.terminate(),
}


@pytest.mark.parametrize(
    ("how", "moment", "phase"),
    [
        ("abort", "before", "ABORTED"),
        ("delete", "before", None),
        ("time limit", "before", "ERROR"),
        ("terminate", "before", "ERROR"),
        ("abort", "after", "COMPLETED"),
        ("delete", "after", None),
        ("time limit", "after", "COMPLETED"),
        ("terminate", "after", "COMPLETED"),
    ],
)
def test_a_stopped_selection_has_completed_or_left_nothing(home, tmp_path, how, moment, phase):
    (tmp_path / "sitecustomize.py").write_text(PAUSE)
    with server_process(home, env={"PYTHONPATH": str(tmp_path), "PAUSE": moment}) as server:
        job = select(server.url, {"TABLE": table_file()}, NAME="held")
        eventually((tmp_path / "paused").exists)
        with ThreadPoolExecutor(1) as client, closing(JobStore(home)) as records:
            job_id = job.rpartition("/")[2]
            client.submit(STOPS[how], server, job)
            if moment == "after":
                time.sleep(1)  # Room for the stop to do harm, if it can.
                (tmp_path / "resume").touch()
            eventually(lambda: records.phase(job_id) == phase, 20, f"The phase {phase}")
    assert [run.name for run in Store().runs()] == ["held"] * (moment == "after")
    assert [
        *home.glob("drafts/*"),
        *home.glob("jobs/files/*/drafts/*"),
        *home.glob("tables/*/candidates"),
    ] == []


@pytest.mark.parametrize(
    ("victims", "moment"),
    [
        (["selection"], "before"),
        (["selection"], "in place, but not listed"),
        (["selection"], "after"),
        (["server"], "after"),
        (["server", "selection"], "after"),
    ],
)
def test_a_killed_job_has_completed_if_its_run_is_stored(home, tmp_path, monkeypatch, victims, moment):
    (tmp_path / "sitecustomize.py").write_text(PAUSE)
    with server_process(home, env={"PYTHONPATH": str(tmp_path), "PAUSE": moment}) as server:
        job_id = select(server.url, {"TABLE": table_file()}, NAME="held").rpartition("/")[2]
        eventually((tmp_path / "paused").exists)
        pids = {"server": server.process.pid, "selection": int((tmp_path / "pid").read_text())}
        for victim in victims:
            os.kill(pids[victim], signal.SIGKILL)
        (tmp_path / "resume").touch()
        if "server" not in victims:
            finished(f"{server.url}/select/{job_id}")
    monkeypatch.setattr(runner, "LEASE_S", 1)
    with serving(home) as url, closing(JobStore(home)) as records:
        phase = finished(f"{url}/select/{job_id}")["phase"]
        found = phase, records.get(job_id).outcome.get("run"), [run.name for run in Store().runs()]
    assert found == (("ERROR", None, []) if moment == "before" else ("COMPLETED", "held", ["held"]))
