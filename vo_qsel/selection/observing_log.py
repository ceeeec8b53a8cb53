"""Reading a table of observed classes and redshifts, and finding its objects in a run."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.errors import InputError
from vo_qsel.models.labels import BL_LAC, OTHER, QUASAR, STAR, spelt_label
from vo_qsel.selection.designations import named_box
from vo_qsel.selection.repeats import SAME_OBJECT_ARCSEC
from vo_qsel.sky.matching import match
from vo_qsel.sky.sphere import separation_deg
from vo_qsel.store.records import Run
from vo_qsel.tables.arrays import ra_dec
from vo_qsel.tables.columns import Header, Pick, as_floats, as_text
from vo_qsel.tables.positions import optional_positions

CLASSES = (QUASAR, STAR, "GALAXY", BL_LAC, OTHER)

_SPELLINGS = {
    "name": (
        "name",
        "object",
        "target",
        "designation",
        "iau_name",
        "target_name",
        "object_name",
        "objname",
        "id",
    ),
    "class": (
        "obs_class",
        "observed_class",
        "class",
        "classification",
        "type",
        "spectype",
        "result",
        "spec_class",
    ),
    "redshift": ("obs_z", "z_obs", "redshift", "z_spec", "spec_z", "z"),
}
_ALSO_MEANS = {"WD": STAR, "WHITE DWARF": STAR, "BAL": QUASAR, "BAL QSO": QUASAR, "BALQSO": QUASAR}


class Log(NamedTuple):
    """One entry for each of the run's sources that the table classifies."""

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
    name = _name_column(header, columns)
    row_ids = _identify(table, run, name, radius_arcsec, columns)
    finder = _ResultFinder(table, run, row_ids, columns)
    picks = {"name": name, "class": finder.pick("class"), "redshift": finder.pick("redshift")}
    if picks["class"] is None:
        raise InputError(
            f"No column holds observed classes: one that is empty, or came with the run, does not count. "
            f"{header.listing()} Fill in a column named obs_class, or give --column class=NAME."
        )
    classes = _classes(table[picks["class"].name], labels)
    redshifts = _redshifts(table, picks["redshift"])

    taken = ", ".join(f"{role}={pick}" for role, pick in picks.items() if pick)
    notes = [f"Columns taken: {taken}."]
    if blank := classes.count(""):
        notes.append(f"Rows with no class, which stay among the targets: {blank:,}.")
    if lost := [row + 1 for row, word in enumerate(classes) if word and row_ids[row] < 0]:
        message = (
            f"{len(lost):,} rows match no source of {run.name}, by name or within {radius_arcsec:g} arcsec"
        )
        if len(lost) == len(classes) - blank:
            raise InputError(
                f"{message}. Check the run and the names, or give positions and a larger --radius."
            )
        notes.append(
            f"{message}, and were not loaded: rows {', '.join(map(str, lost[:20]))}{'...' * (len(lost) > 20)}."
        )

    entries: dict[int, tuple[str, float | None]] = {}
    for row, (row_id, word, z) in enumerate(zip(row_ids.tolist(), classes, redshifts, strict=True), 1):
        if word and row_id >= 0:
            before, z_before = entries.get(row_id, (word, None))
            if before != word:
                raise InputError(
                    f"Row {row} calls an object {word}, and an earlier row calls it {before}. Keep one."
                )
            entries[row_id] = (word, z_before if z is None else z)
    return Log(list(entries), [word for word, _ in entries.values()], [z for _, z in entries.values()], notes)


def _name_column(header: Header, columns: Mapping[str, str]) -> Pick | None:
    if "name" in columns:
        return header.demand_all(["name"], columns).get("name")
    return header.first(_SPELLINGS["name"])


class _ResultFinder:
    """Tells what was observed from what a filled-in target list still carries of the run."""

    def __init__(
        self, table: pa.Table, run: Run, row_ids: NDArray[np.int64], columns: Mapping[str, str]
    ) -> None:
        self._table, self._header, self._columns = table, Header(table.schema), columns
        self._identified = table.filter(row_ids >= 0)
        self._of_run = run.rows(row_ids[row_ids >= 0])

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
        if name not in self._of_run.schema.names or not len(self._of_run):
            return True
        logged, own = self._identified[name], self._of_run[name]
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
    return [spelt_label(word or "") for word in as_text(column).to_pylist()]


