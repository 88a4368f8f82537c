"""Random nova.conf files for a host: mostly right, then changed in the ways that people do."""

import json

from tests.oracle.hosts import NIC_VF

_CLASSES = ("CUSTOM_BIG", "big", "Small GPU", "PGPU", "custom_big", "CUSTOM_A-B", "NUMA_CORE", "")
_TRAITS = (
    *("fast", "FAST,lab", "fast, lab", "CUSTOM_FAST", "lab", "!fast", "CUSTOM_A B", "fast,"),
    *("HW_GPU_API_VULKAN", "hw_gpu_api_vulkan", "COMPUTE_MANAGED_PCI_DEVICE", ""),
)
_ANSWERS = ("yes", "no", "true", "False", " on ", "0", "maybe", "", True, False, None)
_ODD = ("", "*", " * ", "0x10de", "10DE", " 10de", "10d", "12345", "nvidia", 4318, None, ["10de"])
_SPEC_VALUES = {
    "vendor_id": _ODD,
    "product_id": (*_ODD, "20b5", "1EB8"),
    "address": (
        *("", "*", "*:*:*.*", "3b:00.0", "0000:3B:00.0", ":3b:", "0000:3b:00", "3b:00. ", ".4"),
        *("0x0:0x3b:0x0.0x0", "0:3b:0.0", "0000:3b:20.0", "0000:3b:00.8", "0000:0:3b:00.0", 7),
        *("0000_3b_00_0", "0000:3b:00.[4-7]", None, ["0000:3b:00.0"], {}, {"bus": "3"}),
        *({"bus": "3B"}, {"function": "[4-5]$"}, {"func": "4"}, {"bus": "("}, {"bus": 17}),
        {"domain": "0000", "bus": "3b", "slot": "00", "function": "0"},
        {"domain": "0", "bus": "3b", "slot": "0", "function": "0"},
    ),
    "devname": ("", None, "no-such-nic"),
    "dev_type": ("type-PCI", "type-PF", "type-VF", "TYPE-PCI", "type-pf", "vdpa"),
    "device_type": ("type-PF", "type-VF"),
    "physical_network": ("physnet1", None, ""),
    "resource_class": (*_CLASSES, 7, None),
    "traits": (*_TRAITS, ["fast"], None),
    "managed": _ANSWERS,
    "live_migratable": _ANSWERS,
    "one_time_use": _ANSWERS,
    "remote_managed": ("false", "no"),
    "capability_type": ("pci",),
    "note": ("rack 4", 4, ["a"], {"a": 1}),
}
_ALIAS_VALUES = {
    "name": ("gpu0", "gpu1", " gpu0 ", "", 7, "x" * 257),
    "vendor_id": _ODD,
    "product_id": (*_ODD, "20b5", "1EB8"),
    "device_type": ("type-PCI", "type-PF", "type-VF", "type-pf", "vdpa", ""),
    "numa_policy": ("required", "legacy", "preferred", "socket", "strict"),
    "capability_type": ("pci", "gpu"),
    "resource_class": _CLASSES,
    "traits": (*_TRAITS, "HW_PCI_LIVE_MIGRATABLE", "HW_PCI_ONE_TIME_USE"),
    "live_migratable": _ANSWERS,
    "dev_type": ("type-PF",),
    "address": ("0000:3b:00.0",),
}
_FILTER_NAMES = (
    *("NUMATopologyFilter", "NumaTopologyFilter", "RetryFilter", "AvailabilityZoneFilter"),
    *("AggregateImagePropertiesIsolation", "AggregateMultiTenancyIsolation", "RamFilter", ""),
    *("ServerGroupAffinityFilter", "GpuFilter", "GPUFilter", "Compute Filter", "RAMWeigher"),
)
_OTHER_LINES = {
    ("filter_scheduler", "available_filters"): (
        *("nova.scheduler.filters.all_filters", "nova_gpu.scheduler.all_filters", "all_filters"),
        *("nova.scheduler.filters.compute_filter.ComputeFilter", "nova_gpu.scheduler.filters"),
        *("nova.scheduler.filters.ComputeFilter", "nova_gpu.scheduler.filter.GpuFilter", ""),
    ),
    ("filter_scheduler", "weight_classes"): (
        *("nova.scheduler.weights.all_weighers", "nova.scheduler.weights.ram.RAMWeigher", "ram"),
        *("nova.scheduler.weights.ram.RamWeigher", "RAMWeigher", ""),
        "nova.scheduler.weights.image_props.ImagePropertiesWeigher",
        "nova.scheduler.weights.all_weighers, nova_gpu.scheduler.weigher.GpuWeigher",
        "nova.scheduler.filters.all_filters",
    ),
    ("filter_scheduler", "pci_in_placement"): ("true", "False", "enabled", "", "on"),
    ("filter_scheduler", "host_subset_size"): ("3", "0", "two", "1.5"),
    ("filter_scheduler", "pci_weight_multiplier"): ("1.0", "-1", "1,5"),
    ("filter_scheduler", "max_placement_results"): ("5000",),
    ("scheduler", "max_placement_results"): ("5000", "0", "5,000"),
    ("scheduler", "query_placement_for_availability_zone"): ("true", "sure"),
    ("pci", "report_in_placement"): ("true", "no", "y", ""),
    ("pci", "alias"): ("", "[]", "{}", "gpu0", '{"name": "$name"}'),
    ("pci", "device_spec"): ("", "[]", "{}", "[[]]", "null", '"10de"'),
    ("DEFAULT", "scheduler_default_filters"): ("ComputeFilter,PciPassthroughFilter", "RamFilter"),
    ("devices", "enabled_mdev_types"): ("", "nvidia-232", "nvidia-232,nvidia-233", "nvidia-232,,"),
    ("mdev_nvidia-232", "mdev_class"): ("VGPU", "CUSTOM_T4", "t4", "CUSTOM_" + "X" * 250),
    ("mdev_nvidia-232", "max_instances"): ("2", "4", "8", "0", "all"),
    ("mdev_nvidia-595", "max_instances"): ("1", "2", "3", "4"),
    ("mdev_nvidia-233", "device_addresses"): ("0000:3b:00.0", "0000:17:00.0,,0000:af:00.0", ""),
    ("vgpu_nvidia-232", "mdev_class"): ("CUSTOM_OLD",),
}
_OTHER_NAMES = {
    ("pci", "device_spec"): (
        *(("pci", "passthrough_whitelist"), ("DEFAULT", "pci_passthrough_whitelist")) * 2,
        *(("pci", "pci_passthrough_whitelist"), ("pci_passthrough", "device_spec")),
    ),
    ("pci", "alias"): (("DEFAULT", "pci_alias"), ("pci", "pci_alias"), ("default", "pci_alias")),
    ("devices", "enabled_mdev_types"): (("devices", "enabled_vgpu_types"),),
}


