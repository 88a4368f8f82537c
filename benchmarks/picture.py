"""Play one moving scene through each of the gateway's paths to Chromium, and measure each."""

import argparse
import base64
import contextlib
import io
import json
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy
import psutil
from PIL import Image

from benchmarks import chromium, slow_link
from benchmarks import picture_scene as scene
from nova_gpu.demo import displays
from nova_gpu.model.protocols import Protocol
from tests import portal_rig
from tests.broker import gateway_rig
from tests.support import ROOT

SETTLE_S = 4
SNAPSHOTS = 12
KEYS = 20
STILL_S = 5
LINK_ROUND_TRIP_S = 0.04
# Each path's guest, and how its network is reached.
PATHS = {
    "guacd": ("vnc", {}),
    "vnc": ("vnc", gateway_rig.RELAYED),
    "h264": ("h264", gateway_rig.RELAYED),
}
# It reads the bars each time that the browser paints, and counts what the WebSocket receives.
WATCHER = """(() => {
  const [LEFT, BAR, BARS] = LAYOUT;
  const seen = (window.seen = { numbers: new Set(), bytes: 0, keyBar: 0, delays: [] });
  window.WebSocket = class extends WebSocket {
    constructor(...given) {
      super(...given);
      const count = ({ data }) => (seen.bytes += data.byteLength ?? data.length);
      this.addEventListener("message", count);
    }
  };
  const strip = new OffscreenCanvas(BAR * (BARS + 1), 1)
    .getContext("2d", { willReadFrequently: true });
  const canvas = () =>
    [...document.querySelectorAll(".live .screen canvas")].find((each) => each.width > 1000);
  function bars() {
    strip.drawImage(canvas(), -LEFT, -BAR / 2);
    const { data } = strip.getImageData(0, 0, BAR * (BARS + 1), 1);
    let value = 0;
    for (let bar = 0; bar <= BARS; bar++) value |= (data[4 * BAR * (bar + 0.5) + 1] > 127) << bar;
    return [value & ((1 << BARS) - 1), value >> BARS];
  }
  let pressedAt;
  addEventListener("keydown", (event) => (pressedAt = event.timeStamp), true);
  (function look() {
    requestAnimationFrame(look);
    if (!canvas()) return;
    const [number, keyBar] = bars();
    seen.numbers.add(number);
    if (keyBar !== seen.keyBar) seen.delays.push(performance.now() - pressedAt);
    seen.keyBar = keyBar;
  })();
  window.totals = () => [seen.numbers.size, seen.bytes, performance.now() / 1000];
  window.snapshot = () => [bars()[0], canvas().toDataURL().split(",")[1]];
})()""".replace("LAYOUT", json.dumps([scene.PANEL_WIDTH, scene.BAR, scene.NUMBER_BARS]))

SIGN_IN = """for (const field of document.querySelectorAll("input[required]")) field.value = "any";
document.querySelector("form").requestSubmit()"""


def cpu_s(processes):
    """Return the time that these processes and their children have run, in all their threads."""
    every = [each for process in processes for each in (process, *process.children(True))]
    # A process's CPU clock counts in nanoseconds, where /proc counts in hundredths of a second.
    return sum(time.clock_gettime(~each.pid << 3 | 2) for each in every)


