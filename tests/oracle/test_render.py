"""What `layout render` writes for random hosts and layouts, read by Nova's own code."""

import collections
import importlib
import os
import random
import shutil

import yaml

from nova_gpu.demo.sysfs import L40S
from nova_gpu.model import resource_names
from tests.layout.rig import Site
from tests.oracle import real_nova
from tests.oracle.hosts import FLEX, NIC
from tests.oracle.real_nova import NODE, RELEASE

CASES = int(os.environ.get("ORACLE_CASES", "150")) // 10
OWN = "[filter_scheduler]\nenabled_filters = ComputeFilter,NUMATopologyFilter\n"


def test_nova_offers_exactly_what_the_layout_says(host_of, tmp_path):
    verdicts, disagreements = collections.Counter(), []
    for case in range(CASES):
        dice, (functions, machine) = random.Random(case), host_of(case)
        layout, wanted = generate(dice, functions)
        site = Site(tmp_path, machine.root)
        shutil.rmtree(site.etc, ignore_errors=True)
        site.put(OWN)
        refusal = site.render(yaml.safe_dump(layout))
        verdicts["refused" if refusal else "written"] += 1
        try:
            if refusal:
                assert cannot_be_had(layout, wanted), refusal
            else:
                compare(site, functions, layout, wanted)
        except AssertionError as error:
            disagreements.append(f"case {case}: {str(error).splitlines()[0][:700]}\n{layout}")
    print(dict(verdicts))
    assert not disagreements, f"{len(disagreements)} cases:\n" + "\n".join(disagreements[:25])
    assert verdicts["written"] > CASES / 3, verdicts


def generate(dice, functions):
    """Return a layout that the cards can meet, and by card what is wanted of it."""
    rules, wanted = [], {}
    for card in (f for f in functions if f.class_code >> 16 == 3 and not f.parent):
        own = [each for each in functions if each.card == card.address]
        rule = {"address": card.address, "mode": "off"}
        if dice.random() < 0.85:
            rule, wanted[card.address] = _rule(dice, card, own)
        rules.append(rule)
    dice.shuffle(rules)
    options = {"pci_in_placement": dice.random() < 0.6, "live_migration": dice.random() < 0.5}
    return {"cards": rules, **options}, wanted


def _rule(dice, card, own):
    """Return a rule, and its kind of slot, what that is of, their number and their class."""
    rule = {"address": card.address}
    if card.usable:
        kind, what, count = "whole", card.ids, 1
        rule["mode"] = "passthrough"
    elif parents := [each for each in own if each.types]:
        live = [type_id for each in parents for type_id in each.live]
        kind, what = "mdev", live[0] if live else dice.choice(list(parents[0].types))
        size_gb = parents[0].size_gb(what)
        count = parents[0].model.memory_gb // size_gb
        rule["profile"] = dice.choice(
            (what, f"{size_gb}Q", f"{parents[0].model.family}-{size_gb}q")
        )
        if parents[0].parent:
            count = min(count, len(parents))
            if dice.random() < 0.5:
                count = rule["slots"] = dice.randint(max(len(live), 1), count)
    else:
        count = sum(each.usable for each in own)
        kind, what = ("plain" if card.ids == FLEX else "vendor"), f"{card.ids}/{count}"
        rule["mode"] = "vgpu"
    # One class for each kind of slot, since one alias or one type has only one.
    has_class = random.Random(what).random() < 0.3
    name = "CUSTOM_" + resource_names.placement_word(f"my {what}") if has_class else None
    return {**rule, **({"resource_class": name} if name else {})}, (kind, what, count, name)


def cannot_be_had(layout, wanted):
    """Whether the layout asks for something that this release of Nova cannot do."""
    kinds = collections.defaultdict(set)
    for kind, what, _, _ in wanted.values():
        kinds[kind].add(what)
    in_placement = layout["pci_in_placement"] and RELEASE >= 27
    return (
        (kinds["vendor"] and RELEASE < 31)
        or (len(kinds["mdev"]) > 1 and RELEASE < 22)
        or (max(len(kinds["vendor"]), len(kinds["plain"])) > 1 and not in_placement)
    )


def compare(site, functions, layout, wanted):
    folder = site.etc / "nova"
    theirs = real_nova.start([folder / "nova.conf", *sorted(folder.glob("*.d/*"))], functions)
    assert theirs.failure is None, repr(theirs.failure)
    assert theirs.filters == [
        *("ComputeFilter", "GpuFilter", "NUMATopologyFilter", "PciPassthroughFilter")
    ]
    by_address = {each.address: each for each in functions}
    offered = collections.Counter(by_address[address].card for address in theirs.devices)
    for address, (_, total) in theirs.mdev_providers.items():
        offered[by_address[address].card] += total
    if RELEASE < 22 and theirs.mdev_providers:
        return  # It gives its one type to every card that has it, and render says so.
    assert offered == {card: count for card, (_, _, count, _) in wanted.items()}, offered
    assert theirs.bootable == set(theirs.reached), theirs.reached
    assert set().union(*theirs.reached.values()) == set(theirs.devices), theirs.reached
    for name, reached in theirs.reached.items():
        assert len({wanted[by_address[a].card][:2] for a in reached}) == 1, (name, reached)
    for address, tags in theirs.devices.items():
        function = by_address[address]
        assert function.usable and function.ids != NIC, address
        assert (tags.get("managed") == "false") == (function.ids == L40S.ids), tags
        assert ("live_migratable" in tags) == (layout["live_migration"] and "managed" in tags), tags
    in_placement = layout["pci_in_placement"] and RELEASE >= 27
    for card, (kind, what, _, name) in wanted.items():
        if kind != "mdev":
            assert (card in theirs.pci_providers) == in_placement, card
            assert not (in_placement and name) or theirs.pci_providers[card][0] == name, card
        for address in (a for a in theirs.mdev_providers if by_address[a].card == card):
            assert theirs.mdev_types[address] == what, (address, theirs.mdev_types)
            assert RELEASE < 24 or name in (None, theirs.mdev_providers[address][0]), address
    if RELEASE >= 22:
        config = importlib.import_module("nova.compute.provider_config")
        described = config.get_provider_configs(str(folder / "provider_config"))
        assert set(described) == {f"{NODE}_{by_address[a].name}" for a in theirs.mdev_providers}
