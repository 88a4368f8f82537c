"""A user's home page, and their wait for a desktop."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.campus import sign_in
from tests.browser.checks import check_page
from tests.browser.steps import address_of, button, poll_now
from tests.support import until


def desktops_of(campus, user):
    return campus.api(user, "GET", "/desktops")["desktops"]


def send_twice(page, pattern):
    """Let the broker get each such request twice, as from two tabs or a proxy that retries."""

    def twice(route):
        if route.request.method == "POST":
            assert route.fetch().ok
        route.continue_()

    page.route(pattern, twice)


def test_a_double_click_gets_one_desktop_and_the_next_has_another_title(campus):
    campus.open_pool(per_user=3, spares=2)
    page, posts = campus.visit("student1"), []
    page.on("request", lambda r: r.url.endswith("/desktops") and r.post_data and posts.append(r))
    send_twice(page, "**/v1/desktops")
    for count in (1, 2):
        button(page, "Get a desktop").dblclick()
        page.get_by_role("link", name="← Desktops").click()
        expect(page.get_by_role("link", name="Open")).to_have_count(count)
        assert len(posts) == len(desktops_of(campus, "student1")) == count
    for title in ("lab", "lab 2"):
        expect(page.get_by_role("heading", name=title, exact=True).first).to_be_visible()
    assert {each["title"] for each in desktops_of(campus, "student1")} == {"lab", "lab 2"}


def test_a_double_click_extends_once_and_tells_the_new_end(campus):
    campus.open_pool(spares=1, loan_minutes=60, extensions=3)
    campus.give_desktop("student1")
    page = campus.visit("student1")
    send_twice(page, "**/extend")
    button(page, "Extend").dblclick()
    expect(page.get_by_role("alert")).to_have_text("lab is now yours until 14:01.")
    expect(page.get_by_label("Desktop lab")).to_contain_text("Yours until 14:01")
    assert desktops_of(campus, "student1")[0]["extensions_left"] == 2
    button(page, "Extend").press("Enter")
    expect(page.get_by_label("Desktop lab")).to_contain_text("Yours until 15:01")


def test_a_button_takes_no_press_while_it_works_even_if_its_page_is_redrawn(campus):
    campus.open_pool(spares=1, loan_minutes=60, extensions=3)
    campus.give_desktop("student1")
    page, held = campus.visit("student1"), []
    page.route("**/extend", lambda route: held.append(route))
    button(page, "Extend").press("Enter")
    campus.change_pool(description="Redrawn")
    campus.run(1)
    poll_now(page)
    expect(page.get_by_text("Redrawn")).to_be_visible()
    expect(button(page, "Extend")).to_be_focused()
    expect(button(page, "Extend")).to_be_disabled()
    page.keyboard.press("Enter")
    until(lambda: page.evaluate("0") or held)[0].continue_()
    expect(button(page, "Extend")).to_be_enabled()
    assert len(held) == 1


@pytest.mark.parametrize(
    ("clicks", "answer", "state"),
    [
        (["More", "Restart the desktop"], "Restart it", "starting"),
        (["Put to sleep"], "Put it to sleep", "shelving"),
    ],
)
def test_what_loses_unsaved_work_asks_first(campus, clicks, answer, state):
    campus.open_pool(spares=1, kind="personal")
    campus.give_desktop("student1")
    page = campus.visit("student1")

    def ask():
        for name in clicks:
            button(page, name).click()
        expect(page.get_by_role("dialog")).to_contain_text("unsaved work is lost")
        expect(button(page, "Cancel")).to_be_focused()

    ask()
    page.keyboard.press("Enter")
    expect(button(page, clicks[0])).to_be_enabled()
    assert desktops_of(campus, "student1")[0]["state"] == "ready"
    ask()
    button(page, answer).click()
    until(lambda: page.evaluate("0") or desktops_of(campus, "student1")[0]["state"] == state)


def test_the_queue_gives_its_reason_and_its_wait_and_offers_only_to_leave(campus):
    campus.open_pool(maximum=1, spares=1, loan_minutes=30)
    campus.give_desktop("student1")
    page = campus.visit("student2")
    button(page, "Get a desktop").click()
    wait = r"number 1 in the queue. Every seat is taken. It may take about 3\d minutes, or less"
    expect(page.get_by_text(re.compile(wait))).to_be_visible()
    expect(page.get_by_role("button")).to_have_text(["Leave the queue"])
    check_page(page, "queue")
    button(page, "Leave the queue").click()
    expect(page.get_by_text("You have no desktop yet")).to_be_visible()


def test_waking_in_an_empty_pool_does_not_blame_the_seats(campus):
    campus.open_pool(maximum=1, spares=1, kind="personal")
    desktop = campus.give_desktop("student1")
    campus.api("student1", "DELETE", f"/desktops/{desktop['id']}", 204)
    campus.run()
    # A spare has taken the pool's only seat.
    assert len(campus.spares()) == 1
    page = campus.visit("student1", address_of(desktop))
    expect(page.get_by_text("Your desktop is about to wake. It may take about")).to_be_visible()
    for _ in range(6):
        campus.run(1)
        assert desktops_of(campus, "student1")[0]["waiting_for"] is None


def test_a_page_beyond_ones_rights_leads_home(campus):
    page = campus.visit("student1", "#/operator")
    for address in ("#/operator/pools", "#/help-desk", "#/classes/lab", "#/nothing", "#/%"):
        expect(page).to_have_url(f"{campus.url}/#/")
        expect(page.get_by_role("heading", name="My desktops")).to_be_visible()
        expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(
            ["Desktops", "GPUs"]
        )
        page.goto(f"{campus.url}/{address}")
    expect(page.get_by_role("heading", name="My desktops")).to_be_visible()


def test_home_shows_each_state_of_a_desktop_and_keeps_names_as_text(campus):
    page = campus.visit()
    expect(page.get_by_label("User name")).to_be_focused()
    check_page(page, "sign-in")
    sign_in(page, "tutor")
    expect(page.get_by_text("No pool is open to you")).to_be_visible()
    check_page(page, "home-empty")

    personal = {"kind": "personal", "loan_minutes": 240, "idle_minutes": 0}
    campus.open_pool(name="studio", description="<b>Bold</b> & plain", per_user=2, **personal)
    campus.open_pool(name="cad-lab", maximum=1, loan_minutes=8)
    campus.open_pool(name="render", maximum=1)
    asleep, _ = (campus.give_desktop("tutor", "studio") for _ in range(2))
    campus.give_desktop("tutor", "cad-lab")
    taken = campus.give_desktop("tutor", "render")
    campus.api("tutor", "DELETE", f"/desktops/{asleep['id']}", 204)
    campus.api("admin", "POST", f"/desktops/{taken['id']}/destroy", 204)
    campus.run()
    poll_now(page)
    for title, text in {
        "studio": "It is asleep. Its files are kept. Opening it wakes it.",
        "studio 2": "Yours until 16:",
        "cad-lab": "will be put to sleep at 12:",
        "render": "an operator took it back",
    }.items():
        expect(page.get_by_label(f"Desktop {title}", exact=True)).to_contain_text(text)
    expect(page.get_by_label("Pool studio")).to_contain_text("<b>Bold</b> & plain")
    check_page(page, "home")
    button(page.get_by_label("Desktop studio 2"), "Destroy").click()
    expect(page.get_by_role("dialog")).to_contain_text("with every file on it")
    check_page(page, "home-question")
    button(page, "Destroy it").click()
    expect(page.get_by_label("Desktop studio 2")).to_have_count(0)
