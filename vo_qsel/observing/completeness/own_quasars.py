"""A user's own quasars, real or simulated, judged as a run judged its sources."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from vo_qsel.errors import InputError
from vo_qsel.io.arrow.arrays import floats, ra_dec, side_by_side
from vo_qsel.io.table_source import TableSource
from vo_qsel.matching.by_distance import match
from vo_qsel.models.default.simulation.spectra import Floats
from vo_qsel.models.interface import Model
from vo_qsel.models.trained.labels import QUASAR
from vo_qsel.observing.completeness.simulated import bands_in, surveys_in
from vo_qsel.options import Option
from vo_qsel.selection.candidates.cuts import CUT_COLUMNS
from vo_qsel.selection.candidates.scoring import score_sources
from vo_qsel.selection.primary.users_table import read_for_model
from vo_qsel.selection.request import Cuts
from vo_qsel.store.records import Run
from vo_qsel.surveys.columns.normalise import convert
from vo_qsel.surveys.declaration import load_declared, load_surveys
from vo_qsel.surveys.photometry import reddening
from vo_qsel.words import listed, number_of

_SAME_QUASAR_ARCSEC = 1.5


class OwnQuasars(NamedTuple):
    scored: pa.Table
    redshift: Floats
    notes: list[str]


def judge_own(
    table: TableSource,
    columns: Mapping[str, str],
    survey: str | None,
    run: Run,
    sample: pa.Table,
    model: Model,
    cuts: Cuts,
) -> OwnQuasars:
    """Quasars with magnitudes are scored from them. Those with only positions are looked up in the run."""
    named = [name for name in table.schema.names if name.lower() == "redshift"]
    redshifts = {"spec_z": named[0]} if named else {}
    reading = read_for_model(table, model, {**redshifts, **columns}, survey)
    if "spec_z" not in reading.choices or not table.n_rows:
        raise InputError(
            "The quasars need redshifts, and the table gives none. Call their column redshift, or name it with ",
            Option("columns", {"spec_z": "NAME"}),
            ".",
        )
    own = pa.concat_tables(table.parts(1 << 20, None))
    sources = convert(own, reading.choices, load_declared().values())
    for name in model.own_columns:
        sources = sources.append_column(name, own[reading.choices[name].name])
    is_quasar = floats(sources, "spec_z") > 0
    if "spec_class" in sources.schema.names:
        is_quasar &= sources["spec_class"].fill_null(QUASAR).to_numpy() == QUASAR
    notes = [*table.notes, *reading.notes]
    if n_others := int((~is_quasar).sum()):
        notes.append(f"Left out for another class or no redshift: {number_of(n_others, 'row')}.")
    sources = sources.filter(is_quasar)
    if reading.has_bands or model.own_columns:
        notes += _lacking(sources, sample)
        notes.append(
            "Your quasars were scored from their own measurements in the run's bands, with no noise added."
        )
        return OwnQuasars(
            score_sources(_as_in_run(sources, sample), model, cuts), floats(sources, "spec_z"), notes
        )
    if "ra" not in sources.schema.names:
        raise InputError("The quasars need magnitudes, or positions by which to find them in the run.")
    stored, rows = _found_in(run, sources)
    notes.append(
        f"Your quasars have no magnitudes, so they were looked up in the run. Those "
        f"with no source within {_SAME_QUASAR_ARCSEC} arcsec ({len(sources) - len(rows):,}) are not counted as lost."
    )
    return OwnQuasars(stored, floats(sources, "spec_z")[rows], notes)


def _as_in_run(sources: pa.Table, sample: pa.Table) -> pa.Table:
    """Without what the run lacks. Quasars with no positions get the run's Galactic latitudes."""
    unused: set[str] = set()
    for survey in load_surveys().values():
        used = bands_in(sample, survey)
        kinds = [kind for band in survey.bands.values() if band not in used for kind in band.columns]
        unused |= {name for kind in kinds for name in (kind.value, kind.error, kind.limit)}
        unused |= {name for name in survey.detection_columns - survey.band_roles if _is_empty(sample, name)}
        if _is_empty(sample, "is_extended"):
            unused |= {rule.minus or rule.column for rule in survey.rules.point_source}
    sources = sources.select([name for name in sources.schema.names if name not in unused])
    if "ra" in sources.schema.names:
        return sources
    places = sample.select(["ra", "dec"]).take(np.arange(len(sources)) * len(sample) // max(len(sources), 1))
    with_dust = side_by_side(pa.table({"ebv": reddening(sources)}), sources)
    return with_dust if _is_empty(sample, "ra") else side_by_side(with_dust, places)


def _is_empty(sample: pa.Table, name: str) -> bool:
    return name not in sample.schema.names or sample[name].null_count == len(sample)


def _lacking(sources: pa.Table, sample: pa.Table) -> list[str]:
    """A note of the run's bands that the quasars do not have, or an error if they have none of them."""
    bands = [
        (f"{survey.label} {band.name}", band in bands_in(sources, survey))
        for survey in surveys_in(sample)
        for band in bands_in(sample, survey)
    ]
    lacking = [name for name, is_given in bands if not is_given]
    if len(sources) and bands and len(lacking) == len(bands):
        raise InputError(
            f"The quasars have none of the run's bands ({listed(lacking)}). Give them those, or only positions."
        )
    return [f"Your quasars lack {listed(lacking)}, so the run may do better than they show."] * bool(lacking)


def _found_in(run: Run, sources: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """The run's sources that are these quasars, and which quasar each is."""
    reader = run.table.reader(["ra", "dec", *CUT_COLUMNS])
    near = [
        batch.take(match(*ra_dec(sources), *ra_dec(pa.table(batch)), _SAME_QUASAR_ARCSEC, "best1")[1])
        for batch in reader
    ]
    stored = pa.Table.from_batches(near, reader.schema)
    rows, theirs, _ = match(*ra_dec(sources), *ra_dec(stored), _SAME_QUASAR_ARCSEC, "best1")
    return stored.take(theirs), rows
