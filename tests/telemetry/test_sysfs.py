import pytest

from nova_gpu import discovery
from nova_gpu.demo.sysfs import A10, A100, write
from nova_gpu.model import reading as q
from nova_gpu.telemetry.source import Settings
from nova_gpu.telemetry.sources.sysfs import SysfsSource
from tests.support import shared
from tests.telemetry.rig import CARD, Series, metrics, monitor_of

NAMES = (
    *("temperature_celsius", "hotspot_temperature_celsius", "memory_temperature_celsius"),
    *("utilization_ratio", "power_watts", "power_limit_watts", "graphics_clock_hertz"),
    *("energy_joules_total", "memory_used_bytes"),
)
CAPTURES = {
    "amd-rx7900xtx": ("0000:03:00.0", 53, 61, 68, 0.03, 68, 290, 31e6, None, None),
    "amd-rx9070xt": ("0000:0f:00.0", 42, 45, 68, 0.03, 55, 120, 167e6, None, None),
    "intel-a380-i915": ("0000:0b:00.0", 55, None, None, None, None, 55, 600e6, 25637.161804, None),
    "intel-b580-6.16": ("0000:0b:00.0", 46, None, 48, None, None, None, 400e6, 29523.753173, None),
}


def source_of(sysfs, **options):
    return SysfsSource(Settings(discovery.Source(sysfs.root)), **options)


@pytest.mark.parametrize("name", CAPTURES)
def test_real_trees(name, tmp_path):
    (tmp_path / "class").mkdir()
    (tmp_path / "class/drm").symlink_to(shared(f"captures/sysfs/{name}"))
    series = metrics("--source", "sysfs", "--sysfs-root", tmp_path)
    address, *expected = CAPTURES[name]
    assert [series.value(each, address=address) for each in NAMES] == expected
    assert series.value("sick") == 0


def test_amds_memory_and_errors(sysfs):
    path = sysfs.function(CARD, "1002:740f", driver="amdgpu")
    write(path, mem_info_vram_used=5, mem_info_vram_total=64 << 30, gpu_busy_percent="?")
    write(path / "ras", umc_err_count="ue: 1\nce: 7", gfx_err_count="ue: 0\nce: 2")
    write(path / "hwmon/hwmon3", power1_input=42_000_000)
    series = metrics("--source", "sysfs", "--sysfs-root", sysfs.root)
    names = ("memory_used_bytes", "ecc_corrected_errors_total", "power_watts", "utilization_ratio")
    assert [series.value(name, model="Instinct MI210") for name in names] == [5, 9, 42, None]
    assert series.value("fault", fault="uncorrectable-ecc") == 1


@pytest.mark.parametrize("deferred", [0, 1])
def test_amds_deferred_errors_are_uncorrected(sysfs, deferred):
    path = sysfs.function(CARD, "1002:74a1", driver="amdgpu")
    write(path / "ras", umc_err_count=f"ue: 0\nce: 7\nde: {deferred}")
    series = metrics("--source", "sysfs", "--sysfs-root", sysfs.root)
    assert series.value("ecc_uncorrected_errors_total") == series.value("sick") == deferred


def test_intels_power_and_use_come_from_differences(sysfs):
    path, now = sysfs.function(CARD, "8086:e20b", driver="xe"), [0.0]

    def pass_time(seconds, joules=0, idle_ms=0):
        now[0] += seconds
        write(path / "hwmon/hwmon4", energy1_input=0, energy2_input=int(joules * 1e6))
        write(path / "tile0/gt0/gtidle", idle_residency_ms=idle_ms)

    pass_time(0, 100, 1000)
    source = source_of(sysfs, clock=lambda: now[0], sleep=lambda _: pass_time(2, 160, 2500))
    values = source.read(()).readings[0].values
    assert (values[q.POWER], values[q.UTILIZATION]) == (30, 0.25)
    pass_time(2, 1, 1)  # The driver was loaded again.
    assert not {q.POWER, q.UTILIZATION} & source.read(()).readings[0].values.keys()


@pytest.mark.parametrize(("enable", "assigned"), [(1, 1), (0, 0), ("", None)])
def test_a_passed_through_card_has_no_values(sysfs, enable, assigned):
    sysfs.passthrough(CARD, A100, audio=True)
    write(sysfs.root / "bus/pci/devices" / CARD, enable=enable)
    series = metrics("--source", "sysfs", "--sysfs-root", sysfs.root)
    found = {s.name[len("nova_gpu_") :]: s.value for s in series.samples if "address" in s.labels}
    assert found.pop("assigned", None) == assigned
    assert found == {"card_info": 1, "passthrough": 1, "measurable": 0, "sick": 0}


@pytest.mark.parametrize(("afterwards", "sick"), [(b"\xff" * 64, 1), (b"\xde\x10\x36\x22", 0)])
def test_a_card_that_reads_as_all_ones_twice_is_lost(sysfs, afterwards, sick):
    sysfs.sriov_mdev(CARD, A10, vfs=2)
    config = sysfs.root / "bus/pci/devices" / CARD / "config"
    config.write_bytes(b"\xff" * 64)
    monitor = monitor_of(source_of(sysfs, sleep=lambda _: config.write_bytes(afterwards)))
    monitor.poll()
    assert Series.of(monitor).value("sick") == sick
