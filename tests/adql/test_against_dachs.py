"""Generated queries give the rows that DaCHS gives on the same table."""

import os
from contextlib import closing

import pytest
import requests

from tests.adql import generated
from tests.archives import dachs
from vo_qsel.adql.engine import QueryEngine
from vo_qsel.store.publishing import publish
from vo_qsel.store.store import Store
from vo_qsel.tables.votable_reader import read_votable

N_QUERIES = int(os.environ.get("ADQL_QUERIES", "100"))


def _rows(table, is_ordered):
    rows = [tuple(row.values()) for row in table.to_pylist()]
    if is_ordered:
        return rows
    return sorted(
        rows,
        key=lambda row: [(cell is None, cell or 0 if not isinstance(cell, float) else 0) for cell in row],
    )


def test_generated_queries_give_the_same_rows(require):
    require("dachs")
    table, generator = generated.table(), generated.Generator("catalogs.made", seed=5)
    publish(Store(), table, "made")
    different, n_with_rows = [], 0
    with dachs.running() as url, closing(QueryEngine(Store())) as engine:
        dachs.load_table("catalogs", "made", table)
        for query in (generator.query() for _ in range(N_QUERIES)):
            parameters = {"LANG": "ADQL", "QUERY": query, "MAXREC": 100_000, "RESPONSEFORMAT": "votable/b2"}
            reply = read_votable(requests.post(f"{url}/tap/sync", parameters, timeout=60).content)
            assert reply.table is not None, (query, reply.infos)
            ours, theirs = (
                _rows(each, "ORDER BY" in query) for each in (engine.run(query).table(), reply.table)
            )
            if ours != [pytest.approx(row, rel=1e-8, abs=1e-8) for row in theirs]:
                different.append(query)
            n_with_rows += bool(theirs)
    assert different == []
    assert n_with_rows > 0.7 * N_QUERIES
