"""A XenServer pool on loopback, which speaks xapi's XML-RPC.

    pool = Pool()
    card = pool.add_card(pool.add_host("xs1"), "0000:05:00.0")
    pool.start_vm("instance-00000001", card, "GRID M60-2Q")
    with Server(pool, make_certificate(tmp_path)) as server:
        hosts = XenapiDriver(server.source()).discover()

The `add_` methods return references. `pool[ref]` is the record, which a test may change.
"""

from __future__ import annotations

import contextlib
import http.server
import re
import socket
import socketserver
import ssl
import threading
import time
import uuid
import xmlrpc.client
from dataclasses import dataclass
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from nova_gpu.discovery.driver import Source

NULL = "OpaqueRef:NULL"
NOW = 1_600_000_000
USERNAME = "root"
PASSWORD = "s3cret <&> pass"

_KINDS = ("host", "host_metrics", "PCI", "PGPU", "GPU_group", "VGPU_type", "VGPU", "VM", "pool")
_PCI_IDS = ("class_id", "vendor_id", "device_id", "subsystem_vendor_id", "subsystem_device_id")
_CLASS_NAMES = {
    "0300": "VGA compatible controller",
    "0302": "3D controller",
    "0380": "Display controller",
    "0403": "Audio device",
}


@dataclass(frozen=True)
class VgpuType:
    name: str
    framebuffer_mb: int
    per_card: int
    implementation: str = "nvidia"


@dataclass(frozen=True)
class Model:
    ids: str
    vendor_name: str
    device_name: str
    types: tuple[VgpuType, ...] = ()
    class_id: str = "0300"


PASSTHROUGH = VgpuType("passthrough", 0, 1, "passthrough")
M60 = Model(
    "10de:13f2",
    "NVIDIA Corporation",
    "GM204GL [Tesla M60]",
    (
        PASSTHROUGH,
        VgpuType("GRID M60-8Q", 7616, 1),
        VgpuType("GRID M60-2Q", 1856, 4),
        VgpuType("GRID M60-0B", 416, 16),
    ),
)
T4 = Model("10de:1eb8", "NVIDIA Corporation", "TU104GL [Tesla T4]", (PASSTHROUGH,), "0302")
MATROX = Model("102b:0532", "Matrox Electronics Systems Ltd.", "MGA G200eW WPCM450")


class Failure(Exception):
    """Its arguments become the ErrorDescription."""


