"""From a layout to Nova's settings, and back to what the agent says that they offer."""

import dataclasses

import pytest
from oslo_config import cfg

from nova_gpu.demo.sysfs import A10, A100, L40S, T4, write
from nova_gpu.errors import ConfigError, LayoutError
from nova_gpu.layout import conf_files, dropins, novaconf, settings
from nova_gpu.layout.file import parse_layout
from nova_gpu.layout.offers import card_facts
from nova_gpu.layout.planning import plan_host
from nova_gpu.model.card import Hypervisor, Mode
from nova_gpu.model.cloud import Offer, State
from nova_gpu.model.release import NovaTarget
from tests.support import cards_in, shared

pytestmark = pytest.mark.usefixtures("newest_nova")


@pytest.fixture
def cards(sysfs):
    sysfs.passthrough("0000:17:00.0", A100)
    sysfs.mdev("0000:3b:00.0", T4)
    sysfs.sriov_mdev("0000:41:00.0", A10, vfs=16)
    sysfs.sriov_mdev("0000:61:00.0", A10, vfs=16)
    sysfs.vendor_vfio("0000:c1:00.0", L40S, vfs=8, profile_gb=12)
    return cards_in(sysfs.root)


def plan(cards, text="", **target):
    return plan_host(parse_layout(text), cards, "node1.example.org", NovaTarget(**target))


def offers(cards, planned, folder):
    for change in dropins.compare(settings.compute_files(planned, "node1"), folder):
        dropins.write(change)
    read = novaconf.compute_settings(novaconf.load([folder / "nova/nova.conf.d"]))
    return [card_facts(card, read, planned.target.hypervisor).offers for card in cards]


def by_hand(folder, text):
    (folder / "nova.conf").write_text(text)
    return novaconf.compute_settings(novaconf.load([folder / "nova.conf"]))


def test_the_default_layout(cards, tmp_path):
    assert offers(cards, plan(cards), tmp_path) == [
        (Offer("CUSTOM_PCI_10DE_20B5", 1, 81920, None, "gpu-10de-20b5"),),
        (Offer("CUSTOM_VGPU_T4_4Q", 4, 4096, "T4-4Q"),),
        (Offer("CUSTOM_VGPU_A10_4Q", 6, 4096, "A10-4Q"),),
        (Offer("CUSTOM_VGPU_A10_4Q", 6, 4096, "A10-4Q"),),
        (Offer("CUSTOM_VF_L40S_12Q", 4, 12288, "L40S-12Q", "vgpu-l40s-12q"),),
    ]


def test_an_address_beats_a_model_and_other_hosts_rules_do_not_count(cards, tmp_path):
    text = """
    cards:
      - {host: node2, model: A10, mode: off}
      - {model: A10, profile: 8Q}
      - {address: "61:00.0", profile: 2Q, slots: 5}
      - {host: "node*", model: T4, mode: passthrough}
      - {mode: off}
    """
    found = offers(cards, plan(cards, text), tmp_path)
    assert [[(o.profile, o.slots) for o in each] for each in found] == [
        [],
        [(None, 1)],
        [("A10-8Q", 3)],
        [("A10-2Q", 5)],
        [],
    ]


def test_the_a2_is_given_only_the_vfs_that_can_hold_its_profile(a2_root):
    (card,) = cards_in(a2_root)
    (assignment,) = plan([card]).assignments
    assert len(assignment.functions) == 2
    assert card.live("nvidia-746")[0].parent in assignment.functions


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("{model: T4, profile: 3Q}", "no profile '3Q'; choose one of T4-2Q"),
        ("{address: '99:00.0'}", "there is no card at 0000:99:00.0"),
        ("{model: A10, profile: 8Q, slots: 4}", "1 to 3 slot"),
        ("{model: A100, mode: vgpu}", "offers no vGPU profile"),
        ("{model: L40S, mode: passthrough}", "holds 4 vGPU"),
        ("{model: A10, profile: {12Q: 2, 4Q: 1}}", "do not fit"),
    ],
)
def test_an_impossible_layout_is_refused(cards, rule, message):
    with pytest.raises(LayoutError, match=message):
        plan(cards, f"cards: [{rule}]")


def test_the_hosts_console_is_left_alone(sysfs):
    write(sysfs.function("0000:01:00.0", "10de:2230", 0x030000, "nouveau"), boot_vga=1)
    planned = plan(cards_in(sysfs.root))
    assert planned.assignments == ()
    assert "the host's own display" in planned.notes[0]


def test_an_old_release_gets_its_own_option_names(cards):
    planned = plan(cards, release=22)
    text = settings.compute_files(planned, "node1")[settings.COMPUTE_FILE]
    assert "passthrough_whitelist" in text and "[vgpu_nvidia-232]" in text
    assert "placement" not in text and "mdev" not in text and "resource_class" not in text
    assert "needs Nova 31" in planned.notes[-1]


