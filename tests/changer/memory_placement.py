"""The calls of Placement that a change makes, in memory, for tests that make hundreds of them."""

import copy
import uuid
from types import SimpleNamespace

from nova_gpu.errors import CloudError, GenerationConflict
from nova_gpu.placement.client import PlacementClient
from tests.fakes.placement import Placement

GENERATION = "resource_provider_generation"


class MemoryClient(PlacementClient):
    def __init__(self):
        self.rows, self.allocations, self.classes = {}, {}, set()

    def _call(self, method, path, params=None, json=None):
        noun, key, part = (*path.split("/")[1:], None, None)[:3]
        return copy.deepcopy(getattr(self, f"_{noun}")(method, key, part, params or json))

    def _traits(self, *_):
        pass

    def _resource_classes(self, method, name, *_):
        self.classes.update([name] if method == "PUT" else [])
        return {"resource_classes": [{"name": each} for each in self.classes]}

    def _allocations(self, method, consumer, _part, body):
        if method == "DELETE":
            del self.allocations[consumer]
            return
        for provider, held in body["allocations"].items():
            for name, amount in held["resources"].items():
                total = self.rows[provider]["inventories"].get(name, {"total": 0})["total"]
                if self._used(provider, name) + amount > total:
                    raise CloudError("no room")
            self.rows[provider]["generation"] += 1
        self.allocations[consumer] = body["allocations"]

    def _allocation_candidates(self, *_):
        return {
            "provider_summaries": {
                key: {
                    **row,
                    "resources": {
                        name: {"capacity": each["total"], "used": self._used(key, name)}
                        for name, each in row["inventories"].items()
                    },
                }
                for key, row in self.rows.items()
            }
        }

    def _resource_providers(self, method, key, part, given):
        if key is None:
            return self._create(given) if method == "POST" else self._list(**(given or {}))
        row = self.rows[key]
        held = {consumer: each[key] for consumer, each in self.allocations.items() if key in each}
        if part == "allocations":
            return {"allocations": held}
        if method == "DELETE":
            if held:
                raise CloudError("in use")
            return self.rows.pop(key)
        if method == "PUT":
            if given[GENERATION] != row["generation"]:
                raise GenerationConflict("outdated")
            used = {name for each in held.values() for name in each["resources"]}
            if part == "inventories" and used - set(given[part]):
                raise CloudError("in use")
            row.update({part: given[part], "generation": row["generation"] + 1})
        return {part: row[part], GENERATION: row["generation"]}

    def _create(self, body):
        key, parent = body.get("uuid") or str(uuid.uuid4()), body["parent_provider_uuid"]
        place = {"uuid": key, "root_provider_uuid": parent or key, "generation": 0}
        return self.rows.setdefault(key, {**body, **place, "inventories": {}, "traits": []})

    def _list(self, name=None, in_tree=None, resources=None):
        found = [
            row
            for row in self.rows.values()
            if name in (None, row["name"]) and in_tree in (None, row["root_provider_uuid"])
            if resources is None or resources.partition(":")[0] in row["inventories"]
        ]
        return {"resource_providers": found}

    def _used(self, provider, name):
        held = (each[provider] for each in self.allocations.values() if provider in each)
        return sum(each["resources"].get(name, 0) for each in held)


class MemoryPlacement(Placement):
    def __init__(self):
        self.client = MemoryClient()
        self.service = SimpleNamespace(endpoint="http://placement.invalid")
