"""The portal while the network or a service behind it is out, and afterwards."""

import re

from playwright.sync_api import expect

from tests.browser.checks import check_page
from tests.browser.steps import (
    Tunnels,
    address_of,
    button,
    hurry_until,
    poll_now,
    see_it_live,
    stop_the_clock,
)


def connect_through_tunnels(campus):
    campus.open_pool(spares=1)
    desktop = campus.give_desktop("student1")
    page = campus.visit("student1")
    tunnels = Tunnels(page)
    page.goto(f"{campus.url}/?#/desktop/{desktop['id']}")
    return see_it_live(page), tunnels


def see_it_reconnect(page, tunnels, count):
    hurry_until(page, lambda: len(tunnels.opened) > count)
    see_it_live(page)


def test_the_viewer_keeps_reconnecting_through_drops_and_failed_tickets(campus, display):
    page, tunnels = connect_through_tunnels(campus)
    for _ in range(5):
        count = len(tunnels.opened)
        tunnels.drop()
        see_it_reconnect(page, tunnels, count)

    refused, count = [], len(tunnels.opened)
    page.route("**/connections", lambda route: refused.append(route.abort()))
    tunnels.drop()
    hurry_until(page, lambda: len(refused) >= 5)
    expect(page.get_by_text("The portal does not answer. This page keeps trying.")).to_be_visible()
    check_page(page, "viewer-reconnecting")
    page.unroute("**/connections")
    see_it_reconnect(page, tunnels, count)


def test_a_silent_drop_is_told_within_three_seconds_and_then_mended(campus, display):
    page, tunnels = connect_through_tunnels(campus)
    hint = page.get_by_role("alert").filter(has_text="What you type may not arrive")
    stop_the_clock(page)
    # A new report shows that the gateway has been heard since.
    page.get_by_role("note").evaluate("(note) => note.textContent = ''")
    expect(page.get_by_role("note")).to_contain_text("fps")
    expect(hint).to_have_count(0)
    tunnels.is_silent = True
    page.clock.run_for(2500)
    expect(hint).to_have_count(0)
    page.clock.run_for(600)
    expect(hint).to_be_visible()

    count = len(tunnels.opened)
    page.clock.run_for(12500)
    expect(page.get_by_text("Reconnecting…")).to_be_visible()
    tunnels.is_silent = False
    page.clock.resume()
    see_it_reconnect(page, tunnels, count)
    expect(hint).to_have_count(0)


def test_going_home_during_an_outage_recovers_by_itself(campus):
    campus.open_pool(maximum=0)
    desktop = campus.api("student1", "POST", "/desktops", json={"pool": "lab"})["desktop"]
    page = campus.visit("student1", address_of(desktop))
    expect(button(page, "Leave the queue")).to_be_visible()
    page.route("**/*", lambda route: route.abort())
    page.get_by_role("link", name="← Desktops").click()
    expect(page.locator(".waiting")).to_contain_text("does not answer. This page keeps trying.")
    page.unroute("**/*")
    hurry_until(page, page.get_by_label("Desktop lab").is_visible)


def test_home_loads_by_itself_once_keystone_is_back(campus):
    campus.open_pool()
    page = campus.visit("student1")
    expect(page.get_by_label("Pool lab")).to_be_visible()
    campus.down.add("keystone")
    page.reload()
    expect(page.get_by_text("A service behind the portal does not answer")).to_be_visible()
    check_page(page, "outage")
    campus.down.clear()
    hurry_until(page, page.get_by_label("Pool lab").is_visible)


def test_an_open_page_keeps_what_it_has_with_its_age(campus):
    campus.open_pool()
    page = campus.visit("student1")

    def see_it_kept(kept):
        expect(page.get_by_label(kept, exact=True)).to_be_visible()
        campus.down.add("keystone")
        poll_now(page)
        expect(page.get_by_text("This page keeps trying").first).to_be_visible()
        page.clock.fast_forward("10:00")
        expect(page.get_by_text(re.compile(r"is from 1\d minutes ago")).first).to_be_visible()
        expect(page.get_by_label(kept, exact=True)).to_be_visible()
        campus.down.clear()
        hurry_until(page, lambda: not page.get_by_text("This page keeps trying").count())

    see_it_kept("Pool lab")
    page.get_by_role("link", name="GPUs").click()
    expect(page.get_by_role("grid")).to_be_visible()
    check_page(page, "gpus")
    see_it_kept("Flavor vgpu")
