"""Scores filled in after DuckDB are those that DuckDB gives itself, as it does when it must sort."""

import numpy as np
import pyarrow as pa
import pytest

from vo_qsel.io.writer_columns import RowsOnDisk
from vo_qsel.server.adql.execute import executor, scoring

MAGNITUDES = "u, u - 0.2, u - 0.3, a.x, 18.5"


@pytest.fixture
def uploads(monkeypatch):
    """Tables in several chunks, with nulls, whose answers come in several batches."""
    monkeypatch.setattr(executor, "BATCH_ROWS", 128)
    random = np.random.default_rng(5)

    def table(ids, **more):
        x = pa.array(random.uniform(18, 19, len(ids)).astype("f4"), mask=ids % 7 == 0)
        whole = pa.table({"id": ids, "name": ids.astype(str), "x": x, **more})
        return pa.concat_tables([whole[:100], whole[100:]])

    return {
        "a": table(np.arange(500), u=random.uniform(18, 21, 500), byte=np.full(500, 200, "u1")),
        "b": table(random.integers(300, 700, 300), n=np.arange(300, dtype="i2")),
    }


@pytest.mark.parametrize(
    "query",
    [
        "* FROM {a}",
        "x, name, x AS again, id + 1, id FROM {a} WHERE MOD(id, 3) = 0",
        "* FROM {a} WHERE id < 0",
        "* FROM {a} JOIN {b} ON a.id = b.id",
        "* FROM {a} FULL JOIN {b} USING (id)",
        "* FROM {a} LEFT JOIN {b} ON a.id = b.id + 1000",
        "* FROM {a} FULL JOIN {b} ON DISTANCE(a.id / 2., 0, b.id / 2., 0) < 0.6",
        "* FROM {a} JOIN TAP_UPLOAD.a AS c ON a.id = c.id + 1",
        "a.*, (SELECT MAX(n) FROM {b} WHERE b.id = a.id) FROM {a}",
        "qsel_flags({m}), a.*, qsel_prob({m}), qsel_prob(u, u, u, u, NULL), qsel_zphot({m}) FROM {a}",
        "*, qsel_prob({m}) FROM {a} RIGHT JOIN {b} ON a.id = b.id",
        "*, qsel_prob({m}, a.id / 2., 40) FROM {a} WHERE id > 9 AND qsel_prob({m}) > 0.001",
        "qsel_prob(AVG(u), AVG(x), AVG(x), MIN(x), 18), COUNT(*) FROM {a}",
    ],
)
def test_the_same_rows_as_from_duckdb(engine, uploads, query):
    query = "SELECT " + query.format(a="TAP_UPLOAD.a AS a", b="TAP_UPLOAD.b AS b", m=MAGNITUDES)
    ours, duckdbs = (engine.run(text, uploads=uploads).table() for text in (query, f"{query} ORDER BY 1"))
    assert ours.schema.equals(duckdbs.schema, check_metadata=True)
    assert sorted(map(str, ours.to_pylist())) == sorted(map(str, duckdbs.to_pylist()))
    assert len(ours) or "id < 0" in query


def test_top_offset_and_maxrec_keep_an_uploads_order(engine, uploads):
    result = engine.run("SELECT TOP 300 id FROM TAP_UPLOAD.a OFFSET 90", uploads=uploads, maxrec=200)
    assert (result.table()["id"].to_pylist(), result.overflowed) == (list(range(90, 290)), True)


def test_one_call_of_the_model_serves_a_whole_batch(engine, monkeypatch):
    batch_sizes, scored = [], scoring.scored
    monkeypatch.setattr(
        scoring, "scored", lambda args, *rest: batch_sizes.append(len(args[0])) or scored(args, *rest)
    )
    query = "SELECT qsel_prob(u, u, u, u, u), qsel_zphot(u, u, u, u, u) FROM TAP_UPLOAD.t"
    engine.run(
        query, uploads={"t": pa.table({"u": pa.chunked_array(np.linspace(18, 21, 5000).reshape(2, -1))})}
    )
    assert batch_sizes == [5000]


def test_a_result_stays_in_memory_only_while_it_is_about_the_size_of_the_uploads(engine):
    upload = {"t": pa.table({f"c{number}": np.arange(100_000.0) for number in range(30)})}
    alone, repeated = (
        engine.run(f"SELECT t.* FROM TAP_UPLOAD.t AS t{more}", uploads=upload, maxrec=10**6)
        for more in ("", ", kinds")
    )
    assert (type(alone.rows), type(repeated.rows)) == (pa.Table, RowsOnDisk)
    assert repeated.table().equals(repeated.table())
    assert len(repeated.table()) == 2 * alone.n_rows == 200_000
