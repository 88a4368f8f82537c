"""Read `nvidia-smi -q -x` by meaning, since its tags change from one driver to the next."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Iterator
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from nova_gpu.model import reading as q
from nova_gpu.model.pci_address import pci_address
from nova_gpu.model.reading import Quantity, Reading, Slice
from nova_gpu.telemetry.source import TelemetryError
from nova_gpu.telemetry.sources.nvidia_text import licensed, number, seconds, word

_DEPTH = 4
_LISTS = ("mig_devices", "processes", "compute_processes", "accounted_processes", "vgpus")
_START, _END = "<nvidia_smi_log", "</nvidia_smi_log>"
_SHORT_ADDRESS = re.compile(r"([0-9a-f]{1,4}):([0-9a-f]{1,2}):([01]?[0-9a-f])", re.IGNORECASE)
_UUID = re.compile(r"GPU-(?![0-]*$)[0-9a-f-]+", re.IGNORECASE)
_NOT_PLAIN = re.compile(r"[<>&\x00-\x1f\ufffe\uffff]")
_SENSORS = (q.TEMPERATURE, q.GRAPHICS_CLOCK, q.SM_CLOCK, q.MEMORY_CLOCK, q.VIDEO_CLOCK)
# The module's and the memory's power have sections of the same shape.
_POWER = r"(?:gpu_)?power\w*/"
_TEMPERATURE = r"(?:gpu_)?temp\w*/"
_USE = r"(?:gpu_)?utili[sz]ation/"
_MEMORY = r"(?:(?:gpu_)?(?:fb|frame_?buffer)_\w+|(?:gpu_)?memory_usage)/"
_CLOCK = r"(?:current_|gpu_)?clocks/"
_REASON = r"clocks?_\w+_reasons/\w*"

# Patterns for the path of each quantity's tag. The first that has a value holds.
_PATHS: dict[Quantity, tuple[str, ...]] = {
    q.UTILIZATION: (_USE + r"gpu\w*",),
    q.MEMORY_BUSY: (_USE + r"mem\w*",),
    q.MEMORY_USED: (_MEMORY + r"used\w*",),
    q.MEMORY_TOTAL: (_MEMORY + r"total\w*",),
    q.TEMPERATURE: (_TEMPERATURE + r"(?:gpu_)?(?:current_)?temp(?:erature)?",),
    q.TEMPERATURE_LIMIT: (_TEMPERATURE + r"gpu_temp_slow(?:down)?_threshold",),
    q.SHUTDOWN_TEMPERATURE: (_TEMPERATURE + r"gpu_temp_(?:max|shutdown)_threshold",),
    q.MEMORY_TEMPERATURE: (_TEMPERATURE + r"mem(?:ory)?_(?:current_)?temp(?:erature)?",),
    q.MEMORY_TEMPERATURE_LIMIT: (_TEMPERATURE + r"gpu_temp_max_mem_threshold",),
    q.THERMAL_SLOWDOWN: (_REASON + r"hw_therm\w*",),
    q.POWER: (_POWER + "power_draw", _POWER + r"av\w*_draw", _POWER + r"\w*draw\w*"),
    q.POWER_LIMIT: (_POWER + r"(?:enforced|current)\w*_limit", _POWER + "power_limit"),
    q.POWER_LIMIT_DEFAULT: (_POWER + r"default\w*_limit",),
    q.POWER_LIMIT_MIN: (_POWER + r"min\w*_limit",),
    q.POWER_LIMIT_MAX: (_POWER + r"max\w*_limit",),
    q.POWER_CAPPED: (_REASON + "sw_power_cap",),
    q.GRAPHICS_CLOCK: (_CLOCK + r"graphics\w*",),
    q.SM_CLOCK: (_CLOCK + r"sm\w*",),
    q.MEMORY_CLOCK: (_CLOCK + r"mem\w*",),
    q.VIDEO_CLOCK: (_CLOCK + r"video\w*",),
    q.FAN: ("fan_speed",),
    q.PCIE_REPLAYS: (r"pci/replays?_(?:counter|since_reset)",),
    q.MIG_ENABLED: (r"mig_mode/current\w*",),
    q.ENCODER: (_USE + r"enc\w*",),
    q.DECODER: (_USE + r"dec\w*",),
    q.ENCODER_SESSIONS: (r"encoder_stats/\w*session\w*",),
    q.ENCODER_FPS: (r"encoder_stats/\w*fps",),
    q.ENCODER_LATENCY: (r"encoder_stats/\w*latency",),
    q.CAPTURE_SESSIONS: (r"fbc_stats/\w*session\w*",),
    q.CAPTURE_FPS: (r"fbc_stats/\w*fps",),
    q.CAPTURE_LATENCY: (r"fbc_stats/\w*latency",),
    q.ECC_ENABLED: (r"ecc_mode/current\w*",),
    q.REMAP_PENDING: (r"remapped_rows/\w*pending",),
    q.REMAP_FAILED: (r"remapped_rows/\w*fail\w*",),
}


class _Tags:
    """The leaves under an element, each as a line `path=text`."""

    def __init__(self, element: Element) -> None:
        self._lines = "".join(_leaves(element, "\n", _DEPTH))

    def texts(self, path: str) -> list[str]:
        return re.findall(f"\n{path}=(.*)", self._lines)

    def word(self, path: str) -> str | None:
        return next(filter(None, map(word, self.texts(path))), None)

    def number(self, *paths: str) -> float | None:
        found = (number(text) for path in paths for text in self.texts(path))
        return next((value for value in found if value is not None), None)

    def sum(self, path: str) -> float | None:
        return q.total(*map(number, self.texts(path)))


@dataclass(frozen=True)
class Document:
    """A parsed answer. `nameless` counts the cards that were left out for want of an address."""

    readings: list[Reading]
    hosts_vgpus: bool
    nameless: int


def around(output: str) -> str:
    """Return what the tool says outside its XML, in which users' process names are quoted."""
    before, _, rest = output.partition(_START)
    _, ended, after = rest.rpartition(_END)
    return f"{before}\n{after}" if ended else before


