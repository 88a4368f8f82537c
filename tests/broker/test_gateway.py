"""The gateway between a WebSocket client, real guacd and a real Xtigervnc."""

import asyncio
import base64
import dataclasses
import random
import socket
import ssl

import aiohttp
import pytest

from nova_gpu.broker.db.tables import Lease, Pool
from nova_gpu.broker.gateway import path_guacd, watch
from nova_gpu.broker.help_desk import acts
from nova_gpu.broker.pools import catalog, leases, probes
from nova_gpu.demo import displays, viewer
from nova_gpu.errors import DemoError
from tests.broker import gateway_rig as rig
from tests.broker.fakes import ADMIN, make_broker, student
from tests.fakes.tls import make_certificate
from tests.support import missing

PASSWORD = "Secret42"
PNG = b"\x89PNG"


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    if displays.missing():
        missing(", ".join(displays.missing()))
    folder = tmp_path_factory.mktemp("display")
    address = (
        f"127.9.{random.SystemRandom().randrange(256)}.{random.SystemRandom().randrange(2, 250)}"
    )
    desktop = displays.Desktop(displays.Guest("test", address, "vnc", PASSWORD), folder)
    try:
        with rig.guacd(folder) as port:
            yield address, port
    finally:
        desktop.stop()


@pytest.fixture
def scenario(real, tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "CHECK_S", 0.05)

    def run(play, password=PASSWORD, pool=None, **options):
        broker = make_broker(tmp_path, **{"guacd_port": real[1], **options})
        broker.neutron.fixed_ip = real[0]
        lease_id = rig.give_desktop(broker, password, **(pool or {}))

        async def main():
            async with rig.gateway(broker) as url:
                return await play(broker, url, rig.ticket_for(broker, lease_id))

        return asyncio.run(main())

    return run


def only(broker, table):
    with broker.db.transaction() as session:
        return session.query(table).one()


async def picture(broker, url, ticket):
    return await viewer.first_picture(url, ticket)


def test_a_ticket_opens_one_connection(scenario):
    async def twice(broker, url, ticket):
        tries = [viewer.first_picture(url, ticket) for _ in range(2)]
        return sorted(map(str, await asyncio.gather(*tries, return_exceptions=True)))

    shown, refused = scenario(twice)
    assert "PNG" in shown and refused.startswith("gateway: the ticket has been used")


def test_a_ticket_expires(scenario):
    async def late(broker, url, ticket):
        broker.db.clock.now += 31
        await viewer.first_picture(url, ticket)

    with pytest.raises(DemoError, match="has expired"):
        scenario(late)


def test_a_page_of_another_origin_is_refused(scenario):
    async def foreign(broker, url, ticket):
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await viewer.first_picture(url, ticket, origin="https://evil.example")
        return await viewer.first_picture(url, ticket, origin=url)

    assert scenario(foreign).startswith(PNG)


def test_over_tls(scenario, tmp_path):
    certificate = make_certificate(tmp_path)

    async def secure(broker, url, ticket):
        trusting = ssl.create_default_context(cafile=certificate.path)
        return await viewer.first_picture(url, ticket, ssl=trusting)

    assert scenario(
        secure, tls_certificate=certificate.path, tls_key=certificate.key_path
    ).startswith(PNG)


def release(broker):
    leases.release(broker.db, student(1), only(broker, Lease), False)


def withdraw_entitlement(broker):
    catalog.update(broker, ADMIN, only(broker, Pool), {"entitled_projects": []})


def revoke_token(broker):
    del broker.keystone.tokens["u1"]
    broker.db.clock.now += 61


def become_a_reader(broker):
    broker.keystone.tokens["u1"] = dataclasses.replace(student(1), roles=("reader",))
    broker.db.clock.now += 61


@pytest.mark.parametrize("change", [release, withdraw_entitlement, revoke_token, become_a_reader])
def test_losing_the_desktop_ends_the_live_connection(scenario, change):
    async def connected(broker, url, ticket):
        async with viewer.connected(url, ticket) as seen:
            await seen.picture()
            change(broker)
            await seen.next("never")

    with pytest.raises(DemoError, match=r"^gateway: "):
        scenario(connected)


