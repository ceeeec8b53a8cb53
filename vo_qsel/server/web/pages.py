"""The pages: starting a selection, and looking into a run.

Tables and ids are written into HTML here, so none passes through a JavaScript number.
"""

import math
import mimetypes
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from flask import Blueprint, Response, jsonify, redirect, render_template, url_for
from werkzeug.wrappers import Response as AnyResponse

from vo_qsel import __version__
from vo_qsel.errors import InputError, NotFoundError, QselError
from vo_qsel.io.arrow.arrays import floats, ra_dec
from vo_qsel.models.registry import model_of_run
from vo_qsel.observing.designations import designation
from vo_qsel.observing.followup import latest_results, latest_verdicts
from vo_qsel.observing.source_lookup import row_ids_by_position
from vo_qsel.observing.visibility import SITES
from vo_qsel.samp.table_message import field_of, label
from vo_qsel.selection.candidates.checks import Checks
from vo_qsel.selection.candidates.known import with_known
from vo_qsel.selection.request import DROPOUT_COLOUR, Cuts
from vo_qsel.server.adql.names import quoted
from vo_qsel.server.context import current_service
from vo_qsel.server.http.access import OPERATOR, is_operator, require_operator
from vo_qsel.server.http.faults import fault_response, wants_json
from vo_qsel.server.http.uploads import request_parameters
from vo_qsel.server.web import selection_form
from vo_qsel.server.web.address import Query, Replaced, addressed_run
from vo_qsel.server.web.ids import find_source
from vo_qsel.server.web.run_view import PAGE_ROWS, RunView, view_of
from vo_qsel.server.web.samp_routes import has_desk
from vo_qsel.server.web.source import CUTOUT_HOST, charts_of, facts_of
from vo_qsel.server.web.wording import note_on_page, on_page
from vo_qsel.server.wording import without_server_paths
from vo_qsel.store import verdicts
from vo_qsel.store.jobs import ACTIVE, Phase
from vo_qsel.store.records import Run
from vo_qsel.surveys.declaration import load_lists, load_surveys
from vo_qsel.surveys.repeats import SAME_OBJECT_ARCSEC

mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, which browsers refuse for modules.

blueprint = Blueprint("pages", __name__, "static", "/assets", "templates")

# The foreign addresses are the SAMP hub on the reader's own machine, and images that the reader asks for.
_POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' {CUTOUT_HOST}; "
    "connect-src 'self' http://127.0.0.1:21012; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_LISTED_RUNS = 200
_LISTED_JOBS = 20


@blueprint.after_request
def _add_content_policy(response: Response) -> Response:
    response.headers["Content-Security-Policy"] = _POLICY
    response.headers["Referrer-Policy"] = "same-origin"
    return response


@blueprint.context_processor
def _values_for_every_page() -> dict[str, Any]:
    helpers = {"note_on_page": note_on_page, "designation": designation}
    return {"version": __version__, "has_desk": has_desk(), "is_operator": is_operator(), **helpers}


@blueprint.errorhandler(Exception)
def _fault(error: Exception) -> Response:
    response = fault_response(error)
    if not wants_json():
        told = {"status": response.status_code, "message": response.get_data(as_text=True)}
        response.set_data(
            render_template("vo_qsel/fault.html", is_replaced=isinstance(error, Replaced), **told)
        )
        response.mimetype = "text/html"
    return response


# The home page


@blueprint.get("/")
def home() -> str:
    service = current_service()
    if is_operator():
        service.selections.warm_up()  # While the form is filled in.
    listed = _runs() | _jobs()
    # With its own files for the surveys, a server is of use only where they lie: suggest the last place used.
    regions = (run.summary.recipe.get("region") or {} for run in listed["runs"] if run.table.n_rows)
    cone = next((region for region in regions if region.get("kind") == "cone"), None)
    return render_template(
        "vo_qsel/home.html", cone=cone, settings=service.settings, **listed, **selection_form.choices()
    )


@blueprint.get("/runs/")
def all_runs() -> AnyResponse:
    return redirect(url_for(".home"))


@blueprint.get("/sign-in")
def sign_in() -> AnyResponse:
    """Makes the browser ask for the token, which it then sends with every request."""
    require_operator()
    return redirect(url_for(".home"))


def _runs() -> dict[str, Any]:
    store = current_service().store
    generation, runs = store.generation(), store.runs()[::-1]
    return {"runs": runs[:_LISTED_RUNS], "n_runs": len(runs), "generation": generation}


