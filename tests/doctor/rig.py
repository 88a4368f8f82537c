"""Run the doctor in this process."""

import io
import json
from types import SimpleNamespace

from nova_gpu.cli.doctor import Doctor


def run(kind, *words, cloud=None):
    """The exit status, rows and notes of a command."""
    app = SimpleNamespace(
        stdout=io.StringIO(), stderr=io.StringIO(), options=SimpleNamespace(os_cloud=None)
    )
    command = kind(app, None)
    command.cloud = cloud
    status = command.run(command.get_parser("x").parse_args([*map(str, words), "-f", "json"]))
    return status, json.loads(app.stdout.getvalue()), app.stderr.getvalue()


class Clinic:
    """A call gives the errors and warnings, as `severity code`."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *files, sysfs=None, options=(), cloud=None):
        words = list(options) + (["--sysfs-root", sysfs] if sysfs else [])
        for number, file in enumerate(files):
            if isinstance(file, (str, bytes)):
                data, file = file, self.folder / f"service{number}.conf"
                file.write_bytes(data.encode() if isinstance(data, str) else data)
            words += ["--nova-conf", file]
        status, self.rows, self.notes = run(Doctor, *words, cloud=cloud)
        assert status == any(row["severity"] == "error" for row in self.rows)
        assert all(row["message"] and row["remedy"] for row in self.rows)
        return [f"{r['severity']} {r['code']}" for r in self.rows if r["severity"] != "info"]

    @property
    def said(self):
        return "\n".join(f"{row['message']} | {row['remedy']}" for row in self.rows)

    @property
    def infos(self):
        return [row["code"] for row in self.rows if row["severity"] == "info"]


def pci(*lines):
    return "[pci]\n" + "".join(f"{line}\n" for line in lines)


def spec(ids=None, **fields):
    return f"device_spec = {json.dumps({**_ids(ids), **fields})}"


def alias(ids=None, name="gpu", **fields):
    return f"alias = {json.dumps({'name': name, **_ids(ids), **fields})}"


def mdevs(type_id, *addresses, **options):
    if addresses:
        options["device_addresses"] = ",".join(addresses)
    lines = "".join(f"{key} = {value}\n" for key, value in options.items())
    return f"[devices]\nenabled_mdev_types = {type_id}\n[mdev_{type_id}]\n{lines}"


def _ids(ids):
    return dict(zip(("vendor_id", "product_id"), ids.split(":"))) if ids else {}
