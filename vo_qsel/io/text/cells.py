"""From cells of text to typed columns, where the file declares the type and where it does not."""

import re
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from vo_qsel.errors import InputError
from vo_qsel.io.arrow.buffers import NO_TEXT, bytes_of, without_nan

_NULL_WORDS = r"null none nan -nan na n/a <na> \n ? - -- --- ... – — #n/a #value! #div/0! #num! #ref! #name?"
NULL_WORDS = frozenset(["", *_NULL_WORDS.split()])
"""In lower case, what stands for a missing number. The last few are a spreadsheet's errors."""

_BOOLEANS = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}
_WHOLE = r"^[-+]?[0-9]+$"
_LONG_WHOLE = r"^[-+]?[0-9]{16,}(\.0*)?$"
_EXACT_IN_FLOAT = 2.0**53
_COMMA_NUMBER = r"^[-+−]?[0-9]*,?[0-9]+([eE][-+]?[0-9]+)?$"
_HEXADECIMAL = re.compile(r"0[xX][0-9a-fA-F]{1,16}")

Cells: TypeAlias = pa.ChunkedArray


def words_to_null(cells: Cells, words: frozenset[str] | set[str]) -> Cells:
    """Null wherever a cell is one of these words."""
    is_word = pc.is_in(cells, pa.array(list(words), pa.string()))
    return pc.if_else(is_word, NO_TEXT, cells) if pc.any(is_word).as_py() else cells


def parse_as(cells: Cells, arrow_type: pa.DataType, name: str) -> Cells:
    """Numbers or booleans of the declared type, or of a wider one if the values need it."""
    if arrow_type == pa.bool_():
        words = pc.ascii_lower(_number_text(cells))
        index = pc.index_in(words, pa.array(list(_BOOLEANS)))
        if index.null_count > words.null_count:
            raise _type_error("boolean", words, index.is_null(), name)
        return pa.chunked_array([list(_BOOLEANS.values())]).take(index)
    is_float = pa.types.is_floating(arrow_type)
    # Arrow would wrap hexadecimal that is too large for a signed type.
    numbers = _cast(cells, arrow_type) if is_float or not has_any_byte(cells, b"xX") else None
    if numbers is None:
        cells = _number_text(cells)
        if not is_float and has_any_byte(cells, b"xX"):
            cells = pa.chunked_array([[_hex_to_decimal(cell) for cell in cells.to_pylist()]], pa.string())
        if is_float and has_any_byte(cells, b"dD"):  # Fortran's exponent
            cells = pc.replace_substring_regex(cells, "[dD]", "e")
        wider = [] if is_float else [pa.int32(), pa.int64(), pa.uint64()]
        numbers = _cast(
            cells, arrow_type, *(kind for kind in wider if kind.bit_width >= arrow_type.bit_width)
        )
    if numbers is None and not is_float and _all_match(cells, _WHOLE):
        return cells  # beyond 64 bits, only text is exact
    if numbers is None or (numbers.type == pa.float32() and pc.any(pc.is_inf(numbers)).as_py()):
        doubles = _cast(cells, pa.float64())
        if doubles is None:
            is_number = pc.match_substring_regex(
                cells, r"(?i)^-?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf)$"
            )
            raise _type_error("number", cells, pc.invert(is_number), name)
        if numbers is None or pc.any(pc.xor(pc.is_inf(numbers), pc.is_inf(doubles))).as_py():
            numbers = doubles
    return without_nan(numbers)


def _hex_to_decimal(cell: str | None) -> str | None:
    return str(int(cell, 16)) if cell and _HEXADECIMAL.fullmatch(cell) else cell


def _type_error(kind: str, cells: Cells, is_wrong: Cells, name: str) -> InputError:
    wrong = cells.filter(is_wrong).drop_null()
    value = wrong[0].as_py()[:40] if len(wrong) else ""
    return InputError(f"column {name!r} holds {value!r}, which is not a {kind}. Mend that cell or the type.")


def infer_type(cells: Cells, *, decimal_comma: bool = False) -> Cells:
    """Integers, floats or booleans if every cell is one or is missing, and nothing is lost; else text."""
    cells = _strip_thousands(cells, *(".," if decimal_comma else ",."))
    has_thousands = decimal_comma and has_any_byte(
        cells, b"."
    )  # 51.637 is then no fraction, so it stays as typed
    if not has_thousands and (numbers := _numbers(cells)) is not None:
        return numbers
    text = words_to_null(pc.utf8_trim_whitespace(cells), {"", "null", "NULL"})
    if text.null_count == len(text):
        return text.cast(pa.float64())
    first = text.slice(0, 64)
    if has_thousands or not _all_match(_number_text(first), r"(?i)^([-+0-9.,de]+|-?inf(inity)?|true|false)$"):
        return text  # ordinary text, known from its first cells
    tidy = _number_text(text)
    if tidy.null_count == len(tidy):  # a column of dashes is a flag, and a column of NaN is not
        return tidy.cast(pa.float64()) if _all_match(text, "(?i)^nan$") else text
    if decimal_comma and _all_match(tidy, _COMMA_NUMBER):
        tidy = pc.replace_substring(tidy, ",", ".")
    if has_any_byte(tidy, b"dD"):  # Fortran's exponent. Without a point, 12D4 is likelier to be a name.
        tidy = pc.replace_substring_regex(tidy, r"(\.[0-9]*)[dD]", r"\1e")
    if _all_match(tidy.slice(0, 64), "(?i)^(true|false)$") and _all_match(tidy, "(?i)^(true|false)$"):
        return pc.equal(pc.ascii_lower(tidy), "true")
    numbers = _numbers(tidy)
    return text if numbers is None else numbers


