"""The colours that a run's bands give, and the pairs of them that are worth plotting."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.selection.recipe import primary_of
from vo_qsel.selection.survey_choice import optical_bands
from vo_qsel.store.records import Run
from vo_qsel.surveys.bands import Band
from vo_qsel.surveys.declaration import load_surveys
from vo_qsel.surveys.photometry import measurements, to_magnitude
from vo_qsel.surveys.survey import Survey

_LOOKED_AT = 8192


class Colour(NamedTuple):
    survey: str
    """Its label."""
    blue: Band
    red: Band

    @property
    def name(self) -> str:
        return f"{self.blue.prefix}_{self.blue.name}_{self.red.name}"

    @property
    def label(self) -> str:
        names = (band.name if band.is_optical else band.name.upper() for band in (self.blue, self.red))
        return " − ".join(names)

    @property
    def columns(self) -> list[str]:
        """All that `of` reads."""
        return ["ebv", *(kind.value for band in (self.blue, self.red) for kind in band.columns)]

    def of(self, sources: pa.Table) -> NDArray[np.floating]:
        """In dereddened AB magnitudes; asinh ones where the survey's are, so that a dropout has a colour."""
        blue, red = (
            to_magnitude(*measurements(sources, band, dereddened=True)[:2], band.softening)[0]
            for band in (self.blue, self.red)
        )
        return blue - red


def colour_planes(run: Run) -> dict[str, tuple[Colour, Colour]]:
    """Neighbouring colours, the primary's or the fullest survey's first. A lone colour is set against the first."""
    primary = primary_of(run)
    surveys = load_surveys().values()
    held = run.table.columns_among({"row_id", "ebv"}.union(*(survey.band_roles for survey in surveys)))
    sample = run.rows(np.arange(min(run.table.n_rows, _LOOKED_AT)), held)
    n_measured = {
        band: int(np.isfinite(measurements(sample, band).ab_mag).sum())
        for survey in surveys
        for band in survey.bands.values()
    }

    def precedence(survey: Survey) -> tuple[bool, int]:
        return survey.name != primary, -sum(n_measured[band] for band in optical_bands(survey))

    planes: list[tuple[Colour, Colour]] = []
    for survey in sorted(surveys, key=precedence):
        bands = sorted(filter(n_measured.get, survey.bands.values()), key=lambda band: band.wavelength_um)
        colours = [Colour(survey.label, blue, red) for blue, red in pairwise(bands)]
        planes += pairwise([planes[0][0], *colours] if planes and len(colours) == 1 else colours)
    return {f"{x.name},{y.name}": (x, y) for x, y in planes}
