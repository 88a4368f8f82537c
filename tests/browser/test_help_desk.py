"""The help desk's jobs, from signing in to what the desktop's user then sees, and its commands."""

import json
import re
import uuid

import pytest
from novaclient import exceptions as nova_errors
from playwright.sync_api import expect

from nova_gpu.broker.db.tables import Ticket
from nova_gpu.clients.broker import BrokerClient
from nova_gpu.errors import ApiError
from nova_gpu.model.times import seconds_of
from tests.broker.test_help_desk import add_leases
from tests.browser.campus_cloud import MEMBER
from tests.browser.checks import check_page

CALLER = """<img src=x onerror="alert(1)"> O'Neil/%_#"""
TEXT = """<script>alert("hi")</script> It's fixed & ready"""


@pytest.fixture
def desktop(campus):
    campus.keystone.add_user(CALLER, {"class": MEMBER})
    campus.open_pool(loan_minutes=120, extensions=0)
    return campus.give_desktop(CALLER)


def seen_by_user(campus, desktop):
    return campus.api(desktop["user_name"], "GET", f"/desktops/{desktop['id']}")["desktop"]


def poll_now(page):
    page.evaluate("dispatchEvent(new Event('online'))")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def part(page, name):
    return page.get_by_role("region", name=name, exact=True)


def expect_event(page, action, actor):
    rows = part(page, "History").get_by_role("row")
    row = rows.filter(has=page.get_by_role("cell", name=action, exact=True))
    expect(row.get_by_role("cell").nth(2)).to_have_text(actor)


def test_a_callers_failed_desktop_is_found_and_restarted(campus, desktop):
    campus.give_desktop("student1")
    campus.nova.change(desktop["server_id"], status="ERROR", fault="<b>libvirt</b> failed")
    campus.run(1)
    page = campus.visit("helper")
    page.get_by_role("link", name="Help desk").click()
    expect(page.get_by_role("link", name="Operator")).to_have_count(0)
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(2)
    expect(rows.filter(has=page.locator(".badge.bad"))).to_contain_text(CALLER)
    check_page(page, "help-desk-search")

    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("'neil/%_#")
    expect(rows).to_have_count(1)
    expect(page).to_have_url(re.compile("%23$"))
    page.reload()
    expect(rows).to_have_count(1)
    page.get_by_role("link", name=CALLER).press("Enter")
    for fact in ("ERROR", "<b>libvirt</b> failed", "gpu-01", "T4 at 0000:10:00.0"):
        expect(part(page, "Server").locator(".in-trouble")).to_contain_text(fact)
    expect_event(page, "request", CALLER)
    check_page(page, "help-desk-failed")

    press(page, "Restart")
    expect(page.get_by_role("dialog")).to_contain_text(CALLER)
    press(page, "Cancel")
    assert seen_by_user(campus, desktop)["state"] == "broken"
    press(page, "Restart")
    press(page, "Restart it")
    expect_event(page, "restart", "helper")
    campus.run()
    poll_now(page)
    expect(part(page, "Desktop").locator(".badge")).to_have_text("Ready")
    expect(part(page, "Server")).to_contain_text("ACTIVE")
    assert ("reboot", desktop["server_id"]) in campus.nova.calls
    page.get_by_role("link", name="Search").click()
    expect(page.get_by_role("searchbox")).to_have_value("'neil/%_#")


def test_a_loan_is_extended_and_a_sleeping_desktop_woken(campus, desktop):
    page = campus.visit("helper", f"#/help-desk/{desktop['id']}")
    press(page, "Extend")
    page.get_by_label("Minutes to add").fill("30")
    check_page(page, "help-desk-extend")
    press(page, "Extend it")
    expect_event(page, "extend", "helper")
    ends_at = seen_by_user(campus, desktop)["ends_at"]
    assert seconds_of(ends_at) == seconds_of(desktop["ends_at"]) + 1800

    campus.sleep_idle()
    poll_now(page)
    expect(part(page, "Desktop")).to_contain_text("It will be destroyed")
    press(page, "Wake")
    expect_event(page, "wake", "helper")
    campus.run()
    assert seen_by_user(campus, desktop)["state"] == "ready"


