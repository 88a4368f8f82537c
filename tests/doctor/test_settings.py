"""Faults of aliases, filters and limits, and of the files themselves."""

import codecs
import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from oslo_config import cfg

from nova_gpu.demo.sysfs import A100, T4, Sysfs, write
from nova_gpu.doctor.finding import Code
from nova_gpu.errors import ConfigError, UsageError
from nova_gpu.layout import conf_files, novaconf
from tests.doctor.rig import Clinic, alias, mdevs, pci, spec
from tests.support import ROOT

CARD = "0000:17:00.0"
GOOD = alias(A100.ids, device_type="type-PCI")
COMPUTE = pci(spec(A100.ids), GOOD)
STOCK = "[filter_scheduler]\nenabled_filters = ComputeFilter,PciPassthroughFilter\n"
OURS = """[filter_scheduler]
available_filters = nova.scheduler.filters.all_filters
available_filters = nova_gpu.scheduler.all_filters
enabled_filters = ComputeFilter, GpuFilter, NUMATopologyFilter, PciPassthroughFilter
weight_classes = nova.scheduler.weights.all_weighers,nova_gpu.scheduler.all_weighers
"""
PLACEMENT = """[placement]
allocation_conflict_retry_count = 1
max_allocation_candidates = 1000
allocation_candidates_generation_strategy = breadth-first
[workarounds]
optimize_for_wide_provider_trees = true
"""
IN_PLACEMENT = "[pci]\nreport_in_placement = true\n[filter_scheduler]\npci_in_placement = true\n"


@pytest.fixture
def host(sysfs):
    sysfs.passthrough(CARD, A100)
    return sysfs.root


@pytest.mark.parametrize(
    "files",
    [
        [""],
        [COMPUTE + "[placement]\nauth_type = password\n"],
        [pci(GOOD, alias(T4.ids, "t4"), alias("1077:2532", "hba")) + STOCK],
        [pci(GOOD, alias(T4.ids, "t4")) + OURS, COMPUTE, PLACEMENT],
        [pci(GOOD) + IN_PLACEMENT + OURS, COMPUTE + IN_PLACEMENT],
        [pci(spec(A100.ids, resource_class="big"), alias(resource_class="BIG")) + IN_PLACEMENT],
        [pci(spec(A100.ids), GOOD, alias(T4.ids, device_type="type-PCI"))],
        [pci(alias(A100.ids.upper(), numa_policy="legacy")), COMPUTE],
        [COMPUTE + alias(T4.ids, "t4")],
        [STOCK, COMPUTE],
        [pci(spec(A100.ids, live_migratable=True), alias(A100.ids, live_migratable="yes"))],
    ],
)
def test_correct_files_are_clean_with_and_without_hardware(doctor, host, files):
    assert doctor(*files, sysfs=host) == doctor(*files) == []


def test_alias_that_matches_nothing(doctor, host):
    wrong = pci(spec(A100.ids), alias("10de:20b6"))
    assert doctor(wrong, sysfs=host) == ["error alias-matches-nothing"]
    assert A100.ids in doctor.said
    assert doctor(wrong) == ["warning alias-matches-nothing"]
    for extra in (alias("10de:ffff", "typo"), f"{alias(T4.ids, 't4')}\n{STOCK}"):
        assert doctor(COMPUTE + extra, sysfs=host) == ["warning alias-matches-nothing"]
    for tags in ({"resource_class": "big"}, {"traits": "fast"}):
        for in_spec, in_alias in ((tags, {}), ({}, tags))[-1 if "traits" in tags else 0 :]:
            text = pci(spec(A100.ids, **in_spec), alias(A100.ids, **in_alias)) + IN_PLACEMENT
            assert doctor(text, sysfs=host) == ["error alias-matches-nothing"]