def _strip_thousands(cells: Cells, group_mark: str, decimal_mark: str) -> Cells:
    """Numbers without their marks of thousands, if a cell such as ``1,234.5`` shows that they are no lists."""
    if not has_any_byte(cells, group_mark.encode()):
        return cells
    group, fraction = f"[{group_mark}][0-9]{{3}}", f"[{decimal_mark}][0-9]+"
    number = rf"^-?[0-9]{{1,3}}({group})*({fraction})?$"
    if not _all_match(_number_text(cells.slice(0, 64)), number) or not _all_match(
        _number_text(cells), number
    ):
        return cells
    return pc.replace_substring(cells, group_mark, "") if _any_match(cells, group + fraction) else cells


def _numbers(cells: Cells) -> Cells | None:
    """The cells as numbers, or None if one is not a number or would lose something as one."""
    has_point = has_any_byte(cells.slice(0, 64), b".")
    numbers = _cast(cells, *([] if has_point else [pa.int64(), pa.uint64()]), pa.float64())
    if numbers is None or cells.null_count == len(cells):
        return None
    if not has_point and not has_any_byte(cells, b"."):
        is_signed = numbers.type == pa.float64() and has_any_byte(cells, b"+") and _all_match(cells, _WHOLE)
        if is_signed or _is_code(cells):  # Arrow reads signed integers only once their signs are gone
            return None
    if numbers.type != pa.float64():
        return numbers
    if not _fits_float(numbers) and _any_match(cells, _LONG_WHOLE):
        return _cast(pc.replace_substring_regex(cells, r"\.0*$", ""), pa.int64(), pa.uint64())
    return without_nan(numbers)


def _fits_float(numbers: Cells) -> bool:
    """Whether no value is so large that it may have been an id, rounded on its way to a float."""
    return not pc.any(pc.greater_equal(pc.abs(numbers), _EXACT_IN_FLOAT)).as_py()


def _is_code(cells: Cells) -> bool:
    """Whether some cell is such as ``000``, ``-00`` or ``0x1F``, which a number would not keep."""
    digits = pc.ascii_ltrim(cells, "-")
    return pc.any(pc.and_(pc.starts_with(digits, "0"), pc.not_equal(digits, "0")), min_count=0).as_py()


def uses_decimal_comma(columns: list[Cells], separator: str) -> bool:
    """Whether commas in numbers are decimal marks, rather than marks of thousands or of lists.

    They are if no number has a decimal point, and either semicolons part the cells or some comma cannot be
    marking thousands.
    """
    with_commas = [_number_text(cells) for cells in columns if has_any_byte(cells, b",")]
    numbers = [cells for cells in with_commas if _all_match(cells, _COMMA_NUMBER)]
    if not numbers or any(_any_match(cells.slice(0, 1024), _surely_decimal(r"\.")) for cells in columns):
        return False
    return separator == ";" or any(_any_match(cells, _surely_decimal(",")) for cells in numbers)


def _surely_decimal(mark: str) -> str:
    digits = rf"(0|[0-9]{{4,}}){mark}[0-9]+|[0-9]+{mark}([0-9]{{1,2}}|[0-9]{{4,}})"
    return rf"^\s*[-+]?({digits})([eE][-+]?[0-9]+)?\s*$"


def _number_text(cells: Cells) -> Cells:
    """Would-be numbers without padding, null words, plus signs and typographic minus signs."""
    cells = pc.utf8_trim_whitespace(cells)
    is_word = pc.is_in(pc.ascii_lower(cells), pa.array(list(NULL_WORDS)))
    cells = pc.if_else(is_word, NO_TEXT, cells)
    if has_any_byte(cells, b"+"):
        cells = pc.if_else(pc.starts_with(cells, "+"), pc.utf8_slice_codeunits(cells, 1), cells)
    return pc.replace_substring(cells, "−", "-") if has_any_byte(cells, b"\xe2") else cells


def _cast(cells: Cells, *arrow_types: pa.DataType) -> Cells | None:
    """The cells as the first of these types that takes them all."""
    for arrow_type in arrow_types:
        try:
            # Arrow words an error for every cell that fails, so try ever longer stretches.
            for length in (16, 1024):
                if len(cells) > 4 * length:
                    cells.slice(0, length).cast(arrow_type)
            return cells.cast(arrow_type)
        except pa.ArrowInvalid:
            continue
    return None


def has_any_byte(cells: Cells, any_of: bytes) -> bool:
    """Whether any of these bytes occurs in any cell."""
    return any(byte in text for chunk in cells.chunks for text in [bytes(bytes_of(chunk))] for byte in any_of)


def _all_match(cells: Cells, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(cells, pattern), min_count=0).as_py()


def _any_match(cells: Cells, pattern: str) -> bool:
    return pc.any(pc.match_substring_regex(cells, pattern), min_count=0).as_py()
