"""The Python interface: astropy tables in and out, over the code that the command line calls.

Wherever a table is taken, it may be an astropy table, an Arrow table, a data frame or a file's path.
`select`, `classify` and `crossmatch` also take folders and HATS catalogues, and a Dask ``scheduler``.
"""

import hashlib
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from astropy.table import Table

from vo_qsel.errors import QselWarning
from vo_qsel.models.interface import Model
from vo_qsel.models.registry import DEFAULT_MODEL, load_model
from vo_qsel.progress import Progress, silent
from vo_qsel.reports.run_report import write_run_report
from vo_qsel.selection.classify import Classification
from vo_qsel.selection.cuts import Cuts
from vo_qsel.selection.exporting import candidates_at
from vo_qsel.selection.followup import Outcome, load_results
from vo_qsel.selection.options import recipe_from, region_from
from vo_qsel.selection.pipeline import run_selection
from vo_qsel.selection.recipe import Recipe
from vo_qsel.selection.rerun import Earlier
from vo_qsel.selection.target_files import write_targets
from vo_qsel.selection.targets import choose_targets, goal_and_night
from vo_qsel.selection.tiled_match import matched
from vo_qsel.sky.crossmatch import Matching
from vo_qsel.store import publishing
from vo_qsel.store.store import Store
from vo_qsel.tables.astropy_bridge import to_astropy
from vo_qsel.tables.folders import TableFiles
from vo_qsel.tables.reading import as_arrow
from vo_qsel.tables.writing import write_table


