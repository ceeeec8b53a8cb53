"""Match probabilities: their speed and their errors beside NWAY, their agreement with macauff, and their calibration.

NWAY needs pandas, so install ``nway`` in an environment of its own and put ``nway.py`` on the PATH.
"""

import argparse
import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from astropy.io import fits
from astropy.table import Table

from benchmarks.crossmatching.xray_lists import counterparts
from benchmarks.harness import SHARED_DATA, VO_QSEL, best_seconds, report, run_process
from tests.sky.skies import as_set, calibration_error, crossmatch, field, macauff_pairs, scattered
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.io.reading import read_table
from vo_qsel.matching.coverage import is_inside_coverage
from vo_qsel.matching.identify import false_match_rate, identify
from vo_qsel.sky.regions import Cone
from vo_qsel.sky.sphere import offset

RADIUS_ARCSEC = 5
COMPLETENESS = 0.67

_TIME_NWAY = """
import sys, time, nwaylib
from astropy.io import fits
tables = []
for path in sys.argv[3:]:
    rows, header = fits.getdata(path, header=True)
    ra, dec, error = (rows[name].astype(float) for name in ("RA", "DEC", "pos_err"))
    tables.append(dict(name=header["EXTNAME"], ra=ra, dec=dec, error=error, area=header["SKYAREA"],
                       mags=[], magnames=[], maghists=[]))
start = time.perf_counter()
nwaylib.nway_match(tables, float(sys.argv[1]), float(sys.argv[2]), logger=nwaylib.NullOutputLogger())
print(time.perf_counter() - start)
"""


def beside_nway(work: str, tables: list[pa.Table], area_deg2: float, truth: set, with_library: bool) -> None:
    """Time both on two FITS files of ID, RA, DEC and pos_err, and compare their pairs with ``truth``."""
    nway = shutil.which("nway.py")
    if not nway:
        raise SystemExit(__doc__)

    def agreement(one: np.ndarray, two: np.ndarray, p: np.ndarray) -> str:
        likely = as_set(np.asarray(one)[p > 0.5], np.asarray(two)[p > 0.5])
        return f"{len(likely):,} above 0.5, with {len(likely & truth) / len(truth):.1%} of the reference"

    # NWAY caches its pairs in the working folder; a second run there would be timed without its search.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        one, two, ours, theirs = (Path(folder, f"{name}.fits") for name in ("A", "B", "ours", "theirs"))
        for path, table in zip((one, two), tables, strict=True):
            hdu = fits.table_to_hdu(Table({name: table[name].to_numpy() for name in table.schema.names}))
            hdu.name, hdu.header["SKYAREA"] = path.stem, area_deg2
            hdu.writeto(path)
        command = [VO_QSEL, "xmatch", one, two, "--radius", RADIUS_ARCSEC, "--probabilities", "-o", ours]
        ours_s = best_seconds(lambda: run_process(command))
        options = ["--radius", RADIUS_ARCSEC, "--prior-completeness", COMPLETENESS, "--out", theirs]
        peer_s = best_seconds(lambda: run_process([nway, one, ":pos_err", two, ":pos_err", *options]))
        mine, peers = Table.read(ours), fits.getdata(theirs)
        note = (
            f"ours: {agreement(mine['ID_1'], mine['ID_2'], mine['p_match'])}; "
            f"NWAY: {agreement(peers['A_ID'], peers['B_ID'], peers['p_any'] * peers['p_i'])}"
        )
        report(f"{work}, FITS to FITS", ours_s, "nway.py", peer_s, note)
        ours_s = best_seconds(lambda: crossmatch(*tables, radius_arcsec=RADIUS_ARCSEC, probabilities=True))
        if with_library:
            shutil.rmtree("cache", ignore_errors=True)
            python = Path(nway).resolve().with_name("python")
            timing = [python, "-c", _TIME_NWAY, str(RADIUS_ARCSEC), str(COMPLETENESS), one, two]
            peer_s = float(
                subprocess.run(timing, capture_output=True, text=True, check=True).stdout.split()[-1]
            )
            report(f"{work}, in process", ours_s, "nwaylib.nway_match", peer_s)
        else:
            print(f"{work}: ours takes {ours_s:.3g} s in process")


