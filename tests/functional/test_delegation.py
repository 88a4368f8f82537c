"""Booting for a user later, against real Keystone, Nova and Glance."""

import time

import pytest
import requests
import yaml
from keystoneauth1 import session

from nova_gpu.broker import delegation
from nova_gpu.broker.db.tables import Delegation, Harvested
from nova_gpu.broker.vault import TOKEN
from nova_gpu.clients.broker import SERVICE_TYPE, URL_VARIABLE
from nova_gpu.demo.cloud import IMAGE
from nova_gpu.errors import ApiError
from nova_gpu.model.times import timestamp
from tests.functional.accounts import Account, expired

FLAVOR = "vgpu.t4-4q.harvest"
SUBMIT = {"service": SERVICE_TYPE, "method": "POST", "path": "/v1/harvest/jobs"}
BOOT = {"service": "compute", "method": "POST", "path": "/v2.1/servers"}


@pytest.fixture
def account(rig):
    return Account(rig)


@pytest.fixture
def keystone_policy(rig):
    """Override rules. Keystone reads the file again whenever it has changed."""
    path = rig.embedded.site.etc / "keystone/policy.yaml"
    yield lambda rules: path.write_text(yaml.safe_dump(rules))
    path.write_text("{}")


def submit(manual, auth, **more):
    body = {"name": "job", "flavor": FLAVOR, "image": IMAGE, **more}
    manual.client(auth).call("POST", "harvest", "jobs", body=body)


def list_jobs(manual, auth):
    manual.client(auth).call("GET", "harvest", "jobs")


def phases(manual):
    return [row.phase for row in manual.rows(Harvested)]


def age(manual, hours):
    """Have the stored token be one that expired that long ago, and return it."""
    vault, (row,) = manual.broker.vault, manual.rows(Delegation)
    token = expired(manual.site, vault.open(TOKEN, row.sealed_token), hours)
    row.sealed_token, row.signed_in_until = vault.seal(TOKEN, token), time.time() - hours * 3600
    with manual.broker.db.transaction() as writing:
        writing.merge(row)
    return token


def runs_as(manual, auth):
    manual.until(lambda: phases(manual) != ["queued"] and "starting" not in phases(manual))
    assert [(row.phase, row.reason) for row in manual.rows(Harvested)] == [("running", "")]
    (server,) = manual.rig.servers()
    who = auth.get_access(session.Session())
    assert server.status == "ACTIVE"
    assert (server.user_id, server.tenant_id) == (who.user_id, who.project_id)
    assert manual.rows(Delegation) == trusts(manual, who.user_id) == []
    return server


def stops(manual):
    """Return the state and the reason of the one job, of which Nova has made no server."""
    manual.go_round()
    manual.go_round()
    assert manual.rig.servers() == []
    (row,) = manual.rows(Harvested)
    return row.phase, row.reason


def waits_for_its_user(manual):
    phase, reason = stops(manual)
    return phase == "queued" and "nova-gpu harvest list" in reason


def trusts(manual, user_id):
    found = manual.service("keystone", "GET", "/OS-TRUST/trusts")["trusts"]
    return [each["id"] for each in found if each["trustor_user_id"] == user_id]


def test_a_credentials_job_runs_a_day_after_its_token_expired(manual, account, monkeypatch):
    made, auth = account.credential()
    account.cloud.nova.keypairs.create("own")
    clouds = manual.site.clouds_file
    before = clouds.read_text()
    secret = {"application_credential_id": made.id, "application_credential_secret": made.secret}
    cloud = {"auth_type": "v3applicationcredential", "auth": {"auth_url": account.url, **secret}}
    monkeypatch.setenv(URL_VARIABLE, manual.url)
    clouds.write_text(yaml.safe_dump({"clouds": {"own": cloud}}))
    try:
        options = ("--flavor", FLAVOR, "--image", IMAGE, "--key-name", "own")
        manual.rig.json("harvest", "submit", *options, "job", cloud="own")
    finally:
        clouds.write_text(before)
    (row,) = manual.rows(Delegation)
    stored = b"".join(path.read_bytes() for path in manual.database_file.parent.glob("db*"))
    assert row.sealed_token.encode() in stored
    assert manual.broker.vault.open(TOKEN, row.sealed_token).encode() not in stored
    token = age(manual, hours=24)
    alone = requests.get(f"{manual.site.url('nova')}/servers", headers={"X-Auth-Token": token})
    assert alone.status_code == 401
    assert runs_as(manual, auth).key_name == "own"


