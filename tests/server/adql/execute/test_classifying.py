"""Classification as a query gives what classify gives."""

import numpy as np
import pyarrow as pa
import pytest

from vo_qsel.io.table_source import TableInMemory
from vo_qsel.models.registry import load_model
from vo_qsel.selection.classify import Classification
from vo_qsel.selection.request import SelectionRequest
from vo_qsel.server.adql.execute import scoring
from vo_qsel.store.store import Store


@pytest.fixture(scope="module")
def photometry():
    """Made-up magnitudes, more than DuckDB passes at once, some missing or absurd."""
    random, n_rows = np.random.default_rng(3), 5000
    magnitudes = (
        random.uniform(17, 21, n_rows) + random.normal(0.15, 0.25, (5, n_rows))[::-1].cumsum(axis=0)[::-1]
    )
    for bad in (np.nan, -9999, 99):
        magnitudes[random.random(magnitudes.shape) < 0.02] = bad
    magnitudes[:, 0] = np.nan
    columns = {
        band: pa.array(values, from_pandas=True) for band, values in zip("ugriz", magnitudes, strict=True)
    }
    position = {"ra": random.uniform(0, 360, n_rows), "dec": random.uniform(-20, 80, n_rows)}
    return pa.table(columns | position | {"id": np.arange(n_rows)})


def _queried(engine, photometry, arguments):
    query = f"""SELECT qsel_prob({arguments}) AS p_qso, qsel_zphot({arguments}) AS z_phot,
        qsel_flags({arguments}) AS qsel_flags FROM TAP_UPLOAD.t ORDER BY id"""
    return engine.run(query, uploads={"t": photometry}).table().to_pydict()


def _classified(table, columns):
    with Classification(SelectionRequest(columns=columns), TableInMemory(table), load_model()).reader(
        Store()
    ) as reader:
        rows = reader.read_all()
    return rows.select(["p_qso", "z_phot", "qsel_flags"]).to_pydict()


def test_observed_magnitudes_with_a_position(engine, photometry):
    found = _queried(engine, photometry, "u, g, r, i, z, ra, dec")
    assert found == _classified(photometry, {"psf_{band}": "{band}"})
    assert (found["p_qso"][0], found["qsel_flags"][0]) == (None, "no_photometry")
    assert min(filter(None, found["p_qso"])) < 0.01 < 0.9 < max(filter(None, found["p_qso"]))


@pytest.mark.parametrize(
    "tables",
    [
        "TAP_UPLOAD.t WHERE MOD(id, 50) = 1 AND",
        "TAP_UPLOAD.t JOIN (SELECT id AS one, ra AS x, dec AS y FROM TAP_UPLOAD.t WHERE MOD(id, 50) = 1) AS few"
        " ON DISTANCE(ra, dec, x, y) < 1e-6 WHERE",
        "(SELECT * FROM TAP_UPLOAD.t WHERE MOD(id, 50) = 1) AS few WHERE",
    ],
)
def test_the_few_rows_that_a_query_keeps_are_scored_together(rows, engine, photometry, monkeypatch, tables):
    every = _queried(engine, photometry, "u, g, r, i, z")["p_qso"]
    batch_sizes, scored = [], scoring.scored
    monkeypatch.setattr(
        scoring, "scored", lambda args, *rest: batch_sizes.append(len(args[0])) or scored(args, *rest)
    )
    found = rows(f"SELECT id FROM {tables} qsel_prob(u, g, r, i, z) > 0.5 ORDER BY id", t=photometry)
    assert found == [(row,) for row in range(1, len(every), 50) if (every[row] or 0) > 0.5]
    assert batch_sizes == [100]


def test_a_subquery_may_score_the_rows_near_the_outer_one(rows, engine, photometry):
    every = _queried(engine, photometry, "u, g, r, i, z")["p_qso"]
    query = """SELECT (SELECT MAX(qsel_prob(u, g, r, i, z)) FROM TAP_UPLOAD.t WHERE id = kind AND ra >= 0)
        FROM kinds ORDER BY kind"""
    assert rows(query, t=photometry) == [(every[1],), (every[3],)]


def test_dereddened_magnitudes_of_point_sources(engine, photometry):
    points = photometry.drop_columns(["ra", "dec"]).append_column("type", pa.repeat(6, len(photometry)))
    assert _queried(engine, photometry, "u, g, r, i, z") == _classified(
        points, {"dered_psf_{band}": "{band}"}
    )
