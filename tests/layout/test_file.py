import pytest
from hypothesis import given
from hypothesis import strategies as st

from nova_gpu.errors import LayoutError
from nova_gpu.layout.file import MAX_BYTES, load_layout, parse_layout
from nova_gpu.layout.planning import plan_host
from nova_gpu.model.layout import Layout, Use
from nova_gpu.model.release import NovaTarget
from tests.support import ROOT

TEXT = """\
cards:
  - model: T4
    profile: 8Q
  - address: [08:00.0, 0000:3B:00.0]
    mode: off
"""


def test_rules_keep_addresses_and_off_as_text():
    first, second = parse_layout(TEXT).rules
    assert (first.model, first.use, first.profiles) == ("T4", Use.VGPU, (("8Q", None),))
    assert (second.addresses, second.use) == (("0000:08:00.0", "0000:3b:00.0"), Use.OFF)


def test_the_sample_is_valid():
    assert load_layout(ROOT / "etc/nova-gpu/layout.yaml.sample").rules


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "cards:\n", "---\n"])
def test_an_empty_file_is_the_default_layout(text):
    assert parse_layout(text) == Layout()


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "  \n").encode(),
        TEXT.replace("8Q", "8Q # \u201clarge\u201d").encode(),
    ],
)
def test_a_file_as_people_save_it(tmp_path, data):
    path = tmp_path / "layout.yaml"
    path.write_bytes(data)
    assert load_layout(path) == parse_layout(TEXT, str(path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cards:\n  - profle: 4Q\n", "line 2: unknown key 'profle'; did you mean profile"),
        ("cards:\n  - address: 3b\n", "not a PCI address"),
        ("cards:\n  - model: T4\n    model: A2\n", "given twice"),
        ("cards:\n  - mode: passthrough\n    profile: 4Q\n", "with `mode: vgpu` only"),
        ("cards:\n\t- model: T4\n", "spaces, not tabs"),
        ("cards:\n  model: T4\n", "must be a list"),
        ("cards:\n  - slots: 0\n", "whole number"),
        ("cards:\n  - host: gpu-07, gpu-08\n", "line 2: host .* a rule for each host"),
        ("cards:\n  - host: gpu-{07,08}\n", "a rule for each host"),
        ("cards:\n  - host: gpu-[01:08]\n", "a rule for each host"),
        ("cards:\n  - host: gpu-[01-08]\n", "a rule for each host"),
        ("cards:\n  - host: gpu-[1-12]\n", "a rule for each host"),
        ("cards:\n  - host: gpu-01..08\n", "a rule for each host"),
        ("cards:\n  - host: gpu-.*\n", "a rule for each host"),
        ("cards:\n  - host: all\n", "not one name, with \\*"),
        ("cards:\n  - host: [gpu-07, gpu-08]\n", "a rule for each host"),
        ("cards:\n  - host: gpu\u201307\n", "line 2: it holds an en dash"),
        ("cards:\n  - model: T4, A10\n", "line 2: .* a rule for each model"),
        ("cards:\n  - model: T4# old\n", "a space before a #"),
        ("cards:\n  - model: T4\n     mode off\n", "line 2: its value runs on to line 3"),
        ("cards:\n  - profile: {}\n", "expected one value"),
        ("cards:\n  - profile: {4Q: 1, 4q: 2}\n", "a profile is given twice"),
        ("cards:\n  - model: T4\nmode: off\n", "line 3: .* indent it under `cards`"),
        ("cards:\n  - host: *-07\n", "line 2: .* in quotes"),
        ("Our GPUs\ncards:\n", "line 2: .* or a # comment"),
        ("cards: " + "[" * 5000, "nested more than"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(LayoutError, match=message):
        parse_layout(text)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TEXT.replace("\n", "\r\n").encode("utf-16"), "is not UTF-8 text"),
        (TEXT.replace(" ", "\xa0").encode(), "line 2: it holds a no-break space"),
        (TEXT.replace("8Q", "\u201c8Q\u201d").encode(), "line 3: it holds a left double quotation"),
        (TEXT.replace("\n", " \t\n").encode(), "line 1: .*use spaces, not tabs"),
        (TEXT.replace("off", "mdev").encode(), "line 5: mode 'mdev' is not one of passthrough"),
    ],
)
def test_a_file_that_was_saved_or_pasted_badly_is_named(tmp_path, data, message):
    path = tmp_path / "layout.yaml"
    path.write_bytes(data)
    with pytest.raises(LayoutError, match=f"layout.yaml {message}"):
        load_layout(path)


def test_a_code_page_is_not_guessed(tmp_path):
    path = tmp_path / "layout.yaml"
    path.write_bytes("cards: [{host: \u0433\u043f\u0443, mode: off}]".encode("cp1251"))
    with pytest.raises(LayoutError, match="not UTF-8"):
        load_layout(path)


def test_a_huge_file_is_refused(tmp_path):
    path = tmp_path / "layout.yaml"
    path.write_bytes(b"#" * (MAX_BYTES + 1))
    with pytest.raises(LayoutError, match="over the limit"):
        load_layout(path)


@given(st.integers(0, len(TEXT)), st.text(max_size=4), st.integers(0, 4))
def test_any_damage_gives_a_layout_or_an_error_that_names_the_file(at, typed, lost):
    try:
        assert isinstance(parse_layout(TEXT[:at] + typed + TEXT[at + lost :], "f.yaml"), Layout)
    except LayoutError as error:
        assert str(error).startswith("f.yaml")


@pytest.mark.parametrize("host", ["gpu-0[1-8]", "gpu-[0-9][0-9]", "GPU-07.*", "*.lab", "10.0.0.7"])
def test_a_shell_pattern_is_a_host(host):
    assert parse_layout(f"cards: [{{host: '{host}'}}]").rules[0].host == host


@pytest.mark.parametrize("between", [", ", "; ", " "])
def test_addresses_on_one_line(between):
    (rule,) = parse_layout(f"cards:\n  - address: 08:00.0{between}3b:00.0").rules
    assert rule.addresses == ("0000:08:00.0", "0000:3b:00.0")


@pytest.mark.parametrize(
    ("rule", "note"),
    [
        ("mode: off\n    resource_class: VGPU", "`resource_class` has no effect"),
        ("profile: {4Q: 2}\n    slots: 3", "`slots` repeats"),
    ],
)
def test_a_key_without_effect_is_told_of(rule, note):
    layout = parse_layout(f"cards:\n  - {rule}")
    told, no_card = plan_host(layout, [], "gpu-07", NovaTarget()).notes
    assert "this host has no card" in no_card
    assert told.startswith(f"layout line 3: {note}")
