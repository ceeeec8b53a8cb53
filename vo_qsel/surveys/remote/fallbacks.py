"""Which service answers for a survey, and what to tell the user when none does."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from vo_qsel.errors import ArchiveError, InputError
from vo_qsel.options import Option
from vo_qsel.surveys.declaration import declarations_folder
from vo_qsel.surveys.remote import skyserver
from vo_qsel.surveys.remote.cache import NotCachedError, ReplyCache
from vo_qsel.surveys.remote.connection import FetchPolicy, ServiceConnection
from vo_qsel.surveys.remote.transport import RateLimitError, RefusedError, redact_url
from vo_qsel.surveys.survey import Service, Survey

T = TypeVar("T")

_UNDECLARED: dict[str, Any] = {
    "name": "", "release": "", "columns": {}, "quote_names": False, "upload": True, "where": "", "cache_days": 1,
}  # fmt: skip
"""What a declared service does not pass on to the table at somebody's own URL."""


class Fallbacks:
    """A survey's services in order. Once one has answered, only those with the same release may stand in."""

    def __init__(
        self, survey: Survey, location: str | None, offline: bool, overrides: Mapping[str, str]
    ) -> None:
        self._survey, self._offline = survey, offline
        self._is_url = bool(location and "://" in location)
        self._connections = [
            ServiceConnection(
                survey,
                service,
                ReplyCache(service.url, math.inf if offline else 86_400 * service.cache_days),
                overrides,
            )
            for service in _services_at(survey, location)
        ]
        self.answered: list[ServiceConnection] = []
        self._failures: dict[ServiceConnection, tuple[ArchiveError, float]] = {}
        """Each connection's last error, and its time."""
        self._choosing, self._recording = threading.Lock(), threading.Lock()

    def ask(self, work: Callable[[ServiceConnection, FetchPolicy], T], heartbeat: Callable[[], None]) -> T:
        """Do the work with the first service that can: from any one's cached replies, else over the network."""
        started = time.monotonic()
        with self._choosing:  # Other threads wait for the first answer, which settles release and columns.
            if not self.answered:
                return self._try_each(work, heartbeat, started)
        return self._try_each(work, heartbeat, started)

    def _try_each(
        self,
        work: Callable[[ServiceConnection, FetchPolicy], T],
        heartbeat: Callable[[], None],
        started: float,
    ) -> T:
        usable = [connection for connection in self._connections if self._may_use(connection)]
        usable.sort(key=lambda connection: connection in self._failures)
        for cached_only in (True,) if self._offline else (True, False):
            for connection in usable:
                policy = FetchPolicy(
                    cached_only, partial(self._before_attempt, connection, started, heartbeat)
                )
                try:
                    connection.read_sample(policy)
                    answer = work(connection, policy)
                except NotCachedError:
                    continue
                except ArchiveError as error:
                    self._failures[connection] = error, time.monotonic()
                    continue
                with self._recording:
                    if connection not in self.answered:
                        self.answered.append(connection)
                return answer
        raise ArchiveError(*self._explanation(usable))

    def notes(self) -> list[str]:
        """Whether a fallback stood in, and why."""
        default = self._connections[0] if self._connections and not self._is_url else None
        stand_ins = [each.service for each in self.answered if each is not default]
        if default is None or not stand_ins:
            return []
        came = f"{self._survey.label} came from {stand_ins[0].name} ({stand_ins[0].release})"
        if default in self._failures:
            failures = [
                f"{_title(each.service)} failed: {self._failures[each][0]}"
                for each in self._connections
                if each in self._failures
            ]
            return [f"{came}, as {'; '.join(failures)}."]
        remedy = Option("catalogs", {self._survey.name: default.service.name})
        return [f"{came}, whose replies were in the cache. For {_title(default.service)}, give {remedy}."]

    def _may_use(self, connection: ServiceConnection) -> bool:
        if not self.answered or connection is self.answered[0]:
            return True
        release = connection.service.release
        return bool(release) and release == self.answered[0].service.release and not self._is_url

    def _before_attempt(
        self, connection: ServiceConnection, started: float, heartbeat: Callable[[], None]
    ) -> None:
        """Give up on an error that any thread met since this fetch began, if it holds for this connection too."""
        heartbeat()
        url = connection.service.url
        for other, (error, at) in list(self._failures.items()):
            is_down = other.service.url == url and not isinstance(error, RefusedError)
            # A rate limit holds for the whole host, whereas one release may be down while the others answer.
            is_same_host = urlsplit(other.service.url).netloc == urlsplit(url).netloc
            is_limited = is_same_host and isinstance(error, RateLimitError)
            if at >= started and (other is connection or is_down or is_limited):
                raise error

    def _explanation(self, tried: list[ServiceConnection]) -> list[str | Option]:
        survey = self._survey
        if self._offline:
            lines = [f"{survey.label} is not in the cache for this part of the sky, and the run is offline."]
        elif not tried:
            lines = [f"No service is turned on for {survey.label}; see {declarations_folder()}."]
        else:
            lines = [f"{survey.label} could not be fetched whole."]
            lines += [f"  {describe_service(each.service)}: {self._failures[each][0]}." for each in tried]
            lines.append("Whatever came whole is cached, so the same command carries on from there.")
        parts: list[str | Option] = ["\n".join(lines)]
        if self._is_url and not self.answered and not self._offline:
            parts += [
                "\nIf the table has another name there, give it: ",
                Option("catalogs", {survey.name: "URL#TABLE"}),
                ".",
            ]
        for service in (each.service for each in self._connections if each not in tried and not self._is_url):
            location = service.name if service in survey.services else redact_url(service.url)
            parts += [
                f"\n{service.name} holds another release ({service.release}), which is never mixed in. "
                "To use it throughout, give ",
                Option("catalogs", {survey.name: location}),
                ".",
            ]
        if not survey.whole:
            parts += ["\nGive a file of your own with ", Option("catalogs", {survey.name: "FILE"}), "."]
        return parts


