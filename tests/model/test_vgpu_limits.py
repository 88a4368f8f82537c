import re

import pytest

from nova_gpu.model import vgpu_limits
from nova_gpu.model.card import Profile
from nova_gpu.model.vgpu_names import parse_name
from tests.support import shared

RTX = "NVIDIA RTX Pro 6000 Blackwell DC"


def profile(name, most=0):
    parsed = parse_name(name)
    return Profile("nvidia-1", name, parsed.framebuffer_mb, most, 0, parsed.mig_slices)


@pytest.mark.parametrize(
    ("family", "gib", "counts"),
    [
        (RTX, 96, {"1-2Q": 48, "1-3B": 32, "1-12Q": 8, "2-16Q": 6, "4-32A": 3, "2B": 32}),
        ("NVIDIA RTX 6000D", 84, {"1-42Q": 2, "2-84Q": 1}),
        ("GRID A100D", 80, {"1-10C": 7, "1-10CME": 1, "1-20C": 4, "2-20C": 3, "4-40C": 1}),
        ("NVIDIA A30", 24, {"1-6C": 4, "2-12C": 2, "4-24C": 1}),
        ("NVIDIA H100L", 94, {"1-12C": 7, "1-24C": 4, "3-47C": 2}),
        ("NVIDIA H200X", 141, {"1-18C": 7, "1-35C": 4, "3-71C": 2, "7-141C": 1}),
    ],
)
def test_how_many_an_empty_card_holds(family, gib, counts):
    for kind, count in counts.items():
        one = profile(f"{family}-{kind}")
        assert vgpu_limits.most(one, gib * 1024) == count, kind
        assert vgpu_limits.fit([one] * count, gib * 1024)


def test_a_shared_instance_holds_one_size():
    small, whole = profile(f"{RTX}-1-4Q"), profile(f"{RTX}-1-24Q")
    assert vgpu_limits.fit([small] * 5 + [profile(f"{RTX}-1-4A")] + [whole] * 3, 96 * 1024)
    assert not vgpu_limits.fit([small] * 7 + [whole] * 3, 96 * 1024)
    assert not vgpu_limits.fit([small, profile(f"{RTX}-1-2Q")] + [whole] * 3, 96 * 1024)


def test_mixed_size_places_are_the_drivers():
    facts = shared("facts/hardware.md").read_text()
    rows = re.findall(r"^\| (\d+) \| (\d+) \| \d+ \| ([\d, ]+) \|$", facts, re.MULTILINE)
    assert len(rows) == 9
    for gib, most, starts in rows:
        found = vgpu_limits.mixed_starts(profile(f"L40S-{gib}Q", int(most)), 48 * 1024, "26b9")
        assert ", ".join(map(str, found)) == starts


@pytest.mark.parametrize(
    ("name", "most", "gib", "product_id", "places"),
    [
        ("L40S-1Q", 32, 48, "26b9", 16),
        ("A40-1Q", 32, 48, "2235", 30),
        ("DC-8Q", 12, 96, "2bb5", 12),
    ],
)
def test_each_generation_has_its_own_places(name, most, gib, product_id, places):
    assert len(vgpu_limits.mixed_starts(profile(name, most), gib * 1024, product_id)) == places


@pytest.mark.parametrize(
    ("counts", "placed"),
    [
        ({16: 2, 8: 2}, True),
        ({16: 1, 8: 4}, False),
        ({12: 2, 8: 2, 4: 2}, True),
        ({2: 17, 4: 1}, False),
    ],
)
def test_mixed_sizes_need_places_as_well_as_memory(counts, placed):
    vgpus = [profile(f"L40S-{gib}Q", 48 // gib) for gib, n in counts.items() for _ in range(n)]
    assert vgpu_limits.fit(vgpus, 48 * 1024)
    assert vgpu_limits.have_places(vgpus, 48 * 1024, "26b9") is placed
