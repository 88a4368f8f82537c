"""Cards with several shapes: the file, what is rendered for them, and what is refused."""

import shutil

import pytest

from nova_gpu.demo.sysfs import A10, L40S, T4, Model, Sysfs
from nova_gpu.errors import ConfigError, LayoutError
from nova_gpu.layout import choosing, conf_files, dropins, novaconf, settings, state
from nova_gpu.layout.existing import NovaFiles
from nova_gpu.layout.file import parse_layout
from nova_gpu.layout.offers import card_facts
from nova_gpu.layout.planning import plan_host
from nova_gpu.layout.steps import plan_cards
from nova_gpu.model.change import Action, CardState, VgpuType
from nova_gpu.model.release import NEWEST, NovaTarget
from tests.layout.rig import COMPUTE
from tests.support import cards_in

FIRST, SECOND = "0000:3b:00.0", "0000:5e:00.0"
TRACKED = "pci_in_placement: true\n"
S7150 = Model("1002:6929", "FirePro S7150", 8, {})
KINDS = {
    "mdev": (lambda sysfs, address, _: sysfs.mdev(address, T4), T4, "4Q", "16Q"),
    "sriov-mdev": (lambda sysfs, address, _: sysfs.sriov_mdev(address, A10, 8), A10, "4Q", "12Q"),
    "vendor-vfio": (
        lambda sysfs, address, name: sysfs.vendor_vfio(address, L40S, 12, int(name[:-1])),
        *(L40S, "4Q", "24Q"),
    ),
    "sriov": (
        lambda sysfs, address, name: sysfs.sriov(address, S7150, int(name[-1])),
        *(S7150, "1of4", "1of2"),
    ),
}


def layout_of(shapes, top=TRACKED):
    return f"{top}cards:\n- shapes: {shapes}\n"


def build(site, kind, shape):
    """Make the host's first card look as it does in a shape. The second has the kind's first."""
    add, model, usual, _ = KINDS[kind]
    shutil.rmtree(site.root)
    sysfs = Sysfs(site.root)
    add(sysfs, SECOND, usual)
    if shape != "passthrough":
        add(sysfs, FIRST, shape)
        return
    sysfs.passthrough(FIRST, model)
    if kind != "mdev":
        (site.root / "bus/pci/devices" / FIRST / "sriov_totalvfs").write_text("8\n")


def change(site, text, shape):
    """Write Nova's settings for the first card in this shape, as a change does."""
    cards = cards_in(site.root)
    target = NovaTarget(release=novaconf.installed_release() or NEWEST)
    nova = NovaFiles(site.etc, conf_files.read(novaconf.files_in(site.etc / "nova")))
    layout = choosing.pinned(parse_layout(text), cards, "gpu-07", FIRST, shape)
    plan = plan_host(layout, cards, "gpu-07", target, nova.compute(cards, target))
    for each in dropins.compare(settings.compute_files(plan, "gpu-07"), site.etc):
        if each.old is not None or not settings.is_empty(each.new):
            dropins.write(each)


def facts(site):
    found = novaconf.compute_settings(site.conf())
    return [card_facts(card, found) for card in cards_in(site.root)]


def boot_steps(site, text):
    found = novaconf.compute_settings(site.conf())
    states = [
        CardState(
            card,
            types=tuple(map(VgpuType, card.profiles)),
            max_vfs=len(card.vfs),
            guests_known=True,
        )
        for card in cards_in(site.root)
    ]
    offered = {each.card.address: state.offered(each, found) for each in states}
    plans = plan_cards(parse_layout(text), states, "gpu-07", offered)
    return [(plan.refusal, [step.action for step in plan.steps]) for plan in plans]


@pytest.mark.parametrize("kind", KINDS)
def test_each_shape_offers_what_was_foretold_and_outlasts_render_and_boot(site, kind):
    small, large = KINDS[kind][2:]
    text = layout_of(f"[{small}, {large}, passthrough]")
    build(site, kind, small)
    assert site.render(text) == ""
    at_first, (first, second) = site.files(), facts(site)
    assert first.shape == second.shape == small.upper()
    foretold = {shape.name.lower(): shape for shape in first.shapes}
    for name in (large, "passthrough", small):
        build(site, kind, name)
        change(site, text, name)
        now, other = facts(site)
        assert (now.shape.lower(), now.shapes) == (name.lower(), first.shapes)
        assert (now.mode, now.offers) == (
            foretold[name.lower()].mode,
            foretold[name.lower()].offers,
        )
        assert other == second
        changed = site.files()
        assert changed.keys() == at_first.keys()
        assert site.render(text) == ""
        assert site.files() == changed
        assert boot_steps(site, text) == [(None, []), (None, [])]
    assert site.files() == at_first


