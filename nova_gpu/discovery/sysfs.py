"""Discovery from the kernel's sysfs."""

from __future__ import annotations

from pathlib import Path

from nova_gpu.discovery.driver import Driver
from nova_gpu.discovery.machine import read_sysfs
from nova_gpu.errors import UsageError
from nova_gpu.model.card import Host


class SysfsDriver(Driver):
    def discover(self) -> list[Host]:
        if self.source.uri:
            raise UsageError("the sysfs driver takes no URI; choose the libvirt driver")
        return [read_sysfs(self.source.sysfs_root or Path("/sys"), self.source.extra_cards).host]
