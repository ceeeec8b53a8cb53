"""How much of the sky each object with a spectrum stands for, in objects per square degree."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from scipy.spatial import cKDTree
from scipy.special import expit

from training.labelled import PLACE, Rows
from vo_qsel.models.default.prior import QSO, STAR, Prior
from vo_qsel.models.default.simulation.populations import CELL_WIDTH, CELL_Z, MAG_EDGES, N_CELLS, STEP_MAG

Z_RANGE_EDGES = (2.2, 3.5)
# Differences of the counts published with XDQSO (Bovy et al. 2011), in the three ranges of redshift.
_COUNTS_I = np.arange(16.5, 22)
_COUNTS = np.diff([
    [0.046, 0.33, 1.78, 8.4, 28.1, 72, 144],
    [0.008, 0.043, 0.24, 1.24, 5.8, 20.6, 53],
    [0.003, 0.010, 0.039, 0.15, 0.55, 2.0, 6.4],
])  # fmt: skip
_DECLINE_PER_Z = (1.3, 1.9)
"""Of the log of the counts within the two higher ranges, where the samples have gaps that the sky has not."""

_MIXED_FILES = ("sdss_psf", "sdss_model", "boss_targets", "sdss_wise_first")
"""Those that took their quasars and their other objects from one list of spectra."""
PIPELINE_FILES = ("sdss_model", "sdss_dered", "sdss_psf", "griz_wise_quasars")
"""Their redshifts come from the pipeline alone, and some are wrong."""
_HEAVIEST = 6.0
_NEIGHBOURS = 30
WHITE_DWARF_WEIGHT = 2.0
"""The mixed files hold white dwarfs too, so this counts them more than twice: a quasar near their colours must
earn its probability. It was chosen on the validation cells."""


def step_of(mag: NDArray) -> NDArray[np.intp]:
    return np.searchsorted(MAG_EDGES[1:-1], mag)


def cell_of(redshift: NDArray) -> NDArray[np.intp]:
    return (np.log1p(redshift) / CELL_WIDTH).astype(np.intp)


def counts_per_step(label: int) -> NDArray[np.float64]:
    return np.exp(Prior.read().ln_density(STEP_MAG)[label]) * np.diff(MAG_EDGES)


def _range_shares(i: NDArray) -> NDArray[np.float64]:
    return np.array([np.interp(i, _COUNTS_I, share) for share in _COUNTS / _COUNTS.sum(axis=0)])


def by_step_and_cell(mag: NDArray, redshift: NDArray, weight: NDArray | None = None) -> NDArray[np.float64]:
    place = step_of(mag) * N_CELLS + cell_of(redshift)
    return np.bincount(place, weight, len(STEP_MAG) * N_CELLS).reshape(-1, N_CELLS).astype(float)


def redshift_shares(quasars: Rows) -> NDArray[np.float64]:
    """(magnitude steps, cells): the sky's mix of redshifts. Below z = 2.2 its shape is the samples' own."""
    z_range, near = np.searchsorted(Z_RANGE_EDGES, CELL_Z), quasars[quasars.redshift < 3]
    seen = by_step_and_cell(near.i0, near.redshift)
    shapes = [
        gaussian_filter(seen, (0.7, 3), mode="nearest")
        + 1e-4 * gaussian_filter(seen, (3, 6), mode="nearest", truncate=8)
    ]
    shapes += [np.exp(-decline * CELL_Z) * (1 + CELL_Z) * np.ones_like(seen) for decline in _DECLINE_PER_Z]
    shares = np.zeros_like(seen)
    for index, (shape, wanted) in enumerate(zip(shapes, _range_shares(STEP_MAG), strict=True)):
        shape = shape * (z_range == index)
        shares += shape * (wanted / shape.sum(axis=1))[:, None]
    return gaussian_filter1d(shares, 2, axis=1)


def dropout(ugriz: NDArray) -> NDArray[np.float64]:
    """From 0 to 1: whether a source is off the stellar locus as a quasar beyond z = 3 is, and bright.

    The three wedges are for Lyman alpha absorption in u, in g and in r.
    """
    u, g, r, i, z = ugriz
    margin = np.max([
        np.min([u - g - 1.5, 0.44 * (u - g) - 0.56 - (g - r), 0.3 - (r - i)], axis=0),
        np.min([u - g - 0.5, g - r - 0.7, 0.44 * (g - r) - 0.22 - (r - i), 0.7 - (r - i)], axis=0),
        np.min([g - r - 1.4, r - i - 0.6, 0.52 * (r - i) - 0.26 - (i - z)], axis=0),
    ], axis=0)  # fmt: skip
    return np.nan_to_num(expit(margin / 0.02) * expit((20.4 - i) / 0.1))


def targeted_share(ugriz: NDArray, label: int) -> NDArray[np.float64]:
    """How far spectra alone describe the stars or galaxies of these magnitudes, from 0 to 1.

    SDSS and BOSS took spectra of point sources with an ultraviolet excess, and of dropouts, without regard
    to what they were. Of extended sources they took the bright, blue ones and many of the reddest.
    """
    u, g, _, i, _ = ugriz
    if label == STAR:
        return np.maximum(expit((0.7 - (u - g)) / 0.03) * expit((22.3 - u) / 0.2), dropout(ugriz))
    return np.maximum(expit((0.8 - (u - g)) / 0.03) * expit((19.1 - i) / 0.15), 0.9 * dropout(ugriz))


def trusted(rows: Rows) -> Rows:
    """Leave out unusable photometry, and quasars whose pipeline redshift their colours rule out."""
    u, g, r = rows.ugriz[:3]
    # The Lyman limit and forest leave no such quasar this blue.
    too_blue = ((rows.redshift > 3.7) & (u - r < 1.2) & (u < 23.5)) | (
        (rows.redshift > 4.7) & (g - r < 1.2) & (g < 23.5)
    )
    # Nearly all of the pipeline's highest redshifts are mistakes.
    too_blue |= (rows.redshift > 4.6) & rows.is_of(*PIPELINE_FILES)
    wrong = (rows.label == QSO) & (too_blue | (rows.redshift < 0.02) | (rows.redshift > 7.5))
    n_clear = (rows.flux > 4 * rows.error).sum(axis=0)
    has_gaps = rows.has("sdss") & (np.isnan(rows.flux[:5]).sum(axis=0) > 1)
    rows = rows[(n_clear >= 2) & ~has_gaps & ~wrong & (rows.i0 > 11)]
    # Gaia's G misses much of a host galaxy, which its wider apertures for BP and RP take in.
    gaia = [PLACE[f"gaia_{band}"] for band in ("g", "bp", "rp")]
    is_resolved = (rows.extended == 1) | (
        rows.flux[gaia[0]] < 0.7 * np.sqrt(np.abs(rows.flux[gaia[1]] * rows.flux[gaia[2]]))
    )
    return rows.without(gaia[:1], is_resolved).without(gaia, rows.extended == 1)


def _quasar_weights(quasars: Rows) -> NDArray[np.float64]:
    """What each spectrum stands for, given how many of its magnitude and range of redshift the sky has."""
    i, share, step = quasars.i0, quasars.share(), 0.05
    z_range, place = (
        np.searchsorted(Z_RANGE_EDGES, quasars.redshift),
        np.clip((i - 13) / step, 0, 239).astype(int),
    )
    per_mag, weights = np.exp(Prior.read().ln_density(i)[QSO]), np.empty(len(quasars))
    for index, wanted in enumerate(_range_shares(i)):
        rows = z_range == index
        have = gaussian_filter1d(np.bincount(place[rows], share[rows], 240) / step, 1.5)
        weights[rows] = wanted[rows] / have[place[rows]]
    # Where the samples are thinnest, a few rows must not stand for everything.
    spectra_per_mag = np.exp(
        np.interp(i, [14, 16, 17, 18.5, 21, 22, 24], np.log([60, 900, 4e3, 2e4, 2e4, 6e3, 1e3]))
    )
    return per_mag * np.minimum(weights, _HEAVIEST / spectra_per_mag)


def mimic_weights(rows: Rows) -> NDArray[np.float64]:
    """Weigh each star and galaxy that SDSS took a spectrum of like the quasars that it resembles.

    Targets were chosen by colour and magnitude, so a star was as likely to get a spectrum as a quasar that
    looks the same. This gives the right number of white dwarfs and other mimics. It leaves out nearly all
    ordinary stars and galaxies, which the unlabelled sky supplies.
    """
    weights, is_usable = np.zeros(len(rows)), ~np.isnan(rows.ugriz).any(axis=0) & (rows.i0 < 22)
    is_quasar, mixed = rows.label == QSO, rows.is_of(*_MIXED_FILES) & is_usable
    weights[mixed & ~is_quasar] = _like_neighbours(rows[mixed & ~is_quasar], rows[mixed & is_quasar])
    dwarfs = rows.is_of("white_dwarfs") & is_usable
    weights[dwarfs] = WHITE_DWARF_WEIGHT * _like_neighbours(rows[dwarfs], rows[is_usable].of("dr5_quasars"))
    return weights


def _like_neighbours(others: Rows, quasars: Rows) -> NDArray[np.float64]:
    def place(rows: Rows) -> NDArray:
        colours = 2 * np.arcsinh(2 * (-np.diff(rows.ugriz.clip(0, 25), axis=0).T - [0.3, 0.2, 0.1, 0.1]))
        return np.c_[colours * [1, 1, 1, 0.5], 4 * rows.i0]

    _, nearest = cKDTree(place(quasars)).query(place(others), _NEIGHBOURS, eps=1)
    return _quasar_weights(quasars)[nearest].mean(axis=1) * others.share()
