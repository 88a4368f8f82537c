"""Join our set-up script and a user's own user data in one document, for the guest's agent."""

from __future__ import annotations

import email
import gzip
import io
import re
import zlib
from email.message import Message
from email.mime.application import MIMEApplication
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from pathlib import Path
from typing import Callable, Sequence

import yaml

from nova_gpu.errors import UserDataError
from nova_gpu.model.files import read_limited

# Nova takes 65,535 characters of base64.
NOVA_LIMIT_BYTES = 65535 // 4 * 3
MAX_BYTES = 1024 * 1024

# cloud-init tells formats apart by the first line. The first match here wins.
_TYPES = {
    "#cloud-config-archive": "cloud-config-archive",
    "#cloud-config-jsonp": "cloud-config-jsonp",
    "#cloud-config": "cloud-config",
    "#cloud-boothook": "cloud-boothook",
    "#include-once": "x-include-once-url",
    "#include": "x-include-url",
    "#part-handler": "part-handler",
    "## template: jinja": "jinja2",
    "#!": "x-shellscript",
}
_MIME_HEADER = re.compile(r"(content-type|mime-version|from nobody)\b", re.IGNORECASE)
# cloud-init runs scripts in the order of their names, and calls unnamed ones part-001 and so on.
_SCRIPT_NAME = "00-nova-gpu-display.sh"
# The cloud's own vendor scripts go first, since they may set up its mirrors or its proxy.
_VENDOR_SCRIPT_NAME = "zz-nova-gpu-display.sh"
_RETRY_SCRIPT_NAME = "zz-nova-gpu-retry.sh"
_POWERSHELL = re.compile(r"#ps1(_sysnative)?\s")
_BATCH = re.compile(r"rem\s+cmd\s")
_OTHER_WINDOWS_SCRIPT = re.compile(r"#ps1_x86\s|#!|<(script|powershell)>")


def read(path: Path) -> bytes:
    """Return the bytes of a user data file."""
    return read_limited(path, MAX_BYTES, UserDataError)


def merge(script: str, own: bytes = b"") -> bytes:
    """Return one document in which our script runs first, so that the user's finds the account."""
    return _pack([_part(script, "x-shellscript", _SCRIPT_NAME), *_own_parts(own, _linux_part)])


def alone(own: bytes) -> bytes:
    """Return the user's data with no script of ours. Its first line tells Windows from Linux."""
    windows = any(kind.match(decode(own)) for kind in (_POWERSHELL, _BATCH))
    parts = _own_parts(own, _windows_part if windows else _linux_part)
    return _pack(parts) if parts else b""


def merge_for_windows(first: str, own: bytes, last: str) -> bytes:
    """Return one document with the user's data between our two scripts.

    cloudbase-init runs the parts in order, and knows a script by its name or first line.
    """
    parts = _own_parts(own, _windows_part)
    if not parts:
        # With `debug` on it logs a multipart document, password and all, but not a lone script.
        return (first + last).encode()
    return _pack(
        [
            _part(first, "x-shellscript", "nova-gpu-setup.ps1"),
            *parts,
            _part(last, "x-shellscript", "nova-gpu-open.ps1"),
        ]
    )


def dynamic_vendor_data(script: str) -> str:
    """Return the script under a name of its own.

    cloud-init keeps static and dynamic vendor scripts in one folder, where one without a name would
    replace the cloud's own part-001.
    """
    part = MIMEText(script, "x-shellscript")
    part.add_header("Content-Disposition", "attachment", filename=_VENDOR_SCRIPT_NAME)
    return part.as_string()


def static_vendor_data(script: str, documents: Sequence[str]) -> str:
    """Return one document with the cloud's own `documents`, then `script` in place of an older."""
    parts = [
        part
        for document in documents
        for part in _own_parts(document.encode(), lambda text: _part(text, _subtype(text)))
        if part.get_filename() != _RETRY_SCRIPT_NAME
    ]
    parts.append(_part(script, "x-shellscript", _RETRY_SCRIPT_NAME))
    return MIMEMultipart(_subparts=parts).as_string()


