"""The relayed paths, between a WebSocket client and a real Xtigervnc with a real Selkies."""

import asyncio
import base64
import contextlib
import os
import struct
import subprocess

import aiohttp
import pytest
from prometheus_client import generate_latest

from nova_gpu.broker.db.tables import Lease, Pool
from nova_gpu.broker.gateway import viewer as gateway_viewer
from nova_gpu.broker.gateway import watch
from nova_gpu.broker.pools import catalog, leases, probes
from nova_gpu.demo import displays, viewer
from nova_gpu.errors import DemoError
from nova_gpu.model.protocols import Protocol
from tests import portal_rig
from tests.broker import gateway_rig as rig
from tests.broker.fakes import ADMIN, make_broker, student
from tests.broker.rdp_rig import until
from tests.broker.test_gateway import only
from tests.support import missing

pytestmark = pytest.mark.xdist_group("relayed")
on_each_path = pytest.mark.parametrize("path", ["vnc", "h264"])


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    if absent := displays.missing(Protocol.H264):
        missing(", ".join(absent))
    with portal_rig.desktop("h264", tmp_path_factory.mktemp("home")) as running:
        yield running


class Site:
    def __init__(self, broker, lease_id, url, http):
        self.broker, self.url, self.http = broker, url, http
        self.ticket = lambda: rig.ticket_for(broker, lease_id)

    @contextlib.asynccontextmanager
    async def watching(self, path):
        async with viewer.connected(self.url, self.ticket(), path) as seen:
            await seen.picture()
            yield seen

    async def files(self, method, path, data=None, ticket=None, **headers):
        query = {"ticket": ticket or self.ticket(), "path": path}
        url = f"{self.url}/tunnel/files"
        answer = await self.http.request(method, url, params=query, data=data, headers=headers)
        await answer.read()
        return answer


@pytest.fixture
def scenario(desk, tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "CHECK_S", 0.05)
    monkeypatch.setattr(gateway_viewer, "REPORT_S", 0.2)

    def run(play, password=None, network=rig.RELAYED, **pool):
        broker = make_broker(tmp_path, network=network)
        broker.neutron.fixed_ip = desk.guest.address
        settings = {"protocol": "h264", **pool}
        lease_id = rig.give_desktop(broker, password or desk.guest.password, **settings)

        async def main():
            async with rig.gateway(broker) as url, aiohttp.ClientSession() as http:
                return await asyncio.wait_for(play(Site(broker, lease_id, url, http)), 120)

        return asyncio.run(main())

    return run


async def keep_watching(seen):
    while True:
        await seen.picture()


@on_each_path
def test_keys_arrive_and_the_viewer_never_has_the_password(scenario, desk, path, caplog):
    caplog.set_level("DEBUG", "nova_gpu")
    received = []

    async def play(site):
        async with viewer.connected(site.url, site.ticket(), path) as seen:
            receive = seen.receive

            async def recording():
                received.append(await receive())
                return received[-1]

            seen.receive = recording
            await seen.picture()
            await seen.point(100, 500)
            await seen.type(f"touch typed-{path}\n")
            await until((desk.home / f"typed-{path}").exists)

    scenario(play)
    login = base64.b64encode(f"desktop:{desk.guest.password}".encode()).decode()
    assert received
    for secret in (desk.guest.password[:8], login):
        assert secret not in repr(received) + caplog.text


@on_each_path
def test_a_wrong_password_is_the_guests_failure(scenario, path):
    with pytest.raises(DemoError, match=r"^guest: .* refused the password"):
        scenario(lambda site: viewer.first_picture(site.url, site.ticket(), path), "wrong")


@on_each_path
def test_a_network_that_only_guacd_reaches_is_never_called_directly(scenario, path):
    with pytest.raises(DemoError, match=f"^gateway: this desktop has no {path} path"):
        scenario(lambda site: viewer.first_picture(site.url, site.ticket(), path), network={})


