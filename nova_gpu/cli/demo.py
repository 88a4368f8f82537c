"""nova-gpu demo"""

from __future__ import annotations

import argparse
import contextlib
import shlex
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

from nova_gpu.broker.portal import libraries
from nova_gpu.cli.base import Command, add_repeatable
from nova_gpu.errors import UsageError

if TYPE_CHECKING:
    from nova_gpu.demo.cloud import EmbeddedCloud


class Demo(Command):
    """Run a real OpenStack over simulated GPU hosts on this machine, and boot desktops in it."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--once", action="store_true", help="Exit after the tour, non-zero on any failure."
        )
        add_repeatable(
            parser,
            "--sysfs-root DIR",
            "Add a host with the cards of this captured tree, which is only read. Repeatable.",
        )
        parser.add_argument(
            "--state-dir",
            metavar="DIR",
            type=Path,
            help="Keep the configuration, databases and logs in this new or empty folder. "
            "Default: a temporary one.",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from nova_gpu.cli.tour import Tour
        from nova_gpu.demo import cloud, displays, hosts, loopback

        cloud.check_installed()
        captured = hosts.captured_hosts(parsed_args.sysfs_root)
        loopback.confine()
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        began = time.monotonic()
        with _state_folder(parsed_args.state_dir) as folder:
            fleet = [*captured, *hosts.standard_hosts(folder / "hardware", ("4Q", "16Q"))]
            self._say("Keystone, Placement, Glance, Nova, the agents and the broker are real.")
            self._say("The hypervisors and the network are simulated, so no guest really runs;")
            self._say("a real X server on this machine stands in for each one's desktop.\n")
            for host in fleet:
                self._say(f"  {host.name:12} simulated: {host.description}")
            self._say("\nReal Xen and Hyper-V hosts need an older Nova than this one.")
            self._say("Starting the cloud on loopback...")
            starting = cloud.running(folder, fleet, lambda t: self._say(f"  {t}"), desktops=True)
            with starting as embedded:
                tour = Tour(embedded, self._say)
                tour.run([host.name for host in captured])
                tour.change_card()
                if displays.missing():
                    self._say(f"\nNo desktop can open without {', '.join(displays.missing())}.")
                else:
                    tour.open_pools()
                    tour.harvest()
                self._say(f"\nDone in {time.monotonic() - began:.0f} s.")
                if not parsed_args.once:
                    self._stay_up(embedded)

    def _stay_up(self, embedded: EmbeddedCloud) -> None:
        from nova_gpu.demo import monitoring

        programs, site = Path(sys.executable).parent, embedded.site
        with contextlib.suppress(KeyboardInterrupt):
            self._say(
                f"\nOpen {site.url('broker')} and sign in:\n\n"
                f"  user demo   password {site.passwords['demo']}\n"
                f"  user admin  password {site.passwords['admin']}  (has the operator's page)\n"
                + (f"\nFirst run `{libraries.COMMAND}`.\n" if libraries.missing() else "")
                + "\nThe cloud stays up until you press Ctrl-C. In another terminal:\n\n"
                f"  export PATH={shlex.quote(str(programs))}:$PATH\n"
                f"  export OS_CLIENT_CONFIG_FILE={shlex.quote(str(site.clouds_file))}\n"
                "  export OS_CLOUD=nova-gpu-admin  # or nova-gpu-demo, an ordinary member\n"
                "  openstack server list\n"
                "  openstack gpu card list\n"
            )
            for line in monitoring.summary(site):
                self._say(line)
            while True:
                embedded.processes.check()
                time.sleep(1)

    def _say(self, text: str) -> None:
        print(text, file=self.app.stdout, flush=True)


@contextlib.contextmanager
def _state_folder(wanted: Path | None) -> Iterator[Path]:
    if wanted is None:
        with tempfile.TemporaryDirectory(prefix="nova-gpu-demo-") as name:
            yield Path(name)
        return
    try:
        wanted.mkdir(parents=True, exist_ok=True)
        if any(wanted.iterdir()):
            raise UsageError(f"{wanted} is not empty; name a new folder for --state-dir")
        wanted.chmod(0o700)
    except OSError as error:
        raise UsageError(f"cannot use {wanted} for --state-dir: {error.strerror}") from error
    yield wanted.resolve()