def generate(dice, functions, release):
    """Return the file's lines as [section, key, value], where a value may be JSON yet to write."""
    lines = _right(dice, functions, release)
    for _ in range(dice.choice((0, 0, 1, 1, 1, 2, 3))):
        dice.choice(_CHANGES)(dice, lines)
    return lines


def text_of(lines, style):
    """Return the file, and each line's number in it."""
    written, numbers, section = [], [], None
    for its_section, key, value in lines:
        if its_section != section:
            section = its_section
            written += ["", f"[{section}]"]
        text = value if isinstance(value, str) else json.dumps(value)
        numbers.append(len(written) + 1)
        written += f"{key}{style['equals']}{text.replace(',', style['comma'])}".split("\n")
    return style["end"].join(written) + style["end"], numbers


def style(dice):
    return {
        "equals": dice.choice((" = ", " = ", "=", ": ")),
        "comma": dice.choice((",",) * 6 + (", ", ",\n    ")),
        "end": dice.choice(("\n", "\n", "\n", "\r\n")),
    }


def _right(dice, functions, release):
    in_placement = release >= 27 and dice.random() < 0.5
    lines = [["pci", "report_in_placement", "true"]] * (in_placement or dice.random() < 0.15)
    aliases, types = {}, {}
    for card in dict.fromkeys(each.card for each in functions):
        own = [each for each in functions if each.card == card]
        if dice.random() < 0.1:
            continue
        if parents := [each for each in own if each.types]:
            _offer_mdevs(dice, parents, types)
        elif usable := [each for each in own if each.usable]:
            specs, alias = _offer_pci(dice, usable, in_placement)
            specs = [specs] if dice.random() < 0.2 else specs
            lines += [["pci", "device_spec", spec] for spec in specs]
            if alias:
                aliases.setdefault(json.dumps(alias), {"name": f"gpu{len(aliases)}", **alias})
    lines += [["pci", "alias", alias] for alias in aliases.values()]
    if types:
        lines.append(["devices", "enabled_mdev_types", ",".join(types)])
    for type_id, addresses in types.items():
        if dice.random() < 0.8:
            lines.append([f"mdev_{type_id}", "device_addresses", ",".join(addresses)])
        if dice.random() < 0.4:
            lines.append([f"mdev_{type_id}", "mdev_class", f"CUSTOM_T{type_id[-3:]}"])
        if dice.random() < 0.2:
            lines.append([f"mdev_{type_id}", "max_instances", str(dice.randint(1, 8))])
    lines += [["filter_scheduler", "pci_in_placement", "true"]] * in_placement
    lines.append(["filter_scheduler", "enabled_filters", "ComputeFilter,PciPassthroughFilter"])
    old = {"device_spec": "passthrough_whitelist"} if release < 26 else {}
    if release < 24:
        old["enabled_mdev_types"] = "enabled_vgpu_types"
        lines = [[section.replace("mdev_", "vgpu_"), *rest] for section, *rest in lines]
    return [[section, old.get(key, key), value] for section, key, value in lines]


