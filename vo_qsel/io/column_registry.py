"""Our own columns and tables, as ``tap_schema/`` declares them."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import resources
from typing import Any

import numpy as np
import pyarrow as pa

from vo_qsel.io.arrow.buffers import from_values
from vo_qsel.io.arrow.metadata import ColumnInfo, TableInfo
from vo_qsel.io.votable.types import ARROW_TYPES


@cache
def _declarations() -> list[dict[str, Any]]:
    files = sorted(resources.files("vo_qsel.tap_schema").iterdir(), key=lambda file: file.name)
    return [tomllib.loads(file.read_text("utf-8")) for file in files if file.name.endswith(".toml")]


def _fields(name: str, entry: dict[str, Any]) -> Iterator[pa.Field]:
    """One field, or one for each set of ``{placeholders}`` that the entry lists under ``each``."""
    for values in entry.get("each", [{}]):
        info = {key: text.format(**values) for key, text in entry.items() if key not in ("type", "each")}
        yield ColumnInfo(**info).field(name.format(**values), ARROW_TYPES[entry["type"]])


@cache
def declared_fields() -> dict[str, pa.Field]:
    """Every shared column by name, in the order declared."""
    fields: dict[str, pa.Field] = {}
    for file in _declarations():
        for name, entry in file.get("columns", {}).items():
            each = file["sets"][entry["each"]] if "each" in entry else [{}]
            fields |= {field.name: field for field in _fields(name, entry | {"each": each})}
    return fields


@cache
def declared_schema(table_name: str) -> pa.Schema:
    """A published table. Each of its columns is a shared column's name, or is declared in place."""
    entry = next(
        file["tables"][table_name] for file in _declarations() if table_name in file.get("tables", {})
    )
    own = {name: next(_fields(name, column)) for name, column in entry.get("own", {}).items()}
    fields = [own.get(name) or declared_fields()[name] for name in entry.get("columns", own)]
    return pa.schema(fields, TableInfo(table_name, entry["description"]).metadata)


def declared_table(columns: Mapping[str, Any]) -> pa.Table:
    """Build a table of shared columns, with their declared types and meanings. NaN becomes null."""
    return _table([declared_fields()[name] for name in columns], columns.values())


def templated_table(columns: Mapping[str, Any], **values: str) -> pa.Table:
    """`declared_table` for names such as ``{survey}_sep``, with any values for their placeholders."""
    entries = {name: entry for file in _declarations() for name, entry in file.get("columns", {}).items()}
    return _table(
        [next(_fields(name, entries[name] | {"each": [values]})) for name in columns], columns.values()
    )


def _table(fields: list[pa.Field], columns: Iterable[Any]) -> pa.Table:
    typed = [_as_array(values).cast(field.type) for values, field in zip(columns, fields, strict=True)]
    return pa.Table.from_arrays(typed, schema=pa.schema(fields))


def _as_array(values: Any) -> pa.Array | pa.ChunkedArray:
    if type(values) is np.ndarray and values.dtype.kind in "bf":  # Arrow's own way is ten times slower.
        return from_values(values)
    return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
