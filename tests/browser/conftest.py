import shutil

import pytest
from playwright import sync_api

from nova_gpu.broker.portal import libraries
from nova_gpu.demo import displays
from nova_gpu.model.protocols import Protocol
from tests import desktop_cloud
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
def visit(browser, cloud, tmp_path):
    """Open the portal in a browser of one's own, and sign in by keyboard if a user is named."""
    contexts, faults = [], []

    def open_portal(user=None, **options):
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
        page.goto(cloud.url)
        if user:
            sync_api.expect(page.get_by_label("User name")).to_be_focused()
            page.keyboard.type(user)
            page.keyboard.press("Tab")
            page.keyboard.type(f"{cloud.site.passwords[user]}\n")
            sync_api.expect(page.get_by_role("heading", name="My desktops")).to_be_visible()
        return page

    yield open_portal
    for number, context in enumerate(contexts):
        context.pages[0].screenshot(path=tmp_path / f"{number}.png")
        context.close()
    for desktop in cloud.operator.call("GET", "desktops", all="true")["desktops"]:
        if desktop["pool"]:
            owner = desktop_cloud.BrokerClient(cloud.sign_in(desktop["user_name"]))
            owner.call("POST", "desktops", desktop["id"], "destroy")
    assert faults == []
