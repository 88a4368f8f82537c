from __future__ import annotations

import contextlib
import itertools
import logging
import re
import socket
import sys
import traceback

import pytest
from defusedxml import ElementTree

from nova_gpu.discovery.xenapi import XenapiDriver
from nova_gpu.errors import DiscoveryError, UsageError
from nova_gpu.hardware import xenapi
from nova_gpu.model.card import Card, Companion, Host, Hypervisor, Mode, Profile
from tests.fakes import xapi
from tests.fakes.tls import make_certificate
from tests.fakes.xapi import PASSWORD, Model, VgpuType, encode, http_reply
from tests.support import shared

FIRST, SECOND = "0000:05:00.0", "0000:06:00.0"
IRIS = Model("8086:193a", "Intel Corporation", "Iris Pro Graphics P580")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def pool():
    return xapi.Pool()


@pytest.fixture
def host(pool):
    return pool.add_host("xs1")


@pytest.fixture
def server(pool, certificate):
    with xapi.Server(pool, certificate) as server:
        yield server


@pytest.fixture
def member(pool, server, certificate):
    """A second member, which names `server` as the coordinator."""
    with beside(server, certificate) as member:
        yield member


def beside(server, certificate):
    return xapi.Server(
        server.pool, certificate, address="127.0.0.2", port=server.port, coordinator="127.0.0.1"
    )


def driver_for(server, **changes):
    return contextlib.closing(XenapiDriver(server.source(**changes)))


def discover(server, **changes):
    with driver_for(server, **changes) as driver:
        return driver.discover()


def only_card(server, **changes):
    (host,) = discover(server, **changes)
    assert host.problems == ()
    (card,) = host.cards
    return card


def failure(server, **changes):
    with pytest.raises(DiscoveryError) as caught:
        discover(server, **changes)
    assert_no_secrets(printed(caught.value), server.pool)
    return str(caught.value)


def printed(error):
    return repr(error) + "".join(traceback.format_exception(type(error), error, None))


def assert_no_secrets(text, pool):
    assert not [secret for secret in ("s3cret", *pool.logins) if secret in text]


def available(card):
    return {profile.id: profile.available for profile in card.profiles}


