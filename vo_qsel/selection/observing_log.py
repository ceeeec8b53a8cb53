"""Reading a table of observed classes and redshifts, and finding its objects in a run."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.errors import InputError
from vo_qsel.models.labels import BL_LAC, OTHER, QUASAR, STAR, spelt_label
from vo_qsel.selection.designations import named_box
from vo_qsel.sky.matching import match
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
    picks = {role: _pick(table, header, role, columns) for role in _SPELLINGS}
    if picks["class"] is None:
        raise InputError(
            f"No column of observed classes was found. {header.listing()} Give --column class=NAME."
        )
    classes = _classes(table[picks["class"].name], labels)
    redshifts = _redshifts(table, picks["redshift"])
    row_ids = _identify(table, run, picks["name"], radius_arcsec, columns)

    taken = ", ".join(f"{role}={pick}" for role, pick in picks.items() if pick)
    notes = [f"Columns taken: {taken}."]
    if blank := classes.count(""):
        notes.append(f"{blank:,} rows have no class: they stay among the targets.")
    if lost := [row + 1 for row, word in enumerate(classes) if word and row_ids[row] < 0]:
        message = (
            f"{len(lost):,} rows match no source of {run.name}, by name or within {radius_arcsec:g} arcsec"
        )
        if len(lost) == len(classes) - blank:
            raise InputError(f"{message}. Check the run, or give a larger --radius.")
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


def _pick(table: pa.Table, header: Header, role: str, columns: Mapping[str, str]) -> Pick | None:
    """A target list that was filled in still has our empty ``spec_class``, so empty columns are passed over."""
    if role in columns:
        return header.demand(role, columns[role]) if columns[role] else None
    for pick in filter(None, map(header.find, _SPELLINGS[role])):
        is_magnitude = pick.name.lower() == "z" and (
            header.find("i") or header.find("r") or pick.unit == "mag"
        )
        if table[pick.name].null_count < len(table) and not is_magnitude:
            return pick
    return None


def _classes(column: pa.ChunkedArray, labels: Mapping[str, str]) -> list[str]:
    meanings = _ALSO_MEANS | {spelt_label(word): spelt_label(meaning) for word, meaning in labels.items()}
    words = [spelt_label(word or "") for word in as_text(column).to_pylist()]
    classes = [meanings.get(word, word) for word in words]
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
            if len(found) > 1 and row_ids[row] not in found:
                raise InputError(
                    f"Row {row + 1}: the name {names[row].as_py()!r} fits {len(found)} sources of {run.name}. "
                    "Give its full name, or its position."
                )
            row_ids[row] = found[0] if len(found) == 1 else row_ids[row]
    return row_ids


def _by_name(
    names: pa.ChunkedArray, run: Run, column: str, ra: NDArray[np.floating], dec: NDArray[np.floating]
) -> dict[int, list[int]]:
    """The sources that each row's name fits: as a designation, else in the run's own column of that name."""
    boxes = {row: box for row, name in enumerate(names.to_pylist()) if name and (box := named_box(name))}
    rows, corners = (
        list(boxes),
        np.array([(box.ra_min, box.dec_min) for box in boxes.values()]).reshape(-1, 2),
    )
    found: dict[int, list[int]] = {}
    near = match(corners[:, 0] % 360, corners[:, 1], ra, dec, 16.0, "all")  # A second of RA is up to 15″.
    for left, right in zip(near.left.tolist(), near.right.tolist(), strict=True):
        if boxes[rows[left]].contains(ra[[right]], dec[[right]])[0]:
            found.setdefault(rows[left], []).append(right)
    # A bare "id" may count the log's own rows, and must not be taken for the run's.
    if column in run.table.schema.names and column.lower() != "id":
        own = pa.table({"name": as_text(run.sources([column])[column]), "row_id": np.arange(len(ra))})
        asked = pa.table({"name": names, "row": np.arange(len(names))})
        for pair in asked.join(own, "name", join_type="inner").to_pylist():
            if pair["row"] not in boxes:
                found.setdefault(pair["row"], []).append(pair["row_id"])
    return found
