"""The rules, as the monitor applies them over time and across restarts."""

import threading
import time

import pytest

from nova_gpu import discovery
from nova_gpu.demo.sysfs import A10
from nova_gpu.errors import UsageError
from nova_gpu.model import reading as q
from nova_gpu.model.card import Host, Hypervisor
from nova_gpu.model.reading import Reading, Xid
from nova_gpu.telemetry.source import Settings, usual_sources
from nova_gpu.telemetry.sources.sysfs import SysfsSource
from nova_gpu.telemetry.store import Store
from tests.support import cards_in
from tests.telemetry.rig import CARD, Given, Series, monitor_of

WELL = {q.TEMPERATURE: 60, q.TEMPERATURE_LIMIT: 90, q.UNCORRECTED: 0}


class Card:
    def __init__(self, state):
        self.state, self.source, self.now = state, Given(), 0.0
        self.restart()

    def restart(self, boot="first"):
        options = {"store": Store(self.state), "clock": lambda: self.now, "boot_id": lambda: boot}
        self.monitor = monitor_of(self.source, **options)

    def poll(self, changes=None, seconds=0, uuid="GPU-1", xid=None):
        """Poll every 30 s for so long. Returns the faults."""
        self.source.readings = [Reading(CARD, q.known({**WELL, **(changes or {})}), uuid=uuid)]
        self.source.xids = [xid] if xid else []
        for _ in range(seconds // 30 + 1):
            self.now += 30
            self.monitor.poll()
        return self.monitor.faults("", CARD)

    def recover(self):
        self.monitor.recover("node", CARD)


@pytest.fixture
def card(tmp_path):
    return Card(tmp_path / "state/health.json")


@pytest.mark.parametrize("number", [48, 64, 74, 79, 95, 119, 120, 145])
def test_a_fatal_xid_holds_until_it_is_recovered(card, number):
    assert card.poll(xid=Xid(CARD, number)) == (f"xid-{number}",)
    card.restart()
    assert card.poll(seconds=900) == (f"xid-{number}",)
    card.recover()
    card.restart()
    assert card.poll() == ()


@pytest.mark.parametrize(
    "xid", [*(Xid(CARD, n) for n in (13, 31, 43, 45, 63, 92, 94, 109, 999)), Xid(CARD, 145, True)]
)
def test_other_xids_are_only_counted(card, xid):
    assert card.poll(xid=xid) == ()
    assert Series.of(card.monitor).value("xid_events_total", xid=str(xid.number)) == 1


def test_after_a_reboot_good_readings_bring_it_back_and_silence_does_not(card):
    card.poll(xid=Xid(CARD, 79))
    card.restart(boot="second")
    assert card.poll(dict.fromkeys(WELL), seconds=900) == ("xid-79",)
    assert card.poll(seconds=570) == ("xid-79",)
    assert card.poll() == ()


def test_uncorrected_errors_that_were_recovered_do_not_count_again(card):
    assert card.poll({q.UNCORRECTED: 2}) == ("uncorrectable-ecc",)
    card.recover()
    card.restart()
    assert card.poll({q.UNCORRECTED: 2}) == ()
    assert card.poll({q.UNCORRECTED: 1}) == ("uncorrectable-ecc",)
    assert card.poll(seconds=900) == ("uncorrectable-ecc",)


def test_a_fault_that_is_still_there_needs_another_card(card):
    card.poll({q.REMAP_FAILED: 1})
    with pytest.raises(UsageError, match="replace the card"):
        card.recover()
    assert card.poll(uuid="GPU-2") == ()


@pytest.mark.parametrize(
    "hot",
    [
        {q.TEMPERATURE: 90},
        {q.TEMPERATURE: 95, q.TEMPERATURE_LIMIT: None},
        {q.THERMAL_SLOWDOWN: 1},
        {q.HOTSPOT: 110, q.HOTSPOT_LIMIT: 110},
    ],
)
def test_only_lasting_heat_is_a_fault(card, hot):
    for _ in range(3):
        assert (card.poll(hot, seconds=270), card.poll()) == ((), ())
    assert card.poll(hot, seconds=300) == ("overheating",)


def test_a_card_around_its_limit_does_not_flap(card):
    card.poll({q.TEMPERATURE: 91}, seconds=300)
    with pytest.raises(UsageError, match="still there"):
        card.recover()
    for degrees, seconds in ((88, 900), (60, 570), (91, 0), (60, 570)):
        assert card.poll({q.TEMPERATURE: degrees}, seconds) == ("overheating",)
    assert card.poll() == ()


def test_two_hot_readings_around_an_outage_are_not_lasting_heat(card):
    card.poll({q.TEMPERATURE: 91})
    card.poll(dict.fromkeys(WELL), seconds=600)
    assert card.poll({q.TEMPERATURE: 91}) == ()


def test_a_failing_source_changes_no_health_and_leaves_no_old_values(card, caplog):
    card.poll(xid=Xid("0000:af:00.0", 79))
    card.source.before = lambda: 1 / 0
    assert card.poll(seconds=900) == ()
    series = Series.of(card.monitor)
    assert (series.value("source_up"), series.all("temperature_celsius")) == (0, [])
    assert series.value("sick", address="0000:af:00.0") == 1
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert sum("ZeroDivisionError" in text for text in warnings) == 1


def test_a_fault_does_not_wait_for_a_slow_source():
    log = Given()
    log.xids = [Xid(CARD, 79)]
    seen = []
    slow = Given(before=lambda: seen.append(monitor.faults_changed.wait(50)))
    monitor = monitor_of(slow, log)
    monitor.poll()
    assert seen == [True]


def test_a_hung_source_keeps_one_thread_and_loses_no_xid():
    freed = threading.Event()
    hung = Given(before=freed.wait)
    hung.xids = [Xid(CARD, 79)]
    monitor = monitor_of(hung, timeout_s=0.05)
    for _ in range(3):
        monitor.poll()
    assert (hung.calls, Series.of(monitor).value("source_up")) == (1, 0)
    threads = [thread for thread in threading.enumerate() if thread.name == "source0"]
    freed.set()
    for thread in threads:
        thread.join()
    monitor.poll()
    assert monitor.faults("", CARD) == ("xid-79",)


def test_an_xid_of_a_vfs_slot_is_its_cards(sysfs):
    sysfs.sriov_mdev(CARD, A10, vfs=16)
    source = Given()
    source.xids = [Xid("0000:3b:01.0", 119)]
    monitor = monitor_of(source)
    monitor.discovered(Host(Hypervisor.KVM, cards_in(sysfs.root)))
    monitor.poll()
    assert Series.of(monitor).value("sick", address=CARD, model="A10") == 1


@pytest.mark.parametrize("text", ["", "[]", '{"cards": [{}]}', '{"cards": [], "bookmarks": 1}'])
def test_a_damaged_state_file_is_started_afresh(tmp_path, caplog, text):
    (tmp_path / "health.json").write_text(text)
    assert Card(tmp_path / "health.json").poll(xid=Xid(CARD, 79)) == ("xid-79",)
    assert "Cannot read" in caplog.text
    assert Card(tmp_path / "health.json").poll() == ("xid-79",)


def test_without_a_folder_for_its_state_it_says_so_once(tmp_path, caplog):
    assert Card(tmp_path / "no/such/health.json").poll(xid=Xid(CARD, 79), seconds=90)
    assert caplog.text.count("Cannot write") == 1


@pytest.mark.parametrize(
    ("driver", "uri", "local"),
    [(None, "qemu:///system", True), (None, "qemu+ssh://b/system", False), ("hyperv", None, False)],
)
def test_this_machines_log_is_not_taken_for_a_remote_hosts(driver, uri, local):
    assert ("kernel-log" in usual_sources(driver, Settings(discovery.Source(uri=uri)))) is local


def test_a_source_without_the_hot_sensor_does_not_break_the_streak():
    now = [0]
    hot = Given(Reading(CARD, {q.TEMPERATURE: 99}), before=lambda: time.sleep(0.02))
    monitor = monitor_of(hot, Given(Reading(CARD, {q.THERMAL_SLOWDOWN: 0})), clock=lambda: now[0])
    for now[0] in range(0, 400, 100):
        monitor.poll()
    assert monitor.faults("", CARD) == ("overheating",)


def test_a_new_card_keeps_an_xid_that_came_before_its_uuid(card):
    card.poll(xid=Xid(CARD, 48))
    card.restart(boot="second")
    card.poll(uuid=None, xid=Xid(CARD, 54))
    assert card.poll(uuid="GPU-2") == ("xid-54",)


def test_a_reboot_ends_a_call_for_a_reset_that_an_old_driver_never_takes_back(card):
    card.poll({q.RESET_REQUIRED: 1})
    assert card.poll(seconds=900) == ("reset-required",)
    card.restart(boot="second")
    assert card.poll(seconds=900) == ()


def test_a_guest_that_silences_its_card_for_a_while_does_not_withdraw_it_for_good(sysfs):
    sysfs.passthrough(CARD, A10)
    now = [0]
    source = SysfsSource(Settings(discovery.Source(sysfs_root=sysfs.root)), sleep=lambda _: None)
    monitor = monitor_of(source, clock=lambda: now[0])
    faults = []
    for header, polls in ((b"\xff" * 4, 9), (b"\xde\x10\x36\x22", 6), (b"\xde\x10\x36\x22", 1)):
        (sysfs.root / "bus/pci/devices" / CARD / "config").write_bytes(header)
        for _ in range(polls):
            now[0] += 100
            monitor.poll()
        faults.append(monitor.faults("", CARD))
    assert faults == [("off-the-bus",), ("off-the-bus",), ()]
