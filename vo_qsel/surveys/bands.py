"""What a survey declares of its photometry: its bands, the columns that hold them, and its rules."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat


def in_band(template: str, band: str) -> str:
    return template.replace("{band}", band).replace("{BAND}", band.upper())


@dataclass(frozen=True)
class BandColumns:
    """The published columns that hold one kind of measurement, such as SDSS's PSF magnitudes."""

    value: str
    error: str
    limit: str = ""
    """For a survey that gives a 95% upper limit where it detects nothing."""
    dereddened: bool = False
    total: bool = False
    """They hold all of an extended source's light, whatever the band's ``aperture_loss``."""

    def in_band(self, band: str) -> "BandColumns":
        value, error, limit = (in_band(name, band) for name in (self.value, self.error, self.limit))
        return replace(self, value=value, error=error, limit=limit)


@dataclass(frozen=True)
class Band:
    """One band of one survey."""

    filter: str = ""
    """Its curve, by speclite's name."""
    wavelength_um: NonNegativeFloat = 0.0
    ab_offset: float = 0.0
    """An AB magnitude minus the survey's own."""
    extinction_per_ebv: NonNegativeFloat = 0.0
    """Magnitudes for each unit of E(B−V) on the unscaled map of Schlegel et al. (1998)."""
    depth_ab: PositiveFloat | None = None
    """The AB magnitude of a point source that is detected at 5 sigma."""
    limit_ab: PositiveFloat | None = None
    """The AB magnitude at which half of the sources are in the catalogue, if that is not its depth."""
    aperture_loss: NonNegativeFloat = 0.0
    """The area of a star's image in SDSS over that of this band's aperture: 0 for a total flux."""
    beam_arcsec: NonNegativeFloat = 0.0
    """The width of a beam so wide that neighbours often add their light."""
    coverage: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the survey's sky that has this band."""
    valid: tuple[float, float] = (0.0, 40.0)
    """The magnitudes that the survey can give. Any other is a placeholder."""
    softening: NonNegativeFloat = 0.0
    """For asinh magnitudes, their softening in units of the zero-point flux."""
    also_written: tuple[str, ...] = ()
    """Other ways to write the band in a column's name."""

    # The rest is filled in from the survey's declaration.
    name: str = ""
    prefix: str = ""
    columns: tuple[BandColumns, ...] = ()
    """Best first."""
    is_flux: bool = False
    """Whether the columns hold AB nanomaggies, and not magnitudes."""
    blank_is_undetected: bool = False

    @property
    def is_optical(self) -> bool:
        return 0.3 < self.wavelength_um < 1.1

    @property
    def is_past_i(self) -> bool:
        """A z or y band, which shows the quasars that have dropped out of i."""
        return self.is_optical and self.wavelength_um > 0.85

    @property
    def sky_noise_nmgy(self) -> float:
        """One sigma for a faint source, in nanomaggies. NaN if no depth is declared."""
        return 10 ** (0.4 * (22.5 - (self.depth_ab or math.nan))) / 5


@dataclass(frozen=True)
class Spelling:
    """One way in which tables name a survey's bands."""

    value: str
    """With ``{band}``, or ending in ``[]`` for a vector of the bands; then perhaps ``:USUAL_UNIT``."""
    errors: tuple[str, ...] = ()
    """Any names besides those made from the value's, such as ``e_NAME``. ``:ivar`` or ``:snr`` may follow."""
    fills: str = ""
    """Our column, if not the survey's best."""
    bare: bool = False
    """Other surveys' tables use these names too, so the names alone do not settle whose they are."""
    exact: bool = False
    """Letter case and punctuation must be as written, since VizieR's ``rpmag``, ``rPmag`` and ``RPmag`` all differ."""
    fewest_bands: int = 1
    either_system: bool = False
    """These names are as often AB as Vega."""
    last_resort: bool = False
    """Taken only from a table with no other magnitudes of the survey."""


@dataclass(frozen=True)
class Condition:
    """A test of one published column, or of its difference from another. All that is stated must hold."""

    column: str
    minus: str = ""
    above: float | None = None
    below: float | None = None
    one_of: tuple[str, ...] = ()
    none_of: tuple[str, ...] = ()
    among: tuple[str, ...] = ()
    """The codes that tell. With any other, such as SDSS's type 0, the row is taken to lack the value."""
    any_bit: tuple[int, ...] = ()


@dataclass(frozen=True)
class Rules:
    """Of each list of conditions, the first for which a row has the values decides."""

    primary: tuple[Condition, ...] = ()
    point_source: tuple[Condition, ...] = ()
    bad_photometry: tuple[Condition, ...] = ()
    blank: Literal["not_observed", "not_detected"] = "not_observed"
    """What a blank band means in a source that has another of the survey's bands."""