class TestCards:
    @pytest.mark.parametrize("shows_pci_ids", [False, True])
    def test_an_idle_card(self, pool, host, server, shows_pci_ids):
        pool.shows_pci_ids = shows_pci_ids
        pool.add_card(host, "0000:01:03.0", xapi.MATROX, console=True)
        pool.add_audio(pool.add_card(host, FIRST, driver="nvidia"), "0000:05:00.1", driver="snd")
        card = Card(
            address=FIRST,
            vendor_id="10de",
            product_id="13f2",
            model="M60",
            mode=Mode.XENSERVER_VGPU,
            memory_mb=8192,
            driver="nvidia",
            companions=(Companion("0000:05:00.1", "audio", "snd"),),
            profiles=(
                Profile("GRID M60-0B", "GRID M60-0B", 512, 16, 16),
                Profile("GRID M60-2Q", "GRID M60-2Q", 2048, 4, 4),
                Profile("GRID M60-8Q", "GRID M60-8Q", 8192, 1, 1),
                Profile("passthrough", "passthrough", 8192, 1, 1),
            ),
            group="Group of NVIDIA Corporation GM204GL [Tesla M60] GPUs",
        )
        assert discover(server) == [Host(Hypervisor.XENSERVER, (card,), name="xs1")]

    def test_each_member_has_its_own_cards_in_order(self, pool, server):
        second, first = pool.add_host("xs2"), pool.add_host("xs1")
        pool.add_host("xs3")
        pool.add_card(first, SECOND)
        pool.add_card(first, FIRST)
        pool.start_vm("elsewhere", pool.add_card(second, FIRST))
        found = [(h.name, [(c.address, c.guest) for c in h.cards]) for h in discover(server)]
        assert found == [
            ("xs1", [(FIRST, None), (SECOND, None)]),
            ("xs2", [(FIRST, "elsewhere")]),
            ("xs3", []),
        ]

    def test_a_member_that_is_down_has_cards_but_no_room(self, pool, host, server):
        pool.add_card(pool.add_host("xs2", live=False), FIRST)
        up, down = discover(server)
        assert (up.reachable, down.reachable) == (True, False)
        assert set(available(down.cards[0]).values()) == {0}

    def test_only_running_vgpus_are_live(self, pool, host, server):
        pgpu = pool.add_card(host, FIRST)
        vm = pool.start_vm("désk <1>", pgpu, "GRID M60-2Q")
        pool.stop_vm(pool.start_vm("halted", pgpu, "GRID M60-2Q"))
        card = only_card(server)
        (vgpu,) = card.vgpus
        assert (vgpu.profile_id, vgpu.parent, vgpu.guest) == ("GRID M60-2Q", FIRST, "désk <1>")
        assert vgpu.uuid == pool[pool[vm]["VGPUs"][0]]["uuid"]
        assert (card.mode, card.guest) == (Mode.XENSERVER_VGPU, None)
        assert {name: n for name, n in available(card).items() if n} == {"GRID M60-2Q": 3}

    @pytest.mark.parametrize(
        ("type_name", "forgotten"),
        [
            ("passthrough", {}),
            ("passthrough", {"attached_PCIs": []}),
            (None, {"other_config": {}}),
            (None, {"attached_PCIs": []}),
        ],
    )
    def test_a_card_that_is_passed_through(self, pool, host, server, type_name, forgotten):
        vm = pool.start_vm("batch", pool.add_card(host, FIRST), type_name)
        pool[vm].update(forgotten)
        card = only_card(server)
        assert (card.mode, card.guest, card.vgpus) == (Mode.PASSTHROUGH, "batch", ())
        assert set(available(card).values()) == {0}
        pool.stop_vm(vm)
        card = only_card(server)
        assert (card.mode, card.guest) == (Mode.XENSERVER_VGPU, None)

    @pytest.mark.parametrize(
        ("enabled", "mode"),
        [
            (["GRID M60-2Q"], Mode.XENSERVER_VGPU),
            (["passthrough"], Mode.PASSTHROUGH),
            ([], Mode.PASSTHROUGH),
        ],
    )
    def test_only_enabled_types_count(self, pool, host, server, enabled, mode):
        pool.add_card(host, FIRST, enabled=enabled)
        card = only_card(server)
        assert (card.mode, list(available(card))) == (mode, enabled)

    def test_a_type_without_a_size_in_its_name(self, pool, host, server):
        types = (VgpuType("MxGPU 2048", 1968, 4, "mxgpu"),)
        pool.add_card(host, FIRST, Model("1002:6929", "AMD", "Tonga XT GL", types))
        assert only_card(server).profiles == (Profile("MxGPU 2048", "MxGPU 2048", 1968, 4, 4),)

    def test_types_name_a_model_that_shares_its_id(self, pool, host, server):
        types = (VgpuType("NVIDIA A16-4Q", 3712, 4, "nvidia_sriov"),)
        pool.add_card(host, FIRST, Model("10de:25b6", "NVIDIA Corporation", "GA107GL", types))
        assert only_card(server).model == "A16"

    def test_a_hidden_card_is_pcibacks_on_a_server_that_names_no_drivers(self, pool, host, server):
        pgpu = pool.add_card(host, FIRST, xapi.T4, driver="pciback")
        del pool[pool[pgpu]["PCI"]]["driver_name"]
        assert only_card(server).driver == "pciback"

    def test_extra_cards_are_taken_for_gpus(self, pool, host, server):
        pool.add_card(host, FIRST, xapi.MATROX, console=True)
        assert only_card(server, extra_cards=("102b:0532",)).host_console

    def test_integrated_video_is_a_card_once_xapi_can_share_it(self, pool, host, server):
        pool.add_card(host, "0000:00:02.0", IRIS, console=True)
        types = (VgpuType("Intel GVT-g", 128, 7, "gvt_g"),)
        sharing = Model(IRIS.ids, IRIS.vendor_name, IRIS.device_name, types)
        pool.add_card(pool.add_host("xs2"), "0000:00:02.0", sharing, console=True)
        assert [[card.mode for card in h.cards] for h in discover(server)] == [
            [],
            [Mode.XENSERVER_VGPU],
        ]

    def test_a_reading_takes_one_connection_and_no_call_for_each_vm(self, pool, host, server):
        pgpu = pool.add_card(host, FIRST)
        with driver_for(server) as driver:
            driver.discover()
            for number in range(16):
                pool.start_vm(f"desk{number}", pgpu, "GRID M60-0B")
            pool.calls.clear()
            assert len(driver.discover()[0].cards[0].vgpus) == 16
            assert len(pool.calls) == 8 + len(xapi.M60.types)
            assert len(server.connections) == 2


