"""The broker's own sign-ins."""

from __future__ import annotations

from typing import Any

from keystoneauth1 import access, adapter, exceptions, loading, service_token, session
from keystoneauth1.identity.access import AccessInfoPlugin
from oslo_config import cfg

from nova_gpu.broker import options
from nova_gpu.clients.cloud import TIMEOUT_S, Cloud, explained
from nova_gpu.errors import ConfigError

_NO_PROJECT_NAME = dict.fromkeys(("project_name", "project_domain_id", "project_domain_name"))


class Sessions:
    """The broker's sign-ins: as an admin, as a member of a project, and as a user."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        loading.register_auth_conf_options(conf, options.AUTH_GROUP)
        self.admin = self._cloud()
        self._projects: dict[str, Cloud] = {}

    @property
    def user_id(self) -> str:
        with explained():
            return str(self.admin.nova.client.session.get_user_id())

    def service(self, kind: str, cloud: Cloud | None = None) -> adapter.Adapter:
        own = self._conf.gpu_cloud
        return adapter.Adapter(
            (cloud or self.admin).nova.client.session,
            service_type=kind,
            interface=own.valid_interfaces,
            region_name=own.region_name,
            version="3" if kind == "identity" else None,
        )

    def in_project(self, project_id: str) -> Cloud:
        """Return the cloud as a member of the project, since Nova boots only in a token's own."""
        if project_id not in self._projects:
            self._projects[project_id] = self._cloud(project_id=project_id, **_NO_PROJECT_NAME)
        cloud = self._projects[project_id]
        with explained():
            try:
                cloud.nova.client.session.get_token()
            except exceptions.Unauthorized:
                role = self.admin.sdk.identity.find_role("member", ignore_missing=False)
                # openstacksdk's own call for this ignores a refusal.
                path = f"/projects/{project_id}/users/{self.user_id}/roles/{role.id}"
                self.service("identity").put(path)
                cloud.nova.client.session.get_token()
        return cloud

    def trusted(self, trust_id: str) -> Cloud:
        """Return the cloud as the user who granted this trust, in their project."""
        return self._cloud(trust_id=trust_id, project_id=None, **_NO_PROJECT_NAME)

    def holding(self, token: str, answer: dict[str, Any]) -> Cloud:
        """Return the cloud as the holder of a token, which Keystone has described in `answer`.

        With the broker's service token beside it, a service takes it even after it has expired.
        """
        user = AccessInfoPlugin(access.create(body=answer, auth_token=token))
        own = self.admin.nova.client.session.auth
        return self._signed_in(service_token.ServiceTokenAuthWrapper(user, own))

    def check_own(self) -> None:
        """Raise CloudError unless the broker's own user can sign in at this moment."""
        with explained():
            self._cloud().nova.client.session.get_token()

    def anonymous(self) -> session.Session:
        """Return a new session with no sign-in, since users must not share cookies."""
        return self._session(None)

    def _session(self, auth: Any) -> session.Session:
        http = loading.load_session_from_conf_options(self._conf, options.CLOUD_GROUP, auth=auth)
        http.timeout = http.timeout or TIMEOUT_S
        return http

    def _cloud(self, **scope: str | None) -> Cloud:
        try:
            auth = loading.load_auth_from_conf_options(self._conf, options.AUTH_GROUP, **scope)
        except exceptions.ClientException as error:
            raise ConfigError(f"[{options.AUTH_GROUP}]: {error}") from error
        if auth is None:
            raise ConfigError(f"[{options.AUTH_GROUP}] needs auth_type and the broker's user")
        return self._signed_in(auth)

    def _signed_in(self, auth: Any) -> Cloud:
        own = self._conf.gpu_cloud
        return Cloud.from_session(self._session(auth), own.region_name, own.valid_interfaces)
