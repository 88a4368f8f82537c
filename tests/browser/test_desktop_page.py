"""The page of one desktop, connected to a real display."""

import re

import pytest
from playwright.sync_api import expect

from nova_gpu.broker.db.shape_tables import DesktopMove
from tests.browser.checks import check_page
from tests.browser.steps import (
    PHONE,
    address_of,
    button,
    poll_now,
    see_it_live,
    stop_the_clock,
    type_and_see_it_arrive,
)
from tests.support import until

pytestmark = pytest.mark.usefixtures("display")

# What is in the top layer is drawn in the order in which it got there, and all else is inert.
IS_ON_TOP = """(toast) => {
    toast.style.pointerEvents = "auto";
    const { x, y, width, height } = toast.getBoundingClientRect();
    return document.elementFromPoint(x + width / 2, y + height / 2) === toast;
}"""
BOXES = """(tools) => tools.filter((tool) => tool.offsetWidth)
    .map((tool) => tool.getBoundingClientRect().toJSON())"""


def connect(campus, **options):
    desktop = campus.give_desktop("student1")
    return see_it_live(campus.visit("student1", address_of(desktop), **options))


def test_the_end_of_a_loan_is_told_with_the_way_to_wake_the_desktop(campus):
    campus.open_pool(spares=1, kind="personal", loan_minutes=30)
    page = connect(campus)
    campus.run(after_minutes=25)
    campus.run(after_minutes=10)
    expect(page.get_by_text("Your loan has ended, so the desktop was put to sleep")).to_be_visible()
    expect(page.get_by_role("button")).to_have_text(["Wake it"])
    check_page(page, "viewer-asleep")
    assert campus.api("student1", "GET", "/desktops")["desktops"][0]["state"] == "shelved"

    with page.expect_response("**/start"):
        button(page, "Wake it").click()
    campus.run()
    see_it_live(page)
    button(page, "Put to sleep").click()
    button(page, "Put it to sleep").click()
    expect(page.get_by_label("Desktop lab")).to_contain_text("It is asleep.")


def test_a_live_move_is_told_while_it_lasts(campus):
    campus.open_pool(spares=1)
    page = connect(campus)
    (desktop,) = campus.api("student1", "GET", "/desktops")["desktops"]
    names = dict.fromkeys(("id", "pool_id", "label", "source", "target", "target_service"), "a")
    for result, count in ((None, 1), ("done", 0)):
        with campus.db.transaction() as session:
            move = DesktopMove(server_id=desktop["server_id"], began_at=1, result=result, **names)
            session.merge(move)
        poll_now(page)
        expect(page.get_by_text("is moving to another GPU")).to_have_count(count)


def test_extending_from_the_warning_shows_the_new_end_and_typing_goes_on(campus, display):
    campus.open_pool(spares=1, loan_minutes=30)
    page = connect(campus)
    page.mouse.click(600, 400)
    campus.run(after_minutes=25)
    poll_now(page)
    expect(page.get_by_text("will be put to sleep at")).to_be_visible()
    check_page(page, "viewer-warning")
    page.mouse.move(600, 400)
    button(page, "Extend").click()
    expect(page.get_by_text("will be put to sleep at")).to_have_count(0)
    expect(page.locator("header")).to_contain_text("Yours until 13:31")
    expect(page.get_by_role("textbox")).to_be_focused()
    page.mouse.move(600, 400)
    type_and_see_it_arrive(page, display)


def test_a_failure_is_seen_in_full_screen_and_over_a_dialog(campus):
    campus.open_pool(spares=1)
    page = connect(campus)
    stop_the_clock(page)
    toast = page.get_by_role("alert").filter(has_text="does not answer")
    button(page, "Full screen").click()
    expect(page.locator(":fullscreen")).to_have_count(1)
    button(page, "More").click()
    campus.down.add("nova")
    button(page, "Open the rescue console").click()
    assert toast.evaluate(IS_ON_TOP)
    button(page, "Close").click()
    expect(page.locator("dialog")).to_have_count(0)
    assert toast.evaluate(IS_ON_TOP)
    assert page.evaluate("Boolean(document.fullscreenElement)")


