"""Primary rows from an X-ray or radio list: each row stands for its likeliest counterpart in the primary survey."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vo_qsel.cluster import Spread
from vo_qsel.io.arrow.arrays import floats, ra_dec, side_by_side
from vo_qsel.io.column_registry import declared_table
from vo_qsel.matching import weighing
from vo_qsel.matching.counterparts import OpenSurvey, Status, astrometry_defaults, counterpart_columns
from vo_qsel.matching.epochs import Astrometry, AstrometryDefaults
from vo_qsel.matching.identify import Identification
from vo_qsel.matching.weighing import Candidates, CounterpartPrior, Evidence, Ranking
from vo_qsel.matching.xmatch.joining import secondary
from vo_qsel.models.default.model import SkyModel
from vo_qsel.models.default.prior import GALAXY, QSO, STAR
from vo_qsel.models.interface import Flag, Model
from vo_qsel.options import Option
from vo_qsel.progress import Progress
from vo_qsel.selection.candidates.counts import Counts, in_steps, of_steps
from vo_qsel.selection.plan import Plan, PrimaryRows, PrimarySource, Scorer
from vo_qsel.selection.primary.users_table import TableInSkyOrder
from vo_qsel.selection.request import Recipe
from vo_qsel.sky.healpix import nested_index
from vo_qsel.sky.pairs import distinct_rows
from vo_qsel.sky.ranges import Ranges
from vo_qsel.sky.regions import Patches, Region
from vo_qsel.sky.sorted.blocks import sort_by_keys
from vo_qsel.sky.sorted.external_sort import Spool, TileResult
from vo_qsel.sky.sphere import Floats, Integers
from vo_qsel.store.parquet_files import SKY_INDEX
from vo_qsel.surveys.photometry import BANDS, extendedness, optical, yardstick
from vo_qsel.words import number_of

_POSITION = ("ra", "dec", "pos_err_major", "pos_err_minor", "pos_err_angle", "epoch")
_TILE_ROWS = 10_000
"""Each row is paired with the few hundred sources around it."""
_FITTED_ROWS = 20_000
_FAINTEST_I = 24.0


def needs_wide_search(table: TableInSkyOrder, survey: OpenSurvey, recipe: Recipe) -> bool:
    """Whether some row's error reaches beyond the survey's usual match radius."""
    largest = max([*table.errors_arcsec, recipe.error_arcsec or 0])
    return weighing.SEARCH_SIGMAS * largest > survey.survey.match_radius_arcsec


class OpticalCounterparts(PrimarySource):
    """The table's rows, each moved to its counterpart. So other surveys are matched there, and targets point there."""

    def __init__(self, table: TableInSkyOrder, survey: OpenSurvey, recipe: Recipe, model: Model) -> None:
        self._table, self._survey, self._recipe = table, survey, recipe
        self.target, self.brought, self.by_survey = table.target, table.brought, table.by_survey
        self.is_simulated, self.version = table.is_simulated, table.version
        self.columns_taken, self.notes = table.columns_taken, table.notes
        self.surveys, self.astrometry = [survey], astrometry_defaults(survey.survey)
        self.has_motions = survey.has_motions or table.has_motions
        # The weights need probabilities that hold on the sky, and the number counts behind them.
        self._model = model if isinstance(model, SkyModel) else SkyModel.load()
        usual_error = recipe.error_arcsec or _median(table.errors_arcsec)
        self._defaults = AstrometryDefaults(usual_error, table.astrometry.epoch)
        largest = max([*table.errors_arcsec, usual_error])
        self._widest_arcsec = float(weighing.search_radius_arcsec(largest, survey.survey.match_radius_arcsec))
        self._fit(np.empty((0, weighing.N_CELLS)))
        table.give_up_names(_POSITION)

    def tiles(self, others: Sequence[OpenSurvey]) -> list[Ranges]:
        return self._table.tiles([self._survey, *others], _TILE_ROWS)

    def open_tile(self, tile: Ranges) -> tuple[Region, Callable[[Progress], PrimaryRows]]:
        places, read_rows = self._table.open_tile(tile)
        area = Patches(places.ra, places.dec, self._widest_arcsec / 3600)

        def read(progress: Progress) -> PrimaryRows:
            nearby = self._survey.sources(area, self._survey.margin_arcsec(self.has_motions), progress)
            return read_rows(progress)._replace(nearby=nearby)

        return area, read

    def results(
        self, plan: Plan, tiles: Sequence[Ranges], spread: Spread, scratch: Path, progress: Progress
    ) -> Iterator[TileResult]:
        """Fit the prior, work on the tiles, and restore the sky order, which the new positions upset."""
        if not (self._recipe.counterpart_shares and self._recipe.counterpart_i):
            samples = []
            for sample in spread(partial(self._sample, plan), tiles):
                samples.append(sample)
                progress("Fitting the counterparts' prior", len(samples), len(tiles))
            self._fit(np.concatenate(samples))
        spool = Spool(scratch)
        by_position = (
            tile._replace(rows=sort_by_keys(tile.rows, tile.rows[SKY_INDEX].to_numpy()))
            for tile in spread(plan.work, tiles)
        )
        for n_done in spool.append_all(by_position):
            progress("Weighing counterparts", n_done, len(tiles))
        counts = Counts.total(spool.counts)
        self.notes = [*self._table.notes, *self._weighing_notes(counts)]
        for rows in spool.merged():
            yield TileResult(rows, counts, list(spool.notes))
            counts = Counts()

    def _fit(self, by_row: Floats) -> None:
        recipe, self._n_fitted = self._recipe, len(by_row)
        self._prior = CounterpartPrior.fitted(by_row, recipe.counterpart_shares, recipe.counterpart_i)

    def _sample(self, plan: Plan, tile: Ranges) -> Floats:
        """The evidence of a tile's rows that the survey covers. A long list's rows are drawn by their positions."""
        rows, nearby = plan.fetch(tile)
        assert rows.nearby is not None
        assert rows.sky_index is not None
        is_drawn = (rows.sky_index * 0x2545F4914F6CDD1D >> 32) % (self._table.n_rows // _FITTED_ROWS + 1) == 0
        is_covered = self._survey.coverage(*ra_dec(rows.sources), rows.nearby) == Status.NOT_DETECTED
        drawn = rows.sources.filter(is_drawn & is_covered)
        return self._weigh(drawn, rows.nearby, partial(plan.score_others, nearby))[0].by_row()

    def _weigh(self, sources: pa.Table, nearby: pa.Table, score: Scorer) -> tuple[Evidence, pa.Table]:
        """The evidence, and the scores of each pair's optical source."""
        survey = self._survey.survey
        candidates = Candidates(
            Astrometry(sources, self._defaults),
            Astrometry(nearby, self.astrometry),
            survey.match_radius_arcsec,
        )
        distinct, back = distinct_rows(candidates.pairs.right)
        scored = score(nearby.take(distinct), self._model).take(back)
        i0 = yardstick(nearby, optical(nearby).mag[:, BANDS.index("i")]).astype(float)
        usual = self._number_counts(*ra_dec(sources))
        p_qso, is_extended = np.nan_to_num(floats(scored, "p_qso")), extendedness(nearby) == 1
        return Evidence.of(candidates, p_qso, i0, is_extended, usual, survey.reach_arcmin), scored

    def _number_counts(self, ra: np.ndarray, dec: np.ndarray) -> Floats:
        """(rows, cells), per square degree. No bin is empty, even past the end of the model's counts."""
        prior = self._model.prior
        brighter = np.transpose([prior.surface_density(i) for i in (*weighing.I_EDGES, _FAINTEST_I)])
        in_bins = np.maximum(np.diff(brighter, prepend=0), brighter / 10)
        counts = np.tile(in_bins, (len(ra), 1, 1))
        counts[:, STAR] *= np.exp(prior.ln_star_factor(ra, dec))[:, None]
        return counts[:, [QSO, GALAXY, STAR]].reshape(-1, weighing.N_CELLS)

    def settle(self, rows: PrimaryRows, score: Scorer) -> PrimaryRows:
        assert rows.nearby is not None
        sources, nearby, name = rows.sources, rows.nearby, self._survey.survey.name
        evidence, scored = self._weigh(sources, nearby, score)
        candidates, ranking = evidence.candidates, weighing.rank(evidence, self._prior)
        pairs, best = candidates.pairs, ranking.best
        found = Identification(
            index=_at(pairs.right, best, -1),
            sep_arcsec=_at(pairs.sep_arcsec, best, np.nan),
            rivals=(np.bincount(pairs.left, minlength=len(sources)) - 1).astype(np.int32),
            p_match=_at(ranking.p_match, best, np.nan),
            motion_unknown=_at(candidates.motion_unknown, best, False),
            chance=np.zeros(len(sources), np.float32),
        )
        attached = counterpart_columns(sources, self._survey, nearby, found, candidates.share_beyond > 0.5)
        is_matched, has_status = best >= 0, attached.status <= Status.NOT_DETECTED
        counterparts = nearby.take(pa.array(found.index, mask=~is_matched))
        position = {
            each: np.where(is_matched, floats(counterparts, each), floats(sources, each))
            for each in _POSITION
        }
        position["pos_err_major"][~is_matched] = candidates.rows.errors(np.flatnonzero(~is_matched))[0]
        weights = {
            "p_any": np.where(has_status, ranking.p_any, np.nan),
            "search_radius": np.where(np.isnan(position["ra"]), np.nan, candidates.radius_arcsec),
        }
        runners_up = self._runners_up(candidates, ranking, nearby, scored)
        matches = side_by_side(attached.match, declared_table(weights), runners_up)
        sky_index = np.maximum(nested_index(position["ra"], position["dec"]), -1)
        is_likely = found.p_match >= 0.5
        squared_sigmas = candidates.offsets.take(best[is_likely]).chi_squared(weighing.SYSTEMATIC_ARCSEC)
        counts = Counts(
            searched=Counter({name: int(has_status.sum())}),
            matched=Counter({name: int(is_matched.sum())}),
            likely_matches=int(is_likely.sum()),
            likely_p_match_steps=in_steps(found.p_match[is_likely]),
            likely_chi_squared_steps=in_steps(squared_sigmas),
        )
        moved = side_by_side(declared_table(position), sources, attached.payload)
        flags = (is_matched & ~is_likely) * np.uint8(Flag.UNLIKELY_COUNTERPART)
        return PrimaryRows(moved, rows.counts + counts, sky_index, rows.own, matches=matches, flags=flags)

    def _runners_up(
        self, candidates: Candidates, ranking: Ranking, nearby: pa.Table, scored: pa.Table
    ) -> pa.Table:
        pairs, second = candidates.pairs, ranking.runner_up
        sources = nearby.take(pa.array(_at(pairs.right, second, -1), mask=second < 0))
        id_name = f"{self._survey.survey.prefix}_id"
        columns = {
            "id": pc.cast(sources[id_name], pa.string())
            if id_name in sources.schema.names
            else pa.nulls(len(second)),
            "ra": sources["ra"],
            "dec": sources["dec"],
            "sep": _at(pairs.sep_arcsec, second, np.nan),
            "p_match": _at(ranking.p_match, second, np.nan),
            "p_qso": _at(floats(scored, "p_qso"), second, np.nan),
            "i0": _at(floats(scored, "i0"), second, np.nan),
        }
        return declared_table({f"runner_up_{name}": values for name, values in columns.items()})

    def lay_out(
        self, rows: PrimaryRows, scored: pa.Table, sources: pa.Table
    ) -> tuple[pa.Table, Sequence[str]]:
        assert rows.own is not None
        assert rows.matches is not None
        # Clients find a table's position by its UCD, and must find the counterpart's.
        position = [self.columns_taken["ra"], self.columns_taken["dec"]]
        fields = [secondary(field) if field.name in position else field for field in rows.own.schema]
        own = pa.Table.from_arrays(rows.own.columns, schema=pa.schema(fields))
        return self._table.lay_out(rows._replace(own=own), side_by_side(scored, rows.matches), sources)

    def counts_in_words(self, counts: Counts) -> dict[str, int]:
        survey = self._survey.survey
        return self._table.counts_in_words(counts) | {
            f"with any {survey.label} source in the search radius": counts.matched[survey.name],
            f"with a likely one: {survey.prefix}_p_match >= 0.5": counts.likely_matches,
        }

    def _weighing_notes(self, counts: Counts) -> Iterator[str]:
        prior, recipe, n_likely = self._prior, self._recipe, counts.likely_matches
        fitted = f"fitted to {number_of(self._n_fitted, 'row')}"
        kinds = ", ".join(
            f"{share:.0%} {kind}" for share, kind in zip(prior.shares, weighing.KINDS, strict=True)
        )
        median = (
            f"a median i of {prior.median_i:.1f}"
            if np.isfinite(prior.median_i)
            else "i mostly outside 15 to 22"
        )
        yield (
            f"The prior for counterparts is {kinds} and {1 - prior.shares.sum():.0%} none "
            f"({'as given' if recipe.counterpart_shares else fitted}), with {median} "
            f"({'as given' if recipe.counterpart_i else fitted}). {Option('counterpart_shares')} and "
            f"{Option('counterpart_i')} set it."
        )
        wrong_share = 1 - of_steps(counts.likely_p_match_steps) / max(n_likely, 1)
        yield (
            "ra, dec and the scores are those of each row's best counterpart, which is flagged if it is unlikely."
            + f" Of the likely ones, expect about {wrong_share:.1%} to be wrong." * bool(n_likely)
        )
        # Likely matches favour small offsets, so right errors give a little under 1.
        scatter = np.sqrt(of_steps(counts.likely_chi_squared_steps) / max(2 * n_likely, 1))
        if n_likely >= 30 and not 0.75 - n_likely**-0.5 < scatter < 1.1 + n_likely**-0.5:
            yield (
                f"Their offsets are {scatter:.2f} times what the errors allow for, so the probabilities are not to "
                f"be trusted. Say what the errors are, as in {Option('columns', {'pos_err': 'NAME:95%'})}."
            )
        if self._widest_arcsec == weighing.MAX_SEARCH_ARCSEC:
            yield f"Some errors call for a wider search than the limit of {self._widest_arcsec:g} arcsec."


def _at(values: np.ndarray, places: Integers, otherwise: float) -> np.ndarray:
    """The values at some places, where -1 is no place."""
    return np.append(values, np.array(otherwise, values.dtype))[places]


def _median(tally: Counter[float]) -> float:
    values = sorted(tally)
    return values[np.searchsorted(np.cumsum([tally[each] for each in values]), tally.total() / 2)]
