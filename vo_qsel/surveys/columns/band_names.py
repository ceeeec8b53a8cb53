"""Whose bands a table's columns hold.

Columns are taken a whole `Family` at a time, so a gap in one survey's bands is never filled from another's.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from vo_qsel.errors import InputError
from vo_qsel.io.arrow.metadata import TableInfo
from vo_qsel.options import Option
from vo_qsel.surveys.bands import Spelling, in_band
from vo_qsel.surveys.columns.band_values import is_flux_unit, stated_system
from vo_qsel.surveys.columns.families import GENERIC, Family, error_column, find_families, unit_by_name
from vo_qsel.surveys.columns.header import ColumnChoice, ColumnChoices, Header
from vo_qsel.surveys.declaration import load_declared, lookalikes
from vo_qsel.surveys.survey import Survey

_FEWEST_BANDS = 3
"""Fewer bare names, such as a lone ``r``, may be anything."""


def known_surveys(owner: Survey | None = None) -> list[Survey]:
    """The declared surveys, then the lookalikes. One that a user declares with bands gains its lookalike's names."""
    known, others = load_declared() | ({owner.name: owner} if owner else {}), []
    for alike in lookalikes():
        if (own := known.get(alike.name)) and own.bands:
            spellings, signs = own.spellings + _with_units(alike.spellings), own.signs + alike.signs
            known[own.name] = replace(
                own, spellings=spellings, signs=signs, called=own.called or alike.called
            )
        else:
            others.append(alike)
    return [*known.values(), *others]


def _with_units(spellings: Sequence[Spelling]) -> tuple[Spelling, ...]:
    """A lookalike's names are of magnitudes unless they say otherwise, whatever the user's survey publishes."""
    return tuple(
        each if ":" in each.value else replace(each, value=f"{each.value}:mag") for each in spellings
    )


def is_lookalike(survey: Survey) -> bool:
    return any(survey is each for each in lookalikes())


class BandChoices(NamedTuple):
    taken: dict[str, ColumnChoices]
    """By survey, for each whose bands the table holds."""
    unused: dict[str, list[str]]
    """By survey, its columns that were not needed. Those that could be several surveys' are under no name."""
    question: InputError | None
    """What the user must settle before the table can be trusted."""


