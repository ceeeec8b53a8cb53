"""Finding the separator and the header of a text table, among the titles and comments that people add."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from vo_qsel.errors import InputError
from vo_qsel.tables.assembly import check_width
from vo_qsel.tables.text_cells import NULL_WORDS

WHITESPACE = " "
HEAD_BYTES = 1 << 20
"""The header and the first rows must lie within this much of the file."""

_SAMPLE_LINES = 100
_SEPARATORS = ("\t", ";", "|", ",")  # a comma is the likeliest to be inside a cell, so it loses a tie
_NUMBER = re.compile(r"[-+−]?[.,]?[0-9][0-9.,: ]*([eE][-+]?[0-9]+)?")
_RULE = re.compile(r"[-=+|:,;\s]*[-=]{3}[-=+|:,;\s]*")
_UNIT = re.compile(
    r"[\[(].*[\])]|\"?[hd]:m:s\"?|hms|dms|°|%|-+|(ab|vega) ?mag|"
    r"(deg(rees?)?|rad|h|hours?|arcmin|arcsec|mas|mags?|[munk]?jy|nmgy|nanomaggies|yr|d|s|km|pix|[km]?pc)([/.*^].*)?",
    re.IGNORECASE,
)
_RIGHT_ASCENSION = re.compile(r"_?(ra|r\.a\.|alpha)([\W_].*|[jb]?[0-9]{4}|hms)?", re.IGNORECASE)
_DECLINATION = re.compile(r"_?(de|dec|decl|delta)([\W_].*|[jb]?[0-9]{4}|dms)?", re.IGNORECASE)


@dataclass(frozen=True)
class TextLayout:
    """How to read the rows, which start at byte ``start``. A column takes ``spans`` cells of each row."""

    separator: str
    start: int
    names: list[str]
    units: list[str]
    spans: list[int]


@dataclass(frozen=True)
class _Line:
    text: str
    start: int
    end: int


def split_line(text: str, separator: str) -> list[str]:
    if separator == WHITESPACE:
        text = text.replace("\t", " ").strip()
    return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]


def find_layout(data: bytes) -> TextLayout:
    """Work out a table's layout from its first lines."""
    lines, comments = _first_lines(data)
    if not lines and not comments:
        raise InputError("it is empty.")
    if lines and re.fullmatch(r"sep=[\t;|,]", lines[0].text):  # Excel's own hint
        separator = lines.pop(0).text[-1]
    else:
        separator = _separator(lines or comments[-1:])
    rows = [(line, cells) for line in lines if any(cells := split_line(line.text, separator))]
    width = _usual_width(
        [cells for _, cells in rows] or [split_line(line.text, separator) for line in comments[-1:]]
    )
    check_width(width)

    for index, (line, cells) in enumerate(rows):
        if _is_row(cells, width):
            break
        if spans := _header_spans(cells, width, separator):
            following = [cells for _, cells in rows[index + 1 : index + 3]]
            if not _is_above_header(cells, following, width):
                return _below_header(separator, line, cells, spans, rows[index + 1 :])
    else:
        line = _Line("", len(data), len(data))
    for comment in reversed([comment for comment in comments if comment.start < line.start]):
        cells = split_line(comment.text, separator)
        if not _is_row(cells, width) and (spans := _header_spans(cells, width, separator)):
            return _below_header(
                separator, comment, cells, spans, [row for row in rows if row[0].start > comment.start]
            )
    if line.start == len(data) or (index and len(rows[index - 1][1]) > 1):
        named = f"line {rows[index - 1][0].text[:60]!r}" if rows else "first line"
        raise InputError(
            f"its rows have {width} cells, and the {named} does not name that many. Mend the header."
        )
    return TextLayout(separator, line.start, [""] * width, [""] * width, [1] * width)


