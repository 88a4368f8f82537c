"""What the plugin takes from DevStack, against a checkout of it."""

import re

import pytest

from tests.devstack import node
from tests.support import ROOT

pytestmark = pytest.mark.skipif(not node.SOURCE, reason="DEVSTACK_SOURCE names no checkout")

FOLDER = ROOT / "devstack"
PLUGIN = "".join(
    p.read_text() for p in [FOLDER / "plugin.sh", FOLDER / "settings", *FOLDER.glob("lib/*")]
)


def functions(text):
    return set(re.findall(r"(?m)^ *function (\w+)", text))


def test_each_helper_that_is_stood_in_is_one_of_devstacks():
    stood_in = {name for name in functions(node.STAND_INS.read_text()) if name[0] != "_"}
    assert stood_in - functions(node.devstacks_text()) == {"sudo"}


def test_no_function_of_ours_replaces_one_of_devstacks():
    assert not functions(PLUGIN) & functions(node.devstacks_text())


def test_devstack_sets_each_variable_that_the_plugin_reads():
    read = set(re.findall(r"\$\{?((?!NOVA_GPU_)(?:os_)?[A-Z][A-Z0-9_]+)", PLUGIN))
    defined = set(re.findall(r"(\w+)=", node.devstacks_text()))
    assert read - defined == {"BASH_SOURCE", "LINENO"}