class TestBrokenRecords:
    @pytest.fixture
    def pgpu(self, pool, host):
        pool.add_card(host, SECOND, xapi.T4)
        return pool.add_card(host, FIRST)

    @pytest.mark.parametrize(
        ("changes", "device"),
        [
            ({"PCI": xapi.NULL}, "PGPU "),
            ({"GPU_group": xapi.NULL}, FIRST),
            ({"host": xapi.NULL}, FIRST),
            ({"enabled_VGPU_types": "many"}, FIRST),
        ],
    )
    def test_a_broken_card_does_not_hide_the_rest(self, pool, server, pgpu, changes, device):
        pool[pgpu].update(changes)
        (host,) = discover(server)
        assert [card.address for card in host.cards] == [SECOND]
        (problem,) = host.problems
        assert problem.device.startswith(device)

    def test_a_broken_type_costs_only_its_profile(self, pool, server, pgpu):
        pool[pgpu]["supported_VGPU_max_capacities"][pool.type_named("GRID M60-2Q")] = "-4"
        (host,) = discover(server)
        assert list(available(host.cards[0])) == ["GRID M60-0B", "GRID M60-8Q", "passthrough"]
        (problem,) = host.problems
        assert (problem.device, "capacity" in problem.message) == (FIRST, True)

    def test_a_broken_companion_does_not_hide_its_card(self, pool, server, pgpu):
        pool[pool.add_audio(pgpu, "0000:05:00.1")]["pci_id"] = "nowhere"
        (host,) = discover(server)
        assert (len(host.cards), [problem.device for problem in host.problems]) == (2, [FIRST])

    def test_a_refused_count_is_a_problem(self, pool, server, pgpu):
        pool.failures["PGPU.get_remaining_capacity"] = ["HANDLE_INVALID", "PGPU", pgpu]
        (host,) = discover(server)
        assert [card.mode for card in host.cards] == [Mode.XENSERVER_VGPU, Mode.PASSTHROUGH]
        assert {problem.device for problem in host.problems} == {FIRST, SECOND}

    def test_a_vgpu_outlives_its_vms_record(self, pool, server, pgpu):
        del pool.tables["VM"][pool.start_vm("gone", pgpu, "GRID M60-2Q")]
        assert [vgpu.guest for vgpu in discover(server)[0].cards[0].vgpus] == [None]

    def test_no_bad_field_hides_another_member(self, pool, server):
        pool.shows_pci_ids = True
        pgpu = pool.add_card(pool.add_host("xs1"), FIRST, enabled=["GRID M60-2Q"])
        pool.add_audio(pgpu, "0000:05:00.1")
        pool.start_vm("desk", pgpu, "GRID M60-2Q")
        sound = {r: dict(record) for table in pool.tables.values() for r, record in table.items()}
        del sound[pool.type_named("passthrough")]
        pool.add_card(pool.add_host("xs2"), FIRST, xapi.T4)
        pool.remaining = lambda card, type_ref: 1
        with driver_for(server) as driver:
            expected = driver.discover()[-1].cards
            for ref, record in sound.items():
                for field, junk in itertools.product(record, ["", [{}], {"pci": []}]):
                    pool[ref][field] = junk
                    assert driver.discover()[-1].cards == expected, (field, junk)
                    pool[ref][field] = record[field]


