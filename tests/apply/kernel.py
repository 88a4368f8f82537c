"""A stand-in for the kernel and NVIDIA's tools, which acts on a sysfs tree as they do."""

import io
import json
import shutil
from types import SimpleNamespace

from nova_gpu.cli.apply import ApplyLayout, PlanLayout
from nova_gpu.demo.sysfs import write
from nova_gpu.hardware.tools import ToolError, Tools
from tests.fakes.domains import uuid_of

# By number: name, GiB, how many fit, and the MIG profile behind it.
A100_TYPES = {
    692: ("GRID A100D-10C", 10, 8, None),
    699: ("GRID A100D-1-10C", 10, 7, 19),
    700: ("GRID A100D-2-20C", 20, 3, 14),
    701: ("GRID A100D-3-40C", 40, 2, 9),
}
L40S_TYPES = {
    1150: ("NVIDIA L40S-4Q", 4, 12, None),
    1153: ("NVIDIA L40S-12Q", 12, 4, None),
    1155: ("NVIDIA L40S-24Q", 24, 2, None),
}
A10_TYPES = {593: ("NVIDIA A10-4Q", 4, 6, None), 595: ("NVIDIA A10-8Q", 8, 3, None)}
PLACEMENTS = {19: (range(7), 1), 14: ((0, 2, 4), 2), 9: ((0, 4), 4)}
VFS = 12


class Crash(BaseException):
    pass


