"""Fit the shipped networks. Real objects join the drawn ones, with the bands that they lack drawn for them."""

from collections.abc import Sequence
from copy import copy
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from training.deconvolution import completed
from training.labelled import BANDS, PLACE, places
from training.populations import MIMICS_RESOLVED, Known, fairness, host_shows
from training.weighting import (
    PIPELINE_FILES,
    by_step_and_cell,
    cell_of,
    step_of,
    targeted_share,
)
from vo_qsel.models.default.networks import SHIPPED, shipped_bands
from vo_qsel.models.default.prior import GALAXY, QSO, STAR, Prior
from vo_qsel.models.default.simulation.detection import observe
from vo_qsel.models.default.simulation.learning import fit_networks
from vo_qsel.models.default.simulation.lessons import Indices, Places, Simulated, Source
from vo_qsel.models.default.simulation.populations import (
    Objects,
    Sampler,
    counted_mag,
    draw_area,
    read_population,
    reddening,
)
from vo_qsel.models.default.simulation.spectra import Floats
from vo_qsel.surveys.bands import Band
from vo_qsel.surveys.photometry import MAG_PER_LN_FLUX, to_magnitude

N_DRAWS = 900
_COMPLETIONS = 4
_JITTER_MAG = 0.006


class Real:
    """A `Source` whose places are real objects. Only the measurements of ``kept`` surveys stay real."""

    def __init__(self, label: int, known: Known, bands: Sequence[Band], rng: np.random.Generator) -> None:
        self.label, self.rows, self.bands = label, known.rows, bands
        own = [PLACE[f"{band.prefix}_{band.name}"] for band in bands]
        mags = np.array([completed(label, *known[:3], rng) for _ in range(_COMPLETIONS)], np.float32)
        counted = counted_mag(mags[0, PLACE["sdss_i"]], mags[0, PLACE["ps1_y"]]).clip(12, 24.4)
        redshift = self.rows.redshift if label == QSO else np.full(len(counted), np.nan)
        self.places = Places(known.per_deg2, counted, redshift, np.zeros(len(counted)))
        self._drawn_flux = np.exp((22.5 - mags[:, own]) / MAG_PER_LN_FLUX)
        self._flux, self._error = self.rows.flux[own], self.rows.error[own]

    def with_sdss_alone(self) -> "Real":
        """Only SDSS has real measurements of every class. Any other survey's would give the class away."""
        other = copy(self)
        other._flux = np.where([[band.prefix == "sdss"] for band in self.bands], self._flux, np.nan)
        return other

    def draw(self, n_rows: int, favour: Floats, rng: np.random.Generator) -> tuple[Objects, Indices]:
        chance = self.places.per_deg2 * favour / (self.places.per_deg2 @ favour)
        chosen = np.searchsorted(chance.cumsum()[:-1], (np.arange(n_rows) + rng.random()) / n_rows)
        flux, redshift = self._flux.take(chosen, axis=1), self.places.redshift[chosen]
        is_real, slip_mag = ~np.isnan(flux), _JITTER_MAG * rng.standard_normal(flux.shape, np.float32)
        if self.label == QSO:
            dust = reddening(redshift, self.places.mag[chosen], [BANDS[PLACE["sdss_i"]], *self.bands], rng)
            slip_mag += dust[1:] - dust[0]
            is_real &= dust[0] == 0  # Its noise would be that of the wrong flux.
        flux = np.where(is_real, flux, self._drawn_flux[rng.integers(_COMPLETIONS)].take(chosen, axis=1))
        chance_extended = {QSO: host_shows(redshift), STAR: 0, GALAXY: MIMICS_RESOLVED}[self.label]
        objects = Objects(
            label=np.full(n_rows, self.label),
            redshift=redshift,
            flux=flux * np.exp(-slip_mag / MAG_PER_LN_FLUX),
            noise=np.where(is_real, self._error.take(chosen, axis=1), 0),
            area=draw_area(self.label, self.places.mag[chosen], rng.random(n_rows) < chance_extended, rng),
            per_deg2=self.places.per_deg2[chosen] / (chance[chosen] * n_rows),
        )
        return objects, chosen


class Untargeted(Simulated):
    """Simulated stars or galaxies, but for those of the colours where SDSS's spectra take over."""

    def draw(self, n_rows: int, favour: Floats, rng: np.random.Generator) -> tuple[Objects, Indices]:
        drawn, place = super().draw(n_rows, favour, rng)
        # SDSS is observed here, so that the colours which decide are the very ones shown.
        sdss = observe(drawn.in_bands(places("sdss")), BANDS[:5], rng, is_total=True)
        drawn.flux[:5], drawn.noise[:5] = sdss.flux, sdss.error
        ugriz = [
            to_magnitude(flux, flux, band.softening)[0] - band.ab_offset
            for flux, band in zip(sdss.flux, BANDS, strict=False)
        ]
        return drawn._replace(
            per_deg2=drawn.per_deg2 * (1 - targeted_share(np.array(ugriz), self.label))
        ), place


def _share_quasars(name: str, real: Real, sampler: Sampler) -> None:
    """Real quasars stand for most of the sky's where there are enough of them, and simulated ones for the rest."""
    rows, mag = real.rows, real.places.mag
    has_own = np.any([rows.has(prefix) for prefix in SHIPPED[name] or ("gaia",)], axis=0)
    worth = (
        np.where(has_own, 1, 0.08)
        * np.where(rows.has("wise"), 1.5, 1)
        * np.where(rows.is_of(*PIPELINE_FILES), 0.5, 1)
    )
    # DESI's few rows would be learnt by heart if they stood for much more.
    worth = np.where(fairness(rows) > 1, 2.5, worth)
    have = gaussian_filter(by_step_and_cell(mag, rows.redshift, worth), (0.4, 2), mode="nearest")
    real_share = 0.85 * have / (have + 3)
    per_row = real_share * sampler.counts(Prior.read()).sum(axis=2) / (have + 1e-9)
    real.places = real.places._replace(per_deg2=worth * per_row[step_of(mag), cell_of(rows.redshift)])
    shares = sampler.population.shares * (1 - real_share[..., None])
    sampler.population = sampler.population._replace(shares=shares)


def sources_of(name: str, folder: Path, known: list[Known], seed: int) -> tuple[list[Source], list[Source]]:
    """Those for classes, and those for redshifts."""
    bands, rng = shipped_bands(name), np.random.default_rng(seed)
    quasars, *others = (
        Sampler(label, read_population(label, folder), bands) for label in (QSO, STAR, GALAXY)
    )
    real = Real(QSO, known[QSO], bands, rng)
    _share_quasars(name, real, quasars)
    for_classes: list[Source] = [Simulated(quasars), real.with_sdss_alone()]
    for each in others:
        if "sdss" in SHIPPED[name]:
            for_classes += [
                Untargeted(each),
                Real(each.label, known[each.label], bands, rng).with_sdss_alone(),
            ]
        else:
            for_classes.append(Simulated(each))
    return for_classes, [Simulated(quasars), real]


def fit_shipped(name: str, folder: Path, known: list[Known], seed: int, n_draws: int = N_DRAWS) -> None:
    networks = fit_networks(shipped_bands(name), *sources_of(name, folder, known, seed), seed, n_draws)
    np.savez(folder / f"{name}.npz", **networks.to_arrays())
