"""Every answer is checked against the OpenAPI description."""

import dataclasses

import pytest

from nova_gpu.broker.api import schemas
from nova_gpu.broker.db.tables import Lease
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.portal.attempts import WINDOW_S, Attempts
from nova_gpu.broker.web import PAGE_HEADER
from nova_gpu.errors import ApiError
from nova_gpu.planner.pool_spec import PoolSpec
from tests.broker.client import DOCUMENT, client_of, identity
from tests.broker.fakes import ADMIN, POOL, Clock, student

OUTSIDER = dataclasses.replace(student(7), project_id="elsewhere")
SERVER_ID = "00000000-0000-4000-8000-000000000001"


def page_of(world, call, token):
    """Calls as the portal's page makes them, with a token that the middleware no longer takes."""
    sealed = world.broker.vault.seal("nova_gpu_session", f"visit {token}")
    call.client.set_cookie("nova_gpu_session", sealed)

    def page(method, path, prefix="/v1", **arguments):
        return call.client.open(
            prefix + path, method=method, headers={PAGE_HEADER: "1"}, **arguments
        )

    return page


@pytest.fixture
def call(world):
    return world.call


def take(call, number=1):
    return call(student(number), "POST", "/desktops", json={"pool": "lab"})["desktop"]


def test_every_setting_of_a_pool_is_in_the_api():
    assert {*schemas.POOL_FIELDS, "booked"} == {each.name for each in dataclasses.fields(PoolSpec)}


def test_a_pools_life(call, world):
    call(student(1), "POST", "/pools", 403, json=POOL)
    call(ADMIN, "POST", "/pools", 201, json=POOL)
    assert call(ADMIN, "POST", "/pools", 409, json=POOL)["error"]["code"] == "name-taken"
    call(ADMIN, "PATCH", "/pools/lab", json={"spares": 2})
    world.run()
    (seen,) = call(student(1), "GET", "/pools")["pools"]
    assert seen["ready"] == 2 and "settings" not in seen
    assert call(OUTSIDER, "GET", "/pools") == {"pools": []}
    call(OUTSIDER, "POST", "/desktops", 404, json={"pool": "lab"})
    call(ADMIN, "POST", "/desktops", 403, json={"pool": "lab"})
    call(ADMIN, "DELETE", "/pools/lab", 202)
    world.run()
    call(ADMIN, "GET", "/pools/lab", 404)
    assert call(ADMIN, "GET", "/events?pool=lab&limit=1")["events"][0]["action"] == "remove-pool"


def test_a_role_entitles_in_any_project(call, world):
    world.open_pool(entitled_projects=[], entitled_roles=["Designer"])
    call(student(1), "GET", "/pools/lab", 404)
    call(dataclasses.replace(OUTSIDER, roles=("designer",)), "GET", "/pools/lab")


@pytest.mark.parametrize(
    ("settings", "status", "message"),
    [
        ({"maximum": 101}, 409, "instances 100 of 101"),
        ({"maximum": 2.0}, 400, "maximum: it is not of type 'integer'"),
        ({"name": "a b"}, 400, "name: it does not match"),
        ({"sparse": 1}, 400, "'sparse' was unexpected"),
        ({"network": "campus"}, 400, "one of the UUIDs"),
        ({"image": "absent"}, 400, "no image 'absent'"),
        ({"image": "windows"}, 400, "only by RDP"),
        ({"time_zone": "../etc"}, 400, "not a time zone"),
        ({"timetable": ["tue seats=30"]}, 400, "30 desktops, but the pool's maximum is 4"),
        ({"spares": 5}, 400, "spares is 5, but the pool's maximum is 4"),
        ({"flavor": "scratch"}, 400, "has an ephemeral disk"),
        ({"timetable": ["soon"]}, 400, "timetable line 'soon'"),
        ({"cloud_init": "mounts: []"}, 400, "cloud-init would ignore"),
        ({"entitled_projects": ["desktops"]}, 400, "own project cannot be entitled"),
        ({"description": "\ud800"}, 400, "not usable JSON"),
    ],
)
def test_a_bad_pool_is_refused_with_the_cause(call, settings, status, message):
    assert (
        message
        in call(ADMIN, "POST", "/pools", status, json={**POOL, **settings})["error"]["message"]
    )


def test_deep_nesting_is_refused(call):
    call(ADMIN, "POST", "/pools", 400, data="[" * 100_000)


