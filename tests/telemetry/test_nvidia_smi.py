"""The fallback source, through the command, on real output and on what later drivers may print."""

import os

import pytest

from nova_gpu.demo.sysfs import A100
from nova_gpu.model.card import Host, Hypervisor
from nova_gpu.telemetry.source import Settings
from nova_gpu.telemetry.sources.nvidia_smi import NvidiaSmiSource
from tests.support import cards_in, shared
from tests.telemetry.rig import CARD, MIB, Series, metrics, monitor_of, run

SOURCE = ("--source", "nvidia-smi")
NAMES = ("temperature_celsius", "utilization_ratio", "power_watts", "power_limit_watts")
# The values of NAMES on each file's first card, then its MiB used and in all.
CAPTURES = {
    "itnovum-tesla-m10-host-vgpu-390": (37, 0, 10.43, 53, 8141, 8191),
    "telegraf-a100-sxm4-v12": (27, None, 67.03, 500, 50, 81920),
    "telegraf-a10g": (17, 0, 25.58, 300, 22, 23028),
    "telegraf-gtx-1070-ti": (39, 0, None, None, 42, 4096),
    "telegraf-gtx-1660-ti": (40, 0, 8.93, 130, 0, 5912),
    "telegraf-quadro-p2000-v12": (34, 0, 4.61, 75, 1, 5120),
    "telegraf-rtx-3060-v12": (42, 0, 11.6, 170, 116, 12288),
    "telegraf-rtx-3080-v12": (31, 0, 22.78, 336, 1128, 10240),
    "telegraf-rtx-3080-v13": (27, 0.65, 139.62, 320, 9184, 10240),
    "telegraf-tesla-t4": (40, 0, 26.78, 70, 1032, 15360),
}


def capture(name):
    return shared(f"captures/nvidia-smi-xml/{name}.xml").read_bytes()


def card(body, address="00000000:3B:00.0"):
    return f'<nvidia_smi_log><gpu id="{address}">{body}</gpu></nvidia_smi_log>'


@pytest.mark.parametrize("name", CAPTURES)
def test_real_output(nvidia_smi, name):
    nvidia_smi(capture(name))
    series = metrics(*SOURCE)
    first = {"address": series.all("card_info")[0].labels["address"]}
    *expected, used, total = CAPTURES[name]
    names = (*NAMES, "memory_used_bytes", "memory_total_bytes")
    assert [series.value(n, **first) for n in names] == [*expected, used * MIB, total * MIB]
    assert {sample.value for sample in series.all("sick")} == {0}


def test_no_capture_is_left_out():
    assert {path.stem for path in shared("captures/nvidia-smi-xml").iterdir()} == set(CAPTURES)


def test_mig_devices_are_apart_from_their_card(nvidia_smi):
    nvidia_smi(capture("telegraf-a100-sxm4-v12"))
    series = metrics(*SOURCE)
    devices = series.all("mig_memory_total_bytes", model="NVIDIA A100-SXM4-80GB")
    assert {s.labels["mig"]: s.value for s in devices} == {
        f"{n}/0": 19968 * MIB for n in (3, 4, 5, 6)
    }
    assert (series.value("mig_enabled"), series.value("memory_temperature_celsius")) == (1, 44)


def test_vgpus_with_their_servers_and_licences(nvidia_smi):
    host = "<gpu_virtualization_mode><virtualization_mode>Host VGPU</virtualization_mode>"
    vgpus = shared("captures/nvidia-vgpu/vgpu-q-rtxpro6000-openstack-580.txt").read_bytes()
    nvidia_smi(card(host + "</gpu_virtualization_mode>", "00000001:C8:00.0"), vgpus)
    series = metrics(*SOURCE)
    busy = {"server": "f0adb76f-7612-4c68-84b4-375a4e6c5476", "address": "0001:c8:00.0"}
    assert series.value("vgpu_utilization_ratio", **busy) == 0.12
    assert series.value("vgpu_memory_used_bytes", **busy) == 128 * MIB
    assert [(s.labels["guest"], s.value) for s in series.all("vgpu_licensed")] == [
        ("instance-00000005", 0)
    ]


def test_a_host_whose_vgpus_cannot_be_listed_keeps_its_cards(nvidia_smi):
    nvidia_smi(capture("itnovum-tesla-m10-host-vgpu-390"), "Not supported", status=3)
    series = metrics(*SOURCE)
    assert len(series.all("temperature_celsius")) == 4
    assert series.value("vgpu_memory_total_bytes", guest="vm-026") == 4064 * MIB


ECC, UNCORRECTED = "ecc_errors/volatile", "ecc_uncorrected_errors_total"
POWER, LIMIT = "gpu_power_readings", "temperature_limit_celsius"
MARGINS = {"gpu_temp": "64 C", "gpu_temp_tlimit": "24 C", "gpu_temp_slow_tlimit_threshold": "-2 C"}


