"""The real portal, API, gateway and loop on loopback, in this process, over a cloud in memory.

The clock stands at noon UTC on a Monday until a pass moves it, and browsers are kept to it.
"""

import asyncio
import contextlib
import dataclasses
import io
import logging
import threading
from concurrent import futures

import pytest
from playwright.sync_api import expect

from nova_gpu.broker.api.app import Api
from nova_gpu.broker.portal.app import Portal
from nova_gpu.broker.service import Broker
from nova_gpu.cli.main import main
from nova_gpu.clients.broker import URL_VARIABLE
from nova_gpu.errors import DisplayError
from tests.broker import gateway_rig, research
from tests.broker.client import identity
from tests.broker.conftest import World
from tests.browser import campus_cloud
from tests.browser.campus_cloud import PASSWORD, Service

# The gateway relays VNC by itself, so no guacd is needed.
NETWORK = {**gateway_rig.RELAYED, "guacd_cidrs": ""}


@dataclasses.dataclass(frozen=True)
class CampusBroker(Broker):
    """Every desktop is the one guest in `guests`, if there is one."""

    guests: list = dataclasses.field(default_factory=list)

    def route(self, *arguments):
        network, target = super().route(*arguments)
        if not self.guests:
            raise DisplayError("guest", "it has no display")
        (guest,) = self.guests
        return network, dataclasses.replace(target, address=guest.address, password=guest.password)


class Campus(research.Research):
    """`down` holds any of "keystone", "nova" and "placement". `open_page` makes a new page."""

    def __init__(self, broker, nova=campus_cloud.Nova):
        self.keystone, self.down = campus_cloud.Keystone(), set()
        self.pages, self.open_page, self._stack = [], None, contextlib.ExitStack()
        cloud = nova(self.keystone, broker.db.clock)
        parts = {
            "keystone": Service("keystone", self.keystone, self.down, cloud.turn),
            "nova": Service("nova", cloud, self.down, cloud.turn),
            "supply": Service("placement", cloud, self.down, cloud.turn),
        }
        World.__init__(self, dataclasses.replace(broker, **parts))
        self.nova = cloud
        self._turn = threading.RLock()
        self.url = self.serve()

    def serve(self):
        """Start one more broker's portal and gateway on the same database. Return its URL."""
        api = Api(self.broker)

        def with_tokens(environ, start_response):
            token = None if "keystone" in self.down else environ.get("HTTP_X_AUTH_TOKEN")
            caller = self.keystone.valid(token)
            return api({**environ, **(identity(caller) if caller else {})}, start_response)

        url, stop = futures.Future(), futures.Future()

        async def serve():
            async with gateway_rig.gateway(self.broker, Portal(self.broker, with_tokens)) as found:
                url.set_result(found)
                await asyncio.wrap_future(stop)

        thread = self._stack.enter_context(futures.ThreadPoolExecutor(1))
        served = thread.submit(asyncio.run, serve())
        self._stack.callback(stop.set_result, None)
        return next(futures.as_completed([url, served])).result()

    def close(self):
        self._stack.close()

    def caller(self, user, project=None):
        """With a new token."""
        return self.keystone.issue(user, project)

    def api(self, user, method, path, status=200, project=None, **arguments):
        """Call `path`, below /v1, and check the answer against the API's description."""
        return self.call(self.caller(user, project), method, path, status, **arguments)

    def command(self, user, *arguments, status=0):
        """Run `nova-gpu` as the user, over HTTP. Return its output, or its errors if it fails."""
        variables = {
            "OS_AUTH_TYPE": "admin_token",
            "OS_TOKEN": self.caller(user).token,
            "OS_ENDPOINT": self.url,
            URL_VARIABLE: self.url,
        }
        out, errors, root = io.StringIO(), io.StringIO(), logging.getLogger()
        with contextlib.ExitStack() as stack:
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            for name, value in variables.items():
                patch.setenv(name, value)
            patch.delenv("OS_CLOUD", raising=False)
            patch.setattr(root, "handlers", [])
            stack.callback(root.setLevel, root.level)
            stack.enter_context(contextlib.redirect_stdout(out))
            stack.enter_context(contextlib.redirect_stderr(errors))
            try:
                found = main(arguments)
            except SystemExit as end:
                found = end.code
        assert found == status, errors.getvalue()
        return (errors if status else out).getvalue()

    def give_desktop(self, user, pool="lab"):
        """Return a desktop of the user's that is ready."""
        made = self.api(user, "POST", "/desktops", json={"pool": pool})["desktop"]
        for _ in range(20):
            if made["state"] == "ready":
                return made
            self.run(1)
            made = self.api(user, "GET", f"/desktops/{made['id']}")["desktop"]
        raise AssertionError(made)

    def expire(self, user):
        self.keystone.expired.update(self.keystone.tokens_of(user))

    def revoke(self, user):
        for token in self.keystone.tokens_of(user):
            self.keystone.revoke(token)

    def run(self, rounds=6, after_minutes=0):
        with self._turn:
            super().run(rounds, after_minutes)
        self._set_browsers_clocks()

    def set_clock(self, now):
        """Jump there with no pass, which to the broker is an outage."""
        self.db.clock.now = now
        self._set_browsers_clocks()

    def _set_browsers_clocks(self):
        for page in self.pages:
            if not page.is_closed():
                page.clock.set_system_time(self.now)

    def keep_running(self):
        """Make passes in a thread until the test ends. Each moves the clock by a second."""
        stop = threading.Event()

        def go_round():
            while not stop.wait(0.25):
                with self._turn:
                    self.go_round()
                    self.nova.settle()
                    self.db.clock.now += 1

        passes = self._stack.enter_context(futures.ThreadPoolExecutor(1)).submit(go_round)
        self._stack.callback(passes.result)
        self._stack.callback(stop.set)

    def visit(self, user=None, at="", url=None, **options):
        """Open the page `at`, such as "#/gpus", in a new browser, and sign the user in."""
        page = self.open_page(**{"timezone_id": "UTC", "locale": "en-GB", **options})
        page.clock.set_system_time(self.now)
        self.pages.append(page)
        page.goto(f"{url or self.url}/{at}")
        if user:
            sign_in(page, user)
        return page


def sign_in(page, user):
    page.get_by_label("User name", exact=True).fill(user)
    password = page.get_by_label("Password", exact=True)
    password.fill(PASSWORD)
    password.press("Enter")
    expect(password).to_have_count(0)
