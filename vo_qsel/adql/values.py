"""Typed pieces of SQL, and ADQL's rules for bringing values to one type.

No text of the user's reaches the SQL except through `literal`: columns and tables get names made up here.
"""

import enum
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from vo_qsel.adql.syntax import Place
from vo_qsel.errors import LimitError
from vo_qsel.tables.metadata import ColumnInfo
from vo_qsel.tables.plain import is_date, is_vector
from vo_qsel.tables.votable_types import stored_type

if TYPE_CHECKING:
    from vo_qsel.adql.scopes import Source


class Kind(enum.Enum):
    """A value's type: how messages speak of it, its name in DuckDB, and its type in a result."""

    NULL = "NULL", "INTEGER", pa.int32()
    BOOLEAN = "a boolean", "BOOLEAN", pa.bool_()
    SHORT = "a number", "SMALLINT", pa.int16()
    INT = "a number", "INTEGER", pa.int32()
    LONG = "a number", "BIGINT", pa.int64()
    FLOAT = "a number", "FLOAT", pa.float32()
    DOUBLE = "a number", "DOUBLE", pa.float64()
    TEXT = "text", "VARCHAR", pa.string()
    TIMESTAMP = "a timestamp", "TIMESTAMP", pa.timestamp("us")
    POINT = "a point", "DOUBLE[]", pa.list_(pa.float64(), 2)
    CIRCLE = "a circle", "DOUBLE[]", pa.list_(pa.float64(), 3)
    POLYGON = "a polygon", "DOUBLE[]", pa.list_(pa.float64())
    ARRAY = "an array", "", None

    def __init__(self, noun: str, sql: str, arrow: pa.DataType | None) -> None:
        self.noun, self.sql, self.arrow = noun, sql, arrow


INTEGERS = (Kind.SHORT, Kind.INT, Kind.LONG)
REALS = (Kind.FLOAT, Kind.DOUBLE)
NUMBERS = INTEGERS + REALS
SHAPES = (Kind.POINT, Kind.CIRCLE, Kind.POLYGON)
NO_INFO = ColumnInfo()

_KINDS = {
    pa.bool_(): Kind.BOOLEAN,
    pa.uint8(): Kind.SHORT,
    pa.int16(): Kind.SHORT,
    pa.int32(): Kind.INT,
    pa.int64(): Kind.LONG,
    pa.float32(): Kind.FLOAT,
    pa.float64(): Kind.DOUBLE,
    pa.string(): Kind.TEXT,
}
_TRUTHS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}
_EQUALITIES = ("=", "<>", "IN")
"""Only in these may text meet an integer, as its digits: ids beyond 2**63 are published as text."""
_LONGEST_REPEATED_SQL = 1500
_LONGEST_SQL = 2_000_000


@dataclass(slots=True, eq=False)
class Value:
    """An expression whose names and types have been checked."""

    sql: str
    """Safe to use as an operand without brackets."""
    kind: Kind
    op: str
    """What made it: an operator, a function, ``column``, ``literal``, or ``widened`` for a cast or range check."""
    args: Sequence["Value"] = ()
    """Every value that it is made from, so that the tree can be searched."""
    info: ColumnInfo = NO_INFO
    name: str = ""
    constant: Any = None
    """The value, if ``op`` is ``literal``."""
    may_be_nan: bool = False
    """The SQL can give NaN or infinity, which DuckDB sorts above every number. See `settled`."""
    source: "Source | None" = None
    """The table, if ``op`` is ``column``."""
    field: pa.Field | None = None
    """The stored or uploaded column, while the value is nothing but that."""

    def walk(self, skips: Callable[["Value"], bool] | None = None) -> Iterator["Value"]:
        """This value and each distinct one that it is made from, but for any that are skipped whole."""
        seen, pending = {self}, [self]
        while pending:
            value = pending.pop()
            if skips and skips(value):
                continue
            yield value
            pending.extend(argument for argument in value.args if argument not in seen)
            seen.update(value.args)


def kind_of(arrow_type: pa.DataType, xtype: str = "") -> Kind:
    """A column has in queries the type that TAP_SCHEMA declares for it."""
    if is_date(arrow_type):
        return Kind.TIMESTAMP
    declared = stored_type(arrow_type)
    if (
        xtype in ("point", "circle", "polygon")
        and is_vector(declared)
        and _KINDS.get(declared.value_type) in REALS
    ):
        return Kind[xtype.upper()]
    return _KINDS.get(declared, Kind.ARRAY)


