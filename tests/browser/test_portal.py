"""Chromium, the broker, guacd, and real VNC and RDP servers, in the embedded cloud."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import pytest
from keystoneauth1 import exceptions
from playwright.sync_api import expect

from nova_gpu.clients.broker import BrokerClient
from nova_gpu.demo import viewer
from nova_gpu.demo.cloud import IMAGE
from nova_gpu.errors import ApiError
from tests.desktop_cloud import FLAVOR

# The colour of the simulated desktop's terminal, at the middle of the screen.
SEES_THE_TERMINAL = """() => [...document.querySelectorAll(".live canvas")].some((canvas) => {
    if (canvas.width < 600) return false;
    const pixel = canvas.getContext("2d").getImageData(canvas.width / 2, canvas.height / 2, 1, 1);
    return [0x14, 0x1a, 0x2e].every((value, index) => Math.abs(pixel.data[index] - value) < 9);
})"""


def see_the_desktop(cloud, page):
    cloud.until(lambda: page.evaluate(SEES_THE_TERMINAL), 90)


def open_desktop(cloud, page, pool):
    page.get_by_label(f"Pool {pool}").get_by_role("button").press("Enter")
    see_the_desktop(cloud, page)
    return cloud.operator.call("GET", "desktops", page.url.rpartition("/")[2])["desktop"]


def type_and_see_it_arrive(cloud, page, desktop, name):
    page.mouse.click(600, 400)
    page.keyboard.type(f"touch {name}\n", delay=20)
    cloud.until((cloud.site.guest_home(desktop["server_id"]) / name).exists, 60)


def test_sign_in_open_type_paste_reconnect_and_release(cloud, visit):
    page = visit("demo")
    traffic = []
    page.on("response", lambda r: "/v1/" in r.url and r.status in (200, 201) and traffic.append(r))
    page.on("websocket", lambda s: s.on("framereceived", lambda frame: traffic.append(frame)))
    expect(page.get_by_label("Pool cad-lab")).to_contain_text("<b>Bold</b> & plain")
    desktop = open_desktop(cloud, page, "cad-lab")
    home = cloud.site.guest_home(desktop["server_id"])
    type_and_see_it_arrive(cloud, page, desktop, "typed")

    page.keyboard.press("Control+Alt+Shift")
    expect(page.get_by_role("link", name="Desktops")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.get_by_label("Clipboard text").fill("touch pasted\n")
    page.get_by_role("button", name="Send to the desktop").click()
    cloud.until(
        lambda: page.mouse.click(600, 400, button="middle") or (home / "pasted").exists(), 60
    )

    with page.expect_websocket():
        page.get_by_role("button", name="Reconnect").click()
    see_the_desktop(cloud, page)
    type_and_see_it_arrive(cloud, page, desktop, "again")

    password = json.loads(cloud.site.guest_file(desktop["server_id"]).read_text())["desktop"][
        "password"
    ]
    seen = [str(each) if isinstance(each, (str, bytes)) else each.text() for each in list(traffic)]
    logs = [cloud.embedded.processes.log_file(name).read_text() for name in ("broker", "guacd")]
    assert not any(password in text for text in (*seen, *logs))

    stranger = visit("demo2")
    stranger.goto(page.url)
    expect(stranger.get_by_text("You have no such desktop")).to_be_visible()
    console = BrokerClient(cloud.sign_in("demo")).call(
        "POST", "desktops", desktop["id"], "connections", body={"kind": "console"}
    )
    assert "vnc_auto.html" in console["connection"]["url"]
    with pytest.raises(exceptions.Forbidden):
        cloud.http.post(f"{cloud.url}/v1/vendordata", json={"instance-id": desktop["server_id"]})

    operator = visit("admin")
    operator.get_by_role("link", name="Operator", exact=True).click()
    expect(operator.get_by_role("row").filter(has_text="T4-2Q")).to_be_visible()
    operator.get_by_role("link", name="Hosts and cards").click()
    expect(operator.get_by_label("Host vdi-1").locator(".slot.desktop")).to_have_text("demo")
    expect(operator.get_by_label("Host vdi-1")).to_contain_text("drawing in software")

    page.get_by_role("button", name="Release").click()
    page.get_by_role("button", name="Destroy it").click()
    expect(page.get_by_text("You have no desktop yet")).to_be_visible()
    cloud.until(lambda: desktop["server_id"] not in [server.id for server in cloud.servers()])


def test_rdp_and_coming_back_to_a_shelved_desktop(cloud, visit):
    page = visit("demo")
    desktop = open_desktop(cloud, page, "studio")
    type_and_see_it_arrive(cloud, page, desktop, "over-rdp")
    page.get_by_role("link", name="Desktops").click()
    tile = page.get_by_label("Desktop studio")
    tile.get_by_role("button", name="Put to sleep").click()
    page.get_by_role("button", name="Put it to sleep").click()
    cloud.until(lambda: cloud.admin.nova.servers.get(desktop["server_id"]).status != "ACTIVE")
    expect(tile).to_contain_text("Asleep")
    tile.get_by_role("link", name="Open").click()
    see_the_desktop(cloud, page)
    assert cloud.admin.nova.servers.get(desktop["server_id"]).status == "ACTIVE"
    page.get_by_role("link", name="Desktops").click()
    tile.get_by_role("button", name="Destroy").click()
    page.get_by_role("button", name="Destroy it").click()
    expect(page.get_by_text("You have no desktop yet")).to_be_visible()


def test_a_sleeping_floating_desktop_shows_when_it_will_be_destroyed(cloud, visit, inbox):
    page = visit("demo")
    desktop = open_desktop(cloud, page, "cad-lab")
    page.get_by_role("link", name="Desktops").click()
    cloud.admin.nova.servers.shelve(desktop["server_id"])
    tile = page.get_by_label("Desktop cad-lab")
    expect(tile).to_contain_text("will be destroyed, with all its files, at")
    (mail,) = cloud.until(lambda: [m for m in inbox.messages if "destroyed" in m["Subject"]])
    assert mail["To"] == "demo@example.org"
    tile.get_by_role("link", name="Open").click()
    see_the_desktop(cloud, page)
    expect(page.get_by_text("will be destroyed")).to_have_count(0)


def test_a_tab_gets_tokens_only_in_its_users_projects_and_until_they_sign_out(cloud, visit):
    page, headers = visit("demo"), {"X-Nova-Gpu-Portal": "1"}
    session = page.request.get(f"{cloud.url}/portal/session").json()

    def token_in(project_id):
        body = {"user_id": session["user_id"], "project_id": project_id}
        return page.request.post(f"{cloud.url}/portal/session/tokens", data=body, headers=headers)

    assert token_in(cloud.admin.nova.client.session.get_project_id()).status == 403
    headers["X-Nova-Gpu-Sealed-Token"] = token_in(session["project_id"]).json()["sealed_token"]
    assert page.request.get(f"{cloud.url}/v1/desktops", headers=headers).status == 200
    cookies = page.context.cookies()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("User name")).to_be_visible()
    page.context.add_cookies(cookies)
    assert page.request.get(f"{cloud.url}/v1/desktops", headers=headers).status == 401


def test_the_websso_callback_signs_a_user_in(cloud, visit):
    """The identity provider is left out: Keystone's last page posts a real token."""
    token = cloud.sign_in("demo2").nova.client.session.get_token()
    page = visit()
    begun = page.request.get(f"{cloud.url}/portal/websso", max_redirects=0).headers["location"]
    assert begun.startswith(f"{cloud.site.url('keystone')}/auth/OS-FEDERATION/websso/openid?")
    (callback,) = parse_qs(urlsplit(begun).query)["origin"]
    form = f'<form method="post" action="{callback}"><input name="token" value="{token}"><button>'

    for poster, outcome in ((cloud.site.url("glance"), "did not work"), (begun, "demo2")):
        page.route(
            lambda url, poster=poster: url.startswith(poster),
            lambda route: route.fulfill(body=form, content_type="text/html"),
        )
        page.goto(poster)
        page.get_by_role("button").click()
        expect(page.get_by_text(outcome)).to_be_visible()


