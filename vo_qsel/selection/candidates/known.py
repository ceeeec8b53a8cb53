"""What is already known of a source: from lists of known objects, and from a spectrum that its own row brings."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vo_qsel.io.arrow.arrays import floats, side_by_side
from vo_qsel.io.column_registry import declared_table
from vo_qsel.surveys.known import known_classes
from vo_qsel.surveys.spectra import has_no_warning
from vo_qsel.surveys.survey import Survey

KNOWN_COLUMNS = ("known_by", "known_class", "known_z")
SPECTRUM_COLUMNS = ("spec_class", "spec_z", "spec_id", "spec_z_warning")
USERS_TABLE = "table"
"""In ``known_by``, for a class or a redshift that the user's own table gave."""


class _Claim(NamedTuple):
    by: str
    is_made: NDArray[np.bool_]
    classes: pa.Array | pa.ChunkedArray
    z: NDArray[np.floating]


def known_objects(sources: pa.Table, lists: Sequence[Survey], spectra_by: str) -> pa.Table:
    """`KNOWN_COLUMNS` for sources that have their entries of these lists; no columns if nothing could know them.

    The first to know a source gives its class, and the first that agrees and has a redshift gives that.
    """
    claims = list(_claims(sources, lists, spectra_by))
    if not claims:
        return sources.select([])
    names = np.full(len(sources), "", object)
    for claim in claims:
        names[claim.is_made] += f",{claim.by}"
    known_by = pc.utf8_ltrim(pa.array(names, pa.string(), mask=names == ""), ",")
    classes = pc.coalesce(*(pc.if_else(claim.is_made, claim.classes, None) for claim in claims))
    z = np.full(len(sources), np.nan)
    for claim in claims:
        agrees = np.asarray(pc.equal(claim.classes, classes).fill_null(True))
        np.copyto(z, claim.z, where=claim.is_made & agrees & np.isnan(z))
    return declared_table({"known_by": known_by, "known_class": classes, "known_z": z})


def _claims(sources: pa.Table, lists: Sequence[Survey], spectra_by: str) -> Iterator[_Claim]:
    if given := {"spec_class", "spec_z", "spec_id"}.intersection(sources.schema.names):
        z = floats(sources, "spec_z")
        # A redshift of exactly 0 with no class is how tables say that there is none.
        has_spectrum = np.nan_to_num(z) != 0
        for name in given - {"spec_z"}:
            has_spectrum |= sources[name].is_valid().to_numpy()
        classes = sources["spec_class"] if "spec_class" in given else pa.nulls(len(sources), pa.string())
        yield _Claim(spectra_by, has_spectrum & has_no_warning(sources), classes, z)
    for each in lists:
        classes = known_classes(sources, each)
        yield _Claim(each.name, np.asarray(classes.is_valid()), classes, floats(sources, f"{each.prefix}_z"))


def with_known(stored: pa.Table) -> pa.Table:
    """A run's rows, read with its `KNOWN_COLUMNS` and `SPECTRUM_COLUMNS`. Those of 0.2.0 have only the latter."""
    unknown = declared_table(dict.fromkeys(KNOWN_COLUMNS, pa.nulls(len(stored))))
    return side_by_side(stored, known_objects(stored, (), "spectrum"), unknown)
