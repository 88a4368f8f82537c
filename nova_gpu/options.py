"""The options that nova-gpu adds to nova.conf."""

from __future__ import annotations

from oslo_config import cfg, types

from nova_gpu.errors import ConfigError
from nova_gpu.model.request import Policy

AGENT_TIMEOUT_S = 900
AGENT_SOCKET = "/run/nova-gpu/agent.sock"

# These describe one source of cards, in [gpu_agent] or in a [gpu_source_NAME] of its own.
SOURCE_OPTIONS = [
    cfg.StrOpt(
        "driver",
        help="sysfs, libvirt, xenapi or hyperv. Default: libvirt if uri is set, else sysfs.",
    ),
    cfg.StrOpt("sysfs_root", help="The folder that plays the part of /sys."),
    cfg.StrOpt("uri", secret=True, help="Where the driver connects, such as qemu:///system."),
    cfg.StrOpt("username", help="The account on a remote host."),
    cfg.StrOpt("password", secret=True, help="Its password. Write a $ in it as $$."),
    cfg.StrOpt("ca_file", help="The certificates to trust for a remote host, in PEM."),
    cfg.BoolOpt("insecure", default=False, help="Do not verify a remote host's certificate."),
    cfg.IntOpt("timeout", default=30, min=1, help="Seconds allowed for each remote call."),
    cfg.ListOpt(
        "extra_cards",
        default=[],
        help="vendor:product ids of devices to take for GPUs, although they do not look like one.",
    ),
    cfg.StrOpt(
        "node_name",
        help="The compute node's name in Placement, as `openstack hypervisor list` shows it. Of a "
        "XenServer pool, only this member is published. Default: the hypervisor's own name, or "
        "for sysfs the first known to Placement of [DEFAULT] host and this machine's names.",
    ),
    cfg.ListOpt(
        "telemetry",
        help="What to measure the cards with: any of nvml, nvidia-smi, sysfs, kernel-log, "
        "xpu-manager, xenserver and stub. Empty means nothing. Default: the first four for this "
        "machine's cards, xenserver for a pool, and xpu-manager if its URL is set.",
    ),
    cfg.StrOpt(
        "kernel_log", default="/dev/kmsg", help="Where to look for Xids: this device, or a file."
    ),
    cfg.StrOpt("xpu_manager_url", secret=True, help="Intel XPU Manager's Prometheus endpoint."),
    cfg.ListOpt(
        "nova_conf",
        default=[],
        help="Files and folders with the settings of that host's nova-compute, which say what "
        "each card offers. Default: the agent's own configuration.",
    ),
]
SOURCE_GROUP = "gpu_source_{name}"

AGENT_GROUP = "gpu_agent"
AGENT_OPTIONS = [
    *SOURCE_OPTIONS,
    cfg.ListOpt(
        "sources",
        default=[],
        help="To serve several hosts, name a [gpu_source_NAME] section for each. It takes the "
        "options from driver to nova_conf, which are then not read from this section.",
    ),
    cfg.IntOpt("poll_interval", default=30, min=1, help="Seconds between readings of the cards."),
    cfg.IntOpt(
        "heartbeat_interval",
        default=300,
        min=60,
        help="Seconds between heartbeats. Keep it well under [gpu_scheduler] agent_timeout.",
    ),
]

