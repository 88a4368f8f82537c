from nova_gpu.model.floors import EVERYONE, Floor, key_of
from nova_gpu.placement import floors


def test_floors_come_back_as_they_were_written_and_can_be_emptied(placement):
    node, client = placement.add("node", VCPU=1), placement.client
    own = [Floor(key_of("p", str(n)), 1_800_000_000 + n, 1_900_000_000, {}, 2) for n in range(11)]
    for written in ((*own, Floor(EVERYONE, 0, 1_900_000_000, {"CUSTOM_OF_X": 3, "VCPU": 8})), ()):
        floors.publish(client, node, "node", written)
        tree = client.get("/allocation_candidates", resources="VCPU:1")["provider_summaries"]
        assert floors.floors_in(tree) == written
