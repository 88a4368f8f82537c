"""A pool's hook fails in a guest, and its user is told so in the browser."""

import contextlib
import dataclasses

import pytest
from playwright.sync_api import expect

from nova_gpu.broker.pools import hooks
from nova_gpu.broker.service import Broker
from tests.broker.hook_rig import Guests
from tests.browser.checks import check_page
from tests.display.hook_rig import HOOK

FAILED = "Your files could not be connected to this desktop. They are not lost."
WITHOUT_FILES = "Your files are not connected."


@pytest.fixture
def guests(campus, display, monkeypatch):
    """The hook's service runs in these, and the campus's display stands in for theirs."""
    fields = {each.name: getattr(campus.broker, each.name) for each in dataclasses.fields(Broker)}
    ask = hooks._ask
    monkeypatch.setattr(hooks, "_ask", lambda _, *rest: ask(Broker(**fields), *rest))
    with contextlib.ExitStack() as stack:
        yield Guests(campus, stack, monkeypatch)


def test_a_user_whose_home_is_not_mounted_is_told_and_chooses(campus, guests):
    def reaches(hook):
        def is_so():
            desktops = campus.api("student1", "GET", "/desktops")["desktops"]
            return [each["hook"] for each in desktops] == [hook]

        guests.run_until(is_so)

    def choose(label):
        with page.expect_response("**/hook") as answer:
            page.get_by_role("button", name=label).click()
        assert answer.value.ok

    campus.open_pool(0, handover_hook=HOOK, maximum=1)
    guests.run_until(lambda: [each.stage for each in campus.spares()] == ["ready"])
    (guest,) = guests.by_id.values()
    guest.fail_hook()
    guest.hold_hook()
    page = campus.visit("student1")
    page.get_by_role("button", name="Get a desktop").click()
    expect(page.get_by_text("Your files are being connected.")).to_be_visible()
    guest.let_hook_end()
    reaches("failed")
    expect(page.get_by_text(FAILED)).to_be_visible()
    assert "file server" not in page.content()
    check_page(page, "viewer-without-files")

    page.reload()  # Opening it does not restart it, as it would another that is broken.
    choose("Try again")
    reaches("failed")
    expect(page.get_by_text(FAILED)).to_be_visible()
    campus.command("student1", "desktop", "start", "--hook", "retry", "lab")
    reaches("failed")
    assert guest.runs == ["student1"] * 3 and not guest.is_open and not campus.reasons("start")

    choose("Go on without my files")
    reaches("skipped")
    expect(page.locator(".live")).to_be_visible()
    expect(page.get_by_text(WITHOUT_FILES)).to_be_visible()
    page.goto(f"{campus.url}/#/")
    expect(page.get_by_role("article").get_by_text(WITHOUT_FILES)).to_be_visible()
    events = campus.api("admin", "GET", "/events")["events"]
    causes = [each["reason"] for each in events if each["action"] == "hook-failed"]
    assert len(causes) == 3 and "status 32: the file server is <b>down" in causes[0]
