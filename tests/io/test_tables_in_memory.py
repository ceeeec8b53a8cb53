"""Tables that Python's users give and get."""

import numpy as np
import pyarrow as pa
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.table import MaskedColumn, QTable, Table, vstack
from astropy.time import Time
from hypothesis import given
from hypothesis import strategies as st

from tests.io.samples import every_kind
from vo_qsel.errors import InputError
from vo_qsel.io.arrow.arrays import parallel_take
from vo_qsel.io.arrow.metadata import ColumnInfo, TableInfo
from vo_qsel.io.reading import as_arrow
from vo_qsel.io.table_source import TableInMemory
from vo_qsel.io.via_astropy.from_astropy import on_demand
from vo_qsel.io.via_astropy.to_astropy import to_astropy


def test_an_astropy_table_keeps_everything_on_the_way_there_and_back():
    table = every_kind()
    theirs = to_astropy(table)
    assert theirs["id"][0] == 1237652943176138869
    assert list(theirs["id"].mask) == [False, True, False]
    assert (theirs["ra"].unit, theirs["mags"].shape) == (units.deg, (3, 3))
    back = as_arrow(theirs)
    assert back.to_pydict() == table.to_pydict()
    assert list(map(ColumnInfo.of, back.schema)) == list(map(ColumnInfo.of, table.schema))
    assert TableInfo.of(back.schema) == TableInfo.of(table.schema)


def test_the_astropy_table_can_be_changed_without_touching_ours():
    table = pa.table({"x": [1.0], "n": [1]})
    theirs = to_astropy(table)
    theirs["x"][0] = theirs["n"][0] = 2
    assert table.to_pydict() == {"x": [1.0], "n": [1]}


def test_coordinates_times_and_quantities_become_plain_columns():
    where = SkyCoord([0], [90], unit="deg", frame="galactic")
    ours = as_arrow(QTable({"where": where, "when": Time(["2020-01-02"]), "pm": [3] * units.mas / units.yr}))
    assert ours.schema.names == ["ra", "dec", "when", "pm"]
    assert ours["ra"][0].as_py() == pytest.approx(192.8595, abs=1e-3)
    assert ours["when"][0].as_py() == "2020-01-02T00:00:00.000"
    assert units.Unit(ColumnInfo.of(ours.field("pm")).unit) == units.mas / units.yr


def test_text_is_as_wide_as_its_longest_cell_unless_that_is_huge():
    words = ["", "é𝛼", "plain", None] * 100_000
    theirs = to_astropy(pa.table({"word": pa.chunked_array([words[:5], words[5:]])}))["word"]
    assert (theirs.dtype, theirs.tolist()) == ("U5", words)
    theirs = to_astropy(pa.table({"note": ["x" * 1_000_000, *words]}))["note"]
    assert (theirs.dtype, len(theirs[0])) == (object, 1_000_000)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([1.0, np.nan], [1.0, None]),
        (np.ma.array([1, 2], ">i4", mask=[False, True]), [1, None]),
        (np.array([b"QSO ", b""], object), ["QSO", None]),
        (np.array([1, "a", np.nan], object), ["1", "a", None]),
        ([1237652943176138869, 1.5], ["1237652943176138869", "1.5"]),
        (np.array(["NaT"], "M8[s]"), [None]),
        (pa.array(["a"]).dictionary_encode(), ["a"]),
        (19.5, [19.5]),
        ("3C 273", ["3C 273"]),
    ],
    ids=str,
)
def test_a_mapping_takes_columns_of_any_kind(given, expected):
    assert as_arrow({"x": given})["x"].to_pylist() == expected


def test_a_mapping_and_a_single_row_keep_their_units():
    row = Table({"ra": MaskedColumn([1.0, 2.0], unit="rad")})[1]
    for source in ({"ra": [2.0] * units.rad}, {"ra": 2.0 * units.rad}, row):
        table = as_arrow(source)
        assert (table.to_pydict(), ColumnInfo.of(table.field("ra")).unit) == ({"ra": [2.0]}, "rad")


