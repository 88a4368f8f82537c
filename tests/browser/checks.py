"""What every page must satisfy, whatever it shows."""

import functools
import os
import sys
from pathlib import Path

from tests.support import missing

WIDTHS = {390: 844, 820: 1180, 1440: 900}
SCHEMES = ("light", "dark")
# The folder in which to save a picture of each page that is checked, at each width in each scheme.
SCREENSHOTS = "NOVA_GPU_SCREENSHOTS"

_VIOLATIONS = """async (options) => {
    const found = await axe.run({ ...options, preload: false, resultTypes: ["violations"] });
    return found.violations
        .filter(({ impact }) => ["serious", "critical"].includes(impact))
        .flatMap(({ id, nodes }) => nodes.map((n) => `${id}: ${n.html} ${n.failureSummary}`));
}"""
_TOO_WIDE = """() => [document.documentElement, ...document.querySelectorAll("dialog[open]")]
    .filter((element) => element.scrollWidth > element.clientWidth)
    .map((element) => `${element.localName} is ${element.scrollWidth} px wide`)"""


@functools.lru_cache
def _axe():
    found = sorted(Path(sys.prefix).glob("share/axe-core-*/axe.min.js"))
    return found[-1].read_text() if found else missing("axe-core")


def check_page(page, name):
    """Fail if axe-core finds anything serious, in light or dark, or the page scrolls sideways."""
    # The browser's debugger evaluates it, so the page's Content-Security-Policy stays in force.
    if not page.evaluate("'axe' in window"):
        page.evaluate(f"() => {{ {_axe()} }}")
    size, folder, faults = page.viewport_size, os.environ.get(SCREENSHOTS), []
    # Only the colours differ in the dark.
    for scheme, options in zip(
        SCHEMES, ({}, {"runOnly": ["color-contrast", "link-in-text-block"]})
    ):
        page.emulate_media(color_scheme=scheme)
        faults += [f"{scheme}: {fault}" for fault in page.evaluate(_VIOLATIONS, options)]
    for width, height in WIDTHS.items():
        page.set_viewport_size({"width": width, "height": height})
        faults += [f"at {width} px: {fault}" for fault in page.evaluate(_TOO_WIDE)]
        for scheme in SCHEMES if folder else ():
            page.emulate_media(color_scheme=scheme)
            path = Path(folder, f"{name}-{width}-{scheme}.png")
            page.screenshot(path=path, full_page=True, caret="initial")
    page.emulate_media(color_scheme="light")
    page.set_viewport_size(size)
    assert not faults, "\n".join([name, *faults])
