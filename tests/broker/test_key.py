"""A key file that is lost, or is another one."""

import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.fernet import Fernet

from nova_gpu.broker import config, main, setup

SIGN_IN = """[keystone_authtoken]
auth_type = password
auth_url = http://127.0.0.1:1/v3
user_id = broker
password = secret
"""


def refusal_of_init(option):
    command = [Path(sys.executable).with_name("nova-gpu"), "broker", "init", option]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode != 0
    return done.stderr


@pytest.fixture
def option(world, tmp_path):
    with (tmp_path / "broker.conf").open("a") as conf:
        conf.write(SIGN_IN)
    return f"--config-file={tmp_path}/broker.conf"


@pytest.mark.parametrize("spares", [0, 1])
def test_init_makes_no_new_key_for_a_database_that_has_had_one(world, option, tmp_path, spares):
    world.open_pool(spares=spares)
    (tmp_path / "key").unlink()
    assert "restore it from its backup" in refusal_of_init(option)
    assert not (tmp_path / "key").exists()


def test_a_broker_with_another_key_does_not_start(world, option, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(main.log, "setup", lambda *_: None)
    monkeypatch.setattr(main.server, "listen", lambda _: pytest.fail("it started"))
    world.open_pool()
    (tmp_path / "key").write_bytes(Fernet.generate_key())
    assert main.main([option]) == 1
    for said in (capsys.readouterr().err, refusal_of_init(option)):
        assert "is not the key that the database was written with" in said


@pytest.mark.parametrize(
    "settings", [{}, {"protocol": "rdp", "image": "windows"}, {"cloud_init": "#!/bin/sh\ntrue"}]
)
def test_desktops_open_again_after_a_lost_key_is_replaced(
    world, new_world, option, tmp_path, monkeypatch, settings
):
    world.open_pool(**settings)
    world.request(1)
    password = world.broker.password(world.lease(1).server)
    (tmp_path / "key").unlink()
    monkeypatch.setattr(setup, "Nova", lambda sessions: world.nova)
    world.nova.hidden = set(world.nova.servers)
    created, lost = setup.initialise(config.load([option]), replace_lost_key=True)
    assert created.startswith("Created") and "try again once Nova shows it" in lost
    world.nova.hidden = set()
    assert setup.initialise(config.load([option]), replace_lost_key=True) == []
    after = new_world(tmp_path, nova=world.nova, clock=world.db.clock)
    after.run(12)
    assert after.desktop(1)["state"] == "ready"
    assert after.broker.password(after.lease(1).server) == password
