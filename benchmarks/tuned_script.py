"""The fastest peer that we know how to write with astropy, SciPy and scikit-learn.

    python tuned_script.py classify|xmatch|select MODEL OUT SDSS 2MASS

It loads boosted trees that were fitted beforehand, matches with a kd-tree on all cores, and imports only what
each work needs. It checks nothing, gives no redshifts or match probabilities, and stores no run.
"""

import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table, hstack


def features(sdss: Table) -> np.ndarray:
    magnitudes = np.column_stack([sdss[f"psfMag_{band}"] for band in "ugriz"])
    return np.column_stack([np.diff(magnitudes), magnitudes[:, 2]])


def unit_vectors(table: Table) -> np.ndarray:
    ra, dec = (np.radians(np.asarray(table[name])) for name in ("ra", "dec"))
    return np.column_stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])


def nearest(sdss: Table, twomass: Table) -> tuple[np.ndarray, np.ndarray]:
    """Which SDSS rows have a 2MASS row within 2 arcsec, and its index."""
    from scipy.spatial import cKDTree

    tree = cKDTree(unit_vectors(twomass), balanced_tree=False, compact_nodes=False)
    distance, index = tree.query(unit_vectors(sdss), distance_upper_bound=np.radians(2 / 3600), workers=-1)
    found = np.isfinite(distance)
    return found, np.where(found, index, 0)


def classify(model: Any, sdss: Table, twomass: Table | None = None) -> Table:
    scored = Table(sdss, copy=False)
    scored["p_qso"] = model.predict_proba(features(sdss))[:, 1]
    return scored


def xmatch(model: Any, sdss: Table, twomass: Table) -> Table:
    found, index = nearest(sdss, twomass)
    return hstack([sdss[found], twomass[index[found]]], metadata_conflicts="silent")


def select(model: Any, sdss: Table, twomass: Table) -> Table:
    scored = classify(model, sdss)
    chosen = scored[(scored["p_qso"] >= 0.5) & (scored["type"] == 6) & (scored["psfMag_i"] < 21)]
    found, index = nearest(chosen, twomass)
    counterparts = Table(twomass[index], masked=True)
    for column in counterparts.itercols():
        column.mask |= ~found
    candidates = hstack([chosen, counterparts], metadata_conflicts="silent")
    candidates.sort("p_qso", reverse=True)
    return candidates


def main(work: str, model_file: str, out: str, sdss_file: str, twomass_file: str) -> None:
    model = None if work == "xmatch" else pickle.loads(Path(model_file).read_bytes())
    twomass = None if work == "classify" else Table.read(twomass_file)
    globals()[work](model, Table.read(sdss_file), twomass).write(out, overwrite=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
