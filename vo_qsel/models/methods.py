"""The methods that a model can be trained by: ours, and those that other packages add."""

import json
from collections.abc import Mapping
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from vo_qsel.errors import InputError, ModelError, NotFoundError

ENTRY_POINT_GROUP = "vo_qsel.methods"

_BUILT_IN: dict[str, tuple[str, dict[str, Any]]] = {
    "knn": ("vo_qsel.models.kd_tree:KdTreeClassifier", {}),
    "svm": ("vo_qsel.models.svm:SvmClassifier", {}),
    "ann-7-1": ("vo_qsel.models.perceptrons:NetworkClassifier", {"n_hidden": 0}),
    "ann-7-2-1": ("vo_qsel.models.perceptrons:NetworkClassifier", {"n_hidden": 2}),
    "oblique-trees": ("vo_qsel.models.oblique_trees:ObliqueTreesClassifier", {}),
    "ensemble": ("vo_qsel.models.ensemble:EnsembleClassifier", {}),
}


def method_names() -> list[str]:
    return list(
        dict.fromkeys([*_BUILT_IN, *(point.name.lower() for point in entry_points(group=ENTRY_POINT_GROUP))])
    )


def new_estimator(method: str) -> Any:
    """An unfitted scikit-learn classifier. An entry point names a class, or a function that makes one."""
    if method in _BUILT_IN:
        target, settings = _BUILT_IN[method]
        return resolve_name(target)(**settings)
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
        "One that comes from another package needs that package installed."
    )


def apply_settings(estimator: Any, settings: Mapping[str, Any]) -> None:
    """Set an estimator's parameters. Names ignore case, and text is read as JSON where it is valid."""
    known = {name.lower(): name for name in estimator.get_params()}
    for name, value in settings.items():
        if name.lower() not in known:
            raise InputError(
                f"The method has no setting {name!r}. Its settings are: {', '.join(known.values())}."
            )
        estimator.set_params(**{known[name.lower()]: _parsed(value) if isinstance(value, str) else value})


def _parsed(text: str) -> Any:
    try:
        return float(text) if "." in text else json.loads({"none": "null"}.get(text.lower(), text.lower()))
    except ValueError:
        return text
