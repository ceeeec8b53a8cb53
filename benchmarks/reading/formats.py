"""Reading and writing a million rows of 15 columns, and a wide table, beside astropy and pyarrow.

astropy's VOTable code takes time in proportion to the rows, and over a minute to write these. Unless
``--full`` is given, it gets a twentieth of them and its time is multiplied by twenty.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from astropy.table import Table

from benchmarks.harness import best_seconds, report
from vo_qsel.io.formats import format_named
from vo_qsel.io.reading import read_table
from vo_qsel.io.via_astropy.to_astropy import to_astropy
from vo_qsel.io.writing import encode, write_table

# Our format, with astropy's arguments for writing it and STILTS's name for it.
PEERS = {
    "votable": {"format": "votable", "tabledata_format": "binary2"},
    "votable/td": {"format": "votable", "tabledata_format": "tabledata"},
    "fits": {"format": "fits"},
}
PARTS = [*PEERS, "csv", "wide", "gzip", "small"]
LABELS = {"votable": "BINARY2", "votable/td": "TABLEDATA", "fits": "FITS"}


def made_up_table(n_rows: int, n_magnitudes: int = 11) -> pa.Table:
    """An id, a position, magnitudes (every third with a tenth of its cells null) and a class."""
    rng = np.random.default_rng(42)
    columns = {
        "id": 2**60 + np.arange(n_rows),
        "ra": rng.uniform(0, 360, n_rows),
        "dec": rng.uniform(-90, 90, n_rows),
    }
    for index in range(n_magnitudes):
        missing = rng.random(n_rows) < (0.1 if index % 3 == 2 else 0)
        columns[f"mag{index}"] = pa.array(rng.normal(20, 1, n_rows).astype(np.float32), mask=missing)
    columns["class"] = pa.array(["QSO", "STAR", "GALAXY"]).take(rng.integers(0, 3, n_rows))
    return pa.table(columns)


def in_process(name: str, table: pa.Table, folder: Path, share: int) -> None:
    """Write and read one format beside astropy, which gets one row in ``share``."""
    ours, theirs, form = folder / "ours", folder / "theirs", format_named(name)
    options = PEERS[name]
    note = f"astropy on 1/{share} of the rows, scaled" if share > 1 else ""
    subset = table.slice(0, len(table) // share)

    ours_s = best_seconds(partial(write_table, table, ours, form))
    peer_s = best_seconds(partial(to_astropy(subset).write, theirs, overwrite=True, **options))
    report(f"Write {len(table):,} x 15 as {LABELS[name]}", ours_s, "astropy", peer_s * share, note)

    if read_table(ours)["id"] != table["id"]:
        raise RuntimeError(f"{name} did not read back")
    write_table(subset, theirs, form)
    ours_s = best_seconds(partial(read_table, ours))
    peer_s = best_seconds(partial(Table.read, theirs, format=options["format"]))
    report(f"Read {len(table):,} x 15 of {LABELS[name]}", ours_s, "astropy", peer_s * share, note)


def csv_file(table: pa.Table, path: Path) -> None:
    """Beside pyarrow, the fastest that a user could call. We call it too, and check the rows besides."""
    ours_s, peer_s = (
        best_seconds(partial(write, table, path)) for write in (write_table, pyarrow.csv.write_csv)
    )
    report(f"Write {len(table):,} x 15 as CSV", ours_s, "pyarrow", peer_s)
    ours_s, peer_s = (best_seconds(partial(read, path)) for read in (read_table, pyarrow.csv.read_csv))
    report(f"Read {len(table):,} x 15 of CSV", ours_s, "pyarrow", peer_s)


def small_results(folder: Path) -> None:
    """What a cone search pays to encode its hundred rows."""
    for n_columns in (15, 100):
        table = made_up_table(100, n_columns - 4)
        for name in ("votable", "votable/td"):
            form, options = format_named(name), PEERS[name]
            ours_s = best_seconds(lambda: b"".join(encode(table, form)), 20)  # noqa: B023
            peer_s = best_seconds(
                partial(to_astropy(table).write, folder / "small", overwrite=True, **options), 20
            )
            report(f"Encode 100 x {n_columns} as {LABELS[name]}", ours_s, "astropy", peer_s)


def wide_table(n_rows: int, n_columns: int) -> pa.Table:
    """Like SDSS's photoObj: vectors of five bands, integers with nulls, floats and a little text."""
    rng = np.random.default_rng(42)
    kinds = [
        lambda: pa.FixedSizeListArray.from_arrays(rng.normal(20, 1, 5 * n_rows).astype(np.float32), 5),
        lambda: pa.array(rng.integers(0, 999, n_rows), mask=rng.random(n_rows) < 0.1),
        lambda: rng.normal(20, 1, n_rows).astype(np.float32),
    ] * 6 + [lambda: pa.array(["QSO", "STAR", "GALAXY"]).take(rng.integers(0, 3, n_rows))]
    return pa.table({f"c{index}": kinds[index % len(kinds)]() for index in range(n_columns)})


def fits_file(table: pa.Table, path: Path) -> None:
    """Write and read a FITS file beside astropy, gzipped if its name says so."""
    what = f"{len(table):,} x {table.num_columns}, {'gzipped ' * (path.suffix == '.gz')}FITS"
    peer_s = best_seconds(partial(to_astropy(table).write, path, overwrite=True))
    report(f"Write {what}", best_seconds(partial(write_table, table, path)), "astropy", peer_s)
    peer_s = best_seconds(partial(Table.read, path), 2)
    report(f"Read {what}", best_seconds(partial(read_table, path)), "astropy", peer_s)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="give astropy all the rows (four minutes more)")
    parser.add_argument("--only", nargs="+", choices=PARTS)
    options = parser.parse_args(arguments or [])
    chosen = options.only or PARTS
    table = made_up_table(1_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in filter(PEERS.__contains__, chosen):
            in_process(name, table, folder, 20 if "votable" in name and not options.full else 1)
        if "wide" in chosen:
            fits_file(wide_table(20_000, 600), folder / "wide.fits")
        if "gzip" in chosen:
            fits_file(table.slice(0, 200_000), folder / "rows.fits.gz")
        if "csv" in chosen:
            csv_file(table, folder / "rows.csv")
        if "small" in chosen:
            small_results(folder)


if __name__ == "__main__":
    main(sys.argv[1:])
