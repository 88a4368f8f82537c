"""Every command of the quick start, as it is written, in a fresh clone of the last commit."""

import os
import re
import signal
import subprocess

from tests.support import ROOT


def test_the_quick_start(tmp_path):
    clone = tmp_path / "clone"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    page = (clone / "doc/install/quickstart.md").read_text()
    first, *second, last = re.findall(r"(?m)^\$ (.*)", page)
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OS_")}
    # Neither this environment's nova-gpu nor its guacd may stand in for the clone's.
    folders = environment["PATH"].split(os.pathsep)
    environment["PATH"] = os.pathsep.join(f for f in folders if not f.startswith(str(ROOT)))
    terminal = {"cwd": clone, "env": environment, "text": True, "stderr": subprocess.STDOUT}

    with subprocess.Popen(first.split(), stdout=subprocess.PIPE, **terminal) as demo:
        try:
            said = ""
            while "Ctrl-C" not in said:
                line = demo.stdout.readline()
                assert line, said
                said += line
            script = ["bash", "-exc", "\n".join(second)]
            done = subprocess.run(script, stdout=subprocess.PIPE, timeout=900, **terminal)
        finally:
            demo.send_signal(signal.SIGINT)
    print(said, done.stdout)
    assert (done.returncode, demo.returncode) == (0, 0)
    assert re.search(r"nearest_flavor \| gpu.a100-pcie-80gb.x2 ", done.stdout)
    subprocess.run(last.split(), check=True, **terminal)
