"""Whole `select_destinations` calls, and the plugin's refresh, against real Placement.

Placement runs in a thread, over HTTP on loopback and SQLite, with the settings that we generate.
"""

import contextlib
import gc
import json
import logging
import statistics
import threading
import time
import tracemalloc
import uuid

from nova import context, objects, rpc
from nova.db import migration
from nova.db.api import api as api_db
from nova.db.main import api as main_db
from nova.scheduler import manager
from oslo_config import cfg
from osprofiler import opts as profiler_opts
from placement import conf as placement_conf
from placement import db_api, deploy
from placement.db.sqlalchemy import models
from werkzeug.serving import make_server

from benchmarks import scheduler_hosts as simulated
from benchmarks import scheduler_workers
from benchmarks.scheduler_hosts import CONF
from nova_gpu.layout import settings
from nova_gpu.model import resource_names
from nova_gpu.model.layout import Layout
from nova_gpu.placement import client, schema
from nova_gpu.placement.snapshot import SnapshotReader
from nova_gpu.scheduler import encoding
from nova_gpu.scheduler.indexed import DemandTracker

_NOVA_CONF = """
[DEFAULT]
transport_url = fake:/
[placement]
auth_type = admin_token
endpoint = http://127.0.0.1:{port}
token = admin
"""


def measure(folder, count, rounds, stock_settings):
    """Half of the hosts pass cards through, and half have vGPUs."""
    hosts = simulated.gpu_hosts("pci", count // 2) + simulated.gpu_hosts("vgpu", count - count // 2)
    paths = []
    with serving(folder, hosts, paths.append) as nova_conf:
        admin = _nova(folder, hosts)
        ours = manager.SchedulerManager()
        with stock_settings():
            stock = manager.SchedulerManager()
        for each in (ours, stock):
            # As computes report; otherwise each request would ask the database for every host.
            for host in hosts:
                each.update_instance_info(admin, host.name, objects.InstanceList(objects=[]))
        result = {"placement_hosts": count, **_refresh(count), **_workers(nova_conf, count, paths)}
        requests = {"pci": ("pci", 1), "vgpu": ("vgpu", 1), "cpu_only": ("vgpu", 0)}
        for name, arguments in requests.items():
            times = [
                [_select(each, admin, simulated.request(*arguments)) for each in (stock, ours)]
                for _ in range(rounds + 1)
            ][1:]
            result[f"select_{name}_stock_ms"] = round(1000 * statistics.median(s for s, _ in times))
            result[f"select_{name}_ratio"] = round(statistics.median(o / s for s, o in times), 2)
    return {"select_ratio": max(result[f"select_{name}_ratio"] for name in requests), **result}


def _select(scheduler, admin, spec):
    """The CPU time of the scheduler and of Placement together, with the claim."""
    gc.collect()
    began = time.process_time()
    scheduler.select_destinations(
        admin,
        spec_obj=spec,
        instance_uuids=[spec.instance_uuid],
        return_objects=True,
        return_alternates=True,
    )
    spent = time.process_time() - began
    scheduler.placement_client.delete_allocation_for_instance(admin, spec.instance_uuid, force=True)
    return spent


class _Recorder:
    """Answers a second reading from memory, so that Placement's own heap is not counted."""

    def __init__(self, real):
        self._real, self._answers = real, {}

    def get(self, path, **query):
        key = path, *query.items()
        if key not in self._answers:
            self._answers[key] = json.dumps(self._real.get(path, **query))
        return json.loads(self._answers[key])

    providers = client.PlacementClient.providers


def _refresh(count):
    """What one refresh costs Placement, the worker that reads, and then each worker."""
    real = client.from_conf(CONF, timeout_s=600)
    own, both = time.thread_time(), time.process_time()
    content = encoding.encode(SnapshotReader(real).read())
    own, both = time.thread_time() - own, time.process_time() - both
    decoder, tracker, taking = encoding.Decoder(), DemandTracker(), []
    for _ in ("every host is new", "no host has changed"):
        began = time.thread_time()
        digested = tracker.digest(decoder.decode(content))
        taking.append(time.thread_time() - began)
    if len(digested.views) != count:
        raise RuntimeError(f"the snapshot has {len(digested.views)} hosts of {count}")
    reader = SnapshotReader(_Recorder(real))
    reader.read()
    gc.collect()
    tracemalloc.start()
    decoder = encoding.Decoder()
    digested = DemandTracker().digest(decoder.decode(encoding.encode(reader.read())))
    gc.collect()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return {
        "refresh_placement_cpu_s": round(both - own, 2),
        "refresh_reader_cpu_s": round(own, 2),
        "refresh_worker_cpu_s": round(taking[0], 2),
        "refresh_worker_unchanged_cpu_s": round(taking[1], 2),
        "refresh_shared_mb": round(len(content) / 2**20, 1),
        "refresh_kept_mb": round(kept / 2**20, 1),
        "refresh_peak_mb": round(peak / 2**20, 1),
    }


def _workers(nova_conf, count, paths):
    """Placement's CPU time to give eight workers their snapshots, over that for one."""
    result, spent_s = {}, []
    for name, workers in (("1_worker", 1), ("8_workers", 8)):
        paths.clear()
        cpu_s, period_s = scheduler_workers.run(nova_conf, count, workers)
        spent_s.append(cpu_s)
        result[f"refresh_{name}_calls"] = len(paths)
        result[f"refresh_{name}_period_s"] = round(period_s, 1)
    return {**result, "refresh_8_workers_ratio": round(spent_s[1] / spent_s[0], 2)}


@contextlib.contextmanager
def serving(folder, hosts, on_call=lambda path: None):
    """Run Placement with these hosts in it, and yield the part of nova.conf that reaches it."""
    path = folder / "placement.conf"
    path.write_text(settings.placement_files(Layout())[settings.PLACEMENT_FILE])
    conf = cfg.ConfigOpts()
    placement_conf.register_opts(conf)
    conf.set_override("connection", f"sqlite:///{folder}/placement.sqlite", "placement_database")
    conf.set_override("sync_on_startup", True, "placement_database")
    conf.set_override("auth_strategy", "noauth2", "api")
    conf([], default_config_files=[str(path)], default_config_dirs=[])
    db_api.configure(conf)
    application = deploy.loadapp(conf)
    _fill_placement(hosts)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)

    def observed(environ, start_response):
        on_call(environ["PATH_INFO"])
        return application(environ, start_response)

    server = make_server("127.0.0.1", 0, observed)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    nova_conf = _NOVA_CONF.format(port=server.port)
    simulated.configure_nova(nova_conf)
    try:
        yield nova_conf
    finally:
        server.shutdown()


