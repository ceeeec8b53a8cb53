"""From a query's syntax tree to DuckDB's SQL: SELECT, set operations, ORDER BY and WITH."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from vo_qsel.adql import syntax
from vo_qsel.adql.catalogue import Catalogue
from vo_qsel.adql.expressions import Binder, Translated
from vo_qsel.adql.finishing import Finishing
from vo_qsel.adql.from_clause import Tables, without_aggregates
from vo_qsel.adql.limits import MAX_SELECTED_COLUMNS
from vo_qsel.adql.names import quoted
from vo_qsel.adql.plain_cone import PlainCone, lone_select, plain_cone
from vo_qsel.adql.planner import gathered_for_scoring, plan_from_clause
from vo_qsel.adql.scopes import Filter, Scope, named, sources_in, use
from vo_qsel.adql.session import Session
from vo_qsel.adql.syntax import Expression, Place
from vo_qsel.adql.values import INTEGERS, Kind, Value, as_kind, common_kind, settled, shared_info
from vo_qsel.errors import LimitError

_FEW_ROWS = 1000


class Translator:
    """Translates one statement. Planning a positional join may run parts of it in the session."""

    def __init__(self, catalogue: Catalogue, uploads: Mapping[str, pa.Table], session: Session) -> None:
        self.tables = Tables(catalogue, uploads, self._query)
        self._session = session
        self.finishing: Finishing | None = None
        """What is left to do to the rows that the statement's SQL gives."""

    def statement(self, statement: syntax.Statement, max_rows: int) -> Translated:
        for common in statement.common_tables:
            self._define(common)
        return self._query(statement.query, None, max_rows)

    def as_plain_cone(self, statement: syntax.Statement) -> PlainCone | None:
        if not (select := lone_select(statement)) or not select.where:
            return None
        (source,) = sources_in(self.tables.relation(select.tables, None, select.at))
        scope = Scope([source], source.columns, aliases=select.aliases)
        test = Binder(scope, self._query).condition(select.where)
        columns = [value for value, _ in self._selected(select, scope)]
        return plain_cone(source, columns, test, select.top)

    def _define(self, common: syntax.CommonTable) -> None:
        key = common.name.text.lower()
        if key in self.tables.common:
            raise common.name.at.fault(f"WITH defines {common.name} twice. Rename one.")
        n_before = self.tables.n_read
        inner = self._query(common.query, None)
        if common.columns:
            if len(common.columns) != len(inner.columns):
                raise common.name.at.fault(
                    f"{common.name} names {len(common.columns)} columns, but its query has {len(inner.columns)}."
                )
            inner.columns = [
                replace(c, name=n.text) for c, n in zip(inner.columns, common.columns, strict=True)
            ]
        # Every use must see the same rows, the planner's too.
        keep = self._session.define if self.tables.is_repeatable else self._session.materialise
        self.tables.common[key] = Translated(
            keep(inner.sql), inner.columns, n_tables=self.tables.n_read - n_before
        )

    def _query(self, query: syntax.Query, outer: Scope | None, max_rows: int | None = None) -> Translated:
        self._session.check()
        limits = [max_rows]
        if isinstance(query.body, syntax.Select):
            limits.append(query.body.top)
            wants_few = any(count is not None and count <= _FEW_ROWS for count in limits)
            body = self._select(query.body, query.order_by, outer, wants_few, max_rows is not None)
        else:
            body = self._compound(query.body, outer)
            scope = Scope(
                columns=[replace(c, sql=f"o{i}", op="output", args=()) for i, c in enumerate(body.columns)]
            )
            order = self._order_by(query.order_by, scope.columns, scope)[0]
            body.sql = f"SELECT * FROM ({body.sql}){order}"
        if counts := [count for count in limits if count is not None]:
            body.sql += f" LIMIT {min(counts)}"
        if query.offset:
            body.sql += f" OFFSET {query.offset}"
        self.tables.is_repeatable &= not (counts or query.offset or "random()" in body.sql)
        body.is_repeatable = self.tables.is_repeatable
        return body

    def _compound(
        self, node: syntax.Select | syntax.SetOperation | syntax.Query, outer: Scope | None
    ) -> Translated:
        if not isinstance(node, syntax.SetOperation):
            return self._query(
                node if isinstance(node, syntax.Query) else syntax.Query(node, [], None), outer
            )
        operands = [self._compound(operand, outer) for operand in node.operands]
        if len(widths := dict.fromkeys(str(len(operand.columns)) for operand in operands)) > 1:
            raise node.at.fault(
                f"The queries of a {node.operator} must have as many columns, not {' and '.join(widths)}."
            )
        columns = []
        for values in zip(*(operand.columns for operand in operands), strict=True):
            first = values[0]
            if all(value.field is not None and value.field.equals(first.field, True) for value in values):
                columns.append(replace(first, source=None))
            else:
                kind = common_kind(values, node.operator, node.at)
                info = shared_info(values) if node.operator.startswith("UNION") else first.info
                columns.append(Value("", kind, "output", (), info, first.name))
        selects = []
        for operand in operands:
            items = (
                as_kind(Value(f"o{index}", own.kind, "output"), column.kind)
                for index, (own, column) in enumerate(zip(operand.columns, columns, strict=True))
            )
            selects.append(f"SELECT {_select_list(list(items))} FROM ({operand.sql})")
        return Translated(f" {node.operator} ".join(selects), columns)

    def _select(
        self,
        select: syntax.Select,
        order_by: Sequence[syntax.SortKey],
        outer: Scope | None,
        wants_few: bool,
        is_outermost: bool,
    ) -> Translated:
        relation = self.tables.relation(select.tables, outer, select.at)
        scope = Scope(sources_in(relation), relation.columns, outer, aliases=select.aliases)
        binder = Binder(scope, self._query)
        where = None
        if select.where:
            where = Filter(without_aggregates(binder.condition(select.where), "WHERE", select.where.at))
        keys = [self._group_key(node, select, scope) for node in select.group_by]
        # As a key, CONTAINS(...) must stay a number: `operators.comparison` would take a flag apart.
        scope.group_keys = {
            key.sql: replace(key, op="key") if key.op == "flag" else settled(key) for key in keys
        }
        placed = self._selected(select, scope)
        columns = [value for value, _ in placed]
        having = [(binder.condition(select.having), select.having.at)] if select.having else []
        order, sorted_by = self._order_by(order_by, columns, scope)
        if select.is_distinct and sorted_by:
            raise sorted_by[0][1].fault(
                "With DISTINCT, ORDER BY can use only what is selected. Select this too."
            )
        _check_grouping(placed + having + sorted_by, scope, is_grouped=bool(keys or having))

        asked = columns
        if is_outermost and not (select.is_distinct or order or keys or having):
            self.finishing = Finishing(columns)
            asked = self.finishing.asked
        asked = list(map(use, asked))
        tables = plan_from_clause(relation, where, self._session)
        stops_early = wants_few and not (order or keys)
        if not stops_early and not (outer and outer.read_outside):
            later = [*keys, *asked, *(value for value, _ in having + sorted_by)]
            tables, where = gathered_for_scoring(relation, tables, where, later, self._session)
        sql = f"SELECT {'DISTINCT ' * select.is_distinct}{_select_list(asked)} FROM {tables}"
        if where:
            sql += f" WHERE {where.sql}"
        if keys:
            # A bare integer would be read as a column's number.
            spelt = (
                f"coalesce({key.sql})" if key.op == "literal" else key.sql
                for key in scope.group_keys.values()
            )
            sql += f" GROUP BY {', '.join(spelt)}"
        if having:
            sql += f" HAVING {having[0][0].sql}"
        return Translated(sql + order, columns)

    def _selected(self, select: syntax.Select, scope: Scope) -> list[tuple[Value, Place]]:
        placed = []
        for item in select.items:
            placed += self._item(item, scope)
            if len(placed) > MAX_SELECTED_COLUMNS:
                raise LimitError(f"A query may select up to {MAX_SELECTED_COLUMNS:,} columns. Name fewer.")
        return placed

    def _item(self, item: syntax.Item | syntax.Star, scope: Scope) -> list[tuple[Value, Place]]:
        if isinstance(item, syntax.Star):
            return [
                (column, item.at) for column in (scope.table(item.table) if item.table else scope).columns
            ]
        node = item.expression
        value = settled(Binder(scope, self._query).value(node))
        if item.alias:
            name = item.alias.text
        else:
            call = node.args[0] if node.op == "frame" else node
            name = call.detail.lower() if call.op == "call" else value.name or "expr"
        return [(value if name == value.name else replace(value, name=name), node.at)]

    def _group_key(self, node: Expression, select: syntax.Select, scope: Scope) -> Value:
        """An expression of the tables' columns or, as most services allow, a selected one by name or number."""
        _refuse_string(node, "GROUP BY")
        items = [item for item in select.items if isinstance(item, syntax.Item)]
        if node.op == "column" and len(node.detail) == 1 and not scope.find(node.detail):
            aliased = (item for item in items if item.alias and node.detail[0].matches(item.alias.text))
            node = next((item.expression for item in aliased), node)
        elif node.op == "literal" and type(node.detail) is int:
            if len(items) < len(select.items):
                raise node.at.fault("GROUP BY cannot count columns past a *. Give the column's name.")
            node = items[_column_number(node, len(items))].expression
        return without_aggregates(Binder(scope, self._query).value(node), "GROUP BY", node.at)

    def _order_by(
        self, keys: Sequence[syntax.SortKey], columns: Sequence[Value], scope: Scope
    ) -> tuple[str, list[tuple[Value, Place]]]:
        """The clause, and those of its keys that are not among the selected columns."""
        if not keys:
            return "", []
        numbers = {column.sql: str(number) for number, column in enumerate(columns, 1)}
        terms, unselected = [], []
        for key in keys:
            value = self._sort_value(key.expression, columns, scope)
            if value.op == "literal":
                continue
            if value.sql not in numbers:
                unselected.append((value, key.expression.at))
            terms.append(numbers.get(value.sql, value.sql) + " DESC" * key.is_descending + " NULLS LAST")
        return f" ORDER BY {', '.join(terms)}" if terms else "", unselected

    def _sort_value(self, node: Expression, columns: Sequence[Value], scope: Scope) -> Value:
        _refuse_string(node, "ORDER BY")
        if node.op == "literal" and type(node.detail) is int:
            return columns[_column_number(node, len(columns))]
        if node.op == "column" and len(node.detail) == 1 and (found := named(node.detail[0], columns)):
            if len({value.sql for value in found}) > 1:
                raise node.at.fault(
                    f"{len(found)} selected columns are called {node.detail[0]}. Give its table or number."
                )
            return found[0]
        return settled(Binder(scope, self._query).value(node))