@pytest.mark.parametrize("answer", ["yes", "no"])
def test_alias_that_asks_about_live_migration_needs_a_spec_that_answers(doctor, host, answer):
    text = pci(spec(A100.ids), alias(A100.ids, live_migratable=answer))
    assert doctor(text, sysfs=host) == ["error alias-matches-nothing"]
    assert "live_migratable" in doctor.said


def test_alias_by_class_alone_needs_pci_in_placement(doctor, host):
    text = pci(spec(A100.ids, resource_class="big"), alias(resource_class="big"))
    scheduled = "[filter_scheduler]\npci_in_placement = true\n"
    assert doctor(text + scheduled, sysfs=host) == ["error pci-not-reported"]
    text += "report_in_placement = true\n"
    assert doctor(text, sysfs=host) == doctor(text + STOCK, sysfs=host) == ["error option-invalid"]
    assert doctor(text + scheduled, sysfs=host) == []
    assert doctor(text, scheduled, sysfs=host) == ["warning option-invalid"]
    assert "service1.conf sets pci_in_placement" in doctor.said


def test_alias_that_only_the_compute_host_has(doctor):
    assert doctor(pci(alias(T4.ids, "t4")) + STOCK, COMPUTE) == ["error alias-differs"]
    assert "service0.conf" in doctor.said
    assert doctor(STOCK, COMPUTE) == [] and "alias-differs" in doctor.infos


def test_filters_in_the_wrong_section_are_missing(doctor):
    text = COMPUTE + STOCK.replace("filter_scheduler", "scheduler")
    assert doctor(text) == ["error filter-missing", "warning option-ignored"]


@pytest.mark.parametrize("fields", [{"device_type": "type-PCI"}, {}])
def test_card_that_could_have_vfs_is_a_pf(doctor, host, fields):
    write(host / "bus/pci/devices" / CARD, sriov_totalvfs=16)
    for text in (pci(spec(A100.ids), alias(A100.ids, **fields)), pci(alias(A100.ids, **fields))):
        assert doctor(text, sysfs=host) == ["error alias-wrong-device-type"]
        assert '"device_type": "type-PF"' in doctor.said
    assert doctor(pci(spec(A100.ids), alias(A100.ids, device_type="type-PF")), sysfs=host) == []


def test_alias_that_differs_between_services(doctor):
    assert doctor(pci(alias(A100.ids, device_type="type-PF")), COMPUTE) == ["error alias-differs"]
    assert "device_type is type-PF and type-PCI" in doctor.said
    assert "service0.conf line 2" in doctor.said and "service1.conf line 3" in doctor.said


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (pci("alias = {'name': 'gpu'}"), "not JSON"),
        (pci("device_spec = " + "[" * 100_000), "not JSON"),
        (pci(f"alias = [{GOOD[8:]}]"), "JSON list"),
        (pci(alias(A100.ids, devicetype="type-PF")), "no key 'devicetype'"),
        (pci(alias(A100.ids, device_type="PF")), "type-PCI|type-PF"),
        (pci(alias("0x10de:20b5")), "vendor_id"),
        (pci(GOOD, GOOD) + IN_PLACEMENT, "repeated"),
        (pci(GOOD, alias(T4.ids, device_type="type-PF")), "another device_type"),
        (pci(alias(A100.ids), alias(T4.ids)), "without a device_type"),
        (pci(alias(vendor_id="10de")), "neither both ids"),
        (pci(alias(A100.ids, live_migratable="maybe")), "live_migratable"),
        (pci(spec(A100.ids, managed="maybe")), "managed"),
        (pci("alias ="), "empty"),
        (pci("device_spec ="), "empty"),
        (pci(spec("10de:")), "hex digits"),
        ("[placement]\nallocation_conflict_retry_count = 0", "never tries"),
        (pci(spec("nvidia:20b5")), "hex digits"),
        (pci(spec(vendor_id=4318)), "in quotes"),
        (pci(spec(address="0000:17:20.0")), "out of range"),
        (pci(spec(address={"bus": "("})), "address '('"),
        (pci(spec(devname="eth0")) + IN_PLACEMENT, "devname"),
        (pci(spec(A100.ids, one_time_use="yes")), "one_time_use"),
        (pci("report_in_placement = maybe"), "report_in_placement"),
        (pci(f"{GOOD}  # the big card"), "comment"),
        ("[devices]\nenabled_mdev_types = nvidia-232 ; 4Q", "comment"),
        (mdevs("nvidia-232", "17:00.0"), "not of the form"),
        (mdevs("nvidia-232", "0000:3B:00.0"), "lower case"),
        (mdevs("nvidia-232", CARD, CARD), "already has"),
        (mdevs("nvidia-232", CARD, mdev_class="t4"), "mdev_class"),
        ("[scheduler]\nmax_placement_results = 0", "max_placement_results"),
    ],
    ids=lambda value: value[:30],
)
def test_value_that_nova_refuses(doctor, text, words):
    assert doctor(text) == ["error option-invalid"]
    assert words in doctor.said


