"""Checks of the scheduler's filters and weighers."""

from __future__ import annotations

from typing import Iterator

from nova_gpu.doctor import loading
from nova_gpu.doctor.finding import Code, Finding, Severity, error, info, some, warning
from nova_gpu.doctor.release import NovaRelease
from nova_gpu.doctor.settings import NovaSettings, renamed
from nova_gpu.layout.conf_files import Conf
from nova_gpu.layout.novaconf import AVAILABLE_FILTERS, ENABLED_FILTERS, WEIGHT_CLASSES
from nova_gpu.layout.settings import CANDIDATE_FILTERS

_SECTION = "filter_scheduler"
_RENDER = "`nova-gpu layout render --role controller` writes this"


def is_schedulers(conf: Conf) -> bool:
    """Return whether the files name filters or weighers, as only the scheduler's do."""
    # nova-api and nova-compute read `pci_in_placement` too, so that says nothing.
    options = (AVAILABLE_FILTERS, ENABLED_FILTERS, WEIGHT_CLASSES)
    astray = any(s.key == ENABLED_FILTERS.name for file in conf.files for s in file.settings)
    return astray or any(conf.every(_SECTION, option) for option in options)


def enabled_filters(conf: Conf) -> list[str]:
    return list(conf.value(_SECTION, ENABLED_FILTERS))


def check(conf: Conf, settings: NovaSettings, nova: NovaRelease) -> Iterator[Finding]:
    gpu_specs = [spec for spec in settings.specs if spec.may_be_gpu]
    in_placement = settings.pci_in_placement
    if in_placement and gpu_specs and not settings.report_in_placement:
        yield error(
            Code.PCI_NOT_REPORTED,
            f"the scheduler looks for PCI devices in Placement, where those of "
            f"{gpu_specs[0].setting.where} are not reported",
            "set [pci] report_in_placement = true for nova-compute",
        )
    if not is_schedulers(conf):
        if settings.aliases and not settings.is_compute:
            yield info(
                Code.FILTER_MISSING,
                "these files have aliases and name no filters, and Nova's default ones lack "
                "PciPassthroughFilter",
                "give the scheduler's configuration too, or add the filter to enabled_filters",
            )
        return
    for option in (AVAILABLE_FILTERS, ENABLED_FILTERS, WEIGHT_CLASSES):
        yield from renamed(conf, _SECTION, option)
    enabled = enabled_filters(conf)
    where = (
        conf.setting(_SECTION, ENABLED_FILTERS)
        or "Nova's default [filter_scheduler] enabled_filters"
    )
    if "PciPassthroughFilter" not in enabled and (settings.aliases or gpu_specs):
        yield error(
            Code.FILTER_MISSING,
            f"{where} lacks PciPassthroughFilter, so servers go to hosts without their device",
            f"add it; {_RENDER}",
        )
    available = [conf.text(each) for each in conf.every(_SECTION, AVAILABLE_FILTERS)]
    yield from loading.check(conf, nova)
    weighs = any(path.startswith("nova_gpu.") for path in conf.value(_SECTION, WEIGHT_CLASSES))
    if "GpuFilter" not in enabled:
        meant = weighs or any(path.startswith("nova_gpu.") for path in available)
        yield Finding(
            Code.FILTER_MISSING,
            Severity.WARNING if meant else Severity.INFO,
            f"{where} lacks GpuFilter, so Nova picks cards without regard to health or room",
            f"to use it, put it ahead of PciPassthroughFilter; {_RENDER}",
        )
        return
    ahead = [name for name in enabled[: enabled.index("GpuFilter")] if name in CANDIDATE_FILTERS]
    if ahead:
        yield error(
            Code.FILTER_ORDER,
            f"{where} has GpuFilter after {some(ahead)}",
            f"put it before {' and '.join(CANDIDATE_FILTERS)}; {_RENDER}",
        )
    if not weighs:
        yield warning(
            Code.WEIGHER_MISSING,
            "GpuFilter is enabled without GpuWeigher, so Nova spreads servers over the hosts",
            f"add nova_gpu.scheduler.all_weighers to weight_classes; {_RENDER}",
        )
