"""What a column and a table say about themselves, carried in Arrow's own metadata."""

import json
from dataclasses import asdict, dataclass, field

import pyarrow as pa

_TABLE_KEY = b"vo_qsel"


@dataclass(frozen=True)
class ColumnInfo:
    """A column's meaning, in VOTable's words. An empty string means "not stated".

    ``frame`` is the system of a coordinate's COOSYS, then any equinox and epoch: ``eq_FK4 equinox=B1950``.
    """

    unit: str = ""
    ucd: str = ""
    description: str = ""
    utype: str = ""
    xtype: str = ""
    frame: str = ""

    @classmethod
    def of(cls, column: pa.Field) -> "ColumnInfo":
        stated = column.metadata or {}
        return cls(
            *(stated.get(key.encode(), b"").decode(errors="replace") for key in cls.__dataclass_fields__)
        )

    def field(self, name: str, arrow_type: pa.DataType) -> pa.Field:
        return pa.field(name, arrow_type, metadata={key: value for key, value in vars(self).items() if value})


@dataclass(frozen=True)
class TableInfo:
    """A table's name, description and provenance (VOTable INFO elements, as name and value)."""

    name: str = ""
    description: str = ""
    provenance: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, schema: pa.Schema) -> "TableInfo":
        return cls(**json.loads((schema.metadata or {}).get(_TABLE_KEY, "{}")))

    @property
    def metadata(self) -> dict[bytes, str]:
        """For ``Schema.with_metadata`` and ``Table.replace_schema_metadata``."""
        return {_TABLE_KEY: json.dumps(asdict(self))}
