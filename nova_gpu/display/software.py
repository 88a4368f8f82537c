"""What the operator wants in a guest besides its desktop, and where the guest fetches it."""

from __future__ import annotations

import dataclasses
import difflib
import re
from dataclasses import dataclass, field
from pathlib import Path

from oslo_config import cfg

from nova_gpu.errors import ConfigError
from nova_gpu.model.urls import http_url

# Its wire format is no published contract, and the gateway speaks this version's.
SELKIES = "selkies==2.1.0"
SELKIES_SHA256 = "8bde6207ca921cb2f38c3204fafe18d40b5578165894818ae1ca9e46fca7b966"

GROUP = "gpu_guest"
PUBLIC_CUDA_REPOSITORY = "https://developer.download.nvidia.com/compute/cuda/repos/{distro}/{arch}"

_DOWNLOADS = {
    "driver": "NVIDIA's Linux guest driver, as a .run, .deb or .rpm file. A vGPU needs the GRID "
    "driver that matches its host's.",
    "windows_driver": "NVIDIA's Windows guest driver, as an .exe file.",
    "virtualgl_deb": "VirtualGL's package for the Debian family.",
    "virtualgl_rpm": "VirtualGL's package for the Red Hat family.",
    "licence_token": "The client configuration token from the vGPU licence server.",
    "cuda_key": "The key that signs the CUDA repository. Default: the repository's own, which "
    "must then be served by HTTPS.",
}
_LICENCE_FEATURES = (1, 2, 4)
# RFC 3986's characters, so no space, double quote, backslash or line break.
_URL = re.compile(r"https?://[\w.~:/?#\[\]@!$&'()*+,;=%-]+", re.ASCII)

OPTIONS = [
    *(
        option
        for name, text in _DOWNLOADS.items()
        for option in (
            # A signed URL is a credential.
            cfg.StrOpt(f"{name}_url", secret=True, help=f"{text} Write a $ in it as $$."),
            cfg.StrOpt(f"{name}_sha256", help=f"The SHA-256 of the file at {name}_url."),
        )
    ),
    cfg.IntOpt(
        "licence_feature",
        default=1,
        help="FeatureType in gridd.conf: 1 for a vGPU; for a whole card, 2 as an RTX workstation "
        "or 4 for compute.",
    ),
    cfg.StrOpt("cuda", help="The CUDA version for Linux guests, such as 12.8. Default: none."),
    cfg.BoolOpt(
        "cuda_libraries",
        default=False,
        help="Add cuBLAS, cuFFT and CUDA's other libraries to its compiler and runtime.",
    ),
    cfg.StrOpt(
        "cuda_repository",
        default=PUBLIC_CUDA_REPOSITORY,
        help="NVIDIA's CUDA repository or a mirror of it. The guest fills in {distro}, such as "
        "debian12 or rhel9, and {arch}, such as x86_64.",
    ),
    cfg.StrOpt(
        "python_index_url",
        secret=True,
        help="The HTTPS mirror of PyPI from which an h264 desktop installs Selkies. It may hold a "
        "user and a password. Write a $ in it as $$. Default: the index that the image's pip uses.",
    ),
]


