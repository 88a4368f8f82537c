"""The scripts that set a desktop up inside its guest.

They are scripts, since a user's own `runcmd` or `packages` would replace those of a cloud-config.
"""

from __future__ import annotations

import base64
import dataclasses
import json
import re
import secrets
import shlex
from pathlib import Path
from typing import Any, Sequence

from nova_gpu.display import userdata
from nova_gpu.display.hook import Hook
from nova_gpu.display.metadata import DEFAULT_USER, Display
from nova_gpu.display.software import SELKIES, SELKIES_SHA256, Software
from nova_gpu.errors import UsageError
from nova_gpu.model.protocols import NAMES, Protocol, served_by
from nova_gpu.model.urls import http_url

# Nothing that is easily misread, and nothing that moves between keyboard layouts' shift states.
_ALPHABET = "abcdefghijkmnpqrstuvwxyzABCDEFGHJKLMNPQRSTUVWXYZ23456789"
SCRIPTS = Path(__file__).with_name("scripts")
_SETTINGS_LINE = "# The settings go here.\n"
_PROTOCOLS_LINE = "# The protocols' scripts go here.\n"
_INCLUDE = re.compile(r"^# include (\S+)\n", re.MULTILINE)
_WINDOWS_NAME_LENGTH = 20
_NOTHING = Software()


def new_password(protocol: Protocol, user: str = DEFAULT_USER) -> str:
    """Return a random password of the length that the protocol takes.

    Windows wants an upper-case letter, a lower-case one and a digit, and not the account's name.
    """
    length = protocol.record.password_length
    while True:
        password = "".join(secrets.choice(_ALPHABET) for _ in range(length))
        mixed = all(any(map(kind, password)) for kind in (str.isupper, str.islower, str.isdigit))
        if mixed and (len(user) < 3 or user not in password.lower()):
            return password


def user_data(
    display: Display,
    password: str,
    software: Software = _NOTHING,
    own: bytes = b"",
    windows: bool = False,
    hook: Hook | None = None,
) -> bytes:
    """Return our set-up script, joined with the user's `own` user data."""
    if not windows:
        return userdata.merge(setup_script(display, password, software, hook), own)
    if hook is not None:
        raise UsageError(
            "a Windows desktop runs no handover_hook; leave it empty, and give users their files "
            "by a share that they sign in to"
        )
    _check_windows(display)
    script = _powershell("setup.ps1", _desktop_settings(display, password, software))
    return userdata.merge_for_windows(script, own, _read("open.ps1"))


def vendor_data(
    display: Display, password: str, software: Software = _NOTHING, windows: bool = False
) -> str | None:
    """Return the answer for the vendordata target `cloud-init`. cloudbase-init runs none."""
    if windows:
        _check_windows(display)
        return None
    return userdata.dynamic_vendor_data(setup_script(display, password, software))


def static_vendor_data(own: object = None, metadata_url: str = "") -> dict[str, Any]:
    """Return Nova's static vendordata: the cloud's `own`, and a script that asks the broker again.

    cloud-init takes dynamic vendordata only once, and Nova hides a target's failure from it.
    """
    if metadata_url and not http_url(metadata_url):
        raise UsageError("the metadata service's URL must start with http:// or https://")
    keys: dict[str, Any] = own if isinstance(own, dict) else {"cloud-init": own}
    found = keys.get("cloud-init") or []
    documents = found if isinstance(found, list) else [found]
    if not all(isinstance(document, str) for document in documents):
        raise UsageError("the vendordata for cloud-init must be a string, or a list of strings")
    setting = f"METADATA_URL={shlex.quote(metadata_url)}\n"
    script = _read("retry.sh").replace(_SETTINGS_LINE, setting)
    return {**keys, "cloud-init": userdata.static_vendor_data(script, documents)}


def setup_script(
    display: Display, password: str, software: Software = _NOTHING, hook: Hook | None = None
) -> str:
    """Return the shell script that sets up a Linux desktop."""
    settings = _desktop_settings(display, password, software)
    served = display.protocol.with_fallback
    settings["fallback_port"] = "".join(str(fallback.port) for fallback in served[1:])
    scripts = [each.record.configure_script for each in served]
    if hook is not None:
        settings.update(hook.settings(display.user, password))
        scripts.append("hook.sh")
    return _shell("setup.sh", settings, *scripts)


def password_in(data: bytes) -> str | None:
    """Return the password that `user_data` put in this user data."""
    script = userdata.first_script(data)
    if encoded := re.search(r"^\$EncodedSettings = '(.+)'$", script, re.MULTILINE):
        return str(json.loads(base64.b64decode(encoded[1]))["password"])
    line = re.search(r"^PASSWORD=(.+)$", script, re.MULTILINE)
    return shlex.split(line[1])[0] if line else None


def golden_script(
    protocols: Sequence[Protocol], software: Software = _NOTHING, windows: bool = False
) -> str:
    """Return a script that installs what `user_data` would, and holds no password or licence."""
    settings = _without("licence_", _software_settings(software))
    if windows:
        for protocol in protocols:
            _check_windows(Display(protocol))
        return _powershell("golden.ps1", settings)
    return _shell("golden.sh", {"protocols": " ".join(p.value for p in protocols), **settings})


def _check_windows(display: Display) -> None:
    if not display.protocol.record.on_windows:
        names = " or ".join(protocol.value for protocol in served_by(windows=True))
        raise UsageError(f"Windows serves its desktop only by {names.upper()}; choose {names}")
    if len(display.user) > _WINDOWS_NAME_LENGTH:
        raise UsageError(
            f"{display.user!r} is too long for Windows; use up to {_WINDOWS_NAME_LENGTH} characters"
        )


def _desktop_settings(display: Display, password: str, software: Software) -> dict[str, str]:
    # chpasswd would take a second line for a second account.
    if not password or not password.isprintable():
        raise UsageError("a desktop's password must be one line of printable characters")
    return {
        "protocol": display.protocol.value,
        "port": str(display.protocol.port),
        "desktop_user": display.user,
        "password": password,
        **_software_settings(software),
    }


def _software_settings(software: Software) -> dict[str, str]:
    """Return the software's options as text. What is unset or false is empty."""
    return {
        name: str(value or "").lower() if name.endswith("_sha256") else str(value or "")
        for name, value in dataclasses.asdict(software).items()
    }


def _without(prefix: str, settings: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in settings.items() if not key.startswith(prefix)}


def _shell(name: str, settings: dict[str, str], *more: str) -> str:
    """Return a script with its settings, every protocol's install script, and `more` scripts."""
    settings = _without("windows_", settings)
    settings.update(all_protocols=" ".join(NAMES), selkies=SELKIES, selkies_sha256=SELKIES_SHA256)
    lines = "".join(f"{key.upper()}={shlex.quote(value)}\n" for key, value in settings.items())
    scripts = "".join(map(_read, [*(each.record.install_script for each in Protocol), *more]))
    return _read(name).replace(_PROTOCOLS_LINE, scripts).replace(_SETTINGS_LINE, lines)


def _powershell(name: str, settings: dict[str, str]) -> str:
    """Return the script with its settings in base64, since PowerShell has many kinds of quote."""
    encoded = base64.b64encode(json.dumps(settings).encode()).decode()
    return _read(name).replace(_SETTINGS_LINE, f"$EncodedSettings = '{encoded}'\n")


def _read(name: str) -> str:
    text = (SCRIPTS / name).read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda include: _read(include[1]), text)
