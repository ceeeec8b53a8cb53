"""Fit each class's spectra to all of its samples together, and mix the components as the sky does."""

from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from scipy.special import expit, logsumexp

from training.deconvolution import Gaussians, completed, deconvolve, ln_stray, one_pass, smoothed_shares
from training.fields import FIELD_CONE, bright_point_sources, field_detections, m67_stars
from training.labelled import PLACE, Rows, places, stacked
from training.weighting import (
    cell_of,
    counts_per_step,
    mimic_weights,
    redshift_shares,
    step_of,
    targeted_share,
    trusted,
)
from vo_qsel.models.default.prior import CLASSES, GALAXY, QSO, STAR, Prior
from vo_qsel.models.default.simulation.populations import (
    CELL_Z,
    N_CELLS,
    STEP_MAG,
    Population,
    counted_mag,
    terms_of,
)
from vo_qsel.models.default.simulation.spectra import GALAXY_KNOTS_UM, REST_KNOTS_UM, STAR_KNOTS_UM

_ITERATIONS = 40
_FIELD_NOISE = 1.35
"""The field was imaged in poor conditions: its repeats scatter by more than their errors."""
_STRAY_SHARE = {STAR: 0.1, GALAXY: 0.03}
_ACTIVE_STARS_PER_DEG2 = 0.5
_LRG_TARGETS_PER_DEG2 = 60
MIMICS_RESOLVED = 0.95
_DESI_QUASARS_PER_DEG2 = 200
_BLUE_GALAXY_SHARE = ([21, 22.5, 24], [0, 0.06, 0.25])
"""By magnitude. It gives about twice the density of DESI's emission-line targets with g − r < 0.3."""
_RARE_COMPACT_SHARE = 0.55
"""Of the galaxies that DESI took for points. The others are ordinary ones that are smaller than the seeing."""
_USUAL_QUASAR = [
    1.5,
    0.9,
    0.55,
    0.4,
    0.3,
    0.2,
    0.05,
    -0.05,
    -0.05,
    0.1,
    0.05,
    -0.05,
    -0.15,
    -0.25,
    -0.45,
    -0.85,
    -1.35,
    -1.8,
    -2.2,
    -2.6,
]
"""A first guess at the continuum, in AB magnitudes at `REST_KNOTS_UM`."""


class Known(NamedTuple):
    """Real objects of a class, with what is needed to draw the bands that they lack."""

    rows: Rows
    mixture: Gaussians
    memberships: NDArray
    per_deg2: NDArray


class Sample(NamedTuple):
    """Rows that shape some components. Those with a weight also say how common each component is."""

    rows: Rows
    weight: NDArray | float = 0.0
    """For ordinary objects, the sample's share of the mix. For a rare kind, each row's density on the sky."""
    resolved: float = 0.0
    ln_others: NDArray | float = -np.inf


class Kind(NamedTuple):
    """Members of a class that are fitted together. Rare kinds are kept apart, or their wide components would
    take the noisiest ordinary rows, and with them a share of the sky far above their own."""

    samples: list[Sample]
    n_components: int
    counts: Literal["ordinary", "sampled", "bright", "nearby"] = "sampled"
    """Ordinary objects make up the rest of the class's counts. Nearby ones fill space evenly, bright ones
    end with their sample, and others go on beyond it as faint stars do."""


def _smooth(knots_um: NDArray, *scales: tuple[float, float]) -> NDArray:
    """The covariance of random curves, each with a size in magnitudes and a length in ln λ."""
    apart = np.subtract.outer(np.log(knots_um), np.log(knots_um))
    return sum(size**2 * np.exp(-0.5 * (apart / length) ** 2) for size, length in (*scales, (0.01, 1e-3)))


def _some(rows: Rows, most: int, rng: np.random.Generator) -> Rows:
    return rows[rng.permutation(len(rows))[:most]]


