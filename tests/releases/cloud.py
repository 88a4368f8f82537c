"""The installed release's API, conductor, scheduler, computes and Placement, in this process.

Nova's own functional fixtures stand in for Keystone, Glance, Neutron and the message queue.
"""

import contextlib
import functools
import io
import logging
import os
import sys
import uuid
from unittest import mock

import fixtures
import nova.conf
from keystoneauth1 import session, token_endpoint
from nova import context, test
from nova.tests import fixtures as nova_fixtures
from nova.tests.functional import fixtures as functional_fixtures
from oslo_config import cfg
from oslo_config import fixture as config_fixture

from nova_gpu.agent import main as agent
from nova_gpu.cli.main import NovaGpu
from nova_gpu.clients.cloud import Cloud
from nova_gpu.layout.novaconf import installed_release
from nova_gpu.operations import flavor_sync
from nova_gpu.placement import schema

RELEASE = installed_release()
CONF = nova.conf.CONF
# One of the images of Nova's fake Glance.
IMAGE = "155d900f-4e14-4e4c-a73d-069cbf4541e6"

# What an operator has before nova-gpu. Room for everything else leaves GPUs the only limit.
_NOVA_CONF = """
[DEFAULT]
cpu_allocation_ratio = 100
ram_allocation_ratio = 100
disk_allocation_ratio = 100
[quota]
driver = nova.quota.NoopQuotaDriver
[wsgi]
api_paste_config = {prefix}/etc/nova/api-paste.ini
[placement]
auth_type = admin_token
endpoint = {placement}
token = admin
[gpu_scheduler]
snapshot_interval = {snapshot_interval}
snapshot_wait = 60
"""


