"""Putting a user's table in the store, as ``catalogs.<name>``."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from vo_qsel.sky.healpix import nested_index
from vo_qsel.store.parts import SKY_INDEX, storable, write_part
from vo_qsel.store.records import StoredTable
from vo_qsel.store.store import Store
from vo_qsel.tables.arrays import floats
from vo_qsel.tables.declared import declared_fields, declared_table
from vo_qsel.tables.metadata import ColumnInfo, TableInfo
from vo_qsel.tables.names import unique_names
from vo_qsel.tables.positions import Positions, optional_positions

_PART_ROWS = 1_048_576


def publish(
    store: Store, table: pa.Table, name: str, description: str = "", columns: Mapping[str, str] | None = None
) -> StoredTable:
    """Store every row and column, in sky order if the table has positions."""
    store.check_free("catalogs", name)
    table = storable(table)
    position, sky_index = None, np.full(len(table), -1)
    if positions := optional_positions(table, columns or {}):
        table, position = _with_degrees(table, positions)
        sky_index = nested_index(floats(table, position[0]), floats(table, position[1]))
    own = TableInfo.of(table.schema)
    info = TableInfo(
        f"catalogs.{name}", description or own.description or f"The table {name}", own.provenance
    )
    table = table.replace_schema_metadata(info.metadata)
    indexed = table.append_column(SKY_INDEX, pa.array(sky_index))
    order = np.argsort(sky_index, kind="stable")
    with store.draft() as draft:
        starts = range(0, len(table), _PART_ROWS)
        files = tuple(draft / f"part-{number:06}.parquet" for number in range(len(starts)))
        for start, file in zip(starts, files, strict=True):
            write_part(indexed.take(order[start : start + _PART_ROWS]), file)
        store.add(draft, StoredTable("catalogs", name, table.schema, files, len(table), position))
    return store.table(f"catalogs.{name}")


def _with_degrees(table: pa.Table, positions: Positions) -> tuple[pa.Table, tuple[str, str]]:
    """Mark the position columns for clients, adding two in degrees if the table's own are not."""
    names = []
    for ours, theirs, degrees in (
        ("ra", positions.ra_name, positions.ra_deg),
        ("dec", positions.dec_name, positions.dec_deg),
    ):
        field, usable = table.schema.field(theirs), ~np.isnan(degrees)
        if pa.types.is_floating(field.type) and _same_angles(floats(table, theirs)[usable], degrees[usable]):
            own, declared = ColumnInfo.of(field), ColumnInfo.of(declared_fields()[ours])
            info = replace(
                own, unit="deg", ucd=declared.ucd, description=own.description or declared.description
            )
            table = table.set_column(
                table.schema.get_field_index(theirs), info.field(theirs, field.type), table[theirs]
            )
            names.append(theirs)
        else:
            added = declared_table({ours: degrees})
            names.append(unique_names([*table.schema.names, f"{ours}_deg"])[-1])
            table = table.append_column(added.field(0).with_name(names[-1]), added[0])
    return table, (names[0], names[1])


def _same_angles(first_deg: np.ndarray, second_deg: np.ndarray) -> bool:
    return np.array_equal(first_deg, second_deg) or np.array_equal(first_deg % 360, second_deg % 360)
