"""What the pipeline asks of every classifier."""

import enum
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


class Flag(enum.IntFlag):
    """Why a row's score is absent or not to be trusted. Users see the names in lower case."""

    NO_POSITION = enum.auto()
    NO_PHOTOMETRY = enum.auto()
    MISSING_INPUT = enum.auto()
    BAD_PHOTOMETRY = enum.auto()
    OUTSIDE_TRAINING = enum.auto()
    UNLIKELY_COUNTERPART = enum.auto()


class Scores(NamedTuple):
    """A model's answer for each row, in order."""

    columns: pa.Table
    """Declared columns, always with ``p_qso``. A row that cannot be scored has nulls, and a flag."""
    flags: NDArray[np.uint8]
    """`Flag` bits."""


class ModelTraits(Protocol):
    """What can be said of a model without scoring with it."""

    @property
    def name(self) -> str: ...

    @property
    def holds_on_sky(self) -> bool:
        """Whether its probabilities are for the sky's mix of classes, so that their sum forecasts a yield."""


class Model(ModelTraits, Protocol):
    """A classifier. A row's score depends on that row alone, and scoring is thread-safe."""

    @property
    def needs_sdss(self) -> bool:
        """Whether a table must have SDSS's measurements, or be given them."""

    @property
    def own_columns(self) -> tuple[str, ...]:
        """The user's own columns that it reads. `score` is given them under these quoted names."""

    @property
    def version(self) -> str:
        """A digest of everything that decides the scores, so that a rerun can tell if the model changed."""

    @property
    def surveys(self) -> tuple[str, ...]:
        """The surveys, besides SDSS, without which it cannot score."""

    def score(self, sources: pa.Table, z_range: tuple[float, float] | None = None) -> Scores:
        """Score rows that have the declared survey columns; an absent column counts as all null."""


@runtime_checkable
class RedshiftModel(Model, Protocol):
    """A model that also gives each row's distribution in redshift."""

    def redshift_distribution(self, sources: pa.Table) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
        """The centres of the bins, and (rows, bins): each row's probability in each if it is a quasar."""