def fit_quasars(rows: Rows, rng: np.random.Generator) -> tuple[Population, Known]:
    # Of samples that need a 2MASS detection, only the brightest are not biased by that.
    rows = rows[(rows.label == QSO) & ~rows.is_of("ugriz_wise_library", "gaia_wise_xray")]
    rows = rows.without(
        places("twomass"), rows.is_of("dr16_quasars", "sdss_2mass_wise") & (rows.i0 > 17.3)
    ).merged()
    n_lines = terms_of(QSO)[0].shapes.shape[1] - len(REST_KNOTS_UM) - 2
    lines = 0.1**2 + 0.08**2 * np.eye(n_lines)
    start = Gaussians(
        np.r_[_USUAL_QUASAR, np.zeros(n_lines + 2)],
        block_diag(_smooth(REST_KNOTS_UM, (0.5, 0.9), (0.12, 0.2)), 4 * lines, 0.2**2, 0.4**2),
    )
    within = block_diag(_smooth(REST_KNOTS_UM, (0.25, 0.8), (0.05, 0.15)), lines, 0.12**2, 0.3**2)

    # Rows with SDSS alone are many, and say least.
    n_surveys = sum(rows.has(prefix) for prefix in ("sdss", "ps1", "legacy", "gaia", "wise"))
    is_fitted = (
        (n_surveys > 1)
        | ~rows.has("sdss")
        | (rng.random(len(rows)) < np.where(rows.redshift > 2.5, 0.8, 0.3))
    )
    fitted = rows[is_fitted]
    weight, stray = (
        np.where((fitted.redshift > 4.8) | fitted.is_of("legacy_desi"), 4.0, 1.0),
        ln_stray(rows, 1e-4),
    )
    mixture, found = deconvolve(
        QSO, fitted, cell_of(fitted.redshift), weight, stray[is_fitted], start, within, 24, _ITERATIONS
    )
    step, cell = step_of(rows.i0), cell_of(rows.redshift)
    shares = smoothed_shares(step[is_fitted], cell[is_fitted], found.memberships, N_CELLS, 3.0)
    memberships = one_pass(QSO, rows, mixture, shares[step, cell], np.zeros(len(rows)), stray).memberships
    shares = (
        smoothed_shares(step, cell, memberships * fairness(rows)[:, None], N_CELLS, 3.0)
        * redshift_shares(rows)[..., None]
    )
    resolved = np.broadcast_to(host_shows(CELL_Z)[:, None], shares.shape)
    fits = memberships.sum(axis=1) > 0.5
    return Population(*mixture, shares, resolved), Known(
        rows[fits], mixture, memberships[fits], np.zeros(fits.sum())
    )


def fairness(quasars: Rows) -> NDArray:
    """DESI chose its quasars by their infrared light too, so its few faint ones are the fairest that we have."""
    return np.where(quasars.is_of("legacy_desi"), 20.0, 1.0)


def host_shows(redshift: NDArray) -> NDArray:
    """The chance that a quasar is extended."""
    return 0.9 * expit((0.42 - redshift) / 0.11)


def _ln_quasar_density(rows: Rows, quasars: Population) -> NDArray:
    terms = []
    for cell in range(20, 130, 6):
        at_z = replace(rows, redshift=np.full(len(rows), CELL_Z[cell]))
        shares = quasars.shares[step_of(rows.i0), cell - 3 : cell + 3].sum(axis=1)
        total, nothing = shares.sum(axis=1), np.zeros(len(rows))
        terms.append(
            one_pass(QSO, at_z, Gaussians(*quasars[:2]), shares / total[:, None], nothing, nothing).ln_density
            + np.log(total)
        )
    return logsumexp(terms, axis=0)


def _untargeted(rows: Rows, label: int) -> Rows:
    return rows[(targeted_share(rows.ugriz, label) < 0.5) & (rows.i0 > 14.2)]


def _noisier(rows: Rows, factor: float) -> Rows:
    return replace(rows, error=np.hypot(factor * rows.error, 0.015 * np.nan_to_num(rows.flux)))


def _desi(rows: Rows, label: int) -> tuple[Rows, NDArray[np.bool_], NDArray]:
    """DESI's spectra of a class, which of them were quasar targets, and their densities."""
    desi = rows.of("legacy_desi")
    if not len(desi):
        return desi, np.zeros(0, bool), np.zeros(0)
    # It observed most of its quasar targets, and fewer of the others.
    is_target, is_of_class = desi.column("desi_target"), desi.label == label
    # The pipeline misses one quasar in ten. A bright point that it calls a galaxy, or a star in spite of being a
    # target, is nearly always such a mistake.
    is_of_class &= ~((desi.extended == 0) & (desi.i0 < 20.3) & (is_target | (label == GALAXY)))
    per_deg2 = np.where(is_target, 1, 2.5) * _DESI_QUASARS_PER_DEG2 / (desi.label == QSO).sum()
    return desi[is_of_class], is_target[is_of_class], per_deg2[is_of_class]


