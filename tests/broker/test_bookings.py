"""A pool's owners book classes, within what the cloud can seat. It has eight cards."""

import base64
import dataclasses
import re

import pytest

from nova_gpu.broker.api.routes import ROUTES
from nova_gpu.broker.db.booking_tables import Booking
from nova_gpu.broker.db.tables import Event, Pool
from nova_gpu.broker.identity import Caller
from tests.broker.fakes import ADMIN, MONDAY, POOL, student
from tests.broker.research import Research
from tests.broker.shaped import Shaped
from tests.broker.test_calendars import NINE, calendar, sample

OWNER = Caller("u200", "student200", "staff", ("member",), "u200", member=True)
COLLEAGUE = dataclasses.replace(OWNER, user_id="u201", user_name="student201", token="u201")
CLASS = {"title": "CAD", "start": "2027-01-05T09:00", "end": "11:00", "seats": 3}
TERM = {"until": "2027-04-06", "except": ["2027-02-15..2027-02-19"]}


class School(Research):
    def add_pool(self, name, **settings):
        body = {**POOL, "name": name, "maximum": 8, "spares": 0, "time_zone": "Europe/Oslo"}
        self.call(ADMIN, "POST", "/pools", 201, json={**body, **settings})

    def book(self, status=201, pool="lab", **facts):
        who = OWNER if pool == "lab" else ADMIN
        answer = self.call(who, "POST", f"/pools/{pool}/bookings", status, json={**CLASS, **facts})
        return answer.get("bookings") or answer["error"]

    def booked(self):
        return self.call(OWNER, "GET", "/pools/lab/bookings")["bookings"]

    def move(self, booking, status=200, series=False, **facts):
        path = f"/pools/lab/bookings/{booking['id']}?series={series}"
        return self.call(OWNER, "PATCH", path, status, json=facts)

    def cancel(self, booking, series=False):
        self.call(OWNER, "DELETE", f"/pools/lab/bookings/{booking['id']}?series={series}", 204)

    def load(self, data, status=200, **options):
        body = {"calendar": base64.b64encode(data).decode(), "seats": 3, **options}
        answer = self.call(OWNER, "POST", "/pools/lab/calendar", status, json=body)
        return answer.get("error") or [each["change"] for each in answer["import"]["bookings"]]

    def attendance(self):
        return self.call(OWNER, "GET", "/pools/lab/attendance")["attendance"]

    def set(self, status=200, **settings):
        answer = self.call(ADMIN, "PATCH", "/pools/lab", status, json=settings)
        return answer.get("error") or answer["pool"]["settings"]


@pytest.fixture
def school(new_world, tmp_path):
    made = new_world(tmp_path, School)
    made.add_pool("lab", owners=[OWNER.user_name], maximum=6)
    made.add_pool("studio")
    return made


def test_a_booked_class_has_its_desktops_ready_and_gives_them_up(school):
    school.book(start="2027-01-04T14:00", end="15:00")
    school.run(after_minutes=40)
    assert school.servers() == []
    school.run(12, after_minutes=5)
    assert school.now < MONDAY + 3600 and school.attendance()["ready"] == 3
    school.run(12, after_minutes=75)
    assert school.servers() == []


def test_the_owner_sees_who_has_a_desktop_and_who_waits(school):
    school.set(maximum=2)
    school.book(start="2027-01-04T13:00", end="15:00", seats=2)
    school.run(12)
    for number in (3, 1, 4, 2):
        school.request(number, "lab")
    found = school.attendance()
    assert [(each["user_name"], each["state"], each["place"]) for each in found["users"]] == [
        ("student4", "waiting", 1),
        ("student2", "waiting", 2),
        ("student1", "ready", None),
        ("student3", "ready", None),
    ]
    assert [each["title"] for each in found["classes"]] == ["CAD"]


def test_tuesdays_in_term_but_not_reading_week(school):
    starts = [each["start"] for each in school.book(repeat=TERM)]
    assert len(starts) == 13 and "2027-02-16T09:00:00+01:00" not in starts
    assert starts[-3:-1] == ["2027-03-23T09:00:00+01:00", "2027-03-30T09:00:00+02:00"]


def test_several_days_of_every_other_week(school):
    made = school.book(repeat={"until": "2027-01-21", "days": "Mon, Thu", "every_weeks": 2})
    assert [each["start"][8:10] for each in made] == ["07", "18", "21"]


