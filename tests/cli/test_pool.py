from types import SimpleNamespace

from nova_gpu.cli.pool import SetPool
from tests.doctor.rig import run


class SetPoolOnAnEcho(SetPool):
    """Its broker answers with the settings that it was sent."""

    broker = SimpleNamespace(call=lambda *_, body: {"pool": {"settings": body}})


def test_a_pasted_timetable_is_sent_line_by_line_and_its_idle_lines_are_named():
    text = "# Spring\r\nmon-fri spares=5\r\n\r\nfri spares=0\r\n"
    _, pool, notes = run(SetPoolOnAnEcho, "lab", "--spares", 1, "--timetable", text)
    assert pool["timetable"] == ["mon-fri spares=5", "fri spares=0"]
    assert notes.startswith("Timetable line 'fri spares=0' has no effect")