def test_wrong_passwords_are_limited(visit):
    page = visit()
    page.get_by_label("User name").fill("nobody")
    page.get_by_label("Password").fill("wrong")
    statuses = []
    for _ in range(6):
        expect(page.get_by_role("button", name="Sign in", exact=True)).to_be_enabled()
        with page.expect_response("**/portal/session") as answer:
            page.keyboard.press("Enter")
        statuses.append(answer.value.status)
    assert statuses == [401] * 5 + [429]
    expect(page.get_by_text("Too many failed sign-ins")).to_be_visible()


def test_own_servers_open_but_not_from_a_twin_of_the_network(cloud, visit):
    victim = open_desktop(cloud, visit("demo"), "cad-lab")
    (port,) = cloud.service("neutron", "GET", f"/v2.0/ports?device_id={victim['server_id']}")[
        "ports"
    ]
    user = cloud.sign_in("demo2")
    owned = {"project_id": user.nova.client.session.get_project_id()}
    twin = {"network": {"name": "simulated", **owned}}
    twin_id = cloud.service("neutron", "POST", "/v2.0/networks", json=twin)["network"]["id"]
    subnet = {"subnet": {"network_id": twin_id, "cidr": cloud.site.cidr, **owned}}
    cloud.service("neutron", "POST", "/v2.0/subnets", json=subnet)

    flavor = cloud.admin.nova.flavors.create("with-display", 512, 1, 1)
    specs = next(each for each in cloud.admin.flavors() if each.name == FLAVOR).extra_specs
    flavor.set_keys({**specs, "gpu:display": "vnc"})
    image = user.nova.glance.find_image(IMAGE)
    same_address = {"net-id": twin_id, "v4-fixed-ip": port["fixed_ips"][0]["ip_address"]}
    user.nova.servers.create("twin", image, flavor, nics=[same_address])
    honest = user.nova.servers.create(
        "honest", image, flavor, nics=[{"net-id": cloud.site.network_id}]
    )

    page = visit("demo2")
    page.get_by_label("Desktop honest").get_by_role("link", name="Open").click()
    see_the_desktop(cloud, page)
    page.goto(cloud.url)
    expect(page.get_by_label("Desktop honest")).to_contain_text("It draws in software")
    assert user.nova.servers.get(honest.id).metadata["nova-gpu:display"] == "vnc"
    broker = BrokerClient(user)
    (impostor,) = cloud.until(
        lambda: [d for d in broker.call("GET", "desktops")["desktops"] if d["state"] == "broken"]
    )
    assert impostor["title"] == "twin"
    with pytest.raises(ApiError, match="the desktop is broken"):
        broker.call("POST", "desktops", impostor["id"], "connections")

    # A port of another project that names the victim's server must not divert the gateway.
    decoy = {"network_id": cloud.site.network_id, "device_id": victim["server_id"], **owned}
    decoy.update(device_owner="compute:nova", fixed_ips=[{"ip_address": "127.0.0.9"}])
    cloud.service("neutron", "POST", "/v2.0/ports", json={"port": decoy})
    owner = BrokerClient(cloud.sign_in("demo"))
    ticket = owner.call("POST", "desktops", victim["id"], "connections")["connection"]["ticket"]
    with ThreadPoolExecutor() as elsewhere:
        assert elsewhere.submit(asyncio.run, viewer.first_picture(cloud.url, ticket)).result()


def test_the_security_group_admits_the_display_ports_from_the_gateway_alone(cloud):
    server = cloud.until(
        lambda: [
            s for s in cloud.servers() if s.name.startswith("cad-lab") and s.status == "ACTIVE"
        ]
    )[0]
    ports = cloud.service("neutron", "GET", f"/v2.0/ports?device_id={server.id}")["ports"]
    (group,) = next(port for port in ports if port["tenant_id"] == server.tenant_id)[
        "security_groups"
    ]
    rules = cloud.service("neutron", "GET", f"/v2.0/security-group-rules?security_group_id={group}")
    found = {
        (r["remote_ip_prefix"], r["port_range_min"], r["port_range_max"])
        for r in rules["security_group_rules"]
    }
    assert found == {("127.0.0.1/32", port, port) for port in (3389, 5901, 5980)}
