"""Making a client's tables ready to be queried."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from vo_qsel.adql.names import REGULAR_NAME
from vo_qsel.errors import QueryError

UPLOAD_SCHEMA = "TAP_UPLOAD"


def prepared(uploads: Mapping[str, pa.Table]) -> dict[str, pa.Table]:
    """The tables by name in lower case, with null for NaN."""
    tables = {}
    for name, table in uploads.items():
        if not REGULAR_NAME.fullmatch(name):
            raise QueryError(
                f"{name!r} cannot name an upload. Use a letter, then letters, digits and underscores."
            )
        if name.lower() in tables:
            raise QueryError(f"Two uploads are called {name}. Rename one.")
        if not table.num_columns:
            raise QueryError(f"The upload {name} has no columns. Send a table with at least one.")
        columns = list(map(_plain, table.columns))
        fields = [field.with_type(column.type) for field, column in zip(table.schema, columns, strict=True)]
        tables[name.lower()] = pa.Table.from_arrays(columns, schema=pa.schema(fields))
    return tables


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    if pa.types.is_floating(column.type) and pc.any(is_nan := pc.is_nan(column)).as_py():
        return pc.if_else(is_nan, None, column)
    return column