def select(
    *,
    cone: Sequence[Any] | None = None,
    box: Sequence[Any] | None = None,
    moc: Any = None,
    all_sky: bool = False,
    table: Any = None,
    recipe: str | Path | None = None,
    with_surveys: Sequence[str] = (),
    without_surveys: Sequence[str] = (),
    catalogs: Mapping[str, Any] | None = None,
    offline: bool = False,
    columns: Mapping[str, str] | None = None,
    model: str | Path | Model | None = None,
    prior: str | Path | None = None,
    z_range: tuple[float, float] | None = None,
    min_p: float | None = None,
    max_i: float | None = None,
    keep_extended: bool | None = None,
    keep_flagged: bool | None = None,
    name: str | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Table:
    """Find quasar candidates in a region or a table, and store the run. The options are ``vo-qsel select``'s.

    Parameters
    ----------
    cone
        ``(ra, dec, radius)`` in degrees, as quantities or as text; or ``(SkyCoord, radius)``.
    box
        ``(ra_min, ra_max, dec_min, dec_max)``.
    moc
        A MOC file or a ``mocpy.MOC``.
    catalogs
        For a survey: a table, a file, a folder or a URL.

    Returns
    -------
    Table
        The candidates, best first. ``meta["run"]`` names the run, and ``meta["counts"]`` has the count after
        each step. The run's notes arrive as `QselWarning`.
    """
    store = Store()
    earlier = Earlier.find(recipe, store) if recipe else None
    trained = None if model is None or isinstance(model, str | Path) else load_model(model)
    chosen = recipe_from(
        earlier.recipe if earlier else Recipe(),
        region=region_from(cone, box, moc, all_sky),
        table=None if table is None else _as_location(table, store),
        with_surveys=with_surveys,
        without_surveys=without_surveys,
        catalogs={survey: _as_location(rows, store) for survey, rows in (catalogs or {}).items()},
        offline=offline,
        columns=columns,
        model=trained.name if trained else model,
        prior=prior,
        z_range=z_range,
        min_p=min_p,
        max_i=max_i,
        keep_extended=keep_extended,
        keep_flagged=keep_flagged,
    )
    run = run_selection(chosen, store, model=trained, name=name, scheduler=scheduler, progress=progress)
    result = to_astropy(run.candidates())
    result.meta["counts"] = run.summary.counts
    if earlier:
        result.meta["changes"] = earlier.differences(run)
    _warn(run.summary.notes)
    return result


def classify(
    table: Any,
    model: str | Path | Model = DEFAULT_MODEL,
    *,
    columns: Mapping[str, str] | None = None,
    prior: str | Path | None = None,
    z_range: tuple[float, float] | None = None,
    min_p: float = Cuts.min_p,
    max_i: float = Cuts.max_i,
    keep_extended: bool = False,
    keep_flagged: bool = False,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Table:
    """Every row, in order, with its own columns and the added ones. Nothing is fetched or stored."""
    scorer = load_model(model, prior=Path(prior) if prior else None)
    cuts = Cuts(min_p, max_i, keep_extended, keep_flagged)
    rows = TableFiles(table) if isinstance(table, str | Path) else as_arrow(table)
    classification = Classification(rows, scorer, cuts, z_range, columns)
    with classification.resumable(Store(), scheduler, progress) as reader:
        result = to_astropy(reader.read_all())
    result.meta["columns_taken"] = classification.taken
    _warn(classification.notes)
    return result


def crossmatch(
    left: Any,
    right: Any,
    radius_arcsec: Any = 2.0,
    *,
    scheduler: str | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Table:
    """Join two tables by position. ``find``, ``join`` and the rest are `vo_qsel.sky.crossmatch.Matching`'s."""
    radius = radius_arcsec.to_value("arcsec") if hasattr(radius_arcsec, "to_value") else radius_arcsec
    matching, store = Matching(radius, **options), Store()
    if not (scheduler or isinstance(left, str | Path) or isinstance(right, str | Path)):
        return to_astropy(matching.join_tables(as_arrow(left), as_arrow(right)))
    one, two = (TableFiles(_as_location(rows, store)) for rows in (left, right))
    with matched(one, two, matching, store, scheduler, progress) as rows:
        result = to_astropy(pa.table(rows))
    _warn(one.notes + two.notes)
    return result


def targets(run: str, output: str | Path | None = None, **options: Any) -> Table:
    """A stored run's targets, by priority, with the forecast in ``meta``. ``output`` may also be a starlist.

    The options are ``budget``, ``purity`` or ``completeness``; ``i_range``, ``z_range``, ``include_known``,
    ``control`` and ``seed``; ``site``, ``night``, ``max_airmass``, ``min_moon_deg``, ``twilight_deg`` and
    ``min_hours``.
    """
    store = Store()
    chosen = choose_targets(store, store.run(run), *goal_and_night(**options))
    if output:
        write_targets(chosen.rows, Path(output))
    result = to_astropy(chosen.rows)
    result.meta |= {"yield": chosen.quasars._asdict(), "target_notes": chosen.notes}
    return result


def followup(
    run: str,
    results: Any = None,
    *,
    radius_arcsec: float = 2.0,
    columns: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> Table:
    """Load observed classes and redshifts, if given, and return the run's observed sources, fit for `train`.

    ``meta["comparison"]`` sets the yield beside the forecast, and ``meta["loading"]`` says what was loaded.
    """
    store = Store()
    stored = store.run(run)
    loading = (
        []
        if results is None
        else load_results(store, stored, as_arrow(results), radius_arcsec, columns, labels)
    )
    outcome = Outcome.of(store, stored)
    result = to_astropy(outcome.labels())
    result.meta |= {"loading": loading, "comparison": outcome.comparison()}
    return result


def report(run: str, output: str | Path) -> None:
    """Write what a paper needs to say of a run, as one HTML file."""
    store = Store()
    write_run_report(store, store.run(run), Path(output))


def candidates(run: str, min_p: float | None = None, **other_cuts: Any) -> Table:
    """A stored run's candidates, best first, under its own cuts or those given as to `select`."""
    return to_astropy(candidates_at(Store().run(run), min_p, **other_cuts))


def sources(run: str, columns: Sequence[str] | None = None) -> Table:
    """Every classified source of a stored run."""
    return to_astropy(Store().run(run).sources(columns))


def runs() -> Table:
    """A row for each stored run."""
    return to_astropy(Store().runs_table())


def publish(table: Any, name: str, description: str = "", columns: Mapping[str, str] | None = None) -> None:
    """Serve a table by TAP and cone search, as ``catalogs.<name>``."""
    publishing.publish(Store(), as_arrow(table), name, description, columns)


def _as_location(rows: Any, store: Store) -> str:
    """A table in memory is put in the cache, so that the recipe can name it and be run again."""
    if isinstance(rows, str | Path):
        return str(rows)
    folder = store.home / "cache" / "tables"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        write_table(as_arrow(rows), written := Path(scratch) / "table.parquet")
        with written.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return str(written.replace(folder / f"{digest[:16]}.parquet"))


def _warn(notes: Sequence[str]) -> None:
    for note in notes:
        warnings.warn(note, QselWarning, stacklevel=3)
