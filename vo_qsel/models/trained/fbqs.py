"""The FIRST Bright Quasar Survey's tables, joined into the labelled sample of Carballo et al. (2004)."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from vo_qsel.errors import InputError
from vo_qsel.models.trained.inputs import columns_of
from vo_qsel.models.trained.labels import (
    BL_LAC,
    LABEL_OPTION,
    OTHER,
    QUASAR,
    QUASAR_OPTION,
    STAR,
    Labelled,
    classes_in_words,
    spelt_label,
)
from vo_qsel.options import Option
from vo_qsel.progress import Progress
from vo_qsel.surveys.columns.header import Header, as_text
from vo_qsel.surveys.columns.recognise import expand_overrides, recognise
from vo_qsel.surveys.declaration import survey_named
from vo_qsel.surveys.remote.catalog import fetch_unchanged
from vo_qsel.surveys.survey import Survey, each_part

_ORIGIN = "the FBQS tables at VizieR (J/ApJS/126/133)"
_CLASS_WORDS = {
    QUASAR: r"QSO|(HI|LO|FELO)?BAL[- ]?(QSO|QUASAR)?",
    OTHER: OTHER,
    BL_LAC: r"BLL?|BL[- ]?LAC(ERTAE)?S?( OBJECTS?)?",
    "AGN": r"(NARROW[- ]LINE |NL[- ]?)?AGNS?",
    "H II": r"H ?II\b.*|STARBURST.*",
    "GALAXY": r"(PASSIVE )?GALAX(Y|IES)|PASSIVE",
    STAR: r"STAR",
    "": r"UNID.*|NO SPECTR.*",
}
_LEGEND = re.compile(r"(\w+) ?[=:] ?([^,;()=:]+)(?=[,;()]|$)")
"""As in the description "Type (A=AGN, B=BL Lac)"."""


class _Part(NamedTuple):
    name: str
    reply: pa.Table
    sources: pa.Table
    taken: dict[str, str]


def fetch_fbqs(
    inputs: Sequence[str], overrides: Mapping[str, str], quasar_labels: Sequence[str], progress: Progress
) -> Labelled:
    """Every classified row. Each table must have all the inputs, or a whole class would drop out."""
    survey = survey_named("fbqs")
    replies = {name: fetch_unchanged(part, progress) for name, part in each_part(survey).items()}
    overrides = expand_overrides(overrides, [survey])
    parts = [_recognise_part(name, reply, survey, overrides) for name, reply in replies.items() if len(reply)]
    if not parts:
        raise InputError(f"There are no rows in {_ORIGIN}. Give a table of your own as FILE.")
    for role, text in overrides.items():
        if text and not any(_has_column(part.reply, text) for part in parts):
            raise InputError(f"There is no column {text!r} to take as {role}.\n{_listing(parts)}")
    _require_inputs(inputs, parts)
    quasar_labels = [spelt_label(label) for label in quasar_labels]
    words = sorted({word for part in parts for word, _ in _stated_classes(part) if word})
    if unseen := [label for label in quasar_labels if label not in words]:
        raise InputError(
            Option("quasar_labels"),
            f" names {unseen[0]!r}, but the labels are: {', '.join(words[:30]) or 'none'}.",
        )

    classes, notes = [], []
    for part in parts:
        own = _classes(part, survey, quasar_labels)
        taken = (f"{role}={name}" for role, name in part.taken.items() if role in survey.roles)
        counts = Counter(kind or "unclassified" for kind in own)
        notes.append(f"{part.name} gave {classes_in_words(counts)}, with {', '.join(taken)}.")
        classes += own
    sources = pa.concat_tables([part.sources for part in parts], promote_options="default")
    labelled = Labelled(sources, np.array(classes), _ORIGIN, notes)
    return labelled.keeping(labelled.classes != "", "they have no label")


def _has_column(reply: pa.Table, text: str) -> bool:
    return Header(reply).find(text) is not None


def _recognise_part(name: str, reply: pa.Table, survey: Survey, overrides: Mapping[str, str]) -> _Part:
    """The tables may spell a column differently, so an override holds for those that have its column."""
    own = {role: text for role, text in overrides.items() if not text or _has_column(reply, text)}
    sources, taken, _ = recognise(reply, own, survey)
    return _Part(name, reply, sources, taken)


def _listing(parts: list[_Part]) -> str:
    return "\n".join(f"  {part.name}: {Header(part.reply).listing()}" for part in parts)


def _require_inputs(inputs: Sequence[str], parts: list[_Part]) -> None:
    def lacks(part: _Part, role: str) -> bool:
        return role not in part.taken or part.sources[role].null_count == len(part.sources)

    absent = [role for role in columns_of(inputs) if any(lacks(part, role) for part in parts)]
    if not absent:
        return
    rest = ",".join(name for name in inputs if not set(columns_of([name])) & set(absent))
    fewer: list[str | Option] = ["; or use the other inputs, with ", Option("inputs", rest)] if rest else []
    raise InputError(
        f"No column common to {_ORIGIN} was recognised as {', '.join(absent)}.\n"
        f"{_listing([part for part in parts if any(lacks(part, role) for role in absent)])}\n"
        "Name each, as in ",
        Option("columns", {absent[0]: "NAME"}),
        *fewer,
        "; or use SDSS and FIRST, with ",
        Option("inputs", "sdss-first"),
        ".",
    )


def _stated_classes(part: _Part) -> list[tuple[str, str | None]]:
    """For each row, the word in the type column and the class that it means, or None if that is not known."""
    if "spec_class" not in part.taken:
        return [("", None)] * len(part.reply)
    column = part.taken["spec_class"]
    legend = dict(_LEGEND.findall(Header(part.reply).infos[column].description))
    stated: list[tuple[str, str | None]] = []
    for text in as_text(part.reply[column]).to_pylist():
        meaning = spelt_label(legend.get(text, text))
        kinds = (kind for kind, pattern in _CLASS_WORDS.items() if re.fullmatch(pattern, meaning))
        stated.append((spelt_label(text), next(kinds, None) if meaning else "") if text else ("", None))
    return stated


def _classes(part: _Part, survey: Survey, quasar_labels: Sequence[str]) -> list[str]:
    """A row's class is the one that it states. Failing that it is its table's, where that is safe."""
    declared = survey.parts.get(part.name, {})
    usual = declared.get("class", "")
    stated = [(word, QUASAR if word in quasar_labels else kind) for word, kind in _stated_classes(part)]
    named = {kind for _, kind in stated if kind}
    unknown = sorted({word for word, kind in stated if word and kind is None})
    holds_quasars = usual in (QUASAR, "")
    doubtful = [word for word in unknown if holds_quasars or re.search("QSO|QUASAR", word)]
    if doubtful and not quasar_labels:
        raise InputError(
            f"It is not clear which of {', '.join(doubtful[:12])}, in the column {part.taken['spec_class']!r} "
            f"of {part.name}, mean a quasar. Name each label that does with ",
            QUASAR_OPTION,
            ", or another column with ",
            LABEL_OPTION,
            f".\n{_listing([part])}",
        )
    # Where a column spells out the table's usual class, a blank in it cannot mean that class too.
    blank = "" if usual in named or (named and usual == OTHER) else usual
    classes = [
        kind if kind is not None else (word if holds_quasars else usual) if word else blank
        for word, kind in stated
    ]
    is_inferred = any(kind is None and own == usual for (_, kind), own in zip(stated, classes, strict=True))
    if not any(classes) or (usual and is_inferred and classes.count(usual) > declared["rows"]):
        published = f", and the survey has only {declared['rows']} of the class {usual}" if usual else ""
        raise InputError(
            f"The classes of the {len(classes):,} rows of {part.name} were not found{published}. "
            "Name their column with ",
            LABEL_OPTION,
            f", or give a labelled table as FILE.\n{_listing([part])}",
        )
    return classes