TELEMETRY_GROUP = "gpu_telemetry"
TELEMETRY_OPTIONS = [
    cfg.BoolOpt("graphics", default=True, help="Export the encoder, decoder and frame capture."),
    cfg.BoolOpt("ecc", default=True, help="Export memory errors. Health heeds them either way."),
    cfg.IntOpt("timeout", default=10, min=1, help="Seconds allowed for each source's reading."),
    cfg.PortOpt("prometheus_port", min=1, help="Serve /metrics on this port. Default: none."),
    cfg.StrOpt(
        "prometheus_host",
        default="127.0.0.1",
        help="The address to serve it on. Whoever reaches it sees the IDs of servers and projects.",
    ),
    cfg.StrOpt(
        "otlp_url",
        secret=True,
        help="Send each reading to this OTLP/HTTP receiver, such as "
        "http://localhost:4318/v1/metrics. It needs the otlp extra.",
    ),
    cfg.StrOpt(
        "socket",
        default=AGENT_SOCKET,
        help="The Unix socket for collectd, `nova-gpu top` and `card health`. Empty means none.",
    ),
    cfg.StrOpt(
        "state_dir",
        default="/var/lib/nova-gpu-agent",
        help="Where the health of cards is kept across restarts.",
    ),
    cfg.BoolOpt(
        "withdraw_sick_cards",
        default=True,
        help="Take a card with a fault out of scheduling. Otherwise the fault is only exported.",
    ),
    cfg.ListOpt(
        "fatal_xids", default=[], item_type=types.Integer(0), help="More Xids that are faults."
    ),
    cfg.ListOpt(
        "harmless_xids", default=[], item_type=types.Integer(0), help="Xids that are no faults."
    ),
    cfg.IntOpt(
        "overheating_time",
        default=300,
        min=0,
        help="Seconds at its temperature limit after which a card is sick.",
    ),
    cfg.IntOpt("temperature_limit", default=95, min=1, help="Celsius, for a card that gives none."),
    cfg.IntOpt(
        "recovery_time",
        default=600,
        min=0,
        help="Seconds of good readings after which a card that has cooled down, or whose host has "
        "rebooted, takes servers again.",
    ),
    cfg.StrOpt("server_id", help="With --standalone in a guest: its ID, as a label."),
    cfg.StrOpt("project_id", help="With --standalone in a guest: its project's ID, as a label."),
]

SCHEDULER_GROUP = "gpu_scheduler"
SCHEDULER_OPTIONS = [
    cfg.StrOpt(
        "policy",
        default=Policy.PACK.value,
        choices=[policy.value for policy in Policy],
        help="For flavors without gpu:policy. pack keeps the most GPU capacity usable, and with "
        "it whole cards and hosts; spread uses idle ones first.",
    ),
    cfg.BoolOpt(
        "lend_surplus_only",
        default=False,
        help="Refuse a server without a GPU, rather than give it CPUs or RAM that free GPUs "
        "need. Otherwise such a host is its last resort.",
    ),
    cfg.BoolOpt(
        "shadow", default=False, help="Only log what would have been chosen; change nothing."
    ),
    cfg.FloatOpt(
        "weight_multiplier",
        default=10.0,
        help="The weight of each step in GpuWeigher's ranking. 10 outweighs Nova's RAM, CPU and "
        "disk weighers together, and yields to its build-failure weigher.",
    ),
    cfg.IntOpt(
        "snapshot_interval",
        default=10,
        min=0,
        help="Seconds between background readings of Placement, which a scheduler's workers "
        "share. With 0, every request waits for a new reading, which suits only small clouds.",
    ),
    cfg.IntOpt(
        "snapshot_max_age",
        default=300,
        min=1,
        help="Seconds after which a reading only rules cards out, and Nova picks among the rest.",
    ),
    cfg.FloatOpt(
        "snapshot_wait",
        default=5.0,
        min=0,
        help="The most seconds that a request waits for a reading, when it needs a new one. "
        "A harvest server waits up to 30 seconds more, and is then refused.",
    ),
    cfg.IntOpt(
        "agent_timeout",
        default=AGENT_TIMEOUT_S,
        min=120,
        help="Seconds without a heartbeat after which a host's last facts only rule cards out, "
        "and Nova picks among the rest.",
    ),
]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [
        (AGENT_GROUP, AGENT_OPTIONS),
        (TELEMETRY_GROUP, TELEMETRY_OPTIONS),
        (SCHEDULER_GROUP, SCHEDULER_OPTIONS),
    ]


def check(conf: cfg.ConfigOpts, group: str) -> None:
    """Fail now on a bad value; oslo.config would wait until the option is first used."""
    try:
        dict(conf[group])
    except cfg.Error as error:
        raise ConfigError(f"[{group}] in nova.conf: {error}") from error
