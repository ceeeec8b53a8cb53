"""What a user asked and what came back, as lines of text that are compared with a recorded copy."""

import difflib
import io
import json
import re
import shlex
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import entry_points
from pathlib import Path
from unittest import mock

import numpy as np
from astropy.table import Table
from lxml import html

import vo_qsel
from tests.pinned import tables

_DECIMAL = re.compile(r"(~-?\d+\.\d+|(?<![\d.])\d+\.\d+(?![\d.]*\d))")
_MASKS = {
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d)?(\.\d+)?(Z| UTC|\+00:00)?": "<time>",
    r"\b\d+\.\d+\.\d+(\.?(post|dev|rc)\d+)?\b": "<version>",
    r"(?<=  )\d{4}-\d\d-\d\d(?=  )": "<date>",
    r"(?m)(  here  .*  )\d+\.\d+ *$": r"\1<seconds>",  # the last column of reproduce gao2008
    r"crc32:\w+:\d+": "<digest>",
    r"\b(?=\d*[a-f])[0-9a-f]{12,64}\b|(?<=version )\d{12}\b|(?<=version: )\d{12}\b": "<digest>",
    r"\b\d[\d.,]* [kMG]B\b": "<size>",
}


def vo_qsel_command(line):
    """Run the installed command in this process. Gives its exit status and all that it printed."""
    (script,) = set(entry_points(group="console_scripts", name="vo-qsel"))
    printed, status = io.StringIO(), 0
    arguments = mock.patch.object(sys, "argv", ["vo-qsel", *shlex.split(line)])
    with arguments, redirect_stdout(printed), redirect_stderr(printed):
        try:
            script.load()()
        except SystemExit as end:
            status = end.code or 0
    return status, printed.getvalue()


def _plain(value):
    """A value of metadata as JSON holds it, with floats cut to the digits that processors agree on."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return f"~{value:z.3f}" if isinstance(value, float) else value


class Transcript:
    def __init__(self, folders):
        self.lines = []
        self._folders = folders
        self._declarations = {}

    def step(self, title):
        self.lines += ["", f"$ {self._masked(title)}"]

    def _masked(self, text):
        for name, folder in self._folders.items():
            text = text.replace(str(folder), f"<{name}>")
        for pattern, mask in _MASKS.items():
            text = re.sub(pattern, mask, text)
        return text

    def text(self, text):
        """Columns are aligned to paths and times, so runs of spaces count as two."""
        lines = self._masked(text).splitlines()
        self.lines += [f"| {re.sub(' {2,}', '  ', line.strip())}" for line in lines if line.strip()]

    def command(self, line, *, status=0, only=None, hidden="(?!)"):
        """Run a command, and note what it writes with ``-o`` and what it prints, but for the pattern ``hidden``."""
        self.step(f"vo-qsel {line}")
        ended, printed = vo_qsel_command(line)
        assert ended == status, f"vo-qsel {line}\n{printed}"
        self.text(re.sub(hidden, "", printed))
        if output := re.search(r" -o (\S+)", line):
            self.file(output[1], only)

    def call(self, name, /, *args, only=None, **kwargs):
        """Call a Python function, and note its warnings and the table that it returns."""
        shown = [repr(each) if isinstance(each, str) else "..." for each in args] + [
            f"{key}=" for key in kwargs
        ]
        self.step(f"vo_qsel.{name}({', '.join(shown)})")
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always", vo_qsel.QselWarning)
            result = getattr(vo_qsel, name)(*args, **kwargs)
        for note in notes:
            self.text(f"{note.category.__name__}: {note.message}")
        if isinstance(result, Table):
            self._table(*tables.from_astropy(result), only)
        return result

    def file(self, path, only=None):
        path = Path(path)
        if path.suffix == ".html":
            self._page(path)
        elif path.suffix in (".starlist", ".reg"):
            self.text(path.read_text("utf-8"))
        else:
            self._table(*tables.from_file(path), only)

    def _page(self, path):
        """The words of a page, and its tables' first rows but for sure quasars, which last bits may reorder."""
        for block in html.parse(path).xpath(
            "//h1|//h2|//h3|//p|//li|//dt|//dd|//figcaption|//tr[position()<16]"
        ):
            words = " ".join(" ".join(block.itertext()).split())
            if not re.match(r"J\S+ 1\.00 ", words):
                self.text(words)

    def _table(self, meta, columns, only):
        """With ``only``, a pattern, the other columns are noted by a digest of their names alone."""
        order, columns = tables.in_stable_order(columns)
        names = tables.digest([column.name for column in columns])
        self.lines.append(f"table of {len(columns[0].cells)} rows{order}; {len(columns)} columns #{names}")
        for key, value in meta.items():
            shown = value if isinstance(value, str) else json.dumps(_plain(value), default=str)
            self.lines.append(self._masked(f"meta {key}: {shown}".replace("\n", " / ")).rstrip())
        for column in columns:
            if only is None or re.fullmatch(only, column.name):
                self.lines.append(
                    f"{column.name}{self._declaration(column)}: {self._masked(self._summary(column))}"
                )

    def _summary(self, column):
        if column.name in ("created", "model_version", "software"):
            return "<varies>"
        if column.name == "target":  # It can name a file by a digest of its bytes, which vary with pyarrow.
            column = column._replace(cells=[self._masked(cell) for cell in column.cells])
        return tables.summary(column)

    def _declaration(self, column):
        """Type, unit, UCD and a digest of the description, left out while they stay as they were last given."""
        described = column.description and f"#{tables.digest(column.description)[:4]}"
        declared = " ".join(filter(None, (column.type, column.unit, column.ucd, described)))
        is_new = self._declarations.get(column.name) != declared
        self._declarations[column.name] = declared
        return f" [{declared}]" if is_new else ""

    def rows(self, table, names):
        """Every value of some columns. Never use this on real rows."""
        self.lines.append(" | ".join(names))
        for row in zip(*(tables.cells_of(table[name]) for name in names), strict=True):
            cells = [f"~{cell:z.4f}" if isinstance(cell, float) else str(cell) for cell in row]
            self.lines.append(" | ".join(cells).replace("None", "-"))


