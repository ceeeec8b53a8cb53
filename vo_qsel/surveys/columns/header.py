"""Finding a column in somebody else's table, and reading its values in our units."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from vo_qsel.errors import InputError
from vo_qsel.io.arrow.buffers import is_ascii
from vo_qsel.io.arrow.metadata import ColumnInfo
from vo_qsel.io.table_source import TableInMemory, TableSource
from vo_qsel.options import Option
from vo_qsel.parallel import Result, in_threads
from vo_qsel.surveys.columns import units

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_UNIT_IN_CELL = r"\s*(mag|deg|°)$"
_UNIT_IN_NAME = re.compile(r"(.+?)\s*[(\[](.+)[)\]]")
_JOIN_TAG = re.compile(r"0?\d|x|y")
"""What TOPCAT, IRSA and pandas add to the names that two joined tables share, or to a vector's elements."""
_OPENING, _ELEMENT, _BETWEEN = r"^\s*[\[(]\s*", r"[^\s,\])]+", r"(?:\s*,\s*|\s+)"
"""A vector in a text file: ``[1,2,3]`` from us, ``(1, 2, 3)`` from TOPCAT, or ``[1 2 3]`` from pandas."""
_PART_ROWS = 1 << 18
_LISTED_COLUMNS = 60
_FORMS = ("ivar", "snr", "AB", "Vega")
"""What a column's name may say of its values, in place of a unit. The file's own unit does not overrule these."""
_NINES = (99, 100, 999, 1000, 9999, 99999)


class ColumnChoice(NamedTuple):
    """A column chosen for some role, with the unit of its values."""

    name: str
    unit: str = ""
    element: int | None = None
    """The place within a cell that holds several values, such as photoObj's five bands, or both coordinates."""
    frame: str = ""
    """For a right ascension or an epoch, the frame of the position, as in `ColumnInfo`."""

    def __str__(self) -> str:
        return self.name if self.element is None else f"{self.name}[{self.element}]"


class Name(NamedTuple):
    """One way to read a column's name: ``gmag_2`` is also ``gmag`` with the tag 2, and ``ps1_g`` is ``g`` with ps1."""

    column: str
    stem: str
    tag: str = ""

    @property
    def is_joined(self) -> bool:
        return bool(_JOIN_TAG.fullmatch(self.tag))


ColumnChoices = dict[str, ColumnChoice]
"""Their column for each of our roles."""


def chosen_names(picks: ColumnChoices) -> list[str]:
    """The only columns that need be read."""
    return list(dict.fromkeys(pick.name for pick in picks.values()))


@lru_cache(maxsize=4096)
def fold_name(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).lower()