def _select_list(columns: Sequence[Value]) -> str:
    """Computed integers are cast, as DuckDB's own choice of width is not always the one declared."""
    items = []
    for value in columns:
        is_loose = value.op != "column" and value.kind in (*INTEGERS, Kind.NULL)
        items.append(f"CAST({value.sql} AS {value.kind.sql})" if is_loose else value.sql)
    return ", ".join(f"{item} AS o{index}" for index, item in enumerate(items))


def _refuse_string(key: Expression, clause: str) -> None:
    """With TOP, ``ORDER BY 'p_qso'`` would give any rows at all as the best."""
    if key.op == "literal" and isinstance(key.detail, str):
        raise key.at.fault(
            f"{clause} is given a string, which is the same in every row. A name takes no quotes, or double ones."
        )


def _column_number(node: Expression, n_columns: int) -> int:
    if not 1 <= node.detail <= n_columns:
        raise node.at.fault(
            f"There is no selected column number {node.detail}: they run from 1 to {n_columns}."
        )
    return node.detail - 1


def _check_grouping(placed: Sequence[tuple[Value, Place]], scope: Scope, is_grouped: bool) -> None:
    """Where rows are grouped, each column must be grouped by or lie inside an aggregate."""
    computed = (value for value, _ in placed if value.op != "column")
    if not is_grouped and not any(part.op == "aggregate" for value in computed for part in value.walk()):
        return
    keys = {*scope.group_keys, *(key.sql for key in scope.group_keys.values())}
    for value, at in placed:
        for part in value.walk(lambda each: each.op == "aggregate" or each.sql in keys):
            if part.source in scope.sources:
                raise at.fault(
                    f"{quoted(part.name)} has many values in each group. "
                    "Add it to GROUP BY, or put it in an aggregate such as MIN or AVG."
                )
