"""One table at one service, from which rows come whole or not at all.

Services cut replies short without saying so: SkyServer and HEASARC at a row limit, others at a time-out. Some
claim an overflow that did not happen. So no reply is judged by its own status: its rows are counted against a
``COUNT(*)`` of the same query.
"""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from vo_qsel.errors import ArchiveError
from vo_qsel.surveys.columns.header import ColumnChoices, Header, chosen_names
from vo_qsel.surveys.columns.normalise import convert
from vo_qsel.surveys.columns.recognise import pick_columns
from vo_qsel.surveys.declaration import carried_by
from vo_qsel.surveys.remote.cache import NotCachedError, ReplyCache
from vo_qsel.surveys.remote.cones import Cones
from vo_qsel.surveys.remote.fetch_cuts import NO_CUTS, FetchCuts, cut_conditions
from vo_qsel.surveys.remote.queries import ArchiveQuery, RowRequest
from vo_qsel.surveys.remote.skyserver import SkyServerDialect
from vo_qsel.surveys.remote.tap import TapDialect
from vo_qsel.surveys.remote.transport import RefusedError, ReplyError, ServiceBusyError, request_table
from vo_qsel.surveys.survey import Service, Survey

_SAMPLE_TIMEOUT_S = 60.0
_SAMPLE_ROWS = 100
_MOST_PARTS = 16
_MOST_REQUESTS_PER_QUERY = 2000


@dataclass(frozen=True)
class FetchPolicy:
    """Whether a fetch may use the network, and what it calls before each request, which may raise."""

    cached_only: bool = False
    before_attempt: Callable[[], None] = lambda: None


