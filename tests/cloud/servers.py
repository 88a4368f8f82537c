"""Boot servers through Nova, and read what their guests say."""

import functools
import re

from novaclient.exceptions import ClientException

from nova_gpu.clients.cloud import connect
from tests.cloud import stack
from tests.cloud.services import until


@functools.cache
def nova(user="admin"):
    return connect(user).nova


def boot(name, flavor):
    (server,) = boot_together(name, flavor, 1)
    return server


def boot_together(name, flavor, count):
    """Return a member's new servers once each is active or in error."""
    client, network = nova("alice"), stack.connect("alice").network.find_network(stack.NETWORK)
    image, flavor = client.glance.find_image(stack.IMAGE), client.flavors.find(name=flavor)
    nics = [{"net-id": network.id}]
    client.servers.create(name, image, flavor, nics=nics, min_count=count, max_count=count)

    def built():
        found = [server for server in client.servers.list() if server.name.startswith(name)]
        return sum(server.status != "BUILD" for server in found) == count and found

    return until(f"{name} to be built", built)


def delete(server):
    server.delete()
    until(
        f"{server.name} to go",
        lambda: server.id not in [s.id for s in nova("alice").servers.list()],
    )


def status(server_id):
    return nova().servers.get(server_id).status


def address(server_id):
    (only,) = nova().servers.get(server_id).networks[stack.NETWORK]
    return only


def console(server_id):
    """The guest's serial console. It starts anew when the server is unshelved."""
    try:
        return nova().servers.get_console_output(server_id)
    except ClientException as error:
        # The server is not on a host, or not yet.
        if error.code in (404, 409):
            return ""
        raise


def said(server_id, key, limit_s=300):
    """Wait for the guest's line `key: VALUE`, and return the value."""
    line = re.compile(rf"\b{key}: (.*?)\r*\n")
    return until(f"the guest to say {key}", lambda: line.search(console(server_id)), limit_s)[1]
