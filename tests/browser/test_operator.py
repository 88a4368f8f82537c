"""The operator's pages, from sign-in to each job's result."""

import csv
import io
import json
import re

from playwright.sync_api import expect

from nova_gpu.broker.api import schemas
from nova_gpu.broker.history import sampling
from tests.browser.checks import check_page
from tests.browser.steps import button, poll_now

ODD = """<img src=x onerror=alert(1)> "O'Neil" & co"""
FORMULA = '=HYPERLINK("x")'
FIRST_CARD = "0000:10:00.0"


def press(scope, name):
    button(scope, name).click()


def part(page, name):
    return page.get_by_role("region", name=name, exact=True)


def row(scope, text):
    return scope.get_by_role("row").filter(has_text=text)


def cell(found, heading):
    return found.locator(f'[data-label="{heading}"]')


def go(page, name):
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_role("link", name=name, exact=True)).to_have_attribute(
        "aria-current", "page"
    )


def check(page, name):
    expect(page.get_by_text("Loading…")).to_have_count(0)
    expect(page.locator("section > .error:not(:empty)")).to_have_count(0)
    check_page(page, name)


def odd_desktop(campus):
    campus.keystone.add_user(ODD, {"class": ("member",)})
    return campus.give_desktop(ODD)


def test_a_cordon_shows_its_reason_and_the_numbers_agree(campus):
    campus.boot("physics", 1)
    page = campus.visit("admin", "#/operator/hosts")
    press(page, f"Cordon gpu-02 {FIRST_CARD}")
    page.get_by_label("Reason").fill(ODD)
    check(page, "operator-cordon")
    press(page, "Cordon it")
    card = page.get_by_label("Host gpu-02").get_by_label(f"Card {FIRST_CARD}")
    expect(card).to_contain_text(ODD)
    expect(card.locator(".slot")).to_have_text("out of service")
    assert ODD in [each["cordon_reason"] for each in campus.api("admin", "GET", "/cards")["cards"]]

    campus.run(1, after_minutes=2)
    go(page, "Overview")
    expect(part(page, "GPUs").locator(".figures .tile")).to_have_text(
        [
            "1 of 7 slots in use",
            "6 free",
            "1 of all 8 out of service",
            "7 of 8 cards in service",
        ]
    )
    expect(cell(row(page, "All kinds"), "In use or free")).to_have_text("7")
    expect(part(page, "GPUs")).to_contain_text(f"{FIRST_CARD} is cordoned: {ODD}")

    page.get_by_role("link", name="gpu-02").click()
    press(page, f"Uncordon gpu-02 {FIRST_CARD}")
    expect(card.locator(".slot")).to_have_text("free")
    expect(page.get_by_label("Host gpu-01")).to_have_count(0)
    assert campus.nova.cordons == {}


def test_a_disabled_host_is_shown_as_disabled_and_none_of_its_slots_as_free(campus):
    campus.nova.disabled.add("gpu-02")
    campus.boot("physics", 4)
    campus.open_pool()
    page = campus.visit("admin", "#/operator")
    expect(part(page, "Desktops")).to_contain_text("Every GPU is in use")
    expect(part(page, "GPUs")).to_contain_text("0 free")
    expect(part(page, "GPUs")).to_contain_text("4 of 8 cards in service")
    go(page, "Hosts and cards")
    host = page.get_by_label("Host gpu-02")
    expect(host.locator(".badge")).to_have_text(["Disabled", *["host disabled"] * 4])
    expect(host.locator(".slot")).to_have_text(["out of service"] * 4)
    page.get_by_label("Only those in trouble").check()
    expect(page.get_by_role("article")).to_have_count(1)
    (listed,) = json.loads(campus.command("admin", "host", "list", "--trouble", "-f", "json"))
    assert (listed["name"], listed["state"], listed["out_of_service"]) == ("gpu-02", "disabled", 4)


def test_a_desktop_in_error_stands_out_and_leads_to_the_help_desk(campus):
    campus.open_pool()
    campus.give_desktop("student1")
    desktop = odd_desktop(campus)
    (server,) = campus.boot("physics")
    campus.nova.change(server, status="ERROR", name="train", fault="<b>Xid 79</b>")
    campus.nova.change(desktop["server_id"], status="ERROR", fault="The guest crashed.")
    campus.run(2)
    page = campus.visit("admin", "#/operator")
    expect(part(page, "Desktops").locator(".tile.bad")).to_have_text("1 of them in error")
    expect(page.get_by_role("link", name=f"{ODD}'s desktop in lab")).to_be_visible()
    go(page, "Pools")
    expect(page.locator("tr.bad .badge.bad")).to_have_text("1 in error")
    go(page, "Hosts and cards")
    expect(page.locator(".slot.desktop")).to_have_text("student1")
    expect(page.locator(".slot.broken")).to_have_count(2)
    expect(page.get_by_text("train: Nova shows it in ERROR. <b>Xid 79</b>")).to_be_visible()
    check(page, "operator-hosts")
    page.get_by_role("link", name=f"Error: {ODD}").click()
    expect(page).to_have_url(re.compile(f"#/help-desk/{desktop['id']}$"))


