"""A stored run's candidates under other cuts, with no rerun."""

from dataclasses import asdict

import numpy as np
import pyarrow as pa

from vo_qsel.selection.cuts import cuts_from, cuts_of, ranked
from vo_qsel.store.records import Run, with_recipe


def candidates_at(run: Run, min_p: float | None = None, **other_cuts: float | None) -> pa.Table:
    """Best first. ``is_candidate`` and the recipe that the table carries describe the new list."""
    cuts = cuts_from(cuts_of(run), min_p=min_p, **other_cuts)
    if cuts == cuts_of(run):
        return run.candidates()
    rows = ranked(run, cuts)
    place = rows.schema.get_field_index("is_candidate")
    rows = rows.set_column(place, rows.schema.field(place), pa.array(np.ones(len(rows), bool)))
    return rows.replace_schema_metadata(
        with_recipe(rows.schema, run.summary.recipe | {"cuts": asdict(cuts)}).metadata
    )