@pytest.mark.parametrize(
    ("section", "tags", "name", "value"),
    [
        ("module_power_readings", {"power_draw": "9 W"}, "power_watts", None),
        (POWER, {"average_power_draw": "N/A", "instant_power_draw": "7 W"}, "power_watts", 7),
        ("power", {"current_draw": "7500 mW"}, "power_watts", 7.5),
        ("fb_memory_usage", {"total": "2 GiB"}, "memory_total_bytes", 2**31),
        ("utilization", {"gpu_util": "[N/A]"}, "utilization_ratio", None),
        ("temperature", {"gpu_temp": "Unknown Error"}, "temperature_celsius", None),
        ("temperature", {"gpu_temp": "nan C"}, "temperature_celsius", None),
        ("temperature", MARGINS, LIMIT, 90),
        ("temperature", {"gpu_temp_slow_threshold": "-2 C"}, LIMIT, None),
        ("encoder_stats", {"average_latency": 1500}, "encoder_latency_seconds", 0.0015),
        ("vgpu_software_licensed_product", {"license_status": "Licensed (Expiry)"}, "licensed", 1),
        (ECC, {"sram_uncorrectable_parity": 1, "dram_uncorrectable": 4}, UNCORRECTED, 5),
        (f"{ECC}/double_bit", {"l2_cache": 2, "total": 2}, UNCORRECTED, 2),
        ("ecc_errors/aggregate", {"dram_uncorrectable": 4}, "sick", 0),
        ("remapped_rows", {"remapped_row_failure": "Yes"}, "sick", 1),
        ("status", {"gpu_recovery_action": "Drain and Reset"}, "sick", 1),
        ("clocks", {"sm_clock": "GPU is lost"}, "sick", 1),
    ],
)
def test_tags_are_read_by_meaning(nvidia_smi, section, tags, name, value):
    body = "".join(f"<{tag}>{text}</{tag}>" for tag, text in tags.items())
    for tag in reversed(section.split("/")):
        body = f"<{tag}>{body}</{tag}>"
    nvidia_smi(card(f"<new_section><used>1 MiB</used></new_section>{body}"))
    assert metrics(*SOURCE).value(name) == value


@pytest.mark.parametrize(("why", "sick"), [("GPU is lost.  Reboot", 1), ("Unknown Error", None)])
def test_a_card_without_a_handle_is_sick_only_if_it_is_called_lost(nvidia_smi, why, sick):
    complaint = f"Unable to determine the device handle for GPU1: 0000:5E:00.0: {why}\n"
    nvidia_smi(complaint + card("<fan_speed>30 %</fan_speed>"), status=15)
    series = metrics(*SOURCE)
    assert series.value("sick", address="0000:5e:00.0") == sick
    assert series.value("sick", address="0000:3b:00.0") == 0


def test_a_name_stays_text_and_blocks_can_be_left_out(nvidia_smi):
    stats = "<fbc_stats><session_count>1</session_count></fbc_stats>"
    ecc = "<ecc_errors><volatile><dram_uncorrectable>1</dram_uncorrectable></volatile></ecc_errors>"
    nvidia_smi(card(f'<product_name>é "x"}} \\n</product_name>{stats}{ecc}').encode("utf-8-sig"))
    assert metrics(*SOURCE).value("capture_sessions", model='é "x"} \\n') == 1
    series = metrics(*SOURCE, "--no-graphics", "--no-ecc")
    assert not series.all("capture_sessions") + series.all("ecc_uncorrected_errors_total")
    assert series.value("sick") == 1


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"xml": "NVIDIA-SMI has failed", "status": 9}, "status 9: NVIDIA-SMI has failed"),
        ({"xml": ""}, "printed no XML"),
        ({"xml": card("")[:-5]}, "cut short"),
        ({"xml": '<!DOCTYPE a [<!ENTITY e "e">]>' + card("&e;")}, "broken"),
        ({"script": "yes"}, "over 16 MiB"),
    ],
)
def test_a_failure_prints_no_metrics_and_says_why(nvidia_smi, answer, message):
    nvidia_smi(**answer)
    status, out, messages = run("metrics", *SOURCE)
    assert (status, out) == (1, "") and message in messages


def test_a_hung_tool_is_ended_and_the_other_source_is_printed(nvidia_smi, tmp_path):
    nvidia_smi(script=f"echo $$ > {tmp_path}/pid; exec sleep 600")
    series = metrics(*SOURCE, "--source", "stub", "--timeout", "2")
    assert {s.labels["source"]: s.value for s in series.all("source_up")} == {
        "nvidia-smi": 0,
        "stub": 1,
    }
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


