"""The nova-gpu-agent command."""

from __future__ import annotations

import argparse
import contextlib
import functools
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Sequence

from oslo_config import cfg
from oslo_log import log

from nova_gpu import options
from nova_gpu.agent import monitoring, numa
from nova_gpu.agent.service import Agent
from nova_gpu.agent.settings import SettingsFiles
from nova_gpu.agent.watch import HealthWatch
from nova_gpu.discovery import Source, load_driver
from nova_gpu.discovery.libvirt import is_local
from nova_gpu.errors import ConfigError, NovaGpuError
from nova_gpu.hardware import cgroups
from nova_gpu.placement import client
from nova_gpu.telemetry.activity import ActivityTracker

STOP_TIMEOUT_S = 30


class Configuration(cfg.ConfigOpts):
    """The agent's options, which share their files with nova-compute's."""

    def __init__(self, arguments: Sequence[str]) -> None:
        super().__init__()
        parser = argparse.ArgumentParser(add_help=False)
        for kind in ("file", "dir"):
            parser.add_argument(f"--config-{kind}", dest="paths", action="append", default=[])
        self._given = [Path(p).expanduser() for p in parser.parse_known_args(arguments)[0].paths]
        self._given_dirs = {path for path in self._given if path.is_dir()}

    def files(self) -> list[Path]:
        """Return the files that a service with these arguments would read now, in its order."""
        has_files = set(self._given) - self._given_dirs
        files = [] if has_files else cfg.find_config_files("nova", "nova-compute")
        # A host's first `layout render --write` may create the default folder.
        folders = [] if self._given_dirs else cfg.find_config_dirs("nova", "nova-compute")
        paths = [*map(Path, [*files, *folders]), *self._given]
        return [f for p in paths for f in (sorted(p.glob("[!.]*.conf")) if p.is_dir() else [p])]


def main(argv: Sequence[str] | None = None) -> int:
    try:
        conf = load_configuration(sys.argv[1:] if argv is None else argv)
        log.setup(conf, "nova-gpu")
        agents = build_agents(conf)
        if conf.once:
            with ThreadPoolExecutor(len(agents)) as threads:
                return max(threads.map(_publish_once, agents))
        stop = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        serve(agents, conf, stop)
        return 0
    except (NovaGpuError, cfg.Error, OSError) as error:
        print(f"nova-gpu-agent: {error}", file=sys.stderr)
        return 1


def serve(agents: Sequence[Agent], conf: cfg.ConfigOpts, stop: threading.Event) -> None:
    """Run each loop until `stop`, in a thread of its own so that none holds up another."""
    watches = [agent.watch for agent in agents if agent.watch]
    with monitoring.exporters(conf, [watch.monitor for watch in watches]) as senders:
        loops: list[monitoring.Loop] = [
            *(functools.partial(_run, agent) for agent in agents),
            *senders,
        ]
        loops += [loop for watch in watches for loop in (watch.measure, watch.tell_placement)]
        arguments = (conf.gpu_agent.poll_interval, stop)
        threads = [threading.Thread(target=loop, args=arguments, daemon=True) for loop in loops]
        for thread in threads:
            thread.start()
        # A signal's handler runs in this thread, and could not set `stop` while we held its lock.
        while not stop.is_set():
            time.sleep(0.2)
        for watch in watches:
            watch.wake()
        deadline = time.monotonic() + STOP_TIMEOUT_S
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))


def _run(agent: Agent, interval_s: float, stop: threading.Event) -> None:
    with contextlib.closing(agent):
        agent.run(interval_s, stop)


def _publish_once(agent: Agent) -> int:
    with contextlib.closing(agent):
        try:
            print(f"{agent.poll()} provider(s) changed")
        except NovaGpuError as error:
            print(f"nova-gpu-agent: {error}", file=sys.stderr)
            return 1
        return 0


def load_configuration(argv: Sequence[str]) -> Configuration:
    """Read the same files as nova-compute, since its settings say what each card offers."""
    conf = Configuration(argv)
    log.register_options(conf)
    client.register_options(conf)
    conf.register_opts(options.AGENT_OPTIONS, group=options.AGENT_GROUP)
    conf.register_opts(options.TELEMETRY_OPTIONS, group=options.TELEMETRY_GROUP)
    conf.register_opt(cfg.StrOpt("host"))
    conf.register_cli_opt(
        cfg.BoolOpt(
            "standalone",
            default=False,
            help="Only measure and export, with no cloud, as in a guest that has a card.",
        )
    )
    conf.register_cli_opt(cfg.BoolOpt("once", default=False, help="Publish once and exit."))
    try:
        conf(
            list(argv),
            project="nova",
            prog="nova-gpu-agent",
            version=metadata.version("nova-gpu"),
            default_config_files=cfg.find_config_files("nova", "nova-compute"),
            default_config_dirs=cfg.find_config_dirs("nova", "nova-compute"),
        )
    except UnicodeError as error:
        raise ConfigError(f"a configuration file is not UTF-8 text: {error}") from error
    options.check(conf, options.AGENT_GROUP)
    options.check(conf, options.TELEMETRY_GROUP)
    if conf.once and conf.standalone:
        raise ConfigError("--once publishes to a cloud; for one reading, run `nova-gpu metrics`")
    return conf


def build_agents(conf: Configuration) -> list[Agent]:
    groups = [options.SOURCE_GROUP.format(name=name) for name in conf.gpu_agent.sources]
    for group in groups:
        if group not in conf.list_all_sections():
            raise ConfigError(f"[gpu_agent] sources names a section [{group}] that is not there")
        conf.register_opts(options.SOURCE_OPTIONS, group=group)
        options.check(conf, group)
    return [_agent(conf, group) for group in dict.fromkeys(groups or [options.AGENT_GROUP])]


def _agent(conf: Configuration, group: str) -> Agent:
    own = conf[group]
    source = Source(
        sysfs_root=Path(own.sysfs_root) if own.sysfs_root else None,
        uri=own.uri,
        extra_cards=tuple(ids.lower() for ids in own.extra_cards),
        username=own.username,
        password=own.password,
        ca_file=Path(own.ca_file) if own.ca_file else None,
        insecure=own.insecure,
        timeout_s=own.timeout,
    )
    driver = load_driver(own.driver, source)
    settings = SettingsFiles(lambda: list(map(Path, own.nova_conf or ())) or conf.files())
    placement = None if conf.standalone else client.from_conf(conf)
    watch = None
    # A single run must not take the socket and the state of an agent that is running.
    if not conf.once:
        monitor = monitoring.monitor(conf, group, source)
        tracker = ActivityTracker(monitoring.longest_gap_s(conf))
        watch = HealthWatch(monitor, placement, conf.gpu_telemetry.withdraw_sick_cards, tracker)
    is_here = is_local(own.uri) if own.uri else own.driver in (None, "sysfs", "libvirt")
    root = source.sysfs_root or Path("/sys")
    return Agent(
        driver=driver,
        settings=settings.current,
        client=placement,
        watch=watch,
        node_name=own.node_name,
        local_names=tuple if own.uri else functools.partial(_local_names, conf),
        heartbeat_interval_s=conf.gpu_agent.heartbeat_interval,
        lacks_cpu_controller=lambda: is_here and cgroups.lacks_cpu_controller(root),
        numa_nodes=lambda: numa.read_nodes(root, settings.conf) if is_here else (),
    )


def _local_names(conf: cfg.ConfigOpts) -> list[str]:
    return list(dict.fromkeys(filter(None, [conf.host, socket.getfqdn(), socket.gethostname()])))
