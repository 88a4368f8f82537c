"""The health check and request IDs, over HTTP."""

import asyncio
import logging
import re
import uuid
from types import SimpleNamespace

import aiohttp
import pytest
from cryptography.fernet import Fernet
from keystoneauth1 import session
from oslo_log.formatters import ContextFormatter

from nova_gpu.broker import keys
from nova_gpu.broker.api.app import Api
from nova_gpu.broker.portal.app import Portal
from nova_gpu.broker.vault import Keys, Vault
from nova_gpu.clients.broker import BrokerClient
from nova_gpu.errors import ApiError
from tests.broker import gateway_rig
from tests.broker.client import identity
from tests.broker.fakes import ADMIN

HEADER = "X-OpenStack-Request-ID"
ID = "req-[0-9a-f-]{36}"


def served(world, work):
    """Return what `work` makes of the broker's URL, at which everyone is the admin."""
    api = Api(world.broker)
    portal = Portal(world.broker, lambda environ, start: api({**environ, **identity(ADMIN)}, start))

    async def serve():
        async with gateway_rig.gateway(world.broker, portal) as url:
            return await work(url)

    return asyncio.run(serve())


def fetch(world, path, method="GET", **options):
    async def work(url):
        async with aiohttp.request(method, url + path, **options) as answer:
            return answer.status, await answer.text(), answer.headers

    return served(world, work)


def client_of(url):
    compute = SimpleNamespace(session=session.Session(), interface=None, region_name=None)
    return BrokerClient(SimpleNamespace(nova=SimpleNamespace(client=compute)), url)


def broken(*_):
    raise RuntimeError("db.internal is down")


def test_the_health_check_follows_the_file_for_maintenance(world, tmp_path):
    world.broker.conf.set_override("disable_by_file_path", f"{tmp_path}/off", "healthcheck")
    world.nova.down = True
    assert fetch(world, "/healthcheck")[:2] == (200, "OK")
    assert fetch(world, "/healthcheck", "HEAD")[0] == 204
    (tmp_path / "off").touch()
    assert fetch(world, "/healthcheck")[:2] == (503, "DISABLED BY FILE")
    for kind in ("text/html", "application/json"):
        status, text, _ = fetch(world, "/healthcheck", headers={"Accept": kind})
        assert status == 503 and str(tmp_path) not in text and "ython" not in text
    assert fetch(world, "/v1/pools")[0] == 200


def test_a_broker_that_cannot_serve_says_why_only_in_its_log(world, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(world.db, "reading", broken)
        assert fetch(world, "/healthcheck")[:2] == (503, "UNAVAILABLE")
    keys.remember(world.db, Vault(Keys(Fernet.generate_key().decode())))
    assert fetch(world, "/healthcheck")[:2] == (503, "UNAVAILABLE")
    assert "db.internal is down" in caplog.text and "key file is out of date" in caplog.text


def test_the_health_check_can_be_kept_to_some_addresses(world):
    world.broker.conf.set_override("allowed_source_ranges", ["192.0.2.0/24"], "healthcheck")
    assert fetch(world, "/healthcheck")[0] == 404


@pytest.fixture
def log(world, caplog):
    """As oslo.log writes it."""
    caplog.set_level(logging.DEBUG, "nova_gpu.broker.request_ids")
    caplog.handler.setFormatter(ContextFormatter(config=world.broker.conf))
    return caplog


def test_every_answer_has_an_id_of_its_own_that_the_log_has_too(world, log):
    theirs, seen = f"req-{uuid.uuid4()}", set()
    requests = [
        ("GET", "/", None),
        ("GET", "/v1/pools", None),
        ("GET", "/v1/nothing%0Aforged", None),
        ("GET", "/healthcheck", None),
        ("GET", "/tunnel/files?ticket=secret", None),
        ("POST", "/v1/pools", b" " * 300_000),
    ]
    for method, path, data in requests:
        status, _, headers = fetch(world, path, method, data=data, headers={HEADER: theirs})
        (own,) = headers.getall(HEADER)
        assert re.fullmatch(ID, own) and own not in (theirs, *seen)
        assert re.search(rf"\[{theirs} {own} .*{method} '/.*': {status}", log.text)
        seen.add(own)
    fetch(world, "/v1/pools", headers={HEADER: "not an ID"})
    assert not re.search("secret|not an ID|^forged", log.text, re.MULTILINE)


def test_a_command_shows_the_id_of_a_server_error_only(world, log, monkeypatch):
    def refusal(*path):
        with pytest.raises(ApiError) as caught:
            served(world, lambda url: asyncio.to_thread(client_of(url).call, "GET", *path))
        return str(caught.value)

    assert "req-" not in refusal("pools", "absent")
    monkeypatch.setattr(world.db, "paused", broken)
    shown = re.search(rf"\(request ID ({ID})\)", refusal("automation"))[1]
    assert re.search(rf"{shown} .*db.internal is down", log.text)
