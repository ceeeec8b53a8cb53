"""Errors and notes as the page words them: an option is the form's field for it."""

import re

from vo_qsel.options import Option
from vo_qsel.selection.request import SELECT_OPTIONS
from vo_qsel.server.wording import parameter_name
from vo_qsel.surveys.declaration import all_declarations

LABELS = {
    "cone": "Cone",
    "box": "Box",
    "moc": "File: a region",
    "table": "File: a table",
    "primary": "Primary survey",
    "with": "Add",
    "without": "Leave out",
    "name": "Name of the run",
    "model": "Model",
    "column": "Columns",
    "survey": "Survey of bare band names",
    "prior": "Number counts",
    "min_p": "Least p_qso",
    "max_i": "Faintest i",
    "keep_extended": "Keep extended sources",
    "keep_flagged": "Keep flagged sources",
    "fetch_max_i": "Fetch down to i",
    "fetch_point_sources": "Fetch only point sources",
    "z_range": "Redshift range",
    "error": "Position error of a table",
    "counterpart_shares": "Shares of counterparts' kinds",
    "counterpart_i": "Counterparts' mean and spread of i",
    "budget": "Number of targets",
    "min_hours": "Least hours up",
    "control": "Control sample",
    "offset_stars": "Offset stars",
}
"""By the parameter's name. A field with no label here has its option's help for one."""
_BEYOND_THE_FORM = {
    "overwrite": "a new run once you have deleted it on its page",
    "recipe": "the same options",
    "offline": "this server's being offline",
    "catalog": "a catalogue that the server's operator supplies",
}
_IN_A_NOTE = re.compile(r"--([a-z][a-z-]+)(?: ('[^']*'|[\w{}=:,.%+-]*[\w}=%]))?")
_OPTIONS = {parameter_name(each.keyword): each for each in SELECT_OPTIONS}


def on_page(option: Option) -> str:
    name, values = parameter_name(option.keyword), option.typed
    if name in _BEYOND_THE_FORM:
        return _BEYOND_THE_FORM[name]
    if name in ("primary", "with", "without", "survey"):
        labels = {name: survey.label for name, survey in all_declarations().items()}
        values = [labels.get(each, each) for value in values for each in value.split(",")]
    label = LABELS.get(name, name.replace("_", " "))
    return f"“{label}: {', '.join(values)}”" if values else f"“{label}”"


def note_on_page(note: str) -> str:
    """A note is stored as text, with options as the command line spells them."""

    def respell(found: re.Match[str]) -> str:
        if (option := _OPTIONS.get(found[1].replace("-", "_"))) is None:
            return found[0]
        if option.keyword == "recipe":  # Its value is a run's name, which could be any word.
            return on_page(Option("recipe"))
        word = found[2] or ""
        is_value = re.search(r"[\d=',]", word) or word in all_declarations()  # Or else the sentence goes on.
        if option.form == "flag" or not is_value:
            return on_page(Option(option.keyword)) + found[0][len(found[1]) + 2 :]
        return on_page(Option(option.keyword, word.strip("'")))

    return _IN_A_NOTE.sub(respell, note)
