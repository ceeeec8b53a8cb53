"""Follow-up results. They belong to places on the sky, so they outlive the run that they were loaded for."""

import json
from collections.abc import Sequence

import pyarrow as pa

from vo_qsel.store.records import Run
from vo_qsel.store.store import Store

Entry = tuple[float, float, str, float | None]
"""Right ascension, declination, class and redshift."""

_SCHEMA = pa.schema(
    {"ra": pa.float64(), "dec": pa.float64(), "spec_class": pa.string(), "spec_z": pa.float64()}
)


def add(store: Store, run: Run, entries: Sequence[Entry]) -> None:
    """Record the results of one file."""
    with store.database.writing() as connection:
        query = "INSERT INTO followups (run, simulated, entries) VALUES (?, ?, ?)"
        connection.execute(query, (run.name, run.summary.simulated, json.dumps(entries)))


def read(store: Store, simulated: bool) -> pa.Table:
    """Every result, oldest first. Simulated and real skies never mix."""
    with store.database.reading() as connection:
        loads = connection.execute(
            "SELECT entries FROM followups WHERE simulated = ? ORDER BY id", (simulated,)
        )
        entries = [entry for (text,) in loads for entry in json.loads(text)]
    return pa.table(list(zip(*entries, strict=True)), _SCHEMA) if entries else _SCHEMA.empty_table()


def undo(store: Store, run: Run) -> int:
    """Forget the results that were loaded last for this run, and give their number."""
    with store.database.writing() as connection:
        query = (
            "DELETE FROM followups WHERE id = (SELECT max(id) FROM followups WHERE run = ?) RETURNING entries"
        )
        return sum(len(json.loads(text)) for (text,) in connection.execute(query, (run.name,)).fetchall())
