"""What the pipeline asks of every classifier."""

import enum
from typing import NamedTuple, Protocol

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


class Scores(NamedTuple):
    """A model's answer for each row, in order."""

    columns: pa.Table
    """Declared columns, always with ``p_qso``. A row that cannot be scored has nulls, and a flag."""
    flags: NDArray[np.uint8]
    """`Flag` bits."""


class Model(Protocol):
    """A trained classifier. A row's score depends on that row alone, and scoring is thread-safe."""

    @property
    def name(self) -> str: ...

    @property
    def version(self) -> str:
        """A digest of everything that decides the scores, so that a rerun can tell if the model changed."""

    @property
    def surveys(self) -> tuple[str, ...]:
        """The surveys, besides SDSS, without which it cannot score."""

    def score(self, sources: pa.Table, z_range: tuple[float, float] | None = None) -> Scores:
        """Score rows that have the declared survey columns; an absent column counts as all null."""
