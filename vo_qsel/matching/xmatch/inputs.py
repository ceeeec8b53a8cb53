"""One of a cross-match's two tables, and how its positions, errors and motions are read."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa

from vo_qsel.errors import InputError
from vo_qsel.io.column_registry import declared_table
from vo_qsel.io.table_source import TableSource
from vo_qsel.matching.epochs import Astrometry, AstrometryDefaults
from vo_qsel.matching.position_errors import check_errors_are_clear, with_error_forms
from vo_qsel.matching.request import Matching
from vo_qsel.options import Option
from vo_qsel.surveys.columns.astrometry import pick_astrometry, read_astrometry
from vo_qsel.surveys.columns.header import Header
from vo_qsel.surveys.columns.positions import no_positions_error
from vo_qsel.surveys.roles import ASTROMETRIC_ROLES

MOTION_ROLES = ("epoch", "pmra", "pmdec")


class MatchInput:
    """Table 1 or 2, with the columns that give its astrometry."""

    def __init__(self, number: int, source: TableSource, matching: Matching) -> None:
        self.number, self.source = number, source
        overrides, error_arcsec, epoch = (
            (matching.columns1, matching.error1_arcsec, matching.epoch1),
            (matching.columns2, matching.error2_arcsec, matching.epoch2),
        )[number - 1]
        self.defaults = AstrometryDefaults(
            math.nan if error_arcsec is None else error_arcsec, epoch or math.nan
        )
        with self._naming_table():
            if unknown := sorted(overrides.keys() - ASTROMETRIC_ROLES):
                raise InputError(f"{unknown[0]!r} is not one of {', '.join(ASTROMETRIC_ROLES)}.")
            header = Header(source)
            picks = pick_astrometry(header, with_error_forms(header, overrides))
            if "ra" not in picks:
                raise no_positions_error(header)
            if matching.probabilities and error_arcsec is None:
                check_errors_are_clear(header, overrides)
        roles = set(ASTROMETRIC_ROLES if matching.probabilities else ("ra", "dec", *MOTION_ROLES))
        roles -= set(() if matching.motion else MOTION_ROLES)
        self.picks = {
            role: pick for role, pick in picks.items() if role in roles or role not in ASTROMETRIC_ROLES
        }
        self.columns_taken = ", ".join(f"{role}={pick.name}" for role, pick in self.picks.items())

    def astrometry(self, rows: pa.Table) -> Astrometry:
        with self._naming_table():
            declared, defaults = declared_table(read_astrometry(rows, self.picks)), self.defaults
        if math.isnan(defaults.err_arcsec) and "pos_err_major" in declared.schema.names:
            stated = declared["pos_err_major"]
            if 0 < stated.null_count < len(stated):  # A missing error is more likely typical than zero.
                defaults = defaults._replace(err_arcsec=float(np.nanmedian(stated.to_numpy())))
        return Astrometry(declared, defaults, rows)

    @contextmanager
    def _naming_table(self) -> Iterator[None]:
        def for_this_table(option: Option) -> Option:
            return replace(option, keyword=f"columns{self.number}") if option.keyword == "columns" else option

        try:
            yield
        except InputError as error:
            raise error.within(
                f"In the {('first', 'second')[self.number - 1]} table: ", for_this_table
            ) from error


def settle_motion(one: Astrometry, two: Astrometry) -> list[int]:
    """Set proper motions aside if a table has no epoch at all, and give the numbers of such tables."""
    if not (one.has_motions or two.has_motions):
        return []
    if undated := [number for number, table in enumerate((one, two), 1) if not table.has_epochs]:
        one.has_motions = two.has_motions = False
    return undated
