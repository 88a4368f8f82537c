"""Guacamole's JavaScript client, which is fetched and never shipped."""

from __future__ import annotations

import hashlib
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from nova_gpu.errors import UsageError

PACKAGE = "guacamole-common-js@1.5.0"
COMMAND = "nova-gpu portal fetch"
PATH = Path(__file__).with_name("static") / "guacamole.js"

_ARCHIVE_SHA256 = "b68f2ddc6643ceb199c4bbba94d837fc897c3f866bf6510858ff789592f07cc7"
_MEMBER = "package/dist/esm/guacamole-common.js"


def fetch(archive: Path | None = None) -> None:
    """Install the client through npm, or from an `archive` that `npm pack` made elsewhere."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            _install(archive or _pack(Path(folder)))
        except OSError as error:
            raise UsageError(f"{error.filename}: {error.strerror}") from error


def _pack(folder: Path) -> Path:
    elsewhere = f"run `npm pack {PACKAGE}` elsewhere and give its file with --from"
    if shutil.which("npm") is None:
        raise UsageError(f"npm is missing; install it, or {elsewhere}")
    command = ["timeout", "120", "npm", "pack", "--silent", "--ignore-scripts", PACKAGE]
    subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    for archive in folder.glob("*.tgz"):
        return archive
    raise UsageError(f"npm could not fetch {PACKAGE}; {elsewhere}")


def _install(archive: Path) -> None:
    if hashlib.sha256(archive.read_bytes()).hexdigest() != _ARCHIVE_SHA256:
        raise UsageError(f"{archive.name} is not {PACKAGE}: its checksum differs")
    with tarfile.open(archive) as package:
        member = package.extractfile(_MEMBER)
        assert member is not None
        draft = PATH.with_suffix(".draft")
        draft.write_bytes(member.read())
        draft.replace(PATH)
