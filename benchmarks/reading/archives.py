"""Getting a region's rows, from a real TAP service and from a large file, beside pyvo and astropy.

The rows are random. The TAP service is Debian's DaCHS, which needs root. For what a large selection asks of the
archives, see `benchmarks.reading.traffic`.
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyvo
import requests
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.table import Table

from benchmarks.harness import best_seconds, report
from tests.surveys import dachs
from vo_qsel.io.arrow.arrays import floats
from vo_qsel.io.writing import write_table
from vo_qsel.sky.regions import Cone
from vo_qsel.surveys.catalogs import open_catalog
from vo_qsel.surveys.columns.recognise import recognise
from vo_qsel.surveys.columns.sexagesimal import format_dec, format_ra
from vo_qsel.surveys.remote.cache import cache_folder


def random_rows(n_rows: int, width_deg: float) -> pa.Table:
    rng = np.random.default_rng(0)
    columns = {
        "objid": 1237652943176138869 + np.arange(n_rows),
        "ra": 150 + width_deg * (rng.random(n_rows) - 0.5),
        "dec": width_deg * (rng.random(n_rows) - 0.5),
    }
    for band in "ugriz":
        for name, mean in (("psfmag", 20), ("psfmagerr", 0.05), ("extinction", 0.1)):
            columns[f"{name}_{band}"] = (mean * rng.uniform(0.9, 1.1, n_rows)).astype(np.float32)
    return pa.table(columns)


def from_a_service() -> None:
    cone = Cone(150, 0, 0.8)
    query = (
        "SELECT * FROM archives.sdss WHERE 1 = CONTAINS(POINT('ICRS', ra, dec), CIRCLE('ICRS', 150, 0, 0.8))"
    )
    counts = []
    with dachs.running() as url:
        dachs.load_table("archives", "sdss", random_rows(100_000, 2))

        def ours() -> None:
            counts.append(len(open_catalog("sdss", f"{url}/tap#archives.sdss").fetch(cone)))

        def ours_afresh() -> None:
            shutil.rmtree(cache_folder(), ignore_errors=True)
            ours()

        def peer() -> None:
            counts.append(len(pyvo.dal.TAPService(f"{url}/tap").run_sync(query, maxrec=10**6).to_table()))

        peer_s = best_seconds(peer, 2)
        work = f"Fetch a cone of {counts[0]:,} rows from DaCHS"
        form = {"QUERY": query, "LANG": "ADQL", "MAXREC": 10**6}
        bare_s = best_seconds(lambda: requests.post(f"{url}/tap/sync", form, timeout=60).content, 2)
        note = f"the download alone takes {bare_s:.2g} s; ours also counts and caches"
        report(work, best_seconds(ours_afresh, 2), "pyvo", peer_s, note)
        report(f"{work}, again", best_seconds(ours), "pyvo", peer_s, "from the cache")
    assert len(set(counts)) == 1, counts


def from_a_file(path: Path, radius_deg: float) -> None:
    counts = []

    def ours() -> None:
        cone = Cone(150, 0, radius_deg)  # As `select` opens a catalogue: for one region, with its margin.
        counts.append(len(open_catalog("sdss", str(path), near=cone.index_ranges(0.1)).fetch(cone)))

    def peer() -> None:
        table = Table.read(path)
        distances = SkyCoord(table["ra"], table["dec"], unit="deg").separation(SkyCoord(150, 0, unit="deg"))
        counts.append(len(table[distances <= radius_deg * units.deg]))

    ours_s, peer_s = best_seconds(ours), best_seconds(peer)
    report(f"Read 2M rows of FITS and cut out a cone of {counts[0]:,}", ours_s, "astropy", peer_s)
    assert len(set(counts)) == 1, counts


def from_sexagesimal_text(n_rows: int = 20_000) -> None:
    rows = random_rows(n_rows, 100)
    ra, dec = list(map(format_ra, rows["ra"].to_pylist())), list(map(format_dec, rows["dec"].to_pylist()))
    table, found = pa.table({"ra": ra, "dec": dec}), []
    ours_s = best_seconds(lambda: found.append(floats(recognise(table).sources, "dec")))
    peer_s = best_seconds(lambda: found.append(SkyCoord(ra, dec, unit=("hourangle", "deg")).dec.deg))
    report(f"Read {n_rows:,} sexagesimal positions", ours_s, "astropy", peer_s)
    np.testing.assert_allclose(found[0], found[-1], atol=1e-10)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["VO_QSEL_HOME"] = folder
        path = Path(folder) / "sdss.fits"
        write_table(random_rows(2_000_000, 10), path)
        from_a_file(path, 0.25)
        from_a_file(path, 3)
        from_sexagesimal_text()
        from_a_service()


if __name__ == "__main__":
    main()
