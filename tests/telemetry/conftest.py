import os

import pytest


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Put one on the PATH that prints these answers, or runs a script."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def install(xml=b"", vgpus=b"", status=0, script=None):
        for name, answer in (("-q", xml), ("vgpu", vgpus)):
            (tmp_path / name).write_bytes(answer.encode() if isinstance(answer, str) else answer)
        script = script or f'cat "{tmp_path}/$1"; exit {status}'
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o700)

    return install
