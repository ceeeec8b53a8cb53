"""The peer: what an astronomer would write with astropy and scikit-learn.

python plain_script.py N_JOBS TRAINING OUT SDSS [2MASS]
"""

import sys

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import Table, hstack
from sklearn.neighbors import KNeighborsClassifier


def colours_and_r(table: Table, prefix: str) -> np.ndarray:
    u, g, r, i, z = (np.asarray(table[prefix + band], float) for band in "ugriz")
    return np.column_stack([u - g, g - r, r - i, i - z, r])


def main(n_jobs: str, training_file: str, out: str, sdss_file: str, twomass_file: str | None = None) -> None:
    training, sdss = Table.read(training_file), Table.read(sdss_file)
    model = KNeighborsClassifier(11, n_jobs=int(n_jobs)).fit(
        colours_and_r(training, "psfMag_"), training["class"] == "QSO"
    )
    sdss["p_qso"] = model.predict_proba(colours_and_r(sdss, "psf_"))[:, 1]
    if twomass_file:
        twomass = Table.read(twomass_file)
        index, separation, _ = SkyCoord(sdss["ra"], sdss["dec"]).match_to_catalog_sky(
            SkyCoord(twomass["ra"], twomass["dec"])
        )
        matched = Table(twomass[index], masked=True)
        for column in matched.itercols():
            column.mask |= separation.arcsec > 2
        sdss = hstack([sdss, matched], metadata_conflicts="silent")
        sdss = sdss[(sdss["p_qso"] >= 0.5) & (sdss["sdss_type"] == 6) & (sdss["psf_i"] < 21)]
        sdss.sort("p_qso", reverse=True)
    sdss.write(out, overwrite=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
