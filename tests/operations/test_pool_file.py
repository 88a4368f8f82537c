"""The pools' file, as people write it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nova_gpu.operations import pool_file
from nova_gpu.operations.pool_file import PoolFileError

HEAD = "pools:\n- name: lab\n  project: desktops\n  flavor: vgpu\n  image: debian\n  maximum: 4\n"
LAB = {"name": "lab", "project": "desktops", "flavor": "vgpu", "image": "debian", "maximum": 4}
BOMB = "  owners:\n  - &a0 [x, x]\n" + "".join(f"  - &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("pools") / "pools.yaml"

    def load(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return [entry.settings for entry in pool_file.load(path)]

    return load


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("description: no", "no"),
        ("description: 09:00", "09:00"),
        ("description: 2027-01-04", "2027-01-04"),
        ("description:", ""),
        ("cuda: 12.10", "12.10"),
        ("clipboard: Off", "off"),
        ("cuda_libraries: no", False),
        ("spares: '010'", 10),
        ("entitled_roles: [on, 007]", ["on", "007"]),
        ("owners:", []),
        ("timetable:\n  - mon,tue 09:00-11:00 seats=4", ["mon,tue 09:00-11:00 seats=4"]),
        ("handover_hook: |\n    #!/bin/sh\n    true", "#!/bin/sh\ntrue\n"),
    ],
)
def test_a_value_is_read_as_its_setting_wants(read, line, value):
    text, wanted = f"{HEAD}  {line}\n", [{**LAB, line.partition(":")[0]: value}]
    assert read(text) == read("\ufeff" + text.replace("\n", "\r\n")) == wanted
    assert read(text.replace("\n", "\r")) == wanted


def test_an_alias_repeats_a_value(read):
    second = HEAD[7:].replace("lab", "b")
    pools = read(f"{HEAD}  owners: &staff [ann]\n{second}  owners: *staff\n")
    assert [pool["owners"] for pool in pools] == [["ann"], ["ann"]]


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("  sparse: 2", "line 7: unknown key 'sparse'; did you mean spares"),
        ("spares: 2", "line 7: unknown key 'spares'; it belongs to a pool"),
        ("  maximum: 5", "line 7: 'maximum' is given twice"),
        (HEAD[7:].replace("lab", "LAB"), "line 7: the pool LAB is on line 2 too"),
        ("- name: b", "line 7: this pool lacks project, flavor, image, maximum"),
        (HEAD[7:].replace("lab", "a b"), "line 7: 'a b' is no name"),
        ("  idle_minutes: 1:30", "line 7: `idle_minutes` is '1:30', which is not a whole number"),
        ("  spares: -1", "line 7: .* from 0 to"),
        ("  spares:", "line 7: `spares` has no value"),
        ("  clipboard: no", "line 7: .* not one of"),
        ("  entitled_roles: a, b", "line 7: `entitled_roles` must be a list"),
        ("  entitled_roles: [\u201cstaff\u201d]", "line 7: .*quotation mark"),
        ("  time_zone: UTC\n    spares 2", "line 7: its value runs on to line 8"),
        ("  description: !important", "line 7: a value starts with !"),
        ('  description: "\\ud800"', "line 7: .*half a character"),
        ("  description: " + "x" * 501, "line 7: `description` may have 500"),
        ("  handover_hook: >\n    #!/bin/sh\n    true", "line 7: this would join"),
        ("  handover_hook:\n    #!/bin/sh\n    true", "line 9: .*`handover_hook: |`"),
        ("  <<: {spares: 1}", "line 7: .*cannot be merged"),
        ("  spares:\xa01\n  cuda: '12'", "line 8: not YAML: .*line 7 .*no-break space"),
        ("\tspares: 1", "line 7: not YAML: .*use spaces"),
        ("---\npools: []", "line 7: not YAML"),
        (BOMB, "line 8: `owners` takes one value"),
        ("  owners: &self [*self]", "line 7: `owners` takes one value"),
        ("  owners: " + "[" * 1000, "is nested more"),
        ("#" * 2**20, "is over the limit of 1 MiB"),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_a_fault_is_named_with_its_line(read, more, said):
    with pytest.raises(PoolFileError, match=f"pools.yaml (?:{said.replace('|', '[|]')})"):
        read(f"{HEAD}{more}\n")


def test_aliases_cannot_make_a_huge_request(read):
    more = "".join(f"{HEAD[7:].replace('lab', str(n))}  cloud_init: *big\n" for n in range(99))
    with pytest.raises(PoolFileError, match="aliases written out"):
        read(f"{HEAD}  cloud_init: &big |\n    {'x' * 50_000}\n{more}")


@pytest.mark.parametrize(
    ("data", "said"), [(b"", "is empty"), (HEAD.encode("utf-16"), "UTF-8"), (b"\0", "UTF-8")]
)
def test_what_is_no_such_file_is_refused(read, data, said):
    with pytest.raises(PoolFileError, match=said):
        read(data)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.text(st.sampled_from(" \t\r\n\x1b\x85\xa0\u2028\u2013\ufeff#:-'\"!&*|>~=<$\\é1"), min_size=1)
    | st.sampled_from(["null", "~", "no", "1:30", "<<", "---"])
)
def test_any_text_is_read_as_it_was_written(read, text):
    pool = {**LAB, "description": text, "cloud_init": text, "owners": [text]}
    assert read(pool_file.dump([pool])) == [pool]
