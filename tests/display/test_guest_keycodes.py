"""Typing beyond the keymap, into a real xterm on a real Xtigervnc."""

import asyncio
import contextlib
import os
import re
import struct
import subprocess

from nova_gpu.demo.loopback import free_port
from nova_gpu.display import guest, rfb
from nova_gpu.display.metadata import Display
from nova_gpu.display.target import DisplayTarget
from nova_gpu.model.protocols import Protocol
from tests.display.test_guest_servers import PASSWORD, program, running, vnc_options

RUSSIAN = "".join(map(chr, range(0x410, 0x450)))
CHINESE = "".join(map(chr, range(0x4E00, 0x4E00 + 150)))
PHRASE_LENGTH = 10


async def type_phrases(port, text, typed, free_keycodes):
    target = DisplayTarget(Display(Protocol.VNC), "127.0.0.1", PASSWORD, ports={Protocol.VNC: port})
    with contextlib.closing(await rfb.connect(target, 60)) as connection:

        async def press(*keysyms):
            keys = [struct.pack(">B?2xI", 4, down, key) for key in keysyms for down in (1, 0)]
            await connection.write(b"".join(keys))

        await connection.write(struct.pack(">BBHH", 5, 0, 20, 20))
        while not (typed.exists() and typed.read_bytes()):
            await press(ord(" "))
            await asyncio.sleep(0.1)
        for start in range(0, len(text), PHRASE_LENGTH):
            while free_keycodes() < 20:
                await asyncio.sleep(0.02)
            phrase = text[start : start + PHRASE_LENGTH]
            await press(*(0x01000000 | ord(letter) for letter in phrase), ord("."))
            while typed.read_bytes().count(b".") <= start // PHRASE_LENGTH:
                await asyncio.sleep(0.02)


def test_more_characters_than_there_are_keycodes_can_be_typed_and_none_is_logged(tmp_path):
    port, typed = free_port(), tmp_path / "typed"
    hidden = subprocess.check_output([program("tigervncpasswd"), "-f"], input=PASSWORD.encode())
    (tmp_path / "password").write_bytes(hidden)
    here = f"-displayfd 1 -interface 127.0.0.1 -rfbport {port} -rfbauth password -geometry 64x64"
    command = [program("Xtigervnc"), *vnc_options(), *here.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, **pipes))
        stack.callback(server.terminate)
        display = f":{int(server.stdout.readline())}"
        env = {"PATH": os.environ["PATH"], "DISPLAY": display, "LANG": "C.UTF-8"}
        script = guest.SCRIPTS / "keycodes.sh"
        keeper = stack.enter_context(
            running("sh", script, stdin=server.stderr, stdout=subprocess.PIPE, env=env)
        )
        reader = f"stty raw; exec cat >{typed}"
        stack.enter_context(running(program("xterm"), "-e", "sh", "-c", reader, env=env))

        def free_keycodes():
            keymap = subprocess.check_output([program("xmodmap"), "-pke"], env=env)
            return len(re.findall(rb"= *$", keymap, re.MULTILINE))

        typing = type_phrases(port, RUSSIAN + CHINESE, typed, free_keycodes)
        asyncio.run(asyncio.wait_for(typing, 60))
        server.terminate()
        log = keeper.stdout.read()
    assert typed.read_text(encoding="utf-8").replace(".", "").strip() == RUSSIAN + CHINESE
    assert b"Connections" in log and b"keysym" not in log
