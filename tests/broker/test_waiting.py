"""What a user is told of their wait, and requests that arrive twice."""

from tests.broker.fakes import student


def told(world, number):
    desktop = world.desktop(number)
    return desktop["place"], desktop["waiting_for"], desktop["wait_minutes"]


def test_each_place_in_the_queue_waits_for_another_loan_to_end(world):
    world.open_pool(maximum=2, spares=2, loan_minutes=120, idle_minutes=0)
    world.request(1)
    world.run(1, after_minutes=30)
    for number in (2, 3, 4, 5):
        world.request(number)
    assert told(world, 1) == (None, None, None)
    # Each includes a boot, which here takes as long as the one round since the first request.
    assert [told(world, number) for number in (3, 4, 5)] == [
        (1, "maximum", 90),
        (2, "maximum", 121),
        (3, "maximum", None),
    ]
    world.act(1, "extend")
    assert [told(world, number)[2] for number in (3, 4)] == [121, 150]


def test_only_those_beyond_the_seats_are_told_that_all_are_taken(world):
    world.open_pool(maximum=1, spares=0)
    world.request(1)
    world.request(2)
    world.run(1)
    assert told(world, 1) == (1, None, 2)
    assert told(world, 2) == (2, "maximum", None)


def test_a_repeated_extension_succeeds_even_if_it_was_the_last(world):
    world.open_pool(spares=1, loan_minutes=60, extensions=1)
    world.db.clock.now += 0.7
    world.request(1)
    seen = world.desktop(1)["ends_at"]
    first, second = (world.act(1, "extend", ends_at=seen)["desktop"] for _ in range(2))
    assert seen < first["ends_at"] == second["ends_at"]
    assert world.act(1, "extend", 409, ends_at=first["ends_at"])


def test_an_extension_with_an_unreadable_end_changes_nothing(world):
    world.open_pool(spares=1, loan_minutes=60)
    world.request(1)
    world.act(1, "extend", 400, ends_at="soon")
    assert world.desktop(1)["extensions_left"] == 1


def test_a_title_that_has_come_free_is_used_again(world):
    world.open_pool(spares=0, per_user=3)
    first, _ = world.request(1), world.request(1)
    world.call(student(1), "DELETE", f"/desktops/{first}", 204)
    world.request(1)
    world.request(1)
    assert sorted(each["title"] for each in world.desktops(1)) == ["lab", "lab 2", "lab 3"]
