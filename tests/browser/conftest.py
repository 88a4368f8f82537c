import shutil

import pytest
from playwright import sync_api

from nova_gpu.broker.portal import libraries
from nova_gpu.demo import displays
from nova_gpu.model.protocols import Protocol
from tests import desktop_cloud, portal_rig
from tests.broker.conftest import new_world  # noqa: F401
from tests.browser import campus_cloud
from tests.browser.campus import NETWORK, Campus, CampusBroker
from tests.fakes import mail
from tests.support import missing

PATIENCE_MS = 60_000
# It can resolve no name, so it reaches nothing but the addresses that the tests give it.
CHROMIUM_OPTIONS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-software-rasterizer",
]


@pytest.fixture(scope="session", autouse=True)
def installed():
    absent = [name for protocol in Protocol for name in displays.missing(protocol)]
    if absent := absent + [library.package for library in libraries.missing()]:
        missing(", ".join(absent))


def pytest_collection_modifyitems(items):
    """The cloud lasts to the end, so the tests that do without it come first."""
    items.sort(key=lambda item: "cloud" in item.fixturenames)


@pytest.fixture(scope="session")
def inbox():
    with mail.running() as running:
        yield running


@pytest.fixture(scope="session")
def cloud(tmp_path_factory, inbox):
    dropins = {
        "nova": "[vnc]\nenabled = true\nnovncproxy_base_url = http://127.0.0.1:6080/vnc_auto.html\n",
        "nova-gpu": "[gpu_broker]\nrecheck_interval = 1\nabandoned_per_user = 50\n"
        "[gpu_portal]\nwebsso_protocol = openid\n"
        f"[gpu_mail]\nhost = 127.0.0.1\nport = {inbox.port}\nsecurity = none\n"
        "sender = gpu@example.org\n",
    }
    with desktop_cloud.running(tmp_path_factory.mktemp("cloud"), dropins=dropins) as running:
        running.open_pool("cad-lab", maximum=3, description="<b>Bold</b> & plain")
        running.open_pool("studio", maximum=1, protocol="rdp", kind="personal")
        identity = running.admin.sdk.identity
        identity.update_user(identity.find_user("demo"), email="demo@example.org")
        yield running


@pytest.fixture(scope="session")
def driver():
    sync_api.expect.set_options(timeout=PATIENCE_MS)
    with sync_api.sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="session")
def browser(driver, downloads):
    program = shutil.which("chromium") or missing("chromium")
    options = {"args": CHROMIUM_OPTIONS, "downloads_path": downloads}
    return driver.chromium.launch(executable_path=program, **options)


@pytest.fixture
def open_page(browser):
    """Make a page in a browser of its own. An error in it, or a foreign request, fails the test."""
    contexts, faults = [], []

    def new_page(**options):
        options = {"viewport": {"width": 1280, "height": 800}, **options}
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
        page.on(
            "request",
            lambda r: r.url.startswith(("http://127.0.0.1:", "blob:", "data:")) or faults.append(r),
        )
        return page

    def close():
        while contexts:
            contexts.pop().close()

    new_page.close = close
    yield new_page
    close()
    assert faults == []


@pytest.fixture
def visit(open_page, cloud, tmp_path):
    """Open the portal in a browser of one's own, and sign in by keyboard if a user is named."""
    pages = []

    def open_portal(user=None, **options):
        pages.append(page := open_page(**options))
        page.goto(cloud.url)
        if user:
            sync_api.expect(page.get_by_label("User name")).to_be_focused()
            page.keyboard.type(user)
            page.keyboard.press("Tab")
            page.keyboard.type(f"{cloud.site.passwords[user]}\n")
            sync_api.expect(page.get_by_role("heading", name="My desktops")).to_be_visible()
        return page

    yield open_portal
    for number, page in enumerate(pages):
        page.screenshot(path=tmp_path / f"{number}.png")
    open_page.close()
    for desktop in cloud.operator.call("GET", "desktops", all="true")["desktops"]:
        if desktop["pool"]:
            owner = desktop_cloud.BrokerClient(cloud.sign_in(desktop["user_name"]))
            owner.call("POST", "desktops", desktop["id"], "destroy")


@pytest.fixture(scope="session")
def display(tmp_path_factory):
    """A real VNC server. In a test that asks for it, every desktop of the campus shows it."""
    with portal_rig.desktop("vnc", tmp_path_factory.mktemp("display") / "home") as running:
        yield running


@pytest.fixture
def new_campus(request, new_world, open_page, tmp_path):  # noqa: F811
    """`nova` is a subclass of the campus's, and `options` are those of [gpu_broker]."""
    made = []

    def make(nova=campus_cloud.Nova, **options):
        def kind(broker):
            guests = [request.getfixturevalue("display").guest] if has_display else []
            return Campus(CampusBroker(**vars(broker), guests=guests), nova)

        has_display = "display" in request.fixturenames
        folder = tmp_path / f"campus-{len(made)}"
        made.append(new_world(folder, kind, network=NETWORK, **options))
        made[-1].open_page = open_page
        return made[-1]

    yield make
    open_page.close()
    for each in made:
        each.close()


@pytest.fixture
def campus(new_campus):
    return new_campus()
