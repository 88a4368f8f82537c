"""The real portal and gateway over TLS, in a process of their own, in front of real displays.

Keystone, Nova and Neutron are in memory, so this starts in a second and idles without any work.
"""

import asyncio
import contextlib
import dataclasses
import json
import random
import subprocess
import sys
import time
from pathlib import Path

from nova_gpu.broker.api.app import Api
from nova_gpu.broker.portal.app import Portal
from nova_gpu.demo import displays
from nova_gpu.display import guest
from nova_gpu.model.protocols import Protocol
from tests.broker import fakes, gateway_rig
from tests.broker.client import identity
from tests.fakes.tls import make_certificate
from tests.support import ROOT

USER = fakes.student(1)


@dataclasses.dataclass
class Site:
    """`desktops` has the ID of each pool's one desktop. `pid` is the broker's."""

    url: str
    desktops: dict
    pid: int

    def url_of(self, pool):
        return f"{self.url}/#/desktop/{self.desktops[pool]}"

    def open(self, page, pool):
        """Sign in, and open the pool's desktop."""
        page.goto(self.url_of(pool))
        page.get_by_label("User name").fill(USER.user_name)
        page.get_by_label("Password").fill("any")
        page.get_by_role("button", name="Sign in").click()


@contextlib.contextmanager
def desktop(protocol, home, **options):
    """Yield a stand-in for a guest, on a loopback address of its own."""
    address = "127.13.{}.{}".format(*random.SystemRandom().sample(range(2, 250), 2))
    facts = displays.Guest("test", address, protocol, guest.new_password(Protocol(protocol)))
    running = displays.Desktop(facts, home, **options)
    running.guest, running.home = facts, home
    try:
        gateway_rig.wait_for_port(address, Protocol(protocol).port)
        yield running
    finally:
        running.stop()


@contextlib.contextmanager
def running(folder, pools, **network):
    """`pools` has a desktop and more settings by name. `network` has that section's options."""
    folder.mkdir(exist_ok=True)
    given = {name: [vars(shown.guest), settings] for name, (shown, settings) in pools.items()}
    command = [sys.executable, "-m", __name__, str(folder)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as process:
        print(json.dumps([given, network], default=str), file=process.stdin, flush=True)
        yield Site(*json.loads(process.stdout.readline()), process.pid)


class _Keystone(fakes.Keystone):
    def sign_in(self, user, domain, password):
        return USER

    def projects_of(self, token):
        return [{"id": USER.project_id, "name": USER.project_id}]


async def _serve(folder, pools, network):
    certificate = make_certificate(folder)
    tls = {"tls_certificate": certificate.path, "tls_key": certificate.key_path}
    broker = fakes.make_broker(folder, clock=time.time, network=network, **tls)
    broker = dataclasses.replace(broker, keystone=_Keystone())
    broker.neutron.address = lambda server, *_: pools[server[len("server-of-") :]][0]["address"]
    desktops = {
        name: gateway_rig.give_desktop(
            broker, shown["password"], name=name, protocol=shown["protocol"], **settings
        )
        for name, (shown, settings) in pools.items()
    }
    api = Api(broker)

    def with_tokens(environ, start_response):
        caller = broker.keystone.current(environ.get("HTTP_X_AUTH_TOKEN"))
        return api({**environ, **(identity(caller) if caller else {})}, start_response)

    async with gateway_rig.gateway(broker, Portal(broker, with_tokens)) as url:
        print(json.dumps([url, desktops]), flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve(Path(sys.argv[1]), *json.loads(sys.stdin.readline())))
