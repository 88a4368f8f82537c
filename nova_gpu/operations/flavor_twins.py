"""A flavor's harvest twin, which follows its original."""

from __future__ import annotations

from dataclasses import replace

from nova_gpu.capacity.flavor_wants import wants_of
from nova_gpu.model.flavor import Access, Flavor
from nova_gpu.model.request import HARVEST, PRIORITY_SPEC, SHARES_SPEC, discards_ephemeral

SUFFIX = ".harvest"

_NOT_INHERITED = ("gpu:display", PRIORITY_SPEC, SHARES_SPEC)
# A twin's description ends with the keys that it took from its original. Only that tells a key
# which the original has lost from one that the operator gave the twin.
_INHERITED = ". From its original: "


def original_name(name: str) -> str | None:
    """Return the name of the flavor that this one would be the twin of."""
    return name[: -len(SUFFIX)] if name.endswith(SUFFIX) else None


def loses_disk(flavor: Flavor) -> bool:
    """Return whether shelving would wipe an ephemeral disk that the flavor has not given up."""
    return flavor.ephemeral_gb > 0 and not discards_ephemeral(flavor.extra_specs)


def new_twin(original: Flavor) -> Flavor:
    """Return the twin of a flavor that has none yet."""
    description = f"{original.description or original.name}; shelved whenever a desktop needs it"
    empty = replace(original, name=original.name + SUFFIX, extra_specs={}, description=description)
    return following(empty, original)


def following(twin: Flavor, original: Flavor) -> Flavor:
    """Return the twin with its original's extra specs and access, and the specs that are its own.

    A private twin of a public flavor stays private, since only an operator can have made it so.
    """
    description, _, keys = twin.description.partition(_INHERITED)
    inherited = {k: v for k, v in original.extra_specs.items() if k not in _NOT_INHERITED}
    own = {
        key: value
        for key, value in twin.extra_specs.items()
        if key not in keys.split(", ") and not wants_of({key: value})
    }
    return replace(
        twin,
        extra_specs={**own, **inherited, PRIORITY_SPEC: HARVEST},
        description=description + _INHERITED + ", ".join(sorted(inherited)),
        access=twin.access if original.access == Access(public=True) else original.access,
    )
