"""Which of NVIDIA's Xids are faults of the hardware, after its catalogue of October 2025."""

from __future__ import annotations

from typing import Mapping

OFF_THE_BUS = 79
RECOVERY_CHANGED = 154
# The driver's recovery actions that are a reset or a reboot, as NVML and Xid 154 number them.
RESETS = (1, 2, 4, 6, 7)

_RESET = "reset the card or reboot the host"
_NVLINK = ("NVLink failed", f"{_RESET}; if it returns, have the link checked")

# What each means, and its remedy. 109, a context switch that timed out, is left out: the catalogue
# asks for a reset, but NVIDIA's own device plugin blames the application.
FATAL: Mapping[int, tuple[str, str]] = {
    46: ("the GPU stopped processing", _RESET),
    48: ("a double-bit ECC error", _RESET),
    54: ("auxiliary power is not connected", "check the card's power cables"),
    62: ("a microcontroller halted", _RESET),
    64: ("a row of memory could not be remapped", f"{_RESET}; if it returns, replace the card"),
    74: _NVLINK,
    OFF_THE_BUS: ("the card fell off the bus", "reboot the host"),
    95: ("an ECC error was not contained", _RESET),
    110: ("a security fault", _RESET),
    119: ("the GSP timed out", _RESET),
    120: ("the GSP failed", _RESET),
    136: ("a link failed to train", _RESET),
    140: ("an ECC error was not recovered", _RESET),
    143: ("the GPU failed to initialise", _RESET),
    **dict.fromkeys(range(144, 151), _NVLINK),
    RECOVERY_CHANGED: ("the driver asks for a reset", _RESET),
    155: _NVLINK,
    156: ("a part of the GPU was retired", _RESET),
    158: ("the GPU timed out for good", _RESET),
}


def describe(number: int) -> tuple[str, str]:
    return FATAL.get(number, ("it is listed in fatal_xids", _RESET))
