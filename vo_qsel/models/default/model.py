"""The default model: class probabilities that hold on the sky, with redshifts, from any surveys' bands.

    odds = number counts x optical colours and morphology x each other survey in turn

docs/model-card.md gives the data, the method and the figures; ``python -m training`` rebuilds the weights.
"""

import hashlib
from copy import copy
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.errors import ModelError
from vo_qsel.io.arrow.arrays import floats
from vo_qsel.io.column_registry import declared_table
from vo_qsel.models.default.evidence import add_astrometry, add_radio, if_same_object
from vo_qsel.models.default.features import Photometry, brightness
from vo_qsel.models.default.files import write_sky_file
from vo_qsel.models.default.networks import ODD, SHIPPED, OwnSurvey
from vo_qsel.models.default.prior import GALAXY, QSO, STAR, WEIGHTS, Prior
from vo_qsel.models.default.reading import Reading, read_photometry, with_dust
from vo_qsel.models.default.redshift import N_BINS, Z_CENTRES, share_within, summarise_redshifts
from vo_qsel.models.default.routing import Answers, Router, Shown
from vo_qsel.models.interface import Flag, Scores
from vo_qsel.models.network import Singles, softmax
from vo_qsel.parallel import over_rows
from vo_qsel.surveys.photometry import BANDS, has_band, marked_bad

_TRAINED_MAG = (14.0, 23.7)
_FEWEST_BANDS = 3
_BLUE_UM, _DROPOUTS_LN_ALLOWANCE = 0.5, 6.0
"""Bright quasars at z = 6 are rarer than faults that look like them, and a flag would hide them from every list.
So a row with no blue light counts as odd only if that is far likelier than a quasar."""
_BAND_LISTS = pa.array(
    [
        ",".join(band for place, band in enumerate(BANDS) if bits >> place & 1) or None
        for bits in range(1 << len(BANDS))
    ]
)
_FURTHER_OPTICAL = ("ps1", "legacy")
_STEPS = (*_FURTHER_OPTICAL, "twomass", "wise", "first", "gaia")
"""The order in which surveys are added, which names the ``log_odds`` columns."""
_OTHER_EVIDENCE = {"first": add_radio, "gaia": add_astrometry}
_CHUNK_ROWS = 70_000
_METHOD = b"5"
"""Part of the version: raise it when a change of code changes the scores."""