def test_without_placement_the_rest_works_and_old_numbers_show_their_age(campus):
    campus.open_pool()
    campus.down.add("placement")
    page = campus.visit("admin", "#/operator")
    gpus = part(page, "GPUs")
    expect(gpus).to_contain_text("does not answer")
    expect(part(page, "Desktops")).to_contain_text("1 ready as spares")
    press(page, "Pause automatic actions")
    expect(page.get_by_text("Automatic actions are paused")).to_be_visible()
    assert campus.db.paused()

    campus.down.clear()
    poll_now(page)
    expect(gpus).to_contain_text("1 of 8 slots in use")
    expect(gpus).not_to_contain_text("does not answer")
    campus.down.add("placement")
    campus.set_clock(campus.now + 330)
    for look_again in (poll_now, type(page).reload):
        look_again(page)
        expect(gpus).to_contain_text("What you see is from 5 minutes ago")
        expect(gpus).to_contain_text("1 of 8 slots in use")
        expect(part(page, "Harvesting")).to_contain_text(re.compile("Counted [5-7] minutes ago"))
    press(page, "Resume automatic actions")
    expect(page.get_by_text("Automatic actions are paused")).to_have_count(0)
    assert not campus.db.paused()


def test_a_pool_shows_its_zone_what_its_timetable_wants_and_who_sleeps(campus):
    lines = ["mon 14:00-16:00 seats=3"]
    campus.open_pool(kind="personal", timetable=lines, time_zone="Europe/Oslo", description=ODD)
    campus.api("student1", "DELETE", f"/desktops/{campus.give_desktop('student1')['id']}", 204)
    campus.run()
    page = campus.visit("admin", "#/operator/pools")
    pool = row(page, "lab")
    expect(pool).to_contain_text(f"{ODD} · personal · Europe/Oslo")
    for heading, count in {"In use": "0", "Asleep": "1", "Wanted": "1"}.items():
        expect(cell(pool, heading)).to_have_text(count)
    campus.run(after_minutes=60)
    poll_now(page)
    expect(cell(pool, "Wanted")).to_have_text("3")
    check(page, "operator-pools")
    page.get_by_role("link", name="Week of lab").click()
    expect(page).to_have_url(re.compile("#/classes/lab$"))
    expect(page.get_by_text("14:00").first).to_be_visible()


def test_a_pool_in_use_is_closed_after_two_questions_and_can_be_reopened(campus):
    campus.open_pool()
    campus.give_desktop("student1")
    page = campus.visit("admin", "#/operator/pools")
    press(page, "Close lab")
    press(page, "Close it")
    expect(page.get_by_role("dialog")).to_contain_text("after 7 days asleep these are destroyed")
    assert not campus.pool.closing
    check(page, "operator-close-pool")
    press(page, "Close it anyway")
    expect(row(page, "lab")).to_contain_text("Closing")
    expect(page.get_by_role("button", name="Change lab")).to_have_count(0)
    press(page, "Reopen lab")
    expect(page.get_by_role("button", name="Change lab")).to_be_visible()
    assert campus.give_desktop("student2")["state"] == "ready"


def test_an_operator_makes_a_pool_and_changes_only_what_they_edit(campus):
    page = campus.visit("admin", "#/operator/pools")
    press(page, "New pool")
    form = page.get_by_role("dialog")
    expect(form.locator(".setting")).to_have_count(len(schemas.POOL_FIELDS))
    form.get_by_text("Timetable", exact=True).first.click()
    for label, text in {
        "Name": "cad",
        "Description": ODD,
        "Project": "desktops",
        "Flavor": "vgpu",
        "Image": "debian",
        "Maximum": "3",
        "Entitled projects": "class\n physics\n",
        "Time zone": "Mars/Olympus",
    }.items():
        form.get_by_label(label, exact=True).fill(text)
    press(form, "Create it")
    expect(form.get_by_role("alert")).to_contain_text("is not a time zone")
    check(page, "operator-new-pool")
    form.get_by_label("Time zone").fill("Europe/Oslo")
    press(form, "Create it")
    expect(row(page, "cad")).to_contain_text(ODD)
    assert campus.give_desktop("researcher", "cad")["state"] == "ready"

    before = campus.api("admin", "GET", "/pools/cad")["pool"]["settings"]
    press(page, "Change cad")
    expect(form.get_by_label("Description")).to_have_value(ODD)
    expect(form.get_by_label("Kind")).to_be_disabled()
    campus.api("admin", "PATCH", "/pools/cad", json={"spares": 2})
    form.get_by_label("Maximum").fill("5")
    form.get_by_label("Description").fill("")
    form.get_by_text("More settings").click()
    form.get_by_label("CUDA libraries").select_option("no")
    press(form, "Save")
    expect(cell(row(page, "cad"), "Maximum")).to_have_text("5")
    changes = {"spares": 2, "maximum": 5, "description": "", "cuda_libraries": False}
    assert campus.api("admin", "GET", "/pools/cad")["pool"]["settings"] == {**before, **changes}


