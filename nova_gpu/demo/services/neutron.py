"""A stand-in for Neutron: one shared network whose addresses are all on loopback.

It keeps only what Nova and the broker ask about, checks no token, and filters no packet.
"""

from __future__ import annotations

import ipaddress
import json
import threading
import uuid
from collections import defaultdict
from typing import Any, Iterator
from urllib.parse import urlencode

from werkzeug.wrappers import Request, Response

from nova_gpu.demo.services import serving
from nova_gpu.demo.site import Site

_PAGE_SIZE = 100
_NOT_FILTERS = ("fields", "limit", "marker", "sort_dir", "sort_key")
_DEFAULTS: dict[str, dict[str, Any]] = {
    "networks": {
        "shared": False,
        "status": "ACTIVE",
        "admin_state_up": True,
        "port_security_enabled": True,
        "mtu": 1500,
    },
    "subnets": {"ip_version": 4, "enable_dhcp": False},
    "ports": {
        "status": "ACTIVE",
        "admin_state_up": True,
        "device_id": "",
        "device_owner": "",
        "security_groups": [],
        "binding:vif_type": "ovs",
        "binding:vnic_type": "normal",
    },
    "security_groups": {"security_group_rules": []},
}

Item = dict[str, Any]


class SimulatedNeutron:
    def __init__(self, network_id: str, cidr: str) -> None:
        self._lock = threading.Lock()
        self._items: dict[str, list[Item]] = defaultdict(list)
        self._addresses: dict[str, Iterator[ipaddress.IPv4Address]] = {}
        self._create("networks", {"id": network_id, "name": "simulated", "shared": True})
        self._create("subnets", {"network_id": network_id, "cidr": cidr})

    def __call__(self, environ: Any, start_response: Any) -> Any:
        with self._lock:
            status, body = self._answer(Request(environ))
            text = "" if body is None else json.dumps(body)
        return Response(text, status, content_type="application/json")(environ, start_response)

    def _answer(self, request: Request) -> tuple[int, Any]:
        path = request.path.removesuffix(".json").strip("/").split("/")[1:]
        if not path:
            link = {"rel": "self", "href": f"{request.host_url}v2.0/"}
            return 200, {"versions": [{"id": "v2.0", "status": "CURRENT", "links": [link]}]}
        kind = path[0].replace("-", "_")
        items, singular = self._items[kind], kind[:-1]
        if kind == "quotas":
            return 200, {"quota": {"port": -1}}
        if len(path) == 1 and request.method == "GET":
            return 200, _page(
                kind, [item for item in items if _matches(item, request.args)], request
            )
        if len(path) == 1 and request.method == "POST":
            return 201, {singular: self._create(kind, request.get_json(force=True)[singular])}
        item = next((item for item in items if [item["id"]] == path[1:]), None)
        if item is None:
            error = {"type": "NotFound", "message": "The simulated network has no such thing."}
            return 404, {"NeutronError": {**error, "detail": ""}}
        if request.method == "DELETE":
            items.remove(item)
            return 204, None
        if request.method == "PUT":
            item.update(request.get_json(force=True)[singular])
        return 200, {singular: item}

    def _create(self, kind: str, wanted: Item) -> Item:
        project_id = wanted.get("project_id") or wanted.get("tenant_id", "")
        item = {"id": str(uuid.uuid4()), "name": "", **_DEFAULTS.get(kind, {}), **wanted}
        item.update(project_id=project_id, tenant_id=project_id)
        network = next(
            (n for n in self._items["networks"] if n["id"] == item.get("network_id")), {}
        )
        if kind == "subnets":
            self._addresses[network["id"]] = ipaddress.IPv4Network(item["cidr"]).hosts()
            item["gateway_ip"] = str(next(self._addresses[network["id"]]))
            network["subnets"] = [item["id"]]
        elif kind == "ports":
            item["mac_address"] = "fa:16:3e:" + uuid.uuid4().bytes[:3].hex(":")
            chosen = [ip["ip_address"] for ip in item.get("fixed_ips", ())]
            address = chosen[0] if chosen else str(next(self._addresses[network["id"]]))
            item["fixed_ips"] = [{"subnet_id": network["subnets"][0], "ip_address": address}]
        self._items[kind].append(item)
        return item


def _page(kind: str, items: list[Item], request: Request) -> Item:
    """Return one page of a list, as Neutron does where `pagination_max_limit` is set."""
    ids = [None, *(item["id"] for item in items)]
    rest = items[ids.index(request.args.get("marker")) :]
    if len(rest) <= _PAGE_SIZE:
        return {kind: rest}
    query = urlencode({**request.args.to_dict(False), "marker": rest[_PAGE_SIZE - 1]["id"]}, True)
    link = {"rel": "next", "href": f"{request.base_url}?{query}"}
    return {kind: rest[:_PAGE_SIZE], f"{kind}_links": [link]}


def _matches(item: Item, query: Any) -> bool:
    return all(
        str(item.get(key)).lower() in [value.lower() for value in values]
        for key, values in query.lists()
        if key not in _NOT_FILTERS
    )


def run(site: Site, fd: str) -> None:
    serving.serve(site, "neutron", SimulatedNeutron(site.network_id, site.cidr), fd)
