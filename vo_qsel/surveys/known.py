"""What a list of known objects confirms."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vo_qsel.errors import InputError
from vo_qsel.options import Option
from vo_qsel.surveys.photometry import meets
from vo_qsel.surveys.survey import Survey


def known_classes(rows: pa.Table, listing: Survey) -> pa.Array:
    """QSO, STAR or GALAXY for each of a list's rows, or null where the list only suspects what it is."""
    assert listing.known
    theirs, classes = rows[f"{listing.prefix}_class"], np.full(len(rows), None, object)
    for ours, pattern in reversed(listing.known.classes.items()):
        classes[pc.match_substring_regex(theirs, f"^(?:{pattern})$").fill_null(False).to_numpy()] = ours
    if rule := listing.known.confirmed:
        if not any(condition.column in rows.schema.names for condition in rule):
            raise InputError(
                f"The table given as {listing.label} does not say which of its rows are secure. Name that column with ",
                Option("columns", {f"{listing.name}.{rule[0].column}": "NAME"}),
                ".",
            )
        classes[meets(rows, rule) != 1] = None
    classes[meets(rows, listing.known.doubted) == 1] = None
    return pa.array(classes, pa.string())
