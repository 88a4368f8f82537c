"""Real HAProxy with the example's configuration, on loopback, and a browser's requests to it."""

import asyncio
import contextlib
import csv
import re
import socket
import ssl

import aiohttp

from nova_gpu.broker.web import PAGE_HEADER
from nova_gpu.demo import displays, viewer
from tests import servers
from tests.support import ROOT, missing


class Proxy:
    def __init__(self, folder, port, certificate):
        self.url, self.log = f"https://127.0.0.1:{port}", folder / "log"
        self.tls = ssl.create_default_context(cafile=certificate.path)
        self._admin = folder / "admin"

    def brokers(self):
        """Return HAProxy's figures of each, in order."""
        with socket.socket(socket.AF_UNIX) as admin:
            admin.connect(str(self._admin))
            admin.sendall(b"show stat\n")
            with admin.makefile() as answer:
                return [row for row in csv.DictReader(answer) if "broker-" in row["svname"]]

    def states(self):
        return [row["status"] for row in self.brokers()]


@contextlib.contextmanager
def running(folder, port, certificate, broker_ports):
    """Only addresses, names, paths and the account differ from the example."""
    program = displays.find("haproxy") or missing("haproxy")
    (folder / "both.pem").write_text(
        certificate.path.read_text() + certificate.key_path.read_text()
    )
    text = (ROOT / "etc/haproxy/haproxy.cfg").read_text()
    changes = {
        "log /dev/log": "log stdout format raw",
        "user haproxy\n +group haproxy": "",
        "maxconn 4096": "maxconn 100",
        "/run/haproxy/admin.sock": f"{folder}/admin",
        "bind :443": f"bind 127.0.0.1:{port}",
        "/etc/haproxy/desktops.pem": f"{folder}/both.pem",
        "/etc/haproxy/brokers-ca.pem": str(certificate.path),
        r"192.0.2.5:8790 verifyhost \S+": f"127.0.0.1:{broker_ports[0]}",
        r"192.0.2.6:8790 verifyhost \S+": f"127.0.0.1:{broker_ports[1]}",
    }
    for pattern, replacement in changes.items():
        text, count = re.subn(pattern, replacement, text)
        assert count == 1, pattern
    (folder / "haproxy.cfg").write_text(text)
    proxy = Proxy(folder, port, certificate)
    with servers.process([program, "-db", "-f", folder / "haproxy.cfg"], proxy.log) as child:
        servers.wait_until((folder / "admin").exists, child, proxy.log)
        yield proxy


class Visitor:
    """One who comes from `address`, and keeps the portal's cookie."""

    def __init__(self, proxy, address="127.0.0.1"):
        self._proxy, self._address, self.cookies = proxy, address, {}

    def call(self, method, path, body=None, **headers):
        return asyncio.run(self._call(method, path, body, headers))

    async def _call(self, method, path, body, headers):
        proxy = self._proxy
        headers = {PAGE_HEADER: "1", "Origin": proxy.url, **headers}
        connector = aiohttp.TCPConnector(ssl=proxy.tls, local_addr=(self._address, 0))
        own = aiohttp.ClientSession(connector=connector, cookies=self.cookies, headers=headers)
        async with own, own.request(method, proxy.url + path, json=body) as answer:
            self.cookies.update({name: each.value for name, each in answer.cookies.items()})
            is_json = answer.content_type == "application/json"
            return answer.status, await answer.json() if is_json else await answer.text()

    def sign_in(self, user, password, **headers):
        body = {"user": user, "password": password}
        return self.call("POST", "/portal/session", body, **headers)[0]

    def use(self, desktop_id, work):
        """Connect to the desktop, see it, and return what `work` makes of its viewer."""
        status, answer = self.call("POST", f"/v1/desktops/{desktop_id}/connections", {})
        assert status == 201, answer
        self.ticket, proxy = answer["connection"]["ticket"], self._proxy

        async def connect():
            options = {"ssl": proxy.tls, "origin": proxy.url}
            async with viewer.connected(proxy.url, self.ticket, "vnc", **options) as screen:
                assert await screen.picture()
                return await work(screen)

        return asyncio.run(connect())
