"""Reading a table of observed classes and redshifts, and finding its objects in a run."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.errors import InputError
from vo_qsel.models.labels import BL_LAC, OTHER, QUASAR, STAR, spelt_label
from vo_qsel.selection.finding import by_name, by_position
from vo_qsel.selection.repeats import SAME_OBJECT_ARCSEC, object_labels
from vo_qsel.sky.sphere import separation_deg
from vo_qsel.store.records import Run
from vo_qsel.tables.arrays import floats, ra_dec
from vo_qsel.tables.columns import Header, Pick, as_floats, as_text
from vo_qsel.tables.positions import optional_positions

CLASSES = (QUASAR, STAR, "GALAXY", BL_LAC, OTHER)

_SPELLINGS = {
    "name": ("name", "object", "target", "designation", "iau_name", "target_name", "object_name", "objname", "id"),
    "class": ("obs_class", "observed_class", "class", "classification", "type", "spectype", "result", "spec_class"),
    "redshift": ("obs_z", "z_obs", "redshift", "z_spec", "spec_z", "z"),
}  # fmt: skip
_KINDS = {
    STAR: re.compile(
        r"([OBAFGKML]\d?([ -]TYPE)?|WHITE|BROWN|CARBON)[ -](STAR|DWARF)|[OBAFGKM]\dV?|WD|D[AB]|CV"
    ),
    QUASAR: re.compile(r"BAL( ?(QSO|QUASAR))?"),
}
_UNSURE_REDSHIFT = re.compile(r"[~≈]?\s*(\d*\.?\d+)\s*[?:]*")
_GREATEST_Z = {STAR: 0.01, QUASAR: 8.0}
_NO_REDSHIFT = (99, 999, 9999)


class Log(NamedTuple):
    """One entry for each object of the run that the table classifies."""

    row_ids: list[int]
    classes: list[str]
    redshifts: list[float | None]
    notes: list[str]


def read_log(
    table: pa.Table, run: Run, radius_arcsec: float, columns: Mapping[str, str], labels: Mapping[str, str]
) -> Log:
    if unknown := columns.keys() - {*_SPELLINGS, "ra", "dec"}:
        raise InputError(
            f"--column {min(unknown)}= means nothing here. Use name, class, redshift, ra or dec."
        )
    header = Header(table.schema)
    name = (
        header.demand_all(["name"], columns).get("name")
        if "name" in columns
        else header.first(_SPELLINGS["name"])
    )
    row_ids, nearest = _identified(table, run, name, radius_arcsec, columns)
    finder = _ResultFinder(table, run, row_ids, columns)
    picks = {"name": name, "class": finder.pick("class"), "redshift": finder.pick("redshift")}
    if picks["class"] is None:
        raise InputError(
            f"No column holds observed classes: one that is empty, or came with the run, does not count. "
            f"{header.listing()} Fill in a column named obs_class, or give --column class=NAME."
        )
    notes = ["Columns taken: " + ", ".join(f"{role}={pick}" for role, pick in picks.items() if pick) + "."]
    names = as_text(table[name.name]).to_pylist() if name else [None] * len(table)
    titles = [own or f"row {number}" for number, own in enumerate(names, 1)]

    # A standard star or a flat field matches no source, so what is said of it need not be understood.
    classes = _classes(table[picks["class"].name], labels)
    used = [row for row, word in enumerate(classes) if word and row_ids[row] >= 0]
    if lost := [titles[row] for row, word in enumerate(classes) if word and row_ids[row] < 0]:
        message = (
            f"{len(lost):,} rows match no source of {run.name}, by name or within {radius_arcsec:g} arcsec"
        )
        if not used:
            raise InputError(
                f"{message}. Check the run and the names, or give positions and a larger --radius."
            )
        notes.append(f"{message}, and were not loaded: {_listed(lost)}.")
    if blank := [titles[row] for row, word in enumerate(classes) if not word and row_ids[row] >= 0]:
        notes.append(f"{len(blank):,} rows have no class, so they stay among the targets: {_listed(blank)}.")
    if at_odds := [titles[row] for row in _far_apart(run, row_ids, nearest) if classes[row]]:
        notes.append(
            f"{len(at_odds):,} rows have the name of one source and the position of another, and the name was "
            f"followed: {_listed(at_odds)}. If the table's columns have slipped, undo this load."
        )
    classes, titles = [classes[row] for row in used], [titles[row] for row in used]
    if unclear := sorted(set(classes) - set(CLASSES)):
        raise InputError(
            f"It is not clear what these classes mean: {_listed([*map(repr, unclear)])}. Say so for each with "
            f"--label '{unclear[0]}=CLASS', where CLASS is {', '.join(CLASSES)}, or nothing for no result."
        )
    redshifts: list[float | None] = [None] * len(used)
    if pick := picks["redshift"]:
        redshifts = _redshifts(table[pick.name].take(np.array(used, int)), pick.name, titles, notes)
    triples = zip(titles, classes, redshifts, strict=True)
    if odd := [
        f"{title} ({word}, {z:g})" for title, word, z in triples if z and z > _GREATEST_Z.get(word, 15)
    ]:
        notes.append(f"Redshifts too high for their class were loaded, but may be slips: {_listed(odd)}.")
    return _one_for_each_object(run, Log(row_ids[used].tolist(), classes, redshifts, notes), titles)


def _listed(words: Sequence[str], most: int = 12) -> str:
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def _identified(
    table: pa.Table, run: Run, name: Pick | None, radius_arcsec: float, columns: Mapping[str, str]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each row's ``row_id`` or -1, and the same by position alone.

    A name decides where it can, since a logged position may be the telescope's.
    """
    positions = optional_positions(table, {role: columns[role] for role in ("ra", "dec") if role in columns})
    if name is None and positions is None:
        raise InputError(
            f"Neither names nor positions were found. {Header(table.schema).listing()} "
            "Give --column name=NAME, or --column ra=NAME --column dec=NAME."
        )
    nearest = np.full(len(table), -1)
    if positions:
        nearest = by_position(run, positions.ra_deg, positions.dec_deg, radius_arcsec)
    row_ids = nearest.copy()
    if name:
        own = Header(run.table.schema).first([name.name, *_SPELLINGS["name"]])
        # A bare "id" may just count a table's own rows.
        own_column = own.name if own and "id" not in (name.name.lower(), own.name.lower()) else None
        row_ids = by_name(run, as_text(table[name.name]).to_pylist(), own_column, nearest)
    found = np.flatnonzero(row_ids >= 0)
    row_ids[
        found[np.isnan(floats(run.rows(row_ids[found], ["ra"]), "ra"))]
    ] = -1  # Results are kept by position.
    return row_ids, nearest


