import base64
import json
from urllib.parse import parse_qs, urlsplit

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from nova_gpu.display import guacd, links
from nova_gpu.display.metadata import Display
from nova_gpu.display.target import DisplayTarget
from nova_gpu.model.protocols import Protocol

KEY = bytes(range(16))


def payload_of(url):
    sealed = base64.b64decode(parse_qs(urlsplit(url).query)["data"][0])
    padded = Cipher(algorithms.AES(KEY), modes.CBC(bytes(16))).decryptor().update(sealed)
    return json.loads(padded[32 : -padded[-1]])


def test_a_guacamole_link_is_anonymous_so_that_the_browser_keeps_no_session():
    target = DisplayTarget(Display(Protocol.VNC), "192.0.2.5", "Secret42")
    payload = payload_of(links.guacamole_url("https://g.example", KEY, "ada", "lab", target, 30))
    assert payload == {
        "username": "",
        "expires": 30_000,
        "connections": {"lab (ada)": {"protocol": "vnc", "parameters": guacd.parameters(target)}},
    }


def test_a_connections_name_is_one_that_guacamoles_page_can_open():
    target = DisplayTarget(Display(Protocol.VNC), "192.0.2.5", "Secret42")
    url = links.guacamole_url("https://g.example", KEY, "\u0141ukasz", "a/b", target, 30)
    assert list(payload_of(url)["connections"]) == ["a_b (_ukasz)"]
