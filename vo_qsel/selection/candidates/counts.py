"""What a selection counts, tile by tile, and those counts in words."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vo_qsel.io.arrow.arrays import floats
from vo_qsel.matching.identify import false_match_rate
from vo_qsel.models.interface import Flag
from vo_qsel.selection.candidates.cuts import Cut, after_each_cut, cuts_applied, i_or_nearest
from vo_qsel.selection.request import Cuts
from vo_qsel.tally import Tally
from vo_qsel.words import number_of

_STEPS = 2**32


def in_steps(values: np.ndarray) -> int:
    """A sum as a whole number, which no order of adding changes."""
    return int(np.rint(values * _STEPS).astype(np.int64).sum())


def of_steps(steps: int) -> float:
    return steps / _STEPS


@dataclass(frozen=True)
class Counts(Tally):
    """All are whole numbers, so that their sums do not depend on how the rows were tiled."""

    detections: int = 0
    """The primary survey's rows, before repeat detections are merged."""
    sources: int = 0
    close_to_another: int = 0
    """Rows of a user's table within 1″ of another."""
    with_morphology: int = 0
    flagged: int = 0
    by_flag: Counter[str] = field(default_factory=Counter)
    after_cut: Counter[str] = field(default_factory=Counter)
    without_i: int = 0
    """Rows that passed the limit in i only because they have no magnitude to test."""
    candidates_lacking_a_band: int = 0
    candidates_p_qso_steps: int = 0
    checked_sources: int = 0
    """Those of which a list or a spectrum could have told that they are known."""
    known_candidates: int = 0
    checks: Counter[str] = field(default_factory=Counter)
    """The fields of `checks.Checks`."""
    searched: Counter[str] = field(default_factory=Counter)
    """For each survey, the sources that it covers."""
    matched: Counter[str] = field(default_factory=Counter)
    shifted_matches: Counter[str] = field(default_factory=Counter)
    """For each survey, the matches of two shifted copies of each searched position."""
    likely_matches: int = 0
    """Rows of an X-ray or radio list whose best counterpart is more likely right than wrong."""
    likely_p_match_steps: int = 0
    likely_chi_squared_steps: int = 0

    @classmethod
    def of_scores(cls, scored: pa.Table, cuts: Cuts) -> "Counts":
        flagged, is_candidate = scored["qsel_flags"].drop_null(), scored["is_candidate"]
        by_flag: Counter[str] = Counter()
        for found in flagged.value_counts().to_pylist():
            by_flag.update(dict.fromkeys(found["values"].split(","), found["counts"]))
        p_qso = floats(scored, "p_qso", np.float32)[is_candidate.to_numpy()]
        has_bands_column = "missing_bands" in scored.schema.names
        passed = dict(after_each_cut(cuts, scored))
        return cls(
            sources=len(scored),
            with_morphology=len(scored) - scored["is_extended"].null_count,
            flagged=len(flagged),
            by_flag=by_flag,
            after_cut=Counter({cut.value: int(kept.sum()) for cut, kept in passed.items()}),
            without_i=int(np.isnan(i_or_nearest(scored)[passed[Cut.BRIGHT]]).sum()),
            candidates_lacking_a_band=pc.count(scored["missing_bands"].filter(is_candidate)).as_py()
            if has_bands_column
            else 0,
            candidates_p_qso_steps=in_steps(p_qso),
        )

    @classmethod
    def of_known(cls, known: pa.Table, scored: pa.Table) -> "Counts":
        n_known = pc.count(known["known_by"].filter(scored["is_candidate"])).as_py()
        return cls(checked_sources=len(known), known_candidates=n_known)

    @property
    def candidates(self) -> int:
        return self.after_cut[Cut.PROBABLE]

    @property
    def expected_quasars(self) -> float:
        """The sum of ``p_qso`` over the candidates."""
        return of_steps(self.candidates_p_qso_steps)

    def false_match_rates(self, surveys: Iterable[str]) -> dict[str, float]:
        return {
            name: false_match_rate(self.searched[name], self.matched[name], self.shifted_matches[name] / 2)
            for name in surveys
            if self.matched[name] and self.searched[name]
        }


def cuts_in_words(counts: Counts, cuts: Cuts) -> dict[str, int]:
    words = {
        Cut.SCORED: "scored",
        Cut.UNFLAGGED: "unflagged",
        Cut.NOT_EXTENDED: "not known to be extended",
        Cut.BRIGHT: f"{'not known to be fainter' if counts.without_i else 'brighter'} than {cuts.limit_in_words}",
        Cut.PROBABLE: f"candidates, with p_qso >= {cuts.min_p:g}",
    }
    return {words[cut]: counts.after_cut[cut] for cut in cuts_applied(cuts)}


def fault_notes(counts: Counts, is_positions_only: bool = False) -> Iterator[str]:
    """What holds for most rows is more likely a fault of the table than of its sources."""
    commonest = max((str(flag.name).lower() for flag in Flag), key=counts.by_flag.__getitem__)
    # A list of positions has no fault if its counterparts are mostly too faint for the survey, or outside it.
    lacks_counterparts = is_positions_only and commonest in ("unlikely_counterpart", "no_photometry")
    if 2 * counts.flagged > counts.sources and not lacks_counterparts:
        yield (
            f"{counts.flagged:,} of {number_of(counts.sources, 'row is', 'rows are')} flagged, most often as "
            f"{commonest}. "
            "Unless the catalogue holds that many faint, spurious or disowned detections, check which "
            "columns were taken, and that they hold magnitudes, not fluxes."
        )
    if 2 * counts.candidates_lacking_a_band > counts.candidates:
        yield (
            f"{counts.candidates_lacking_a_band:,} of "
            f"{number_of(counts.candidates, 'candidate was', 'candidates were')} "
            "scored without one or two of ugriz, and so less surely. The column missing_bands says which."
        )


def repeat_notes(counts: Counts) -> Iterator[str]:
    if counts.close_to_another:
        yield (
            f"At least {number_of(counts.close_to_another, 'row lies', 'rows lie')} within 1 arcsec of another. "
            "They are not merged, so an object may be listed twice."
        )


def uncut_notes(counts: Counts) -> Iterator[str]:
    if counts.without_i:
        yield f"The limit in i could not cut {number_of(counts.without_i, 'row')} with no optical magnitude."
    if counts.candidates and not counts.with_morphology:
        yield (
            "No row has a survey's type, or both PSF and model magnitudes, so galaxies could not be cut by "
            "their shape."
        )
