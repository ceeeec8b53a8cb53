"""What commands share: progress bars, summaries, and the options that more than one of them takes."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vo_qsel.errors import InputError
from vo_qsel.progress import Progress, silent

if TYPE_CHECKING:
    from vo_qsel.store.records import Run


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar for each step on a terminal; nothing in a pipe or a log."""
    if not sys.stderr.isatty():
        yield silent
        return
    import rich.console
    import rich.progress

    with rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True) as bars:
        tasks: dict[str, rich.progress.TaskID] = {}

        def report(step: str, done: int, total: int) -> None:
            if step not in tasks:
                tasks[step] = bars.add_task(rich.markup.escape(step))
            bars.update(tasks[step], completed=done, total=total)

        yield report


def as_mapping(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    """Turn a repeated ``KEY=VALUE`` option into a dict."""
    mapping: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{pair!r} is not of the form {option.metavar}.")
        if mapping.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} is given twice, as {mapping[key]!r} and {value!r}. Keep one.")
    return mapping


column_option = click.option(
    "--column",
    "columns",
    metavar="OURS=YOURS",
    multiple=True,
    callback=as_mapping,
    help="Say which of your columns is which, as in ra=RAJ2000 or model_z=zmag. Repeatable.",
)


scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Share the work among a Dask cluster that sees the same files."
)


def output_option(help_text: str, required: bool = False) -> Callable[[Any], Any]:
    endings = "The ending sets the format: .vot, .fits, .csv, .tsv or .parquet."
    path = click.Path(dir_okay=False, path_type=Path)
    return click.option("-o", "--output", type=path, required=required, help=f"{help_text} {endings}")


def cut_options(command: Any) -> Any:
    """The cuts. Each is None unless typed, so that a run's or a recipe's own value can stand."""
    for option in (
        click.option("--keep-flagged", is_flag=True, default=None, help="Let flagged sources be candidates."),
        click.option(
            "--keep-extended", is_flag=True, default=None, help="Let extended sources be candidates."
        ),
        click.option("--max-i", type=float, metavar="MAG", help="Faintest dereddened i.  [default: 21]"),
        click.option("--min-p", type=float, metavar="P", help="Least p_qso.  [default: 0.5]"),
    ):
        command = option(command)
    return command


def check_not_an_input(output: Path, inputs: Sequence[str | Path | None]) -> None:
    for path in inputs:
        if path and output.exists() and Path(path).exists() and output.samefile(path):
            raise InputError(f"{output} is also an input, and would be lost. Choose another name for -o.")
        if path and Path(path).is_dir() and Path(path).resolve() in output.resolve().parents:
            raise InputError(f"{output} would become part of the input {path}. Give -o a file outside it.")


def check_not_an_input_of(run: "Run", output: Path) -> None:
    recipe = run.summary.recipe
    check_not_an_input(output, [recipe["table"], recipe["prior"], *recipe["catalogs"].values()])


def print_counts(counts: Mapping[str, int]) -> None:
    for step, count in counts.items():
        click.echo(f"{count:>12,}  {step}")


def print_taken(source: str, taken: Mapping[str, str]) -> None:
    """Which of the user's columns stood for which of ours."""
    pairs = [ours if ours == theirs else f"{ours}={theirs}" for ours, theirs in taken.items()]
    click.echo(click.wrap_text(f"Columns of {source}: {', '.join(pairs)}", 110, subsequent_indent="  "))


def print_rows(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Aligned columns, whole however narrow the terminal."""
    lines = [header, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
