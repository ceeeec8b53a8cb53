"""Finding the separator and the header of a text table, among the titles and comments that people add."""

import csv
import math
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

from vo_qsel.errors import InputError, LimitError
from vo_qsel.io.reader_common import Contents, check_width
from vo_qsel.io.text.cells import NULL_WORDS

csv.field_size_limit(2**31 - 1)  # By default, a cell of over 128 kB is an error.

WHITESPACE = " "
_HEAD_BYTES = 1 << 20
"""The header and the first row must lie within this much of the file."""

_SAMPLE_LINES = 100
_COMPARED_ROWS = 20
_DIGIT = "9"
_NO_NAMES = NULL_WORDS - {"", "na"}  # Na is sodium.
_SEPARATORS = ("\t", ";", "|", ",")  # a comma is the likeliest to be inside a cell, so it loses a tie
_QUOTED_CELL = r'(?<![^\s,;|])"(?>(?:[^"]|""){0,4000})"(?![^\s,;|])'
_LINE = re.compile(rf"(?>(?:{_QUOTED_CELL}|[^\r\n])+)".encode())  # It may break within quotes.
_SPACED_CELL = re.compile(r"""'([^']{0,4000}+)'(?!\S)|("(?>(?:[^"]|""){0,4000})"(?!\S)|\S+)""", re.ASCII)
_NUMBER = re.compile(r"[-+−]?[.,]?[0-9][0-9.,: ]*+([eE][-+]?[0-9]+)?")
_MEASUREMENT = re.compile(r"[-+−]?[0-9]+([.,][0-9]{3,}|[: ][0-9]+[: ][0-9.]+)")
_RULE = re.compile(r"(?=.*[-=]{3})[-=+|:,;\s]++")
_RULE_BELOW = re.compile(rb"[\r\n]++(?=[^\r\n]*[-=]{3})[-=+|:,; \t]++(?![^\r\n])")
_UNIT = re.compile(
    r"[\[(].*[\])]|[hd]:m:s|hms|dms|°|%|(ab|vega) ?mag|"
    r"(deg(rees?)?|rad|h|hours?|arcmin|arcsec|mas|mags?|[munk]?jy|nmgy|nanomaggies|yr|d|s|km|pix|[km]?pc)"
    r"([/.*^].*)?",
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


class _Row(NamedTuple):
    line: _Line
    cells: list[str]


class _Signs(NamedTuple):
    """How many of a line's cells are words above numbers, and how many are values like those below them."""

    of_names: int
    of_values: int


def single_spaced(line: str) -> str:
    """A line of cells between white space, with one space between them and only double quotes around them."""
    return " ".join(cell or '"' + text.replace('"', '""') + '"' for text, cell in _SPACED_CELL.findall(line))


def split_line(text: str, separator: str) -> list[str]:
    if separator == WHITESPACE:
        text = single_spaced(text)
    try:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a line break that is within quotes only under another separator
        cells = [text]
    return [cell.strip() for cell in cells]


def find_layout(data: Contents) -> TextLayout:
    """Work out a table's layout from its first lines."""
    lines, comments = _first_lines(data)
    if lines and re.fullmatch(r"sep=[\t;|,]", lines[0].text):  # Excel's own hint
        separator = lines.pop(0).text[-1]
    else:
        separator = _separator(lines or comments[-1:])
    sample = _Sample(separator, lines, comments)
    header = sample.header()
    if header is None:
        blanks = [""] * sample.width
        return TextLayout(separator, sample.rows[0].line.start, blanks, blanks, [1] * sample.width)
    (line, cells), spans = header, sample.spans(header.cells)
    units, end = [""] * len(spans), line.end
    for below, words in sample.below(line)[:1]:
        if len(words) == len(spans) and _is_units(words):
            units, end = [re.sub(r"^[\[(](.*)[\])]$|^-+$", r"\1", word) for word in words], below.end
    rule = _RULE_BELOW.match(data, end)
    return TextLayout(separator, rule.end() if rule else end, [*cells, ""][: len(spans)], units, spans)


def _first_lines(data: Contents) -> tuple[list[_Line], list[_Line]]:
    """The first lines that say something, and the comments among them without their #."""
    lines: list[_Line] = []
    comments: list[_Line] = []
    for found in _LINE.finditer(data, 0, _HEAD_BYTES):
        if found.end() == _HEAD_BYTES and len(lines) < 2:
            raise LimitError(f"it has no header and first row within {_HEAD_BYTES >> 20} MB.")
        if len(lines) == _SAMPLE_LINES or found.end() == _HEAD_BYTES:
            break
        text = found[0].decode("utf-8-sig")
        if text.lstrip().startswith("#") and not re.match("#[,;]", text):
            comments.append(_Line(text.lstrip().lstrip("#"), *found.span()))
        elif text.strip() and not _RULE.fullmatch(text):
            lines.append(_Line(text, found.end() - len(text.encode()), found.end()))
    if not lines and not comments:
        raise InputError("it is empty.")
    return lines, comments[-_SAMPLE_LINES:]


def _usual_width(rows: list[list[str]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width] * (width > 1), width), default=0)


