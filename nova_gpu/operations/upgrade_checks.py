"""The checks of `nova-gpu upgrade check`. Each passes where its part is not on this machine."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Sequence

from oslo_config import cfg
from oslo_upgradecheck.upgradecheck import Code, Result

from nova_gpu import options
from nova_gpu.display import software
from nova_gpu.errors import ConfigError, NovaGpuError
from nova_gpu.layout import file, novaconf
from nova_gpu.model.release import NEWEST, OLDEST
from nova_gpu.placement import client
from nova_gpu.placement.snapshot import SnapshotReader

_NO_NOVA_CONF = Result(Code.SUCCESS, "there is no nova.conf here")
_NO_BROKER = Result(Code.SUCCESS, "there is no broker here")


@dataclass(frozen=True)
class Installation:
    nova_release: int | None
    nova_conf: Sequence[Path]
    layout: Path | None
    broker_files: Sequence[str]

    @classmethod
    def find(
        cls,
        nova_conf: Sequence[Path] | None,
        layout: Path | None,
        broker_files: Sequence[str] | None,
    ) -> Installation:
        """Return this machine's parts. One that is not named is sought where its service looks."""
        found = [*cfg.find_config_files("nova", "nova"), *cfg.find_config_dirs("nova", "nova")]
        return cls(
            novaconf.installed_release(),
            nova_conf or [Path(path) for path in found],
            layout or (file.DEFAULT_PATH if os.path.exists(file.DEFAULT_PATH) else None),
            broker_files or cfg.find_config_files("nova-gpu", "broker"),
        )


def check(machine: Installation) -> dict[str, Result]:
    checks = {
        "nova-release": _nova_release,
        "nova-conf": _nova_conf,
        "layout": _layout,
        "agents": _agents,
        "broker-conf": _broker_conf,
        "database": _database,
        "portal": _portal,
    }
    return {name: _result(each, machine) for name, each in checks.items()}


def _result(one: Callable[[Installation], Result], machine: Installation) -> Result:
    try:
        return one(machine)
    except (NovaGpuError, cfg.Error) as error:
        return Result(Code.FAILURE, str(error))
    except ImportError as error:
        return Result(Code.FAILURE, f"the broker needs nova-gpu's `broker` extra: {error}")
    except Exception as error:
        # Left to cliff this would exit 1, which scripts take for a mere warning.
        return Result(Code.FAILURE, f"the check itself failed: {error!r}")


def _nova_release(machine: Installation) -> Result:
    release = machine.nova_release
    if release is None:
        return Result(Code.SUCCESS, "Nova is not in this environment")
    if release < OLDEST:
        return Result(Code.FAILURE, f"Nova {release} is too old; nova-gpu needs {OLDEST} or later")
    if release > NEWEST:
        return Result(Code.WARNING, f"Nova {release} is untested; try shadow mode first")
    return Result(Code.SUCCESS, f"Nova {release}")


def _nova_conf(machine: Installation) -> Result:
    if not machine.nova_conf:
        return _NO_NOVA_CONF
    conf = novaconf.load(machine.nova_conf)
    novaconf.compute_settings(conf)
    novaconf.scheduler_settings(conf)
    own = novaconf.for_libraries(conf)
    for group, known in options.list_opts():
        own.register_opts(known, group)
        options.check(own, group)
    return Result(Code.SUCCESS, "its GPU settings are valid")


def _layout(machine: Installation) -> Result:
    if machine.layout is None:
        return Result(Code.SUCCESS, "there is no layout file here")
    return Result(Code.SUCCESS, f"{len(file.load_layout(machine.layout).rules)} rule(s)")


def _agents(machine: Installation) -> Result:
    if not machine.nova_conf:
        return _NO_NOVA_CONF
    conf = novaconf.for_libraries(novaconf.load(machine.nova_conf))
    client.register_options(conf)
    try:
        placement = client.from_conf(conf)
    except ConfigError:
        return Result(Code.WARNING, "not checked, since [placement] has no usable credentials")
    snapshot = SnapshotReader(placement).read()
    if snapshot.unreadable:
        name, cause = min(snapshot.unreadable.items())
        return Result(
            Code.FAILURE,
            f"{len(snapshot.unreadable)} host(s) would be unknown to the GPU filter, such as "
            f"{name}: {cause}",
        )
    return Result(Code.SUCCESS, f"this release reads all {len(snapshot.hosts)} host(s)")


def _load_broker(machine: Installation) -> cfg.ConfigOpts:
    from nova_gpu.broker import config

    return config.load([f"--config-file={path}" for path in machine.broker_files])


def _broker_conf(machine: Installation) -> Result:
    if not machine.broker_files:
        return _NO_BROKER
    from nova_gpu.broker import networks, vault

    conf = _load_broker(machine)
    networks.from_conf(conf)
    software.from_conf(conf)
    vault.Vault(Path(conf.gpu_broker.key_file))
    return Result(Code.SUCCESS, "the settings and the key are valid")


def _database(machine: Installation) -> Result:
    if not machine.broker_files:
        return _NO_BROKER
    from nova_gpu.broker import setup

    pending = setup.pending_revisions(_load_broker(machine))
    if pending:
        return Result(
            Code.WARNING,
            f"it lacks revision {', '.join(pending)}; back it up, stop the brokers, and run "
            "`nova-gpu broker init`",
        )
    return Result(Code.SUCCESS, "it is up to date")


def _portal(machine: Installation) -> Result:
    if not machine.broker_files:
        return _NO_BROKER
    from nova_gpu.broker.portal import libraries

    if absent := ", ".join(each.package for each in libraries.missing()):
        return Result(Code.WARNING, f"it lacks {absent}; run `{libraries.COMMAND}`")
    return Result(Code.SUCCESS, "its JavaScript libraries are installed")
