"""Errors as clients are told them: with options as the service's parameters, and none of the server's folders."""

import logging
import re
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from vo_qsel.errors import QselError
from vo_qsel.options import Option, flag_name
from vo_qsel.selection.request import SELECT_OPTIONS
from vo_qsel.surveys.declaration import declarations_folder

log = logging.getLogger(__name__)


def parameter_name(keyword: str) -> str:
    """An option's name in a request: the command line's, with underscores."""
    return flag_name(keyword).replace("-", "_")


SELECT_PARAMETERS = {
    parameter_name(each.keyword): each for each in SELECT_OPTIONS if each.from_clients != "never"
}
"""The options that a client may give to ``/select``, by their names there."""


def client_message(error: QselError, home: Path, offered: Collection[str] = SELECT_PARAMETERS.keys()) -> str:
    """An error for a client who can give the parameters ``offered``. ``home`` is the store, which it hides."""

    def spell(option: Option) -> str:
        name = parameter_name(option.keyword)
        if name not in offered:
            return (
                f"{option.on_command_line()} (which only the server's operator can give, on the command line)"
            )
        values = [option.value] if isinstance(option.value, bool) else option.typed
        return " ".join(f"{name.upper()}={each}" for each in values) or name.upper()

    return without_server_paths(error.worded(spell), home)


def client_parts(error: QselError, home: Path, files: Collection[str] = ()) -> list[str | Option]:
    """An error's text and options, with none of the server's folders in either."""

    def hidden(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: hidden(each) for key, each in value.items()}
        return without_server_paths(value, home, files) if isinstance(value, str) else value

    return [
        hidden(part) if isinstance(part, str) else Option(part.keyword, hidden(part.value))
        for part in error.args
    ]


def without_server_paths(message: str, home: Path, files: Iterable[str] = ()) -> str:
    """A message with "..." for each folder that the server uses. The log gets it whole, for the operator.

    ``home`` is the store, and ``files`` are the paths and URLs of any other inputs, such as catalogues.
    """
    folders = [home, declarations_folder(), Path(tempfile.gettempdir()), Path(__file__).parents[2]]
    folders += [Path(location).parent for location in files if Path(location).is_absolute()]
    spellings = {
        str(path) for folder in folders for path in (folder.absolute(), folder.resolve()) if path.name
    }
    longest_first = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    shown = re.sub(rf"(?<![\w/])(?:{longest_first})(?![\w-])", "...", message)
    if shown != message:
        log.warning("%s", message)
    return shown