def release(broker):
    leases.release(broker.db, student(1), only(broker, Lease), False)


def tighten(broker):
    catalog.update(broker, ADMIN, only(broker, Pool), {"clipboard": "off"})


@on_each_path
@pytest.mark.parametrize("change", [release, tighten])
def test_a_connection_ends_with_its_grounds(scenario, path, change):
    async def play(site):
        async with site.watching(path) as seen:
            change(site.broker)
            await keep_watching(seen)

    with pytest.raises(DemoError, match=r"^gateway: "):
        scenario(play)


def test_a_second_window_takes_h264_over(scenario):
    async def play(site):
        async with site.watching("h264") as first, site.watching("h264"):
            await keep_watching(first)

    with pytest.raises(DemoError, match="opened in another window"):
        scenario(play)


@pytest.mark.parametrize(("path", "encoder"), [("vnc", "tight"), ("h264", "x264")])
def test_the_viewer_and_the_metrics_say_what_it_is_getting(scenario, path, encoder):
    labels = f'{{encoder="{encoder}",path="{path}",pool="lab",renderer="unknown"}}'

    def metrics(site):
        lines = generate_latest(site.broker.viewer_metrics).decode().splitlines()
        pairs = (line.split(f"{labels} ") for line in lines if labels in line)
        return {name: float(value) for name, value in pairs}

    async def play(site):
        async with site.watching(path) as seen:
            while not (
                seen.stats.get("frames_per_s") and metrics(site).get("nova_gpu_viewer_frames_total")
            ):
                await seen.picture()
            live = metrics(site)
        await until(lambda: metrics(site)["nova_gpu_viewers"] == 0)
        return seen.stats, live

    stats, live = scenario(play)
    assert stats["encoder"] == encoder and stats["bits_per_s"] > 0
    assert live["nova_gpu_viewers"] == 1
    assert live["nova_gpu_viewer_bytes_total"] > 0 < live["nova_gpu_viewer_delay_seconds_sum"]


async def paste(seen, path, text):
    """As a client of the user's own making would, whatever the rule."""
    if path == "vnc":
        await seen.socket.send_bytes(struct.pack(">B3xi", 6, len(text)) + text)
        return
    for message in (f"cws,1,{len(text)}", f"cwd,1,{base64.b64encode(text).decode()}", "cwe,1"):
        await seen.socket.send_str(message)


@on_each_path
@pytest.mark.parametrize("rule", ["both", "in", "out", "off"])
def test_the_gateway_enforces_the_clipboards_rule(scenario, desk, path, rule):
    """The guest allows everything, as one whose user has changed its settings would."""
    sent, copied = (f"{word}-{path}-{rule}".encode() for word in ("sent", "copied"))

    def xclip(*words, **options):
        command = ["xclip", "-selection", "clipboard", *words]
        return subprocess.run(command, env=desk.environment, timeout=30, **options).stdout

    async def seen_within(look, expected):
        with contextlib.suppress(AssertionError):
            return bool(await until(look, 60 if expected else 1.5))
        return False

    async def play(site):
        received = []
        async with site.watching(path) as seen:

            async def record():
                while True:
                    data = await seen.receive()
                    received.append(data.encode() if isinstance(data, str) else data)

            def has_left():
                return any(
                    form in b"".join(received) for form in (copied, base64.b64encode(copied))
                )

            recording = asyncio.ensure_future(record())
            await paste(seen, path, sent)
            arrived = await seen_within(
                lambda: xclip("-o", capture_output=True) == sent, rule in ("both", "in")
            )
            await asyncio.to_thread(xclip, input=copied, stderr=subprocess.DEVNULL)
            left = await seen_within(has_left, rule in ("both", "out"))
            assert not recording.done()
            recording.cancel()
        return arrived, left

    assert scenario(play, clipboard=rule) == (rule in ("both", "in"), rule in ("both", "out"))


