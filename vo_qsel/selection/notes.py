"""What a user should be told of their table and their model, before any row is counted."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from vo_qsel.errors import InputError
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.io.table_source import TableSource
from vo_qsel.models.interface import Model, ModelTraits
from vo_qsel.models.unread_bands import unread_bands
from vo_qsel.options import Option
from vo_qsel.surveys.columns.column_warnings import why_no_magnitudes
from vo_qsel.surveys.columns.header import Header
from vo_qsel.surveys.survey import Survey
from vo_qsel.words import listed

NO_POSITIONS = (
    "The table has no positions, so no dust map, Galactic latitude or counterpart was looked up. For magnitudes "
    "that are not dereddened and come with no extinction, the sky model assumes E(B-V) = 0.03."
)


def caveats(model: ModelTraits) -> list[str]:
    if model.holds_on_sky:
        return []
    return [
        f"The p_qso of {model.name!r} holds for the class mix of its training rows. On the sky, where quasars "
        "are rare, far fewer of its candidates may be quasars."
    ]


def unscored_surveys(model: Model, surveys: Sequence[Survey]) -> list[str]:
    """The surveys and bands that a model has no use for, so that nobody takes them to be in its scores."""
    labels = [
        each.label
        for each in surveys
        if each.payload
        and model.needs_sdss
        and not (each.always_has_status or each.known)
        and each.name not in model.surveys
    ]
    for each in surveys:
        if unread := unread_bands(model, each):
            labels.append(f"{each.label} {', '.join(band.name for band in unread)}")
    return [f"The scores of {model.name!r} do not use {listed(labels, 9)}."] * bool(labels)


def acknowledgements(surveys: Iterable[Survey]) -> str:
    return " ".join(filter(None, dict.fromkeys(survey.acknowledgement for survey in surveys)))


def is_simulated(table: TableSource) -> bool:
    """By the table's provenance or, as CSV has none, by the column that our simulated runs carry."""
    if "simulated" in TableInfo.of(table.schema).provenance:
        return True
    has_column = "simulated" in table.schema.names and pa.types.is_boolean(
        table.schema.field("simulated").type
    )
    return has_column and any(pc.any(part[0]).as_py() for part in table.parts(1 << 20, ["simulated"]))


def no_magnitudes_error(table: TableSource, held: Sequence[Survey], model: Model) -> InputError:
    """For a model that needs SDSS. ``held`` are the surveys whose measurements the table has."""
    header, start = Header(table), "No SDSS magnitudes were recognised. "
    fetching = ("select fetches them by position when given ", Option("table"), ", unless it is offline")
    if any(survey.bands for survey in held):
        return InputError(
            f"{start}The table's photometry is of {listed([survey.label for survey in held], 9)}, and the model "
            f"{model.name!r} scores only SDSS's. Either ",
            *fetching,
            "; or train makes a model for these columns.",
        )
    if why := why_no_magnitudes(header):
        return InputError(start, *why)
    return InputError(
        f"{start}{header.listing()} Name them, as in ",
        Option("columns", {"psf_u": "NAME"}),
        ", or all five with ",
        Option("columns", {"psf_{band}": "mag_{band}"}),
        "; if they are already dereddened, with ",
        Option("columns", {"dered_model_{band}": "mag_{band}"}),
        ". If the table has only positions, ",
        *fetching,
        ".",
    )
