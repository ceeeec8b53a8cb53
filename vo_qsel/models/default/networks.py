"""The sky model's networks: for classes and for redshifts, and for each set of surveys."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vo_qsel.errors import ModelError
from vo_qsel.models.default.features import Mask, inputs_of
from vo_qsel.models.default.prior import QSO, WEIGHTS
from vo_qsel.models.network import Network, Singles
from vo_qsel.surveys.bands import Band
from vo_qsel.surveys.declaration import built_in, survey_named

ODD = 3
"""The class network's fourth output: colours that no real class has."""
COMPANIONS = ("gaia", "2mass", "wise")
"""The surveys of the whole sky, which every network reads."""
SHIPPED = {
    "gaia": (),
    "legacy": ("legacy",),
    "sdss": ("sdss",),
    "ps1": ("ps1",),
    "together": ("sdss", "ps1", "legacy"),
}
"""The other surveys that each set of networks reads."""
_LEAST_LN_ODDS = -5.0
_CACHED_ROWS = 31 * 128
"""Few enough for their redshift bins to stay in the processor's cache, where a power of two would collide."""


class Networks(NamedTuple):
    """Most of the sky is plainly no quasar. Small, quick networks answer for that, and large ones for the rest."""

    filters: tuple[str, ...]
    quick_classes: Network
    classes: Network
    """Its outputs are the log posterior under the shipped number counts."""
    quick_redshifts: Network
    redshifts: Network

    def class_logits(self, inputs: Singles) -> tuple[Singles, Mask]:
        """The logits, and which rows needed a close look."""
        logits = self.quick_classes(inputs)
        rows = np.flatnonzero(is_close := needs_a_close_look(logits))
        for into, values in zip(logits, self.classes(inputs, rows), strict=True):
            into[rows] = values
        return logits, is_close

    def redshift_logits(
        self, inputs: Singles, is_close: Mask, is_wanted: Mask
    ) -> Iterator[tuple[NDArray[np.intp], Singles]]:
        """Some of the wanted rows with their logits, and then the others."""
        for network, is_its in ((self.redshifts, is_close), (self.quick_redshifts, ~is_close)):
            its_rows = np.flatnonzero(is_its & is_wanted)
            for start in range(0, len(its_rows), _CACHED_ROWS):
                yield (rows := its_rows[start : start + _CACHED_ROWS]), network(inputs, rows)

    def with_filters(self, filters: Sequence[str]) -> "Networks":
        """The inputs of a filter that was not observed are 0, so leaving them out changes no answer."""
        kept = inputs_of([self.filters.index(name) for name in filters])
        return Networks(tuple(filters), *(network.with_inputs(kept) for network in self[1:]))

    def to_arrays(self) -> dict[str, NDArray]:
        arrays = {
            f"{part}_{name}": array
            for part in self._fields[1:]
            for name, array in getattr(self, part).to_arrays().items()
        }
        return {"filters": np.array(self.filters), **arrays}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray]) -> "Networks":
        def network(part: str) -> Network:
            return Network.from_arrays(
                {name.removeprefix(part): arrays[name] for name in arrays if name.startswith(part)}
            )

        return cls(tuple(arrays["filters"].tolist()), *(network(f"{part}_") for part in cls._fields[1:]))


def needs_a_close_look(logits: Singles) -> Mask:
    """Whether a row could be a quasar, or could have the odd colours that earn a flag."""
    return np.maximum(logits[QSO], logits[ODD] - 2) > logits.max(axis=0) + _LEAST_LN_ODDS


class OwnSurvey(NamedTuple):
    """Networks that a user made for a further survey."""

    survey: str
    networks: Networks

    def bands(self) -> list[Band]:
        bands = with_companions(list(survey_named(self.survey).bands.values()))
        if tuple(band.filter for band in bands) != self.networks.filters:
            raise ModelError(
                f"The filters that {self.survey} declares are no longer those that the model was made for: "
                f"{', '.join(self.networks.filters)}. Declare those, or train the model again."
            )
        return bands


@cache
def shipped_networks(name: str, folder: Path = WEIGHTS) -> Networks:
    with np.load(folder / f"{name}.npz") as arrays:
        return Networks.from_arrays(arrays)


def with_companions(bands: Sequence[Band]) -> list[Band]:
    """The bands that a set of networks reads: these, and then the companions'. Each filter is there once."""
    companions = {band.filter: band for name in COMPANIONS for band in built_in(name).bands.values()}
    return [*(band for band in bands if band.filter not in companions), *companions.values()]


def shipped_bands(name: str) -> list[Band]:
    return with_companions([band for survey in SHIPPED[name] for band in built_in(survey).bands.values()])
