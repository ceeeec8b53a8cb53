"""Asking a service over HTTP: a time-out on every request, one request at a time to a host, and retries."""

import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
import requests
import urllib3

from vo_qsel import __version__
from vo_qsel.errors import ArchiveError
from vo_qsel.surveys.survey import Service

MAX_REPLY_BYTES = 1 << 30
LONGEST_WAIT_S = 120.0
_CONNECT_TIMEOUT_S = 15.0
HEADERS = {"User-Agent": f"vo-qsel/{__version__} python-requests/{requests.__version__}"}


class ReplyError(ArchiveError):
    """A request failed in a way that may pass."""

    def __init__(self, message: str, *, attempts: int | None = None, wait_s: float = 0.0) -> None:
        super().__init__(message)
        self.attempts = attempts
        """At most this many tries are worth making."""
        self.wait_s = wait_s


class RefusedError(ReplyError):
    """The service is up, and will not run this query."""


class ServiceBusyError(ReplyError):
    """The service is overloaded, or is down for now."""


class RateLimitError(ServiceBusyError):
    """The host asks for fewer requests, which holds for all of its services."""


# 408, 502 and 504 may mean that this query is too slow, and not that the service is busy.
_TRANSIENT_ERRORS = {429: RateLimitError, 503: ServiceBusyError} | dict.fromkeys((408, 502, 504), ReplyError)


@dataclass
class _Host:
    lock: threading.Lock = field(default_factory=threading.Lock)
    free_at: float = 0.0


_hosts: dict[str, _Host] = {}


def redact_url(url: str) -> str:
    """A URL without any password or token, fit for messages and stored provenance."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def error_excerpt(text: str) -> str:
    """A service's own words, on one short printable line."""
    text = re.sub(r"(?is)<(script|style).*?</\1>|<[^<>]*>", " ", text[:20_000])
    return "".join(filter(str.isprintable, " ".join(text.split())))[:300].rstrip(".")


def request_table(
    service: Service,
    request: dict[str, Any],
    parse: Callable[[bytes, int], pa.Table],
    before_attempt: Callable[[], None],
) -> pa.Table:
    """Send a request, given as arguments of `requests.request`, until it succeeds or the attempts are used up.

    ``parse`` takes the body and the HTTP status, and raises `ReplyError` for anything but a result.
    urllib3's own retries will not do, since services report most faults in the body, under HTTP 200.
    """
    host = _hosts.setdefault(urlsplit(service.url).netloc.lower(), _Host())
    attempt = 0
    with host.lock:  # Held between attempts too, so that backing off holds back every thread.
        while True:
            before_attempt()
            time.sleep(max(host.free_at - time.monotonic(), 0))
            attempt += 1
            try:
                return parse(*_download(request, service.timeout_s))
            except ReplyError as error:
                if attempt >= min(service.attempts, error.attempts or service.attempts):
                    raise
                time.sleep(max(error.wait_s, service.retry_wait_s * 2 ** (attempt - 1)))
            finally:
                host.free_at = time.monotonic() + service.interval_s


def _download(request: dict[str, Any], timeout_s: float) -> tuple[bytes, int]:
    deadline = time.monotonic() + timeout_s
    timed_out = ReplyError(f"no whole reply within {timeout_s:g} s", attempts=2)
    timeouts = (min(_CONNECT_TIMEOUT_S, timeout_s), timeout_s)
    body = bytearray()
    try:
        with requests.request(**request, headers=HEADERS, timeout=timeouts, stream=True) as response:
            if response.status_code in _TRANSIENT_ERRORS:
                raise _transient_error(response)
            # read1 returns whatever has come, so that a reply that only trickles meets the deadline.
            while chunk := response.raw.read1(1 << 20, decode_content=True):
                body += chunk
                if time.monotonic() > deadline:
                    raise timed_out
                if len(body) > MAX_REPLY_BYTES:
                    raise ReplyError(f"a reply of over {MAX_REPLY_BYTES >> 20} MB", attempts=1)
            return bytes(body), response.status_code
    except (requests.ReadTimeout, urllib3.exceptions.ReadTimeoutError) as error:
        raise timed_out from error
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise ReplyError(f"the connection failed ({error_excerpt(root_cause(error))})") from error


def root_cause(error: BaseException) -> str:
    """The system's own words, such as "Connection refused", which requests wraps in several errors."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(error) or type(error).__name__


def _transient_error(response: requests.Response) -> ReplyError:
    try:
        wait_s = urllib3.Retry().get_retry_after(response.raw) or 0.0
    except (urllib3.exceptions.InvalidHeader, ValueError):
        wait_s = 0.0
    kind = _TRANSIENT_ERRORS[response.status_code]
    message = f"HTTP {response.status_code} {error_excerpt(response.reason or '')}".strip()
    if wait_s > LONGEST_WAIT_S:
        kind = ServiceBusyError if kind is ReplyError else kind
        return kind(f"{message}, asking us to wait at least {wait_s:.0f} s", attempts=1)
    return kind(message, wait_s=wait_s)


def unexpected_reply_error(body: bytes, status: int, wanted: str) -> ReplyError:
    """The error for a reply that is not in the protocol's form at all."""
    text = body[:20_000].decode(errors="replace")
    kind = "a web page" if re.search(r"(?i)<html|<!doctype html", text) else "something else"
    message = f"HTTP {status} with {kind} in place of {wanted}: {error_excerpt(text) or 'nothing'}"
    return RefusedError(message, attempts=1) if 400 <= status < 500 else ReplyError(message)
