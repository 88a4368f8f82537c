"""`pool export` and `pool apply`, against the API."""

import io
import json
from types import SimpleNamespace

import pytest

from nova_gpu.broker.db.tables import Event, Pool
from nova_gpu.broker.openstack.keystone import Contact
from nova_gpu.cli.pool_file import ApplyPools, ExportPools
from nova_gpu.errors import ApiError, UsageError
from tests.broker.fakes import ADMIN, POOL, student
from tests.broker.gateway_rig import RELAYED

LAB = "pools:\n  - name: lab\n    project: desktops\n    flavor: vgpu\n    image: debian\n"
PROJECTS = {"p1": "desktops", "p2": "class", "p3": "twin", "p4": "twin", "p5": '=<b>"no"'}


class Commands:
    """The two commands, over a Keystone whose IDs are not names."""

    def __init__(self, world, folder):
        self.world, self.path = world, folder / "pools.yaml"
        keystone = world.broker.keystone
        keystone.project_names, keystone.project_id = lambda: PROJECTS, self._project_id
        keystone.user_id = lambda name: {"ann": "u7"}.get(name, name)
        keystone.contact = lambda user_id: Contact({"u7": "ann"}.get(user_id), None)

    def _project_id(self, name):
        found = [key for key, value in PROJECTS.items() if name in (key, value)]
        if len(found) != 1:
            raise UsageError(f"{name!r} names no one project")
        return found[0]

    def call(self, method, path, body=None):
        answer = self.world.call(ADMIN, method, f"/{path}", None, json=body)
        if "error" in answer:
            raise ApiError(400, **answer["error"])
        return answer

    def _run(self, kind, *arguments):
        self.app = SimpleNamespace(stdout=io.StringIO(), stderr=io.StringIO())
        command = kind(self.app, None)
        command.broker = self
        assert command.run(command.get_parser("test").parse_args(arguments)) == 0
        return self.app.stdout.getvalue()

    def export(self, *names):
        return self._run(ExportPools, *names)

    def apply(self, text, *options):
        self.path.write_text(text)
        rows = json.loads(self._run(ApplyPools, str(self.path), "-f", "json", *options))
        return [tuple(row.values()) for row in rows]

    def stored(self):
        return {p.name: p.settings for p in self.world.rows(Pool)}, len(self.world.rows(Event))


@pytest.fixture
def world(new_world, tmp_path):
    return new_world(tmp_path, network=RELAYED)


@pytest.fixture
def commands(world, tmp_path):
    return Commands(world, tmp_path)


def test_an_export_has_names_and_gives_the_same_pools_anywhere(
    world, commands, new_world, tmp_path
):
    world.open_pool(0, name="zoo")
    world.open_pool(
        0,
        description="=1+1 <b>'no'</b>: #1",
        entitled_projects=["class", "p3", "p5"],
        owners=["ann", "gone"],
        timetable=["tue 09:00-11:00 seats=3"],
        handover_hook='#!/bin/sh\necho "$HOME"\n',
        cuda="12.10",
        clipboard="off",
    )
    text, before = commands.export(), commands.stored()
    assert text.startswith(
        """pools:
  - name: lab
    description: '=1+1 <b>''no''</b>: #1'
    project: desktops
    flavor: vgpu
    image: debian
    network: lab
    handover_hook: |
      #!/bin/sh
      echo "$HOME"
    cuda: '12.10'
    entitled_projects:
      - class
      - p3
      - =<b>"no"
    owners:
      - ann
      - gone
    maximum: 4
    timetable:
      - tue 09:00-11:00 seats=3
    clipboard: 'off'
  - name: zoo
"""
    )
    assert "name: lab" not in commands.export("zoo")
    by_id = text.replace("desktops", "p1").replace("maximum: 4", "maximum: 4\n    spares: 1")
    assert commands.apply(text) == commands.apply(by_id) == []
    assert commands.stored() == before
    other = Commands(new_world(tmp_path / "other", network=RELAYED), tmp_path)
    assert {row[:2] for row in other.apply(text)} == {("lab", "create"), ("zoo", "create")}
    assert other.stored()[0] == before[0]


