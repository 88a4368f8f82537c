"""Run a PowerShell script that answers in JSON, on this machine or over WinRM."""

from __future__ import annotations

import base64
import contextlib
import html
import json
import logging
import math
import re
import shutil
import subprocess
import time
from concurrent import futures
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nova_gpu.errors import DiscoveryError
from nova_gpu.hardware import threads
from nova_gpu.hardware.endpoint import Endpoint

_PROGRAMS = ("powershell.exe", "pwsh")
_PORTS = {"https": 5986, "http": 5985}
# How long a host gets, after the time-out, to be told that its script is no longer wanted.
_FAREWELL_S = 2
_MAX_DETAIL = 400


def parse_uri(uri: str) -> Endpoint:
    """Return the endpoint of a host's WinRM URI."""
    return Endpoint.parse(uri, "WinRM", _PORTS, "wsman")


@dataclass(frozen=True)
class Local:
    timeout_s: float

    def run(self, script: str) -> dict[str, Any]:
        program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
        if program is None:
            raise DiscoveryError(
                "neither powershell.exe nor pwsh is on the PATH; run this on the Hyper-V host, "
                "or give the host's URI"
            )
        # Unlike a file, an encoded command runs under any execution policy.
        encoded = base64.b64encode(script.encode("utf-16-le")).decode()
        options = ["-NoProfile", "-NonInteractive", "-OutputFormat", "Text", "-EncodedCommand"]
        try:
            result = subprocess.run(
                [program, *options, encoded],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self.timeout_s,
            )
        except subprocess.TimeoutExpired:
            raise _timed_out(program, self.timeout_s) from None
        except OSError as error:
            raise DiscoveryError(f"{program} cannot be started: {error}") from error
        if b"\0" in result.stdout:
            raise DiscoveryError(f"{program} answered in UTF-16; set its console to UTF-8")
        errors = _plain(result.stderr.decode("utf-8-sig", "replace"))
        output = result.stdout.decode("utf-8-sig", "replace")
        return _document(program, output, errors or f"exit status {result.returncode}")


@dataclass(frozen=True)
class Remote:
    """PowerShell over WinRM, with Negotiate, which sends no password and encrypts plain HTTP."""

    endpoint: Endpoint
    timeout_s: float
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    insecure: bool = False

    def run(self, script: str) -> dict[str, Any]:
        try:
            import pypsrp.powershell  # noqa: F401
        except ImportError as error:
            raise DiscoveryError(
                "a remote Hyper-V host needs pypsrp; install nova-gpu's `hyperv` extra"
            ) from error
        # At debug level pyspnego logs its NTLM tokens, from which a password can be cracked.
        spnego = logging.getLogger("spnego")
        spnego.setLevel(max(spnego.getEffectiveLevel(), logging.INFO))
        # pypsrp limits each read, but not their number, a name look-up or a wait for Kerberos.
        running = threads.start(f"winrm-{self.endpoint.host}", lambda: self._invoke(script))
        try:
            output, errors = running.result(self.timeout_s + _FAREWELL_S)
        except Exception as error:  # pypsrp passes on those of five other libraries.
            raise self._explain(error) from None
        return _document(f"PowerShell at {self.endpoint}", output, self._masked(errors))

    def _invoke(self, script: str) -> tuple[str, str]:
        from pypsrp.complex_objects import PSInvocationState
        from pypsrp.powershell import PowerShell, RunspacePool
        from pypsrp.wsman import WSMan

        deadline = time.monotonic() + self.timeout_s
        seconds = math.ceil(self.timeout_s)
        # pypsrp also takes a path here, whatever its annotation says.
        verify: Any = not self.insecure and (str(self.ca_file) if self.ca_file else True)
        with WSMan(
            self.endpoint.host,
            port=self.endpoint.port,
            ssl=self.endpoint.scheme == "https",
            cert_validation=verify,
            auth="negotiate",
            encryption="auto" if self.endpoint.scheme == "https" else "always",
            username=self.username,
            password=self.password,
            operation_timeout=seconds,
            connection_timeout=seconds,
            read_timeout=seconds + _FAREWELL_S,
            reconnection_backoff=0,
        ) as connection:
            pool = RunspacePool(connection)
            try:
                pool.open()
                pipeline = PowerShell(pool).add_script(script)
                pipeline.begin_invoke()
                while pipeline.state == PSInvocationState.RUNNING:
                    left_s = deadline - time.monotonic()
                    if left_s <= 0:
                        with contextlib.suppress(Exception):
                            pipeline.stop()
                        raise TimeoutError
                    pipeline.poll_invoke(timeout=math.ceil(left_s))
            finally:
                # WinRM keeps an abandoned shell for hours, and allows each user only a few.
                with contextlib.suppress(Exception):
                    pool.close()
        errors = " ".join(map(str, pipeline.streams.error))
        return "\n".join(map(str, pipeline.output)), errors

    def _explain(self, error: Exception) -> DiscoveryError:
        from pypsrp.exceptions import AuthenticationError
        from requests.exceptions import SSLError, Timeout
        from spnego.exceptions import SpnegoError

        where = f"WinRM at {self.endpoint}"
        detail = _brief(self._masked(str(error) or type(error).__name__))
        if (
            isinstance(error, (TimeoutError, futures.TimeoutError, Timeout))
            or "Read timed out" in detail
        ):
            return _timed_out(where, self.timeout_s)
        if isinstance(error, SSLError):
            return DiscoveryError(
                f"{where} failed the TLS check ({detail}); use the name in its certificate, "
                "and give the CA file that signs it"
            )
        if isinstance(error, (AuthenticationError, SpnegoError)):
            return DiscoveryError(
                f"{where}: the login failed ({detail}); check the user name and the password"
            )
        return DiscoveryError(f"{where}: {detail}")

    def _masked(self, text: str) -> str:
        return text.replace(self.password, "***") if self.password else text


def _document(who: str, output: str, errors: str) -> dict[str, Any]:
    """Return the last line that is a JSON object. Warnings and banners share its stream."""
    for line in reversed(output.split("\n")):
        with contextlib.suppress(ValueError):
            document = json.loads(line.lstrip("\ufeff"))
            if isinstance(document, dict):
                return document
    raise DiscoveryError(f"{who} returned no JSON: {_brief(errors) or 'it gave no reason'}")


def _plain(errors: str) -> str:
    """Return errors as plain text. Windows PowerShell serialises those of an encoded command."""
    if errors.startswith("#< CLIXML"):
        errors = html.unescape("".join(re.findall(r'<S S="Error">(.*?)</S>', errors, re.DOTALL)))
        errors = re.sub("_x([0-9A-F]{4})_", lambda code: chr(int(code[1], 16)), errors)
    return re.sub(r"\x1b\[[0-9;]*m", "", errors).strip()


def _brief(text: str) -> str:
    return " ".join(text.split())[:_MAX_DETAIL]


def _timed_out(who: str, timeout_s: float) -> DiscoveryError:
    return DiscoveryError(
        f"{who} did not answer within {timeout_s:g} s; check the host, or raise the time-out"
    )
