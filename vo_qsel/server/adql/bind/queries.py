"""Binding a whole statement: SELECT, set operations, ORDER BY and WITH."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from vo_qsel.errors import LimitError
from vo_qsel.server.adql.bind.bound import (
    BoundQuery,
    BoundStatement,
    CommonTable,
    FromClause,
    Relation,
    joins_in,
    sources_in,
)
from vo_qsel.server.adql.bind.comparing import sort_key
from vo_qsel.server.adql.bind.expressions import Scope, bind_condition, bind_value, columns_named
from vo_qsel.server.adql.bind.fetched import check_within_fetch_cuts
from vo_qsel.server.adql.bind.from_clause import Tables, without_aggregates
from vo_qsel.server.adql.catalogue import Catalogue
from vo_qsel.server.adql.limits import MAX_SELECTED_COLUMNS
from vo_qsel.server.adql.names import quoted
from vo_qsel.server.adql.parse.syntax import Name, Node, Place
from vo_qsel.server.adql.values import INTEGERS, RANDOM, Kind, Value, common_kind, shared_info, slot

_FEW_ROWS = 1000


def bind(
    statement: Node,
    catalogue: Catalogue,
    uploads: Mapping[str, pa.Table],
    max_rows: int,
    check: Callable[[], None] = lambda: None,
) -> BoundStatement:
    """Check a statement against the tables. ``check`` is called now and then, to raise if the work must stop."""
    binder, (common_tables, query) = _QueryBinder(catalogue, uploads, check), statement.args
    for common in common_tables or ():
        binder.define(*common.args)
    return BoundStatement(binder.parts, binder.query(query, Scope(binder.query), max_rows))


class _QueryBinder:
    def __init__(
        self, catalogue: Catalogue, uploads: Mapping[str, pa.Table], check: Callable[[], None]
    ) -> None:
        self._tables, self._check = Tables(catalogue, uploads), check
        self.parts: list[FromClause | CommonTable] = []

    def define(self, name: Name, names: Sequence[Name] | None, query: Node) -> None:
        """One query of a WITH clause."""
        if name.text.lower() in self._tables.common:
            raise name.at.fault(f"WITH defines {name} twice. Rename one.")
        n_before = self._tables.n_read
        inner = self.query(query, Scope(self.query))
        columns = inner.columns
        if names:
            if len(names) != len(columns):
                raise name.at.fault(f"{name} names {len(names)} columns, but its query has {len(columns)}.")
            columns = [replace(column, name=new.text) for column, new in zip(columns, names, strict=True)]
        common = CommonTable(f"w{len(self.parts)}", inner.sql, inner.is_repeatable)
        self.parts.append(common)
        self._tables.common[name.text.lower()] = (
            BoundQuery(common.name, columns),
            self._tables.n_read - n_before,
        )

    def query(self, node: Node, outer: Scope, max_rows: int | None = None) -> BoundQuery:
        """A ``query``, or a bare ``select`` or ``set_operation``."""
        self._check()
        body, order_by, offset = node.args if node.op == "query" else (node, None, None)
        top = body.args[0] if body.op == "select" else None
        limit = min((count for count in (max_rows, top) if count is not None), default=None)
        if body.op == "select":
            bound = self._select(body, order_by or [], outer, limit is not None and limit <= _FEW_ROWS)
            sql = bound.sql
        else:
            bound = (
                self._set_operation(body, outer) if body.op == "set_operation" else self.query(body, outer)
            )
            outputs = [replace(c, sql=f"o{i}", op="output", args=()) for i, c in enumerate(bound.columns)]
            order, _ = _order_by(order_by or [], outputs, Scope(self.query, columns=outputs))
            sql = f"SELECT * FROM ({bound.sql}){order}"
        if limit is not None:
            sql += f" LIMIT {limit}"
        if offset:
            sql += f" OFFSET {offset}"
        self._tables.is_repeatable &= limit is None and not offset and RANDOM not in sql
        is_projection, is_paged = body.op == "select" and bound.is_projection, top is not None or bool(offset)
        return BoundQuery(sql, bound.columns, self._tables.is_repeatable, is_projection, is_paged)

    def _set_operation(self, node: Node, outer: Scope) -> BoundQuery:
        operands = [self.query(operand, outer) for operand in node.args]
        if len(widths := dict.fromkeys(str(len(operand.columns)) for operand in operands)) > 1:
            raise node.at.fault(
                f"The queries of a {node.detail} must have as many columns, not {' and '.join(widths)}."
            )
        columns = []
        for values in zip(*(operand.columns for operand in operands), strict=True):
            first = values[0]
            if all(value.field is not None and value.field.equals(first.field, True) for value in values):
                columns.append(replace(first, source=""))
            else:
                kind = common_kind(values, node.detail, node.at)
                info = shared_info(values) if node.detail.startswith("UNION") else first.info
                columns.append(Value("", kind, "output", (), info, first.name))
        selects = []
        for operand in operands:
            items = (
                Value(f"o{index}", own.kind, "output").without_loss(column.kind)
                for index, (own, column) in enumerate(zip(operand.columns, columns, strict=True))
            )
            selects.append(f"SELECT {select_list(list(items))} FROM ({operand.sql})")
        return BoundQuery(f" {node.detail} ".join(selects), columns)

    def _select(self, select: Node, order_by: Sequence[Node], outer: Scope, wants_few: bool) -> BoundQuery:
        _, items, tables, where, group_by, having = select.args
        relation, is_distinct = self._tables.relation(tables, outer), "DISTINCT" in select.detail
        scope = outer.inner(relation)
        scope.aliases = _new_names(items)
        where = where and without_aggregates(bind_condition(where, scope), "WHERE", where.at)
        check_within_fetch_cuts(relation, where)
        keys, grouped_items = _group_keys(group_by or [], items, scope)
        # As a key, CONTAINS(...) or DISTANCE(...) must stay whole: a comparison would take it apart.
        scope.group_keys = {
            key.sql: replace(key, op="key") if key.op in ("flag", "distance") else key.finite_or_null()
            for key in keys
        }
        placed: list[tuple[Value, Place]] = []
        for index, item in enumerate(items):
            placed += [(value, item.at) for value in _selected(item, scope, grouped_items.get(index))]
            if len(placed) > MAX_SELECTED_COLUMNS:
                raise LimitError(f"A query may select up to {MAX_SELECTED_COLUMNS:,} columns. Name fewer.")
        columns = [value for value, _ in placed]
        grouping = ""
        if keys:  # A bare integer would be read as a column's number.
            spelt = (f"coalesce({k.sql})" if k.op == "literal" else k.sql for k in scope.group_keys.values())
            grouping = f" GROUP BY {', '.join(spelt)}"
        if having:
            placed.append((test := bind_condition(having, scope), having.at))
            grouping += f" HAVING {test.sql}"
        order, unselected = _order_by(order_by, columns, scope)
        if is_distinct and unselected:
            raise unselected[0][1].fault(
                "With DISTINCT, ORDER BY can use only what is selected. Select this too."
            )
        later = [*keys, *(value for value, _ in placed + unselected)]
        if is_grouped := bool(grouping) or _has_aggregate(later):
            _check_grouping(placed + unselected, scope)

        name, stops_early = f"f{len(self.parts)}", wants_few and not (order or keys)
        self.parts.append(FromClause(name, relation, where, later, not (stops_early or outer.read_outside)))
        sql = f"SELECT {'DISTINCT ' * is_distinct}{select_list(columns)} FROM {slot(name)}"
        if _draws_at_random(relation) or (where and where.is_volatile):
            sql += f" /* {RANDOM} */"  # The slot must not hide this from `Value.is_volatile`.
        is_projection = not (is_grouped or is_distinct or order_by)
        return BoundQuery(sql + grouping + order, columns, is_projection=is_projection)


def _new_names(items: Sequence[Node]) -> list[Name]:
    """The names given with AS, but for those that only repeat a column's own."""
    return [
        alias
        for node, alias in (item.args for item in items if item.op == "item")
        if alias and not (node.op == "column" and node.detail[-1].matches(alias.text))
    ]