class Pool:
    """The database and its rules. Only xapi since 2025 shows a PCI record's numeric ids."""

    def __init__(self, *, shows_pci_ids=False):
        self.shows_pci_ids = shows_pci_ids
        self.tables = {kind: {} for kind in _KINDS}
        self.password = PASSWORD
        self.sessions = set()
        self.logins = []
        self.calls = []
        self.failures = {}
        self.data_sources = {}
        self.recorded = set()

    def __getitem__(self, ref):
        return next(table[ref] for table in self.tables.values() if ref in table)

    def add(self, kind, ref=None, **fields):
        ref = ref or f"OpaqueRef:{uuid.uuid4()}"
        self.tables[kind][ref] = {"uuid": str(uuid.uuid4()), "other_config": {}, **fields}
        return ref

    def add_host(self, hostname, *, live=True, ref=None, address="127.0.0.1"):
        metrics = self.add("host_metrics", live=live)
        label = f"Label of {hostname}"
        host = self.add(
            "host", ref, hostname=hostname, name_label=label, metrics=metrics, address=address
        )
        if not self.tables["pool"]:
            self.add("pool", master=host)
        self.data_sources[host] = {"cpu_avg": 0.25}
        self.recorded.add((host, "cpu_avg"))
        return host

    def rrd_updates(self, address, query):
        """Two rows, the newest first, of what the member at that address records."""
        ref, host = next(h for h in self.tables["host"].items() if h[1]["address"] == address)
        shown = query.get("host") == "true" and int(query["start"]) < NOW
        names = [n for n in self.data_sources[ref] if shown and (ref, n) in self.recorded]
        legend = "".join(f"<entry>AVERAGE:host:{host['uuid']}:{name}</entry>" for name in names)
        newest = "".join(f"<v>{self.data_sources[ref][name]}</v>" for name in names)
        rows = (
            f"<row><t>{NOW}</t>{newest}</row><row><t>{NOW - 5}</t>{'<v>1</v>' * len(names)}</row>"
        )
        return f"<xport><meta><legend>{legend}</legend></meta><data>{rows}</data></xport>".encode()

    def add_card(self, host, address, model=M60, *, enabled=None, driver="", console=False):
        """`enabled` names the enabled types. Without it they all are, as on a new card."""
        pci = self._add_pci(host, address, model, driver)
        types = {self._type(model, vgpu_type): vgpu_type for vgpu_type in model.types}
        return self.add(
            "PGPU",
            PCI=pci,
            host=host,
            GPU_group=self._group(model),
            supported_VGPU_types=list(types),
            enabled_VGPU_types=[
                r for r, t in types.items() if enabled is None or t.name in enabled
            ],
            supported_VGPU_max_capacities={ref: t.per_card for ref, t in types.items()},
            resident_VGPUs=[],
            dom0_access="disabled" if driver == "pciback" else "enabled",
            is_system_display_device=console,
        )

    def add_audio(self, card, address, *, driver=""):
        model = Model("10de:0fbb", "NVIDIA Corporation", "High Definition Audio", (), "0403")
        audio = self._add_pci(self[card]["host"], address, model, driver)
        self[self[card]["PCI"]]["dependencies"].append(audio)
        self[audio]["dependencies"].append(self[card]["PCI"])
        return audio

    def type_named(self, name):
        return next(r for r, t in self.tables["VGPU_type"].items() if t["model_name"] == name)

    def start_vm(self, name, card, type_name=None):
        """Without a type the VM takes the card by its address, as Nova's PCI passthrough does."""
        pgpu = self[card]
        vm = self.add(
            "VM",
            name_label=name,
            power_state="Running",
            is_a_template=False,
            resident_on=pgpu["host"],
            attached_PCIs=[pgpu["PCI"]] if type_name in (None, PASSTHROUGH.name) else [],
            VGPUs=[],
        )
        if type_name is None:
            self[vm]["other_config"]["pci"] = f"0/{self[pgpu['PCI']]['pci_id']}"
            return vm
        vgpu = self.add(
            "VGPU",
            VM=vm,
            GPU_group=pgpu["GPU_group"],
            type=self.type_named(type_name),
            resident_on=card,
            currently_attached=True,
        )
        self[vm]["VGPUs"].append(vgpu)
        pgpu["resident_VGPUs"].append(vgpu)
        return vm

    def stop_vm(self, vm):
        """A halted VM keeps its VGPU records and its `other_config`, but no card."""
        self[vm].update(power_state="Halted", resident_on=NULL, attached_PCIs=[])
        for vgpu in self[vm]["VGPUs"]:
            self[self[vgpu]["resident_on"]]["resident_VGPUs"].remove(vgpu)
            self[vgpu].update(resident_on=NULL, currently_attached=False)

    def answer(self, method, arguments):
        self.calls.append(method)
        if method == "session.login_with_password":
            return self._login(*arguments)
        session, *arguments = arguments
        if session not in self.sessions:
            raise Failure("SESSION_INVALID", session)
        if method in self.failures:
            raise Failure(*self.failures[method])
        kind, _, name = method.partition(".")
        if method == "session.logout":
            self.sessions.remove(session)
            return ""
        if method == "PGPU.get_remaining_capacity":
            return self.remaining(*arguments)
        if method == "host.get_servertime":
            return xmlrpc.client.DateTime(time.strftime("%Y%m%dT%H:%M:%SZ", time.gmtime(NOW)))
        if method == "host.get_data_sources":
            (host,) = arguments
            names = self.data_sources[host]
            return [{"name_label": n, "enabled": (host, n) in self.recorded} for n in names]
        if method == "host.record_data_source":
            self.recorded.add(tuple(arguments))
            return ""
        if kind in self.tables and name in ("get_all_records", "get_all_records_where"):
            return self._records(kind, *arguments)
        # Older releases of the client ask for the API's version after they log in.
        if method in ("pool.get_all", "pool.get_master"):
            return [NULL] if name == "get_all" else NULL
        if method.startswith("host.get_API_version_"):
            return 2
        raise Failure("MESSAGE_METHOD_UNKNOWN", method)

    def _login(self, username, password, version="1.1", originator=""):
        if (username, password) != (USERNAME, self.password):
            raise Failure("SESSION_AUTHENTICATION_FAILED", username, "Authentication failure")
        session = f"OpaqueRef:{uuid.uuid4()}"
        self.sessions.add(session)
        self.logins.append(session)
        return session

    def _records(self, kind, where=None):
        records = dict(self.tables[kind])
        if where:
            field, value = re.fullmatch(r'field "(\w+)" ?= ?"(.*)"', where).groups()
            records = {r: v for r, v in records.items() if str(v.get(field)).lower() == value}
        if kind == "PCI" and not self.shows_pci_ids:
            for ref, record in records.items():
                if isinstance(record, dict):
                    records[ref] = {k: v for k, v in record.items() if k not in _PCI_IDS}
        return records

    def remaining(self, card, type_ref):
        if card not in self.tables["PGPU"]:
            raise Failure("HANDLE_INVALID", "PGPU", card)
        pgpu = self[card]
        running = [self[vgpu].get("type") for vgpu in pgpu["resident_VGPUs"]]
        if type_ref not in pgpu["enabled_VGPU_types"] or any(t != type_ref for t in running):
            return 0
        if self[type_ref].get("model_name") == PASSTHROUGH.name:
            holders = self.tables["VM"].values()
            return int(not any(pgpu["PCI"] in vm.get("attached_PCIs", ()) for vm in holders))
        return pgpu["supported_VGPU_max_capacities"][type_ref] - len(running)

    def _add_pci(self, host, address, model, driver):
        vendor_id, device_id = model.ids.split(":")
        return self.add(
            "PCI",
            host=host,
            pci_id=address,
            class_id=model.class_id,
            class_name=_CLASS_NAMES[model.class_id],
            vendor_id=vendor_id,
            vendor_name=model.vendor_name,
            device_id=device_id,
            device_name=model.device_name,
            subsystem_vendor_id="",
            subsystem_device_id="",
            driver_name=driver,
            dependencies=[],
        )

    def _group(self, model):
        label = f"Group of {model.vendor_name} {model.device_name} GPUs"
        return self._one("GPU_group", name_label=label, GPU_types=[model.ids.replace(":", "/")])

    def _type(self, model, vgpu_type):
        return self._one(
            "VGPU_type",
            vendor_name="" if vgpu_type == PASSTHROUGH else model.vendor_name,
            model_name=vgpu_type.name,
            framebuffer_size=vgpu_type.framebuffer_mb * 2**20,
            implementation=vgpu_type.implementation,
        )

    def _one(self, kind, **fields):
        same = (r for r, record in self.tables[kind].items() if fields.items() <= record.items())
        return next(same, None) or self.add(kind, **fields)