def parse(output: str) -> Document:
    start, end = output.find(_START), output.rfind(_END)
    if start < 0:
        raise TelemetryError("nvidia-smi printed no XML")
    try:
        body = _without(_with_plain_names(output[start:end]), "supported_clocks")
        root = ElementTree.fromstring(body + _END if end > 0 else "")
    except (ParseError, DefusedXmlException) as error:
        raise TelemetryError(f"nvidia-smi's XML is broken or cut short: {error}") from error
    versions = (child.text for child in root if child.tag in ("driver_version", "kmd_version"))
    version = next(filter(None, map(_version, versions)), None)
    readings, hosts_vgpus, nameless = [], False, 0
    for gpu in root.iter("gpu"):
        tags = _Tags(gpu)
        address = _address(gpu.get("id"), tags.word("pci/pci_bus_id"))
        if address is None:
            nameless += 1
            continue
        mode = (tags.word(r"\w*/virtualization_mode") or "").lower()
        is_host = "host vgpu" in mode
        hosts_vgpus |= is_host
        values = _values(tags)
        if mode == "vgpu":  # A guest has no sensors, and some of its drivers print 0 for them.
            values = {
                each: value for each, value in values.items() if value or each not in _SENSORS
            }
        devices = gpu.iterfind("mig_devices/mig_device")
        readings.append(
            Reading(
                address,
                values,
                model=tags.word("product_name"),
                # Any other text is an excuse, and would pass for another card.
                uuid=next(filter(_UUID.fullmatch, tags.texts("uuid")), None),
                driver_version=version,
                vgpus=tuple(_processes(gpu)) if is_host else (),
                mig_devices=tuple(_mig_device(*each) for each in enumerate(devices)),
            )
        )
    return Document(readings, hosts_vgpus, nameless)


def _version(text: str | None) -> str | None:
    match = re.match(r"\s*(\d[\d.]*)", text or "")
    return match[1] if match else None


def _with_plain_names(text: str) -> str:
    """Return the XML with safe names of processes, which can be any bytes and would spoil it."""
    first, *rest = text.split("<process_name>")
    parts = (part.rpartition("</process_name>") for part in rest)
    return first + "".join(
        f"<process_name>{_NOT_PLAIN.sub('?', name)}{end}{after}"
        for name, end, after in parts
        if end
    )


def _without(text: str, tag: str) -> str:
    """Return the XML without these elements. Supported clocks are most of the time to parse it."""
    first, *rest = text.split(f"<{tag}>")
    return first + "".join(part.partition(f"</{tag}>")[2] for part in rest)


def _leaves(element: Element, prefix: str, depth: int) -> Iterator[str]:
    for child in element:
        if len(child) == 0:
            yield f"{prefix}{child.tag}={' '.join((child.text or '').split())}"
        elif depth > 1 and child.tag not in _LISTS:
            yield from _leaves(child, f"{prefix}{child.tag}/", depth - 1)


