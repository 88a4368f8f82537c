"""Users of the embedded cloud's real Keystone, in each of the ways that they sign in."""

import time
import uuid

import msgpack
from cryptography.fernet import Fernet, MultiFernet
from keystoneauth1 import session
from keystoneauth1.identity import v3

from nova_gpu.clients.cloud import Cloud


class Account:
    """A new project, with a member who has a password and a group whose members are federated."""

    def __init__(self, rig):
        self.site, self.keystone = rig.embedded.site, rig.admin.sdk.identity
        self.url, self.name = self.site.url("keystone"), uuid.uuid4().hex
        facts = {"name": self.name, "domain_id": "default"}
        self.project = self.keystone.create_project(**facts)
        self.user = self.keystone.create_user(password=self.name, **facts)
        self.member = self.keystone.find_role("member")
        self.keystone.assign_project_role_to_user(self.project, self.user, self.member)
        self.password = v3.Password(
            self.url, user_id=self.user.id, password=self.name, project_id=self.project.id
        )
        self.cloud = Cloud.from_session(session.Session(self.password))
        self.group = self.provider = None

    def credential(self, **facts):
        """Return a new application credential, and its sign-in."""
        made = self.cloud.sdk.identity.create_application_credential(
            self.user.id, uuid.uuid4().hex, **facts
        )
        return made, v3.ApplicationCredential(
            self.url, application_credential_id=made.id, application_credential_secret=made.secret
        )

    def federate(self, **facts):
        """Add a provider. Headers stand in for what the web server would take from an assertion."""
        keystone = self.keystone
        self.group = keystone.create_group(name=self.name, domain_id="default")
        keystone.assign_project_role_to_group(self.project, self.group, self.member)
        user = {"type": "HTTP_X_USER"}
        rules = [
            {"remote": [user], "local": [{"user": {"name": "{0}"}}]},
            {
                "remote": [user, {"type": "HTTP_X_GROUP", "any_one_of": ["physics"]}],
                "local": [{"group": {"id": self.group.id}}],
            },
        ]
        keystone.create_mapping(id=self.name, rules=rules)
        self.provider = keystone.create_identity_provider(
            id=self.name, is_enabled=True, domain_id="default", **facts
        )
        keystone.create_federation_protocol(self.provider, id="mapped", mapping_id=self.name)

    def federated_token(self, group="physics"):
        url = f"{self.url}/OS-FEDERATION/identity_providers/{self.name}/protocols/mapped/auth"
        headers = {"X-User": f"ada-{self.name}", "X-Group": group}
        return session.Session().post(url, headers=headers).headers["X-Subject-Token"]

    def federated(self):
        return v3.Token(self.url, self.federated_token(), project_id=self.project.id)


def expired(site, token, hours):
    """Return the token as the cloud's Keystone would have issued it to expire that long ago."""
    keys = MultiFernet([Fernet((site.folder / "keys" / name).read_bytes()) for name in "10"])
    payload = msgpack.unpackb(keys.decrypt(token + "=" * (-len(token) % 4)))
    payload = [time.time() - hours * 3600 if isinstance(x, float) else x for x in payload]
    return keys.encrypt(msgpack.packb(payload)).decode().rstrip("=")
