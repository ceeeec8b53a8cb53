"""The columns that classifying adds to a source: the model's scores, the flags and the verdict."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.io.arrow.arrays import floats, side_by_side
from vo_qsel.io.arrow.buffers import from_values
from vo_qsel.io.column_registry import declared_table
from vo_qsel.models.interface import Flag, Model
from vo_qsel.selection.candidates.cuts import passes_cuts, z_or_redder
from vo_qsel.selection.request import Cuts
from vo_qsel.surveys.photometry import BANDS, extendedness, optical, reddening, yardstick

_FLAG_WORDS = pa.array(
    [",".join(str(flag.name).lower() for flag in Flag(bits)) or None for bits in range(1 << len(Flag))]
)


def score_sources(
    sources: pa.Table,
    model: Model,
    cuts: Cuts,
    z_range: tuple[float, float] | None = None,
    flags: np.ndarray | int = 0,
) -> pa.Table:
    """A row for each source, from its own values alone."""
    ebv = declared_table({"ebv": reddening(sources)})
    sources = side_by_side(ebv, sources)
    scores = model.score(sources, z_range)
    extended = extendedness(sources)
    magnitudes = dict(zip(BANDS, optical(sources).mag.T, strict=True))
    magnitudes["i"] = yardstick(sources, magnitudes["i"])
    magnitudes["z"] = z_or_redder(sources, magnitudes["z"])
    described = declared_table(
        {
            "qsel_flags": _FLAG_WORDS.take(scores.flags | flags | _position_flags(sources)),
            "is_extended": from_values(extended == 1, np.isnan(extended)),
            **{f"{band}0": values for band, values in magnitudes.items()},
        }
    )
    verdict = declared_table({"is_candidate": passes_cuts(cuts, side_by_side(scores.columns, described))})
    no_redshift = declared_table({"z_phot": pa.nulls(len(sources))})
    first = side_by_side(scores.columns.select(["p_qso"]), verdict, described.select(["qsel_flags"]))
    return side_by_side(first, scores.columns, no_redshift, described, ebv)


def _position_flags(sources: pa.Table) -> NDArray[np.uint8]:
    """A table with no positions at all is scored as it is; a gap in one that has them is a fault."""
    if "ra" not in sources.schema.names:
        return np.zeros(len(sources), np.uint8)
    return np.isnan(floats(sources, "ra")) * np.uint8(Flag.NO_POSITION)
