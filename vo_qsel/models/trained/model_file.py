"""The file of a trained model: a zip archive of JSON and NumPy arrays. Opening one runs no code from it."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import skops.io
from numpy.typing import NDArray
from pydantic import TypeAdapter
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

from vo_qsel.errors import LimitError, ModelError, NotFoundError, QselError
from vo_qsel.io.writing import write_atomically
from vo_qsel.models.estimator_parts import saved_array
from vo_qsel.models.trained.methods import method_names, new_estimator
from vo_qsel.models.trained.training_domain import QuasarMap

FORMAT_NAME, FORMAT_VERSION = "vo-qsel model", 2
MAX_UNPACKED_BYTES = 2 << 30

_RECORD, _SEEN, _STATE, _SKOPS = "model.json", "training_rows.npy", "estimator/", "estimator.skops"
_QUASAR_MAP = "quasar_map.npy"


@dataclass(frozen=True)
class Record:
    """Everything that a model says of itself."""

    name: str
    method: str
    settings: dict[str, Any]
    inputs: list[str]
    optional_inputs: list[str]
    ranges: list[list[float]]
    """The least and greatest training value of each of `inputs`."""
    origin: str
    class_counts: dict[str, int]
    notes: list[str]
    check: str
    """How the `scores` were measured, in words; empty if they were not."""
    scores: dict[str, list[float | None]]
    """Each metric on rows kept out of training, and its error."""
    fit_digest: str
    """Of the training rows and of what the estimator made of them."""
    created: str
    software: str
    placeholders: dict[str, list[float]] = field(default_factory=dict)
    """For each of the user's own columns that it reads, the numbers that mean "no value". Not in version 1."""
    divisors: list[float] = field(default_factory=list)
    """What each input, required or optional, is divided by. Not in version 1."""


def write_model_file(
    path: str | Path, record: Record, estimator: Any, seen: NDArray[np.uint64], quasar_map: QuasarMap | None
) -> None:
    stated = {"format": FORMAT_NAME, "version": FORMAT_VERSION, **asdict(record)}
    members = {_RECORD: json.dumps(stated, indent=1).encode(), _SEEN: _npy_bytes(seen)}
    if quasar_map:
        members[_QUASAR_MAP] = _npy_bytes(quasar_map.near)
    if hasattr(estimator, "to_arrays") and record.method in method_names():
        members |= {f"{_STATE}{name}.npy": _npy_bytes(array) for name, array in estimator.to_arrays().items()}
    else:
        members[_SKOPS] = _as_skops(estimator, record.method)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    write_atomically([content.getvalue()], path)


def _npy_bytes(array: NDArray[Any]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


@cache
def _scikit_learn_parts() -> list[str]:
    """The holders of numbers inside scikit-learn's classifiers, such as trees, which skops loads only if told to.

    Their names are not public, so they are read from small examples.
    """
    rows, labels = np.arange(10.0)[:, None], np.arange(10) % 2
    examples = [
        CalibratedClassifierCV(DecisionTreeClassifier(), cv=2).fit(rows, labels),
        HistGradientBoostingClassifier(max_iter=1).fit(rows, labels),
        KNeighborsClassifier(algorithm="ball_tree", p=1).fit(rows, labels),
        KNeighborsClassifier(algorithm="kd_tree", p=2).fit(rows, labels),
        *(
            MLPClassifier(solver=solver).partial_fit(rows, labels, classes=[0, 1])
            for solver in ("adam", "sgd")
        ),
    ]
    return skops.io.get_untrusted_types(data=skops.io.dumps(examples))


def _trusted_types(method: str) -> list[str]:
    """What a file may hold: parts of scikit-learn, and the class of its method if the user has installed it."""
    own = [type(new_estimator(method))] if method in method_names() else []
    return [*_scikit_learn_parts(), *(f"{kind.__module__}.{kind.__name__}" for kind in own)]


def _as_skops(estimator: Any, method: str) -> bytes:
    try:
        data = skops.io.dumps(estimator)
        skops.io.loads(data, trusted=_trusted_types(method))
    except TypeError as error:
        raise ModelError(
            f"A {type(estimator).__name__} cannot be stored as arrays and JSON ({error}). Use the model "
            "without a name, or register the class as a method with to_arrays and load_arrays."
        ) from error
    return data


@contextmanager
def _open_model_file(path: Path) -> Iterator[tuple[zipfile.ZipFile, Record]]:
    """Open a file and read its record. Any error in the ``with`` block is reported as damage to the file."""
    if not path.is_file():
        raise NotFoundError(
            f"There is no model file {str(path)!r}. `vo-qsel models` lists the stored models."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise LimitError(
                    f"The model file {str(path)!r} is damaged, or unpacks to over "
                    f"{MAX_UNPACKED_BYTES >> 30} GB, the limit."
                )
            stated = json.loads(archive.read(_RECORD))
            if stated.pop("format") != FORMAT_NAME:
                raise ValueError("it is of another format")
            if (version := stated.pop("version")) > FORMAT_VERSION:
                raise ModelError(
                    f"The model file {str(path)!r} has format version {version}, and this vo-qsel "
                    f"reads up to {FORMAT_VERSION}. Upgrade vo-qsel to use it."
                )
            yield archive, TypeAdapter(Record).validate_python(stated)
    except (QselError, PermissionError):
        raise
    except (
        zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, MemoryError,
        ValueError, LookupError, TypeError, AttributeError,
    ) as error:  # fmt: skip
        raise ModelError(
            f"{str(path)!r} is damaged or is not a vo-qsel model file ({error}). "
            "Copy it again, or train the model again."
        ) from error


def read_record(path: Path) -> Record:
    """What a model says of itself, without loading it."""
    with _open_model_file(path) as (_, record):
        return record


def read_model_file(path: Path) -> tuple[Record, Any, NDArray[np.uint64], QuasarMap | None]:
    """What `write_model_file` was given."""
    with _open_model_file(path) as (archive, record):

        def array(name: str) -> NDArray[Any]:
            return np.load(io.BytesIO(archive.read(name)), allow_pickle=False)

        if _SKOPS in archive.namelist():
            estimator = skops.io.loads(archive.read(_SKOPS), trusted=_trusted_types(record.method))
        else:
            names = [name for name in archive.namelist() if name.startswith(_STATE)]
            arrays = {name.removeprefix(_STATE).removesuffix(".npy"): array(name) for name in names}
            estimator = new_estimator(record.method).set_params(**record.settings)
            estimator.load_arrays(arrays)
        n_inputs = len(record.inputs) + len(record.optional_inputs)
        n_taken = getattr(estimator, "n_features_in_", n_inputs)
        if n_taken != n_inputs or len(record.divisors) not in (0, n_inputs):
            raise ValueError("its inputs do not fit its estimator")
        ranges = saved_array({"ranges": np.array(record.ranges)}, "ranges", len(record.inputs), 2)
        quasar_map = None
        if _QUASAR_MAP in archive.namelist():
            quasar_map = QuasarMap(ranges, array(_QUASAR_MAP).astype(bool))
            quasar_map.is_near_quasars(ranges.T)  # Raises if its shape is wrong.
        return record, estimator, array(_SEEN), quasar_map
