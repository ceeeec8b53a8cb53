"""Training a model, from a labelled table or from the archives."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

import numpy as np
import sklearn

from vo_qsel import __version__
from vo_qsel.errors import InputError, NameTakenError
from vo_qsel.models.default.model import SkyModel
from vo_qsel.models.default.simulation.new_survey import train_sky
from vo_qsel.models.registry import is_default, stored_path
from vo_qsel.models.request import ModelRequest
from vo_qsel.models.trained.archive_sample import fetch_labelled
from vo_qsel.models.trained.cross_validation import fit, held_out, tested_rows_in_words
from vo_qsel.models.trained.labels import read_labelled
from vo_qsel.models.trained.methods import make_estimator, method_of
from vo_qsel.models.trained.metrics import measure
from vo_qsel.models.trained.model import TrainedModel, assess_rows, fingerprints
from vo_qsel.models.trained.model_file import Record
from vo_qsel.models.trained.samples import Sample, make_sample, wanted_inputs
from vo_qsel.models.trained.training_domain import QuasarMap
from vo_qsel.options import Option
from vo_qsel.progress import Progress, silent
from vo_qsel.surveys.declaration import survey_named


def train(
    table: Any, method: Any, request: ModelRequest, progress: Progress = silent
) -> TrainedModel | SkyModel:
    """Fit a method to a labelled table or, with None, to SDSS's spectra. A model with a name is kept."""
    name = request.name
    if name is not None and stored_path(name).exists() and not request.overwrite:
        raise NameTakenError(
            f"There is a model named {name!r} already. Choose another name, or give ",
            Option("overwrite", True),
            ".",
        )
    model = (_for_new_survey if is_default(method) else _from_labels)(table, method, request, progress)
    if name is not None:
        stored_path(name).parent.mkdir(parents=True, exist_ok=True)
        model.save(stored_path(name))
    return model


def _for_new_survey(table: Any, method: str, request: ModelRequest, progress: Progress) -> SkyModel:
    given = {option for option, value in vars(request).items() if value and option != "min_p"}
    if table is not None or not request.survey or given - {"survey", "name", "seed", "overwrite", "check"}:
        raise InputError(
            f"The method {method!r} learns from a survey's declared filter curves and depths, with no labels. Give ",
            Option("survey"),
            ", and no table and no options but a name and a seed.",
        )
    survey = survey_named(request.survey)
    return train_sky(survey, (request.name or survey.name).lower(), request.seed, progress)


def _from_labels(table: Any, method: Any, request: ModelRequest, progress: Progress) -> TrainedModel:
    inputs, folds, check, seed = request.inputs, request.folds, request.check, request.seed
    estimator = make_estimator(method, request.settings, seed)
    if table is None:
        wanted = wanted_inputs(estimator, inputs)
        inputs = "sdss-first" if wanted == "radio" else wanted
        labelled = fetch_labelled(inputs, request, progress)
    else:
        request.refuse_archive_options()
        labelled = read_labelled(table, request)
    sample = make_sample(labelled, estimator, inputs)

    with ThreadPoolExecutor(1) as beside:
        scores = beside.submit(_held_out_scores, estimator, sample, folds, seed, progress) if check else None
        progress("Training on every row", 0, 1)
        fitted = fit(estimator, sample, progress=progress)
        progress("Training on every row", 1, 1)

    required = sample.values[:, : len(sample.inputs)]
    method_name = method.lower() if isinstance(method, str) else method_of(estimator)
    record = Record(
        name=(request.name or method_name).lower(),
        method=method_name,
        settings=json.loads(json.dumps(estimator.get_params(deep=False), default=_as_json)),
        inputs=list(sample.inputs),
        optional_inputs=list(sample.optional_inputs),
        ranges=np.column_stack([required.min(axis=0), required.max(axis=0)]).tolist(),
        origin=sample.labelled.origin,
        class_counts=sample.labelled.counts,
        notes=sample.labelled.notes,
        check=tested_rows_in_words(folds) if check else "",
        scores=scores.result() if scores else {},
        fit_digest=_fit_digest(fitted, sample),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        software=f"vo-qsel {__version__}, scikit-learn {sklearn.__version__}",
        placeholders=sample.placeholders,
        divisors=sample.divisors,
    )
    quasar_map = QuasarMap.of(required[sample.labelled.is_quasar], np.array(record.ranges))
    return TrainedModel(record, fitted, np.unique(fingerprints(required)), quasar_map)


def _held_out_scores(
    estimator: Any, sample: Sample, n_folds: int | None, seed: int, progress: Progress
) -> dict[str, list[float | None]]:
    answers = held_out(estimator, sample, n_folds, seed, progress)
    measured = measure(sample.labelled.is_quasar[answers.tested], answers.p_qso[answers.tested])
    return {metric: [None if np.isnan(each) else each for each in pair] for metric, pair in measured.items()}


def _as_json(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else repr(value)


def _fit_digest(fitted: Any, sample: Sample) -> str:
    """A digest of the training rows and of the scores of about a thousand, which serves for any classifier."""
    probe = assess_rows(fitted, sample.values[:: len(sample.values) // 1000 + 1])["p_qso"]
    parts = (sample.values, sample.labelled.is_quasar, probe.astype(np.float32))
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()
