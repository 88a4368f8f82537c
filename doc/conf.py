"""Sphinx's settings for the manual."""

import sys
from importlib import metadata
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("ext")))

project = "nova-gpu"
release = metadata.version(project)

extensions = [
    "command_reference",
    "myst_parser",
    "openapi_reference",
    "oslo_config.sphinxext",
    "oslo_policy.sphinxext",
]
exclude_patterns = ["build"]
myst_heading_anchors = 3
# The references are made from help texts, in which backticks hold commands and -- starts an option.
default_role = "literal"
smartquotes = False

autoprogram_cliff_application = autoprogram_cliff_app_dist_name = project
autoprogram_cliff_ignored = [
    "--help",
    "--format",
    "--column",
    "--max-width",
    "--fit-width",
    "--print-empty",
    "--noindent",
    "--prefix",
    "--quote",
    "--sort-column",
    "--sort-ascending",
    "--sort-descending",
    "--variable",
]

html_show_copyright = False
html_theme_options = {"page_width": "72em", "body_max_width": "none"}
