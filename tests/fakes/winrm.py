"""A WinRM service on loopback, with real NTLM and just enough PSRP to run one script."""

from __future__ import annotations

import base64
import itertools
import re
import ssl
import struct
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import spnego
from pypsrp.encryption import WinRMEncryption
from pypsrp.messages import MessageType
from pypsrp.wsman import NAMESPACES

from tests.fakes.tls import make_certificate

USERNAME = "LAB\\reader"
PASSWORD = "correct-horse-battery"

_XMLNS = " ".join(
    f'xmlns:{name}="{NAMESPACES[name]}"' for name in ("s", "wsa", "wsman", "rsp", "wsmanfault")
)
_NOTHING_YET = '<s:Fault><s:Detail><wsmanfault:WSManFault Code="2150858793"/></s:Detail></s:Fault>'
_OPENED, _COMPLETED = 2, 4


def run_in_pwsh(script):
    encoded = base64.b64encode(script.encode("utf-16-le")).decode()
    command = ["pwsh", "-NoProfile", "-NonInteractive", "-EncodedCommand", encoded]
    return subprocess.check_output(command, text=True, timeout=60).splitlines()


class WinRm(ThreadingHTTPServer):
    """`run` turns a script into its lines of output, or into None if it never ends.

    `stall` names an action that gets no reply, and `fault` is the reason to refuse every one.
    """

    def __init__(self, directory, monkeypatch, tls=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.run = run_in_pwsh
        self.stall = None
        self.fault = None
        self.actions = []
        self.tokens = []
        self.bodies = []
        self.closing = threading.Event()
        self.uri = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self._script = None
        self._ids = itertools.count(1)
        users = directory / "ntlm-users"
        users.write_text(":".join([*USERNAME.split("\\"), PASSWORD]))
        monkeypatch.setenv("NTLM_USER_FILE", str(users))
        self.ca_file = None
        if tls:
            made = make_certificate(directory)
            self.ca_file, key_file = made.path, made.key_path
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.ca_file, key_file)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def answer(self, action, request):
        """The status and the SOAP body."""
        if self.fault:
            return 500, f"<s:Fault><s:Reason><s:Text>{self.fault}</s:Text></s:Reason></s:Fault>"
        if action == "Create":
            shell_id = request.find(".//rsp:Shell", NAMESPACES).get("ShellId")
            return 200, (
                f'<wst:ResourceCreated xmlns:wst="{NAMESPACES["wst"]}"><wsa:ReferenceParameters>'
                f'<wsman:SelectorSet><wsman:Selector Name="ShellId">{shell_id}</wsman:Selector>'
                "</wsman:SelectorSet></wsa:ReferenceParameters></wst:ResourceCreated>"
            )
        if action == "Command":
            fragment = base64.b64decode(request.findtext(".//rsp:Arguments", None, NAMESPACES))
            # A fragment's header is 21 bytes, and a message's 40.
            text = ElementTree.fromstring(fragment[61:]).findtext(".//S[@N='Cmd']")
            self._script = re.sub("_x([0-9A-Fa-f]{4})_", lambda c: chr(int(c[1], 16)), text)
            command_id = request.find(".//rsp:CommandLine", NAMESPACES).get("CommandId")
            return 200, (
                f"<rsp:CommandResponse><rsp:CommandId>{command_id}</rsp:CommandId>"
                "</rsp:CommandResponse>"
            )
        if action != "Receive":
            return 200, ""
        if request.find(".//rsp:DesiredStream", NAMESPACES).get("CommandId") is None:
            versions = "".join(
                f'<Version N="{name}">2.3</Version>'
                for name in ("protocolversion", "PSVersion", "SerializationVersion")
            )
            return self._stream(
                (MessageType.SESSION_CAPABILITY, f'<Obj RefId="0"><MS>{versions}</MS></Obj>'),
                (MessageType.RUNSPACEPOOL_STATE, _state("RunspaceState", _OPENED)),
            )
        lines = self.run(self._script)
        if lines is None:
            self.closing.wait(0.2)
            return 500, _NOTHING_YET
        return self._stream(
            *((MessageType.PIPELINE_OUTPUT, f"<S>{escape(line)}</S>") for line in lines),
            (MessageType.PIPELINE_STATE, _state("PipelineState", _COMPLETED)),
        )

    def _stream(self, *messages):
        streams = ""
        for kind, xml in messages:
            message = struct.pack("<II32x", 1, kind) + xml.encode()
            fragment = struct.pack(">QQBI", next(self._ids), 0, 3, len(message)) + message
            streams += f'<rsp:Stream Name="stdout">{_base64(fragment)}</rsp:Stream>'
        return 200, f"<rsp:ReceiveResponse>{streams}</rsp:ReceiveResponse>"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    login = None

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.bodies.append(body)
        headers = {}
        if not self._logged_in(headers):
            self._reply(401, headers)
        elif not body:
            self._reply(200, headers)
        else:
            self._serve(body, headers)

    def _logged_in(self, headers):
        """As on Windows, a login belongs to its connection."""
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        if scheme == "Negotiate":
            self.server.tokens.append(token)
            if self.login is None or self.login.complete:
                self.login = spnego.server(options=spnego.NegotiateOptions.use_negotiate)
            try:
                reply = self.login.step(base64.b64decode(token))
            except spnego.exceptions.SpnegoError:
                self.login = reply = None
            if reply:
                headers["WWW-Authenticate"] = f"Negotiate {_base64(reply)}"
        if self.login is not None and self.login.complete:
            return True
        headers.setdefault("WWW-Authenticate", "Negotiate")
        return False

    def _serve(self, body, headers):
        sealed = self.headers["Content-Type"].startswith("multipart/encrypted")
        cipher = WinRMEncryption(self.login, WinRMEncryption.SPNEGO)
        if sealed:
            body = cipher.unwrap_message(body, "Encrypted Boundary")
        request = ElementTree.fromstring(body)
        action = request.findtext(".//wsa:Action", None, NAMESPACES).rsplit("/", 1)[1]
        self.server.actions.append(action)
        if action == self.server.stall:
            self.server.closing.wait()
            self.close_connection = True
            return
        status, xml = self.server.answer(action, request)
        message_id = request.findtext(".//wsa:MessageID", None, NAMESPACES)
        reply = (
            f"<s:Envelope {_XMLNS}><s:Header><wsa:RelatesTo>{message_id}</wsa:RelatesTo>"
            f"</s:Header><s:Body>{xml}</s:Body></s:Envelope>"
        ).encode()
        headers["Content-Type"] = self.headers["Content-Type"]
        self._reply(status, headers, cipher.wrap_message(reply)[1] if sealed else reply)

    def _reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _state(name, value):
    return f'<Obj RefId="0"><MS><I32 N="{name}">{value}</I32></MS></Obj>'


def _base64(data):
    return base64.b64encode(data).decode()
