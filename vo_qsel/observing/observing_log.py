"""Reading a table of observed classes and redshifts, and finding its objects in a run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vo_qsel.errors import InputError
from vo_qsel.io.arrow.arrays import floats, ra_dec
from vo_qsel.models.trained.labels import BL_LAC, OTHER, QUASAR, STAR, spelt_label
from vo_qsel.observing.request import FollowupRequest
from vo_qsel.observing.source_lookup import NAME_HEADINGS, row_ids_by_name, row_ids_by_position
from vo_qsel.options import Option
from vo_qsel.sky.sphere import separation_deg
from vo_qsel.store.records import Run
from vo_qsel.surveys.columns.header import Header, as_floats, as_text, is_text
from vo_qsel.surveys.columns.positions import optional_positions
from vo_qsel.surveys.repeats import SAME_OBJECT_ARCSEC, object_labels
from vo_qsel.words import listed, number_of

_CLASSES = (QUASAR, STAR, "GALAXY", BL_LAC, OTHER)
_SUBCLASSES = {
    STAR: r"([OBAFGKML]\d?([ -]TYPE)?|WHITE|BROWN|CARBON)[ -](STAR|DWARF)|[OBAFGKM]\dV?|WD|D[AB]|CV",
    QUASAR: r"BAL( ?(QSO|QUASAR))?",
}
_HEADINGS = {
    "name": NAME_HEADINGS,
    "class": ("obs_class", "observed_class", "class", "classification", "type", "spectype", "result", "spec_class"),
    "redshift": ("obs_z", "z_obs", "redshift", "z_spec", "spec_z", "z_em", "z"),
}  # fmt: skip
_UNSURE_MARK = r"^[~≈]|[?:]+$"
_NO_REDSHIFT = (99, 999, 9999)
_GREATEST_Z = 12  # Low enough that a column of z magnitudes is refused.
_GREATEST_USUAL_Z = {STAR: 0.01, QUASAR: 8.0}


@dataclass
class LogEntry:
    """A row of the log. ``row_id`` is -1 if it matches no source, and ``spec_class`` empty if it has no result."""

    title: str
    row_id: int
    spec_class: str
    z: float | None = None


def read_log(table: pa.Table, run: Run, request: FollowupRequest) -> tuple[list[LogEntry], list[str]]:
    """One entry for each object of the run that the table classifies, and notes on the reading."""
    header, columns = Header(table), request.columns
    taken = {role: choice.name for role, choice in header.demand_all(_HEADINGS, columns).items()}
    if "name" not in columns and (choice := header.first(_HEADINGS["name"])):
        taken["name"] = choice.name
    names = as_text(table[taken["name"]]).to_pylist() if "name" in taken else [None] * len(table)
    row_ids, is_misplaced = _identify(table, run, taken.get("name"), request)
    for role in ("class", "redshift"):
        if role not in columns and (name := _find_results(table, role, run, row_ids)):
            taken[role] = name
    if "class" not in taken:
        problem = "No column holds observed classes: one that is empty, or came with the run, does not count."
        remedy = "Fill in a column named obs_class, or give "
        raise InputError(f"{problem} {header.listing()} {remedy}", Option("columns", {"class": "NAME"}), ".")
    notes = [f"Columns taken: {', '.join(f'{role}={taken[role]}' for role in _HEADINGS if role in taken)}."]
    titles = np.array([name or f"row {number}" for number, name in enumerate(names, 1)], object)
    classes = _read_classes(table[taken["class"]], request.labels)

    has_class, has_source = classes != "", row_ids >= 0
    used = has_class & has_source
    unmatched = f"no source of {run.name}, by name or within {request.radius_arcsec:g} arcsec."
    misplaced = "the name of one source and the position of another, and the name was followed:"
    for rows, verbs, words in (
        (has_class & ~has_source, ("row matches", "rows match"), f"{unmatched} Not loaded:"),
        (
            has_source & ~np.isin(row_ids, row_ids[used]),
            ("row has", "rows have"),
            "no class, and will stay among the targets:",
        ),
        (has_class & is_misplaced, ("row has", "rows have"), misplaced),
    ):
        if rows.any():
            notes.append(f"{number_of(rows.sum(), *verbs)} {words} {listed([*titles[rows]])}.")
    if has_class.any() and not used.any():
        remedy = " Check the run and the names, or give positions and a larger "
        raise InputError(notes[1], remedy, Option("radius_arcsec"), ".")
    # A standard star or a flat field matches no source, so its class need not be understood.
    if unclear := sorted(set(classes[used]) - set(_CLASSES)):
        raise InputError(
            f"It is not clear what these classes mean: {listed([*map(repr, unclear)])}. Say so for each with ",
            Option("labels", {unclear[0]: "CLASS"}),
            f", where CLASS is {', '.join(_CLASSES)}, or nothing for no result.",
        )
    entries = list(map(LogEntry, titles[used], row_ids[used].tolist(), classes[used]))
    if name := taken.get("redshift"):
        notes += _add_redshifts(entries, table[name].filter(used), name)
    objects = _merge_repeats(run, entries)
    if n_repeats := len(entries) - len(objects):
        notes.append(
            f"{number_of(n_repeats, 'row repeats', 'rows repeat')} an object, which is counted once."
        )
    return objects, notes


def _identify(
    table: pa.Table, run: Run, name: str | None, request: FollowupRequest
) -> tuple[NDArray, NDArray]:
    """Each row's ``row_id`` or -1, and whether its position is another object's.

    A name decides where it can, since a logged position may be the telescope's.
    """
    given = {role: column for role, column in request.columns.items() if role in ("ra", "dec")}
    nearest = np.full(len(table), -1)
    if positions := optional_positions(table, given):
        nearest = row_ids_by_position(run, positions.ra_deg, positions.dec_deg, request.radius_arcsec)
    elif name is None:
        problem = f"Neither names nor positions were found. {Header(table).listing()} Give "
        remedies = (
            Option("columns", {"name": "NAME"}),
            ", or ",
            Option("columns", {"ra": "NAME", "dec": "NAME"}),
        )
        raise InputError(problem, *remedies, ".")
    row_ids, is_misplaced = nearest, np.zeros(len(table), bool)
    if name:
        own = Header(run.table.schema.empty_table()).find(name)
        row_ids = row_ids_by_name(run, as_text(table[name]).to_pylist(), own.name if own else None, nearest)
        # Results are stored by position, so a source without one can have none.
        found = np.flatnonzero(row_ids >= 0)
        row_ids[found[np.isnan(floats(run.rows(row_ids[found], ["ra"]), "ra"))]] = -1
        both = (row_ids >= 0) & (nearest >= 0)
        named, placed = (ra_dec(run.rows(each[both], ["ra", "dec"])) for each in (row_ids, nearest))
        is_misplaced[both] = separation_deg(*named, *placed) * 3600 > SAME_OBJECT_ARCSEC
    return row_ids, is_misplaced


def _find_results(table: pa.Table, role: str, run: Run, row_ids: NDArray[np.int64]) -> str | None:
    """The column of observed classes or redshifts. A filled-in target list also carries the run's own columns."""
    found: dict[tuple[str, ...], str] = {}
    for choice in filter(None, map(Header(table).find, _HEADINGS[role])):
        name, cells = choice.name, _standard_words(table[choice.name])
        is_inherited, rows = np.zeros(0, bool), (row_ids >= 0) & (cells != "")
        if name in run.table.schema.names:
            own = run.rows(row_ids[rows], [name])[name]
            is_inherited = cells[rows] == _standard_words(own)
            is_inherited |= np.isclose(as_floats(table[name])[rows], as_floats(own), atol=1e-4)
        if is_inherited.any() and not is_inherited.all():
            problem = f"The column {name!r} mixes new values with those that the run came with."
            remedy = (
                "Put what was observed in a new column and remove this one or, if all were observed, give "
            )
            raise InputError(f"{problem} {remedy}", Option("columns", {role: name}), ".")
        if any(cells) and not is_inherited.any():
            found.setdefault(tuple(cells), name)
    if len(found) > 1:
        problem = f"The columns {' and '.join(map(repr, found.values()))} could each be the observed {role}."
        raise InputError(f"{problem} Choose one with ", Option("columns", {role: "NAME"}), ".")
    return next(iter(found.values()), None)


