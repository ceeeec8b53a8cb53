"""The page's way to the desktop's hub, for a browser on the server's own machine."""

from typing import Any

from flask import Blueprint, Response, jsonify, render_template, request
from werkzeug.exceptions import Forbidden

from vo_qsel.errors import InputError
from vo_qsel.samp.plugin import Plugin
from vo_qsel.server.adql.limits import MB
from vo_qsel.server.context import current_service
from vo_qsel.server.http.access import is_local, require_operator
from vo_qsel.server.http.uploads import request_parameters
from vo_qsel.server.web.address import Query, addressed_run
from vo_qsel.server.web.run_view import view_of
from vo_qsel.server.web.wording import on_page
from vo_qsel.store.records import Run

blueprint = Blueprint("desk", __name__, url_prefix="/desk")

_JSON_MB = 32
"""Room for the ids of a selection of some millions of rows."""


def has_desk() -> bool:
    """Whether the server can reach the SAMP hub on this client's desktop."""
    return current_service().plugin is not None and is_local()


def _plugin() -> Plugin:
    plugin = current_service().plugin
    if plugin is None or not is_local():
        raise Forbidden("This server is not on your desktop, so it cannot reach your SAMP hub.")
    return plugin


def _body_value(name: str, kind: Any) -> Any:
    request.max_content_length = _JSON_MB * MB
    body = request.get_json()
    if not (isinstance(body, dict) and isinstance(value := body.get(name), kind)):
        raise InputError(f"The page's request has no usable {name}. Reload the page.")
    return value


def _run() -> Run:
    return addressed_run(_body_value("run", str))


@blueprint.get("")
def state() -> Response:
    """Who is on the hub, the tables received, and what tools have pointed out ``after`` a serial number."""
    plugin = _plugin()
    events = plugin.events()
    serial = events[-1].serial if events else 0
    after = request.args.get("after", serial, int)
    unseen = [each for each in events if each.serial > after]
    return jsonify(
        connected=plugin.is_connected,
        clients=[client.name for client in plugin.clients],
        serial=serial,
        events=[{"mtype": each.mtype, "sender": each.sender, **each.details} for each in unseen],
        inbox_html=render_template("vo_qsel/inbox.html", inbox=plugin.inbox, on_page=on_page).strip(),
    )


@blueprint.post("/send")
def send() -> Response:
    """Send what the page's address lists."""
    plugin, run = _plugin(), _run()
    query = Query.of(run, request_parameters())
    report = plugin.send(run, view_of(run, query).listed_table(query), _body_value("to", str))
    return jsonify(taken=bool(report.takers), text=str(report))


@blueprint.post("/highlight")
def highlight() -> Response:
    _plugin().highlight(_run(), _body_value("row_id", int))
    return jsonify({})


@blueprint.post("/select")
def select() -> Response:
    _plugin().select(_run(), [each for each in _body_value("row_ids", list) if isinstance(each, int)])
    return jsonify({})


@blueprint.post("/point")
def point() -> Response:
    _plugin().point_at(_body_value("ra", int | float), _body_value("dec", int | float))
    return jsonify({})


@blueprint.post("/received/<int:item_id>/classify")
def classify(item_id: int) -> Response:
    require_operator()
    _plugin().inbox.accept(item_id)
    return jsonify({})


@blueprint.post("/received/<int:item_id>/stop")
def stop(item_id: int) -> Response:
    require_operator()
    _plugin().inbox.stop(item_id)
    return jsonify({})


@blueprint.post("/received/<int:item_id>/dismiss")
def dismiss(item_id: int) -> Response:
    _plugin().inbox.dismiss(item_id)
    return jsonify({})
