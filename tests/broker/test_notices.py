"""Notices, through the loop to a real SMTP server and a real webhook on loopback."""

import contextlib
import http.server
import json
import threading
from types import SimpleNamespace

import pytest

from nova_gpu.broker import config
from nova_gpu.broker.db.research_tables import Notice
from nova_gpu.broker.notices.outbox import tell
from nova_gpu.broker.openstack.keystone import Contact
from nova_gpu.errors import CloudError, ConfigError
from tests.broker.fakes import student
from tests.broker.test_load import statements
from tests.fakes.tls import make_certificate
from tests.support import until

pytest.importorskip("aiosmtpd")
from tests.fakes import mail

SENDER = "GPU cloud <gpu@example.org>"


@pytest.fixture
def site(world):
    """A world whose Keystone has `addresses`."""
    world.addresses = {"u1": "one@example.org", "u2": "two@example.org"}
    world.broker.keystone.contact = lambda user: Contact(f"name-{user}", world.addresses.get(user))
    return world


@pytest.fixture
def serve(site, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(offers="none", names=("127.0.0.1",), **options):
            certificate = make_certificate(tmp_path, names)
            inbox = stack.enter_context(mail.running(offers, certificate))
            usual = {"host": "127.0.0.1", "port": inbox.port, "sender": SENDER}
            configure(site, **{**usual, "security": offers, "cafile": certificate.path, **options})
            return inbox

        yield start


@pytest.fixture
def hook(site):
    seen = SimpleNamespace(bodies=[], status=204)

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            seen.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(seen.status)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/secret"
        site.broker.conf.set_override("warning_webhook", url, "gpu_broker")
        yield seen
        server.shutdown()


def configure(site, **options):
    for name, value in options.items():
        site.broker.conf.set_override(name, value and str(value), "gpu_mail")


def store(site, title="Your turn", user=1, text="It has started.", **facts):
    with site.db.transaction() as session:
        tell(session, site.db.clock(), student(user), "turn", title, text, **facts)


@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_a_notice_is_mailed_and_posted_once_and_then_deleted(site, serve, hook, security):
    inbox = serve(security, user="broker", password="right")
    site.broker.conf.set_override("public_url", "https://gpu.example.org", "gpu_broker")
    at = site.db.clock()
    store(site, server="s1", user_id="not theirs")
    site.run()
    (message,) = inbox.messages
    assert (message["From"], message["To"]) == (SENDER, "one@example.org")
    assert (message["Subject"], message["Date"].datetime.timestamp()) == ("Your turn", at)
    lines = message.get_content().splitlines()
    assert lines == ["It has started.", "", "The portal: https://gpu.example.org"]
    assert inbox.sign_ins == [(b"broker", b"right")]
    whose = {"user_id": "u1", "user_name": "name-u1", "project_id": "class"}
    words = {"kind": "turn", "title": "Your turn", "text": "It has started."}
    assert hook.bodies == [{**whose, **words, "at": at, "server": "s1"}]
    assert site.rows(Notice) == site.reasons("notice") == []


def test_what_a_user_wrote_stays_text(site, serve):
    inbox = serve()
    titles = {
        "a\r\nBcc: other@example.org\n\nb": "a Bcc: other@example.org b",
        "a\u2028b\x85c\0d": "a b c d",
        "=?utf-8?q?a=0ABcc:_other@example.org?=": None,
        "Zażółć Привет 你好 🚀 " * 10 + "!": None,
        "word " * 40 + "end": None,
    }
    for title in titles:
        store(site, title, text=f"Привет\n.\n{'x' * 2000}")
    site.run(1)
    assert inbox.subjects == [shown or title for title, shown in titles.items()]
    for envelope, message in zip(inbox.envelopes, inbox.messages):
        assert envelope.content.isascii() and envelope.rcpt_tos == ["one@example.org"]
        assert "Bcc" not in message
        assert message.get_content().splitlines() == ["Привет", ".", "x" * 2000]


@pytest.mark.parametrize("address", [None, "nobody", "a@example.org, b@example.org", "a@b\nBcc: c"])
def test_a_user_without_an_address_costs_one_event(site, serve, address):
    inbox = serve()
    site.addresses.update(u1=address, u2="two@bücher.example")
    for user in (1, 1, 2):
        store(site, user=user)
    site.run()
    assert [each.rcpt_tos for each in inbox.envelopes] == [["two@xn--bcher-kva.example"]]
    (reason,) = site.reasons("notice")
    assert "mail address" in reason and not site.rows(Notice)


@pytest.mark.parametrize(
    "server",
    [
        {"offers": "none", "security": "starttls"},
        {"offers": "starttls", "cafile": None},
        {"offers": "tls", "cafile": None},
        {"offers": "starttls", "names": ["127.0.0.2"]},
    ],
)
def test_a_server_that_is_not_verified_gets_neither_password_nor_mail(site, serve, server):
    inbox = serve(**server, user="broker", password="right")
    store(site)
    site.run(1)
    assert inbox.sign_ins == inbox.envelopes == []
    assert [each.failures for each in site.rows(Notice)] == [1]


def test_notices_wait_while_an_operator_mends_the_password(site, serve, caplog):
    inbox = serve("starttls", user="broker", password="mistyped")
    store(site)
    site.run(1)
    assert "answered 535" in caplog.text
    configure(site, password="right")
    site.run()
    assert inbox.subjects == ["Your turn"]


def test_attempts_grow_rarer_and_end_after_a_day(site, serve, hook):
    inbox = serve()
    inbox.refusals["RCPT"] = "451 Later"
    store(site)
    site.run(22)
    assert inbox.attempts == 4 and not site.reasons("notice")
    site.run(1, after_minutes=23 * 60)
    assert len(site.rows(Notice)) == 1
    site.run(1, after_minutes=60)
    (reason,) = site.reasons("notice")
    assert "451 Later" in reason and not site.rows(Notice) and len(hook.bodies) == 1


@pytest.mark.parametrize("command", ["RCPT", "DATA"])
def test_a_permanent_refusal_ends_it_at_once(site, serve, command):
    inbox = serve()
    inbox.refusals[command] = "550 Never"
    store(site)
    site.run()
    assert inbox.attempts == 1 and not site.rows(Notice)
    assert site.reasons("notice") == [
        "'Your turn' was not sent by mail: the mail server answered 550 Never"
    ]


def test_a_server_that_hangs_up_after_taking_a_mail_gets_it_once(site, serve):
    inbox = serve()
    inbox.refusals["QUIT"] = True
    store(site)
    site.run()
    assert inbox.subjects == ["Your turn"]


def test_a_failing_webhook_repeats_no_mail_and_its_url_is_not_recorded(site, serve, hook):
    inbox = serve()
    hook.status = 503
    store(site)
    site.run(2)
    hook.status = 404
    site.run(12)
    assert (len(hook.bodies), len(inbox.messages), site.rows(Notice)) == (2, 1, [])
    assert site.reasons("notice") == [
        "'Your turn' was not sent by webhook: the webhook answered 404"
    ]


def test_a_hanging_server_holds_up_neither_desktops_nor_the_webhook(site, serve, hook):
    inbox = serve(timeout=600)
    site.open_pool(spares=0)
    inbox.is_open.clear()

    def is_served():
        site.loop.once()
        site.nova.settle()
        site.db.clock.now += 1
        return site.desktop(1)["state"] == "ready" and len(hook.bodies) == 2

    try:
        store(site, "first")
        site.loop.once()
        until(lambda: inbox.attempts)
        store(site, "second")
        site.request(1)
        until(is_served)
        assert not inbox.envelopes
    finally:
        inbox.is_open.set()
        site.loop.wait()
    site.run()
    assert inbox.subjects == ["first", "second"]


def test_a_silent_server_is_left_at_the_time_limit(site, serve):
    serve(timeout=0.2).is_open.clear()
    store(site)
    site.run(1)
    assert [each.failures for each in site.rows(Notice)] == [1]


def test_mail_waits_for_keystone_but_not_for_nova_or_a_clock_that_was_set_back(site, serve):
    inbox, contact = serve(), site.broker.keystone.contact

    def fail(user):
        raise CloudError("cannot reach the cloud")

    site.broker.keystone.contact = fail
    store(site)
    site.run(1)
    site.broker.keystone.contact, site.nova.down = contact, True
    site.db.clock.now -= 86400
    with pytest.raises(CloudError):
        site.loop.once()
    site.loop.wait()
    assert inbox.subjects == ["Your turn"]


def test_a_deletion_date_is_mailed_but_an_idle_desktops_sleep_is_not(site, serve, hook):
    inbox = serve()
    site.open_pool()
    site.request(1)
    site.sleep_idle()
    site.sleep_idle()
    (message,) = inbox.messages
    assert message["Subject"].startswith("Your desktop lab will be destroyed at 2027-01-11 ")
    assert "Open it before then to keep it." in message.get_content()
    assert [each["action"] for each in hook.bodies] == ["shelve", "destroy"]
    fields = {"desktop", "user_id", "user_name", "pool", "reason", "action", "at"}
    assert all(set(each) == fields for each in hook.bodies)


def test_the_end_of_a_loan_is_mailed_once(site, serve):
    inbox = serve()
    site.open_pool(kind="personal", loan_minutes=30)
    site.request(1)
    site.run(after_minutes=26)
    site.run(10, after_minutes=10)
    (message,) = inbox.messages
    assert "put to sleep" in message["Subject"] and "loan is over" in message.get_content()


def test_an_idle_pass_costs_one_statement_more_with_somewhere_to_send(site, serve):
    def idle_pass():
        with statements(site) as seen:
            site.run(1)
        return seen

    site.run(2)
    without = idle_pass()
    assert not any("notices" in each for each in without)
    serve()
    site.broker.conf.set_override("warning_webhook", "http://127.0.0.1:1/", "gpu_broker")
    assert len(idle_pass()) == len(without) + 1


def test_pruning_takes_only_the_notices_that_have_nowhere_to_go(site, serve):
    serve().refusals["RCPT"] = "451 Later"
    store(site)
    site.run(1, after_minutes=11)
    assert site.rows(Notice)
    configure(site, host=None)
    site.run(1, after_minutes=11)
    assert not site.rows(Notice)


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("", "needs a sender"),
        ("sender = a@b\nuser = u", "both a user and a password"),
        ("sender = a@b\nuser = u\npassword = p\nsecurity = none", "clear text"),
        ("sender = a@b\nuser = u\npassword = hasło", "ASCII"),
        ("sender = a@b\nsecurity = ssl", "security"),
        ("sender = a@b\ncafile = absent.pem", "cannot read cafile"),
    ],
)
def test_bad_settings_stop_the_broker_at_its_start(tmp_path, lines, complaint):
    (tmp_path / "broker.conf").write_text(f"[gpu_mail]\nhost = 127.0.0.1\n{lines}\n")
    with pytest.raises(ConfigError, match=complaint):
        config.load([f"--config-file={tmp_path}/broker.conf", f"--config-dir={tmp_path}"])