def _separator(lines: list[_Line]) -> str:
    """The separator that cuts the most lines into the same number of cells."""
    texts = [re.sub(_QUOTED_CELL, lambda cell: re.sub(r"[\s,;|]", "", cell[0]), line.text) for line in lines]

    def agreement(separator: str) -> int:
        rows = [split_line(text, separator) for text in texts]
        width = _usual_width(rows)
        is_usual = [len(cells) == width for cells in rows]
        if width < 2 or (sum(is_usual) == 1 < len(rows) and _n_numbers(rows[is_usual.index(True)]) == 0):
            return 0
        # Titles may outnumber the rows of a short table, but they come first.
        return sum(is_usual) if 2 * sum(is_usual) > len(rows) - is_usual.index(True) else 0

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if scores[best] and (best != "\t" or scores[best] >= agreement(WHITESPACE) - 2):
        return best
    # Spaces inside the cells of a single column part nothing.
    words = [line.text.split() for line in lines]
    has_columns = words and (
        len(words[0]) > 1 or _n_numbers(words[-1]) > 1 or any(map(_names_position, words))
    )
    is_spaced = has_columns and agreement(WHITESPACE)
    return WHITESPACE if is_spaced else best if scores[best] else ","


class _Sample:
    """A table's first lines, cut into cells."""

    def __init__(self, separator: str, lines: list[_Line], comments: list[_Line]) -> None:
        self.separator = separator
        self.rows = [
            row for line in lines if any((row := _Row(line, split_line(line.text, separator))).cells)
        ]
        self.comments = [_Row(line, split_line(line.text, separator)) for line in comments]
        self.width = _usual_width([cells for _, cells in self.rows or self.comments[-1:]])
        check_width(self.width)
        self.most_filled = max(
            (_n_filled(cells) for _, cells in self.rows if len(cells) == self.width), default=0
        )

    def below(self, line: _Line) -> list[_Row]:
        return [row for row in self.rows if row.line.start > line.start]

    def header(self) -> _Row | None:
        """The line of names; None if values come first. Lines above it are titles, so none may be a row."""
        top = list(takewhile(lambda row: self._is_note(row.cells) or not self._is_values(row), self.rows))
        end = self.rows[len(top)].line.start if len(top) < len(self.rows) else math.inf
        # Of lines that rank alike take the first, as words may follow the names, but the last of the comments.
        plain = self._likeliest(top)
        commented = self._likeliest([row for row in reversed(self.comments) if row.line.start < end])
        header = self._plain_or_commented(plain, commented) if plain and commented else plain or commented
        if header is None:
            if top or not self.rows:
                raise self._misfit(top[-1].line if top else None)
            return None
        if not (_names_position(header.cells) or (header is plain and self._signs(header).of_names)):
            for title in top:
                if title.line.start < header.line.start and self._may_be_no_title(title, header):
                    raise self._misfit(title.line)
        return header

    def _likeliest(self, rows: list[_Row]) -> _Row | None:
        fitting = [row for row in rows if self.spans(row.cells) and not self._is_values(row)]
        return max(fitting, key=self._rank, default=None)

    def _rank(self, row: _Row) -> tuple[bool, ...]:
        return not _is_units(row.cells), _names_position(row.cells), not self._is_note(row.cells)

    def _plain_or_commented(self, plain: _Row, commented: _Row) -> _Row:
        """The plain line may be a title above a commented header, or the units or the first row below one."""
        if commented.line.start > plain.line.start or _is_units(plain.cells):
            return max(plain, commented, key=self._rank)
        has_units = any(_is_units(row.cells) for row in self.below(plain.line)[:1])
        if _names_position(plain.cells) or has_units or self._signs(plain).of_names > 1 or self.width == 1:
            return plain
        if _names_position(commented.cells):
            return commented
        raise InputError(
            f"either the comment {commented.line.text.strip()[:60]!r} or the line {plain.line.text[:60]!r} "
            "names its columns. Remove the # if the comment does, and otherwise the comment."
        )

    def _misfit(self, line: _Line | None) -> InputError:
        named = f"the line {line.text[:60]!r} does not name" if line else "no line names"
        return InputError(
            f"its rows have {self.width} cells, and {named} that many columns. Give each row a cell for each "
            "name, quote cells that hold the separator, and start a title with #."
        )

    def _may_be_no_title(self, title: _Row, header: _Row) -> bool:
        """Whether a line that was passed over may be a row, or a header that the rows do not fit."""
        if header in self.comments:
            return self._is_values(title)
        return not self._is_note(title.cells) or any(
            min(len(split_line(row.line.text, other)) for row in (title, header)) > 1
            for other in {*_SEPARATORS, WHITESPACE} - {self.separator}
        )

    def _is_note(self, cells: list[str]) -> bool:
        """Whether most cells are empty, or the first is a label such as ``Observer:``."""
        is_label = cells[0].endswith(":") and not all(cell.endswith(":") for cell in cells)
        return is_label or 2 * _n_filled(cells) <= self.most_filled

    def _is_values(self, row: _Row) -> bool:
        """A header may have a few numbers for names, and a row a few words among numbers."""
        if len(row.cells) != self.width or _is_units(row.cells):
            return False
        if any(map(_MEASUREMENT.fullmatch, row.cells)):
            return True
        signs = self._signs(row)
        is_title = signs.of_names and any(_names_position(cells) for _, cells in self.below(row.line)[:1])
        return signs.of_values >= max(signs.of_names, 1) and not (is_title or _names_position(row.cells))

    def _signs(self, row: _Row) -> _Signs:
        """Compare each cell with those below it: in rows with numbers, if any, so as not to meet other headers."""
        below = [
            cells for _, cells in self.below(row.line) if len(cells) == self.width and cells != row.cells
        ]
        below = list(islice(filter(_n_numbers, below), _COMPARED_ROWS)) or below[:_COMPARED_ROWS]
        of_names = of_values = 0
        for place, cell in enumerate(row.cells[: self.width]):
            shape = _shape(cell)
            shapes = [_shape(cells[place]) for cells in below if cells[place].lower() not in NULL_WORDS]
            n_more_numeric = sum(
                each == _DIGIT or (_DIGIT in each and _DIGIT not in shape) for each in shapes
            )
            if shape == _DIGIT or shape in shapes or cell.lower() in _NO_NAMES:
                of_values += 1
            elif cell and 2 * n_more_numeric > len(shapes):
                of_names += 1
        return _Signs(of_names, of_values)

    def spans(self, cells: list[str]) -> list[int]:
        """How many of a row's cells each name takes. It is empty if these cannot be their names."""
        if self.separator == WHITESPACE and len(cells) + 4 == self.width:  # sexagesimal, with spaces inside
            for index in range(len(cells) - 1):
                if _RIGHT_ASCENSION.fullmatch(cells[index]) and _DECLINATION.fullmatch(cells[index + 1]):
                    return [3 if place in (index, index + 1) else 1 for place in range(len(cells))]
        is_short = any(any(row[len(cells) :]) for _, row in self.rows if len(row) == self.width)
        fits = len(cells) >= self.width - 1 and not is_short and not any(cells[self.width :])
        return [1] * self.width if fits and any(cells) else []


def _shape(cell: str) -> str:
    """A cell with each number as one digit, so that Q12 and Q345 are alike."""
    return _DIGIT if _is_number(cell) else re.sub("[-+]?[0-9][-+0-9.:]*", _DIGIT, cell)


def _names_position(cells: list[str]) -> bool:
    return any(map(_RIGHT_ASCENSION.fullmatch, cells)) and any(map(_DECLINATION.fullmatch, cells))


def _n_filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _n_numbers(cells: list[str]) -> int:
    return sum(map(_is_number, cells))


def _is_units(cells: list[str]) -> bool:
    """Whether most of these cells are units, or all are dashes. A row of one-letter flags is not."""
    filled = [cell for cell in cells if cell.strip("-")]
    units = [cell for cell in filled if _UNIT.fullmatch(cell)]
    if _n_numbers(cells) or any(cell.startswith("[") and "," in cell for cell in units):
        return False
    return (2 * len(units) > len(filled) and max(map(len, units)) > 1) or (not filled and len(cells) > 1)
