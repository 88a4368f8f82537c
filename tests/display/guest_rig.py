"""Run the Linux scripts in a folder that plays the part of /, among stand-in commands.

The PATH holds nothing that could change this machine, and the scripts never run as root.
"""

import contextlib
import functools
import hashlib
import http.server
import os
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

NOBODY = 65534
REAL = "awk cat chmod cp cut dpkg-deb grep mkdir mktemp mv od rm sed sh sha256sum sort tar tr"
INERT = "chown ldconfig logger modprobe sleep systemctl update-initramfs useradd usermod"
OS_RELEASES = {
    "debian": 'ID=debian\nVERSION_ID="12"\n',
    "ubuntu": 'ID=ubuntu\nVERSION_ID="22.04"\n',
    "rocky": 'ID="rocky"\nVERSION_ID="9.4"\n',
}
# What each package or installer puts on the PATH.
PROVIDES = {
    "xfce4": "startxfce4 glxinfo dbus-run-session",
    "xfce4-session": "startxfce4 glxinfo dbus-run-session",
    "tigervnc-standalone-server": "Xtigervnc xinit xauth",
    "tigervnc-tools": "tigervncpasswd",
    "tigervnc-server-minimal": "Xvnc vncpasswd xinit xauth",
    "xrdp": "xrdp openssl",
    "fontconfig": "fc-list",
    "fuse": "fusermount",
    "fuse3": "fusermount fusermount3",
    "pulseaudio": "pulseaudio",
    "pipewire-pulseaudio": "pipewire-pulse",
    "pulseaudio-utils": "pactl",
    "openssl": "openssl",
    "python3-venv": "python3",
    "python3": "python3",
    "python3.12": "python3.12",
    "driver": "nvidia-smi nvidia-gridd",
    "venv": "pip python",
}
VENV = 'mkdir -p "$4/bin" && cp "$RIG/packages/venv/pip" "$RIG/packages/venv/python" "$4/bin"'
BEHAVIOUR = {
    "chpasswd": 'cat >"$NOVA_GPU_ROOT/chpasswd"',
    "fc-list": "echo a font",
    "getent": '[ "$1" != passwd ] || echo "$2:x:1000:1000::/home/$2:/bin/bash"',
    "id": "exit 1",
    "nvidia-smi": '[ "$1" = -L ] || echo "    License Status    : Licensed (Expiry: 2030-1-1 0:0)"',
    "openssl": 'for word; do case $word in *.pem) echo new >"$word" ;; esac; done',
    "python3": VENV,
    "python3.12": VENV,
    "tigervncpasswd": "tr a-zA-Z n-za-mN-ZA-M",
    "vncpasswd": "tr a-zA-Z n-za-mN-ZA-M",
    "uname": '[ "$1" = -r ] && echo 6.1.0-18-cloud-amd64 || echo x86_64',
}
PROVIDE = """
for word; do
    word=${word##*/}
    case $word in driver.*) word=driver ;; esac
    [ ! -d "$RIG/packages/$word" ] || cp -R "$RIG/packages/$word/." "$RIG/bin"
done
"""
# The mirrors offer the packages in the file `offered`. The last argument is the start of a name.
LIST = 'for word; do :; done; grep "^${word%[*]}" "$RIG/offered"; exit'
RUN_FILE = f'#!/bin/sh\necho "installer $*" >>"$RIG/calls"\nset -- driver\n{PROVIDE}'.encode()


class Guest:
    def __init__(self, folder, distro):
        self._folder = folder
        self.root = folder / "root"
        self.write("etc/os-release", OS_RELEASES[distro])
        self.write("etc/skel/.profile", "")
        self.write("etc/xrdp/sesman.ini", "EnableUserWindowManager=true\nDefaultWindowManager=x\n")
        self.write("etc/xrdp/xrdp.ini", "[Xorg]\nport=-1\n")
        (self.root / "run/systemd/system").mkdir(parents=True)
        for name in [*INERT.split(), "chpasswd", "getent", "id", "uname"]:
            self.command(name)
        for name in REAL.split():
            (folder / "bin" / name).symlink_to(shutil.which(name))
        self.command("curl", f'exec {shutil.which("curl")} "$@"')
        if distro == "rocky":
            self.command("dnf", f'case "$*" in *repoquery*) {LIST} ;; esac\n{PROVIDE}')
        else:
            self.command("apt-get", PROVIDE)
            self.command("apt-cache", LIST)
        self.offer("cuda-compiler-12-4")
        for package, programs in PROVIDES.items():
            for name in programs.split():
                self.command(name, package=package)

    def command(self, name, body=None, package=None):
        """A stand-in that records its call. That of a `package` appears once it is installed."""
        path = self._folder / (f"packages/{package}" if package else "bin") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        body = BEHAVIOUR.get(name, "") if body is None else body
        path.write_text(f'#!/bin/sh\necho "{name} $*" >>"$RIG/calls"\n{body}\n')
        path.chmod(0o755)

    def pip(self, body):
        self.command("pip", body, "venv")

    def offer(self, *packages):
        (self._folder / "offered").write_text("".join(f"{name}\n" for name in packages))

    def add_gpu(self, vendor="10de", pci_class="030200"):
        self.write("sys/bus/pci/devices/0000:00:05.0/vendor", f"0x{vendor}\n")
        self.write("sys/bus/pci/devices/0000:00:05.0/class", f"0x{pci_class}\n")
        self.write("sys/bus/pci/devices/0000:00:05.0/modalias", f"pci:v0000{vendor}\n")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def read(self, path):
        return (self.root / path).read_text()

    def files(self):
        return [path for path in self.root.rglob("*") if path.is_file()]

    def run(self, script, *arguments, **variables):
        """The outcome, with `calls`: the stand-ins' command lines."""
        (self._folder / "script").write_text(script)
        (self._folder / "calls").write_text("")
        if os.geteuid() == 0:
            for path in (self._folder, *self._folder.rglob("*")):
                os.lchown(path, NOBODY, NOBODY)
        done = subprocess.run(
            ["/bin/sh", "script", *arguments],
            cwd=self._folder,
            env={
                "PATH": str(self._folder / "bin"),
                "HOME": str(self.root),
                "NOVA_GPU_ROOT": str(self.root),
                "RIG": str(self._folder),
                **variables,
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=_drop_root,
        )
        done.calls = (self._folder / "calls").read_text()
        return done


def _drop_root():
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)


@contextlib.contextmanager
def guest(distro):
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory() as folder:
        yield Guest(Path(folder), distro)


class Files(http.server.BaseHTTPRequestHandler):
    def __init__(self, files, *arguments):
        self._files = files
        super().__init__(*arguments)

    def do_GET(self):
        body = self._files.get(self.path.partition("?")[0])
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *arguments):
        pass


class FileServer:
    """The operator's web server, on loopback."""

    SIGNATURE = "s1gned"

    def __init__(self, tls=None):
        self.files = {}
        handler = functools.partial(Files, self.files)
        self._server = http.server.HTTPServer(("127.0.0.1", 0), handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *failure):
        self._server.shutdown()
        self._server.server_close()

    def offer(self, name, body):
        """The two options that name a download. Its URL is signed, and looks like code."""
        self.files[f"/{name}"] = body
        return {
            f"{name}_url": f"{self.url}/{name}?sig={self.SIGNATURE}&a=';$(injected);'[1-2]",
            f"{name}_sha256": hashlib.sha256(body).hexdigest().upper(),
        }