class Header:
    """A table's columns, to be looked up by name or UCD, and their values where names do not settle a meaning.

    ``survey_tags`` gives the survey that a word stands for, when it begins or ends a name.
    """

    def __init__(self, table: TableSource | pa.Table, survey_tags: Mapping[str, str] = {}) -> None:
        self.table = table if isinstance(table, TableSource) else TableInMemory(table)
        self.schema = schema = table.schema
        self.names: list[str] = schema.names
        self.infos = {field.name: ColumnInfo.of(field) for field in schema}
        self._units = {name: info.unit for name, info in self.infos.items()}
        self._ucds = {name: info.ucd.lower() for name, info in self.infos.items() if info.ucd}
        self._exact = {name: name for name in self.names}
        self.places = {name: place for place, name in enumerate(self.names)}
        self.by_stem: dict[str, list[Name]] = {}
        self._within: dict[tuple[object, ...], bool] = {}
        for name in self.names:
            bare = name.strip()
            if (match := _UNIT_IN_NAME.fullmatch(bare)) and units.is_known(match[2]):
                bare = match[1]
                self._units[name] = self._units[name] or match[2]
            self._exact.setdefault(bare, name)
            for reading in self._readings(name, bare, survey_tags):
                self.by_stem.setdefault(fold_name(reading.stem), []).append(reading)

    def _readings(self, name: str, bare: str, survey_tags: Mapping[str, str]) -> Iterator[Name]:
        yield Name(name, bare)
        (first, _, after), (before, _, last) = bare.partition("_"), bare.rpartition("_")
        if before and _JOIN_TAG.fullmatch(last) and (last != "y" or f"{before}_x" in self.places):
            yield Name(name, before, last)
        for word, stem in ((last, before), (first, after)):
            if stem and word.lower() in survey_tags:
                yield Name(name, stem, survey_tags[word.lower()])

    def parts(self, *choices: ColumnChoice) -> Iterator[pa.Table]:
        """Every row of these columns, a part at a time.

        A test of them must give one answer however the rows are ordered and divided, as ``any``, ``all`` and
        sums of counts do.
        """
        return self.table.parts(_PART_ROWS, list(dict.fromkeys(choice.name for choice in choices)))

    def values(self, choice: ColumnChoice) -> Iterator[pa.ChunkedArray]:
        """Every value of one column, as for `parts`."""
        return (values_of(part, choice) for part in self.parts(choice))

    def tallies(self, choice: ColumnChoice, tally: Callable[[pa.ChunkedArray], Result]) -> Iterator[Result]:
        """``tally`` of each part of a column's `values`, on all cores if there are several parts."""
        return (in_threads if self.table.n_rows > _PART_ROWS else map)(tally, self.values(choice))

    def mostly_within(self, choice: ColumnChoice, low: float, high: float, needs_some: bool = False) -> bool:
        """Whether most of a column's numbers lie in a range, leaving aside placeholders such as 0, −1 and 99.

        Words alone do not. A column of blanks does, unless it ``needs_some`` number.
        """
        if (key := (choice, low, high, needs_some)) in self._within:
            return self._within[key]
        totals = np.zeros(4, int)
        for counts in self.tallies(choice, partial(_count_within, low, high)):
            totals += counts
            n_cells, n_numbers, n_stated, n_within = totals.tolist()
            if 2 * max(n_within, n_stated - n_within) > self.table.n_rows:  # The rest cannot outvote these.
                break
        if not n_numbers:
            is_words = n_cells and not pa.types.is_floating(self.schema.field(choice.name).type)
            return not (is_words or (needs_some and self.table.n_rows))
        return self._within.setdefault(key, 2 * n_within > n_stated or not n_stated)

    def is_nested(self, name: str) -> bool:
        return pa.types.is_nested(self.schema.field(name).type)

    def is_vector(self, name: str, size: int) -> bool:
        """Whether its cells hold so many values each, as lists or as text."""
        if not is_text(cell_type := self.schema.field(name).type):
            return self.is_nested(name) and getattr(cell_type, "list_size", size) == size
        pattern = rf"{_OPENING}{_BETWEEN.join([_ELEMENT] * size)}\s*[\])]"
        parts = self.values(ColumnChoice(name))
        return any(pc.any(pc.match_substring_regex(as_text(part), pattern)).as_py() for part in parts)

    def spelt_like(self, name: str) -> list[str]:
        """The columns with this name, whatever their letter case, punctuation and unit."""
        return [each.column for each in self.by_stem.get(fold_name(name), ()) if not each.tag]

    def with_stem(self, stem: str, survey: str) -> list[Name]:
        """The same, and those that a join, or this survey's name, has tagged."""
        found = self.by_stem.get(fold_name(stem), ())
        return [each for each in found if each.tag in ("", survey) or each.is_joined]

    def distance(self, name: str, others: Iterable[str]) -> int:
        """To the nearest of some columns. A join keeps each table's columns together."""
        return min((abs(self.places[name] - self.places[other]) for other in others), default=0)

    def every(self, spelling: str, survey: str, near: Collection[str]) -> list[ColumnChoice]:
        """What `find` gives, and the tagged columns of that name: first those that lie ``near`` some others."""
        stem, _, unit = spelling.partition(":")
        found = [self.find(spelling)]
        found += [self.pick(each.column, unit) for each in self.with_stem(stem, survey) if each.tag]
        return sorted(filter(None, found), key=lambda choice: self.distance(choice.name, near))

    def pick(self, name: str, usual_unit: str = "") -> ColumnChoice:
        return ColumnChoice(name, usual_unit if usual_unit in _FORMS else self._units[name] or usual_unit)

    def with_ucd(self, *ucds: str) -> list[str]:
        wanted = {ucd.lower() for ucd in ucds}
        return [name for name, ucd in self._ucds.items() if ucd in wanted]

    def find(self, spelling: str, *, any_case: bool = True) -> ColumnChoice | None:
        """The one column that answers to ``NAME``, ``NAME:USUAL_UNIT`` or ``ucd:WORDS``."""
        name, _, rest = spelling.partition(":")
        if name == "ucd":
            found, rest = self.with_ucd(rest), ""
        elif name in self._exact:
            found = [self._exact[name]]
        else:
            found = self.spelt_like(name) if any_case else []
        return self.pick(found[0], rest) if len(found) == 1 else None

    def first(self, spellings: Iterable[str]) -> ColumnChoice | None:
        return next(filter(None, map(self.find, spellings)), None)

    def demand(self, role: str, text: str) -> ColumnChoice:
        """The column that a user named as ``NAME`` or ``NAME:UNIT``; their unit beats the file's.

        An error that is named as an inverse variance, or as a ratio of signal to noise, is one.
        """
        name, _, unit = (text, "", "") if text in self._exact else text.partition(":")
        if found := self.pick(self._exact[name]) if name in self._exact else self.find(name):
            form = re.search("ivar|snr", name.lower()) if "err" in role.split("_") else None
            return found._replace(unit=unit or (form[0] if form else found.unit))
        raise InputError(
            f"There is no column {name!r} to take as {role}. {self.listing()} Name one of them, as in ",
            Option("columns", {role: self.nearest(name) or "NAME"}),
            ".",
        )

    def demand_all(self, roles: Iterable[str], overrides: Mapping[str, str]) -> ColumnChoices:
        return {role: self.demand(role, overrides[role]) for role in roles if overrides.get(role)}

    def nearest(self, name: str) -> str:
        """The name most like this one, or an empty string if none is."""
        same_start = [other for other in self.names if fold_name(other)[:2] == fold_name(name)[:2]]
        close = get_close_matches(name, self.names, n=1) or get_close_matches(name, same_start, n=1, cutoff=0)
        return close[0] if close else ""

    def listing(self) -> str:
        more = len(self.names) - _LISTED_COLUMNS
        shown = ", ".join(self.names[:_LISTED_COLUMNS])
        return f"The columns are: {shown}{f' and {more} more' if more > 0 else ''}."


