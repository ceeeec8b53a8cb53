"""The ``vo-qsel`` command."""

import atexit
import gc
import sys
from importlib.util import find_spec
from typing import Any

import click

from vo_qsel import __version__
from vo_qsel.cli import archives, desktop, models, observing, runs, selecting, serving, xmatch
from vo_qsel.errors import QselError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Show the faults that a user can mend as one message, with no traceback."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly when the reader of its output has gone.
        except (QselError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__)
def main() -> None:
    """Select quasar candidates from SDSS, 2MASS, FIRST, WISE and Gaia. Start with: vo-qsel demo"""
    # Importing makes many objects and no garbage, and the default of 700 spends a tenth of start-up looking.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # Nor need they be collected as the process ends.
    _spare_importing_pandas()


def _spare_importing_pandas() -> None:
    """Arrow looks for pandas once, at its first array, and importing that would double a small job's time."""
    if "pandas" not in sys.modules and find_spec("pandas"):
        import pyarrow as pa

        sys.modules["pandas"] = None  # type: ignore[assignment]
        pa.array([])
        del sys.modules["pandas"]


for _module in (archives, desktop, models, observing, runs, selecting, serving, xmatch):
    for _command in _module.COMMANDS:
        main.add_command(_command)
