import codecs
import dataclasses
import logging
import os
import socket
import sys
import traceback

import pytest

from nova_gpu.errors import DiscoveryError, UsageError
from nova_gpu.hardware.endpoint import Endpoint
from nova_gpu.hardware.powershell import Local, Remote, parse_uri
from tests.fakes import winrm
from tests.fakes.hyperv import use_powershell
from tests.fakes.tls import make_certificate

ANSWER = '{"vm": "Büro"}'


@pytest.fixture
def pwsh(monkeypatch):
    use_powershell(monkeypatch)


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Install the only PowerShell on the PATH, for what the real one does not do on Linux."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(stdout=b"", stderr=b"", name="powershell.exe", then="pass"):
        (tmp_path / name).write_text(
            f"#!{sys.executable}\nimport os, time\n"
            f"os.write(1, {stdout!r}); os.write(2, {stderr!r}); {then}"
        )
        (tmp_path / name).chmod(0o755)

    return install


@pytest.fixture
def server(tmp_path, monkeypatch, request):
    with winrm.WinRm(tmp_path, monkeypatch, tls=getattr(request, "param", True)) as running:
        running.run = lambda script: ["WARNING: careful", ANSWER]
        yield running


def remote(server, **changes):
    shell = Remote(parse_uri(server.uri), 30, winrm.USERNAME, winrm.PASSWORD, server.ca_file)
    return dataclasses.replace(shell, **changes)


def everything_said(error):
    return "".join(traceback.format_exception(type(error), error, None))


@pytest.mark.parametrize(
    ("uri", "endpoint"),
    [
        ("hv1.example", "https://hv1.example:5986"),
        ("hv1:443", "https://hv1:443"),
        ("HTTPS://hv1/wsman", "https://hv1:5986"),
        ("http://hv1/", "http://hv1:5985"),
        ("https://[::1]:7", "https://[::1]:7"),
    ],
)
def test_a_uri_means_https_unless_it_says_otherwise(uri, endpoint):
    assert str(parse_uri(uri)) == endpoint


@pytest.mark.parametrize(
    "uri",
    [
        "https://admin:sesame@hv1",
        "admin:sesame@hv1",
        "https://admin:sesame/x@hv1",
        "admin:sesame",
        "https://hv1?password=sesame",
        "https://hv1/sesame",
        "ssh://sesame",
        "https://[sesame",
        "open sesame",
        "https://sesame:0",
        "https://",
    ],
)
def test_a_bad_uri_is_refused_without_being_repeated(uri):
    with pytest.raises(UsageError) as refusal:
        parse_uri(uri)
    assert "sesame" not in everything_said(refusal.value)


def test_the_json_is_found_among_warnings_and_other_output(pwsh):
    script = "Write-Warning '{odd}'; 7; Write-Error no; @{ a = 1 } | ConvertTo-Json -Compress; '{'"
    assert Local(60).run(script) == {"a": 1}