def _is_warm(rows: Rows) -> NDArray[np.bool_]:
    """Redder in W1 − W2 than any ordinary star or galaxy."""
    return rows.flux[PLACE["wise_w2"]] > 0.85 * rows.flux[PLACE["wise_w1"]]


def _star_kinds(rows: Rows, mimics: Sample, quasars: Population, rng: np.random.Generator) -> list[Kind]:
    stars, prior = rows[rows.label == STAR], Prior.read()
    field = _noisier(_untargeted(trusted(field_detections()), STAR), _FIELD_NOISE)
    field = field[(field.extended == 0) & (field.i0 < 21.3)]
    ln_counts = prior.ln_density(field.i0)
    quasars_per_star = ln_counts[QSO] - ln_counts[STAR] - prior.ln_star_factor(*FIELD_CONE[:2])
    bright = _some(_untargeted(trusted(bright_point_sources()), STAR), 5000, rng)
    u, g, r, i, _ = stars.ugriz
    turn_off = _some(stars[(abs(u - g - 1) < 0.3) & (abs(g - r - 0.35) < 0.2) & (abs(i - 19) < 1)], 2500, rng)
    # WISE cannot see a star this faint and blue: what it lists there is a neighbour.
    library = _some(_untargeted(stars.of("ugriz_wise_library"), STAR), 12_000, rng)
    library = library.without(places("wise"), _is_warm(library) | (2 * library.i0 - library.ugriz[1] > 17.3))
    desi, is_target, desi_per_deg2 = _desi(rows, STAR)
    is_blue = desi.flux[PLACE["legacy_g"]] > desi.flux[PLACE["legacy_z"]]

    # Late M, L and T dwarfs, at the counts of Ahmed & Warren (2019) and Skrzypek et al. (2016) to y = 19.7.
    cool = stars.of("cool_dwarfs")
    z_minus_y = 2.5 * np.log10(cool.flux[PLACE["ps1_y"]] / cool.flux[PLACE["ps1_z"]])
    late, spectral_type = cool[z_minus_y > 0.45], np.searchsorted([0.85, 1.25], z_minus_y[z_minus_y > 0.45])
    late_per_deg2 = (np.array([11, 0.42, 0.026]) / np.bincount(spectral_type))[spectral_type]

    active = stars.of("gaia_wise_xray")
    ordinary = [
        # The field is at low latitude. The bright sample and the halo's turn-off stars make it more typical,
        # in shares that give about as many blue stars as Gaia sees moving in the COSMOS field.
        Sample(field, 0.9, ln_others=_ln_quasar_density(field, quasars) + quasars_per_star),
        Sample(bright, 0.05, ln_others=_ln_quasar_density(bright, quasars) + np.log(0.03)),
        Sample(_untargeted(turn_off, STAR), 0.05),
        *map(
            Sample,
            (
                library,
                desi[~is_target & ~is_blue],
                trusted(m67_stars()),
                _some(cool[z_minus_y < 0.55], 2000, rng),
            ),
        ),
    ]
    return [
        Kind([mimics, Sample(desi[is_blue & ~is_target])], 24),
        Kind(ordinary, 36, "ordinary"),
        Kind([Sample(late, late_per_deg2), Sample(stars.of("legacy_high_z"))], 7, "nearby"),
        Kind([Sample(desi[is_target], desi_per_deg2[is_target])], 1),
        Kind([Sample(active, _ACTIVE_STARS_PER_DEG2 / len(active))], 5, "bright"),
    ]


