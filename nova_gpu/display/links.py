"""Ways into a desktop that do not pass through our gateway."""

from __future__ import annotations

import base64
import dataclasses
import hmac
import json
import re
from urllib.parse import urlencode

from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from oslo_utils import netutils

from nova_gpu.display import guacd
from nova_gpu.display.target import DisplayTarget


def seal(key: bytes, payload: bytes) -> str:
    """Return the payload as guacamole-auth-json wants it: signed, and encrypted with a zero IV."""
    padder = padding.PKCS7(128).padder()
    padded = padder.update(hmac.digest(key, payload, "sha256") + payload) + padder.finalize()
    encryptor = Cipher(algorithms.AES(key), modes.CBC(bytes(16))).encryptor()
    return base64.b64encode(encryptor.update(padded) + encryptor.finalize()).decode()


def guacamole_url(
    base_url: str, key: bytes, user: str, title: str, target: DisplayTarget, expires_at: float
) -> str:
    """Return a link that opens the desktop in Apache Guacamole.

    It signs in anonymously. A browser keeps a named user's session, and Guacamole then ignores
    every later link. The connection's name says whose it is, for Guacamole's log.
    """
    # Guacamole puts the name in a URL's path, and gives it to btoa(), which takes only Latin-1.
    name = re.sub(r"[^\w ().@-]", "_", f"{title} ({user})", flags=re.ASCII)
    # That Guacamole has a guacd of its own, on which our drives' folder need not exist.
    parameters = guacd.parameters(dataclasses.replace(target, drive=None))
    connection = {"protocol": guacd.protocol_of(target).value, "parameters": parameters}
    payload = {
        "username": "",
        "expires": int(expires_at * 1000),
        "connections": {name: connection},
    }
    return f"{base_url.rstrip('/')}/?{urlencode({'data': seal(key, json.dumps(payload).encode())})}"


def rdp_file(target: DisplayTarget) -> str:
    """Return the text of an .rdp file. The format has no portable place for a password."""
    host = netutils.escape_ipv6(target.address)
    lines = (
        f"full address:s:{host}:{target.display.protocol.port}",
        f"username:s:{target.display.user}",
        f"redirectclipboard:i:{int(target.rules.clipboard == 'both')}",
        "dynamic resolution:i:1",
        "prompt for credentials:i:1",
    )
    return "".join(f"{line}\r\n" for line in lines)