class ServiceConnection:
    """A service's table. Call `read_sample` first, which sets ``sample``, ``picks`` and ``notes``."""

    def __init__(
        self,
        survey: Survey,
        service: Service,
        cache: ReplyCache | dict[bytes, pa.Table],
        overrides: Mapping[str, str] = {},
    ) -> None:
        self.service = service
        self._survey, self._cache, self._overrides = survey, cache, overrides
        self._dialect = TapDialect(service) if service.protocol == "tap" else SkyServerDialect(service)
        self.sample = pa.table({})
        self.picks: ColumnChoices = {}
        self.notes: list[str] = []
        self._being_fetched: dict[bytes, threading.Lock] = {}
        self.upload_failure = ""
        """Why an upload failed, if one did. No more are sent then."""

    @property
    def _uploads(self) -> bool:
        return self.service.upload and not self.upload_failure

    def read_sample(self, policy: FetchPolicy) -> None:
        """Learn which column is which from a few rows, unless that is known."""
        if self.sample.num_columns:
            return
        query = self._dialect.sample(1 if self.service.columns else _SAMPLE_ROWS)
        cached = self._cache.get(query.key)
        sample = self._ask(query, policy, _SAMPLE_TIMEOUT_S) if cached is None else cached
        if not self._survey.whole:
            self.picks, self.notes = self._pick_columns(sample)
        self.sample = sample
        if cached is None:
            self._cache[query.key] = sample  # Only now, so that an unusable table is not cached.

    def searchable_row(self, policy: FetchPolicy) -> pa.Table:
        """A row that meets the service's standing condition, as the sample need not."""
        if not self.service.where:
            return self.sample
        query = self._dialect.sample(1)
        return self._ask(query._replace(text=f"{query.text} WHERE {self.service.where}"), policy)

    def to_sources(self, reply: pa.Table) -> pa.Table:
        """A reply under our column names and in our units."""
        return convert(reply, self.picks, [self._survey, *carried_by(self._survey)])

    def _pick_columns(self, sample: pa.Table) -> tuple[ColumnChoices, list[str]]:
        """Declared columns are taken by name. With none declared, the table is recognised like a file."""
        if not self.service.columns:
            return pick_columns(sample, self._overrides, self._survey)[:2]
        header = Header(sample)
        picks = self._dialect.declared_picks(header)
        missing = {role: name for role, name in self.service.columns.items() if role not in picks}
        picks = {role: pick for role, pick in picks.items() if role not in self._overrides}
        picks |= header.demand_all(self._overrides, self._overrides)
        lacking = ", ".join(name for role, name in missing.items() if role not in self._overrides)
        if not ({"ra", "dec"} <= picks.keys() and picks.keys() & set(self._survey.measurements)):
            raise RefusedError(f"its table lacks the columns {lacking}")
        note = f"{self._survey.label} at {self.service.name} lacks the declared columns {lacking}."
        return picks, [note] if lacking else []

    def _wanted(self, cones: Cones, by_upload: bool, cuts: FetchCuts, not_null: str) -> RowRequest:
        wanted = RowRequest(cones, self.picks, self.sample.column_names, by_upload)
        column_of = self._dialect.identifiers(wanted)
        conditions = [f"({self.service.where})"] if self.service.where else []
        if not_null:
            if not_null not in column_of:
                raise RefusedError(f"its table has no column for {not_null}")
            conditions.append(f"{column_of[not_null]} IS NOT NULL")
        conditions += cut_conditions(cuts, self._survey, cones, self.picks, column_of)
        return wanted._replace(conditions=tuple(conditions))

    def count(self, cones: Cones, policy: FetchPolicy, cuts: FetchCuts) -> int:
        """How many rows one cone holds."""
        wanted = self._wanted(cones, False, cuts, "")
        key = self._dialect.count(wanted).key
        if (counted := self._cache.get(key)) is None:
            counted = self._cache[key] = pa.table({"n": [self._count(wanted, policy)]})
        return int(counted["n"][0].as_py())

    def rows(
        self, cones: Cones, policy: FetchPolicy, cuts: FetchCuts = NO_CUTS, not_null: str = ""
    ) -> Iterator[tuple[int, pa.Table]]:
        """Every row in the cones, a batch at a time, with the number of cones that each batch completes."""
        size = self._dialect.batch_size(cones.radius_deg, self._uploads)
        for batch in cones.batches(size):
            if self._uploads and len(batch) > 1:
                try:
                    yield len(batch), self._complete_rows(self._wanted(batch, True, cuts, not_null), policy)
                    continue
                except NotCachedError:
                    pass  # An earlier run may have had to do without uploads.
                except ServiceBusyError:
                    raise  # Many small queries would only make it busier.
                except ReplyError as error:
                    self.upload_failure = str(error)
            for part in batch.batches(self._dialect.batch_size(cones.radius_deg, False)):
                yield len(part), self._complete_rows(self._wanted(part, False, cuts, not_null), policy)

    def _complete_rows(self, wanted: RowRequest, policy: FetchPolicy) -> pa.Table:
        """The rows from one reply if they fit in it, else from the replies to smaller queries."""
        query = self._dialect.rows(wanted)
        with self._being_fetched.setdefault(query.key, threading.Lock()):  # Neighbouring tiles share queries.
            return self._cached_or_fetched(wanted, query, policy)

    def _cached_or_fetched(self, wanted: RowRequest, query: ArchiveQuery, policy: FetchPolicy) -> pa.Table:
        if (table := self._cache.get(query.key)) is not None:
            return table
        split_key = b"split " + query.key  # How the query was split is cached too, to find the parts again.
        if (split := self._cache.get(split_key)) is None:
            expected, limit = self._count(wanted, policy), self.service.max_rows
            if expected <= limit:
                reply = self._ask(query, policy) if expected else self.sample.slice(0, 0)
                table = _requested_columns(reply, wanted.picks)
                if len(table) == expected:
                    self._cache[query.key] = table
                    return table
                limit = len(table)
            split = pa.table({"parts": [_parts_needed(wanted, expected, limit)]})
            self._cache[split_key] = split
        parts = wanted.cones.split(split["parts"][0].as_py())
        return _concatenate([self._complete_rows(wanted._replace(cones=part), policy) for part in parts])

    def _count(self, wanted: RowRequest, policy: FetchPolicy) -> int:
        reply = self._ask(self._dialect.count(wanted), policy)
        count = reply[0][0].as_py() if reply.shape == (1, 1) else None
        if not isinstance(count, int | float) or not count >= 0:
            raise ReplyError("it did not answer COUNT(*) with a number")
        return int(count)

    def _ask(self, query: ArchiveQuery, policy: FetchPolicy, timeout_s: float = math.inf) -> pa.Table:
        if policy.cached_only:
            raise NotCachedError("the reply is not in the cache")
        service = replace(self.service, timeout_s=min(self.service.timeout_s, timeout_s))
        request = self._dialect.http_request(query)
        return request_table(service, request, self._dialect.parse, policy.before_attempt)


def _parts_needed(wanted: RowRequest, expected: int, limit: int) -> int:
    """How to split a query of ``expected`` rows for a service that gives ``limit``, if splitting can help."""
    if wanted.picks and limit < expected < limit * _MOST_REQUESTS_PER_QUERY:
        n_parts = min(math.ceil(1.5 * expected / limit), _MOST_PARTS)  # Rows cluster, hence the 1.5.
        if wanted.cones.split(n_parts):
            return n_parts
    raise ReplyError(f"it counts {expected:,} rows in a query, but gives {limit:,}")


def _requested_columns(reply: pa.Table, picks: ColumnChoices) -> pa.Table:
    """The reply's columns under the names that were asked for, whatever case they came back in."""
    names = chosen_names(picks)
    header = Header(reply)
    found = [header.find(name) for name in names]
    if not all(found):
        raise ReplyError(f"its reply lacks the column {names[found.index(None)]}")
    return reply.select([pick.name for pick in found if pick]).rename_columns(names) if names else reply


def _concatenate(tables: list[pa.Table]) -> pa.Table:
    """Replies end to end. A column's type may differ among them, as when one holds only nulls."""
    try:
        return pa.concat_tables(
            [table for table in tables if len(table)] or tables[:1], promote_options="permissive"
        )
    except pa.ArrowTypeError as error:
        raise ArchiveError(f"its replies disagree on a column's type ({error})") from error