def _galaxy_kinds(rows: Rows, mimics: Sample, rng: np.random.Generator) -> list[Kind]:
    rows = rows.without(places("gaia"))
    galaxies = rows[rows.label == GALAXY]
    field = _noisier(
        _untargeted(trusted(field_detections()), GALAXY).without(places("twomass")), _FIELD_NOISE
    )
    # SDSS took a spectrum of every galaxy this bright.
    complete = _some(galaxies[galaxies.is_of("sdss_model") & (galaxies.ugriz[2] < 17.6)], 2500, rng)
    desi, is_target, per_deg2 = _desi(rows, GALAXY)
    is_compact, is_plain = desi.extended == 0, (desi.extended == 1) & ~is_target
    sky = stacked([field[(field.extended == 1) & (field.i0 < 21.7)], _untargeted(complete, GALAXY)])
    # DESI chose its faintest galaxies for being blue, so they stand only for the sky's share of such galaxies.
    blue = Sample(
        desi[is_plain & (desi.i0 > 22)], np.interp(STEP_MAG, *_BLUE_GALAXY_SHARE)[:, None], resolved=1
    )
    library, red, near = (
        _noisier(galaxies.of(file), 1.6)
        for file in ("ugriz_wise_library", "sdss_wise_faint_red", "sdss_2mass_wise")
    )
    warm = _noisier(rows[_is_warm(rows)].of("sdss_wise_faint_red"), 1.6)
    helpers = (
        desi[is_plain & (desi.i0 <= 22)],
        library[~_is_warm(library)],
        _some(red, 2000, rng),
        near[~_is_warm(near)],
    )
    return [
        Kind([mimics._replace(rows=_noisier(mimics.rows, 1.3), resolved=MIMICS_RESOLVED)], 12),
        Kind([Sample(sky, 1.0, resolved=1), blue, *map(Sample, helpers)], 28, "ordinary"),
        Kind([Sample(desi[is_compact], _RARE_COMPACT_SHARE * per_deg2[is_compact])], 6),
        # Red galaxies that hide an active nucleus, some of which were taken for stars for want of a redshift.
        Kind([Sample(warm, _LRG_TARGETS_PER_DEG2 / len(rows.of("sdss_wise_faint_red")), resolved=0.8)], 3),
    ]


def _fit_kind(label: int, kind: Kind, rng: np.random.Generator) -> tuple[Gaussians, NDArray]:
    """The components, and their density in each step of magnitude: that of all members, and of the extended ones."""
    samples = [sample for sample in kind.samples if len(sample.rows)]
    rows, sizes = stacked([sample.rows for sample in samples]), [len(sample.rows) for sample in samples]
    group, is_ordinary = np.repeat(np.arange(len(samples)), sizes), kind.counts == "ordinary"
    ln_others = np.concatenate(
        [np.broadcast_to(sample.ln_others, size) for sample, size in zip(samples, sizes, strict=True)]
    )
    ln_others = np.logaddexp(ln_others, ln_stray(rows, _STRAY_SHARE[label] if is_ordinary else 1e-5))
    knots_um, start, within, widest_mag = _expectations(label)
    widest = widest_mag * (1 if is_ordinary else 3), int(np.searchsorted(knots_um, 0.75))
    mixture, found = deconvolve(
        label,
        rows,
        group,
        np.ones(len(rows)),
        ln_others,
        start,
        within,
        kind.n_components,
        _ITERATIONS,
        widest,
    )
    mag = completed(label, rows, mixture, found.memberships, rng)
    counted = counted_mag(mag[PLACE["sdss_i"]], mag[PLACE["ps1_y"]])

    density = np.zeros((2, len(STEP_MAG), kind.n_components))
    for number, sample in enumerate(samples):
        own_mag, memberships = counted[group == number], found.memberships[group == number]
        if is_ordinary:
            mix = _near(own_mag, np.clip(STEP_MAG, *np.percentile(own_mag, [2, 98])), 0.5) @ memberships
            own = sample.weight * mix / mix.sum(axis=1, keepdims=True)
        else:
            own = _density(own_mag, memberships * np.reshape(sample.weight, (-1, 1)), kind.counts)
        density += own, sample.resolved * own
    return mixture, density


def _fit_class(label: int, kinds: list[Kind], rng: np.random.Generator) -> Population:
    kinds = [kind for kind in kinds if len(kind.samples[0].rows)]
    mixtures, densities = zip(*(_fit_kind(label, kind, rng) for kind in kinds), strict=True)
    is_ordinary = np.repeat(
        [kind.counts == "ordinary" for kind in kinds], [kind.n_components for kind in kinds]
    )
    shares = np.concatenate(densities, axis=2) / counts_per_step(label)[:, None]
    rare, ordinary = (shares[0][:, part].sum(axis=1, keepdims=True) for part in (~is_ordinary, is_ordinary))
    shares *= np.where(is_ordinary, (1 - np.minimum(rare, 0.3)) / ordinary, np.minimum(1, 0.3 / rare))
    means, covariances = map(np.concatenate, zip(*mixtures, strict=True))
    return Population(means, covariances, shares[0][:, None], (shares[1] / (shares[0] + 1e-30))[:, None])


def _near(mag: NDArray, centres: NDArray, width: float) -> NDArray:
    return np.exp(-0.5 * ((centres[:, None] - mag) / width) ** 2) / (width * np.sqrt(2 * np.pi))


