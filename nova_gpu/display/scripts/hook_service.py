"""Bind this desktop to one user, run its pool's hook for them, and then open the display.

It runs as root in the guest, on Python 3.6 or later. A request is one line: an HMAC made with the
desktop's password, a space, and JSON. The answer is one line of JSON, and never waits for the hook.

The desktop's user can learn the password. So the first user who is named stays for good, the broker
names them before it lets anyone in, and no caller on the guest itself is heard.
"""

import contextlib
import errno
import hashlib
import hmac
import json
import os
import pwd
import shutil
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any, Dict, Optional

ROOT = Path(os.environ.get("NOVA_GPU_ROOT") or "/")
SETTINGS = ROOT / "etc/nova-gpu/hook/settings.json"
SCRIPT = ROOT / "etc/nova-gpu/hook/script"
USER = ROOT / "var/lib/nova-gpu/hook-user.json"
# Like a mount, this does not outlast the boot.
OUTCOME = ROOT / "run/nova-gpu/hook-outcome.json"
# The display reads these as the desktop's account, whose UID the hook may change.
ACCOUNTS_FILES = ("vncpasswd", "h264/tls.pem", "h264/password")
FACTS = ("id", "name", "domain", "domain_id")
MAX_LINE_BYTES = 8192
TAIL_BYTES = 400


def load(path: Path) -> Any:
    return json.loads(path.read_text(encoding="ascii")) if path.exists() else None


def store(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=str(path.parent), delete=False) as draft:
        json.dump(value, draft)
        draft.flush()
        os.fsync(draft.fileno())
    os.replace(draft.name, str(path))
    folder = os.open(str(path.parent), os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


class Desktop:
    def __init__(self, settings: Dict[str, Any]) -> None:
        self.settings = settings
        self.lock = threading.Lock()
        self.running = False

    def begin(self) -> None:
        """Open a spare's display, which the broker tries. A user's waits for the hook."""
        if load(USER) is None:
            self.open_display()
        elif load(OUTCOME) is None:
            self.start_hook()

    def answer(self, request: Dict[str, Any]) -> Dict[str, str]:
        with self.lock:
            bound, named = load(USER), request.get("user")
            if bound is None and named is not None and "name" in named:
                bound = {fact: str(named[fact]) for fact in FACTS}
                store(USER, bound)
                self.start_hook()
            if bound is None:
                return {"state": "unbound"}
            if named is None or named["id"] != bound["id"]:
                return {"state": "taken"}
            if not self.running and load(OUTCOME)["state"] == "failed":
                if request.get("choice") == "retry":
                    self.start_hook()
                elif request.get("choice") == "skip":
                    self.open_display()
                    store(OUTCOME, {"state": "skipped"})
            return {"state": "running"} if self.running else load(OUTCOME)

    def start_hook(self) -> None:
        self.running = True
        threading.Thread(target=self.hand_over).start()

    def hand_over(self) -> None:
        try:
            self.close_display()
            cause = self.run_hook()
            if cause is None:
                self.open_display()
        except Exception as error:  # The user must be told of any failure.
            cause = f"it could not be run: {error}"
        print("the hook is done" if cause is None else f"the hook failed: {cause!a}", flush=True)
        with self.lock:
            store(OUTCOME, {"state": "failed", "cause": cause} if cause else {"state": "done"})
            self.running = False

    def run_hook(self) -> Optional[str]:
        """Return why it failed, if it did."""
        account, limit_s = self.settings["account"], self.settings["timeout_s"]
        facts = {f"USER_{fact.upper()}": value for fact, value in load(USER).items()}
        facts.update(ACCOUNT=account, HOME=pwd.getpwnam(account).pw_dir)
        given = {f"NOVA_GPU_{name}".encode(): value.encode() for name, value in facts.items()}
        # Not a pipe, which a daemon that the hook leaves behind would hold open.
        with tempfile.TemporaryFile() as output:
            hook = subprocess.Popen(
                [str(SCRIPT)],
                env={**os.environb, **given},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                if hook.wait(limit_s) == 0:
                    return None
                cause = f"it ended with status {hook.returncode}"
            except subprocess.TimeoutExpired:
                # A process that waits for a dead file server may outlast even this.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(hook.pid, signal.SIGKILL)
                cause = f"it did not end within {limit_s} s"
            output.seek(max(os.fstat(output.fileno()).st_size - TAIL_BYTES, 0))
            said = output.read(TAIL_BYTES).decode(errors="replace").strip()
        return f"{cause}: {said}" if said else cause

    def close_display(self) -> None:
        """End the spare's session too, which has the empty home open."""
        sessions = f"user-{pwd.getpwnam(self.settings['account']).pw_uid}.slice"
        subprocess.run(["systemctl", "stop", self.settings["service"], sessions], check=True)

    def open_display(self) -> None:
        for name in ACCOUNTS_FILES:
            with contextlib.suppress(FileNotFoundError):
                shutil.chown(str(ROOT / "etc/nova-gpu" / name), self.settings["account"])
        subprocess.run(["systemctl", "start", self.settings["service"]], check=True)


class Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, desktop: Desktop) -> None:
        self.desktop = desktop
        address = desktop.settings.get("address")
        if address is None and os.path.exists("/proc/net/if_inet6"):
            self.address_family = socket.AF_INET6  # This takes IPv4 too.
        super().__init__((address or "", desktop.settings["port"]), Request)


class Request(socketserver.StreamRequestHandler):
    server: Listener
    timeout = 10

    def handle(self) -> None:
        desktop = self.server.desktop
        with contextlib.suppress(ConnectionError, socket.timeout):
            signature, _, body = self.rfile.readline(MAX_LINE_BYTES).strip().partition(b" ")
            wanted = hmac.new(desktop.settings["password"].encode(), body, hashlib.sha256)
            answer = {"state": "refused"}
            is_heard = desktop.settings.get("hears_itself") or not self.is_from_guest()
            if is_heard and hmac.compare_digest(signature, wanted.hexdigest().encode()):
                answer = desktop.answer(json.loads(body.decode()))
            self.wfile.write(json.dumps(answer).encode() + b"\n")

    def is_from_guest(self) -> bool:
        """The kernel lets a socket send only from one of the guest's own addresses."""
        peer = self.client_address
        with socket.socket(self.server.address_family, socket.SOCK_DGRAM) as trial:
            try:
                trial.bind((peer[0], 0, *peer[2:]))
                trial.connect(peer)  # This sends nothing.
            except OSError as error:
                return error.errno not in (errno.EADDRNOTAVAIL, errno.ENETUNREACH)
        return True


def main() -> None:
    desktop = Desktop({**load(SETTINGS), "service": os.environ["NOVA_GPU_SERVICE"]})
    listener = Listener(desktop)
    desktop.begin()
    listener.serve_forever()


if __name__ == "__main__":
    main()
