"""Reading a table of objects whose classes are known."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vo_qsel.errors import InputError
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.io.reading import as_arrow
from vo_qsel.models.own_columns import find_own_columns, quoted
from vo_qsel.models.request import ModelRequest
from vo_qsel.options import Option
from vo_qsel.surveys.columns.header import Header, is_text
from vo_qsel.surveys.columns.normalise import convert
from vo_qsel.surveys.columns.recognise import pick_columns
from vo_qsel.surveys.declaration import load_declared
from vo_qsel.words import listed

QUASAR, OTHER, STAR, BL_LAC = "QSO", "NON-QSO", "STAR", "BL LAC"
MAX_CLASSES = 200
LABEL_OPTION, QUASAR_OPTION = Option("label", "NAME"), Option("quasar_labels", "LABEL")
_NO_OPTIONS = ModelRequest()

_LABEL_NAME = re.compile(
    r"(spec|sp|spectral|spectro|true|obj|object|source)?(class|cl|type|label)(es|s|ification)?"
    r"|(is)?(qso|quasar)|target|truth|category|y"
)
_NO_LABEL = re.compile(r"|UNKNOWN|UNCLASSIFIED|UNLABELL?ED|NULL|NONE|NAN|N/?A|[-?]+")
_YES, _NO = {"1", "TRUE", "T", "YES", "Y"}, {"0", "-1", "FALSE", "F", "NO", "N"}
_SPELLINGS = {
    QUASAR: r"Q|QSOS?|QUASARS?",
    OTHER: r"NO[NT]?[-_ ]?(A )?(QSO|QUASAR)S?",
    STAR: r"STARS?|S",
    "GALAXY": r"GALAXY|GALAXIES|GAL",
    BL_LAC: r"BL[-_ ]?LACS?",
}


@dataclass(frozen=True)
class Labelled:
    """Sources, each with a class."""

    sources: pa.Table
    """Our columns and, from a user's table, its own under their quoted names."""
    classes: NDArray[np.str_]
    """In capitals: `QUASAR`, or any other word for what is not one."""
    origin: str
    """Where the rows came from, in words."""
    notes: list[str] = field(default_factory=list)
    survey: str | None = None
    """Whose bands the user says that bare names, such as g, are."""
    question: InputError | None = None
    """Any doubt about whose bands the table holds. It is raised once a survey's columns are to be read."""

    @cached_property
    def is_quasar(self) -> NDArray[np.bool_]:
        return self.classes == QUASAR

    @cached_property
    def counts(self) -> dict[str, int]:
        return dict(Counter(self.classes.tolist()).most_common())

    def noting(self, *notes: str) -> "Labelled":
        return replace(self, notes=[*self.notes, *notes])

    def keeping(self, kept: NDArray[np.bool_], why_not: str) -> "Labelled":
        """Some of the rows, with a note that says how many were left out and why."""
        if kept.all():
            return self
        note = f"{(~kept).sum():,} of {len(kept):,} rows were left out: {why_not}."
        return replace(self, sources=self.sources.filter(kept), classes=self.classes[kept]).noting(note)

    def against(self, classes: Sequence[str]) -> "Labelled":
        """The quasars and these classes alone; with none named, every row."""
        wanted = spelt_labels(classes)
        if unknown := [name for name in wanted if name not in self.counts]:
            raise InputError(
                f"No row has the class {unknown[0]!r}. The classes are: {classes_in_words(self.counts)}."
            )
        kept = np.isin(self.classes, [QUASAR, *wanted]) | (not wanted)
        return self.keeping(kept, f"they are neither {QUASAR} nor {' nor '.join(wanted)}")


def classes_in_words(counts: Mapping[str, int]) -> str:
    return listed([f"{count:,} {name}" for name, count in counts.items()]) or "none"


def read_labelled(
    table: Any, request: ModelRequest = _NO_OPTIONS, own_columns: Sequence[str] = ()
) -> Labelled:
    """The rows of a file or table that have a label. It must have the ``own_columns``, which some model reads."""
    rows = as_arrow(table)
    origin = (
        Path(table).name if isinstance(table, str | Path) else TableInfo.of(rows.schema).name or "a table"
    )
    if "simulated" in TableInfo.of(rows.schema).provenance:
        origin += " (simulated)"
    quasar_labels, overrides = spelt_labels(request.quasar_labels), dict(request.columns)
    named_label = overrides.pop("spec_class", None)
    place = _label_column(rows, request.label or named_label, quasar_labels)
    label, rest = rows.schema.names[place], rows.remove_column(place)
    classes = _classes(rows.column(place), label, quasar_labels)
    own, overrides = find_own_columns(own_columns, rest.schema, overrides)
    reading = pick_columns(
        rows, overrides | {"spec_class": label}, bands_of=request.survey, must_settle=False
    )
    sources = convert(rows, reading.choices, load_declared().values())
    from_spectra = {choice.name for role, choice in reading.choices.items() if role.startswith("spec_")}
    own = {quoted(name): name for name in rest.schema.names if name not in from_spectra} | own
    columns = dict(zip(sources.schema.names, sources.columns, strict=True))
    sources = pa.table(columns | {ours: rest[name] for ours, name in own.items()})
    notes = [f"The labels are those of the column {label!r}.", *reading.notes]
    labelled = Labelled(sources, classes, origin, notes, request.survey, reading.question)
    return labelled.keeping(classes != "", "they have no label").against(request.against)