def test_a_lone_card_remembers_its_profiles_while_it_is_passed_through(site, sysfs):
    text = layout_of("[4Q, passthrough]")
    sysfs.mdev(FIRST, T4)
    site.render(text)
    shapes = facts(site)[0].shapes
    shutil.rmtree(site.root)
    Sysfs(site.root).passthrough(FIRST, T4)
    assert boot_steps(site, text) == [(None, [Action.RELEASE])]
    change(site, text, "passthrough")
    assert site.render(text) == ""
    assert (facts(site)[0].shape, facts(site)[0].shapes) == ("passthrough", shapes)
    shutil.rmtree(site.etc)
    assert "has never shown its vGPU profiles" in site.render(text)


def test_a_card_keeps_the_shape_and_the_class_that_were_set_by_hand(site, sysfs):
    sysfs.mdev(FIRST, T4)
    site.put("[devices]\nenabled_mdev_types = nvidia-234\n")
    text = layout_of("[4Q, {name: whole, profile: 16Q}]", top="")
    assert site.render(text) == ""
    assert (facts(site)[0].shape, site.offers()) == ("whole", [[("T4-16Q", "VGPU", 1)]])
    change(site, text, "4q")
    assert site.offers() == [[("T4-4Q", "CUSTOM_VGPU_T4_4Q", 4)]]
    change(site, text, "whole")
    assert site.offers() == [[("T4-16Q", "VGPU", 1)]]
    assert site.render(text.replace("whole", "big")) == ""
    assert facts(site)[0].shape == "big"
    assert site.render("") == ""
    assert (facts(site)[0].shapes, site.offers()) == ((), [[("T4-16Q", "VGPU", 1)]])


def test_a_controller_gets_the_alias_of_a_shape_that_no_card_has(site, sysfs):
    sysfs.mdev(FIRST, T4)
    scheduler = site.put("[DEFAULT]\ndebug = true\n", "../scheduler.conf")
    options = "--role", "controller", "--nova-conf", scheduler
    assert site.render(layout_of("[4Q, passthrough]"), *options) == ""
    assert [a["name"] for a in novaconf.compute_settings(site.conf()).aliases] == ["gpu-10de-1eb8"]


def test_a_change_is_only_to_an_allowed_shape_and_alters_no_other_card(site):
    text = layout_of("[4Q, 24Q]")
    build(site, "vendor-vfio", "4Q")
    site.render(text)
    with pytest.raises(LayoutError, match="no shape '48Q'; its shapes are: 4Q, 24Q"):
        change(site, text, "48Q")
    with pytest.raises(LayoutError, match="its shapes are: none"):
        change(site, "", "4Q")
    build(site, "vendor-vfio", "24Q")
    with pytest.raises(LayoutError, match=f"would also change the settings of {SECOND}"):
        change(site, "live_migration: true\n" + text, "24Q")


@pytest.mark.parametrize(
    ("text", "conf", "cause"),
    [
        (layout_of("[4Q, passthrough]", top=""), "", "line 2: this shape is a PCI device"),
        (layout_of("[4Q, 5Q]"), "", "has no profile '5Q'"),
        (layout_of("[4Q, T4-4Q]"), "", "is the same shape as 4Q"),
        (layout_of("[16Q, {profile: 4Q, slots: 2}]"), "", "can offer 4 slot(s)"),
        (layout_of("[16Q, {profile: {4Q: 2, 8Q: 1}}]"), "", "only one profile"),
        (
            layout_of("[{profile: 4Q, resource_class: VGPU}, {profile: 8Q, resource_class: VGPU}]"),
            "",
            "would both be VGPU",
        ),
        (
            layout_of("[4Q, 8Q]") + f"- {{address: '{SECOND}', profile: 8Q, resource_class: VGPU}}",
            "",
            "Nova takes one class for both",
        ),
        (
            layout_of("[4Q, 8Q]"),
            '[pci]\ndevice_spec = {"vendor_id": "10de"}',
            "own [pci] device_spec",
        ),
        (
            layout_of("[4Q, 8Q]"),
            "[devices]\nenabled_mdev_types = nvidia-233\n[mdev_nvidia-233]\nmax_instances = 1",
            "max_instances would limit",
        ),
    ],
)
def test_shapes_that_nova_could_not_serve_are_refused(site, text, conf, cause):
    build(site, "mdev", "4Q")
    site.put(conf)
    refusal = site.render(text)
    assert cause in refusal
    assert "layout.yaml line " in refusal


