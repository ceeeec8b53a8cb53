"""The ``vo-qsel`` command."""

import atexit
import gc
import io
import os
import sys
from typing import Any

import click

from vo_qsel import __version__
from vo_qsel.cli import archives, desktop, models, observing, runs, selecting, serving, xmatch
from vo_qsel.errors import QselError
from vo_qsel.options import Option


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Show the faults that a user can mend as one message, with no traceback."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly when the reader of its output has gone.
        except QselError as error:
            raise click.ClickException(error.worded(Option.on_command_line)) from error
        except OSError as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__)
def main() -> None:
    """Select quasar candidates from SDSS, Pan-STARRS, the Legacy Surveys, Gaia and others. Start with: vo-qsel demo"""
    tune_interpreter()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows gives a file or a pipe an encoding with no ″ or ≥.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)


def tune_interpreter() -> None:
    """Settings for a process that is ours alone. Start-up is most of a small job."""
    # Importing makes many objects and no garbage, so the collector need not look, nor as the process ends.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # By default OpenBLAS's idle threads spin for a tenth of a second after NumPy loads.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


for _module in (archives, desktop, models, observing, runs, selecting, serving, xmatch):
    for _member in vars(_module).values():
        if isinstance(_member, click.Command):
            main.add_command(_member)
