from nova_gpu.model.floors import binding
from nova_gpu.planner import floors
from nova_gpu.planner.claims import PlanSettings
from nova_gpu.planner.inventory import Footprint, MeasuredDurations
from nova_gpu.planner.reservations import Booking, Bookings, ReservationSettings, Stock


def test_every_owner_on_a_host_of_many_slots_can_boot():
    slot = Footprint("card", {}, 1, {"a": ["card"]})
    wanted = [Booking(str(key), key, slot, 1, 10, 9000) for key in range(10, 42)]
    bookings = Bookings(Stock({"a": {"card": 32}}), wanted, ReservationSettings(), 20)
    near = bookings.near(MeasuredDurations(), PlanSettings())
    found = floors.of_hosts(bookings, near, bookings.calendar, {}, {})["a"]
    assert [binding(found, each.key, 20).amounts for each in wanted] == [{}] * 32
    assert binding(found, 99, 20).amounts == {"card": 32}
