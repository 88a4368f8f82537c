"""A lecturer's jobs, in the portal and with the commands."""

import json

import pytest
from playwright.sync_api import expect

from tests.broker.test_calendars import NINE, SAMPLES, calendar
from tests.browser.checks import check_page

ODD = """=SUM(A1) <img src=x> "Ann's" & co"""
BOOKINGS = "/pools/lab/bookings"


@pytest.fixture
def lab(campus):
    settings = {"maximum": 6, "spares": 0, "time_zone": "Europe/Oslo"}
    campus.open_pool(0, owners=["lecturer"], description="Modelling and drawing", **settings)
    return campus


def book(lab, title, start, end, seats, **more):
    body = {"title": title, "start": f"2027-{start}", "end": end, "seats": seats, **more}
    return lab.api("lecturer", "POST", BOOKINGS, 201, json=body)["bookings"]


def starts(lab):
    return [each["start"][5:] for each in lab.api("lecturer", "GET", BOOKINGS)["bookings"]]


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def fill(dialog, **fields):
    for label, value in fields.items():
        dialog.get_by_label(label.replace("_", " "), exact=True).fill(value)


def day(page, name):
    return page.get_by_role("listitem").filter(has=page.get_by_role("heading", name=name))


def test_a_lecturer_books_tuesdays_in_term_but_not_reading_week(lab):
    page = lab.visit("lecturer", timezone_id="America/Los_Angeles")
    page.get_by_role("link", name="Classes").click()
    page.get_by_role("button", name="Book a class on Tue").click()
    form = page.get_by_role("dialog")
    fill(form, Title=ODD, Seats="7")
    form.get_by_label("Repeat").first.select_option("Every week")
    fill(form, Last_day="2027-03-30")
    press(form, "Leave out a break, such as reading week")
    fill(form, Break_1_from="2027-02-15", Break_1_to="2027-02-19")
    press(form, "Book")
    expect(form.get_by_role("alert")).to_contain_text(
        "needs 7 desktops, and the pool's maximum is 6"
    )
    check_page(page, "class-form")
    fill(form, Seats="5")
    press(form, "Book")
    expect(page.get_by_text("Booked 12 classes.")).to_be_visible()
    expect(day(page, "Tue").get_by_role("button", name=ODD)).to_contain_text("09:00\u201311:00")
    assert page.locator("main img").count() == 0
    assert starts(lab)[-1] == "03-30T09:00:00+02:00"
    page.get_by_label("Go to a day").fill("2027-02-16")
    expect(day(page, "16 Feb").get_by_role("button")).to_have_text(["+"])
    press(page, "Next week")
    expect(day(page, "23 Feb")).to_contain_text(ODD)


def test_a_class_is_moved_and_a_series_cancelled_by_keyboard_on_a_phone(lab):
    book(lab, "CAD", "01-05T09:00", "11:00", 3, repeat={"until": "2027-01-26"})
    page = lab.visit("lecturer", "#/classes/lab", viewport={"width": 390, "height": 844})
    day(page, "Tue").get_by_role("button", name="CAD").press("Enter")
    form = page.get_by_role("dialog", name="Change a booking")
    expect(form.get_by_label("Title")).to_be_focused()
    check_page(page, "class-change")
    fill(form, Day="2027-01-07", From="22:00", To="00:00")
    page.keyboard.press("Enter")
    expect(day(page, "Thu")).to_contain_text("22:00\u201324:00")
    expect(day(page, "Fri")).not_to_contain_text("CAD")
    page.get_by_label("Go to a day").fill("2027-01-19")
    day(page, "19 Jan").get_by_role("button", name="CAD").press("Enter")
    form.get_by_label("Also the later classes").press("Space")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Cancel the booking", exact=True).press("Enter")
    expect(page.get_by_text("Cancelled CAD on")).to_be_visible()
    expect(page.get_by_role("button", name="Book a class", exact=True)).to_be_focused()
    assert starts(lab) == ["01-07T22:00:00+01:00", "01-12T09:00:00+01:00"]


def test_a_calendar_is_previewed_and_imported_and_a_bad_one_names_its_event(lab, tmp_path):
    (tmp_path / "bad.ics").write_bytes(calendar(NINE, "UID:2 SUMMARY:<b>Art</b> DTSTART:soon"))
    page = lab.visit("lecturer", "#/classes/lab")
    press(page, "Import a calendar")
    form = page.get_by_role("dialog", name="Import a calendar")
    fill(form, Seats_for_each_class="4")
    form.get_by_label("Calendar file").set_input_files(tmp_path / "bad.ics")
    press(form, "Preview")
    expect(form.get_by_role("alert")).to_contain_text("The event '<b>Art</b>'")
    form.get_by_label("Calendar file").set_input_files(SAMPLES / "google.ics")
    press(form, "Preview")
    preview = page.get_by_role("dialog", name="Import these classes?")
    expect(preview).to_contain_text("5 added")
    check_page(page, "class-import")
    assert starts(lab) == []
    press(preview, "Import")
    expect(day(page, "9 Mar")).to_contain_text("09:00\u201311:00Modelling, part 14 seats")
    assert starts(lab)[1:3] == ["03-23T09:00:00+01:00", "03-30T09:00:00+02:00"]


