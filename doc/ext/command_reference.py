"""Mend two things in cliff's extension: it prints `%(default)s`, and skips a broken command."""

from importlib import metadata

from nova_gpu.cli.base import Command


def setup(app):
    app.setup_extension("cliff.sphinxext")
    for entry in metadata.entry_points(group="nova_gpu.cli"):
        entry.load()
    plain = Command.get_parser

    def with_defaults(self, prog_name):
        parser = plain(self, prog_name)
        for action in parser._actions:
            action.help = action.help and action.help % vars(action)
        return parser

    Command.get_parser = with_defaults
    return {"parallel_read_safe": True}
