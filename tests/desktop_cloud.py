"""The embedded cloud with a broker, guacd and live desktops, for tests and benchmarks."""

import contextlib
import time

from keystoneauth1 import session
from keystoneauth1.identity import v3

from nova_gpu.clients.broker import BrokerClient
from nova_gpu.clients.cloud import Cloud, explained
from nova_gpu.demo import cloud as embedded_cloud
from nova_gpu.demo.hosts import SimulatedHost
from nova_gpu.demo.site import POOLS_PROJECT
from nova_gpu.demo.sysfs import T4, Sysfs
from nova_gpu.layout.file import parse_layout
from nova_gpu.operations import flavor_sync

FLAVOR = "vgpu.t4-2q"
SLOTS_A_CARD = 8


class DesktopCloud:
    def __init__(self, embedded):
        self.embedded, self.site = embedded, embedded.site
        self.url = self.site.url("broker")
        self.admin = embedded.connect()
        self.http = self.admin.nova.client.session
        self.operator = BrokerClient(self.admin)

    def sign_in(self, user, project="demo"):
        domains = {"user_domain_id": "default", "project_domain_id": "default"}
        password = self.site.passwords[user]
        auth = v3.Password(
            self.site.url("keystone"),
            password=password,
            username=user,
            project_name=project,
            **domains,
        )
        return Cloud.from_session(session.Session(auth))

    def service(self, name, method, path, **arguments):
        """Call one as the admin."""
        answer = self.http.request(self.site.url(name) + path, method, **arguments)
        return answer.json() if answer.content else None

    def open_pool(self, name, **settings):
        defaults = {"project": POOLS_PROJECT, "flavor": FLAVOR, "image": embedded_cloud.IMAGE}
        body = {"name": name, "maximum": 2, "entitled_projects": ["demo"], **defaults, **settings}
        self.operator.call("POST", "pools", body=body)

    def pool(self, name):
        return self.operator.call("GET", "pools", name)["pool"]

    def servers(self):
        return self.admin.nova.servers.list(search_opts={"all_tenants": True})

    def until(self, condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            self.embedded.processes.check()
            assert time.monotonic() < deadline, self.embedded.processes.tail("broker")
            time.sleep(0.3)
        return found


@contextlib.contextmanager
def running(folder, cards=1, dropins=None, profile="2Q", hosts=1, shapes=()):
    """`dropins` holds more configuration, by project. Each host has that many `cards`."""
    for project, text in (dropins or {}).items():
        path = folder / f"etc/{project}/{project}.conf.d/70-test.conf"
        path.parent.mkdir(parents=True)
        path.write_text(text)
    layout, simulated = parse_layout(f"cards: [{{profile: {profile}}}]"), []
    for host in range(1, hosts + 1):
        sysfs = Sysfs(folder / ("sys" if host == 1 else f"sys-{host}"))
        for number in range(cards):
            sysfs.mdev(f"0000:{0x17 + number:02x}:00.0", T4)
        made = SimulatedHost(f"vdi-{host}", "", sysfs.root, layout)
        simulated.append(made.with_shapes(*shapes) if shapes else made)
    with embedded_cloud.running(folder, simulated, desktops=True) as embedded, explained():
        cloud, wishes = DesktopCloud(embedded), flavor_sync.SyncOptions(disk_gb=1, public=True)
        for step in flavor_sync.plan(cloud.admin, wishes)[0]:
            flavor_sync.apply(cloud.admin, step, wishes)
        yield cloud
