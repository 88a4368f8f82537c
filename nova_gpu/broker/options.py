"""The options of /etc/nova-gpu/broker.conf."""

from __future__ import annotations

from typing import Any

from keystoneauth1 import loading
from oslo_config import cfg

from nova_gpu.display import software

GROUP = "gpu_broker"
OPTIONS = [
    cfg.HostAddressOpt("bind_host", default="127.0.0.1", help="For the API, portal and gateway."),
    cfg.PortOpt("bind_port", default=8790, help="The one port of all three."),
    cfg.StrOpt("tls_certificate", help="In PEM. Off loopback, this or public_url is required."),
    cfg.StrOpt("tls_key", help="Its private key, unless that is in the same file."),
    cfg.URIOpt(
        "public_url",
        schemes=["http", "https"],
        help="What users type, without a path. Required behind a proxy and for WebSSO. Only an "
        "http:// one lets passwords cross the network in clear text.",
    ),
    cfg.ListOpt(
        "trusted_proxies",
        default=[],
        help="Addresses of proxies whose X-Forwarded-For names the user's own address.",
    ),
    cfg.StrOpt(
        "key_file",
        default="/etc/nova-gpu/broker.key",
        help="The keys that encrypt passwords and cookies, one a line; the first encrypts and all "
        "decrypt. Every broker needs the same file. `nova-gpu broker init` creates it, and "
        "`nova-gpu broker key rotate` changes it.",
    ),
    cfg.ListOpt(
        "networks",
        default=[],
        help="The networks that desktops may be on. Each has a section [gpu_network_NAME].",
    ),
    cfg.FloatOpt("interval", default=5, min=0.1, help="Seconds between passes over the pools."),
    cfg.IntOpt(
        "leader_timeout",
        default=60,
        min=1,
        help="Seconds after which another broker takes over the pools from one that is silent.",
    ),
    cfg.IntOpt("parallel_boots", default=10, min=1, help="The most that one pool boots at once."),
    cfg.IntOpt(
        "boot_timeout",
        default=1800,
        min=1,
        help="Seconds in which a desktop's display must answer, or the boot has failed.",
    ),
    cfg.IntOpt(
        "hook_timeout",
        default=60,
        min=1,
        max=600,
        help="Seconds in which a pool's hand-over hook must end. A desktop keeps the limit that it "
        "was booted with.",
    ),
    cfg.IntOpt(
        "ticket_lifetime", default=30, min=1, help="Seconds in which a ticket must be used."
    ),
    cfg.IntOpt(
        "recheck_interval",
        default=60,
        min=1,
        help="Seconds between asking Keystone whether a connected user still has access.",
    ),
    cfg.IntOpt("max_connections", default=1000, min=1, help="Live desktops through one broker."),
    cfg.IntOpt("connections_per_user", default=10, min=1, help="The most of them for one user."),
    cfg.IntOpt(
        "abandoned_per_user",
        default=5,
        min=1,
        help="How many desktops of one pool a user may ask for and give up in ten minutes. Each "
        "costs a warm spare.",
    ),
    cfg.IntOpt("event_days", default=90, min=1, help="How long recorded actions are kept."),
    cfg.URIOpt(
        "warning_webhook",
        schemes=["http", "https"],
        secret=True,
        help="Gets a JSON POST for each warning and notice, so that users who are away can be "
        "told.",
    ),
    cfg.StrOpt(
        "vendordata_user_id",
        help="The ID of the user in Nova's [vendordata_dynamic_auth]. Unset, nobody is answered.",
    ),
    cfg.BoolOpt(
        "native_rdp",
        default=False,
        help="Let users fetch an .rdp file and its password. Such connections bypass the gateway, "
        "so a pool needs a security group that admits them.",
    ),
    cfg.PortOpt("metrics_port", help="Where Prometheus can scrape the broker. Default: nowhere."),
    cfg.HostAddressOpt(
        "metrics_host", default="127.0.0.1", help="The address of that port, which has no sign-in."
    ),
    cfg.URIOpt("guacamole_url", help="An existing Apache Guacamole to offer links into."),
    cfg.StrOpt("guacamole_key", secret=True, help="Its json-secret-key: 32 hex digits."),
]

NETWORK_GROUP = "gpu_network_{name}"
NETWORK_OPTIONS = [
    cfg.StrOpt("id", help="The network's UUID. A name would not do: anyone can reuse one."),
    cfg.ListOpt(
        "broker_cidrs",
        default=[],
        help="The addresses from which the brokers themselves reach the desktops. With them the "
        "gateway relays VNC and H.264. Without them guacd encodes every picture anew.",
    ),
    cfg.HostAddressOpt("guacd_host", default="127.0.0.1", help="A guacd that reaches it."),
    cfg.PortOpt("guacd_port", default=4822, help="That guacd's port."),
    cfg.ListOpt(
        "guacd_cidrs",
        default=[],
        help="The addresses from which that guacd reaches the desktops. Without them guacd is not "
        "used, and there can be no RDP desktops.",
    ),
    cfg.StrOpt(
        "drive_folder",
        help="A folder on guacd's machine, in which guacd makes a drive for each RDP desktop. "
        "Users can fill it, so give it a file system of its own. Unset, RDP carries no files.",
    ),
]

