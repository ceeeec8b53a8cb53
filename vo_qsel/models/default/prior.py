"""Number counts of quasars, stars and galaxies by magnitude and by place in the Galaxy."""

import tomllib
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, FiniteFloat

from vo_qsel.errors import InputError, ModelError
from vo_qsel.sky.sphere import to_galactic
from vo_qsel.validation import from_entries

CLASSES = ("QSO", "STAR", "GALAXY")
QSO, STAR, GALAXY = range(3)

WEIGHTS = Path(__file__).with_name("data")
DEFAULT_PRIOR = WEIGHTS / "prior.toml"

_FORMAT = 1
_STEP_MAG = 0.01

Numbers = Annotated[list[FiniteFloat], Field(min_length=1)]


@dataclass(frozen=True)
class Prior:
    """The contents of a prior file; `DEFAULT_PRIOR` explains each entry."""

    format: int
    i: Numbers
    quasars: Numbers
    stars: Numbers
    galaxies: Numbers
    latitude: Numbers
    star_factor: Numbers
    default_latitude: Annotated[float, Field(ge=0, le=90)]
    towards_centre: Annotated[float, Field(ge=0, le=5)] = 0.0

    @classmethod
    def read(cls, path: Path = DEFAULT_PRIOR) -> "Prior":
        try:
            entries = tomllib.loads(Path(path).read_text("utf-8-sig"))
            if (stated := entries.get("format", _FORMAT)) != _FORMAT:
                raise ValueError(f"it has format {stated!r}, and this version reads format {_FORMAT}")
            prior = from_entries(cls, entries)
            prior._check_curves()
        except (OSError, ValueError, InputError) as error:
            reason = str(error).rstrip(".")
            raise ModelError(
                f"Cannot use {path} as a prior: {reason}. Start from a copy of {DEFAULT_PRIOR}."
            ) from error
        return prior

    def _check_curves(self) -> None:
        if len(self.i) < 3 or (np.diff(self.i, prepend=0, append=40) <= 0).any():
            raise ValueError("i must be three or more rising magnitudes between 0 and 40")
        if (np.diff(self.latitude) <= 0).any() or self.latitude[0] < 0 or self.latitude[-1] > 90:
            raise ValueError("latitude must rise within 0 to 90 degrees")
        for key, axis in {"quasars": "i", "stars": "i", "galaxies": "i", "star_factor": "latitude"}.items():
            values, n_points = getattr(self, key), len(getattr(self, axis))
            if len(values) != n_points:
                raise ValueError(f"{key} has {len(values)} values, and {axis} has {n_points}")
            if axis == "i" and (np.diff(values, prepend=0) <= 0).any():
                raise ValueError(
                    f"{key} must be positive and rising, as it counts everything brighter than i"
                )
        if min(self.star_factor) <= 0:
            raise ValueError("star_factor must be positive")

    @property
    def counts(self) -> NDArray[np.float64]:
        """(classes, magnitudes): objects per square degree brighter than each ``i``, at the default latitude."""
        stars = np.exp(self._ln_at_latitude(self.default_latitude)) * np.array(self.stars)
        return np.array([self.quasars, stars, self.galaxies])

    def to_bytes(self) -> bytes:
        """Every number that the file gives, for a digest."""
        return np.hstack(astuple(self)).tobytes()

    def surface_density(
        self, i_limit: float, ra_deg: float = np.nan, dec_deg: float = np.nan
    ) -> NDArray[np.float64]:
        """Objects of each of `CLASSES` per square degree, brighter than a dereddened i."""
        density = np.exp([np.interp(i_limit, self.i, np.log(row)) for row in self.counts])
        density[STAR] *= np.exp(self.ln_star_factor(ra_deg, dec_deg))
        return density

    def ln_star_factor(self, ra_deg: ArrayLike, dec_deg: ArrayLike) -> NDArray[np.float32]:
        """How many times more stars there are than at the default latitude. NaN stands for no position."""
        longitude, latitude = (angle.astype(np.float32) for angle in to_galactic(ra_deg, dec_deg))
        from_centre = np.cos(np.radians(longitude)) * np.cos(np.radians(latitude))
        ln_factor = self._ln_at_latitude(np.abs(latitude)) - self._ln_at_latitude(self.default_latitude)
        return np.nan_to_num(ln_factor.astype(np.float32) + self.towards_centre * from_centre)

    def _ln_at_latitude(self, latitude_deg: ArrayLike) -> NDArray[np.float64]:
        return np.interp(np.asarray(latitude_deg), self.latitude, np.log(self.star_factor))

    def ln_density(self, i: NDArray[np.floating]) -> NDArray[np.float32]:
        """(classes, rows): log of the objects per square degree and magnitude, at the default latitude."""
        step = np.rint((i - self.i[0]) / _STEP_MAG).astype(np.intp)
        return self._ln_density_table.take(step, axis=1, mode="clip")

    @cached_property
    def _ln_density_table(self) -> NDArray[np.float32]:
        """A smooth density, adjusted until it sums to the counts within each of the file's intervals."""
        grid = np.arange(self.i[0], self.i[-1] + _STEP_MAG, _STEP_MAG)
        middles = np.add(self.i[1:], self.i[:-1]) / 2
        segment = np.clip(np.searchsorted(middles, grid) - 1, 0, len(middles) - 2)
        along = (grid - middles[segment]) / np.diff(middles)[segment]

        def through(at_middles: NDArray[np.float64]) -> NDArray[np.float64]:
            return at_middles[:, segment] * (1 - along) + at_middles[:, segment + 1] * along

        wanted = np.diff(self.counts)
        at_middles = np.log(wanted / np.diff(self.i))
        for _ in range(3):
            running = np.exp(through(at_middles)).cumsum(axis=1) * _STEP_MAG
            summed = np.diff([np.interp(self.i, grid + _STEP_MAG / 2, row, left=0) for row in running])
            at_middles += np.log(wanted / summed)
        return through(at_middles).astype(np.float32)
