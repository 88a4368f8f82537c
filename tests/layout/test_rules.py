"""Which cards a rule names, and what is said of one that names none."""

import pytest

from nova_gpu.capacity.card_match import why_unfit
from nova_gpu.demo.sysfs import A100, write
from nova_gpu.hardware import catalog
from nova_gpu.layout import near_misses, rules
from nova_gpu.layout.file import parse_layout
from nova_gpu.layout.novaconf import ComputeSettings
from nova_gpu.layout.offers import card_facts
from nova_gpu.model.card import Card, Mode
from nova_gpu.model.layout import Layout, Rule
from nova_gpu.model.model_names import model_matches
from nova_gpu.model.request import parse_constraints
from tests.apply.kernel import Kernel
from tests.support import cards_in

CARD = "0000:17:00.0"
OFFER = "- mode: passthrough\n"


def is_named(sysfs, model):
    layout = Layout((Rule(model=model),))
    return rules.rules_by_card(layout, cards_in(sysfs.root), "gpu-07", ())[CARD] != Rule()


@pytest.mark.parametrize(
    ("ids", "names", "others"),
    [
        (
            "10de:20b5",
            [
                "NVIDIA A100 80GB PCIe",
                "NVIDIA-A100-80GB-PCIe",
                "NVIDIA Corporation GA100 [A100 PCIe 80GB] (rev a1)",
                "17:00.0 3D controller [0302]: NVIDIA Corporation GA100 [x] [10de:20b5] (rev a1)",
                "NVIDIA Corporation Device 20b5",
                "0x20B510DE",
            ],
            ["A10", "NVIDIA A100-PCIE-40GB", "NVIDIA A100-SXM4-80GB", "10de:20b2", "NVIDIA"],
        ),
        ("10de:2321", ["NVIDIA H100 NVL", "GH100 [H100L 94GB]"], ["NVIDIA H100 PCIe"]),
        ("10de:26b1", ["NVIDIA RTX 6000 Ada Generation"], ["NVIDIA RTX A6000"]),
        ("10de:2bb5", ["NVIDIA RTX PRO 6000 Blackwell Server Edition"], ["RTX 6000"]),
        ("10de:2342:1809", ["NVIDIA GH200 480GB", "GH200"], ["H200"]),
        ("10de:25b6:157e", ["NVIDIA A2", "GA107GL [A2 / A16]"], ["NVIDIA A16"]),
        (
            "1002:740f",
            ["AMD Instinct MI210", "Advanced Micro Devices, Inc. [AMD/ATI] x/y [Instinct MI210]"],
            ["AMD Instinct MI250X"],
        ),
        ("1002:74a5", ["AMD Instinct MI325X OAM"], ["AMD Instinct MI300X"]),
        (
            "8086:56c0",
            ["Intel(R) Data Center GPU Flex 170", "Intel(R) Graphics [0x56c0]"],
            ["Intel(R) Data Center GPU Flex 140", "Intel(R) Graphics [0x56c1]"],
        ),
        ("8086:e211", ["Intel(R) Arc(TM) Pro B60 Graphics"], ["Intel(R) Arc(TM) Graphics"]),
    ],
)
def test_a_model_by_the_names_that_tools_print(sysfs, ids, names, others):
    write(sysfs.function(CARD, ids[:9]), subsystem_device=f"0x{ids[10:] or 0}")
    assert [name for name in (*names, *others) if is_named(sysfs, name)] == names


def test_amds_names_go_by_the_revision(sysfs, monkeypatch):
    table = [("7FFF", "C8", "AMD Radeon RX 9 XTX"), ("7FFF", "CC", "AMD Radeon RX 9 GRE")]
    monkeypatch.setattr(catalog, "_amd_products", lambda: table)
    write(sysfs.function(CARD, "1002:7fff"), revision="0xc8")
    assert [is_named(sysfs, name) for *_, name in table] == [True, False]


def test_a_flavor_knows_the_same_names(sysfs):
    sysfs.passthrough(CARD, A100)
    facts = card_facts(cards_in(sysfs.root)[0], ComputeSettings())
    for name, verdict in [("NVIDIA A100 80GB PCIe", None), ("NVIDIA A100-SXM4-80GB", "gpu:model")]:
        assert why_unfit(facts, None, parse_constraints({"gpu:model": name})) == verdict


