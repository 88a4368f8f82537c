import pytest
from hypothesis import given
from hypothesis import strategies as st

from nova_gpu.model.card import Hypervisor, Mode, RemoteFx
from nova_gpu.model.cloud import CardFacts, Offer, State
from nova_gpu.placement import schema

P = "CUSTOM_NOVA_GPU_"
sizes = st.none() | st.integers(1, 2**20)
offers = st.builds(
    Offer,
    resource_class=st.sampled_from(["VGPU", "CUSTOM_A_1"]),
    slots=st.integers(0, 64),
    memory_mb=sizes,
    profile=st.sampled_from([None, "A2-4Q"]),
    alias=st.none() | st.text(st.characters(blacklist_categories=["Cs"]), min_size=1, max_size=20),
)
cards = st.builds(
    CardFacts,
    address=st.sampled_from(["0000:3b:00.0", "10000:af:1f.7"]),
    model=st.just("A100-PCIE-80GB"),
    vendor_id=st.just("10de"),
    product_id=st.just("20b5"),
    mode=st.sampled_from(Mode),
    memory_mb=sizes,
    numa_node=st.none() | st.integers(0, 15),
    offers=st.lists(offers, max_size=12).map(tuple),
    state=st.sampled_from([s for s in State if s not in (State.MISSING, State.CHANGING)]),
    remotefx=st.sampled_from([None, RemoteFx(4096, 0, (("1920x1200", 4),))]),
)


@given(cards)
def test_a_card_reads_back_as_it_was_written(card):
    assert schema.decode_card(schema.encode_card(card)) == card


def test_version_1_as_it_is_stored():
    traits = (
        "IS_CARD CARD_0000_3B_00_0 MODEL_T4 ID_10DE_1EB8 MODE_MDEV NUMA_0 CORDONED "
        "OFFER0_CLASS_VGPU OFFER0_PROFILE_T4_4Q"
    )
    numbers = {"MEMORY_MB": 16384, "OFFER0_SLOTS": 4, "OFFER0_MEMORY_MB": 4096}
    record = schema.Record(
        frozenset(P + trait for trait in traits.split()), {P + k: v for k, v in numbers.items()}
    )
    offer = Offer("VGPU", 4, 4096, "T4-4Q")
    assert schema.decode_card(record) == CardFacts(
        "0000:3b:00.0", "T4", "10de", "1eb8", Mode.MDEV, 16384, 0, 0, (offer,), State.CORDONED
    )
    host = schema.Record(
        frozenset([P + "HYPERVISOR_XEN"]), {P + "SCHEMA": 1, P + "HEARTBEAT_MINUTES": 2}
    )
    assert schema.decode_host(host) == (Hypervisor.XEN, 120)


def test_a_newer_schema_is_not_guessed_at():
    with pytest.raises(ValueError, match="writes schema 2"):
        schema.decode_host(schema.Record(numbers={schema.SCHEMA: 2}))
