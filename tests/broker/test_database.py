import pytest
from alembic import autogenerate, migration
from cryptography.fernet import Fernet
from sqlalchemy.exc import InvalidRequestError

from nova_gpu.broker import config, main, networks
from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Base, Pool
from nova_gpu.broker.pools import catalog, tending
from nova_gpu.broker.vault import Vault
from nova_gpu.errors import ConfigError
from nova_gpu.planner.lookahead import Readiness
from tests.broker.fakes import ADMIN


def test_the_migrations_give_the_tables_that_the_code_expects(world):
    with world.db.engine.connect() as connection:
        context = migration.MigrationContext.configure(connection)
        assert autogenerate.compare_metadata(context, Base.metadata) == []


def test_an_empty_database_names_the_command(tmp_path):
    with pytest.raises(ConfigError, match="nova-gpu broker init"):
        Database(connection=f"sqlite:///{tmp_path}/empty").check_schema()


def test_passwords_are_encrypted_at_rest_and_outlive_a_new_key(world, tmp_path, caplog):
    caplog.set_level("INFO")
    world.open_pool()
    (server,) = world.spares()
    password = world.broker.password(server)
    assert password.encode() not in (tmp_path / "db").read_bytes() and password not in caplog.text
    key = tmp_path / "key"
    key.write_bytes(Fernet.generate_key() + b"\r\n" + key.read_bytes())
    assert Vault(key).open("password", server.sealed_password) == password
    assert Vault(key).open("ticket", server.sealed_password) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs auth_type"),
        ("[gpu_broker]\nbind_port = web", "bind_port"),
        ("[gpu_broker]\npublic_url = https://a.example/desk", "takes no path"),
        ("[gpu_broker]\nbind_host = 0.0.0.0", "passwords over plain HTTP"),
        ("[gpu_portal]\nwebsso_protocol = openid", "needs [gpu_broker] public_url"),
    ],
)
def test_a_bad_configuration_gives_one_line(tmp_path, capsys, monkeypatch, text, message):
    monkeypatch.setattr(main.log, "setup", lambda *_: None)
    (tmp_path / "broker.conf").write_text(text)
    assert main.main([f"--config-file={tmp_path}/broker.conf"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_network_cannot_be_named(tmp_path):
    (tmp_path / "b.conf").write_text("[gpu_broker]\nnetworks = a\n[gpu_network_a]\nid = campus\n")
    with pytest.raises(ConfigError, match="must be the network's UUID"):
        networks.from_conf(config.load([f"--config-file={tmp_path}/b.conf"]))


def test_a_pool_that_was_removed_under_lock_is_planned_without_the_database(world, monkeypatch):
    """A query through its old session would lock SQLite until the next garbage collection."""
    seen, under_lock = [], tending.under_lock
    monkeypatch.setattr(tending, "under_lock", lambda *a: seen.append(under_lock(*a)) or seen[-1])
    world.open_pool(spares=0)
    catalog.close(world.broker, ADMIN, world.pool, force=False)
    world.run(2)
    assert world.rows(Pool) == []
    assert (seen[-1].state.readiness, seen[-1].state.is_locked) == (Readiness(), False)


def test_a_session_cannot_be_used_after_its_block(world):
    with world.db.transaction() as session:
        pass
    with pytest.raises(InvalidRequestError):
        session.get(Pool, "any")