def with_spectra(sources: pa.Table, origin: str) -> Labelled:
    """Rows from an archive, labelled by their ``spec_class``."""
    classes = _classes(sources["spec_class"], "spec_class", ())
    return Labelled(sources, classes, origin).keeping(classes != "", "they have no label")


def _label_column(table: pa.Table, label: str | None, quasar_labels: Sequence[str]) -> int:
    names = table.schema.names
    listing = Header(table).listing()
    if label is not None:
        places = [at for at, name in enumerate(names) if name.strip().lower() == label.strip().lower()]
        if label in names or len(places) == 1:
            return names.index(label) if label in names else places[0]
        raise InputError(f"There is no single column {label!r} to take labels from. {listing}")

    named = [at for at, name in enumerate(names) if _LABEL_NAME.fullmatch(re.sub(r"[\W_]", "", name.lower()))]
    worded = [at for at, column in enumerate(table.columns) if QUASAR in map(spelt_label, _distinct(column))]
    # SDSS's subClass only refines its class.
    worded = [at for at in worded if "sub" not in names[at].lower()]
    readings = {}
    for place in dict.fromkeys(named + worded):
        try:
            classes = _classes(table.column(place), names[place], quasar_labels)
        except InputError:
            continue
        if QUASAR in classes:
            readings[place] = classes
    # Of columns that agree on the quasars, take the one that says most about the other rows.
    fullest = sorted(readings, key=lambda place: -len(set(readings[place])))
    if any(((readings[at] == QUASAR) != (readings[fullest[0]] == QUASAR)).any() for at in fullest):
        raise InputError(
            f"The columns {' and '.join(repr(names[at]) for at in readings)} could each hold the labels, "
            "and they differ. Choose one with ",
            LABEL_OPTION,
            ".",
        )
    if not (places := fullest or named or worded):
        raise InputError(
            "No column of labels, such as QSO and STAR, was found. Name it with ",
            LABEL_OPTION,
            f". {listing}",
        )
    return places[0]


def _text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.string()).fill_null("")


def _distinct(column: pa.ChunkedArray) -> list[str]:
    """The values of a text column, if they are few enough to be classes."""
    values = pc.unique(_text(column)) if is_text(column.type) else pa.array([])
    return values.to_pylist() if len(values) <= MAX_CLASSES else []


def spelt_label(label: object) -> str:
    """A label in one spelling; empty if it says that the class is not known."""
    text = re.sub(
        r"^\+|\.0*$", "", " ".join(normalize("NFKC", str(label)).replace("\0", " ").upper().split())
    )
    if _NO_LABEL.fullmatch(text):
        return ""
    return next((name for name, pattern in _SPELLINGS.items() if re.fullmatch(pattern, text)), text)


def spelt_labels(labels: Sequence[object]) -> list[str]:
    return [spelt_label(label) for label in labels]


def _classes(column: pa.ChunkedArray, name: str, quasar_labels: Sequence[str]) -> NDArray[np.str_]:
    if pa.types.is_nested(column.type):
        raise InputError(
            f"The column {name!r} holds lists, not labels. Name another with ", LABEL_OPTION, "."
        )
    encoded = _text(column).combine_chunks().dictionary_encode()
    if len(encoded.dictionary) > MAX_CLASSES:
        raise InputError(
            f"The column {name!r} has {len(encoded.dictionary):,} different values, and labels may have "
            f"{MAX_CLASSES}. Name the column of classes with ",
            LABEL_OPTION,
            ".",
        )
    words = [spelt_label(label) for label in encoded.dictionary.to_pylist()]
    meanings = _meanings(set(words) - {""}, name, quasar_labels)
    return np.array([meanings.get(word, word) for word in words], np.str_)[encoded.indices.to_numpy()]


def _meanings(words: set[str], name: str, quasar_labels: Sequence[str]) -> dict[str, str]:
    """The class of each label that does not stand for itself."""
    seen = f"The column {name!r} holds {', '.join(sorted(words)[:12])}{', ...' if len(words) > 12 else ''}"
    if quasar_labels:
        if unknown := [label for label in quasar_labels if label not in words]:
            raise InputError(f"{seen}, but not {unknown[0]!r}, which ", Option("quasar_labels"), " names.")
        return dict.fromkeys(quasar_labels, QUASAR)
    names_another_class = re.search("star|gal|non|not", name.lower())
    if words <= _YES | _NO and not {"0", "-1"} <= words and not names_another_class:
        return {word: QUASAR if word in _YES else OTHER for word in words}
    doubtful = r"[-\d.E+]+|TRUE|FALSE|YES|NO|.*(QSO|QUASAR).*"
    if unclear := sorted(word for word in words - {QUASAR, OTHER} if re.fullmatch(doubtful, word)):
        raise InputError(
            f"{seen}, and it is not clear whether {unclear[-1]!r} means a quasar. "
            "Name each label that does with ",
            QUASAR_OPTION,
            ".",
        )
    return {}
