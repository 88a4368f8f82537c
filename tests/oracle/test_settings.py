"""The doctor and the agent against Nova's own code, on random hosts and nova.conf files."""

import collections
import dataclasses
import os
import random
import re

import nova.conf
from oslo_config import cfg

from nova_gpu.doctor import aliases, devices, installed, release
from nova_gpu.doctor import settings as gpu_settings
from nova_gpu.doctor.examine import DoctorInputs, examine
from nova_gpu.doctor.finding import Code, Severity
from nova_gpu.layout import conf_files, known_options, novaconf, offers
from nova_gpu.model.release import NovaTarget
from tests.oracle import confs, real_nova
from tests.oracle.real_nova import RELEASE

CASES = int(os.environ.get("ORACLE_CASES", "150"))


def test_the_doctor_and_the_agent_agree_with_nova(host_of, tmp_path):
    verdicts, disagreements = collections.Counter(), []
    for case in range(CASES):
        try:
            verdicts[judge(random.Random(case), *host_of(case), tmp_path / "nova.conf")] += 1
        except AssertionError as error:
            text = (tmp_path / "nova.conf").read_text()
            disagreements.append(f"case {case}: {str(error).splitlines()[0][:700]}\n{text}")
    print(dict(verdicts))
    assert not disagreements, f"{len(disagreements)} cases:\n" + "\n".join(disagreements[:25])
    assert len(verdicts) == 3 and min(verdicts.values()) > CASES / 10, verdicts


def judge(dice, functions, machine, path):
    """Return whether Nova stops, only starts, or works with a random file, once we agree."""
    lines, style = confs.generate(dice, functions, RELEASE), confs.style(dice)
    text, numbers = confs.text_of(lines, style)
    path.write_bytes(text.encode())
    theirs, files = real_nova.start([path], functions), conf_files.read([path])
    found = examine(DoctorInputs(files, machine=machine, release=release.built_in(RELEASE)))
    errors = {each.message: each.code for each in found if each.severity is Severity.ERROR}
    if theirs.failure:
        assert errors, f"Nova stops with {theirs.failure!r}"
        return "stops"
    # Whoever wrote `Device_Spec` has not got what was asked for, though the rest may work.
    is_working = works(theirs, functions) and all(key.islower() for _, key, _ in lines)
    assert not (errors and is_working), f"Nova works, and the doctor says {errors}"
    # The doctor expects nothing of a value that it refuses.
    if Code.OPTION_INVALID not in errors.values():
        compare_doctor(theirs, files, machine)
        compare_agent(theirs, path, machine, is_clean=not errors)
        index = dice.randrange(len(lines))
        if is_idle(lines, index, style, path.with_name("marked.conf")):
            said = " ".join(each.message for each in found)
            is_told = re.search(rf"line {numbers[index]}\b", said)
            assert is_told or is_in_idle_section(lines[index], said), lines[index]
    return "works" if is_working else "starts"


def works(theirs, functions):
    """Whether each setting gives Nova something to hand out, and each such thing can be had."""
    conf, by_address = theirs.conf, {each.address: each for each in functions}
    reported = real_nova.value(conf, "pci", "report_in_placement")
    if real_nova.value(conf, "filter_scheduler", "pci_in_placement") and not reported:
        return False
    if theirs.unused_specs or theirs.refuses_its_pools or theirs.bootable != set(theirs.reached):
        return False
    # GpuFilter is of use only ahead of the others that choose among the cards.
    choosers = [name for name in theirs.filters if name.startswith(("Gpu", "Pci", "NUMA"))]
    if "PciPassthroughFilter" not in choosers or "GpuFilter" in choosers[1:]:
        return False
    asked = set().union(*theirs.reached.values())
    for address, tags in theirs.devices.items():
        function = by_address[address]
        has_vfs = any(by_address[other].parent == address for other in theirs.devices)
        if not (function.usable or (has_vfs and address not in asked)):
            return False
        if function.vendor_type and (tags.get("managed") != "false" or RELEASE < 31):
            return False
    return mdevs_work(theirs, by_address)


def mdevs_work(theirs, by_address):
    word = "mdev" if RELEASE >= 24 else "vgpu"
    enabled = theirs.conf.devices[f"enabled_{word}_types"]
    if set(filter(None, enabled)) != set(theirs.mdev_types.values()):
        return False
    for type_id in enabled:
        listed = filter(None, theirs.conf[f"{word}_{type_id}"].device_addresses)
        if any(theirs.mdev_types.get(address) != type_id for address in listed):
            return False
    by_card = collections.defaultdict(list)
    for address, (_, total) in theirs.mdev_providers.items():
        by_card[by_address[address].card] += [
            (by_address[address], theirs.mdev_types[address])
        ] * total
    for card, slots in by_card.items():
        function, type_id = slots[0]
        unlisted = [
            kind
            for each in by_address.values()
            if each.card == card
            for kind in each.live
            if theirs.mdev_types.get(each.address) != kind
        ]
        fits = (len(slots) + len(unlisted)) * function.size_gb(type_id) <= function.model.memory_gb
        if not fits or len({kind for _, kind in slots}) > 1:
            return False
    return True


