"""Mixed load on one server from 16 clients on loopback, half of which misbehave. Linux only.

    python -m benchmarks.service.load [SECONDS]      300 by default

Fails if any answer is a server error, if a well-behaved client is refused or gets wrong rows, or if the
server's memory grows.
"""

import gzip
import itertools
import re
import socket
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import numpy as np
import pyarrow as pa

from benchmarks.service.tap import (
    COMMON,
    GROUPS,
    JOIN,
    N_ROWS,
    SELF_JOIN,
    Server,
    benchmark_store,
    made_up_table,
)
from tests.server.serving import server_process
from vo_qsel.io.formats import format_named
from vo_qsel.io.reading import read_bytes
from vo_qsel.io.writing import encode

TABLE = "catalogs.cand"
UPLOAD_MB = 20
SETTINGS = f"[limits]\nupload_mb = {UPLOAD_MB}\nsync_seconds = 30\nquery_job_seconds = 30\ndisk_mb = 1000"
Client = Callable[[Server, np.random.Generator], object]


def _centre(random: np.random.Generator) -> tuple[float, float]:
    return random.uniform(131, 189), random.uniform(1, 34)


def cone(server: Server, random: np.random.Generator) -> None:
    assert 40 < len(read_bytes(server.sync(server.cone_query(_centre(random))))) < 180


def cone_search(server: Server, random: np.random.Generator) -> None:
    assert 40 < server.cone_search(_centre(random)).count(b"<TR>") < 180


def job(server: Server, random: np.random.Generator) -> None:
    assert 40 < len(read_bytes(server.job(_centre(random)))) < 180


def group_by(server: Server, random: np.random.Generator) -> None:
    assert sum(read_bytes(server.sync(GROUPS))["n"].to_pylist()) == N_ROWS


_KNOWN = made_up_table(N_ROWS).select(["id", "ra", "dec"]).rename_columns(["uid", "ra", "dec"])


def upload_join(server: Server, random: np.random.Generator) -> None:
    mine = _KNOWN.take(pa.array(random.choice(N_ROWS, 1000, replace=False)))
    file = ("u.vot", b"".join(encode(mine, format_named("votable"))))
    found = read_bytes(server.sync(JOIN, UPLOAD="u,param:mine", mine=file))
    assert set(found["id"].to_pylist()) >= set(mine["uid"].to_pylist())


def _sent(server: Server, text: bytes) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=60)
    connection.sendall(text)
    return connection


def _get(query: str) -> bytes:
    parameters = urlencode(COMMON | {"QUERY": query.format(table=TABLE)})
    return f"GET /tap/sync?{parameters} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def _status(connection: socket.socket) -> int:
    return int(connection.recv(12)[9:])


def slow_read(server: Server, random: np.random.Generator) -> int:
    with _sent(server, _get("SELECT TOP 300000 * FROM {table}")) as connection:
        status = _status(connection)
        for _ in range(10 if status == 200 else 0):
            connection.recv(1000)
            time.sleep(0.5)
    return status


def dropped_connection(server: Server, random: np.random.Generator) -> str:
    half_a_post = b"POST /tap/sync HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999\r\n\r\nQUERY="
    texts = [half_a_post, _get(SELF_JOIN), _get("SELECT * FROM {table}")]
    with _sent(server, texts[random.integers(3)]):
        time.sleep(random.uniform(0, 1))
    return "dropped"


def cross_join(server: Server, random: np.random.Generator) -> int:
    texts = [SELF_JOIN, "SELECT a.id, b.id FROM {table} AS a, {table} AS b ORDER BY a.f1 + b.f2"]
    with _sent(server, _get(texts[random.integers(2)])) as connection:
        return _status(connection)


def cross_join_job(server: Server, random: np.random.Generator) -> str:
    _, url = server.ask("POST", "/tap/async", QUERY=SELF_JOIN.format(table=TABLE), PHASE="RUN")
    while (phase := re.search(rb"phase>(\w+)", server.ask("GET", url, WAIT=-1)[0])[1]) in (
        b"QUEUED",
        b"EXECUTING",
    ):
        pass
    server.ask("DELETE", url)
    return phase.decode()