def _address(*candidates: str | None) -> str | None:
    for text in filter(None, candidates):
        if short := _SHORT_ADDRESS.fullmatch(text):  # The first drivers write 0:1:0.
            text = "{:0>4}:{:0>2}:{:0>2}.0".format(*short.groups())
        try:
            return pci_address(text)
        except ValueError:
            continue
    return None


def _values(tags: _Tags) -> dict[Quantity, float]:
    values = {quantity: tags.number(*paths) for quantity, paths in _PATHS.items()}
    for latency in (q.ENCODER_LATENCY, q.CAPTURE_LATENCY):
        values[latency] = seconds(values[latency])
    # From Ada on, limits are given as margins: the distance left, and the distance at each limit.
    now, margin = values[q.TEMPERATURE], tags.number(_TEMPERATURE + "gpu_temp_tlimit")
    for limit, name in ((q.TEMPERATURE_LIMIT, "slow"), (q.SHUTDOWN_TEMPERATURE, "max")):
        at_limit = tags.number(f"{_TEMPERATURE}gpu_temp_{name}_tlimit_threshold")
        given = values[limit]
        if given is not None and given <= 0:  # Some drivers put the margin in the older tag.
            at_limit, values[limit] = given, None
        if values[limit] is None and not (now is None or margin is None or at_limit is None):
            values[limit] = now + margin - at_limit
    if (values[q.MEMORY_TEMPERATURE_LIMIT] or 0) <= 0:
        values[q.MEMORY_TEMPERATURE_LIMIT] = None
    values[q.CORRECTED], values[q.UNCORRECTED] = _errors(tags, "volatile")
    values[q.LIFETIME_CORRECTED], values[q.LIFETIME_UNCORRECTED] = _errors(tags, "aggregate")
    values[q.RETIRED_PAGES] = tags.sum(r"retired_pages/\w+/retired_count")
    values[q.REMAPPED_ROWS] = tags.sum(r"remapped_rows/remapped_rows?_(?:corr|unc)[a-z]*")
    values[q.LICENSED] = licensed(tags.word(r"\w*licensed_product/license_status"))
    values[q.RESET_REQUIRED] = _reset_required(tags)
    excuses = "".join(tags.texts(r"[\w/]+"))
    if "GPU is lost" in excuses:
        values[q.LOST] = 1
    if "GPU requires reset" in excuses:
        values[q.RESET_REQUIRED] = 1
    return q.known(values)


def _errors(tags: _Tags, period: str) -> tuple[float | None, float | None]:
    def count(bits: str, kind: str) -> float | None:
        total = tags.number(f"ecc_errors/{period}/{bits}/total")
        if total is not None:
            return total
        by_memory = []
        for memory in ("sram", "dram"):
            path = f"ecc_errors/{period}/{memory}_{kind}"
            whole = tags.number(path)
            by_memory.append(tags.sum(path + r"_\w+") if whole is None else whole)
        return q.total(*by_memory, tags.sum(rf"ecc_errors/{period}/{bits}/\w+"))

    return count("single_bit", "correctable"), count("double_bit", "uncorrectable")


def _reset_required(tags: _Tags) -> float | None:
    action = (tags.word(r"[\w/]*recovery_action") or "").lower()
    if "reset" in action or "reboot" in action:
        return 1
    return 0 if action == "none" else tags.number(r"[\w/]*reset_required")


def _mig_device(index: int, device: Element) -> Slice:
    tags = _Tags(device)
    gpu, compute = (tags.word(f"{kind}_instance_id") for kind in ("gpu", "compute"))
    values = {memory: tags.number(*_PATHS[memory]) for memory in (q.MEMORY_USED, q.MEMORY_TOTAL)}
    values[q.UNCORRECTED] = tags.sum(r"ecc\w*/volatile\w*/\w*uncorrectable\w*")
    return Slice(f"{gpu}/{compute}" if gpu and compute else str(index), q.known(values))


def _processes(gpu: Element) -> Iterator[Slice]:
    """Yield a host's vGPUs, each of which is a process that holds all of its memory."""
    for process in gpu.iterfind("processes/process_info"):
        tags = _Tags(process)
        pid, name = tags.word("pid"), tags.word("process_name")
        if pid:
            values = q.known({q.MEMORY_TOTAL: tags.number("used_memory")})
            yield Slice(pid, values, guest=None if name == "vgpu" else name)