def _selected(item: Node, scope: Scope, key: Value | None) -> Sequence[Value]:
    """The columns of one item in a SELECT list. ``key`` is the item as GROUP BY has bound it, if that names it."""
    if item.op == "star":
        (table,) = item.args
        return (scope.table(table) if table else scope).columns
    node, alias = item.args
    value = (scope.group_keys[key.sql] if key else bind_value(node, scope)).finite_or_null()
    call = node.args[0] if node.op == "frame" else node
    own_name = call.detail.lower() if call.op == "call" else value.name or "expr"
    name = alias.text if alias else own_name
    return [value if name == value.name else replace(value, name=name)]


def _group_keys(
    group_by: Sequence[Node], items: Sequence[Node], scope: Scope
) -> tuple[list[Value], dict[int, Value]]:
    """The keys, and those of them that are selected items, by their places in the SELECT list."""
    keys: list[Value] = []
    grouped: dict[int, Value] = {}
    for node in group_by:
        if (index := _grouped_item(node, items, scope)) in grouped:
            continue
        key = bind_value(node if index is None else items[index].args[0], scope)
        if index is not None:
            # Two items with RAND are two draws, which DuckDB would take for one if they were spelt alike.
            while key.is_volatile and any(key.sql == other.sql for other in grouped.values()):
                key = replace(key, sql=f"coalesce({key.sql}, NULL)")
            grouped[index] = key
        keys.append(without_aggregates(key, "GROUP BY", node.at))
    return keys, grouped