@pytest.mark.parametrize(
    "text",
    [
        "[devices]\nenabled_mdev_types = nvidia-232,nvidia-233",
        mdevs("nvidia-232", mdev_class="CUSTOM_T4"),
        pci(spec(vendor="10de")),
        f"[DEFAULT]\n{spec(A100.ids)}",
        "[filter_scheduler]\nmax_placement_results = 5000",
        pci("pci_in_placement = true"),
        "[devices]\nenabled_mdev_types = nvidia-232\ndevice_addresses = 0000:17:00.0",
    ],
)
def test_option_that_nova_ignores(doctor, text):
    assert doctor(text) == ["warning option-ignored"]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (pci(GOOD) + STOCK.replace(",PciPassthroughFilter", ""), "error filter-missing"),
        ("[DEFAULT]\nscheduler_default_filters = RamFilter", "warning option-ignored"),
        (OURS.replace("GpuFilter, ", ""), "warning filter-missing"),
        (OURS.replace("ComputeFilter", "NUMATopologyFilter"), "error filter-order"),
        (OURS.replace("available_filters = nova_gpu", "#"), "error filter-unavailable"),
        (OURS.replace("available_filters = nova.", "#"), "error filter-unavailable"),
        (OURS.replace("\navailable_filters = nova_gpu", ",nova_gpu"), "error filter-unavailable"),
        (OURS.replace("weight_classes", "#"), "warning weigher-missing"),
        (COMPUTE + STOCK + "pci_in_placement = true", "error pci-not-reported"),
        (PLACEMENT.replace("count = 1", "count = 10"), "warning placement-retries"),
        ("[placement_database]\nconnection = sqlite://", "warning placement-retries"),
    ],
)
def test_scheduler_and_placement(doctor, text, found):
    assert doctor(text) == [found]


def test_limits_against_a_host_with_eight_cards(doctor, sysfs):
    for bus in range(11, 19):
        sysfs.passthrough(f"0000:{bus}:00.0", A100)
    nova, root = COMPUTE + IN_PLACEMENT, sysfs.root
    assert doctor(nova, PLACEMENT, sysfs=root) == []
    few = nova + "[scheduler]\nmax_placement_results = 4"
    assert doctor(few, sysfs=root) == ["warning max-placement-results"]
    assert doctor(nova, PLACEMENT.replace("1000", "4"), sysfs=root) == ["warning placement-limits"]
    unlimited = "[placement]\nallocation_conflict_retry_count = 1"
    assert doctor(nova, unlimited, sysfs=root) == ["warning placement-limits"]
    assert "40320" in doctor.said
    assert doctor(unlimited) == []


