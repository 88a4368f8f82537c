"""The guest's service and the example hook, for real. systemd and the NFS server are stand-ins."""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from nova_gpu.display import guest, hook
from nova_gpu.display.hook import Hook
from nova_gpu.display.metadata import Display
from nova_gpu.errors import DisplayError, UsageError
from nova_gpu.model.protocols import Protocol
from tests.display.hook_rig import HOOK, HookedGuest, until, use_a_free_port
from tests.support import ROOT

PASSWORD = "a'b\"$(id)"
VNC = Display(Protocol.VNC)
# The namespace has accounts, homes and logs of its own, and then runs the service.
NAMESPACE = """set -eu
for folder in /home /run /var/log /var/mail; do
    [ ! -d $folder ] || mount -t tmpfs none $folder
done
mount --bind "$RIG/etc" /etc
mkdir /home/desktop
chown desktop /home/desktop
exec "$@"
"""
MOUNT = """if [ "$2" = nfs ]; then
    set -- --bind "$RIG/server${5#files.example.edu:}" "$6"
fi
exec %s "$@"
"""


def person(name, user_id="id-1", domain="Default"):
    return {"id": user_id, "name": name, "domain": domain, "domain_id": domain.lower()}


def script(text=HOOK, timeout_s=120):
    return guest.setup_script(VNC, PASSWORD, hook=Hook(text, timeout_s))


def ask(user=None, choice=None):
    return hook.ask("127.0.0.1", PASSWORD, user, choice)


def outcome(user, choice=None):
    ask(user, choice)
    return until(lambda: (answer := ask(user)).state != "running" and answer)


@pytest.fixture
def stack(monkeypatch):
    use_a_free_port(monkeypatch)
    with contextlib.ExitStack() as made:
        yield made


@pytest.fixture
def spare(stack):
    return HookedGuest(stack, script()).boot()


def test_the_display_opens_through_the_hooks_service_only_where_there_is_a_hook(spare):
    assert "vnc nova-gpu-hook.service " in spare.rig.read(
        "etc/systemd/system/nova-gpu-display.service"
    )
    assert "nova-gpu-hook" not in guest.setup_script(VNC, PASSWORD)
    for name in ("script", "settings.json"):
        assert (spare.rig.root / "etc/nova-gpu/hook" / name).stat().st_mode & 0o077 == 0


def test_a_desktop_is_bound_to_its_first_user_for_life(spare):
    assert ask().state == ask({"id": "id-1"}).state == "unbound"
    assert spare.is_open and not spare.runs
    assert outcome(person("ann")).state == "done"
    assert ask(person("bob", "id-2")).state == ask().state == "taken"
    assert ask(person("bob"), "retry").state == "done"
    spare.boot()
    assert outcome(person("bob")).state == "done"
    assert ask(person("bob", "id-2")).state == "taken"
    assert spare.runs == ["ann", "ann"] and spare.is_open


def test_a_server_from_a_snapshot_forgets_the_user(spare):
    outcome(person("ann"))
    spare.power_off()
    spare.set_up(script())
    spare.boot()
    assert ask().state == "unbound"


def test_nothing_is_done_without_the_desktops_password(spare):
    with pytest.raises(DisplayError, match="refused"):
        hook.ask("127.0.0.1", "another desktop's", person("bob"))
    with socket.create_connection(("127.0.0.1", hook.PORT)):
        assert ask().state == "unbound"  # A silent caller holds nobody up.
    assert not spare.runs


def test_the_guests_own_user_cannot_name_anyone_even_with_the_password(spare):
    spare.set_up(script(), hears_itself=False)
    spare.boot()
    with pytest.raises(DisplayError, match="refused"):
        ask(person("bob"))
    assert not spare.runs
    assert "hears_itself" not in Hook(HOOK, 1).settings("desktop", PASSWORD)["hook_settings"]


def test_the_display_stays_closed_after_a_failure_until_the_user_chooses(spare):
    spare.fail_hook()
    ann = person("ann")
    assert outcome(ann) == ("failed", "it ended with status 32: the file server is <b>down")
    assert outcome(ann, "retry").state == "failed"
    assert not spare.is_open
    assert outcome(ann, "skip").state == "skipped" and spare.is_open
    spare.boot()
    assert outcome(ann).state == "failed" and not spare.is_open
    spare.fail_hook(False)
    assert outcome(ann, "retry").state == "done" and spare.is_open
    assert len(spare.runs) == 4


