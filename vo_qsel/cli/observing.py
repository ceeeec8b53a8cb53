"""To the telescope and back: ``vo-qsel targets``, ``followup``, ``report`` and ``completeness``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vo_qsel.cli import terminal
from vo_qsel.cli.options import FILE, cut_options, output_option, pairs_option, request_options
from vo_qsel.observing.request import FOLLOWUP_OPTIONS, TARGET_OPTIONS, FollowupRequest, TargetRequest
from vo_qsel.words import number_of

if TYPE_CHECKING:
    import pyarrow as pa

_ROWS_SHOWN = 10


@click.command()
@click.argument("name", metavar="RUN")
@request_options(TARGET_OPTIONS)
@output_option("Write the targets, also as a Keck .starlist or DS9 .reg file.")
def targets(name: str, output: Path | None, **options: Any) -> None:
    """Choose a run's targets, forecast their yield, and write them for the telescope."""
    from vo_qsel.observing.night_files import prepare_night
    from vo_qsel.observing.parsing import request_from
    from vo_qsel.store.store import Store

    store = Store()
    run = store.run(name)
    request = request_from(TargetRequest, options)
    chosen = prepare_night(store, run, request, output)
    click.echo("SIMULATED: " * run.summary.simulated + chosen.forecast)
    for note in chosen.notes():
        click.echo(note)
    if request.charts:
        click.echo(f"Wrote {number_of(len(chosen.rows), 'chart')} to {request.charts}.")
    if output:
        click.echo(f"Wrote {number_of(len(chosen.rows), 'target')} to {output}.")
    elif len(chosen.rows):
        _print_first(chosen.rows, request)


def _print_first(targets: "pa.Table", request: TargetRequest) -> None:
    shown = ["p_success"] if request.z_range else []
    shown += ["p_qso", "z_phot", "i0", "hours_observable", "neighbour_sep", "neighbour_p_qso"]
    names = [name for name in shown if name in targets.schema.names]
    rows = [
        [row["name"], *("" if row[name] is None else f"{row[name]:.2f}" for name in names)]
        for row in targets.slice(0, _ROWS_SHOWN).select(["name", *names]).to_pylist()
    ]
    terminal.print_rows(["name", *names], rows)
    click.echo(
        f"Write {'all' if len(targets) > _ROWS_SHOWN else 'the'} {number_of(len(targets), 'target')} with -o FILE."
    )


@click.command()
@click.argument("name", metavar="RUN")
@click.argument("file", required=False, type=click.Path(path_type=Path))
@request_options(FOLLOWUP_OPTIONS)
@output_option("Write the observed sources with their results, for a paper or for train.")
def followup(name: str, file: Path | None, output: Path | None, **options: Any) -> None:
    """Load observed classes and redshifts, and set the yield beside the forecast."""
    from vo_qsel.io.writing import check_output, write_table
    from vo_qsel.observing.followup import FollowupOutcome, following_up
    from vo_qsel.observing.parsing import request_from
    from vo_qsel.store.store import Store

    store = Store()
    run = store.run(name)
    if output:
        check_output(output, [file, *run.inputs])
    if options["undo"] and file:
        raise click.UsageError("--undo takes no file. Undo first, and then load the file.")
    with following_up(store, run, file, request_from(FollowupRequest, options)) as lines:
        outcome = FollowupOutcome.of(store, run)
        lines += outcome.comparison()
        if output:
            write_table(outcome.labels(), output)
    click.echo("\n".join(lines))
    if output:
        click.echo(f"Wrote {number_of(len(outcome.rows), 'labelled source')} to {output}.")


@click.command()
@click.argument("name", metavar="RUN")
@click.option("-o", "--output", required=True, type=FILE, help="An .html file.")
def report(name: str, output: Path) -> None:
    """Write what a paper needs to say of a run, as one HTML file."""
    from vo_qsel.reports.run_report import write_run_report
    from vo_qsel.store.store import Store

    store = Store()
    write_run_report(store, store.run(name), output)
    click.echo(f"Wrote {output}.")


@click.command()
@click.argument("name", metavar="RUN")
@output_option("Write the completeness in cells of redshift and i0.")
@click.option("--quasars", type=FILE, help="Your own, with redshifts, in place of simulated ones.")
@pairs_option("--column", "columns", "OURS=YOURS", "Name a column of those quasars. Repeatable.")
@click.option("--survey", metavar="SURVEY", help="Whose bands their bare names, such as g, are.")
@click.option("--model", metavar="NAME_OR_FILE", help="The run's own model, if it has moved.")
@cut_options
def completeness(name: str, output: Path | None, quasars: Path | None, **options: Any) -> None:
    """Measure the share of quasars that a run keeps, by redshift and magnitude."""
    from vo_qsel.io.table_files import TableFiles
    from vo_qsel.io.writing import check_output, write_table
    from vo_qsel.observing.completeness.function import selection_function
    from vo_qsel.store.store import Store

    run = Store().run(name)
    if output:
        check_output(output, [quasars, *run.inputs])
    function = selection_function(run, TableFiles(quasars) if quasars else None, **options)
    terminal.print_wrapped(function.in_words())
    terminal.print_rows(*function.coarse())
    terminal.print_notes(function.notes)
    if output:
        write_table(table := function.table(), output)
        click.echo(f"Wrote {number_of(len(table), 'cell')} to {output}.")
