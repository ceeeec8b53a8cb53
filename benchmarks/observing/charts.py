"""Forty finding charts of a real field, drawn offline by a fresh process, beside the 10 s that they may take."""

import os
import tempfile
from functools import partial

from benchmarks.harness import SHARED_DATA, VO_QSEL, best_seconds, report, run_process

ALLOWED_S = 10.0


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["VO_QSEL_HOME"] = f"{folder}/home"
        catalogs = [
            f"--catalog={name}={SHARED_DATA}/fields/field0830_{name}.vot" for name in ("sdss", "2mass")
        ]
        run_process(
            [VO_QSEL, "select", "--cone", 127.5, 1.5, 0.25, "--offline", "--name", "field", *catalogs]
        )
        for ending in ("pdf", "html"):
            command = [
                VO_QSEL,
                "targets",
                "field",
                "--budget",
                40,
                "--offline",
                "--charts",
                f"{folder}/c.{ending}",
            ]
            seconds = best_seconds(partial(run_process, command))
            report(f"40 finding charts as {ending.upper()}", seconds, "The time allowed", ALLOWED_S)


if __name__ == "__main__":
    main()