def test_a_file_goes_both_ways_and_replaces_none(scenario, desk):
    name, contents = "Łódź 你好 #1 100%.html", [os.urandom(300_000), b"", b"<script>"]

    async def play(site):
        stored = [await (await site.files("PUT", name, each)).json() for each in contents]
        listed = await (await site.files("GET", "Desktop/")).json()
        assert name in [entry["name"] for entry in listed["entries"]]
        answers = [await site.files("GET", each["path"]) for each in stored]
        assert answers[2].content_type == "application/octet-stream"
        assert answers[2].headers["Content-Security-Policy"].startswith("sandbox")
        return [await answer.read() for answer in answers]

    assert scenario(play) == contents
    assert (desk.home / "Desktop" / name).read_bytes() == contents[0]
    assert (desk.home / "Desktop/Łódź 你好 #1 100% (3).html").read_bytes() == contents[2]


@pytest.mark.parametrize(
    ("pool", "statuses"),
    [
        ({"files": "in"}, [201, 403, 403]),
        ({"files": "out"}, [403, 200, 200]),
        ({"files": "off"}, [403, 403, 403]),
        ({"clipboard": "in"}, [201, 403, 403]),
        ({"clipboard": "off", "files": "both"}, [201, 200, 200]),
        ({"protocol": "vnc"}, [409, 409, 409]),
    ],
    ids=str,
)
def test_the_gateway_enforces_the_rule_on_files(scenario, desk, pool, statuses, tmp_path):
    (desk.home / "kept").write_text("kept")

    async def play(site):
        tries = ("PUT", tmp_path.name, b"new"), ("GET", "kept"), ("GET", "")
        return [(await site.files(*each)).status for each in tries]

    assert scenario(play, **pool) == statuses
    assert (desk.home / "Desktop" / tmp_path.name).exists() == (statuses[0] == 201)


def test_a_transfer_needs_a_fresh_ticket_and_a_path_in_the_home_folder(scenario):
    async def play(site):
        used = site.ticket()
        answers = [await site.files("GET", "", ticket=used) for _ in range(2)]
        answers.append(await site.files("GET", "", Origin="https://elsewhere.example"))
        for path in ("../x", "a/../../api/websockets", "a\r\nb", "absent"):
            answers.append(await site.files("GET", path))
        answers += [await site.files("PUT", name, b"1") for name in ("a/b", "", "x" * 300)]
        return [answer.status for answer in answers]

    assert scenario(play) == [200, 403, 403, 400, 400, 400, 404, 400, 400, 400]


def test_an_upload_that_breaks_off_leaves_no_file(scenario, desk):
    def parts():
        return list(desk.home.glob("Desktop/*broken*"))

    def hidden():
        return list(desk.home.glob("Desktop/.*"))

    async def play(site):
        async def half():
            yield bytes(1 << 20)
            await until(lambda: parts() or hidden())
            raise OSError("the browser was closed")

        with pytest.raises(aiohttp.ClientError):
            await site.files("PUT", "broken", half(), **{"Content-Length": str(2 << 20)})
        await until(lambda: not parts() and not hidden())

    scenario(play)


@pytest.mark.parametrize(("used", "hop"), [(False, "guest"), (True, None)])
def test_only_a_spare_needs_selkies_to_be_ready(scenario, desk, used, hop):
    async def play(site):
        server = only(site.broker, Lease).server
        server.used = used
        return await asyncio.to_thread(probes.display_failure, site.broker, server)

    # VNC reads eight characters of it, and Selkies all.
    failure = scenario(play, desk.guest.password[:8])
    assert (failure and failure.hop) == hop


def test_a_spare_is_ready_without_guacd(scenario):
    async def play(site):
        server = only(site.broker, Lease).server
        server.used = False
        return await asyncio.to_thread(probes.display_failure, site.broker, server)

    assert scenario(play, network={**rig.RELAYED, "guacd_cidrs": ""}) is None
