"""Quasars, stars and galaxies as mixtures of spectra, and objects drawn from them at the sky's counts."""

from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vo_qsel.models.default.prior import CLASSES, GALAXY, QSO, STAR, WEIGHTS, Prior
from vo_qsel.models.default.redshift import BIN_WIDTH, N_BINS
from vo_qsel.models.default.simulation.spectra import (
    GALAXY_KNOTS_UM,
    STAR_KNOTS_UM,
    Floats,
    Terms,
    magnitudes,
    observed_terms,
    quasar_terms,
    responses,
    smc_extinction,
)
from vo_qsel.models.network import Singles
from vo_qsel.parallel import kernel
from vo_qsel.surveys.bands import Band
from vo_qsel.surveys.declaration import built_in
from vo_qsel.surveys.photometry import MAG_PER_LN_FLUX, NANOMAGGY_MAG

MAG_EDGES = np.arange(12, 24.6, 0.5)
"""Of the steps in `counted_mag` that each have their own mixture."""
CELL_WIDTH, N_CELLS = BIN_WIDTH / 2, 2 * N_BINS
"""The same in ln(1 + z), for quasars."""
STEP_MAG = (MAG_EDGES[1:] + MAG_EDGES[:-1]) / 2
CELL_Z = np.expm1((np.arange(N_CELLS) + 0.5) * CELL_WIDTH)
_ALL_MAG = (MAG_EDGES[0], MAG_EDGES[-1])
_GRID_MAG = np.arange(MAG_EDGES[0], MAG_EDGES[-1] + 0.005, 0.01)
COUNTED_BANDS = (built_in("sdss").bands["i"], built_in("ps1").bands["y"])
BAND_SCATTER_MAG = (0.02, 0.012, 0.025)
"""For each class, what smooth spectra leave out of each band."""
_LIGHT_LOST_MAG = np.array([0.28, 0.2, 0.55], np.float32)
"""What SDSS's PSF magnitude misses of an extended member of each class, at i = 21."""
_SMALLEST_GALAXY = 0.08
_REDDENED_SHARE = ([19, 21.5], [0.04, 0.1])
"""By magnitude. Dust moves a quasar to where quasars are more, and their counts rise most steeply at the bright end."""


class Objects(NamedTuple):
    """Rows are the last axis of every array."""

    label: NDArray[np.intp]
    redshift: Floats
    flux: Singles
    """(bands, rows), in nanomaggies, with no Galactic dust."""
    noise: Singles
    """What each flux holds already: 0, unless it was really measured."""
    area: Singles
    """On the sky, as a multiple of that of a star's image in SDSS: 0 for a point source."""
    per_deg2: Floats
    """How many objects each row stands for."""

    def take(self, rows: NDArray) -> "Objects":
        arrays: list[NDArray] = [array[..., rows] for array in self]
        return Objects(*arrays)

    def in_bands(self, places: list[int]) -> "Objects":
        return self._replace(flux=self.flux[places], noise=self.noise[places])

    def lost_mag(self, aperture_loss: Singles | float = 1.0) -> Singles:
        """The light that falls outside a band's aperture, by default that of SDSS's PSF magnitudes."""
        return _LIGHT_LOST_MAG[self.label] * np.log2(1 + aperture_loss * self.area)