def _count_within(low: float, high: float, part: pa.ChunkedArray) -> list[int]:
    """How many cells are filled, hold numbers, hold no placeholder, and then lie in the range."""
    values = as_floats(part)
    is_stated = (values > 0) & (values < 1e10) & ~np.isin(np.floor(values), _NINES)
    tests = ~np.isnan(values), is_stated, is_stated & (values > low) & (values < high)
    n_blank = (as_text(part) if is_text(part.type) else part).null_count
    return [len(part) - n_blank, *(int(np.count_nonzero(test)) for test in tests)]


def is_text(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.string(), pa.large_string()) or pa.types.is_dictionary(arrow_type)


def values_of(table: pa.Table, pick: ColumnChoice) -> pa.ChunkedArray:
    column = table[pick.name]
    if pick.element is not None and is_text(column.type):
        pattern = f"{_OPENING}{(_ELEMENT + _BETWEEN) * pick.element}(?P<value>{_ELEMENT})"
        return pc.struct_field(pc.extract_regex(as_text(column), pattern), "value")
    if pick.element is not None:
        return pc.list_element(column, pick.element)
    if pa.types.is_nested(column.type):
        raise InputError(f"The column {pick.name!r} holds several values in each row, where one is needed.")
    return column


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trimmed text, with null for blanks."""
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return _null_unless(pc.not_equal(text, ""), text)


def only_matching(text: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return _null_unless(pc.match_substring_regex(text, pattern), text)


def _null_unless(keep: pa.ChunkedArray, text: pa.ChunkedArray) -> pa.ChunkedArray:
    return text if pc.all(keep).as_py() else pc.if_else(keep, text, None)


def as_floats(column: pa.ChunkedArray, dtype: DTypeLike = np.float64) -> NDArray[np.floating]:
    """Values, possibly read-only, with NaN for null and for text that is not a number."""
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        text = as_text(column)
        if not all(map(is_ascii, text.chunks)):
            text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "−", "-")
        column = only_matching(text, _NUMBER)
        if column.null_count > text.null_count:
            column = only_matching(pc.replace_substring_regex(text, _UNIT_IN_CELL, ""), _NUMBER)
    return column.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy()


def is_unreadable(column: pa.ChunkedArray) -> NDArray[np.bool_]:
    """Which cells hold text that is neither blank nor a number."""
    if not is_text(column.type):
        return np.zeros(len(column), bool)
    return np.isnan(as_floats(column)) & as_text(column).is_valid().to_numpy()


def numbers(
    table: pa.Table, role: str, pick: ColumnChoice, unit: str = "", dtype: DTypeLike = np.float64
) -> NDArray[np.floating]:
    """A column's values in ``unit``, with NaN where there is none."""
    scale = units.factor(pick.unit, unit)
    if scale is None:
        raise InputError(
            f"The column {pick.name!r}, taken as {role}, is in {pick.unit!r}, which cannot be turned into "
            f"{unit}. Give its true unit with ",
            Option("columns", {role: f"{pick.name}:{unit}"}),
            ", or name another column.",
        )
    values = as_floats(values_of(table, pick), dtype)
    return values if scale == 1 else values * scale


def read_error(
    table: pa.Table, picks: ColumnChoices, role: str, unit: str, signal: NDArray[np.floating] | float = np.nan
) -> NDArray[np.floating]:
    """Errors in ``unit``, which is their value's, from errors, inverse variances or the ``signal``'s ratio to them."""
    if not (choice := picks.get(role)):
        return np.full(len(table), np.nan, np.float32)
    if choice.unit not in ("ivar", "snr"):
        return numbers(
            table, role, choice._replace(unit=units.SYSTEM_IN_UNIT.sub("", choice.unit)), unit, np.float32
        )
    given = as_floats(values_of(table, choice))
    with np.errstate(all="ignore"):
        return np.maximum(given, 0) ** -0.5 if choice.unit == "ivar" else np.abs(signal / given)


def masked_array(values: NDArray[np.floating], valid: NDArray[np.bool_]) -> pa.Array:
    """An Arrow array over the same memory, null where ``valid`` is false."""
    bitmap = None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)