def test_hosts_are_paged_and_found_by_whoever_is_on_them(campus):
    campus.nova.hosts = [f"gpu-{number:02}" for number in range(1, 15)]
    campus.open_pool()
    odd_desktop(campus)
    page = campus.visit("admin", "#/operator/hosts")
    names = page.get_by_role("article").get_by_role("heading")
    expect(names).to_have_count(12)
    press(page, "Next")
    expect(names).to_have_text(["gpu-13", "gpu-14"])
    page.get_by_role("searchbox").fill('"o\'neil" <IMG')
    expect(names).to_have_text(["gpu-01"])
    page.reload()
    expect(names).to_have_text(["gpu-01"])
    expect(part(page, "Hosts and cards")).to_contain_text("56 of 56 cards in service")


def test_an_operator_finds_and_ends_another_projects_reservation_and_turn(campus):
    campus.boot("class", 8)
    campus.queue("physics")
    campus.nova.hosts.append("gpu-03")
    campus.reserve("physics", 4, 0.1, 5, name=ODD)
    campus.nova.hosts.append("gpu-04")
    campus.reserve("class", 4, 0.1, 4, name="seminar")
    campus.queue("class", flavor="large")
    page = campus.visit("admin", "#/operator/reservations")
    expect(cell(row(page, ODD), "Project")).to_have_text("physics")
    check(page, "operator-reservations")
    page.get_by_role("searchbox").fill("physics")
    expect(row(page, "seminar")).to_have_count(0)
    press(page, f"Change {ODD}")
    page.get_by_label("Servers").fill("2")
    press(page, "Save")
    expect(row(page, ODD)).to_contain_text(re.compile("2 . vgpu"))
    press(page, f"Delete {ODD}")
    press(page, "Delete it")
    expect(page.get_by_role("button", name=f"Delete {ODD}")).to_have_count(0)
    page.get_by_role("searchbox").fill("large")
    press(page, "Take out class-large")
    press(page, "Take it out")
    expect(row(page, "class-large")).to_have_count(0)
    assert campus.line("class") == []
    (left,) = campus.api("admin", "GET", "/reservations?all=true")["reservations"]
    assert left["name"] == "seminar"


def test_events_are_searched_and_paged_and_exported_as_text(campus):
    with campus.db.transaction() as session:
        for number in range(60):
            campus.db.record(session, "lab", "boot", f"server-{number}", "a spare is wanted")
        campus.db.record(session, None, "note", ODD, "", FORMULA)
    page = campus.visit("admin", "#/operator/events")
    subjects = page.locator('[data-label="Subject"]')
    expect(subjects.first).to_have_text(ODD)
    press(page, "Older")
    expect(subjects).to_have_text([f"server-{number}" for number in range(10, -1, -1)])
    check(page, "operator-events")
    page.get_by_role("searchbox").fill("o'neil hyperlink")
    expect(subjects).to_have_text([ODD])
    page.get_by_label("Until").fill("2027-01-04T11:59")
    expect(page.get_by_text("There is no such event.")).to_be_visible()
    exported = campus.command("admin", "broker", "events", "--search", "o'neil", "-f", "csv")
    (event,) = csv.DictReader(io.StringIO(exported))
    assert (event["subject"], event["actor"]) == (ODD, f"'{FORMULA}")


def test_charts_and_the_command_give_the_same_use_waits_and_refusals(campus):
    campus.open_pool()
    odd_desktop(campus)
    campus.run()
    campus.boot("physics", 8)
    campus.wait(40)
    sampling.sample(campus.broker)
    page = campus.visit("admin", "#/operator")
    for period in ("day", "week", "term"):
        page.get_by_label("Period of the charts").select_option(period)
        steps = json.loads(
            campus.command("admin", "broker", "history", "--period", period, "-f", "json")
        )
        use = page.get_by_role("figure", name="Slots in use")
        expect(use.locator("svg .unknown")).to_have_count(
            {"day": 46, "week": 55, "term": 125}[period]
        )
        expect(use.locator("tbody tr td:nth-child(5)")).to_have_text(
            [f"{step['ordinary']:g}" for step in reversed(steps)]
        )
        expect(use.get_by_role("img")).to_have_accessible_name(re.compile("At most 8 slots"))
        expect(page.get_by_role("figure", name="Waits for a desktop")).to_contain_text("1 login,")
        expect(page.get_by_role("figure", name="Refusals")).to_contain_text("2 got no GPU")
    use.get_by_text("As a table").click()
    check(page, "operator-overview")

    go(page, "Usage")
    page.get_by_label("Group by").select_option("user")
    page.get_by_role("searchbox").fill("o'neil")
    hours = part(page, "GPU-hours")
    expect(cell(hours, "User")).to_have_text([ODD, "Total"])
    expect(cell(hours, "Held")).to_have_text(["0.7", "0.7"])
    press(page, "Add a limit")
    for label, text in {"Name": "a-day", "Project": "physics", "Longest, in hours": "48"}.items():
        page.get_by_role("dialog").get_by_label(label, exact=True).fill(text)
    press(page, "Add it")
    expect(cell(row(page, "a-day"), "Project")).to_have_text("physics")
    check(page, "operator-usage")
