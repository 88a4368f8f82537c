"""A login to a XenServer or XCP-ng pool, through the XenAPI package.

A server can repeat the password or the session reference in anything that it sends. So errors
quote only its error codes, and never chain the exception that carried them.
"""

from __future__ import annotations

import contextlib
import http.client
import io
import ipaddress
import logging
import re
import socket
import ssl
import time
import xmlrpc.client
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, Dict, TypeVar
from urllib.parse import quote, urlsplit

from defusedxml.xmlrpc import DefusedExpatParser

from nova_gpu.errors import DiscoveryError, UsageError
from nova_gpu.hardware.endpoint import Endpoint

LOG = logging.getLogger(__name__)

Record = Dict[str, Any]
_T = TypeVar("_T")

MAX_REPLY_BYTES = 128 * 2**20
MAX_REDIRECTS = 3
ORIGINATOR = "nova-gpu"

_PORTS = {"https": 443, "http": 80}
_HOST_NAME = re.compile(r"(?:[A-Za-z0-9_-]{1,63}\.)*[A-Za-z0-9_-]{1,63}\.?")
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
    """No error quotes the URI, since a mistyped one may hold a password."""
    if "@" in uri:
        raise UsageError(
            "the XenAPI URI must not hold credentials; give the user name and password separately"
        )
    scheme, separator, rest = uri.strip().rpartition("://")
    scheme = scheme.lower() if separator else "https"
    authority = _authority(rest[:-1] if rest.endswith("/") else rest)
    if scheme not in _PORTS or authority is None:
        raise UsageError("the xenapi driver needs a pool member's URI, as https://host[:port]")
    return Endpoint(scheme, authority[0], authority[1] or _PORTS[scheme])


def _authority(text: str) -> tuple[str, int | None] | None:
    if not re.fullmatch(r"[\w.:\[\]-]+", text, re.ASCII):
        return None
    # xapi gives an IPv6 address without brackets.
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(text)), None
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//{text}")
        host = parts.hostname or ""
        if not _HOST_NAME.fullmatch(host):
            host = str(ipaddress.IPv6Address(host))
        if parts.port != 0:
            return host, parts.port
    return None


def _binding() -> Any:
    try:
        import XenAPI
    except ImportError as error:
        raise DiscoveryError(
            "the xenapi driver needs the XenAPI package; install nova-gpu's `xenapi` extra"
        ) from error
    return XenAPI


