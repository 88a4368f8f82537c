"""When a card leaves scheduling, and when it comes back.

Only what a source positively reports counts. An absent value makes no card sick, and none well.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Iterable

from nova_gpu.errors import UsageError
from nova_gpu.model import reading as q
from nova_gpu.model.health import Fault, Health, Streak
from nova_gpu.model.reading import Reading, Values, Xid
from nova_gpu.telemetry import xids

ECC = "uncorrectable-ecc"
REMAP = "row-remap-failed"
LOST = "off-the-bus"
RESET = "reset-required"
OVERHEATING = "overheating"

_XID = "xid-"
_DESCRIPTIONS = {
    ECC: ("memory had an error that ECC could not correct", "reset the card or reboot the host"),
    REMAP: ("a row of memory could not be remapped", "replace the card"),
    LOST: ("the card does not answer on the bus", "reboot the host"),
    RESET: ("the driver asks for a reset", "reset the card or reboot the host"),
    OVERHEATING: ("the card stayed at its temperature limit", "check the fans and the airflow"),
}
_FLAGS = {REMAP: q.REMAP_FAILED, LOST: q.LOST, RESET: q.RESET_REQUIRED}
_LIMITS = {
    q.TEMPERATURE: q.TEMPERATURE_LIMIT,
    q.HOTSPOT: q.HOTSPOT_LIMIT,
    q.MEMORY_TEMPERATURE: q.MEMORY_TEMPERATURE_LIMIT,
}
COOLING_MARGIN_C = 5


@dataclass(frozen=True)
class HealthRules:
    """The limits of health. `temperature_limit_c` is for a card that reports none of its own."""

    fatal_xids: frozenset[int] = frozenset(xids.FATAL)
    overheating_s: float = 300
    recovery_s: float = 600
    temperature_limit_c: float = 95
    longest_gap_s: float = 120  # A longer gap between readings breaks a streak.


def describe(code: str) -> tuple[str, str]:
    """Return what a fault means, and its remedy."""
    if code.startswith(_XID) and code[len(_XID) :].isdigit():
        return xids.describe(int(code[len(_XID) :]))
    return _DESCRIPTIONS.get(code, ("another release of the agent found it", "see its manual"))


def after_xid(
    health: Health, xid: Xid, values: Values, rules: HealthRules, now: float, boot: str
) -> Health:
    if xid.nonfatal or xid.number not in rules.fatal_xids:
        return health
    if xid.old and q.TEMPERATURE in values:
        return health  # The card may have been reset since, and its readings say how it is now.
    code = RESET if xid.number == xids.RECOVERY_CHANGED else f"{_XID}{xid.number}"
    return _with_faults(health, [code], now, boot)


def after_reading(health: Health, reading: Reading, now: float, boot: str) -> Health:
    """Return the health with the faults for which one source's word is enough."""
    values = reading.values
    if reading.uuid and health.uuid and reading.uuid != health.uuid:
        # Another card in the slot owes nothing to the last one, but its Xids can precede its UUID.
        own = (f for f in health.faults if f.code.startswith(_XID) and f.boot == boot)
        health = Health(tuple(own), was_cleared=True)
    health = replace(health, uuid=reading.uuid or health.uuid)
    if values.get(q.UNCORRECTED, health.accepted_errors) < health.accepted_errors:
        health = replace(health, accepted_errors=0)  # The driver has begun to count afresh.
    found = _shown(health, values)
    return _with_faults(health, found, now, boot) if found else health


def after_poll(health: Health, values: Values, rules: HealthRules, now: float, boot: str) -> Health:
    """Return the health after heat and healing, which need every source's sensors."""
    hot = _is_hot(values, rules)
    if hot is not None:
        health = replace(health, hot=_extended(health.hot, now, rules) if hot else None)
    if hot and health.hot and now - health.hot.first >= rules.overheating_s:
        return _with_faults(health, [OVERHEATING], now, boot)
    if health.faults and not _shown(health, values):
        return _healed(health, values, rules, now, boot)
    return health


def adopted(health: Health, codes: Iterable[str], now: float, boot: str) -> Health:
    """Take over the faults that an earlier run published, where its own record of them is lost."""
    if health.was_cleared:
        return health
    return _with_faults(health, set(codes) - set(health.codes), now, boot)


def recovered(health: Health, values: Values, rules: HealthRules) -> Health:
    """Clear every fault on an operator's word, unless the card still shows one."""
    lasting = _lasting(values)
    if OVERHEATING in health.codes and _is_hot(values, rules):
        lasting.append(OVERHEATING)
    if lasting:
        meaning, remedy = describe(lasting[0])
        raise UsageError(f"the fault {lasting[0]} is still there ({meaning}); {remedy}")
    accepted = values.get(q.UNCORRECTED, health.accepted_errors)
    return Health(uuid=health.uuid, accepted_errors=accepted, was_cleared=True)


def _lasting(values: Values) -> list[str]:
    return [code for code, flag in _FLAGS.items() if values.get(flag)]


def _shown(health: Health, values: Values) -> list[str]:
    new_errors = values.get(q.UNCORRECTED, 0) > health.accepted_errors
    return [*_lasting(values), *([ECC] if new_errors else [])]


def _healed(health: Health, values: Values, rules: HealthRules, now: float, boot: str) -> Health:
    hot = _is_hot(values, rules, COOLING_MARGIN_C if OVERHEATING in health.codes else 0)
    if hot is None and (q.LOST not in values or OVERHEATING in health.codes):
        return health
    well = None if hot else _extended(health.well, now, rules)
    if well is None or now - well.first < rules.recovery_s:
        return replace(health, well=well)
    left = tuple(fault for fault in health.faults if not _is_over(fault, values, boot))
    cleared = health.was_cleared or left != health.faults
    return replace(health, faults=left, well=well, was_cleared=cleared)


def _is_over(fault: Fault, values: Values, boot: str) -> bool:
    rebooted = bool(boot and fault.boot and boot != fault.boot)
    if fault.code in (RESET, LOST):
        # Most sources tell only of the trouble, and say nothing once it has ended.
        return rebooted or _FLAGS[fault.code] in values
    witness = {ECC: q.UNCORRECTED, REMAP: q.REMAP_FAILED}.get(fault.code)
    return fault.code == OVERHEATING or (rebooted and (witness is None or witness in values))


def _is_hot(values: Values, rules: HealthRules, margin_c: float = 0) -> bool | None:
    limits = {q.TEMPERATURE_LIMIT: rules.temperature_limit_c, **values}
    verdicts = [
        values[sensor] >= limits[limit] - margin_c
        for sensor, limit in _LIMITS.items()
        if sensor in values and limit in limits
    ]
    if q.THERMAL_SLOWDOWN in values:
        verdicts.append(bool(values[q.THERMAL_SLOWDOWN]))
    return any(verdicts) if verdicts else None


def _extended(streak: Streak | None, now: float, rules: HealthRules) -> Streak:
    unbroken = streak is not None and 0 <= now - streak.last <= rules.longest_gap_s
    return Streak(streak.first if streak and unbroken else now, now)


def _with_faults(health: Health, codes: Iterable[str], now: float, boot: str) -> Health:
    faults = {fault.code: fault for fault in health.faults}
    for code in codes:
        faults[code] = Fault(code, faults[code].since if code in faults else now, boot)
    return replace(health, faults=tuple(faults.values()), well=None)
