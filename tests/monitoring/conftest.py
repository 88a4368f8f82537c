import subprocess
import sys
from pathlib import Path

import pytest

from nova_gpu.demo import displays
from nova_gpu.demo.site import Site
from tests import support
from tests.monitoring.rig import started


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """`nova-gpu demo` as a person runs it, after its tour."""
    if displays.missing():
        support.missing(", ".join(displays.missing()))
    folder = tmp_path_factory.mktemp("demo")
    command = [Path(sys.executable).with_name("nova-gpu"), "demo", "--state-dir", folder]
    with started(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        said = []
        for line in process.stdout:
            said.append(line)
            if "The cloud stays up" in line:
                break
        else:
            pytest.fail("".join(said))
        yield Site.load(folder)
