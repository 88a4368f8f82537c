"""The broker's metrics. Every broker gives the same of pools and harvesting, from the database."""

from __future__ import annotations

import itertools
from typing import Iterator

import prometheus_client
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.registry import Collector, CollectorRegistry
from sqlalchemy.orm import Session

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Stage
from nova_gpu.broker.drains import metrics as drain_metrics
from nova_gpu.broker.harvest import report
from nova_gpu.broker.pools import sizing
from nova_gpu.broker.pools.state import read_in
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ConfigError
from nova_gpu.planner.jobs import TERMS


def serve(broker: Broker) -> None:
    host, port = broker.conf.gpu_broker.metrics_host, broker.conf.gpu_broker.metrics_port
    try:
        prometheus_client.start_http_server(port, host, registry(broker))
    except OSError as error:
        raise ConfigError(f"cannot listen on {host} port {port}: {error.strerror}") from error


def registry(broker: Broker) -> CollectorRegistry:
    found = CollectorRegistry()
    found.register(_Collector(broker.db))
    found.register(broker.viewer_metrics)
    return found


class _Collector(Collector):
    def __init__(self, db: Database) -> None:
        self._db = db

    def collect(self) -> list[Metric]:
        db = self._db
        own = [
            Gauge("nova_gpu_broker_paused", "1 while automatic actions are paused.", db.paused()),
            Gauge(
                "nova_gpu_broker_leaderless_seconds",
                "How long no broker has been running the pools.",
                max(db.leaderless_s(), 0),
            ),
        ]
        with db.reading() as session:
            hosts = [_card_changes(session), *drain_metrics.collect(session, db.clock())]
            return [*own, *_pools(db, session), *_harvest(session), *hosts]


def _pools(db: Database, session: Session) -> Iterator[Metric]:
    def gauge(name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"nova_gpu_pool_{name}", text, labels=["pool", *labels])

    desktops = gauge("desktops", "Desktops, by state. A spare is warm.", "state")
    maximum = gauge("maximum", "The most desktops that may hold a GPU.")
    wanted = gauge("spares_wanted", "The spares that the pool is after.")
    queue = gauge("queue_length", "Users who are waiting for a desktop.")
    waits = HistogramMetricFamily(
        "nova_gpu_login_wait_seconds", "From a request to a ready desktop.", labels=["pool"]
    )
    all_logins = figures.subjects(session, figures.LOGINS)
    for pool_state in read_in(db, session).pools:
        pool = pool_state.pool
        states = {
            "in_use": pool_state.counts().in_use,
            "spare": len(pool_state.ready_spares()),
            "starting": len(pool_state.coming_spares()),
            "shelved": sum(s.stage in (Stage.SHELVING, Stage.SHELVED) for s in pool_state.servers),
        }
        for state, count in states.items():
            desktops.add_metric([pool.name, state], count)
        maximum.add_metric([pool.name], pool_state.spec.maximum)
        wanted.add_metric([pool.name], sizing.spares_wanted(pool_state))
        queue.add_metric([pool.name], len(pool_state.queue()))
        logins = all_logins.get(pool.name, {})
        counts = itertools.accumulate(logins.get(bound, 0) for bound in figures.WAIT_BOUNDS)
        buckets = list(zip(figures.WAIT_BOUNDS, counts))
        waits.add_metric([pool.name], buckets, logins.get(figures.WAIT_SUM, 0))
    yield from (desktops, maximum, wanted, queue, waits)


def _card_changes(session: Session) -> Metric:
    text = "Changes of a card's shape, by how they ended."
    changes = Counter("nova_gpu_card_changes", text, labels=["result"])
    counted = figures.subjects(session, figures.CARD_CHANGES)
    for result in ("changed", "failed", "called-off"):
        changes.add_metric([result], counted.get(result, {}).get("", 0))
    return changes


def _harvest(session: Session) -> Iterator[Metric]:
    slots = Gauge("nova_gpu_harvest_slots", "The terms of the rule.", labels=["kind", "term"])
    for terms in report.rule(session):
        for term in TERMS:
            slots.add_metric([terms["kind"], term], terms[term])
    servers = Gauge("nova_gpu_harvest_servers", "Harvest servers, by state.", labels=["state"])
    for phase, count in report.phases(session).items():
        servers.add_metric([phase], count)
    actions = Counter("nova_gpu_harvest_actions", "Actions taken.", labels=["action", "reason"])
    for action, reasons in figures.subjects(session, figures.ACTIONS).items():
        for reason, total in reasons.items():
            actions.add_metric([action, reason], total)
    yield from (slots, servers, actions)
    yield Counter(
        "nova_gpu_harvest_recovered_gpu_seconds",
        "Time that harvest servers have run, in whole GPUs.",
        report.recovered_gpu_s(session),
    )