class TestLogin:
    def test_one_login_serves_every_reading_until_close(self, pool, host, server):
        with driver_for(server) as driver:
            assert driver.discover() == driver.discover()
            assert len(pool.sessions) == 1
            driver.close()
        assert (len(pool.logins), pool.sessions) == (1, set())

    def test_closing_an_unused_driver_calls_nobody(self, server):
        XenapiDriver(server.source()).close()
        assert server.connections == []

    def test_an_expired_login_is_renewed(self, pool, host, server):
        with driver_for(server) as driver:
            before = driver.discover()
            pool.sessions.clear()
            assert driver.discover() == before
        assert (len(pool.logins), pool.sessions) == (2, set())

    def test_an_outage_does_not_cost_a_second_login(self, pool, host, server):
        with driver_for(server) as driver:
            before = driver.discover()
            server.raw = list
            with pytest.raises(DiscoveryError, match="hung up"):
                driver.discover()
            server.raw = None
            assert driver.discover() == before
        assert (len(pool.logins), pool.sessions) == (1, set())

    def test_a_failed_logout_is_only_logged(self, pool, server, caplog):
        with driver_for(server) as driver:
            driver.discover()
            server.raw = list
        assert "Could not log out" in caplog.text

    def test_a_wrong_password_is_tried_once(self, pool, server):
        pool.password = "another"
        assert "check the user name and the password" in failure(server)
        assert pool.calls == ["session.login_with_password"]

    def test_a_server_that_forgets_every_login(self, pool, server):
        pool.failures["VGPU.get_all_records"] = ["SESSION_INVALID", xapi.NULL]
        assert "rejects its own new logins" in failure(server)

    def test_no_secret_is_repeated(self, pool, host, server, member, caplog):
        caplog.set_level(logging.DEBUG)
        pool.add_card(host, FIRST)
        with driver_for(member) as driver:
            driver.discover()
            echo = ["INTERNAL_ERROR", PASSWORD, *pool.sessions]
            pool.failures = {"PGPU.get_remaining_capacity": echo, "session.logout": echo}
            shown = repr((driver.discover(), driver, vars(driver)))
            pool.failures["PCI.get_all_records"] = echo
            with pytest.raises(DiscoveryError, match="failed with INTERNAL_ERROR") as caught:
                driver.discover()
        assert "INTERNAL_ERROR" in shown
        assert_no_secrets(shown + printed(caught.value) + caplog.text, pool)

    def test_a_password_is_needed(self, server):
        with pytest.raises(UsageError, match="password"):
            XenapiDriver(server.source(password=None))

    def test_the_package_is_needed(self, server, monkeypatch):
        monkeypatch.setitem(sys.modules, "XenAPI", None)
        assert "`xenapi` extra" in failure(server)


class TestCoordinator:
    def test_a_member_is_asked_only_once(self, pool, host, member):
        with driver_for(member) as driver:
            assert [h.name for h in driver.discover() + driver.discover()] == ["xs1", "xs1"]
        assert (member.requests, pool.sessions) == (1, set())

    def test_a_handover_is_followed_with_the_same_login(self, pool, host, server, member):
        with driver_for(server) as driver:
            before = driver.discover()
            server.coordinator, member.coordinator = "127.0.0.2", None
            assert driver.discover() == before
        assert (len(pool.logins), pool.sessions) == (1, set())

    def test_the_given_member_is_asked_when_the_coordinator_dies(self, pool, host, server, member):
        with driver_for(member) as driver:
            before = driver.discover()
            server.raw = list
            server.requests = 0
            with pytest.raises(DiscoveryError, match=re.escape(server.uri)):
                driver.discover()
            assert server.requests == 1
            member.coordinator = None
            pool.sessions.clear()
            assert driver.discover() == before

    def test_a_loop_ends(self, server, member):
        server.coordinator = "127.0.0.2"
        assert "each member names another" in failure(member)
        assert server.requests + member.requests == xenapi.MAX_REDIRECTS + 1

    @pytest.mark.parametrize("address", ["", "http://127.0.0.1", "a@127.0.0.1", "127.0.0.1/x"])
    def test_only_a_host_is_followed(self, server, address):
        server.coordinator = address
        assert "no usable address" in failure(server)

    def test_the_coordinators_certificate_is_verified(self, pool, tmp_path):
        certificate = make_certificate(tmp_path, ["127.0.0.2"])
        with xapi.Server(pool, certificate) as server, beside(server, certificate) as member:
            assert "must name 127.0.0.1" in failure(member)
            assert (member.requests, server.requests) == (1, 0)


