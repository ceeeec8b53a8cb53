"""Our TAP and cone search service beside DaCHS, on the same million rows. Needs root, DaCHS and wrk.

    python -m benchmarks.service.tap [WORK ...]      with no WORK, all of them

Both servers get the same requests, with random centres, on kept-alive connections with no gzip. Parsing by
the client is left out, but every pair of answers is parsed afterwards and must hold the same rows.
DaCHS keeps the table between runs; our stores are kept in the system's temporary folder.
"""

import http.client
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import numpy as np
import pyarrow as pa
from urllib3 import encode_multipart_formdata

from benchmarks.harness import report
from tests.server.serving import server_process
from tests.surveys import dachs
from vo_qsel.io.arrow.metadata import ColumnInfo
from vo_qsel.io.formats import format_named
from vo_qsel.io.reading import read_bytes
from vo_qsel.io.writing import encode
from vo_qsel.store.publishing import publish
from vo_qsel.store.store import Store

N_ROWS = 1_000_000
RADIUS_DEG = 0.2523  # About 100 of the million rows.
SCRATCH = Path(tempfile.gettempdir()) / "vo-qsel-tap-benchmark"
COMMON = {"REQUEST": "doQuery", "LANG": "ADQL", "RESPONSEFORMAT": "votable/b2", "MAXREC": "2000000"}
CONE = "SELECT * FROM {table} WHERE 1=CONTAINS(POINT('ICRS',ra,dec),CIRCLE('ICRS',{ra},{dec},{radius}))"
GROUPS = "SELECT cls, COUNT(*) AS n, AVG(f1) AS m FROM {table} GROUP BY cls"
JOIN = (
    "SELECT u.uid, c.* FROM TAP_UPLOAD.u AS u JOIN {table} AS c "
    "ON 1=CONTAINS(POINT('ICRS',c.ra,c.dec),CIRCLE('ICRS',u.ra,u.dec,1./3600))"
)
SELF_JOIN = "SELECT COUNT(*) FROM {table} AS a, {table} AS b WHERE SIN(a.ra * b.dec) > 0.5"
_CONE_SERVICE = """<service id="cone" allowed="scs.xml"><meta name="shortName">bench cone</meta>
    <scsCore queriedTable="cand"><FEED source="//scs#coreDescs"/></scsCore></service>"""


def made_up_table(n_rows: int) -> pa.Table:
    """Random rows over 2000 square degrees."""
    random = np.random.default_rng(42)
    columns = {
        "id": 2**60 + np.arange(n_rows),
        "ra": 130 + 60 * random.random(n_rows),
        "dec": np.degrees(np.arcsin(random.random(n_rows) * np.radians(2000 / 60))),
        **{f"f{number}": random.normal(20, 1, n_rows).astype("f4") for number in range(1, 13)},
        "cls": pa.array(["QSO", "STAR", "GALAXY", "AGN", "UNKNOWN"]).take(random.integers(0, 5, n_rows)),
    }
    table = pa.table(columns)
    meanings = {"id": ColumnInfo(ucd="meta.id;meta.main"), "ra": ColumnInfo("deg"), "dec": ColumnInfo("deg")}
    fields = [meanings.get(field.name, ColumnInfo()).field(field.name, field.type) for field in table.schema]
    return table.cast(pa.schema(fields))


def centres(count: int, seed: int = 0) -> list[tuple[float, float]]:
    return np.random.default_rng(seed).uniform([131, 1], [189, 34], (count, 2)).round(6).tolist()