def test_one_class_of_a_series_moves_or_goes_and_so_do_the_later_ones(school):
    made = school.book(start="2027-03-02T09:00", repeat={"until": "2027-04-13"})
    school.move(made[0], start="2027-03-04T13:00")
    school.cancel(made[1])
    school.move(made[3], series=True, start="2027-03-24T10:00", end="13:00", seats=5)
    school.cancel(made[5], series=True)
    assert [(b["start"][5:16], b["end"][11:16], b["seats"]) for b in school.booked()] == [
        ("03-04T13:00", "15:00", 3),
        ("03-16T09:00", "11:00", 3),
        ("03-24T10:00", "13:00", 5),
        ("03-31T10:00", "13:00", 5),
    ]
    logged = [(e.action, e.pool) for e in school.rows(Event) if e.actor == OWNER.user_name]
    assert logged == [(a, "lab") for a in ("book", *["change-booking", "cancel-booking"] * 2)]


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"start": "05/01/2027 09:00"}, "such as 2027-01-12T09:00"),
        ({"start": "2027-01-05"}, "a date and a time"),
        ({"start": "2027-01-03T09:00"}, "has passed"),
        ({"start": "2031-01-05T09:00"}, "731 days ahead"),
        ({"start": "2027-03-28T02:30"}, "the clocks change"),
        ({"end": "1:00"}, "must end after it starts"),
        ({"end": "2027-02-05T11:00"}, "7 days at most"),
        ({"repeat": {"until": "2026-03-01"}}, "before the first class"),
        ({"repeat": {"until": "2099-03-01"}}, "731 days at most"),
        ({"repeat": {**TERM, "days": "dienstag"}}, "not a day of the week"),
        ({"repeat": {**TERM, "except": ["2026-02-16"]}}, "is not between"),
        ({"repeat": {**TERM, "except": ["16 Feb"]}}, "is neither"),
    ],
)
def test_a_booking_that_makes_no_sense_is_refused(school, facts, cause):
    assert cause in school.book(400, **facts)["message"]
    assert school.rows(Booking) == []


def test_a_second_click_books_nothing_more(school):
    school.book()
    assert school.book(409)["code"] == "already-booked"


def test_classes_at_one_time_add_up_with_the_timetable_to_the_maximum(school):
    school.set(timetable=["2027-02-02 10:00-12:00 seats=2"])
    school.book(start="2027-02-02T08:00", end="10:30", title="Drawing", seats=2)
    refusal = school.book(409, repeat=TERM)
    assert refusal["code"] == "no-room"
    assert re.search("Tue 2027-02-02 09:00.* needs 7 desktops.* maximum is 6", refusal["message"])
    assert len(school.booked()) == 1
    school.book(start="2027-02-02T10:30", seats=4)
    assert "change those bookings" in school.set(400, maximum=5)["message"]


def test_another_pools_class_takes_the_cards_only_at_its_time(school):
    school.book(pool="studio", seats=6)
    assert "room for 2 (other pools' classes" in school.book(409)["message"]
    (later,) = school.book(start="2027-01-05T11:15", end="13:00")
    school.move(later, 409, start="2027-01-05T10:00")
    assert school.booked() == [later]


def test_another_pools_spares_count_unless_its_timetable_drops_them(school):
    school.add_pool("library", spares=3, timetable=["wed spares=0"])
    assert "room for 5" in school.book(409, seats=6)["message"]
    school.book(start="2027-01-06T09:00", seats=6)


def test_desktops_in_use_now_stand_in_the_way_only_of_a_class_soon(school):
    for number in range(5):
        school.request(number, "studio")
    school.run(12)
    assert (
        "room for 3" in school.book(409, start="2027-01-04T13:30", end="15:00", seats=6)["message"]
    )
    school.book(seats=6)


def test_servers_without_an_end_and_sick_cards_count_but_harvest_servers_do_not(school):
    for flavor in ("vgpu", "vgpu", "batch", "batch", "batch"):
        school.nova.add(flavor)
    school.nova.settle()
    school.nova.broken_cards.add(("b", 3))
    assert "room for 5 on the cards" in school.book(409, seats=6)["message"]
    school.book(seats=5)


def test_reservations_and_classes_refuse_each_other(school):
    def reserve(name, count, day, status):
        times = {"start": f"2027-01-{day}T08:00Z", "end": f"2027-01-{day}T12:00Z"}
        body = {"name": name, "flavor": "vgpu", "count": count, **times}
        school.call(COLLEAGUE, "POST", "/reservations", status, json=body)

    reserve("first", 6, "05", 201)
    assert "room for 2 (reservations keep the room of 6)" in school.book(409)["message"]
    school.book(start="2027-01-12T09:00", seats=6)
    reserve("second", 3, "12", 409)
    reserve("second", 2, "12", 201)


