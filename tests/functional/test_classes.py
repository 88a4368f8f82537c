"""A pool's owner books a class, against real Keystone, Nova and Placement."""

import time

import pytest

from nova_gpu.broker.db.tables import Server
from nova_gpu.demo.cloud import IMAGE
from nova_gpu.errors import ApiError
from nova_gpu.model.times import timestamp
from tests.functional.accounts import Account

FLAVOR = "vgpu.t4-4q"


def test_an_owner_books_what_the_cards_can_seat_and_its_desktops_boot(manual):
    rig, lecturer = manual.rig, Account(manual.rig)
    operator, owner = manual.client(rig.nova.client.session.auth), manual.client(lecturer.password)
    project = lecturer.keystone.create_project(name=f"{lecturer.name}-pool", domain_id="default")
    rig.nova.quotas.update(project.id, instances=-1, cores=-1, ram=-1)
    facts = {"project": project.id, "flavor": FLAVOR, "image": IMAGE, "maximum": 20, "spares": 0}
    pool = operator.call("POST", "pools", body={"name": "lab", "owners": [lecturer.name], **facts})
    assert pool["pool"]["settings"]["owners"] == [lecturer.user.id]

    def book(hours_ahead, seats):
        start, end = (timestamp(time.time() + 3600 * (hours_ahead + n)) for n in (0, 1))
        body = {"title": "CAD", "start": start, "end": end, "seats": seats}
        owner.call("POST", "pools", "lab", "bookings", body=body)

    book(0, 1)
    manual.until(lambda: [server.status for server in rig.servers()] == ["ACTIVE"])
    assert len(manual.rows(Server)) == 1
    # The cards have sixteen slots. The pool's own desktop comes back, but another server does not.
    boot = {"image": rig.image, "flavor": rig.flavor(FLAVOR), "nics": "none"}
    rig.settled(lecturer.cloud.nova.servers.create("stays", **boot))
    with pytest.raises(ApiError, match="the cloud has room for 15 "):
        book(24, 16)
    book(24, 15)
    with pytest.raises(ApiError, match="gpu:pool:manage"):
        owner.call("PATCH", "pools", "lab", body={"maximum": 30})
