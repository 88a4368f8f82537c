from nova_gpu.simulator import research
from nova_gpu.simulator.batch import Batch


def test_reservations_are_on_time_and_their_unused_cards_are_lent(monkeypatch):
    monkeypatch.setattr(research, "_WARM_UP_S", 86400)
    ours, leases = (research.run(policy, 1, Batch(), 86400) for policy in research.POLICIES)
    assert ours["reservations_on_time_pct"] == 100
    assert ours["reservations_accepted_pct"] > leases["reservations_accepted_pct"]
    assert ours["useful_pct"] > leases["useful_pct"] + 20