def test_users_see_their_place_in_the_queue(call, world):
    world.open_pool(maximum=1, loan_minutes=60)
    desktops = [take(call, number) for number in (1, 2, 3)]
    assert [(d["state"], d["place"]) for d in desktops] == [
        ("ready", None),
        ("queued", 1),
        ("queued", 2),
    ]
    assert (
        call(student(1), "POST", f"/desktops/{desktops[0]['id']}/extend")["desktop"][
            "extensions_left"
        ]
        == 0
    )
    call(student(2), "POST", f"/desktops/{desktops[1]['id']}/connections", 409)
    call(student(2), "DELETE", f"/desktops/{desktops[1]['id']}", 204)
    assert call(student(3), "GET", "/desktops")["desktops"][0]["place"] == 1


def test_nobody_else_sees_or_opens_a_desktop(call, world):
    world.open_pool()
    path = f"/desktops/{take(call)['id']}"
    assert call(student(2), "GET", "/desktops") == {"desktops": []}
    call(student(2), "GET", "/desktops?all=true", 403)
    for method, action in (
        ("GET", ""),
        ("DELETE", ""),
        ("POST", "/connections"),
        ("POST", "/restart"),
    ):
        call(student(2), method, path + action, 404)
    call(ADMIN, "POST", f"{path}/connections", 404)
    call(ADMIN, "DELETE", path, 204)
    assert call(student(1), "GET", path)["desktop"]["ended"] == "revoked"


def test_a_user_who_is_no_longer_entitled_cannot_connect(call, world):
    world.open_pool()
    path = f"/desktops/{take(call)['id']}/connections"
    assert call(student(1), "POST", path, 201)["connection"]["ticket"]
    world.change_pool(entitled_projects=[])
    call(student(1), "POST", path, 403)


def test_a_restart_is_a_hard_reboot(call, world):
    world.open_pool()
    desktop = take(call)
    assert (
        call(student(1), "POST", f"/desktops/{desktop['id']}/restart")["desktop"]["state"]
        == "starting"
    )
    world.run()
    assert ("reboot", desktop["server_id"]) in world.nova.calls and world.stage(1) == "ready"


def test_the_ways_past_the_gateway(new_world, tmp_path):
    guacamole = {"guacamole_url": "https://g.example/guacamole/", "guacamole_key": "ab" * 16}
    world = new_world(tmp_path, native_rdp=True, **guacamole)
    call = client_of(world)
    world.open_pool(protocol="rdp")
    path = f"/desktops/{take(call)['id']}/connections"
    password = world.broker.password(world.lease(1).server)
    link = call(student(1), "POST", path, 201, json={"kind": "guacamole"})["connection"]["url"]
    assert link.startswith("https://g.example/guacamole/?data=") and password not in link
    native = call(student(1), "POST", path, 201, json={"kind": "rdp"})["connection"]
    assert "full address:s:127.0.0.1:3389\r\n" in native["file"] and native["password"] == password
    page = page_of(world, call, "u1")
    from_page = page("POST", path, json={"kind": "rdp"}, environ_base=identity(student(1))).json
    assert "file" in from_page["connection"]
    assert password not in str(from_page)
    world.run(after_minutes=300)
    assert world.lease(1).warned_at is None
    world.change_pool(clipboard="in")
    call(student(1), "POST", path, 409, json={"kind": "rdp"})


@pytest.mark.parametrize(
    ("console", "renderer"),
    [
        ("[  9.1] nova-gpu[7]: renderer: software\r\n", "software"),
        ("nova-gpu[7]: renderer: software\nnova-gpu[8]: renderer: GRID T4\x1b[0m\r\n", "GRID T4"),
        (f"nova-gpu[7]: renderer: {'x' * 300}\n", "x" * 255),
        ("nova-gpu[7]: renderer: GRID T4\nnova-gpu[8]: renderer: unknown\n", None),
        ("login: ", None),
    ],
    ids=["software", "the last boot's", "too long", "no longer known", "not reported"],
)
def test_the_user_and_the_operator_see_a_desktops_renderer(call, world, console, renderer):
    world.nova.console = console
    world.open_pool()
    assert take(call)["renderer"] == renderer
    assert call(ADMIN, "GET", "/desktops?all=true")["desktops"][0]["renderer"] == renderer


def test_a_desktop_whose_console_cannot_be_read_is_ready_all_the_same(call, world):
    world.nova.refusals["console_log"] = "Policy doesn't allow it."
    world.open_pool()
    desktop = take(call)
    assert (desktop["state"], desktop["renderer"]) == ("ready", None)


def test_vendordata_for_a_server_that_is_no_desktop_is_an_empty_string(call, world):
    """Nova would take an empty body for a failure, and the guest would ask for ever."""
    world.nova.servers[SERVER_ID] = NovaServer(SERVER_ID, "BUILD")
    asked = {"json": {"instance-id": SERVER_ID}, "environ_base": identity(student(99))}
    assert call.client.post("/v1/vendordata", **asked).data.strip() == b'""'