class NovaCloud(contextlib.ExitStack):
    """Nothing of nova-gpu is set here: each service reads what `layout render` wrote for it."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.hosts = {}
        self.notes = ""
        self.case = test.TestCase("setUp")
        self._controller = folder / "controller"
        self._etc = None
        self._computes = {}
        self._agents = {}
        self._log = _Log()

    def start(self, *hosts, **options):
        """Bring the cloud up, publish the cards and create their flavors."""
        self.start_nova(*hosts, **options)
        self.publish()
        self.sync_flavors()

    def start_nova(self, *hosts, snapshot_interval=0, plugin=True):
        self._plugin = plugin
        self.hosts = {host.name: host for host in hosts}
        self._set_up_fixtures()
        placement = self._start_placement()
        text = _NOVA_CONF.format(
            prefix=sys.prefix, placement=placement, snapshot_interval=snapshot_interval
        )
        _write_nova_conf(self._controller, text)
        for host in hosts:
            host.install(self)
            _write_nova_conf(self.etc(host), f"{text}[DEFAULT]\nhost = {host.name}\n{host.conf}")
            self.render(host, "compute", self.etc(host))
            self.render(host, "controller", self._controller)
        if not plugin:
            self._switch_plugin_off()
        self._read(self._controller)
        self.case.flags(transport_url=self.case.cell_mappings["cell1"].transport_url)
        self.case.start_service("conductor")
        self.case.start_service("scheduler")
        self.api = self._start_api(placement)
        for host in hosts:
            self._start_compute(host)

    def etc(self, host):
        return self.folder / host.name / "etc"

    def patch(self, target, new):
        self.case.useFixture(fixtures.MonkeyPatch(target, new))

    def render(self, host, role, etc):
        arguments = ["layout", "render", "--write", f"--nova-release={RELEASE}"]
        arguments += [f"--role={role}", f"--output-dir={etc}"]
        layout = self.folder / "layout.yaml"
        text = host.layout if host else ""
        layout.write_text(text if "pci_in_placement" in text else f"pci_in_placement: true\n{text}")
        arguments.append(f"--layout={layout}")
        if role == "controller":
            arguments.append(f"--nova-conf={etc}/nova/nova.conf")
        if host:
            arguments += [f"--node-name={host.name}"]
            arguments += [f"--{key.replace('_', '-')}={v}" for key, v in host.source.items()]
        app = NovaGpu()
        app.stdout, app.stderr = io.StringIO(), io.StringIO()
        with mock.patch.dict(os.environ, host.environment if host else {}), _own_logging():
            status = app.run(arguments)
        assert status == 0, app.stderr.getvalue()
        self.notes += app.stderr.getvalue()

    def publish(self):
        """One round of each host's agent, configured as `nova-gpu-agent` would be."""
        for host in self.hosts.values():
            if host.name not in self._agents:
                self._agents[host.name] = self._agent(host)
            with mock.patch.dict(os.environ, host.environment):
                self._agents[host.name].poll()

    def sync_flavors(self):
        wishes = flavor_sync.SyncOptions(disk_gb=1, public=True)
        steps, self.flavor_notes = flavor_sync.plan(self.api, wishes)
        for step in steps:
            flavor_sync.apply(self.api, step, wishes)
        self.flavors = {step.flavor.name: dict(step.flavor.extra_specs) for step in steps}
        self.flavors = {
            n: specs for n, specs in self.flavors.items() if "gpu:priority" not in specs
        }

    def add_flavor(self, name, extra_specs):
        flavor = self.api.nova.flavors.create(name, ram=512, vcpus=1, disk=1)
        if extra_specs:
            flavor.set_keys(extra_specs)
        return name

    def boot(self, flavor, count=1):
        """Return the servers, all running, each of which the plugin placed."""
        servers = self.try_boot(flavor, count)
        assert [(s.status, _fault(s)) for s in servers] == [("ACTIVE", None)] * count
        if self._plugin:
            chosen = [m.split()[2].rstrip(",") for m in self._log.messages if " chose " in m]
            assert sorted(chosen) == sorted(host_of(server) for server in servers)
        return servers

    def refusal(self, flavor, count=1):
        """See the scheduler refuse, and return what the plugin logged of it, if it was asked."""
        for server in self.try_boot(flavor, count):
            assert server.status == "ERROR"
            assert _fault(server).startswith("No valid host was found")
        return "\n".join(self._log.messages)

    def try_boot(self, flavor, count=1):
        """Casts are calls here, so each server has come to rest when the API answers."""
        self._log.messages.clear()
        name = uuid.uuid4().hex
        found = next(f for f in self.api.flavors() if f.name == flavor)
        self.api.nova.servers.create(name, IMAGE, found, min_count=count, nics="none")
        # The plugin logs its own failures and lets Nova carry on.
        assert self._log.warnings == []
        servers = self.api.nova.servers.list(search_opts={"name": name})
        assert len(servers) == count
        return [self.api.nova.servers.get(server.id) for server in servers]

    def cards_of(self, server):
        """The addresses that the hypervisor was told to attach."""
        return self.hosts[host_of(server)].cards_of(server)

    def mark_sick(self, host, address, sick=True):
        placement = self.api.placement
        (provider,) = placement.providers(name=schema.card_provider_name(host.name, address))
        url = f"/resource_providers/{provider['uuid']}/traits"
        placement.put(f"/traits/{schema.SICK}")
        body = placement.get(url)
        traits = set(body["traits"]) - {schema.SICK} | ({schema.SICK} if sick else set())
        placement.put(url, {**body, "traits": sorted(traits)})

    def totals(self, host):
        """Nova's inventory of a host, summed over its tree."""
        placement, totals = self.api.placement, {}
        (root,) = placement.providers(name=host.name)
        for provider in placement.providers(in_tree=root["uuid"]):
            stock = placement.get(f"/resource_providers/{provider['uuid']}/inventories")
            for name, inventory in stock["inventories"].items():
                totals[name] = totals.get(name, 0) + inventory["total"]
        return totals

    def novas_log(self):
        return self.case.stdlog.logger.output

    def run_periodic_tasks(self):
        for compute in self._computes.values():
            compute.manager.reportclient.clear_provider_cache()
            compute.manager.update_available_resource(context.get_admin_context())

    @contextlib.contextmanager
    def reading(self, etc):
        """Nova has one configuration a process, so its services take turns."""
        before = self._etc
        self._read(etc)
        try:
            yield
        finally:
            self._read(before)

    def _read(self, etc):
        self._etc = etc
        CONF(_config_arguments(etc), project="nova", default_config_files=[])

    def _set_up_fixtures(self):
        case = self.case
        case.REQUIRES_LOCKING = True
        self.callback(self._tear_down)
        case.setUp()
        case.flags(instances_path=str(self.folder))
        # It would look in this machine's /sys. No spec here names a card that has VFs.
        self.patch("nova.pci.utils.is_physical_function", lambda *address: False)
        # A failed build stays in BUILD: with calls for casts, trying another host would deadlock.
        self.patch("nova.conductor.api.ComputeTaskAPI.build_instances", mock.Mock())
        case.useFixture(nova_fixtures.SpawnIsSynchronousFixture())
        case.useFixture(nova_fixtures.NeutronFixture(case))
        if RELEASE >= 24:
            case.useFixture(nova_fixtures.CastAsCallFixture(case))
            case.useFixture(nova_fixtures.NotificationFixture(case))
            case.useFixture(nova_fixtures.RealPolicyFixture())
        else:
            from nova.tests.unit import cast_as_call, fake_notifier, policy_fixture

            case.useFixture(cast_as_call.CastAsCall(case))
            case.useFixture(policy_fixture.RealPolicyFixture())
            fake_notifier.stub_notifier(case)
            case.addCleanup(fake_notifier.reset)
        if hasattr(nova_fixtures, "GlanceFixture"):
            case.useFixture(nova_fixtures.GlanceFixture(case))
        else:
            from nova.tests.unit.image import fake

            fake.stub_out_image_service(case)
            case.addCleanup(fake.FakeImageService_reset)
        logger = logging.getLogger("nova_gpu")
        logger.addHandler(self._log)
        self.callback(logger.removeHandler, self._log)

    def _tear_down(self):
        """The test case is only a holder of Nova's fixtures, and no runner cleans up after it."""
        with contextlib.ExitStack() as stack:
            for function, arguments, keywords in self.case._cleanups:
                stack.callback(function, *arguments, **keywords)

    def _start_placement(self):
        etc = self.folder / "placement"
        self.render(None, "placement", etc)
        conf = self.case.useFixture(config_fixture.Config(cfg.ConfigOpts()))
        placement = self.case.useFixture(functional_fixtures.PlacementFixture(conf_fixture=conf))
        conf.conf([f"--config-dir={etc}/placement/placement.conf.d"], default_config_files=[])
        return placement.endpoint

    def _switch_plugin_off(self):
        (path,) = self._controller.glob("nova/nova.conf.d/*-controller.conf")
        path.write_text(path.read_text().replace("GpuFilter,", ""))

    def _start_api(self, placement):
        admin = self.case.useFixture(nova_fixtures.OSAPIFixture(api_version="v2.1")).admin_api
        headers = {
            "X-Auth-User": "admin",
            "X-Auth-Project-Id": admin.project_id,
            "X-Roles": "reader,member,admin",
        }
        catalog = _Catalog({"compute": admin.base_url, "placement": placement})
        return Cloud.from_session(session.Session(catalog, additional_headers=headers))

    def _start_compute(self, host):
        with self.reading(self.etc(host)), host.starting(self), _own_identity():
            compute = self.case.start_service("compute", host=host.name)
        CONF.clear_override("host")  # Nova's fixture sets it for every service.
        for name in ("build_and_run_instance", "terminate_instance", "update_available_resource"):
            setattr(compute.manager, name, self._as(host, getattr(compute.manager, name)))
        self._computes[host.name] = compute

    def _as(self, host, method):
        @functools.wraps(method)
        def call(*arguments, **keywords):
            with self.reading(self.etc(host)):
                return method(*arguments, **keywords)

        return call

    def _agent(self, host):
        path = self.etc(host) / "agent.conf"
        options = {**host.source, **host.secrets, "node_name": host.name}
        path.write_text("[gpu_agent]\n" + "".join(f"{k} = {v}\n" for k, v in options.items()))
        arguments = [*_config_arguments(self.etc(host)), f"--config-file={path}"]
        (built,) = agent.build_agents(agent.load_configuration(arguments))
        self.case.addCleanup(built.close)
        return built


