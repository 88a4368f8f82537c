"""A client of the broker's API."""

from __future__ import annotations

import os
from typing import Any
from urllib.parse import quote

from keystoneauth1 import exceptions

from nova_gpu.clients.cloud import Cloud, explained
from nova_gpu.errors import ApiError, CloudError

SERVICE_TYPE = "gpu-desktop"
URL_VARIABLE = "NOVA_GPU_BROKER_URL"


def is_in_catalogue(cloud: Cloud) -> bool:
    """Return whether Keystone lists a broker in this region, on any interface."""
    compute = cloud.nova.client
    try:
        return bool(
            compute.session.get_endpoint(
                service_type=SERVICE_TYPE,
                interface=["public", "internal", "admin"],
                region_name=compute.region_name,
            )
        )
    except exceptions.EndpointNotFound:
        return False


class BrokerClient:
    def __init__(self, cloud: Cloud, url: str | None = None) -> None:
        compute = cloud.nova.client
        self._http = compute.session
        where = {"interface": compute.interface, "region_name": compute.region_name}
        try:
            url = url or os.environ.get(URL_VARIABLE)
            self.url: str = url or self._http.get_endpoint(service_type=SERVICE_TYPE, **where)
        except exceptions.EndpointNotFound:
            raise CloudError(
                f"this cloud's catalogue has no {SERVICE_TYPE} service; register the broker, "
                f"or set ${URL_VARIABLE}"
            ) from None
        self.url = self.url.rstrip("/")
        if self.url.endswith("/v1"):
            self.url = self.url[: -len("/v1")]

    def call(self, method: str, *path: str, body: object = None, **query: str) -> Any:
        url = "/".join([self.url, "v1", *(quote(part, safe="") for part in path)])
        with explained():
            # The debug log would hold a desktop's password.
            answer = self._http.request(
                url, method, json=body, params=query, raise_exc=False, log=False
            )
        request_id = answer.headers.get("X-OpenStack-Request-ID")
        trace = f" (request ID {request_id})" if request_id and answer.status_code >= 500 else ""
        try:
            found: Any = answer.json() if answer.content else None
            if answer.ok:
                return found
            facts = {**found["error"]}
            code, message = facts.pop("code"), facts.pop("message") + trace
            error = ApiError(answer.status_code, code, message)
            error.facts.update(facts)
            raise error
        except (ValueError, KeyError, TypeError):
            raise CloudError(
                f"{self.url} answered HTTP {answer.status_code}; is it a broker?{trace}"
            ) from None
