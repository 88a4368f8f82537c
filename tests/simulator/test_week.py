import json

import pytest

from nova_gpu.cli.main import main
from nova_gpu.simulator import week
from nova_gpu.simulator.batch import Batch


def test_the_logins_are_those_described():
    found = week.logins(1)
    dropping_in = [login for login in found if not login.in_class]
    assert len(found) - len(dropping_in) == 5 * 4 * 40
    assert abs(len(dropping_in) - (50 * 50 + 118 * 3)) < 150
    assert abs(sum(login.stay_s for login in dropping_in) / len(dropping_in) - 7200) < 400


@pytest.mark.slow
def test_with_quick_parks_that_lose_nothing_the_policy_meets_its_goals(capsys):
    ideal = ["--disk-gb", "0", "--checkpoint-minutes", "0", "-f", "json"]
    assert not main(["simulate", "week", "--policy", "default", "--policy", "none", *ideal])
    default, none = json.loads(capsys.readouterr().out)
    assert (default["policy"], default["workload"]) == ("default", "synthetic")
    assert default["useful_pct"] >= 96 > 25 > none["useful_pct"]
    assert default["instant_login_pct"] >= 99.5
    assert none["parks"] == 0 < default["parks"] <= 2700
    assert default["longest_parked_hours"] < 6.5
    assert default["lost_work_pct"] == 0


def test_uploads_and_lost_work_are_not_counted_as_useful(monkeypatch):
    monkeypatch.setattr(week, "WEEK_S", 11 * 3600)
    ideal, lossy, slow = (
        week.run("default", 1, Batch(disk_gb, checkpoint_minutes=minutes))
        for disk_gb, minutes in ((0, 0), (0, 30), (100, 0))
    )
    assert 0 < lossy["lost_work_pct"] < 100 * lossy["parks"] * 1800 / (200 * 11 * 3600)
    assert lossy["useful_pct"] + lossy["lost_work_pct"] == pytest.approx(ideal["useful_pct"])
    assert slow["useful_pct"] < ideal["useful_pct"] - 1