def first_script(data: bytes) -> str:
    """Return our script, from what `merge` or `merge_for_windows` made."""
    document = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    parts = (part for part in email.message_from_bytes(document).walk() if not part.is_multipart())
    payload = next(parts).get_payload(decode=True)
    return payload.decode(errors="replace") if isinstance(payload, bytes) else ""


def _own_parts(own: bytes, as_part: Callable[[str], Message]) -> list[Message]:
    text = decode(own)
    if _MIME_HEADER.match(text):
        return _mime_parts(text)
    return [as_part(text)] if text else []


def _linux_part(text: str) -> Message:
    return _part(text, _subtype(text), "user-data")


def _windows_part(text: str) -> Message:
    if text.startswith("#cloud-config"):
        _check_yaml(text)
        return _part(text, "cloud-config", "user-data")
    if _POWERSHELL.match(text):
        # Without the mark, Windows PowerShell reads a file in the local code page.
        return _part(f"\ufeff{text}", "x-shellscript", "user-data.ps1")
    if _BATCH.match(text):
        return _part(text.replace("\n", "\r\n"), "x-shellscript", "user-data.cmd")
    if _OTHER_WINDOWS_SCRIPT.match(text):
        return _part(text, "x-shellscript", "user-data")
    raise UserDataError(
        f"cloudbase-init would ignore user data that starts with {text.splitlines()[0][:40]!r}; "
        "start it with #ps1, rem cmd or #cloud-config"
    )


def _pack(parts: list[Message]) -> bytes:
    data = MIMEMultipart(_subparts=parts).as_string().encode()
    if len(data) > NOVA_LIMIT_BYTES:
        data = gzip.compress(data)
    if len(data) > NOVA_LIMIT_BYTES:
        raise UserDataError(
            f"the user data is {len(data)} bytes even when compressed, and Nova takes "
            f"{NOVA_LIMIT_BYTES}; put large files in the image, or fetch them with #include"
        )
    return data


def decode(data: bytes) -> str:
    """Return user data as text, unpacked, with Unix line ends and no byte-order mark.

    cloud-init silently skips a file with that mark, and a shell trips on CR.
    """
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (EOFError, OSError, zlib.error) as error:
            raise UserDataError(f"the user data's gzip is damaged or cut short: {error}") from error
    if len(data) > MAX_BYTES:
        raise UserDataError(f"the user data is over the limit of {MAX_BYTES // 1024} KiB")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeError as error:
        raise UserDataError(f"the user data is not UTF-8 text; save it as such ({error})") from None
    return re.sub("\r\n?", "\n", text).lstrip()


def _subtype(text: str) -> str:
    subtype = next((t for start, t in _TYPES.items() if text.lower().startswith(start)), None)
    if subtype is None:
        raise UserDataError(
            f"cloud-init would ignore user data that starts with {text.splitlines()[0][:40]!r}; "
            "start it with #cloud-config or with #!/bin/sh"
        )
    if subtype == "cloud-config":
        _check_yaml(text)
    return subtype


def _check_yaml(text: str) -> None:
    """Raise for a cloud-config that is not YAML, which in the guest would fail unseen."""
    try:
        yaml.compose(text, yaml.BaseLoader)
    except RecursionError:
        raise UserDataError("the cloud-config is nested more than a parser can follow") from None
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<unicode string>", ', "").split())
        raise UserDataError(f"the cloud-config is not YAML: {problem}") from error


def _mime_parts(text: str) -> list[Message]:
    try:
        parts = list(email.message_from_string(text).walk())
    except RecursionError:
        raise UserDataError("the user data's MIME parts are nested too deeply") from None
    for defect in (defect for part in parts for defect in part.defects):
        raise UserDataError(f"the user data is damaged MIME: {type(defect).__name__}")
    return [part for part in parts if not part.is_multipart()]


def _part(text: str, subtype: str, name: str | None = None) -> Message:
    # Base64 keeps any text whole, whichever charset an old cloud-init assumes.
    part = MIMEApplication(text.encode())
    part.replace_header("Content-Type", f'text/{subtype}; charset="utf-8"')
    if name is not None:
        part.add_header("Content-Disposition", "attachment", filename=name)
    return part