def encode(result):
    """As xapi writes it: integers as strings, and strings without a tag of their own."""
    head = '<?xml version="1.0"?><methodResponse><params><param>'
    return f"{head}{_value(result)}</param></params></methodResponse>".encode()


def _value(value):
    if isinstance(value, bool):
        text = f"<boolean>{int(value)}</boolean>"
    elif isinstance(value, xmlrpc.client.DateTime):
        text = f"<dateTime.iso8601>{value}</dateTime.iso8601>"
    elif isinstance(value, dict):
        members = (
            f"<member><name>{escape(k)}</name>{_value(v)}</member>" for k, v in value.items()
        )
        text = f"<struct>{''.join(members)}</struct>"
    elif isinstance(value, (list, tuple)):
        text = f"<array><data>{''.join(map(_value, value))}</data></array>"
    else:
        text = escape(str(value))
    return f"<value>{text}</value>"


def http_reply(body, status="200 OK", *, keep_alive=True):
    head = (
        f"HTTP/1.1 {status}\r\ncontent-type: text/xml\r\ncontent-length: {len(body)}\r\n"
        f"connection: {'keep-alive' if keep_alive else 'close'}\r\n\r\n"
    )
    return head.encode() + body


class Server(socketserver.ThreadingTCPServer):
    """One member of a pool. Without a certificate it serves plain HTTP.

    With `coordinator` set to an address it answers HOST_IS_SLAVE. With `raw` set to a function
    of no arguments, it sends the pieces of bytes that this returns and hangs up.
    """

    allow_reuse_address = True

    def __init__(self, pool, certificate=None, *, address="127.0.0.1", port=0, coordinator=None):
        super().__init__((address, port), _Handler)
        self.pool = pool
        self.certificate = certificate
        self.coordinator = coordinator
        self.raw = None
        self.keep_alive = True
        self.requests = 0
        self.connections = []
        self.stopping = threading.Event()
        self.port = self.server_address[1]
        self.uri = f"{'https' if certificate else 'http'}://{address}:{self.port}"
        self._tls = None
        if certificate:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.load_cert_chain(certificate.path, certificate.key_path)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def source(self, **changes):
        ca_file = self.certificate.path if self.certificate else None
        settings = {"uri": self.uri, "username": USERNAME, "password": PASSWORD, "ca_file": ca_file}
        return Source(**{**settings, **changes})

    def stop(self):
        self.stopping.set()
        self.shutdown()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
        self.server_close()

    def __exit__(self, *exception):
        self.stop()

    def get_request(self):
        connection, peer = super().get_request()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            connection = self._tls.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        self.connections.append(connection)
        return connection, peer

    def respond(self, request):
        arguments, method = xmlrpc.client.loads(request)
        try:
            if self.coordinator is not None:
                raise Failure("HOST_IS_SLAVE", self.coordinator)
            return encode({"Status": "Success", "Value": self.pool.answer(method, arguments)})
        except Failure as failure:
            return encode({"Status": "Failure", "ErrorDescription": failure.args})


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        # Clients hang up on bad certificates and on slow answers.
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self):
        path, _, query = self.path.partition("?")
        query, pool = dict(parse_qsl(query)), self.server.pool
        if path == "/rrd_updates" and query.get("session_id") in pool.sessions:
            self.wfile.write(http_reply(pool.rrd_updates(self.server.server_address[0], query)))
        else:
            self.wfile.write(http_reply(b"", "401 Unauthorised"))

    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests += 1
        if self.server.raw is None:
            self.close_connection = not self.server.keep_alive
            body = self.server.respond(request)
            self.wfile.write(http_reply(body, keep_alive=self.server.keep_alive))
            return
        self.close_connection = True
        for piece in self.server.raw():
            self.wfile.write(piece)

    def log_message(self, *arguments):
        pass
