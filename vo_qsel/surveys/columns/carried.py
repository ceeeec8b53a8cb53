"""The columns of a survey's catalogue, with those that its rows carry of other surveys, as after a join."""

from collections.abc import Mapping
from contextlib import suppress

import pyarrow as pa

from vo_qsel.errors import InputError
from vo_qsel.io.table_source import TableSource
from vo_qsel.surveys.columns.column_warnings import UNCLAIMED, notes_on_bare_motions
from vo_qsel.surveys.columns.header import chosen_names
from vo_qsel.surveys.columns.recognise import Reading, pick_columns
from vo_qsel.surveys.declaration import carried_by
from vo_qsel.surveys.roles import ASTROMETRIC_ROLES
from vo_qsel.surveys.survey import Survey


def read_catalog(table: TableSource | pa.Table, overrides: Mapping[str, str], survey: Survey) -> Reading:
    """The reading's surveys are this one, and then those of its ``carries`` that the table holds."""
    own = pick_columns(table, own_overrides(overrides, survey), survey)
    if not survey.carries:
        return own
    # Most files hold one survey, which their names show without a second pass over their values.
    with suppress(InputError):
        if _with_carried(own, table.schema.empty_table(), overrides, survey) == own:
            return own
    return _with_carried(own, table, overrides, survey)


def own_overrides(overrides: Mapping[str, str], survey: Survey) -> dict[str, str]:
    carried = {role for each in carried_by(survey) for role in each.roles} - {
        *survey.roles,
        *ASTROMETRIC_ROLES,
    }
    return {role: name for role, name in overrides.items() if role not in carried}


def _with_carried(
    own: Reading, table: TableSource | pa.Table, overrides: Mapping[str, str], survey: Survey
) -> Reading:
    whole = pick_columns(table, overrides, bands_of=survey.name if survey.bands else None, must_settle=False)
    taken = chosen_names(own.choices)
    free = {
        role: pick for role, pick in whole.choices.items() if role in own.choices or pick.name not in taken
    }
    held = [each for each in carried_by(survey) if not each.detection_columns.isdisjoint(free)]
    choices = {
        role: pick
        for role, pick in free.items()
        if any(role in each.roles or role.startswith(f"{each.prefix}_") for each in held)
    }
    lines = [line for line in whole.by_survey if line.startswith(tuple(f"{each.label}:" for each in held))]
    unclear = [line for line in whole.by_survey if whole.question and line.startswith(UNCLAIMED)]
    return own._replace(
        choices=choices | own.choices,
        notes=[*own.notes, *notes_on_bare_motions(choices), *unclear],
        by_survey=own.by_survey + lines,
        surveys=[survey, *held],
    )
