"""Changing the key while desktops are in use."""

import dataclasses
import itertools
import shutil
from pathlib import Path

import pytest
from cryptography.fernet import Fernet

from nova_gpu.broker import key_watch, keys, rotation
from nova_gpu.broker.db.tables import Base, Batch, Delegation
from nova_gpu.broker.gateway import tickets
from nova_gpu.broker.key_watch import KeyWatch
from nova_gpu.broker.rotation import Unfinished
from nova_gpu.broker.vault import ORDER, TOKEN, Keys, Vault
from nova_gpu.cli.main import main
from nova_gpu.errors import ConfigError
from tests.broker.fakes import student
from tests.broker.test_key import option  # noqa: F401
from tests.broker.test_upgrade import RELEASED


class Killed(BaseException):
    pass


class Site:
    """A running broker, with one desktop awake and one asleep."""

    def __init__(self, world):
        self.world, self.db = world, world.db
        self.key_file = Path(world.broker.conf.gpu_broker.key_file)
        self.watch = KeyWatch(world.db, world.broker.vault, self.key_file, "one")
        self.empty = world.back_up()
        world.open_pool(spares=2, idle_minutes=0, kind="personal")
        for number in (1, 2):
            world.request(number)
        world.release(2)
        world.run()
        self.desktops = self.found()

    def found(self):
        servers = {number: self.world.lease(number).server for number in (1, 2)}
        return {n: (s.nova_id, self.world.broker.password(s)) for n, s in servers.items()}

    def rotate(self):
        rotation.rotate(self.db, self.key_file, 0)
        self.watch.once()

    def retire(self):
        rotation.retire(self.db, self.key_file, self.world.nova, 0)
        self.watch.once()

    def second_broker(self):
        key_file = Path(shutil.copy(self.key_file, self.key_file.with_name("second")))
        vault = Vault(key_file)
        watch = KeyWatch(self.db, vault, key_file, "two")
        watch.once()
        return key_file, vault, watch

    def assert_nothing_is_lost(self):
        self.world.run()
        assert self.found() == self.desktops
        assert [self.world.desktop(n)["state"] for n in (1, 2)] == ["ready", "shelved"]


@pytest.fixture
def site(world):
    return Site(world)


def test_nothing_needs_the_old_key_once_it_is_retired(site, world):
    old, vault = Vault(site.key_file), world.broker.vault
    cookie = vault.seal("cookie", "visit")
    ticket = tickets.issue(world.broker, tickets.Grant(world.lease(1).id, student(1)))
    with world.db.transaction() as session:
        facts = {"flavor_id": "f", "volume_backed": False, "expires_at": 2**40}
        session.add(Batch(delegation_id="d", sealed_order=vault.seal(ORDER, "{}"), **facts))
        facts = dict.fromkeys(("id", "user_id", "project_id", "rule", "validity"), "d")
        facts.update(dict.fromkeys(("signed_in_until", "checked_at", "ends_at"), 2**40))
        session.add(Delegation(sealed_token=vault.seal(TOKEN, "u1"), **facts))
    site.rotate()
    assert vault.open("cookie", cookie) == "visit"
    site.watch.once()
    with world.db.reading() as session:
        columns = (c for t in Base.metadata.sorted_tables for c in t.c if "sealed" in c.name)
        sealed = [session.scalars(c.table.select().with_only_columns(c)).all() for c in columns]
    assert all(sealed)
    for value in itertools.chain(*sealed):
        assert Fernet(vault.keys.current).decrypt(value)
    assert tickets.redeem(world.broker, ticket).caller.user_id == "u1"

    with pytest.raises(Unfinished, match="marked with the new key"):
        site.retire()
    world.run()
    site.retire()
    assert site.key_file.read_text().split() == [vault.keys.current] != [old.keys.current]
    assert vault.open("cookie", cookie) is None
    site.assert_nothing_is_lost()
    world.restore(site.empty)
    keys.remember(world.db, vault)
    site.assert_nothing_is_lost()


def test_a_key_seals_only_once_every_running_broker_has_it(site, world):
    key_file, second, watch = site.second_broker()
    for _ in range(2):
        with pytest.raises(Unfinished, match="the brokers on two lack it"):
            site.rotate()
        site.watch.once()
        assert second.open("x", world.broker.vault.seal("x", "y")) == "y"
        watch.once()
    with pytest.raises(Unfinished, match="under way"):
        site.retire()
    coming = Keys.read(site.key_file).next
    shutil.copy(site.key_file, key_file)
    watch.once()
    site.rotate()
    assert world.broker.vault.keys.current == coming != second.keys.current
    for one, other in itertools.permutations((world.broker.vault, second)):
        assert one.open("x", other.seal("x", "y")) == "y"
    with pytest.raises(Unfinished, match="on two still seal"):
        site.retire()
    world.run(2)
    watch.once()
    site.retire()
    # Its file is still two steps behind.
    assert second.keys.current == keys.in_force(site.db, Keys.read(key_file)).current == coming
    site.assert_nothing_is_lost()


