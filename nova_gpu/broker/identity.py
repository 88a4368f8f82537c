"""Who is asking."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence


@dataclass(frozen=True)
class Caller:
    """The user who makes a request.

    `visit` names one sign-in to the portal, through all its changes of project. `member` says that
    the policy counts them as a member of their project, and not just a reader.
    """

    user_id: str
    user_name: str
    project_id: str
    roles: Sequence[str] = ()
    token: str = field(default="", repr=False)
    visit: str = ""
    member: bool = False
    system_scope: bool = False

    @classmethod
    def from_token(cls, token: str, body: Mapping[str, Any]) -> Caller:
        """Return the holder of the token that Keystone describes in `body`."""
        project = body.get("project", {})
        return cls(
            user_id=body["user"]["id"],
            user_name=body["user"]["name"],
            project_id=project.get("id", ""),
            roles=tuple(role["name"] for role in body.get("roles", ())),
            token=token,
            system_scope="system" in body,
        )