def test_shapes_need_a_nova_with_classes_and_a_group_of_their_own(site, sysfs):
    sysfs.mdev(FIRST, T4)
    assert "Nova 24 or later" in site.render(layout_of("[4Q, 8Q]"), "--nova-release", "23")
    sysfs.function("0000:3c:00.0", "8086:1572", 0x020000, "i40e", group=1)
    assert "0000:3c:00.0 is in its IOMMU group" in site.render(layout_of("[4Q, passthrough]"))
    assert site.render(layout_of("[4Q, 16Q]")) == ""


def test_a_damaged_record_is_named(site, sysfs):
    sysfs.mdev(FIRST, T4)
    site.render(layout_of("[4Q, 8Q]"))
    site.put(site.files()[COMPUTE].decode().replace('"offers"', '"x"'), COMPUTE)
    with pytest.raises(ConfigError, match=r"\[gpu_shapes\] is not as it was generated"):
        facts(site)


def test_a_shape_is_named_for_what_it_serves():
    shapes = (
        "[NVIDIA A10-4Q, {mode: passthrough}, {profile: {4Q: 2, 8Q: 1}}, {name: a, profile: 8Q}]"
    )
    (rule,) = parse_layout(layout_of(shapes)).rules
    assert [shape.name for shape in rule.shapes] == ["A10-4Q", "passthrough", "2x4Q-1x8Q", "a"]
    assert "nothing to change to" in parse_layout(layout_of("[4Q]")).notes[0]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("shape: [4Q]", "did you mean shapes?"),
        ("shapes: 4Q, 8Q", "must be a list"),
        ("shapes: []", "must be a list"),
        ("shapes:\n  - 4Q, 8Q", "is not one shape"),
        ("shapes:\n  - profile:4Q", "is not one shape"),
        ("shapes: [{profil: 4Q}]", "did you mean profile?"),
        ("shapes: [{profile: 4Q, model: T4}]", "it belongs to the rule"),
        ("shapes: [{shapes: [4Q]}]", "it belongs to the rule"),
        ("shapes: [4Q, 8Q]\n  profile: 4Q", "`profile` cannot stand beside `shapes`"),
        ("name: desks", "only a shape has one"),
        ("shapes: [4Q, off]", "needs a `profile`"),
        ("shapes: [{slots: 2}]", "needs a `profile`"),
        ("shapes: [{mode: passthrough, slots: 2}]", "with `mode: vgpu` only"),
        ("shapes: [4Q, {name: 4q, profile: 8Q}]", "is '4q' too"),
        ("shapes: [{name: two words, profile: 8Q}]", "cannot name a shape"),
        ("shapes: [1, 2, 3, 4, 5, 6, 7, 8, 9]", "8 shapes at most"),
    ],
)
def test_a_slip_under_shapes_is_named_with_its_line(rule, cause):
    with pytest.raises(LayoutError, match=r"layout line [23]: ") as refusal:
        parse_layout(f"cards:\n- {rule}\n")
    assert cause in str(refusal.value)


def test_at_boot_a_card_gets_its_first_shape_unless_nova_has_another(site, sysfs):
    sysfs.mdev(FIRST, T4)
    text = layout_of("[passthrough, 4Q]")
    site.put("")
    assert boot_steps(site, text) == [(None, [Action.BIND])]
    site.put("[devices]\nenabled_mdev_types = nvidia-232\n")
    assert boot_steps(site, text) == [(None, [])]
