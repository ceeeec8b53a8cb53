"""``train``, ``models``, ``evaluate`` and ``reproduce``."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vo_qsel.cli.options import FILE, request_options
from vo_qsel.cli.terminal import progress_bars
from vo_qsel.errors import InputError
from vo_qsel.models.request import EVALUATE_OPTIONS, REPRODUCE_OPTIONS, TRAIN_OPTIONS, ModelRequest

if TYPE_CHECKING:
    from vo_qsel.reports.page import Block

_report_option = click.option(
    "-o", "--output", type=FILE, help="Also write a self-contained HTML report, with plots."
)


def _request(options: dict[str, Any]) -> ModelRequest:
    from vo_qsel.validation import read_options

    return read_options(ModelRequest, options)


def _show(blocks: "Iterable[Block]", title: str = "", output: Path | None = None) -> None:
    from vo_qsel.reports.page import as_text, write_page

    blocks = list(blocks)
    click.echo(as_text(blocks))
    if output:
        write_page(output, title, blocks)
        click.echo(f"\nWrote {output}")


@click.command()
@click.argument("file", type=FILE, required=False)
@click.option(
    "--method",
    required=True,
    help="knn, svm, ann-7-1, ann-7-2-1, oblique-trees, ensemble, or one that a package adds; or sky, for the declared "
    "--survey, with no FILE.",
)
@request_options(TRAIN_OPTIONS)
def train(file: Path | None, method: str, name: str | None, **options: Any) -> None:
    """Train a classifier on a labelled table or, with no FILE, on SDSS spectra from the archive."""
    from vo_qsel.models import training
    from vo_qsel.models.registry import is_default, stored_path
    from vo_qsel.reports.models import model_report

    name = name or (options["survey"] if is_default(method) else method)
    with progress_bars() as progress:
        model = training.train(file, method, _request(options | {"name": name}), progress)
    path = stored_path(model.name)
    _show([*model_report(path), f"Kept in {path}. Use it with --model {model.name}"])


@click.command()
@click.argument("name", required=False)
@click.option("--delete", is_flag=True, help="Delete the model NAME.")
def models(name: str | None, delete: bool) -> None:
    """List the models, or describe the one with this NAME or path."""
    from vo_qsel.models import registry
    from vo_qsel.reports.models import model_report, models_report

    if delete:
        if name is None:
            raise InputError("Name the model to delete: vo-qsel models NAME --delete")
        registry.delete_model(name)
        click.echo(f"Deleted the model {name}.")
    elif name is None:
        _show(models_report())
    elif registry.is_default(name):
        click.echo(
            f"Model:    {registry.DEFAULT_MODEL} (built in), version {registry.load_model().version}. "
            "See the model card in the docs."
        )
    else:
        path = registry.model_path(name)
        _show([*model_report(path), f"File:     {path}"])


@click.command()
@click.argument("file", type=FILE)
@click.option(
    "--model",
    "models",
    metavar="M",
    multiple=True,
    help="A model's name or file. Repeatable.  [default: sky]",
)
@request_options(EVALUATE_OPTIONS)
@_report_option
def evaluate(file: Path, models: tuple[str, ...], output: Path | None, **options: Any) -> None:
    """Compare models on a labelled table."""
    from vo_qsel.models import evaluation
    from vo_qsel.reports.evaluation import evaluation_report
    from vo_qsel.reports.page import check_page_path

    if output:
        check_page_path(output)
    request = _request(options)
    with progress_bars() as progress:
        result = evaluation.evaluate(file, models, request, progress)
    _show(evaluation_report(result, request.min_p), f"Models compared on {file.name}", output)


@click.command()
@click.argument("paper", type=click.Choice(["gao2008", "carballo2004"], case_sensitive=False))
@click.argument("file", type=FILE, required=False)
@request_options(REPRODUCE_OPTIONS)
@click.option(
    "--svm-rows",
    type=click.IntRange(min=100),
    default=10_000,
    show_default=True,
    help="gao2008: the most rows for Tables 6 to 8, which take 126 fits of the SVM.",
)
@_report_option
def reproduce(paper: str, file: Path | None, svm_rows: int, output: Path | None, **options: Any) -> None:
    """Run a paper's experiments on a labelled table or, with no FILE, on the archives."""
    from vo_qsel.models.trained.archive_sample import fetch_paper_sample
    from vo_qsel.models.trained.labels import read_labelled
    from vo_qsel.reports import carballo2004, gao2008
    from vo_qsel.reports.page import check_page_path

    if output:
        check_page_path(output)
    request = _request(options)
    if paper == "gao2008" and request.inputs:
        raise InputError("gao2008 runs every input pattern that the table can fill. Leave out --inputs.")
    if file:
        request.refuse_archive_options()
    with progress_bars() as progress:
        labelled = read_labelled(file, request) if file else fetch_paper_sample(paper, request, progress)
        if paper == "gao2008":
            blocks = list(gao2008.gao_report(labelled, svm_rows, request.seed, progress))
        else:
            blocks = list(carballo2004.carballo_report(labelled, request.inputs, request.seed, progress))
    _show(blocks, (gao2008 if paper == "gao2008" else carballo2004).TITLE, output)