def _fill_placement(hosts):
    """Straight into its tables, since the API would take a quarter of an hour."""
    providers, inventories, traits, allocations = [], [], [], []

    def add(name, key, parent, stock, names=()):
        number = len(providers) + 1
        root = providers[parent - 1]["root_provider_id"] if parent else number
        tree = {"root_provider_id": root, "parent_provider_id": parent}
        providers.append({"id": number, "uuid": key or str(uuid.uuid4()), "name": name, **tree})
        inventories.extend((number, kind, total) for kind, (total, _) in stock.items())
        allocations.extend((number, kind, used) for kind, (_, used) in stock.items() if used)
        traits.extend((number, trait) for trait in names)
        return number

    def publish(name, parent, record):
        stock = {kind: (total, 0) for kind, total in record.numbers.items()}
        return add(name, None, parent, stock, record.traits)

    for host in hosts:
        stock = {kind: (each.capacity, each.used) for kind, each in host.stock.items()}
        root = add(host.name, host.uuid, None, stock, ["OWNER_NOVA"])
        record = schema.encode_host(host.hypervisor, host.heartbeat)
        anchor = publish(schema.host_provider_name(host.name), root, record)
        for p in host.providers.values():
            stock = {p.resource_class: (p.capacity, p.used)}
            add(
                f"{host.name}_{p.card}",
                p.uuid,
                root,
                stock,
                [resource_names.card_trait(p.card), "OWNER_NOVA"],
            )
            name = schema.card_provider_name(host.name, p.card)
            publish(name, anchor, schema.encode_card(host.cards[p.card]))

    with db_api.get_placement_engine().begin() as database:

        def insert(model, rows):
            database.execute(model.__table__.insert(), rows)

        def ids(model, names):
            known = {row.name: row.id for row in database.execute(model.__table__.select())}
            new = {name: n for n, name in enumerate(sorted(names - known.keys()), 10000)}
            insert(model, [{"id": number, "name": name} for name, number in new.items()])
            return {**known, **new}

        classes = ids(models.ResourceClass, {kind for _, kind, _ in inventories})
        trait_ids = ids(models.Trait, {trait for _, trait in traits})
        limits = {"reserved": 0, "min_unit": 1, "step_size": 1, "allocation_ratio": 1.0}

        def row(provider, kind, **more):
            return {"resource_provider_id": provider, "resource_class_id": classes[kind], **more}

        insert(models.ResourceProvider, providers)
        insert(
            models.Inventory, [row(p, k, total=n, max_unit=n, **limits) for p, k, n in inventories]
        )
        insert(
            models.Allocation, [row(p, k, used=n, consumer_id=str(p)) for p, k, n in allocations]
        )
        insert(
            models.ResourceProviderTrait,
            [{"resource_provider_id": p, "trait_id": trait_ids[trait]} for p, trait in traits],
        )


def _nova(folder, hosts):
    for group, name in (("api_database", "api"), ("database", "cell")):
        CONF.set_override("connection", f"sqlite:///{folder}/{name}.sqlite", group)
        CONF.set_override("sqlite_synchronous", False, group)
    profiler_opts.set_defaults(CONF)
    rpc.set_defaults(control_exchange="nova")
    rpc.init(CONF)
    main_db.configure(CONF)
    api_db.configure(CONF)
    admin = context.get_admin_context()
    migration.db_sync(database="api")
    migration.db_sync()
    objects.CellMapping(
        admin,
        uuid=str(uuid.uuid4()),
        name="cell",
        transport_url="fake:/",
        database_connection=CONF.database.connection,
    ).create()
    for host in hosts:
        service = {"host": host.name, "binary": "nova-compute", "topic": "compute"}
        service["version"] = objects.service.SERVICE_VERSION
        main_db.service_create(admin, {**service, "uuid": str(uuid.uuid4()), "report_count": 0})
        node = simulated.compute_node(host)
        node._context, node.mapped = admin, 1
        node.create()
    return admin
