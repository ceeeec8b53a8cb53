"""``vo-qsel select``, ``classify`` and ``demo``."""

import re
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import click

from vo_qsel.cli import terminal
from vo_qsel.cli.desktop import send_and_report
from vo_qsel.cli.options import output_option, request_options
from vo_qsel.errors import QselError
from vo_qsel.selection.request import CLASSIFY_OPTIONS, SELECT_OPTIONS
from vo_qsel.words import number_of

_NO_DEC = "(no declination)"


class _Select(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Let ``--cone NAME RADIUS`` pass for three values, as click's options take a fixed number."""
        args = [part for arg in args for part in (arg.split("=", 1) if arg.startswith("--cone=") else [arg])]
        for place in reversed([place for place, arg in enumerate(args) if arg == "--cone"]):
            values = list(takewhile(lambda arg: not re.match(r"--|-[a-z]", arg), args[place + 1 :]))
            if len(values) == 2 and re.search(r"[^\d.:+-]", values[0]):
                args.insert(place + 2, _NO_DEC)
        rest = super().parse_args(ctx, args)
        if cone := ctx.params.get("cone"):
            ctx.params["cone"] = tuple(value for value in cone if value != _NO_DEC)
        return rest


@click.command(cls=_Select)
@request_options(SELECT_OPTIONS)
@output_option("Write the candidates, best first.")
@click.option("--samp", is_flag=True, help="Send the candidates to TOPCAT and Aladin.")
def select(output: Path | None, samp: bool, **options: Any) -> None:
    """Find quasar candidates in a region or in your own table, and store the run."""
    from vo_qsel.io.writing import check_output, write_table
    from vo_qsel.selection.parsing import read_request
    from vo_qsel.selection.pipeline import run_selection
    from vo_qsel.store.store import Store

    store = Store()
    request, previous = read_request(options, store)
    if not (request.region or request.table):
        raise click.UsageError(
            "Say what to search: --cone, --box, --moc, --table, --recipe, or --all-sky for all of a --catalog."
        )
    if output:
        check_output(output, [options["moc"], request.table, request.prior, *request.catalogs.values()])
    with terminal.progress_bars() as progress:
        run = run_selection(request, store, progress=progress, announce=terminal.announce)
    terminal.print_run(run)
    if previous:
        click.echo("\n".join(previous.differences(run)))
    if request.z_range:
        low, high = request.z_range
        click.echo(
            f"The candidates are at any redshift. Rank for z = {low:g} to {high:g} with: "
            f"vo-qsel targets {run.name} --z-range {low:g} {high:g} --budget 20"
        )
    try:
        if output:
            write_table(run.candidates_table.reader(), output)
            click.echo(f"Wrote {number_of(run.summary.n_candidates, 'candidate')} to {output}.")
        elif run.summary.n_candidates and not samp:
            click.echo(f"Write the candidates with: vo-qsel export {run.name} -o candidates.vot")
        if samp:
            send_and_report(run)
    except QselError as error:
        raise error.within(f"The run is stored as {run.name}, ready for export or send. ") from error


@click.command()
@click.argument("file", metavar="FILE_OR_FOLDER", type=click.Path(path_type=Path))
@output_option("Write every row, in order, with the added columns.", required=True)
@request_options(CLASSIFY_OPTIONS)
def classify(file: Path, output: Path, **options: Any) -> None:
    """Score a table as it stands. Nothing is fetched or stored."""
    from vo_qsel.io.table_files import TableFiles
    from vo_qsel.io.writing import check_output, write_table
    from vo_qsel.models.registry import load_model
    from vo_qsel.selection.classify import Classification
    from vo_qsel.selection.parsing import read_request
    from vo_qsel.store.store import Store

    store = Store()
    request, _ = read_request(options, store)
    check_output(output, [file, request.prior])
    model = load_model(request.model, prior=request.prior)
    result = Classification(request, TableFiles(file), model)
    with terminal.progress_bars() as progress, result.reader(store, progress) as rows:
        write_table(rows, output)
    terminal.print_taken(file.name, result.columns_taken)
    terminal.print_wrapped(result.by_survey)
    terminal.print_counts(result.counts_in_words)
    terminal.print_notes([*result.notes, *result.caveats])
    click.echo(f"Wrote {number_of(result.counts.sources, 'row')} to {output}.")


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), help="The port to serve on.")
@click.option("--no-serve", is_flag=True, help="Store the run and stop.")
def demo(port: int | None, no_serve: bool) -> None:
    """Select quasars from a simulated patch of sky, and serve them. No network is needed."""
    from vo_qsel.simulate.demo import DEMO_CONE, run_demo
    from vo_qsel.store.store import Store

    click.echo(
        "Simulating SDSS, 2MASS, FIRST, WISE and Gaia. The very first start also compiles, which takes a while."
    )
    with terminal.progress_bars() as progress:
        run, outcome = run_demo(Store(), progress)
    terminal.print_run(run, columns=False)
    click.echo(f"{outcome}\n")

    def print_next_steps(url: str | None = None) -> None:
        steps = {"vo-qsel serve": "look at the run in a browser"}
        if url:
            steps = {
                f"{url}/runs/{run.name}": "look at the run in a browser",
                f"{url}/tap": "paste into TOPCAT's TAP window, or give to pyvo",
            }
        steps |= {
            f"vo-qsel send {run.name}": "send the candidates to TOPCAT or Aladin",
            f"vo-qsel targets {run.name} --budget 20 -o targets.csv": "plan a night",
            f"vo-qsel select --cone {DEMO_CONE.ra_deg:g} {DEMO_CONE.dec_deg:g} 0.2": "search the real sky there",
        }
        terminal.print_rows(["Try next:", ""], [(f"  {step}", why) for step, why in steps.items()])
        if url:
            click.echo("Press Ctrl-C to stop.")

    if no_serve:
        print_next_steps()
        return
    from vo_qsel.server.serving import serve
    from vo_qsel.settings import Settings

    settings = Settings(catalogs=run.summary.recipe["catalogs"], offline=True, auto_classify=True)
    serve(settings if port is None else replace(settings, port=port), on_ready=print_next_steps)
