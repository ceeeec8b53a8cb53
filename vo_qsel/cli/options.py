"""The options that more than one command takes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]

FILE = click.Path(dir_okay=False, path_type=Path)


def together(*options: Decorator) -> Decorator:
    """Several options as one decorator, listed in this order."""

    def apply(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def pairs_option(flag: str, name: str, metavar: str, help_text: str) -> Decorator:
    """A repeatable ``KEY=VALUE`` option, which the command receives as a dict."""
    return click.option(flag, name, metavar=metavar, multiple=True, callback=_as_mapping, help=help_text)


def _as_mapping(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{pair!r} is not of the form {option.metavar}.")
        if mapping.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} is given twice, as {mapping[key]!r} and {value!r}. Keep one.")
    return mapping


def catalog_option(help_text: str) -> Decorator:
    return pairs_option("--catalog", "catalogs", "SURVEY=FILE_OR_URL", help_text)


def output_option(help_text: str, required: bool = False) -> Decorator:
    endings = "The ending sets the format: .vot, .fits, .csv, .tsv or .parquet."
    return click.option("-o", "--output", type=FILE, required=required, help=f"{help_text} {endings}")


column_option = pairs_option(
    "--column",
    "columns",
    "OURS=YOURS",
    "Say which of your columns is which, as in ra=RAJ2000 or model_z=zmag. Repeatable.",
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Share the work among a Dask cluster that sees the same files."
)
# Each cut is None unless typed, so that a run's or a recipe's own value can stand.
cut_options = together(
    click.option("--min-p", type=float, metavar="P", help="Least p_qso.  [default: 0.5]"),
    click.option("--max-i", type=float, metavar="MAG", help="Faintest dereddened i.  [default: 21]"),
    click.option("--keep-extended", is_flag=True, default=None, help="Let extended sources be candidates."),
    click.option("--keep-flagged", is_flag=True, default=None, help="Let flagged sources be candidates."),
)