@pytest.fixture
def told(site, sysfs):
    """Return whether render offers the card, and the notes on rules, which all commands share."""
    sysfs.passthrough(CARD, A100)
    kernel = Kernel(sysfs)

    def run(text, node="gpu-07"):
        def on_rules(notes):
            lines = notes.replace(f"{site.folder}/layout.yaml ", "").splitlines()
            return [line for line in lines if line.startswith("line ")]

        for action in ("plan", "apply"):
            conf = ["--nova-conf", site.etc / "nova/nova.conf.d"] if site.etc.exists() else []
            kernel.layout(action, f"cards:\n{text}", "--node-name", node, *conf)
            planned = on_rules(kernel.notes)
        assert site.render(f"cards:\n{text}", "--node-name", node) == ""
        assert on_rules(site.notes) == planned
        return CARD in site.text(), " | ".join(planned)

    return run


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("host: gpu-07.example.org", "no domain"),
        ("host: gpu-7", "leading zero"),
        ("host: GPU_07", "dash"),
        ("host: gpu.*", "not .*"),
        ("host: gpu-[1-9]", "range of numbers"),
        ("host: gpu-01-08", "range of numbers"),
        ("host: gpu01-gpu08", "range of numbers"),
        ("model: A100 80G", "this host has no A100 80G"),
        ("model: A100PCIe", "A100 PCIe 80GB"),
        ("model: PCIe A100", "this host's cards"),
    ],
)
def test_a_rule_that_nearly_keeps_a_card_out_does_so(told, key, cause):
    offered, notes = told(f"{OFFER}- {key}\n  mode: off\n")
    assert not offered and notes.count("line 3: ") == 2 and cause in notes
    assert f"nearly names {CARD} (A100 PCIe 80GB), which is left out" in notes


@pytest.mark.parametrize(
    ("pattern", "node", "is_told"), [("gpu-1-11", "gpu-11-1", False), ("gpu07*", "gpu-07", True)]
)
def test_a_rule_that_may_be_for_other_hosts_keeps_nothing_out(pattern, node, is_told):
    assert not near_misses.is_surely_meant(pattern, node)
    assert (near_misses.host_slip(pattern, node) is not None) == is_told


def test_a_sister_product_is_no_near_miss():
    card = Card(CARD, "10de", "2204", "GeForce RTX 3090", Mode.PASSTHROUGH)
    assert near_misses.resembles("RTX3090", card)
    assert not near_misses.resembles("GeForce RTX 3090 Ti", card)


def test_lspcis_line_for_an_amd_card_is_one_model():
    name = "Advanced Micro Devices, Inc. [AMD/ATI] Aldebaran/MI200 [Instinct MI210]"
    (rule,) = parse_layout(f"cards:\n- model: {name}").rules
    assert model_matches(rule.model, "Instinct MI210")


def test_a_near_miss_takes_nothing_away_from_a_working_host(told):
    assert told(OFFER) == (True, "")
    offered, notes = told("- {host: gpu-7, mode: off}\n")
    assert offered and "does not keep it out" in notes


@pytest.mark.parametrize(
    ("key", "note"),
    [
        ("host: gpu-08", ""),
        ("host: '*.b.org'", ""),
        ("host: gpu-07.b.org", "the domains differ"),
        ("model: T4", "this host has no T4; this host's cards: 0000:17:00.0 (A100 PCIe 80GB)"),
        ("model: A100 40GB", "this host has no A100 40GB"),
        ("model: A100 SXM4 80GB", "this host has no A100 SXM4"),
        ("model: A10", "this host has no A10;"),
    ],
)
def test_a_rule_for_other_hosts_or_cards_keeps_nothing_out(told, key, note):
    offered, notes = told(f"{OFFER}- {key}\n  mode: off\n", "gpu-07.a.org")
    assert offered and note in notes and bool(note) == bool(notes) and "nearly" not in notes


@pytest.mark.parametrize(
    ("first", "second", "note"),
    [
        ("{host: GPU-07, mode: off}", "{model: A100}", "line 2: it does not keep out"),
        ("{host: gpu-07, mode: off}", "{model: A100}", "line 3 has a model and so wins"),
        ("{model: A100}", "{model: A100 80GB, mode: off}", "line 2 comes first"),
        ("{model: A100, profile: 4Q}", "{address: '17:00.0'}", "line 2: it has no effect on"),
    ],
)
def test_a_rule_that_another_overrules_is_named_with_it(told, first, second, note):
    offered, notes = told(f"- {first}\n- {second}\n")
    assert offered and note in notes


def test_exceptions_to_a_rule_for_all_cards_need_no_note(told, sysfs):
    sysfs.function("0000:31:00.0", "10de:1eb8")
    assert told("- mode: off\n- model: A100\n") == (True, "")
