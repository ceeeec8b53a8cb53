"""Target lists as telescopes and image viewers read them."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from vo_qsel.errors import InputError
from vo_qsel.selection.designations import designation
from vo_qsel.tables.metadata import TableInfo
from vo_qsel.tables.sexagesimal import format_dec, format_ra
from vo_qsel.tables.writing import check_output, write_atomically, write_table

_NEEDED = ["name", "ra", "dec", "priority", "p_qso", "z_phot", "r0", "is_control"]


def _is_simulated(targets: pa.Table) -> bool:
    return "simulated" in TableInfo.of(targets.schema).provenance


def starlist(targets: pa.Table) -> Iterator[str]:
    """Keck's format: a name of 15 characters, the position from column 17, then keywords and a comment."""
    for row in targets.select(_NEEDED).to_pylist():
        position = f"{format_ra(row['ra'], 3)} {format_dec(row['dec'], 2)}".replace(":", " ")
        remarks = [row["name"], f"priority {row['priority']}", f"p_qso {row['p_qso']:.2f}"]
        remarks += [f"{name} {row[name]:.2f}" for name in ("z_phot", "r0") if row[name] is not None]
        remarks += ["control"] * row["is_control"] + ["SIMULATED"] * _is_simulated(targets)
        yield f"{designation(row['ra'], row['dec'], short=True)} {position} 2000.0 # {', '.join(remarks)}\n"


def ds9_regions(targets: pa.Table) -> Iterator[str]:
    yield "# Region file format: DS9 version 4.1\n"
    if _is_simulated(targets):
        yield "# These targets are simulated.\n"
    yield "icrs\n"
    for row in targets.select(_NEEDED).to_pylist():
        colour = "cyan" if row["is_control"] else "green"
        yield f'circle({row["ra"]:.7f},{row["dec"]:.7f},5") # color={colour} text={{{row["name"]}}}\n'


TEXT_FORMS: dict[str, Callable[[pa.Table], Iterator[str]]] = {
    ".starlist": starlist,
    ".lst": starlist,
    ".txt": starlist,
    ".reg": ds9_regions,
}


def check_targets_output(path: Path) -> None:
    try:
        if path.suffix.lower() not in TEXT_FORMS:
            check_output(path)
    except InputError as error:
        raise InputError(f"{error} For a starlist, end it in .starlist; for DS9 regions, in .reg.") from error


def write_targets(targets: pa.Table, path: Path) -> None:
    if lines := TEXT_FORMS.get(path.suffix.lower()):
        write_atomically(map(str.encode, lines(targets)), path)
    else:
        write_table(targets, path)
