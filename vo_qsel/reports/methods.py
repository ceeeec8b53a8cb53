"""A paragraph on how a run was made, for the methods of a paper. It states only what is true of that run."""

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from vo_qsel.io.arrow.arrays import floats
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.models.registry import model_of_run
from vo_qsel.observing.completeness.function import SelectionFunction
from vo_qsel.observing.completeness.simulated import bands_in, sample_of, surveys_in
from vo_qsel.selection.candidates.checks import Checks
from vo_qsel.selection.candidates.counts import of_steps
from vo_qsel.selection.candidates.cuts import cuts_of
from vo_qsel.store.records import Run
from vo_qsel.surveys.survey import Survey
from vo_qsel.words import number_of

_CITATION = re.compile(r"\(([^()]*\b(?:19|20)\d\d)\)")


def methods(run: Run, function: SelectionFunction | None) -> str:
    sample = sample_of(run)
    parts = (
        _data(run, sample),
        _counterparts(run),
        _scores(run, sample),
        _completeness(function),
        _checks(run),
    )
    return " ".join(chain(*parts))


def _data(run: Run, sample: pa.Table) -> Iterator[str]:
    summary, software = run.summary, TableInfo.of(run.table.schema).provenance["software"]
    area = f", covering {summary.area_deg2:,.5g} square degrees" if summary.area_deg2 else ""
    yield (
        f"We selected quasar candidates with {software} from "
        f"{number_of(run.table.n_rows, 'simulated ' * summary.simulated + 'source')} ({summary.target}{area})."
    )
    if surveys := [_cited(survey, sample, summary.simulated) for survey in surveys_in(sample)]:
        yield f"The sources have data from {_joined(surveys)}."
    given = {name for name in sample.schema.names if sample[name].null_count < len(sample)}
    kinds = [kind for survey in surveys_in(sample) for band in survey.bands.values() for kind in band.columns]
    if any(kind.dereddened and kind.value in given for kind in kinds):
        yield "Where the catalogue gives only dereddened photometry, we took it as given."
    if not np.isnan(ebv := floats(sample, "ebv")).all():
        has_own = any(name.startswith("extinction_") for name in given)
        origin = "the catalogue's own extinctions, or else " * has_own + "the map of Schlegel et al. (1998)"
        yield (
            f"Galactic reddening, with a median E(B−V) of {np.nanmedian(ebv):.3f}, is from {origin}, with "
            "coefficients after Schlafly & Finkbeiner (2011)."
        )


def _counterparts(run: Run) -> Iterator[str]:
    """For an X-ray or radio list, whose summary alone has this count."""
    for words, n_likely in run.summary.counts.items():
        if words.startswith("with a likely one"):
            yield (
                "We weighed every optical source near each listed position by its offset, magnitude, shape and "
                "probability of being a quasar, against the density of such sources on the sky, and scored the most "
                f"probable one. For {number_of(n_likely, 'position')}, its probability of being the counterpart is at "
                "least 0.5, and we flagged it otherwise."
            )


def _cited(survey: Survey, sample: pa.Table, is_simulated: bool) -> str:
    """With the reference in its acknowledgement, which a simulation of it does not owe."""
    details = [", ".join(band.name for band in bands_in(sample, survey))]
    details += [] if is_simulated else _CITATION.findall(survey.acknowledgement)[:1]
    return survey.label + (f" ({'; '.join(filter(None, details))})" if any(details) else "")


def _scores(run: Run, sample: pa.Table) -> Iterator[str]:
    summary, cuts, holds_on_sky = run.summary, cuts_of(run), model_of_run(run).holds_on_sky
    model = f"the model '{summary.model}' (version {summary.model_version})"
    if holds_on_sky:
        counts = (
            "our own counts"
            if summary.recipe["prior"]
            else "the counts of quasars and stars of Bovy et al. (2011) and Hopkins et al. (2007)"
        )
        yield (
            f"Each source's probability of being a quasar, and not a star or a galaxy, came from {model}, which "
            f"combines neural networks with number counts by magnitude and Galactic latitude. We used {counts}."
        )
    else:
        yield f"Each source was scored with {model}, whose probabilities hold for the class mix of its training rows."
    has_shapes = sample["is_extended"].null_count < len(sample)
    limit = cuts.limit_in_words.replace("=", "of")
    dropped = ["flagged as unreliable"] * (not cuts.keep_flagged)
    dropped += ["known to be extended"] * (has_shapes and not cuts.keep_extended)
    yield (
        f"We kept {number_of(summary.n_candidates, 'source')} with a probability of at least {cuts.min_p:g}, "
        "leaving out those "
        f"{_joined([f'fainter than a dereddened {limit}', *dropped], 'or')}."
    )
    if holds_on_sky and summary.n_candidates:
        yield f"The probabilities sum to {summary.expected_quasars:,.1f} quasars."


def _completeness(function: SelectionFunction | None) -> Iterator[str]:
    if not function or not function.is_of_runs_model:
        return
    shares = [
        f"{share:.0%} at {low:g} < z < {high:g}"
        for low, high in ((0.8, 2.2), (2.2, 3.5), (3.5, 5))
        if not np.isnan(share := function.share((low, high)))
    ]
    of_table = "" if function.run.summary.recipe["region"] else " of quasars that are in the input table"
    yield (
        f"We measured the selection function by putting {len(function.i0):,} simulated quasars, with the bands, "
        f"depths and reddening of our sources, through the same model and cuts. To that limit, the completeness"
        f"{of_table} is {function.overall:.0%} overall{': ' * bool(shares)}{_joined(shares)}. It does not allow for "
        "reddened or obscured quasars, which spectroscopic samples lack."
    )


def _checks(run: Run) -> Iterator[str]:
    checks = Checks(**run.summary.checks)
    if checks.photometric:
        yield (
            f"Of {number_of(checks.photometric, 'source')} with Gaia proper motions that would be selected without "
            f"astrometry, {number_of(checks.moving, 'moves', 'move')} significantly, against "
            f"{of_steps(checks.moving_steps):,.1f} predicted."
        )
    if checks.known_quasars:
        yield (
            f"The selection recovers {checks.recovered:,} of {number_of(checks.known_quasars, 'known quasar')} "
            "among the sources within the magnitude limit."
        )


def _joined(words: list[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
