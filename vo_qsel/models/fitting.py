"""From labelled rows to a fitted estimator, and to predictions for rows kept out of the fit.

scikit-learn is imported only where something is fitted, so that evaluating a kept model starts quickly.
"""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vo_qsel.errors import InputError, ModelError
from vo_qsel.models.folds import stratified_folds
from vo_qsel.models.inputs import (
    absent_columns,
    describe_absence,
    error_columns,
    in_words,
    input_values,
    resolve_inputs,
)
from vo_qsel.models.labels import Labelled, listed
from vo_qsel.models.methods import apply_settings, new_estimator
from vo_qsel.models.photometry import optical
from vo_qsel.models.trained import fingerprints, p_quasar
from vo_qsel.parallel import in_threads
from vo_qsel.progress import Progress, silent

MIN_CLASS_ROWS = 10
MAX_FOLDS = 100


@dataclass(frozen=True)
class Sample:
    """Labelled rows that have every required input, and their values: required first, then optional."""

    labelled: Labelled
    inputs: tuple[str, ...]
    optional_inputs: tuple[str, ...]
    values: NDArray[np.float64]
    complete: NDArray[np.bool_]
    """Which of the rows offered are in the sample."""
    offered: Labelled


class HeldOut(NamedTuple):
    """For each row, its fold and the ``p_qso`` given without that fold; NaN if it was never tested."""

    p_qso: NDArray[np.float64]
    folds: NDArray[np.intp]

    @property
    def tested(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.p_qso)


def require_both_classes(labelled: Labelled, least: int = MIN_CLASS_ROWS) -> None:
    quasars = int(labelled.is_quasar.sum())
    fewest = min(quasars, len(labelled.classes) - quasars)
    if fewest < least:
        fault = "is only one class" if not fewest and len(labelled.classes) else "are too few rows"
        raise InputError(
            f"There {fault} in {labelled.origin}: quasars and other objects are needed, at least {least} "
            f"of each, and the usable rows are: {listed(labelled.counts)}. "
            + " ".join(labelled.notes)
            + (
                " If quasars have another label, give --quasar LABEL."
                if labelled.counts and not quasars
                else ""
            )
        )


def make_sample(labelled: Labelled, estimator: Any, inputs: str | Sequence[str] | None = None) -> Sample:
    """Take the inputs that the user names, or else those that the estimator declares."""
    require_both_classes(labelled)
    wanted = inputs or getattr(estimator, "default_inputs", "colours")
    if wanted == "radio":
        labelled, wanted = _radio_inputs(labelled)
    required = resolve_inputs(wanted, labelled.sources)
    if absent := absent_columns(required, labelled.sources):
        raise InputError(
            f"The inputs are {in_words(required)}, but {describe_absence(absent, labelled.sources)} "
            "Other inputs can be chosen with --inputs."
        )
    values = input_values(required, labelled.sources)
    lacking = ", ".join(
        name for name, column in zip(required, values.T, strict=True) if np.isnan(column).any()
    )
    complete = np.isnan(values).sum(axis=1) == 0
    kept = labelled.keeping(complete, f"they lack one of {lacking}")
    require_both_classes(kept)
    declared = [
        name
        for each in getattr(estimator, "optional_inputs", ())
        for name in (error_columns(required) if each == "errors" else [each])
    ]
    optional = tuple(name for name in declared if name not in required and _has_values(name, kept))
    return Sample(
        kept, required, optional, input_values(required + optional, kept.sources), complete, labelled
    )


def _has_values(name: str, labelled: Labelled) -> bool:
    return bool(np.isfinite(input_values([name], labelled.sources)).any())


def _radio_inputs(labelled: Labelled) -> tuple[Labelled, list[str]]:
    """Those of the seven inputs of Carballo et al., or of their SDSS counterparts, that the table has."""
    if not _has_values("first_peak", labelled):
        raise InputError(
            f"The method's usual inputs need FIRST fluxes, and none were found in {labelled.origin}. "
            "Name their column with --column first_peak=NAME, or choose other inputs, as with --inputs colours."
        )
    seven = resolve_inputs("fbqs" if _has_values("apm_e", labelled) else "sdss-first", labelled.sources)
    present = [name for name in seven if _has_values(name, labelled)]
    if lacking := [name for name in seven if name not in present]:
        note = f"Only {len(present)} of the seven inputs are used: the table gives no {', '.join(lacking)}."
        labelled = replace(labelled, notes=[*labelled.notes, note])
    return labelled, present


