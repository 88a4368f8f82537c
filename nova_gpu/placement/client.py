"""The few calls that we make to Placement."""

from __future__ import annotations

from typing import Any

from keystoneauth1 import adapter, exceptions, loading
from oslo_config import cfg

from nova_gpu.errors import CloudError, ConfigError, GenerationConflict, NeedsAdmin

# The first with `in_tree` for allocation candidates; Stein and later.
MICROVERSION = "1.31"
GROUP = "placement"


class PlacementClient:
    def __init__(self, http: adapter.Adapter, timeout_s: float = 30) -> None:
        self._http = http
        self._timeout_s = timeout_s

    def get(self, path: str, **query: str) -> Any:
        return self._call("GET", path, params=query)

    def put(self, path: str, body: object = None) -> Any:
        return self._call("PUT", path, json=body)

    def post(self, path: str, body: object) -> Any:
        return self._call("POST", path, json=body)

    def delete(self, path: str) -> None:
        self._call("DELETE", path)

    def providers(self, **query: str) -> list[dict[str, Any]]:
        return list(self.get("/resource_providers", **query)["resource_providers"])

    def inventories(self, provider: str) -> dict[str, Any]:
        return dict(self.get(f"/resource_providers/{provider}/inventories")["inventories"])

    def consumers(self, provider: str) -> dict[str, Any]:
        """Return the allocations on a provider, by the ID of their consumer."""
        return dict(self.get(f"/resource_providers/{provider}/allocations")["allocations"])

    def held_by(self, consumer: str) -> dict[str, dict[str, int]]:
        """Return what a consumer holds, by provider and class."""
        found = self.get(f"/allocations/{consumer}")["allocations"]
        return {provider: held["resources"] for provider, held in found.items()}

    def _call(self, method: str, path: str, **arguments: Any) -> Any:
        headers = {
            "Accept": "application/json",
            "OpenStack-API-Version": f"placement {MICROVERSION}",
        }
        try:
            response = self._http.request(
                path, method, headers=headers, raise_exc=False, timeout=self._timeout_s, **arguments
            )
        except exceptions.ClientException as error:
            raise CloudError(f"cannot reach Placement: {error}") from error
        try:
            body = response.json() if response.content else None
        except ValueError:
            raise CloudError(
                f"Placement answered {method} {path} with HTTP {response.status_code} and no JSON"
            ) from None
        if response.ok:
            return body
        raise _failure(f"{method} {path}", response.status_code, body)


def _failure(call: str, status: int, body: Any) -> CloudError:
    if status == 403:
        return NeedsAdmin(f"Placement refused {call}; this needs the admin role")
    errors = body.get("errors") if isinstance(body, dict) else None
    first = errors[0] if errors else {}
    detail = " ".join(str(first.get("detail", body)).split())
    raced = first.get("code") in ("placement.concurrent_update", "placement.duplicate_name")
    kind = GenerationConflict if raced else CloudError
    return kind(f"Placement answered {call} with HTTP {status}: {detail}")


def register_options(conf: cfg.ConfigOpts) -> None:
    """Register the options of `[placement]`, in a process where Nova has not done so."""
    loading.register_session_conf_options(conf, GROUP)
    loading.register_auth_conf_options(conf, GROUP)
    loading.register_adapter_conf_options(conf, GROUP, include_deprecated=False)
    conf.set_default("service_type", "placement", GROUP)
    conf.set_default("valid_interfaces", ["internal", "public"], GROUP)


def from_conf(conf: cfg.ConfigOpts, timeout_s: float = 30) -> PlacementClient:
    """Connect with nova.conf's `[placement]`."""
    options = conf[GROUP]
    try:
        auth = loading.load_auth_from_conf_options(conf, GROUP)
    except exceptions.ClientException as error:
        raise ConfigError(f"[placement] in nova.conf: {error}") from error
    if auth is None:
        raise ConfigError(
            "no credentials for Placement: [placement] auth_type is not set; "
            "pass nova.conf with --config-file"
        )
    session = loading.load_session_from_conf_options(conf, GROUP, auth=auth)
    session.timeout = session.timeout or timeout_s
    http = adapter.Adapter(
        session,
        service_type=options.service_type,
        interface=options.valid_interfaces,
        region_name=options.region_name,
        endpoint_override=options.endpoint_override,
    )
    return PlacementClient(http, timeout_s)
