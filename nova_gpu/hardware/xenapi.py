"""A login to a XenServer or XCP-ng pool, through the XenAPI package.

A server can repeat the password or the session reference in anything that it sends. So errors
quote only its error codes, and never chain the exception that carried them.
"""

from __future__ import annotations

import contextlib
import http.client
import logging
import re
import socket
import ssl
import threading
import xmlrpc.client
from dataclasses import replace
from pathlib import Path
from typing import Any, Dict, Iterator
from urllib.parse import quote

from defusedxml.xmlrpc import DefusedExpatParser

from nova_gpu.errors import DiscoveryError
from nova_gpu.hardware.endpoint import Endpoint, host_and_port

LOG = logging.getLogger(__name__)

Record = Dict[str, Any]

MAX_REPLY_BYTES = 128 * 2**20
MAX_REDIRECTS = 3
ORIGINATOR = "nova-gpu"

_HEADERS = {"User-Agent": ORIGINATOR, "Content-Type": "text/xml"}
_PORTS = {"https": 443, "http": 80}
_ERROR_CODE = re.compile(r"[A-Z][A-Z0-9_]{0,99}")
_LOGIN_ERRORS = ("SESSION_AUTHENTICATION_FAILED", "SESSION_AUTHORIZATION_FAILED")


class XenApiError(DiscoveryError):
    """The server turned down one call. `reason` is its error code."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


class _Moved(Exception):
    def __init__(self, coordinator: Endpoint) -> None:
        self.coordinator = coordinator


class _NoAnswer(DiscoveryError):
    """Nothing that speaks XenAPI answered at an address."""


def parse_uri(uri: str) -> Endpoint:
    """Return the endpoint of a pool member's URI."""
    return Endpoint.parse(uri, "XenAPI", _PORTS)


