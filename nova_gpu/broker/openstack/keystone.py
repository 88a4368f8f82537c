"""Users' tokens and trusts, and projects."""

from __future__ import annotations

import contextlib
import math
import random
import re
from typing import Any, Callable, NamedTuple, Sequence

from keystoneauth1 import exceptions
from openstack.exceptions import ForbiddenException, NotFoundException

from nova_gpu.broker.identity import CREDENTIAL, Caller
from nova_gpu.broker.openstack.sessions import Sessions
from nova_gpu.clients.cloud import Cloud, explained
from nova_gpu.clients.paging import by_link
from nova_gpu.errors import ApiError, CloudError, TokenRefused, UsageError
from nova_gpu.model.times import seconds_of, timestamp

_REFUSED = (
    exceptions.Unauthorized,
    exceptions.NotFound,
    exceptions.BadRequest,
    exceptions.Forbidden,
)
# Without this, Keystone calls a token with access rules invalid. They are checked before any call.
_KNOWS_ACCESS_RULES = {"OpenStack-Identity-Access-Rules": "1"}


class Contact(NamedTuple):
    """A user who has been deleted has neither."""

    name: str | None
    email: str | None


class Keystone:
    """The broker's calls to Keystone.

    Those that carry a user's token or password bypass openstacksdk, which would log them.
    """

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._sdk = sessions.admin.sdk
        self._admin = sessions.service("identity")

    @explained()
    def public_url(self) -> str:
        return str(self._admin.get_endpoint(interface="public")).rstrip("/")

    def current(self, token: str) -> Caller | None:
        """Return who holds the token, even if it has expired, or None once it is revoked."""
        answer = self._validated(token, "&nocatalog")
        return None if answer is None else Caller.from_token(token, answer["token"])

    def as_holder(self, token: str) -> tuple[Caller, Cloud]:
        """Return who holds the token, even if it has expired, and the cloud as they meet it."""
        answer = self._validated(token)
        if answer is None:
            raise TokenRefused("its user has lost their access, or their last sign-in is too old")
        return Caller.from_token(token, answer["token"]), self._sessions.holding(token, answer)

    @explained()
    def check_sign_in(self, user_id: str, sign_in: str, expires_at: float, now: float) -> None:
        """Refuse a token for what Keystone leaves to its expiry: the end of where it came from."""
        kind, _, source = sign_in.partition(" ")
        if kind == CREDENTIAL:
            try:
                credential = self._sdk.identity.get_application_credential(user_id, source)
            except NotFoundException:
                self._sessions.check_own()  # The 404 may be a proxy's.
                raise TokenRefused(
                    "its application credential was deleted", is_final=True
                ) from None
            if (seconds_of(credential.expires_at or "") or math.inf) <= now:
                raise TokenRefused("its application credential has expired", is_final=True)
            return
        try:
            provider = self._sdk.identity.get_identity_provider(source)
        except NotFoundException:
            provider = None
        if provider is None or not provider.is_enabled:
            raise TokenRefused("its user's identity provider is disabled or gone")
        # Such a provider says for how long its groups hold, and a trust would have gone by that.
        if provider.authorization_ttl and expires_at <= now:
            raise TokenRefused("its user's groups have lapsed")

    def sign_in(self, user: str, domain: str, password: str) -> Caller:
        """Sign a user in to their default project, or else to none."""
        who = {"name": user, "domain": {"name": domain}, "password": password}
        return self._issue({"identity": {"methods": ["password"], "password": {"user": who}}})

    def rescope(self, token: str, project_id: str) -> Caller:
        identity = {"methods": ["token"], "token": {"id": token}}
        return self._issue({"identity": identity, "scope": {"project": {"id": project_id}}})

    def projects_of(self, token: str) -> list[dict[str, str]]:
        found = self._as_user("GET", "/auth/projects", headers={"X-Auth-Token": token})
        projects = [p for p in found.json()["projects"] if p.get("enabled", True)]
        return sorted(
            ({"id": p["id"], "name": p["name"]} for p in projects), key=lambda p: p["name"]
        )

    def revoke(self, token: str) -> None:
        with contextlib.suppress(ApiError):
            headers = {"X-Auth-Token": token, "X-Subject-Token": token}
            self._as_user("DELETE", "/auth/tokens", headers=headers)

    @explained()
    def user_name(self, user_id: str) -> str:
        return str(self._sdk.identity.get_user(user_id).name)

    @explained()
    def account(self, user_id: str) -> dict[str, str]:
        """Return the user's `id`, `name`, `domain` and `domain_id`."""
        user = self._sdk.identity.get_user(user_id)
        domain = self._sdk.identity.get_domain(user.domain_id)
        return {"id": user_id, "name": user.name, "domain": domain.name, "domain_id": domain.id}

    @explained()
    def contact(self, user_id: str) -> Contact:
        try:
            user = self._sdk.identity.get_user(user_id)
        except NotFoundException:
            self._sessions.check_own()  # The 404 may be a proxy's.
            return Contact(None, None)
        # Keystone stores any JSON as a user's email.
        return Contact(user.name, user.email if isinstance(user.email, str) else None)

    @explained()
    def project_id(self, name_or_id: str) -> str:
        found = _named(name_or_id, self._sdk.identity.get_project, self._sdk.identity.projects)
        if len(found) != 1:
            trouble = "several projects; give the ID" if found else "no project"
            raise UsageError(f"{name_or_id!r} names {trouble}")
        return str(found[0].id)

    @explained()
    def user_id(self, name_or_id: str) -> str:
        found = _named(name_or_id, self._sdk.identity.get_user, self._sdk.identity.users)
        if len(found) != 1:
            trouble = "several users" if found else "no user that the broker can list"
            raise UsageError(f"{name_or_id!r} names {trouble}; give the ID")
        return str(found[0].id)

    @explained()
    def users_of(self, project_id: str) -> list[str]:
        """Return the users and groups with a role in it, but for the broker and administrators."""
        roles: dict[str, set[str]] = {}
        query = {"scope_project_id": project_id, "include_names": True}
        listed = self._sdk.identity.role_assignments
        # The effective list has inherited roles. Only the other has groups that WebSSO fills.
        for each in (*listed(effective=True, **query), *listed(**query)):
            who = each.user or each.group
            if who["id"] != self._sessions.user_id:
                name = f"{who['name']}@{who['domain']['name']}"
                roles.setdefault(name, set()).add(each.role["name"].lower())
        return sorted(name for name, held in roles.items() if "admin" not in held)

    @explained()
    def project_names(self) -> dict[str, str]:
        # openstacksdk does not follow Keystone's kind of link to the next page.
        return {each["id"]: each["name"] for each in by_link(self._admin, "/projects", "projects")}

    def trust(self, caller: Caller, roles: Sequence[str], expires_at: float) -> str:
        """Have the caller let the broker act as them in their project, until then at least."""
        trust = {
            "trustor_user_id": caller.user_id,
            "trustee_user_id": self._sessions.user_id,
            "project_id": caller.project_id,
            "impersonation": True,
            "roles": [{"name": role} for role in roles],
        }
        headers = {"X-Auth-Token": caller.token}

        def create() -> str:
            # Keystone refuses a trust that ends in the same second as another, even a deleted one.
            ends = timestamp(expires_at + random.randrange(86400))
            body = {"trust": {**trust, "expires_at": ends}}
            answer = self._as_user("POST", "/OS-TRUST/trusts", headers=headers, json=body)
            return str(answer.json()["trust"]["id"])

        try:
            with contextlib.suppress(CloudError):
                return create()
            return create()
        except ApiError:
            raise ApiError(
                403,
                "no-trust",
                f"Keystone would not let you delegate the role {', '.join(roles)}; you need it in "
                "your project, and a token that is itself delegated cannot pass it on",
            ) from None

    @explained()
    def as_trustor(self, trust_id: str) -> Cloud:
        """Return the cloud as the user who granted this trust, in their project."""
        cloud = self._sessions.trusted(trust_id)
        try:
            cloud.nova.client.session.get_token()
        except _REFUSED:
            self._sessions.check_own()  # Keystone says the same of a wrong password of ours.
            raise TokenRefused("its user's trust or role is gone", is_final=True) from None
        return cloud

    @explained()
    def end_trust(self, trust_id: str) -> None:
        try:
            self._sdk.identity.delete_trust(trust_id, ignore_missing=True)
        except ForbiddenException:
            # Keystone 24.0.0 leaves this to the trustor, whom the trust itself impersonates.
            trustor = self._sessions.service("identity", self.as_trustor(trust_id))
            trustor.delete(f"/OS-TRUST/trusts/{trust_id}")

    @explained()
    def _validated(self, token: str, query: str = "") -> dict[str, Any] | None:
        headers = {"X-Subject-Token": token, **_KNOWS_ACCESS_RULES}
        try:
            answer = self._admin.get(f"/auth/tokens?allow_expired=1{query}", headers=headers)
        except exceptions.NotFound:
            return None
        return dict(answer.json())

    def _issue(self, auth: dict[str, Any]) -> Caller:
        answer = self._as_user("POST", "/auth/tokens?nocatalog", json={"auth": auth})
        return Caller.from_token(answer.headers["X-Subject-Token"], answer.json()["token"])

    def _as_user(self, method: str, path: str, **arguments: Any) -> Any:
        with explained():
            url = str(self._admin.get_endpoint()).rstrip("/") + path
            try:
                # The debug log would hold the request's body.
                return self._sessions.anonymous().request(url, method, log=False, **arguments)
            except _REFUSED:
                raise ApiError(401, "sign-in-failed", "Keystone did not accept that") from None


def _named(name_or_id: str, get: Callable[[str], Any], listing: Callable[..., Any]) -> list[Any]:
    """Return the one with this ID, or else all with this name."""
    # openstacksdk would put any text in the URL's path, unquoted.
    if re.fullmatch(r"[\w-]+", name_or_id, re.ASCII):
        with contextlib.suppress(NotFoundException):
            return [get(name_or_id)]
    return list(listing(name=name_or_id))
