import email
import gzip
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nova_gpu.display import userdata
from nova_gpu.display.metadata import Display
from nova_gpu.errors import UsageError, UserDataError
from nova_gpu.model.protocols import Protocol

OURS = "#!/bin/sh\ntrue\n"
CONFIG = "#cloud-config\npackages: [caf\xe9]\n"


def parts(data):
    document = email.message_from_bytes(gzip.decompress(data) if data[0] == 0x1F else data)
    return [
        (part.get_content_type(), part.get_payload(decode=True).decode())
        for part in document.get_payload()
    ]


@pytest.mark.parametrize(
    "saved",
    [
        CONFIG.encode(),
        CONFIG.encode("utf-8-sig"),
        CONFIG.replace("\n", "\r\n").encode("utf-8-sig"),
        b"\n\n" + CONFIG.encode(),
        gzip.compress(CONFIG.encode(), mtime=0),
    ],
)
def test_the_users_cloud_config_follows_our_script(saved):
    expected = [("text/x-shellscript", OURS), ("text/cloud-config", CONFIG)]
    assert parts(userdata.merge(OURS, saved)) == expected


def test_the_users_own_multipart_keeps_its_parts():
    own = userdata.merge("#!/bin/bash\n", CONFIG.encode())
    assert parts(userdata.merge(OURS, own)) == [("text/x-shellscript", OURS), *parts(own)]


@given(st.text(st.characters(blacklist_categories=["Cs"], blacklist_characters="\r")))
def test_a_users_script_arrives_unchanged(body):
    script = f"#!/bin/sh\n{body}"
    assert parts(userdata.merge(OURS, script.encode()))[1][1] == script


def test_large_text_is_compressed_to_fit():
    script = "#!/bin/sh\n" + "echo hello\n" * 20_000
    merged = userdata.merge(OURS, script.encode())
    assert len(merged) <= userdata.NOVA_LIMIT_BYTES
    assert parts(merged)[1][1] == script


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (b"packages: [vim]\n", "would ignore"),
        (f"---\n# Mine\n{CONFIG}".encode(), "starts with '---'; start it with #cloud-config"),
        (CONFIG.encode("utf-16"), "not UTF-8 text"),
        (b"#cloud-config\npackages: [vim\n", "not YAML.*line"),
        (b"#cloud-config\n" + b"[" * 9000, "nested more than"),
        (gzip.compress(bytes(2**24), mtime=0), "over the limit"),
        (gzip.compress(CONFIG.encode(), mtime=0)[:-9], "cut short"),
        (b"#!" + b"%x" % random.Random(1).getrandbits(800_000), "even when compressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_fail_unseen_in_the_guest_is_refused(own, message):
    with pytest.raises(UserDataError, match=message):
        userdata.merge(OURS, own)


@pytest.mark.parametrize(
    ("own", "name", "part"),
    [
        ("#ps1\n\xe9", "user-data.ps1", ("text/x-shellscript", "\ufeff#ps1\n\xe9")),
        ("rem cmd\r\ndir", "user-data.cmd", ("text/x-shellscript", "rem cmd\r\ndir")),
        ("<script>dir</script>", "user-data", ("text/x-shellscript", "<script>dir</script>")),
        (CONFIG, "user-data", ("text/cloud-config", CONFIG)),
    ],
)
def test_on_windows_the_users_part_runs_between_ours(own, name, part):
    merged = userdata.merge_for_windows("first", own.encode(), "last")
    assert parts(merged) == [("text/x-shellscript", "first"), part, ("text/x-shellscript", "last")]
    assert email.message_from_bytes(merged).get_payload(1).get_filename() == name


def test_on_windows_our_scripts_alone_are_one():
    assert userdata.merge_for_windows("first\n", b"", "last\n") == b"first\nlast\n"


def test_what_cloudbase_init_would_ignore_is_refused():
    with pytest.raises(UserDataError, match="start it with #ps1"):
        userdata.merge_for_windows("first", b"Get-Date", "last")


@pytest.mark.parametrize("user", ["root", "a b", "x;y", "", "-r", "me\n"])
def test_a_bad_user_name_is_refused(user):
    with pytest.raises(UsageError):
        Display(Protocol.VNC, user)
