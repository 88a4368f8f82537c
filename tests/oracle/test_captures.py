"""Real clouds' settings, judged by the doctor and by Nova's own code."""

import json

import pytest
import yaml

from nova_gpu.discovery.machine import read_sysfs
from nova_gpu.doctor import release
from nova_gpu.doctor.examine import DoctorInputs, examine
from nova_gpu.doctor.finding import Severity
from nova_gpu.layout import conf_files
from tests.oracle import hosts, real_nova
from tests.oracle.real_nova import RELEASE
from tests.support import shared


def as_nova_conf(path):
    """Puppet's data becomes the lines that puppet-nova writes for it."""
    if path.suffix != ".yaml":
        return path.read_text()
    data = yaml.safe_load(path.read_text())
    lines = ["[pci]"]
    for key, option in (("compute::pci::passthrough", "device_spec"), ("pci::aliases", "alias")):
        lines += [f"{option} = {json.dumps(each)}" for each in data.get(f"nova::{key}", ())]
    if types := data.get("nova::compute::mdev::mdev_types"):
        lines += ["[devices]", f"enabled_mdev_types = {','.join(types)}"]
    return "\n".join(lines)


def errors(path, machine=None):
    inputs = DoctorInputs(
        conf_files.read([path]), machine=machine, release=release.built_in(RELEASE)
    )
    return [each.code.value for each in examine(inputs) if each.severity is Severity.ERROR]


def test_the_doctor_refuses_exactly_those_that_nova_does(tmp_path):
    refused, path = {}, tmp_path / "nova.conf"
    for capture in sorted(shared("captures/nova-conf").iterdir()):
        path.write_text(as_nova_conf(capture))
        refused[capture.name] = real_nova.start([path], []).failure is not None
        assert bool(errors(path)) == refused[capture.name], capture.name
    assert set(refused.values()) == {True, False}


@pytest.mark.parametrize(("name", "ids"), [("h200", "10de:233b"), ("rtx6k", "10de:2bb5")])
@pytest.mark.parametrize("total_vfs", [0, 32])
def test_an_alias_is_faulted_exactly_where_nova_finds_no_card(tmp_path, name, ids, total_vfs):
    functions = [hosts.Function("0000:3b:00.0", ids, "vfio-pci", total_vfs=total_vfs)]
    machine = read_sysfs(hosts.write_sysfs(functions, tmp_path / "sys"))
    path = tmp_path / "nova.conf"
    path.write_text(as_nova_conf(shared(f"captures/nova-conf/nrec-compute-{name}.yaml")))
    is_bootable = bool(real_nova.start([path], functions).bootable)
    assert is_bootable == (total_vfs == 0)
    assert errors(path, machine) == ([] if is_bootable else ["alias-wrong-device-type"])