@dataclass(frozen=True)
class Software:
    """The software to install in a guest. The fields are the options of `[gpu_guest]`."""

    driver_url: str | None = field(default=None, repr=False)
    driver_sha256: str | None = None
    windows_driver_url: str | None = field(default=None, repr=False)
    windows_driver_sha256: str | None = None
    virtualgl_deb_url: str | None = field(default=None, repr=False)
    virtualgl_deb_sha256: str | None = None
    virtualgl_rpm_url: str | None = field(default=None, repr=False)
    virtualgl_rpm_sha256: str | None = None
    licence_token_url: str | None = field(default=None, repr=False)
    licence_token_sha256: str | None = None
    licence_feature: int = 1
    cuda: str | None = None
    cuda_libraries: bool = False
    cuda_repository: str = PUBLIC_CUDA_REPOSITORY
    cuda_key_url: str | None = field(default=None, repr=False)
    cuda_key_sha256: str | None = None
    python_index_url: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name in _DOWNLOADS:
            _check_download(name, getattr(self, f"{name}_url"), getattr(self, f"{name}_sha256"))
        if self.licence_feature not in _LICENCE_FEATURES:
            raise ConfigError(f"licence_feature is {self.licence_feature!r}; use 1, 2 or 4")
        if self.cuda is not None and not re.fullmatch(r"[1-9][0-9]\.[0-9]{1,2}", self.cuda):
            raise ConfigError(f"{self.cuda!r} is not a CUDA version; write it like 12.8")
        _check_url("cuda_repository", re.sub(r"\{(distro|arch)\}", "x", self.cuda_repository))
        if "@" in self.cuda_repository:
            raise ConfigError(
                "cuda_repository must not hold credentials, since every user of a guest can read it"
            )
        if self.cuda_repository.startswith("http:") and not self.cuda_key_url:
            raise ConfigError(
                "cuda_repository is plain HTTP, so its own key proves nothing; use HTTPS, or set "
                "cuda_key_url and cuda_key_sha256"
            )
        if self.python_index_url is not None:
            _check_url("python_index_url", self.python_index_url)
            if not self.python_index_url.startswith("https:"):
                raise ConfigError(
                    "python_index_url is plain HTTP, so nothing vouches for its packages; use HTTPS"
                )


def from_conf(conf: cfg.ConfigOpts) -> Software:
    conf.register_opts(OPTIONS, GROUP)
    values = {}
    for name in (each.name for each in dataclasses.fields(Software)):
        try:
            values[name] = conf[GROUP][name]
        except cfg.Error as error:
            # oslo.config's message would quote the value.
            problem = "write a $ in it as $$" if name.endswith("_url") else error
            raise ConfigError(f"[{GROUP}] {name}: {problem}") from None
    try:
        return Software(
            **{name: value for name, value in values.items() if value not in ("", None)}
        )
    except ConfigError as error:
        raise ConfigError(f"[{GROUP}] {error}") from error


def from_file(path: Path) -> Software:
    """Return the software in a file's `[gpu_guest]`. The broker's own file will do."""
    conf = cfg.ConfigOpts()
    sections: dict[str, dict[str, list[str]]] = {}
    try:
        cfg.ConfigParser(str(path), sections).parse()
        conf([], default_config_files=[str(path)], default_config_dirs=[], use_env=False)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except (cfg.Error, cfg.ParseError, UnicodeError) as error:
        # oslo.config's message would quote the line.
        where = f" at line {error.lineno}" if isinstance(error, cfg.ParseError) else ""
        raise ConfigError(f"{path} is not an INI file{where}") from None
    if GROUP not in sections:
        raise ConfigError(f"{path} has no [{GROUP}] section")
    for name in sorted(set(sections[GROUP]) - {option.name for option in OPTIONS}):
        near = difflib.get_close_matches(name, [option.name for option in OPTIONS], 1, cutoff=0)
        raise ConfigError(f"[{GROUP}] has no option {name[:40]!r}; did you mean {near[0]}?")
    return from_conf(conf)


def _check_download(name: str, url: str | None, sha256: str | None) -> None:
    if url is None:
        if sha256 is not None:
            raise ConfigError(f"{name}_sha256 is set without {name}_url; set both or neither")
        return
    _check_url(f"{name}_url", url)
    if not re.fullmatch("[0-9a-fA-F]{64}", sha256 or ""):
        raise ConfigError(
            f"{name}_url needs {name}_sha256, the 64 digits that sha256sum prints for the file"
        )


def _check_url(option: str, url: str) -> None:
    """Raise for a bad URL without repeating it, since it may be signed."""
    if not (_URL.fullmatch(url) and http_url(url)):
        raise ConfigError(
            f"{option} is not an http:// or https:// URL; percent-encode any space or quote in it"
        )
