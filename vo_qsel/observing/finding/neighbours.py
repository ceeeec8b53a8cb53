"""The other sources of a run that lie near its targets."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.io.arrow.arrays import floats, ra_dec
from vo_qsel.matching.by_distance import match
from vo_qsel.observing.source_lookup import sources_near
from vo_qsel.sky.pairs import Pairs
from vo_qsel.sky.sphere import ARCSEC_PER_DEG, separation_deg
from vo_qsel.store.records import Run
from vo_qsel.surveys.declaration import load_surveys
from vo_qsel.surveys.repeats import SAME_OBJECT_ARCSEC

_RADII_ARCSEC = (30, 150, 750, 3600)
"""The search widens only for the targets that are still alone."""


def other_objects(run: Run, rows: pa.Table, sources: pa.Table, radius_arcsec: float) -> Pairs:
    """Each row's pairs with sources other than itself. A user's table may list an object twice, a survey not."""
    pairs = match(*ra_dec(rows), *ra_dec(sources), radius_arcsec, "all")
    if run.summary.recipe["table"] or "input_row" in run.table.schema.names:
        return pairs.take(pairs.sep_arcsec > SAME_OBJECT_ARCSEC)
    return pairs.take(rows["row_id"].to_numpy()[pairs.left] != sources["row_id"].to_numpy()[pairs.right])


def nearest_neighbours(run: Run, rows: pa.Table) -> dict[str, NDArray[np.floating]]:
    """``neighbour_sep`` and ``neighbour_p_qso``, with NaN where the run has no other source within a degree."""
    sep_arcsec, p_qso = np.full((2, len(rows)), np.nan)
    for radius_arcsec in _RADII_ARCSEC:
        alone = np.flatnonzero(np.isnan(sep_arcsec))
        places = rows.select(["row_id", "ra", "dec"]).take(alone)
        sources = sources_near(run, *ra_dec(places), radius_arcsec, ["p_qso"])
        pairs = other_objects(run, places, sources, radius_arcsec)
        pairs = pairs.take(np.argsort(pairs.sep_arcsec, kind="stable"))
        nearest = pairs.take(np.unique(pairs.left, return_index=True)[1])
        sep_arcsec[alone[nearest.left]] = nearest.sep_arcsec
        p_qso[alone[nearest.left]] = floats(sources, "p_qso")[nearest.right]
    # The run of an X-ray or radio list holds one source for each row, but also knows of the row's runner-up.
    runner_up = floats(rows, "runner_up_ra"), floats(rows, "runner_up_dec")
    rival_arcsec = ARCSEC_PER_DEG * separation_deg(*ra_dec(rows), *runner_up)
    is_nearer = rival_arcsec < np.nan_to_num(sep_arcsec, nan=np.inf)
    sep_arcsec[is_nearer], p_qso[is_nearer] = (
        rival_arcsec[is_nearer],
        floats(rows, "runner_up_p_qso")[is_nearer],
    )
    return {"neighbour_sep": sep_arcsec, "neighbour_p_qso": p_qso}


def surroundings(run: Run, rows: pa.Table, radius_arcsec: float) -> pa.Table:
    """The sources around some rows, with their photometry and motions but not a user's other columns."""
    wanted = {"p_qso", "is_extended", "r0", "i0", "ebv", "epoch", "pmra", "pmdec"}
    wanted |= {role for survey in load_surveys().values() for role in survey.roles}
    return sources_near(run, *ra_dec(rows), radius_arcsec, run.table.columns_among(wanted))
