"""Text, sound, files and typing in Chromium and Firefox, through the gateway to real displays."""

import contextlib
import hashlib
import itertools
import os
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from nova_gpu.demo.displays.session import Session
from tests import portal_rig
from tests.broker import gateway_rig, rdp_rig
from tests.browser.conftest import CHROMIUM_OPTIONS, PATIENCE_MS
from tests.browser.steps import Tunnels, see_it_live
from tests.support import missing, until

TEXT = "Zażółć gęślą jaźń € “Привет” 你好 🚀\nand a second line"
FILE_BYTES = 100_000_000
POOLS = ("h264", "vnc", "rdp")
# A pointer that is a finger, and no way off this machine.
FIREFOX_PREFERENCES = {
    "ui.primaryPointerCapabilities": 1,
    "ui.allPointerCapabilities": 1,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
}
# It keeps what the page plays, and measures the loudest tenth of a second at one pitch.
LISTENER = """() => {
  const played = [];
  const { start } = AudioBufferSourceNode.prototype;
  AudioBufferSourceNode.prototype.start = function (...given) {
    played.rate = this.buffer.sampleRate;
    for (const sample of this.buffer.getChannelData(0)) played.push(sample);
    return start.apply(this, given);
  };
  window.loudness = (hz) => {
    let most = 0;
    for (let length = played.rate / 10, at = 0; at + length <= played.length; at += length) {
      const sum = (wave) => played.slice(at, at + length)
        .reduce((total, sample, n) => total + sample * wave(2 * Math.PI * hz * n / played.rate), 0);
      most = Math.max(most, 2 * 32768 * Math.hypot(sum(Math.sin), sum(Math.cos)) / length);
    }
    return most;
  };
}"""
# A field of the page's own stands in for another program on the user's machine.
OTHER_PROGRAM = """(text) => {
  const field = window.other ??= document.body.appendChild(document.createElement("textarea"));
  field.style.position = "fixed";
  field.value = text;
  field.focus();
  field.select();
}"""
DROP = """(chooser) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(chooser.files[0]);
  const drop = new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true });
  window.progress = [];
  const note = () => progress.push(document.querySelector("progress")?.position);
  new MutationObserver(note)
    .observe(document.querySelector(".transfers"), { subtree: true, attributes: true });
  document.querySelector(".screen").dispatchEvent(drop);
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "drives").mkdir()
    with contextlib.ExitStack() as stack:
        desks = {
            name: stack.enter_context(portal_rig.desktop(name, folder / name, moves=False))
            for name in POOLS
        }
        pools = {name: (desk, {}) for name, desk in desks.items()}
        pools["closed"] = desks["h264"], {"clipboard": "off"}
        guacd_port = stack.enter_context(gateway_rig.guacd(folder))
        network = {"guacd_port": guacd_port, "drive_folder": folder / "drives"}
        running = portal_rig.running(folder, pools, **network, **gateway_rig.RELAYED)
        started = stack.enter_context(running)
        started.desks, started.drives = desks, folder / "drives"
        yield started


@pytest.fixture(scope="module")
def firefox(driver, downloads, tmp_path_factory):
    program = shutil.which("firefox-esr") or shutil.which("firefox") or missing("firefox")
    # Without a sound server it plays nothing.
    speaker = Session(tmp_path_factory.mktemp("firefox"))
    speaker.start_sound("speaker")
    options = {"executable_path": program, "firefox_user_prefs": FIREFOX_PREFERENCES}
    options.update(env=speaker.environment, downloads_path=downloads)
    with driver.firefox.launch(channel="moz-firefox", **options) as own:
        yield own
    speaker.stop()


@pytest.fixture(params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def show(request, site):
    """Open a pool's desktop, and give its terminal the keys."""
    is_chromium = request.param == "chromium"
    browser = request.getfixturevalue("browser" if is_chromium else "firefox")
    contexts, faults = [], []

    def open_desktop(pool, script=None, tablet=False):
        touch = {"has_touch": True, "is_mobile": True} if tablet and is_chromium else {}
        size = {"width": 1280, "height": 800}
        contexts.append(browser.new_context(ignore_https_errors=True, viewport=size, **touch))
        if is_chromium:
            contexts[-1].grant_permissions(["clipboard-read", "clipboard-write"])
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
        if script:
            page.add_init_script(script)
        site.open(page, pool)
        expect(page.locator(".live")).to_be_visible()
        expect(page.get_by_role("note")).to_contain_text("fps")
        (page.touchscreen.tap if touch else page.mouse.click)(300, 600)
        return page

    open_desktop.is_chromium = is_chromium
    yield open_desktop
    for context in contexts:
        context.close()
    assert faults == []


