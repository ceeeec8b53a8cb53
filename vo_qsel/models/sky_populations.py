"""The colours of each class on the sky, as Gaussian mixtures that can be drawn from."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vo_qsel.models.network import Floats
from vo_qsel.models.prior import CLASSES
from vo_qsel.models.sky_features import asinh_mag, typical_noise_nmgy

KNOTS_I = np.arange(14.0, 24.0, 0.5)
"""The magnitudes at which a mixture's weights are given."""
NOISE_FACTORS = (1.0, 1.0, 1.6)
"""For each class, relative to a point source: a galaxy's light is spread over more sky."""
_DEPTH_SCATTER = 0.15  # in the log of the noise, from seeing and moonlight


class Population(NamedTuple):
    """A mixture in the noiseless, dereddened fluxes of u, g, r and z over that of i."""

    means: NDArray[np.float64]
    covariances: NDArray[np.float64]
    weights: NDArray[np.float64]
    """(`KNOTS_I`, components)."""

    def draw(self, i: NDArray[np.floating], noise_factor: float, rng: np.random.Generator) -> Floats:
        """(bands, rows): the magnitudes that SDSS would measure for objects of true magnitude ``i``."""
        n_rows, n_components = len(i), len(self.means)
        # Rounding at random interpolates between the knots.
        knot = (np.interp(i, KNOTS_I, np.arange(len(KNOTS_I))) + rng.random(n_rows)).astype(np.intp)
        drawn = np.searchsorted(self.weights.cumsum(), knot + rng.random(n_rows))
        component = drawn % n_components
        ratios = rng.standard_normal((n_rows, 4), np.float32)
        for k, root in enumerate(np.linalg.cholesky(self.covariances)):
            members = np.flatnonzero(component == k)
            ratios[members] = self.means[k] + ratios[members] @ root.T
        flux = np.insert(np.abs(ratios.T), 3, 1, axis=0) * (10 ** (0.4 * (22.5 - i))).astype(np.float32)
        depth = noise_factor * np.exp(_DEPTH_SCATTER * rng.standard_normal(n_rows, np.float32))
        return asinh_mag(
            flux + depth * typical_noise_nmgy(flux) * rng.standard_normal(flux.shape, np.float32)
        )


def read_populations(folder: Path) -> list[Population]:
    """One for each of `CLASSES`."""
    with np.load(folder / "populations.npz") as arrays:
        return [Population(*(arrays[f"{name}_{part}"] for part in Population._fields)) for name in CLASSES]
