"""Faults and cordons, from a host's kernel log to where Nova puts the next servers."""

import time

from nova_gpu.demo import monitoring
from nova_gpu.telemetry.exporters import local

FLAVOR = "vgpu.t4-4q"
SNAPSHOT_S = 6


def test_a_sick_or_cordoned_card_takes_no_new_server_until_it_is_back(rig):
    site = rig.embedded.site
    first = rig.boot(FLAVOR, name="first")
    host, address = card = rig.place(first)
    agent = monitoring.agent_socket(site, host)

    def seen():
        return next(c for c in local.ask(agent, "/v1/cards")["cards"] if c["address"] == address)

    def listed():
        return next(
            row for row in rig.json("card", "list", "--host", host) if row["address"] == address
        )

    def next_places(count=1):
        """Packing would put them beside the first."""
        servers = [rig.boot(FLAVOR) for _ in range(count)]
        places = [rig.place(server) for server in servers]
        for server in servers:
            server.delete()
        rig.until(lambda: len(rig.servers()) == 1)
        return places

    def until_the_scheduler(takes_it):
        def agrees():
            time.sleep(SNAPSHOT_S)
            return (next_places() == [card]) is takes_it

        rig.until(agrees)

    before = seen()["xids"].get("13", 0)
    monitoring.log_xid(site, host, address, 13)
    rig.until(lambda: seen()["xids"].get("13", 0) > before)
    time.sleep(SNAPSHOT_S)
    assert (seen()["state"], next_places()) == ("ok", [card])

    monitoring.log_xid(site, host, address, 79)
    rig.until(lambda: seen()["state"] == "sick")
    until_the_scheduler(takes_it=False)
    assert card not in next_places(2)
    row = listed()
    assert (row["state"], row["reasons"], row["servers"]) == ("sick", ["xid-79"], ["first"])
    assert seen()["servers"] == [{"id": first.id, "project": first.tenant_id, "guest": None}]
    assert rig.settled(first).status == "ACTIVE"

    assert rig.json("card", "recover", address, "--socket", agent)[0]["state"] == "ok"
    until_the_scheduler(takes_it=True)

    (row,) = rig.json("card", "cordon", host, address, "--reason", "new fan")
    assert (row["state"], row["reasons"], row["servers"]) == ("cordoned", ["new fan"], ["first"])
    until_the_scheduler(takes_it=False)
    assert rig.json("card", "uncordon", host, address)[0]["state"] == "ok"
    until_the_scheduler(takes_it=True)
