"""What is in the store: ``vo-qsel runs``, ``export``, ``publish``, ``delete`` and ``prune``."""

from pathlib import Path
from typing import Any

import click

from vo_qsel.cli import terminal
from vo_qsel.cli.options import column_option, cut_options, output_option
from vo_qsel.words import number_of


@click.command()
@click.argument("name", metavar="[RUN]", required=False)
def runs(name: str | None) -> None:
    """List the stored runs and published tables, or describe one run."""
    from vo_qsel.store.store import Store

    store = Store()
    if name:
        terminal.print_run(store.run(name))
        return
    rows = [
        (
            run.name,
            run.created,
            run.summary.model,
            f"{run.table.n_rows:,}",
            f"{run.summary.n_candidates:,}",
            run.summary.target + " (SIMULATED)" * run.summary.simulated,
        )
        for run in store.runs()
    ]
    if rows:
        terminal.print_rows(("run", "created (UTC)", "model", "sources", "candidates", "searched"), rows)
    else:
        click.echo(f"There are no runs in {store.home}. Make one with vo-qsel demo or vo-qsel select.")
    if published := [(table.qualified_name, f"{table.n_rows:,}") for table in store.catalogs()]:
        click.echo()
        terminal.print_rows(("published table", "rows"), published)


@click.command()
@click.argument("name", metavar="RUN")
@output_option("Write the candidates, best first.", required=True)
@click.option("--all", "all_sources", is_flag=True, help="Write every source instead, in sky order.")
@cut_options
def export(name: str, output: Path, all_sources: bool, **cuts: Any) -> None:
    """Write a stored run to a file, with its own cuts or with others."""
    from vo_qsel.io.writing import check_output, write_table
    from vo_qsel.store.store import Store

    run, has_cuts = Store().run(name), any(value is not None for value in cuts.values())
    check_output(output, run.inputs)
    if has_cuts and all_sources:
        raise click.UsageError("--all writes every source, so it takes no cut.")
    if has_cuts:
        from vo_qsel.selection.candidates.cuts import candidates_at

        write_table(candidates := candidates_at(run, **cuts), output)
        n_rows = len(candidates)
    else:
        stored = run.table if all_sources else run.candidates_table
        write_table(stored.reader(), output)
        n_rows = stored.n_rows
    click.echo(f"Wrote {number_of(n_rows, 'source' if all_sources else 'candidate')} to {output}.")


@click.command()
@click.argument("file", metavar="FILE_OR_FOLDER", type=click.Path(path_type=Path))
@click.option("--name", required=True, metavar="T", help="It is served as catalogs.T.")
@click.option("--description", default="", help="What TAP clients are told of it.")
@click.option("--overwrite", is_flag=True, help="Replace any table of that name, once the new one is whole.")
@column_option
def publish(file: Path, name: str, description: str, overwrite: bool, columns: dict[str, str]) -> None:
    """Serve a table of your own by TAP and cone search."""
    from vo_qsel.io.table_files import TableFiles
    from vo_qsel.store import publishing
    from vo_qsel.store.store import Store

    store = Store()
    store.check_free("catalogs", name, overwrite)
    rows = TableFiles(file)
    with terminal.progress_bars() as progress:
        table = publishing.publish(
            store, rows, name, description, columns, overwrite=overwrite, progress=progress
        )
    terminal.print_notes(rows.notes)
    position = (
        f"positions in {' and '.join(table.position)}"
        if table.position
        else "no positions, so no cone search"
    )
    click.echo(f"Published {number_of(table.n_rows, 'row')} as {table.qualified_name}, with {position}.")


@click.command()
@click.argument("names", metavar="RUN...", nargs=-1, required=True)
@click.confirmation_option(prompt="This cannot be undone. Delete?", help="Do not ask first.")
def delete(names: tuple[str, ...]) -> None:
    """Delete runs, or published tables (named catalogs.T). Follow-up results are kept."""
    from vo_qsel.store.store import Store

    store = Store()
    for schema_name, name in dict.fromkeys((each.schema_name, each.name) for each in map(store.entry, names)):
        store.delete(schema_name, name)
        click.echo(f"Deleted {schema_name}.{name}.")


@click.command()
@click.option(
    "--older-than",
    "days",
    type=click.FloatRange(0),
    default=30.0,
    show_default=True,
    metavar="DAYS",
    help="Keep what was written more recently.",
)
def prune(days: float) -> None:
    """Free disk: cached archive replies, and what interrupted runs left. Stored tables and your own files stay."""
    from vo_qsel.store import pruning
    from vo_qsel.store.store import Store

    for what, n_bytes in pruning.prune(Store(), days).items():
        click.echo(f"{n_bytes / 1e6:>10,.1f} MB of {what} removed")
