import dataclasses

import pytest
from oslo_config import cfg

from nova_gpu.display import software
from nova_gpu.display.software import Software
from nova_gpu.errors import ConfigError

SHA256 = "ab" * 32
URL = "https://files.example/grid.run?sig=secret"


@pytest.fixture
def from_text(tmp_path):
    def read(text):
        (tmp_path / "guest.conf").write_bytes(text.encode("latin-1"))
        return software.from_file(tmp_path / "guest.conf")

    return read


def test_the_options_are_the_fields_with_the_same_defaults():
    conf = cfg.ConfigOpts()
    conf([], default_config_files=[])
    assert software.from_conf(conf) == Software()
    assert {option.name for option in software.OPTIONS} == set(dataclasses.asdict(Software()))


def test_a_file_is_read(from_text):
    found = from_text(
        f"[database]\nconnection = x\n[gpu_guest]\ndriver_url = {URL}$$\ndriver_sha256 = {SHA256}\n"
        "cuda = 12.4\ncuda_libraries = true\nlicence_token_url =\n"
    )
    assert found == Software(f"{URL}$", SHA256, cuda="12.4", cuda_libraries=True)
    assert "secret" not in repr(found)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[gpu-guest]\n", r"no \[gpu_guest\] section"),
        ("[gpu_guest]\nlicense_token_url = x\n", "did you mean licence_token_url"),
        ("[gpu_guest]\nsecret\n", "not an INI file at line 2"),
        ("[gpu_guest]\ncuda = \xff\n", "not an INI file"),
        ("[gpu_guest]\ncuda_libraries = maybe\n", "cuda_libraries"),
        ("[gpu_guest]\ndriver_url = https://a.example/$secret\n", r"driver_url: write a \$"),
        (f"[gpu_guest]\ndriver_url = {URL}\n", r"\[gpu_guest\] driver_url needs driver_sha256"),
    ],
)
def test_a_bad_file_is_refused_without_quoting_a_secret(from_text, text, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        from_text(text)
    assert "secret" not in str(refusal.value)


def test_an_absent_file_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="cannot read"):
        software.from_file(tmp_path / "absent")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"licence_token_url": URL}, "needs licence_token_sha256"),
        ({"driver_url": URL, "driver_sha256": SHA256[1:]}, "64 digits"),
        ({"virtualgl_rpm_sha256": SHA256}, "both or neither"),
        ({"python_index_url": "http://mirror.example/simple"}, "plain HTTP"),
        ({"python_index_url": "https://mirror.example/a b"}, "not an http"),
        ({"cuda": "12"}, "like 12.8"),
        ({"cuda": "12.4\n"}, "like 12.8"),
        ({"licence_feature": 3}, "1, 2 or 4"),
        ({"cuda_repository": "http://mirror.example"}, "plain HTTP"),
        ({"cuda_repository": "https://me:secret@mirror.example"}, "credentials"),
        ({"cuda_repository": "https://mirror.example/{release}"}, "not an http"),
    ],
)
def test_bad_settings_are_refused(fields, message):
    with pytest.raises(ConfigError, match=message):
        dataclasses.replace(Software(), **fields)


@pytest.mark.parametrize(
    "url",
    ["", "file:///a", "https:///a", "https://a:b/", "https://[", f"{URL} a", f'{URL}"', f"{URL}\n"],
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(ConfigError, match="not an http"):
        Software(url, SHA256)
