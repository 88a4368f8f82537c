"""A real broker in the test's own process, whose loop goes round only when the test says so."""

import contextlib
import threading
import time
from unittest import mock

from keystoneauth1 import session
from sqlalchemy import select
from werkzeug.serving import make_server

from nova_gpu.broker import config, setup
from nova_gpu.broker.api.app import Api, with_tokens
from nova_gpu.broker.harvest import server_cache
from nova_gpu.broker.loop import Loop
from nova_gpu.broker.portal.app import Portal
from nova_gpu.broker.service import Broker
from nova_gpu.clients.broker import BrokerClient
from nova_gpu.clients.cloud import Cloud


class ManualBroker:
    def __init__(self, rig, folder):
        self.rig, self.site, self.skew_s = rig, rig.embedded.site, 0
        (folder / "own.conf").write_text(
            f"[database]\nconnection = sqlite:///{folder}/db\nsqlite_synchronous = false\n"
            f"[gpu_broker]\nkey_file = {folder}/key\n"
        )
        files = (self.site.etc / "nova-gpu/broker.conf", folder / "own.conf")
        conf = config.load([f"--config-file={path}" for path in files])
        setup.initialise(conf)
        self.broker = Broker.from_conf(conf)
        self.broker.db.clock = lambda: time.time() + self.skew_s
        self.database_file, self._loop = folder / "db", Loop(self.broker)
        portal = Portal(self.broker, with_tokens(self.broker, Api(self.broker)))
        self.server = make_server("127.0.0.1", 0, portal)
        self.url = f"http://127.0.0.1:{self.server.port}"

    def client(self, auth):
        return BrokerClient(Cloud.from_session(session.Session(auth)), self.url)

    def service(self, name, method, path, **arguments):
        """Call one as the admin."""
        http = self.rig.nova.client.session
        answer = http.request(self.site.url(name) + path, method, **arguments)
        return answer.json() if answer.content else None

    def rows(self, table):
        with self.broker.db.reading() as reading:
            return reading.scalars(select(table)).all()

    def go_round(self):
        """Make one pass, with a plan."""
        self.skew_s += self.broker.conf.gpu_harvest.interval
        self._loop._planning._took_s = 0  # Or it would rest after a slow plan.
        self._loop.once()
        self._loop.wait()

    def until(self, condition):
        for _ in range(100):
            self.go_round()
            if condition():
                return
            time.sleep(0.3)
        raise AssertionError(self.rig.embedded.processes.tail("nova"))


@contextlib.contextmanager
def running(rig, folder):
    manual = ManualBroker(rig, folder)
    manual.broker.conf.set_override("interval", 1, "gpu_harvest")
    thread = threading.Thread(target=manual.server.serve_forever, args=[0.05])
    thread.start()
    try:
        # Its clock runs far ahead of Nova's, and it must still ask for every change.
        with mock.patch.object(server_cache, "_OVERLAP_S", 86400):
            yield manual
    finally:
        manual.server.shutdown()
        thread.join()
        manual.server.server_close()