def _same_number(pinned, found):
    """A statistic, or a printed figure of three digits or more, may be off by one in its last place."""
    if not pinned.startswith("~") and len(pinned.replace(".", "").lstrip("0")) < 3:
        return pinned == found
    places = [len(each.partition(".")[2]) for each in (pinned, found)]
    if places[0] != places[1] and not pinned.startswith("~"):
        return False
    return np.abs(float(pinned.lstrip("~")) - float(found.lstrip("~"))) < 1.5 * 10.0 ** -min(places)


def same_line(pinned, found):
    if pinned.startswith(("meta recipe", "$")):
        return pinned == found
    first, second = _DECIMAL.split(pinned), _DECIMAL.split(found)
    return first[::2] == second[::2] and all(map(_same_number, first[1::2], second[1::2]))


def differences(pinned, found):
    """The lines that differ, each group under the step that gave it."""
    report, last_step = [], None
    shapes = ([_DECIMAL.sub("0.0", line) for line in lines] for lines in (pinned, found))
    for tag, start, end, found_start, found_end in difflib.SequenceMatcher(
        None, *shapes, False
    ).get_opcodes():
        if tag == "equal":
            pairs = enumerate(zip(pinned[start:end], found[found_start:found_end], strict=True), start)
            changes = [(place, [old], [new]) for place, (old, new) in pairs if not same_line(old, new)]
        else:
            changes = [(start, pinned[start:end], found[found_start:found_end])]
        for place, old, new in changes:
            step = next((line for line in reversed(pinned[:place]) if line.startswith("$")), "")
            if step != last_step:
                report.append(f"{step}  (line {place + 1})")
            last_step = step
            report += [f"    pinned: {line}" for line in old] + [f"    found:  {line}" for line in new]
    return report