def run(desk, *command, **options):
    return subprocess.run(command, env=desk.environment, cwd=desk.home, timeout=30, **options)


def checksum(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def drop(page, path):
    page.evaluate("document.body.appendChild(document.createElement('input')).type = 'file'")
    chooser = page.locator("body > input")
    chooser.set_input_files(path)
    chooser.evaluate(DROP)


def type_and_see_it_arrive(page, desk):
    name = os.urandom(4).hex()
    page.keyboard.press("Control+u")
    page.keyboard.type(f"touch {name}\n", delay=10)
    until((desk.home / name).exists)


@pytest.mark.parametrize("pool", POOLS)
def test_any_text_survives_the_clipboard_both_ways(show, site, pool):
    page, desk = show(pool), site.desks[pool]
    # Before 0.10, xrdp's clipboard hangs on a character that UTF-16 has to split.
    text = TEXT.replace("🚀", "") if pool == "rdp" else TEXT
    going, coming = (f"{os.urandom(4).hex()} {text}" for _ in range(2))
    xclip = "xclip", "-selection", "clipboard"

    page.evaluate(OTHER_PROGRAM, going)
    page.keyboard.press("Control+c")
    page.mouse.click(300, 600)
    page.keyboard.press("Control+v")

    def pasted():
        return run(desk, "timeout", "2", *xclip, "-o", capture_output=True).stdout.decode()

    until(lambda: pasted() == going, pasted)
    page.keyboard.press("x")
    run(desk, *xclip, input=coming.encode(), stderr=subprocess.DEVNULL)

    def pasted_here():
        page.evaluate(OTHER_PROGRAM, "")
        page.keyboard.press("Control+v")
        return page.evaluate("other.value")

    until(lambda: pasted_here() == coming, pasted_here)
    page.get_by_role("button", name="Clipboard").click()
    expect(page.get_by_label("Clipboard text")).to_have_value(coming)


@pytest.mark.parametrize("show", ["chromium"], indirect=True)
@pytest.mark.parametrize("repeats", [1, 5000])
def test_text_that_a_browser_in_the_guest_copies_arrives(show, site, driver, repeats):
    """It offers HTML too."""
    page, text = show("h264"), f"{os.urandom(4).hex()}{' Łódź 🚀' * repeats}"
    options = {"executable_path": shutil.which("chromium"), "args": CHROMIUM_OPTIONS}
    with driver.chromium.launch(
        headless=False, env=site.desks["h264"].environment, **options
    ) as inner:
        document = inner.new_page()
        document.set_content(f"<b>{text}</b>")
        document.keyboard.press("Control+a")
        document.keyboard.press("Control+c")
        until(lambda: page.evaluate("navigator.clipboard.readText()") == text)


def test_text_that_is_too_long_is_refused_aloud(show):
    page = show("vnc")
    page.get_by_role("button", name="Clipboard").click()
    page.get_by_label("Clipboard text").evaluate("(area) => area.value = 'long '.repeat(60000)")
    page.get_by_role("button", name="Send to the desktop").click()
    expect(page.get_by_text("This text was not sent")).to_be_visible()


@pytest.mark.parametrize("pool", ["h264", "rdp"])
def test_a_played_tone_is_in_the_decoded_sound(show, site, pool):
    page = show(pool)
    page.evaluate(LISTENER)

    tries = itertools.count(1)

    def is_heard():
        # On a busy machine an RDP connection has been seen to stay silent; see tested.md.
        if pool == "rdp" and next(tries) % 10 == 0:
            page.get_by_role("button", name="Reconnect").click()
        run(site.desks[pool], *rdp_rig.PLAY.split(), input=rdp_rig.tone(), check=True)
        return page.evaluate(f"loudness({rdp_rig.TONE_HZ})") > 0.8 * rdp_rig.LOUDNESS

    until(is_heard)
    assert page.evaluate(f"loudness({1.5 * rdp_rig.TONE_HZ})") < 0.2 * rdp_rig.LOUDNESS


@pytest.mark.slow
@pytest.mark.parametrize(("pool", "folder"), [("h264", "Desktop"), ("rdp", "Transfer")])
def test_100_mb_go_both_ways(show, site, pool, folder, downloads, tmp_path):
    page, desk = show(pool), site.desks[pool]
    original = tmp_path / f"Łódź {os.urandom(4).hex()}.bin"
    original.write_bytes(os.urandom(FILE_BYTES))
    there = desk.home / folder / original.name

    drop(page, original)
    expect(page.get_by_role("log")).to_contain_text(f"Sent to {folder}/", timeout=300_000)
    assert any(0 < (each or 0) < 1 for each in page.evaluate("progress"))
    assert checksum(there) == checksum(original)

    page.get_by_role("button", name="Files").click()
    if pool == "h264":
        page.get_by_role("button", name="Desktop/").click()
    page.get_by_role("button", name=original.name).click()
    expect(page.get_by_role("log")).to_contain_text("Downloaded", timeout=300_000)

    def saved():
        """Firefox tells Playwright of no such download, so its folder is watched."""
        with contextlib.suppress(FileNotFoundError):
            whole = (path for path in downloads.iterdir() if path.suffix in ("", ".bin"))
            return [path for path in whole if path.stat().st_size == FILE_BYTES]

    (back,) = until(saved)
    assert checksum(back) == checksum(original)
    for path in (there, back, original):
        path.unlink()


@pytest.mark.parametrize("show", ["chromium"], indirect=True)
def test_files_that_are_put_in_the_drives_download_folder_arrive_whole(show, site):
    page, drive = show("rdp"), site.desks["rdp"].home / "Transfer"
    contents, downloads = {f"{size}.bin": os.urandom(size) for size in (900_000, 10, 500_000)}, []
    page.on("download", lambda download: downloads.append(download))
    until(drive.exists)
    (drive / "Download").mkdir(exist_ok=True)
    for name, content in contents.items():
        (drive / "Download" / name).write_bytes(content)
    until(lambda: page.evaluate("0") or len(downloads) == len(contents))
    assert {each.suggested_filename: each.path().read_bytes() for each in downloads} == contents


@pytest.mark.slow
@pytest.mark.parametrize("show", ["chromium"], indirect=True)
def test_leaving_during_an_upload_to_the_drive_leaves_no_part_of_the_file(show, site, tmp_path):
    page = show("rdp")
    (tmp_path / "left.bin").write_bytes(bytes(FILE_BYTES))
    drop(page, tmp_path / "left.bin")
    (there,) = until(lambda: list(site.drives.glob("*/left.bin")))
    until(lambda: there.stat().st_size)
    page.get_by_role("link", name="Desktops").click()
    expect(page.get_by_text("Transfer/left.bin is not whole")).to_be_visible()
    until(lambda: there.stat().st_size == 0)


@pytest.mark.parametrize("pool", POOLS)
def test_a_tablet_types(show, site, pool):
    """Its keyboard edits the focused field, and sends no key."""
    page, desk = show(pool, tablet=True), site.desks[pool]
    page.keyboard.press("Control+c")
    field = page.get_by_role("textbox")
    expect(field).to_have_attribute("inputmode", "none")
    page.get_by_role("button", name="Keyboard").click()
    expect(field).to_have_attribute("inputmode", "text")
    expect(field).to_be_focused()
    # The stand-in's xrdp is a client of VNC, and passes on only the keys of its keymap.
    name = os.urandom(4).hex() + ("" if pool == "rdp" else "łЖ你")
    edits = [("insertText", f"touch {name}x"), ("delete", ""), ("insertLineBreak", "")]
    for command, text in edits:
        page.evaluate("([name, text]) => document.execCommand(name, false, text)", [command, text])
    until((desk.home / name).exists, lambda: os.listdir(desk.home))


@pytest.mark.parametrize("show", ["chromium"], indirect=True)
@pytest.mark.parametrize("pool", ["h264", "vnc"])
def test_an_input_method_sends_only_the_chosen_text(show, site, pool):
    page = show(pool)
    devtools = page.context.new_cdp_session(page)
    page.keyboard.press("Control+c")
    page.keyboard.type("touch ime", delay=10)
    for text in ("n", "ni", "nihao"):
        place = {"selectionStart": len(text), "selectionEnd": len(text)}
        devtools.send("Input.imeSetComposition", {"text": text, **place})
    devtools.send("Input.insertText", {"text": "你好"})
    page.keyboard.press("Enter")
    home = site.desks[pool].home
    assert until(lambda: [path.name for path in home.glob("ime*")]) == ["ime你好"]


@pytest.mark.slow
@pytest.mark.parametrize("show", ["chromium"], indirect=True)
def test_two_windows_do_not_take_an_rdp_desktop_from_each_other_for_ever(show):
    """The stand-in shares its screen, so the test says what guacd would."""
    page = show("rdp")
    tunnels = Tunnels(page)
    page.reload()

    def end(count, instruction):
        until(lambda: page.evaluate("0") or len(tunnels.opened) == count)
        see_it_live(page)
        tunnels.opened[-1][0].send(instruction)

    end(1, "5.error,8.Conflict,3.521;")
    expect(page.get_by_text("This desktop has been opened in another window.")).to_be_visible()
    page.get_by_role("button", name="Try again").click()
    for count in range(2, 6):
        end(count, "10.disconnect;")
    expect(page.get_by_text("It may be open in another window.")).to_be_visible()


def test_the_viewer_says_what_it_is_getting(show, site):
    page = show("h264")
    facts = r"^[1-9]\d* fps · [\d.]+ [kM]bit/s · \d+ ms · H.264 by x264$"
    until(lambda: page.keyboard.type("x") or re.match(facts, page.get_by_role("note").inner_text()))


@pytest.mark.parametrize(
    "script",
    [
        "delete window.VideoDecoder",
        "if (window.VideoDecoder) VideoDecoder.prototype.decode = function () { this.fail() }",
    ],
    ids=["absent", "broken"],
)
def test_a_browser_that_cannot_decode_gets_the_same_desktop_by_vnc(show, site, script):
    failing = """window.VideoDecoder &&= class extends VideoDecoder {
      constructor(callbacks) { super(callbacks); this.fail = () => setTimeout(callbacks.error); }
    };"""
    page = show("h264", failing + script)
    expect(page.get_by_role("note")).to_contain_text("VNC")
    type_and_see_it_arrive(page, site.desks["h264"])


@pytest.mark.parametrize("show", ["chromium"], indirect=True)
def test_a_pool_that_allows_neither_offers_neither(show):
    page = show("closed")
    expect(page.get_by_role("button", name="Reconnect")).to_be_visible()
    expect(page.get_by_role("button", name=re.compile("Clipboard|Files"))).to_have_count(0)