def test_a_message_and_a_disconnect_reach_a_user_of_another_broker(campus, desktop, display):
    user = campus.visit(CALLER, url=campus.serve())
    page = campus.visit("helper", f"#/help-desk/{desktop['id']}")
    press(page, "Send a message")
    page.get_by_role("textbox", name="Message").fill(TEXT)
    check_page(page, "help-desk-message")
    press(page, "Send")
    expect(part(page, "Desktop")).to_contain_text(f"Unread, from helper: {TEXT}")
    poll_now(user)
    expect(user.locator(".message")).to_contain_text(TEXT)
    check_page(user, "home-with-message")
    user.get_by_role("link", name="Open").click()
    expect(user.locator(".live .message")).to_contain_text(TEXT)
    press(user, "OK")
    expect(user.locator(".message")).to_have_count(0)

    press(page, "Disconnect")
    press(page, "Disconnect them")
    expect_event(page, "read", CALLER)
    expect_event(page, "disconnect", "helper")
    expect(user.locator(".cover")).to_contain_text("help desk has disconnected you")
    with user.expect_response(f"**/v1/desktops/{desktop['id']}"):
        poll_now(user)
    expect(user.locator(".live")).to_have_count(0)
    user.locator(".cover").get_by_role("button").click()
    # The first figures come after the gateway has checked the new connection.
    expect(user.locator(".live").get_by_role("note")).to_contain_text("fps")


def test_the_list_has_pages(campus):
    add_leases(campus, [f"user{n:02}" for n in range(30)])
    page = campus.visit("helper", "#/help-desk")
    press(page, "Next")
    expect(page.get_by_text("26 to 30 of 30")).to_be_visible()
    expect(page.locator("tbody a")).to_have_text([f"user{n}" for n in range(25, 30)])
    page.get_by_role("searchbox").fill("<i>nobody")
    expect(page.get_by_text("No desktop matches “<i>nobody”.")).to_be_visible()


def test_a_desktop_is_shown_through_an_outage_and_until_it_is_gone(campus, desktop):
    campus.down.add("nova")
    page = campus.visit("helper", f"#/help-desk/{desktop['id']}")
    expect(part(page, "Server")).to_contain_text("does not answer")
    expect(page.get_by_role("button", name="Restart")).to_be_enabled()
    campus.down.symmetric_difference_update({"nova", "placement"})
    poll_now(page)
    for fact in ("gpu-01", "Placement does not answer"):
        expect(part(page, "Server")).to_contain_text(fact)
    campus.api(CALLER, "DELETE", f"/desktops/{desktop['id']}", 204)
    poll_now(page)
    expect(page.get_by_text("There is no such desktop")).to_be_visible()
    expect(page.get_by_role("button", name="Restart")).to_have_count(0)


def test_the_help_desk_cannot_open_a_desktop_nor_a_student_the_help_desk(campus, desktop):
    page = campus.visit("helper", f"#/desktop/{desktop['id']}")
    expect(page.get_by_text("You have no desktop yet")).to_be_visible()
    assert campus.rows(Ticket) == []
    page = campus.visit("student1", f"#/help-desk/{desktop['id']}")
    expect(page.get_by_role("heading", name="My desktops")).to_be_visible()
    expect(page.get_by_role("link", name="Help desk")).to_have_count(0)