def test_record_arrays_and_arrow_tables_are_taken():
    assert as_arrow(np.array([(1, b"a")], ">i4,S3")).to_pydict() == {"f0": [1], "f1": ["a"]}
    given = pa.table([[np.nan], pa.array(["a"], pa.large_string())], names=["x", "x"])
    expected = pa.table({"x": pa.nulls(1, pa.float64()), "x_2": ["a"]})
    assert as_arrow(given) == as_arrow(given.to_reader()) == expected


def test_a_data_frame_made_from_fits_keeps_its_values_and_its_named_index():
    pandas = pytest.importorskip("pandas")
    columns = {
        "u": np.array([19.5, np.nan], ">f4"),
        "class": [b"QSO ", b""],
        "note": [1, "a"],
        "spec": pandas.array([2**60 + 1, None], "Int64"),
    }
    frame = pandas.DataFrame(columns, pandas.Index([1237652943176138869, 2], name="objid"))
    assert as_arrow(frame).to_pydict() == {
        "u": [19.5, None],
        "class": ["QSO", None],
        "note": ["1", "a"],
        "spec": [2**60 + 1, None],
        "objid": [1237652943176138869, 2],
    }
    assert as_arrow(frame.iloc[0]).to_pylist() == [{"u": 19.5, "class": "QSO", "note": 1, "spec": 2**60 + 1}]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (42, "Give a file's path, an astropy or Arrow table"),
        ({"u": [1], "g": [1, 2]}, "its columns have from 1 to 2 rows"),
        ({"x": np.zeros(2, complex)}, "column 'x' is not a list of real numbers"),
    ],
)
def test_what_is_no_table_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        as_arrow(given)


@pytest.mark.parametrize("kind", ["M8[Y]", "M8[D]", "M8[m]", "M8[ns]", "m8[D]", "m8[m]", "m8[ms]"])
def test_times_in_any_unit_keep_their_values(kind):
    given = np.array([3, 40]).astype(kind)
    assert (to_astropy(as_arrow({"when": given}))["when"] == given).all()


@given(st.lists(st.none() | st.integers(0, 29), max_size=40), st.booleans())
def test_rows_taken_on_demand_are_those_of_the_whole_table(numbers, look_first):
    theirs = vstack([to_astropy(every_kind())] * 10)
    theirs["place"] = np.arange(30, dtype=">i2")
    theirs["bytes"] = MaskedColumn([b"a ", b"", b"ccc"] * 10, mask=np.arange(30) % 4 == 0)
    whole, lazy, rows = as_arrow(theirs), on_demand(theirs), pa.array(numbers, pa.int64())
    if look_first:
        assert lazy["bytes"].equals(whole["bytes"])
    assert lazy.take(rows).equals(whole.take(rows), check_metadata=True)


def test_a_column_is_converted_only_when_it_is_asked_for():
    lazy = on_demand(Table({"x": [1.0], "latin": np.array([b"caf\xe9"])}))
    assert lazy.select(["x"]).to_pydict() == {"x": [1.0]}
    with pytest.raises(InputError, match="Cannot read the Table: its text is not UTF-8"):
        lazy["latin"]


def test_an_astropy_table_gives_the_same_rows_a_part_at_a_time():
    given = Table({"n": MaskedColumn(range(7), mask=np.arange(7) == 5), "name": list("abcdefg")})
    given["place"] = SkyCoord(range(7), range(7), unit="deg")
    rows = TableInMemory(on_demand(given))
    rows.read(["name"])
    parts = list(rows.parts(3))
    assert list(map(len, parts)) == [3, 3, 1]
    assert pa.concat_tables(parts).equals(as_arrow(given))


def test_a_long_column_of_rare_words_can_be_read_and_changed():
    words = [None] * 100_000
    words[70_001] = "saturated,blended"
    column = to_astropy(pa.table({"flags": words}))["flags"]
    column[0] = "mine"
    assert column.tolist() == ["mine", *words[1:]]


@pytest.mark.parametrize("rows", [[], [0, 0, 2, 3, 6], [6], [4, 1, 5], [1, None, 5]])
def test_rows_are_taken_alike_from_one_batch_or_several(rows):
    table = pa.table({"n": pa.chunked_array([[0, 1, 2], [], [3], [4, 5, 6]], pa.int64())})
    assert parallel_take(table, pa.array(rows, pa.int64()))["n"].to_pylist() == rows
