"""What commands share: progress bars, and the options that more than one of them takes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from vo_qsel.progress import Progress, silent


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
