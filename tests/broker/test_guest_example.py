import http.server
import json
import subprocess
import sys
import threading
from pathlib import Path

import yaml

from nova_gpu.display import userdata
from nova_gpu.planner.jobs import PARK_AT_KEY

EXAMPLE = Path(__file__).parents[2] / "etc/harvest/job.yaml"


class Metadata(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"meta": {PARK_AT_KEY: "2027-01-04T12:00:00Z"}}).encode())


def test_the_job_checkpoints_on_notice_and_goes_on_after_losing_power(tmp_path):
    assert userdata.alone(EXAMPLE.read_bytes())
    script = yaml.safe_load(EXAMPLE.read_text())["write_files"][0]["content"]
    with http.server.HTTPServer(("127.0.0.1", 0), Metadata) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"

        def start(steps):
            environment = {"STATE_DIRECTORY": tmp_path, "STEPS": str(steps), "METADATA_URL": url}
            command = [sys.executable, "-c", script]
            return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

        with start(600) as first:
            saved = int(first.stdout.readline().split()[-1])
            first.kill()
        assert 0 < saved < 600
        with start(saved + 2) as second:
            assert int(second.communicate()[0].split()[3]) > saved
        server.shutdown()
    state = json.loads((tmp_path / "checkpoint.json").read_text())
    assert (second.returncode, state) == (0, {"step": saved + 2, "sum": sum(range(saved + 2))})