class Connection:
    """Logs in at the first call, and again whenever the pool has forgotten the login."""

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
        tls = _tls_context(ca_file, insecure) if self._given.scheme == "https" else None
        self._transport = _Transport(self._given, tls, timeout_s)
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
        """Every record of a class, by reference. One that is no structure comes back empty."""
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
            authority = _authority(address)
            if authority is None:
                raise DiscoveryError(f"XenAPI at {target}: a member has no usable address")
            target = replace(target, host=authority[0])
        transport = self._transport.twin(target)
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
        xenapi = _binding()
        if self._session is None:
            # A login is good for the whole pool, so one session serves whichever member we call.
            self._session = xenapi.Session(f"{self._given}/", transport=self._transport)
        self._transport.begin(target)
        try:
            if self._session.handle is None:
                self._session.login_with_password(self._username, self._password, "1.0", ORIGINATOR)
                self._coordinator = target
            # On SESSION_INVALID the package logs in again and repeats the call.
            value = self._session.xenapi_request(method, arguments)
        except xenapi.Failure as failure:
            raise self._explain(target, method, failure.details) from None
        except (xmlrpc.client.Fault, RecursionError):
            # The package gives up with a Fault. Its older releases recurse instead.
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
        authority = _authority(str(details[1])) if len(details) > 1 else None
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
    """XML-RPC with limits. The standard transport has none on time, size or XML entities."""

    def __init__(self, target: Endpoint, tls: ssl.SSLContext | None, timeout_s: float) -> None:
        self._target = target
        self._tls = tls
        self._timeout_s = timeout_s
        self._deadline = 0.0
        self._socket: socket.socket | None = None

    def begin(self, target: Endpoint) -> None:
        """Start the clock for one call, with the login that it may need."""
        if target != self._target:
            self.close()
        self._target = target
        self._deadline = time.monotonic() + self._timeout_s

    def twin(self, target: Endpoint) -> _Transport:
        other = _Transport(target, self._tls, self._timeout_s)
        other.begin(target)
        return other

    def request(self, host: str, handler: str, body: bytes, verbose: bool = False) -> tuple[Any]:
        return (self._ask("POST /", body, _parse),)

    def get(self, path: str) -> bytes:
        return self._ask(f"GET {path}", b"", _body)

    def _ask(self, line: str, body: bytes, read: Callable[[http.client.HTTPResponse], _T]) -> _T:
        try:
            return self._exchange(line, body, read)
        except (OSError, http.client.HTTPException, _BadReply) as error:
            self.close()
            raise _NoAnswer(f"XenAPI at {self._target}: {self._describe(error)}") from None
        except BaseException:
            # An interrupted call must not leave its answer for the next one.
            self.close()
            raise

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def _exchange(
        self, line: str, body: bytes, read: Callable[[http.client.HTTPResponse], _T]
    ) -> _T:
        sock = self._socket or self._connect()
        head = (
            f"{line} HTTP/1.1\r\nHost: {urlsplit(str(self._target)).netloc}\r\n"
            f"User-Agent: {ORIGINATOR}\r\nContent-Type: text/xml\r\n"
            f"Content-Length: {len(body)}\r\n\r\n"
        )
        sock.settimeout(_time_left(self._deadline))
        sock.sendall(head.encode() + body)
        reader: Any = _Reader(sock, self._deadline)
        with http.client.HTTPResponse(reader) as response:
            response.begin()
            if response.status != 200:
                raise _BadReply(f"the answer is HTTP status {response.status}; check the URI")
            result = read(response)
            if response.will_close:
                self.close()
        return result

    def _connect(self) -> socket.socket:
        address = (self._target.host, self._target.port)
        self._socket = socket.create_connection(address, _time_left(self._deadline))
        if self._tls is not None:
            self._socket.settimeout(_time_left(self._deadline))
            self._socket = self._tls.wrap_socket(self._socket, server_hostname=self._target.host)
        return self._socket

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


class _Reader(io.RawIOBase):
    """A socket for HTTPResponse to read. A socket's own time-out starts afresh at every byte."""

    def __init__(self, sock: socket.socket, deadline: float) -> None:
        self._socket = sock
        self._deadline = deadline
        self._received = 0

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._socket.settimeout(_time_left(self._deadline))
        count = self._socket.recv_into(buffer)
        self._received += count
        if self._received > MAX_REPLY_BYTES:
            raise _BadReply(f"the answer is longer than the limit of {MAX_REPLY_BYTES} bytes")
        return count


def _time_left(deadline: float) -> float:
    left_s = deadline - time.monotonic()
    if left_s <= 0:
        raise socket.timeout
    return left_s


def _body(response: http.client.HTTPResponse) -> bytes:
    """In pieces, so that no more is allocated than arrives."""
    return b"".join(iter(lambda: response.read(2**16), b""))


def _parse(response: http.client.HTTPResponse) -> Record:
    target = xmlrpc.client.Unmarshaller()
    parser = DefusedExpatParser(target, forbid_dtd=True)
    try:
        while chunk := response.read(2**16):
            parser.feed(chunk)
        if response.length:
            raise http.client.IncompleteRead(b"")
        parser.close()
        (result,) = target.close()
    except (OSError, http.client.HTTPException, _BadReply):
        raise
    except Exception:
        # The unmarshaller raises whatever its conversions do, from IndexError to decimal's errors.
        result = None
    if not isinstance(result, dict) or not _is_result(result):
        raise _BadReply("the answer is not XenAPI's XML-RPC; check that the URI is a pool member's")
    return result


def _is_result(result: Record) -> bool:
    if result.get("Status") == "Success":
        return "Value" in result
    details = result.get("ErrorDescription")
    if result.get("Status") != "Failure" or not isinstance(details, list) or not details:
        return False
    return isinstance(details[0], str) and bool(_ERROR_CODE.fullmatch(details[0]))
