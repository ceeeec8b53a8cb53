"""The processor time that recognising a wide table adds to a call from Python."""

import time

import numpy as np
from astropy.table import Table

from vo_qsel.io.via_astropy.from_astropy import on_demand
from vo_qsel.surveys.columns.recognise import pick_columns
from vo_qsel.surveys.declaration import declarations_read_once

N_ROWS, N_COLUMNS, N_CALLS = 100, 300, 50


def wide_table() -> Table:
    """Simulated rows of SDSS, 2MASS, WISE and Gaia, among many other columns."""
    rng = np.random.default_rng(0)
    magnitudes = [
        *"ugriz",
        *(f"psfMag_{band}" for band in "ugriz"),
        "Jmag",
        "Hmag",
        "Kmag",
        "w1mpro",
        "w2mpro",
    ]
    small = [f"{kind}_{band}" for kind in ("psfMagErr", "extinction") for band in "ugriz"]
    columns = {
        name: rng.uniform(15, 20, N_ROWS) for name in ("ra", "dec", "parallax", "pmra", "pmdec", *magnitudes)
    }
    columns |= {name: rng.uniform(0.01, 0.2, N_ROWS) for name in (*small, "redshift")}
    columns |= {"objID": 1237652943176138869 + np.arange(N_ROWS), "type": np.full(N_ROWS, 6)}
    columns["class"] = rng.choice(["QSO", "STAR"], N_ROWS)
    return Table(
        columns | {f"other_{number}": rng.random(N_ROWS) for number in range(N_COLUMNS - len(columns))}
    )


def main() -> None:
    table, times_ms = wide_table(), []
    with declarations_read_once():
        for _ in range(N_CALLS):
            rows, start = on_demand(table), time.process_time()
            reading = pick_columns(rows)
            times_ms.append(1e3 * (time.process_time() - start))
    assert [survey.name for survey in reading.surveys] == ["sdss", "2mass", "wise", "gaia"]
    print(
        f"Recognise {N_ROWS} rows of {N_COLUMNS} columns: a median of {np.median(times_ms):.1f} ms of processor "
        f"time, and {times_ms[0]:.0f} ms for the first call"
    )


if __name__ == "__main__":
    main()
