"""URLs from which desktop tools fetch our tables: SAMP carries only the URL, and the receiver reads it."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from typing import Any

from vo_qsel.errors import QselError
from vo_qsel.samp.hub import LOOPBACK, STOP_CHECK_S

_PIECE_BYTES = 1 << 16
_STALLED_S = 60


@dataclass
class Offer:
    """Something at a URL, and how far a reader has got with it."""

    url: str
    media_type: str
    content: Callable[[], Iterable[bytes]]
    is_read: bool = False
    """It has been sent to its end at least once."""
    fault: QselError | None = None
    """Why it could not be sent to its end."""
    last_touched: float = field(default_factory=time.monotonic)

    @property
    def idle_s(self) -> float:
        return time.monotonic() - self.last_touched


class _Reader(BaseHTTPRequestHandler):
    server: "Outbox"
    protocol_version = "HTTP/1.1"  # For chunks, by which a reader tells a whole table from a broken one.
    timeout = _STALLED_S

    def do_GET(self) -> None:
        self.close_connection = True
        offer = self.server.offers.get(self.path)
        if offer is None:
            self.send_error(404, "This table is no longer offered. Send it again.")
            return
        self.send_response(200)
        self.send_header("Content-Type", offer.media_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        try:
            self.end_headers()
            for block in offer.content():
                for start in range(0, len(block), _PIECE_BYTES):
                    piece = block[start : start + _PIECE_BYTES]
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
                    offer.last_touched = time.monotonic()
            self.wfile.write(b"0\r\n\r\n")
        except (ConnectionError, TimeoutError):
            return  # Some tools look at the first bytes, hang up and ask again.
        except QselError as error:
            offer.fault = error
            return
        offer.is_read = True

    def log_message(self, *message: Any) -> None:
        """Keep the terminal quiet."""


class Outbox(ThreadingHTTPServer):
    """A loopback server whose URLs other users of the machine cannot guess. Use it in a ``with``."""

    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), _Reader)
        self.offers: dict[str, Offer] = {}
        icon = resources.files("vo_qsel.samp").joinpath("icon.png").read_bytes()
        self.icon_url = self._add("/icon.png", "image/png", lambda: [icon]).url
        threading.Thread(
            target=self.serve_forever, args=(STOP_CHECK_S,), name="samp-outbox", daemon=True
        ).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()

    def _add(self, path: str, media_type: str, content: Callable[[], Iterable[bytes]]) -> Offer:
        self.offers[path] = Offer(f"http://{LOOPBACK}:{self.server_port}{path}", media_type, content)
        return self.offers[path]

    @contextmanager
    def offering(self, media_type: str, content: Callable[[], Iterable[bytes]]) -> Iterator[Offer]:
        """Serve ``content()`` afresh to each reader while the block lasts."""
        path = f"/{secrets.token_urlsafe(16)}/table.vot"
        try:
            yield self._add(path, media_type, content)
        finally:
            del self.offers[path]