def test_a_federated_users_job_runs_after_they_sign_out(manual, account):
    account.federate()
    auth = account.federated()
    submit(manual, auth)
    token = auth.get_token(session.Session())
    manual.broker.keystone.revoke(token)
    assert manual.broker.keystone.current(token) is None
    manual.go_round()
    runs_as(manual, auth)


def test_a_sign_in_that_is_too_old_waits_to_be_renewed(manual, account):
    account.federate()
    submit(manual, account.federated())
    age(manual, hours=49)
    assert waits_for_its_user(manual)
    list_jobs(manual, account.password)
    assert waits_for_its_user(manual)
    list_jobs(manual, auth := account.federated())
    age(manual, hours=47)
    runs_as(manual, auth)


def test_only_the_same_credential_renews(manual, account):
    _, auth = account.credential()
    submit(manual, auth)
    age(manual, hours=49)
    list_jobs(manual, account.credential()[1])
    assert waits_for_its_user(manual)
    list_jobs(manual, auth)
    (row,) = manual.rows(Delegation)
    with delegation.acting(manual.broker, row) as cloud:
        assert cloud.nova.servers.list() == []


LOSSES = {
    "role": lambda a: a.keystone.unassign_project_role_from_user(a.project, a.user, a.member),
    "user": lambda a: a.keystone.update_user(a.user, is_enabled=False),
    "project": lambda a: a.keystone.update_project(a.project, is_enabled=False),
    "group's role": lambda a: a.keystone.unassign_project_role_from_group(
        a.project, a.group, a.member
    ),
    "provider": lambda a: a.keystone.update_identity_provider(a.provider, is_enabled=False),
}


@pytest.mark.parametrize(
    ("kind", "loss", "phase"),
    [
        ("credential", "role", "queued"),
        ("credential", "project", "queued"),
        ("federated", "group's role", "queued"),
        ("federated", "provider", "queued"),
        ("password", "user", "failed"),
        ("password", "project", "failed"),
    ],
)
def test_nothing_boots_once_the_rights_are_gone(manual, account, kind, loss, phase):
    if kind == "federated":
        account.federate()
    ways = {"credential": lambda: account.credential()[1], "federated": account.federated}
    submit(manual, ways.get(kind, lambda: account.password)())
    LOSSES[loss](account)
    assert stops(manual)[0] == phase
    assert [row.validity for row in manual.rows(Delegation)] == ["suspended"] * (phase == "queued")
    assert trusts(manual, account.user.id) == []


@pytest.mark.parametrize("end", ["was deleted", "has expired"])
def test_a_job_ends_with_its_credential(manual, account, end):
    made, auth = account.credential(expires_at=timestamp(time.time() + 3600), unrestricted=True)
    submit(manual, auth)
    if end == "was deleted":
        account.cloud.sdk.identity.delete_application_credential(account.user.id, made)
    else:
        manual.skew_s += 3600
    assert stops(manual) == ("failed", f"cannot boot it: its application credential {end}")
    assert manual.rows(Delegation) == []


def test_a_later_sign_in_without_the_group_stops_the_job(manual, account):
    account.federate()
    submit(manual, older := account.federated())
    time.sleep(1)  # Tokens' times are in whole seconds.
    conf = manual.broker.conf
    conf.set_override("websso_protocol", "mapped", "gpu_portal")
    browser = requests.Session()
    browser.get(f"{manual.url}/portal/websso", allow_redirects=False)
    browser.post(
        f"{manual.url}/portal/websso",
        data={"token": account.federated_token(group="alumni")},
        headers={"Origin": account.url.removesuffix("/v3")},
        allow_redirects=False,
    )
    list_jobs(manual, older)
    assert waits_for_its_user(manual)
    assert [row.sealed_token for row in manual.rows(Delegation)] == [None]