class Connection:
    """A connection to a pool. It logs in at the first call, and when the pool forgets the login."""

    def __init__(
        self,
        uri: str,
        username: str,
        password: str,
        *,
        ca_file: Path | None = None,
        insecure: bool = False,
        timeout_s: float = 30,
    ) -> None:
        self._given = self._coordinator = parse_uri(uri)
        self._username = username
        self._password = password
        self._timeout_s = timeout_s
        self._tls = _tls_context(ca_file, insecure) if self._given.scheme == "https" else None
        self._transport = _Transport(self._given, self._tls, timeout_s)
        self._session: Any = None

    def call(self, method: str, *arguments: str) -> Any:
        silent: dict[Endpoint, _NoAnswer] = {}
        target = self._coordinator
        redirects = 0
        while target not in silent:
            try:
                return self._call_at(target, method, arguments)
            except _NoAnswer as error:
                if redirects:
                    raise
                silent[target] = error
                # The member that we were given knows whether the pool has a new coordinator.
                target = self._given
            except _Moved as moved:
                redirects += 1
                if redirects > MAX_REDIRECTS:
                    raise DiscoveryError(
                        f"XenAPI at {self._given}: each member names another as the pool's "
                        "coordinator; try again when the pool has settled on one"
                    ) from None
                LOG.debug("%s names %s as its pool's coordinator", target, moved.coordinator)
                target = moved.coordinator
        raise silent[target]

    def records(self, kind: str, where: str | None = None) -> dict[str, Record]:
        """Return every record of a class, by reference. One that is no structure is empty."""
        if where is None:
            table = self.call(f"{kind}.get_all_records")
        else:
            table = self.call(f"{kind}.get_all_records_where", where)
        if not isinstance(table, dict):
            raise DiscoveryError(f"XenAPI at {self._coordinator}: the {kind} table is malformed")
        return {ref: row if isinstance(row, dict) else {} for ref, row in table.items()}

    def download(self, path: str, query: str, address: str | None = None) -> bytes:
        """GET from a member, or from the coordinator, with the login that a call has made.

        It has a socket of its own, so several threads may download at once.
        """
        target = self._coordinator
        if address is not None:
            authority = host_and_port(address)
            if authority is None:
                raise DiscoveryError(f"XenAPI at {target}: a member has no usable address")
            target = replace(target, host=authority[0])
        transport = _Transport(target, self._tls, self._timeout_s)
        with contextlib.closing(transport):
            return transport.get(f"{path}?session_id={quote(self._session.handle)}&{query}")

    def hang_up(self) -> None:
        """Keep the login but not the socket, which a firewall may silently drop while idle."""
        self._transport.close()

    def close(self) -> None:
        """Log out. A login that cannot be given back expires on the server within a day."""
        try:
            if self._session is not None and self._session.handle is not None:
                self._call_at(self._coordinator, "session.logout", ())
        except (DiscoveryError, _Moved):
            LOG.warning("Could not log out of XenAPI at %s", self._coordinator)
        finally:
            self._session = None
            self.hang_up()

    def _call_at(self, target: Endpoint, method: str, arguments: tuple[str, ...]) -> Any:
        try:
            import XenAPI
        except ImportError as error:
            raise DiscoveryError(
                "the xenapi driver needs the XenAPI package; install nova-gpu's `xenapi` extra"
            ) from error
        if self._session is None:
            # A login is good for the whole pool, so one session serves whichever member we call.
            self._session = XenAPI.Session(f"{self._given}/", transport=self._transport)
        self._transport.aim_at(target)
        try:
            if self._session.handle is None:
                self._session.login_with_password(self._username, self._password, "1.0", ORIGINATOR)
                self._coordinator = target
            # On SESSION_INVALID the package logs in again and repeats the call.
            value = self._session.xenapi_request(method, arguments)
        except XenAPI.Failure as failure:
            raise self._explain(target, method, failure.details) from None
        except xmlrpc.client.Fault:
            raise DiscoveryError(
                f"XenAPI at {target}: the server rejects its own new logins; check xapi's log"
            ) from None
        self._coordinator = target
        return value

    def _explain(self, target: Endpoint, method: str, details: list[Any]) -> Exception:
        reason = details[0]
        if reason in _LOGIN_ERRORS:
            return DiscoveryError(
                f"XenAPI at {target}: the login of {self._username!r} was refused ({reason}); "
                "check the user name and the password"
            )
        if reason != "HOST_IS_SLAVE":
            return XenApiError(f"XenAPI at {target}: {method} failed with {reason}", reason)
        authority = host_and_port(str(details[1])) if len(details) > 1 else None
        if authority is None:
            return DiscoveryError(
                f"XenAPI at {target}: this member gives no usable address for its pool's "
                "coordinator; use the coordinator's URI"
            )
        return _Moved(replace(target, host=authority[0]))


def _tls_context(ca_file: Path | None, insecure: bool) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=None if insecure else ca_file)
    except OSError as error:
        raise DiscoveryError(f"cannot read PEM certificates from {ca_file}: {error}") from error
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


