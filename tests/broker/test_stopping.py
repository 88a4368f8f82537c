"""The real program ends when it is told to."""

import subprocess
import sys
from pathlib import Path

import requests

from nova_gpu.broker import config, setup
from nova_gpu.demo.loopback import free_port
from tests.support import until


def test_it_ends_after_a_request_with_memcached_configured(tmp_path):
    port, closed, path = free_port(), free_port(), tmp_path / "broker.conf"
    path.write_text(f"""[database]
connection = sqlite:///{tmp_path}/db
[gpu_broker]
key_file = {tmp_path}/key
bind_port = {port}
[keystone_authtoken]
memcached_servers = 127.0.0.1:{closed}
auth_type = password
auth_url = http://127.0.0.1:{closed}/v3
user_id = broker
password = secret
project_id = service
""")
    setup.initialise(config.load([f"--config-file={path}"]))
    program, log = Path(sys.executable).with_name("nova-gpu-broker"), tmp_path / "log"
    with log.open("w") as output:
        broker = subprocess.Popen([program, f"--config-file={path}"], stdout=output, stderr=output)
    try:
        until(lambda: "Listening" in log.read_text() or broker.poll() is not None)
        assert requests.get(f"http://127.0.0.1:{port}/v1", timeout=60).ok, log.read_text()
        broker.terminate()
        assert broker.wait(30) == 0
    finally:
        broker.kill()
        broker.wait()