def test_nova_conf_that_wins_over_the_drop_ins(doctor, host, tmp_path):
    main, folder = tmp_path / "nova.conf", tmp_path / "nova.conf.d"
    main.write_text(STOCK)
    write(folder, **{"60-nova-gpu-controller.conf": OURS})
    assert doctor(main, folder) == [] and doctor.infos == ["dropin-overridden"]
    assert doctor(folder, main) == ["error dropin-overridden", "warning filter-missing"]
    started = "/usr/bin/python3\0/usr/bin/nova-scheduler\0--config-file=/etc/nova/nova.conf\0"
    write(tmp_path / "proc/77", cmdline=started)
    assert doctor(main, folder, sysfs=host) == ["error dropin-overridden"]
    write(tmp_path / "proc/77", cmdline=started + "--config-dir\0/etc/nova/nova.conf.d/\0")
    assert doctor(main, folder, sysfs=host) == [] and doctor.infos == []


def test_old_names_are_read_and_noted(doctor, host):
    text = f"[DEFAULT]\npci_{GOOD}\npci_passthrough_whitelist = {spec(A100.ids)[14:]}"
    assert doctor(text, sysfs=host) == [] and doctor.infos == ["option-renamed"] * 2


@pytest.mark.parametrize(
    ("data", "code", "cause"),
    [
        (COMPUTE.replace('"gpu"', "\u201cgpu\u201d"), "option-invalid", "left double quotation"),
        (COMPUTE.replace('": "', '":\xa0"'), "option-invalid", "no-break space"),
        (mdevs("\u201cnvidia-232\u201d"), "option-invalid", "left double quotation"),
        (codecs.BOM_UTF8 + COMPUTE.encode(), "config-unreadable", "byte-order mark"),
        (COMPUTE.encode("utf-16"), "config-unreadable", "plain UTF-8"),
        (COMPUTE.encode("utf-16-le"), "config-unreadable", "plain UTF-8"),
        (f"# caf\xe9\n{COMPUTE}".encode("cp1252"), "config-unreadable", "not UTF-8"),
        (f"{COMPUTE}\x1a", "config-unreadable", "line 4: it holds U+001A"),
        (COMPUTE.replace("\n", "\n  "), "config-unreadable", "line 2: it is indented"),
        (f"{{% if gpu %}}\n{COMPUTE}{{% endif %}}", "config-unreadable", "template"),
        (COMPUTE.replace("alias", "Alias"), "option-ignored", "lower case"),
        (COMPUTE.replace("alias", "alias\u200b"), "option-ignored", "zero width space"),
        (COMPUTE.replace("[pci]", "[ pci ]"), "option-ignored", "wrong section"),
        ("[other]\nx = y\n " + GOOD, "option-ignored", "alias is indented"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_file_is_judged_as_nova_reads_it_and_never_repaired(doctor, data, code, cause):
    assert set(doctor(data)) == {f"error {code}"}
    assert cause in doctor.said
    with contextlib.suppress(ConfigError):
        read = novaconf.compute_settings(novaconf.load([doctor.folder / "service0.conf"]))
        assert read.aliases == ()


@pytest.mark.parametrize(
    "text",
    [
        COMPUTE.replace("\n", "\r\n"),
        COMPUTE.replace(" = ", "\xa0=\xa0"),
        f"# \u201ccaf\xe9\u201d\n{COMPUTE}[placement]\npassword = \u201c\xe9\n",
    ],
    ids=["crlf", "no-break", "elsewhere"],
)
def test_oddity_that_nova_reads_well_is_clean(doctor, host, text):
    assert doctor(text, sysfs=host) == []
    assert novaconf.compute_settings(novaconf.load([doctor.folder / "service0.conf"])).aliases


def test_broken_file_is_named_without_its_secrets(doctor):
    assert doctor("[database]\nconnection hunter2\n", COMPUTE) == ["error config-unreadable"]
    assert "line 2" in doctor.said and "hunter2" not in doctor.said


def test_other_commands_find_and_refuse_the_same_files(tmp_path):
    (tmp_path / "nova.conf.d").mkdir()
    (tmp_path / "nova.conf.d/gpu.conf").write_text(COMPUTE)
    twice = novaconf.load([tmp_path, tmp_path / "nova.conf.d"])
    assert len(novaconf.compute_settings(twice).aliases) == 1
    (tmp_path / "nova.conf").write_text("[database]\nconnection hunter2\n")
    with pytest.raises(ConfigError, match=r"nova\.conf: line 2") as caught:
        novaconf.load([tmp_path])
    assert "hunter2" not in str(caught.value)


def test_file_that_cannot_be_had(doctor, tmp_path):
    with pytest.raises(UsageError, match="conf file in"):
        doctor(tmp_path)
    with pytest.raises(ConfigError, match="No such file"):
        doctor(tmp_path / "absent")
    with pytest.raises(ConfigError, match="limit of 256"):
        doctor(pci(*[GOOD] * 257))
    with pytest.raises(ConfigError, match="limit of 2 MiB"):
        doctor(b"#" * (conf_files.MAX_BYTES + 1))


LINES = ["[pci]", "[PCI]", "[devices]", "[DEFAULT]", "", "# note", "  more", "\tmore", "x = y"]
LINES += ["[ pci ]", "Alias = d", "alias = \u201ce\u201d", "\ufeff", "\x0c", "\xa0alias = f"]
LINES += [f"{key} = {value}" for key in ("alias", "pci_alias") for value in ("a", "'b'", "$$c")]
LINES += [f"enabled_{word}_types: {word}, b" for word in ("mdev", "vgpu")]


@given(st.lists(st.lists(st.sampled_from(LINES), max_size=12), min_size=1, max_size=2))
def test_whatever_oslo_config_reads_is_read_alike(tmp_path_factory, texts):
    folder = tmp_path_factory.mktemp("conf")
    for number, lines in enumerate(texts):
        (folder / f"{number}.conf").write_text("\n".join(["[pci]", *lines]))
    theirs = cfg.ConfigOpts()
    try:
        theirs([f"--config-dir={folder}"], default_config_files=[], default_config_dirs=[])
    except cfg.Error:
        assert any(file.problem for file in conf_files.read([folder]))
        return
    assert not any(file.problem for file in conf_files.read([folder]))
    theirs.register_opt(novaconf.ALIAS, "pci")
    theirs.register_opt(novaconf.MDEV_TYPES, "devices")
    ours = conf_files.Conf(conf_files.read([folder]))
    assert [ours.text(each) for each in ours.every("pci", novaconf.ALIAS)] == theirs.pci.alias
    assert ours.value("devices", novaconf.MDEV_TYPES) == theirs.devices.enabled_mdev_types


KEYS = ["name", "vendor_id", "product_id", "address", "device_type", "resource_class", "traits"]
VALUES = ["10de", "20b5", "*", "", CARD, "-1", "type-PF", "a:b", 7, None, [], {"bus": 1}, {}]


@given(st.lists(st.dictionaries(st.sampled_from(KEYS), st.sampled_from(VALUES)), max_size=3))
def test_no_entry_crashes_it(tmp_path_factory, entries):
    lines = [f"{key} = {json.dumps(each)}" for each in entries for key in ("alias", "device_spec")]
    folder = tmp_path_factory.mktemp("conf")
    Sysfs(folder / "sys").passthrough(CARD, A100)
    found = Clinic(folder)(pci(*lines) + IN_PLACEMENT, sysfs=folder / "sys")
    assert {each.split()[1] for each in found} <= {code.value for code in Code}


def test_every_code_is_documented_and_planted():
    manual = (ROOT / "doc/admin/doctor.md").read_text()
    paths = [*(ROOT / "tests/doctor").glob("test_*.py"), ROOT / "tests/functional/test_doctor.py"]
    paths.append(ROOT / "tests/broker/test_networks.py")
    tests = "".join(path.read_text() for path in paths)
    assert [code.value for code in Code if f"`{code.value}`" not in manual] == []
    assert [code.value for code in Code if f'{code.value}"' not in tests] == []