def _jobs() -> dict[str, Any]:
    """The selections that are under way or have failed, whichever tab or program started them."""
    records, jobs = current_service().records, []
    listed = records.listed("select", OPERATOR) if is_operator() else []
    for each in [each for each in listed if each.phase in (*ACTIVE, Phase.ERROR)][:_LISTED_JOBS]:
        with suppress(NotFoundError):  # It has just been deleted.
            jobs.append(records.get(each.id))
    return {"jobs": jobs, "form": selection_form}


@blueprint.get("/page/activity")
def activity() -> Response:
    """The list of jobs and, if it has changed since a ``generation`` of the store, that of runs."""
    html = {"jobs": render_template("vo_qsel/jobs.html", **_jobs())}
    generation = current_service().store.generation()
    if request_parameters().integer("generation") != generation:
        html["runs"] = render_template("vo_qsel/runs.html", **_runs())
    return jsonify(html=html, generation=generation)


@blueprint.get("/page/outlook")
def outlook() -> Response:
    require_operator()  # It may ask Sesame.
    try:
        return jsonify(selection_form.outlook(request_parameters()))
    except QselError as error:  # The form may be half filled in, which is no fault.
        return jsonify(words=without_server_paths(error.worded(on_page), current_service().store.home))


@blueprint.get("/page/job")
def job() -> Response:
    """All that the form shows of a selection. As in UWS, its id is what gives the right to see it."""
    found = current_service().records.get(request_parameters().text("id") or "")
    answer = {"phase": found.phase, "parameters": found.parameters, "files": found.files}
    answer["progress_html"] = render_template("vo_qsel/progress.html", job=found)
    if found.phase == Phase.ERROR:
        fault = selection_form.fault_of(found)
        answer |= {"field": fault["field"], "fault_html": render_template("vo_qsel/job_fault.html", **fault)}
    elif name := found.outcome.get("run"):
        answer["run_url"] = url_for(".run", name=name, v=found.outcome.get("folder", "")[:8] or None)
    return jsonify(answer)


# A run's page. Each request carries the page's address.


def _addressed(name: str) -> tuple[RunView, Query]:
    run = addressed_run(name)
    query = Query.of(run, request_parameters())
    return view_of(run, query), query


@blueprint.get("/runs/<name>")
def run(name: str) -> str:
    view, query = _addressed(name)
    return render_template(
        "vo_qsel/run.html",
        run=view.run,
        label=label(view.run),
        model=model_of_run(view.run),
        table_name=f"runs.{quoted(view.run.name)}",
        other_cuts=_other_cuts_in_adql(view.cuts),
        surveys=load_surveys() | load_lists(),
        sites=SITES,
        checks=Checks(**view.run.summary.checks).in_words(),
        stamp=current_service().store.database.remarks_stamp(),
        **_listing(view, query),
    )


def _other_cuts_in_adql(cuts: Cuts) -> list[str]:
    """The cuts apart from the threshold. ``is_candidate`` would not follow the slider."""
    bright = f"COALESCE(i0, r0, z0, g0, u0, -99) < {cuts.max_i}"
    if cuts.keep_dropouts:
        bright = f"({bright} OR (z0 < {cuts.max_i} AND i0 - z0 > {DROPOUT_COLOUR}))"
    applies = {
        "qsel_flags IS NULL": not cuts.keep_flagged,
        "(is_extended IS NULL OR is_extended = 0)": not cuts.keep_extended,
        bright: True,
    }
    return [condition for condition in applies if applies[condition]]


def _listing(view: RunView, query: Query) -> dict[str, Any]:
    """The page of the table that the address names, or else the one that holds its source."""
    asked, rows = request_parameters(), view.matching(query)
    page, source = asked.integer("page", 1), asked.integer("source")
    if page is None:
        places = [] if source is None else np.flatnonzero(view.row_ids(rows) == source).tolist()
        page = 1 + min(places, default=0) // PAGE_ROWS
    n_pages = max(1, math.ceil(len(rows) / PAGE_ROWS))
    page = min(page, n_pages)
    first = (page - 1) * PAGE_ROWS
    shown, figures = view.table.take(rows[first:][:PAGE_ROWS]), view.figures(query.min_p)
    return {
        "view": view,
        "query": query,
        "figures": figures,
        "steps": view.steps(figures, query.min_p),
        "rows": shown.to_pylist(),
        "remarks": _remarks(view.run, shown),
        "n_rows": len(rows),
        "first_row": first,
        "before": view.row_ids(rows[:first][-1:]).tolist(),
        "after": view.row_ids(rows[first + PAGE_ROWS :][:1]).tolist(),
        "page": page,
        "n_pages": n_pages,
    }


