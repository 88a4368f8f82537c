"""nova-gpu broker key rotate"""

from __future__ import annotations

import argparse
from pathlib import Path

from nova_gpu.cli.base import Command, add_number, add_repeatable
from nova_gpu.errors import ConfigError


class RotateKey(Command):
    """Change the broker's key. The brokers go on running, and no desktop is lost."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_repeatable(
            parser, "--config-file FILE", "Repeatable. Default: /etc/nova-gpu/broker.conf.", str
        )
        parser.add_argument(
            "--retire",
            action="store_true",
            help="Make no new key, but remove the old ones. Whoever signed in to the portal under "
            "them signs in again.",
        )
        add_number(parser, "--wait SECONDS", (0, 3600), "For the brokers to take the file up.", 15)

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        try:
            from nova_gpu.broker import config, rotation
            from nova_gpu.broker.db.database import Database
            from nova_gpu.broker.openstack.nova import Nova
            from nova_gpu.broker.openstack.sessions import Sessions
        except ImportError as error:
            raise ConfigError(f"this needs nova-gpu's `broker` extra: {error}") from error
        conf = config.load([f"--config-file={path}" for path in parsed_args.config_file])
        db, key_file = Database(**conf.database), Path(conf.gpu_broker.key_file)
        if parsed_args.retire:
            self.note(rotation.retire(db, key_file, Nova(Sessions(conf)), parsed_args.wait))
        else:
            self.note(rotation.rotate(db, key_file, parsed_args.wait))
