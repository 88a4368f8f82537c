"""What a simulated guest learns from its user data, as cloud-init would."""

from __future__ import annotations

import re
import shlex

from nova_gpu.demo.displays import Guest
from nova_gpu.model.protocols import NAMES


def configured_by(script: str, name: str, address: str) -> Guest | None:
    found = dict(re.findall(r"^(PROTOCOL|PASSWORD)=(.+)$", script, re.MULTILINE))
    if len(found) < 2 or found["PROTOCOL"] not in NAMES:
        return None
    return Guest(name, address, found["PROTOCOL"], shlex.split(found["PASSWORD"])[0])