def _far_apart(run: Run, row_ids: NDArray[np.int64], others: NDArray[np.int64]) -> list[int]:
    """The places at which two lists name sources that are not one object."""
    rows = np.flatnonzero((row_ids >= 0) & (others >= 0) & (row_ids != others))
    one, other = (ra_dec(run.rows(each[rows], ["ra", "dec"])) for each in (row_ids, others))
    return rows[separation_deg(*one, *other) * 3600 > SAME_OBJECT_ARCSEC].tolist()


def _one_for_each_object(run: Run, log: Log, titles: list[str]) -> Log:
    """An object may have been observed twice. The last redshift given for it stands."""
    objects = object_labels(*ra_dec(run.rows(log.row_ids, ["ra", "dec"])))
    first_rows: dict[int, int] = {}
    for row, label in enumerate(objects.tolist()):
        first = first_rows.setdefault(label, row)
        if log.classes[first] != log.classes[row]:
            raise InputError(
                f"One object is called {log.classes[first]} in {titles[first]} and {log.classes[row]} in "
                f"{titles[row]}. Keep one."
            )
        if log.redshifts[row] is not None:
            log.redshifts[first] = log.redshifts[row]
    kept = first_rows.values()
    if n_repeats := len(objects) - len(kept):
        log.notes.append(f"{n_repeats:,} rows repeat an object, which is counted once.")
    return Log(
        [log.row_ids[row] for row in kept],
        [log.classes[row] for row in kept],
        [log.redshifts[row] for row in kept],
        log.notes,
    )


