"""Carrying out a plan's steps, and giving its rows."""

import threading
from collections.abc import Generator
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa

from vo_qsel.io.writer_columns import parts_of
from vo_qsel.parallel import on_all_cores
from vo_qsel.server.adql.bind.geometry import cone_test
from vo_qsel.server.adql.execute.databases import BATCH_ROWS, Connection, DatabasePool
from vo_qsel.server.adql.execute.scans import RowCache, Scanner
from vo_qsel.server.adql.execute.scoring import model_scores
from vo_qsel.server.adql.limits import check_not_stopped
from vo_qsel.server.adql.plan import steps
from vo_qsel.server.adql.values import SLOT, checked_length
from vo_qsel.sky import ranges, sphere
from vo_qsel.sky.ranges import Ranges
from vo_qsel.sky.sphere import Floats

_MARGIN_DEG = 1e-9
"""Far more than two ways of working out one distance can differ by."""


def execute(
    plan: steps.Plan, databases: DatabasePool, cache: RowCache, stop: threading.Event
) -> Generator[pa.RecordBatch, None, None]:
    """The plan's rows. Closing the generator gives its database back."""
    with Connection(databases, stop) as connection:
        executor = _Executor(connection, Scanner(connection, cache, databases.limits.memory_mb))
        for step in plan.steps:
            check_not_stopped(stop)
            executor.take(step)
        rows = plan.rows
        with closing(
            executor.cone(rows) if isinstance(rows, steps.SelectCone) else executor.select(rows)
        ) as batches:
            for batch in batches:
                check_not_stopped(stop)
                yield batch


class _Executor:
    def __init__(self, connection: Connection, scanner: Scanner) -> None:
        self._connection, self._scanner = connection, scanner
        self._slots: dict[str, str] = {}
        self._definitions: list[str] = []
        self._sky: dict[str, Ranges] = {}
        """For each narrowed source, the ranges of the sky index outside which no row can reach the result."""

    def take(self, step: steps.Step) -> None:
        match step:
            case steps.Fill(slot, sql):
                self._slots[slot] = self._fill_slots(sql)
            case steps.Materialise(name, sql, source) if not source or source in self._sky:
                self._connection.execute(f"CREATE TEMPORARY TABLE {name} AS {self._statement(sql)}")
            case steps.Define(name, sql) | steps.Materialise(name, sql):
                self._definitions.append(f"{name} AS ({self._fill_slots(sql)})")
            case steps.Narrow(source, circles, most):
                columns = self._numbers(circles) if isinstance(circles, str) else list(np.array(circles).T)
                if most is None or len(columns[0]) <= most:
                    sky, before = _cover(*columns), self._sky.get(source)
                    self._sky[source] = sky if before is None else ranges.intersection(before, sky)
            case steps.Scan():
                self._slots[step.slot] = self._scanner.sql(step, self._sky.get(step.source))
            case steps.LayGrid(grid, radii):
                radii_deg = self._numbers(radii)[0].tolist() if isinstance(radii, str) else [radii]
                self._slots |= {slot: self._fill_slots(sql) for slot, sql in grid.slots(radii_deg).items()}

    def select(self, select: steps.Select) -> Generator[pa.RecordBatch, None, None]:
        with self._connection.stream(self._statement(select.sql)) as batches:
            if not select.outputs:
                yield from batches
                return
            # DuckDB's batches are no longer than the chunks that it reads.
            parts = (part.combine_chunks() for part in parts_of(batches))
            full = (batch for part in parts for batch in part.to_batches(BATCH_ROWS))
            yield from on_all_cores(partial(_with_scores, select.outputs), filter(len, full))

    def cone(self, cone: steps.SelectCone) -> Generator[pa.RecordBatch, None, None]:
        """Rows that are clearly in or out are settled here. For one at the edge, ADQL's own test decides."""
        assert cone.table.position
        names = tuple(dict.fromkeys([*cone.columns, *cone.table.position]))
        circle = cone.ra_deg, cone.dec_deg, cone.radius_deg
        reach_deg = min(max(cone.radius_deg, 0), 180) + _MARGIN_DEG
        sky = ranges.of_cones(np.array([cone.ra_deg]), np.array([cone.dec_deg]), reach_deg, 2)
        for part in self._scanner.parts(cone.table, names, sky):
            ra, dec = (part[name].to_numpy() for name in cone.table.position)
            distance_deg = sphere.separation_deg(ra, dec, cone.ra_deg, cone.dec_deg)
            is_inside = (distance_deg <= cone.radius_deg + _MARGIN_DEG) & sphere.has_position(ra, dec)
            edge = np.flatnonzero(is_inside & (distance_deg >= cone.radius_deg - _MARGIN_DEG))
            if len(edge):
                positions = pa.table({"x": ra[edge].astype(float), "y": dec[edge].astype(float)})
                rows = self._connection.register(positions)
                test = cone_test("x", "y", *circle, cone.comparison)
                is_inside[edge] = self._numbers(f"SELECT {test} FROM {rows}")[0]
            yield from part.select(cone.columns).take(np.flatnonzero(is_inside)).to_batches()

    def _numbers(self, sql: str) -> list[np.ndarray]:
        """A query's columns, with NaN for NULL."""
        rows = self._connection.stream(self._statement(sql)).read_all()
        return [column.to_numpy() for column in rows.columns]

    def _fill_slots(self, sql: str) -> str:
        return checked_length(SLOT.sub(lambda found: self._slots[found[1]], sql))

    def _statement(self, sql: str) -> str:
        return self._fill_slots(f"WITH {', '.join(self._definitions)} {sql}" if self._definitions else sql)


def _cover(ra_deg: Floats, dec_deg: Floats, radius_deg: Floats) -> Ranges:
    """Index ranges around circles of any radii. NaN and negative radii cover nothing."""
    is_usable = sphere.has_position(ra_deg, dec_deg) & (radius_deg >= 0)
    ra, dec = ra_deg[is_usable], dec_deg[is_usable]
    radius = np.minimum(radius_deg[is_usable], 180) + _MARGIN_DEG
    sizes = np.ceil(np.log2(radius))
    levels = 2 if len(ra) < 1000 else 0
    alike = (sizes == size for size in set(sizes))
    return ranges.union([ranges.of_cones(ra[each], dec[each], radius[each].max(), levels) for each in alike])


def _with_scores(outputs: tuple[int | steps.Score, ...], batch: pa.RecordBatch) -> pa.RecordBatch:
    wanted = [output for output in outputs if isinstance(output, steps.Score)]
    with_redshifts = any(output.name == "z_phot" for output in wanted)
    scores = {
        call: model_scores(
            *(batch[place].cast(pa.float64()) for place in call), with_redshifts=with_redshifts
        )
        for call in {output.arguments for output in wanted}
    }
    columns = [
        batch[each] if isinstance(each, int) else scores[each.arguments].field(each.name) for each in outputs
    ]
    return pa.record_batch(columns, names=[""] * len(columns))
