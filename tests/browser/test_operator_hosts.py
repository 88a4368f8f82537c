"""Draining a host and changing a card's shape, from the operator's page."""

from playwright.sync_api import expect

from nova_gpu.clients.cards import CardUse
from tests.broker import moving, shaped
from tests.browser import campus_cloud
from tests.browser.steps import button, poll_now
from tests.browser.test_operator import ODD, check, press


class Moving(moving.Nova, campus_cloud.Nova):
    pass


class Shaped(shaped.Nova, campus_cloud.Nova):
    def card_uses(self, hosts):
        (host,) = hosts
        return [
            CardUse(
                host,
                card,
                self.used(address),
                {each.id: each.name for each in self.on("a") if self.cards[each.id] == address},
            )
            for address, card in host.cards.items()
        ]


def test_a_host_is_drained_after_a_dry_run_and_returned(new_campus):
    campus = new_campus(Moving)
    server = campus.nova.put("gpu-01", name=ODD)
    campus.reserve("class", 5, 2, 3, name="seminar")
    page = campus.visit("admin", "#/operator/hosts")
    press(page, "Drain gpu-01")
    form = page.get_by_role("dialog")
    expect(form).to_contain_text(f"{ODD} (server) is shelved after notice")
    expect(form).to_contain_text("It breaks the reservation seminar")
    form.get_by_label("Reason").fill(ODD)
    check(page, "operator-dry-run")
    press(form, "Drain it")
    expect(form.get_by_label("Break these reservations")).to_be_focused()
    assert campus.nova.disabled == {}

    form.get_by_label("Break these reservations").check()
    press(form, "Drain it")
    drain, host = page.get_by_label("Drain of gpu-01"), page.get_by_label("Host gpu-01")
    expect(drain).to_contain_text("0 of 1 server done")
    expect(drain).to_contain_text(ODD)
    expect(host).to_contain_text("Disabled")
    campus.wait(40, 10)
    campus.run(8)
    poll_now(page)
    expect(drain).to_contain_text("1 of 1 server done")
    expect(host).to_contain_text("Drained")
    assert campus.status(server) == "SHELVED_OFFLOADED"
    drain.get_by_text("Its servers").click()
    check(page, "operator-drain")

    campus.nova.silent.add("gpu-01")
    press(page, "Return gpu-01")
    expect(form).to_contain_text("agent")
    press(form, "Cancel")
    campus.nova.silent.clear()
    press(page, "Return gpu-01")
    expect(host.locator(".slot")).to_have_text(["free"] * 4)
    expect(button(page, "Drain gpu-01")).to_be_visible()
    campus.run()
    poll_now(page)
    expect(drain).to_contain_text("Returned")
    assert (campus.nova.disabled, campus.status(server)) == ({}, "ACTIVE")


def test_a_card_tells_what_it_could_become_and_takes_the_shape_that_is_chosen(new_campus):
    campus = new_campus(Shaped)
    page = campus.visit("admin", "#/operator/hosts")
    card = page.get_by_role("group", name=f"Card {shaped.FIRST}")

    def choose(label):
        press(card, f"Change shape a {shaped.FIRST}")
        page.get_by_label("Shape", exact=True).select_option(label=label)
        press(page, "Save")

    expect(card).to_contain_text("Its shape is 4Q. It could become 16Q: in a few minutes")
    choose("16Q")
    expect(card).to_contain_text("It is to become 16Q.")
    campus.run(2, after_minutes=1)
    poll_now(page)
    expect(card).to_contain_text("It is becoming 16Q. That should be done by Mon 4 Jan, 12:0")
    expect(card.locator(".badge")).to_have_text("changing")
    check(page, "operator-shapes")
    campus.wait(4, 1)
    poll_now(page)
    expect(card).to_contain_text("Its shape is 16Q.")
    expect(card).to_contain_text("An operator chose its shape.")
    expect(card.locator(".slot")).to_have_text(["free"])
    listed = campus.api("admin", "GET", "/cards")["cards"][0]
    assert (listed["shape"], listed["could_become"], listed["change"]) == ("16Q", ["4Q"], None)
    choose("Follow demand")
    expect(card).not_to_contain_text("An operator chose")