def test_a_card_that_nova_cannot_attach_is_reported_and_offers_nothing(cards, tmp_path):
    card = dataclasses.replace(cards[0], mode=Mode.PARTITION, unusable="it is partitioned")
    planned = plan([card], hypervisor=Hypervisor.HYPERV, release=28)
    assert planned.assignments == () and planned.notes[0].endswith("it is partitioned")
    facts = card_facts(card, by_hand(tmp_path, '[pci]\ndevice_spec={"address": "*"}'))
    assert (facts.state, facts.offers) == (State.UNUSABLE, ())


def test_the_operators_filters_are_kept_and_ours_precedes_the_numa_filter(cards):
    current = novaconf.SchedulerSettings(
        enabled_filters=("Mine", "NUMATopologyFilter", "GpuFilter")
    )
    text = settings.controller_files(parse_layout(""), plan(cards), current)
    expected = "enabled_filters = Mine,GpuFilter,NUMATopologyFilter,PciPassthroughFilter\n"
    assert expected in text[settings.CONTROLLER_FILE]


def test_a_file_that_is_not_ours_is_never_overwritten(tmp_path):
    (tmp_path / "a.conf").write_text("[pci]\n")
    with pytest.raises(LayoutError, match="not written by nova-gpu"):
        dropins.compare({"a.conf": dropins.HEADER}, tmp_path)


def test_hand_made_settings_that_give_nova_every_vf(a2_root, tmp_path):
    read = by_hand(tmp_path, "[devices]\nenabled_vgpu_types = nvidia-746\n")
    assert card_facts(cards_in(a2_root)[0], read).offers == (Offer("VGPU", 2, 4096, "A2-4Q"),)


def test_hand_made_passthrough_with_a_list_over_two_lines(cards, tmp_path):
    read = by_hand(
        tmp_path,
        "[pci]\n"
        'passthrough_whitelist = [{"vendor_id": "10de", "product_id": "1db4"},\n'
        '    {"address": "*:17:*.*"}]\n'
        'alias = {"vendor_id": "10DE", "product_id": "20B5", "name": "Big_GPU"}\n',
    )
    assert [offer.alias for card in cards for offer in card_facts(card, read).offers] == ["Big_GPU"]


def test_a_production_mig_configuration_is_read():
    conf = novaconf.load([shared("captures/nova-conf/stackhpc-mig.conf")])
    found = [
        (t.resource_class, len(t.addresses)) for t in novaconf.compute_settings(conf).mdev_types
    ]
    assert found == [("CUSTOM_NVIDIA_700", 6), ("CUSTOM_NVIDIA_699", 2)]


def test_a_spec_that_is_not_json_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"\[pci\] alias = \{name: x\} is not JSON"):
        by_hand(tmp_path, "[pci]\nalias = {name: x}\n")


@pytest.mark.parametrize(("release", "is_read"), [(None, True), (23, True), (24, False)])
def test_filters_under_their_old_name_count_where_nova_reads_it(
    tmp_path, monkeypatch, release, is_read
):
    monkeypatch.setattr(novaconf, "installed_release", lambda: release)
    (tmp_path / "nova.conf").write_text("[DEFAULT]\nscheduler_default_filters = OwnFilter\n")
    found = novaconf.scheduler_settings(novaconf.load([tmp_path / "nova.conf"]))
    assert (found.enabled_filters == ("OwnFilter",)) == is_read


def test_references_to_other_options_are_followed_as_by_oslo_config(tmp_path):
    text = "[DEFAULT]\nn = 232\nname = nvidia-$n\n[own]\nother = nvidia-233\n[devices]\n"
    read = by_hand(tmp_path, text + "enabled_mdev_types = $name, ${own.other}, a$$b, c\\$d\n")
    theirs = novaconf.for_libraries(novaconf.load([tmp_path]))
    theirs.register_opts([cfg.StrOpt("n"), cfg.StrOpt("name")])
    theirs.register_opt(cfg.StrOpt("other"), "own")
    theirs.register_opt(novaconf.MDEV_TYPES, "devices")
    ids = [kind.id for kind in read.mdev_types]
    assert ids == theirs.devices.enabled_mdev_types == ["nvidia-232", "nvidia-233", "a$b", "c$d"]


def test_a_value_that_nova_would_refuse_is_named_with_its_line(tmp_path):
    with pytest.raises(ConfigError, match=r"enable_remotefx at .*nova\.conf line 2"):
        by_hand(tmp_path, "[hyperv]\nenable_remotefx = maybe\n")


def test_a_draft_that_is_never_written_does_not_hide_the_credentials(tmp_path):
    (tmp_path / "nova.conf").write_text("[placement]\nauth_type = password\n")
    draft = conf_files.parse(tmp_path / "absent.conf", "# Nothing.\n")
    conf = conf_files.Conf([*conf_files.read([tmp_path]), draft])
    assert novaconf.for_libraries(conf).config_file == [str(tmp_path / "nova.conf")]
