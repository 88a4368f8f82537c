"""What `systemctl VERB nova-compute` does, for the changer."""

import sys

from tests.cloud import services

NAME = "nova-compute"
FILES = ("--config-file", "/etc/nova/nova.conf", "--config-dir", "/etc/nova/nova.conf.d")

if __name__ == "__main__":
    if sys.argv[1] == "stop":
        services.stop(NAME)
    elif sys.argv[1] == "start":
        services.start(NAME, NAME, *FILES)
    else:
        sys.exit(not services.is_running(NAME))
