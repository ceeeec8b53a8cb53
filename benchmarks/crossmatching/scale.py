"""Whole processes on simulated HATS catalogues of 5M x 1M and 50M x 10M rows, and LSDB beside them.

    LSDB_PYTHON=/path/to/its/python python -m benchmarks.crossmatching.scale [--work NAME ...] [--millions 5 50]

LSDB needs pandas, so it lives in an environment of its own. The larger size needs 25 GB of disk.
"""

import argparse
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import VO_QSEL, report, run_process
from tests.scale.clusters import running_cluster
from tests.scale.layouts import HATS_INDEX, write_hats
from vo_qsel.parallel import CORES
from vo_qsel.simulate.sky import simulate_sky
from vo_qsel.sky import healpix, sphere
from vo_qsel.sky.regions import Cone

LSDB_SCRIPT = Path(__file__).with_name("lsdb_script.py")
WORK = ("xmatch", "lsdb", "select", "classify", "table", "publish", "folders", "cluster")
ORDER, CELL_ROWS = 3, 833_334
"""15,500 sources a square degree, much as in SDSS, whatever the size: a larger catalogue covers more sky."""


def prepare(folder: Path, millions: int) -> None:
    """A fifth as many 2MASS rows as SDSS rows, and 70% of them counterparts."""
    pools = simulate_sky(Cone(150.0, 30.0, 1.5), seed=0, surveys=("sdss", "2mass")).catalogs
    optical = pools["sdss"].select(
        ["sdss_type", *(f"psf_{x}{band}" for x in ("", "err_") for band in "ugriz")]
    )
    infrared = pools["2mass"].select([f"{band}_{part}" for band in "jhk" for part in ("mag", "err")])
    rng, shift, twomass = np.random.default_rng(0), healpix.shift_to(ORDER), []

    def rows_at(ra: np.ndarray, dec: np.ndarray, pool: pa.Table) -> pa.Table:
        drawn = pool.take(rng.integers(len(pool), size=len(ra)))
        return drawn.add_column(0, "dec", pa.array(dec)).add_column(0, "ra", pa.array(ra))

    def sdss() -> Iterator[pa.Table]:
        for cell in range(round(millions * 1e6 / CELL_ROWS)):
            index = np.sort(rng.integers(cell << shift, cell + 1 << shift, CELL_ROWS))
            ra, dec = healpix.cell_centres(index, healpix.MAX_ORDER)
            seen = rng.choice(CELL_ROWS, CELL_ROWS // 5, replace=False)
            spread_arcsec = np.where(rng.random(len(seen)) < 0.7, 0.2, 60)
            moved = sphere.offset(ra[seen], dec[seen], *rng.normal(0, spread_arcsec, (2, len(seen))))
            twomass.append(rows_at(*moved, infrared))
            ids = pa.array(np.arange(CELL_ROWS) + cell * CELL_ROWS + 1)
            yield rows_at(ra, dec, optical).add_column(0, "sdss_id", ids).add_column(0, HATS_INDEX, [index])

    write_hats(folder / "sdss", sdss(), 1_000_000, ORDER)
    write_hats(folder / "2mass", [pa.concat_tables(twomass)], 1_000_000)


def timed(command: list[object]) -> tuple[float, float]:
    """Seconds, and the peak memory of the largest process in MB."""
    os.sync()  # or this command would wait for the disk to take what the last one wrote
    start = time.perf_counter()
    memory_mb = run_process(command)
    return time.perf_counter() - start, memory_mb


def timed_on_cluster(command: list[object], scratch: Path) -> tuple[float, float]:
    """`timed`, with a Dask worker on loopback for each core."""
    with running_cluster(Path(tempfile.mkdtemp(dir=scratch))) as dask:
        for _ in range(CORES):
            dask.add_worker()
        seconds, memory_mb = timed([*command, "--scheduler", dask.address])
        reports = (Path(f"/proc/{worker.pid}/status").read_text() for worker in dask.workers)
        return seconds, max(memory_mb, *(int(text.split("VmHWM:")[1].split()[0]) / 1024 for text in reports))


def measure(inputs: Path, scratch: Path, millions: int, work: list[str]) -> Iterator[tuple[str, float]]:
    sdss, twomass, out = inputs / "sdss", inputs / "2mass", scratch / "out.parquet"
    select = ["select", "--all-sky", "--offline", "-o", out, f"--catalog=2mass={twomass}"]
    commands = {
        "xmatch": ["xmatch", sdss, twomass, "--find=best1", "-o", out],
        "select": [*select, f"--catalog=sdss={sdss}"],
        "classify": ["classify", sdss, "-o", out],
        "table": ["select", "--table", sdss, "--offline", "-o", out, f"--catalog=2mass={twomass}"],
        "publish": ["publish", sdss, "--name=sdss"],
        # Without the catalogue's own description these are plain files, which must be copied in sky order.
        "folders": ["xmatch", sdss / "dataset", twomass / "dataset", "--find=best1", "-o", out],
    }
    commands["cluster"] = commands["xmatch"]
    size = f"{millions}M x {millions / 5:g}M rows"
    for name in (name for name in commands if name in work):
        command = [VO_QSEL, *commands[name]]
        seconds, memory_mb = timed_on_cluster(command, scratch) if name == "cluster" else timed(command)
        note = f"{memory_mb:.0f} MB, {seconds / millions:.2f} s a million"
        if out in command:
            note += f", {pq.read_metadata(out).num_rows:,} rows out"
        print(f"| `{name}`, {size} | {seconds:.3g} s | | | | {note} |", flush=True)
        shutil.rmtree(scratch / "home", ignore_errors=True)
        yield name, seconds
        if name == "xmatch" and "lsdb" in work:
            (theirs := scratch / f"lsdb{millions}").mkdir()
            peer_s, _ = timed([os.environ["LSDB_PYTHON"], LSDB_SCRIPT, sdss, twomass, theirs])
            n_pairs = sum(pq.read_metadata(path).num_rows for path in theirs.iterdir())
            report(
                f"`xmatch`, {size}", seconds, "LSDB", peer_s, f"LSDB, with no margin cache: {n_pairs:,} rows"
            )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="*", choices=WORK, default=WORK[:3])
    parser.add_argument("--millions", nargs="+", type=int, default=[5, 50])
    parser.add_argument("--inputs", type=Path, help="Keep the catalogues here, for the next time.")
    options = parser.parse_args(arguments)
    if "lsdb" in options.work and "LSDB_PYTHON" not in os.environ:
        parser.error("Set LSDB_PYTHON to a Python that has lsdb, or leave lsdb out of --work.")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["VO_QSEL_HOME"] = str(Path(scratch) / "home")
        seconds = []
        for millions in options.millions:
            inputs = (options.inputs or Path(scratch)) / f"{millions}M"
            if not (inputs / "2mass" / "hats.properties").exists():
                prepare(inputs, millions)
            seconds.append(dict(measure(inputs, Path(scratch), millions, options.work)))
    times_the_rows = options.millions[-1] / options.millions[0]
    for name in seconds[0] if len(seconds) > 1 else ():
        ratio = seconds[-1][name] / seconds[0][name]
        print(f"`{name}`: {times_the_rows:g} times the rows take {ratio:.1f} times the time.")


if __name__ == "__main__":
    main()
