"""A real SMTP server on loopback, which keeps what it is given."""

import asyncio
import contextlib
import email
import email.policy
import ssl
import threading

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from nova_gpu.demo.loopback import free_port


class Inbox:
    """It gives the `refusals` by command, and holds each message until it `is_open`."""

    def __init__(self):
        self.port = free_port()
        self.envelopes, self.sign_ins, self.refusals = [], [], {}
        self.attempts = 0
        self.is_open = threading.Event()
        self.is_open.set()

    @property
    def messages(self):
        read = email.message_from_bytes
        return [read(each.content, policy=email.policy.default) for each in self.envelopes]

    @property
    def subjects(self):
        return [str(each["Subject"]) for each in self.messages]

    def sign_in(self, server, session, envelope, mechanism, given):
        self.sign_ins.append((given.login, given.password))
        return AuthResult(success=given.password == b"right", handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        self.attempts += 1
        envelope.rcpt_tos.append(address)
        return self.refusals.get("RCPT", "250 OK")

    async def handle_DATA(self, server, session, envelope):
        while not self.is_open.is_set():
            await asyncio.sleep(0.01)
        if "DATA" not in self.refusals:
            self.envelopes.append(envelope)
        return self.refusals.get("DATA", "250 OK")

    async def handle_QUIT(self, server, session, envelope):
        if "QUIT" in self.refusals:
            server.transport.abort()
        return "221 Bye"


@contextlib.contextmanager
def running(security="none", certificate=None):
    """It offers to take a password even without TLS."""
    inbox, tls = Inbox(), {}
    if security != "none":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate.path, certificate.key_path)
        tls = {"ssl_context" if security == "tls" else "tls_context": context}
    signs_in = {"authenticator": inbox.sign_in, "auth_require_tls": False}
    named = {"server_hostname": "mail.test", "ready_timeout": 60}
    controller = Controller(inbox, "127.0.0.1", inbox.port, **named, **signs_in, **tls)
    controller.start()
    try:
        yield inbox
    finally:
        inbox.is_open.set()
        controller.stop()
