"""Refusing a condition that asks a run for sources that were never fetched, as the answer would look whole."""

import json
from collections.abc import Iterator
from typing import Any

from vo_qsel.errors import QueryError
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.server.adql.bind.bound import Relation, Source, joins_in, sources_in
from vo_qsel.server.adql.bind.comparing import MIRRORED
from vo_qsel.server.adql.values import Value
from vo_qsel.store.records import StoredTable


def check_within_fetch_cuts(relation: Relation, where: Value | None) -> None:
    conditions = [where, *(join.on for join in joins_in(relation))]
    asked = [each for condition in conditions if condition for each in _comparisons(condition)]
    for source in sources_in(relation):
        own = [(column.name, op, value) for column, op, value in asked if column.source == source.name]
        if any(name in ("i0", "is_extended") for name, _, _ in own):
            _check(source, own)


def _check(source: Source, asked: list[tuple[str, str, Any]]) -> None:
    table = source.origin
    if not (isinstance(table, StoredTable) and table.schema_name == "runs"):
        return
    recipe = json.loads(TableInfo.of(table.schema).provenance["recipe"])
    if recipe.get("fetch_point_sources") and (
        ("is_extended", "=", True) in asked or ("is_extended", "<>", False) in asked
    ):
        raise QueryError(
            f"{table.qualified_name} was fetched with point sources only, so it lacks the extended ones. "
            "Leave out that condition, or select again without that cut."
        )
    limit = recipe.get("fetch_max_i")
    # Dropouts were fetched by their z0, however faint they are in i.
    if limit is None or (recipe["cuts"].get("keep_dropouts") and any(name == "z0" for name, _, _ in asked)):
        return
    for name, op, value in asked:
        if name == "i0" and op in MIRRORED and (value >= limit if op.startswith(">") else value > limit):
            raise QueryError(
                f"{table.qualified_name} was fetched only down to i = {limit:g}, so the rows with i0 {op} {value:g} "
                "would be incomplete. Keep to that limit, or select again with a fainter one."
            )


def _comparisons(test: Value) -> Iterator[tuple[Value, str, Any]]:
    """Each (column, operator, constant) that a row may pass by. Those under NOT are not judged."""
    args = [each.without_casts for each in test.args]
    if test.op in ("and", "or"):
        for part in args:
            yield from _comparisons(part)
        return
    if test.op == "column":
        yield test, "=", True
    pairs = []
    if test.op == "between":
        pairs = [(args[0], ">=", args[1]), (args[0], "<=", args[2])]
    elif test.op in (*MIRRORED, "=", "<>"):
        pairs = [(args[0], test.op, args[1]), (args[1], MIRRORED.get(test.op, test.op), args[0])]
    for column, op, other in pairs:
        if column.op == "column" and other.op == "literal" and isinstance(other.constant, int | float):
            yield column, op, other.constant
