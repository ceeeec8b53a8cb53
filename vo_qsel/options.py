"""Options as data: declaring one in a request, and naming one in a message.

An option is known by its Python keyword. The command line and the service derive their own names from that.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin

Value = TypeVar("Value")

_FLAGS = {
    "catalogs": "catalog",
    "columns": "column",
    "columns1": "column1",
    "columns2": "column2",
    "error_arcsec": "error",
    "error1_arcsec": "error1",
    "error2_arcsec": "error2",
    "exclude_radius_arcsec": "exclude-radius",
    "labels": "label",
    "min_moon_deg": "min-moon",
    "methods": "method",
    "quasar_labels": "quasar",
    "radius_arcsec": "radius",
    "settings": "set",
    "systematic_arcsec": "systematic",
    "twilight_deg": "twilight",
    "with_surveys": "with",
    "without_surveys": "without",
}
"""The command line's names for options, where they are not simply the keyword."""


def flag_name(keyword: str) -> str:
    """An option's name on the command line, without the leading dashes."""
    return _FLAGS.get(keyword, keyword.replace("_", "-"))


@dataclass(frozen=True)
class Option:
    """An option that a message tells the user to give, with the value to give it, if the message has one."""

    keyword: str
    value: str | float | bool | Mapping[str, str] | None = None

    @property
    def typed(self) -> list[str]:
        """Its values as a user would type them. A flag has none."""
        if isinstance(self.value, Mapping):
            return [f"{key}={text}" for key, text in self.value.items()]
        return [] if self.value is None or isinstance(self.value, bool) else [str(self.value)]

    def on_command_line(self) -> str:
        flag = f"--{'no-' * (self.value is False)}{flag_name(self.keyword)}"
        return " ".join(f"{flag} {shlex.quote(text)}" for text in self.typed) or flag

    def in_python(self) -> str:
        return self.keyword if self.value is None else f"{self.keyword}={self.value!r}"

    __str__ = on_command_line
    """Notes are stored with a run as text, and name options as the command line does."""


@dataclass(frozen=True)
class DeclaredOption:
    """What every interface needs to know to offer one of a request's options."""

    help: str
    metavar: str = ""
    from_clients: Literal["text", "file", "never"] = "text"
    """How a client of the service gives it. No client may name a path on the server, or a URL."""
    for_classify: bool = False
    choices: Sequence[str] = ()
    letter: str = ""
    """Its short name on the command line, if it has one."""
    keyword: str = ""
    annotation: Any = None
    default: Any = None

    @property
    def form(self) -> Literal["flag", "single", "fixed", "repeated", "pairs"]:
        """How it is given: alone, with one value or `n_values`, once for each value, or as ``KEY=VALUE``."""
        forms: dict[Any, Any] = {bool: "flag", tuple: "fixed", Sequence: "repeated", Mapping: "pairs"}
        return forms.get(get_origin(self._type) or self._type, "single")

    @property
    def n_values(self) -> int:
        return len(get_args(self._type)) if self.form == "fixed" else 1

    @property
    def _type(self) -> Any:
        """The annotation without any ``| None``."""
        return get_args(self.annotation)[0] if isinstance(self.annotation, UnionType) else self.annotation


def option(default: Value, help_text: str, metavar: str = "", **more: Any) -> Value:
    """A field of a request's dataclass, which becomes an option. ``more`` goes to `DeclaredOption`."""
    declared = {"option": DeclaredOption(help_text, metavar, default=default, **more)}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=declared)  # type: ignore[return-value]
    return field(default=default, metadata=declared)


def declared_options(request: Any) -> list[DeclaredOption]:
    """The options of a request's dataclass, in order, with those of any dataclass that it holds."""
    found = []
    for each in fields(request):
        if declared := each.metadata.get("option"):
            found.append(DeclaredOption(**vars(declared) | {"keyword": each.name, "annotation": each.type}))
        elif each.default is not MISSING and is_dataclass(each.default):
            found += declared_options(each.default)
    return found
