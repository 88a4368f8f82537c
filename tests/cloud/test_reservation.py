"""A member books the only slot of a card, which a job has, and another then waits for it."""

import time

from nova_gpu.clients.broker import BrokerClient
from nova_gpu.clients.cloud import connect
from nova_gpu.model.times import timestamp
from tests.cloud import cards, plugin, servers, stack
from tests.cloud.services import until

FLAVOR = "vgpu.t4-16q"
ORDER = ("--image", stack.IMAGE, "--flavor")


def test_a_lent_card_is_kept_for_its_reservation_and_then_goes_to_the_line():
    broker = BrokerClient(connect("alice"))

    def states(*path):
        (rows,) = broker.call("GET", *path).values()
        return [row["state"] for row in rows]

    plugin.command("harvest", "submit", *ORDER, f"{FLAVOR}.harvest", "job", user="bob")
    until("the job to run", lambda: states("harvest", "jobs") == ["running"])
    times = "--start", timestamp(time.time() + 60), "--end", timestamp(time.time() + 3600)
    plugin.command("reservation", "create", "--flavor", FLAVOR, *times, "paper", user="alice")
    until("the card", lambda: broker.call("GET", "reservations", "paper")["reservation"]["ready"])
    assert states("harvest", "jobs") in (["parking"], ["parked"])

    nova = servers.nova()
    image, flavor = nova.glance.find_image(stack.IMAGE), nova.flavors.find(name=FLAVOR)
    stranger = nova.servers.create("stranger", image, flavor, nics="none")
    until("the stranger's boot to end", lambda: servers.status(stranger.id) != "BUILD")
    assert nova.servers.get(stranger.id).fault["message"].startswith("No valid host")
    own = servers.boot("paper", FLAVOR)
    assert servers.said(own.id, "vgpu") == cards.type_id("16Q")

    plugin.command("queue", "submit", *ORDER, FLAVOR, "next", user="bob")
    until("its place", lambda: plugin.rows("queue", "list", user="bob")[0]["place"] == 1)
    servers.delete(own)
    plugin.command("reservation", "delete", "paper", user="alice")
    until("the line to empty", lambda: states("queue") == [])
    (waited,) = servers.nova("bob").servers.list(search_opts={"name": "next"})
    assert servers.said(waited.id, "vgpu") == cards.type_id("16Q")