def is_read_as_declared(arrow_type: pa.DataType) -> bool:
    """Whether DuckDB reads a column as its kind's own type, and not as DECIMAL, say, or a time with a zone."""
    return arrow_type in _KINDS and arrow_type != pa.uint8()


def literal(value: bool | float | str | None) -> Value:
    if value is None:
        sql, kind = "NULL", Kind.NULL
    elif isinstance(value, bool):
        sql, kind = str(value), Kind.BOOLEAN
    elif isinstance(value, str):
        sql, kind = "'" + value.replace("'", "''") + "'", Kind.TEXT
    elif isinstance(value, int) and -(2**63) <= value < 2**63:
        sql, kind = str(value), Kind.INT if abs(value) < 2**31 else Kind.LONG
    else:
        # Without an exponent DuckDB would read a DECIMAL.
        sql, kind = repr(float(value)), Kind.DOUBLE
        sql += "" if "e" in sql else "e0"
    return Value(f"({sql})" if sql[0] == "-" else sql, kind, "literal", constant=value)


def number_in(value: Value) -> float | None:
    """The number, if the value is one typed into the query."""
    return value.constant if value.op == "literal" and value.kind in NUMBERS else None


def bare(value: Value) -> Value:
    """Without the casts and range checks, which change no number."""
    while value.op == "widened":
        value = value.args[0]
    return value


def once(values: Sequence[Value], template: Callable[..., str]) -> str:
    """Fill a template that uses values several times. One that is long or holds RAND is worked out only once."""
    if all(len(value.sql) <= _LONGEST_REPEATED_SQL and "random()" not in value.sql for value in values):
        return template(*(value.sql for value in values))
    fields = ", ".join(f"'a{index}': {value.sql}" for index, value in enumerate(values))
    body = template(*(f"held.a{index}" for index in range(len(values))))
    return f"list_transform([{{{fields}}}], lambda held: {body})[1]"


def bounded(sql: str) -> str:
    """Refuse SQL so long that DuckDB would be slow to plan it, as planning cannot be interrupted."""
    if len(sql) > _LONGEST_SQL:
        raise LimitError("The query is too involved to plan. Split it, or upload its long lists as tables.")
    return sql


def settled(value: Value) -> Value:
    """The value with NULL wherever a calculation had no finite answer.

    NaN passes through arithmetic by itself, so this is needed only where a value is compared, kept or shown.
    """
    if not value.may_be_nan:
        return value
    sql = once([value], lambda x: f"(CASE WHEN isfinite({x}) THEN {x} END)")
    return replace(value, sql=sql, may_be_nan=False)


def as_kind(value: Value, kind: Kind) -> Value:
    """The same value in a type that can hold it."""
    if value.kind is kind:
        return value
    if kind is Kind.DOUBLE and (number := number_in(value)) is not None:
        return literal(float(number))
    sql = f"CAST({value.sql} AS {kind.sql})"
    return Value(sql, kind, "widened", [value], value.info, value.name, may_be_nan=value.may_be_nan)


def require(value: Value, kinds: Sequence[Kind], user: str, at: Place) -> Value:
    """Refuse a value of any other kind; NULL becomes the first. ``user`` names what needs it, for the message."""
    if value.kind is Kind.NULL:
        return as_kind(value, kinds[0])
    if value.kind not in kinds:
        wanted = "a whole number" if kinds == INTEGERS else " or ".join(dict.fromkeys(k.noun for k in kinds))
        found = "a real number" if value.kind in REALS else value.kind.noun
        raise at.fault(
            f"{user} needs {wanted}, but {value.name or 'its value'} is {found}. CAST may convert it."
        )
    return value


def as_double(value: Value, user: str, at: Place) -> Value:
    return as_kind(require(value, NUMBERS, user, at), Kind.DOUBLE)