def _grouped_item(key: Node, items: Sequence[Node], scope: Scope) -> int | None:
    """The place of the item that a key names by its alias or its number, as most services allow."""
    if key.op == "column" and len(key.detail) == 1 and not scope.find(key.detail):
        aliases = {index: item.args[1] for index, item in enumerate(items) if item.op == "item"}
        found = [index for index, alias in aliases.items() if alias and key.detail[0].matches(alias.text)]
        if len(found) > 1:
            raise key.at.fault(f"{len(found)} selected columns are called {key.detail[0]}. Give its number.")
        return found[0] if found else None
    if type(key.detail) is int and any(item.op == "star" for item in items):
        raise key.at.fault("GROUP BY cannot count columns past a *. Give the column's name.")
    return _column_number(key, len(items), "GROUP BY")


def _order_by(
    keys: Sequence[Node], columns: Sequence[Value], scope: Scope
) -> tuple[str, list[tuple[Value, Place]]]:
    """The clause, and those of its keys that are not among the selected columns."""
    terms, unselected = [], []
    for key in keys:
        (node,) = key.args
        if (value := _sort_value(node, columns, scope)).op == "literal":
            continue
        # The very column comes first, as two that are spelt alike differ if they hold RAND.
        places = [index for index, column in enumerate(columns) if column is value]
        places += [index for index, column in enumerate(columns) if column.sql == value.sql]
        term = sort_key(value, node.at)
        if not places:
            unselected.append((value, node.at))
        elif term == value.sql or value.is_volatile:
            term = sort_key(replace(value, sql=f"o{places[0]}"), node.at)
        terms.append(f"{term} {'DESC' if 'DESC' in key.detail else 'ASC'} NULLS LAST")
    return f" ORDER BY {', '.join(terms)}" if terms else "", unselected


def _sort_value(key: Node, columns: Sequence[Value], scope: Scope) -> Value:
    if (place := _column_number(key, len(columns), "ORDER BY")) is not None:
        return columns[place]
    found = columns_named(key.detail[0], columns) if key.op == "column" and len(key.detail) == 1 else []
    if len({value if value.is_volatile else value.sql for value in found}) > 1:
        raise key.at.fault(
            f"{len(found)} selected columns are called {key.detail[0]}. Give its table or number."
        )
    return found[0] if found else bind_value(key, scope).finite_or_null()


def select_list(columns: Sequence[Value]) -> str:
    """Computed integers are cast, as DuckDB's own choice of width is not always the one declared."""
    items = []
    for value in columns:
        is_loose = value.op != "column" and value.kind in (*INTEGERS, Kind.NULL)
        items.append(f"CAST({value.sql} AS {value.kind.sql})" if is_loose else value.sql)
    return ", ".join(f"{item} AS o{index}" for index, item in enumerate(items))


def _column_number(key: Node, n_columns: int, clause: str) -> int | None:
    """Which selected column a key gives by its number, if any, counting from 0."""
    if key.op == "literal" and isinstance(key.detail, str):  # With TOP, it would give any rows as the best.
        raise key.at.fault(
            f"{clause} is given a string, which is the same in every row. A name takes no quotes, or double ones."
        )
    if type(key.detail) is not int:
        return None
    if not 1 <= key.detail <= n_columns:
        raise key.at.fault(
            f"There is no selected column number {key.detail}: they run from 1 to {n_columns}."
        )
    return key.detail - 1


def _draws_at_random(relation: Relation) -> bool:
    subqueries = [source.origin for source in sources_in(relation) if isinstance(source.origin, str)]
    tests = [join.on.sql for join in joins_in(relation) if join.on]
    return any(RANDOM in sql for sql in subqueries + tests)


def _has_aggregate(values: Sequence[Value]) -> bool:
    return any(part.op == "aggregate" for value in values if value.args for part in value.walk())


def _check_grouping(placed: Sequence[tuple[Value, Place]], scope: Scope) -> None:
    """Where rows are grouped, each column must be grouped by or lie inside an aggregate."""
    keys = {*scope.group_keys, *(key.sql for key in scope.group_keys.values())}
    for value, at in placed:
        for part in value.walk(lambda each: each.op == "aggregate" or each.sql in keys):
            if part.source in scope.source_names:
                raise at.fault(
                    f"{quoted(part.name)} has many values in each group. "
                    "Add it to GROUP BY, or put it in an aggregate such as MIN or AVG."
                )
