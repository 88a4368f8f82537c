"""Keep other users' text from steering a terminal, a spreadsheet or a shell."""

from __future__ import annotations

import argparse
import logging
import re
from typing import Any

from cliff.columns import FormattableColumn

_FORMULA = r"""(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])"""


def printable(text: str, keep: str = "") -> str:
    """Return the text with each unprintable character, but those to `keep`, as an escape."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def without_controls(text: str) -> str:
    """Return a document whose format has no such escapes, with U+FFFD for what is unprintable."""
    return "".join(c if c.isprintable() or c in "\n\t" else "\ufffd" for c in text)


def safe_cell(cell: Any, options: argparse.Namespace, alone: bool = False) -> Any:
    """Return a cell as it can be given to the formatter that cliff's `options` name.

    A cell that is `alone` in the output keeps its lines, which cannot pass for other cells.
    """
    form = options.formatter
    if form in ("json", "yaml"):
        return cell  # These escape all but ASCII, and their readers get the true text back.
    if isinstance(cell, FormattableColumn):
        if form == "table":
            return cell
        cell = str(cell.machine_readable())
    if not isinstance(cell, str):
        if not isinstance(cell, (list, tuple, dict)):
            return cell
        cell = str(cell)
    if form == "csv":
        # In many countries a spreadsheet starts a cell at each semicolon, whatever the quotes.
        starts = "[;,]" if options.quote_mode == "none" else ";"
        return re.sub(f"(^|{starts}){_FORMULA}", r"\1'", printable(cell))
    if form == "shell":
        # cliff puts it in double quotes, and escapes only those.
        return re.sub(r"[\\$`]", r"\\\g<0>", printable(cell, "\n\t"))
    if alone and form != "table":
        return "\r\n".join(printable(part, "\n\t") for part in cell.split("\r\n"))
    return printable(cell, "\n" if form == "table" else "")


def make_log_printable() -> None:
    """Escape whatever is logged from now on, which is how cliff reports a command's error."""
    for handler in logging.getLogger().handlers:
        handler.addFilter(_escape)


def _escape(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage(), "\n\t"), None
    if record.exc_info:
        record.exc_text = printable(logging.Formatter().formatException(record.exc_info), "\n\t")
    return True
