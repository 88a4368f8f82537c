"""Build the stand-in for NVIDIA's library."""

import shutil
import subprocess
from pathlib import Path

from tests import support

FIRST_BUS = 0x1A


def build(folder):
    """Return its path. Its folder suits LD_LIBRARY_PATH."""
    if shutil.which("cc") is None:
        support.missing("a C compiler")
    library = Path(folder, "libnvidia-ml.so.1")
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


def server_id(card, vgpu):
    """Both count from 0."""
    return f"00000000-0000-4000-8000-{(card + 1) * 100 + vgpu:012}"
