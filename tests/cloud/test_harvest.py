"""A job gives the only slot of a card to a desktop, twice, and goes on from its checkpoint."""

import json
import secrets
import time
from datetime import datetime
from pathlib import Path

import yaml

from nova_gpu.clients.broker import BrokerClient
from nova_gpu.clients.cloud import connect
from nova_gpu.planner.jobs import PARK_AT_KEY
from tests.cloud import cards, plugin, servers, stack
from tests.cloud.desktops import Desktop
from tests.cloud.services import until
from tests.support import ROOT

FLAVOR = "vgpu.t4-16q"
BALLAST_GB = 2
# The example job adds up its steps. One that started afresh would lose this.
FIRST_SUM = secrets.randbelow(10**9) + 1


def submit(folder):
    example = yaml.safe_load((ROOT / "etc/harvest/job.yaml").read_text())
    script = Path(__file__).with_name("job.sh").read_text()
    blanks = {
        "PROGRAM": example["write_files"][0]["content"],
        "FIRST_SUM": FIRST_SUM,
        "BALLAST_GB": BALLAST_GB,
    }
    for name, value in blanks.items():
        script = script.replace(f"@{name}@", str(value))
    (folder / "job.sh").write_text(script)
    options = ("--flavor", f"{FLAVOR}.harvest", "--image", stack.IMAGE)
    options += ("--user-data", folder / "job.sh")
    plugin.command("harvest", "submit", *options, "sums", user="bob")


def job_once(state):
    broker = BrokerClient(connect("bob"))

    def is_there():
        (job,) = broker.call("GET", "harvest", "jobs")["jobs"]
        return job["state"] == state and job

    return until(f"the job to be {state}", is_there)


def step_at_boot(server_id):
    """The step of the checkpoint from which the running job began."""
    servers.said(server_id, "job", 600)
    checkpoint = json.loads(servers.said(server_id, "checkpoint"))
    assert checkpoint["sum"] == FIRST_SUM + sum(range(checkpoint["step"]))
    assert servers.said(server_id, "vgpu") == cards.type_id("16Q")
    # Let it take some steps.
    time.sleep(2)
    return checkpoint["step"]


def last_action(server_id, name):
    """When Nova began this action, and the seconds that it took."""
    actions = servers.nova().instance_action
    action = next(each for each in actions.list(server_id) if each.action == name)

    def ends():
        found = [event["finish_time"] for event in actions.get(server_id, action.request_id).events]
        return all(found) and found

    began, ended = map(_timestamp, (action.start_time, max(until(f"{name} to end", ends))))
    return began, ended - began


def _timestamp(text):
    return datetime.fromisoformat(f"{text.rstrip('Z')}+00:00").timestamp()


def lend_the_slot(server_id):
    """Return the GB of the job's disk, and the seconds that Nova took to park and to resume it."""
    desktop = Desktop.request("alice", "big")

    job_once("noticed")
    server = servers.nova("bob").servers.get(server_id)
    assert server.status == "ACTIVE"
    park_at = _timestamp(server.metadata[PARK_AT_KEY])

    job_once("parked")
    assert servers.status(server_id) == "SHELVED_OFFLOADED"
    parked_at, park_s = last_action(server_id, "shelve")
    assert parked_at >= park_at
    (snapshot,) = stack.connect().image.images(name="sums-shelved")

    desktop.wait_until("ready")
    assert servers.said(desktop.server_id, "vgpu") == cards.type_id("16Q")
    desktop.command("release")

    job_once("running")
    _, resume_s = last_action(server_id, "unshelve")
    return snapshot.size / 2**30, park_s, resume_s


def test_a_job_is_parked_for_a_desktop_and_resumes_from_its_checkpoint(
    create_pool, tmp_path, figures
):
    create_pool("big", FLAVOR, "--maximum", "1", "--spares", "0")
    submit(tmp_path)
    server_id = job_once("running")["server_id"]
    assert step_at_boot(server_id) == 0

    small = lend_the_slot(server_id)
    first_step = step_at_boot(server_id)
    assert first_step > 0

    large = lend_the_slot(server_id)
    assert step_at_boot(server_id) > first_step

    for sizes in (small, large):
        figures.append("a disk of {:.2f} GB: {:.0f} s to park, {:.0f} s to resume".format(*sizes))
    more_gb, park_s, resume_s = (after - before for before, after in zip(small, large))
    assert more_gb >= BALLAST_GB
    figures.append(
        f"each GB: {park_s / more_gb:.1f} s to park, {resume_s / more_gb:.1f} s to resume"
    )
