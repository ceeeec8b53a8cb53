"""A run's own URLs: its tables to download, and its deletion."""

from flask import Blueprint, Response

from vo_qsel.service.access import require_operator
from vo_qsel.service.context import current_service
from vo_qsel.service.exchange import request_parameters, table_response
from vo_qsel.tables.formats import format_named, format_of

blueprint = Blueprint("runs", __name__, url_prefix="/runs")


@blueprint.get("/<name>/<any(candidates, sources):part>.<ending>")
def download(name: str, part: str, ending: str) -> Response:
    """The candidates, best first, or every source. ``?format=votable/td`` picks another encoding."""
    run = current_service().store.run(name)
    encoding = request_parameters().text("format")
    output = format_named(encoding) if encoding else format_of(f"{part}.{ending}")
    rows = run.candidates() if part == "candidates" else run.table.reader()
    return table_response(rows, output, f"{run.name}_{part}{output.endings[0]}")


@blueprint.delete("/<name>")
def delete(name: str) -> Response:
    require_operator()
    current_service().store.delete("runs", name)
    return Response(status=204)