def test_the_week_shows_the_timetable_and_who_has_a_desktop_and_who_waits(lab):
    lab.change_pool(maximum=3, timetable=["thu 13:00-17:00 seats=3"])
    book(lab, "Solid modelling", "01-04T13:00", "15:00", 3)
    book(
        lab, "Drawing", "01-05T09:00", "11:00", 2, repeat={"until": "2027-03-23", "days": "tue,fri"}
    )
    book(lab, "Rendering workshop", "01-05T14:00", "17:00", 3)
    lab.keystone.add_user(ODD, {"class": ("member",)})
    for user in ("student1", "student2", "student3"):
        lab.give_desktop(user)
    lab.api("student4", "POST", "/desktops", json={"pool": "lab"})
    page = lab.visit("lecturer", "#/classes/lab")
    expect(page.get_by_text("Times are in Europe/Oslo")).to_be_visible()
    expect(day(page, "Thu")).to_contain_text("13:00\u201317:00Timetable3 seats")
    here = page.get_by_role("region", name="Who is here")
    expect(here).to_contain_text("Solid modelling is under way")
    expect(here.get_by_role("row", name="student4")).to_contain_text("Waiting number 1")
    expect(here.get_by_text("Has a desktop")).to_have_count(3)
    check_page(page, "classes")
    lab.api(ODD, "POST", "/desktops", json={"pool": "lab"})
    page.evaluate("dispatchEvent(new Event('online'))")
    expect(here.get_by_role("row", name=ODD)).to_contain_text("Waiting number 2")
    lab.sleep_idle()
    page.evaluate("dispatchEvent(new Event('online'))")
    expect(here.locator(".figures")).to_contain_text("3Asleep")


def test_an_owners_rights_end_at_their_pool_and_an_operator_reopens_any(lab):
    lab.open_pool(0, name="studio", spares=0)
    lab.give_desktop("student1", "studio")
    page = lab.visit("lecturer", "#/classes/studio")
    expect(page.get_by_text("You cannot book a pool named studio")).to_be_visible()
    expect(page.get_by_role("main").get_by_role("link")).to_have_text(["lab"])
    expect(page.get_by_role("link", name="Operator")).to_have_count(0)
    check_page(page, "class-pools")
    lab.api("admin", "DELETE", "/pools/studio?force=true", 202)
    lab.run(1)
    page = lab.visit("admin", "#/classes/studio")
    expect(page.get_by_text("This pool is closing")).to_be_visible()
    press(page, "Reopen")
    expect(page.get_by_text("This pool is closing")).to_have_count(0)
    assert not lab.api("admin", "GET", "/pools/studio")["pool"]["closing"]


def test_the_commands(lab, tmp_path):
    def run(user, *words):
        return json.loads(lab.command(user, *words, "-f", "json"))

    when = "--start", "2027-01-05 9:00", "--end", "11:00", "--seats", "3"
    term = "--until", "2027-01-26", "--except", "2027-01-12"
    made = run("lecturer", "booking", "create", "lab", ODD, *when, *term)
    (moved,) = run("lecturer", "booking", "set", "lab", made[0]["id"], "--start", "13:00")
    assert (moved["title"], moved["end"]) == (ODD, "2027-01-05T15:00:00+01:00")
    lab.command("lecturer", "booking", "delete", "lab", made[1]["id"], "--series")
    assert run("lecturer", "booking", "list", "lab", "--until", "2027-12-31") == [moved]
    assert '"=SUM' not in lab.command("lecturer", "booking", "list", "lab", "-f", "csv")
    assert "gpu:pool:book" in lab.command("student1", "booking", "list", "lab", status=1)

    # A term's export is larger than any other request.
    long = (SAMPLES / "outlook.ics").read_bytes().replace(b"CLASS:", b"X-A:" + b"a" * 400_000)
    (tmp_path / "term.ics").write_bytes(long)
    load = "booking", "import", "lab", str(tmp_path / "term.ics"), "--seats", "2"
    for more, change in ((["--dry-run"], "added"), ([], "added"), ([], "unchanged")):
        assert [each["change"] for each in run("lecturer", *load, *more)] == [change] * 5

    lab.give_desktop("student1")
    assert run("lecturer", "pool", "attendance", "lab")[0]["user_name"] == "student1"
    lab.command("admin", "pool", "delete", "lab", "--force")
    assert run("admin", "pool", "list")[0]["closing"]
    assert "is closing" in lab.command("admin", "pool", "set", "lab", "--spares", "1", status=1)
    assert not run("admin", "pool", "reopen", "lab")["closing"]
    lab.change_pool(timetable=["mon seats=1", "tue seats=1"])
    lines = "--add-timetable", "wed seats=2", "--remove-timetable", "mon seats=1"
    assert run("admin", "pool", "set", "lab", *lines)["timetable"] == ["tue seats=1", "wed seats=2"]
    assert run("admin", "pool", "list", "--long")[0]["time_zone"] == "Europe/Oslo"