def test_a_membership_that_keystone_keeps_for_a_time_gives_a_trust_that_lapses(manual, account):
    account.federate(authorization_ttl=60)
    submit(manual, auth := account.federated())
    assert [row.trust_id for row in manual.rows(Delegation)] == trusts(
        manual, auth.get_user_id(session.Session())
    )
    account.keystone.update_identity_provider(account.provider, authorization_ttl=0)
    # Keystone's cache of assignments does not notice the time pass, but any grant clears it.
    account.keystone.assign_project_role_to_user(account.project, account.user, account.member)
    assert waits_for_its_user(manual)


def test_a_credential_gets_no_more_than_its_roles_and_its_project_allow(manual, account):
    rig = manual.rig
    with pytest.raises(ApiError, match="gpu:harvest:submit"):
        submit(manual, account.credential(roles=[{"name": "reader"}])[1])
    # Its user could do more.
    admin = account.keystone.find_role("admin")
    account.keystone.assign_project_role_to_user(account.project, account.user, admin)
    _, auth = account.credential(roles=[{"name": "member"}])
    image = manual.service("glance", "POST", "/v2/images", json={"visibility": "private"})["id"]
    flavor = rig.nova.flavors.create(account.name, 512, 1, 1, is_public=False)
    flavor.set_keys(rig.flavor(FLAVOR).extra_specs)
    try:
        for more in ({"image": image}, {"flavor": flavor.id}, {"key_name": "absent"}):
            with pytest.raises(ApiError, match=r"no (image|flavor|key pair)"):
                submit(manual, auth, **more)
    finally:
        flavor.delete()
        manual.service("glance", "DELETE", f"/v2/images/{image}")
    assert manual.rows(Delegation) == []
    rig.nova.quotas.update(account.project.id, user_id=account.user.id, instances=0)
    submit(manual, auth)
    phase, reason = stops(manual)
    assert phase == "queued" and "Quota exceeded" in reason


def test_access_rules_bind_the_brokers_api_and_the_boot(manual, account):
    _, auth = account.credential(access_rules=[SUBMIT])
    with pytest.raises(ApiError, match=r"POST /v2\.1/servers for the service compute"):
        submit(manual, auth)
    with pytest.raises(ApiError, match="needs the access rule GET /v1/harvest/jobs"):
        list_jobs(manual, auth)
    tokens = {"X-Auth-Token": auth, "X-Service-Token": account.password}
    headers = {name: each.get_token(session.Session()) for name, each in tokens.items()}
    assert requests.get(f"{manual.url}/v1/harvest/jobs", headers=headers).status_code == 403
    # The gateway checks a connected user's token like this.
    assert manual.broker.keystone.current(headers["X-Auth-Token"]).user_id == account.user.id
    _, auth = account.credential(access_rules=[SUBMIT, BOOT])
    submit(manual, auth)
    runs_as(manual, auth)


def test_a_trust_is_deleted_where_only_its_trustor_may(manual, account, keystone_policy):
    submit(manual, account.password, count=2)
    submit(manual, account.password)
    keystone_policy({"identity:delete_trust": "user_id:%(target.trust.trustor_user_id)s"})
    first, *others = sorted(manual.rows(Harvested), key=lambda row: row.name)
    operator = manual.client(manual.rig.nova.client.session.auth)
    operator.call("DELETE", "harvest", "jobs", first.id)
    manual.broker.conf.set_override("dry_run", True, "gpu_harvest")
    manual.go_round()
    assert len(trusts(manual, account.user.id)) == 1
    # Without its trustor's role a trust can neither be used nor deleted, until the role is back.
    LOSSES["role"](account)
    for row in others:
        operator.call("DELETE", "harvest", "jobs", row.id)
    manual.go_round()
    assert [row.validity for row in manual.rows(Delegation)] == ["over"]
    account.keystone.assign_project_role_to_user(account.project, account.user, account.member)
    manual.skew_s += 600
    manual.go_round()
    assert manual.rows(Delegation) == trusts(manual, account.user.id) == []
