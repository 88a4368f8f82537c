import pytest
from hypothesis import given
from hypothesis import strategies as st

from nova_gpu.errors import ExtraSpecError
from nova_gpu.model.card import Hypervisor
from nova_gpu.model.model_names import model_matches
from nova_gpu.model.pci_address import pci_address
from nova_gpu.model.request import SPECS, Constraints, Policy, discards_ephemeral, parse_constraints


def test_every_spec_is_read():
    specs = {
        "gpu:vendor": "NVIDIA, 1002",
        "gpu:model": "A100,H100 NVL",
        "gpu:profile": "4Q",
        "gpu:min_memory_mb": "8192",
        "gpu:hypervisor": "kvm,xen",
        "gpu:policy": "spread",
        "hw:cpu_policy": "dedicated",
    }
    assert parse_constraints(specs) == Constraints(
        ("nvidia", "1002"),
        ("a100", "h100 nvl"),
        ("4q",),
        8192,
        (Hypervisor.KVM, Hypervisor.XEN),
        Policy.SPREAD,
    )


@pytest.mark.parametrize(
    ("key", "value", "advice"),
    [
        ("gpu:modle", "A100", "use one of gpu:vendor"),
        ("gpu:min_memory_mb", "8G", "whole number of MiB"),
        ("gpu:policy", "pack,spread", "pack or spread"),
        ("gpu:hypervisor", "vmware", "kvm, xen"),
        ("gpu:model", "", "such as A100"),
        ("gpu:discard_ephemeral", "maybe", "true or false"),
    ],
)
def test_a_bad_spec_says_what_is_expected(key, value, advice):
    with pytest.raises(ExtraSpecError, match=advice):
        parse_constraints({key: value})


@pytest.mark.parametrize(
    ("value", "discards"),
    [("true", True), (" True ", True), ("false", False), ("", False), ("true,false", False)],
)
def test_only_a_clear_true_gives_up_the_ephemeral_disk(value, discards):
    assert discards_ephemeral({"gpu:discard_ephemeral": value}) is discards
    assert not discards_ephemeral({})


def test_giving_up_the_ephemeral_disk_asks_nothing_of_a_card():
    assert parse_constraints({"gpu:discard_ephemeral": "true"}) == Constraints()


@given(
    st.sampled_from(sorted(SPECS.keys() - {"gpu:display"})),
    st.text(" ,0123akvmpc\u0130\u212a\n", max_size=8),
)
def test_a_spec_is_either_refused_or_takes_effect(key, value):
    try:
        constraints = parse_constraints({key: value})
    except ExtraSpecError as error:
        assert key in str(error)
    else:
        assert constraints != Constraints()


@pytest.mark.parametrize(
    ("wanted", "model", "matches"),
    [
        ("a100", "A100 PCIe 80GB", True),
        ("A10", "A100 PCIe 80GB", False),
        ("Tesla T4", "T4", True),
        ("L40", "L40S", False),
    ],
)
def test_models_match_by_whole_words(wanted, model, matches):
    assert model_matches(wanted, model) is matches


@pytest.mark.parametrize("text", ["3B:00.0", " 0000:3b:00.0 ", "00000000:3B:00.0"])
def test_addresses_as_tools_print_them(text):
    assert pci_address(text) == "0000:3b:00.0"
