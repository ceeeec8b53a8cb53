"""What a user knows a run's sources by, and finding one by it."""

import re
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vo_qsel.errors import NotFoundError
from vo_qsel.io.arrow.arrays import floats, ra_dec
from vo_qsel.io.arrow.metadata import ColumnInfo
from vo_qsel.observing.designations import name_bounds
from vo_qsel.observing.source_lookup import name_column, row_ids_by_name, sources_near
from vo_qsel.selection.candidates.cuts import after_each_cut, cuts_of
from vo_qsel.selection.recipe import primary_of
from vo_qsel.server.parameters import shortened
from vo_qsel.store.records import Run
from vo_qsel.surveys.declaration import load_surveys
from vo_qsel.surveys.repeats import SAME_OBJECT_ARCSEC

_LOOKED_AT = 8192
_NAMES_AN_OBJECT = re.compile(
    r"name|designation|^(obj(ect)?|source|src|target)?_?id(_|$)|^(object|target|source)$", re.I
)
_NAMES_AN_ID = re.compile(r"id(_|$)", re.I)
_NAMES_A_PLACE = re.compile(r"fib(er|re)|plate|field|tile|brick|file|run", re.I)


def primary_id(run: Run) -> str | None:
    primary = load_surveys().get(primary_of(run))
    return name if primary and (name := f"{primary.prefix}_id") in run.table.schema.names else None


def id_column(run: Run) -> str | None:
    """An identifier among the user's own columns, or else the primary's. With neither, designations must do."""
    if named := name_column(run):  # As in target lists.
        return named
    # A run of a user's table has ``row_id``, then the user's own columns, and then ours, from ``p_qso`` on.
    own = [] if "input_row" not in run.table.schema.names else run.table.schema.names[1:]
    ranks = {name: _rank(run.table.schema.field(name)) for name in takewhile("p_qso".__ne__, own)}
    if not (likely := sorted(filter(ranks.get, ranks), key=lambda name: -ranks[name])):
        return primary_id(run)
    sample = run.rows(np.arange(min(run.table.n_rows, _LOOKED_AT)), likely)
    # An object may be listed twice, but a column that mostly repeats itself identifies nothing.
    distinct = (
        name
        for name in likely
        if ranks[name] > 2 or 2 * pc.count_distinct(sample[name]).as_py() > len(sample)
    )
    return next(distinct, primary_id(run))


def _rank(field: pa.Field) -> int:
    """How surely a column identifies objects; 0 if it does not."""
    ucd = ColumnInfo.of(field).ucd
    if not (pa.types.is_string(field.type) or pa.types.is_integer(field.type)):
        return 0
    if ucd.startswith("meta.id") and "meta.main" in ucd:
        return 4
    if _NAMES_A_PLACE.search(field.name):
        return 0
    if _NAMES_AN_OBJECT.search(field.name):
        return 3 if _NAMES_AN_OBJECT.fullmatch(field.name) else 2
    return int(ucd.startswith("meta.id") or bool(_NAMES_AN_ID.search(field.name)))


def find_source(run: Run, id_name: str | None, text: str) -> int:
    """The ``row_id`` for an id or a designation. Of one object's rows, a designation means the best."""
    (row_id,) = row_ids_by_name(run, [text], id_name, np.array([-1])).tolist()
    if row_id < 0:
        known_by = " or ".join(filter(None, ["designation", id_name]))
        raise NotFoundError(f"No source of this run has the {known_by} {shortened(text)}.")
    if not name_bounds(text):
        return row_id
    twins = sources_near(run, *ra_dec(run.rows([row_id], ["ra", "dec"])), SAME_OBJECT_ARCSEC)
    twins = run.rows([row_id, *twins["row_id"].to_pylist()])
    n_cuts_passed = sum(passes.astype(int) for _, passes in after_each_cut(cuts_of(run), twins))
    return twins["row_id"][int(np.argmax(n_cuts_passed + np.nan_to_num(floats(twins, "p_qso"))))].as_py()