class _ResultFinder:
    """Tells what was observed from what a filled-in target list still carries of the run."""

    def __init__(
        self, table: pa.Table, run: Run, row_ids: NDArray[np.int64], columns: Mapping[str, str]
    ) -> None:
        self._table, self._header, self._columns = table, Header(table.schema), columns
        self._identified = table.filter(row_ids >= 0)
        self._run, self._row_ids = run, row_ids[row_ids >= 0]

    def pick(self, role: str) -> Pick | None:
        if role in self._columns:
            return self._header.demand_all([role], self._columns).get(role)
        named = dict.fromkeys(filter(None, map(self._header.find, _SPELLINGS[role])))
        found = [pick for pick in named if self._holds_results(role, pick.name)]
        if len({tuple(_spelt(self._table[pick.name])) for pick in found}) > 1:
            raise InputError(
                f"The columns {found[0].name!r} and {found[1].name!r} could each be the observed {role}, and "
                f"they differ. Choose one with --column {role}=NAME."
            )
        return found[0] if found else None

    def _holds_results(self, role: str, name: str) -> bool:
        column = self._table[name]
        values = as_floats(column)
        is_magnitude = name.lower() == "z" and ((values > 12) & (values < 40)).sum() > (values < 12).sum()
        if is_magnitude or not any(_spelt(column)):
            return False
        if name not in self._run.table.schema.names or not len(self._row_ids):
            return True
        logged, own = self._identified[name], self._run.rows(self._row_ids, [name])[name]
        if role == "redshift":
            same = np.isclose(as_floats(logged), as_floats(own), atol=1e-4)
        else:
            same = np.array(_spelt(logged)) == np.array(_spelt(own))
        inherited = same[np.array(_spelt(logged)) != ""]
        if inherited.any() and not inherited.all():
            raise InputError(
                f"The column {name!r} mixes new values with those that the run came with. Put what was observed "
                f"in a new column and remove this one or, if every value was observed, give --column {role}={name}."
            )
        return not inherited.any()


def _spelt(column: pa.ChunkedArray) -> list[str]:
    words = as_text(column).to_pylist()
    spellings = {word: spelt_label(word or "") for word in set(words)}
    return [spellings[word] for word in words]


def _classes(column: pa.ChunkedArray, labels: Mapping[str, str]) -> list[str]:
    """One of `CLASSES` for each row; "" for no result; or the word itself if it is not understood."""
    words = _spelt(column)
    meanings = {
        word: kind for word in set(words) for kind, pattern in _KINDS.items() if pattern.fullmatch(word)
    }
    meanings |= {spelt_label(word): spelt_label(meaning) for word, meaning in labels.items()}
    return [meanings.get(word, word) for word in words]


def _redshifts(column: pa.ChunkedArray, name: str, titles: list[str], notes: list[str]) -> list[float | None]:
    """Observers mark an unsure value as ``1.21?``, ``~1.35`` or ``2.3:``, and write none as -1 or 99."""
    z, unsure, wrong = as_floats(column).tolist(), [], []
    for row, text in enumerate(as_text(column).to_pylist()):
        is_unread = math.isnan(z[row]) and bool(spelt_label(text or ""))
        if is_unread and (marked := _UNSURE_REDSHIFT.fullmatch(text)):
            z[row], is_unread = float(marked[1]), False
            unsure.append(titles[row])
        if is_unread or (z[row] > 15 and z[row] not in _NO_REDSHIFT):
            wrong.append(f"{text!r} ({titles[row]})")
    if wrong:
        raise InputError(
            f"These cells of {name!r} are no redshifts: {_listed(wrong)}. Correct them, or name another column "
            "with --column redshift=NAME."
        )
    if unsure:
        notes.append(f"Redshifts marked as unsure were loaded like the others: {_listed(unsure)}.")
    return [value if -0.1 < value <= 15 else None for value in z]