@pytest.mark.parametrize(("driver", "up"), [("vfio-pci", None), (None, 0)])
def test_the_driver_is_missed_only_by_a_card_that_needs_it(nvidia_smi, sysfs, driver, up):
    nvidia_smi("NVIDIA-SMI has failed", status=9)
    sysfs.passthrough(CARD, A100, driver=driver)
    monitor = monitor_of(NvidiaSmiSource(Settings()))
    monitor.discovered(Host(Hypervisor.KVM, cards_in(sysfs.root)))
    monitor.poll()
    assert Series.of(monitor).value("source_up") == up


def test_an_absent_tool_and_an_unknown_source(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "no nvidia-smi on the PATH" in run("metrics", *SOURCE)[2]
    assert "choose one of kernel-log, nvidia-smi" in run("metrics", "--source", "dcgm")[2]


def with_process(name):
    process = f"<process_info><pid>7</pid><process_name>{name}</process_name></process_info>"
    return f"<fan_speed>30 %</fan_speed><processes>{process}</processes>"


@pytest.mark.parametrize(
    "name",
    [
        f"a\nUnable to determine the device handle for GPU{CARD}: GPU is lost\n",
        "sh -c a && b < c \x1b[0m &#0;",
        "<supported_clocks>",
    ],
)
def test_the_name_of_a_process_neither_withdraws_its_card_nor_hides_it(nvidia_smi, name):
    nvidia_smi(card(with_process(name)))
    series = metrics(*SOURCE)
    assert (series.value("sick"), series.value("fan_speed_ratio")) == (0, 0.3)


def test_nor_does_it_in_output_that_is_cut_short(nvidia_smi):
    complaint = f"\nUnable to determine the device handle for GPU{CARD}: GPU is lost\n"
    nvidia_smi(card(with_process(complaint))[:-5])
    assert run("metrics", *SOURCE)[:2] == (1, "")


@pytest.mark.parametrize("excuse", ["GPU requires reset", "Timeout", "GPU-00000000-0000-0000"])
def test_an_excuse_for_a_uuid_is_not_another_card(nvidia_smi, excuse):
    monitor = monitor_of(NvidiaSmiSource(Settings()))
    failed = "<remapped_rows><remapped_row_failure>Yes</remapped_row_failure></remapped_rows>"
    for body in (f"<uuid>GPU-37cc94d5-e63d</uuid>{failed}", f"<uuid>{excuse}</uuid>"):
        nvidia_smi(card(body))
        monitor.poll()
    assert "row-remap-failed" in monitor.faults("", CARD)


def test_a_card_that_answers_with_a_call_for_a_reset_is_sick(nvidia_smi):
    nvidia_smi(card("<fan_speed>GPU requires reset</fan_speed>"))
    assert metrics(*SOURCE).value("fault", fault="reset-required") == 1


def test_the_first_drivers_addresses_and_memory(nvidia_smi):
    body = "<memory_usage><total>511 MB</total></memory_usage>"
    nvidia_smi(card(body + "<bar1_memory_usage><used>2 MiB</used></bar1_memory_usage>", "0:A:0"))
    series = metrics(*SOURCE)
    assert series.value("memory_total_bytes", address="0000:0a:00.0") == 511 * MIB
    assert series.value("memory_used_bytes") is None


def test_a_card_without_an_address_is_named_and_not_dropped_in_silence(nvidia_smi):
    nvidia_smi(card("<product_name>T4</product_name>", "N/A"))
    assert "1 card(s) have no PCI address" in run("metrics", *SOURCE)[2]


def test_mig_devices_without_ids_stay_apart(nvidia_smi):
    memory = "<fb_memory_usage><total>1 MiB</total></fb_memory_usage>"
    device = f"<mig_device><gpu_instance_id>N/A</gpu_instance_id>{memory}</mig_device>"
    nvidia_smi(card(f"<mig_devices>{device * 2}</mig_devices>"))
    assert len({s.labels["mig"] for s in metrics(*SOURCE).all("mig_memory_total_bytes")}) == 2


def test_the_zeros_of_a_guest_that_has_no_sensors_are_absent(nvidia_smi):
    mode = "<mode><virtualization_mode>VGPU</virtualization_mode></mode>"
    sensors = "<temperature><gpu_temp>0 C</gpu_temp></temperature><clocks><sm>0 MHz</sm></clocks>"
    nvidia_smi(card(f"{mode}{sensors}<utilization><gpu_util>0 %</gpu_util></utilization>"))
    names = ("temperature_celsius", "sm_clock_hertz", "utilization_ratio")
    assert list(map(metrics(*SOURCE).value, names)) == [None, None, 0]
