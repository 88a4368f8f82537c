"""Who is asking."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

from nova_gpu.model.times import seconds_of

# The kinds of `Caller.sign_in`.
CREDENTIAL = "credential"
PROVIDER = "provider"


@dataclass(frozen=True)
class Caller:
    """The user who makes a request.

    `visit` names one sign-in to the portal, through all its changes of project. `member` says that
    the policy counts them as a member of their project, and not just a reader. The token may
    come from an application credential, or from a federated identity provider.
    """

    user_id: str
    user_name: str
    project_id: str
    roles: Sequence[str] = ()
    token: str = field(default="", repr=False)
    visit: str = ""
    member: bool = False
    system_scope: bool = False
    token_expires_at: float = 0
    credential_id: str = ""
    has_access_rules: bool = False
    identity_provider: str = ""

    @property
    def sign_in(self) -> str | None:
        """The kind and the ID of the credential or provider that the token comes from, if any."""
        if self.credential_id:
            return f"{CREDENTIAL} {self.credential_id}"
        return f"{PROVIDER} {self.identity_provider}" if self.identity_provider else None

    @classmethod
    def from_token(cls, token: str, body: Mapping[str, Any]) -> Caller:
        """Return the holder of the token that Keystone describes in `body`."""
        project, credential = body.get("project", {}), body.get("application_credential", {})
        provider = body["user"].get("OS-FEDERATION", {}).get("identity_provider", {})
        return cls(
            user_id=body["user"]["id"],
            user_name=body["user"]["name"],
            project_id=project.get("id", ""),
            roles=tuple(role["name"] for role in body.get("roles", ())),
            token=token,
            system_scope="system" in body,
            token_expires_at=seconds_of(body.get("expires_at", "")) or 0,
            credential_id=credential.get("id", ""),
            has_access_rules=credential.get("access_rules") is not None,
            identity_provider=provider.get("id", ""),
        )