def _standard_words(column: pa.ChunkedArray) -> NDArray[np.object_]:
    """Each cell in one spelling, and empty if it says nothing."""
    words = as_text(column).to_pylist()
    spellings = {word: spelt_label(word or "") for word in set(words)}
    return np.array([spellings[word] for word in words], object)


def _read_classes(column: pa.ChunkedArray, labels: Mapping[str, str]) -> NDArray[np.object_]:
    """A word that is not understood stays as it is."""
    words = _standard_words(column)
    meanings = {
        word: kind for word in {*words} for kind, form in _SUBCLASSES.items() if re.fullmatch(form, word)
    }
    meanings |= {spelt_label(word): spelt_label(meaning) for word, meaning in labels.items()}
    return np.array([meanings.get(word, word) for word in words], object)


def _add_redshifts(entries: list[LogEntry], column: pa.ChunkedArray, name: str) -> list[str]:
    """Give notes too. Observers mark an unsure value as ``1.21?``, ``~1.35`` or ``2.3:``, and none as -1 or 99."""
    cells, unsure, wrong, too_high = as_text(column), [], [], []
    if is_text(column.type):  # One mark leaves the whole column as text, with any decimal commas still in it.
        column = pc.replace_substring(pc.replace_substring_regex(cells, _UNSURE_MARK, ""), ",", ".")
    for entry, text, z in zip(entries, cells.to_pylist(), as_floats(column).tolist(), strict=True):
        if -0.1 < z <= _GREATEST_Z:
            entry.z = z
            if re.search(_UNSURE_MARK, text):
                unsure.append(entry.title)
            if z > _GREATEST_USUAL_Z.get(entry.spec_class, _GREATEST_Z):
                too_high.append(f"{entry.title} ({entry.spec_class}, {z:g})")
        elif spelt_label(text) and not (z < 0 or z in _NO_REDSHIFT):
            wrong.append(f"{text!r} ({entry.title})")
    if wrong:
        problem = f"These cells of {name!r} are no redshifts: {listed(wrong)}. Correct them, or give "
        raise InputError(problem, Option("columns", {"redshift": "NAME"}), ", with an empty NAME for none.")
    notes = {
        "Redshifts marked as unsure were loaded like the others": unsure,
        "Redshifts too high for their class were loaded, but may be slips": too_high,
    }
    return [f"{words}: {listed(titles)}." for words, titles in notes.items() if titles]


def _merge_repeats(run: Run, entries: list[LogEntry]) -> list[LogEntry]:
    """An object may have been observed twice. The last redshift given for it stands."""
    objects = object_labels(*ra_dec(run.rows([entry.row_id for entry in entries], ["ra", "dec"])))
    merged: dict[int, LogEntry] = {}
    for label, entry in zip(objects.tolist(), entries, strict=True):
        first = merged.setdefault(label, entry)
        if first.spec_class != entry.spec_class:
            one, other = (f"{each.spec_class} in {each.title}" for each in (first, entry))
            raise InputError(f"One object is called {one} and {other}. Keep one.")
        first.z = first.z if entry.z is None else entry.z
    return list(merged.values())