def host_of(server):
    return getattr(server, "OS-EXT-SRV-ATTR:host")


def domain_of(server):
    return getattr(server, "OS-EXT-SRV-ATTR:instance_name")


def _fault(server):
    return server.to_dict().get("fault", {}).get("message")


def _write_nova_conf(etc, text):
    (etc / "nova/nova.conf.d").mkdir(parents=True)
    (etc / "nova/nova.conf").write_text(
        f"{text}\n[compute]\nprovider_config_location = {etc}/nova/provider_config\n"
    )


def _config_arguments(etc):
    return [f"--config-file={etc}/nova/nova.conf", f"--config-dir={etc}/nova/nova.conf.d"]


def _own_identity():
    """From Nova 27 on a node keeps its UUID in a file, which all would share here."""
    if RELEASE < 27:
        return contextlib.nullcontext()
    return mock.patch("nova.virt.node.get_local_node_uuid", return_value=str(uuid.uuid4()))


@contextlib.contextmanager
def _own_logging():
    """cliff adds a handler to the root logger, and turns on debugging there."""
    root = logging.getLogger()
    with mock.patch.object(root, "handlers", []), contextlib.ExitStack() as stack:
        stack.callback(root.setLevel, root.level)
        yield


class _Catalog(token_endpoint.Token):
    def __init__(self, endpoints):
        super().__init__(None, "admin")
        self._endpoints = endpoints

    def get_endpoint(self, session, service_type=None, **query):
        return self._endpoints.get(service_type)


class _Log(logging.Handler):
    def __init__(self):
        super().__init__(logging.INFO)
        self.messages = []
        self.warnings = []

    def emit(self, record):
        serious = record.levelno >= logging.WARNING
        (self.warnings if serious else self.messages).append(self.format(record))
