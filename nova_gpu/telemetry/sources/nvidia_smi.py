"""NVIDIA's cards through the nvidia-smi on the PATH, for where NVML cannot be used."""

from __future__ import annotations

import contextlib
import os
import re
import selectors
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from typing import Sequence

from nova_gpu.model import reading as q
from nova_gpu.model.health import CardStatus
from nova_gpu.model.pci_address import pci_address
from nova_gpu.model.reading import Reading
from nova_gpu.telemetry.source import (
    MAX_ANSWER_BYTES,
    Sample,
    Source,
    TelemetryError,
    missing_for_nvidia,
)
from nova_gpu.telemetry.sources import nvidia_vgpu, nvidia_xml

_NO_HANDLE = re.compile(
    r"^Unable to determine the device handle for GPU ?(?:\d+: )?"
    r"([0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\.[0-7]): *(.*)",
    re.IGNORECASE | re.MULTILINE,
)
_NO_CARD_OR_DRIVER = (6, 9)
# The rest of the time allowed is for ending the tool and handing over what it did answer.
_SHARE_OF_TIMEOUT = 0.9


class NvidiaSmiSource(Source):
    stands_in_for = "nvml"

    def read(self, cards: Sequence[CardStatus]) -> Sample:
        deadline = time.monotonic() + self.settings.timeout_s * _SHARE_OF_TIMEOUT
        if shutil.which("nvidia-smi") is None:
            raise missing_for_nvidia("there is no nvidia-smi on the PATH", cards)
        status, output = _run(["-q", "-x"], deadline)
        complaints = _NO_HANDLE.findall(nvidia_xml.around(output))
        silent = {pci_address(address): why for address, why in complaints}
        # "Unknown Error" is also what a broken installation says, and so proves nothing.
        lost = [Reading(address, {q.LOST: 1}) for address, why in silent.items() if "lost" in why]
        problems = [f"{address} does not answer: {why[:80]}" for address, why in silent.items()]
        try:
            document = nvidia_xml.parse(output)
        except TelemetryError:
            if lost:
                return Sample(lost, problems=problems)
            if status in _NO_CARD_OR_DRIVER:
                raise missing_for_nvidia(_failure(status, output), cards) from None
            if status:
                raise TelemetryError(_failure(status, output)) from None
            raise
        readings = document.readings
        if document.nameless:
            problems.append(f"{document.nameless} card(s) have no PCI address, and are left out")
        if document.hosts_vgpus:
            try:
                status, output = _run(["vgpu", "-q"], deadline)
                if status:
                    raise TelemetryError(_failure(status, output))
                vgpus = nvidia_vgpu.parse(output)
                readings = [replace(r, vgpus=vgpus.get(r.address, r.vgpus)) for r in readings]
            except TelemetryError as error:
                problems.append(f"cannot list vGPUs: {error}")
        return Sample([*lost, *readings], problems=problems)


def _failure(status: int, output: str) -> str:
    said = " ".join(output[:1000].split())[:200]
    return f"nvidia-smi ended with status {status}: {said or 'no message'}"


def _run(arguments: Sequence[str], deadline: float) -> tuple[int, str]:
    """Return nvidia-smi's exit status, and its output followed by its complaints."""
    try:
        tool = subprocess.Popen(
            ["nvidia-smi", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise TelemetryError(f"cannot run nvidia-smi: {error.strerror}") from error
    with tool:
        try:
            output = _collect(tool, deadline)
            return tool.wait(max(deadline - time.monotonic(), 0)), output
        except subprocess.TimeoutExpired:
            raise TelemetryError("nvidia-smi timed out, and was ended") from None
        finally:
            if tool.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(tool.pid, signal.SIGKILL)


def _collect(tool: subprocess.Popen[bytes], deadline: float) -> str:
    streams = {pipe.fileno(): bytearray() for pipe in (tool.stdout, tool.stderr) if pipe}
    with selectors.DefaultSelector() as selector:
        for descriptor in streams:
            selector.register(descriptor, selectors.EVENT_READ)
        while selector.get_map():
            left_s = deadline - time.monotonic()
            if left_s <= 0:
                raise subprocess.TimeoutExpired("nvidia-smi", 0)
            for key, _ in selector.select(left_s):
                chunk = os.read(key.fd, 2**16)
                streams[key.fd] += chunk
                if not chunk:
                    selector.unregister(key.fd)
                if len(streams[key.fd]) > MAX_ANSWER_BYTES:
                    raise TelemetryError(f"nvidia-smi printed over {MAX_ANSWER_BYTES >> 20} MiB")
    return "\n".join(data.decode(errors="replace") for data in streams.values())
