"""Applying the cuts that make a scored source a candidate, during a selection or again to a stored run."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.io.arrow.arrays import floats
from vo_qsel.selection.request import DROPOUT_COLOUR, Cuts, Recipe, check_fetched
from vo_qsel.store.records import Run, with_recipe
from vo_qsel.surveys.declaration import declared_bands
from vo_qsel.surveys.photometry import extendedness, has_band, measurements, optical, yardstick

CUT_COLUMNS = ("p_qso", "qsel_flags", "is_extended", "i0", "r0", "z0", "g0", "u0")


class Cut(enum.StrEnum):
    """In the order applied."""

    SCORED = enum.auto()
    UNFLAGGED = enum.auto()
    NOT_EXTENDED = enum.auto()
    BRIGHT = enum.auto()
    PROBABLE = enum.auto()


def cuts_applied(cuts: Cuts) -> list[Cut]:
    is_lifted = {Cut.UNFLAGGED: cuts.keep_flagged, Cut.NOT_EXTENDED: cuts.keep_extended}
    return [cut for cut in Cut if not is_lifted.get(cut)]


def after_each_cut(cuts: Cuts, scored: pa.Table) -> Iterator[tuple[Cut, NDArray[np.bool_]]]:
    """Each cut, with the rows that have passed it and all before it."""
    p_qso = floats(scored, "p_qso")
    passes = {
        Cut.SCORED: ~np.isnan(p_qso),
        Cut.UNFLAGGED: np.asarray(scored["qsel_flags"].is_null()),
        Cut.NOT_EXTENDED: ~np.asarray(scored["is_extended"].fill_null(False)),
        Cut.BRIGHT: ~(limited_magnitude(cuts, scored) >= cuts.max_i),
        Cut.PROBABLE: p_qso >= cuts.min_p,
    }
    kept = np.ones(len(scored), bool)
    for cut in cuts_applied(cuts):
        kept = kept & passes[cut]
        yield cut, kept


def passes_cuts(cuts: Cuts, scored: pa.Table) -> NDArray[np.bool_]:
    *_, (_, kept) = after_each_cut(cuts, scored)
    return kept


def i_or_nearest(scored: pa.Table) -> NDArray[np.floating]:
    """Dereddened i. Where it is missing the nearest band stands in, so that the row is not lost."""
    magnitude = floats(scored, "i0").copy()
    for name in ("r0", "z0", "g0", "u0"):
        if (missing := np.isnan(magnitude)).any():
            magnitude[missing] = floats(scored, name)[missing]
    return magnitude


def limited_magnitude(cuts: Cuts, scored: pa.Table) -> NDArray[np.floating]:
    """The magnitude that ``max_i`` limits."""
    i0 = i_or_nearest(scored)
    return _z_for_dropouts(i0, floats(scored, "z0")) if cuts.keep_dropouts else i0


def _z_for_dropouts(i0: NDArray[np.floating], z0: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.where(i0 - z0 > DROPOUT_COLOUR, z0, i0)


def z_or_redder(sources: pa.Table, sdss_z: NDArray[np.float32]) -> NDArray[np.float32]:
    """``z0``: dereddened SDSS z, or else the brightest that another survey measured in z or y."""
    others = (band for name, band in declared_bands().items() if name != "sdss_z")
    bands = [band for band in others if band.is_past_i and has_band(sources, band)]
    if not (bands and np.isnan(sdss_z).any()):
        return sdss_z
    brightest = np.fmin.reduce([measurements(sources, band, dereddened=True).ab_mag for band in bands])
    return np.where(np.isnan(sdss_z), brightest, sdss_z)


def within_fetch_cuts(recipe: Recipe, sources: pa.Table) -> NDArray[np.bool_]:
    """A service sends some rows beyond them and a file gives all, but a run must not depend on which it was."""
    *_, sdss_i, sdss_z = optical(sources).mag.T
    i0 = yardstick(sources, sdss_i)
    if recipe.cuts.keep_dropouts:
        i0 = _z_for_dropouts(i0, z_or_redder(sources, sdss_z))
    is_faint = i0 >= (np.inf if recipe.fetch_max_i is None else recipe.fetch_max_i)
    return ~(is_faint | (recipe.fetch_point_sources & (extendedness(sources) == 1)))


def best_first(scored: pa.Table) -> pa.Table:
    """By falling ``p_qso``. Ties keep their order."""
    return scored.take(np.argsort(-floats(scored, "p_qso", np.float32), kind="stable"))


def cuts_from(base: Cuts, **options: Any) -> Cuts:
    """``base``, changed by the options that are not None."""
    # A magnitude may come as an astropy quantity, and a stored recipe holds plain values.
    return replace(
        base, **{name: np.asarray(value).item() for name, value in options.items() if value is not None}
    )


def cuts_of(run: Run) -> Cuts:
    return Cuts(**run.summary.recipe["cuts"])


def cut_again(run: Run, **options: Any) -> Cuts:
    """A run's cuts, changed by the options that are not None, if the run holds every source that would pass."""
    cuts, recipe = cuts_from(cuts_of(run), **options), run.summary.recipe
    check_fetched(cuts, recipe.get("fetch_max_i"), recipe.get("fetch_point_sources", False))
    return cuts


def ranked_sources(run: Run, cuts: Cuts, columns: Sequence[str] | None = None) -> pa.Table:
    """A run's sources that pass these cuts, best first."""
    reader = run.table.reader(columns and list(dict.fromkeys([*columns, *CUT_COLUMNS])))
    kept = [batch.filter(passes_cuts(cuts, pa.table(batch))) for batch in reader]
    return best_first(pa.Table.from_batches(kept, reader.schema)).select(columns or reader.schema.names)


def candidates_at(run: Run, min_p: float | None = None, **other_cuts: float | None) -> pa.Table:
    """A run's candidates under other cuts. ``is_candidate`` and the table's recipe describe the new list."""
    cuts = cut_again(run, min_p=min_p, **other_cuts)
    return run.candidates() if cuts == cuts_of(run) else as_if_cut(run, ranked_sources(run, cuts), cuts)


def as_if_cut(run: Run, rows: pa.Table, cuts: Cuts) -> pa.Table:
    """Some of a run's rows, with the ``is_candidate`` and the recipe of other cuts."""
    place = rows.schema.get_field_index("is_candidate")
    rows = rows.set_column(place, rows.schema.field(place), pa.array(passes_cuts(cuts, rows)))
    recipe = run.summary.recipe | {"cuts": asdict(cuts)}
    return rows.replace_schema_metadata(with_recipe(rows.schema, recipe).metadata)