@dataclass
class Server:
    """A client of one server."""

    url: str
    table: str
    cone_path: str
    pid: int = 0

    def __post_init__(self) -> None:
        self.connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=300)

    def ask(self, method: str, url: str, **fields: object) -> tuple[bytes, str]:
        """An answer's body and its Location."""
        body, headers = None, {}
        if "UPLOAD" in fields:
            body, headers["Content-Type"] = encode_multipart_formdata(fields)
        elif method == "POST":
            body, headers["Content-Type"] = urlencode(fields), "application/x-www-form-urlencoded"
        path = url.removeprefix(self.url) + (f"?{urlencode(fields)}" if fields and body is None else "")
        self.connection.request(method, path, body, headers)
        response = self.connection.getresponse()
        content = response.read()
        assert response.status < 400, content[:2000]
        return content, response.getheader("Location", "")

    def sync(self, query: str, **fields: object) -> bytes:
        return self.ask("POST", "/tap/sync", QUERY=query.format(table=self.table), **COMMON, **fields)[0]

    def cone_query(self, centre: tuple[float, float], radius_deg: float = RADIUS_DEG) -> str:
        return CONE.format(table=self.table, ra=centre[0], dec=centre[1], radius=radius_deg)

    def cone_search(self, centre: tuple[float, float]) -> bytes:
        return self.ask("GET", self.cone_path, RA=centre[0], DEC=centre[1], SR=RADIUS_DEG, VERB=3)[0]

    def job(self, centre: tuple[float, float]) -> bytes:
        """Create, run, poll every 50 ms, fetch and delete."""
        _, job = self.ask("POST", "/tap/async", QUERY=self.cone_query(centre), **COMMON)
        self.ask("POST", f"{job}/phase", PHASE="RUN")
        while (phase := self.ask("GET", f"{job}/phase")[0].strip()) != b"COMPLETED":
            assert phase in (b"QUEUED", b"EXECUTING"), phase
            time.sleep(0.05)
        content, elsewhere = self.ask("GET", f"{job}/results/result")
        content = self.ask("GET", elsewhere)[0] if elsewhere else content
        self.ask("DELETE", job)
        return content

    def peak_mb(self) -> float:
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) / 1024


def timings(server: Server, work: Callable, inputs: list) -> tuple[float, list[bytes]]:
    """The median seconds over the inputs, and the answers."""
    server.connection.close()  # It may have been idle for long.
    seconds, answers = [], []
    for each in inputs:
        start = time.perf_counter()
        answers.append(work(server, each))
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), answers


def compare(name: str, ours: Server, peer: Server, work: Callable, inputs: list, key: str = "id") -> None:
    (our_s, our_answers), (peer_s, peer_answers) = (timings(server, work, inputs) for server in (ours, peer))
    for answers in zip(our_answers, peer_answers, strict=True):
        our_keys, peer_keys = (np.sort(read_bytes(answer)[key].cast(pa.int64())) for answer in answers)
        assert np.array_equal(our_keys, peer_keys), f"{name}: the servers disagree"
    report(name, our_s, "DaCHS", peer_s, f"median of {len(inputs)}; our peak so far {ours.peak_mb():.0f} MB")


def adql_cone(ours: Server, peer: Server) -> None:
    compare("ADQL cone", ours, peer, lambda server, at: server.sync(server.cone_query(at)), centres(100, 1))


def cone_search(ours: Server, peer: Server) -> None:
    compare("Simple Cone Search", ours, peer, Server.cone_search, centres(100, 2))


def group_by(ours: Server, peer: Server) -> None:
    compare("GROUP BY", ours, peer, Server.sync, [GROUPS] * 9, key="n")


def upload_join(ours: Server, peer: Server) -> None:
    first = made_up_table(N_ROWS)[:10_000]
    moved = pa.table(
        {"uid": np.arange(10_000), "ra": first["ra"], "dec": first["dec"].to_numpy() + 0.3 / 3600}
    )
    fields = {
        "UPLOAD": "u,param:mine",
        "mine": ("u.vot", b"".join(encode(moved, format_named("votable")))),
    }
    compare(
        "10,000-row upload join", ours, peer, lambda server, text: server.sync(text, **fields), [JOIN] * 5
    )


def async_trip(ours: Server, peer: Server) -> None:
    compare("Async round trip", ours, peer, Server.job, centres(7, 3))


def all_rows(ours: Server, peer: Server) -> None:
    compare("All rows as BINARY2", ours, peer, Server.sync, ["SELECT * FROM {table}"])


def eight_clients(ours: Server, peer: Server) -> None:
    rates = [_cones_per_second(server) for server in (ours, peer)]
    report(
        "Cones from 8 clients, each",
        1 / rates[0],
        "DaCHS",
        1 / rates[1],
        "{:.0f} and {:.0f} a second".format(*rates),
    )


def _cones_per_second(server: Server) -> float:
    paths = [f"/tap/sync?{urlencode(COMMON | {'QUERY': server.cone_query(at)})}" for at in centres(10_000, 4)]
    script = SCRATCH / "cones.lua"
    script.write_text(
        "paths = {" + ",".join(f'"{path}"' for path in paths) + "}\nn = 0\n"
        "request = function() n = n % #paths + 1 return wrk.format('GET', paths[n]) end"
    )
    command = ["wrk", "-t1", "-c8", "-d5s", "--timeout=10s", f"--script={script}", server.url]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in output, output
    return float(re.search(r"Requests/sec:\s+(\S+)", output)[1])


