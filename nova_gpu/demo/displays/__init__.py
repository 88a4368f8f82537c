"""Real display servers, which stand in for the desktops of simulated guests."""

from nova_gpu.demo.displays.desktop import ENVIRONMENT_FILE, Desktop, Guest, missing
from nova_gpu.demo.displays.session import find

__all__ = ["ENVIRONMENT_FILE", "Desktop", "Guest", "find", "missing"]
