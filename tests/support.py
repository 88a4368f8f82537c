"""What tests need from outside the project."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nova_gpu.discovery import Source, load_driver

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"


def shared(path):
    """Real data that is kept beside the checkout, because its licences are not ours."""
    if not SHARED.is_dir():
        missing("the folder ../shared, with captures of real hosts,")
    return SHARED / path


def missing(component):
    """Skip for want of a component, except in CI, where that is a failure."""
    if os.environ.get("CI"):
        pytest.fail(f"{component} is missing")
    pytest.skip(f"{component} is missing")


def make_a2_host(folder):
    """A real host's sysfs: an A2 with 16 VFs, and live vGPUs of three profiles."""
    tool = shared("tools/make-a2-host")
    python = sys.executable if sys.version_info >= (3, 9) else ROOT / ".venv/bin/python"
    subprocess.run([python, str(tool), str(folder)], check=True, capture_output=True)
    return folder


def cards_in(root, **source):
    return load_driver("sysfs", Source(root, **source)).discover()[0].cards


def until(condition, what=lambda: None):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline, what()
        time.sleep(0.1)
    return found


def seeds(count):
    """The first runs in CI, and the others in `tox -e slow`."""
    return [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, count))]
