"""``select``."""

import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from astropy.table import Table

from vo_qsel.api.calls import arcsec, plain_options, run_name, taking_options, warn
from vo_qsel.errors import InputError
from vo_qsel.io.formats import format_of
from vo_qsel.io.reading import as_arrow
from vo_qsel.io.via_astropy.from_astropy import on_demand
from vo_qsel.io.via_astropy.to_astropy import to_astropy
from vo_qsel.io.writing import encode
from vo_qsel.models.registry import load_model
from vo_qsel.parallel import in_threads
from vo_qsel.progress import Progress, silent
from vo_qsel.selection.candidates.checks import Checks
from vo_qsel.selection.parsing import read_request, survey_name
from vo_qsel.selection.pipeline import run_selection
from vo_qsel.selection.request import SELECT_OPTIONS
from vo_qsel.selection.rerun import PreviousRun
from vo_qsel.store.parquet_files import sync_file
from vo_qsel.store.store import Store
from vo_qsel.surveys.columns.carried import read_catalog
from vo_qsel.surveys.columns.column_warnings import scope_to_survey
from vo_qsel.surveys.columns.header import chosen_names
from vo_qsel.surveys.columns.recognise import pick_columns
from vo_qsel.surveys.declaration import carrying_all_but, survey_named
from vo_qsel.surveys.local import held_in_memory

_YEAR_2000_S = 946_684_800


@taking_options(SELECT_OPTIONS)
def select(*, progress: Progress = silent, **options: Any) -> Table:
    """Find quasar candidates in a region or a table, and store the run.

    Parameters
    ----------
    cone
        ``(ra, dec, radius)`` in degrees, as quantities or as text; ``(SkyCoord, radius)``; or an object's
        name and a radius, as in ``("3C 273", "10arcmin")``.
    box
        ``(ra_min, ra_max, dec_min, dec_max)``.
    moc
        A MOC file or a ``mocpy.MOC``.
    recipe
        A run, or a file written from one.
    catalogs
        For each survey named: a table, a file, a folder or a URL.

    Returns
    -------
    Table
        The candidates, best first. ``meta["run"]`` names the run, and ``meta["counts"]`` has the count after
        each step. ``meta["read_as"]`` has a line on each survey. ``meta["checks"]`` has the checks
        against Gaia's motions and known quasars. After a rerun, ``meta["changes"]`` says what differs.
    """
    store, model, recipe, catalogs = Store(), *map(options.get, ("model", "recipe", "catalogs"))
    trained = None if model is None or isinstance(model, str | Path) else load_model(model)
    if trained:
        options["model"] = trained.name
    if not isinstance(recipe, Path | None):
        options["recipe"] = recipe = run_name(recipe)
    if options.get("error_arcsec") is not None:
        options["error_arcsec"] = arcsec(options["error_arcsec"])
    names_columns = options.get("columns") or (
        recipe and catalogs and PreviousRun.find(recipe, store).request.columns
    )
    with ExitStack() as files:
        if not isinstance(table := options.get("table"), str | Path | None):
            options["table"] = files.enter_context(_saved(as_arrow(table), store))
        options["catalogs"] = {}
        for survey, place in (catalogs or {}).items():
            if not isinstance(place, str | Path):
                rows = as_arrow(place) if names_columns else _columns_used(place, survey)
                place = files.enter_context(_saved(rows, store))
                if not options.get("scheduler"):  # A cluster's workers read the file.
                    files.enter_context(held_in_memory(place, rows))
            options["catalogs"][survey] = str(place)
        request, previous = read_request(plain_options(options), store)
        run = run_selection(
            request, store, model=trained, progress=progress, announce=lambda notice: warn([notice])
        )
    result = to_astropy(run.candidates())
    result.meta["counts"] = run.summary.counts
    result.meta["read_as"] = run.summary.by_survey
    result.meta["checks"] = [check.text for check in Checks(**run.summary.checks).in_words()]
    if previous:
        result.meta["changes"] = previous.differences(run)
    warn(run.summary.notes)
    return result


@contextmanager
def _saved(table: pa.Table, store: Store) -> Iterator[Path]:
    """A table in memory is a file while the block runs, so that a recipe can name it. A run keeps that file."""
    digest = hashlib.sha256()
    with store.draft() as scratch:
        with (written := scratch / "part-000000.parquet").open("wb") as file:

            def save(piece: bytes) -> None:
                digest.update(piece)
                file.write(piece)

            # One core encodes the next piece while another saves this one.
            list(in_threads(save, encode(table, format_of(written)), threads=1))
        # The same rows get the same path and time, so that interrupted work on them is taken up again.
        os.utime(written, (_YEAR_2000_S, _YEAR_2000_S))
        with store.draft(digest.hexdigest()[:32]) as folder:
            path = written.replace(folder / f"{digest.hexdigest()[:16]}.parquet")
            try:
                with ThreadPoolExecutor(1) as background:
                    synced = background.submit(sync_file, path)  # Storing the run then need not wait for it.
                    yield path
                    synced.result()
            finally:
                path.unlink(missing_ok=True)
                with suppress(OSError):
                    folder.rmdir()


def _columns_used(rows: Any, name: str) -> pa.Table:
    """A catalogue in memory is kept for reruns. Its other columns need not be, unless they bear on the choice."""
    table, survey = on_demand(rows), carrying_all_but(survey_named(survey_name(name)), ())
    with suppress(InputError):
        reading = read_catalog(table, {}, survey)
        used = table.select(chosen_names(reading.choices))
        if read_catalog(used, {}, survey)[:2] == reading[:2]:
            return used
    try:
        pick_columns(
            table, {}, survey
        )  # A later refusal would name the saved file, which the user never saw.
    except InputError as error:
        raise error.within(
            f"The table given as {survey.label}: ", partial(scope_to_survey, survey)
        ) from error
    return table.select(table.schema.names)
