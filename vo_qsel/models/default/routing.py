"""Which networks answer for a row: the first set that reads the most of the filters that the row shows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vo_qsel.models.default.features import features
from vo_qsel.models.default.networks import ODD, SHIPPED, Networks, OwnSurvey, shipped_bands, shipped_networks
from vo_qsel.models.default.reading import Reading
from vo_qsel.models.network import Singles, softmax

Places = NDArray[np.intp]
Shown = NDArray[np.bool_]
"""(bands, rows): which of a reading's bands the networks are to see."""


class Router:
    """The shipped networks, after any of the user's own. Each set is loaded when a row first needs it."""

    def __init__(self, folder: Path, own: OwnSurvey | None) -> None:
        self._folder, self._own = folder, own
        own_bands, usual = own.bands() if own else [], shipped_bands("together")
        usual_filters = {band.filter for band in usual}
        self.bands = [*(band for band in own_bands if band.filter not in usual_filters), *usual]
        self._bands_read = {"own": own_bands} if own else {}
        self._bands_read |= {name: shipped_bands(name) for name in SHIPPED}
        self._cut_down: dict[tuple[str, ...], Networks] = {}

    def class_logits(self, reading: Reading, shown: Shown) -> Singles:
        """(classes, rows)."""
        logits = np.empty((ODD + 1, shown.shape[1]), np.float32)
        for rows, networks, inputs in self._groups(reading, shown):
            for into, values in zip(logits, networks.class_logits(inputs), strict=True):
                into[rows] = values
        return logits

    def redshifts(self, reading: Reading) -> Iterator[tuple[Places, Singles]]:
        """Groups of rows, each with its probabilities in the redshift bins: (bins, rows)."""
        shown = ~np.isnan(reading.photometry.flux) & (reading.p_same > 0.5)
        for rows, networks, inputs in self._groups(reading, shown):
            for places, logits in networks.redshift_logits(inputs):
                yield rows[places], softmax(logits, out=logits)

    def _groups(self, reading: Reading, shown: Shown) -> Iterator[tuple[Places, Networks, Singles]]:
        """The rows of each set of networks that has any, and their inputs."""
        place_of = {band.filter: place for place, band in enumerate(reading.bands) if shown[place].any()}
        read = {
            name: [band for band in bands if band.filter in place_of]
            for name, bands in self._bands_read.items()
        }
        places = {name: [place_of[band.filter] for band in bands] for name, bands in read.items()}
        n_read = [shown[its_places].sum(axis=0, dtype=np.uint8) for its_places in places.values()]
        most, is_waiting = np.max(n_read, axis=0), np.ones(shown.shape[1], bool)
        for (name, bands), count in zip(read.items(), n_read, strict=True):
            if len(rows := np.flatnonzero(is_waiting & (count == most))):
                is_waiting &= count != most
                seen = reading.photometry.shown(places[name], rows, shown)
                networks = self._networks(name, [band.filter for band in bands])
                yield rows, networks, features(seen, bands, reading.extended[rows], reading.is_psf[rows])

    def _networks(self, name: str, filters: list[str]) -> Networks:
        if (key := (name, *filters)) not in self._cut_down:
            whole = (
                self._own.networks if self._own and name == "own" else shipped_networks(name, self._folder)
            )
            self._cut_down[key] = whole.with_filters(filters)
        return self._cut_down[key]