class TestTransport:
    @pytest.mark.parametrize(
        ("uri", "meaning"),
        [
            ("xs1.example.org", "https://xs1.example.org:443"),
            ("xs1:8443", "https://xs1:8443"),
            ("HTTPS://xs1/", "https://xs1:443"),
            ("http://192.0.2.1", "http://192.0.2.1:80"),
            ("https://[2001:db8::1]:8443", "https://[2001:db8::1]:8443"),
            ("2001:db8::1", "https://[2001:db8::1]:443"),
        ],
    )
    def test_uris(self, uri, meaning):
        assert str(xenapi.parse_uri(uri)) == meaning

    @pytest.mark.parametrize(
        "uri",
        [
            "",
            "https://root:s3cret@xs1",
            "https://root:s3cret/x@xs1",
            "root:s3cret@xs1",
            "root:s3cret",
            "https://xs1/?password=s3cret",
            "https://xs1/s3cret",
            "s3cret://xs1",
            "https://xs1:0",
            "https://xs1:70000",
            "https://xs1..example.org",
            "https://xs1\r\nX",
            "https://[::1",
        ],
    )
    def test_a_bad_uri_is_not_repeated(self, uri):
        with pytest.raises(UsageError) as caught:
            xenapi.parse_uri(uri)
        assert "s3cret" not in printed(caught.value)

    def test_plain_http_must_be_asked_for(self, pool, host):
        with xapi.Server(pool) as server:
            # The server may wait for the end of a line that the TLS greeting does not have.
            message = failure(server, uri=f"127.0.0.1:{server.port}", timeout_s=1)
            assert (f"https://127.0.0.1:{server.port}" in message, pool.calls) == (True, [])
            assert discover(server)[0].name == "xs1"

    def test_an_unknown_certificate_gets_no_password(self, host, server):
        assert "certificate is not trusted" in failure(server, ca_file=None)
        assert server.requests == 0
        assert discover(server, ca_file=None, insecure=True)[0].name == "xs1"

    def test_an_unreadable_ca_file(self, server, tmp_path):
        assert "cannot read PEM" in failure(server, ca_file=tmp_path / "absent.pem")
        assert "cannot read PEM" in failure(server, ca_file=server.certificate.key_path)

    def test_a_refused_connection(self, server):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            assert "was refused" in failure(server, uri=f"127.0.0.1:{closed.getsockname()[1]}")

    @pytest.mark.parametrize("scheme", ["https", "http"])
    def test_a_server_that_never_answers(self, server, scheme):
        with socket.create_server(("127.0.0.1", 0)) as mute:
            uri = f"{scheme}://127.0.0.1:{mute.getsockname()[1]}"
            assert "timed out after 0.2 s" in failure(server, uri=uri, timeout_s=0.2)

    @pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nx:", b"HTTP/1.1 200 OK\r\n\r\n<a>"])
    def test_a_server_that_drips(self, server, start):
        def drip():
            yield start
            while not server.stopping.wait(0.01):
                yield b" "

        server.raw = drip
        assert "timed out" in failure(server, timeout_s=0.3)

    def test_an_endless_answer(self, server, monkeypatch):
        monkeypatch.setattr(xenapi, "MAX_REPLY_BYTES", 2**20)
        start = [b"HTTP/1.1 200 OK\r\n\r\n<a>"]
        server.raw = lambda: itertools.chain(start, itertools.repeat(b" " * 2**14))
        assert "longer than the limit" in failure(server)

    @pytest.mark.parametrize(
        "body",
        [
            b"",
            b"s3cret",
            b"<html><body>Welcome</body></html>",
            b"<params><param><value><int>s3cret</int></value></param></params>",
            b"<fault><value>s3cret</value></fault>",
            encode("s3cret"),
            encode({"Status": "Success"}),
            encode({"Status": "Failure", "ErrorDescription": []}),
            encode({"Status": "Failure", "ErrorDescription": [PASSWORD]}),
            encode({"Status": "Success", "Value": "x"}).replace(
                b"?>", b'?><!DOCTYPE a [<!ENTITY b "c">]>'
            ),
        ],
    )
    def test_an_answer_that_is_not_xenapis(self, server, body):
        server.raw = lambda: [http_reply(body)]
        assert "not XenAPI's XML-RPC" in failure(server)

    @pytest.mark.parametrize(
        ("reply", "message"),
        [
            (b"SSH-2.0-s3cret\r\n", "not HTTP"),
            (http_reply(b"", "503 s3cret"), "HTTP status 503"),
            (http_reply(encode({"Status": "Success", "Value": ""}))[:-9], "hung up"),
        ],
    )
    def test_a_bad_http_answer(self, server, reply, message):
        server.raw = lambda: [reply]
        assert message in failure(server)

    def test_a_server_that_closes_after_each_answer(self, host, server):
        server.keep_alive = False
        assert discover(server)[0].name == "xs1"
        assert len(server.connections) == server.requests