def test_a_broker_that_was_down_meanwhile_is_not_waited_for_and_cannot_serve(site, world):
    key_file, second, _ = site.second_broker()
    world.db.clock.now += key_watch.SILENCE_S
    site.rotate()
    assert not keys.is_current(site.db, second)
    with pytest.raises(ConfigError, match="another broker"):
        keys.check(site.db, key_file)


@pytest.mark.parametrize("text", ["", "half a k", "next:", "A" * 43 + "=", None])
def test_a_running_broker_keeps_its_keys_when_the_file_is_damaged(site, world, text):
    held = world.broker.vault.keys
    site.key_file.unlink() if text is None else site.key_file.write_text(text)
    site.watch.once()
    assert world.broker.vault.keys is held
    with pytest.raises(ConfigError):
        site.rotate()
    assert text is None or site.key_file.read_text() == text


def test_it_can_be_killed_before_any_write_and_repeated(site, world, monkeypatch):
    def dying(real, left):
        def call(*arguments):
            if next(left) <= 0:
                raise Killed
            return real(*arguments)

        return call

    for step in (site.rotate, site.retire):
        for writes in itertools.count():
            left = itertools.count(writes, -1)
            with monkeypatch.context() as patch:
                patch.setattr(Path, "replace", dying(Path.replace, left))
                patch.setattr(site.db, "transaction", dying(site.db.transaction, left))
                patch.setattr(site.watch, "once", lambda: None)
                patch.setattr(key_watch, "running_brokers", lambda db: [])
                try:
                    step()
                    break
                except Killed:
                    pass
            keys.check(site.db, site.key_file)
        assert writes > 5
        site.watch.once()
        site.assert_nothing_is_lost()
    assert len(site.key_file.read_text().split()) == 1


def test_a_backup_from_before_is_restored(site, world):
    backup = world.back_up()
    site.rotate()
    world.request(3)
    world.run()
    world.restore(backup)
    keys.check(site.db, site.key_file)
    site.assert_nothing_is_lost()
    assert world.desktop(3)["state"] == "ready"

    site.watch.once()
    site.retire()
    world.restore(backup)
    with pytest.raises(ConfigError, match=r"append \S+/key.retired"):
        keys.check(site.db, site.key_file)
    with site.key_file.open("a") as key_file:
        key_file.write(keys.archive_of(site.key_file).read_text())
    site.watch.once()
    site.assert_nothing_is_lost()
    assert world.desktop(3)["state"] == "ready"


def test_no_key_is_retired_while_nova_hides_a_desktop(site, world):
    site.rotate()
    world.nova.hidden.add(site.desktops[2][0])
    world.run()
    with pytest.raises(Unfinished, match=site.desktops[2][0]):
        site.retire()


def test_a_sleeping_desktop_keeps_its_date(world):
    world.open_pool()
    world.request(1)
    world.sleep_idle()
    date, key_file = world.desktop(1)["delete_at"], Path(world.broker.conf.gpu_broker.key_file)
    rotation.rotate(world.db, key_file, 0)
    world.broker.vault.keys = Keys.read(key_file)
    world.run()
    assert date and world.desktop(1)["delete_at"] == date


def test_the_command_rotates_the_released_key_file(world, option, tmp_path, monkeypatch):  # noqa: F811
    (released,) = RELEASED.glob("*key*")
    monkeypatch.setattr("logging.root.handlers", [])
    (tmp_path / "key").unlink()
    (tmp_path / "key").symlink_to(shutil.copy(released, tmp_path / "real"))
    (tmp_path / "real").chmod(0o640)
    keys.remember(world.db, Vault(released))
    assert main(["broker", "key", "rotate", option]) == 0
    held = Keys.read(tmp_path / "real")
    assert dataclasses.replace(held, current="") == Keys("", (released.read_text().strip(),))
    assert (tmp_path / "key").is_symlink() and (tmp_path / "real").stat().st_mode & 0o777 == 0o640
    assert held.current not in "".join(world.reasons("rotate-key")) != ""
