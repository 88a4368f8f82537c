"""Booting for a user later, against real Keystone, Nova and Glance."""

import time

import pytest
import requests
import yaml
from keystoneauth1 import session
from oslo_policy import policy

from nova_gpu.broker import delegation
from nova_gpu.broker.db.tables import Delegation, Harvested
from nova_gpu.broker.vault import TOKEN
from nova_gpu.clients.broker import SERVICE_TYPE, URL_VARIABLE
from nova_gpu.demo.cloud import IMAGE
from nova_gpu.errors import ApiError
from nova_gpu.model.times import timestamp
from tests.functional.accounts import Account, expired

FLAVOR = "vgpu.t4-4q.harvest"
RENEW = "nova-gpu harvest list"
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
    return phase == "queued" and RENEW in reason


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


def test_a_federated_users_job_waits_for_a_sign_in_and_then_runs(manual, account):
    account.federate()
    submit(manual, account.federated())
    age(manual, hours=49)
    list_jobs(manual, account.password)
    assert waits_for_its_user(manual)
    list_jobs(manual, auth := account.federated())
    # Signing out of the portal does this.
    manual.broker.keystone.revoke(token := auth.get_token(session.Session()))
    assert manual.broker.keystone.current(token) is None
    age(manual, hours=47)
    runs_as(manual, auth)


def test_a_token_that_nova_or_the_policy_refuses_waits_for_its_own_credential(manual, account):
    submit(manual, auth := account.credential()[1])
    age(manual, hours=1)
    keystone, http = account.keystone, manual.broker.admin.nova.client.session
    grant = http.get_project_id(), http.get_user_id(), keystone.find_role("service")
    keystone.unassign_project_role_from_user(*grant)
    try:
        http.invalidate()
        assert waits_for_its_user(manual)
    finally:
        keystone.assign_project_role_to_user(*grant)
    for each, validity in ((account.credential()[1], "suspended"), (auth, "valid")):
        list_jobs(manual, each)
        assert [row.validity for row in manual.rows(Delegation)] == [validity]
    rules = policy.Rules.from_dict({"gpu:harvest:submit": "role:gpu"})
    manual.broker.rules._enforcer.set_rules(rules, overwrite=False)
    assert waits_for_its_user(manual)


def test_nothing_boots_once_the_rights_are_gone(manual):
    keystone, accounts = manual.rig.admin.sdk.identity, [Account(manual.rig) for _ in range(4)]
    intact, roleless, disabled, closed = accounts
    intact.federate()
    roleless.federate()
    # Some releases would grant an unrestricted one a trust.
    doomed, deleted = intact.credential(unrestricted=True)
    jobs = {
        "deleted credential": deleted,
        "expired credential": intact.credential(expires_at=timestamp(time.time() + 3600))[1],
        "disabled provider": intact.federated(),
        "credential without role": roleless.credential()[1],
        "group without role": roleless.federated(),
        "disabled user's credential": disabled.credential()[1],
        "disabled user's trust": disabled.password,
        "disabled project's credential": closed.credential()[1],
        "disabled project's trust": closed.password,
    }
    for name, auth in jobs.items():
        submit(manual, auth, name=name)
    keystone.delete_application_credential(intact.user.id, doomed)
    manual.skew_s += 3600
    keystone.update_identity_provider(intact.provider, is_enabled=False)
    keystone.unassign_project_role_from_user(roleless.project, roleless.user, roleless.member)
    keystone.unassign_project_role_from_group(roleless.project, roleless.group, roleless.member)
    keystone.update_user(disabled.user, is_enabled=False)
    keystone.update_project(closed.project, is_enabled=False)
    manual.until(lambda: all(row.validity != "valid" for row in manual.rows(Delegation)))
    manual.go_round()
    assert manual.rig.servers() == []
    rows = manual.rows(Harvested)
    failed = {row.name: row.reason.partition(": ")[2] for row in rows if row.phase == "failed"}
    assert failed == {
        "deleted credential": "its application credential was deleted",
        "expired credential": "its application credential has expired",
        "disabled user's trust": "its user's trust or role is gone",
        "disabled project's trust": "its user's trust or role is gone",
    }
    assert {row.name for row in rows if RENEW in row.reason} == jobs.keys() - failed.keys()
    assert [row.validity for row in manual.rows(Delegation)] == ["suspended"] * 5
    assert trusts(manual, disabled.user.id) == trusts(manual, closed.user.id) == []


def test_a_token_is_forgotten_before_keystone_can_forget_its_revocation(manual, account):
    revoked, kept = (account.credential()[1] for _ in range(2))
    for auth in (revoked, kept):
        submit(manual, auth)
    keystone = manual.broker.keystone
    token = revoked.get_token(session.Session())
    keystone.revoke(token)
    assert keystone.current(token) is None

    def stored_after(seconds):
        manual.skew_s += seconds
        delegation.forget_revoked(manual.broker)
        return sum(row.sealed_token is not None for row in manual.rows(Delegation))

    expires_in_s = max(row.signed_in_until for row in manual.rows(Delegation)) - time.time()
    assert [stored_after(s) for s in (0, expires_in_s - 60, 1700, 1700)] == [1] * 4
    # A broker that was down may have missed a revocation.
    manual.skew_s += 1900
    (row,) = (row for row in manual.rows(Delegation) if row.sealed_token)
    with pytest.raises(ApiError, match="no longer gives"), delegation.acting(manual.broker, row):
        pass
    assert stored_after(0) == 0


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
    tokens = {"X-Auth-Token": auth, "X-Service-Token": manual.broker.admin.nova.client.session.auth}
    headers = {name: each.get_token(session.Session()) for name, each in tokens.items()}
    assert requests.get(f"{manual.url}/v1/harvest/jobs", headers=headers).status_code == 403
    # The gateway checks a connected user's token like this.
    assert manual.broker.keystone.current(headers["X-Auth-Token"]).user_id == account.user.id
    _, auth = account.credential(access_rules=[SUBMIT, BOOT])
    submit(manual, auth)
    runs_as(manual, auth)


def test_a_trust_is_deleted_where_only_its_trustor_may(manual, account, keystone_policy):
    submit(manual, account.password)
    submit(manual, account.password)
    keystone_policy({"identity:delete_trust": "user_id:%(target.trust.trustor_user_id)s"})
    first, second = manual.rows(Harvested)
    operator = manual.client(manual.rig.nova.client.session.auth)
    operator.call("DELETE", "harvest", "jobs", first.id)
    manual.broker.conf.set_override("dry_run", True, "gpu_harvest")
    manual.go_round()
    assert len(trusts(manual, account.user.id)) == 1
    # Without its trustor's role a trust can neither be used nor deleted, until the role is back.
    account.keystone.unassign_project_role_from_user(account.project, account.user, account.member)
    operator.call("DELETE", "harvest", "jobs", second.id)
    manual.go_round()
    assert [row.validity for row in manual.rows(Delegation)] == ["over"]
    account.keystone.assign_project_role_to_user(account.project, account.user, account.member)
    manual.skew_s += 600
    manual.go_round()
    assert manual.rows(Delegation) == trusts(manual, account.user.id) == []
