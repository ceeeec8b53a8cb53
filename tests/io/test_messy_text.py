"""However untidy a text table is, it gives every row or a message."""

from contextlib import suppress

import pyarrow as pa

from tests.io.messy_text import Messy, messy_table
from vo_qsel.errors import InputError
from vo_qsel.io.reading import read_bytes

TABLES = [messy_table(seed) for seed in range(1000)]


def readable(tables: list[Messy]) -> list[tuple[Messy, pa.Table]]:
    found = []
    for messy in tables:
        with suppress(InputError):
            found.append((messy, read_bytes(messy.text.encode())))
    assert len(found) > 0.95 * len(tables)
    return found


def test_no_row_is_lost():
    # With no header, a first row that is all words cannot be told from one.
    clear = [each for each in TABLES if each.names or any(cell[:1].isdigit() for cell in each.rows[0])]
    assert [messy.text for messy, table in readable(clear) if len(table) < len(messy.rows)] == []


def test_a_table_that_names_its_positions_gives_its_own_names_and_rows():
    right_ascensions, declinations = {"ra", "RA", "RAJ2000"}, {"dec", "Dec", "DEJ2000"}
    named = [
        each
        for each in TABLES
        if each.names and right_ascensions & {*each.names} and declinations & {*each.names}
    ]
    for messy, table in readable(named):
        assert (table.schema.names, len(table)) == (messy.names, len(messy.rows)), messy.text
