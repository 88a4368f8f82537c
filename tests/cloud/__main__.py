"""Run pytest, or with --shell a shell, on the cloud's machine."""

import os
import shutil
import subprocess
import sys

from tests.cloud import guest_image, host_image
from tests.support import ROOT

STATE = ROOT / ".tox" / "cloud-state"
LOGS = ROOT / ".tox" / "cloud-logs"
LIMIT_S = 4 * 3600
# The kernel ends every process of a namespace with its first, which ends with this process.
NAMESPACES = (
    *("setpriv", "--pdeathsig=KILL"),
    *("unshare", "--mount", "--net", "--pid", "--ipc", "--uts", "--kill-child"),
)


def main(arguments):
    if os.geteuid() != 0:
        return "The cloud needs root, for its mounts and its network devices."
    print("Building the images, unless that is done; the first time takes minutes.", flush=True)
    root, disk = host_image.cached(), guest_image.cached()
    for folder in (STATE, LOGS):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    command = ["bash"] if arguments == ["--shell"] else ["pytest", "tests/cloud", *arguments]
    environment = {
        "PATH": f"{sys.prefix}/bin:/usr/sbin:/usr/bin:/sbin:/bin:{ROOT}/.venv/bin",
        "HOME": "/root",
        "LANG": "C.UTF-8",
        "TERM": os.environ.get("TERM", "dumb"),
        # tests/conftest.py would keep the tests from the guests' network.
        "PYTEST_ADDOPTS": "--confcutdir=tests/cloud -p no:cacheprovider -v --timeout=1800",
    }
    # Not the whole checkout: only root can enter .tox, and the services have users of their own.
    shared = [ROOT / name for name in ("tests", "etc", "pyproject.toml", ".venv")]
    shared += [sys.prefix, *({sys.base_prefix} - {"/usr"})]
    boot = [ROOT / "tests/cloud/host/boot", root, disk, STATE, LOGS, *shared, "--", *command]
    try:
        return subprocess.call([*NAMESPACES, *boot], cwd=ROOT, env=environment, timeout=LIMIT_S)
    finally:
        shutil.rmtree(STATE, ignore_errors=True)
        print(f"The services' logs are in {LOGS}.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
