"""All pools' settings as one document: written with names, and applied as a whole."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from typing import Any, Callable, Mapping, Sequence

from sqlalchemy import select

from nova_gpu.broker.db.tables import Pool
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.pools import catalog
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ApiError, CloudError, NovaGpuError, UsageError
from nova_gpu.planner.pool_spec import PoolSpec

Settings = Mapping[str, Any]

_REQUIRED = ("name", "project", "flavor", "image", "network", "maximum")
# The lists are tuples here, and lists once they are stored.
_DEFAULTS = {
    name: list(value) if isinstance(value, tuple) else value
    for name, value in PoolSpec("", "", "", "", "", 0).settings.items()
    if name not in _REQUIRED
}


class _Names:
    """The name of what a setting refers to, where that name leads back to it alone."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._of = functools.cache(self._look_up)

    @functools.cached_property
    def _projects(self) -> dict[str, str]:
        return self._broker.keystone.project_names()

    def shown(self, setting: str, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [self._of(setting, each) for each in value]
        return self._of(setting, value)

    def _look_up(self, setting: str, value: Any) -> Any:
        nova, keystone, networks = self._broker.nova, self._broker.keystone, self._broker.networks
        project = (lambda key: self._projects.get(key) or str(key), keystone.project_id)
        ways: dict[str, tuple[Callable[[str], str], Callable[[str], str]]] = {
            "project": project,
            "entitled_projects": project,
            "flavor": (lambda key: nova.flavor(key).name, lambda name: nova.flavor(name).id),
            "image": (nova.image_name, lambda name: nova.image(name)[0]),
            "owners": (lambda key: keystone.contact(key).name or key, keystone.user_id),
        }
        if setting == "network" and value in networks:
            return networks[value].name
        if setting in ways:
            to_name, to_id = ways[setting]
            with contextlib.suppress(UsageError):  # It is gone, or shares its name.
                return name if to_id(name := to_name(value)) == value else value
        return value


@dataclasses.dataclass(frozen=True)
class _Step:
    """`changes` are as the document gives them, and `settled` has IDs in place of names."""

    name: str
    pool: Pool | None
    changes: Settings
    settled: Settings

    @property
    def spec(self) -> PoolSpec:
        return PoolSpec(**{**(self.pool.settings if self.pool else {}), **self.settled})

    def take(self, broker: Broker, caller: Caller, **how: Any) -> None:
        if self.pool is None:
            catalog.create(broker, caller, self.settled, **how)
        else:
            catalog.update(broker, caller, self.pool, self.settled, **how)


def export(broker: Broker) -> list[dict[str, Any]]:
    """Return the open pools by name, each with the settings that are not at their defaults."""
    names = _Names(broker)
    return [
        {
            setting: shown
            for setting, value in pool.spec.settings.items()
            if (shown := names.shown(setting, value)) != _DEFAULTS.get(setting)
        }
        for _, pool in sorted(_stored(broker).items())
        if not (pool.closing or pool.recovered)
    ]


def apply(
    broker: Broker, caller: Caller, wanted: Sequence[Settings], dry_run: bool
) -> list[dict[str, Any]]:
    """Make these pools what they say, unless any is refused. Return each difference."""
    names, stored, steps = _Names(broker), _stored(broker), []
    problems: list[dict[str, Any]] = []
    seen = set()
    for settings in wanted:
        name = settings["name"]
        try:
            # MariaDB takes names that differ only in case for one.
            if name.lower() in seen:
                raise UsageError("it is given twice")
            seen.add(name.lower())
            steps.append(_step(broker, names, stored.get(name.lower()), settings))
        except NovaGpuError as error:
            problems.append(_problem(name, error))
    steps = [step for step in steps if step.changes]
    planned = [step.spec for step in steps]
    for step in steps:
        try:
            step.take(broker, caller, dry_run=True, planned=planned)
        except NovaGpuError as error:
            problems.append(_problem(step.name, error))
    if problems:
        said = "; ".join(f"pool {each['pool']}: {each['message']}" for each in problems)
        raise ApiError(400, "bad-pools", f"nothing was changed: {said}", problems=problems)
    differences = [each for step in steps for each in _differences(names, step)]
    for done, step in enumerate(() if dry_run else steps):
        try:
            step.take(broker, caller, planned=planned)
        except NovaGpuError as error:
            why = "the cloud does not answer" if isinstance(error, CloudError) else error
            said = f"{done} of {len(steps)} pools were changed, but not {step.name}: {why}"
            raise ApiError(409, "partly-applied", f"{said}; apply them again") from error
    return differences


def _stored(broker: Broker) -> dict[str, Pool]:
    with broker.db.reading() as session:
        pools = session.scalars(select(Pool)).all()
    return {pool.name.lower(): pool for pool in pools}


def _step(broker: Broker, names: _Names, pool: Pool | None, settings: Settings) -> _Step:
    """A setting that is left out takes its default."""
    if pool is not None and pool.closing:
        raise UsageError("it is closing; run `pool reopen`, or leave it out")
    pool = None if pool is None or pool.recovered else pool
    present = {**_DEFAULTS, **pool.settings} if pool else {}
    networks = {each.name: each.id for each in broker.networks.values()}
    if pool is None and "network" not in settings:
        if len(networks) != 1:
            raise UsageError(f"give it a network: one of {', '.join(networks) or 'none'}")
        settings = {**settings, "network": next(iter(networks))}
    changes, settled = {}, {}
    for setting, value in {**({} if pool is None else _DEFAULTS), **settings}.items():
        # What is as it was need not exist any more, such as an image.
        if setting in present and value == present[setting]:
            continue
        try:
            given = networks.get(value, value) if setting == "network" else value
            found = catalog.resolved(broker, {setting: given}, present.get("owners", ()))[setting]
        except UsageError as error:
            if setting in present and value == names.shown(setting, present[setting]):
                continue
            raise ApiError(400, error.code, str(error), setting=setting) from error
        if found != present.get(setting):
            changes[setting], settled[setting] = value, found
    return _Step(settings["name"], pool, changes, settled)


def _problem(name: str, error: NovaGpuError) -> dict[str, Any]:
    if isinstance(error, CloudError):
        raise error
    setting = error.facts.get("setting") if isinstance(error, ApiError) else None
    return {"pool": name, "setting": setting, "message": str(error)}


def _differences(names: _Names, step: _Step) -> list[dict[str, Any]]:
    before = step.pool.spec.settings if step.pool else None
    return [
        {
            "pool": step.name,
            "action": "create" if before is None else "change",
            "setting": setting,
            "before": None if before is None else names.shown(setting, before[setting]),
            "after": value,
        }
        for setting, value in step.changes.items()
    ]