def test_a_script_that_fails_says_why(pwsh):
    with pytest.raises(DiscoveryError, match=r"returned no JSON.*out of luck") as failure:
        Local(60).run("throw ('out of ' + 'luck')")
    assert "\x1b" not in str(failure.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_output_is_read_as_utf_8(program, encoding):
    program(f"{ANSWER}\r\n".encode(encoding))
    assert Local(60).run("") == {"vm": "Büro"}


@pytest.mark.parametrize(
    ("bom", "encoding"),
    [
        (b"", "utf-16-le"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_output_in_utf_16_is_named(program, bom, encoding):
    program(bom + f"{ANSWER}\r\n".encode(encoding))
    with pytest.raises(DiscoveryError, match="answered in UTF-16"):
        Local(60).run("")


def test_a_warning_in_the_console_code_page_does_no_harm(program):
    program('WARNUNG: Gerät\r\n{"a": 1}\r\n'.encode("cp850"))
    assert Local(60).run("") == {"a": 1}


def test_serialised_errors_are_shown_as_text(program):
    program(stderr=b'#< CLIXML\r\n<Objs><S S="Error">a &amp; b_x000D__x000A_</S></Objs>')
    with pytest.raises(DiscoveryError, match=r"no JSON: a & b$"):
        Local(60).run("")


def test_windows_powershell_is_preferred(program):
    program(b'{"version": 7}', name="pwsh")
    program(b'{"version": 5}')
    assert Local(60).run("") == {"version": 5}


def test_without_powershell_the_error_says_what_to_do(program):
    with pytest.raises(DiscoveryError, match="give the host's URI"):
        Local(60).run("")


def test_a_hung_powershell_is_killed(program, tmp_path):
    pid_file = tmp_path / "pid"
    program(
        then=f"print(os.getpid(), file=open({str(pid_file)!r}, 'w'), flush=True); time.sleep(99)"
    )
    with pytest.raises(DiscoveryError, match="did not answer within 2 s"):
        Local(2).run("")
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid_file.read_text()), 0)


def test_a_remote_script_runs_and_its_shell_is_deleted(server):
    assert remote(server).run("") == {"vm": "Büro"}
    assert server.actions == ["Create", "Receive", "Command", "Receive", "Delete"]


@pytest.mark.parametrize("server", [False], indirect=True)
def test_plain_http_carries_only_encrypted_messages(server):
    assert remote(server).run("") == {"vm": "Büro"}
    sent = list(filter(None, server.bodies))
    assert sent
    assert all(b"session-encrypted" in body and b"Envelope" not in body for body in sent)


@pytest.mark.parametrize("trust", ["the system's CAs", "another CA", "another name"])
def test_an_unverified_server_gets_no_login(server, tmp_path, trust):
    changes = {
        "the system's CAs": {"ca_file": None},
        "another CA": {"ca_file": make_certificate(tmp_path).path},
        "another name": {"endpoint": Endpoint("https", "localhost", server.server_port)},
    }
    with pytest.raises(DiscoveryError, match="failed the TLS check"):
        remote(server, **changes[trust]).run("")
    assert server.tokens == []


def test_verification_can_be_turned_off(server):
    assert remote(server, ca_file=None, insecure=True).run("") == {"vm": "Büro"}


def test_a_missing_ca_file_is_named(server, tmp_path):
    with pytest.raises(DiscoveryError, match=r"absent\.pem"):
        remote(server, ca_file=tmp_path / "absent.pem").run("")


@pytest.mark.parametrize("server", [True, False], indirect=True)
def test_a_wrong_password_is_reported_but_not_shown(server, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(DiscoveryError, match="check the user name and the password") as failure:
        remote(server, password="sesame").run("")
    assert "sesame" not in everything_said(failure.value) + caplog.text
    assert server.actions == []


def test_debug_logs_hold_neither_the_password_nor_a_login_token(server, caplog):
    caplog.set_level(logging.DEBUG, logger="spnego")
    caplog.set_level(logging.DEBUG)
    shell = remote(server)
    shell.run("")
    assert "Sending message" in caplog.text
    assert server.tokens
    for secret in (winrm.PASSWORD, "TlRMTVNTUA", *server.tokens):  # The second is `NTLMSSP`.
        assert secret not in caplog.text + repr(shell)


def test_a_fault_is_passed_on_without_the_password(server):
    server.fault = f"too many shells for {winrm.PASSWORD}"
    with pytest.raises(DiscoveryError, match=r"too many shells for \*\*\*") as failure:
        remote(server).run("")
    assert winrm.PASSWORD not in everything_said(failure.value)


def test_a_remote_script_that_never_ends_is_stopped(server):
    server.run = lambda script: None
    with pytest.raises(DiscoveryError, match="did not answer within 1 s"):
        remote(server, timeout_s=1).run("")
    assert server.actions[-2:] == ["Signal", "Delete"]


@pytest.mark.parametrize("action", ["Create", "Receive"])
def test_a_host_that_falls_silent_is_given_up(server, action):
    server.stall = action
    with pytest.raises(DiscoveryError, match=r"did not answer within 0\.5 s"):
        remote(server, timeout_s=0.5).run("")


def test_a_closed_port_is_reported():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        endpoint = Endpoint("https", *reserved.getsockname())
        with pytest.raises(DiscoveryError, match=f"WinRM at {endpoint}: .*refused"):
            Remote(endpoint, 30).run("")


def test_without_pypsrp_the_error_names_the_extra(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypsrp.powershell", None)
    with pytest.raises(DiscoveryError, match="`hyperv` extra"):
        remote(server).run("")
