"""The researchers' pages in Chromium. What needs Nova runs against the embedded cloud."""

import re
from datetime import datetime, timedelta
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from nova_gpu.clients.broker import BrokerClient
from nova_gpu.demo.cloud import IMAGE
from tests.browser.checks import check_page
from tests.desktop_cloud import FLAVOR

PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True}


def gpus(page):
    page.get_by_role("link", name="GPUs").click()
    expect(page.get_by_role("grid")).to_be_visible()
    return page


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def fill_in(page, *values):
    """Go through the open form's first fields by keyboard, and send it."""
    expect(page.get_by_role("dialog").get_by_label("Name", exact=True)).to_be_focused()
    for number, value in enumerate(values, 1):
        page.keyboard.insert_text(value)
        page.keyboard.press("Tab" if number < len(values) else "Enter")


def test_reserving_by_keyboard_taking_the_offered_time_changing_and_deleting(campus):
    page = gpus(campus.visit("researcher", timezone_id="Asia/Kolkata"))
    expect(page.get_by_text(re.compile("your time zone, Asia/(Kolkata|Calcutta)"))).to_be_visible()
    flavor, dialog = page.get_by_label("Flavor vgpu", exact=True), page.get_by_role("dialog")
    expect(flavor).to_contain_text("can start")
    flavor.get_by_role("button", name="Reserve").press("Enter")
    expect(page.locator(".calendar :focus")).to_be_visible()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    hour = page.locator('.calendar [tabindex="0"]')
    free, start_ms = hour.inner_text(), int(hour.get_attribute("data-key"))
    page.keyboard.press("Enter")
    fill_in(page, "<b>all</b>", free)
    first = page.get_by_label("Reservation <b>all</b>")
    expect(first).to_contain_text(f"{free} × vgpu")  # noqa: RUF001
    (made,) = campus.api("researcher", "GET", "/reservations")["reservations"]
    assert datetime.fromisoformat(made["start"]).timestamp() * 1000 == start_ms
    expect(hour).to_have_text("0")
    expect(hour).to_be_focused()

    page.keyboard.press("Enter")
    fill_in(page, "more")
    dialog.get_by_role("button", name="Move it to").press("Enter")
    page.keyboard.press("Enter")
    second = page.get_by_label("Reservation more")
    expect(second).to_contain_text("(4 h)")

    press(second, "Change")
    dialog.get_by_label("Name").fill("renamed")
    check_page(page, "reservation-form")
    press(dialog, "Save")
    for tile in (page.get_by_label("Reservation renamed"), first):
        press(tile, "Delete")
        press(dialog, "Delete it")
        expect(tile).to_have_count(0)
    expect(hour).to_have_text(free)


def test_a_phones_calendar_across_both_changes_of_the_clocks(campus):
    """The broker takes no reservation so far ahead, so the test answers for it."""

    def answer(route):
        query = parse_qs(urlsplit(route.request.url).query)
        first = datetime.fromisoformat(query["start"][0])
        starts = (first + timedelta(hours=n) for n in range(int(query["hours"][0])))
        route.fulfill(json={"hours": [{"start": at.isoformat(), "count": 2} for at in starts]})

    page = campus.visit("researcher", timezone_id="Europe/Berlin", locale="en-GB", **PHONE)
    page.route("**/v1/capacity/calendar?*", answer)
    grid, dialog = page.get_by_role("grid"), page.get_by_role("dialog")
    for today, hours, label, start in (
        ("2097-10-25T22:00:00Z", 169, "Sun 27 Oct, 02:00 CET", "2097-10-27T01:00:00Z"),
        ("2097-03-29T23:00:00Z", 167, "Sun 31 Mar, 03:00 CEST", "2097-03-31T01:00:00Z"),
    ):
        page.clock.set_fixed_time(today)
        expect(gpus(page).locator(".calendar button")).to_have_count(hours)
        expect(grid.locator("thead th")).to_have_count(7)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        grid.get_by_label(label).tap()
        with page.expect_request(lambda request: request.method == "POST") as sent:
            fill_in(page, "night")
        assert sent.value.post_data_json["start"] == start
        expect(dialog.get_by_role("alert")).to_contain_text("days ahead")
        page.go_back()
        expect(dialog).to_have_count(0)


def test_the_form_to_join_the_line_is_accessible(campus):
    page = gpus(campus.visit("researcher"))
    press(page.get_by_label("Flavor vgpu", exact=True), "Join the line")
    page.get_by_role("dialog").get_by_text("More settings").click()
    check_page(page, "join-the-line")


def test_a_years_usage_begins_with_a_whole_month(campus):
    page = gpus(campus.visit("researcher"))
    with page.expect_response("**/v1/usage?*since=2026-02-01") as usage:
        page.get_by_label("Period").select_option(label="Last 12 months")
    assert usage.value.ok


def test_joining_and_leaving_the_line_and_asking_why(cloud, visit):
    page = gpus(visit("demo"))
    dialog, turn = page.get_by_role("dialog"), page.get_by_label("Waiting server train")
    cloud.operator.call("PUT", "automation", body={"paused": True})
    try:
        press(page.get_by_label(f"Flavor {FLAVOR}", exact=True), "Join the line")
        dialog.get_by_text("More settings").click()
        dialog.get_by_label("Networks").fill(cloud.site.network_id)
        dialog.get_by_label("User data").fill("#!/bin/sh\necho Привет")
        dialog.get_by_label("Name", exact=True).focus()
        fill_in(page, "train", "absent")
        expect(dialog.get_by_role("alert")).to_contain_text("absent")
        dialog.get_by_label("Image").fill(IMAGE)
        press(dialog, "Join the line")
        expect(turn).to_contain_text("Number 1 in line")
        press(turn, "Cancel")
        press(dialog, "Leave it")
        expect(turn).to_have_count(0)
    finally:
        cloud.operator.call("PUT", "automation", body={"paused": False})

    why = page.get_by_role("region", name="Why did my server fail?")
    why.get_by_role("textbox").fill(FLAVOR)
    press(why, "Explain")
    expect(why.get_by_role("heading", name=FLAVOR)).to_be_visible()


def test_an_operators_limit_ends_a_server_that_its_owner_keeps(cloud, visit):
    nova = cloud.sign_in("demo").nova
    flavor, nics = nova.flavors.find(name=FLAVOR), [{"net-id": cloud.site.network_id}]
    server = nova.servers.create("notebook", nova.glance.find_image(IMAGE), flavor, nics=nics)
    operator = visit("admin")
    operator.get_by_role("link", name="Operator").click()
    operator.get_by_role("link", name="Usage").click()
    press(operator, "Add a limit")
    fill_in(operator, "a-day", "demo", FLAVOR, "24", "", "1", "1")
    rule = operator.get_by_role("region", name="Limits").get_by_role("row").filter(has_text="a-day")
    expect(rule).to_contain_text("24 h")

    broker = BrokerClient(cloud.sign_in("demo"))
    cloud.until(lambda: server.id in str(broker.call("GET", "limited-servers")), 90)
    page = gpus(visit("demo"))
    tile = page.get_by_label("Server notebook")
    expect(tile).to_contain_text("It will be shelved")
    press(tile, "I still need it")
    expect(page.get_by_text("Noted that you still need notebook")).to_be_visible()
    with page.expect_response("**/v1/usage?by=server*") as usage:
        page.get_by_label("Group by").select_option("server")
    assert usage.value.ok

    press(rule, "Delete a-day")
    press(operator, "Delete it")
    expect(rule).to_have_count(0)
    server.delete()
