"""The file of a sky model that was made for a further survey: NumPy arrays, with no pickle."""

import io
import zipfile
import zlib
from pathlib import Path

import numpy as np

from vo_qsel.errors import ModelError
from vo_qsel.io.writing import write_atomically
from vo_qsel.models.default.networks import Networks, OwnSurvey

_FORMAT, _VERSION = "sky_model_format", 1


def is_sky_file(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{_FORMAT}.npy" in archive.namelist()
    except (OSError, zipfile.BadZipFile, NotImplementedError):  # The last is a damaged version number.
        return False


def write_sky_file(name: str, own: OwnSurvey, path: str | Path) -> None:
    content = io.BytesIO()
    stated = {_FORMAT: np.array(_VERSION), "name": np.array(name), "survey": np.array(own.survey)}
    np.savez(content, allow_pickle=False, **stated, **own.networks.to_arrays())
    write_atomically([content.getvalue()], path)


def read_sky_file(path: Path) -> tuple[str, OwnSurvey]:
    """The model's name, and its networks."""
    try:
        with np.load(path) as arrays:
            if (version := int(arrays[_FORMAT])) > _VERSION:
                raise ModelError(
                    f"The model file {str(path)!r} has format version {version}, and this vo-qsel reads up to "
                    f"{_VERSION}. Upgrade vo-qsel to use it."
                )
            return str(arrays["name"]), OwnSurvey(str(arrays["survey"]), Networks.from_arrays(arrays))
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, LookupError, TypeError) as error:
        raise ModelError(
            f"{str(path)!r} is damaged ({error}). Copy it again, or train the model again."
        ) from error
