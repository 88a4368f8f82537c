"""Chromium with one page, driven through the DevTools protocol and nothing more.

Playwright has the browser report every image and WebSocket message to it, which takes half a core.
"""

import contextlib
import itertools
import json
import shutil
import socket
import subprocess
import time

# An emulated GPU would take more of the machine than all that is measured.
_FLAGS = (
    *("--headless", "--no-sandbox", "--disable-gpu", "--disable-software-rasterizer"),
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
    *("--ignore-certificate-errors", "--no-first-run", "--remote-debugging-pipe"),
)
_PATIENCE_S = 60


def is_installed():
    return shutil.which("chromium") is not None


class Page:
    def __init__(self, pipe):
        self._pipe, self._unread, self._numbers = pipe, b"", itertools.count(1)
        self._session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Page.enable")

    def call(self, method, **parameters):
        number = next(self._numbers)
        request = {"id": number, "method": method, "params": parameters, **self._session}
        self._pipe.sendall(json.dumps(request).encode() + b"\0")
        while True:
            while b"\0" not in self._unread:
                if not (more := self._pipe.recv(1 << 20)):
                    raise ConnectionError("Chromium has ended")
                self._unread += more
            text, _, self._unread = self._unread.partition(b"\0")
            if (answer := json.loads(text)).get("id") == number:
                if "result" not in answer or "exceptionDetails" in answer["result"]:
                    raise RuntimeError(answer)
                return answer["result"]

    def evaluate(self, expression):
        found = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        return found["result"].get("value")

    def wait_until(self, condition):
        deadline = time.monotonic() + _PATIENCE_S
        while not self.evaluate(f"Boolean({condition})"):
            if time.monotonic() > deadline:
                raise TimeoutError(condition)
            time.sleep(0.1)

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def click(self, x, y):
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def press(self, letter):
        key = {"key": letter, "text": letter, "windowsVirtualKeyCode": ord(letter.upper())}
        for kind in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, **key)


@contextlib.contextmanager
def opened(profile):
    ours, theirs = socket.socketpair()
    ours.settimeout(_PATIENCE_S)
    # It reads descriptor 3 and writes to 4.
    command = ["sh", "-c", 'exec chromium "$@" 3<&0 4<&0', "-", f"--user-data-dir={profile}"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, *_FLAGS], stdin=theirs, **quiet), ours:
        theirs.close()
        yield Page(ours)