class _Transport:
    """An XML-RPC transport with limits on the time, size and XML entities of an answer.

    xmlrpc.client's own has none of these, and requests would log the session in a URL.
    """

    def __init__(self, target: Endpoint, tls: ssl.SSLContext | None, timeout_s: float) -> None:
        self._target = target
        self._tls = tls
        self._timeout_s = timeout_s
        self._http: http.client.HTTPConnection | None = None

    def aim_at(self, target: Endpoint) -> None:
        if target != self._target:
            self.close()
        self._target = target

    def request(self, host: str, handler: str, body: bytes, verbose: bool = False) -> tuple[Any]:
        result = _parse(self._ask("POST", "/", body))
        if result is None:
            raise _NoAnswer(
                f"XenAPI at {self._target}: the answer is not XenAPI's XML-RPC; check that the "
                "URI is a pool member's"
            )
        return (result,)

    def get(self, path: str) -> bytes:
        return self._ask("GET", path, None)

    def close(self) -> None:
        if self._http is not None:
            self._http.close()
            self._http = None

    def _ask(self, method: str, path: str, body: bytes | None) -> bytes:
        try:
            connection = self._connected()
            with _cut_off_after(self._timeout_s, connection.sock):
                connection.request(method, path, body, _HEADERS)
                with connection.getresponse() as response:
                    return _body(response)
        except BaseException as error:
            # An interrupted call must not leave its answer for the next one.
            self.close()
            if isinstance(error, (OSError, http.client.HTTPException, _BadReply)):
                raise _NoAnswer(f"XenAPI at {self._target}: {self._describe(error)}") from None
            raise

    def _connected(self) -> http.client.HTTPConnection:
        if self._http is None or self._http.sock is None:
            address = self._target.host, self._target.port
            self._http = (
                http.client.HTTPSConnection(*address, timeout=self._timeout_s, context=self._tls)
                if self._tls
                else http.client.HTTPConnection(*address, timeout=self._timeout_s)
            )
            self._http.connect()
        return self._http

    def _describe(self, error: Exception) -> str:
        if isinstance(error, _BadReply):
            return str(error)
        if isinstance(error, (socket.timeout, TimeoutError)):
            return f"timed out after {self._timeout_s:g} s; check the host, or allow more time"
        if isinstance(error, ssl.SSLCertVerificationError):
            return (
                f"its certificate is not trusted ({error.verify_message.rstrip('.')}); it must "
                f"name {self._target.host}, and be in the CA file or signed by one that is"
            )
        if isinstance(error, ssl.SSLError):
            return f"TLS failed ({error.reason or 'cut off'}); check that this port serves HTTPS"
        if isinstance(error, ConnectionRefusedError):
            return "the connection was refused; check the port, and that xapi is running"
        if isinstance(error, (ConnectionError, http.client.IncompleteRead)):
            return "the server hung up; check the URI's scheme, and that xapi is running"
        if isinstance(error, OSError):
            return f"cannot connect ({error}); check the address"
        return "the answer is not HTTP; check the URI"


class _BadReply(Exception):
    pass


@contextlib.contextmanager
def _cut_off_after(timeout_s: float, sock: socket.socket) -> Iterator[None]:
    """Limit the time of a whole exchange. A socket's own time-out starts afresh at every byte."""
    expired = threading.Event()

    def cut_off() -> None:
        expired.set()
        with contextlib.suppress(OSError):
            # A TLS socket's own method would take its state from under the reader.
            socket.socket.shutdown(sock, socket.SHUT_RDWR)

    timer = threading.Timer(timeout_s, cut_off)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if expired.is_set():
            raise socket.timeout


def _body(response: http.client.HTTPResponse) -> bytes:
    if response.status != 200:
        raise _BadReply(f"the answer is HTTP status {response.status}; check the URI")
    body = bytearray()
    while chunk := response.read(2**16):
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            raise _BadReply(f"the answer is longer than the limit of {MAX_REPLY_BYTES} bytes")
    if response.length:
        raise http.client.IncompleteRead(b"")
    return bytes(body)


def _parse(body: bytes) -> Record | None:
    """Return the result in an XML-RPC answer, or None if it is not XenAPI's."""
    target = xmlrpc.client.Unmarshaller()
    parser = DefusedExpatParser(target, forbid_dtd=True)
    try:
        parser.feed(body)
        parser.close()
        (result,) = target.close()
    except Exception:
        # The unmarshaller raises whatever its conversions do, from IndexError to decimal's errors.
        return None
    return result if isinstance(result, dict) and _is_result(result) else None


def _is_result(result: Record) -> bool:
    if result.get("Status") == "Success":
        return "Value" in result
    details = result.get("ErrorDescription")
    if result.get("Status") != "Failure" or not isinstance(details, list) or not details:
        return False
    return isinstance(details[0], str) and bool(_ERROR_CODE.fullmatch(details[0]))
