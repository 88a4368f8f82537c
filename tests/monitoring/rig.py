import contextlib
import os
import shutil
import subprocess

from tests import support

ETC = support.ROOT / "etc"


def tool(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if found is None:
        support.missing(name)
    return found


def run(name, *arguments, **options):
    done = subprocess.run(
        [tool(name), *arguments], capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextlib.contextmanager
def started(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
