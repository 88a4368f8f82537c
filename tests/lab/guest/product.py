"""nova-gpu's own code, run in a guest from the checkout."""

import contextlib
import json
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from unittest import mock

from nova_gpu.discovery import Source, load_driver
from nova_gpu.discovery.cards import find_cards
from nova_gpu.errors import DiscoveryError
from nova_gpu.hardware import libvirt
from tests.lab.guest import hypervisor, system

# Emulation on a busy machine is slow.
PATIENCE_S = 300

# The agent wants credentials before it starts. Nothing connects with them.
_PREAMBLE = f"[placement]\nauth_type = none\n[gpu_agent]\ntimeout = {PATIENCE_S}\n"


def discover(driver, **source):
    hypervisor.settle()
    with contextlib.closing(load_driver(driver, Source(timeout_s=PATIENCE_S, **source))) as loaded:
        (host,) = loaded.discover()
    return host


def cards_from_libvirt_alone(uri, extra_cards=()):
    """What a remote agent finds, since it has no sysfs with which to complete libvirt's answer."""
    hypervisor.settle()
    with libvirt.connect(uri) as connection:
        return find_cards(libvirt.read_bus(connection), extra_cards)


def agent_poll(nova_conf):
    """The hypervisor and the cards' facts that an agent with this nova.conf would publish."""
    from nova_gpu.agent import main

    hypervisor.settle()
    recorder = mock.patch("nova_gpu.agent.service.Publisher", autospec=True)
    with recorder as publisher, tempfile.NamedTemporaryFile("w") as file:
        publisher.return_value.publish.return_value = 0
        file.write(_PREAMBLE + nova_conf)
        file.flush()
        if main.main(["--once", "--config-file", file.name]):
            raise RuntimeError("the agent failed; the guest's console log says why")
    kind, cards, *_ = publisher.return_value.publish.call_args.args
    return kind, {card.address: card for card in cards}


def command(*arguments):
    """The rows that `nova-gpu` prints."""
    hypervisor.settle()
    return json.loads(system.run(sys.executable, "/mnt/env/bin/nova-gpu", *arguments, "-f", "json"))


def attempt(*arguments, layout=None, nova_conf=None):
    """The exit status and the rows of `nova-gpu`, with these texts as its files."""
    hypervisor.settle()
    command = [sys.executable, "/mnt/env/bin/nova-gpu", *arguments, "-f", "json"]
    command += ["--timeout", str(PATIENCE_S)]
    for option, text in (("--layout", layout), ("--nova-conf", nova_conf)):
        if text is not None:
            path = Path(tempfile.mkdtemp(), "file")
            path.write_text(text)
            command += [option, str(path)]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if not done.stdout:
        raise RuntimeError(done.stderr)
    return done.returncode, json.loads(done.stdout)


def poll_through_a_hang(polls):
    """Return the errors while libvirtd is frozen, the threads they left, and a later reading."""
    driver = load_driver("libvirt", Source(timeout_s=1))
    before = threading.active_count()
    errors = []
    hypervisor.freeze_libvirtd(True)
    try:
        for _ in range(polls):
            try:
                driver.discover()
            except DiscoveryError as error:
                errors.append(str(error))
        threads = threading.active_count() - before
    finally:
        hypervisor.freeze_libvirtd(False)
    driver.source = Source(timeout_s=PATIENCE_S)
    return errors, threads, driver.discover()
