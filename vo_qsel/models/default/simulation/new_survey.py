"""A sky model for a survey that has no labels: networks fitted to the populations, through its filter curves."""

from threadpoolctl import threadpool_limits

from vo_qsel.errors import InputError
from vo_qsel.models.default.model import SkyModel
from vo_qsel.models.default.networks import OwnSurvey, with_companions
from vo_qsel.models.default.prior import Prior
from vo_qsel.models.default.simulation.learning import fit_networks, simulated_sources
from vo_qsel.progress import Progress, silent
from vo_qsel.surveys.survey import Survey

N_DRAWS = 300
_MOST_BANDS = 24


def train_sky(
    survey: Survey, name: str, seed: int, progress: Progress = silent, n_draws: int = N_DRAWS
) -> SkyModel:
    _check_bands(survey)
    bands = with_companions(list(survey.bands.values()))
    with threadpool_limits(1):  # The matrices are too small for BLAS to gain by threads.
        sources = simulated_sources(bands)
        networks = fit_networks(bands, sources, sources[:1], seed, n_draws, progress)
    return SkyModel(Prior.read(), name=name, own=OwnSurvey(survey.name, networks))


def _check_bands(survey: Survey) -> None:
    where = f"under [{survey.name}.bands] in its declaration"
    for band in survey.bands.values():
        for entry in ("filter", "wavelength_um", "depth_ab", "extinction_per_ebv"):
            if not getattr(band, entry):
                raise InputError(f"The band {band.name} of {survey.label} has no {entry}. Give it {where}.")
    if not any(band.is_optical for band in survey.bands.values()):
        raise InputError(
            f"{survey.label} has no band between 0.3 and 1.1 µm, and the sky model needs one. Give it {where}."
        )
    if len(survey.bands) > _MOST_BANDS:
        raise InputError(
            f"{survey.label} has {len(survey.bands)} bands, and the limit is {_MOST_BANDS}. Give fewer {where}."
        )
    if len({band.filter for band in survey.bands.values()}) < len(survey.bands):
        raise InputError(f"Two bands of {survey.label} have the same filter. Give each its own {where}.")