def _density(mag: NDArray, per_deg2: NDArray, counts: str) -> NDArray:
    """(magnitude steps, components)."""
    if counts == "nearby":  # These fill space evenly, until the disc ends.
        return np.outer(
            0.69 * 10 ** np.minimum(0.6 * (STEP_MAG - 20.7), 0.3 * (STEP_MAG - 20.7) + 0.3),
            per_deg2.sum(axis=0),
        )
    weight = per_deg2.sum(axis=1)
    if counts == "bright" or not weight.any():
        return 0.5 * _near(mag, STEP_MAG, 0.5) @ per_deg2
    order = np.argsort(mag)
    faintest = mag[order][np.searchsorted(weight[order].cumsum(), 0.8 * weight.sum())]
    return (
        0.5
        * _near(mag, np.minimum(STEP_MAG, faintest), 0.3)
        @ per_deg2
        * 10 ** (0.1 * (STEP_MAG - faintest).clip(0))[:, None]
    )


def _expectations(label: int) -> tuple[NDArray, Gaussians, NDArray, NDArray]:
    """A class's knots; its spectra before any row is seen; and a component's usual covariance and widest scatter."""
    if label == STAR:
        knots_um, temperature = STAR_KNOTS_UM, np.geomspace(2200, 40_000, 40)[:, None]
        mag = 2.5 * np.log10(np.expm1(14388 / (knots_um * temperature)) * knots_um**3)
        mag -= mag[:, 6:7]
        start = Gaussians(mag.mean(axis=0), np.cov(mag.T) + _smooth(knots_um, (0.2, 0.5), (0.1, 0.1)))
        return (
            knots_um,
            start,
            _smooth(knots_um, (0.1, 0.8), (0.025, 0.15)),
            0.06 + 0.25 * abs(np.log(knots_um / 0.75)),
        )
    knots_um, usual = (
        GALAXY_KNOTS_UM,
        np.array([2.9, 2.3, 1.2, 0.4, 0, -0.27, -0.6, -0.8, -0.8, -0.45, -0.05, 0]),
    )
    start = Gaussians(usual, _smooth(knots_um, (0.8, 0.9), (0.25, 0.2)))
    return (
        knots_um,
        start,
        _smooth(knots_um, (0.3, 0.8), (0.08, 0.2)),
        np.minimum(0.08 + 0.5 * abs(np.log(knots_um / 0.75)), 0.5),
    )


def _thinned(mimics: Rows, per_deg2: NDArray, label: int, rng: np.random.Generator) -> Sample:
    """Enough to fit, of those whose colours the ordinary objects leave to them."""
    per_deg2 = per_deg2 * targeted_share(mimics.ugriz, label)
    chance = np.sqrt(per_deg2 / np.exp(Prior.read().ln_density(mimics.i0)[QSO]))
    chance = np.minimum(1, chance * 12_000 / chance.sum())
    chosen = rng.random(len(mimics)) < chance
    return Sample(mimics[chosen], per_deg2[chosen] / chance[chosen])


def fit_populations(rows: Rows, folder: Path, seed: int) -> list[Known]:
    """Write the three populations, and give the real objects that the networks may also learn from."""
    rng, rows = np.random.default_rng(seed), trusted(rows)
    quasars, known_quasars = fit_quasars(rows, rng)
    per_deg2, populations, known = mimic_weights(rows), [quasars], [known_quasars]
    for label in (STAR, GALAXY):
        is_mimic = (rows.label == label) & (per_deg2 > 0)
        # Those that have WISE are too few, and their optical fluxes are PSF ones.
        mimics, weight = rows[is_mimic].without(places("wise")), per_deg2[is_mimic]
        sample = _thinned(mimics, weight * np.where(mimics.is_of("white_dwarfs"), 0.02, 1), label, rng)
        kinds = _star_kinds(rows, sample, quasars, rng) if label == STAR else _galaxy_kinds(rows, sample, rng)
        population = _fit_class(label, kinds, rng)
        mixture, nothing = Gaussians(*population[:2]), np.zeros(len(mimics))
        shares = np.sqrt(population.shares[step_of(mimics.i0), 0])
        populations.append(population)
        known.append(
            Known(
                mimics,
                mixture,
                one_pass(label, mimics, mixture, shares, nothing, nothing - np.inf).memberships,
                weight,
            )
        )

    arrays = {
        f"{name}_{part}": array.astype(np.float64 if part == "covariances" else np.float32)
        for name, population in zip(CLASSES, populations, strict=True)
        for part, array in population._asdict().items()
    }
    np.savez_compressed(folder / "populations.npz", **arrays)
    return known
