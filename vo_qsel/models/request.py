"""What a user can ask of ``train``, ``evaluate`` and ``reproduce``. No library is imported, for ``--help``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vo_qsel.errors import InputError
from vo_qsel.options import Option, declared_options, option

_LIMITS = {"seed": (0, 2**32 - 1), "folds": (2, 100), "min_p": (0, 1), "archive_rows": (1, 10**9)}


@dataclass(frozen=True)
class ModelRequest:
    """Each command takes some of these, as listed below."""

    label: str | None = option(None, "The column of classes, if it is not found or is in doubt.", "COLUMN")
    quasar_labels: Sequence[Any] = option(
        (), "A label that means a quasar, where that is not plain. Repeatable.", "LABEL"
    )
    columns: Mapping[str, str] = option(
        {}, "Say which of your columns is which, as in ra=RAJ2000.", "OURS=YOURS"
    )
    survey: str | None = option(None, "Whose bands the table's bare names, such as g or rmag, are.", "SURVEY")
    inputs: str | Sequence[str] | None = option(
        None,
        "A pattern, such as psf-colours; or bands and your own columns, as in 'g-r,w1,log(flux)'.",
        "LIST",
    )
    seed: int = option(0, "Seed for splits and starting points.", "N")
    against: Sequence[Any] = option((), "Use only quasars and this class, such as STAR. Repeatable.", "CLASS")
    folds: int | None = option(None, "Cross-validate, in place of testing on a third of the rows.", "N")
    name: str | None = option(
        None, "The name to keep the model under; otherwise the method's or, for sky, the survey's.", "M"
    )
    settings: Mapping[str, Any] = option({}, "A setting of the method, as in n_neighbors=7.", "SETTING=VALUE")
    check: bool = option(True, "Measure scores on rows kept out of a first fit.")
    overwrite: bool = option(False, "Replace a model of the same name.")
    archive_rows: int | None = option(None, "With no table: how many objects to fetch.", "N")
    catalogs: Mapping[str, str] = option(
        {}, "With no table: where a survey comes from.", "SURVEY=FILE_OR_URL"
    )
    methods: Sequence[str] = option((), "A method, to train and test on this table. Repeatable.", "METHOD")
    min_p: float = option(0.5, "The least p_qso that counts as a quasar.", "P")

    def __post_init__(self) -> None:
        for name, (least, most) in _LIMITS.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise InputError(Option(name), f" is {value}, but must be from {least} to {most:,}.")
        if self.folds and not self.check:
            check, no_check = Option("folds"), Option("check", False)
            raise InputError(
                check, " says how to check the model, and ", no_check, " says not to. Give only one."
            )

    def refuse_archive_options(self) -> None:
        if self.archive_rows or self.catalogs:
            rows, catalogs = Option("archive_rows"), Option("catalogs")
            raise InputError(
                rows, " and ", catalogs, " concern training from the archives. Leave out them or the table."
            )


_OPTIONS = declared_options(ModelRequest)
_SHARED = ("label", "quasar_labels", "columns", "survey", "inputs", "seed")
TRAIN_OPTIONS = [each for each in _OPTIONS if each.keyword not in ("methods", "min_p")]
EVALUATE_OPTIONS = [
    each for each in _OPTIONS if each.keyword in (*_SHARED, "against", "folds", "methods", "min_p")
]
REPRODUCE_OPTIONS = [each for each in _OPTIONS if each.keyword in (*_SHARED, "archive_rows", "catalogs")]