def test_cards_that_can_change_their_shape_count_for_a_class(new_world, tmp_path):
    world = new_world(tmp_path, Shaped)
    world.open_pool(0, flavor="whole", spares=0, maximum=4)
    path = "/pools/lab/bookings"
    refusal = world.call(ADMIN, "POST", path, 409, json=CLASS)["error"]
    assert world.shapes == ["4Q", "4Q"] and "room for 2" in refusal["message"]
    world.call(ADMIN, "POST", path, 201, json={**CLASS, "seats": 2})


def test_a_class_can_shrink_though_the_cloud_has_lost_its_cards(school):
    (made,) = school.book(seats=6)
    school.nova.broken_cards.update((host, n) for host in "ab" for n in range(3))
    school.move(made, seats=4, title="Smaller")
    school.move(made, 409, seats=5)


def test_a_second_import_updates_and_leaves_other_bookings_alone(school):
    data = sample("google")
    school.book()
    assert school.load(data, dry_run=True) == ["added"] * 5 and len(school.booked()) == 1
    assert school.reasons("import-bookings") == []
    school.load(data)
    assert school.load(data.replace(b"@example", b"@new")) == school.load(data) == ["unchanged"] * 5
    edited = data.replace(b"20270413T09", b"20270330T09").replace(b"T140000", b"T150000")
    changes = ["unchanged", "unchanged", "cancelled", "changed", "added", "unchanged"]
    assert school.load(edited) == changes and len(school.booked()) == 6


def test_an_event_that_has_left_its_calendar_is_cancelled_but_not_another_calendars(school):
    days = [f"UID:{day} DTSTART:202703{day}T090000 DURATION:PT1H" for day in (10, 11, 12)]
    named = {"head": "X-WR-CALNAME:Calendar"}
    school.load(calendar(*days[:2], **named))
    assert school.load(calendar(days[0], **named)) == ["unchanged", "cancelled"]
    assert school.load(calendar(days[2], **named)) == ["added"]
    assert school.load(calendar(days[0], **named)) == ["unchanged"]
    assert school.load(calendar(days[2]), replace=True) == ["cancelled", "unchanged"]


def test_a_file_that_cannot_be_read_or_seated_changes_nothing(school):
    school.load(sample("apple"))
    before, stored = school.booked(), [pool.settings for pool in school.rows(Pool)]
    broken = calendar(NINE, "UID:two SUMMARY:Drawing DTSTART:tomorrow")
    assert "'Drawing'" in school.load(broken, 400, replace=True)["message"]
    assert school.load(sample("outlook"), 409, seats=7)["code"] == "no-room"
    assert (school.booked(), [pool.settings for pool in school.rows(Pool)]) == (before, stored)


def test_one_timetable_line_comes_or_goes_and_bookings_stay(school):
    term = "tue 13:00-15:00 2027-01-05..2027-03-23 except 2027-02-16 seats=2"
    school.book()
    school.set(timetable=[term])
    assert school.set(add_timetable=["wed spares=1", term])["timetable"] == [term, "wed spares=1"]
    settings = school.set(remove_timetable=["Wednesday spares = 1"])
    assert settings["timetable"] == [term] and school.set(**settings) == settings
    assert "has no line" in school.set(400, remove_timetable=["thu spares=1"])["message"]
    week = school.call(OWNER, "GET", "/pools/lab/week?day=2027-01-10")["week"]
    assert [
        (each["start"][5:16], each["seats"]) for each in week["bookings"] + week["timetable"]
    ] == [
        ("01-05T09:00", 3),
        ("01-05T13:00", 2),
    ]


def test_a_closing_pool_takes_no_change_until_it_is_reopened(school):
    school.set(kind="floating", loan_minutes=600)
    school.book()
    school.request(1, "lab")
    school.run()
    assert school.call(ADMIN, "POST", "/pools/lab/reopen", 409)["error"]["code"] == "not-closing"
    school.call(ADMIN, "DELETE", "/pools/lab?force=true", 202)
    school.run()
    assert school.desktop(1)["notice"]["reason"] == "pool-closed"
    assert school.set(409, spares=2)["code"] == school.book(409, title="B")["code"] == "pool-closed"
    assert not school.call(ADMIN, "POST", "/pools/lab/reopen")["pool"]["closing"]
    school.run(after_minutes=20)
    desktop = school.desktop(1)
    assert (desktop["state"], desktop["notice"]) == ("ready", None) and desktop["ends_at"]
    assert len(school.booked()) == 1