class SkyModel:
    """A `Model` for any row with some of the declared bands. ``own`` adds networks for a further survey."""

    name = "sky"
    holds_on_sky, needs_sdss = True, False
    own_columns = ()
    surveys: tuple[str, ...] = ()
    _gives_redshifts = True

    def __init__(
        self, prior: Prior, folder: Path = WEIGHTS, name: str = name, own: OwnSurvey | None = None
    ) -> None:
        self.prior, self.folder, self.name, self.own = prior, folder, name, own
        self._trained_prior = Prior.read()
        self._router = Router(folder, own)
        self.bands = self._router.bands

    @staticmethod
    def load(prior: Path | None = None) -> "SkyModel":
        """The shipped weights, with the shipped number counts unless a prior file is given."""
        return SkyModel(Prior.read(prior)) if prior else _shipped()

    def without_redshifts(self) -> "SkyModel":
        """The same model, for a caller that wants only classes and flags, which take much less time."""
        other = copy(self)
        other._gives_redshifts = False
        return other

    def save(self, path: str | Path) -> None:
        """Write a model that was made for a further survey."""
        if not self.own:
            raise ModelError("The built-in model comes with vo-qsel, and needs no file.")
        write_sky_file(self.name, self.own, path)

    @cached_property
    def version(self) -> str:
        digest = hashlib.sha256(_METHOD + self.prior.to_bytes())
        for name in SHIPPED:
            digest.update((self.folder / f"{name}.npz").read_bytes())
        for array in self.own.networks.to_arrays().values() if self.own else ():
            digest.update(array.tobytes())
        return digest.hexdigest()[:12]

    def score(self, sources: pa.Table, z_range: tuple[float, float] | None = None) -> Scores:
        def score_chunk(rows: slice) -> Scores:
            return self._score(with_dust(sources.slice(rows.start, rows.stop - rows.start)), z_range)

        columns, flags = zip(*over_rows(score_chunk, len(sources), _CHUNK_ROWS), strict=True)
        return Scores(pa.concat_tables(columns), np.concatenate(flags))

    def redshift_distribution(self, sources: pa.Table) -> tuple[NDArray[np.float64], Singles]:
        """The centres of the redshift bins, and each row's probability in each if it is a quasar.

        The probabilities are (rows, bins), and NaN for a row with no photometry. The bins are even in
        ln(1 + z); their edges are `redshift.Z_EDGES`.
        """
        reading = read_photometry(with_dust(sources), self.bands)
        probabilities = np.empty((len(sources), N_BINS), np.float32)
        for rows, in_bins in Answers(self._router, reading).redshifts():
            probabilities[rows] = in_bins.T
        probabilities[~reading.photometry.is_measured.any(axis=0)] = np.nan
        return Z_CENTRES, probabilities

    def _score(self, sources: pa.Table, z_range: tuple[float, float] | None) -> Scores:
        reading = read_photometry(sources, self.bands)
        is_measured, mag = reading.photometry.is_measured, brightness(reading.photometry, reading.bands)
        answers = Answers(self._router, reading)
        ln_p, terms, is_odd = self._survey_by_survey(sources, reading, answers, mag)

        columns = dict(zip(("p_qso", "p_star", "p_galaxy"), softmax(ln_p), strict=True))
        if self._gives_redshifts:
            columns |= _redshifts(answers, columns["p_qso"], z_range)
        is_scored = is_measured.any(axis=0)
        columns = {name: np.where(is_scored, values, np.nan) for name, values in (columns | terms).items()}

        has_optical = is_measured[[band.is_optical for band in reading.bands]].any(axis=0)
        is_thin = (is_measured.sum(axis=0, dtype=np.uint8) < _FEWEST_BANDS) | ~has_optical
        is_outside = is_odd | ~reading.photometry.is_seen | (mag < _TRAINED_MAG[0]) | (mag > _TRAINED_MAG[1])
        flags = (
            ~is_scored * np.uint8(Flag.NO_PHOTOMETRY)
            | (is_scored & is_thin) * np.uint8(Flag.MISSING_INPUT)
            | (reading.is_impossible | marked_bad(sources)) * np.uint8(Flag.BAD_PHOTOMETRY)
            | (is_scored & is_outside) * np.uint8(Flag.OUTSIDE_TRAINING)
        )
        return Scores(declared_table({**columns, "missing_bands": _missing_bands(reading)}), flags)

    def _survey_by_survey(
        self, sources: pa.Table, reading: Reading, answers: Answers, mag: Singles
    ) -> tuple[Singles, dict[str, Singles], NDArray[np.bool_]]:
        """The log posterior of each class, not normalised; what each survey added; and the rows with odd colours."""
        ln_prior = self.prior.ln_density(mag)
        ln_prior[STAR] += self.prior.ln_star_factor(floats(sources, "ra"), floats(sources, "dec"))
        is_observed, shown = ~np.isnan(reading.photometry.flux), _first_survey(reading)
        allowance = _lacks_blue_light(reading) * np.float32(_DROPOUTS_LN_ALLOWANCE)
        logits, is_odd = _classes(answers, shown, allowance)
        # A network gives the posterior under the shipped counts. Dividing them out leaves a likelihood.
        ln_p = logits - self._trained_prior.ln_density(mag) + ln_prior
        prior_odds, odds = _log_odds(ln_prior), _log_odds(ln_p)
        terms = {"log_odds_prior": prior_odds, "log_odds_optical": odds - prior_odds}
        for step in _STEPS:
            own = reading.places_of(step)
            if step in _FURTHER_OPTICAL and not any(has_band(sources, reading.bands[place]) for place in own):
                continue
            has_evidence = (is_observed[own] & ~shown[own]).any(axis=0)
            if has_evidence.any():
                shown[own] = is_observed[own]
                after, now_odd = _classes(answers, shown, allowance)
                p_same = reading.p_same[own].min(axis=0) * has_evidence
                ln_p = if_same_object(p_same, ln_p + after - logits, ln_p)
                logits, is_odd = after, np.where(p_same > 0.5, now_odd, is_odd)
            if step in _OTHER_EVIDENCE:
                has_evidence |= _OTHER_EVIDENCE[step](sources, mag, ln_p)
            before, odds = odds, _log_odds(ln_p) if has_evidence.any() else odds
            terms[f"log_odds_{step}"] = np.where(has_evidence, odds - before, np.nan)
        return ln_p, terms, is_odd


