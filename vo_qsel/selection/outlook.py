"""What a user is told before rows are fetched: whether the primary covers their sky, and how long it will take."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import cast

import numpy as np

from vo_qsel.errors import InputError
from vo_qsel.matching.counterparts import OpenSurvey
from vo_qsel.options import Option
from vo_qsel.selection.plan import Plan
from vo_qsel.selection.request import Recipe
from vo_qsel.selection.survey_choice import is_from_its_archive, primary_named, usual_primaries
from vo_qsel.sky.regions import Patches, Region
from vo_qsel.surveys.outlines import covered_share
from vo_qsel.surveys.remote.catalog import RemoteCatalog

WELL_COVERED = 0.95
_LEAST_ESTIMATED_DEG2 = 5.0
"""Estimating takes a few queries, which is about all that a smaller region needs."""

Announce = Callable[[str], None]


def coverage_notices(recipe: Recipe, region: Region, is_needed: bool = True) -> Iterator[str]:
    """If the default primary is needed and not there at all, this is an error. One that the user named is tried."""
    primary, searched = primary_named(recipe.primary), "table" if recipe.region is None else "region"
    share = covered_share(primary, region) if is_from_its_archive(primary, recipe) else None
    if share is None or share >= WELL_COVERED:
        return
    advice: list[str | Option] = []
    for survey in usual_primaries():
        if (theirs := covered_share(survey, region) or 0) > share:
            amount = "all" if theirs > 0.995 else _about(theirs)
            advice += [f"\n  {survey.label} covers {amount} of it: ", Option("primary", survey.name)]
    if is_needed and not share and not recipe.primary:
        raise InputError(f"This {searched} lies outside {primary.label}, so nothing was fetched.", *advice)
    amount = _about(share) if share else "none"
    yield "".join(map(str, [f"{primary.label} covers {amount} of this {searched}.", *advice]))


def table_coverage_notices(plan: Plan) -> Iterator[str]:
    """An X-ray or radio list needs the primary. Exact positions can still be matched to the other surveys."""
    if (source := plan.tables_photometry) and not source.catalog.is_local:
        (around_rows,) = _sky_fetched(plan, [source])
        yield from coverage_notices(plan.recipe, around_rows, is_needed=source in plan.primary.surveys)


def _about(share: float) -> str:
    return f"about {share:.0%}" if share >= 0.01 else "under 1%"


def _sky_fetched(plan: Plan, surveys: Sequence[OpenSurvey]) -> list[Region]:
    """For each survey. Around a table's rows, it is the margins that make up the area."""
    if plan.recipe.region is not None:
        return [plan.recipe.region] * len(surveys)
    parts = [cast(Patches, plan.primary.open_tile(tile)[0]) for tile in plan.tiles()]
    ra, dec = np.concatenate([part.ra for part in parts]), np.concatenate([part.dec for part in parts])
    margins_deg = (each.margin_arcsec(plan.primary.has_motions) / 3600 for each in surveys)
    return [Patches(ra, dec, parts[0].radius_deg + margin_deg) for margin_deg in margins_deg]


def fetch_notices(plan: Plan) -> Iterator[str]:
    recipe, remote = plan.recipe, [each for each in plan.surveys if not each.catalog.is_local]
    if recipe.offline or not remote:
        return
    areas = _sky_fetched(plan, remote)
    if all(area.area_deg2 < _LEAST_ESTIMATED_DEG2 for area in areas):
        return
    calls = [
        (each.survey, partial(cast(RemoteCatalog, each.catalog).estimate, area))
        for each, area in zip(remote, areas, strict=True)
    ]
    estimates = plan.ask_at_once(calls)
    rows = ", ".join(
        f"{float(f'{each.rows:.2g}'):,.0f} of {survey.label}"
        for (survey, _), each in zip(calls, estimates, strict=True)
    )
    minutes = max(each.seconds for each in estimates) / 60  # The archives are asked side by side.
    time = f"{minutes / 60:,.1f} hours" if minutes > 90 else f"{max(minutes, 1):.0f} min"
    yield (
        f"Rows to fetch, roughly: {rows}. Expect about {time}, less what is cached. "
        "If it is interrupted, the same command carries on."
    )
    if recipe.region and not recipe.has_fetch_cuts and not plan.surveys[0].catalog.is_local:
        cuts = [
            Option("fetch_max_i", recipe.cuts.max_i),
            *[Option("fetch_point_sources")] * (not recipe.cuts.keep_extended),
        ]
        yield f"The same candidates come sooner with {' '.join(map(str, cuts))}."