def compare_doctor(theirs, files, machine):
    conf = conf_files.Conf(known_options.as_read_by(files, RELEASE))
    settings = gpu_settings.read(conf, RELEASE)[0]
    settings = dataclasses.replace(settings, pci_in_placement=bool(settings.pci_in_placement))
    offered = devices.offered(machine, settings)
    assert set(offered) == set(theirs.devices), (set(offered), set(theirs.devices))
    providers = {}
    for address, each in offered.items() if settings.report_in_placement else ():
        if each.may_be_in_placement:
            name = machine.functions[address].physfn or address
            total = providers.get(name, (None, 0))[1] + 1
            providers[name] = each.resource_class, total, set(each.traits)
    assert providers == theirs.pci_providers, (providers, theirs.pci_providers)
    slots = {
        address: (settings.mdev_type_of(address).resource_class, total)
        for address, total in devices.mdev_slots(machine, settings).items()
    }
    assert slots == theirs.mdev_providers, (slots, theirs.mdev_providers)
    reached = {alias.name: set() for alias in settings.aliases}
    for alias in settings.aliases:
        reached[alias.name] |= {
            a for a, d in offered.items() if aliases.reaches(alias, d, settings)
        }
    if settings.pci_in_placement and not settings.report_in_placement:
        reached = {name: set() for name in reached}  # The doctor tells of that by itself.
    assert reached == theirs.reached, (reached, theirs.reached)


def compare_agent(theirs, path, machine, is_clean):
    """What it publishes of each card is what Nova has of it, as far as the card holds that."""
    settings = novaconf.compute_settings(novaconf.load([path]))
    settings = settings.as_read_by(NovaTarget(release=RELEASE))
    for card in machine.host.cards:
        own = {card.address, *(vf.address for vf in card.vfs)}
        published = offers.card_facts(card, settings).offers
        for offer in (offer for offer in published if offer.alias):
            assert own & theirs.reached[offer.alias] or not is_clean, (card.address, offer)
        # Which parents a limit leaves out depends on libvirt's order, so Placement has to tell.
        if not is_clean or "max_instances" in path.read_text():
            continue
        expected = collections.Counter()
        for address in own:
            for name, total, *_ in filter(None, [theirs.mdev_providers.get(address)]):
                expected[name] += total
        if expected or not (own & theirs.devices.keys()):
            slots = {offer.resource_class: offer.slots for offer in published if offer.slots}
            assert slots == expected, (card.address, published, expected)
            continue
        if not card.mode.is_pci:
            continue  # Nova lists the VFs of a card with mdevs, and no guest can use one.
        handed_out = own & theirs.devices.keys()
        count = len(handed_out - {card.address}) or 1
        assert sum(offer.slots for offer in published) == count, (card.address, published)
        if provider := theirs.pci_providers.get(card.address):
            assert [(o.resource_class, o.slots) for o in published] == [provider[:2]], published


def is_idle(lines, index, style, path):
    """Whether Nova's options stay as they are whatever a line says, and no other says the same."""
    values = [str(line[2]).strip("'") for line in lines]
    if values.count(values[index]) > 1:
        return False
    marked = [[*line[:2], "marked"] if n == index else line for n, line in enumerate(lines)]
    path.write_bytes(confs.text_of(marked, style)[0].encode())
    other = real_nova.parse([path])
    nova.conf.devices.register_dynamic_opts(other)
    try:
        return "marked" not in repr([dict(other[group]) for group in other._groups])
    except cfg.Error:
        return False


def is_in_idle_section(line, said):
    """A whole section is reported at its first line."""
    return f"[{line[0].lower()}] " in said and "not among the enabled types" in said


def test_what_we_have_recorded_of_this_release_is_what_it_has():
    ours, theirs = release.built_in(RELEASE), installed.ask(RELEASE)
    assert (ours.filters, ours.weighers) == (theirs.filters, theirs.weighers)

    def kinds(known):
        return {
            name: (
                each.option.multi,
                type(each.option.type),
                getattr(each.option.type, "min", None),
            )
            for name, each in known.options.items()
            if name[0] in ours.whole_sections or name in ours.options
        }

    assert kinds(ours) == kinds(theirs)
