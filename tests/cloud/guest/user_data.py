"""Act on the config drive's user data at every boot, in the place of cloud-init.

nova-gpu's set-up script needs systemd and Xfce. So only its settings are read, and the display is
an xterm. Any other script is run.
"""

import email
import re
import shlex
import subprocess
from pathlib import Path

USER_DATA = Path("/config/openstack/latest/user_data")


def scripts(data):
    parts = email.message_from_bytes(data).walk()
    return [part.get_payload(decode=True).decode() for part in parts if not part.is_multipart()]


def setting(script, name):
    line = re.search(f"^{name}=(.+)$", script, re.MULTILINE)
    return line and shlex.split(line[1])[0]


def serve_display(password, port):
    encoded = subprocess.check_output(["tigervncpasswd", "-f"], input=password.encode())
    Path("/run/vncpasswd").write_bytes(encoded)
    subprocess.Popen(["/usr/local/lib/guest/display", port])


for script in scripts(USER_DATA.read_bytes()) if USER_DATA.exists() else ():
    if setting(script, "PROTOCOL") == "vnc":
        serve_display(setting(script, "PASSWORD"), setting(script, "PORT"))
    else:
        subprocess.Popen(["sh", "-c", script])
