"""Build the guest's disk image, kernel and hypervisor, once, from this machine's Debian mirror."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from tests.support import ROOT, missing

CACHE = ROOT / ".tox" / "lab-image"
GUEST = Path(__file__).parent / "guest"
BUILD_LIMIT_S = 1800

SUITE = "bookworm"
PACKAGES = (
    "kmod",
    "libvirt-daemon",
    "libvirt-daemon-driver-xen",
    "linux-headers-amd64",
    "linux-image-amd64",
    "make",
    "mdevctl",
    "mount",
    "pci.ids",
    "python3",
    "python3-libvirt",
    "qemu-system-x86",
    "tiny-initramfs",
    "udev",
    "xen-hypervisor-4.17-amd64",
    "xen-utils-4.17",
)
UNUSED = (
    "/lib/modules/*/kernel/drivers/gpu/*",
    "/lib/modules/*/kernel/drivers/media/*",
    "/lib/modules/*/kernel/drivers/net/*",
    "/usr/share/doc/*",
    "/usr/share/locale/*",
)


def cached():
    """The folder that holds a host's `root.ext2`, `vmlinuz`, `initrd` and `xen`."""
    files = [Path(__file__), GUEST / "customize", *sorted((GUEST / "labgpu").iterdir())]
    return built_once(CACHE, b"".join(path.read_bytes() for path in files), _build_host)


def built_once(cache, recipe, build):
    """The folder in `cache` that `build` has filled for this `recipe`."""
    cache.mkdir(parents=True, exist_ok=True)
    folder = cache / hashlib.sha256(recipe).hexdigest()[:16]
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            for old in filter(Path.is_dir, cache.iterdir()):
                shutil.rmtree(old)
            unfinished = cache / "unfinished"
            unfinished.mkdir()
            build(unfinished)
            unfinished.rename(folder)
    return folder


def _build_host(folder):
    hooks = ["copy-in labgpu customize /usr/src", 'chroot "$1" sh /usr/src/customize']
    bootstrap(folder, "essential", PACKAGES, UNUSED, hooks)


def bootstrap(folder, variant, packages, unused, hooks):
    """Make `root.ext2` in `folder`, beside whatever the hooks leave in /boot/lab."""
    if not shutil.which("genext2fs"):
        missing("genext2fs (see tools/lab)")
    hooks = [*hooks, f'sync-out /boot/lab "{folder}"']
    install_debian(folder / "root.ext2", variant, packages, unused, hooks)


def install_debian(target, variant, packages, unused, hooks):
    """Make `target`, which is a disk image or a folder according to its name."""
    for program in ("apt-get", "mmdebstrap"):
        if not shutil.which(program):
            missing(f"{program} (see tools/lab)")
    command = [
        "mmdebstrap",
        f"--mode={'root' if os.geteuid() == 0 else 'unshare'}",
        f"--variant={variant}",
        "--architectures=amd64",
        f"--include={','.join(packages)}",
        *(f"--aptopt={line}" for line in _apt_proxies()),
        *(f"--dpkgopt=path-exclude={pattern}" for pattern in unused),
        "--dpkgopt=force-unsafe-io",
        *(f"--customize-hook={hook}" for hook in hooks),
        SUITE,
        str(target),
        *_apt_sources(),
    ]
    log = target.parent.parent / "build.log"
    with log.open("w") as output:
        # `timeout` stops the whole process group, and gently, so that mmdebstrap can clean up.
        build = subprocess.Popen(
            ["timeout", "--kill-after=60", str(BUILD_LIMIT_S), *command],
            cwd=GUEST,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        build.wait()
    finally:
        build.terminate()
        build.wait()
    if build.returncode:
        raise RuntimeError(f"no guest image; {log} ends:\n{log.read_text()[-3000:]}")


def _apt_sources():
    line = "deb $(REPO_URI) $(CODENAME) main"
    listed = _lines("apt-get", "indextargets", "--format", line, "Origin: Debian")
    sources = {source for source in listed if source.split()[2] in (SUITE, f"{SUITE}-security")}
    if not sources:
        missing("apt's package list for Debian 12 (see tools/lab)")
    return sorted(sources)


def _apt_proxies():
    return _lines("apt-config", "dump", "Acquire::http::Proxy", "Acquire::https::Proxy")


def _lines(*command):
    return subprocess.check_output(command, text=True).splitlines()
