"""Sign-ins that end or change hands, and tabs in different projects."""

import pytest
from playwright.sync_api import expect

from tests.browser.campus import sign_in
from tests.browser.checks import check_page
from tests.browser.steps import Tunnels, address_of, button, hurry_until, poll_now, see_it_live

ENDED = "Your sign-in has ended. Sign in again to carry on."
FROM_PAGE = {"X-Nova-Gpu-Portal": "1"}


def another_tab(campus, page, address=""):
    tab = page.context.new_page()
    tab.goto(f"{campus.url}/{address}")
    return tab


@pytest.fixture
def two_desktops(campus):
    """The tutor's, each in a pool that is open to only one of their projects."""
    for project in ("class", "physics"):
        settings = {"entitled_projects": [project], "loan_minutes": 60, "extensions": 2}
        campus.open_pool(name=f"{project}-lab", spares=1, **settings)
    return [
        campus.api("tutor", "POST", "/desktops", project=each, json={"pool": f"{each}-lab"})
        for each in ("class", "physics")
    ]


@pytest.mark.parametrize("newcomer", ["student2", "admin"])
def test_another_user_who_signs_in_on_a_viewers_tab_gets_their_home(campus, display, newcomer):
    campus.open_pool(spares=1)
    desktop = campus.give_desktop("student1")
    page = see_it_live(campus.visit("student1", address_of(desktop)))
    button(another_tab(campus, page), "Sign out").click()
    expect(page.locator("main.sign-in")).to_contain_text(ENDED)
    sign_in(page, newcomer)
    expect(page.get_by_text("You have no desktop yet")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)

    page.goto(f"{campus.url}/{address_of(desktop)}")
    expect(page.get_by_text("You have no such desktop.")).to_be_visible()
    expect(button(page, "Sign out")).to_be_visible()


def test_a_tab_follows_a_sign_in_elsewhere_and_never_acts_as_another_user(campus):
    campus.open_pool(spares=1)
    page = campus.visit("student1")
    expect(page.get_by_label("Pool lab")).to_be_visible()

    def sign_in_elsewhere(user):
        body = {"user": user, "password": "secret"}
        assert page.request.post(f"{campus.url}/portal/session", data=body, headers=FROM_PAGE).ok

    sign_in_elsewhere("student1")
    campus.change_pool(description="Still followed")
    campus.run(1)
    poll_now(page)
    expect(page.get_by_text("Still followed")).to_be_visible()

    # The click is under way as the other user signs in.
    def change_hands(route):
        if route.request.method == "POST":
            sign_in_elsewhere("student2")
        route.continue_()

    page.route("**/v1/desktops", change_hands)
    button(page, "Get a desktop").click()
    expect(page.locator("header")).to_contain_text("student2")
    assert campus.api("admin", "GET", "/desktops?all=true")["desktops"] == []


def test_acting_after_the_sign_in_has_expired_leads_to_signing_in_and_back(campus):
    page = campus.visit("tutor", "#/gpus")
    expect(page.get_by_role("grid")).to_be_visible()

    def expire(route):
        campus.expire("tutor")
        route.continue_()

    page.route("**/portal/session", expire, times=1)
    page.get_by_label("Project").select_option("physics")
    expect(page.get_by_text(ENDED)).to_have_count(1)
    sign_in(page, "tutor")
    expect(page.get_by_role("grid")).to_be_visible()


def test_a_sign_in_that_only_the_api_refuses_leads_to_the_form(campus):
    page = campus.visit("student1")
    expect(page.get_by_role("heading", name="My desktops")).to_be_visible()
    error = {"code": "not-signed-in", "message": "sign in, or send a valid X-Auth-Token"}
    page.route("**/v1/**", lambda route: route.fulfill(status=401, json={"error": error}))
    poll_now(page)
    expect(page.locator("main.sign-in")).to_contain_text(ENDED)


def test_a_live_desktop_outlasts_the_sign_in_and_offers_to_renew_it(campus, display):
    campus.open_pool(spares=1)
    page = see_it_live(campus.visit("student1", address_of(campus.give_desktop("student1"))))
    campus.expire("student1")
    button(page, "More").click()
    button(page, "Open the rescue console").click()
    expect(page.get_by_role("dialog", name="Sign in")).to_contain_text(ENDED)
    expect(page.get_by_text("X-Auth-Token")).to_have_count(0)
    check_page(page, "viewer-sign-in")
    see_it_live(page)
    with page.expect_websocket():
        sign_in(page, "student1")
    see_it_live(page)


def test_desktops_of_two_projects_work_from_one_page_and_from_two_tabs(
    campus, display, two_desktops
):
    home = campus.visit("tutor")
    for project in ("class", "physics"):
        tile = home.get_by_label(f"Desktop {project}-lab")
        expect(tile).to_contain_text(f"Project {project}")
        button(tile, "Extend").click()
        expect(tile).to_contain_text("Yours until 14:")
    expect(home.get_by_label("Project", exact=True)).to_have_value("class")

    tabs = {}
    for made in two_desktops:
        tab = home.context.new_page()
        tabs[tab] = Tunnels(tab)
        tab.goto(f"{campus.url}/{address_of(made['desktop'])}")
        see_it_live(tab)
    for tab, tunnels in tabs.items():
        count = len(tunnels.opened)
        tunnels.drop()
        hurry_until(tab, lambda tunnels=tunnels, count=count: len(tunnels.opened) > count)
        see_it_live(tab)

    other = another_tab(campus, home)
    other.get_by_label("Project", exact=True).select_option("physics")
    expect(other.get_by_label("Pool physics-lab")).to_be_visible()
    with home.expect_response("**/v1/pools") as pools:
        poll_now(home)
    assert [pool["name"] for pool in pools.value.json()["pools"]] == ["class-lab"]


def test_a_tabs_token_gives_no_more_than_its_sign_in(campus, two_desktops):
    def ask(page, path, sealed=None, **body):
        headers = {**FROM_PAGE, **({"X-Nova-Gpu-Sealed-Token": sealed} if sealed else {})}
        options = {"method": "POST", "data": body} if body else {}
        answer = page.request.fetch(campus.url + path, headers=headers, **options).json()
        return answer["error"]["code"] if "error" in answer else answer

    tutor, student, nobody = campus.visit("tutor"), campus.visit("student1"), campus.visit()
    tokens, user_id = "/portal/session/tokens", campus.keystone.user_id
    assert ask(student, tokens, user_id=user_id("student1"), project_id="physics") == "not-entitled"
    assert ask(student, tokens, user_id=user_id("tutor"), project_id="class") == "other-user"
    assert ask(nobody, tokens, user_id=user_id("tutor"), project_id="class") == "not-signed-in"
    sealed = ask(tutor, tokens, user_id=user_id("tutor"), project_id="physics")["sealed_token"]
    assert not any(token in sealed for token in campus.keystone.tokens)

    connections = f"/v1/desktops/{two_desktops[1]['desktop']['id']}/connections"
    assert ask(tutor, connections, kind="gateway") == "not-entitled"
    assert "connection" in ask(tutor, connections, sealed, kind="gateway")
    assert ask(student, connections, sealed, kind="gateway") == "signed-in-anew"
    assert ask(nobody, connections, sealed, kind="gateway") == "not-signed-in"
    button(tutor, "Sign out").click()
    expect(tutor.get_by_label("User name")).to_be_visible()
    assert ask(tutor, connections, sealed, kind="gateway") == "not-signed-in"