PORTAL_GROUP = "gpu_portal"
PORTAL_OPTIONS = [
    cfg.StrOpt("title", default="GPU desktops", help="The name on the pages."),
    cfg.BoolOpt("password_sign_in", default=True, help="Offer signing in by password."),
    cfg.StrOpt("default_domain", default="Default", help="For a user who names no domain."),
    cfg.StrOpt(
        "websso_protocol",
        help="Keystone's federation protocol, such as openid or saml2. Add "
        "PUBLIC_URL/portal/websso to Keystone's [federation] trusted_dashboard.",
    ),
    cfg.StrOpt("websso_provider", help="The identity provider, where Keystone has several."),
    cfg.StrOpt("websso_label", default="Sign in with your organisation", help="On its button."),
    cfg.IntOpt("attempts_per_user", default=5, min=1, help="Failed sign-ins in five minutes."),
    cfg.IntOpt("attempts_per_address", default=100, min=1, help="The same, from one address."),
]

HARVEST_GROUP = "gpu_harvest"
HARVEST_OPTIONS = [
    cfg.BoolOpt(
        "dry_run", default=False, help="Only record what would be parked, resumed and started."
    ),
    cfg.FloatOpt(
        "interval", default=10, min=0.1, help="Seconds between plans for harvest servers."
    ),
    cfg.IntOpt(
        "notice",
        default=60,
        min=0,
        help="Seconds between telling a guest and parking it. Nova's metadata service may take 15 "
        "of them.",
    ),
    cfg.IntOpt(
        "min_run_minutes",
        default=10,
        min=0,
        help="A server that has run for less is parked only for a user who is waiting.",
    ),
    cfg.IntOpt(
        "finish_minutes",
        default=15,
        min=0,
        help="The longest, in one run, that a server is spared for being nearly done.",
    ),
    cfg.IntOpt(
        "turn_minutes",
        default=360,
        min=1,
        help="A server that has been parked for this long takes the place of a running one.",
    ),
    cfg.FloatOpt(
        "reserve_percent",
        default=1,
        min=0,
        max=100,
        help="Of each pool's kind of slot, rounded down: how many are not lent once they are free.",
    ),
    cfg.BoolOpt(
        "move_desktops",
        default=True,
        help="Move a card's last desktops live to other hosts, when the card is wanted in another "
        "shape. Only cards whose layout lists shapes are emptied.",
    ),
    cfg.IntOpt(
        "queue_days", default=7, min=1, help="How long a submitted server may wait for its slot."
    ),
    cfg.IntOpt("max_queued", default=1000, min=1, help="The most that one project may queue."),
    cfg.IntOpt("max_queued_per_user", default=500, min=1, help="The most of them for one user."),
    cfg.ListOpt(
        "trust_roles",
        default=["member"],
        help="The roles that a user delegates to the broker, to boot what they have submitted.",
    ),
]

RESERVATION_GROUP = "gpu_reservations"
RESERVATION_OPTIONS = [
    cfg.IntOpt("longest_hours", default=168, min=1, help="The longest that one may last."),
    cfg.IntOpt("ahead_days", default=30, min=1, help="How far ahead one may start."),
    cfg.IntOpt(
        "project_gpu_hours",
        default=672,
        min=0,
        help="The most that a project may have reserved and still to come. With 0, only operators "
        "can reserve.",
    ),
    cfg.IntOpt(
        "project_gpus",
        default=16,
        min=1,
        help="The most GPUs in a project's reservations at one time. A reserved GPU is kept from "
        "servers without an end from the moment that it is accepted.",
    ),
    cfg.FloatOpt(
        "notice_minutes", default=60, min=0, help="How long before the end its servers get notice."
    ),
    cfg.FloatOpt(
        "turnaround_minutes",
        default=30,
        min=0,
        help="The longest that shelving a server takes. So much time lies between two reservations "
        "of a GPU, and harvest servers are parked at least so long before one starts.",
    ),
    cfg.FloatOpt(
        "lend_after_minutes",
        default=30,
        min=1,
        help="Places that have been ready and unused for this long are lent to harvest servers, "
        "until their owner recalls them.",
    ),
]

MAIL_GROUP = "gpu_mail"
MAIL_OPTIONS = [
    cfg.HostAddressOpt("host", help="The SMTP server that takes notices. Unset, none is mailed."),
    cfg.PortOpt("port", help="Default: 587 for starttls, 465 for tls and 25 for none."),
    cfg.StrOpt(
        "security",
        default="starttls",
        choices=["starttls", "tls", "none"],
        help="How the connection is encrypted. The server's certificate is always verified.",
    ),
    cfg.StrOpt("cafile", help="The authorities to trust for it, in PEM. Default: the system's."),
    cfg.StrOpt("user", help="To sign in as, if the server asks for that. It needs TLS."),
    cfg.StrOpt("password", secret=True, help="That user's password."),
    cfg.StrOpt("sender", help="Required with a host. For example: GPU cloud <gpu@example.org>"),
    cfg.FloatOpt("timeout", default=30, min=0.1, help="Seconds to wait for each of its answers."),
]

# The broker's own user, which has the admin role, signs in as its token middleware does.
AUTH_GROUP = "keystone_authtoken"
CLOUD_GROUP = "gpu_cloud"
CLOUD_OPTIONS = [
    cfg.StrOpt("region_name", help="The region of Nova, Neutron, Glance and Placement."),
    cfg.ListOpt("valid_interfaces", default=["internal", "public"], help="Of their endpoints."),
    *loading.get_session_conf_options(),
]


def list_opts() -> list[tuple[str, list[Any]]]:
    return [
        (GROUP, OPTIONS),
        (NETWORK_GROUP.format(name="name"), NETWORK_OPTIONS),
        (PORTAL_GROUP, PORTAL_OPTIONS),
        (HARVEST_GROUP, HARVEST_OPTIONS),
        (RESERVATION_GROUP, RESERVATION_OPTIONS),
        (MAIL_GROUP, MAIL_OPTIONS),
        (CLOUD_GROUP, CLOUD_OPTIONS),
        (software.GROUP, software.OPTIONS),
    ]