def pole() -> None:
    tables = [
        read_table(SHARED_DATA / "fields" / f"pole_{name}.parquet")
        .select([identifier, "ra", "dec", "pos_err"])
        .rename_columns(["ID", "RA", "DEC", "pos_err"])
        for name, identifier in (("gaia", "source_id"), ("catwise", "cntr"))
    ]
    area_deg2 = Cone(0, 0, 0.555).area_deg2
    beside_nway(
        "Probabilities, Gaia x CatWISE at the pole", tables, area_deg2, macauff_pairs(SHARED_DATA), True
    )


def simulated() -> None:
    """Six times the pole field's area, at its densities."""
    rng, cone = np.random.default_rng(0), Cone(150, 20, 1.4)
    ra, dec = scattered(rng, 326_000, (cone.ra_deg, cone.dec_deg), cone.radius_deg)
    tables = []
    for objects in (rng.permutation(80_000), 26_000 + rng.permutation(300_000)):
        error = rng.uniform(0.05, 0.4, len(objects))
        seen = offset(ra[objects], dec[objects], *rng.normal(0, error, (2, len(objects))))
        tables.append(pa.table([objects, *seen, error], names=["ID", "RA", "DEC", "pos_err"]))
    truth = {(number, number) for number in range(26_000, 80_000)}
    beside_nway("Probabilities, 80,000 x 300,000 simulated", tables, cone.area_deg2, truth, False)


def pipeline() -> None:
    primary, other = field(2_000_000, 200_000, 190_000, 5.6, (0.1, 0.2))
    positions = [table[name].to_numpy() for table in (primary, other) for name in ("ra", "dec")]
    identifying = best_seconds(lambda: identify(primary, other, radius_arcsec=2, counterpart_fraction=0.1))
    covering = best_seconds(lambda: is_inside_coverage(*positions, 6))
    print(f"2,000,000 x 200,000 simulated: identify {identifying:.3g} s, coverage {covering:.3g} s")


def calibration() -> None:
    """Each field is large enough to put over a thousand pairs in every tenth of probability."""

    def show(work: str, p_match: np.ndarray, is_true: np.ndarray, shifted_rate: float) -> None:
        print(
            f"{work}: worst of ten bins is off by {calibration_error(p_match, is_true):.3f}; "
            f"{1 - is_true.mean():.2%} of pairs are wrong, and shifts give {shifted_rate:.2%}"
        )

    for name, sizes, radius_deg, errors in (
        ("moderate", (2_000_000, 2_000_000, 1_000_000), 5, (0.4, 0.7)),
        ("crowded", (300_000, 400_000, 210_000), 1, (0.5, 1)),
    ):
        left, right = field(*sizes, radius_deg, errors, seed=7)
        for find in ("best", "best1"):
            table = crossmatch(left, right, radius_arcsec=4, find=find, probabilities=True)
            is_true = table["object_1"].to_numpy() == table["object_2"].to_numpy()
            rate = float(TableInfo.of(table.schema).provenance["false_match_rate"])
            show(f"xmatch --find {find}, {name}", table["p_match"].to_numpy(), is_true, rate)
        prior = {"counterpart_fraction": sizes[2] / sizes[0], "systematic_arcsec": 0}
        found = identify(left, right, radius_arcsec=4, reach_arcmin=radius_deg / 3 + 1, **prior)
        matched = found.index >= 0
        is_true = right["object"].to_numpy()[found.index] == left["object"].to_numpy()
        rate = false_match_rate(len(left), matched.sum(), found.chance.sum())
        show(f"identify, {name}", found.p_match[matched], is_true[matched], rate)


def main() -> None:
    parts = {part.__name__: part for part in (calibration, counterparts, pipeline, pole, simulated)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(parts))
    only = parser.parse_args().only
    for name, part in parts.items():
        if only in (None, name):
            part()


if __name__ == "__main__":
    main()