def prepared(method: Any, settings: Mapping[str, Any], seed: int) -> Any:
    """An unfitted estimator that gives probabilities, with the user's settings."""
    from sklearn.base import clone

    if isinstance(method, str):
        estimator = new_estimator(method.lower())
    elif hasattr(method, "fit") and hasattr(method, "get_params") and not isinstance(method, type):
        estimator = clone(method)
    else:
        raise InputError(
            f"{method!r} is neither the name of a method nor an instance of a scikit-learn classifier."
        )
    for parameter, value in estimator.get_params().items():
        if parameter.endswith("random_state") and (value is None or isinstance(method, str)):
            estimator.set_params(**{parameter: seed})
    apply_settings(estimator, settings)
    if hasattr(estimator, "predict_proba"):
        return estimator
    if not hasattr(estimator, "decision_function"):
        raise InputError(
            f"A {type(estimator).__name__} is not a classifier that gives probabilities or decision values."
        )
    from sklearn.calibration import CalibratedClassifierCV

    return CalibratedClassifierCV(estimator, cv=3, ensemble=False)


def fit(
    estimator: Any, sample: Sample, rows: NDArray[np.bool_] | slice = slice(None), progress: Progress = silent
) -> Any:
    """A fitted copy of the estimator. It is told whichever of the extras below its ``fit`` asks for."""
    from sklearn.base import clone

    offered = {
        "input_names": [*sample.inputs, *sample.optional_inputs],
        "classes": sample.labelled.classes[rows],
        "progress": progress,
    }
    extras = {
        name: value for name, value in offered.items() if name in inspect.signature(estimator.fit).parameters
    }
    fitted = clone(estimator)
    try:
        fitted.fit(sample.values[rows], sample.labelled.is_quasar[rows].astype(int), **extras)
    except (ValueError, TypeError, MemoryError) as error:
        raise ModelError(f"The {type(estimator).__name__} cannot be trained: {error}") from error
    return fitted


def held_out(
    estimator: Any,
    sample: Sample,
    n_folds: int | None,
    seed: int = 0,
    progress: Progress = silent,
    threads: int = 1,
) -> HeldOut:
    """Cross-validate in ``n_folds``; with None, train on two thirds of the rows and test on the rest."""
    check_folds(n_folds, sample)
    # Dealt before incomplete rows are dropped, so that a row has the same fold whatever the inputs.
    folds = _deal(sample.offered, n_folds or 3, seed)[sample.complete]
    p_qso = np.full(len(folds), np.nan)

    def test(fold: int) -> None:
        if (tested := folds == fold).any():
            p_qso[tested] = p_quasar(fit(estimator, sample, ~tested), sample.values[tested])["p_qso"]

    step = "Testing on rows kept out of training"
    progress(step, 0, n_folds or 1)
    for done, _ in enumerate(in_threads(test, range(n_folds or 1), threads), 1):
        progress(step, done, n_folds or 1)
    return HeldOut(p_qso, folds)


def _deal(labelled: Labelled, n_folds: int, seed: int) -> NDArray[np.intp]:
    """A fold for each row. Rows with the same five magnitudes are one object, which must not test itself."""
    folds = stratified_folds(labelled.classes, n_folds, np.random.default_rng(seed))
    mag = optical(labelled.sources, dereddened=False).mag
    known = np.flatnonzero(~np.isnan(mag).any(axis=1))
    _, first, inverse = np.unique(fingerprints(mag[known]), return_index=True, return_inverse=True)
    folds[known] = folds[known[first]][inverse]
    return folds


def check_folds(n_folds: int | None, sample: Sample) -> None:
    if n_folds is not None and not 2 <= n_folds <= (most := min(MAX_FOLDS, len(sample.values))):
        raise InputError(f"There can be 2 to {most} folds, not {n_folds}.")


def check_in_words(n_folds: int | None) -> str:
    return (
        f"every row, by {n_folds}-fold cross-validation"
        if n_folds
        else "a third of the rows, after training on the rest"
    )