def common_kind(values: Sequence[Value], user: str, at: Place) -> Kind:
    kinds = {value.kind for value in values} - {Kind.NULL}
    if Kind.ARRAY in kinds:
        raise at.fault(f"{user} cannot take a whole array. Pick an element, as in mag[1].")
    if len(kinds) <= 1:
        return kinds.pop() if kinds else Kind.NULL
    if kinds <= set(INTEGERS):
        return max(kinds, key=INTEGERS.index)
    if kinds <= set(NUMBERS):
        return Kind.DOUBLE  # DuckDB would make a FLOAT of a BIGINT beside one.
    if kinds == {Kind.TEXT, Kind.TIMESTAMP}:
        return Kind.TIMESTAMP
    described = {value.kind.noun: value.name for value in values if value.kind is not Kind.NULL}
    mixed = " with ".join(f"{noun} ({name})" if name else noun for noun, name in described.items())
    raise at.fault(f"{user} cannot mix {mixed}. CAST one of them.")


def comparable(values: Sequence[Value], op: str, at: Place) -> list[Value]:
    """Values of one type, with literals read as the other side's type where that has only one meaning."""
    typed = [value for value in values if value.op != "literal"]
    if typed:
        values = [_read_as(value, typed[0].kind, op) if value.op == "literal" else value for value in values]
    kinds = {value.kind for value in typed}
    if op in _EQUALITIES and Kind.TEXT in kinds and kinds & set(INTEGERS):
        values = [as_kind(value, Kind.TEXT) if value.kind in INTEGERS else value for value in values]
    if op in _EQUALITIES and any(map(_may_be_long_id, values)):
        values = [_unless_rounded_id(value, at) if value.kind in REALS else value for value in values]
    kind = common_kind(values, f"The comparison {op}", at)
    if kind is Kind.TEXT and any(value.info.xtype == "timestamp" for value in typed):
        kind = Kind.TIMESTAMP
    # Integers compare exactly as they are, and a cast would hide a column from Parquet's statistics.
    return [value if kind in INTEGERS else as_kind(settled(value), kind) for value in values]


def _may_be_long_id(value: Value) -> bool:
    return value.kind is Kind.LONG and (value.op != "literal" or abs(value.constant) > 2**53)


def _unless_rounded_id(real: Value, at: Place) -> Value:
    """Refuse a real that is too large to be an exact id: it would equal hundreds of neighbouring ones."""
    low, high = 2.0 ** (24 if real.kind is Kind.FLOAT else 53), 2.0**64
    advice = "is a real number too large to hold every digit of an id, so it may match the wrong rows"
    if (number := number_in(real)) is not None:
        if low < abs(number) < high:
            raise at.fault(f"{number} {advice}. Write the id in full, with no point or exponent.")
        return real
    complaint = literal(f"{real.name or 'A value'} {advice}. Give the ids as 64-bit integers or as text").sql
    is_rounded = f"BETWEEN {literal(low + 2).sql} AND {literal(high).sql}"
    sql = once([real], lambda x: f"(CASE WHEN abs({x}) {is_rounded} THEN error({complaint}) ELSE {x} END)")
    return Value(sql, real.kind, "checked", [real], name=real.name, may_be_nan=real.may_be_nan)


def _read_as(given: Value, kind: Kind, op: str) -> Value:
    value = given.constant
    if kind is Kind.BOOLEAN and str(value).lower() in _TRUTHS:
        return literal(_TRUTHS[str(value).lower()])
    if type(value) is int and kind is Kind.TEXT and op in _EQUALITIES:
        return literal(str(value))
    if type(value) is int and kind in INTEGERS:
        return replace(given, sql=f"({value})", kind=Kind.LONG) if given.kind is Kind.DOUBLE else given
    if type(value) is float and kind in INTEGERS and value.is_integer() and abs(value) <= 2**53:
        return literal(int(value))  # One 5.0 must not turn a whole list of long ids into reals.
    if isinstance(value, str) and kind in NUMBERS:
        for number in (int, float):
            try:
                if math.isfinite(number(value)):
                    return _read_as(literal(number(value)), kind, op)
            except (ValueError, OverflowError):
                continue
    return given


def shared_info(values: Sequence[Value]) -> ColumnInfo:
    """What can be said of a column that may hold any of these values."""
    infos = [vars(value.info) for value in values if value.op != "literal"]
    if not infos:
        return NO_INFO
    return ColumnInfo(**{key: text for key, text in infos[0].items() if all(i[key] == text for i in infos)})


def column_values(schema: pa.Schema) -> list[Value]:
    """A table's columns, not yet tied to a place in a query."""
    infos = map(ColumnInfo.of, schema)
    return [
        Value("", kind_of(field.type, info.xtype), "column", (), info, field.name, field=field)
        for field, info in zip(schema, infos, strict=True)
    ]
