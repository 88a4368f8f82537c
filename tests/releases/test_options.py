"""The generated options, and what `model.release` says, against the release itself."""

import configparser
from importlib import util

import nova.conf
from nova.conf import devices

from nova_gpu.demo import sysfs
from nova_gpu.model.card import Hypervisor
from nova_gpu.model.release import NovaTarget
from tests.releases.cloud import RELEASE
from tests.releases.hosts.libvirt import KvmHost

CONF = nova.conf.CONF


def test_every_generated_option_has_its_present_name(cloud):
    def cards(tree):
        tree.passthrough("0000:17:00.0", sysfs.A100)
        tree.mdev("0000:3b:00.0", sysfs.T4)

    host = KvmHost("kvm1", cards)
    cloud.start_nova(host)
    generated = configparser.ConfigParser(strict=False, interpolation=None)
    generated.read(cloud.folder.glob("**/nova.conf.d/*.conf"))
    options = [(group, name) for group in generated for name in generated[group]]

    with cloud.reading(cloud.etc(host)):
        devices.register_dynamic_opts(CONF)
        unknown = [(group, name) for group, name in options if name not in CONF[group]]

    assert {"pci", "devices", "filter_scheduler"} <= {group for group, _ in options}
    assert unknown == []


def test_the_release_has_the_drivers_that_the_model_expects():
    (virt_type,) = (o for o in nova.conf.libvirt.ALL_OPTS if o.name == "virt_type")
    present = {
        Hypervisor.KVM: "kvm" in virt_type.type.choices,
        Hypervisor.XEN: "xen" in virt_type.type.choices,
        Hypervisor.XENSERVER: util.find_spec("nova.virt.xenapi") is not None,
        Hypervisor.HYPERV: util.find_spec("nova.virt.hyperv") is not None,
    }

    assert present == {kind: not NovaTarget(kind, RELEASE).why_unsupported for kind in Hypervisor}
