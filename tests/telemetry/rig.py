"""Sources that a test steers, and ways to look at what comes out."""

import contextlib
import io
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from nova_gpu.cli.main import NovaGpu
from nova_gpu.telemetry.exporters import prometheus
from nova_gpu.telemetry.monitor import Monitor
from nova_gpu.telemetry.poller import Poller
from nova_gpu.telemetry.source import Sample, Settings, Source

CARD = "0000:3b:00.0"
MIB, GIB = 2**20, 2**30


class Given(Source):
    """Gives `readings` at every poll, and `xids` once."""

    def __init__(self, *readings, before=lambda: None):
        super().__init__(Settings())
        self.readings, self.xids, self.before, self.calls = list(readings), [], before, 0

    def read(self, cards):
        self.calls += 1
        self.before()
        xids, self.xids = self.xids, []
        return Sample(self.readings, xids)


def monitor_of(*sources, timeout_s=60, **options):
    named = {f"source{number}": source for number, source in enumerate(sources)}
    return Monitor(Poller(named, timeout_s), "node", **options)


class Series:
    """Prometheus text as its own client reads it. Names go without their prefix."""

    def __init__(self, text):
        self.samples = [
            s for family in text_string_to_metric_families(text) for s in family.samples
        ]

    @classmethod
    def of(cls, monitor):
        return cls(prometheus.text([monitor.report()]).decode())

    def all(self, name, **labels):
        named = (sample for sample in self.samples if sample.name == f"nova_gpu_{name}")
        return [sample for sample in named if labels.items() <= sample.labels.items()]

    def value(self, name, **labels):
        found = self.all(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None


def run(*arguments):
    """nova-gpu in this process: its status, its output and its messages."""
    app = NovaGpu()
    app.stdout, app.stderr = io.StringIO(), io.StringIO()
    app.configure_logging = lambda: None
    app.LOG = SimpleNamespace(error=lambda e: app.stderr.write(str(e)), debug=lambda *_: None)
    with contextlib.redirect_stderr(app.stderr):
        status = app.run([str(argument) for argument in arguments])
    return status, app.stdout.getvalue(), app.stderr.getvalue()


def metrics(*arguments):
    status, out, messages = run("metrics", *arguments)
    assert status == 0, messages
    return Series(out)
