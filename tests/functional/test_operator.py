"""What the operator's pages show of the real Nova and Placement."""

import time

from nova_gpu.broker.db.tables import Event
from nova_gpu.broker.history import sampling
from nova_gpu.clients.broker import BrokerClient

FLAVOR = "gpu.a100-pcie-80gb"


def test_an_error_a_disabled_host_a_cordon_and_a_refusal_are_shown(rig, manual):
    api, broker = BrokerClient(rig.admin, manual.url), manual.broker
    broker.db.clock = time.time
    sampling.sample(broker)
    server = rig.boot(FLAVOR)
    server.reset_state("error")
    (host,) = api.call("GET", "hosts", search=server.id)["hosts"]
    (card,) = (each for each in host["cards"] if each["occupants"])
    assert host["servers_in_error"] == 1 and "ERROR" in card["occupants"][0]["error"]

    cordon = "hosts", host["name"], "cards", card["address"], "cordon"
    services = rig.nova.services.list(binary="nova-compute")
    api.call("PUT", *cordon, body={"reason": "a <loud> fan"})
    try:
        for service in services:
            rig.nova.services.disable(service.id)
        (host,) = api.call("GET", "hosts", search="<loud>")["hosts"]
        assert (host["state"], host["in_use"], host["free"]) == ("disabled", 1, 0)
        assert f"{host['name']} is disabled in Nova" in rig.run("card", "list").stderr
        refused = rig.settled(rig.create(FLAVOR), "ERROR")
    finally:
        for service in services:
            rig.nova.services.enable(service.id)
        api.call("DELETE", *cordon)

    for _ in range(2):
        sampling.sample(broker)
    counted = [each.subject for each in manual.rows(Event) if each.action == "refuse-server"]
    assert counted.count(refused.id) == 1 and server.id not in counted
    assert any(step["refused_servers"] for step in api.call("GET", "history")["history"])