class BandPicker:
    """Finds the columns for every survey's bands, with their errors.

    ``named`` are the columns that the user chose, and ``stated`` the survey whose bands they say that bare names
    are. ``owner`` is the survey whose catalogue the table is: bare names are its own unless they point elsewhere.
    """

    def __init__(
        self,
        header: Header,
        surveys: Sequence[Survey],
        named: ColumnChoices,
        overrides: Mapping[str, str],
        stated: Survey | None,
        owner: Survey | None,
    ) -> None:
        self._header, self._named, self._overrides = header, named, overrides
        self._stated, self._owner = stated, owner
        self._families = [each for survey in surveys for each in find_families(header, survey, surveys)]
        self._signed = {each.name for each in surveys if each is stated or self._has_signs(each)}
        self._surveys = sorted(
            surveys, key=lambda each: (each is not (stated or owner), each.name not in self._signed)
        )
        self._used = {choice.name for choice in named.values()}
        self._unclaimed: list[Family] = []

    def pick(self) -> BandChoices:
        taken, unused, bands_found = {}, {}, []
        for survey in self._surveys:
            choices, spare = self._pick_for(survey)
            if choices:
                taken[survey.name], unused[survey.name] = choices, spare
            given = choices.keys() | self._overrides.keys()
            bands_found.append(
                {
                    name
                    for name, band in survey.bands.items()
                    if any(each.value in given for each in band.columns)
                }
            )
        doubtful = list(filter(self._is_doubtful, self._unclaimed))
        unused[""] = sorted({name for each in doubtful for name in each.names}, key=self._header.names.index)
        doubtful = [family for family in doubtful if not is_lookalike(family.survey)]
        # A table is no worse for unclear columns, if most of their bands are known from others.
        unsettled = [
            family
            for family in doubtful
            if all(2 * len(bands & family.columns.keys()) <= len(family.columns) for bands in bands_found)
            and len(family.columns) >= (1 if family.spelling.either_system else _fewest(family.survey))
        ]
        return BandChoices(taken, unused, _question(unsettled, doubtful) if unsettled else None)

    def _pick_for(self, survey: Survey) -> tuple[ColumnChoices, list[str]]:
        """Of each kind, the family under our own names is taken, or else the fullest. The others are set aside."""
        choices, spare, filled = dict(self._named_bands(survey)), [], dict[str, Family]()

        def rank(family: Family) -> tuple[int, ...]:
            is_ours = family.names <= survey.band_roles
            return (
                family.spelling.last_resort,
                not is_ours,
                -len(family.columns),
                len(family.beyond),
                len(family.tag),
            )

        for family in sorted((each for each in self._families if each.survey is survey), key=rank):
            spelling, has_any = family.spelling, not choices.keys().isdisjoint(survey.detection_columns)
            free = {band: choice for band, choice in family.columns.items() if choice.name not in self._used}
            if not free or (has_any and spelling.last_resort) or not (has_any or family.published):
                continue
            if not self._is_theirs(family, has_any):
                self._unclaimed += [family] * bool(family.published and not spelling.last_resort)
                continue
            if (first := filled.setdefault(spelling.fills, family)) is family:
                choices = dict(self._with_errors(family._replace(columns=free))) | choices
            else:
                self._refuse_twins(first, family)
                spare += [choice.name for choice in free.values()]
            self._used |= {choice.name for choice in (*free.values(), *choices.values())}
        return choices, list(dict.fromkeys(spare))

    def _named_bands(self, survey: Survey) -> Iterator[tuple[str, ColumnChoice]]:
        """The user's own choices, each with its name's usual unit and any error that is named after it."""
        for band, kind in ((band, kind) for band in survey.bands for kind in survey.photometry):
            if choice := self._named.get(role := in_band(kind.value, band)):
                alike = [
                    (each.spelling, known.unit)
                    for each in self._families
                    for known in each.columns.values()
                    if each.survey is survey and known.name == choice.name
                ]
                spelling, unit = (
                    alike[0] if alike else (Spelling(choice.name), unit_by_name(survey, choice.name))
                )
                choice = choice._replace(unit=choice.unit or unit)
                family = Family(survey, replace(spelling, fills=kind.value), {band: choice})
                yield from self._with_errors(family, role)

    def _with_errors(self, family: Family, named: str = "") -> Iterator[tuple[str, ColumnChoice]]:
        for band, choice in family.columns.items():
            if (role := in_band(family.spelling.fills, band)) == named or role not in self._overrides:
                yield role, self._with_system(choice)
                error_role = in_band(family.published.error, band) if family.published else ""
                if error_role not in ("", *self._overrides) and (
                    error := error_column(self._header, family, band)
                ):
                    yield error_role, error

    def _is_theirs(self, family: Family, has_any: bool) -> bool:
        survey, spelling = family.survey, family.spelling
        rivals = [each for each in self._families if each.survey is not survey and family.names <= each.names]
        spelt_so = [each.survey for each in rivals if each.spelling.value not in GENERIC]
        is_signed = survey.name in self._signed or survey is self._owner
        is_enough = len(family.columns) >= _fewest(survey)
        if survey is self._stated:
            return is_enough or not spelling.bare or not (has_any or spelt_so or spelling.last_resort)
        if family.beyond - self._used and (spelling.bare or not is_signed):
            return False
        if not spelling.bare:
            return True
        if spelling.either_system and not all(
            stated_system(self._with_system(choice).unit) for choice in family.columns.values()
        ):
            return False
        if any(each.survey.name in self._signed or each.names - family.names - self._used for each in rivals):
            return False
        if survey is self._owner or (is_signed and not survey.bare_bands):
            return is_enough
        if spelling.value not in GENERIC and is_lookalike(survey):
            return is_enough and all(map(is_lookalike, spelt_so))
        given = {band for band in survey.bands if in_band(spelling.fills, band) in self._overrides}
        n_bands = len(given | family.columns.keys()) + self._has_redshift_for_z(family)
        return bool(survey.bare_bands and n_bands >= survey.bare_bands and not spelt_so)

    def _has_redshift_for_z(self, family: Family) -> bool:
        """Whether ``u g r i`` have beside them a ``z`` that is no magnitude. The user must have said what it is."""
        role, z = in_band(family.spelling.fills, "z"), self._header.find("z")
        lacks_only_z = family.survey.bands.keys() - family.columns.keys() == {"z"}
        if not (z and lacks_only_z and family.spelling.value == "{band}") or role in self._overrides:
            return False
        if family.survey.bare_bands and "spec_z" not in self._overrides:
            raise InputError(
                f"The column {z.name!r} is named like the magnitudes beside it, but holds what look like "
                "redshifts. Say which it is: ",
                Option("columns", {"spec_z": z.name}),
                " or ",
                Option("columns", {role: z.name}),
                ". If another column holds the z magnitude, give ",
                Option("columns", {role: "NAME"}),
                ".",
            )
        return True

    def _refuse_twins(self, one: Family, other: Family) -> None:
        """After a join, ``gmag_1`` and ``gmag_2`` may be any two surveys'."""
        is_alike = one.spelling == other.spelling and one.columns.keys() == other.columns.keys()
        is_named = any(in_band(one.spelling.fills, band) in self._overrides for band in one.columns)
        if (
            is_alike
            and one.spelling.bare
            and one.tag != other.tag
            and not (is_named or is_lookalike(one.survey))
        ):
            raise InputError(
                f"Both {_listed(one)} and {_listed(other)} could be the bands of {one.survey.label}. Say which, as in ",
                Option("columns", {one.spelling.fills: f"{one.spelling.value}_{one.tag or other.tag}"}),
                ".",
            )

    def _is_doubtful(self, family: Family) -> bool:
        """Whether columns that no survey has claimed are photometry all the same."""
        free, spelling = family.names - self._used, family.spelling
        if len(free) < (_fewest(family.survey) if spelling.bare and not spelling.either_system else 1):
            return False
        # By VizieR's custom, a few such as Bmag and Rmag are Johnson's or photographic.
        return not spelling.bare or len(free) >= 5 or not all(re.fullmatch("[A-Z]mag", name) for name in free)

    def _with_system(self, choice: ColumnChoice) -> ColumnChoice:
        """With AB or Vega in its unit, if only its description says so."""
        system = not stated_system(choice.unit) and stated_system(self._header.infos[choice.name].description)
        return choice._replace(unit=f"mag({system})") if system and not is_flux_unit(choice.unit) else choice

    def _has_signs(self, survey: Survey) -> bool:
        """Whether a column of its own, the table's title or its bands' descriptions point to a survey."""
        header = self._header
        for sign in survey.signs:
            if any(name.stem.lower() == sign.lower() for name in header.with_stem(sign, survey.name)):
                return True
        bare = (each for each in self._families if each.survey is survey and each.spelling.bare)
        said = [header.infos[name].description for each in bare for name in each.names]
        return bool(
            survey.called and re.search(survey.called, " ".join([TableInfo.of(header.schema).name, *said]))
        )