def test_every_command(campus, desktop):
    def run(*arguments, user="helper"):
        return json.loads(campus.command(user, *arguments, "-f", "json"))

    campus.give_desktop("student1")
    (found,) = run("helpdesk", "search", "o'neil")
    assert (found["id"], found["user_name"]) == (desktop["id"], CALLER)
    assert run("helpdesk", "search", "--limit", "1", "--offset", "1")[0]["user_name"] == "student1"
    assert run("helpdesk", "message", CALLER, TEXT)["messages"][0]["text"] == TEXT
    extended = run("helpdesk", "extend", found["server_name"], "--minutes", "5")
    assert seconds_of(extended["ends_at"]) == seconds_of(desktop["ends_at"]) + 300
    run("helpdesk", "disconnect", desktop["server_id"])
    run("helpdesk", "wake", desktop["id"])
    assert run("helpdesk", "restart", CALLER)["state"] == "starting"
    campus.run()
    assert run("desktop", "restart", desktop["id"], user="admin")["state"] == "starting"

    shown = run("helpdesk", "show", CALLER, "--events", "6")
    assert (shown["host"], shown["cards"][0]["address"]) == ("gpu-01", "0000:10:00.0")
    acts = ("restart", "wake", "disconnect", "extend", "message")
    done = [("restart", "admin"), *((each, "helper") for each in acts)]
    assert [(each["action"], each["actor"]) for each in shown["history"]] == done
    table = campus.command("helper", "helpdesk", "show", CALLER)
    assert "restart by helper" in table and "T4 at 0000:10:00.0" in table and TEXT in table
    assert TEXT in campus.command(CALLER, "desktop", "show", "lab", "--dismiss")
    assert run("desktop", "show", "lab", user=CALLER)["messages"] == []
    refusal = campus.command(CALLER, "desktop", "start", "lab", "--hook", "skip", status=1)
    assert "hook has not failed" in refusal
    campus.down.add("nova")
    assert run("helpdesk", "show", CALLER)["host"] is None


def test_a_command_acts_only_on_a_desktop_that_is_named_in_full(campus):
    add_leases(campus, ["ann", "ann", "bob"])
    for user, name, refusal in (
        ("helper", "bo", "names no desktop"),
        ("helper", "ann", "names 2 desktops"),
        ("student1", "bob", "gpu:desktop:help does not allow"),
    ):
        assert refusal in campus.command(user, "helpdesk", "message", name, "Hi", status=1)


def test_the_role_in_a_real_keystone_restarts_a_server_that_nova_hides_from_it(cloud, visit):
    keystone, password = cloud.admin.sdk.identity, uuid.uuid4().hex
    project = keystone.create_project(name="support", domain_id="default")
    user = keystone.create_user(name="helper", password=password, domain_id="default")
    keystone.assign_project_role_to_user(project, user, keystone.create_role(name="helpdesk"))
    cloud.site.passwords["helper"] = password
    owner = BrokerClient(cloud.sign_in("demo"))
    path = "desktops", owner.call("POST", "desktops", body={"pool": "cad-lab"})["desktop"]["id"]

    def wait_for(state):
        cloud.until(lambda: owner.call("GET", *path)["desktop"]["state"] == state)

    wait_for("ready")
    server_id = owner.call("GET", *path)["desktop"]["server_id"]
    cloud.admin.nova.servers.reset_state(server_id, "error")
    wait_for("broken")
    page = visit("helper")
    page.goto(f"{cloud.url}/#/help-desk/{path[1]}")
    for fact in ("ERROR", "vdi-1", "T4 at 0000:17:00.0"):
        expect(part(page, "Server")).to_contain_text(fact)
    press(page, "Restart")
    press(page, "Restart it")
    expect_event(page, "restart", "helper")
    wait_for("ready")
    assert "reboot" in [each.action for each in cloud.admin.nova.instance_action.list(server_id)]

    helper = cloud.sign_in("helper", "support")
    with pytest.raises((nova_errors.NotFound, nova_errors.Forbidden)):
        helper.nova.servers.get_vnc_console(server_id, "novnc")
    for action in ("connections", "destroy"):
        with pytest.raises(ApiError, match="no such desktop"):
            BrokerClient(helper).call("POST", *path, action)
