"""The texts are written after the metrics and labels in XPU Manager's source."""

import functools
import http.server
import threading

import pytest

from tests.telemetry.rig import GIB, metrics, run

VERSION_1 = """\
xpum_engine_ratio{@} 0.5
xpum_engine_ratio{@,sub_dev="0"} 0.9
xpum_memory_used_bytes{@,sub_dev="0"} 1073741824
xpum_memory_used_bytes{@,sub_dev="1"} 1073741824
xpum_temperature_celsius{@,location="gpu"} 51
xpum_temperature_celsius{@,location="mem"} 60
xpum_power_watts{@} 80
xpum_power_watts{card="0"} 160
xpum_frequency_mhz{@,location="gpu",type="request"} 2000
xpum_frequency_mhz{@,location="gpu",type="actual"} 1600
xpum_driver_errors_total{@} 3
xpum_cache_errors_total{@,type="uncorrectable"} 0
""".replace("@", 'pci_bdf="0000:4d:00.0",dev_name="Flex 170"')
VERSION_2 = """\
hw_gpu_info{@,hw_model="Flex 170"} 1
hw_gpu_utilization_ratio{@,hw_gpu_task="all"} 0.5
hw_gpu_utilization_ratio{@,hw_gpu_task="copy-single"} 0.9
hw_memory_usage_bytes{@} 2147483648
hw_memory_size_bytes{@} NaN
hw_temperature_celsius{@,hw_sensor_location="gpu",statistic="min"} 40
hw_temperature_celsius{@,hw_sensor_location="gpu",statistic="max"} 51
hw_temperature_celsius{@,hw_sensor_location="memory",statistic="max"} 60
hw_power_watts{@,hw_sensor_location="card"} 80
hw_power_watts{@,hw_sensor_location="package"} 60
hw_frequency_hertz{@,hw_frequency_domain="gpu",aggregation="max"} 2e9
hw_frequency_hertz{@,hw_frequency_domain="gpu",aggregation="avg"} 1.6e9
hw_errors_total{@,error_type="uncorrectable",error_category="driver_errors"} 3
hw_errors_total{@,error_type="uncorrectable",error_category="cache_errors"} 0
""".replace("@", 'pci_bdf="0000:4d:00.0"')
EXPECTED = {
    "utilization_ratio": 0.5,
    "memory_used_bytes": 2 * GIB,
    "memory_total_bytes": None,
    "temperature_celsius": 51,
    "memory_temperature_celsius": 60,
    "power_watts": 80,
    "graphics_clock_hertz": 1.6e9,
    "ecc_uncorrected_errors_total": 0,
    "sick": 0,
}


@pytest.fixture
def source(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(tmp_path))
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/metrics"
        yield ("--source", "xpu-manager", "--xpu-manager-url", url)
        server.shutdown()


@pytest.mark.parametrize("text", [VERSION_1, VERSION_2], ids=["1.x", "2.x"])
def test_both_versions_read_alike(source, tmp_path, text):
    (tmp_path / "metrics").write_text(text)
    series = metrics(*source)
    assert {name: series.value(name, model="Flex 170") for name in EXPECTED} == EXPECTED


def test_failures_name_their_cause(source, tmp_path):
    assert "HTTP 404" in run("metrics", *source)[2]
    (tmp_path / "metrics").write_text("<html>a page</html>")
    assert "not Prometheus text" in run("metrics", *source)[2]
    assert "needs the URL" in run("metrics", *source[:2])[2]
    assert "starts with http://" in run("metrics", *source[:3], f"file://{tmp_path}/metrics")[2]
