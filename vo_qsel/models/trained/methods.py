"""The methods that a model can be trained by: ours, and those that other packages add."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from importlib.metadata import entry_points
from typing import Any

from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV

from vo_qsel.errors import InputError, ModelError, NotFoundError
from vo_qsel.models import estimators

ENTRY_POINT_GROUP = "vo_qsel.methods"
_CONSTANTS = {"true": "true", "false": "false", "none": "null", "null": "null"}
"""In JSON's spelling, for settings typed in any case."""

_BUILT_IN: dict[str, partial[Any]] = {
    "knn": partial(estimators.KdTreeClassifier),
    "svm": partial(estimators.SvmClassifier),
    "ann-7-2-1": partial(estimators.NetworkClassifier),
    "ann-7-1": partial(estimators.NetworkClassifier, n_hidden=0),
    "oblique-trees": partial(estimators.ObliqueTreesClassifier),
    "ensemble": partial(estimators.EnsembleClassifier),
}


def method_names() -> list[str]:
    added = (point.name.lower() for point in entry_points(group=ENTRY_POINT_GROUP))
    return list(dict.fromkeys([*_BUILT_IN, *added]))


def method_of(estimator: Any) -> str:
    """The name of the method that one of our estimators is; for any other, the name of its class."""
    for name, make in reversed(_BUILT_IN.items()):
        if type(estimator) is make.func and make.keywords.items() <= estimator.get_params().items():
            return name
    return type(estimator).__name__


def new_estimator(method: str) -> Any:
    """An unfitted scikit-learn classifier. An entry point names a class, or a function that makes one."""
    if method in _BUILT_IN:
        return _BUILT_IN[method]()
    for point in entry_points(group=ENTRY_POINT_GROUP):
        if point.name.lower() == method:
            try:
                return point.load()()
            except Exception as error:
                raise ModelError(
                    f"The method {method!r} ({point.value}) cannot be loaded: {error}"
                ) from error
    raise NotFoundError(
        f"There is no method {method!r}. The methods are: {', '.join(method_names())}. "
        "One that comes from another package needs that package installed. "
        "In Python, vo_qsel.train also takes any scikit-learn classifier."
    )


def make_estimator(method: Any, settings: Mapping[str, Any], seed: int) -> Any:
    """An unfitted estimator that gives probabilities, with the user's settings."""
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
    _apply_settings(estimator, settings)
    if hasattr(estimator, "predict_proba"):
        return estimator
    if not hasattr(estimator, "decision_function"):
        raise InputError(
            f"A {type(estimator).__name__} is not a classifier that gives probabilities or decision values."
        )
    return CalibratedClassifierCV(estimator, cv=3, ensemble=False)


def _apply_settings(estimator: Any, settings: Mapping[str, Any]) -> None:
    """Set an estimator's parameters. Names ignore case, and text is read as JSON where it is valid."""
    known = {name.lower(): name for name in estimator.get_params()}
    for name, value in settings.items():
        if name.lower() not in known:
            raise InputError(
                f"The method has no setting {name!r}. Its settings are: {', '.join(known.values())}."
            )
        estimator.set_params(
            **{known[name.lower()]: _parse_setting(value) if isinstance(value, str) else value}
        )


def _parse_setting(text: str) -> Any:
    for parse in (json.loads, float):
        with suppress(ValueError):
            return parse(_CONSTANTS.get(text.lower(), text))
    return text