class Kernel(Tools):
    """`log` has each change. With `lives` it dies before that many more have been made."""

    def __init__(self, sysfs):
        super().__init__(sysfs.root)
        self.sysfs, self.devices = sysfs, sysfs.root / "bus/pci/devices"
        self.cards, self.host_drivers, self.log = {}, {}, []
        self.definitions = self.root.parent / "etc/mdevctl.d"
        self.lives = None
        self.busy = 0
        (self.root / "bus/pci/drivers").mkdir(parents=True, exist_ok=True)

    def nvidia(self, address, ids, types, vendor_vfio=False):
        """As after a boot: the vGPU host driver has the card, which has no VFs."""
        write(self.sysfs.function(address, ids, driver="nvidia"), sriov_totalvfs=VFS)
        (self.root / "module/nvidia_vgpu_vfio").mkdir(parents=True, exist_ok=True)
        self.host_drivers[address] = "nvidia"
        self.cards[address] = SimpleNamespace(
            ids=ids, types=types, vendor_vfio=vendor_vfio, mig=False, instances=[], pending=False
        )
        self.cards[address].lists_types = True
        self.cards[address].mixed = "Disabled"
        return self.cards[address]

    def reboot(self):
        for address, card in self.cards.items():
            self._set_vfs(address, 0)
            card.instances.clear()

    def define(self, parent, type_id, name):
        """An mdev as Nova leaves it with mdevctl. Returns its UUID."""
        text = json.dumps({"mdev_type": type_id, "start": "auto", "attrs": []})
        write(self.definitions / parent, **{uuid_of(name): text})
        return uuid_of(name)

    def defined(self):
        return {path.name for path in self.definitions.glob("*/*")}

    def driver(self, address):
        link = self.devices / address / "driver"
        return link.resolve().name if link.is_symlink() else None

    def vfs(self, address):
        return sorted(path.resolve() for path in (self.devices / address).glob("virtfn*"))

    def types(self, address):
        files = (vf / "nvidia/current_vgpu_type" for vf in self.vfs(address))
        return [int(file.read_text()) for file in files]

    def layout(self, action, text, *options):
        """The exit status and the rows of `nova-gpu layout plan` or `apply`."""
        path = self.root.parent / "layout.yaml"
        path.write_text(text)
        app = SimpleNamespace(
            stdout=io.StringIO(), stderr=io.StringIO(), options=SimpleNamespace(os_cloud=None)
        )
        command = {"plan": PlanLayout, "apply": ApplyLayout}[action](app, None)
        command.tools = lambda _: self
        words = ["--sysfs-root", self.root, "--layout", path, "--node-name", "gpu-1", "-f", "json"]
        words += ["--wait", "0"] if action == "apply" else []
        status = command.run(command.get_parser("x").parse_args(map(str, [*words, *options])))
        self.notes = app.stderr.getvalue()
        return status, json.loads(app.stdout.getvalue())

    def write(self, name, value):
        self._change(f"{name} < {value}")
        path = self.root / name
        if name == "bus/pci/drivers_probe":
            self._probe(value)
        elif path.name == "unbind":
            (self.devices / value / "driver").unlink()
        elif path.name == "sriov_numvfs":
            if int(value) and self.vfs(path.parent.name):
                raise ToolError("Device or resource busy")
            self._set_vfs(path.parent.name, int(value))
        elif path.name == "remove":
            shutil.rmtree(path.parent)
        elif path.name == "current_vgpu_type":
            if (
                int(value)
                and f"\n{value} " not in path.with_name("creatable_vgpu_types").read_text()
            ):
                raise ToolError("Input/output error")
            path.write_text(value)
        elif path.name != "new_slot":
            path.write_text(value)
        self._refresh()

    def run(self, command):
        program, *words = command
        if program == "modprobe":
            self._change(" ".join(command))
            (self.root / "bus/pci/drivers" / words[0].replace("xen-", "")).mkdir()
            return ""
        if program == "mdevctl":
            self._change(" ".join(command))
            options = dict(zip(words[1::2], words[2::2]))
            (path,) = self.definitions.glob(f"{options.get('--parent', '*')}/{options['--uuid']}")
            path.unlink()
            return ""
        if program.endswith("sriov-manage"):
            self._change(" ".join(command))
            if self.busy:
                self.busy -= 1
                raise ToolError("Cannot obtain unbindLock", 1)
            card = self.cards[words[1]]
            card.instances.clear()
            card.mixed = card.mixed.replace("Enabled", "Disabled")
            self._set_vfs(words[1], VFS if words[0] == "-e" else 0)
            self._refresh()
            return ""
        address = words[words.index("-i") + 1]
        if address not in self.cards:
            raise ToolError("No devices were found", 6)
        return self._smi(address, self.cards[address], words)

    def _smi(self, address, card, words):
        if "-q" in words:
            return f"    GPU Virtualization Mode\n        vGPU Heterogeneous Mode : {card.mixed}\n"
        if "-shm" in words:
            self._change(" ".join(words))
            if any(any(vf.glob("*/mdev_type")) for vf in self.vfs(address)):
                raise ToolError("In use by another client", 19)
            card.mixed = "Enabled" if words[words.index("-shm") + 1] == "1" else "Disabled"
            return ""
        if "vgpu" in words:
            return "".join(
                f"    vGPU Type ID : {number:#x}\n        Name : {name}\n"
                f"        GPU Instance Profile ID : {mig or 'N/A'}\n"
                f"        Max Instances : {most}\n        Max Instances Per VM : 1\n"
                f"        FB Memory : {gib * 1024} MiB\n"
                for number, (name, gib, most, mig) in card.types.items()
                if card.lists_types
            )
        if words[0].startswith("--query-gpu"):
            capable = any(mig for *_, mig in card.types.values())
            return ("Enabled" if card.mig else "Disabled") if capable else "[N/A]"
        if "-lgipp" in words:
            return "".join(
                f"GPU  0 Profile ID {profile} Placements: {{{','.join(map(str, starts))}}}:{size}\n"
                for profile, (starts, size) in PLACEMENTS.items()
            )
        if "-dci" in words or ("-lgi" in words and not card.instances):
            raise ToolError("Not Found", 6)
        if "-lgi" in words:
            return "".join(
                f"|   0  MIG x  {profile}  {index}  {start}:{PLACEMENTS[profile][1]}  |\n"
                for index, (profile, start) in enumerate(card.instances)
            )
        self._change(" ".join(words))
        if "-mig" in words:
            if self.vfs(address):
                raise ToolError("In use by another client", 19)
            card.mig = card.mig if card.pending else words[-1] == "1"
        elif "-dgi" in words:
            card.instances.clear()
        else:
            card.instances.append(tuple(map(int, words[words.index("-cgi") + 1].split(":"))))
            slots = [s + n for p, s in card.instances for n in range(PLACEMENTS[p][1])]
            assert card.mig and len(slots) == len(set(slots))
        self._refresh()
        return ""

    def _change(self, what):
        if self.lives is not None:
            self.lives -= 1
            if self.lives < 0:
                self.lives = None
                raise Crash
        self.log.append(what)

    def _probe(self, address):
        override = self.devices / address / "driver_override"
        driver = (override.exists() and override.read_text()) or self.host_drivers.get(address)
        if driver and not self.driver(address) and not self.vfs(address):
            (self.devices / address / "driver").symlink_to(f"../../drivers/{driver}")

    def _set_vfs(self, address, count):
        for vf in self.vfs(address):
            shutil.rmtree((vf / "iommu_group").resolve())
            shutil.rmtree(vf)
        for link in (self.devices / address).glob("virtfn*"):
            link.unlink()
        ids = ":".join(
            (self.devices / address / name).read_text().strip()[2:] for name in ("vendor", "device")
        )
        for index in range(count):
            name = "{}:{:02x}.{}".format(address[:-5], *divmod(index + 4, 8))
            vf = self.sysfs.function(name, ids, driver=self.driver(address))
            (vf / "physfn").symlink_to(f"../{address}")
            (self.devices / address / f"virtfn{index}").symlink_to(f"../{name}")
            if address in self.cards and self.cards[address].vendor_vfio:
                write(vf / "nvidia", current_vgpu_type=0)

    def _refresh(self):
        for address, card in self.cards.items():
            vfs = self.vfs(address)
            live = self.types(address) if card.vendor_vfio else [0] * len(vfs)
            fits = {}
            for number, (_, _, most, mig) in card.types.items():
                if card.mig:
                    most = sum(profile == mig for profile, _ in card.instances)
                elif mig or set(live) - {0, number}:
                    most = 0
                fits[number] = live.count(number) < most
            for vf, current in zip(vfs, live):
                if card.vendor_vfio:
                    rows = [f"{n} : {card.types[n][0]}" for n in fits if fits[n] and not current]
                    write(vf / "nvidia", creatable_vgpu_types="\n".join(["ID : vGPU Name", *rows]))
                    continue
                for number, (name, gib, most, _) in card.types.items():
                    write(
                        vf / f"mdev_supported_types/nvidia-{number}",
                        name=name,
                        description=f"framebuffer={gib * 1024}M, max_instance={most}",
                        available_instances=int(fits[number]),
                    )
