"""A notice as a mail message, in which nothing that a user wrote can become a header."""

from __future__ import annotations

import re
from email import policy, utils
from email.header import Header
from email.message import EmailMessage

# Headers are encoded here. The library would decode a user's `=?utf-8?q?=0A?=` into a newline.
_POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")
_ADDRESS = re.compile(r"[\w.!#$%&'*+/=^`{|}~-]+@[\w.-]+", re.ASCII)
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")


def address_of(text: str) -> str | None:
    """Return the one mail address that the text is, in ASCII, or None."""
    local, _, domain = text.strip().rpartition("@")
    try:
        address = f"{local}@{domain.encode('idna').decode()}"
    except UnicodeError:
        return None
    return address if _ADDRESS.fullmatch(address) else None


def sender_of(text: str) -> tuple[str, str] | None:
    """Return the name and the address in `Name <address>` or a bare address, or None."""
    name, given = utils.parseaddr(text)
    address = address_of(given)
    return (name, address) if address else None


def compose(
    sender: tuple[str, str], to: str, at: float, title: str, text: str, portal_url: str | None
) -> EmailMessage:
    subject = _CONTROLS.sub(" ", title).strip()
    charset = "us-ascii" if subject.isascii() and "=?" not in subject else "utf-8"
    headers = {
        "From": utils.formataddr(sender),
        "To": to,
        "Subject": Header(subject, charset, header_name="Subject").encode(),
        "Date": utils.formatdate(at, usegmt=True),
        "Message-ID": utils.make_msgid(domain=sender[1].rpartition("@")[2]),
        # So that nobody's absence is announced in reply.
        "Auto-Submitted": "auto-generated",
    }
    message = EmailMessage(_POLICY)
    for name, value in headers.items():
        message.set_raw(name, value)
    message.set_content(f"{text}\n\nThe portal: {portal_url}" if portal_url else text)
    return message
