from nova_gpu.simulator import mixed, week
from nova_gpu.simulator.batch import Batch


def test_by_the_first_class_cards_that_follow_demand_do_far_more_than_the_best_fixed_layout(
    monkeypatch,
):
    monkeypatch.setattr(week, "WEEK_S", 10 * 3600)
    default, fixed = (mixed.run(policy, 1, Batch()) for policy in mixed.POLICIES)
    assert default["useful_pct"] > 1.4 * fixed["useful_pct"]
    assert min(default["instant_login_pct"], fixed["instant_login_pct"]) >= 99.5
    assert fixed["card_changes"] == 0 < default["card_changes"] <= 2 * mixed.CARDS