def _offer_mdevs(dice, parents, types):
    live = [type_id for each in parents for type_id in each.live]
    type_id = live[0] if live and dice.random() < 0.9 else dice.choice(list(parents[0].types))
    most = parents[0].model.memory_gb // parents[0].size_gb(type_id)
    chosen = sorted(parents, key=lambda each: not each.live)[: most + (dice.random() < 0.1)]
    types.setdefault(type_id, []).extend(each.address for each in chosen)


def _offer_pci(dice, usable, in_placement):
    first = usable[0]
    ids = dict(zip(("vendor_id", "product_id"), first.ids.split(":")))
    if first.ids == NIC_VF and dice.random() < 0.7:
        return [{**ids, "physical_network": "physnet1"}], None
    tags = {"managed": "no"} if first.vendor_type else {}
    asked = {**ids, "device_type": first.device_type}
    for key, values in (("resource_class", _CLASSES[:4]), ("traits", _TRAITS[:3])):
        if dice.random() < (0.4 if in_placement else 0.05):
            tags[key] = asked[key] = dice.choice(values)
    if dice.random() < 0.1:
        tags["live_migratable"] = asked["live_migratable"] = "yes"
    functions = "".join(each.address[-1] for each in usable)
    choices = (
        *[[{"address": each.address} for each in usable]] * 2,
        [{**ids, "address": each.address} for each in usable],
        [{"address": {"bus": first.address[5:7], "slot": "00", "function": f"[{functions}]"}}],
        [{**ids, "address": first.card}],
        [ids],
    )
    return [{**spec, **tags} for spec in dice.choice(choices)], asked


def _change_entry(dice, lines):
    entries = [line for line in lines if isinstance(line[2], dict)]
    if entries:
        line = dice.choice(entries)
        values = _ALIAS_VALUES if "alias" in line[1] else _SPEC_VALUES
        key = dice.choice(list(values))
        line[2] = {**line[2], key: dice.choice(values[key])}
        if dice.random() < 0.15:
            del line[2][dice.choice(list(line[2]))]


def _add_line(dice, lines):
    name = dice.choice(list(_OTHER_LINES))
    lines.insert(dice.randint(0, len(lines)), [*name, dice.choice(_OTHER_LINES[name])])


def _repeat_line(dice, lines):
    lines.insert(dice.randint(0, len(lines)), list(dice.choice(lines)))
    if dice.random() < 0.5:
        _change_entry(dice, lines)


def _drop_line(dice, lines):
    if len(lines) > 1:
        lines.remove(dice.choice(lines))


def _rename(dice, lines):
    line = dice.choice(lines)
    section, key, _ = line
    line[:2] = dice.choice(
        (
            *_OTHER_NAMES.get((section, key), ()),
            *((section.replace("mdev_", "vgpu_"), key), (section.upper(), key)),
            *((section, f"{key}s"), (section, key.replace("_", "-")), (section, key.title())),
            *(("DEFAULT", key), (section.replace("_", "-"), key), (section[:-1], key)),
        )
    )


def _change_list(dice, lines):
    lists = [line for line in lines if line[1].endswith(("_types", "_addresses", "d_filters"))]
    if lists:
        line = dice.choice(lists)
        items = line[2].split(",")
        odd = (items[0], items[0].upper(), items[0][5:], "nvidia-595", "", "0000:99:00.0", "a_b")
        items.insert(dice.randint(0, len(items)), dice.choice(odd))
        if line[1] == "enabled_filters":
            items = line[2].split(",")
            items.insert(dice.randint(0, len(items)), dice.choice(_FILTER_NAMES))
        line[2] = dice.choice((",", ",", ",", ",", " ", ";", ",\xa0")).join(items)


def _misspell_value(dice, lines):
    line = dice.choice(lines)
    text = line[2] if isinstance(line[2], str) else json.dumps(line[2])
    line[2] = dice.choice(
        (
            *(f"{text} # why", f"'{text}'", f"{text},", f"[{text}]", text.upper(), text[:-1]),
            *(text.replace('"', "'"), text.replace('"', "\u201d")),
        )
    )


_CHANGES = (
    *[_change_entry] * 6,
    *(_add_line, _add_line, _repeat_line, _drop_line, _rename, _rename),
    *(_change_list, _change_list, _misspell_value),
)
