"""Giving each source its counterpart in one survey, or the reason that it has none. Training does so too."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.io.arrow.arrays import floats, ra_dec, side_by_side
from vo_qsel.io.arrow.buffers import from_values
from vo_qsel.io.column_registry import templated_table
from vo_qsel.matching.best_pairs import choose_pairs
from vo_qsel.matching.coverage import is_inside_coverage
from vo_qsel.matching.epochs import Astrometry, AstrometryDefaults, pairs_at_common_epoch
from vo_qsel.matching.identify import MAX_TRAVEL_ARCSEC, Identification, identify, margin_arcsec
from vo_qsel.progress import Progress, silent
from vo_qsel.sky.pairs import Neighbours
from vo_qsel.sky.regions import AllSky, Moc, Region
from vo_qsel.surveys.catalogs import Catalog, open_catalog
from vo_qsel.surveys.declaration import carried_by
from vo_qsel.surveys.known import known_classes
from vo_qsel.surveys.remote.fetch_cuts import NO_CUTS, FetchCuts
from vo_qsel.surveys.repeats import one_for_each_object
from vo_qsel.surveys.survey import ALL_SKY, Survey


class Status(enum.IntEnum):
    """Only ``not_detected`` says that the source is too faint for the survey."""

    MATCHED = 0
    NOT_DETECTED = 1
    NOT_COVERED = 2
    COVERAGE_UNKNOWN = 3
    NOT_ASKED = 4


_STATUS_WORDS = pa.array([status.name.lower() for status in Status])


@dataclass(frozen=True)
class OpenSurvey:
    """One survey, and where its rows come from."""

    survey: Survey
    catalog: Catalog
    is_whole: bool
    """The catalogue is the survey itself. A file or a private copy may end anywhere."""

    @property
    def has_motions(self) -> bool:
        return any("pmra" in each.roles for each in self.catalog.surveys)

    def margin_arcsec(self, primary_moves: bool) -> float:
        """Only the survey's sources within this distance of a row bear on `attach_counterparts`."""
        moving = primary_moves or self.has_motions
        return _margin_arcsec(self.survey, moving)

    def sources(self, region: Region, margin_arcsec: float, progress: Progress = silent) -> pa.Table:
        """One row for each object. Of a list, only those that it confirms, so that no mere candidate hides one."""
        rows = one_for_each_object(self.catalog.fetch(region, margin_arcsec, progress), self.survey)
        return rows.filter(known_classes(rows, self.survey).is_valid()) if self.survey.known else rows

    @cached_property
    def _footprint(self) -> Region | None:
        declared = self.survey.footprint
        return None if not declared else AllSky() if declared == ALL_SKY else Moc.read(declared)

    def coverage(
        self, ra: NDArray[np.floating], dec: NDArray[np.floating], nearby: pa.Table
    ) -> NDArray[np.int8]:
        """What having no counterpart would mean at each position, as a `Status`."""
        status = np.full(len(ra), Status.COVERAGE_UNKNOWN, np.int8)
        others = ra_dec(nearby)
        if self.is_whole and self._footprint:
            status[:] = Status.NOT_DETECTED
        else:
            status[is_inside_coverage(ra, dec, *others, self.survey.reach_arcmin)] = Status.NOT_DETECTED
        if self._footprint:
            status[~self._footprint.contains(ra, dec)] = Status.NOT_COVERED
        elif self.is_whole:
            status[~Neighbours(*others, 60 * self.survey.reach_arcmin).any_near(ra, dec)] = Status.NOT_COVERED
        status[np.isnan(ra)] = Status.COVERAGE_UNKNOWN
        return status


def _margin_arcsec(survey: Survey, moving: bool) -> float:
    if survey.known:
        return survey.match_radius_arcsec + moving * MAX_TRAVEL_ARCSEC
    return margin_arcsec(survey.match_radius_arcsec, survey.reach_arcmin, moving)


def open_survey(
    survey: Survey,
    location: str | None = None,
    offline: bool = False,
    overrides: Mapping[str, str] = {},
    region: Region | None = None,
    progress: Progress = silent,
    cuts: FetchCuts = NO_CUTS,
) -> OpenSurvey:
    """As `open_catalog`. If all the sources to be matched lie in a ``region``, a file's other rows are not sorted."""
    widest_margin_deg = _margin_arcsec(survey, moving=True) / 3600
    near = None if region is None else region.index_ranges(widest_margin_deg)
    catalog = open_catalog(
        survey, location, offline=offline, overrides=overrides, cuts=cuts, near=near, progress=progress
    )
    return OpenSurvey(survey, catalog, is_whole=not (catalog.is_local or urlsplit(location or "").netloc))


