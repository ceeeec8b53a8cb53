"""What a user can ask of a selection, declared once.

The command line, Python, ``/select`` and the page's form all offer what is declared here. This module imports no
library, so that ``--help`` is instant.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from vo_qsel.errors import InputError
from vo_qsel.options import Option, declared_options, option

if TYPE_CHECKING:
    from vo_qsel.sky.regions import Region

DEFAULT_PRIMARY = "sdss"
DROPOUT_Z = 5.0
"""Past this redshift, hydrogen takes more and more of a quasar's light in i."""
DROPOUT_COLOUR = 0.5
"""A dropout is fainter in i than in z or y by over this many magnitudes. Few nearer quasars are."""


@dataclass(frozen=True)
class Area:
    """The ways to say which sky to search. `parsing.region_from` makes a request's region of them."""

    cone: tuple[str, str, str] | None = option(
        None,
        "Degrees, or as in 08:30:00 +01:30:00 14arcmin. An object's name may stand for RA and DEC.",
        "RA DEC RADIUS",
    )
    box: tuple[str, str, str, str] | None = option(
        None, "Runs east from RA_MIN.", "RA_MIN RA_MAX DEC_MIN DEC_MAX"
    )
    moc: str | None = option(None, "A Multi-Order Coverage map.", "FILE", from_clients="file")
    all_sky: bool = option(False, "All of the primary catalogue that you give.", from_clients="never")


@dataclass(frozen=True)
class Cuts:
    """What makes a scored source a candidate. Cuts read only stored columns, so a run can be cut again."""

    min_p: float = option(0.5, "Least p_qso.", "P", for_classify=True)
    max_i: float = option(
        21.0, "Faintest dereddened i. A survey other than SDSS has its own default.", "MAG", for_classify=True
    )
    keep_extended: bool = option(False, "Let extended sources be candidates.", for_classify=True)
    keep_flagged: bool = option(False, "Let flagged sources be candidates.", for_classify=True)
    keep_dropouts: bool = False
    """A dropout meets ``max_i`` in z or y instead. A range of redshift that reaches past `DROPOUT_Z` sets this."""

    def __post_init__(self) -> None:
        if not 0 <= self.min_p <= 1:
            raise InputError(f"The least p_qso is {self.min_p:g}, but a probability lies between 0 and 1.")
        if not math.isfinite(self.max_i):
            raise InputError(f"The faintest i is {self.max_i}. Give a magnitude, such as 21.")

    @property
    def limit_in_words(self) -> str:
        return f"i = {self.max_i:g}" + " (z or y for dropouts)" * self.keep_dropouts


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a run's result. It is stored with the run, and in the files written from it."""

    region: "Region | None" = None
    """None when a table gives the primary rows."""
    primary: str | None = option(
        None, "The survey whose sources are listed: sdss by default, ps1, legacy, gaia or your own.", "SURVEY"
    )
    with_surveys: Sequence[str] = option((), "Add a survey, such as first or catwise.", "SURVEY")
    without_surveys: Sequence[str] = option((), "Leave a survey out.", "SURVEY")
    catalogs: Mapping[str, str] = option(
        {},
        "Take a survey from a file, a folder, a HATS catalogue's URL or a service of your choice.",
        "SURVEY=FILE_OR_URL",
        from_clients="never",
    )
    offline: bool = option(False, "Use only files and the cache.", from_clients="never")
    fetch_max_i: float | None = option(
        None, "Fetch and keep only the sources brighter than this dereddened i.", "MAG"
    )
    fetch_point_sources: bool = option(
        False, "Fetch and keep only the sources that are not known to be extended."
    )
    model: str = option("sky", "A model's name or file.", "M", for_classify=True)
    prior: str | None = option(
        None, "Number counts to replace the sky model's own.", "FILE", from_clients="file", for_classify=True
    )
    cuts: Cuts = Cuts()
    z_range: tuple[float, float] | None = option(
        None,
        "Add p_qso_in_z_range, for these redshifts. Past 5, sources that drop out of i are limited in z or y.",
        "LOW HIGH",
        for_classify=True,
    )
    columns: Mapping[str, str] = option(
        {},
        "Say which of your columns is which, as in ra=RAJ2000 or model_z=zmag.",
        "OURS=YOURS",
        for_classify=True,
    )
    survey: str | None = option(
        None, "Whose bands your table's bare names are, such as g or rmag.", "SURVEY", for_classify=True
    )
    table: str | None = option(
        None, "Your own sources; what they lack is fetched by position.", "FILE", from_clients="file"
    )
    error_arcsec: float | None = option(
        None, "The 1-sigma position error on each axis of your table's rows that state none.", "ARCSEC"
    )
    counterpart_shares: tuple[float, float, float] | None = option(
        None,
        "For an X-ray or radio list, the shares of its rows whose counterparts are quasars, other extended sources "
        "and other point sources. They are fitted to the list unless given.",
        "QSO EXTENDED POINT",
    )
    counterpart_i: tuple[float, float] | None = option(
        None,
        "The mean and spread of those counterparts' i. Their magnitudes too are fitted unless given.",
        "MEAN SIGMA",
    )
    with_archive: Sequence[str] = ("wise", "gaia", "milliquas", "desi", "simbad")
    """More default surveys, if the primary comes from its archive. They are stored, so a rerun keeps its own."""

    def __post_init__(self) -> None:
        check_z_range(self.z_range)
        if self.fetch_max_i is not None and not math.isfinite(self.fetch_max_i):
            raise InputError(Option("fetch_max_i"), f" is {self.fetch_max_i}. Give a magnitude, such as 21.")
        check_fetched(self.cuts, self.fetch_max_i, self.fetch_point_sources)
        if self.error_arcsec is not None and not 0 < self.error_arcsec < 999:
            raise InputError(
                Option("error_arcsec"), f" is {self.error_arcsec:g}. Give arcseconds, above 0 and below 999."
            )
        if (shares := self.counterpart_shares) and not (min(shares) >= 0 and 0 < sum(shares) <= 0.9999):
            raise InputError(
                Option("counterpart_shares"),
                " must be three shares that add up to more than 0 and less than 1, such as 0.6 0.2 0.05. "
                "The rest of the rows have no counterpart.",
            )
        if (i := self.counterpart_i) and not (5 <= i[0] <= 30 and 0.1 <= i[1] <= 10):
            raise InputError(
                Option("counterpart_i"), " must be a magnitude and a spread of 0.1 to 10, such as 20 1.5."
            )

    @property
    def wide_search_options(self) -> list[str]:
        """Those given that concern only an X-ray or radio list."""
        return [
            name for name in ("error_arcsec", "counterpart_shares", "counterpart_i") if getattr(self, name)
        ]

    @property
    def has_fetch_cuts(self) -> bool:
        return self.fetch_max_i is not None or self.fetch_point_sources


