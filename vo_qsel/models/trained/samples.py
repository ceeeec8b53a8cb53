"""The matrix that an estimator is fitted to: which inputs, and which of the labelled rows have them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vo_qsel.errors import InputError
from vo_qsel.models.own_columns import find_placeholders, is_own, own_values
from vo_qsel.models.trained.inputs import (
    columns_of,
    describe_absence,
    in_words,
    input_values,
    resolve_inputs,
    sdss_magnitudes,
)
from vo_qsel.models.trained.labels import QUASAR_OPTION, Labelled, classes_in_words
from vo_qsel.options import Option
from vo_qsel.words import number_of

MIN_CLASS_ROWS = 10


@dataclass(frozen=True)
class Sample:
    """Labelled rows that have every required input, and their values: required first, then optional."""

    labelled: Labelled
    inputs: tuple[str, ...]
    optional_inputs: tuple[str, ...]
    values: NDArray[np.float64]
    complete: NDArray[np.bool_]
    """Which of the `offered` rows are in the sample."""
    offered: Labelled
    """The rows before the incomplete ones were left out."""
    placeholders: dict[str, list[float]]
    """For each of the user's own columns among the inputs, the numbers that mean "no value" in it."""
    divisors: list[float]
    """What each input was divided by."""


def require_both_classes(labelled: Labelled, least: int = MIN_CLASS_ROWS) -> None:
    quasars = int(labelled.is_quasar.sum())
    fewest = min(quasars, len(labelled.classes) - quasars)
    if fewest < least:
        fault = "is only one class" if not fewest and len(labelled.classes) else "are too few rows"
        hint: list[str | Option] = [" If quasars have another label, give ", QUASAR_OPTION, "."]
        raise InputError(
            f"There {fault} in {labelled.origin}: quasars and other objects are needed, at least {least} "
            f"of each, and the usable rows are: {classes_in_words(labelled.counts)}. {' '.join(labelled.notes)}",
            *(hint if labelled.counts and not quasars else []),
        )


def wanted_inputs(estimator: Any, inputs: str | Sequence[str] | None) -> str | Sequence[str]:
    """The inputs that the user names, or else those that the estimator declares."""
    return inputs or getattr(estimator, "default_inputs", "colours")


def make_sample(labelled: Labelled, estimator: Any, inputs: str | Sequence[str] | None) -> Sample:
    require_both_classes(labelled)
    wanted = wanted_inputs(estimator, inputs)
    if wanted == "radio":  # No fixed pattern: it depends on which surveys the table has.
        labelled, wanted = _radio_inputs(labelled)
    required = resolve_inputs(wanted, labelled.sources, labelled.survey)
    if labelled.question and not all(map(is_own, columns_of(required))):
        raise labelled.question
    if absence := describe_absence(required, labelled.sources):
        remedy = " Other inputs can be chosen with ", Option("inputs"), "."
        raise InputError(f"The inputs are {in_words(required)}, but ", *absence, *remedy)
    placeholders = {}
    for name in filter(is_own, columns_of(required)):
        given = own_values(labelled.sources[name])
        if np.isnan(given).all():
            raise InputError(f"The column {name} holds no single numbers, so it cannot be an input.")
        placeholders[name] = find_placeholders(given)
        is_missing = np.isnan(own_values(labelled.sources[name], placeholders[name]))
        if len(found := given[is_missing & ~np.isnan(given)]):
            numbers = ", ".join(f"{value:g}" for value in np.unique(found))
            labelled = labelled.noting(
                f"In {name}, {numbers} is taken to mean no value ({number_of(len(found), 'row')})."
            )
    missing = np.isnan(input_values(required, labelled.sources, placeholders))
    lacking, complete = ", ".join(compress(required, missing.sum(axis=0))), missing.sum(axis=1) == 0
    kept = labelled.keeping(complete, f"they lack one of {lacking}")
    require_both_classes(kept)
    errors = [f"{kind.removeprefix('dered_')}_err_{band}" for kind, band in sdss_magnitudes(required)]
    declared = (errors if each == "errors" else [each] for each in getattr(estimator, "optional_inputs", ()))
    optional = tuple(n for n in dict.fromkeys(chain(*declared)) if n not in required and _has_values(n, kept))
    values = input_values(required + optional, kept.sources, placeholders)
    divisors = list(map(_divisor, required + optional, values.T))
    if scaled := [f"{name} by {by:g}" for name, by in zip(required, divisors, strict=False) if by != 1]:
        kept = kept.noting(f"To vary about as much as a colour, inputs are divided: {', '.join(scaled)}.")
    return Sample(kept, required, optional, values / divisors, complete, labelled, placeholders, divisors)


def _divisor(name: str, values: NDArray[np.float64]) -> float:
    """A power of ten. Most methods would not see a flux of 1e-14 beside a colour, nor a colour beside counts."""
    spread = values.std() if any(map(is_own, columns_of([name]))) and np.ptp(values) else 1
    return 10.0 ** int(np.log10(spread))


def _has_values(name: str, labelled: Labelled) -> bool:
    return bool(np.isfinite(input_values([name], labelled.sources)).any())


def _radio_inputs(labelled: Labelled) -> tuple[Labelled, list[str]]:
    """Those of the seven inputs of Carballo et al., or of their SDSS counterparts, that the table has."""
    if not _has_values("first_peak", labelled):
        raise InputError(
            f"The method's usual inputs need FIRST fluxes, and none were found in {labelled.origin}. "
            "Name their column with ",
            Option("columns", {"first_peak": "NAME"}),
            ", or choose other inputs, as with ",
            Option("inputs", "colours"),
            ".",
        )
    seven = resolve_inputs("fbqs" if _has_values("apm_e", labelled) else "sdss-first", labelled.sources)
    present = [name for name in seven if _has_values(name, labelled)]
    if lacking := [name for name in seven if name not in present]:
        note = f"Only {len(present)} of the seven inputs are used: the table gives no {', '.join(lacking)}."
        labelled = labelled.noting(note)
    return labelled, present