def replay(pool, name):
    """Load a capture of xapi's database, whose field names and sets differ from the wire's."""
    del pool.tables["VGPU_type"]
    for table in ElementTree.parse(shared(f"captures/xenapi/{name}")).getroot():
        for row in table:
            fields = {
                key.replace("__", "_"): re.findall("'(.*?)'", text) if text[:1] == "(" else text
                for key, text in row.attrib.items()
                if not key.startswith("_") and key not in ("functions", "attached_VMs")
            }
            pool.add(table.get("name"), **{**fields, "other_config": {}})
    for number, pgpu in enumerate(pool.tables["PGPU"].values()):
        pool.add_host(f"xs{number}", ref=pgpu["host"])


@pytest.mark.parametrize("shows_pci_ids", [False, True])
@pytest.mark.parametrize(
    ("name", "address", "ids"),
    [
        ("gpu-tables-boston-db.xml", "0000:00:02.0", "8086:29a2"),
        ("gpu-tables-tampa-poolof16and23-xapi-db.xml", "0000:01:03.0", "102b:0532"),
    ],
)
def test_captured_pools_older_than_types(pool, server, name, address, ids, shows_pci_ids):
    pool.shows_pci_ids = shows_pci_ids
    replay(pool, name)
    assert discover(server) == [Host(Hypervisor.XENSERVER, (), name=n) for n in ("xs0", "xs1")]

    pgpu = next(iter(pool.tables["PGPU"].values()))
    vm = {"is_a_template": False, "resident_on": pgpu["host"], "attached_PCIs": [pgpu["PCI"]]}
    pool.add("VM", name_label="cad", **vm)
    (held,), (free,) = (host.cards for host in discover(server, extra_cards=(ids,)))
    assert (free.address, f"{free.vendor_id}:{free.product_id}") == (address, ids)
    assert (free.mode, free.group[:9]) == (Mode.PASSTHROUGH, "Group of ")
    assert (free.guest, available(free)) == (None, {"passthrough": 1})
    assert (held.guest, available(held)) == ("cad", {"passthrough": 0})


def test_the_captured_redirect_is_followed_on_the_same_port(host, member):
    body = shared("captures/xenapi/xmlrpc-host-is-slave.xml").read_bytes()
    member.raw = lambda: [http_reply(body)]
    assert [found.name for found in discover(member)] == ["xs1"]


def test_captured_type_names_give_nominal_sizes(pool, host, server):
    listing = shared("captures/xenapi/xe-vgpu-type-list-m60.txt").read_text()
    types = tuple(VgpuType(name, 1, 1) for name in re.findall(r"model-name .*: (.+)", listing))
    pool.add_card(host, FIRST, Model(xapi.M60.ids, "NVIDIA Corporation", "GM204GL", types))
    assert [(profile.id, profile.framebuffer_mb) for profile in only_card(server).profiles] == [
        ("GRID M60-0B", 512),
        ("GRID M60-0Q", 512),
        ("GRID M60-2A", 2048),
        ("GRID M60-2Q", 2048),
        ("GRID M60-4Q", 4096),
        ("GRID M60-8Q", 8192),
    ]