def test_a_reopened_pool_destroys_no_personal_desktop(school):
    school.add_pool("own", kind="personal")
    school.request(1, "own")
    school.run()
    school.call(ADMIN, "DELETE", "/pools/own?force=true", 202)
    school.run()
    school.run(12, after_minutes=11)
    assert school.desktop(1)["delete_at"]
    school.call(ADMIN, "POST", "/pools/own/reopen")
    school.run(after_minutes=8 * 24 * 60)
    assert (school.desktop(1)["state"], school.desktop(1)["delete_at"]) == ("shelved", None)


def test_a_pools_bookings_go_with_it_but_only_by_force(school):
    school.book()
    assert "1 booking(s)" in school.call(ADMIN, "DELETE", "/pools/lab", 409)["error"]["message"]
    school.call(ADMIN, "DELETE", "/pools/lab?force=true", 202)
    school.run()
    assert school.rows(Booking) == []


def test_an_owner_sees_their_pool_but_not_its_settings_and_a_colleague_sees_neither(school):
    for _ in range(2):
        (pool,) = school.call(OWNER, "GET", "/pools")["pools"]
        assert (pool["name"], pool["may_book"], pool["entitled"]) == ("lab", True, False)
        assert "settings" not in pool and school.call(COLLEAGUE, "GET", "/pools")["pools"] == []
    rights = [school.call(who, "GET", "/rights")["rights"] for who in (OWNER, COLLEAGUE, ADMIN)]
    assert [[name for name in each if each[name]] for each in rights] == [
        ["classes"],
        [],
        ["operator", "help_desk", "classes"],
    ]
    assert "names no user" in school.set(400, owners=["nobody"])["message"]
    school.set(owners=[])
    school.book(403)


def test_an_owner_has_no_more_rights_than_a_colleague_but_for_their_pools_classes(school):
    desktop = school.request(1, "lab")
    school.run()
    (foreign,) = school.book(pool="studio")
    more = set()
    for route in ROUTES:
        for pool in ("lab", "studio") if "{pool}" in route.path else ("",):
            known = {"pool": pool, "desktop": desktop, "booking": foreign["id"]}
            path = re.sub("{(.*?)}", lambda m, k=known: k.get(m[1], "x"), route.path)[3:]
            theirs, others = (
                school.call(who, route.method, path, None, json={}) or {}
                for who in (OWNER, COLLEAGUE)
            )
            codes = [each.get("error", {}).get("code") for each in (theirs, others)]
            if codes[0] != codes[1]:
                more.add((pool, route.method, route.path.removeprefix("/v1/pools/{pool}")))
            elif pool or "{desktop}" in route.path:
                assert codes[0] in ("forbidden", "no-such-pool", "no-such-desktop", "bad-option")
            if "{booking}" in route.path and pool == "lab":
                assert codes[0] == "no-such-booking"
    assert more == {
        *(("lab", "GET", path) for path in ("", "/bookings", "/week", "/attendance")),
        *(("lab", "POST", path) for path in ("/bookings", "/calendar")),
        *(("lab", method, "/bookings/{booking}") for method in ("PATCH", "DELETE")),
    }
    school.call(OWNER, "POST", "/desktops", 403, json={"pool": "lab"})
    assert school.desktop(1)["state"] == "ready" and len(school.rows(Booking)) == 1


def test_an_operators_own_rules_can_end_at_one_pool(new_world, tmp_path):
    (tmp_path / "policy.yaml").write_text(
        """"gpu:pool:manage": "role:admin or (user_id:u200 and 'lab':%(pool_name)s)"\n"""
        """"gpu:desktop:manage": "role:admin or (role:tutor and 'lab':%(pool_name)s)"\n"""
    )
    school = new_world(tmp_path, School)
    desktops = {}
    for name in ("lab", "studio"):
        school.add_pool(name)
        desktops[name] = f"/desktops/{school.request(1, name)}"
    school.run()
    assert [pool["name"] for pool in school.call(OWNER, "GET", "/pools")["pools"]] == ["lab"]
    assert school.call(COLLEAGUE, "GET", "/pools")["pools"] == []
    school.call(OWNER, "PATCH", "/pools/lab", json={"spares": 1})
    school.book()
    school.call(OWNER, "PATCH", "/pools/studio", 403, json={"spares": 1})
    school.call(OWNER, "POST", "/pools", 403, json={**POOL, "name": "new"})
    school.call(OWNER, "DELETE", "/pools/lab?force=true", 403)
    school.call(OWNER, "POST", f"{desktops['lab']}/destroy", 404)
    tutor = dataclasses.replace(student(2), roles=("tutor",))
    school.call(tutor, "POST", f"{desktops['studio']}/destroy", 404)
    school.call(tutor, "POST", f"{desktops['lab']}/destroy", 204)
