"""What a user does in many of the browser tests, and a network that can fail them."""

import os

from playwright.sync_api import expect

from tests.support import until

PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def poll_now(page):
    page.evaluate("dispatchEvent(new Event('online'))")


def see_it_live(page):
    expect(page.locator(".live")).to_be_visible()
    return page


def address_of(desktop):
    return f"#/desktop/{desktop['id']}"


def type_and_see_it_arrive(page, display):
    """Type without first clicking on the desktop."""
    name = os.urandom(4).hex()
    page.keyboard.press("Control+u")
    page.keyboard.type(f"touch {name}\n", delay=10)
    until(lambda: page.evaluate("0") or (display.home / name).exists())


def stop_the_clock(page):
    """From here the page's time passes only on command."""
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 600)


def hurry_until(page, condition):
    """Run the page's timers early until the condition holds."""
    until(lambda: condition() or page.clock.fast_forward(2500))


class Tunnels:
    """The page's WebSockets. While it `is_silent` they stay open, and carry nothing to the page."""

    def __init__(self, page):
        self.opened, self.is_silent = [], False
        page.route_web_socket("**/tunnel?*", self._relay)

    def _relay(self, socket):
        gateway = socket.connect_to_server()
        gateway.on_message(lambda message: self.is_silent or socket.send(message))
        self.opened.append((socket, gateway))

    def drop(self):
        for end in self.opened[-1]:
            end.close()
