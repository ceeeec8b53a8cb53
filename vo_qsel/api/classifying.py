"""``classify``."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
from astropy.table import Table

from vo_qsel.api.calls import plain_options, taking_options, warn
from vo_qsel.io.arrow.metadata import ColumnInfo
from vo_qsel.io.reading import as_arrow
from vo_qsel.io.table_files import TableFiles
from vo_qsel.io.table_source import TableInMemory
from vo_qsel.io.via_astropy.from_astropy import on_demand
from vo_qsel.io.via_astropy.to_astropy import to_astropy
from vo_qsel.models.interface import Model
from vo_qsel.models.registry import DEFAULT_MODEL, load_model
from vo_qsel.progress import Progress, silent
from vo_qsel.selection.classify import Classification
from vo_qsel.selection.parsing import read_request
from vo_qsel.selection.request import CLASSIFY_OPTIONS
from vo_qsel.store.store import Store


@taking_options(CLASSIFY_OPTIONS)
def classify(
    table: Any, model: str | Path | Model = DEFAULT_MODEL, *, progress: Progress = silent, **options: Any
) -> Table:
    """Score a table as it stands. Nothing is fetched or stored.

    Returns
    -------
    Table
        Every row, in order, with its own columns and the added ones. ``meta["columns_taken"]`` says which of
        its columns stood for which of ours, ``meta["read_as"]`` has a line on each survey, and
        ``meta["caveats"]`` says what limits the scores.
    """
    store = Store()
    request, _ = read_request(plain_options(options), store)
    scorer = load_model(model, prior=request.prior)
    is_astropy = isinstance(table, Table)
    in_memory = on_demand if is_astropy else as_arrow
    rows = TableFiles(table) if isinstance(table, str | Path) else TableInMemory(in_memory(table))
    with ThreadPoolExecutor(1) as background:
        copied = background.submit(table.copy) if is_astropy else None
        classification = Classification(request, rows, scorer, added_only=is_astropy)
        with classification.reader(store, progress) as reader:
            result = to_astropy(reader.read_all())
    if copied:
        result = _beside(copied.result(), rows.read(), classification.own_names, result)
    result.meta["columns_taken"] = dict(classification.columns_taken)
    result.meta["read_as"] = classification.by_survey
    result.meta["caveats"] = classification.caveats
    warn(classification.notes)
    return result


def _beside(given: Table, rows: pa.Table, own_names: Sequence[str], made: Table) -> Table:
    """A copy of the caller's table keeps its types and formats, and is quicker than converting back."""
    own = [
        given[name] if name in given.columns else to_astropy(rows.select([name]))[name]
        for name in rows.schema.names
    ]
    for column, field in zip(own, rows.schema, strict=True):
        if frame := ColumnInfo.of(field).frame:  # It may have come from the table's meta, which is not kept.
            column.info.meta = {**(column.info.meta or {}), "frame": frame}
    return type(given)(
        [*own, *made.itercols()], names=[*own_names, *made.colnames], meta=made.meta, copy=False
    )
