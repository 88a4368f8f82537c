"""The JavaScript libraries of the portal's viewer, which are fetched and never shipped."""

from __future__ import annotations

import hashlib
import shutil
import subprocess
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from nova_gpu.errors import UsageError

COMMAND = "nova-gpu portal fetch"
STATIC = Path(__file__).with_name("static")


@dataclass(frozen=True)
class Library:
    """`member` is the file or folder of the npm package that becomes `name` among the pages."""

    package: str
    sha256: str
    member: str
    name: str

    @property
    def is_installed(self) -> bool:
        return (STATIC / self.name).exists()


# It also reads the keyboard and the pointer for the other paths.
GUACAMOLE = Library(
    "guacamole-common-js@1.5.0",
    "b68f2ddc6643ceb199c4bbba94d837fc897c3f866bf6510858ff789592f07cc7",
    "package/dist/esm/guacamole-common.js",
    "guacamole.js",
)
NOVNC = Library(
    "@novnc/novnc@1.7.0",
    "32689f18d6abe96bc6530828a6bd0b9ae33bda07c083a6575ed255b5a8f2e903",
    "package",
    "novnc-1.7.0",
)
ALL = (GUACAMOLE, NOVNC)


def missing() -> list[Library]:
    return [library for library in ALL if not library.is_installed]


def fetch(library: Library) -> None:
    """Install a library through npm."""
    elsewhere = f"run `npm pack {library.package}` elsewhere and give its file with --from"
    if shutil.which("npm") is None:
        raise UsageError(f"npm is missing; install it, or {elsewhere}")
    command = ["timeout", "120", "npm", "pack", "--silent", "--ignore-scripts", library.package]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
        archive = next(Path(folder).glob("*.tgz"), None)
        if archive is None:
            raise UsageError(f"npm could not fetch {library.package}; {elsewhere}")
        install(archive)


def install(archive: Path) -> Library:
    """Install the library in a file that `npm pack` made."""
    try:
        digest = hashlib.sha256(archive.read_bytes()).hexdigest()
        library = next((each for each in ALL if each.sha256 == digest), None)
        if library is None:
            wanted = " nor ".join(each.package for each in ALL)
            raise UsageError(f"{archive.name} is neither {wanted}: its checksum differs")
        if not library.is_installed:
            _unpack(library, archive)
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}") from error
    return library


def _unpack(library: Library, archive: Path) -> None:
    with tempfile.TemporaryDirectory(dir=STATIC) as draft, tarfile.open(archive) as package:
        for member in package:
            path, data = PurePosixPath(member.name), package.extractfile(member)
            if data is not None and PurePosixPath(library.member) in (path, *path.parents):
                Path(draft, path).parent.mkdir(parents=True, exist_ok=True)
                Path(draft, path).write_bytes(data.read())
        Path(draft, library.member).rename(STATIC / library.name)
