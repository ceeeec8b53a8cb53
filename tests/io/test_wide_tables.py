"""The work on a table grows no faster than its number of columns."""

import dis
import inspect
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import vo_qsel
from tests.selection.skies import objects
from vo_qsel.cli.main import main
from vo_qsel.io import table_files
from vo_qsel.io.writing import write_table

PACKAGE = str(Path(vo_qsel.__file__).parent)
# Each of these goes through every column inside Arrow, where no profiler sees it.
OVER_ALL_COLUMNS = {
    *("names", "column_names", "columns", "rename_columns", "drop_columns"),
    *("set_column", "add_column", "append_column", "remove_column"),
}
COMMANDS = [
    "select --table {table} --offline --name {name} -o {output}",
    "export {name} --min-p 0.2 -o {output}",
    "targets {name} -o {output}",
    "classify {table} -o {output}",
    "xmatch {table} {table} --join left -o {output}",
    "publish {table} --name {name}",
]


@cache
def uses_in(code):
    """The places in a function's bytecode that ask for one of OVER_ALL_COLUMNS."""
    return {
        step.offset: f"{code.co_filename}:{step.positions.lineno}"
        for step in dis.get_instructions(code)
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in OVER_ALL_COLUMNS
    }


@contextmanager
def counting_uses():
    counts = Counter()

    def on_step(frame, event, _):
        if event == "opcode" and (place := uses_in(frame.f_code).get(frame.f_lasti)):
            counts[place] += 1
        return on_step

    def on_call(frame, *_):
        if frame.f_code.co_filename.startswith(PACKAGE) and uses_in(frame.f_code):
            frame.f_trace_opcodes = True
            return on_step
        return None

    before = sys.gettrace(), threading.gettrace()
    inspect.currentframe().f_trace_opcodes = True  # Python 3.12 needs this before tracing starts.
    sys.settrace(on_call)
    threading.settrace(on_call)
    try:
        yield counts
    finally:
        sys.settrace(before[0])
        threading.settrace(before[1])


def uses_by_all_commands(n_columns, ending, folder):
    table = objects(10 + np.arange(5) / 100, np.ones(5))
    kinds = [[0.5] * 5, [1] * 5, ["é"] * 5]
    for number in range(n_columns):
        table = table.append_column(f"c{number}", pa.array(kinds[number % 3]))
    name = f"wide{n_columns}"
    words = {"name": name, "table": folder / f"{name}.{ending}", "output": folder / f"out.{ending}"}
    write_table(table, words["table"])
    with counting_uses() as counts:
        for command in COMMANDS:
            result = CliRunner().invoke(main, [word.format(**words) for word in command.split()])
            assert result.exit_code == 0, result.output
    return counts


@pytest.mark.parametrize(
    ("ending", "in_memory_mb"),
    [("csv", "256"), ("vot", "256"), ("fits", "256"), ("parquet", "256"), ("parquet", "0.0001")],
)
def test_no_command_goes_through_all_columns_for_each_column(ending, in_memory_mb, tmp_path, monkeypatch):
    monkeypatch.setenv("VO_QSEL_IN_MEMORY_MB", in_memory_mb)
    # All are wide enough for a Parquet file to have its columns tested alone. The first is not compared,
    # because Python 3.13 misses some steps the first time that it traces them.
    _, narrow, wide = (uses_by_all_commands(n_columns, ending, tmp_path) for n_columns in (42, 43, 133))
    assert narrow
    assert {place: more for place, more in (wide - narrow).items() if more >= 30} == {}


def test_a_few_columns_of_a_wide_parquet_file_are_read_alone(tmp_path, monkeypatch):
    table = pa.table({f"c{number}": [number, None, 7] for number in range(100)})
    write_table(table, tmp_path / "wide.parquet")
    monkeypatch.setattr(table_files, "read_table", lambda path: pytest.fail("Every column was read."))
    parts = table_files.TableFiles(tmp_path / "wide.parquet").parts(2, ["c9", "c3"])
    assert [part.to_pydict() for part in parts] == [
        {"c9": [9, None], "c3": [3, None]},
        {"c9": [7], "c3": [7]},
    ]