class Counterparts(NamedTuple):
    status: NDArray[np.int8]
    match: pa.Table
    """For each source: its status, and how well it matches."""
    payload: pa.Table
    """Its counterpart's columns."""
    n_shifted_matches: int
    """Of two shifted copies of each searched position. With the other counts, this gives the false-match rate."""

    @property
    def columns(self) -> pa.Table:
        return side_by_side(self.match, self.payload)


def attach_counterparts(
    sources: pa.Table, astrometry: AstrometryDefaults, other: OpenSurvey, nearby: pa.Table
) -> Counterparts:
    """Identify each source among ``nearby``, the other survey's rows around them."""
    survey = other.survey
    found = identify(
        sources,
        nearby,
        radius_arcsec=survey.match_radius_arcsec,
        reach_arcmin=survey.reach_arcmin,
        counterpart_fraction=survey.counterpart_fraction,
        primary_defaults=astrometry,
        other_defaults=astrometry_defaults(survey),
    )
    is_vague = floats(sources, "pos_err_major") > survey.match_radius_arcsec
    return counterpart_columns(sources, other, nearby, found, is_vague)


def counterpart_columns(
    sources: pa.Table, other: OpenSurvey, nearby: pa.Table, found: Identification, is_vague: NDArray[np.bool_]
) -> Counterparts:
    """A source ``is_vague`` if its error exceeds the radius searched. Finding nothing there says nothing of it."""
    survey, unmatched = other.survey, found.index < 0
    status = other.coverage(*ra_dec(sources), nearby)
    status[is_vague & (status == Status.NOT_DETECTED)] = Status.COVERAGE_UNKNOWN
    status[~unmatched] = Status.MATCHED
    outcome = {
        "status": _STATUS_WORDS.take(status),
        "sep": from_values(found.sep_arcsec, unmatched),
        "rivals": from_values(np.minimum(found.rivals, 32_767), unmatched),
        "p_match": from_values(found.p_match, unmatched),
    }
    if "pmra" in survey.roles:
        outcome["motion_unknown"] = from_values(found.motion_unknown, unmatched)
    n_shifted_matches = int(2 * found.chance[status <= Status.NOT_DETECTED].sum(dtype=np.float64))
    payload = _payload(survey, nearby, found.index)
    return Counterparts(status, _match_columns(survey, outcome), payload, n_shifted_matches)


def attach_entries(
    sources: pa.Table, astrometry: AstrometryDefaults, listing: Survey, nearby: pa.Table
) -> pa.Table:
    """Each source's nearest entry of a list of known objects, which has no coverage or density to judge by."""
    own, theirs = Astrometry(sources, astrometry), Astrometry(nearby, astrometry_defaults(listing))
    pairs = pairs_at_common_epoch(own, theirs, listing.match_radius_arcsec, MAX_TRAVEL_ARCSEC).pairs
    best = pairs.take(choose_pairs(pairs, own.side, theirs.side, "best1", pairs.sep_arcsec))
    index, sep_arcsec = np.full(len(sources), -1), np.full(len(sources), np.nan)
    index[best.left], sep_arcsec[best.left] = best.right, best.sep_arcsec
    return side_by_side(_match_columns(listing, {"sep": sep_arcsec}), _payload(listing, nearby, index))


def _payload(survey: Survey, nearby: pa.Table, index: NDArray[np.integer]) -> pa.Table:
    fields = (field for each in (survey, *carried_by(survey)) for field in each.payload)
    names = [field.name for field in fields if field.name in nearby.schema.names]
    return nearby.select(names).take(from_values(index, index < 0))


def astrometry_defaults(survey: Survey) -> AstrometryDefaults:
    return AstrometryDefaults(survey.position_error_arcsec, survey.epoch)


def status_without_search(survey: Survey, sources: pa.Table) -> pa.Table:
    """The status column of a survey that is not fetched. If the sources bring it, a gap may mean anything."""
    brought = set(survey.measurements) & set(sources.schema.names)
    status = np.full(len(sources), Status.COVERAGE_UNKNOWN if brought else Status.NOT_ASKED, np.int8)
    for name in brought:
        status[sources[name].is_valid().to_numpy()] = Status.MATCHED
    return _match_columns(survey, {"status": _STATUS_WORDS.take(status)})


def _match_columns(survey: Survey, columns: Mapping[str, pa.Array]) -> pa.Table:
    templates = {f"{{survey}}_{part}": values for part, values in columns.items()}
    return templated_table(templates, survey=survey.prefix, label=survey.label)
