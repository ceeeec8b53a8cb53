"""A run's own URLs: all that can be downloaded of it, its forecast, and its deletion."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import Any

import pyarrow as pa
from flask import Blueprint, Response, jsonify, render_template

from vo_qsel.errors import InputError, NotFoundError, QselError
from vo_qsel.io.formats import format_named
from vo_qsel.observing.completeness.function import SelectionFunction, selection_function
from vo_qsel.observing.finding.charts import chart_file, source_chart
from vo_qsel.observing.parsing import request_from
from vo_qsel.observing.request import STARS_ON_A_CHART, TargetRequest
from vo_qsel.observing.target_files import TEXT_FORMS
from vo_qsel.observing.targets import TargetList, choose_targets
from vo_qsel.reports.run_report import run_report
from vo_qsel.samp.table_message import label
from vo_qsel.selection.candidates.cuts import candidates_at, cuts_of, ranked_sources
from vo_qsel.server.context import current_service
from vo_qsel.server.http.access import is_operator, require_operator
from vo_qsel.server.http.faults import wants_json
from vo_qsel.server.http.responses import download_format, table_response
from vo_qsel.server.http.uploads import request_parameters
from vo_qsel.server.parameters import Parameters
from vo_qsel.server.quota import BusyError
from vo_qsel.server.web.address import ADDRESS, NARROWING, Query, addressed_run
from vo_qsel.server.web.run_view import view_of
from vo_qsel.server.web.wording import note_on_page, on_page
from vo_qsel.server.wording import client_message
from vo_qsel.store.records import Run

blueprint = Blueprint("runs", __name__, url_prefix="/runs")

_TARGET_OPTIONS = (
    *("min_p", "budget", "purity", "completeness", "i_min", "i_max", "z_min", "z_max"),
    *("include_known", "control", "site", "night", "min_hours", "offset_stars"),
)
_admitted, _working = threading.BoundedSemaphore(8), threading.BoundedSemaphore(2)
"""Of the requests for target lists, charts and reports: those that work or wait their turn, and those that work."""
_LONGEST_WAIT_S = 45


@blueprint.get("/<name>/<any(candidates, sources):part>.<ending>")
def download(name: str, part: str, ending: str) -> Response:
    """The candidates, best first, or every source.

    It takes the address of the run's page, as in ``?min_p=0.9``, and ``?format=votable/td`` for another encoding.
    """
    run = addressed_run(name)
    parameters = request_parameters()
    parameters.refuse_unknown(["format", *ADDRESS], "This download")
    filename = f"{run.name}_{part}.{ending}"
    output = download_format(filename)
    if encoding := parameters.text("format"):
        output = format_named(encoding)
    if parameters.keys() & NARROWING:
        query = replace(Query.of(run, parameters), all=part == "sources")
        rows = view_of(run, query).listed_table(query)
    elif part == "sources":
        rows = run.table.reader()
    elif (min_p := parameters.number("min_p")) is None:
        rows = run.candidates_table.reader()
    else:
        rows = candidates_at(run, min_p)
    return table_response(rows, output, filename)


@blueprint.delete("/<name>")
def delete(name: str) -> Response:
    require_operator()
    current_service().store.delete("runs", addressed_run(name).name)
    return Response(status=204)


@contextmanager
def _taking_turns() -> Iterator[None]:
    """For work that reads a whole run. Anyone may ask for it, so it must not take all the server's threads."""
    with ExitStack() as held:
        for semaphore, wait_s in ((_admitted, 0), (_working, _LONGEST_WAIT_S)):
            if not semaphore.acquire(timeout=wait_s):
                raise BusyError(
                    "The server is busy with other target lists and reports. Try again in a moment."
                )
            held.callback(semaphore.release)
        yield


def _range(asked: Parameters, name: str, widest: tuple[float, float]) -> tuple[float, float] | None:
    low, high = asked.number(f"{name}_min"), asked.number(f"{name}_max")
    if low is None and high is None:
        return None
    return widest[0] if low is None else low, widest[1] if high is None else high


def _targets(name: str, offset_stars: int | None = None) -> TargetList:
    asked, store = request_parameters(), current_service().store
    run = addressed_run(name)
    asked.refuse_unknown([*_TARGET_OPTIONS, "v"], "A target list")
    options: dict[str, Any] = {each: asked.text(each) for each in _TARGET_OPTIONS}
    options["offset_stars"] = options["offset_stars"] or offset_stars
    options["i_range"] = _range(asked, "i", (0.0, cuts_of(run).max_i))
    options["z_range"] = _range(asked, "z", (0.0, 10.0))
    with _taking_turns(), _in_clients_words():
        return choose_targets(store, run, request_from(TargetRequest, options))