def describe_service(service: Service) -> str:
    place = f"{redact_url(service.url)}, table {service.table}"
    return f"{service.name} ({place})" if service.name else place


def _title(service: Service) -> str:
    return f"{service.name} {service.release}" if service.releases else service.name


def _other_releases(service: Service) -> list[Service]:
    """They follow the service's own URL, so that they reach no host that it does not."""
    address = skyserver.ADDRESS.fullmatch(service.url)
    if service.protocol != "skyserver" or not address or service.releases[:1] != [int(address[2])]:
        return []
    return [
        replace(service, url=f"{address[1]}/dr{release}", release=f"DR{release}")
        for release in service.releases[1:]
    ]


def _services_at(survey: Survey, location: str | None) -> list[Service]:
    turned_on = [service for service in survey.services if service.url]
    if not location:
        return [each for service in turned_on for each in (service, *_other_releases(service))]
    if "://" not in location:
        return [service for service in turned_on if service.name.lower() == location.lower()]
    url, _, table = location.partition("#")
    address = skyserver.ADDRESS.fullmatch(url)
    for service in survey.services:
        if address and service.protocol == "skyserver":
            site, release = address.groups()
            table = table or service.table
            return [
                replace(service, url=f"{site}/dr{release}", release=f"DR{release}", table=table, cache_days=1)
            ]
    layouts = [service for service in survey.services if service.protocol == "tap"] or [Service("", "", "")]
    tables = {service.table: service for service in layouts if service.table}
    if table:
        table = unquote(table)
        if "/" in table and '"' not in table:  # VizieR's names are usually typed without their quotes.
            table = f'"{table}"'
        tables = {table: tables.get(table, layouts[0])}
    if not tables:
        raise InputError(
            f"{survey.label} declares no table. Name one: ",
            Option("catalogs", {survey.name: f"{url}#TABLE"}),
            ".",
        )
    cone = next((service.cone for service in layouts if service.url == url.rstrip("/")), Service.cone)
    return [
        replace(service, url=url, table=name, cone=cone, **_UNDECLARED) for name, service in tables.items()
    ]