def test_the_help_desks_disconnect_ends_only_the_connections_made_before_it(scenario):
    async def connected(broker, url, ticket):
        lease = only(broker, Lease)
        with pytest.raises(DemoError, match="the help desk has disconnected you"):
            async with viewer.connected(url, ticket) as seen:
                await seen.picture()
                acts.disconnect(broker.db, ADMIN, lease)
                await seen.next("never")
        async with viewer.connected(url, rig.ticket_for(broker, lease.id)) as seen:
            await seen.picture()
            # The first figures come after many checks of the connection.
            return await seen.next("stats")

    assert scenario(connected)


def test_one_user_cannot_take_every_connection(scenario):
    async def twice(broker, url, ticket):
        async with viewer.connected(url, ticket) as seen:
            await seen.picture()
            await viewer.first_picture(url, rig.ticket_for(broker, only(broker, Lease).id))

    with pytest.raises(DemoError, match="you have as many connections as you may"):
        scenario(twice, connections_per_user=1)


def test_a_connected_desktop_is_not_idle(scenario):
    async def connected(broker, url, ticket):
        async with viewer.connected(url, ticket) as seen, asyncio.timeout(60):
            await seen.picture()
            broker.db.clock.now += 3600
            while only(broker, Lease).last_seen_at < broker.db.clock.now:
                await asyncio.sleep(0.05)
            return True

    assert scenario(connected)


def test_a_wrong_password_is_the_guests_failure_and_is_not_logged(scenario, caplog):
    caplog.set_level("DEBUG", "nova_gpu")
    with pytest.raises(DemoError, match=r"^guest: "):
        scenario(picture, password="Wrong123")
    assert "guest: " in caplog.text and "Wrong123" not in caplog.text


@pytest.mark.parametrize("protocol", ["vnc", "rdp"])
def test_a_closed_port_is_no_display(real, tmp_path, protocol):
    broker = make_broker(tmp_path, guacd_port=real[1])
    broker.neutron.fixed_ip = real[0].replace("127.9.", "127.11.")
    rig.give_desktop(broker, PASSWORD, protocol=protocol)
    assert probes.display_failure(broker, only(broker, Lease).server).hop == "guest"


def test_a_dead_guacd_is_named(scenario):
    with socket.socket() as closed, pytest.raises(DemoError, match=r"^guacd: "):
        closed.bind(("127.0.0.1", 0))
        scenario(picture, guacd_port=closed.getsockname()[1])


@pytest.mark.parametrize(
    ("status", "hop"), [("ACTIVE", "network: "), ("SHUTOFF", "guest: .*SHUTOFF")]
)
def test_silence_is_the_networks_failure_unless_the_server_is_off(
    scenario, real, monkeypatch, status, hop
):
    monkeypatch.setattr(path_guacd, "CONNECT_TIMEOUT_S", 1)
    silent = real[0].replace("127.9.", "127.10.")

    async def unanswered(broker, url, ticket):
        broker.neutron.fixed_ip = silent
        broker.nova.change("server-of-lab", status=status)
        await viewer.first_picture(url, ticket)

    with socket.create_server((silent, 5901)), pytest.raises(DemoError, match=f"^{hop}"):
        scenario(unanswered)


@pytest.mark.parametrize(("setting", "arrives"), [("both", True), ("out", False)])
def test_the_clipboard_follows_the_pools_setting(
    scenario, real, tmp_path_factory, setting, arrives
):
    home = next(tmp_path_factory.getbasetemp().glob("display0"))

    async def paste(broker, url, ticket):
        async with viewer.connected(url, ticket) as seen, asyncio.timeout(60):
            await seen.picture()
            await seen.send("mouse", 200, 200, 0)
            await seen.send("clipboard", 1, "text/plain")
            await seen.send(
                "blob", 1, base64.b64encode(f"touch pasted-{setting};".encode()).decode()
            )
            await seen.send("end", 1)
            await asyncio.sleep(0.5)
            for buttons in (2, 0):
                await seen.send("mouse", 200, 200, buttons)
            await asyncio.sleep(0.5)
            for keysym in [*map(ord, f"touch typed-{setting}"), 0xFF0D]:
                await seen.send("key", keysym, 1)
                await seen.send("key", keysym, 0)
            while not (home / f"typed-{setting}").exists():
                await asyncio.sleep(0.05)

    scenario(paste, pool={"clipboard": setting})
    assert (home / f"pasted-{setting}").exists() is arrives


def test_a_large_body_is_refused(scenario):
    async def post(broker, url, ticket):
        async with aiohttp.request("POST", f"{url}/v1/pools", data=bytes(300_000)) as answer:
            return answer.status

    assert scenario(post) == 413
