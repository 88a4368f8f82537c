"""Members get desktops from a pool, which only the gateway can reach."""

import socket

import pytest

from nova_gpu.errors import ApiError
from nova_gpu.model.protocols import Protocol
from tests.cloud import backends, servers, stack
from tests.cloud.desktops import Desktop
from tests.cloud.services import until

DISPLAY_PORT, OTHER_PORT = Protocol.VNC.port, 8080
IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"RIFF")
SILENCE_S = 10


@pytest.fixture(scope="module")
def alices(create_pool):
    create_pool("first", "vgpu.t4-4q", "--maximum", "2", "--spares", "1")
    return Desktop.request("alice", "first").wait_until("ready")


@pytest.fixture(scope="module")
def bobs(alices):
    return Desktop.request("bob", "first").wait_until("ready")


def answers(source, address, port):
    try:
        with socket.create_connection((address, port), SILENCE_S, (source, 0)) as connection:
            return bool(connection.recv(12))
    except TimeoutError:
        return False


def test_a_member_types_into_a_desktop_through_the_gateway(alices):
    assert alices.picture().startswith(IMAGE_SIGNATURES)
    assert alices.type("expr 6 \\* 7") == "42"
    assert alices.type("busybox ip route | grep -cv ' scope link '") == "0"


def test_another_member_gets_another_desktop_and_not_this_one(alices, bobs):
    assert bobs.server_id != alices.server_id
    with pytest.raises(ApiError, match="desktop"):
        Desktop("bob", alices.id).picture()


def test_the_security_group_admits_the_gateway_to_the_display_and_nobody_else(alices, bobs):
    address = servers.address(alices.server_id)
    alices.type(f"busybox nc -ll -p {OTHER_PORT} -e /bin/date >/dev/null 2>&1 &")

    def admitted():
        greeting = bobs.type(f"sleep 5 | busybox nc -w {SILENCE_S} {address} {DISPLAY_PORT}")
        ways = {
            "gateway": answers(backends.GATEWAY_ADDRESS, address, DISPLAY_PORT),
            "gateway to another port": answers(backends.GATEWAY_ADDRESS, address, OTHER_PORT),
            "stranger": answers(backends.STRANGER_ADDRESS, address, DISPLAY_PORT),
            "neighbour": greeting.startswith("RFB"),
        }
        return {way for way, is_open in ways.items() if is_open}

    assert admitted() == {"gateway"}

    # It is the group that keeps the others out: with a wider one, they all get in.
    neutron = stack.connect().network
    (port,) = neutron.ports(device_id=alices.server_id)
    wide = neutron.create_security_group(name="wide", project_id=port.project_id)
    neutron.create_security_group_rule(security_group_id=wide.id, direction="ingress")
    neutron.update_port(port, security_group_ids=[*port.security_group_ids, wide.id])
    until("the wider group to admit all four", lambda: len(admitted()) == 4, 120)
