"""Every function that a query can call. Nothing that is not listed here reaches DuckDB."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from vo_qsel.io.arrow.metadata import ColumnInfo
from vo_qsel.io.column_registry import declared_fields
from vo_qsel.server.adql.bind import geometry, operators, units
from vo_qsel.server.adql.bind.comparing import sort_key
from vo_qsel.server.adql.parse.syntax import Place
from vo_qsel.server.adql.values import INTEGERS, NUMBERS, RANDOM, TEXTS, Kind, Value, kind_of, literal, once
from vo_qsel.sky.healpix import MAX_ORDER

Arguments = Sequence[Value]
_MANY = 1 << 30
_ANGLE_UNITS = dict.fromkeys(("ACOS", "ASIN", "ATAN", "ATAN2", "RADIANS"), "rad") | {"DEGREES": "deg"}
_DOMAINS = {"SQRT": ">= 0", "LOG": "> 0", "LOG10": "> 0", "COT": "<> 0"}
_DOMAINS |= dict.fromkeys(("ACOS", "ASIN"), "BETWEEN -1 AND 1")
"""Outside these the answer is NULL. DuckDB before 2.0 would fail the query."""
_SCORES = {"QSEL_FLAGS": "qsel_flags", "QSEL_PROB": "p_qso", "QSEL_ZPHOT": "z_phot"}
_STATISTICS = {
    "AVG": "stat.mean",
    "MIN": "stat.min",
    "MAX": "stat.max",
    "SUM": "arith.sum",
    "STDDEV": "stat.stdev",
}


class Function(NamedTuple):
    arities: Container[int]
    build: Callable[[Arguments, Place], Value]


def _real(name: str, args: Arguments, at: Place) -> Value:
    """A function from doubles to a double."""
    values, unit = [value.as_double(name, at) for value in args], _ANGLE_UNITS.get(name, "")
    # The first four can make a finite number of infinity or NaN, and DuckDB before 2.0 fails on it in the others.
    if name in ("ATAN", "ATAN2", "EXP", "POWER", "COS", "COT", "SIN", "TAN"):
        values = [value.finite_or_null() for value in values]
    if name == "SQRT":
        unit = units.product((values[0].info.unit, 0.5))
    elif name == "POWER" and values[1].number in (-2, -1, 0.5, 1, 2, 3):
        unit = units.product((values[0].info.unit, values[1].constant))
    inside = ", ".join(value.sql for value in values)
    if name in _DOMAINS:
        inside = once(values, lambda x: f"(CASE WHEN {x} {_DOMAINS[name]} THEN {x} END)")
    sql = f"{'ln' if name == 'LOG' else name}({inside})"
    return Value(sql, Kind.DOUBLE, name, values, ColumnInfo(unit=unit), may_be_nan=bool(values))


def _rounding(name: str, args: Arguments, at: Place) -> Value:
    """CEILING, FLOOR, ROUND and TRUNCATE. Integers stay integers, so that long ids are not rounded."""
    value = args[0].require(NUMBERS, name, at)
    places = args[1].require(INTEGERS, name, at) if len(args) > 1 else literal(0)
    wide = value.as_kind(Kind.LONG if value.kind in INTEGERS else Kind.DOUBLE)
    if name in ("CEILING", "FLOOR"):
        sql = f"CAST({value.sql} AS BIGINT)" if value.kind in INTEGERS else f"{name}({wide.sql})"
    elif name == "ROUND":
        sql = f"round({wide.sql}, CAST({places.sql} AS INTEGER))"
    else:
        # 0.29 is held as 0.28999..., yet has only two places.
        sql = once(
            [wide, places.as_kind(Kind.INT)],
            lambda x, n: (
                f"(CASE WHEN TRY_CAST(round({x}, {n}) AS {value.kind.sql}) = {x} THEN round({x}, {n})"
                f" ELSE trunc({x}, {n}) END)"
            ),
        )
    info = ColumnInfo(unit=value.info.unit, ucd=_without_main(value.info.ucd))
    return Value(sql, wide.kind, name, [wide, places], info, may_be_nan=value.may_be_nan)


def _random(args: Arguments, at: Place) -> Value:
    """ADQL 2.1 leaves the seed without a meaning."""
    return Value(RANDOM, Kind.DOUBLE, "RAND", [seed.require(NUMBERS, "RAND", at) for seed in args])


def _letter_case(name: str, args: Arguments, at: Place) -> Value:
    value = args[0].require([Kind.TEXT], name, at)
    return Value(f"{name}({value.sql})", Kind.TEXT, name, [value], replace(value.info, xtype=""))


def _in_unit(args: Arguments, at: Place) -> Value:
    value, unit = args[0].as_double("IN_UNIT", at), args[1].constant
    if not isinstance(unit, str):
        raise at.fault("IN_UNIT needs the unit as a string, such as 'arcsec'.")
    if not value.info.unit:
        raise at.fault(
            f"IN_UNIT cannot convert {value.name or 'a value'}, whose unit is not known. Multiply it."
        )
    factor = literal(units.conversion_factor(value.info.unit, unit, at))
    return replace(operators.arithmetic("*", [value, factor], at), info=replace(value.info, unit=unit))


def _without_main(ucd: str) -> str:
    return ";".join(word for word in ucd.split(";") if word != "meta.main")


def _aggregate(name: str, args: Arguments, at: Place) -> Value:
    is_distinct = args[0].op == "distinct"
    value = (args[0].args[0] if is_distinct else args[0]).finite_or_null()
    if any(part.op == "aggregate" for part in value.walk()):
        raise at.fault(f"{name} cannot hold another aggregate. Put the inner one in a subquery.")
    is_id = value.kind is Kind.ID
    if name in ("AVG", "SUM", "STDDEV"):
        value = replace(value, sql=value.whole_number_sql()) if is_id else value.require(NUMBERS, name, at)
    elif name != "COUNT":
        value = value.require((*NUMBERS, *TEXTS, Kind.TIMESTAMP, Kind.BOOLEAN), name, at)
    sql = f"{name}({'DISTINCT ' * is_distinct}{value.sql})"
    if name == "COUNT":
        return Value(sql, Kind.LONG, "aggregate", [value], ColumnInfo(ucd="meta.number"))
    ucd = _without_main(value.info.ucd)
    info = ColumnInfo(value.info.unit, ucd and f"{ucd};{_STATISTICS[name]}", xtype=value.info.xtype)
    if name in ("MIN", "MAX"):
        sql = f"({name}({sort_key(value, at)})).t" if is_id else sql
        return Value(sql, value.kind, "aggregate", [value], info)
    if name == "SUM" and is_id:
        return Value(f"CAST({sql} AS VARCHAR)", Kind.ID, "aggregate", [value], info)
    if name == "SUM" and value.kind in INTEGERS:  # DuckDB's own type for it is a 128-bit HUGEINT.
        return Value(f"CAST({sql} AS BIGINT)", Kind.LONG, "aggregate", [value], info)
    return Value(sql, Kind.DOUBLE, "aggregate", [value], info, may_be_nan=True)


def _healpix_index(args: Arguments, at: Place) -> Value:
    order = args[0].require(INTEGERS, "ivo_healpix_index's order", at).as_kind(Kind.LONG)
    if not 0 <= (args[0].number or 0) <= MAX_ORDER:
        raise at.fault(
            f"ivo_healpix_index's order is {args[0].constant}, but must be between 0 and {MAX_ORDER}."
        )
    ra, dec, _ = geometry.position(args[1:], "ivo_healpix_index", at)
    sql = f"healpix_index({order.sql}, {ra.sql}, {dec.sql})"
    return Value(sql, Kind.LONG, "healpix", [order, ra, dec], ColumnInfo(ucd="pos.healpix"))


def _score(name: str, args: Arguments, at: Place) -> Value:
    values = [value.as_double(name.lower(), at).finite_or_null() for value in args]
    field = declared_fields()[_SCORES[name]]
    sql = f"(scores_of_{len(values)}({', '.join(value.sql for value in values)})).{field.name}"
    return Value(sql, kind_of(field.type), "score", values, ColumnInfo.of(field))


def _family(build: Callable[..., Value], arities: Container[int], *names: str) -> dict[str, Function]:
    """Functions that share a builder, which is told the name."""
    return {name: Function(arities, partial(build, name)) for name in names}


FUNCTIONS: dict[str, Function] = {
    **_family(_real, (0,), "PI"),
    **_family(_real, (1,), "ACOS", "ASIN", "ATAN", "COS", "COT", "SIN", "TAN", "DEGREES", "RADIANS"),
    **_family(_real, (1,), "EXP", "LOG", "LOG10", "SQRT"),
    **_family(_real, (2,), "ATAN2", "POWER"),
    **_family(_rounding, (1,), "CEILING", "FLOOR"),
    **_family(_rounding, (1, 2), "ROUND", "TRUNCATE"),
    **_family(_aggregate, (1,), "COUNT", *_STATISTICS),
    **_family(_letter_case, (1,), "LOWER", "UPPER"),
    **_family(_score, (5, 7), *_SCORES),
    **_family(geometry.coordinate, (1,), "COORD1", "COORD2"),
    "ABS": Function((1,), partial(operators.with_sign_changed, "ABS")),
    "MOD": Function((2,), partial(operators.arithmetic, "%")),
    "RAND": Function((0, 1), _random),
    "COALESCE": Function(range(1, _MANY), operators.coalesce),
    "NULLIF": Function((2,), operators.null_if),
    "IN_UNIT": Function((2,), _in_unit),
    "POINT": Function((2,), geometry.point),
    "CIRCLE": Function((2, 3), geometry.circle),
    "BOX": Function((3, 4), geometry.box),
    "POLYGON": Function(range(3, _MANY), geometry.polygon),
    "REGION": Function((1,), geometry.region),
    "AREA": Function((1,), geometry.area),
    "CENTROID": Function((1,), geometry.centroid),
    "COORDSYS": Function((1,), geometry.coordsys),
    "CONTAINS": Function((2,), geometry.contains),
    "INTERSECTS": Function((2,), geometry.intersects),
    "DISTANCE": Function((2, 4), geometry.distance),
    "IVO_HEALPIX_INDEX": Function((2, 3), _healpix_index),
}
ARITIES = {name: FUNCTIONS[name].arities for name in sorted(FUNCTIONS)}
