"""A desktop, as its user has it."""

import asyncio
import secrets

from nova_gpu.clients.broker import BrokerClient
from nova_gpu.clients.cloud import connect
from nova_gpu.demo import viewer
from tests.cloud import plugin, servers
from tests.cloud.services import until

_RETURN = 0xFF0D
READY_LIMIT_S = 480


class Desktop:
    def __init__(self, user, desktop_id):
        self.user, self.id = user, desktop_id
        self.broker = BrokerClient(connect(user))

    @classmethod
    def request(cls, user, pool):
        return cls(user, plugin.rows("desktop", "request", pool, user=user)["id"])

    def facts(self):
        return self.broker.call("GET", "desktops", self.id)["desktop"]

    @property
    def server_id(self):
        return self.facts()["server_id"]

    def command(self, verb):
        plugin.command("desktop", verb, self.id, user=self.user)

    def wait_until(self, state):
        until(f"the desktop to be {state}", lambda: self.facts()["state"] == state, READY_LIMIT_S)
        return self

    def picture(self):
        return asyncio.run(viewer.first_picture(self.broker.url, self._ticket()))

    def type(self, command):
        """Type a shell command through the gateway, and return the first line of its output."""
        server_id, key = self.server_id, secrets.token_hex(4)
        servers.said(server_id, "terminal")
        line = f'echo "{key}: $({command})" >/dev/console'

        async def press_keys():
            async with viewer.connected(self.broker.url, self._ticket()) as screen:
                await screen.picture()
                await screen.send("mouse", 100, 100, 0)
                for keysym in (*map(ord, line), _RETURN):
                    await screen.send("key", keysym, 1)
                    await screen.send("key", keysym, 0)
                answer = asyncio.create_task(asyncio.to_thread(servers.said, server_id, key, 120))
                # guacd drops a viewer that stops answering.
                watching = asyncio.create_task(screen.next("disconnect"))
                try:
                    return await answer
                finally:
                    watching.cancel()

        return asyncio.run(press_keys())

    def _ticket(self):
        answer = self.broker.call("POST", "desktops", self.id, "connections", body={})
        return answer["connection"]["ticket"]