def psnr_db(page, frames):
    """Compare snapshots with the scene in RGB, below the bars."""
    errors = []
    for _ in range(SNAPSHOTS):
        time.sleep(random.uniform(0.3, 0.5))
        number, png = page.evaluate("snapshot()")
        shown = numpy.asarray(Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB"))
        area = slice(scene.BAR, scene.HEIGHT), slice(scene.WIDTH)
        errors.append(numpy.mean((shown[area] - frames[number % scene.FRAMES][area] * 1.0) ** 2))
    return 10 * numpy.log10(255**2 / statistics.mean(errors))


def key_to_pixel_ms(page):
    page.evaluate("seen.delays.length = 0")
    for count in range(KEYS):
        time.sleep(random.uniform(0.1, 0.2))
        page.press("x")
        time.sleep(0.15)
        page.wait_until(f"seen.delays.length > {count}")
    return statistics.median(page.evaluate("seen.delays"))


def still_kb_per_s(page, player):
    """Stop the scene, and let the path finish cleaning up its last picture."""
    player.send_signal(signal.SIGSTOP)
    try:
        time.sleep(STILL_S)
        before = page.evaluate("seen.bytes")
        time.sleep(STILL_S)
        return (page.evaluate("seen.bytes") - before) / STILL_S / 1000
    finally:
        player.send_signal(signal.SIGCONT)


def open_desktop(page, site):
    """Sign in, and have the desktop shown pixel for pixel."""
    page.resize(scene.WIDTH, 800)
    page.call("Page.addScriptToEvaluateOnNewDocument", source=WATCHER)
    page.call("Page.navigate", url=site.url_of("bench"))
    page.wait_until("document.querySelector('form')")
    page.evaluate(SIGN_IN)
    page.wait_until("document.querySelector('.live')")
    bar = page.evaluate("innerHeight - document.querySelector('.screen').clientHeight")
    page.resize(scene.WIDTH, scene.HEIGHT + bar)
    page.click(600, 400)
    page.wait_until("seen.numbers.size > 5")
    time.sleep(SETTLE_S)


def measure(path, folder, frames_file, seconds, link_mbit):
    protocol, network = PATHS[path]
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        before = set(psutil.Process().children())
        guacd_port = stack.enter_context(gateway_rig.guacd(folder))
        (guacd,) = set(psutil.Process().children()) - before
        guest = portal_rig.desktop(protocol, folder / "guest", has_programs=False)
        shown = stack.enter_context(guest)
        player = subprocess.Popen(
            [sys.executable, "-m", scene.__name__, frames_file],
            cwd=ROOT,
            env=shown.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        stack.enter_context(player).stdout.readline()
        broker = portal_rig.running(
            folder, {"bench": (shown, {})}, guacd_port=guacd_port, **network
        )
        site = stack.enter_context(broker)
        if link_mbit:
            host, _, port = site.url.rpartition(":")
            link = slow_link.before(int(port), link_mbit * 1e6, LINK_ROUND_TRIP_S)
            site.url = f"{host}:{stack.enter_context(link)}"
        page = stack.enter_context(chromium.opened(folder / "chromium"))
        open_desktop(page, site)
        controller = [psutil.Process(site.pid), guacd]
        start = numpy.array([*page.evaluate("totals()"), cpu_s(controller)])
        time.sleep(seconds)
        count, received, took_s, used_s = [*page.evaluate("totals()"), cpu_s(controller)] - start
        return {
            "fps": count / took_s,
            "kb_per_frame": received / count / 1000,
            "psnr_db": psnr_db(page, numpy.load(frames_file, mmap_mode="r")),
            "controller_ms_per_frame": 1000 * used_s / count,
            "key_to_pixel_ms": key_to_pixel_ms(page),
            "still_kb_per_s": still_kb_per_s(page, player),
        }


def main():
    parser = argparse.ArgumentParser(prog="tools/bench picture", description=__doc__)
    parser.add_argument("--seconds", type=int, choices=range(2, 301), default=20, metavar="N")
    parser.add_argument("--path", action="append", choices=PATHS, help="Default: all.")
    parser.add_argument("--link", type=float, metavar="MBIT", help="Play over a link this slow.")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if absent := displays.missing(Protocol.H264) + (
        [] if chromium.is_installed() else ["chromium"]
    ):
        parser.exit(1, f"{', '.join(absent)} missing; run tools/install-browser\n")
    results = {}
    with tempfile.TemporaryDirectory() as name:
        frames_file = Path(name, "scene.npy")
        numpy.save(frames_file, scene.render())
        for path in arguments.path or PATHS:
            found = measure(path, Path(name, path), frames_file, arguments.seconds, arguments.link)
            results[path] = {key: round(float(value), 2) for key, value in found.items()}
    lines = (
        f"{path:6} {key:24} {value}" for path in results for key, value in results[path].items()
    )
    print(json.dumps(results) if arguments.json else "\n".join(lines))


if __name__ == "__main__":
    main()