@contextmanager
def _in_clients_words() -> Iterator[None]:
    """Word an error's options as the page's fields, or else as the parameters of a target list."""
    try:
        yield
    except QselError as error:
        worded = InputError(error.worded(on_page)) if wants_json() else error
        offered = [*_TARGET_OPTIONS, "i_range", "z_range"]
        raise type(error)(client_message(worded, current_service().store.home, offered=offered)) from error


def _attachment(text: str | bytes, media_type: str, filename: str) -> Response:
    response = Response(text, mimetype=media_type)
    response.headers.set("Content-Disposition", "attachment", filename=filename)
    return response


@blueprint.get("/<name>/forecast")
def forecast(name: str) -> Response:
    chosen = _targets(name)
    notes = list(map(note_on_page, chosen.notes(name_options=False)))
    return jsonify(n_targets=len(chosen.rows), forecast=chosen.forecast, notes=notes)


@blueprint.get("/<name>/targets.<ending>")
def targets(name: str, ending: str) -> Response:
    filename = f"{label(current_service().store.run(name))}_targets.{ending}"
    if lines := TEXT_FORMS.get(f".{ending}"):
        return _attachment("".join(lines(_targets(name).rows)), "text/plain", filename)
    output = download_format(filename)
    return table_response(_targets(name).rows, output, filename)


def _fetches_no_image() -> bool:
    """Only the operator may make the server ask another site, and fill its cache."""
    return current_service().settings.offline or not is_operator()


@blueprint.get("/<name>/charts.<any(pdf, html):ending>")
def charts(name: str, ending: str) -> Response:
    run, chosen = addressed_run(name), _targets(name, STARS_ON_A_CHART)
    with _taking_turns(), _in_clients_words():
        content, _ = chart_file(run, chosen.rows, f".{ending}", _fetches_no_image())
    media_type = "application/pdf" if ending == "pdf" else "text/html"
    return _attachment(content, media_type, f"{label(run)}_charts.{ending}")


@blueprint.get("/<name>/charts/<int:row_id>.svg")
def chart(name: str, row_id: int) -> Response:
    run = addressed_run(name)
    if row_id >= run.table.n_rows or not run.rows([row_id], ["ra", "dec"]).drop_null():
        raise NotFoundError(f"The run {run.name} has no source with row_id {row_id} and a position.")
    with _taking_turns():
        response = Response(source_chart(run, row_id, _fetches_no_image()), mimetype="image/svg+xml")
    response.headers["Content-Security-Policy"] = (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    )
    return response


def _selection_function(name: str) -> SelectionFunction:
    run, asked = addressed_run(name), request_parameters()
    asked.refuse_unknown(["v", "min_p"], "A selection function")
    with _taking_turns(), _in_clients_words():
        return selection_function(run, min_p=asked.number("min_p"))


@blueprint.get("/<name>/completeness")
def completeness(name: str) -> Response:
    function = _selection_function(name)
    return jsonify(
        html=render_template("vo_qsel/completeness.html", function=function, note_on_page=note_on_page)
    )


@blueprint.get("/<name>/completeness.<ending>")
def completeness_table(name: str, ending: str) -> Response:
    filename = f"{label(addressed_run(name))}_completeness.{ending}"
    output = download_format(filename)
    return table_response(_selection_function(name).table(), output, filename)


class _CutAgain(Run):
    """A run whose summary has another threshold than that of its stored candidates."""

    def candidates(self, columns: Sequence[str] | None = None) -> pa.Table:
        return ranked_sources(self, cuts_of(self), columns)


def _at_threshold(run: Run, min_p: float) -> Run:
    if min_p == cuts_of(run).min_p:
        return run
    view = view_of(run)
    figures = view.figures(min_p)
    summary = replace(
        run.summary,
        recipe=run.summary.recipe | {"cuts": asdict(replace(view.cuts, min_p=min_p))},
        counts=view.steps(figures, min_p),
        n_candidates=figures.n_candidates,
        expected_quasars=figures.quasars.mean,
        checks={},  # They were counted at the stored threshold.
    )
    return _CutAgain(run.table, run.folder, run.created, summary)


@blueprint.get("/<name>/report.html")
def report(name: str) -> Response:
    run, asked = addressed_run(name), request_parameters()
    asked.refuse_unknown(["v", "min_p"], "A report")
    with _taking_turns():
        html = run_report(current_service().store, _at_threshold(run, Query.of(run, asked).min_p))
    return _attachment(html, "text/html", f"{label(run)}_report.html")
