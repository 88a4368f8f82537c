"""Checks of the paths by which the broker's desktops reach a browser."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, Iterator, Mapping, Sequence

from nova_gpu.clients.broker import URL_VARIABLE, BrokerClient, is_in_catalogue
from nova_gpu.clients.cloud import Cloud
from nova_gpu.doctor.finding import Code, Finding, info, some, warning
from nova_gpu.errors import ApiError, CloudError
from nova_gpu.model.protocols import Protocol
from nova_gpu.model.transfer_rules import AS_CLIPBOARD


@dataclass(frozen=True)
class BrokerFacts:
    """Its networks and its pools' settings as its API gives them, or why they cannot be read."""

    networks: Sequence[Mapping[str, Any]] = ()
    pools: Sequence[Mapping[str, Any]] = ()
    problem: str | None = None


def read(cloud: Cloud) -> BrokerFacts:
    if not (os.environ.get(URL_VARIABLE) or is_in_catalogue(cloud)):
        return BrokerFacts()
    try:
        broker = BrokerClient(cloud)
        pools = [pool["settings"] for pool in broker.call("GET", "pools")["pools"]]
        return BrokerFacts(broker.call("GET", "networks")["networks"], pools)
    except (ApiError, CloudError) as problem:
        return BrokerFacts(problem=str(problem))


def check(broker: BrokerFacts) -> Iterator[Finding]:
    if broker.problem:
        yield warning(
            Code.BROKER_UNREADABLE,
            f"cannot ask the broker about its networks: {broker.problem}",
            "start nova-gpu-broker, or upgrade it to the release of this command",
        )
    for network in broker.networks:
        section = f"[gpu_network_{network['name']}]"
        pools = [pool for pool in broker.pools if pool["network"] == network["id"]]
        relayed = [pool["name"] for pool in pools if Protocol(pool["protocol"]).record.is_relayed]
        if not network["broker_cidrs"]:
            yield (warning if relayed else info)(
                Code.PATH_NOT_RELAYED,
                f"only guacd reaches the network {network['name']}, so its VNC and H.264 desktops"
                + (f", such as those of {some(relayed)}," if relayed else "")
                + " are encoded anew: they are slow, their clipboard is Latin-1, and even H.264 "
                "ones have no sound or files",
                f"give each broker a route to that network, set broker_cidrs in {section} to the "
                "addresses that they come from, and restart them",
            )
        without_drive = [pool["name"] for pool in pools if _wants_drive(pool)]
        if without_drive and not network["drive_folder"]:
            yield info(
                Code.RDP_WITHOUT_DRIVE,
                f"the users of {some(without_drive)} cannot move files, since guacd has no folder "
                "for their drives",
                f"set drive_folder in {section} and restart the brokers, or give such a pool "
                "`--files off`",
            )


def _wants_drive(pool: Mapping[str, Any]) -> bool:
    rule = pool["clipboard"] if pool["files"] == AS_CLIPBOARD else pool["files"]
    return bool(pool["protocol"] == Protocol.RDP and rule != "off")
