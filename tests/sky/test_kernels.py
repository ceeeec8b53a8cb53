"""Compiled kernels, and the machine code that one process keeps for the next."""

import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from vo_qsel.kernels import kernel

PROGRAM = """
import sys
import numpy as np
from vo_qsel.kernels import kernel
from constants import STEP
from callees import scaled

@kernel()
def total(values) -> int:
    return scaled(values[0] + values[1]) + STEP

print(total(np.array([1, 2])), "compiled" if "numba" in sys.modules else "loaded")
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "constants.py").write_text("STEP = 100")
    (tmp_path / "callees.py").write_text("def scaled(x): return 2 * x")

    def run_program(cache=tmp_path / "cache"):
        command = [sys.executable, "-B", "-W", "error", tmp_path / "program.py"]
        environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
        return subprocess.check_output(command, env=environment, text=True).strip()

    return run_program


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME names the cache on Linux")
class TestKeptCode:
    def test_it_runs_without_numba_until_what_it_was_made_from_changes(self, run, tmp_path):
        assert [run(), run()] == ["106 compiled", "106 loaded"]
        (tmp_path / "callees.py").write_text("def scaled(x): return -3 * x")
        assert run() == "91 compiled"
        (tmp_path / "constants.py").write_text("STEP = 0")
        assert [run(), run()] == ["-9 compiled", "-9 loaded"]

    def test_a_damaged_file_is_made_again(self, run, tmp_path):
        run()
        (kept,) = (tmp_path / "cache" / "vo-qsel" / "kernels").iterdir()
        kept.write_bytes(kept.read_bytes()[:500])
        assert [run(), run()] == ["106 compiled", "106 loaded"]

    def test_a_cache_that_cannot_be_written_costs_only_time(self, run, tmp_path):
        assert run(cache=tmp_path / "program.py" / "below a file") == "106 compiled"


class Scaling(NamedTuple):
    factor: float
    out: np.ndarray


@kernel()
def scale(values, scaling) -> None:
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            scaling.out[row, column] = scaling.factor * values[row, column]


def test_each_kind_of_argument_gets_code_of_its_own():
    for dtype, factor in ((np.float32, 0.5), (np.int16, 3)):
        values, out = np.arange(6, dtype=dtype).reshape(2, 3), np.empty((2, 3))
        assert scale(values, Scaling(factor, out)) is None
        assert (out == factor * values).all()


def test_an_array_with_gaps_is_refused_rather_than_misread():
    with pytest.raises(ValueError, match="only C-contiguous"):
        scale(np.ones((4, 4))[:, ::2], Scaling(1.0, np.empty((4, 2))))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_kernel_that_needs_numba_still_runs_and_its_exceptions_are_not_lost():
    @kernel()
    def length(n) -> int:
        return len(np.ones(n))

    with pytest.warns(UserWarning, match="compiled anew each run"):
        assert length(3) == 3
    with pytest.raises(RuntimeError, match="length raised an exception"):
        length(-1)
