"""Recognising the commonest query, some columns of one table in one circle, which needs no SQL at all.

DuckDB takes longer to plan such a query than the sky index takes to answer it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from vo_qsel.adql import syntax
from vo_qsel.adql.nearness import indexed_source, nearness_in
from vo_qsel.adql.operators import COMPARISONS
from vo_qsel.adql.scopes import Source
from vo_qsel.adql.values import Kind, Value, bare, is_read_as_declared, number_in
from vo_qsel.sky.regions import Cone
from vo_qsel.sky.sphere import ROUNDING_DEG
from vo_qsel.store.records import StoredTable


class PlainCone(NamedTuple):
    table: StoredTable
    cone: Cone
    columns: Sequence[Value]
    top: int | None


def lone_select(statement: syntax.Statement) -> syntax.Select | None:
    """The SELECT, if the statement is nothing more than columns, one table and a comparison."""
    query, select = statement.query, statement.query.body
    if statement.common_tables or query.order_by or query.offset or not isinstance(select, syntax.Select):
        return None
    if select.is_distinct or select.group_by or select.having or len(select.tables) > 1:
        return None
    is_plain = (
        isinstance(select.tables[0], syntax.NamedTable)
        and select.where is not None
        and select.where.op in COMPARISONS
        and {side.op for side in select.where.args} <= {"call", "literal", "/"}
        and not any(isinstance(node, syntax.Query) for node, _ in syntax.walk(select.where))
        and all(isinstance(item, syntax.Star) or item.expression.op == "column" for item in select.items)
    )
    return select if is_plain else None


def plain_cone(source: Source, columns: Sequence[Value], test: Value, top: int | None) -> PlainCone | None:
    """The cone, if the test says exactly that the table's position is in a circle typed as numbers."""
    if test.op == "overlap":
        is_exact = {shape.kind for shape in test.args} == {Kind.POINT, Kind.CIRCLE}
    else:
        is_exact = any(value.op == "distance" for value in test.args)
    near = nearness_in(test) if is_exact else None
    if not near or not isinstance(source.origin, StoredTable):
        return None
    if not all(column.field is not None and is_read_as_declared(column.field.type) for column in columns):
        return None
    for each in (near, near.swapped()):
        ra, dec, radius = (number_in(bare(value)) for value in (*each.other, each.radius))
        if ra is None or dec is None or radius is None or not indexed_source(each.one, [source]):
            continue
        if test.op in ("<", ">"):
            radius -= 2 * ROUNDING_DEG  # A cone includes its edge, which these leave out.
        if radius >= 0:
            return PlainCone(source.origin, Cone(ra % 360, dec, min(radius, 180)), columns, top)
    return None
