"""Matching by distance, beside astropy, SciPy and STILTS, on simulated catalogues in random order."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.table import Table
from scipy.spatial import cKDTree

from benchmarks.harness import VO_QSEL, best_seconds, report, run_process
from vo_qsel.matching.by_distance import match
from vo_qsel.parallel import CORES
from vo_qsel.sky.sphere import Floats, offset, unit_vectors

RADIUS_ARCSEC = 2.0


def catalogues(n_rows: int, whole_sky: bool) -> tuple[Floats, Floats, Floats, Floats]:
    """Two lists, over the sky or 400 deg2 across RA 0, that share four fifths of their sources."""
    rng = np.random.default_rng(1)
    n_objects = n_rows * 6 // 5
    half_width, top = (180, 1) if whole_sky else (10, np.sin(np.radians(10)))
    ra = rng.uniform(-half_width, half_width, n_objects) % 360
    dec = np.degrees(np.arcsin(rng.uniform(-top, top, n_objects)))
    rows = n_objects - 1 - rng.permutation(n_rows)
    return ra[:n_rows], dec[:n_rows], *offset(ra[rows], dec[rows], *rng.normal(0, 0.3, (2, n_rows)))


def in_process(work: str, ra1: Floats, dec1: Floats, ra2: Floats, dec2: Floats) -> None:
    """The peers find each left row's nearest, which is our best1; all must find the same pairs."""
    ours = match(ra1, dec1, ra2, dec2, RADIUS_ARCSEC, "best1")
    seconds = {
        find: best_seconds(lambda find=find: match(ra1, dec1, ra2, dec2, RADIUS_ARCSEC, find))
        for find in ("best1", "best")
    }

    def check(nearest: np.ndarray, is_near: np.ndarray) -> None:
        if not np.array_equal(nearest[is_near], ours.right):
            raise RuntimeError("The peer found other pairs.")

    def with_astropy() -> None:
        one, two = SkyCoord(ra1, dec1, unit="deg"), SkyCoord(ra2, dec2, unit="deg")
        nearest, separation, _ = one.match_to_catalog_sky(two)
        check(nearest, separation <= RADIUS_ARCSEC * units.arcsec)

    def with_scipy() -> None:
        tree = cKDTree(unit_vectors(ra2, dec2), balanced_tree=False, compact_nodes=False)
        chord = 2 * np.sin(np.radians(RADIUS_ARCSEC / 3600) / 2)
        distance, nearest = tree.query(unit_vectors(ra1, dec1), distance_upper_bound=chord, workers=CORES)
        check(nearest, np.isfinite(distance))

    note = f"{len(ours.left):,} pairs; one to one takes {seconds['best']:.3g} s"
    report(work, seconds["best1"], "astropy match_to_catalog_sky", best_seconds(with_astropy), note)
    report(work, seconds["best1"], "SciPy cKDTree, tuned, on all cores", best_seconds(with_scipy), note)


def file_to_file(work: str, ra1: Floats, dec1: Floats, ra2: Floats, dec2: Floats) -> None:
    with tempfile.TemporaryDirectory() as folder:
        one, two, ours, theirs = (Path(folder, f"{name}.fits") for name in ("one", "two", "ours", "theirs"))
        for path, ra, dec in ((one, ra1, dec1), (two, ra2, dec2)):
            Table({"id": np.arange(len(ra)), "ra": ra, "dec": dec}).write(path)
        command = [VO_QSEL, "xmatch", one, two, "--radius", RADIUS_ARCSEC, "-o", ours]
        peak_mb = run_process(command)
        ours_s = best_seconds(lambda: run_process(command))
        peer = ["stilts", "tskymatch2", f"in1={one}", f"in2={two}", f"out={theirs}", f"error={RADIUS_ARCSEC}"]
        peer_s = best_seconds(lambda: run_process([*peer, "ra1=ra", "dec1=dec", "ra2=ra", "dec2=dec"]))
        our_pairs, their_pairs = (
            np.sort(table["id_1"] * len(ra2) + table["id_2"]) for table in map(Table.read, (ours, theirs))
        )
        # Where rows compete, STILTS drops some second choices that we keep (docs/matching.md).
        differing = len(np.setxor1d(our_pairs, their_pairs, assume_unique=True))
        note = f"{len(our_pairs):,} pairs, {differing} not in both; {peak_mb:.0f} MB"
        report(work, ours_s, "stilts tskymatch2", peer_s, note)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--only", choices=["field", "sky", "files"])
    options = parser.parse_args()
    size = f"{options.rows:,} x {options.rows:,} at {RADIUS_ARCSEC:g} arcsec"
    field = catalogues(options.rows, whole_sky=False)
    if options.only in (None, "field"):
        in_process(f"Match {size}, 400 deg2", *field)
    if options.only in (None, "sky"):
        in_process(f"Match {size}, whole sky", *catalogues(options.rows, whole_sky=True))
    if options.only in (None, "files"):
        if not shutil.which("stilts"):
            raise SystemExit("Install STILTS to compare whole processes.")
        file_to_file(f"xmatch {size}, FITS to FITS", *field)


if __name__ == "__main__":
    main()
