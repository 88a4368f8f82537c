"""A golden image: Debian with cloud-init, prepared by the script that operators are given."""

import shutil
import subprocess
import sys
from pathlib import Path

from nova_gpu.display import guest
from nova_gpu.display.software import SELKIES
from nova_gpu.model.protocols import Protocol
from tests.lab import image
from tests.support import ROOT

CACHE = ROOT / ".tox" / "lab-desktop-image"
PACKAGES = (
    "cloud-init",
    "dbus",
    "ifupdown",
    "iproute2",
    "linux-image-cloud-amd64",
    "procps",
    "systemd-sysv",
    "tiny-initramfs",
    "udev",
)
UNUSED = ("/usr/share/doc/*", "/usr/share/locale/*")


def cached():
    """The folder that holds `root.ext2`, `vmlinuz` and `initrd`."""
    files = [Path(__file__), image.GUEST / "customize-desktop", image.GUEST / "shell.py"]
    recipe = _golden_script().encode() + b"".join(path.read_bytes() for path in files)
    return image.built_once(CACHE, recipe, _build)


def _golden_script():
    return guest.golden_script(list(Protocol))


def _build(folder):
    (folder / "golden").write_text(_golden_script())
    # This machine's pip knows its index and whom to trust. The image's does not.
    download = f"pip download --quiet --only-binary :all: --python-version 3.11 -d wheels {SELKIES}"
    subprocess.run([sys.executable, "-m", *download.split()], cwd=folder, check=True)
    hooks = [
        f'copy-in "{folder}/golden" "{folder}/wheels" customize-desktop shell.py /usr/src',
        'chroot "$1" env PIP_NO_INDEX=1 PIP_FIND_LINKS=/usr/src/wheels sh /usr/src/golden',
        'rm -r "$1/usr/src/wheels"',
        'chroot "$1" sh /usr/src/customize-desktop',
    ]
    image.bootstrap(folder, "apt", PACKAGES, UNUSED, hooks)
    shutil.rmtree(folder / "wheels")
    # mmdebstrap leaves hardly a free inode.
    subprocess.run(["/sbin/resize2fs", "-f", "root.ext2", "3G"], cwd=folder, check=True)