def test_the_toolbar_is_one_row_fit_for_fingers_and_loses_no_tool(campus):
    campus.open_pool(name="lab-" + "long" * 10, spares=1, loan_minutes=60)
    desktop = campus.give_desktop("student1", "lab-" + "long" * 10)
    every_tool = {"Clipboard", "Ctrl-Alt-Del", "Full screen", "Reconnect", "Release"}
    for options, widths in (({}, [900]), (PHONE, [320, 390, 720, 820, 1100, 1366])):
        page = see_it_live(campus.visit("student1", address_of(desktop), **options))
        for width in widths:
            page.set_viewport_size({"width": width, "height": 800})
            boxes = page.locator("header :is(a, button)").evaluate_all(BOXES)
            assert len({box["top"] for box in boxes}) == 1
            assert min(min(box["width"], box["height"]) for box in boxes) >= 44
            assert max(box["right"] for box in boxes) <= width
            button(page, "More").click()
            expect(page.get_by_role("dialog")).to_be_visible()
            offered = page.get_by_role("button").all_inner_texts()
            assert sorted(name for name in offered if name in every_tool) == sorted(every_tool)
            page.keyboard.press("Escape")
            expect(page.locator("dialog")).to_have_count(0)

    page.set_viewport_size(PHONE["viewport"])
    button(page, "More").tap()
    button(page, "Clipboard").tap()
    expect(page.get_by_role("dialog")).to_have_accessible_name("The desktop's clipboard")


def test_the_viewer_and_its_dialogs_are_accessible(campus):
    campus.open_pool(spares=1, loan_minutes=120)
    page = connect(campus)
    expect(page.get_by_role("note")).to_have_text(re.compile("fps"))
    check_page(page, "viewer")
    for name in ("Clipboard", "More"):
        button(page, name).click()
        expect(page.get_by_role("dialog")).to_be_visible()
        check_page(page, f"viewer-{name.lower()}")
        page.keyboard.press("Escape")
        expect(page.get_by_role("textbox")).to_be_focused()
    for name in ("More", "Restart the desktop", "Cancel"):
        button(page, name).click()
    expect(page.get_by_role("textbox")).to_be_focused()


def test_the_local_clipboard_reaches_the_desktop_only_on_paste(campus, display):
    campus.open_pool(spares=1)
    page = campus.visit("student1")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("navigator.clipboard.writeText('a secret')")
    sent = []
    page.on("websocket", lambda s: s.on("framesent", lambda frame: sent.append(frame)))
    page.goto(f"{campus.url}/{address_of(campus.give_desktop('student1'))}")
    see_it_live(page).evaluate("dispatchEvent(new Event('focus'))")
    page.mouse.click(600, 400)
    type_and_see_it_arrive(page, display)
    # RFB's message of the extended clipboard, whose length is negative, and of the key V.
    clipboard, key_v = b"\6\0\0\0\xff\xff\xff", b"\4\1\0\0\0\0\0v"
    # One tells the desktop what the viewer can do.
    assert b"".join(sent).count(clipboard) == 1

    sent.clear()
    page.keyboard.press("Control+v")
    until(lambda: page.evaluate("0") or key_v in b"".join(sent))
    assert clipboard in b"".join(sent).partition(key_v)[0]


def test_the_next_in_the_queue_gets_the_seat_that_an_operator_takes_back(campus):
    campus.open_pool(maximum=1, spares=1)
    first, second = connect(campus), campus.visit("student2")
    button(second, "Get a desktop").click()
    expect(second.get_by_text("depends on when someone finishes")).to_be_visible()
    campus.api("admin", "POST", f"/desktops/{first.url.rpartition('/')[2]}/destroy", 204)
    campus.run(10)
    expect(first.get_by_text("an operator took it back")).to_be_visible()
    see_it_live(second)