def _remarks(run: Run, sources: pa.Table) -> list[dict[str, Any]]:
    """What the telescope found for each source, and the user's verdict. They change, so they are read afresh."""
    store = current_service().store
    results, given = latest_results(store, run, sources).to_pylist(), latest_verdicts(store, run, sources)
    return [result | {"verdict": verdict} for result, verdict in zip(results, given, strict=True)]


@blueprint.post("/page/<name>/rows")
def rows(name: str) -> Response:
    """A POST, since a tool's selection can be too long for a URL."""
    listing = _listing(*_addressed(name))
    parts = {"figures": "figures", "steps": "steps", "listing": "rows"}
    html = {place: render_template(f"vo_qsel/{part}.html", **listing) for place, part in parts.items()}
    return jsonify(html=html, n_known=listing["figures"].n_known)


@blueprint.post("/page/<name>/row-ids")
def row_ids(name: str) -> Response:
    """What the browser needs to link a table in a desktop tool: its sources in order, and their field."""
    view, query = _addressed(name)
    listed = view.matching(query)
    field = field_of(view.table.select(["ra", "dec"]).take(listed))
    centre = field and {"ra": f"{field.ra_deg:.7f}", "dec": f"{field.dec_deg:.7f}"}
    return jsonify(row_ids=view.row_ids(listed).tolist(), field=centre)


@blueprint.get("/page/<name>/stamp")
def stamp(name: str) -> Response:
    """Changes with any follow-up or verdict, and fails once the run is replaced or deleted."""
    addressed_run(name)
    return jsonify(stamp=current_service().store.database.remarks_stamp())


@blueprint.get("/page/<name>/find")
def find(name: str) -> Response:
    view, text = view_of(addressed_run(name)), (request_parameters().text("text") or "").strip()
    return jsonify(row_id=find_source(view.run, view.id_name, text))


@blueprint.get("/page/<name>/points")
def points(name: str) -> Response:
    view = view_of(addressed_run(name))
    plane = request_parameters().text("colours") or next(iter(view.planes), "")
    return jsonify(view.points(plane.split(",")[:2] if plane else []))


def _source_row(run: Run, row_id: int) -> pa.Table:
    if row_id >= run.table.n_rows:
        raise NotFoundError(f"The run {run.name} has no source with row_id {row_id}.")
    return with_known(run.rows([row_id]))


@blueprint.get("/page/<name>/sources/<int:row_id>")
def source(name: str, row_id: int) -> Response:
    view = view_of(addressed_run(name))
    row = _source_row(view.run, row_id)
    (remark,) = _remarks(view.run, row)
    charts = charts_of(view.run, row, remark["spec_z"])
    facts = facts_of(view.run, row)
    html = render_template("vo_qsel/source.html", view=view, remark=remark, **facts, **charts)
    plotted = {name: floats(row, name) for name in ("dec", "z_phot", "i0")}
    plotted |= {name: colour.of(row) for name, colour in view.colours.items()}
    plotted["sky_x"] = view.sky_x(floats(row, "ra"))
    point = {name: float(value) if math.isfinite(value) else None for name, (value,) in plotted.items()}
    return jsonify(html=html, point=point, **charts)


@blueprint.post("/page/<name>/sources/<int:row_id>/<any(kept, rejected, undecided):verdict>")
def give_verdict(name: str, row_id: int, verdict: Any) -> Response:
    require_operator()
    run = addressed_run(name)
    (ra_deg,), (dec_deg,) = ra_dec(_source_row(run, row_id))
    if math.isnan(ra_deg + dec_deg):
        raise InputError("This source has no position, so it is in no target list, and takes no verdict.")
    verdicts.add(current_service().store, run, ra_deg, dec_deg, None if verdict == "undecided" else verdict)
    return jsonify({})


@blueprint.post("/page/<name>/undo")
def undo_verdict(name: str) -> Response:
    """Forget the last verdict, and say which source it was on."""
    require_operator()
    run = addressed_run(name)
    if (place := verdicts.undo(current_service().store, run)) is None:
        raise InputError("No verdict of this run is left to undo.")
    (row_id,) = row_ids_by_position(
        run, np.array(place[:1]), np.array(place[1:]), SAME_OBJECT_ARCSEC
    ).tolist()
    return jsonify(row_id=None if row_id < 0 else row_id)
