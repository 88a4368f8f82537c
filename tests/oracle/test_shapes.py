"""What is written for each shape of a card, read by Nova's own code."""

import shutil

import pytest

from nova_gpu.demo.sysfs import A10, L40S, T4
from tests.layout.rig import Site
from tests.layout.test_shapes import FIRST, SECOND, change, facts, layout_of
from tests.oracle import hosts, real_nova
from tests.oracle.hosts import Function

OWN = "[filter_scheduler]\nenabled_filters = ComputeFilter\n"


def mdev(address, _):
    return [Function(address, T4.ids, "nvidia", model=T4, types=hosts._free(T4, 0, 0))]


def sriov_mdev(address, _):
    types = dict.fromkeys(hosts._free(A10, 0, 0), 1)
    card = Function(address, A10.ids, "nvidia")
    return hosts._with_vfs(card, 6, driver="nvidia", model=A10, types=types)


def vendor_vfio(address, size_gb):
    card = Function(address, L40S.ids, "nvidia")
    functions = hosts._with_vfs(card, 6, driver="nvidia", vendor_type=0)
    for vf in functions[1 : 1 + L40S.memory_gb // size_gb]:
        vf.vendor_type, vf.usable = L40S.types[size_gb], True
    return functions


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize(
    ("make", "small", "large"), [(mdev, 4, 16), (sriov_mdev, 8, 24), (vendor_vfio, 12, 24)]
)
def test_nova_offers_each_shape_as_foretold_and_the_other_card_as_before(
    tmp_path, make, small, large, alone
):
    site, text = Site(tmp_path, tmp_path / "sys"), layout_of(f"[{small}Q, {large}Q, passthrough]")
    others = [] if alone else make(SECOND, small)
    sliced = make(FIRST, small)
    whole = Function(FIRST, sliced[0].ids, "vfio-pci", True, total_vfs=sliced[0].total_vfs)
    hosts.write_sysfs([*sliced, *others], site.root)
    site.put(OWN)
    refusal = site.render(text)
    first_able = 31 if make is vendor_vfio else 27
    if first_able > real_nova.RELEASE:
        assert "need" in refusal
        return
    assert refusal == ""
    foretold = {shape.name: shape.offers[0] for shape in facts(site)[0].shapes}
    aliases = {offer.alias for offer in foretold.values()} - {None}
    forms = {f"{large}Q": make(FIRST, large), "passthrough": [whole], f"{small}Q": sliced}
    for name, own in forms.items():
        functions = [*own, *others]
        shutil.rmtree(site.root)
        hosts.write_sysfs(functions, site.root)
        change(site, text, name)
        folder = site.etc / "nova"
        nova = real_nova.start([folder / "nova.conf", *sorted(folder.glob("*.d/*"))], functions)
        assert nova.failure is None, repr(nova.failure)
        wanted = {FIRST: foretold[name], **({} if alone else {SECOND: foretold[f"{small}Q"]})}
        card_of = {each.address: each.card for each in functions}
        providers = [*nova.mdev_providers.items(), *nova.pci_providers.items()]
        for card, offer in wanted.items():
            stock = [each for address, each in providers if card_of[address] == card]
            assert {each[0] for each in stock} == {offer.resource_class}
            assert sum(each[1] for each in stock) == offer.slots
        assert set(nova.reached) == aliases
        assert nova.bootable == {offer.alias for offer in wanted.values()} - {None}
