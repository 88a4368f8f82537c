import pytest

from nova_gpu.simulator import mixed, week
from nova_gpu.simulator.batch import MONDAY, Batch


def test_by_the_first_class_cards_that_follow_demand_do_far_more_than_the_best_fixed_layout(
    monkeypatch,
):
    monkeypatch.setattr(week, "WEEK_S", 10 * 3600)
    default, fixed = (mixed.run(policy, 1, Batch()) for policy in mixed.POLICIES)
    assert default["useful_pct"] > 1.4 * fixed["useful_pct"]
    assert min(default["instant_login_pct"], fixed["instant_login_pct"]) >= 99.5
    assert fixed["card_changes"] == 0 < default["card_changes"] <= 2 * mixed.CARDS


def test_in_the_evening_moves_free_the_cards_that_the_last_desktops_keep(monkeypatch):
    evening = [week.Login(MONDAY + 20 * n, 600 if n % 4 else 86400, False) for n in range(48)]
    monkeypatch.setattr(week, "WEEK_S", 3 * 3600)
    monkeypatch.setattr(mixed, "logins", lambda _: evening)
    moved, left = (mixed.run(policy, 1, Batch()) for policy in ("default", mixed.NO_MOVES))
    assert left["desktop_moves"] == 0 < moved["desktop_moves"] <= 3 * 12
    assert moved["useful_pct"] > left["useful_pct"] + 2


@pytest.mark.slow
def test_a_whole_week_meets_its_goals():
    found = mixed.run("default", 1, Batch())
    assert found["useful_pct"] >= 90 and found["instant_login_pct"] >= 99.5
    assert found["card_changes"] <= 800
