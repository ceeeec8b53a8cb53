"""What stored models say of themselves."""

from collections.abc import Iterator
from pathlib import Path

from vo_qsel.errors import QselError
from vo_qsel.models.default.files import is_sky_file, read_sky_file
from vo_qsel.models.first_use import untrained_methods
from vo_qsel.models.registry import DEFAULT_MODEL, stored_names, stored_path
from vo_qsel.models.trained.inputs import in_words
from vo_qsel.models.trained.metrics import CLASS_MIX_CAVEAT, METRICS, METRICS_LEGEND
from vo_qsel.models.trained.model_file import Record, read_record
from vo_qsel.reports.page import Block, Table, per_cent


def models_report() -> Iterator[Block]:
    """Every model that can be chosen by name. A damaged file does not hide the others."""
    rows, faults = [[DEFAULT_MODEL, "built in, the default", "whatever a row has"]], []
    for name in stored_names():
        try:
            rows.append([name, *_summary_cells(stored_path(name))])
        except QselError as error:
            rows.append([name, "unreadable"])
            faults.append(str(error))
    yield Table(["Name", "Method", "Inputs", "Rows", "Accuracy (%)", "Trained", "On"], rows)
    yield from faults
    if untrained := untrained_methods():
        yield f"Trained from the archives when `select` first uses them: {', '.join(untrained)}."


def _summary_cells(path: Path) -> list[str]:
    if is_sky_file(path):
        return [DEFAULT_MODEL, f"{read_sky_file(path)[1].survey}, and whatever else a row has"]
    record = read_record(path)
    n_rows, trained = f"{sum(record.class_counts.values()):,}", record.created[:10]
    accuracy = per_cent(*record.scores.get("accuracy", [None]))
    return [record.method, in_words(record.inputs), n_rows, accuracy, trained, record.origin]


def model_report(path: Path) -> Iterator[Block]:
    if not is_sky_file(path):
        yield from _record_report(read_record(path))
        return
    name, own = read_sky_file(path)
    yield f"Model:    {name} ({DEFAULT_MODEL}), for the survey {own.survey}"
    yield f"Filters:  {', '.join(own.networks.filters)}"
    yield "Data:     simulated from the sky model's populations. It has met no real object of this survey."


def _record_report(record: Record) -> Iterator[Block]:
    counts = ", ".join(f"{count:,} {name}" for name, count in record.class_counts.items())
    yield f"Model:    {record.name} ({record.method}), trained {record.created} by {record.software}"
    yield f"Settings: {', '.join(f'{name}={value}' for name, value in record.settings.items())}"
    yield f"Inputs:   {', '.join(record.inputs)}"
    if record.optional_inputs:
        yield f"Optional: {', '.join(record.optional_inputs)}"
    yield f"Data:     {record.origin}: {counts}"
    yield from (f"          {note}" for note in record.notes)
    if record.scores:
        yield f"Scores, in per cent, on {record.check}:"
        yield Table(list(METRICS.values()), [[per_cent(*record.scores[name]) for name in METRICS]])
        yield METRICS_LEGEND
        yield CLASS_MIX_CAVEAT
