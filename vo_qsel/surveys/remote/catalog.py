"""A survey's rows from its services."""

import hashlib
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vo_qsel.io.arrow.arrays import ra_dec
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.progress import Progress, silent
from vo_qsel.sky.regions import Region
from vo_qsel.surveys.columns.recognise import taken_names
from vo_qsel.surveys.declaration import carried_by
from vo_qsel.surveys.remote.cones import Cones, covering_cones
from vo_qsel.surveys.remote.connection import FetchPolicy, ServiceConnection
from vo_qsel.surveys.remote.fallbacks import Fallbacks, describe_service
from vo_qsel.surveys.remote.fetch_cuts import FetchCuts
from vo_qsel.surveys.survey import Survey

_FIRST_SORT_KEYS = ("dec", "ra", "sdss_id", "spec_z_warning")
_PROBES, _PROBE_RADIUS_DEG = 5, 0.15
_BYTES_PER_VALUE, _BYTES_PER_S, _QUERY_S = 12, 2e6, 1.0
"""What an estimate assumes of a reply, of the network, and of the time that a service takes over a query."""


class FetchEstimate(NamedTuple):
    """Roughly what a fetch will take, if nothing of it is cached."""

    rows: int
    requests: int
    seconds: float


class RemoteCatalog:
    """With ``not_null``, only the rows that have a value for that role. The properties describe the replies so far."""

    is_local = False

    def __init__(
        self,
        survey: Survey,
        location: str | None,
        offline: bool,
        overrides: Mapping[str, str],
        cuts: FetchCuts,
        not_null: str,
    ) -> None:
        self._survey, self._cuts, self._not_null = survey, cuts, not_null
        self._services = Fallbacks(survey, location, offline, overrides)
        in_system = f", with {survey.system} {survey.publishes}" * bool(survey.bands)
        self.surveys = [survey, *carried_by(survey)]
        self.by_survey = [f"{survey.label}: from its archive{in_system}."]
        self._digests: set[bytes] = set()

    def fetch(self, region: Region, margin_arcsec: float = 0.0, progress: Progress = silent) -> pa.Table:
        """Rows in order of declination, however the replies were split."""
        margin_deg = margin_arcsec / 3600
        step, total, done = f"Fetching {self._survey.label}", 1, 0

        def work(connection: ServiceConnection, policy: FetchPolicy) -> pa.Table:
            nonlocal done, total
            cover = covering_cones(region, margin_deg, connection.service.max_cone_deg)
            done, total = 0, sum(map(len, cover))
            tables = [connection.to_sources(connection.sample[:0])]
            for cones in cover:
                for n_cones, reply in connection.rows(cones, policy, self._cuts, self._not_null):
                    rows = connection.to_sources(reply)
                    tables.append(rows.filter(region.contains(*ra_dec(rows), margin_deg)))
                    done += n_cones
                    progress(step, done, total)
            return pa.concat_tables(tables)

        rows = self._services.ask(work, lambda: progress(step, done, total))
        if total > 1:  # Cones overlap.
            rows = rows.group_by(rows.column_names, use_threads=False).aggregate([])
        # A fallback may have other columns than the service that answered first.
        first = self._services.answered[0]
        no_rows = first.to_sources(first.sample[:0])
        rows = pa.concat_tables([no_rows, rows], promote_options="default").select(no_rows.column_names)
        keys = [name for name in _FIRST_SORT_KEYS if name in rows.column_names] + rows.column_names
        rows = _one_spectrum_each(rows.sort_by([(name, "ascending") for name in dict.fromkeys(keys)]))
        self._digests.add(_digest(rows))
        return rows.combine_chunks()

    def count(self, region: Region, margin_arcsec: float = 0.0) -> None:
        """None: unlike a file, a service cannot tell its number of rows without a query."""

    def estimate(self, region: Region) -> FetchEstimate:
        """From the service's own counts in a few small cones, which are cached."""

        def work(connection: ServiceConnection, policy: FetchPolicy) -> FetchEstimate:
            service = connection.service
            cover = covering_cones(region, 0, service.max_cone_deg)
            probes = [
                Cones.one(cones.ra_deg[0], cones.dec_deg[0], _PROBE_RADIUS_DEG)
                for cones in cover[len(cover) // (2 * _PROBES) :: math.ceil(len(cover) / _PROBES) or 1]
            ]
            counted = sum(connection.count(probe, policy, self._cuts) for probe in probes)
            per_deg2 = counted / max(len(probes), 1) / (math.pi * _PROBE_RADIUS_DEG**2)
            sent = [per_deg2 * cones.area_deg2 for cones in cover]
            # Each reply takes two requests, its count and its rows. An empty cone takes only the count.
            requests = sum(2 * math.ceil(rows / service.max_rows) or 1 for rows in sent)
            n_bytes = sum(sent) * len(connection.picks) * _BYTES_PER_VALUE
            seconds = requests * max(service.interval_s, _QUERY_S) + n_bytes / _BYTES_PER_S
            return FetchEstimate(round(per_deg2 * region.area_deg2), requests, seconds)

        return self._services.ask(work, lambda: None)

    @property
    def taken(self) -> dict[str, str]:
        return next(
            (taken_names(each.picks) for each in self._services.answered if not each.service.columns), {}
        )

    @property
    def simulated(self) -> bool:
        return any(
            "simulated" in TableInfo.of(each.sample.schema).provenance for each in self._services.answered
        )

    @property
    def notes(self) -> list[str]:
        notes = self._services.notes()
        for connection in self._services.answered:
            notes += connection.notes
            if connection.upload_failure:
                notes.append(
                    f"An upload of positions for {self._survey.label} failed ({connection.upload_failure}), "
                    "so they went in many small queries. That is slower, and gives the same rows."
                )
        return notes

    def provenance(self) -> dict[str, str]:
        services = [connection.service for connection in self._services.answered]
        if not services:
            return {}
        return {
            "service": "; ".join(map(describe_service, services)),
            "release": services[0].release or "not declared",
            "digest": f"sha256:{hashlib.sha256(b''.join(sorted(self._digests))).hexdigest()[:16]}",
        }


def _one_spectrum_each(rows: pa.Table) -> pa.Table:
    """A join gives an object once for each spectrum. Keep the first: as sorted, it has the lowest ``zWarning``."""
    if len(rows) < 2 or not {"sdss_id", "spec_id"} <= set(rows.column_names):
        return rows
    ids, spectra = rows["sdss_id"], rows["spec_id"]
    repeats = pc.and_(pc.equal(ids[1:], ids[:-1]), pc.not_equal(spectra[1:], spectra[:-1]))
    return rows.filter(np.append(True, ~repeats.fill_null(False).to_numpy()))


def _digest(rows: pa.Table) -> bytes:
    digest = hashlib.sha256()
    for column in rows.columns:
        if pa.types.is_string(column.type):
            digest.update(repr(column.to_pylist()).encode())
        else:
            digest.update(column.fill_null(pa.scalar(0).cast(column.type)).to_numpy().tobytes())
    return digest.digest()


def fetch_unchanged(survey: Survey, progress: Progress) -> pa.Table:
    """All the rows and columns of a small catalogue, as its service gives them."""

    def work(connection: ServiceConnection, policy: FetchPolicy) -> pa.Table:
        ((_, table),) = connection.rows(Cones.everywhere(), policy)
        return table

    step = f"Fetching the {survey.label}"
    table = Fallbacks(survey, None, offline=False, overrides={}).ask(work, lambda: progress(step, 0, 1))
    progress(step, 1, 1)
    return table
