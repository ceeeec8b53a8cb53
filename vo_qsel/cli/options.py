"""The options that more than one command takes."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from vo_qsel.options import DeclaredOption, flag_name
from vo_qsel.selection.request import CUT_OPTIONS, SELECT_OPTIONS

Decorator = Callable[[Any], Any]

FILE = click.Path(dir_okay=False, path_type=Path)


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


def output_option(help_text: str, required: bool = False) -> Decorator:
    endings = "The ending sets the format: .vot, .fits, .csv, .tsv, .ecsv or .parquet."
    return click.option("-o", "--output", type=FILE, required=required, help=f"{help_text} {endings}")


def request_options(declared: Iterable[DeclaredOption]) -> Decorator:
    """A request's options. Each is None unless typed, so that a run's or a recipe's own value can stand."""
    options = list(map(_click_option, declared))

    def apply(command: Any) -> Any:
        for option in reversed(options):  # Decorators apply from the bottom up.
            command = option(command)
        return command

    return apply


def _click_option(declared: DeclaredOption) -> Decorator:
    flag, help_text = f"--{flag_name(declared.keyword)}", declared.help
    if declared.form == "pairs":
        return pairs_option(flag, declared.keyword, declared.metavar, f"{help_text} Repeatable.")
    if declared.form == "single" and declared.default is not None:
        help_text += f"  [default: {declared.default}]"
    if declared.default is True:
        flag, help_text = f"{flag}/--no-{flag[2:]}", f"{help_text}  [default: {flag[2:]}]"
    forms: dict[str, dict[str, Any]] = {"flag": {"is_flag": True}, "repeated": {"multiple": True}}
    form = forms.get(declared.form, {"nargs": declared.n_values})
    number = float if declared.annotation in (float, float | None) else None
    return click.option(
        *([f"-{declared.letter}"] if declared.letter else []),
        flag,
        declared.keyword,
        type=click.Choice(declared.choices, case_sensitive=False) if declared.choices else number,
        default=None,
        metavar=declared.metavar or None,
        help=help_text,
        **form,
    )


column_option = request_options(each for each in SELECT_OPTIONS if each.keyword == "columns")
scheduler_option = request_options(each for each in SELECT_OPTIONS if each.keyword == "scheduler")
cut_options = request_options(CUT_OPTIONS)