def ten_times_the_rows(ours: Server, peer: Server) -> None:
    """The same patch ten times as dense, and so cones of a tenth of the area, which hold as many rows."""
    with our_server(10 * N_ROWS) as large:
        for name, count in (("first 100", 100), ("next 500", 500)):
            at = centres(count, count)
            small_s, _ = timings(ours, Server.sync, [ours.cone_query(each) for each in at])
            large_s, _ = timings(
                large, Server.sync, [large.cone_query(each, RADIUS_DEG / 10**0.5) for each in at]
            )
            report(
                f"ADQL cone on 1M rows, {name}", small_s, "ours on 10M rows", large_s, "under 2x is the aim"
            )


def beside_a_runaway(ours: Server, peer: Server) -> None:
    _beside_a_job("a runaway query", ours, "/tap/async", QUERY=SELF_JOIN.format(table=ours.table), **COMMON)


def beside_a_selection(ours: Server, peer: Server) -> None:
    names = ["ra", "dec", *(f"psfMag_{band}" for band in "ugriz")]
    sources = made_up_table(4 * N_ROWS).select(range(1, 8)).rename_columns(names)
    file = ("mine.fits", b"".join(encode(sources, format_named("fits"))))
    _beside_a_job("a selection", ours, "/select", UPLOAD="table,param:mine", mine=file)


def _beside_a_job(name: str, ours: Server, job_list: str, **fields: object) -> None:
    idle_s, _ = timings(ours, Server.cone_search, centres(200, 5))
    _, job = ours.ask("POST", job_list, PHASE="RUN", **fields)
    time.sleep(0.5)
    busy_s, _ = timings(ours, Server.cone_search, centres(200, 6))
    slowest_poll_s = max(timings(ours, lambda server, _: server.ask("GET", job), [0])[0] for _ in range(200))
    assert ours.ask("GET", f"{job}/phase")[0] == b"EXECUTING", ours.ask("GET", job)[0]
    ours.ask("DELETE", job)
    note = f"slowest of 200 job polls {slowest_poll_s * 1000:.0f} ms"
    report("Cone search, idle server", idle_s, f"ours beside {name}", busy_s, note)


WORKS = [
    adql_cone,
    cone_search,
    group_by,
    upload_join,
    async_trip,
    all_rows,
    eight_clients,
    beside_a_runaway,
    beside_a_selection,
    ten_times_the_rows,
]


def benchmark_store(n_rows: int) -> Path:
    store = Store(SCRATCH / str(n_rows))
    if not store.catalogs():
        publish(store, made_up_table(n_rows), "cand")
    return store.home


@contextmanager
def our_server(n_rows: int) -> Iterator[Server]:
    with server_process(benchmark_store(n_rows)) as process:
        server = Server(process.url, "catalogs.cand", "/scs/catalogs.cand", process.process.pid)
        with closing(server.connection):
            server.sync(server.cone_query((160, 15)))
            yield server


@contextmanager
def dachs_server() -> Iterator[Server]:
    with dachs.running() as url:
        loaded = "SELECT reltuples FROM pg_class WHERE oid = to_regclass('bench.cand')"
        if float(dachs.psql(loaded).strip() or 0) < 0.9 * N_ROWS:
            table = made_up_table(N_ROWS)
            dachs.load_table("bench", "cand", table, table_attributes='primary="id"', more=_CONE_SERVICE)
        server = Server(url, "bench.cand", "/bench_cand/q/cone/scs.xml")
        with closing(server.connection):
            server.sync(GROUPS)  # Into the page cache, as ours is.
            yield server


def main() -> None:
    works = {work.__name__: work for work in WORKS}
    if unknown := set(sys.argv[1:]) - works.keys():
        sys.exit(f"There is no work {min(unknown)}. Choose from: {' '.join(works)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Leave no DaCHS running.
    with ExitStack() as stack:
        peer = stack.enter_context(dachs_server())  # First, as ours must start inside its private network.
        ours = stack.enter_context(our_server(N_ROWS))
        for name in sys.argv[1:] or works:
            works[name](ours, peer)


if __name__ == "__main__":
    main()
