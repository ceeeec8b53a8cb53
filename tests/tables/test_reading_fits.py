"""FITS tables as other programs write them."""

import io

import numpy as np
import pytest
from astropy.io import fits

from tests.tables.samples import every_kind, written
from vo_qsel.errors import InputError
from vo_qsel.tables.reading import read_bytes


def file_of(*extensions):
    file = io.BytesIO()
    fits.HDUList([fits.PrimaryHDU(np.zeros((3, 5))), *extensions]).writeto(file)
    return file.getvalue()


def column_of(form, values, cards=(), **options):
    extension = fits.BinTableHDU.from_columns([fits.Column("x", form, array=values, **options)])
    extension.header.update(cards)
    return read_bytes(file_of(fits.ImageHDU(np.zeros(7)), extension))["x"].to_pylist()


@pytest.mark.parametrize(("form", "bits"), [("I", 16), ("J", 32), ("K", 64)])
def test_unsigned_integers_are_exact(form, bits):
    values = [0, 5, 2**bits - 1]
    assert column_of(form, np.array(values, f"u{bits // 8}"), bzero=2 ** (bits - 1)) == values


def test_signed_bytes_scaled_values_and_nulls():
    assert column_of("B", [0, 255], {"TZERO1": -128}) == [-128, 127]
    assert column_of("I", [1, -99, 3], {"TSCAL1": 0.5, "TZERO1": 10, "TNULL1": -99}) == [10.5, None, 11.5]
    assert column_of("K", [1, 2], {"TZERO1": 1000}) == [1001, 1002]
    assert column_of("2J", [[1, 0], [0, 4]], null=0) == [[1, None], [None, 4]]
    assert column_of("E", [1.5, np.nan]) == [1.5, None]


def test_vectors_bits_complex_numbers_and_the_heap():
    assert column_of("6I", np.arange(6).reshape(1, 2, 3), dim="(3,2)") == [[[0, 1, 2], [3, 4, 5]]]
    assert column_of("3X", np.array([[True, False, True]])) == [[True, False, True]]
    assert column_of("C", [1 + 2j]) == [[1, 2]]
    assert column_of("PJ()", np.array([[1], [], [2, 3]], object)) == [[1], [], [2, 3]]
    assert column_of("PA()", np.array(["abc", "d"], object)) == ["abc", "d"]
    assert column_of("4A", np.array([["ab", "c"]]), dim="(2,2)") == [["ab", "c"]]


def test_an_ascii_table_as_vizier_writes_them():
    columns = [
        fits.Column("name", "A6", array=["3C 273", ""]),
        fits.Column("n", "I5", array=[3, -99], null="-99"),
        fits.Column("ra", "D20.12", array=[187.25, 1.5]),
    ]
    table = read_bytes(file_of(fits.TableHDU.from_columns(columns)))
    assert table.to_pydict() == {"name": ["3C 273", None], "n": [3, None], "ra": [187.25, 1.5]}


def test_an_image_a_cut_file_and_a_newer_file_are_refused():
    with pytest.raises(InputError, match="holds no table"):
        read_bytes(file_of(fits.CompImageHDU(np.zeros((4, 4), np.int16))))
    data = written(every_kind(), "fits")
    with pytest.raises(InputError, match="ends before its last row"):
        read_bytes(data[:-2800])
    with pytest.raises(InputError, match="has no END"):
        read_bytes(data[:4000])
    with pytest.raises(InputError, match="a newer vo-qsel wrote it"):
        read_bytes(data.replace(b"VOQSEL  =" + b"1".rjust(21), b"VOQSEL  =" + b"2".rjust(21)))