def _question(unsettled: Sequence[Family], doubtful: Sequence[Family]) -> InputError:
    family = max(unsettled, key=lambda each: len(each.columns))
    if family.spelling.either_system:
        roles = {in_band(family.spelling.fills, band): choice.name for band, choice in family.columns.items()}
        ab, vega = (
            Option("columns", {role: f"{name}:{system}" for role, name in roles.items()})
            for system in ("AB", "Vega")
        )
        problem = f"The magnitudes in {_listed(family)} could be AB or Vega."
        return InputError(f"{problem} Say which, with ", ab, " or with ", vega, ".")
    fitting = [each for each in doubtful if each.names & family.names]
    most = max(len(each.columns) for each in fitting)
    fullest = [each for each in fitting if len(each.columns) == most]
    labels = {each.survey.name: each.survey.label for each in fullest}
    ways = [part for name, label in labels.items() for part in (Option("survey", name), f" for {label}, ")]
    return InputError(
        f"The names {_listed(family)} do not say whose bands they are, and surveys' bands differ. Give ",
        *ways,
        "or declare their survey, or pass over them with ",
        Option("columns", {fullest[0].spelling.fills: ""}),
        ".",
    )


def _listed(family: Family) -> str:
    return ", ".join(choice.name for choice in family.columns.values())


def _fewest(survey: Survey) -> int:
    return min(_FEWEST_BANDS, len(survey.bands))