@dataclass(frozen=True)
class SelectionRequest(Recipe):
    """A recipe, with the options that do not change its result."""

    recipe: str | None = option(
        None, "Repeat an earlier run, and say what has changed.", "RUN_OR_FILE", from_clients="never"
    )
    name: str | None = option(None, "The run's name; otherwise run1, run2 and so on.", "RUN")
    overwrite: bool = option(
        False, "Replace any run of that name, once the new one is whole.", from_clients="never"
    )
    scheduler: str | None = option(
        None,
        "Share the work among a Dask cluster that sees the same files.",
        "ADDRESS",
        from_clients="never",
        for_classify=True,
    )
    object_name: str = ""
    """The name that gave the cone its centre, for the summary. A recipe keeps only the position."""
    has_usual_max_i: bool = False
    """No limit was given, so the surveys that a table turns out to hold may set another."""


CUT_OPTIONS = [
    replace(each, default=None, help=f"{each.help.partition('.')[0]}.  [default: as in the run]")
    for each in declared_options(Cuts)
]
"""For cutting a stored run again."""
SELECT_OPTIONS = [*declared_options(Area), *declared_options(SelectionRequest)]
CLASSIFY_OPTIONS = [each for each in SELECT_OPTIONS if each.for_classify]


def check_fetched(cuts: Cuts, fetch_max_i: float | None, fetch_point_sources: bool) -> None:
    """Refuse cuts that reach beyond what is fetched, since their list would be incomplete."""
    if fetch_max_i is not None and cuts.max_i > fetch_max_i:
        raise InputError(
            f"The run holds sources only down to i = {fetch_max_i:g}, so a list down to {cuts.max_i:g} would be "
            "incomplete. Keep to that limit, or select with ",
            Option("fetch_max_i", cuts.max_i),
            ".",
        )
    if fetch_point_sources and cuts.keep_extended:
        raise InputError(
            "The run holds only point sources, so it has no extended ones to keep. Leave out ",
            Option("keep_extended"),
            ", or make a new selection without ",
            Option("fetch_point_sources"),
            ".",
        )


def has_dropouts(z_range: tuple[float, float] | None) -> bool:
    return z_range is not None and max(z_range) > DROPOUT_Z


def check_z_range(z_range: tuple[float, float] | None) -> None:
    if z_range is not None and not (len(z_range) == 2 and 0 <= z_range[0] < z_range[1] < math.inf):
        raise InputError(
            f"The redshift range {z_range} must be two rising numbers from 0 up, such as 2.2 3.5."
        )
