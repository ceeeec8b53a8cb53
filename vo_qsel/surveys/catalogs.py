"""One way to ask for a survey's rows, wherever they are."""

import re
from collections.abc import Mapping
from pathlib import Path

from vo_qsel.errors import InputError
from vo_qsel.progress import Progress, silent
from vo_qsel.sky.ranges import Ranges
from vo_qsel.surveys.columns.recognise import expand_overrides
from vo_qsel.surveys.declaration import all_declarations, carried_by, survey_named
from vo_qsel.surveys.local import HatsAtUrl, LocalCatalog
from vo_qsel.surveys.remote.catalog import RemoteCatalog
from vo_qsel.surveys.remote.fetch_cuts import NO_CUTS, FetchCuts
from vo_qsel.surveys.remote.hats import find_hats
from vo_qsel.surveys.survey import Survey

_URL = re.compile(r"(?i)(https?|s3)://[^\s/\[\]]*(\[[0-9a-f:]+\])?(:\d+)?(?<!/)(/\S*)?")

Catalog = LocalCatalog | RemoteCatalog
"""A survey's rows. Both kinds have:

- ``fetch``: every row within the margin of a region, once, and perhaps a few beyond it, or an `ArchiveError`.
  The columns are declared ones, and the same at each call. It is thread-safe.
- ``count``: about how many rows a region holds, or None. 0 is exact, and holds for the margin too.
- ``provenance``: where the rows came from, with a ``digest`` that changes if they do.
- ``taken``: their column for each of ours, unless the survey's declaration names the columns.
- ``surveys``: its own, and then any others whose columns its rows carry.
- ``by_survey``: the summary's lines on what was taken.
- ``notes`` for the user, ``simulated`` and ``is_local``.
"""


def open_catalog(
    survey: Survey | str,
    location: str | None = None,
    *,
    offline: bool = False,
    overrides: Mapping[str, str] = {},
    cuts: FetchCuts = NO_CUTS,
    not_null: str = "",
    near: Ranges | None = None,
    progress: Progress = silent,
) -> Catalog:
    """Open a survey. No service is queried until the first fetch.

    Parameters
    ----------
    location
        A file or folder; a HATS catalogue's URL; the name of one declared service; or a TAP or SkyServer URL,
        with ``#TABLE`` if need be. With none, the declared services are tried in order.
    offline
        Use only what is cached.
    overrides
        Every column that the user named for the run: those that concern this survey are applied.
    cuts
        A service need not send the rows that these would cut. A file gives them all the same.
    not_null
        A column of ours. A service need not send the rows that have no value in it.
    near
        Cells that hold every region that will be fetched, with its margin. A file's other rows need no sorting.
    """
    survey = survey_named(survey) if isinstance(survey, str) else survey
    overrides = overrides_for(survey, overrides)
    if location and not is_service(survey, str(location)):
        return LocalCatalog(survey, Path(location).expanduser(), overrides, near, progress)
    if location and "://" in location:
        if not _URL.fullmatch(location.partition("#")[0]):
            raise InputError(
                f"The address given for {survey.label} is no URL like https://tap.example.org/tap."
            )
        if hats := find_hats(location, offline):
            return HatsAtUrl(survey, hats, overrides)
    return RemoteCatalog(survey, location, offline, overrides, cuts, not_null)


def is_service(survey: Survey, location: str) -> bool:
    """Whether a location is a URL or a declared service, and so no path on this machine."""
    is_named = any(service.name.lower() == location.lower() for service in survey.services)
    return location.lower().startswith(("http://", "https://", "s3://")) or (
        is_named and not Path(location).exists()
    )


def overrides_for(survey: Survey | None, overrides: Mapping[str, str]) -> dict[str, str]:
    """The overrides that concern one survey's catalogue or, with no survey, the user's own table.

    ``SURVEY.OURS`` concerns that survey alone. Any other column concerns the survey that it belongs to.
    """
    if not overrides:
        return {}
    declared = all_declarations()
    plain = {key: name for key, name in overrides.items() if key.partition(".")[0].lower() not in declared}
    if survey is None:
        return plain
    expanded = expand_overrides(plain, declared.values())
    in_its_file = [each for each in carried_by(survey) if each.name not in declared[survey.name].carries]
    roles = {role for each in (survey, *in_its_file) for role in each.roles}
    own = {role: name for role, name in expanded.items() if role in roles}
    for each in (*in_its_file, survey):
        scope = f"{each.name}."
        scoped = {key[len(scope) :]: name for key, name in overrides.items() if key.lower().startswith(scope)}
        own |= {
            role: name
            for role, name in expand_overrides(scoped, [each, *in_its_file]).items()
            if each is survey or role in each.roles
        }
    return own