_BOMB = gzip.compress(b"x\n" + b"1\n" * 10**6) * 600


def oversized_upload(server: Server, random: np.random.Generator) -> int | str:
    """Too large as sent, with or without a stated length, or only once unpacked."""
    way = random.integers(3)
    head = b'--b\r\nContent-Disposition: form-data; name="t"; filename="t"\r\n\r\n'
    pieces = [head, *([_BOMB] if way == 2 else [b"1\n" * 500_000] * (3 * UPLOAD_MB)), b"\r\n--b--\r\n"]
    path = "/tap/sync?" + urlencode({"QUERY": "SELECT * FROM TAP_UPLOAD.t", "UPLOAD": "t,param:t"})
    time.sleep(2)
    with closing(server.connection) as connection, suppress(ConnectionError):
        body = iter(pieces) if way else b"".join(pieces)
        connection.request("POST", path, body, {"Content-Type": "multipart/form-data; boundary=b"})
        return connection.getresponse().status
    return "cut off"


HONEST: list[Client] = [cone, cone, cone_search, cone_search, job, job, group_by, upload_join]
UNRULY: list[Client] = (
    [slow_read, dropped_connection] * 2 + [cross_join] * 2 + [cross_join_job, oversized_upload]
)


def main() -> None:
    duration_s = float(sys.argv[1]) if sys.argv[1:] else 300
    seconds: dict[Client, list[float]] = defaultdict(list)
    outcomes: dict[Client, Counter] = defaultdict(Counter)

    def keep_asking(client: Client, seed: int) -> None:
        server, random = Server(running.url, TABLE, f"/scs/{TABLE}"), np.random.default_rng(seed)
        with closing(server.connection):
            while (start := time.monotonic()) < deadline:
                try:
                    outcomes[client][client(server, random) or "right"] += 1
                except (AssertionError, OSError) as error:
                    outcomes[client]["FAILED"] += 1
                    print(
                        f"{client.__name__}, {deadline - start:.0f} s before the end: {error!r}", flush=True
                    )
                    server.connection.close()
                seconds[client].append(time.monotonic() - start)
                time.sleep(0.05)

    with (
        server_process(benchmark_store(N_ROWS), settings=SETTINGS) as running,
        ThreadPoolExecutor(16) as pool,
    ):
        with closing((first := Server(running.url, TABLE, f"/scs/{TABLE}")).connection):
            for client in HONEST:  # On a new installation these compile code, which is not what is measured.
                client(first, np.random.default_rng(0))
        deadline = time.monotonic() + duration_s
        clients = pool.map(keep_asking, HONEST + UNRULY, itertools.count())
        memory_mb = []
        while time.monotonic() < deadline:
            status = Path(f"/proc/{running.process.pid}/status").read_text()
            memory_mb.append(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1024)
            time.sleep(0.25)
        list(clients)

    print("| Client | Outcomes | Median | 99th percentile | Slowest |\n|---|---|---|---|---|")
    for client in dict.fromkeys(HONEST + UNRULY):
        spread = " | ".join(f"{each:.3g} s" for each in np.percentile(seconds[client], [50, 99, 100]))
        print(f"| {client.__name__} | {dict(outcomes[client])} | {spread} |")
    fifths = np.array_split(memory_mb, 5)
    medians = [round(np.median(fifth)) for fifth in fifths]
    print(f"Resident MB by fifths of the run: median {medians}, most {[round(max(each)) for each in fifths]}")
    assert not running.log.read_text(), running.log.read_text()
    seen = {key for counts in outcomes.values() for key in counts}
    assert not seen & {"FAILED", *range(500, 600)}, seen
    assert medians[-1] < 1.15 * max(medians[1:3]), "memory grows"


if __name__ == "__main__":
    main()
