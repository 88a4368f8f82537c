"""Other users' text, in each format and in errors. A stand-in broker on loopback supplies it."""

import csv
import io
import json
import logging
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from cliff.display import DisplayCommandBase
from keystoneauth1 import session, token_endpoint

from nova_gpu.cli.base import CloudCommand, Command
from nova_gpu.cli.main import NovaGpu
from nova_gpu.clients.cloud import Cloud

FORMULA = "=cmd|' /C calc'!A0"
STEERING = "é\x1b[2J\x9b31m\u202e\r\x7f"
JOB = ("id", "name", "state", "since", "flavor", "server_id", "park_at", "reason")


@pytest.fixture
def command(monkeypatch):
    """Run a command against a broker that answers everything with `answer`."""
    answers = []

    class Broker(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(409 if "error" in answers[-1] else 200)
            self.end_headers()
            self.wfile.write(json.dumps(answers[-1]).encode())

    def command(answer, *words):
        answers.append(answer)
        monkeypatch.setattr(logging.root, "handlers", [])
        app = NovaGpu()
        app.stdout, app.stderr = io.StringIO(), io.StringIO()
        app.run(list(words))
        return app.stdout.getvalue() + app.stderr.getvalue()

    with HTTPServer(("127.0.0.1", 0), Broker) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        cloud = Cloud.from_session(session.Session(token_endpoint.Token(url, "token")))
        monkeypatch.setattr(CloudCommand, "connect", lambda _: cloud)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        level = logging.root.level
        yield command
        logging.root.setLevel(level)
        server.shutdown()


def jobs(*names):
    return {"jobs": [{**dict.fromkeys(JOB, "x"), "name": name, "since": -1} for name in names]}


def is_harmless(text):
    return text.replace("\n", "").isprintable()


@pytest.mark.parametrize("form", ["table", "csv", "value", "json", "yaml"])
def test_no_list_steers_a_terminal(command, form):
    shown = command(jobs(STEERING), "harvest", "list", "-f", form)
    assert "31m" in shown and is_harmless(shown)


@pytest.mark.parametrize("form", ["table", "shell", "value", "json", "yaml"])
def test_no_single_thing_steers_a_terminal(command, form):
    pool = {"pool": {"name": "lab", "description": STEERING}}
    shown = command(pool, "pool", "show", "lab", "-f", form)
    assert "31m" in shown and is_harmless(shown)


@pytest.mark.parametrize(("form", "load"), [("json", json.loads), ("yaml", yaml.safe_load)])
def test_json_and_yaml_give_the_true_text(command, form, load):
    rows = load(command(jobs(FORMULA, STEERING), "harvest", "list", "-f", form))
    assert [row["name"] for row in rows] == [FORMULA, STEERING]


@pytest.mark.parametrize("delimiter", ",;")
def test_a_spreadsheet_finds_no_formula(command, delimiter):
    names = (FORMULA, " +1", "@x", "-2", "a;=1", 'a;"=1', "\t=1", "\n=1")
    shown = command(jobs(*names), "harvest", "list", "-f", "csv", "-c", "id", "-c", "name")
    rows = list(csv.reader(io.StringIO(shown), delimiter=delimiter))
    assert len(rows) == 1 + len(names)
    assert not [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))]


def test_csv_leaves_numbers_and_plain_names_alone(command):
    shown = command(jobs("zoë-1"), "harvest", "list", "-f", "csv", "-c", "name", "-c", "since")
    assert shown.splitlines()[1] == '"zoë-1",-1'


def test_usage_is_as_safe(command):
    row = dict.fromkeys(("project", "project_id", "priority", "gpu_hours", "slot_hours"), "=1")
    assert command({"usages": [row]}, "usage", "-f", "csv").count('"\'=1"') == 5


def test_a_name_cannot_forge_a_row_but_a_lone_value_keeps_its_lines(command):
    assert command(jobs("a\nb"), "harvest", "list", "-f", "value").count("\n") == 1
    pool = {"pool": {"name": "lab", "timetable": "a\r\nb\nc"}}
    assert command(pool, "pool", "show", "lab", "-f", "value", "-c", "timetable") == "a\r\nb\nc\n"


def test_a_shell_reads_the_text_and_runs_none_of_it(command):
    text = '$(echo a) `echo b` \\" $HOME'
    script = command({"pool": {"description": text}}, "pool", "show", "lab", "-f", "shell")
    done = subprocess.run(["sh", "-c", script + 'printf %s "$description"'], capture_output=True)
    assert done.stdout.decode() == text


@pytest.mark.parametrize("options", [(), ("--debug",)])
def test_no_error_steers_a_terminal(command, options):
    refusal = {"error": {"code": "conflict", "message": f"{STEERING} is in use"}}
    shown = command(refusal, *options, "harvest", "list")
    assert "is in use" in shown and is_harmless(shown)


def test_every_command_prints_through_the_one_that_escapes():
    kinds = [entry.load() for _, entry in NovaGpu().command_manager]
    ours = [kind for kind in kinds if kind.__module__.startswith("nova_gpu.")]
    assert len(ours) > 30 and all(issubclass(kind, Command) for kind in ours)
    shown = [kind for kind in ours if issubclass(kind, DisplayCommandBase)]
    assert [kind for kind in shown if kind.produce_output is not Command.produce_output] == []
