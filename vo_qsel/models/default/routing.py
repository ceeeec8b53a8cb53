"""Which networks answer for a row: the first set that reads the most of the filters that the row shows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vo_qsel.models.default.features import Mask, features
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

    def groups(
        self, reading: Reading, shown: Shown, is_waiting: Mask
    ) -> Iterator[tuple[Places, Networks, Singles]]:
        """The waiting rows of each set of networks that has any, and their inputs."""
        place_of = {band.filter: place for place, band in enumerate(reading.bands) if shown[place].any()}
        read = {
            name: [band for band in bands if band.filter in place_of]
            for name, bands in self._bands_read.items()
        }
        places = {name: [place_of[band.filter] for band in bands] for name, bands in read.items()}
        n_read = [shown[its_places].sum(axis=0, dtype=np.uint8) for its_places in places.values()]
        most = np.max(n_read, axis=0)
        for (name, bands), count in zip(read.items(), n_read, strict=True):
            if len(rows := np.flatnonzero(is_waiting & (count == most))):
                is_waiting = is_waiting & (count != most)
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


class Answers:
    """What the networks say of a reading as its bands are shown. A row is asked again only if its bands change."""

    def __init__(self, router: Router, reading: Reading) -> None:
        self._router, self._reading, n_rows = router, reading, len(reading.extended)
        self._shown: Shown | None = None
        self._logits = np.empty((ODD + 1, n_rows), np.float32)
        self._groups: list[tuple[Places, Networks, Singles, Mask]] = []
        self._latest_group = np.empty(n_rows, np.uint8)

    def class_logits(self, shown: Shown) -> Singles:
        """(classes, rows)."""
        is_new = np.ones(shown.shape[1], bool) if self._shown is None else (shown != self._shown).any(axis=0)
        self._shown = shown.copy()
        for rows, networks, inputs in self._router.groups(self._reading, shown, is_new):
            logits, is_close = networks.class_logits(inputs)
            for into, values in zip(self._logits, logits, strict=True):
                into[rows] = values
            self._latest_group[rows] = len(self._groups)
            self._groups.append((rows, networks, inputs, is_close))
        return self._logits.copy()

    def redshifts(self) -> Iterator[tuple[Places, Singles]]:
        """Some rows at a time, with their probabilities in the redshift bins: (bins, rows)."""
        self.class_logits(~np.isnan(self._reading.photometry.flux) & (self._reading.p_same > 0.5))
        for number, (rows, networks, inputs, is_close) in enumerate(self._groups):
            is_latest = self._latest_group[rows] == number
            for places, logits in networks.redshift_logits(inputs, is_close, is_latest):
                yield rows[places], softmax(logits, in_place=True)