def _classes(column: pa.ChunkedArray, labels: Mapping[str, str]) -> list[str]:
    meanings = _ALSO_MEANS | {spelt_label(word): spelt_label(meaning) for word, meaning in labels.items()}
    classes = [meanings.get(word, word) for word in _spelt(column)]
    if unclear := sorted(set(classes) - {"", *CLASSES}):
        raise InputError(
            f"It is not clear what these classes mean: {', '.join(map(repr, unclear[:12]))}. Say so for each, as in "
            f"--label '{unclear[0]}=QSO', with one of {', '.join(CLASSES)}, or with nothing for no result."
        )
    return classes


def _redshifts(table: pa.Table, pick: Pick | None) -> list[float | None]:
    if pick is None:
        return [None] * len(table)
    z = as_floats(table[pick.name])
    for row, text in enumerate(as_text(table[pick.name]).to_pylist()):
        if (z[row] > 15 and z[row] not in (99, 999, 9999)) or (np.isnan(z[row]) and spelt_label(text or "")):
            raise InputError(
                f"Row {row + 1} has {text!r} in {pick.name!r}, which is no redshift. Correct it, or name another "
                "column with --column redshift=NAME."
            )
    return [value if -0.1 < value <= 15 else None for value in z.tolist()]  # -1 and 99 mean none


def _identify(
    table: pa.Table, run: Run, name: Pick | None, radius_arcsec: float, columns: Mapping[str, str]
) -> NDArray[np.int64]:
    """Each row's ``row_id``, or -1. A name decides where it can, since a logged position may be the telescope's."""
    positions = optional_positions(table, {role: columns[role] for role in ("ra", "dec") if role in columns})
    if name is None and positions is None:
        raise InputError(
            f"Neither names nor positions were found. {Header(table.schema).listing()} "
            "Give --column name=NAME, or --column ra=NAME --column dec=NAME."
        )
    sources = run.sources(["ra", "dec"])
    ra, dec = ra_dec(sources)
    row_ids = np.full(len(table), -1)
    if positions:
        pairs = match(positions.ra_deg, positions.dec_deg, ra, dec, radius_arcsec, "best1")
        row_ids[pairs.left] = pairs.right
    if name:
        names = as_text(table[name.name])
        for row, found in _by_name(names, run, name.name, ra, dec).items():
            apart_deg = separation_deg(ra[found[0]], dec[found[0]], ra[found], dec[found])
            if not (apart_deg * 3600 > SAME_OBJECT_ARCSEC).any():
                row_ids[row] = found[0]
            elif row_ids[row] not in found:
                raise InputError(
                    f"Row {row + 1}: the name {names[row].as_py()!r} fits {len(found)} sources of {run.name}. "
                    "Give a longer name, or its position."
                )
    row_ids[np.isin(row_ids, np.flatnonzero(np.isnan(ra)))] = -1  # Results are kept by position.
    return row_ids


def _by_name(
    names: pa.ChunkedArray, run: Run, column: str, ra: NDArray[np.floating], dec: NDArray[np.floating]
) -> dict[int, list[int]]:
    """The sources that each row's name fits: as a designation, else in the run's own column of names."""
    boxes = {row: box for row, name in enumerate(names.to_pylist()) if name and (box := named_box(name))}
    rows, corners = (
        list(boxes),
        np.array([(box.ra_min, box.dec_min) for box in boxes.values()]).reshape(-1, 2),
    )
    found: dict[int, list[int]] = {}
    near = match(corners[:, 0] % 360, corners[:, 1], ra, dec, 17.0, "all")  # A second of RA is up to 15″.
    for margin_deg in (0.0, SAME_OBJECT_ARCSEC / 3600):  # A name that was rounded falls just outside.
        settled = set(found)
        for row, source in zip(np.take(rows, near.left).tolist(), near.right.tolist(), strict=True):
            if row not in settled and boxes[row].contains(ra[[source]], dec[[source]], margin_deg)[0]:
                found.setdefault(row, []).append(source)
    asked = pa.table({"name": names, "row": np.arange(len(names))})
    own = Header(run.table.schema).first([column, *_SPELLINGS["name"]])
    # A bare "id" may just count a table's own rows.
    if own and "id" not in (column.lower(), own.name.lower()):
        known = pa.table({"name": as_text(run.sources([own.name])[0]), "row_id": np.arange(len(ra))})
        for pair in asked.join(known, "name", join_type="inner").to_pylist():
            if pair["row"] not in boxes:
                found.setdefault(pair["row"], []).append(pair["row_id"])
    return found
