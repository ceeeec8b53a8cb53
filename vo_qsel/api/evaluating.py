"""``train`` and ``evaluate``."""

from pathlib import Path
from typing import Any

from astropy.table import Table

from vo_qsel.api.calls import plain_options, taking_options
from vo_qsel.models import evaluation, training
from vo_qsel.models.default.model import SkyModel
from vo_qsel.models.interface import Model
from vo_qsel.models.request import EVALUATE_OPTIONS, TRAIN_OPTIONS, ModelRequest
from vo_qsel.models.trained import metrics
from vo_qsel.models.trained.model import TrainedModel
from vo_qsel.progress import Progress, silent
from vo_qsel.reports.evaluation import evaluation_report
from vo_qsel.reports.page import check_page_path, write_page
from vo_qsel.validation import read_options


@taking_options(TRAIN_OPTIONS)
def train(
    table: Any = None, method: Any = "knn", *, progress: Progress = silent, **options: Any
) -> TrainedModel | SkyModel:
    """Fit a classifier to tell quasars from everything else. The result serves as ``model=``.

    Parameters
    ----------
    table
        A file or table of labelled objects. With None, SDSS objects with spectra are fetched.
    method
        A method's name, such as ``"knn"``, or any scikit-learn classifier, which is copied and not changed.
        ``"sky"``, with ``survey=`` and no table, makes a default model for a survey that you have declared.
    name
        Keep the model in the store under this name. Without one, nothing is written.
    inputs
        A pattern such as ``"psf-colours"``, or a list such as ``["g-r", "r", "log(X-ray flux)"]``.
    """
    return training.train(table, method, read_options(ModelRequest, plain_options(options)), progress)


@taking_options(EVALUATE_OPTIONS)
def evaluate(
    table: Any,
    *models: str | Path | Model,
    output: str | Path | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Table:
    """Compare models, and methods that are trained here, on a labelled table. With neither, ``sky`` is tested.

    Returns
    -------
    Table
        A row for each model, with the seven measures of Gao et al. as fractions and their standard errors.
        ``meta["notes"]`` says which rows were used. ``output`` gets the full report, as HTML.
    """
    request = read_options(ModelRequest, plain_options(options))
    if output:
        check_page_path(Path(output))
    result, min_p = evaluation.evaluate(table, models, request, progress), request.min_p
    if output:
        title = f"Models compared on {result.labelled.origin}"
        write_page(Path(output), title, list(evaluation_report(result, min_p)))
    rows: list[dict[str, Any]] = []
    for name, p_qso in result.p_qso.items():
        rows.append({"model": name})
        for metric, (value, error) in metrics.measure(result.labelled.is_quasar, p_qso, min_p).items():
            rows[-1] |= {metric: value, f"{metric}_error": error}
    return Table(rows, meta={"notes": [*result.labelled.notes, metrics.CLASS_MIX_CAVEAT]})
