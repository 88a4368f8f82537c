"""One DevStack machine in a folder: its variables, and the plugin's phases."""

import contextlib
import getpass
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from nova_gpu.demo import sysfs
from tests.support import ROOT

STAND_INS = Path(__file__).with_name("stand-ins.sh")
ALL_IN_ONE = "key,n-api,n-sch,n-cpu,placement-api,q-svc"
CONTROLLER = "key,n-api,n-sch,placement-api,q-svc"
COMPUTE = "n-cpu,placement-client"
FILTERS = "ComputeFilter,ImagePropertiesFilter,SameHostFilter"
MTTY_IDS = "4348:3253"

SOURCE = os.environ.get("DEVSTACK_SOURCE")
# These only edit the file that they are given, or call the cloud in clouds.yaml.
_HARMLESS = """
    define_plugin ipv6_unquote trueorfalse is_service_enabled is_neutron_enabled enable_service
    _cleanup_service_list disable_negated_services remove_disabled_services test_with_retry
    ini_has_option inidelete iniset get_or_create_project get_or_create_service
    get_or_create_endpoint _get_or_create_endpoint_with_interface create_service_user
    get_or_create_user get_or_add_user_project_role _get_domain_args configure_keystoneauth
    configure_keystone_authtoken_middleware
"""


def devstacks_text():
    root = Path(SOURCE)
    files = [*root.glob("functions*"), *root.glob("inc/*"), *root.glob("lib/**/*")]
    files += [root / "stackrc", root / "stack.sh"]
    return "\n".join(path.read_text() for path in files if path.is_file())


def _devstacks_own():
    if not SOURCE:
        return ""
    text = devstacks_text()
    found = (re.search(rf"(?ms)^function {name} {{.*?^}}", text) for name in _HARMLESS.split())
    silent = [f"function {name} {{ :; }}" for name in ("time_start", "time_stop")]
    return "\n".join([*silent, *(match[0] for match in found if match)])


def write_mtty(root):
    """As the kernel's samples/vfio-mdev/mtty.c lays it out."""
    types = root / "devices/virtual/mtty/mtty/mdev_supported_types"
    for number, name in ((1, "Single"), (2, "Dual")):
        sysfs.write(
            types / f"mtty-{number}",
            name=f"{name} port serial",
            device_api="vfio-pci",
            available_instances=24 // number,
        )


class Node:
    def __init__(self, folder, etc, services, **variables):
        self.folder, self.etc = folder, etc
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "helpers").write_text(STAND_INS.read_text() + _devstacks_own())
        (folder / "upper-constraints.txt").touch()
        self.variables = {
            "HOME": folder,
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "DATA_DIR": folder / "data",
            "DEST": folder,
            "DEVSTACK_VENV": Path(sys.executable).parent.parent,
            "ENABLED_SERVICES": services,
            "ENABLE_DEBUG_LOG_LEVEL": False,
            "NOVA_CONF": etc / "nova/nova.conf",
            "NOVA_CONF_DIR": etc / "nova",
            "NOVA_CPU_CONF": etc / "nova/nova-cpu.conf",
            "NOVA_FILTERS": FILTERS,
            "NOVA_READY_TIMEOUT": 300,
            "OFFLINE": True,
            "PLACEMENT_CONF_DIR": etc / "placement",
            "PYTHON3_VERSION": "3.11",
            "REGION_NAME": "RegionOne",
            "REQUIREMENTS_DIR": folder,
            "SERVICE_DOMAIN_NAME": "Default",
            "SERVICE_HOST": "127.0.0.1",
            "SERVICE_LISTEN_ADDRESS": "127.0.0.1",
            "SERVICE_PROJECT_NAME": "service",
            "SERVICE_TIMEOUT": 300,
            "STACK_USER": getpass.getuser(),
            "os_VENDOR": "Ubuntu",
            "NOVA_GPU_CONF_DIR": etc / "nova-gpu",
            "NOVA_GPU_DIR": ROOT,
            **variables,
        }

    def shell(self, script, **more):
        """DevStack stops at the first command that fails."""
        start = f'set -o errexit; source "$DEST/helpers"; source "{ROOT}/devstack/settings"'
        environment = {name: str(value) for name, value in {**self.variables, **more}.items()}
        return subprocess.run(
            ["bash", "-c", f"{start}\n{script}"],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=900,
        )

    def try_phase(self, words, **more):
        return self.shell(f'source "{ROOT}/devstack/plugin.sh" {words}', **more)

    def phase(self, words, **more):
        done = self.try_phase(words, **more)
        assert done.returncode == 0, f"{words}\n{done.stdout}\n{done.stderr}"
        return done

    def stack(self, *phases):
        for name in phases:
            self.phase(f"stack {name}")

    def calls(self):
        path = self.folder / "calls"
        return path.read_text().splitlines() if path.exists() else []

    def processes(self):
        return {path.stem: int(path.read_text()) for path in self.folder.glob("*.pid")}

    def kill(self):
        for group in self.processes().values():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
