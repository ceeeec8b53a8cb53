"""Setting our result columns beside a user's own, which come through unchanged."""

from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa

from vo_qsel.tables.metadata import ColumnInfo
from vo_qsel.tables.names import unique_names


@dataclass(frozen=True)
class Layout:
    """Which of our columns follow the user's, and what each column is called."""

    schema: pa.Schema
    added: list[str]
    notes: list[str]

    def join(self, own: pa.Table, ours: pa.Table) -> pa.Table:
        return pa.Table.from_arrays([*own.columns, *ours.select(self.added).columns], schema=self.schema)


def layout(own: pa.Schema, ours: pa.Schema, same: Collection[str]) -> Layout:
    """A result's name must never stand over stale values, so a user's column of that name is renamed.

    Of the columns in ``same``, whose values are the user's anyway, the user's copy alone is kept.
    """
    fields, renamed = [], []
    for field in own:
        if field.name in same and field.name in ours.names:
            stated = ColumnInfo.of(field).ucd
            field = field if stated else field.with_metadata(ours.field(field.name).metadata)
        elif field.name in ours.names:
            field = field.with_name(unique_names([*own.names, f"{field.name}_input"])[-1])
            renamed.append(field.name)
        fields.append(field)
    notes = (
        [f"Results have the names of some of your columns, which are kept as: {', '.join(renamed)}."]
        if renamed
        else []
    )
    added = [field for field in ours if field.name not in same]
    return Layout(pa.schema([*fields, *added]), [field.name for field in added], notes)


def same_columns(own: pa.Table, sources: pa.Table) -> set[str]:
    """The names under which the user's table already holds just what was recognised in it."""

    def is_same(theirs: pa.ChunkedArray, ours: pa.ChunkedArray) -> bool:
        is_number = pa.types.is_floating(theirs.type) or pa.types.is_integer(theirs.type)
        return (theirs.cast(ours.type, safe=False) if is_number else theirs).equals(ours)

    shared = set(own.schema.names) & set(sources.schema.names)
    return {name for name in shared if is_same(own[name], sources[name])}
