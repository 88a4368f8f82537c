import json

from nova_gpu.cli.main import main
from nova_gpu.simulator import week


def test_the_logins_are_those_described():
    found = week.logins(1)
    dropping_in = [login for login in found if not login.in_class]
    assert len(found) - len(dropping_in) == 5 * 4 * 40
    assert abs(len(dropping_in) - (50 * 50 + 118 * 3)) < 150
    assert abs(sum(login.stay_s for login in dropping_in) / len(dropping_in) - 7200) < 400


def test_the_policy_meets_its_goals(capsys):
    assert not main(["simulate", "week", "--policy", "default", "--policy", "none", "-f", "json"])
    default, none = json.loads(capsys.readouterr().out)
    assert (default["policy"], default["workload"]) == ("default", "synthetic")
    assert default["useful_pct"] >= 96 > 25 > none["useful_pct"]
    assert default["instant_login_pct"] >= 99.5
    assert none["parks"] == 0 < default["parks"] <= 2700
    assert default["longest_parked_hours"] < 6.5
