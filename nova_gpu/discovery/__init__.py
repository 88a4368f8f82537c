"""Find a host's cards, through a stevedore driver for each source."""

from nova_gpu.discovery.driver import Driver, Source, load_driver

__all__ = ["Driver", "Source", "load_driver"]