def test_a_dry_run_shows_what_applying_then_does(world, commands):
    world.open_pool(0, name="other")
    world.open_pool(0, idle_minutes=30)
    before, text = commands.stored(), f"{LAB}    maximum: 6\n    entitled_projects: [p5]\n"
    shown = commands.apply(text, "--dry-run")
    assert sorted(shown) == [
        ("lab", "change", "entitled_projects", ["class"], ["p5"]),
        ("lab", "change", "idle_minutes", 30, 60),
        ("lab", "change", "maximum", 4, 6),
    ]
    assert commands.stored() == before
    assert commands.apply(text) == shown
    assert "left as they are: other" in commands.app.stderr.getvalue()
    assert (world.pool.spec.maximum, world.pool.spec.idle_minutes) == (6, 60)
    assert commands.apply("pools: []") == []
    assert [pool.closing for pool in world.rows(Pool)] == [False, False]


def test_bookings_are_kept(world, commands):
    world.open_pool(0)
    times = {"start": "2027-01-05T09:00:00Z", "end": "2027-01-05T11:00:00Z"}
    world.call(
        ADMIN, "POST", "/pools/lab/bookings", 201, json={"title": "Optics", "seats": 3, **times}
    )
    bookings = world.call(ADMIN, "GET", "/pools/lab/bookings")
    assert commands.apply(f"{LAB}    maximum: 5\n")
    with pytest.raises(UsageError, match="nothing was changed"):
        commands.apply(f"{LAB}    maximum: 2\n")
    assert world.call(ADMIN, "GET", "/pools/lab/bookings") == bookings
    assert world.pool.spec.booked and "Optics" in str(bookings)


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("image: absent", "line 10: pool new: there is no image 'absent'"),
        ("image: debian\n    time_zone: Mars", "line 7: pool new: 'Mars' is not a time zone"),
        ("image: debian\n    network: other", "line 7: pool new: the network must"),
    ],
)
def test_one_refused_pool_changes_none(world, commands, more, said):
    world.open_pool(0)
    before = commands.stored()
    new = f"  - name: new\n    project: desktops\n    flavor: vgpu\n    {more}\n    maximum: 1\n"
    with pytest.raises(UsageError, match="nothing was changed"):
        commands.apply(f"{LAB}    maximum: 9\n{new}")
    assert f"pools.yaml {said}" in commands.app.stderr.getvalue()
    assert commands.stored() == before


def test_the_quota_is_checked_for_the_file_as_a_whole(world, commands):
    world.nova.max_instances = 10
    world.open_pool(0, maximum=8)
    new = "  - {name: a, project: desktops, flavor: vgpu, image: debian, maximum: 5}\n"
    with pytest.raises(UsageError):
        commands.apply("pools:\n" + (new + new.replace("a,", "b,")).replace("5", "2"))
    assert list(commands.stored()[0]) == ["lab"]
    commands.apply(LAB.replace("\n", f"\n{new}", 1) + "    maximum: 5\n")
    assert [each["maximum"] for each in commands.stored()[0].values()] == [5, 5]


def test_a_closing_pool_is_not_exported_or_applied(world, commands):
    world.open_pool(0)
    text = commands.export()
    world.call(ADMIN, "DELETE", "/pools/lab", 202)
    assert commands.export() == "pools: []\n"
    with pytest.raises(UsageError):
        commands.apply(text)
    assert "pool reopen" in commands.app.stderr.getvalue()


def test_only_operators_may(world):
    world.call(student(1), "GET", "/pool-settings", 403)
    world.call(student(1), "POST", "/pool-settings", 403, json={"pools": [POOL]})
    refusal = world.call(ADMIN, "POST", "/pool-settings", 400, json={"pools": [POOL, POOL]})
    assert "twice" in refusal["error"]["message"] and not world.rows(Pool)
