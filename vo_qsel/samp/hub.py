"""A registration with the desktop's hub in which nothing waits for ever.

pyvo's client does the protocol. Its own way of finding and calling a hub has no timeout, so a frozen hub
would hang us: the lock file is read, and the XML-RPC proxies are made, here.
"""

import http.client
import os
import uuid
import xmlrpc.client
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname
from xml.parsers.expat import ExpatError

from pyvo import samp
from pyvo.samp.utils import ServerProxyPool

from vo_qsel import __version__
from vo_qsel.errors import QselError, SampError

samp.conf.use_internet = False  # Otherwise pyvo probes the internet and advertises this host's public name.

LOOPBACK = "127.0.0.1"
OUR_NAME = "vo-qsel"
HUB_TIMEOUT_S = 5.0
_START_ONE = "Start TOPCAT or Aladin, which run a hub, and try again."
_HUB_FAULTS = (OSError, http.client.HTTPException, xmlrpc.client.Error, ExpatError, samp.SAMPClientError)

Params = dict[str, Any]


class Client(NamedTuple):
    """Another program on the hub."""

    id: str
    name: str

    def is_named(self, name: str) -> bool:
        return self.name.casefold() == name.casefold()


Handler = Callable[[Client, Params], None]
"""Acts on a message from a client. The text of a `QselError` that it raises goes back as the reply."""


class _TimedTransport(xmlrpc.client.Transport):
    def make_connection(self, host: Any) -> http.client.HTTPConnection:
        connection = super().make_connection(host)
        connection.timeout = HUB_TIMEOUT_S
        return connection


def _lock_file() -> Path:
    """Where the hub says that it is (SAMP 1.3, section 4.3.1)."""
    setting = os.environ.get("SAMP_HUB")
    if not setting:
        return Path.home() / ".samp"
    if not setting.startswith("std-lockurl:file:"):
        raise SampError(f"SAMP_HUB is {setting!r}, but only std-lockurl:file://PATH is understood. Unset it.")
    return Path(url2pathname(urlsplit(setting.removeprefix("std-lockurl:")).path))


def _read_lock(path: Path) -> dict[str, str]:
    try:
        lines = path.read_text("ascii", "replace").splitlines()
    except FileNotFoundError:
        raise SampError(f"No SAMP hub is running. {_START_ONE}") from None
    except OSError as error:
        raise SampError(f"The SAMP hub's lock file {path} cannot be read: {error.strerror}.") from error
    lock = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
    if not (lock.get("samp.secret") and lock.get("samp.hub.xmlrpc.url")):
        raise SampError(f"No SAMP hub is running: {path} does not describe one. {_START_ONE}")
    return lock


class _Hub(samp.SAMPHubProxy):
    def __init__(self, lock: dict[str, str]) -> None:
        super().__init__()
        url = lock["samp.hub.xmlrpc.url"].replace("\\", "")  # Some Java hubs escape the colons.
        self.proxy = ServerProxyPool(8, lambda: xmlrpc.client.ServerProxy(url, _TimedTransport()))
        self.lockfile = lock

    @property
    def is_connected(self) -> bool:
        return True


def failure_text(response: Params) -> str | None:
    """Why a client refused a call; None if it did as asked."""
    if response.get("samp.status") in (samp.SAMP_STATUS_OK, samp.SAMP_STATUS_WARNING):
        return None
    return str(response.get("samp.error", {}).get("samp.errortxt") or "it gave no reason")


class Connection:
    """Our place on the hub, from construction to `close`. Thread-safe.

    Parameters
    ----------
    icon_url
        Shown beside our name in the other programs' menus.
    handlers
        The MTypes to subscribe to, each with what to do.

    Raises
    ------
    SampError
        From every method, when there is no hub or it does not answer in `HUB_TIMEOUT_S`.
    """

    def __init__(self, icon_url: str, handlers: Mapping[str, Handler] | None = None) -> None:
        path = _lock_file()
        lock = _read_lock(path)
        metadata = {"samp.icon.url": icon_url, "vo-qsel.version": __version__}
        try:
            self._hub = _Hub(lock)
            self._hub.ping()
        except TimeoutError as error:
            raise SampError(
                f"The SAMP hub did not answer in {HUB_TIMEOUT_S:g} s. Restart the program that runs it."
            ) from error
        except _HUB_FAULTS as error:
            raise SampError(
                f"No SAMP hub is running: {path} was left by one that has stopped. {_START_ONE}"
            ) from error
        self._client = samp.SAMPClient(self._hub, OUR_NAME, "Quasar selection", metadata, addr=LOOPBACK)
        # By default pyvo hands any environment variable, tokens included, to any client that asks.
        self._client.unbind_receive_call("client.env.get", declare=False)
        for mtype, handler in (handlers or {}).items():
            self._client.bind_receive_message(mtype, self._receiver(handler), declare=False)
        self._client.start()
        try:
            with self._asking():
                self._client.register()
        except SampError:
            self._client.stop()
            raise

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(*_HUB_FAULTS):
            self._client.unregister()
        with suppress(samp.SAMPClientError):  # A handler that is still at work ends by itself.
            self._client.stop(timeout=1.0)
        self._hub.proxy.shutdown()

    @property
    def _key(self) -> str:
        return self._client.get_private_key() or ""

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except xmlrpc.client.Fault as fault:
            raise SampError(f"The SAMP hub refused the request: {fault.faultString}") from fault
        except _HUB_FAULTS as error:
            raise SampError(f"The SAMP hub has stopped answering. {_START_ONE}") from error

    def _named(self, client_id: str) -> Client:
        try:
            return Client(
                client_id, str(self._hub.get_metadata(self._key, client_id).get("samp.name", client_id))
            )
        except xmlrpc.client.Fault:  # It has just left.
            return Client(client_id, client_id)

    def clients(self, mtype: str) -> list[Client]:
        """The other programs that accept a kind of message, by name."""
        with self._asking():
            found = [self._named(each) for each in self._hub.get_subscribed_clients(self._key, mtype)]
        return sorted(found, key=lambda client: (client.name.casefold(), client.id))

    def notify(self, client: Client, mtype: str, params: Params) -> None:
        with self._asking():
            self._hub.notify(self._key, client.id, {"samp.mtype": mtype, "samp.params": params})

    def call(self, client: Client, mtype: str, params: Params) -> Future[Params]:
        """Send a message. The response arrives in the future, or never."""
        response: Future[Params] = Future()
        tag = uuid.uuid4().hex

        def receive(key: str, responder_id: str, msg_tag: str, answer: Params) -> None:
            self._client.unbind_receive_response(tag)
            response.set_result(answer)

        self._client.bind_receive_response(tag, receive)
        with self._asking():
            self._hub.call(self._key, client.id, tag, {"samp.mtype": mtype, "samp.params": params})
        return response

    def _receiver(self, handler: Handler) -> Callable[..., None]:
        def receive(key: str, sender: str, msg_id: str | None, mtype: str, params: Params, _: Params) -> None:
            response: Params = {"samp.status": samp.SAMP_STATUS_OK, "samp.result": {}}
            try:
                with self._asking():
                    client = self._named(sender)
                handler(client, params)
            except QselError as error:
                response = {
                    "samp.status": samp.SAMP_STATUS_ERROR,
                    "samp.error": {"samp.errortxt": str(error)},
                }
            if msg_id is not None:
                with suppress(*_HUB_FAULTS):
                    self._hub.reply(key, msg_id, response)

        return receive
