"""The guests' disk: Debian's kernel, an X server and Python, which boot in seconds."""

import shutil
import subprocess
from pathlib import Path

from tests.lab import image
from tests.support import ROOT

CACHE = ROOT / ".tox" / "cloud-guest-image"
DISK_CACHE = ROOT / ".tox" / "cloud-guest-disk"
GUEST = Path(__file__).parent / "guest"
PACKAGES = (
    "busybox",
    "kmod",
    "linux-image-cloud-amd64",
    "mount",
    "python3",
    "tigervnc-standalone-server",
    "tigervnc-tools",
    "tiny-initramfs",
    "xterm",
)
UNUSED = (
    "/usr/lib/x86_64-linux-gnu/dri/*",
    "/usr/lib/x86_64-linux-gnu/libLLVM*",
    "/usr/lib/x86_64-linux-gnu/libicu*",
    "/usr/lib/x86_64-linux-gnu/libz3*",
    "/usr/share/doc/*",
    "/usr/share/locale/*",
    "/usr/share/man/*",
)


def cached():
    """A raw disk with a boot loader."""
    root = image.built_once(CACHE, repr((PACKAGES, UNUSED)).encode(), _install) / "root"
    files = sorted(filter(Path.is_file, GUEST.iterdir()))
    recipe = bytes(root) + b"".join(path.read_bytes() for path in files)
    return image.built_once(DISK_CACHE, recipe, lambda folder: _pack(root, folder)) / "disk.raw"


def _install(folder):
    image.install_debian(folder / "root", "essential", PACKAGES, UNUSED, hooks=())


def _pack(root, folder):
    shutil.copytree(GUEST, root / "usr/local/lib/guest", dirs_exist_ok=True)
    subprocess.run([GUEST / "make-disk", root], cwd=folder, check=True)