def test_vendordata_answers_novas_user_alone_and_the_server_shows_up(call, world):
    facts = {"name": "mine", "user_id": "u1", "project_id": "class"}
    world.nova.servers[SERVER_ID] = NovaServer(
        SERVER_ID, "BUILD", extra_specs={"gpu:display": "vnc"}, **facts
    )
    body = {"instance-id": SERVER_ID, "hostname": "mine"}
    for caller in (ADMIN, student(1)):
        call(caller, "POST", "/vendordata", 403, json=body)
    script = call(student(99), "POST", "/vendordata", json=body)
    assert (
        "PROTOCOL=vnc" in script and call(student(99), "POST", "/vendordata", json=body) == script
    )
    world.nova.change(SERVER_ID, status="ACTIVE")
    world.nova.console = "nova-gpu[7]: renderer: software\n"
    world.run()
    (desktop,) = call(student(1), "GET", "/desktops")["desktops"]
    assert (desktop["title"], desktop["state"]) == ("mine", "ready")
    assert desktop["renderer"] == "software"
    assert world.nova.servers[SERVER_ID].metadata["nova-gpu:display"] == "vnc"
    call(student(1), "DELETE", f"/desktops/{desktop['id']}", 409)
    world.nova.remove(SERVER_ID)
    world.run()
    assert world.rows(Lease) == []


def test_a_page_whose_token_has_expired_still_sees_its_warning_until_it_signs_out(call, world):
    world.open_pool(loan_minutes=30)
    path = f"/desktops/{take(call)['id']}"
    world.run(after_minutes=25)
    page = page_of(world, call, "u1")
    assert page("GET", path).json["desktop"]["notice"]["action"] == "shelve"
    assert page("POST", f"{path}/extend").status_code == 200
    assert page("POST", f"{path}/connections").status_code == 401
    assert call.client.get(f"/v1{path}", headers={"X-Auth-Token": "u1"}).status_code == 401
    page("DELETE", "/portal/session", prefix="")
    assert page_of(world, call, "u1")("GET", path).status_code == 401


def test_the_pause_switch(call):
    call(student(1), "PUT", "/automation", 403, json={"paused": True})
    call(ADMIN, "PUT", "/automation", json={"paused": True})
    assert call(ADMIN, "GET", "/automation") == {"paused": True}


def test_no_token_no_entry(call):
    assert call.client.get("/v1/pools").status_code == 401
    assert call.client.get("/v1/openapi.json").json == DOCUMENT


@pytest.mark.parametrize("headers", [{}, {PAGE_HEADER: "1", "Origin": "https://evil.example"}])
def test_another_site_cannot_sign_in_or_out(call, headers):
    for method in ("POST", "PUT", "DELETE"):
        assert (
            call.client.open("/portal/session", method=method, headers=headers).status_code == 403
        )


@pytest.mark.parametrize(
    ("public_url", "host", "secure"),
    [
        ("", "desk.example.org", True),
        ("https://desk.example.org", "localhost", True),
        ("http://desk.example.org", "desk.example.org", False),
        ("", "127.0.0.1:8790", False),
    ],
)
def test_clear_text_is_for_loopback_or_an_http_public_url(
    new_world, tmp_path, public_url, host, secure
):
    call = client_of(new_world(tmp_path, **({"public_url": public_url} if public_url else {})))

    def sign_out(**headers):
        headers[PAGE_HEADER] = "1"
        return call.client.delete("/portal/session", base_url=f"http://{host}", headers=headers)

    assert ("; Secure" in sign_out().headers["Set-Cookie"]) == secure
    assert sign_out(Origin=f"http://{host}").status_code == (403 if secure else 204)


def test_pages_forbid_other_origins_and_stay_in_their_folder(call):
    assert (
        "default-src 'self'"
        in call.client.get("/", buffered=True).headers["Content-Security-Policy"]
    )
    assert call.client.get("/static/..%2fapp.py").status_code == 404


def test_attempts_are_limited_for_a_while_and_successes_do_not_count():
    clock = Clock()
    attempts = Attempts(clock)
    for _ in range(5):
        attempts.begin({"user": 2})()
    attempts.begin({"user": 2})
    attempts.begin({"user": 2})
    with pytest.raises(ApiError, match="too many"):
        attempts.begin({"address": 9, "user": 2})
    clock.now += WINDOW_S
    attempts.begin({"user": 2})