def _classes(answers: Answers, shown: Shown, allowance: Singles) -> tuple[Singles, NDArray[np.bool_]]:
    logits = answers.class_logits(shown)
    is_odd = (logits[ODD] > logits[:ODD].max(axis=0)) & (logits[ODD] > logits[QSO] + allowance)
    # What has nonsensical colours is nearly always a star that was measured badly.
    logits[STAR] = _ln_sum(logits[STAR], logits[ODD])
    return logits[:ODD], is_odd


def _lacks_blue_light(reading: Reading) -> NDArray[np.bool_]:
    blue = [band.wavelength_um < _BLUE_UM for band in reading.bands]
    flux, noise, is_blank = reading.photometry
    return ~Photometry(flux[blue], noise[blue], is_blank[blue]).is_seen


def _redshifts(answers: Answers, p_qso: Singles, z_range: tuple[float, float] | None) -> dict[str, Singles]:
    share, *redshifts = np.empty((5, len(p_qso)), np.float32)
    for rows, in_bins in answers.redshifts():
        for into, values in zip(redshifts, summarise_redshifts(in_bins), strict=True):
            into[rows] = values
        if z_range is not None:
            share[rows] = share_within(in_bins, z_range)
    in_range = {} if z_range is None else {"p_qso_in_z_range": p_qso * share}
    return in_range | dict(zip(("z_phot", "z_phot_lo", "z_phot_hi", "z_phot_2"), redshifts, strict=True))


def _first_survey(reading: Reading) -> Shown:
    """The bands of each row's first survey that measured it, with any that have no step of their own."""
    is_measured, shown = reading.photometry.is_measured, ~np.isnan(reading.photometry.flux)
    has_first = np.zeros(shown.shape[1], bool)
    for prefix in dict.fromkeys(band.prefix for band in reading.bands):
        own = reading.places_of(prefix)
        is_there = is_measured[own].any(axis=0)
        if prefix in _STEPS:
            shown[own] &= is_there & ~has_first
        has_first |= is_there
    return shown


def _missing_bands(reading: Reading) -> pa.Array:
    """Of SDSS's, in a row that has any of them or nothing else."""
    is_measured, every = reading.photometry.is_measured, (1 << len(BANDS)) - 1
    present = np.zeros(is_measured.shape[1], np.uint8)
    for place in reading.places_of("sdss"):
        present |= is_measured[place] * np.uint8(1 << BANDS.index(reading.bands[place].name))
    return _BAND_LISTS.take((every - present) * ((present != 0) | ~is_measured.any(axis=0)))


def _ln_sum(first: Singles, second: Singles) -> Singles:
    """As ``np.logaddexp``, which is not vectorised and takes ten times as long."""
    return np.maximum(first, second) + np.log1p(np.exp(-np.abs(first - second)))


def _log_odds(ln_p: Singles) -> Singles:
    return ln_p[QSO] - _ln_sum(ln_p[STAR], ln_p[GALAXY])


@cache
def _shipped() -> SkyModel:
    return SkyModel(Prior.read())