def joined(parts: Sequence[Objects]) -> Objects:
    return Objects(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


def counted_mag(i: Floats, y: Floats) -> Floats:
    """The magnitude by which objects are counted: i, except for those so red that they have next to none."""
    return np.minimum(i, y + 1)


@cache
def terms_of(label: int) -> list[Terms]:
    """Those of each redshift cell. Stars and galaxies have one."""
    if label != QSO:
        return [observed_terms(STAR_KNOTS_UM if label == STAR else GALAXY_KNOTS_UM)]
    return [quasar_terms(z) for z in CELL_Z]


class Population(NamedTuple):
    """Gaussian components in the amplitudes of a spectrum's terms."""

    means: Floats
    covariances: Floats
    shares: Floats
    """(magnitude steps, redshift cells, components). Each step's shares sum to 1."""
    resolved: Floats
    """Likewise, the chance of being extended."""


def read_population(label: int, folder: Path = WEIGHTS) -> Population:
    with np.load(folder / "populations.npz") as arrays:
        return Population(*(arrays[f"{CLASSES[label]}_{part}"].astype(float) for part in Population._fields))


def in_bands(
    label: int, means: Floats, covariances: Floats, bands: Sequence[Band]
) -> tuple[Floats, Floats, Floats]:
    """For each cell and component: the mean magnitudes, their covariance, and their slopes with the amplitudes."""
    curves = responses(bands)
    mean, slopes = map(
        np.array, zip(*(magnitudes(terms, means, curves) for terms in terms_of(label)), strict=True)
    )
    is_same = np.equal.outer(*[[band.filter for band in bands]] * 2)
    scatter = BAND_SCATTER_MAG[label] ** 2 * is_same + 1e-6 * np.eye(len(bands))
    return mean, slopes @ covariances @ slopes.swapaxes(-1, -2) + scatter, slopes


class Sampler:
    """Draws members of one class, as the given bands would see them with no noise."""

    def __init__(self, label: int, population: Population, bands: Sequence[Band]) -> None:
        self.label, self.population, self.bands = label, population, bands
        mean, covariance, _ = in_bands(label, *population[:2], [*COUNTED_BANDS, *bands])
        self._mean = mean.reshape(-1, mean.shape[-1]).astype(np.float32)
        self._root = np.linalg.cholesky(covariance).reshape(*self._mean.shape, -1).astype(np.float32)

    def counts(self, prior: Prior, mag_range: tuple[float, float] = _ALL_MAG) -> Floats:
        """Objects per square degree at each place in ``shares``."""
        at_edges = np.interp(MAG_EDGES.clip(*mag_range), _GRID_MAG, self._brighter(prior))
        return np.diff(at_edges)[:, None, None] * self.population.shares

    def _brighter(self, prior: Prior) -> Floats:
        return np.exp(prior.ln_density(_GRID_MAG)[self.label], dtype=float).cumsum() * 0.01

    def draw(
        self,
        n_rows: int,
        prior: Prior,
        rng: np.random.Generator,
        mag_range: tuple[float, float] = _ALL_MAG,
        favour: Floats | float = 1.0,
        reddened_share: float | None = None,
    ) -> tuple[Objects, NDArray[np.intp]]:
        """Objects in no order, and the place of each in the flattened ``shares``.

        Each place is drawn ``favour`` times as often as the sky has it, which ``per_deg2`` makes up for.
        """
        shares, counts, brighter = (
            self.population.shares,
            self.counts(prior, mag_range),
            self._brighter(prior),
        )
        at_edges = np.interp(MAG_EDGES.clip(*mag_range), _GRID_MAG, brighter)
        chance = (counts * favour).ravel() / (counts * favour).sum()
        place = rng.permutation(np.repeat(np.arange(len(chance)), rng.multinomial(n_rows, chance)))
        step, component = np.divmod(place, shares[0].size)
        wanted = np.interp(at_edges[step] + np.diff(at_edges)[step] * rng.random(n_rows), brighter, _GRID_MAG)

        normal = rng.standard_normal((n_rows, self._mean.shape[1]), np.float32)
        mag = np.ascontiguousarray(_scatter(self._mean, self._root, component, normal).T)
        redshift = np.expm1((component // shares.shape[2] + rng.random(n_rows)) * CELL_WIDTH)
        if self.label == QSO:
            mag += reddening(redshift, wanted, [*COUNTED_BANDS, *self.bands], rng, reddened_share)
        mag = mag[2:] + (wanted - counted_mag(mag[0], mag[1])).astype(np.float32)
        flux = np.exp((NANOMAGGY_MAG - mag) / MAG_PER_LN_FLUX)
        is_extended = rng.random(n_rows) < self.population.resolved.ravel()[place]
        objects = Objects(
            label=np.full(n_rows, self.label),
            redshift=redshift if self.label == QSO else np.full(n_rows, np.nan),
            flux=flux,
            noise=np.zeros_like(flux),
            area=draw_area(self.label, wanted, is_extended, rng),
            per_deg2=counts.ravel()[place] / (chance[place] * max(n_rows, 1)),
        )
        return objects, place


@lru_cache(maxsize=12)
def shipped_sampler(label: int, bands: tuple[Band, ...]) -> Sampler:
    return Sampler(label, read_population(label), bands)


def reddening(
    redshift: Floats, mag: Floats, bands: Sequence[Band], rng: np.random.Generator, share: float | None = None
) -> Singles:
    """(bands, rows): magnitudes lost to dust near the quasar, in the few that colour selections left out."""
    # Dust hides a distant quasar more, since we see its ultraviolet. Those that stay in a survey have less.
    is_reddened = rng.random(len(mag)) < (np.interp(mag, *_REDDENED_SHARE) if share is None else share)
    ebv = is_reddened * rng.gamma(4, 0.15, len(mag)).clip(0, 1.2) / (1 + redshift)
    wavelengths_um = np.array([[band.wavelength_um] for band in bands], np.float32)
    rest_um = (wavelengths_um / (1 + redshift).astype(np.float32)).astype(np.float32)
    return (ebv * smc_extinction(rest_um)).astype(np.float32)


def draw_area(label: int, mag: Floats, is_extended: NDArray[np.bool_], rng: np.random.Generator) -> Singles:
    """Brighter objects are larger. Some faint galaxies are smaller than the seeing, but Gaia resolves them all."""
    area = is_extended * np.exp(0.35 * (21 - mag) + 0.9 * rng.standard_normal(len(mag)))
    return area.clip(_SMALLEST_GALAXY * (label == GALAXY), 40).astype(np.float32)


@kernel(fastmath=True)
def _scatter(mean: Singles, root: Singles, component: NDArray[np.intp], normal: Singles) -> Singles:
    drawn = np.empty_like(normal)
    for row, k in enumerate(component):
        for band in range(normal.shape[1]):
            total = mean[k, band]
            for other in range(band + 1):
                total += root[k, band, other] * normal[row, other]
            drawn[row, band] = total
    return drawn
