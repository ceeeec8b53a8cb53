"""The columns that classifying adds to a source: the model's scores, the flags and the verdict."""

from collections import Counter

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vo_qsel.models.interface import Flag, Model
from vo_qsel.models.photometry import BANDS, extendedness, optical, reddening
from vo_qsel.models.registry import DEFAULT_MODEL
from vo_qsel.selection.cuts import Cuts
from vo_qsel.tables.arrays import floats, side_by_side
from vo_qsel.tables.declared import declared_table

NO_POSITIONS = "The table has no positions, so no dust map, Galactic latitude or counterpart was looked up."

_FLAG_WORDS = pa.array(
    [",".join(str(flag.name).lower() for flag in Flag(bits)) or None for bits in range(1 << len(Flag))]
)


def scored_columns(
    sources: pa.Table, model: Model, cuts: Cuts, z_range: tuple[float, float] | None = None
) -> pa.Table:
    """A row for each source, from its own values alone."""
    ebv = declared_table({"ebv": reddening(sources)})
    sources = side_by_side(ebv, sources)
    scores = model.score(sources, z_range)
    extended = extendedness(sources)
    magnitudes = optical(sources).mag
    described = declared_table(
        {
            "qsel_flags": _FLAG_WORDS.take(scores.flags | _position_flags(sources)),
            "is_extended": pa.array(extended == 1, mask=np.isnan(extended)),
            **{f"{band}0": magnitudes[:, number] for number, band in enumerate(BANDS)},
        }
    )
    verdict = declared_table({"is_candidate": cuts.passing(side_by_side(scores.columns, described))})
    no_redshift = declared_table({"z_phot": pa.nulls(len(sources))})
    first = side_by_side(scores.columns.select(["p_qso"]), verdict, described.select(["qsel_flags"]))
    return side_by_side(first, scores.columns, no_redshift, described, ebv)


def counted(scored: pa.Table, cuts: Cuts) -> Counter[str]:
    """The count after each cut and, under names with a colon, what `flag_notes` needs."""
    tally = Counter({step: int(kept.sum()) for step, kept in cuts.steps(scored)})
    flagged = scored["qsel_flags"].drop_null()
    tally.update({"flags:rows": len(scored), "flags:flagged": len(flagged)})
    for found in flagged.value_counts().to_pylist():
        tally.update({f"flag:{name}": found["counts"] for name in found["values"].split(",")})
    return tally


def flag_notes(tally: Counter[str]) -> list[str]:
    """Flags on most rows are more likely a fault of the table than of its sources."""
    if 2 * tally["flags:flagged"] <= tally["flags:rows"]:
        return []
    commonest = max((str(flag.name).lower() for flag in Flag), key=lambda name: tally[f"flag:{name}"])
    return [
        f"{tally['flags:flagged']:,} of {tally['flags:rows']:,} rows are flagged, most often as {commonest}. "
        "Check which columns were taken, and that they hold magnitudes, not fluxes."
    ]


def caveats(model_name: str) -> list[str]:
    if model_name == DEFAULT_MODEL:
        return []
    return [
        f"The p_qso of {model_name!r} holds for the class mix of its training rows. On the sky, where quasars "
        "are rare, far fewer of its candidates may be quasars."
    ]


def _position_flags(sources: pa.Table) -> NDArray[np.uint8]:
    """A table with no positions at all is scored as it is; a gap in one that has them is a fault."""
    if "ra" not in sources.schema.names:
        return np.zeros(len(sources), np.uint8)
    return np.isnan(floats(sources, "ra")) * np.uint8(Flag.NO_POSITION)