def _first_lines(data: bytes) -> tuple[list[_Line], list[_Line]]:
    """The first lines that say something, and the comments among them without their #."""
    lines: list[_Line] = []
    comments: list[_Line] = []
    # A line break within quotes does not end a line.
    for found in re.finditer(
        rb'(?:(?<![^\s,;|])"(?:[^"]|""){0,4000}+"(?![^\s,;|])|[^\r\n])++', data[:HEAD_BYTES]
    ):
        if len(lines) == _SAMPLE_LINES or (found.end() == HEAD_BYTES and lines):
            break
        text = found[0].decode("utf-8-sig")
        if "\0" in text and not lines:
            raise InputError("it is not a table in any format that is read here, or not UTF-8 text.")
        if text.lstrip().startswith("#") and not re.match("#[,;]", text):
            comments.append(_Line(text.lstrip()[1:].lstrip("#"), *found.span()))
        elif text.strip() and not _RULE.fullmatch(text):
            lines.append(_Line(text, *found.span()))
    return lines, comments


def _usual_width(rows: list[list[str]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width] * (width > 1), width), default=0)


def _separator(lines: list[_Line]) -> str:
    def agreement(separator: str) -> int:
        rows = [split_line(line.text, separator) for line in lines]
        width = _usual_width(rows)
        # Titles may outnumber the rows of a short table, but they do not come last.
        is_usual = [len(cells) == width for cells in rows]
        return sum(is_usual) if width > 1 and 2 * sum(is_usual) > len(rows) - is_usual.index(True) else 0

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if scores[best] and (best != "\t" or scores[best] >= agreement(WHITESPACE)):
        return best
    is_spaced = (
        agreement(WHITESPACE) and sum(len(line.text.split()) > 1 for line in lines[:1] + lines[-1:]) == 2
    )
    return WHITESPACE if is_spaced or scores[best] or _has_spaced_numbers(lines) else ","


def _has_spaced_numbers(lines: list[_Line]) -> bool:
    return bool(lines) and sum(bool(_NUMBER.fullmatch(word)) for word in lines[-1].text.split()) > 1


def _n_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _is_row(cells: list[str], width: int) -> bool:
    """Whether these are values. A header may have a few numbers for names, and a title may hold a year."""
    return (
        len(cells) == width and 3 * _n_numbers(cells) > width and (width != 2 or not cells[0].endswith(":"))
    )


def _header_spans(cells: list[str], width: int, separator: str) -> list[int] | None:
    """If these can be the names of ``width`` cells, how many cells each takes."""
    if separator == WHITESPACE and len(cells) + 4 == width:  # sexagesimal, with spaces inside
        for index in range(len(cells) - 1):
            if _RIGHT_ASCENSION.fullmatch(cells[index]) and _DECLINATION.fullmatch(cells[index + 1]):
                return [3 if place in (index, index + 1) else 1 for place in range(len(cells))]
    fits = len(cells) == width or (separator != WHITESPACE and len(cells) > width and not any(cells[width:]))
    return [1] * width if fits and any(cells) else None


def _is_above_header(cells: list[str], following: list[list[str]], width: int) -> bool:
    """Whether this line is a title padded with separators, or has the right number of words by chance."""
    if not following or _n_numbers(following[0]) * 3 > width:
        return False
    below = following[0]
    if _is_units(below) or any(cell.lower() in NULL_WORDS - {""} for cell in below):
        return False
    n_names, n_below = len(set(filter(None, cells))), len(set(filter(None, below)))
    if n_names < width and (n_below > n_names or 2 * n_names < width):
        return not _n_numbers(below) or 2 * n_names < width
    heads_numbers = len(following) > 1 and _is_row(following[1], width)
    return n_below == width == len(below) and not _n_numbers(below) and heads_numbers


def _is_units(cells: list[str]) -> bool:
    filled = list(filter(None, cells))
    units = [cell for cell in filled if _UNIT.fullmatch(cell) and cell.strip("-")]
    return (
        not _n_numbers(cells)
        and 2 * len(units) > len([cell for cell in filled if cell.strip("-")])
        and max(map(len, units)) > 1
    )


def _below_header(
    separator: str, header: _Line, cells: list[str], spans: list[int], rows: list[tuple[_Line, list[str]]]
) -> TextLayout:
    names, units = cells[: len(spans)], [""] * len(spans)
    if rows and len(rows[0][1]) == len(spans) and _is_units(rows[0][1]):
        units = [re.sub(r'^[\[("](.*)[\])"]$|^-+$', r"\1", cell) for cell in rows[0][1]]
        header, rows = rows[0][0], rows[1:]
    return TextLayout(separator, rows[0][0].start if rows else header.end, names, units, spans)