def test_a_hook_is_ended_at_its_time_limit(stack):
    slow = HookedGuest(stack, script(timeout_s=0.1)).boot()
    slow.hold_hook()
    assert outcome(person("ann")) == ("failed", "it did not end within 0.1 s")
    assert not slow.is_open


def test_a_script_saved_on_windows_runs_and_cannot_reach_the_set_up(stack):
    text = f"\ufeff{HOOK}exit\nEND_OF_PROGRAM\n'\nPASSWORD=x\n# include open.sh\n"
    saved = HookedGuest(stack, script(text.replace("\n", "\r\n"))).boot()
    assert saved.rig.read("etc/nova-gpu/hook/script") == text[1:]
    assert outcome(person("ann")).state == "done"
    assert guest.password_in(guest.user_data(VNC, PASSWORD, hook=Hook(text, 1))) == PASSWORD


def test_what_could_not_run_is_refused():
    with pytest.raises(UsageError, match="#!/bin/sh"):
        script("mount /home")
    with pytest.raises(UsageError, match="Windows"):
        guest.user_data(Display(Protocol.RDP), PASSWORD, windows=True, hook=Hook(HOOK, 1))


@pytest.fixture
def example(stack):
    """In a mount namespace, with the real mount and usermod. NFS is a bind mount."""
    unshare = [shutil.which("unshare") or "unshare", "--mount", "--propagation", "private"]
    if os.geteuid() != 0 or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("a mount namespace with several users needs root")
    wrapper = [*unshare, "/bin/sh", "-c", NAMESPACE, "sh"]
    made = HookedGuest(stack, script((ROOT / "etc/homes/nfs.sh").read_text()), wrapper=wrapper)
    for name in ("chown", "id", "mountpoint", "stat", "umount", "usermod"):
        (made.folder / "bin" / name).unlink(missing_ok=True)
        real = shutil.which(name, path="/usr/bin:/usr/sbin:/bin:/sbin")
        (made.folder / "bin" / name).symlink_to(real)
    made.rig.command("mount", MOUNT % shutil.which("mount"))
    (made.folder / "etc").mkdir()
    accounts = "root:x:0:0::/root:/bin/sh\ndesktop:x:1000:1000::/home/desktop:/bin/sh\n"
    (made.folder / "etc/passwd").write_text(accounts)
    (made.folder / "etc/group").write_text("root:x:0:\ndesktop:x:1000:\n")
    return made


def add_home(example, name, uid=4321):
    home = example.folder / "server/homes" / name
    home.mkdir(parents=True)
    (home / "thesis").write_text(name)
    os.chown(home, uid, uid)


def hand_over(example, user):
    """Return the outcome on a fresh guest, and the files in its home folder."""
    (example.rig.root / "var/lib/nova-gpu/hook-user.json").unlink(missing_ok=True)
    answer = example.boot() and outcome(user)
    home = Path(f"/proc/{example.pid}/root/home/desktop")
    return answer, {path.name: path.read_text() for path in home.iterdir()}


def test_the_example_mounts_the_home_of_a_user_of_any_name(example):
    names = ["ann", "o'brien", 'a "b" c', "$(: >injected)", "`: >injected`;*", "-o", "=1+1", "Åsa"]
    for name in names:
        add_home(example, name)
    for name in names:
        assert hand_over(example, person(name)) == (("done", ""), {"thesis": name})
        assert example.is_open
    assert "desktop:x:4321:" in (example.folder / "etc/passwd").read_text()
    assert (example.rig.root / "etc/nova-gpu/vncpasswd").stat().st_uid == 4321
    assert not Path("/injected").exists()


def test_the_example_mounts_nothing_that_is_not_the_users_own(example):
    add_home(example, "ann")
    add_home(example, "ann/private")
    add_home(example, "system", uid=0)
    refused = {
        "slash": [person(name) for name in ("..", ".", "../homes/ann", "ann/private", "/")],
        "domain Default": [person("ann", domain="guests")],
        "UID 0": [person("system")],
        "does not exist": [person("a*")],
    }
    for cause, users in refused.items():
        for user in users:
            answer, files = hand_over(example, user)
            assert answer.state == "failed" and cause in answer.cause
            assert not files and not example.is_open
    add_home(example, "a*")
    assert outcome(person("a*"), "retry").state == "done"
