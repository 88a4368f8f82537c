"""The commands that stop and start nova-compute, and the file that names them."""

import pytest

from nova_gpu.changer import options
from nova_gpu.changer.compute import ComputeService
from nova_gpu.errors import ChangeError, ConfigError

SYSTEMCTL = """#!/bin/sh
for unit; do :; done
case $1 in
    show) [ "$unit" = "$UNIT" ] && echo loaded || echo not-found ;;
    start) : >"$0.$unit" ;;
    stop) /bin/rm -f "$0.$unit" ;;
    is-active) [ -e "$0.$unit" ] ;;
esac
"""


def test_by_default_it_finds_the_distributions_unit(tmp_path, monkeypatch):
    (tmp_path / "systemctl").write_text(SYSTEMCTL)
    (tmp_path / "systemctl").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    compute = ComputeService(None, None, None, 60)
    with pytest.raises(ChangeError, match="set stop_command"):
        compute.is_running()

    monkeypatch.setenv("UNIT", "openstack-nova-compute.service")
    compute.start()
    assert compute.is_running()
    assert (tmp_path / "systemctl.openstack-nova-compute.service").exists()
    compute.stop()
    assert not compute.is_running()


def test_commands_that_fail_hang_or_do_nothing_are_errors():
    with pytest.raises(ChangeError, match="still runs"):
        ComputeService("true", "true", "true", 60).stop()
    with pytest.raises(ChangeError, match="failed: no such unit"):
        ComputeService("true", "sh -c 'echo no such unit; exit 5'", "true", 60).start()
    with pytest.raises(ChangeError, match="did not end within"):
        ComputeService("sleep 600", "true", "true", 0.05).stop()
    with pytest.raises(ConfigError, match="set all of"):
        ComputeService("true", None, None, 60)


@pytest.mark.parametrize(
    ("content", "mode", "message"),
    [
        (b"[gpu_changer]\n", 0o664, "another user can change"),
        (b"[gpu_changer]\nstep_timeout = soon\n", 0o600, "step_timeout"),
        (b"[changer]\nstep_timeout = 5\n", 0o600, r"no \[gpu_changer\]"),
        ("[gpu_changer]\n".encode("utf-16"), 0o600, "cannot use"),
    ],
)
def test_options_that_cannot_be_trusted_or_read_are_refused(tmp_path, content, mode, message):
    path = tmp_path / "changer.conf"
    path.write_bytes(content)
    path.chmod(mode)
    with pytest.raises(ConfigError, match=message):
        options.load(path)
