"""What `layout render` offers of a Hyper-V host."""

import json
import os

import pytest

from nova_gpu.discovery.hyperv import parse_host
from nova_gpu.layout.novaconf import ComputeSettings
from nova_gpu.layout.offers import card_facts
from nova_gpu.model.card import Hypervisor

M60 = r"PCI\VEN_10DE&DEV_13F2&SUBSYS_115E10DE&REV_A1\4&1&0&0"
V100 = r"PCIP\VEN_10DE&DEV_1DB4&SUBSYS_121410DE&REV_A1\4&2&0&0"
ANSWER = {
    "name": "gpu-07",
    "build": 14393,
    "revision": 3000,
    "devices": [
        {"id": M60, "location": "PCI bus 5, device 0, function 0", "pci_class": "0300"},
        {"id": V100, "location": "PCI bus 59, device 0, function 0", "pci_class": "0302"},
    ],
    "dismounted": [{"id": V100}],
    "remotefx": [{"id": M60, "enabled": True, "total_bytes": 2**33, "available_bytes": 2**33}],
    "rds_virtualization": True,
}
ENABLED = "enable_remotefx = true"


@pytest.fixture
def hyperv(site, tmp_path, monkeypatch):
    shell = tmp_path / "powershell.exe"
    shell.write_text(f"#!/bin/sh\ncat <<'END'\n{json.dumps(ANSWER)}\nEND\n")
    shell.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    site.source = ["--driver", "hyperv", "--nova-release", "28"]
    return site


@pytest.mark.parametrize(
    "layout", ["", "cards: [{host: '*'}]", "cards: [{model: M60, mode: vgpu}]"]
)
def test_remotefx_is_offered_only_by_name(hyperv, layout):
    assert hyperv.render(layout) == ""
    assert ENABLED not in hyperv.text() and "0000:3b:00.0" in hyperv.text()
    assert "KB4570006" in hyperv.notes
    assert hyperv.render("cards: [{model: M60, mode: remotefx}]") == "" and ENABLED in hyperv.text()
    assert hyperv.render() == "" and ENABLED in hyperv.text() and "KB4570006" in hyperv.notes
    assert hyperv.render("cards: [{model: M60, mode: off}]") == "" and ENABLED not in hyperv.text()


def test_a_spec_with_a_vendor_id_offers_nothing_there():
    card = parse_host(ANSWER).cards[1]
    by_id, by_address = ({"vendor_id": "10de"}, {"address": card.address})
    assert card_facts(card, ComputeSettings((by_id,)), Hypervisor.HYPERV).offers == ()
    assert card_facts(card, ComputeSettings((by_address,)), Hypervisor.HYPERV).offers
