"""The nova-gpu-broker command."""

from __future__ import annotations

import asyncio
import logging
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import Sequence

from oslo_config import cfg
from oslo_log import log

from nova_gpu.broker import config, metrics, server
from nova_gpu.broker.api.app import Api, with_tokens
from nova_gpu.broker.key_watch import KeyWatch
from nova_gpu.broker.loop import Loop
from nova_gpu.broker.portal import libraries
from nova_gpu.broker.portal.app import Portal
from nova_gpu.broker.service import Broker
from nova_gpu.errors import NovaGpuError

LOG = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None, listener: socket.socket | None = None) -> int:
    try:
        conf = config.load(sys.argv[1:] if argv is None else argv)
        log.setup(conf, config.PROJECT)
        # It logs the path of a request that it retries, and a webhook's path is a secret.
        logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)
        broker = Broker.from_conf(conf)
        if conf.gpu_broker.metrics_port is not None:
            metrics.serve(broker)
        asyncio.run(_serve(broker, listener or server.listen(conf)))
    except (NovaGpuError, cfg.Error) as error:
        print(f"nova-gpu-broker: {error}", file=sys.stderr)
        return 1
    return 0


async def _serve(broker: Broker, listener: socket.socket) -> None:
    for library in libraries.missing():
        LOG.warning("The portal lacks %s until you run `%s`", library.package, libraries.COMMAND)
    signalled, stop = asyncio.Event(), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    key_watch = KeyWatch(broker.db, broker.vault, Path(broker.conf.gpu_broker.key_file))
    key_watch.once()
    threads = [threading.Thread(target=each.run, args=[stop]) for each in (Loop(broker), key_watch)]
    async with server.serving(broker, Portal(broker, with_tokens(broker, Api(broker))), listener):
        for thread in threads:
            thread.start()
        LOG.info("Listening on %s port %d", *listener.getsockname()[:2])
        await signalled.wait()
    stop.set()
    broker.nudge.set()
    for thread in threads:
        thread.join()
