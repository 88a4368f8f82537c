"""Bring a host to its layout: look, plan, act, and look again."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator

from nova_gpu.errors import LayoutError
from nova_gpu.hardware import changes
from nova_gpu.hardware.tools import Tools
from nova_gpu.model.card import Card
from nova_gpu.model.change import Action, CardPlan, Step

_NO_EFFECT = {
    Action.BIND: "the driver did not take it; the kernel's log says why",
    Action.RELEASE: "no vGPU driver took it; load one, and take the card out of vfio-pci's ids=",
    Action.ENABLE_MIG: "MIG mode is pending; stop the card's other clients, or reboot",
    Action.DISABLE_MIG: "MIG mode is pending; stop the card's other clients, or reboot",
    Action.ENABLE_MIXED_SIZES: "the driver did not turn on its heterogeneous mode",
    Action.ENABLE_VFS: "no working VFs appeared; is SR-IOV on in the firmware?",
}


@dataclass(frozen=True)
class StepResult:
    """What became of a step: planned, done, or with a `reason` refused or failed."""

    card: Card
    result: str
    step: Step | None = None
    reason: str = ""


def foresee(plans: list[CardPlan]) -> list[StepResult]:
    results = []
    for plan in plans:
        results += [StepResult(plan.card, "planned", step) for step in plan.steps]
        if plan.refusal:
            results.append(StepResult(plan.card, "refused", reason=plan.refusal))
    return results


def apply(
    look: Callable[[], list[CardPlan]],
    tools: Tools,
    wait_s: float,
    sleep: Callable[[float], None] = time.sleep,
) -> list[StepResult]:
    """Carry out every card's steps, even if another fails. A driver gets `wait_s` to come up."""
    results: list[StepResult] = []
    failed: set[str] = set()
    waited_s = 0
    with _alone(tools.root):
        while True:
            plans = [plan for plan in look() if plan.card.address not in failed]
            done = _still_done(results)
            # A driver that is loaded later takes a released card by itself.
            waiting = [
                plan
                for plan in plans
                if waited_s < wait_s
                and (plan.early or any(s.action is Action.RELEASE for s in done & {*plan.steps}))
            ]
            plan = next((plan for plan in plans if plan.steps and plan not in waiting), None)
            if plan is not None:
                results += _act(plan, tools, done, sleep)
                if results[-1].result == "failed":
                    failed.add(plan.card.address)
            elif waiting:
                sleep(1)
                waited_s += 1
            else:
                return results + foresee(plans)


def _still_done(results: list[StepResult]) -> set[Step]:
    """Return the steps whose effect stands. VFs that were disabled for MIG can be enabled again."""
    done: set[Step] = set()
    for step in filter(None, (result.step for result in results)):
        if step.action is Action.DISABLE_VFS:
            done.discard(Step(Action.ENABLE_VFS, step.device, "all"))
        done.add(step)
    return done


def _act(
    plan: CardPlan, tools: Tools, done: set[Step], sleep: Callable[[float], None]
) -> Iterator[StepResult]:
    for step in plan.steps:
        if step.foreseen:
            return
        try:
            if step in done:
                raise LayoutError(_NO_EFFECT.get(step.action, "it had no effect"))
            changes.perform(tools, step, sleep)
        except LayoutError as error:
            yield StepResult(plan.card, "failed", step, str(error))
            return
        yield StepResult(plan.card, "done", step)
        if step.action in (Action.ENABLE_MIG, Action.DISABLE_MIG):
            return  # nvidia-smi succeeds even where the new mode is only pending.


@contextlib.contextmanager
def _alone(root: Path) -> Iterator[None]:
    """Hold the host's lock, which the kernel drops with the process if that crashes."""
    descriptor = os.open(root / "bus/pci/devices", os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LayoutError("another `nova-gpu layout apply` is at work on this host") from None
        yield
    finally:
        os.close(descriptor)
