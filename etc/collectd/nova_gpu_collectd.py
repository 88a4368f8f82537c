"""A collectd plugin that passes on the series of the nova-gpu-agent on this machine.

collectd embeds the system's Python, so this needs only the standard library of 3.6 or later.
"""

import contextlib
import json
import socket
from http.client import HTTPConnection, HTTPException

import collectd

PREFIX = "nova_gpu_"
TIMEOUT_S = 5
# These labels tell apart the series of one name. The rest travel as metadata.
PLUGIN_INSTANCE = ("address", "vgpu", "mig", "source")
TYPE_INSTANCE = ("fault", "xid")


class Plugin:
    def __init__(self):
        self.path = "/run/nova-gpu/agent.sock"
        self.failing = False

    def configure(self, config):
        for option in config.children:
            if option.key.lower() != "socket" or len(option.values) != 1:
                raise ValueError(f"nova_gpu takes only `Socket PATH`, and not {option.key}")
            self.path = str(option.values[0])

    def read(self):
        try:
            families = self.fetch()
        except (OSError, HTTPException, ValueError, KeyError) as error:
            # After an exception collectd would wait ever longer, for up to a day.
            if not self.failing:
                collectd.warning(f"nova_gpu: no answer from the agent at {self.path}: {error}")
            self.failing = True
            return
        self.failing = False
        for family in families:
            for labels, value in family["samples"]:
                dispatch(family, labels, value)

    def fetch(self):
        with contextlib.closing(HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(TIMEOUT_S)
            connection.sock.connect(self.path)
            connection.request("GET", "/v1/series")
            return json.loads(connection.getresponse().read())["series"]


def dispatch(family, labels, value):
    name = family["name"][len(PREFIX) :]
    instance = [name, *(labels[key] for key in TYPE_INSTANCE if key in labels)]
    if name == "server_info":
        instance.append(labels.get("server") or labels["guest"])
    collectd.Values(
        host=identifier([labels["host"]]),
        plugin="nova_gpu",
        plugin_instance=identifier(labels[key] for key in PLUGIN_INSTANCE if key in labels),
        type="derive" if family["counter"] else "gauge",
        type_instance=identifier(instance),
        values=[int(value) if family["counter"] else value],
        meta=labels,
    ).dispatch()


def identifier(words):
    """Writers make file names and commands of these."""
    return "".join(c if c.isalnum() or c in ":._-" else "_" for c in "-".join(words))


plugin = Plugin()
collectd.register_config(plugin.configure)
collectd.register_read(plugin.read)
